package keyed

import (
	"slices"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// addedCall is a call that was added to a step which had groups already. It has missed
// rows of those, so it gives null for them, and for any window or session that they go into.
type addedCall struct {
	accumulator
	missed field[int64]
}

func newAddedCall(call Call, t *totals) (accumulator, error) {
	call.Added = false
	inner, err := newAccumulator(call, t)
	return &addedCall{inner, newField[int64](t, "n")}, err
}

// miss takes the place of stage for rows whose arguments are not known.
func (c *addedCall) miss() staged {
	return staged{add: func(groups []int32, _ int, _ int64) {
		for _, group := range groups {
			if group != none {
				*c.missed.at(group) = 1
			}
		}
	}}
}

func (c *addedCall) merge(to, from int32) {
	c.accumulator.merge(to, from)
	*c.missed.at(to) |= *c.missed.at(from)
}

func (c *addedCall) result(groups []int32) (arrow.Array, []schema.RowError) {
	var known []int32
	var places []int
	for i, group := range groups {
		if *c.missed.at(group) == 0 {
			known, places = append(known, group), append(places, i)
		}
	}
	column, failed := c.accumulator.result(known)
	for i := range failed {
		failed[i].Row = places[failed[i].Row]
	}
	if len(known) == len(groups) {
		return column, failed
	}
	values := EncodeRows([]arrow.Array{column}, len(known))
	defer values.Release()
	rows := make([][]byte, len(groups))
	for i := range rows {
		rows[i] = NullRow(1)
	}
	for i, place := range places {
		rows[place] = values.At(i)
	}
	return Decode([]arrow.Field{schema.Column("", column.DataType())}, rows)[0], failed
}

func (c *addedCall) save(e *encoder, group int32) {
	c.accumulator.save(e, group)
	c.missed.save(e, group)
}

func (c *addedCall) load(d *decoder, group int32) {
	c.accumulator.load(d, group)
	c.missed.load(d, group)
}

// storedTotals reads the calls of a snapshot into others.
type storedTotals struct {
	// readers has one for each stored call, and counted the lists of distinct values, with nil for one that is dropped.
	readers []func(d *decoder, group int32)
	counted []*distinctCounter
	added   []*addedCall
	// scratch takes, in its group 0, the calls that are dropped.
	scratch *totals
}

// storedTotals returns nil if the calls are as they were.
func (m *Migration) storedTotals(present *totals) *storedTotals {
	if m != nil && m.present.Step == latestStep {
		return m.storedRows(present)
	}
	if m == nil || len(m.Notes) == 0 && slices.IsSorted(m.totals) {
		return nil
	}
	s := &storedTotals{scratch: new(totals)}
	for i, total := range present.calls {
		if !slices.Contains(m.totals, i) {
			s.added = append(s.added, total.(*addedCall))
		}
	}
	for i, stored := range m.stored.Totals {
		call := stored.Call
		call.Args = nil
		for _, name := range stored.Args {
			call.Args = append(call.Args, typeNamed(name))
		}
		old, _ := newAccumulator(call, s.scratch) // it has been made before
		var kept accumulator
		read := func(d *decoder, _ int32) { old.load(d, 0) }
		if place := m.totals[i]; place >= 0 {
			kept = present.calls[place]
			read = readerOf(kept, m.present.Totals[place].Call, call.Args)
		}
		s.readers = append(s.readers, read)
		if _, isCounted := unwrap(old).(*distinctCounter); isCounted {
			counter, _ := unwrap(kept).(*distinctCounter)
			s.counted = append(s.counted, counter)
		}
	}
	s.scratch.grow(1)
	return s
}

func unwrap(total accumulator) accumulator {
	if added, ok := total.(*addedCall); ok {
		return added.accumulator
	}
	return total
}

// readerOf reads a call that is kept, given the types that its arguments had.
func readerOf(kept accumulator, call Call, stored []arrow.DataType) func(*decoder, int32) {
	args := make([]widening, len(stored))
	for i := range stored {
		args[i] = widening{stored[i], call.Args[i]}
	}
	if !slices.ContainsFunc(args, widening.recodes) || call.Name == "count" || call.Name == "stddev" {
		return kept.load
	}
	return func(d *decoder, group int32) {
		var recoded encoder
		recode(call.Name, args, d, &recoded)
		if call.Added {
			recoded.number(d.number())
		}
		kept.load(&decoder{data: recoded.data}, group)
	}
}

func (s *storedTotals) load(d *decoder, group int32) {
	for _, read := range s.readers {
		read(d, group)
	}
	for _, call := range s.added {
		*call.missed.at(group) = 1
	}
	for _, dropped := range s.scratch.counted {
		dropped.listed = nil
	}
	s.scratch.clear(0)
}
