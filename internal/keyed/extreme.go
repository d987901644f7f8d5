package keyed

import (
	"math"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// extreme is min and max of the types that fit in a word. It needs no number of a row, unlike a [picker].
type extreme struct {
	field[peak]
	typ arrow.DataType
	// flip turns a value's word into a height, and back.
	flip uint64
}

// peak is the greatest height so far. The value that is wanted least has the height zero.
type peak struct{ height, known uint64 }

func (p *peak) add(height uint64) { p.height, p.known = max(p.height, height), 1 }

func newExtreme(t *totals, typ arrow.DataType, greatest bool) *extreme {
	e := &extreme{field: newField[peak](t, ""), typ: typ, flip: math.MaxInt64}
	if greatest {
		e.flip = ^e.flip
	}
	return e
}

func (e *extreme) stage(columns []arrow.Array) staged {
	call := staged{skip: AnyNull(columns)}
	if arrow.IsFloating(e.typ.ID()) {
		values := asDoubles(columns[0])
		call.add = func(groups []int32, start int, _ int64) {
			peaks, flip := e.view(), e.flip
			for row, value := range values[start:][:len(groups)] {
				peaks.at(groups[row]).add(uint64(floatRank(value)) ^ flip)
			}
		}
		return call
	}
	values := wholesOf(columns[0])
	call.add = func(groups []int32, start int, _ int64) {
		peaks, flip := e.view(), e.flip
		for row, value := range values[start:][:len(groups)] {
			peaks.at(groups[row]).add(uint64(value) ^ flip)
		}
	}
	return call
}

func (e *extreme) merge(to, from int32) {
	if other := *e.at(from); other.known != 0 {
		e.at(to).add(other.height)
	}
}

func (e *extreme) result(groups []int32) (arrow.Array, []schema.RowError) {
	words, known, peaks := make([]int64, len(groups)), make([]bool, len(groups)), e.view()
	for i, group := range groups {
		p := peaks.at(group)
		words[i], known[i] = int64((p.height^e.flip)&-p.known), p.known != 0
	}
	return columnOfWords(e.typ, words, known), nil
}

// It is stored as a picker is, with 1 for the number of the row.
func (e *extreme) save(enc *encoder, group int32) {
	p := e.at(group)
	enc.number(int64(p.known))
	if p.known != 0 {
		enc.flag(false)
		enc.word(int64(p.height ^ e.flip))
	}
}

func (e *extreme) load(d *decoder, group int32) {
	if d.number() != 0 {
		d.flag()
		e.at(group).add(uint64(d.word()) ^ e.flip)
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
