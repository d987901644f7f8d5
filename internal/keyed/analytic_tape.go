package keyed

import (
	"cmp"
	"slices"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/spill"
	"github.com/jobrun/jobrun/schema"
)

// What starts at a row, if anything. Peers are rows that tie in the order.
const (
	newPeers int32 = iota + 1
	newPartition
)

// sheet is a batch of sorted rows, at most batchRows of them.
type sheet struct {
	first, end int64
	columns    []arrow.Array
	starts     []int32
	size       int64
	// These tell what starts at the first row of this sheet and of the next.
	firstKey, lastKey []byte
}

// tape numbers sorted rows, and lets cursors read them in any order. It pulls a sheet when a cursor
// first reaches it. The sheets that exceed its memory wait in a file, so a partition may have any size.
type tape struct {
	fields []arrow.Field
	pull   func() (*sheet, error) // gives nil at the end
	memory int64
	file   spill.File
	// err ends the tape. What cursors read after it has no meaning.
	err error

	places  []place
	rows    int64 // pulled so far
	ended   bool
	held    int64
	spilled int // of places
	// recent has the sheets that were last written or read, since each function's cursors pass over the same ones.
	recent [8]*sheet
}

// place says where a sheet is: in memory, or else in the file.
type place struct {
	first, end int64
	sheet      *sheet
	extent     spill.Extent
}

// find returns the sheet that has a row, or nil if the tape ends before it.
func (t *tape) find(row int64) *sheet {
	for row >= t.rows && !t.ended {
		t.extend()
	}
	if row >= t.rows {
		return nil
	}
	i, _ := slices.BinarySearchFunc(t.places, row+1, func(p place, end int64) int { return cmp.Compare(p.end, end) })
	at := t.places[i]
	if at.sheet != nil {
		return at.sheet
	}
	for _, s := range t.recent {
		if s != nil && s.first == at.first {
			return s
		}
	}
	return t.remember(t.read(at))
}

func (t *tape) remember(s *sheet) *sheet {
	copy(t.recent[1:], t.recent[:])
	t.recent[0] = s
	return s
}

func (t *tape) fail(err error) { t.ended, t.err = true, cmp.Or(t.err, err) }

func (t *tape) extend() {
	s, err := t.pull()
	if s == nil {
		t.fail(err)
		return
	}
	s.first, s.end = t.rows, t.rows+int64(len(s.starts))
	at := place{first: s.first, end: s.end, sheet: s}
	// Any function needs a few sheets at once.
	if t.held+s.size > t.memory && len(t.places) > 2 {
		at.extent, err = t.write(t.remember(s))
		if err != nil {
			t.fail(err)
			return
		}
		at.sheet = nil
		t.spilled++
	} else {
		t.held += s.size
	}
	t.places, t.rows = append(t.places, at), s.end
}

func (t *tape) write(s *sheet) (spill.Extent, error) {
	rows := EncodeRows(append(slices.Clip(s.columns), schema.WrapValues(schema.Int, s.starts, nil)), len(s.starts))
	defer rows.Release()
	block := make([]byte, 0, s.size+int64(spill.EntryHeader*rows.Len()))
	for row := range rows.Len() {
		block = spill.AppendEntry(block, rows.At(row), nil)
	}
	return t.file.Write(block)
}

func (t *tape) read(at place) *sheet {
	block, err := t.file.Read(at.extent)
	rows := make([][]byte, at.end-at.first)
	for i := range rows {
		if err == nil {
			rows[i], _, block = spill.SplitEntry(block)
		} else {
			rows[i] = NullRow(len(t.fields) + 1)
		}
	}
	if err != nil {
		t.fail(err)
	}
	columns := Decode(t.fields, rows)
	starts := Decode([]arrow.Field{schema.Column("", schema.Int)}, rows)[0]
	return &sheet{first: at.first, end: at.end, columns: columns, starts: schema.Values[int32](starts)}
}

// dropBefore forgets the sheets that end by a row.
func (t *tape) dropBefore(row int64) {
	for len(t.places) > 0 && t.places[0].end <= row {
		if s := t.places[0].sheet; s != nil {
			t.held -= s.size
		} else {
			t.spilled--
		}
		t.places[0], t.places = place{}, t.places[1:]
	}
	if t.spilled == 0 {
		t.err = cmp.Or(t.err, t.file.Close())
	}
}

// cursor keeps the sheet that was last read through it.
type cursor struct {
	tape *tape
	*sheet
}

// seek makes the sheet the one that has a row, and reports whether there is such a row.
func (c *cursor) seek(row int64) bool {
	return c.sheet != nil && c.first <= row && row < c.end || c.move(row)
}

func (c *cursor) move(row int64) bool {
	c.sheet = c.tape.find(row)
	return c.sheet != nil
}

// deriving is a cursor that also keeps something which it makes of its sheet.
type deriving[T any] struct {
	cursor
	derive  func(columns []arrow.Array, rows int) T
	of      *sheet
	derived T
}

// at returns what is made of the sheet that has a row, which must exist, and the row's place there.
func (d *deriving[T]) at(row int64) (derived T, place int) {
	d.seek(row)
	if d.of != d.sheet {
		d.of, d.derived = d.sheet, d.derive(d.columns, len(d.starts))
	}
	return d.derived, int(row - d.first)
}
