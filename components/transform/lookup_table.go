package transform

import (
	"slices"
	"sort"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"github.com/apache/arrow/go/v15/arrow/memory"

	"github.com/jobrun/jobrun/internal/keyed"
	"github.com/jobrun/jobrun/schema"
)

// lookupTable holds the columns that a lookup adds. Its last row is all null, and stands for no match.
type lookupTable struct {
	*keyed.Index
	columns []tableColumn
	rows    int
	// widest bounds the bytes of a row.
	widest int
}

// tableColumn is in parts while it is loaded. They are then joined, unless they are too large for one array.
type tableColumn struct {
	typ   arrow.DataType
	parts []arrow.Array
	ends  []int // the row that follows each part
	bytes int
}

// maxJoinedBytes is well within the 2 GiB that offsets can reach.
const maxJoinedBytes = 1 << 30

func newLookupTable(index *keyed.Index, fields []arrow.Field) *lookupTable {
	t := &lookupTable{Index: index}
	for _, field := range fields {
		t.columns = append(t.columns, tableColumn{typ: field.Type})
	}
	return t
}

// keep copies the rows of a batch that the index has kept.
func (t *lookupTable) keep(values []arrow.Array, rows []int32) error {
	if len(rows) == 0 {
		return nil
	}
	t.rows += len(rows)
	for i, column := range values {
		if len(rows) < column.Len() {
			column = schema.Take(column, rows)
		}
		// The batch's column may be a small part of a large buffer.
		copied, err := array.Concatenate([]arrow.Array{schema.Plain(column)}, memory.DefaultAllocator)
		if err != nil {
			return err
		}
		t.columns[i].add(copied)
	}
	live := t.Compact()
	if live == nil {
		return nil
	}
	t.rows = len(live)
	for i, old := range t.columns {
		t.columns[i] = tableColumn{typ: old.typ}
		for rows := range slices.Chunk(live, 1+len(live)/(1+old.bytes/maxJoinedBytes)) {
			t.columns[i].add(old.take(rows))
		}
	}
	return nil
}

// finish makes the table ready for gathering.
func (t *lookupTable) finish() error {
	t.rows++
	for i := range t.columns {
		c := &t.columns[i]
		c.add(schema.Nulls(c.typ, 1))
		widest := 0
		for _, part := range c.parts {
			widest = max(widest, widestRow(part))
		}
		t.widest += widest
		if c.bytes > maxJoinedBytes {
			continue
		}
		whole, err := array.Concatenate(c.parts, memory.DefaultAllocator)
		if err != nil {
			return err
		}
		if c.typ.ID() == arrow.STRING {
			whole = keyed.CodeIfRepetitive(whole)
		}
		c.parts, c.ends = []arrow.Array{whole}, []int{t.rows}
	}
	return nil
}

func (t *lookupTable) nullRow() int32 { return int32(t.rows - 1) }

func (t *lookupTable) rowBytes(row int32) (size int) {
	for i := range t.columns {
		part, at := t.columns[i].locate(row)
		size += spanBytes(part, at, at+1)
	}
	return size
}

func (t *lookupTable) size() int64 {
	size := t.Size()
	for _, c := range t.columns {
		size += int64(c.bytes)
	}
	return size
}

func (c *tableColumn) add(part arrow.Array) {
	end := part.Len()
	if len(c.ends) > 0 {
		end += c.ends[len(c.ends)-1]
	}
	c.parts, c.ends, c.bytes = append(c.parts, part), append(c.ends, end), c.bytes+spanBytes(part, 0, part.Len())
}

func (c *tableColumn) locate(row int32) (part arrow.Array, at int) {
	i := sort.SearchInts(c.ends, int(row)+1)
	return c.parts[i], int(row) - (c.ends[i] - c.parts[i].Len())
}

func (c *tableColumn) take(rows []int32) arrow.Array {
	if len(c.parts) == 1 {
		return schema.Take(c.parts[0], rows)
	}
	taken := schema.NewBuilder(c.typ, len(rows))
	for _, row := range rows {
		taken.AppendFrom(c.locate(row))
	}
	return taken.Finish()
}
