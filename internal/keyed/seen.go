package keyed

import (
	"time"

	"github.com/apache/arrow/go/v15/arrow"
)

// Seen tells the first row of each key from its repeats.
type Seen struct {
	// keys is used as a plain table, unless they are remembered for ever.
	keys numbering
	// within is how long a key is remembered, or zero for ever.
	within int64
	timers timers

	// By event time, a key is tagged with the stretch of length within that holds its row.
	// No two kept rows share one, so a repeat needs a look at three.
	time  *watermark
	times paged[int64]

	// By arrival, keys wait here for the next tick to tell them the time.
	fresh []int32
}

// NewSeen remembers keys for the given time, or for ever if that is zero. Without a timing,
// it is the time of arrival that counts.
func NewSeen(within time.Duration, timing *Timing) *Seen {
	s := &Seen{within: within.Microseconds()}
	if timing != nil {
		s.within, s.time = timing.count(within), newWatermark(*timing)
	}
	return s
}

// Verdicts divides the rows of a batch. A late row is too old to tell.
type Verdicts struct {
	First, Repeated []int32
	Untimely
}

// Stage does the work that needs no state, and is safe for concurrent use.
func (s *Seen) Stage(columns []arrow.Array, rows int) *Keys {
	keys := NewKeys(columns, rows)
	if s.within > 0 {
		keys.encoded()
	}
	s.keys.prepare(keys)
	return keys
}

// Add judges a batch. Times are needed only with a timing.
func (s *Seen) Add(from Arrival, keys *Keys, times []int64) Verdicts {
	defer keys.release()
	v := Verdicts{First: make([]int32, 0, keys.count)}
	if s.time != nil {
		s.addTimed(s.time.hear(from), keys.encoded(), times, &v)
		v.Ahead = s.time.ahead
		return v
	}
	ids := make([]int32, keys.count)
	if s.within == 0 {
		v.First = s.keys.add(keys, ids, v.First)
	} else {
		s.keys.resolve(keys.encoded(), nil, ids, func(row int, id int32) {
			v.First, s.fresh = append(v.First, int32(row)), append(s.fresh, id)
		})
	}
	v.Repeated = ids[:0]
	first := v.First
	for row := range int32(len(ids)) {
		if len(first) > 0 && first[0] == row {
			first = first[1:]
		} else {
			v.Repeated = append(v.Repeated, row)
		}
	}
	return v
}

func (s *Seen) addTimed(clocks []*clock, keys *Rows, times []int64, v *Verdicts) {
	for row, t := range times {
		if s.time.refuses(row, t) {
			continue
		}
		key, stretch := keys.At(row), floorTo(t, s.within)
		switch {
		case s.near(key, stretch, t) || s.near(key, stretch-s.within, t) || s.near(key, stretch+s.within, t):
			v.Repeated = append(v.Repeated, int32(row))
		case t < s.time.mark:
			v.Late = append(v.Late, int32(row))
		default:
			v.First = append(v.First, int32(row))
			s.keepIn(stretch, key, t)
		}
		s.time.observe(clocks, row, t)
		s.forget(s.time.mark)
	}
}

func (s *Seen) keepIn(stretch int64, key []byte, t int64) {
	id, _ := s.keys.intern(key, stretch)
	s.times.set(id, t)
	s.timers.push(timer{at: t + s.within, id: id})
}

func (s *Seen) near(key []byte, stretch, t int64) bool {
	id := s.keys.table.find(key, stretch)
	return id != none && max(t-*s.times.at(id), *s.times.at(id)-t) < s.within
}

func (s *Seen) forget(by int64) {
	for due, ok := s.timers.pop(by); ok; due, ok = s.timers.pop(by) {
		s.keys.remove(due.id)
	}
}

// Tick lets time pass without rows.
func (s *Seen) Tick(tick Tick) {
	if s.time != nil {
		s.time.tick(tick)
		s.forget(s.time.mark)
		return
	}
	now := tick.Now.UnixMicro()
	for _, id := range s.fresh {
		s.timers.push(timer{at: now + s.within, id: id})
	}
	s.fresh = s.fresh[:0]
	s.forget(now)
}

// Size returns the bytes of state.
func (s *Seen) Size() int64 { return s.keys.size() + s.timers.size() + s.times.size() }
