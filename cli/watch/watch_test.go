package watch

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/jobrun/jobrun/executor"
)

func quarterDone() *executor.Report {
	return &executor.Report{Status: "running", Seconds: 10, Order: []string{"orders", "a long name with \x1b[2J in it"},
		Components: map[string]executor.ComponentReport{
			"orders":                         {Role: "source", RowsIn: 12000, RowsOut: 11990, Rejected: 10, Bytes: 25, ExpectedBytes: 100},
			"a long name with \x1b[2J in it": {Role: "sink", RowsIn: 11990, Retrying: "down"},
		}}
}

func TestProgressShowsRatesRejectsAndTimeLeft(t *testing.T) {
	report := quarterDone()
	got := strings.Join(screen{width: 100, height: 24}.progress(report, report), "\n")
	for _, part := range []string{"11,990        10   1,200", "(retrying)", "[##########------------------------------]  25%  30s left"} {
		if !strings.Contains(got, part) {
			t.Errorf("%q is missing from:\n%s", part, got)
		}
	}
	if colored := strings.Join(screen{width: 100, height: 24, color: true}.progress(report, report), ""); !strings.Contains(colored, "\x1b[33morders") {
		t.Errorf("rejects have no colour: %q", colored)
	}
}

func TestProgressFitsAnyWindowAndPassesNoEscapeCodes(t *testing.T) {
	report := quarterDone()
	for size := 1; size < 90; size++ {
		lines := screen{width: size, height: 2 + size/10}.progress(report, report)
		for _, line := range lines {
			if utf8.RuneCountInString(line) >= size || strings.Contains(line, "\x1b") || len(lines) >= 2+size/10 {
				t.Fatalf("in a window %d wide: %q", size, lines)
			}
		}
	}
}

func TestTheLogGoesAboveTheProgress(t *testing.T) {
	var terminal bytes.Buffer
	progress := NewProgress(&terminal)
	progress.show([]string{"a", "b"})
	_, _ = progress.Write([]byte("log\n"))
	progress.show(nil)
	if want := "a\nb\n\r\x1b[2A\x1b[Jlog\na\nb\n\r\x1b[2A\x1b[J"; terminal.String() != want {
		t.Errorf("got %q", terminal.String())
	}
}

func TestARepeatedWarningIsSummedUpAndNoneIsLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		handler, flush := Summarise(slog.NewTextHandler(&out, nil))
		log := slog.New(handler)
		for attempt := range 100 {
			log.With("component", "a").Warn("retrying", "attempt", attempt)
			time.Sleep(333 * time.Millisecond)
		}
		log.With("component", "b").Warn("retrying")
		flush()
		var got []string
		for line := range strings.Lines(out.String()) {
			_, rest, _ := strings.Cut(line, "component=")
			got = append(got, rest)
		}
		if want := "a attempt=0\na attempt=30 repeats=30\na attempt=90 repeats=60\nb\na attempt=99 repeats=9\n"; strings.Join(got, "") != want {
			t.Errorf("got\n%s", strings.Join(got, ""))
		}
	})
}
