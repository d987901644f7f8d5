package executor_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/executor"
)

func expectError(t *testing.T, report *executor.Report, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if report.Error == nil {
			t.Fatalf("the run has no error, want one with %q", part)
		} else if !strings.Contains(*report.Error, part) {
			t.Errorf("the error lacks %q: %s", part, *report.Error)
		}
	}
}

// inBubble runs a test on a fake clock.
func inBubble(t *testing.T, test func(t *testing.T, b *bed)) {
	synctest.Test(t, func(t *testing.T) { test(t, newBed(t)) })
}

func TestRowsKeepSourceOrderThroughFanOutAndFanIn(t *testing.T) {
	for _, executors := range []int{1, 8} {
		inBubble(t, func(t *testing.T, b *bed) {
			report := b.finish(b.load(`components:
  in: {type: numbers, rows: 3000}
  split: {type: parity, from: in}
  joined: {type: keep, from: [split.odd, split.even]}
  copy: {type: keep, from: in}`, executors), 0)
			b.expectRows("joined", counting(3000))
			b.expectRows("copy", counting(3000))
			for name, c := range report.Components {
				if c.RowsIn != 3000 || c.RowsOut != 3000 {
					t.Errorf("%s counted %d in and %d out", name, c.RowsIn, c.RowsOut)
				}
			}
		})
	}
}

func TestInputsThatEndAreReadInTheirDeclaredOrder(t *testing.T) {
	inBubble(t, func(_ *testing.T, b *bed) {
		b.run(`components:
  out: {type: keep, from: [second, first]}
  first: {type: numbers, rows: 200}
  second: {type: numbers, rows: 300}`, 0)
		b.expectRows("out", append(counting(200), counting(300)...))
	})
}

func TestARowThatArrivesTwiceHasTwoIDs(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bed) {
		b.run(`components:
  in: {type: numbers, rows: 2}
  split: {type: parity, from: in}
  out: {type: keep, from: [in, split.even, split.odd]}`, 0)
		if want := []string{"0", "0#1", "1", "1#1"}; !slices.Equal(b.ids, want) {
			t.Errorf("ids %v, want %v", b.ids, want)
		}
	})
}

func TestAcksWaitForEverySinkThroughRetries(t *testing.T) {
	for _, maxTotal := range []int{1, 2, -1} {
		inBubble(t, func(t *testing.T, b *bed) {
			b.beforeCommit = func(context.Context, string, []string) error {
				if time.Sleep(rand.N(time.Millisecond)); rand.N(5) == 0 {
					return components.Passing(errors.New("cut"))
				}
				return nil
			}
			b.beforeAck = func(upTo int64) {
				if confirmed := min(len(b.rows("a")), len(b.rows("b"))); int64(confirmed) < upTo || upTo <= b.acked.Load() {
					t.Errorf("acknowledged up to %d after %d, with %d confirmed", upTo, b.acked.Load(), confirmed)
				}
			}
			report := b.run(fmt.Sprintf(`connections: {c: {type: fake, pool: {max_total: %d}}}
components:
  in: {type: numbers, rows: 2000, stream: true, stop: {rows: 2000}}
  a: {type: keep, from: in, connection: c}
  b: {type: keep, from: in, connection: c}`, maxTotal), 0)
			b.expectRows("a", counting(2000))
			b.expectRows("b", counting(2000))
			pools := report.Connections["c"]
			if b.acked.Load() != 2000 || pools.Opened <= report.Components["a"].Retries || maxTotal > 0 && pools.MaxOpen > int64(4*maxTotal) {
				t.Errorf("acknowledged %d; pools %+v; retries %d", b.acked.Load(), pools, report.Components["a"].Retries)
			}
		})
	}
}

func TestAStalledSinkHoldsBackTheSourceAndEveryAck(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bed) {
		b.beforeCommit = func(ctx context.Context, _ string, _ []string) error {
			<-ctx.Done()
			return ctx.Err()
		}
		report := b.run(`components:
  in: {type: numbers, rows: 100000, stream: true, stop: {idle: 1s}}
  out: {type: keep, from: in, connection: {type: fake}}`, 1)
		expectError(t, report, "out: not confirmed within 30s", "retry_for")
		if b.read.Load() > 500 || b.acked.Load() != 0 {
			t.Errorf("read %d rows and acknowledged %d", b.read.Load(), b.acked.Load())
		}
	})
}

func TestIdleConnectionsThatWereCutOffInSilenceCostOneTimeOut(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bed) {
		b.beforeRead = func(next int64) error {
			if next == 0 {
				time.Sleep(time.Minute) // the pools fill
				b.cutOffAt.Store(new(time.Now()))
			}
			return nil
		}
		report := b.run(`components:
  in: {type: numbers, rows: 1}
  out: {type: keep, from: in, connection: {type: fake, pool: {min_idle: 8, evict: {every: 1s}}}}`, 0)
		if b.expectRows("out", counting(1)); report.Components["out"].Retries != 1 {
			t.Errorf("report %+v", report)
		}
	})
}

func TestAFinalFaultEndsTheRunAtOnceAndPublishesNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bed) {
		b.beforeCommit = func(_ context.Context, _ string, rows []string) error {
			if slices.Contains(rows, "500") {
				return errors.New("forbidden")
			}
			return nil
		}
		report := b.run("components: {in: {type: numbers, rows: 1000000}, out: {type: keep, from: in}}", 1)
		expectError(t, report, "out: forbidden")
		if slices.Contains(b.events, "publish") || b.acked.Load() != int64(len(b.rows("out"))) || report.Seconds > 1 || *report.Components["out"].Committed {
			t.Errorf("events %v; acknowledged %d of %d; report %+v", b.events, b.acked.Load(), len(b.rows("out")), report)
		}
	})
}

func TestAPanicFailsTheRun(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bed) {
		expectError(t, b.run(`components:
  in: {type: numbers, rows: 1000}
  split: {type: parity, from: in, panic_at: 0}
  out: {type: keep, from: [split.odd, split.even]}`, 1), "split: internal error: a bug")
	})
}

func TestAnUnreachableServerFailsEvenAnEndlessJobWithoutItsPassword(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bed) {
		b.beforeDial = func() error { return components.Passing(errors.New("no answer to canary or bird")) }
		report := b.run(`components:
  in: {type: numbers, stream: true}
  out: {type: keep, from: in, connection: {type: fake, url: "x://u:canary@host", password: bird}}`, 1)
		expectError(t, report, "out: no answer to *** or ***")
		if slices.Contains(b.events, "open source") {
			t.Error("the source opened although the sink did not")
		}
	})
}

func TestASourceGoesOnFromItsPositionAfterEachReconnect(t *testing.T) {
	inBubble(t, func(_ *testing.T, b *bed) {
		b.beforeRead = func(int64) error {
			if rand.N(10) == 0 {
				return components.Passing(errors.New("restart"))
			}
			return nil
		}
		b.run("components: {in: {type: numbers, rows: 2000, stream: true, stop: {rows: 2000}}, out: {type: keep, from: in}}", 0)
		b.expectRows("out", counting(2000))
	})
}

func TestRelaxedOrderLetsCommitsOverlap(t *testing.T) {
	for _, order := range []string{"preserve", "any", `{key: "n % 7"}`} {
		inBubble(t, func(t *testing.T, b *bed) {
			var committing atomic.Int32
			var overlapped atomic.Bool
			b.beforeCommit = func(context.Context, string, []string) error {
				overlapped.CompareAndSwap(false, committing.Add(1) > 1)
				time.Sleep(rand.N(10 * time.Millisecond))
				committing.Add(-1)
				return nil
			}
			b.run("order: "+order+"\ncomponents: {in: {type: numbers, rows: 2000}, out: {type: keep, from: in, connection: {type: fake}}}", 0)
			last, seen := map[int]int{}, map[int]bool{}
			for _, row := range b.rows("out") {
				n, _ := strconv.Atoi(row)
				if order != "any" && n < last[n%7] {
					t.Errorf("order %s: %d came after %d", order, n, last[n%7])
				}
				last[n%7], seen[n] = n, true
			}
			if len(seen) != 2000 || overlapped.Load() == (order == "preserve") {
				t.Errorf("order %s: %d rows, overlapped: %v", order, len(seen), overlapped.Load())
			}
		})
	}
}

func TestATrickleDoesNotQueueForASlowSink(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bed) {
		b.beforeCommit = func(_ context.Context, _ string, rows []string) error {
			time.Sleep(time.Second)
			if ahead := int(b.read.Load()) - len(b.rows("out")) - len(rows); ahead > 0 {
				t.Errorf("%d rows were read only to wait", ahead)
			}
			return nil
		}
		b.run("components: {in: {type: numbers, rows: 100, connection: {type: fake}, stream: true, stop: {idle: 1s}}, out: {type: keep, from: in}}", 0)
		b.expectRows("out", counting(100))
	})
}
