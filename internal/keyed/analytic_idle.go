package keyed

import (
	"slices"
	"time"
)

// idleness finds the partitions of a stream that have had no row for some time.
type idleness struct {
	sources []string
	// These are in microseconds, and zero means never. InForce is the limit under which the journal was written.
	limit, inForce int64
	// The clock stands still while the job is stopped or cut off from its sources, since the rows of that time have yet to come.
	clock, lastTick int64
	heard           bool // a row has come since the last tick

	stamps paged[stamp]
	timers timers
	// fresh has the partitions that wait for the next tick to tell them the time.
	fresh []int32
}

type stamp struct {
	active            int64
	isFresh, hasTimer bool
}

func newIdleness(limit time.Duration, sources []string) idleness {
	return idleness{sources: sources, limit: limit.Microseconds(), inForce: limit.Microseconds()}
}

// touch notes a row for each of the partitions.
func (n *idleness) touch(ids ...int32) {
	n.heard = true
	if n.limit == 0 && n.inForce == 0 {
		return
	}
	for _, id := range ids {
		n.stamps.grow(id + 1)
		if s := n.stamps.at(id); !s.isFresh {
			s.isFresh, n.fresh = true, append(n.fresh, id)
		}
	}
}

func (n *idleness) tick(tick Tick) {
	now := tick.Now.UnixMicro()
	if n.heard || slices.ContainsFunc(n.sources, func(source string) bool { return tick.Idle[source] > 0 }) {
		n.clock += min(max(now-n.lastTick, 0), keepingUp.Microseconds())
	}
	n.lastTick, n.heard = now, false
	for _, id := range n.fresh {
		n.stamp(id, n.clock)
	}
	n.fresh = n.fresh[:0]
}

func (n *idleness) stamp(id int32, active int64) {
	n.stamps.grow(id + 1)
	s := n.stamps.at(id)
	if !s.hasTimer {
		n.timers.push(timer{at: active, id: id})
	}
	*s = stamp{active: active, hasTimer: true}
}

// expire follows a tick, and gives each partition that has become idle.
func (n *idleness) expire(forget func(id int32)) {
	if n.inForce == 0 {
		return
	}
	since := n.clock - n.inForce
	for due, ok := n.timers.pop(since); ok; due, ok = n.timers.pop(since) {
		s := n.stamps.at(due.id)
		s.hasTimer = false
		if s.active > since {
			n.stamp(due.id, s.active)
		} else {
			forget(due.id)
		}
	}
}

func (n *idleness) size() int64 { return n.stamps.size() + n.timers.size() }

// save also puts the present limit in force; see [watermark.save].
func (n *idleness) save(e *encoder) {
	n.inForce = n.limit
	e.number(n.inForce)
	e.number(n.clock)
	e.word(n.lastTick)
	e.flag(n.heard)
}

func (n *idleness) load(d *decoder) {
	n.inForce, n.clock, n.lastTick, n.heard = d.number(), d.number(), d.word(), d.flag()
}

func (n *idleness) savePartition(e *encoder, id int32) {
	active := int64(none)
	if n.limit > 0 && !n.stamps.at(id).isFresh {
		active = n.stamps.at(id).active
	}
	e.number(active)
}

func (n *idleness) loadPartition(d *decoder, id int32) {
	if active := d.number(); active != int64(none) {
		n.stamp(id, active)
		return
	}
	heard := n.heard
	n.touch(id)
	n.heard = heard
}
