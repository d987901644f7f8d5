package keyed

import "math"

// windows groups rows by key and by tumbling window, counted from 1970, and is the base of [sliding].
//
// A row is added once, to its pane: the stretch of time in which all rows share their windows.
// A tumbling window is its own pane. Once the first window of a pane has closed, its rows are late.
//
// The tag of a pane is its start in wall time, and its first timer is at the end of its first window.
type windows struct {
	length, slide int64
	calendar
	time   *watermark
	totals *totals
	groups table
	timers timers
	tags   []int64 // scratch
}

// opening is added to the row of a pane's first timer, which so comes before the other timers of that time.
const opening = math.MinInt64

func (w *windows) open(id int32, pane, firstRow int64) {
	w.timers.push(timer{at: w.firstEnd(pane), row: opening + firstRow, id: id})
}

// firstStart returns the start of the first window that holds a time. It takes and gives wall time.
func (w *windows) firstStart(wall int64) int64 { return floorTo(wall-w.length, w.slide) + w.slide }

// pane returns the last time by wall, and the first after it, at which some window starts or ends.
func (w *windows) pane(wall int64) (start, end int64) {
	lastStart, firstEnd := floorTo(wall, w.slide), w.firstStart(wall)+w.length
	return max(lastStart, firstEnd-w.slide), min(lastStart+w.slide, firstEnd)
}

// firstEnd returns the instant at which the first window of a pane ends.
func (w *windows) firstEnd(pane int64) int64 { return w.instant(w.firstStart(pane) + w.length) }

func (*windows) prepare(keys *Keys) { keys.encoded() }

func (w *windows) assign(batch *GroupBatch, firstRow int64, ids []int32, accumulate func()) {
	w.tags = resize(w.tags, len(ids))
	clocks := w.time.hear(batch.from)
	var start, end, from, until, closes int64
	for row, t := range batch.times {
		if w.time.refuses(row, t) {
			ids[row] = none
			continue
		}
		if t < from || t >= until {
			start, end = w.pane(w.wall(t))
			from, until, closes = w.instant(start), w.instant(end), w.firstEnd(start)
		}
		w.tags[row] = start
		if closes <= w.time.mark {
			ids[row] = none
		}
		w.time.observe(clocks, row, t)
	}
	w.groups.resolve(batch.keys.encoded(), w.tags, ids, func(row int, id int32) { w.open(id, w.tags[row], firstRow+int64(row)) })
	accumulate()
}

func (w *windows) collect(by int64, done *finished) {
	for !done.full() {
		due, ok := w.timers.pop(by)
		if !ok {
			return
		}
		start := w.groups.tag(due.id)
		done.addWindow(due.id, w.groups.key(due.id), w.instant(start), w.instant(start+w.length))
	}
}

func (w *windows) release(ids []int32, ended bool) {
	if !ended {
		w.forget(ids)
	}
}

func (w *windows) forget(ids []int32) {
	w.totals.clear(ids...)
	for _, id := range ids {
		w.groups.remove(id)
	}
}

func (w *windows) numbers() *numbers { return &w.groups.ids }

func (w *windows) size() int64 { return w.groups.size() + w.timers.size() }
