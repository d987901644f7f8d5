package keyed

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// collector is collect_list and string_agg. For each value, a group's bag has the number of its row
// and then the value. The numbers bring the values of merged panes and sessions back into order.
type collector struct {
	*bags[byte]
	element arrow.DataType
	// joined says that the result is one text, with separator between the values.
	joined    bool
	separator string
}

func newCollector(t *totals, call Call) *collector {
	return &collector{bags: newBags[byte](t), element: call.Args[0], joined: call.Name == "string_agg", separator: call.Separator}
}

func (c *collector) stage(columns []arrow.Array) staged {
	values := EncodeRows(columns, columns[0].Len())
	return staged{skip: AnyNull(columns), encoded: []*Rows{values}, add: func(groups []int32, start int, firstRow int64) {
		for i, group := range groups {
			if group == none {
				continue
			}
			e := encoder{data: c.get(group)}
			e.number(firstRow + int64(i))
			e.bytes(values.At(start + i))
			c.set(group, e.data)
		}
	}}
}

type collected struct {
	row   int64
	value []byte
}

// appendValues adds a group's values, in the order of their rows.
func (c *collector) appendValues(values []collected, group int32) []collected {
	first := len(values)
	for d := (decoder{data: c.get(group)}); len(d.data) > 0; {
		values = append(values, collected{row: d.number(), value: d.bytes()})
	}
	slices.SortStableFunc(values[first:], func(a, b collected) int { return cmp.Compare(a.row, b.row) })
	return values
}

// maxCollected keeps a result, and the batch that it ends, within the 32-bit offsets of a column.
const maxCollected = 1 << 30

var errCollectedTooMuch = fmt.Errorf("the collected values exceed the limit of %d GiB; use smaller groups", maxCollected>>30)

func (c *collector) result(groups []int32) (arrow.Array, []schema.RowError) {
	var failed []schema.RowError
	var values []collected
	offsets := make([]int32, 1, len(groups)+1)
	for i, group := range groups {
		first := len(values)
		values = c.appendValues(values, group)
		if c.weight(group)+(len(values)-first)*len(c.separator) > maxCollected {
			values, failed = values[:first], append(failed, schema.RowError{Row: i, Err: errCollectedTooMuch})
		}
		offsets = append(offsets, int32(len(values)))
	}
	encoded := make([][]byte, len(values))
	for i := range values {
		encoded[i] = values[i].value
	}
	elements := Decode([]arrow.Field{schema.Column("", c.element)}, encoded)[0]
	if c.joined {
		return c.join(offsets, elements), failed
	}
	return schema.WrapList(arrow.ListOf(c.element), offsets, elements, nil), failed
}

func (c *collector) join(offsets []int32, elements arrow.Array) arrow.Array {
	texts, joined := schema.TextsOf(elements), schema.NewBuilder(c.element, len(offsets)-1)
	for i, end := range offsets[1:] {
		if offsets[i] == end {
			joined.AppendNull()
			continue
		}
		joined.Data = append(joined.Data, texts.At(int(offsets[i]))...)
		for element := offsets[i] + 1; element < end; element++ {
			joined.Data = append(append(joined.Data, c.separator...), texts.At(int(element))...)
		}
		joined.EndText()
	}
	return joined.Finish()
}

func (c *collector) save(e *encoder, group int32) { e.bytes(c.get(group)) }

func (c *collector) load(d *decoder, group int32) { c.set(group, bytes.Clone(d.bytes())) }
