package transform

import (
	"slices"
	"sync/atomic"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/keyed"
	"github.com/jobrun/jobrun/schema"
)

// lookupTable holds the other side of a lookup. It is filled, finished, and then safe for concurrent use.
type lookupTable struct {
	of *Lookup
	// columns has those of [Lookup.stored]. Only tested and payload outlast finish.
	columns, tested, payload []tableColumn
	// sizes has the rows of each part of the columns.
	sizes []int
	rows  int
	// widest bounds the bytes of a row.
	widest int

	// One of these is set in a finished table. With disk, the table has no rows of its own.
	single *keyed.Index
	all    *keyed.JoinIndex
	disk   *diskJoin

	// matched marks the rows that have found a partner, where the join gives rows of the table by that.
	matched []atomic.Bool
	// These are for not_in, which has one key.
	hasRows, hasNullKey bool
}

// maxTableRows keeps the numbers of rows and slots within 32 bits.
const maxTableRows = 1 << 29

func newLookupTable(l *Lookup, payload []arrow.Field) *lookupTable {
	_, tested := l.on.reads(keyed.Right)
	t := &lookupTable{of: l}
	for _, field := range slices.Concat(l.theirs.fields(), tested, payload) {
		t.columns = append(t.columns, tableColumn{typ: field.Type})
	}
	t.tested, t.payload = t.columns[len(l.theirs):][:len(tested)], t.columns[len(l.theirs)+len(tested):]
	return t
}

// add copies the rows of a batch. It returns the first row whose key must not have come before and has, or -1.
func (t *lookupTable) add(columns []arrow.Array, rows int) (repeated int) {
	keys := len(t.of.Keys)
	if t.single != nil {
		kept, repeated := t.single.Add(columns[:keys], rows)
		if repeated >= 0 {
			return repeated
		}
		if !t.of.waiting.allowed { // the index has the keys, and only spilling would need them as columns
			columns = slices.Concat(nullColumns(t.of.theirs.fields(), rows), columns[keys:])
		}
		if len(kept) < rows {
			columns, rows = takeColumns(columns, kept), len(kept)
		}
	}
	if rows == 0 {
		return -1
	}
	copies := make([]arrow.Array, len(columns))
	for i, column := range columns {
		copies[i] = ownCopy(column)
	}
	t.addOwn(copies, rows)
	if t.single != nil {
		t.keepOnly(t.single.Compact())
	}
	return -1
}

// addOwn takes over columns that nothing else has.
func (t *lookupTable) addOwn(columns []arrow.Array, rows int) {
	for i, column := range columns {
		t.columns[i].add(column)
	}
	t.sizes, t.rows = append(t.sizes, rows), t.rows+rows
}

// keepOnly does nothing if live is nil.
func (t *lookupTable) keepOnly(live []int32) {
	if live == nil {
		return
	}
	chunks := slices.Chunk(live, 1+len(live)/(1+t.bytes()/maxJoinedBytes))
	t.sizes, t.rows = nil, len(live)
	for rows := range chunks {
		t.sizes = append(t.sizes, len(rows))
	}
	for i, old := range t.columns {
		t.columns[i] = tableColumn{typ: old.typ}
		for rows := range chunks {
			t.columns[i].add(old.take(rows))
		}
	}
}

// part returns the columns of one part of an unfinished table.
func (t *lookupTable) part(number int) []arrow.Array {
	columns := make([]arrow.Array, len(t.columns))
	for i := range columns {
		columns[i] = t.columns[i].parts[number]
	}
	return columns
}

// moveTo empties an unfinished table into partitions, which take its further rows too.
func (t *lookupTable) moveTo(disk *diskJoin) error {
	t.disk, t.single = disk, nil
	for number, rows := range t.sizes {
		if err := disk.add(t.part(number), rows); err != nil {
			return err
		}
	}
	clear(t.columns)
	t.sizes, t.rows = nil, 0
	return nil
}

// finish makes the table ready for probing.
func (t *lookupTable) finish() error {
	if t.disk != nil {
		return t.disk.table.Seal()
	}
	if t.single == nil {
		keys := make([]keyed.JoinKeys, len(t.sizes))
		for number, rows := range t.sizes {
			keys[number] = t.of.keysOf(t.part(number), rows)
		}
		t.all = keyed.NewJoinIndex(keys, t.of.rules, t.of)
	}
	if t.of.kind().givesTableRows() {
		t.matched = make([]atomic.Bool, t.rows)
	}
	clear(t.columns[:len(t.of.theirs)])
	for i := len(t.of.theirs); i < len(t.columns); i++ {
		widest, err := t.columns[i].finish()
		if err != nil {
			return err
		}
		t.widest += widest
	}
	return nil
}

func (t *lookupTable) close() error {
	if t == nil || t.disk == nil {
		return nil
	}
	return t.disk.table.Close()
}

func (t *lookupTable) bytes() (size int) {
	for _, c := range t.columns {
		size += c.bytes
	}
	return size
}

// size counts an index that has yet to be built, too.
func (t *lookupTable) size() int64 {
	size := int64(t.bytes())
	switch {
	case t.disk != nil:
		return 0
	case t.single != nil:
		return size + t.single.Size()
	case t.all != nil:
		return size + t.all.Size() + 4*int64(len(t.matched))
	}
	for _, key := range t.columns[:len(t.of.theirs)] {
		if variesInSize(key.typ) {
			size += int64(key.bytes)
		}
	}
	return size + int64(t.rows)*keyed.JoinIndexBytes
}

// peakSize adds the copy that finish makes of each column in turn.
func (t *lookupTable) peakSize() int64 {
	largest := 0
	for _, c := range t.columns[len(t.of.theirs):] {
		largest = max(largest, min(c.bytes, maxJoinedBytes))
	}
	return t.size() + int64(largest)
}

func (t *lookupTable) rowBytes(row int32) (size int) {
	for i := len(t.of.theirs); i < len(t.columns); i++ {
		part, at := t.columns[i].locate(row)
		size += spanBytes(part, at, at+1)
	}
	return size
}

func (t *lookupTable) find(keys keyed.JoinKeys) []int32 {
	if t.single != nil {
		return t.single.Find(keys.Columns, keys.Rows)
	}
	return t.all.Find(keys)
}

// gather returns the payload of some rows. NoMatch gives nulls.
func (t *lookupTable) gather(rows []int32) []arrow.Array { return gatherColumns(t.payload, rows) }

func gatherColumns(from []tableColumn, rows []int32) []arrow.Array {
	columns := make([]arrow.Array, len(from))
	for i := range from {
		columns[i] = from[i].take(rows)
	}
	return columns
}

func takeColumns(from []arrow.Array, rows []int32) []arrow.Array {
	columns := make([]arrow.Array, len(from))
	for i, column := range from {
		columns[i] = schema.Take(column, rows)
	}
	return columns
}

func nullColumns(fields []arrow.Field, rows int) []arrow.Array {
	columns := make([]arrow.Array, len(fields))
	for i, field := range fields {
		columns[i] = schema.Nulls(field.Type, rows)
	}
	return columns
}

// mark notes that rows have a partner. Reading first keeps the executors from fighting over a much used row.
func (t *lookupTable) mark(rows []int32) {
	if t.matched == nil {
		return
	}
	for _, row := range rows {
		if !t.matched[row].Load() {
			t.matched[row].Store(true)
		}
	}
}

// ownRows gives the rows that the table adds to the output once all probing is done, in order.
func (t *lookupTable) ownRows(yield func(row int32) bool) {
	wanted := t.of.kind() == rightSemiJoin
	for row := range t.matched {
		if t.matched[row].Load() == wanted && !yield(int32(row)) {
			return
		}
	}
}
