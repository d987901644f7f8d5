package keyed

import (
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// Window divides groups by time. It has a Gap, or else a Size and a Slide no longer than that.
type Window struct {
	Size, Slide, Gap time.Duration
	// Zone, if set, makes Size and Slide count its calendar days.
	Zone *time.Location
	Timing
}

// Aggregator computes calls for groups of rows. Only Stage is safe for concurrent use.
type Aggregator struct {
	keys   []arrow.Field
	calls  []Call
	window *Window
	totals *totals
	groups grouping
	time   *watermark // nil without a window
	rows   int64
	// updates is nil unless groups are given while they change.
	updates *updates
	// combineAt is the fewest rows for which a batch goes through one of the combiners.
	combineAt atomic.Int64
	combiners sync.Pool
	// These are scratch for Add and Next.
	ids, masked []int32
	done        finished
	rest        decoder // scratch for Absorb
}

// grouping decides which rows belong together, and when a group is complete.
type grouping interface {
	// prepare does the work on keys that is safe for concurrent use.
	prepare(keys *Keys)
	// assign sets each row's group, or none if it is late. It calls accumulate once it has.
	assign(batch *GroupBatch, firstRow int64, ids []int32, accumulate func())
	// collect adds the next groups that end by the given time, until done has no room.
	collect(by int64, done *finished)
	// release forgets groups that were collected. Once the input has ended, all is dropped after the last of them.
	release(ids []int32, ended bool)
	numbers() *numbers
	size() int64
	// save writes an entry for each group, and loadGroup reads one.
	save(e *encoder, totals *totals)
	loadGroup(d *decoder, totals *totals)
}

// finished lists groups on their way out.
type finished struct {
	totals       *totals
	room, weight int
	ids          []int32
	keys         [][]byte
	starts, ends []int64
}

func (f *finished) full() bool { return len(f.ids) >= f.room || f.weight >= batchBytes }

func (f *finished) add(id int32, key []byte) {
	f.ids, f.keys = append(f.ids, id), append(f.keys, key)
	f.weight += f.totals.weight(id)
}

func (f *finished) addWindow(id int32, key []byte, start, end int64) {
	f.add(id, key)
	f.starts, f.ends = append(f.starts, start), append(f.ends, end)
}

// NewAggregator returns an aggregator without rows. The calls must have passed [ResultType]. Window may be nil.
func NewAggregator(keys []arrow.Field, calls []Call, window *Window) *Aggregator {
	a := &Aggregator{keys: keys, calls: calls, window: window, totals: newTotals(calls)}
	a.combineAt.Store(math.MaxInt64)
	if window == nil {
		a.groups = &plainGroups{single: len(keys) == 0}
		return a
	}
	a.time = newWatermark(window.Timing)
	fixed := windows{length: window.count(window.Size), slide: window.count(window.Slide), time: a.time, totals: a.totals}
	fixed.calendar = calendar{zone: window.Zone, unit: window.unit()}
	switch {
	case window.Gap > 0:
		a.groups = &sessions{gap: window.count(window.Gap), time: a.time, totals: a.totals}
	case fixed.slide < fixed.length:
		a.groups = &sliding{windows: fixed}
	default:
		a.groups = &fixed
	}
	return a
}

// OnlyChanged makes an aggregator without a window leave out the loaded groups that get no further row. It comes before [Load].
func (a *Aggregator) OnlyChanged() {
	if groups, ok := a.groups.(*plainGroups); ok {
		groups.onlyChanged = true
	}
}

// GroupBatch is a batch made ready for [Aggregator.Add].
type GroupBatch struct {
	from  Arrival
	keys  *Keys
	times []int64
	// calls lacks those that the combiner has done, if there is one.
	calls    []staged
	combiner *combiner
}

// Stage does the work that needs no state. Times are needed only with a window.
func (a *Aggregator) Stage(from Arrival, rows int, keys []arrow.Array, times []int64, args []Arguments) *GroupBatch {
	batch := &GroupBatch{from: from, keys: NewKeys(keys, rows), times: times}
	if int64(rows) >= a.combineAt.Load() {
		a.combine(batch, args)
		return batch
	}
	a.groups.prepare(batch.keys)
	return a.stageCalls(batch, args)
}

func (a *Aggregator) stageCalls(batch *GroupBatch, args []Arguments) *GroupBatch {
	for i, total := range a.totals.calls {
		batch.calls = append(batch.calls, stageCall(total, args[i]))
	}
	return batch
}

// Add takes a batch into its groups, and returns the rows whose time keeps them out.
func (a *Aggregator) Add(batch *GroupBatch) (untimely Untimely) {
	defer batch.keys.release()
	a.ids = resize(a.ids, batch.keys.count)
	if batch.combiner != nil {
		a.addCombined(batch)
	} else {
		clear(a.ids)
		a.groups.assign(batch, a.rows+1, a.ids, func() { a.accumulate(batch.calls) })
	}
	a.rows += int64(len(a.ids))
	if a.updates != nil {
		a.updates.note(a.ids...)
	}
	if groups, ok := a.groups.(*plainGroups); ok {
		a.combineAt.Store(rowsPerGroup * int64(groups.len()+1))
	}
	if a.time == nil {
		return untimely
	}
	untimely.Ahead = a.time.ahead
	for row, id := range a.ids {
		if id != none {
			continue
		}
		if _, isAhead := slices.BinarySearch(untimely.Ahead, int32(row)); !isAhead {
			untimely.Late = append(untimely.Late, int32(row))
		}
	}
	return untimely
}

// accumulate takes a stretch of rows through all calls, while their records are in the processor's cache.
func (a *Aggregator) accumulate(calls []staged) {
	const stretch = 256
	a.totals.grow(a.groups.numbers().next)
	for start := 0; start < len(a.ids); start += stretch {
		groups := a.ids[start:min(start+stretch, len(a.ids))]
		a.totals.warm(groups)
		for _, call := range calls {
			ids := groups
			if call.skip != nil {
				ids = without(ids, call.skip[start:], &a.masked)
			}
			call.add(ids, start, a.rows+1+int64(start))
		}
	}
	for _, call := range calls {
		for _, rows := range call.encoded {
			rows.Release()
		}
	}
}

// without returns ids with none for the rows to skip.
func without(ids []int32, skip []bool, scratch *[]int32) []int32 {
	if skip == nil {
		return ids
	}
	masked := resize(*scratch, len(ids))
	for row, id := range ids {
		masked[row] = id | -int32(bit(skip[row]))
	}
	*scratch = masked
	return masked
}

// Tick lets windows close without rows.
func (a *Aggregator) Tick(tick Tick) {
	if a.time != nil {
		a.time.tick(tick)
	}
}

// Awaited names the silent sources that open windows wait for.
func (a *Aggregator) Awaited() []string {
	if a.groups.numbers().inUse() == 0 {
		return nil
	}
	return a.time.awaited()
}

// Groups are finished groups.
type Groups struct {
	Rows int
	// Columns holds the start and end of the window if there is one, the keys, and the result of each call.
	Columns []arrow.Array
	// Failed lists the results that do not fit their type, and are null.
	Failed []schema.RowError
}

// Next removes and returns a batch of the groups whose windows have closed or, once the
// input has ended, of any groups. It has no more than most rows, and none if there are no such groups.
func (a *Aggregator) Next(ended bool, most int) Groups {
	by := int64(always)
	if !ended {
		by = a.time.mark
	}
	return a.nextBy(by, ended, most)
}

// RestOfWindow is Next for the groups whose window ends with that of the last group so far, which the previous call must have given.
func (a *Aggregator) RestOfWindow() Groups {
	return a.nextBy(a.done.ends[len(a.done.ends)-1], false, batchRows)
}

func (a *Aggregator) nextBy(by int64, ended bool, most int) Groups {
	done := a.startBatch(min(most, a.room()))
	a.groups.collect(by, done)
	groups := a.results(done)
	if groups.Rows > 0 {
		a.groups.release(done.ids, ended)
	}
	return groups
}

// roomFor returns how many groups make a batch of a good size, given the bytes that so many take.
func roomFor(bytes int64, groups int) int {
	groupBytes := bytes/int64(max(pageLen, groups)) + 1
	return min(batchRows, int(batchBytes/groupBytes)+1)
}

func (a *Aggregator) room() int { return roomFor(a.Size(), a.groups.numbers().inUse()) }

func (a *Aggregator) startBatch(room int) *finished {
	done := &a.done
	done.totals, done.room, done.weight = a.totals, room, 0
	done.ids, done.keys, done.starts, done.ends = done.ids[:0], done.keys[:0], done.starts[:0], done.ends[:0]
	return done
}

func (a *Aggregator) results(done *finished) Groups {
	if len(done.ids) == 0 {
		return Groups{}
	}
	groups := Groups{Rows: len(done.ids)}
	if a.time != nil {
		groups.Columns = []arrow.Array{
			schema.WrapValues(a.window.Type, slices.Clone(done.starts), nil),
			schema.WrapValues(a.window.Type, slices.Clone(done.ends), nil),
		}
	}
	groups.Columns = append(groups.Columns, Decode(a.keys, done.keys)...)
	a.totals.grow(a.groups.numbers().next)
	for _, total := range a.totals.calls {
		column, failed := total.result(done.ids)
		groups.Columns, groups.Failed = append(groups.Columns, column), append(groups.Failed, failed...)
	}
	return groups
}

// Size returns the bytes of state.
func (a *Aggregator) Size() int64 { return a.groups.size() + a.totals.size() }

// plainGroups has one group for each key, complete when the input ends.
type plainGroups struct {
	numbering
	// firsts lists the rows of the last batch that started a group.
	firsts []int32
	// single says that there are no keys, and so one group even without rows.
	single    bool
	collected int32
	// With onlyChanged, the first groups were loaded, and unchanged marks those of them that have had no row since.
	onlyChanged bool
	loaded      int32
	unchanged   paged[bool]
}

func (g *plainGroups) prepare(keys *Keys) {
	if !g.single {
		g.numbering.prepare(keys)
	}
}

func (g *plainGroups) assign(batch *GroupBatch, _ int64, ids []int32, accumulate func()) {
	if g.single {
		g.intern(nil, 0)
	} else {
		g.firsts = g.add(batch.keys, ids, g.firsts[:0])
	}
	if g.loaded > 0 {
		for _, id := range ids {
			if id < g.loaded {
				g.unchanged.clear(id)
			}
		}
	}
	accumulate()
}

func (g *plainGroups) collect(_ int64, done *finished) {
	if g.single {
		g.intern(nil, 0)
	}
	for ; g.collected < g.ids.next && !done.full(); g.collected++ {
		if id := g.collected; id >= g.loaded || !*g.unchanged.at(id) {
			done.add(id, g.key(id))
		}
	}
}

func (g *plainGroups) release([]int32, bool) {}

func (g *plainGroups) numbers() *numbers { return &g.ids }
