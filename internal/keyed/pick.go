package keyed

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// picker chooses one row of each group, by rank and then by arrival: the least and
// earliest, or the greatest and latest. It is min and max of wide types (ranks only), first and last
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
		if ranks.words != nil && values.words != nil && nulls == nil {
			p.addWords(groups, firstRow, ranks.words[start:], values.words[start:])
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

// addWords is the common case, such as min_by(price, ts), without a branch that depends on the data.
// It relies on the order in which the value, the rank and the row were added to the record.
func (p *picker) addWords(groups []int32, firstRow int64, ranks, values []int64) {
	type choice struct{ value, rank, row int64 }
	choices, greatest := view[choice](p.values.words.view()), bit(p.greatest)
	ranks, values = ranks[:len(groups)], values[:len(groups)]
	for row, group := range groups {
		c := choices.at(group)
		wins := -(bit(c.row == 0) | (bit(ranks[row] < c.rank) ^ greatest))
		c.row ^= (c.row ^ 2*(firstRow+int64(row))) & wins
		c.rank ^= (c.rank ^ ranks[row]) & wins
		c.value ^= (c.value ^ values[row]) & wins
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
	known, rows := make([]bool, len(groups)), p.rows.view()
	for i, group := range groups {
		row := *rows.at(group)
		known[i] = row != 0 && row%2 == 0
	}
	return cmp.Or(p.values, p.ranks).column(groups, known), nil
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
	if isNarrow(typ) {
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

func (l *lane) column(groups []int32, known []bool) arrow.Array {
	if l.narrow {
		words, records := make([]int64, len(groups)), l.words.view()
		for i, group := range groups {
			words[i] = *records.at(group)
		}
		return columnOfWords(l.typ, words, known)
	}
	values, null := make([][]byte, len(groups)), NullRow(1)
	for i, group := range groups {
		values[i] = null
		if known[i] {
			values[i] = l.cells.get(group)
		}
	}
	return Decode([]arrow.Field{{Type: l.typ}}, values)[0]
}
