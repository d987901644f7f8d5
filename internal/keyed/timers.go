package keyed

import "slices"

// timer says that something falls due. Those with the same time come in the order of their rows, and then of their steps.
type timer struct {
	at, row  int64
	id, step int32
}

func (t *timer) before(other *timer) bool {
	return t.at < other.at || t.at == other.at && (t.row < other.row || t.row == other.row && t.step < other.step)
}

// timers is a priority queue. Most timers arrive in order and only pass through a
// plain queue; the others go into a heap.
type timers struct {
	queue  queue[timer]
	heap   paged[timer]
	heaped int32
}

// children is how many each timer of the heap has. Four lie close together, and halve the cache misses of two.
const children = 4

func (q *timers) push(t timer) {
	if q.queue.len() == 0 || !t.before(q.queue.last()) {
		q.queue.push(t)
		return
	}
	i := q.heaped
	q.heaped++
	q.heap.grow(q.heaped)
	for ; i > 0 && t.before(q.heap.at((i-1)/children)); i = (i - 1) / children {
		*q.heap.at(i) = *q.heap.at((i - 1) / children)
	}
	*q.heap.at(i) = t
}

// first returns the timer that is due first. There must be one.
func (q *timers) first() *timer {
	if q.heaped > 0 && (q.queue.len() == 0 || q.heap.at(0).before(q.queue.first())) {
		return q.heap.at(0)
	}
	return q.queue.first()
}

// pop removes the first timer, if it is due by the given time.
func (q *timers) pop(by int64) (timer, bool) {
	if q.len() == 0 {
		return timer{}, false
	}
	switch first := q.first(); {
	case first.at > by:
		return timer{}, false
	case q.heaped == 0 || first != q.heap.at(0):
		return q.queue.pop(), true
	}
	first := *q.heap.at(0)
	q.heaped--
	q.sink(*q.heap.at(q.heaped))
	return first, true
}

// sink puts t in the place of the heap's root.
func (q *timers) sink(t timer) {
	i := int32(0)
	for child := int32(1); child < q.heaped; child = children*i + 1 {
		least := q.heap.at(child)
		for sibling, end := child+1, min(child+children, q.heaped); sibling < end; sibling++ {
			if other := q.heap.at(sibling); other.before(least) {
				child, least = sibling, other
			}
		}
		if !least.before(&t) {
			break
		}
		*q.heap.at(i), i = *least, child
	}
	*q.heap.at(i) = t
}

func (q *timers) len() int { return q.queue.len() + int(q.heaped) }

// each gives the timers in no order.
func (q *timers) each(yield func(*timer) bool) {
	for due := range q.queue.all {
		if !yield(due) {
			return
		}
	}
	for i := range q.heaped {
		if !yield(q.heap.at(i)) {
			return
		}
	}
}

// byID returns the timer of each id below a limit, or nil. No id may have two. Going through
// what they belong to in this order, and not in theirs, reads memory from end to end.
func (q *timers) byID(limit int32) []*timer {
	all := make([]*timer, limit)
	for due := range q.each {
		all[due.id] = due
	}
	return all
}

// all is byID without the gaps.
func (q *timers) all(limit int32) []*timer {
	return slices.DeleteFunc(q.byID(limit), func(due *timer) bool { return due == nil })
}

func (q *timers) size() int64 { return q.queue.size() + q.heap.size() }
