package keyed

import (
	"encoding/binary"
	"iter"
	"slices"
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/spill"
)

// version1 reads a snapshot of version 1, which was the memory of the first release's tables on a
// little-endian machine, one piece for each value or page. Every size and offset here is that release's,
// and none may come from a live type.
type version1 struct{ *spill.Reader }

func (v version1) int64() int64 { return int64(binary.LittleEndian.Uint64(v.Piece(8))) }

func (v version1) int32() int32 { return int32(binary.LittleEndian.Uint32(v.Piece(4))) }

// records1 is an array whose records have a fixed size, in pages of 1024. Those beyond its end are zero.
type records1 struct {
	pages [][]byte
	size  int
}

func (v version1) records(size int) records1 {
	r := records1{size: size}
	for range v.int64() {
		r.pages = append(r.pages, v.Piece(1024*size))
	}
	return r
}

func (r records1) at(i int32) []byte {
	if int(i/1024) >= len(r.pages) {
		return make([]byte, r.size)
	}
	return r.pages[i/1024][int(i%1024)*r.size:][:r.size]
}

func (r records1) int64(i int32, offset int) int64 {
	return int64(binary.LittleEndian.Uint64(r.at(i)[offset:]))
}

func (r records1) int32(i int32, offset int) int32 {
	return int32(binary.LittleEndian.Uint32(r.at(i)[offset:]))
}

func (v version1) int32s() (values []int32) {
	for value := range slices.Chunk(v.Piece(4*int(v.int64())), 4) {
		values = append(values, int32(binary.LittleEndian.Uint32(value)))
	}
	return values
}

// strings reads an array of byte strings. A record holds up to 15 bytes and then their number,
// or else a chunk, an offset and a length, with 255 as its last byte.
func (v version1) strings() func(i int32) []byte {
	cells := v.records(16)
	v.int64() // the bytes allocated
	v.int64() // and those in use
	var chunks [][]byte
	for range v.int64() {
		chunks = append(chunks, v.Frame())
	}
	return func(i int32) []byte {
		if cell := cells.at(i); cell[15] != 255 {
			return cell[:cell[15]]
		}
		return chunks[cells.int32(i, 0)][cells.int32(i, 4):][:cells.int32(i, 8)]
	}
}

// inUse reads which numbers have been handed out and not taken back.
func (v version1) inUse() []bool {
	used := slices.Repeat([]bool{true}, int(v.int32()))
	for _, free := range v.int32s() {
		used[free] = false
	}
	return used
}

type table1 struct {
	key  func(id int32) []byte
	tags records1
	used []bool
}

func (v version1) table() table1 {
	return table1{key: v.strings(), tags: v.records(8), used: v.inUse()}
}

// lists returns the key of each item.
func (v version1) lists() func(item int32) []byte {
	keys := v.table()
	v.records(4) // each key's newest item
	links := v.records(12)
	v.inUse()
	return func(item int32) []byte { return keys.key(links.int32(item, 0)) }
}

type timer1 struct {
	at, row  int64
	id, step int32
}

func (v version1) timers() (all []timer1) {
	queue, heap, head, tail, heaped := v.records(24), v.records(24), v.int32(), v.int32(), v.int32()
	add := func(r records1, first, end int32) {
		for i := first; i < end; i++ {
			all = append(all, timer1{at: r.int64(i, 0), row: r.int64(i, 8), id: r.int32(i, 16), step: r.int32(i, 20)})
		}
	}
	add(queue, head, tail)
	add(heap, 0, heaped)
	return all
}

// watermark rewrites one. Its journal was written when 30 seconds of silence made a source
// idle by default, and no time was too far ahead.
func (v version1) watermark(timing Timing, e *encoder) {
	if timing.Idle == 0 {
		timing.Idle = 30 * time.Second
	}
	e.number(int64(timing.Lateness))
	e.number(int64(timing.Idle))
	e.number(0)
	times := func(stored []byte) {
		for value := range slices.Chunk(stored, 8) {
			t := int64(binary.LittleEndian.Uint64(value))
			if t == -1<<61 {
				t = never
			}
			e.word(t)
		}
	}
	times(v.Piece(24))
	for range timing.Sources {
		clock := v.Piece(40)
		times(clock[:32])
		e.flag(clock[32] != 0)
		e.flag(clock[33] != 0)
	}
}

// total1 rewrites one group's running result.
type total1 func(e *encoder, group int32)

func (v version1) total(call Call) total1 {
	name := call.Name
	switch {
	case call.Distinct && name != "min" && name != "max":
		values := v.distinct()
		return func(e *encoder, group int32) {
			for value := range values(group) {
				e.entry()
				e.bytes(value)
			}
			e.endList()
		}
	case name == "count":
		return v.fields("n")
	case (name == "min" || name == "max") && isWord1(call.Args[0]):
		words, known := v.records(8), v.records(1)
		return func(e *encoder, group int32) {
			e.number(int64(known.at(group)[0])) // in place of the number of the row, which does not matter
			if known.at(group)[0] != 0 {
				e.flag(false)
				e.word(words.int64(group, 0))
			}
		}
	case name == "min_by" || name == "max_by":
		return v.picker(call.Args[1], call.Args[0])
	case name == "min" || name == "max" || name == "first" || name == "last":
		return v.picker(call.Args[0])
	case name == "stddev":
		return v.fields("www")
	case arrow.IsInteger(call.Args[0].ID()):
		return v.fields("nnn")
	case arrow.IsFloating(call.Args[0].ID()):
		return v.fields("wn")
	}
	return v.fields("nnnn")
}

func isWord1(t arrow.DataType) bool {
	return arrow.IsInteger(t.ID()) || arrow.IsFloating(t.ID()) || t.ID() == arrow.DATE32 || t.ID() == arrow.TIMESTAMP
}

// fields reads records whose fields have 8 bytes each, and become a number (n) or a word (w).
func (v version1) fields(kinds string) total1 {
	records := v.records(8 * len(kinds))
	return func(e *encoder, group int32) {
		for i, kind := range kinds {
			e.field(kind, records.int64(group, 8*i))
		}
	}
}

func (v version1) picker(types ...arrow.DataType) total1 {
	rows := v.records(8)
	var lanes []total1
	for _, t := range types {
		words, value := v.records(8), v.strings()
		if isWord1(t) {
			lanes = append(lanes, func(e *encoder, group int32) { e.word(words.int64(group, 0)) })
		} else {
			lanes = append(lanes, func(e *encoder, group int32) { e.bytes(value(group)) })
		}
	}
	return func(e *encoder, group int32) {
		chosen := rows.int64(group, 0)
		e.number(chosen / 2)
		if chosen == 0 {
			return
		}
		e.flag(chosen%2 != 0)
		for _, lane := range lanes {
			lane(e, group)
		}
	}
}

// distinct1 gives a group's distinct values, newest first.
type distinct1 func(group int32) iter.Seq[[]byte]

func (v version1) distinct() distinct1 {
	v.records(8) // the counts
	values, newest, older := v.table(), v.records(4), v.records(4)
	return func(group int32) iter.Seq[[]byte] {
		return func(yield func([]byte) bool) {
			value := newest.int32(group, 0)
			for value != 0 && yield(values.key(value-1)) {
				value = older.int32(value-1, 0)
			}
		}
	}
}

// groups1 rewrites the entry of each group, and calls totals at its end.
type groups1 func(e *encoder, totals func(group int32))

func (a *Aggregator) upgrade(old version1, stored *Meaning, e *encoder) {
	e.number(old.int64())
	var groups groups1
	switch w := a.window; {
	case w == nil:
		groups = old.plainGroups()
	case w.Gap > 0:
		groups = old.sessions()
	default:
		groups = old.panes(w.Slide < w.Size)
	}
	var totals []total1
	var counted []distinct1
	for _, call := range stored.Calls() {
		if call.Distinct && call.Name == "count" {
			counted = append(counted, old.distinct())
		} else {
			totals = append(totals, old.total(call))
		}
	}
	if a.window != nil {
		old.watermark(a.window.Timing, e)
	}
	if old.Err != nil {
		return
	}
	var listed []int32
	groups(e, func(group int32) {
		listed = append(listed, group)
		for _, total := range totals {
			total(e, group)
		}
	})
	e.endList()
	for _, values := range counted {
		for place, group := range listed {
			for value := range values(group) {
				e.entry()
				e.number(int64(place))
				e.bytes(value)
			}
		}
		e.endList()
	}
}

func (v version1) plainGroups() groups1 {
	groups, collected := v.table(), v.int32()
	return func(e *encoder, totals func(int32)) {
		for id := collected; int(id) < len(groups.used); id++ {
			e.entry()
			e.bytes(groups.key(id))
			totals(id)
		}
	}
}

// A pane's timer was odd until its first window closed. One without a timer had no window of its own left.
func (v version1) panes(sliding bool) groups1 {
	groups, timers := v.table(), v.timers()
	if sliding {
		v.records(4) // the chains
	}
	return func(e *encoder, totals func(int32)) {
		pane := func(id int32, firstRow int64, progress int32) {
			e.entry()
			e.bytes(groups.key(id))
			e.word(groups.tags.int64(id, 0))
			e.number(firstRow)
			e.number(int64(progress))
			totals(id)
			groups.used[id] = false
		}
		for _, due := range timers {
			if due.at&1 != 0 {
				due.step = paneOpen
			}
			pane(due.id, due.row, due.step)
		}
		for id, used := range groups.used {
			if used {
				pane(int32(id), 0, paneSpent)
			}
		}
	}
}

func (v version1) sessions() groups1 {
	const emitted, absorbed = 1, 2
	key, spans, phases, timers := v.lists(), v.records(16), v.records(1), v.timers()
	return func(e *encoder, totals func(int32)) {
		for _, due := range timers {
			phase := phases.at(due.id)[0]
			if phase == absorbed {
				continue
			}
			e.entry()
			e.bytes(key(due.id))
			e.word(spans.int64(due.id, 0))
			e.word(spans.int64(due.id, 8))
			e.number(due.row)
			e.flag(phase == emitted)
			totals(due.id)
		}
	}
}

func (s *Seen) upgrade(old version1, _ *Meaning, e *encoder) {
	keys, timers := old.table(), old.timers()
	old.records(8) // the times, which the timers have too
	fresh := old.int32s()
	if s.time != nil {
		old.watermark(s.time.Timing, e)
	}
	if old.Err != nil {
		return
	}
	if s.within == 0 {
		for id := range keys.used {
			e.entry()
			e.bytes(keys.key(int32(id)))
		}
	}
	for _, due := range timers {
		e.entry()
		e.bytes(keys.key(due.id))
		e.word(due.at - s.within)
	}
	for _, id := range fresh {
		e.entry()
		e.bytes(keys.key(id))
		e.word(never)
	}
	e.endList()
}

func (j *Join) upgrade(old version1, _ *Meaning, e *encoder) {
	key, row, held, marks := old.lists(), old.strings(), old.records(16), old.records(2)
	result, numbers := old.strings(), old.records(24)
	old.inUse()
	waiting := old.timers()
	for _, side := range j.sides {
		e.number(old.int64())
		old.watermark(side.time.Timing, e)
		timers := old.timers()
		if old.Err != nil {
			return
		}
		for _, due := range timers {
			e.entry()
			e.bytes(key(due.id))
			e.word(held.int64(due.id, 0))
			e.number(held.int64(due.id, 8))
			e.flag(marks.at(due.id)[1] != 0)
			e.bytes(row(due.id))
		}
		e.endList()
	}
	for _, due := range waiting {
		both, leftBytes := result(due.id), numbers.int64(due.id, 16)
		e.entry()
		e.word(due.at)
		e.number(numbers.int64(due.id, 0))
		e.bytes(both[:leftBytes])
		e.number(numbers.int64(due.id, 8))
		e.bytes(both[leftBytes:])
	}
	e.endList()
}

func (s *Sorter) upgrade(old version1, _ *Meaning, e *encoder) {
	for block := old.Frame(); len(block) > 0; block = old.Frame() {
		e.entry()
		e.bytes(block)
	}
	e.endList()
}
