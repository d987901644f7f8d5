package keyed

import "unsafe"

// totals holds the running results of all calls. Those of one group lie side by side in a record
// of words, so that a row costs one cache miss, and not one for each call. A new group's record is zero.
type totals struct {
	calls []accumulator
	width int // of a record, in words
	// pages has the start of each page of records. The first page is that of the group none,
	// into which a call may add the rows that do not count, so that its loop needs no branch.
	pages []unsafe.Pointer
	slab  slab[int64]
	// These hold what does not fit in a record.
	texts    []*cells
	bags     []anyBags
	distinct []*distinctCounter
	counted  []*distinctCounter // those of distinct that are a count
	copied   encoder            // scratch
}

// newTotals needs calls that have passed [ResultType].
func newTotals(calls []Call) *totals {
	t := new(totals)
	for _, call := range calls {
		total, _ := newAccumulator(call, t)
		t.calls = append(t.calls, total)
	}
	return t
}

func (t *totals) record(group int32) []int64 {
	return unsafe.Slice(view[int64]{t.pages, 8 * uint32(t.width), 0}.at(group), t.width)
}

func (t *totals) grow(groups int32) {
	for (len(t.pages)-1)<<pageBits < int(groups) {
		words := max(t.width, 1)
		if len(t.pages) > 0 {
			t.pages = append(t.pages, unsafe.Pointer(&t.slab.take(pageLen*words, len(t.pages))[0]))
		} else {
			t.pages = append(t.pages, unsafe.Pointer(&make([]int64, words)[0]))
		}
	}
}

// warm fetches the records of some groups if there are too many for the cache, as [table.warm] does for keys.
//
//go:noinline
func (t *totals) warm(groups []int32) (sum int64) {
	const cachedWords = 1 << 16
	if len(t.pages)*pageLen*t.width <= cachedWords {
		return 0
	}
	records := view[int64]{t.pages, 8 * uint32(t.width), 0}
	for _, group := range groups {
		first := records.at(group)
		sum += *first + *(*int64)(unsafe.Add(unsafe.Pointer(first), records.width-8))
	}
	return sum
}

func (t *totals) merge(to, from int32) {
	for _, call := range t.calls {
		call.merge(to, from)
	}
}

// copy sets a group that is clear to one of other totals of the same calls.
func (t *totals) copy(group int32, from *totals, other int32) {
	if len(t.texts)+len(t.bags)+len(t.distinct) == 0 {
		t.grow(group + 1)
		copy(t.record(group), from.record(other))
		return
	}
	t.copied.data = t.copied.data[:0]
	from.export(&t.copied, other)
	t.take(&decoder{data: t.copied.data}, group)
}

// export is save with all of a group's state in one place. It is for moving a group within a run, and take reads it.
func (t *totals) export(e *encoder, group int32) {
	for _, total := range t.calls {
		selfContained(total).save(e, group)
	}
}

func (t *totals) take(d *decoder, group int32) {
	t.grow(group + 1)
	for _, total := range t.calls {
		selfContained(total).load(d, group)
	}
}

func selfContained(total accumulator) accumulator {
	if counter, ok := total.(*distinctCounter); ok {
		return &counter.chained
	}
	return total
}

func (t *totals) clear(groups ...int32) {
	for _, group := range groups {
		for _, texts := range t.texts {
			texts.set(group, nil)
		}
		for _, call := range t.distinct {
			call.forget(group)
		}
		for _, bags := range t.bags {
			bags.forget(group)
		}
		clear(t.record(group))
	}
}

func (t *totals) size() int64 {
	size := 8 * pageLen * int64(max(len(t.pages)-1, 0)*t.width)
	for _, texts := range t.texts {
		size += texts.size()
	}
	for _, call := range t.distinct {
		size += call.values.size() + call.older.size()
	}
	for _, bags := range t.bags {
		size += bags.size()
	}
	return size
}

// weight returns the bytes that a group holds in bags.
func (t *totals) weight(group int32) (size int) {
	for _, bags := range t.bags {
		size += bags.weight(group)
	}
	return size
}

// distinctValues returns how many values the DISTINCT calls keep.
func (t *totals) distinctValues() (count int) {
	for _, call := range t.distinct {
		count += call.values.len()
	}
	return count
}

// field is a T in each record. T holds no pointers.
type field[T any] struct {
	totals *totals
	offset int
	// stored says how a snapshot holds each of its words: as a number (n), or as a word (w).
	stored string
}

// newField widens the records, of which there must be none yet.
func newField[T any](t *totals, stored string) field[T] {
	f := field[T]{t, t.width, stored}
	t.width += int(unsafe.Sizeof(*new(T))+7) / 8
	return f
}

func (f field[T]) at(group int32) *T { return f.view().at(group) }

// view keeps in registers what a loop needs to reach a field. It is valid until the totals grow.
// Were it larger than four words, the compiler would copy it through memory at each use.
type view[T any] struct {
	pages         []unsafe.Pointer
	width, offset uint32 // in bytes
}

func (f field[T]) view() view[T] {
	return view[T]{f.totals.pages, 8 * uint32(f.totals.width), 8 * uint32(f.offset)}
}

// at counts a page's records from its end, which makes that of none the only one of its page.
func (v view[T]) at(group int32) *T {
	return (*T)(unsafe.Add(v.pages[group>>pageBits+1], uint32(^group&(pageLen-1))*v.width+v.offset))
}
