package expr

import (
	"errors"
	"fmt"
	"slices"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// lists is the first argument of a list function: row i has the elements from offsets[i] up to offsets[i+1].
type lists struct {
	offsets  []int32
	elements *vector
	element  arrow.DataType
	owners   []int32 // if rows share lists, the list of each
}

func (l lists) bounds(row int) (from, to int32) {
	if l.owners != nil {
		row = int(l.owners[row])
	}
	return l.offsets[row], l.offsets[row+1]
}

// order compares two of the elements.
func (l lists) order() func(i, j int32) int {
	order := comparer(l.element, l.elements, l.elements)
	return func(i, j int32) int { return order(int(i), int(j)) }
}

// overLists builds a function whose first argument is a list.
func (c *checker) overLists(t arrow.DataType, args []*node, run func(f *frame, l lists, args []*vector) *vector) *node {
	listType := args[0].typ
	return c.apply(t, func(f *frame, args []*vector) *vector {
		offsets, elements := f.listParts(listType, args[0])
		return run(f, lists{offsets: offsets, elements: elements, element: elementType(listType)}, args)
	}, args...)
}

// searchLists is overLists for a function that gives one value for a list and a second argument.
// It copies neither a constant list nor one from outside a lambda for each row.
func (c *checker) searchLists(t arrow.DataType, list, second *node, run func(f *frame, l lists, args []*vector) *vector) *node {
	return c.apply(t, func(f *frame, args []*vector) *vector {
		l, column := lists{element: elementType(list.typ), owners: args[0].owners}, args[0].array
		l.offsets, l.elements = (&frame{rows: column.Len()}).listParts(list.typ, &vector{mask: everyRow, array: column})
		if args[0].mask == 0 {
			l.owners = make([]int32, f.rows)
		}
		return run(f, l, args)
	}, inPlace(list), second)
}

// pick gives for each row the element that choose names; -1 is a null.
func (l lists) pick(f *frame, args []*vector, choose func(row int) (int32, error)) *vector {
	chosen := compute(f, args, choose)
	rows := chosen.values.([]int32)
	for row, null := range chosen.nulls {
		if null {
			rows[row] = -1
		}
	}
	return take(l.element, l.elements, rows)
}

// rearrange gives for each row a list of the elements that choose appends to dst.
func (l lists) rearrange(f *frame, args []*vector, choose func(dst []int32, row int) ([]int32, error)) *vector {
	offsets, rows, nulls := collect(f, args, choose)
	return f.listOf(arrow.ListOf(l.element), offsets, take(l.element, l.elements, rows), nulls)
}

// keep gives the elements that pass a test.
func (l lists) keep(f *frame, args []*vector, passes func(element, row int) bool) *vector {
	return l.rearrange(f, args, func(dst []int32, row int) ([]int32, error) {
		for i, to := l.bounds(row); i < to; i++ {
			if passes(int(i), row) {
				dst = append(dst, i)
			}
		}
		return dst, nil
	})
}

// reshape builds a function that gives a list of some of its argument's elements.
func (c *checker) reshape(args []*node, run func(f *frame, l lists, args []*vector) *vector) *node {
	return c.overLists(arrow.ListOf(elementType(args[0].typ)), args, run)
}

func (c *checker) size(args []*node) *node {
	return c.apply(schema.Int, func(f *frame, args []*vector) *vector {
		offsets, mask := schema.Offsets(args[0].array), args[0].mask
		out, sizes := result[int32](f, args)
		for row := range sizes {
			sizes[row] = offsets[row&mask+1] - offsets[row&mask]
		}
		return out
	}, args[0])
}

// index checks value[index].
func (c *checker) index(value, index *node) *node {
	if value.is(arrow.STRUCT) {
		return c.field(value, fixed[string](c, c.text(index), "a field's name"))
	}
	if !value.is(arrow.LIST) || !assignable(index, schema.Int) {
		c.refuse("[] takes a list and a number, not %s and %s", typeName(value.typ), typeName(index.typ))
	}
	return c.element(value, c.coerce(index, schema.Int), "get", func(index, _ int32) int32 { return index })
}

func (c *checker) elementAt(args []*node) *node {
	return c.element(args[0], args[1], "try_element_at", indexOfPosition)
}

func indexOfPosition(position, size int32) int32 {
	if position < 0 {
		return size + position
	}
	return position - 1
}

func (c *checker) element(list, place *node, lenientForm string, indexOf func(place, size int32) int32) *node {
	return c.searchLists(elementType(list.typ), list, place, func(f *frame, l lists, args []*vector) *vector {
		places := read[int32](args[1])
		return l.pick(f, args, func(row int) (int32, error) {
			from, to := l.bounds(row)
			index := indexOf(places.at(row), to-from)
			if index < 0 || index >= to-from {
				return 0, noElementError{places.at(row), to - from, lenientForm}
			}
			return from + index, nil
		})
	})
}

// noElementError puts off its wording, since the lenient forms throw it away.
type noElementError struct {
	place, size int32
	lenientForm string
}

func (e noElementError) Error() string {
	return fmt.Sprintf("a list of %d has no element %d; for a null in its place use %s", e.size, e.place, e.lenientForm)
}

func (c *checker) slice(args []*node) *node {
	return c.reshape(args, func(f *frame, l lists, args []*vector) *vector {
		starts, lengths := read[int32](args[1]), read[int32](args[2])
		return l.rearrange(f, args, func(dst []int32, row int) ([]int32, error) {
			from, to := l.bounds(row)
			switch index := indexOfPosition(starts.at(row), to-from); {
			case starts.at(row) == 0:
				return dst, errIndexZero
			case lengths.at(row) < 0:
				return dst, errors.New("the length of a slice cannot be negative")
			case index >= 0 && index < to-from:
				dst = appendRange(dst, from+index, from+index+min(lengths.at(row), to-from-index))
			}
			return dst, nil
		})
	})
}

func (c *checker) reverseList(list *node) *node {
	return c.reshape([]*node{list}, func(f *frame, l lists, args []*vector) *vector {
		return l.rearrange(f, args, func(dst []int32, row int) ([]int32, error) {
			for from, i := l.bounds(row); i > from; i-- {
				dst = append(dst, i-1)
			}
			return dst, nil
		})
	})
}

// finder returns a function that says where in its list a row's value first is, from 1, or 0.
func (l lists) finder(values *vector) func(row int) int64 {
	order := comparer(l.element, l.elements, values)
	return func(row int) int64 {
		from, to := l.bounds(row)
		for i := from; i < to; i++ {
			if order(int(i), row) == 0 {
				return int64(i-from) + 1
			}
		}
		return 0
	}
}

func (l lists) hasNull(row int) bool {
	from, to := l.bounds(row)
	return l.elements.nulls != nil && slices.Contains(l.elements.nulls[from:to], true)
}

func (c *checker) position(args []*node) *node {
	args[0], args[1] = c.withElement(args[0], args[1])
	return c.searchLists(schema.Long, args[0], args[1], func(f *frame, l lists, args []*vector) *vector {
		find := l.finder(args[1])
		return compute(f, args, func(row int) (int64, error) { return find(row), nil })
	})
}

func (c *checker) contains(args []*node) *node {
	args[0], args[1] = c.withElement(args[0], args[1])
	return c.searchLists(schema.Boolean, args[0], args[1], func(f *frame, l lists, args []*vector) *vector {
		find := l.finder(args[1])
		return compute(f, args, func(row int) (bool, error) {
			found := find(row) > 0
			if !found && l.hasNull(row) {
				return false, errNull
			}
			return found, nil
		})
	})
}

func (c *checker) remove(args []*node) *node {
	args[0], args[1] = c.withElement(args[0], args[1])
	return c.reshape(args, func(f *frame, l lists, args []*vector) *vector {
		order := comparer(l.element, l.elements, args[1])
		return l.keep(f, args, func(element, row int) bool { return order(element, row) != 0 })
	})
}

func (c *checker) compact(args []*node) *node {
	return c.reshape(args, func(f *frame, l lists, args []*vector) *vector {
		return l.keep(f, args, func(element, _ int) bool { return !l.elements.isNull(element) })
	})
}

func extremeElement(sign int) builder {
	return func(c *checker, args []*node) *node {
		return c.overLists(elementType(args[0].typ), args, func(f *frame, l lists, args []*vector) *vector {
			order := l.order()
			return l.pick(f, args, func(row int) (int32, error) {
				best := int32(-1)
				for i, to := l.bounds(row); i < to; i++ {
					if !l.elements.isNull(int(i)) && (best < 0 || order(i, best) == sign) {
						best = i
					}
				}
				return best, nil
			})
		})
	}
}

func (c *checker) joinElements(args []*node) *node {
	args[0] = c.cast(args[0], arrow.ListOf(schema.String))
	return c.overLists(schema.String, args, func(f *frame, l lists, args []*vector) *vector {
		texts, separators, fillers := read[string](l.elements), read[string](args[1]), read[string](args[2])
		return computeText(f, args[:2], func(dst []byte, row int) ([]byte, error) {
			separator := ""
			for i, to := l.bounds(row); i < to; i++ {
				text := texts.at(int(i))
				if l.elements.isNull(int(i)) {
					if args[2].isNull(row) {
						continue
					}
					text = fillers.at(row)
				}
				dst, separator = append(append(dst, separator...), text...), separators.at(row)
			}
			return dst, nil
		})
	})
}

// appendSorted appends a row's elements in a stable order.
func (l lists) appendSorted(dst []int32, row int, order func(i, j int32) int) []int32 {
	start := len(dst)
	dst = appendRange(dst, l.offsets[row], l.offsets[row+1])
	slices.SortStableFunc(dst[start:], order)
	return dst
}

func (c *checker) sortList(list *node, ascending, nullsLast bool) *node {
	return c.reshape([]*node{list}, func(f *frame, l lists, args []*vector) *vector {
		natural := l.order()
		order := func(i, j int32) int {
			if !ascending || nullsLast && (l.elements.isNull(int(i)) || l.elements.isNull(int(j))) {
				return natural(j, i)
			}
			return natural(i, j)
		}
		return l.rearrange(f, args, func(dst []int32, row int) ([]int32, error) { return l.appendSorted(dst, row, order), nil })
	})
}

func (c *checker) distinct(args []*node) *node {
	return c.reshape(args, func(f *frame, l lists, args []*vector) *vector {
		order := l.order()
		same := func(i, j int32) bool { return order(i, j) == 0 }
		return l.rearrange(f, args, func(dst []int32, row int) ([]int32, error) {
			longer := l.appendSorted(dst, row, order)
			firsts := slices.CompactFunc(longer[len(dst):], same)
			slices.Sort(firsts)
			return longer[:len(dst)+len(firsts)], nil
		})
	})
}

// membership builds the distinct elements of one list that are, or are not, in another.
func membership(wanted bool) builder {
	return func(c *checker, args []*node) *node {
		args = c.unify(args...)
		t := args[1].typ
		return c.distinct([]*node{c.reshape([]*node{args[0], c.sortList(args[1], true, false)}, func(f *frame, l lists, args []*vector) *vector {
			offsets, others := f.listParts(t, args[1])
			indexes, order := sequence(int(offsets[f.rows])), comparer(l.element, others, l.elements)
			compare := func(other int32, element int) int { return order(int(other), element) }
			return l.keep(f, args, func(element, row int) bool {
				_, found := slices.BinarySearchFunc(indexes[offsets[row]:offsets[row+1]], element, compare)
				return found == wanted
			})
		})})
	}
}

func (c *checker) overlap(args []*node) *node {
	filled := func(list *node) *node { return c.compare(">", c.size([]*node{list}), c.zero(schema.Int)) }
	hasNull := func(list *node) *node {
		return c.compare("<", c.size([]*node{c.compact([]*node{list})}), c.size([]*node{list}))
	}
	return c.share(args[0], func(a *node) *node {
		return c.share(args[1], func(b *node) *node {
			open := c.connect(false, c.connect(false, filled(a), filled(b)), c.connect(true, hasNull(a), hasNull(b)))
			shared := filled(c.compact([]*node{membership(true)(c, []*node{a, b})}))
			return c.connect(true, shared, c.connect(false, open, nullOf(schema.Boolean)))
		})
	})
}
