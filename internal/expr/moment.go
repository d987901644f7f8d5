package expr

import (
	"sync/atomic"
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// Moment is all that an expression would otherwise take from the machine. It is stored
// with a batch, so that the batch gives the same values when it is repeated after a crash.
type Moment struct {
	// Arrived is when the rows were read. Unlike Now, it follows their order.
	Arrived, Now, RunTime time.Time
	// Seed, unless it is zero, decides the random numbers.
	Seed uint64
}

// Pinned is a record over which expressions are evaluated as of a moment.
type Pinned struct {
	arrow.Record
	Moment
	// evaluations keeps two expressions from drawing the same numbers.
	evaluations atomic.Uint64
	clockRead   atomic.Bool
}

// Pin returns a record's own Pinned, or else one as of the present.
func Pin(record arrow.Record) *Pinned {
	if pinned, ok := record.(*Pinned); ok {
		return pinned
	}
	now := time.Now()
	return &Pinned{Record: record, Moment: Moment{Arrived: now, Now: now}}
}

// OnArrival evaluates with the time of arrival as the present, unlike the other evaluations, none of which may run beside it.
func (p *Pinned) OnArrival(eval func(arrow.Record) (arrow.Array, []schema.RowError)) (arrow.Array, []schema.RowError) {
	now := p.Now
	defer func() { p.Now = now }()
	p.Now = p.Arrived
	return eval(p)
}

// ClockRead reports whether any expression has asked for the time.
func (p *Pinned) ClockRead() bool { return p.clockRead.Load() }

// pin makes a frame draw the random numbers of its record's moment.
func (f *frame) pin() {
	if p, ok := f.record.(*Pinned); ok && p.Seed != 0 {
		f.seeded, f.seed = true, p.Seed+p.evaluations.Add(1)
	}
}

func (f *frame) outermost() *frame {
	for f.outer != nil {
		f = f.outer
	}
	return f
}

func (c *checker) now([]*node) *node {
	c.reads = append(c.reads, elsewhere)
	return &node{typ: schema.Timestamp, eval: func(f *frame) *vector {
		f = f.outermost()
		if f.now == nil {
			p := Pin(f.record)
			p.clockRead.Store(true)
			// Whole milliseconds are all that eFTL and JMS can carry, and a batch has no finer time to tell.
			f.now = &vector{values: []int64{p.Now.UnixMilli() * 1000}}
		}
		return f.now
	}}
}

func (c *checker) runTime([]*node) *node {
	start := c.RunTime
	if !c.Replayed {
		return constantOf(schema.Timestamp, start.UnixMicro())
	}
	c.reads = append(c.reads, elsewhere)
	return &node{typ: schema.Timestamp, eval: func(f *frame) *vector {
		if stored := Pin(f.outermost().record).RunTime; !stored.IsZero() {
			return &vector{values: []int64{stored.UnixMicro()}}
		}
		return &vector{values: []int64{start.UnixMicro()}}
	}}
}
