package keyed

import "unsafe"

const (
	pageBits = 10
	pageLen  = 1 << pageBits
)

// paged is an array that grows without copying, and so leaves no garbage.
type paged[T any] struct {
	pages []*[pageLen]T
	slab  slab[T]
}

const hugePage = 2 << 20

// makeTable is make for an array that is read at random.
func makeTable[T any](n int) []T {
	values := make([]T, n)
	if size := uintptr(n) * unsafe.Sizeof(values[0]); size >= hugePage {
		adviseHuge(unsafe.Pointer(&values[0]), size)
	}
	return values
}

// slab has the memory for the next pages of an array. Once that is large, they come from huge pages.
type slab[T any] []T

// take returns the n values of a page, for an array that has so many pages already.
func (s *slab[T]) take(n, pages int) []T {
	if pageBytes := n * int(unsafe.Sizeof((*s)[0])); pages*pageBytes < hugePage/2 {
		page := make([]T, n)
		clear(page) // fresh memory that is read before it is written costs two page faults
		return page
	} else if len(*s) == 0 {
		*s = makeTable[T](n * (hugePage/pageBytes + 1))
	}
	page := (*s)[:n:n]
	*s = (*s)[n:]
	return page
}

func (p *paged[T]) at(i int32) *T { return &p.pages[i>>pageBits][i&(pageLen-1)] }

// grow makes room for n values. New ones are zero.
func (p *paged[T]) grow(n int32) {
	for len(p.pages)<<pageBits < int(n) {
		p.pages = append(p.pages, (*[pageLen]T)(p.slab.take(pageLen, len(p.pages))))
	}
}

// set is at for an index that may lie beyond the end.
func (p *paged[T]) set(i int32, value T) {
	p.grow(i + 1)
	*p.at(i) = value
}

func (p *paged[T]) clear(i int32) {
	var zero T
	*p.at(i) = zero
}

func (p *paged[T]) size() int64 { return int64(len(p.pages)) * int64(unsafe.Sizeof(*p.pages[0])) }

// queue gives values in the order in which it took them, and frees each page that it has given.
type queue[T any] struct {
	paged[T]
	head, tail int32
}

func (q *queue[T]) len() int { return int(q.tail - q.head) }

func (q *queue[T]) first() *T { return q.at(q.head) }

func (q *queue[T]) last() *T { return q.at(q.tail - 1) }

func (q *queue[T]) push(value T) {
	q.set(q.tail, value)
	q.tail++
}

func (q *queue[T]) pop() T {
	first := *q.first()
	q.head++
	if q.head == pageLen {
		q.pages[0], q.pages = nil, q.pages[1:]
		q.head, q.tail = 0, q.tail-pageLen
	}
	return first
}

func (q *queue[T]) all(yield func(*T) bool) {
	for i := q.head; i < q.tail; i++ {
		if !yield(q.at(i)) {
			return
		}
	}
}

// numbers hands out small numbers, from 0, and takes them back for use again.
type numbers struct {
	next int32
	free []int32
}

func (n *numbers) take() int32 {
	if last := len(n.free) - 1; last >= 0 {
		id := n.free[last]
		n.free = n.free[:last]
		return id
	}
	n.next++
	return n.next - 1
}

func (n *numbers) give(id int32) { n.free = append(n.free, id) }

// each gives the numbers that are in use.
func (n *numbers) each(yield func(int32) bool) {
	free := make([]bool, n.next)
	for _, id := range n.free {
		free[id] = true
	}
	for id := range n.next {
		if !free[id] && !yield(id) {
			return
		}
	}
}

func (n *numbers) inUse() int { return int(n.next) - len(n.free) }

func (n *numbers) size() int64 { return 4 * int64(cap(n.free)) }
