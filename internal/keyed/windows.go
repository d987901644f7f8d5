package keyed

// windows groups rows by key and by tumbling or sliding window, counted from 1970.
//
// A row is added once, to its pane: the stretch of time in which all rows share their windows.
// A tumbling window is its own pane. The pane of sliding windows is merged into each of them
// by the time that it closes; once the first has, its rows are late.
//
// The tag of a window is twice its start in wall time, and its timer twice its end. A pane's tag is one
// more and its timer one less, so that it falls due before the windows that need it.
type windows struct {
	length, slide, pane int64
	calendar
	time     *watermark
	totals   totals
	groups   table
	timers   timers
	tooLarge func() bool
	tags     []int64 // scratch
}

func gcd(a, b int64) int64 {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// firstEnd returns the end of the first window that holds a time.
func (w *windows) firstEnd(t int64) int64 { return w.instant(w.firstStart(w.wall(t)) + w.length) }

// firstStart returns the start of that window. It takes and gives wall time.
func (w *windows) firstStart(wall int64) int64 { return floorTo(wall-w.length, w.slide) + w.slide }

func (w *windows) assign(batch *GroupBatch, firstRow int64, ids []int32, accumulate func()) {
	var sliding int64
	if w.slide < w.length {
		sliding = 1
	}
	w.tags = resize(w.tags, len(ids))
	clocks := w.time.hear(batch.source)
	var start, from, until, closes int64
	for row, t := range batch.times {
		if t < from || t >= until {
			start = floorTo(w.wall(t), w.pane)
			from, until, closes = w.instant(start), w.instant(start+w.pane), w.firstEnd(t)
		}
		if w.tags[row] = 2*start + sliding; closes <= w.time.mark {
			ids[row] = none
		}
		w.time.observe(clocks, t)
	}
	w.groups.resolve(batch.keys, w.tags, ids, func(row int, id int32) {
		w.timers.push(timer{2*w.firstEnd(batch.times[row]) - sliding, firstRow + int64(row), id})
	})
	accumulate()
}

func (w *windows) collect(by int64, done *finished) {
	for !done.full() {
		due, ok := w.timers.pop(2 * by)
		if !ok {
			return
		}
		if tag := w.groups.tag(due.id); tag&1 == 0 {
			done.add(due.id, w.groups.key(due.id), w.instant(tag>>1), w.instant(tag>>1+w.length))
		} else if w.spread(due, tag>>1); w.tooLarge() {
			return
		}
	}
}

// spread merges a pane into its windows. Where a pane is as long as the slide, it goes only into the one that
// is closing and then waits for the next, so that a key which comes seldom holds one group and not one for each window.
func (w *windows) spread(pane timer, paneStart int64) {
	first, last := w.firstStart(paneStart), paneStart
	if w.pane == w.slide && w.zone == nil {
		first = (pane.at+1)/2 - w.length
		last = first
	}
	for start := first; start <= last; start += w.slide {
		id, added := w.groups.intern(w.groups.key(pane.id), 2*start)
		if added {
			w.totals.grow(id + 1)
			w.timers.push(timer{2 * w.instant(start+w.length), pane.row, id})
		}
		w.totals.merge(id, pane.id)
	}
	if last < paneStart {
		w.timers.push(timer{pane.at + 2*w.slide, pane.row, pane.id})
	} else {
		w.forget(pane.id)
	}
}

func (w *windows) release(ids []int32, ended bool) {
	// Sliding windows are still being made at the end, and need the room.
	if !ended || w.slide < w.length {
		w.forget(ids...)
	}
}

func (w *windows) forget(ids ...int32) {
	w.totals.clear(ids...)
	for _, id := range ids {
		w.groups.remove(id)
	}
}

func (w *windows) numbers() *numbers { return &w.groups.ids }

func (w *windows) size() int64 { return w.groups.size() + w.timers.size() }

func (w *windows) sync(a *Archive) {
	w.groups.sync(a)
	w.timers.sync(a)
}
