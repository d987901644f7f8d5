package watch

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/jobrun/jobrun/executor"
)

const redrawEvery = 250 * time.Millisecond

// Progress draws a run's counts at the foot of a terminal. What is written to it, such as the log, goes above them.
type Progress struct {
	terminal io.Writer

	mu    sync.Mutex
	drawn []string
}

// NewProgress returns a Progress that only passes writes on until Follow is called.
func NewProgress(terminal io.Writer) *Progress { return &Progress{terminal: terminal} }

func (p *Progress) Write(text []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(text), p.draw(string(text), p.drawn)
}

// draw erases the counts, and writes text and then the new counts, in one piece so that nothing flickers.
func (p *Progress) draw(text string, lines []string) error {
	if len(p.drawn) > 0 {
		text = fmt.Sprintf("\r\x1b[%dA\x1b[J", len(p.drawn)) + text
	}
	p.drawn = lines
	if len(lines) > 0 {
		text += strings.Join(lines, "\n") + "\n"
	}
	_, err := io.WriteString(p.terminal, text)
	return err
}

func (p *Progress) show(lines []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	_ = p.draw("", lines) // a terminal that has gone must not fail the run
}

// Follow redraws until the result is called, which erases the counts.
func (p *Progress) Follow(job *executor.Job) (stop func()) {
	var recent []*executor.Report
	stopDrawing := every(redrawEvery, func() {
		if report := job.Progress(); report != nil {
			const smoothing = 8
			recent = append(recent[max(0, len(recent)-smoothing):], report)
			p.show(screenOf(p.terminal).progress(recent[0], report))
		}
	})
	return func() {
		stopDrawing()
		p.show(nil)
	}
}

// every calls do at an interval, until the result is called.
func every(interval time.Duration, do func()) (stop func()) {
	ticker, done := time.NewTicker(interval), make(chan struct{})
	var loop sync.WaitGroup
	loop.Go(func() {
		for {
			select {
			case <-ticker.C:
				do()
			case <-done:
				return
			}
		}
	})
	return func() {
		ticker.Stop()
		close(done)
		loop.Wait()
	}
}

func (s screen) progress(earlier, now *executor.Report) []string {
	if earlier == now {
		earlier = &executor.Report{}
	}
	rates := map[string]float64{}
	for name, c := range now.Components {
		rates[name] = float64(c.RowsIn-earlier.Components[name].RowsIn) / (now.Seconds - earlier.Seconds)
	}
	status := fmt.Sprintf("%s for %s", now.Status, seconds(now.Seconds).Round(time.Second))
	if done := fractionDone(now); done > 0 {
		left := seconds(now.Seconds * (1 - done) / done).Round(time.Second)
		status = fmt.Sprintf("%3.0f%%  %s left", 100*done, left)
		if room := min(40, s.width-len(status)-5); room >= 5 {
			filled := int(done * float64(room))
			status = "[" + strings.Repeat("#", filled) + strings.Repeat("-", room-filled) + "] " + status
		}
	}
	lines := s.counts(now, rates)
	return append(lines[:max(0, min(len(lines), s.height-2))], s.line("", status))
}

// fractionDone returns the share of the input that has been read, or zero if some input's size is unknown.
// Where inputs differ in kind, the least advanced kind counts.
func fractionDone(report *executor.Report) float64 {
	var bytes, expectedBytes, rows, expectedRows int64
	for _, c := range report.Components {
		switch {
		case c.Role != "source":
		case c.ExpectedBytes > 0:
			bytes, expectedBytes = bytes+min(c.Bytes, c.ExpectedBytes), expectedBytes+c.ExpectedBytes
		case c.ExpectedRows > 0:
			rows, expectedRows = rows+min(c.RowsIn, c.ExpectedRows), expectedRows+c.ExpectedRows
		default:
			return 0
		}
	}
	share := func(done, all int64) float64 {
		if all == 0 {
			return 1
		}
		return float64(done) / float64(all)
	}
	return min(share(bytes, expectedBytes), share(rows, expectedRows))
}
