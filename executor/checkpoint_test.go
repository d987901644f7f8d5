package executor_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/state"
)

func totalsJob(rows int, keep string) string {
	return fmt.Sprintf(`name: totals
checkpoint_every: 10ms
components:
  in: {type: numbers, rows: %d, stream: true, durable: true, stop: {idle: 1s}}
  sum: {type: total, from: in, keep: %q}
  out: {type: exact, from: sum}`, rows, keep)
}

func sumsOfHundreds(hundreds int) []string {
	var sums []string
	for i := range hundreds {
		sums = append(sums, strconv.Itoa(10000*i+4950))
	}
	return sums
}

func TestCrashesNeitherLoseNorRepeatNorCountTwice(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bed) {
		random := rand.New(rand.NewPCG(1, 2))
		b.beforeCommit = func(context.Context, string, []string) error {
			time.Sleep(3 * time.Millisecond)
			return nil
		}
		crashes := 0
		for b.acked.Load() < 4000 {
			ctx, crash := context.WithTimeout(t.Context(), time.Duration(random.IntN(25_000))*time.Microsecond)
			_, _ = b.load(totalsJob(5050, ""), 4).Run(ctx)
			crash()
			crashes++
		}
		b.run(totalsJob(5050, ""), 0)
		b.expectRows("out", append(sumsOfHundreds(50), strconv.Itoa(50*5000+1225)))
		slices.Sort(b.ids)
		if ids := len(slices.Compact(b.ids)); ids != 51 || crashes < 5 {
			t.Errorf("%d distinct ids after %d crashes", ids, crashes)
		}
	})
}

func TestAFailureWhileFlushingLeavesTheStepFull(t *testing.T) {
	inBubble(t, func(_ *testing.T, b *bed) {
		b.beforeCommit = func(context.Context, string, []string) error { return errors.New("disk full") }
		b.run(totalsJob(50, ""), 1)
		b.beforeCommit = nil
		b.run(totalsJob(50, ""), 0)
		b.run(totalsJob(50, ""), 0)
		b.expectRows("out", []string{"1225"})
	})
}

func TestAStepThatKeepsStateGoesOnInTheNextRun(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bed) {
		b.run(totalsJob(150, "v1"), 0)
		b.expectRows("out", sumsOfHundreds(1))
		expectError(t, b.run(totalsJob(200, "v2"), 1), `"sum"`, "settings have changed", "--reset")
		expectError(t, b.run(strings.ReplaceAll(totalsJob(200, "v1"), "sum", "renamed"), 1), "no longer has it")
		b.run(totalsJob(200, "v1"), 0)
		b.expectRows("out", sumsOfHundreds(2))
	})
}

func TestDamagedStateIsRefused(t *testing.T) {
	for _, pattern := range []string{"totals.checkpoint", "totals.parts/snapshot-*"} {
		inBubble(t, func(t *testing.T, b *bed) {
			b.run(totalsJob(150, "v1"), 0)
			paths, _ := filepath.Glob(filepath.Join(b.stateDir, pattern))
			if len(paths) != 1 {
				t.Fatalf("%s matches %v", pattern, paths)
			}
			content, _ := os.ReadFile(paths[0])
			content[len(content)/2] ^= 1
			if err := os.WriteFile(paths[0], content, 0o600); err != nil {
				t.Fatal(err)
			}
			for range 2 { // the refusal must not reset it
				expectError(t, b.run(totalsJob(200, "v1"), 1), "is damaged", "--reset")
			}
		})
	}
}

func TestTheEpochOfAFailedRunLastsUntilItsMessagesHaveComeAgain(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bed) {
		run := func(stop string, exitCode int) {
			b.run(`name: copy
components:
  in: {type: numbers, rows: 100, stream: true, durable: true, stop: `+stop+`}
  out: {type: keep, from: in, epoch: true}`, exitCode)
		}
		b.beforeCommit = func(context.Context, string, []string) error { return errors.New("gone") }
		run("{idle: 2s}", 1)
		b.beforeCommit = nil
		run("{rows: 1}", 0)
		run("{idle: 2s}", 0)
		run("{idle: 2s}", 0)
		if e := b.epochs; e[1] != e[0] || e[2] != e[0] || e[3] == e[0] {
			t.Errorf("the epochs are %q", e)
		}
	})
}

func TestARunThatStoredOnlyAnEpochLeavesAFinishedCheckpoint(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bed) {
		b.run("{name: copy, components: {in: {type: numbers, rows: 1}, out: {type: keep, from: in, epoch: true}}}", 0)
		if last := must.Get(must.Get(state.Locate(b.stateDir, "copy")).ReadCheckpoint()); !last.Finished {
			t.Errorf("checkpoint %+v", last)
		}
	})
}
