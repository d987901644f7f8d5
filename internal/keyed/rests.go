package keyed

// Rests is the grouping of an aggregator that leaves out the first row of each group.
type Rests struct {
	plainGroups
	// Firsts lists the rows of the last batch that were left out. Groups are numbered from 0 in that order.
	Firsts []int32
	totals *totals
	summed paged[bool]
	rest   encoder // scratch
}

// OnlyRests changes an aggregator that has no window and no rows yet. It returns nil
// if some result depends on the order of the rows, or on all their values.
func (a *Aggregator) OnlyRests() *Rests {
	for _, total := range a.totals.calls {
		switch total := total.(type) {
		case *counter, *wholeSum, *wholeMean, *floatSum, *decimalSum, *extreme, *deviation, *covariance, *sketch:
		case *picker:
			if total.values != nil {
				return nil
			}
		default:
			return nil
		}
	}
	r := &Rests{totals: a.totals}
	a.groups = r
	return r
}

func (r *Rests) assign(batch *GroupBatch, _ int64, ids []int32, accumulate func()) {
	r.Firsts = r.add(batch.keys, ids, r.Firsts[:0])
	for _, row := range r.Firsts {
		ids[row] = none
	}
	r.summed.grow(r.ids.next)
	for _, id := range ids {
		if id != none {
			*r.summed.at(id) = true
		}
	}
	accumulate()
}

// AppendRest appends the state of a group for [Aggregator.Absorb], unless it has no rows.
func (r *Rests) AppendRest(dst []byte, group int32) []byte {
	if !*r.summed.at(group) {
		return dst
	}
	r.rest.data = dst
	r.totals.save(&r.rest, group)
	return r.rest.data
}

// Absorb adds a rest to the group of a row of the last batch.
func (a *Aggregator) Absorb(row int, rest []byte) {
	spare := a.groups.numbers().next
	a.rest.data = rest
	a.totals.load(&a.rest, spare)
	a.totals.merge(a.ids[row], spare)
	a.totals.clear(spare)
}
