package keyed

import (
	"slices"
	"unsafe"
)

// bags holds a growing list for each group. It serves the calls whose state has no fixed size.
type bags[T byte | int64] struct {
	lists paged[[]T]
	held  int64 // the capacity of all lists, in bytes
}

// anyBags is what [totals] needs of bags.
type anyBags interface {
	forget(group int32)
	weight(group int32) int
	size() int64
}

func newBags[T byte | int64](t *totals) *bags[T] {
	b := new(bags[T])
	t.bags = append(t.bags, b)
	return b
}

func (b *bags[T]) get(group int32) []T {
	if int(group>>pageBits) >= len(b.lists.pages) {
		return nil
	}
	return *b.lists.at(group)
}

func (b *bags[T]) set(group int32, list []T) {
	b.held += int64(cap(list)-cap(b.get(group))) * int64(unsafe.Sizeof(T(0)))
	b.lists.set(group, list)
}

func (b *bags[T]) merge(to, from int32) { b.set(to, append(b.get(to), b.get(from)...)) }

func (b *bags[T]) forget(group int32) { b.set(group, nil) }

func (b *bags[T]) weight(group int32) int { return len(b.get(group)) * int(unsafe.Sizeof(T(0))) }

func (b *bags[T]) size() int64 { return b.lists.size() + b.held }

// wordBags are bags of numbers.
type wordBags struct{ *bags[int64] }

func (b wordBags) save(e *encoder, group int32) {
	words := b.get(group)
	e.number(int64(len(words)))
	for _, word := range words {
		e.word(word)
	}
}

func (b wordBags) load(d *decoder, group int32) {
	stored := decoder{data: d.take(8 * d.number())}
	words := slices.Grow([]int64(nil), len(stored.data)/8)
	for len(stored.data) > 0 {
		words = append(words, stored.word())
	}
	b.set(group, words)
}
