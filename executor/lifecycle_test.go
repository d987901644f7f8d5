package executor_test

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/executor"
)

func TestSinksOpenFirstAndCloseLast(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bed) {
		b.run("components: {in: {type: numbers, rows: 5}, out: {type: keep, from: in}}", 0)
		if want := []string{"open sink", "open source", "prepare", "publish", "close source", "close sink"}; !slices.Equal(b.events, want) {
			t.Errorf("events %v, want %v", b.events, want)
		}
	})
}

func TestStopConditions(t *testing.T) {
	for stop, rows := range map[string]int{"{rows: 20}": 20, "{idle: 5s}": 100, "{after: 10m}": 100, "{rows: 500, idle: 1s}": 100} {
		inBubble(t, func(t *testing.T, b *bed) {
			b.run("components: {in: {type: numbers, rows: 100, stream: true, stop: "+stop+"}, out: {type: keep, from: in}}", 0)
			if b.expectRows("out", counting(rows)); b.acked.Load() != int64(rows) {
				t.Errorf("stop %s acknowledged %d", stop, b.acked.Load())
			}
		})
	}
}

func TestStoppingDrainsAndTellsWhetherTheJobWasDone(t *testing.T) {
	for source, want := range map[string]struct {
		exitCode  int
		publishes bool
	}{
		"stream: true":                   {executor.ExitOK, true},
		"stream: true, stop: {idle: 1h}": {executor.ExitInterrupted, true},
		"stream: false":                  {executor.ExitInterrupted, false},
	} {
		inBubble(t, func(t *testing.T, b *bed) {
			job := b.load("components: {in: {type: numbers, rows: 100000000, "+source+"}, out: {type: keep, from: in}}", 4)
			time.AfterFunc(5*time.Millisecond, job.Stop)
			b.finish(job, want.exitCode)
			b.expectRows("out", counting(int(b.read.Load())))
			if b.read.Load() == 0 || b.acked.Load() != b.read.Load() || slices.Contains(b.events, "publish") != want.publishes {
				t.Errorf("%s: read %d, acknowledged %d, events %v", source, b.read.Load(), b.acked.Load(), b.events)
			}
		})
	}
}

func TestTimeLimitsNameWhatWasBeingRetried(t *testing.T) {
	for setting, message := range map[string]string{"timeout: 10m": "timeout of 10m", "drain_timeout: 5s": "drain_timeout"} {
		inBubble(t, func(t *testing.T, b *bed) {
			b.beforeCommit = func(context.Context, string, []string) error { return components.Passing(errors.New("down")) }
			job := b.load(setting+"\ncomponents: {in: {type: numbers, rows: 9, stream: true}, out: {type: keep, from: in}}", 2)
			defer time.AfterFunc(time.Hour, job.Stop).Stop()
			expectError(t, b.finish(job, 1), message, "out was retrying after: down")
		})
	}
}

func TestASecondRunFindsTheLock(t *testing.T) {
	inBubble(t, func(_ *testing.T, b *bed) {
		const job = "components: {in: {type: numbers, stream: true, stop: {after: 1m}}, out: {type: keep, from: in}}"
		time.AfterFunc(time.Second, func() { b.run(job, executor.ExitLocked) })
		b.run(job, 0)
		b.run(job, 0)
	})
}

func TestAnEmptyInputReplacesNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bed) {
		expectError(t, b.run("components: {in: {type: numbers}, out: {type: keep, from: in, replaces: true}}", 1), "in has no rows", "allow_empty")
		if slices.Contains(b.events, "publish") {
			t.Error("the output was published")
		}
	})
}

func TestRejectsOfAllComponentsArriveInSourceOrder(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bed) {
		report := b.run(`components:
  in: {type: numbers, rows: 300, bad: [65, 67, 200]}
  out: {type: keep, from: in, refuse: 66}
  bad: {type: keep, from: [out.reject, in.reject]}`, 0)
		b.expectRows("bad", []string{"in|unlucky|number 65|A", "out|refused|number 66|B", "in|unlucky|number 67|C", "in|unlucky|number 200|base64:yA=="})
		if in, out := report.Components["in"], report.Components["out"]; in.RowsIn != 300 || in.Rejected != 3 || out.RowsOut != 296 || out.Rejected != 1 {
			t.Errorf("in: %+v\nout: %+v", in, out)
		}
	})
}

func TestTheFirstUnreadRejectFailsARunOverFiles(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bed) {
		report := b.run("components: {in: {type: numbers, rows: 300, bad: [65, 90, 110]}, out: {type: keep, from: in}}", 1)
		expectError(t, report, "in: number 65: unlucky", "in.reject")
	})
}

func TestUnreadRejectsOfAStreamAreStoredBeforeTheAck(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bed) {
		const want = `{"component":"split","reason":"odd","origin":"number 1","data":"\u0001",`
		b.beforeAck = func(upTo int64) {
			if stored, _ := os.ReadFile(b.stateDir + "/rejects.jsonl"); upTo > 1 && !strings.HasPrefix(string(stored), want) {
				t.Errorf("stored %q", stored)
			}
		}
		b.run(`components:
  in: {type: numbers, rows: 3, stream: true, stop: {rows: 3}}
  split: {type: parity, from: in}
  out: {type: keep, from: split.even}`, executor.ExitIncomplete)
		if b.expectRows("out", []string{"0", "2"}); b.acked.Load() != 3 {
			t.Errorf("acknowledged %d", b.acked.Load())
		}
	})
}

func TestARejectThatCannotBeStoredIsNotAcknowledged(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bed) {
		if err := os.Mkdir(b.stateDir+"/rejects.jsonl", 0o700); err != nil {
			t.Fatal(err)
		}
		expectError(t, b.run("components: {in: {type: numbers, rows: 50, bad: 0, stream: true}, out: {type: keep, from: in}}", 1), "cannot store rejects")
		if b.acked.Load() != 0 {
			t.Errorf("acknowledged %d", b.acked.Load())
		}
	})
}

func TestMaxRejects(t *testing.T) {
	for limit, exitCode := range map[string]int{"3": 0, "2": 1, "3%": 0, "2.9%": 1, "0": 1} {
		inBubble(t, func(t *testing.T, b *bed) {
			b.run("max_rejects: "+limit+`
components:
  in: {type: numbers, rows: 100, bad: [0, 1, 2]}
  out: {type: keep, from: in}
  bad: {type: keep, from: in.reject}`, exitCode)
			if slices.Contains(b.events, "publish") != (exitCode == 0) {
				t.Errorf("max_rejects %s: events %v", limit, b.events)
			}
		})
	}
}
