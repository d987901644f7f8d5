package keyed

import (
	"slices"
	"time"
)

// Updating makes an aggregator give its groups while they still change. The ticks tell it the time.
type Updating struct {
	// Every is the time from one round of results to the next.
	Every time.Duration
	// ForgetAfter, if positive, is how long a group without a window is kept after its last row.
	ForgetAfter time.Duration
	Sources     []string
}

// updates follows which groups have changed since they were last given.
type updates struct {
	Updating
	// inForce are the times under which the journal was written, until the next snapshot; see [watermark.save].
	inForce Updating
	marks   field[mark]
	// changed lists the groups that were marked, in that order. Some may have gone since.
	changed []int32
	// given has the sliding windows of the current round.
	given table

	// These are in microseconds. The clock stands still while the job is stopped or cut off from
	// its sources, since the rows of that time have yet to come.
	clock, lastTick, lastRound int64
	rowsAtTick                 int64
}

// mark lies in a group's record, and so goes with it. Active is the clock at the last round that gave the group.
type mark struct{ changed, active int64 }

// Update comes before any row and before a snapshot is loaded. It does not go with sessions, whose bounds move.
func (a *Aggregator) Update(updating Updating) {
	a.updates = &updates{Updating: updating, inForce: updating, marks: newField[mark](a.totals, ""), clock: 1}
	if a.window == nil {
		a.groups = new(liveGroups)
	}
}

func (u *updates) note(ids ...int32) {
	marks := u.marks.view()
	for _, id := range ids {
		if m := marks.at(id); m.changed == 0 && id != none {
			m.changed, u.changed = 1, append(u.changed, id)
		}
	}
}

// RoundIsDue lets time pass, and reports whether it is time for a round of results.
func (a *Aggregator) RoundIsDue(tick Tick) bool {
	u, now := a.updates, tick.Now.UnixMicro()
	isWaiting := func(source string) bool { return tick.Idle[source] > 0 }
	if a.rows != u.rowsAtTick || slices.ContainsFunc(u.Sources, isWaiting) {
		u.clock += min(max(now-u.lastTick, 0), keepingUp.Microseconds())
	}
	u.lastTick, u.rowsAtTick = now, a.rows
	return roundIsDue(tick, u.inForce.Every, &u.lastRound)
}

// roundIsDue also notes the time of a round that is.
func roundIsDue(tick Tick, every time.Duration, lastRound *int64) bool {
	// Ticks jitter, and a round should not slip to the next one for that.
	const early = 20 * time.Millisecond
	now := tick.Now.UnixMicro()
	if every == 0 || *lastRound <= now && now < *lastRound+(every-early).Microseconds() {
		return false
	}
	*lastRound = now
	return true
}

// NextChanged returns a batch of the groups that have changed since they were last given, or none. After the last it forgets
// the idle ones. A round is never cut short, so that what it gives does not depend on an order which a snapshot lacks.
func (a *Aggregator) NextChanged() Groups {
	u := a.updates
	live, isLive := a.groups.(*liveGroups)
	if isLive && len(a.keys) == 0 && live.len() == 0 { // there is one group even without rows
		id, _ := live.intern(nil, 0)
		a.totals.grow(id + 1)
		u.note(id)
	}
	done := a.startBatch(a.room())
	for ; len(u.changed) > 0 && !done.full(); u.changed = u.changed[1:] {
		id := u.changed[0]
		if m := u.marks.at(id); m.changed != 0 {
			*m = mark{active: u.clock}
			a.groups.(updatable).collectEarly(id, &u.given, done)
		}
	}
	groups := a.results(done)
	if s, ok := a.groups.(*sliding); ok {
		s.release(done.ids, false)
	}
	if groups.Rows > 0 {
		return groups
	}
	u.changed, u.given = nil, table{}
	if isLive && u.inForce.ForgetAfter > 0 {
		a.forgetIdle(live, u.clock-u.inForce.ForgetAfter.Microseconds())
	}
	return groups
}

func (a *Aggregator) forgetIdle(live *liveGroups, since int64) {
	marks := a.updates.marks.view()
	for id := range live.ids.next {
		if active := marks.at(id).active; 0 < active && active <= since {
			a.totals.clear(id)
			live.remove(id)
		}
	}
}

// updatable is a grouping whose groups can be given before they are complete.
type updatable interface {
	// collectEarly adds the results that a group is a part of. Given has those that the round has had.
	collectEarly(id int32, given *table, done *finished)
	// keyTable has the groups that hold rows.
	keyTable() *table
}

func (w *windows) keyTable() *table { return &w.groups }

func (w *windows) collectEarly(id int32, _ *table, done *finished) {
	start := w.groups.tag(id)
	done.addWindow(id, w.groups.key(id), w.instant(start), w.instant(start+w.length))
}

// collectEarly leaves out the windows that have closed, whose first panes may be gone.
func (s *sliding) collectEarly(id int32, given *table, done *finished) {
	key, changed := s.groups.key(id), s.groups.tag(id)
	for start := s.firstStart(changed); start <= changed; start += s.slide {
		end := s.instant(start + s.length)
		if _, isNew := given.intern(key, start); !isNew || end <= s.time.mark {
			continue
		}
		sum := s.groups.ids.take()
		s.totals.grow(sum + 1)
		for pane := start; pane < start+s.length; _, pane = s.pane(pane) {
			if part := s.groups.find(key, pane); part != none {
				s.totals.merge(sum, part)
			}
		}
		done.addWindow(sum, key, s.instant(start), end)
	}
}

// liveGroups has one group for each key, and never completes any. Unlike [plainGroups], it can forget one.
type liveGroups struct{ table }

func (*liveGroups) prepare(keys *Keys) { keys.encoded() }

func (g *liveGroups) assign(batch *GroupBatch, _ int64, ids []int32, accumulate func()) {
	g.resolve(batch.keys.encoded(), nil, ids, func(int, int32) {})
	accumulate()
}

func (*liveGroups) collect(int64, *finished) {}

func (*liveGroups) release([]int32, bool) {}

func (g *liveGroups) numbers() *numbers { return &g.ids }

func (g *liveGroups) keyTable() *table { return &g.table }

func (g *liveGroups) collectEarly(id int32, _ *table, done *finished) { done.add(id, g.key(id)) }

func (g *liveGroups) save(e *encoder, totals *totals) {
	for id := range g.ids.each {
		e.entry()
		e.bytes(g.key(id))
		totals.save(e, id)
	}
}

func (g *liveGroups) loadGroup(d *decoder, totals *totals) {
	id, _ := g.intern(d.key(), 0)
	totals.load(d, id)
}

// saveUpdates writes the end of a snapshot, which only an aggregator that updates has.
func (a *Aggregator) saveUpdates(e *encoder) {
	u, groups := a.updates, a.groups.(updatable).keyTable()
	u.inForce = u.Updating
	for _, n := range []int64{int64(u.Every), int64(u.ForgetAfter), u.clock, u.lastTick, u.lastRound, u.rowsAtTick} {
		e.number(n)
	}
	for id := range groups.ids.each {
		if m := u.marks.at(id); m.changed != 0 || u.ForgetAfter > 0 {
			e.entry()
			e.bytes(groups.key(id))
			e.number(groups.tag(id))
			e.flag(m.changed != 0)
			e.number(m.active)
		}
	}
	e.endList()
}

// loadUpdates allows for a job that has begun or ceased to update since the snapshot.
func (a *Aggregator) loadUpdates(d *decoder) {
	u, stored := a.updates, len(d.data) > 0
	if u == nil {
		u = new(updates)
	}
	u.inForce = Updating{}
	if stored {
		u.inForce = Updating{Every: time.Duration(d.number()), ForgetAfter: time.Duration(d.number())}
		u.clock, u.lastTick, u.lastRound, u.rowsAtTick = d.number(), d.number(), d.number(), d.number()
	}
	if a.updates != nil {
		for id := range a.groups.(updatable).keyTable().ids.each {
			u.marks.at(id).active = u.clock
			if !stored {
				u.note(id)
			}
		}
	}
	for stored && d.entry() {
		key, tag, changed, active := d.key(), d.number(), d.flag(), d.number()
		if a.updates == nil {
			continue
		}
		id := a.groups.(updatable).keyTable().find(key, tag)
		u.marks.at(id).active = active
		if changed {
			u.note(id)
		}
	}
}
