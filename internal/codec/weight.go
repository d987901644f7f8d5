package codec

import (
	"fmt"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// A missing value takes no room in JSON or XML, but as much as any other in a batch. So a few
// bytes of such text can swell to a wide row, and blocks are weighed by what they will hold.
const (
	// BatchBytes is the most that one batch should hold, beyond the text of its values.
	BatchBytes = 8 << 20
	// partBytes is smaller, since the parts of a heavy file are all in flight at their full size.
	partBytes = BatchBytes / 4
	// WideBytes is the size from which a struct in a list can swell a record enough to be counted.
	WideBytes = 256
)

// ErrSwollen is the fault of a record for which [Swollen] holds.
var ErrSwollen = fmt.Errorf("with its nulls the record would take more than the limit of %d MiB; declare fewer fields",
	schema.MaxRecordBytes>>20)

// Swollen reports whether a record holds too much, and far more than the text that was read for it.
func Swollen(held, read int) bool { return held > schema.MaxRecordBytes && held > 8*read }

// RowBytes returns the room that a row of nulls takes while it is built.
func RowBytes(fields []arrow.Field) int {
	size := 0
	for _, field := range fields {
		size += ValueBytes(field.Type)
	}
	return size
}

// ValueBytes returns the room that a null takes while it is built.
func ValueBytes(t arrow.DataType) int {
	const index = 4 // of a null, or into a string's or list's data
	switch t := t.(type) {
	case *arrow.StructType:
		return index + RowBytes(t.Fields())
	case arrow.FixedWidthDataType:
		return index + (t.BitWidth()+7)/8
	}
	return 2 * index
}

// ElementBytes returns the size of the widest element of any list in the fields, or 0 if none reaches WideBytes.
func ElementBytes(fields []arrow.Field) int {
	widest := 0
	for _, field := range fields {
		if nested, ok := field.Type.(arrow.NestedType); ok {
			widest = max(widest, ElementBytes(nested.Fields()))
		}
		if list, ok := field.Type.(*arrow.ListType); ok && ValueBytes(list.Elem()) >= WideBytes {
			widest = max(widest, ValueBytes(list.Elem()))
		}
	}
	return widest
}

// Weigher is a [Block] that can estimate the bytes that its batch will hold beyond the text of its values.
type Weigher interface {
	Weight() int
}

// Divisible is a [Block] whose units can be decoded a few at a time.
type Divisible interface {
	Block
	Weigher
	// Units is called once, before the methods below.
	Units() int
	UnitWeight(unit int) int
	// DecodeUnits numbers the units from 0.
	DecodeUnits(from, to int) Decoded
}

// Part is a run of the units of a block that is too heavy for one batch. Where blocks end
// depends only on the file, but where parts end also depends on the schema.
type Part struct {
	// End is how many of the block's units lie up to the end of the part.
	End int
	// Last says that the block ends with this part.
	Last bool

	whole         Divisible
	start, weight int
}

// Parts holds what is still to be returned of a splitter's last block.
type Parts []*Part

// Next returns the next part, or else the block that read gives, or the first part of that if it is too heavy.
func (p *Parts) Next(read func() (Divisible, error)) (Block, error) {
	if len(*p) == 0 {
		whole, err := read()
		if err != nil {
			return nil, err
		}
		if whole.Weight() <= BatchBytes {
			return whole, nil
		}
		*p = divide(whole)
	}
	part := (*p)[0]
	*p = (*p)[1:]
	return part, nil
}

// divide cuts a block into parts. The block is never released, since they share its text.
func divide(whole Divisible) []*Part {
	part := &Part{whole: whole}
	parts := []*Part{part}
	for unit := range whole.Units() {
		weight := whole.UnitWeight(unit)
		if part.weight > 0 && part.weight+weight > partBytes {
			part = &Part{whole: whole, start: unit}
			parts = append(parts, part)
		}
		part.End = unit + 1
		part.weight += weight
	}
	part.Last = true
	return parts
}

// Decode implements [Block].
func (p *Part) Decode() (Decoded, error) { return p.whole.DecodeUnits(p.start, p.End), nil }

// Line implements [Block].
func (p *Part) Line(unit int) int64 { return p.whole.Line(p.start + unit) }

// Text implements [Block].
func (p *Part) Text(unit int) []byte { return p.whole.Text(p.start + unit) }

// Release implements [Block].
func (*Part) Release() {}

// Weight implements [Weigher].
func (p *Part) Weight() int { return p.weight }
