package keyed

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/jobrun/jobrun/internal/spill"
)

// This file stores each step's state. Timers, chains and hash tables are left out, and built again by loading.

// save also puts the job's present rules in force. A journal starts at each snapshot, and so is
// always repeated under the rules that it was written under, whatever the job file says by then.
func (w *watermark) save(e *encoder) {
	w.enforce(w.Rules)
	e.number(int64(w.inForce.Lateness))
	e.number(int64(w.inForce.Idle))
	e.number(int64(w.inForce.MaxAhead))
	e.word(w.time)
	e.word(w.mark)
	e.word(w.lastTick)
	for _, c := range w.clocks {
		e.word(c.time)
		e.word(c.last)
		e.word(c.quietSince)
		e.word(c.lastWaiting)
		e.flag(c.heard)
		c.savePartitions(e)
	}
}

func (w *watermark) load(d *decoder) {
	stored := Rules{Lateness: time.Duration(d.number()), Idle: time.Duration(d.number()), MaxAhead: time.Duration(d.number())}
	if w.Journaled {
		w.enforce(stored)
	}
	w.time, w.mark, w.lastTick = d.word(), d.word(), d.word()
	for i := range w.clocks {
		w.clocks[i] = clock{time: d.word(), last: d.word(), quietSince: d.word(), lastWaiting: d.word(), heard: d.flag()}
		w.clocks[i].loadPartitions(d)
	}
}

func (a *Aggregator) save(e *encoder) {
	e.number(a.rows)
	if a.time != nil {
		a.time.save(e)
	}
	a.groups.save(e, a.totals)
	e.endList()
	a.totals.saveCounted(e, a.groups.numbers().next)
	if a.updates != nil {
		a.saveUpdates(e)
	}
}

func (a *Aggregator) load(d *decoder) {
	a.rows, d.totals = d.number(), d.migration.storedTotals(a.totals)
	if a.time != nil {
		a.time.load(d)
	}
	for d.entry() {
		a.groups.loadGroup(d, a.totals)
	}
	a.totals.loadCounted(d)
	a.loadUpdates(d)
}

func (g *plainGroups) save(e *encoder, totals *totals) {
	for id := g.collected; id < g.ids.next; id++ {
		e.entry()
		e.bytes(g.key(id))
		totals.save(e, id)
	}
}

func (g *plainGroups) loadGroup(d *decoder, totals *totals) {
	id, _ := g.intern(d.key(), 0)
	totals.load(d, id)
	if g.onlyChanged {
		g.unchanged.set(id, true)
		g.loaded = id + 1
	}
}

// A stored pane has the number of its windows that are done with, or one of these.
const (
	paneOpen  = -1 // none of its windows has closed
	paneSpent = -2 // earlier panes give all the windows that it has left
)

func (w *windows) save(e *encoder, totals *totals) {
	timers := w.timers.byID(w.groups.ids.next)
	free := new(timer)
	for _, id := range w.groups.ids.free {
		timers[id] = free
	}
	for id, due := range timers {
		switch {
		case due == free:
		case due == nil:
			w.savePane(e, totals, int32(id), 0, paneSpent)
		case due.row < 0:
			w.savePane(e, totals, due.id, due.row-opening, paneOpen)
		default:
			w.savePane(e, totals, due.id, due.row, due.step)
		}
	}
}

func (w *windows) savePane(e *encoder, totals *totals, id int32, firstRow int64, progress int32) {
	e.entry()
	e.bytes(w.groups.key(id))
	e.word(w.groups.tag(id))
	e.number(firstRow)
	e.number(int64(progress))
	totals.save(e, id)
}

func (w *windows) loadGroup(d *decoder, totals *totals) { w.loadPane(d, totals) }

func (w *windows) loadPane(d *decoder, totals *totals) (id, progress int32) {
	key, pane, firstRow, progress := d.key(), d.word(), d.number(), int32(d.number())
	id, _ = w.groups.intern(key, pane)
	totals.load(d, id)
	switch progress {
	case paneOpen:
		w.open(id, pane, firstRow)
	case paneSpent:
	default:
		end := w.instant(w.firstStart(pane) + int64(progress)*w.slide + w.length)
		w.timers.push(timer{at: end, row: firstRow, id: id, step: progress})
	}
	return id, progress
}

// A pane can be chained only once all are there, which the next collect sees to.
func (s *sliding) loadGroup(d *decoder, totals *totals) {
	if id, progress := s.loadPane(d, totals); progress != paneOpen {
		s.unchained = append(s.unchained, id)
	}
}

func (s *sessions) save(e *encoder, totals *totals) {
	for _, due := range s.timers.all(s.lists.items.next) {
		span, phase := s.spans.at(due.id), *s.phases.at(due.id)
		if phase == absorbed {
			continue
		}
		e.entry()
		e.bytes(s.lists.key(due.id))
		e.word(span.start)
		e.word(span.end)
		e.number(due.row)
		e.flag(phase == emitted)
		totals.save(e, due.id)
	}
}

func (s *sessions) loadGroup(d *decoder, totals *totals) {
	key, span, firstRow, isEmitted := d.key(), session{start: d.word(), end: d.word()}, d.number(), d.flag()
	prev, next := s.around(key, span.start)
	id := s.lists.insert(key, 0, prev, next)
	s.spans.set(id, span)
	totals.load(d, id)
	if isEmitted {
		s.retire(id)
		return
	}
	s.phases.set(id, open)
	s.timers.push(timer{at: span.end, row: firstRow, id: id})
}

// A key that is forgotten some day has the time of its row, which is never for one that has arrived since the last tick.
func (s *Seen) save(e *encoder) {
	if s.time != nil {
		s.time.save(e)
	}
	if s.within == 0 {
		for id := range s.keys.ids.next {
			e.entry()
			e.bytes(s.keys.key(id))
		}
	}
	for _, due := range s.timers.all(s.keys.ids.next) {
		e.entry()
		e.bytes(s.keys.key(due.id))
		e.word(due.at - s.within)
	}
	for _, id := range s.fresh {
		e.entry()
		e.bytes(s.keys.key(id))
		e.word(never)
	}
	e.endList()
}

func (s *Seen) load(d *decoder) {
	if s.time != nil {
		s.time.load(d)
	}
	for d.entry() {
		key := d.key()
		if s.time != nil {
			t := d.word()
			s.keepIn(floorTo(t, s.within), key, t)
			continue
		}
		id, _ := s.keys.intern(key, 0)
		if s.within == 0 {
			continue
		}
		if arrived := d.word(); arrived == never {
			s.fresh = append(s.fresh, id)
		} else {
			s.timers.push(timer{at: arrived + s.within, id: id})
		}
	}
}

func (j *Join) save(e *encoder) {
	for i := range j.sides {
		side := &j.sides[i]
		e.number(side.count)
		side.time.save(e)
		for item := range side.expiries.all {
			row := j.row(item)
			e.entry()
			e.bytes(j.lists.key(item))
			e.word(row.time)
			e.number(row.Number)
			e.flag(j.marks.at(item).matched)
			e.bytes(row.Data)
		}
		e.endList()
	}
	for _, due := range j.waiting.timers.all(j.waiting.ids.next) {
		left, right := j.waiting.rowsOf(due.id)
		e.entry()
		e.word(due.at)
		e.number(left.Number)
		e.bytes(left.Data)
		e.number(right.Number)
		e.bytes(right.Data)
	}
	e.endList()
}

func (j *Join) load(d *decoder) {
	for from := range j.sides {
		j.sides[from].count = d.number()
		j.sides[from].time.load(d)
		var items []int32
		for d.entry() {
			key, t, number, matched := d.key(), d.word(), d.number(), d.flag()
			item := j.lists.reserve(key, j.stretch(t))
			j.hold(item, from, JoinRow{Data: d.row(from), Number: number, time: t}, matched)
			items = append(items, item)
		}
		// A list has its rows in order of arrival.
		slices.SortFunc(items, func(a, b int32) int { return cmp.Compare(j.held.at(a).number, j.held.at(b).number) })
		for _, item := range items {
			key := j.lists.links.at(item).key
			neighbours := j.meeting(*j.lists.newest.at(key))
			j.lists.link(item, link{key, neighbours[Left], neighbours[Right]})
		}
	}
	for d.entry() {
		left := JoinRow{time: d.word(), Number: d.number(), Data: d.row(Left)}
		j.waiting.Pair(left, JoinRow{Number: d.number(), Data: d.row(Right)})
	}
	j.waiting.added = 0
}

// Each block is in order, and comes back as a run of its own.
func (s *Sorter) save(e *encoder) {
	e.err = s.EachBlock(func(block []byte) {
		e.entry()
		e.bytes(block)
	})
	e.endList()
}

func (s *Sorter) load(d *decoder) {
	for d.entry() {
		block, count := bytes.Clone(d.bytes()), 0
		for rest := block; len(rest) > 0; count++ {
			_, _, rest = spill.SplitEntry(rest)
		}
		if err := s.Add([][]byte{block}, count); err != nil {
			d.data, d.err = nil, err
		}
	}
}
