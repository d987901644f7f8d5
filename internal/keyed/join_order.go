package keyed

// reorderer is a [JoinOutput] that keeps results until they can be given in the order of their left rows' times.
type reorderer struct {
	rows    cells
	results paged[result]
	ids     numbers
	timers  timers
	// added counts the bytes that came since the last release, and joined is scratch.
	added  int
	joined []byte
}

// result has a right number of 0 for a row without a partner.
type result struct{ left, right, leftBytes int64 }

func (r *reorderer) Pair(left, right JoinRow) {
	id := r.ids.take()
	r.joined = append(append(r.joined[:0], left.Data...), right.Data...)
	r.rows.set(id, r.joined)
	r.results.set(id, result{left.Number, right.Number, int64(len(left.Data))})
	r.timers.push(timer{at: left.time, row: left.Number, id: id, step: int32(right.Number)})
	r.added += len(r.joined)
}

func (r *reorderer) Unmatched(left JoinRow) { r.Pair(left, JoinRow{}) }

func (r *reorderer) Full() bool { return r.added > 4*batchBytes }

// release gives the results up to a time. So that one call's output is bounded, it stops a little
// beyond the bytes that were added, and then reports that more may be left.
func (r *reorderer) release(by int64, out JoinOutput) (more bool) {
	room := r.added + 4*batchBytes
	for r.added = 0; room > 0; {
		due, ok := r.timers.pop(by)
		if !ok {
			return false
		}
		left, right := r.rowsOf(due.id)
		if right.Number == 0 {
			out.Unmatched(left)
		} else {
			out.Pair(left, right)
		}
		room -= len(left.Data) + len(right.Data)
		r.rows.set(due.id, nil)
		r.ids.give(due.id)
	}
	return true
}

func (r *reorderer) rowsOf(id int32) (left, right JoinRow) {
	both, found := r.rows.get(id), r.results.at(id)
	return JoinRow{Data: both[:found.leftBytes], Number: found.left}, JoinRow{Data: both[found.leftBytes:], Number: found.right}
}

func (r *reorderer) size() int64 {
	return r.rows.size() + r.results.size() + r.ids.size() + r.timers.size()
}
