package keyed

import "slices"

// A latest is an aggregate whose one call picks a whole row as a struct. This file lets the columns of that row change.

const latestStep = "latest"

// PickRows turns the meaning of such an aggregate into that of its settings: what ranks the rows, and their columns.
func (m *Meaning) PickRows(by, columns []Term) {
	m.Step, m.Fixed, m.Rows[Left] = latestStep, append(m.Fixed, by...), columns
	m.Totals[0].Term, m.Totals[0].Args = Term{Setting: "from", Text: "row"}, nil
}

// refuseRenamedColumn keeps the values of a column that may only have another name. Unlike a join's, they are held for good.
func (m *Migration) refuseRenamedColumn(stored, present []Term, places []int) {
	gone := slices.Index(places, -1)
	for i, term := range present {
		if gone >= 0 && !slices.Contains(places, i) {
			m.refuse("its rows lose the column %s and gain %s (to rename a column, put a map behind the step; "+
				"to replace one, drop it in one run and add the other in the next)", m.stored.spell(stored[gone]), m.present.spell(term))
			return
		}
	}
}

// storedRows reads the call of a latest. It returns nil if the columns are kept as they were.
func (m *Migration) storedRows(present *totals) *storedTotals {
	columns, isRanked := m.rows[Left], m.present.Totals[0].Call.Name == "max_by"
	if columns == nil {
		return nil
	}
	read := func(d *decoder, group int32) {
		var e encoder
		row := d.number()
		e.number(row)
		if row != 0 {
			e.flag(d.flag())
			if isRanked {
				e.bytes(d.bytes())
			}
			e.bytes(columns.applyToStruct(d.bytes()))
		}
		present.calls[0].load(&decoder{data: e.data}, group)
	}
	s := &storedTotals{readers: []func(*decoder, int32){read}, scratch: new(totals)}
	s.scratch.grow(1)
	return s
}

func (r *reshaping) applyToStruct(value []byte) []byte {
	end := len(value) - 1
	if end < 1 { // the snapshot is cut short, which the decoder reports
		return value
	}
	return slices.Concat(value[:1], r.apply(value[1:end]), value[end:])
}
