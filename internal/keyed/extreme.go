package keyed

import (
	"math"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// extreme is min and max of the types that fit in a word. It needs no number of a row, unlike a [picker].
type extreme struct {
	// height has the greatest so far. The value that is wanted least is lowest, and zero means none.
	height field[uint64]
	// A long or a timestamp can have any height, so known tells whether there is one. For other types it is height itself.
	known field[uint64]
	typ   arrow.DataType
	scale
}

// scale turns a value's word into a height, and back.
type scale struct{ flip, raise uint64 }

func (s scale) heightOf(word int64) uint64 { return (uint64(word) ^ s.flip) + s.raise }

func (s scale) wordOf(height uint64) int64 { return int64((height - s.raise) ^ s.flip) }

func newExtreme(t *totals, typ arrow.DataType, greatest bool) *extreme {
	e := &extreme{height: newField[uint64](t, ""), typ: typ, scale: scale{flip: math.MaxInt64}}
	e.known = e.height
	if greatest {
		e.flip = ^e.flip
	}
	if typ.ID() == arrow.INT64 || typ.ID() == arrow.TIMESTAMP {
		e.known = newField[uint64](t, "")
	} else if !greatest {
		e.raise = 1 // or NaN would have the height zero
	}
	return e
}

func (e *extreme) stage(columns []arrow.Array) staged {
	call := staged{skip: AnyNull(columns)}
	if arrow.IsFloating(e.typ.ID()) {
		values := asDoubles(columns[0])
		call.add = func(groups []int32, start int, _ int64) {
			heights, scale := e.height.view(), e.scale
			for row, value := range values[start:][:len(groups)] {
				height := heights.at(groups[row])
				*height = max(*height, scale.heightOf(floatRank(value)))
			}
		}
		return call
	}
	values := wholesOf(columns[0])
	call.add = func(groups []int32, start int, _ int64) {
		heights, known, scale := e.height.view(), e.known.view(), e.scale
		for row, value := range values[start:][:len(groups)] {
			height := heights.at(groups[row])
			greatest := max(*height, scale.heightOf(value))
			*known.at(groups[row]) = 1
			*height = greatest
		}
	}
	return call
}

func (e *extreme) add(group int32, height uint64) {
	greatest := max(*e.height.at(group), height)
	*e.known.at(group) = 1
	*e.height.at(group) = greatest
}

func (e *extreme) merge(to, from int32) {
	if *e.known.at(from) != 0 {
		e.add(to, *e.height.at(from))
	}
}

func (e *extreme) result(groups []int32) (arrow.Array, []schema.RowError) {
	words, known := make([]int64, len(groups)), make([]bool, len(groups))
	heights, flags := e.height.view(), e.known.view()
	for i, group := range groups {
		known[i] = *flags.at(group) != 0
		words[i] = e.wordOf(*heights.at(group)) & -bit(known[i])
	}
	return columnOfWords(e.typ, words, known), nil
}

// It is stored as a picker is, with 1 for the number of the row.
func (e *extreme) save(enc *encoder, group int32) {
	known := *e.known.at(group) != 0
	enc.number(bit(known))
	if known {
		enc.flag(false)
		enc.word(e.wordOf(*e.height.at(group)))
	}
}

func (e *extreme) load(d *decoder, group int32) {
	if d.number() != 0 {
		d.flag()
		e.add(group, e.heightOf(d.word()))
	}
}

// isNarrow reports whether a type's values fit in a word that keeps their order.
func isNarrow(typ arrow.DataType) bool {
	kind := typ.ID()
	return arrow.IsInteger(kind) || arrow.IsFloating(kind) || kind == arrow.DATE32 || kind == arrow.TIMESTAMP
}

// columnOfWords makes a column of a narrow type, and uses up the words.
func columnOfWords(typ arrow.DataType, words []int64, known []bool) arrow.Array {
	switch typ.ID() {
	case arrow.INT32, arrow.DATE32:
		values := make([]int32, len(words))
		for i, word := range words {
			values[i] = int32(word)
		}
		return schema.WrapValues(typ, values, validityOf(known))
	case arrow.FLOAT32:
		values := make([]float32, len(words))
		for i, word := range words {
			values[i] = float32(floatOfRank(word))
		}
		return schema.WrapValues(typ, values, validityOf(known))
	case arrow.FLOAT64:
		for i, word := range words {
			words[i] = int64(math.Float64bits(floatOfRank(word)))
		}
	}
	return schema.WrapValues(typ, words, validityOf(known))
}
