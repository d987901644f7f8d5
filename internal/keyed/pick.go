package keyed

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// picker chooses one row of each group, by rank and then by arrival: the least and
// earliest, or the greatest and latest. It is min and max (ranks only), first and last
// (values only), and min_by and max_by.
type picker struct {
	greatest      bool
	ranks, values *lane
	// rows holds twice the number of the chosen row, plus one if its value is null. Zero means none.
	rows field[int64]
}

func newPicker(t *totals, greatest bool, values, ranks *lane) *picker {
	return &picker{greatest: greatest, ranks: ranks, values: values, rows: newField[int64](t, "")}
}

func (p *picker) stage(columns []arrow.Array) staged {
	var ranks, values laneInput
	var skip, nulls []bool
	if p.values != nil {
		values, nulls = p.values.stage(columns[0]), AnyNull(columns[:1])
	}
	if last := len(columns) - 1; p.ranks != nil {
		ranks, skip = p.ranks.stage(columns[last]), AnyNull(columns[last:])
	}
	encoded := slices.DeleteFunc([]*Rows{ranks.rows, values.rows}, func(rows *Rows) bool { return rows == nil })
	return staged{skip: skip, encoded: encoded, add: func(groups []int32, start int, firstRow int64) {
		if ranks.words != nil && values.rows == nil && nulls == nil {
			p.addWords(groups, firstRow, ranks.words[start:], values.words[min(start, len(values.words)):])
			return
		}
		for i, group := range groups {
			row := start + i
			// A new row wins a tie only where the latest is wanted.
			if group == none || *p.rows.at(group) != 0 && p.ranks.below(&ranks, row, group) == p.greatest {
				continue
			}
			*p.rows.at(group) = 2*(firstRow+int64(i)) + bit(nulls != nil && nulls[row])
			p.ranks.set(group, &ranks, row)
			p.values.set(group, &values, row)
		}
	}}
}

// addWords is the common case, such as max(price) or min_by(price, ts), without a branch that depends on the data.
func (p *picker) addWords(groups []int32, firstRow int64, ranks, values []int64) {
	pages, width, greatest := p.rows.totals.pages, p.rows.totals.width, bit(p.greatest)
	rowAt, rankAt, valueAt := p.rows.offset, p.ranks.words.offset, p.ranks.words.offset
	if values != nil {
		valueAt = p.values.words.offset
	}
	for row, group := range groups {
		if group == none {
			continue
		}
		record := pages[group>>pageBits][int(group&(pageLen-1))*width:]
		chosen, rank := &record[rowAt], &record[rankAt]
		wins := -(bit(*chosen == 0) | (bit(ranks[row] < *rank) ^ greatest))
		*chosen ^= (*chosen ^ 2*(firstRow+int64(row))) & wins
		*rank ^= (*rank ^ ranks[row]) & wins
		if values != nil {
			record[valueAt] ^= (record[valueAt] ^ values[row]) & wins
		}
	}
}

func bit(flag bool) int64 {
	if flag {
		return 1
	}
	return 0
}

func (p *picker) merge(to, from int32) {
	mine, theirs := p.rows.at(to), *p.rows.at(from)
	if theirs == 0 {
		return
	}
	if *mine != 0 && (cmp.Or(p.ranks.compare(from, to), cmp.Compare(theirs, *mine)) < 0) == p.greatest {
		return
	}
	*mine = theirs
	p.ranks.copy(to, from)
	p.values.copy(to, from)
}

func (p *picker) result(groups []int32) (arrow.Array, []schema.RowError) {
	return cmp.Or(p.values, p.ranks).column(groups, func(group int32) bool {
		row := *p.rows.at(group)
		return row != 0 && row%2 == 0
	}), nil
}

// lane holds one value for each group, in a form that keeps its order: a word if the
// type is narrow enough, or else encoded.
type lane struct {
	typ    arrow.DataType
	narrow bool
	words  field[int64]
	cells  cells
}

// laneInput is a column in the form of a lane, or empty where there is no lane.
type laneInput struct {
	words []int64
	rows  *Rows
}

func newLane(t *totals, typ arrow.DataType) *lane {
	if kind := typ.ID(); arrow.IsInteger(kind) || arrow.IsFloating(kind) || kind == arrow.DATE32 || kind == arrow.TIMESTAMP {
		return &lane{typ: typ, narrow: true, words: newField[int64](t, "w")}
	}
	l := &lane{typ: typ}
	t.texts = append(t.texts, &l.cells)
	return l
}

func (l *lane) stage(column arrow.Array) laneInput {
	switch {
	case arrow.IsFloating(l.typ.ID()):
		words := make([]int64, column.Len())
		for row, value := range asDoubles(column) {
			words[row] = floatRank(value)
		}
		return laneInput{words: words}
	case l.narrow:
		return laneInput{words: wholesOf(column)}
	}
	return laneInput{rows: EncodeRows([]arrow.Array{column}, column.Len())}
}

func (l *lane) set(group int32, in *laneInput, row int) {
	if in.words != nil {
		*l.words.at(group) = in.words[row]
	} else if in.rows != nil {
		l.cells.set(group, in.rows.At(row))
	}
}

// below reports whether a row's value is less than the group's. Without a lane none is.
func (l *lane) below(in *laneInput, row int, group int32) bool {
	if in.words != nil {
		return in.words[row] < *l.words.at(group)
	}
	return in.rows != nil && bytes.Compare(in.rows.At(row), l.cells.get(group)) < 0
}

func (l *lane) compare(a, b int32) int {
	switch {
	case l == nil:
		return 0
	case l.narrow:
		return cmp.Compare(*l.words.at(a), *l.words.at(b))
	}
	return bytes.Compare(l.cells.get(a), l.cells.get(b))
}

func (l *lane) copy(to, from int32) {
	switch {
	case l == nil:
	case l.narrow:
		*l.words.at(to) = *l.words.at(from)
	default:
		l.cells.set(to, l.cells.get(from))
	}
}

func (l *lane) column(groups []int32, known func(group int32) bool) arrow.Array {
	b, kind := schema.NewBuilder(l.typ, len(groups)), l.typ.ID()
	var row [1][]byte
	for _, group := range groups {
		switch {
		case !known(group):
			b.AppendNull()
		case !l.narrow:
			row[0] = l.cells.get(group)
			decodeInto(b, row[:])
		case kind == arrow.INT32 || kind == arrow.DATE32:
			b.Int32s = append(b.Int32s, int32(*l.words.at(group)))
		case kind == arrow.FLOAT32:
			b.Float32s = append(b.Float32s, float32(floatOfRank(*l.words.at(group))))
		case kind == arrow.FLOAT64:
			b.Float64s = append(b.Float64s, floatOfRank(*l.words.at(group)))
		default:
			b.Int64s = append(b.Int64s, *l.words.at(group))
		}
	}
	return b.Finish()
}
