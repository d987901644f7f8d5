package keyed

// expiries orders the held rows of one side of a join by time, and then by arrival. Most rows
// come in that order, and need only their number in a queue. The others get a timer.
type expiries struct {
	held    *paged[heldRow]
	inOrder queue[int32]
	others  timers
}

func (x *expiries) timer(item int32) timer {
	held := x.held.at(item)
	return timer{at: held.time, row: held.number, id: item}
}

func (x *expiries) push(item int32) {
	due := x.timer(item)
	if x.inOrder.len() > 0 && due.before(new(x.timer(*x.inOrder.last()))) {
		x.others.push(due)
	} else {
		x.inOrder.push(item)
	}
}

// pop removes the first row if its time is no later than the given one, and otherwise returns none.
func (x *expiries) pop(by int64) int32 {
	if x.inOrder.len() > 0 {
		due := x.timer(*x.inOrder.first())
		if x.others.len() == 0 || due.before(x.others.first()) {
			if due.at > by {
				return none
			}
			return x.inOrder.pop()
		}
	}
	if due, ok := x.others.pop(by); ok {
		return due.id
	}
	return none
}

func (x *expiries) all(yield func(item int32) bool) {
	for item := range x.inOrder.all {
		if !yield(*item) {
			return
		}
	}
	for due := range x.others.each {
		if !yield(due.id) {
			return
		}
	}
}

func (x *expiries) len() int { return x.inOrder.len() + x.others.len() }

func (x *expiries) size() int64 { return x.inOrder.size() + x.others.size() }
