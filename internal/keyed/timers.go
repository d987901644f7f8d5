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
	queue, heap        paged[timer]
	head, tail, heaped int32
}

func (q *timers) push(t timer) {
	if q.head == q.tail || !t.before(q.queue.at(q.tail-1)) {
		q.queue.set(q.tail, t)
		q.tail++
		return
	}
	i := q.heaped
	q.heaped++
	q.heap.grow(q.heaped)
	for ; i > 0 && t.before(q.heap.at((i-1)/2)); i = (i - 1) / 2 {
		*q.heap.at(i) = *q.heap.at((i - 1) / 2)
	}
	*q.heap.at(i) = t
}

// pop removes the first timer, if it is due by the given time.
func (q *timers) pop(by int64) (timer, bool) {
	if q.heaped > 0 && (q.head == q.tail || q.heap.at(0).before(q.queue.at(q.head))) {
		first := *q.heap.at(0)
		if first.at > by {
			return timer{}, false
		}
		q.heaped--
		q.sink(*q.heap.at(q.heaped))
		return first, true
	}
	if q.head == q.tail || q.queue.at(q.head).at > by {
		return timer{}, false
	}
	first := *q.queue.at(q.head)
	if q.head++; q.head == pageLen {
		q.queue.pages[0], q.queue.pages = nil, q.queue.pages[1:]
		q.head, q.tail = 0, q.tail-pageLen
	}
	return first, true
}

// sink puts t in the place of the heap's root.
func (q *timers) sink(t timer) {
	i := int32(0)
	for child := int32(1); child < q.heaped; child = 2*i + 1 {
		if child+1 < q.heaped && q.heap.at(child+1).before(q.heap.at(child)) {
			child++
		}
		if !q.heap.at(child).before(&t) {
			break
		}
		*q.heap.at(i), i = *q.heap.at(child), child
	}
	*q.heap.at(i) = t
}

func (q *timers) len() int { return int(q.tail - q.head + q.heaped) }

// byID returns the timer of each id below a limit, or nil. No id may have two. Going through
// what they belong to in this order, and not in theirs, reads memory from end to end.
func (q *timers) byID(limit int32) []*timer {
	all := make([]*timer, limit)
	for i := q.head; i < q.tail; i++ {
		due := q.queue.at(i)
		all[due.id] = due
	}
	for i := range q.heaped {
		due := q.heap.at(i)
		all[due.id] = due
	}
	return all
}

// all is byID without the gaps.
func (q *timers) all(limit int32) []*timer {
	return slices.DeleteFunc(q.byID(limit), func(due *timer) bool { return due == nil })
}

func (q *timers) size() int64 { return q.queue.size() + q.heap.size() }
