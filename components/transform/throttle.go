package transform

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/schema"
)

// Throttle lets rows pass no faster than a rate.
type Throttle struct {
	Rate float64 `yaml:"rate" required:"true" doc:"Rows per second, for all executors together. It may be a fraction. Time without rows is not saved up for a burst. The rows of a closing window, or of one block of a watched file, pass together once their time is up."`

	pace pacer
}

// Plan implements [components.Component].
func (t *Throttle) Plan(p *components.Plan) {
	t.pace.plan(p, t.Rate)
	p.Output(p.Input)
}

// Prune implements [components.Pruner].
func (*Throttle) Prune(used func(port string) *schema.Used) *schema.Used {
	return used(components.MainPort)
}

// Apply implements [components.Transform].
func (t *Throttle) Apply(ctx context.Context, batch components.Batch, out *components.Output) error {
	if err := t.pace.wait(ctx, batch.Len()); err != nil {
		return err
	}
	out.Emit(batch.Same())
	return nil
}

// pacer spaces rows evenly in time. It is safe for concurrent use.
type pacer struct {
	rate float64

	mu   sync.Mutex
	next time.Time // when the next row is due
}

// catchUp is how much lateness a pacer makes good, so that timers that fire late do not lower the rate.
const catchUp = 20 * time.Millisecond

// slowestRate, about a row a day, keeps waits far inside what a Duration holds.
const slowestRate = 0.00001

func (c *pacer) plan(p *components.Plan, rate float64) {
	c.rate = rate
	if !(rate >= slowestRate) {
		p.Fault("rate", "rate is the rows per second, and must be at least %.5f", slowestRate)
	}
}

// rowsIn returns how many rows are due in a span of time, but at least one.
func (c *pacer) rowsIn(span time.Duration) int {
	return int(min(max(c.rate*span.Seconds(), 1), math.MaxInt32))
}

// wait returns when the last of so many rows is due.
func (c *pacer) wait(ctx context.Context, rows int) error {
	spanOf := func(rows int) time.Duration {
		return time.Duration(min(float64(rows)/c.rate*float64(time.Second), math.MaxInt64/2))
	}
	c.mu.Lock()
	now := time.Now()
	if c.next.IsZero() {
		c.next = now
	} else if earliest := now.Add(-catchUp); c.next.Before(earliest) {
		c.next = earliest
	}
	due := c.next.Add(spanOf(rows - 1))
	c.next = c.next.Add(spanOf(rows))
	c.mu.Unlock()
	select {
	case <-time.After(due.Sub(now)):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
