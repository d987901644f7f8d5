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

// tableColumn is in parts while it is loaded. They are then joined, unless they are too large for one array.
type tableColumn struct {
	typ   arrow.DataType
	parts []arrow.Array
	ends  []int // the row that follows each part
	bytes int
	// withNull is set if the finished column has a dictionary. It is that with a null at its end, for NoMatch.
	withNull *schema.Dictionary
}

// maxJoinedBytes is well within the 2 GiB that offsets can reach.
const maxJoinedBytes = 1 << 30

// ownCopy returns a column that keeps no more memory alive than it needs. A batch's may be a small part of a large buffer.
func ownCopy(column arrow.Array) arrow.Array {
	rows := column.Len()
	if column.NullN() == rows {
		return schema.Nulls(column.DataType(), rows)
	}
	if coded, ok := column.(*schema.Coded); ok && coded.Dictionary.Values.Len() <= rows {
		return schema.WrapCoded(coded.Dictionary, slices.Clone(coded.Codes), slices.Clone(coded.NullBitmapBytes()))
	}
	column = schema.Plain(column)
	if isCompact(column) {
		return array.MakeFromData(column.Data())
	}
	copied, _ := array.Concatenate([]arrow.Array{column}, memory.DefaultAllocator) // one array cannot overflow
	return copied
}

// isCompact reports whether a column of fixed width has little more than its rows, in memory that belongs to no allocator.
func isCompact(column arrow.Array) bool {
	size := 0
	for _, buffer := range column.Data().Buffers() {
		if buffer == nil {
			continue
		}
		if buffer.Mutable() || buffer.Parent() != nil {
			return false
		}
		size += cap(buffer.Bytes())
	}
	fixed, ok := column.DataType().(arrow.FixedWidthDataType)
	return ok && size <= column.Len()*(fixed.BitWidth()+8)/8
}

func (c *tableColumn) add(part arrow.Array) {
	end := part.Len()
	if len(c.ends) > 0 {
		end += c.ends[len(c.ends)-1]
	}
	c.parts, c.ends, c.bytes = append(c.parts, part), append(c.ends, end), c.bytes+spanBytes(part, 0, part.Len())
}

// finish returns the bytes of the widest row.
func (c *tableColumn) finish() (widest int, err error) {
	if len(c.parts) == 0 {
		return 0, nil
	}
	whole := joinCoded(c.parts)
	if whole == nil && c.bytes <= maxJoinedBytes {
		for i, part := range c.parts {
			c.parts[i] = schema.Plain(part)
		}
		whole = c.parts[0]
		if len(c.parts) > 1 {
			whole, err = array.Concatenate(c.parts, memory.DefaultAllocator)
		}
		if err != nil {
			return 0, err
		}
		if c.typ.ID() == arrow.STRING {
			whole = keyed.CodeIfRepetitive(whole)
		}
	}
	if coded, ok := whole.(*schema.Coded); ok {
		values := coded.Dictionary.Values
		c.withNull = &schema.Dictionary{Values: schema.Take(values, append(schema.Without(values.Len(), nil), -1))}
	}
	if whole != nil {
		c.parts, c.ends = []arrow.Array{whole}, []int{whole.Len()}
	}
	for _, part := range c.parts {
		widest = max(widest, widestRow(part))
	}
	return widest, nil
}

// joinCoded makes one column of parts that all have dictionaries with few values between them, or else returns nil.
func joinCoded(parts []arrow.Array) arrow.Array {
	const mostValues = 1 << 14
	rows := 0
	for _, part := range parts {
		if _, ok := part.(*schema.Coded); !ok {
			return nil
		}
		rows += part.Len()
	}
	values, known, codes := schema.NewBuilder(schema.String, 0), map[string]int32{}, make([]int32, 0, rows)
	var last *schema.Dictionary
	var recoded []int32
	for _, part := range parts {
		coded := part.(*schema.Coded)
		if coded.Dictionary != last {
			last, recoded = coded.Dictionary, recoded[:0]
			entries := keyed.EncodeKeys([]arrow.Array{last.Values}, last.Values.Len(), nil)
			for entry := range entries.Len() {
				code, ok := known[string(entries.At(entry))]
				if !ok {
					code = int32(len(known))
					known[string(entries.At(entry))] = code
					values.AppendFrom(last.Values, entry)
				}
				recoded = append(recoded, code)
			}
			entries.Release()
		}
		if len(known) > mostValues {
			return nil
		}
		for _, code := range coded.Codes {
			codes = append(codes, recoded[code])
		}
	}
	return schema.NewCoded(&schema.Dictionary{Values: values.Finish()}, codes)
}

func (c *tableColumn) locate(row int32) (part arrow.Array, at int) {
	i := sort.SearchInts(c.ends, int(row)+1)
	return c.parts[i], int(row) - (c.ends[i] - c.parts[i].Len())
}

// take gives a null for NoMatch.
func (c *tableColumn) take(rows []int32) arrow.Array {
	if c.withNull != nil {
		return c.takeCoded(rows)
	}
	if len(c.parts) == 1 {
		return schema.Take(c.parts[0], rows)
	}
	taken := schema.NewBuilder(c.typ, len(rows))
	for _, row := range rows {
		if row == keyed.NoMatch {
			taken.AppendNull()
		} else {
			taken.AppendFrom(c.locate(row))
		}
	}
	return taken.Finish()
}

func (c *tableColumn) takeCoded(rows []int32) arrow.Array {
	all, null, codes := c.parts[0].(*schema.Coded).Codes, int32(c.withNull.Values.Len()-1), make([]int32, len(rows))
	for i, row := range rows {
		// Without a branch, the waits for memory overlap.
		missing := row >> 31
		codes[i] = all[row&^missing]&^missing | null&missing
	}
	return schema.NewCoded(c.withNull, codes)
}
