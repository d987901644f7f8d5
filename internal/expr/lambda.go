package expr

import (
	"slices"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// lambda checks an argument such as `x -> x + 1`, whose variables stand for
// the given nodes. It may leave out those after the required ones.
func (c *checker) lambda(argument, required int, values ...*node) *node {
	tree := c.here.args[argument]
	count := len(tree.args) - 1
	if tree.kind != lambdaSyntax || count < required || count > len(values) {
		refuse(tree.at, "%s needs a function here, as in %s", c.here.text, functionsByName()[c.here.text].example)
	}
	outer := c.variables
	for i, name := range tree.args[:count] {
		c.variables = append(slices.Clip(c.variables), variable{name.text, values[i]})
	}
	body := c.check(tree.args[count])
	c.variables = outer
	return body
}

// within evaluates a body on rows that each belong to a row of f, which fails if they do.
func (f *frame) within(inner *frame, body *node) *vector {
	inner.outer, inner.rows = f, len(inner.owners)
	v := body.eval(inner)
	if inner.excess > 0 {
		return inner.inSlices(body)
	}
	for row, err := range inner.errs {
		if err != nil {
			f.fail(int(inner.owners[row]), err)
		}
	}
	return v
}

// eachElement evaluates a body for every element. The index may be nil.
func (f *frame) eachElement(l lists, list *vector, element, index, body *node) *vector {
	count := l.offsets[f.rows]
	inner := &frame{owners: make([]int32, count), bound: map[*node]*vector{}}
	inner.outerValues = map[*hoisted]outerValue{}
	inner.bind(element, l.elements)
	indexes := make([]int32, count)
	for row := range f.rows {
		from, to := l.bounds(row)
		for i := from; i < to; i++ {
			inner.owners[i], indexes[i] = int32(row), i-from
		}
	}
	if index != nil {
		inner.bind(index, &vector{mask: everyRow, values: indexes})
	}
	if idle := f.idleRows(list); idle != nil {
		inner.skip = make([]bool, count)
		for i, owner := range inner.owners {
			inner.skip[i] = idle[owner]
		}
	}
	return f.within(inner, body)
}

// overElements is overLists for a function with a lambda. It is not folded,
// since the lambda may read columns even if the list is a constant.
func overElements(t arrow.DataType, list *node, run func(f *frame, l lists, list *vector) *vector) *node {
	return &node{typ: t, eval: func(f *frame) *vector {
		v := list.eval(f)
		offsets, elements := f.listParts(list.typ, v)
		return run(f, lists{offsets: offsets, elements: elements, element: elementType(list.typ)}, v)
	}}
}

func (c *checker) mapElements(list, element, index, body *node) *node {
	body = c.cast(body, c.storable(body.typ))
	t := arrow.ListOf(body.typ)
	return overElements(t, list, func(f *frame, l lists, v *vector) *vector {
		return f.listOf(t, l.offsets, f.eachElement(l, v, element, index, body), f.nullsOf(v))
	})
}

// convertElements is mapElements for a body that reads nothing but the element, and so may be folded.
func (c *checker) convertElements(list *node, convert func(element *node) *node) *node {
	element := placeholder(elementType(list.typ))
	mapped := c.mapElements(list, element, nil, convert(element))
	if list.hoisted != nil {
		return hoist(mapped, list.hoisted.variables)
	}
	return fold(mapped.typ, []*node{list}, mapped.eval)
}

func (c *checker) transform(args []*node) *node {
	element, index := placeholder(elementType(args[0].typ)), placeholder(schema.Int)
	return c.mapElements(args[0], element, index, c.lambda(1, 1, element, index))
}

func (c *checker) filter(args []*node) *node {
	element, index := placeholder(elementType(args[0].typ)), placeholder(schema.Int)
	condition := c.condition(c.lambda(1, 1, element, index))
	return overElements(arrow.ListOf(element.typ), args[0], func(f *frame, l lists, v *vector) *vector {
		verdicts := f.eachElement(l, v, element, index, condition)
		holds := read[bool](verdicts)
		return l.keep(f, []*vector{v}, func(element, _ int) bool { return holds.at(element) && !verdicts.isNull(element) })
	})
}

// quantifier builds exists, which one true element decides, and forall, which one false element does.
func quantifier(deciding bool) builder {
	return func(c *checker, args []*node) *node {
		element := placeholder(elementType(args[0].typ))
		verdicts := c.mapElements(args[0], element, nil, c.condition(c.lambda(1, 1, element)))
		decided := c.contains([]*node{verdicts, constantOf(schema.Boolean, deciding)})
		if deciding {
			return decided
		}
		return c.not(decided)
	}
}

// reduce merges the first elements of all lists, then the second elements of those that have one, and so on.
func (c *checker) reduce(args []*node) *node {
	start := c.cast(args[1], c.storable(args[1].typ))
	t := start.typ
	total, element := placeholder(t), placeholder(elementType(args[0].typ))
	merge := c.lambda(2, 2, total, element)
	if merge.typ.ID() != t.ID() && !merge.is(arrow.NULL) {
		c.refuse("the merge gives %s, but the start is of type %s; CAST the start", typeName(merge.typ), typeName(t))
	}
	if _, scale := digitsOf(merge.typ); t.ID() == arrow.DECIMAL128 && scale > int(t.(*arrow.Decimal128Type).Scale) {
		c.refuse("the merge gives %s, which the start's %s would round; CAST one of them", typeName(merge.typ), typeName(t))
	}
	merge = c.cast(merge, t)
	reduced := overElements(t, args[0], func(f *frame, l lists, list *vector) *vector {
		// Each row's total so far is row places[row] of steps[latest[row]].
		steps, latest, places := []*vector{start.eval(f)}, make([]int32, f.rows), sequence(f.rows)
		var live []int32
		outerValues := map[*hoisted]outerValue{}
		idle := f.idleRows(list)
		for row := range f.rows {
			if idle != nil && idle[row] {
				latest[row] = -1
			} else {
				live = append(live, int32(row))
			}
		}
		for step := int32(0); ; step++ {
			live = slices.DeleteFunc(live, func(row int32) bool { return l.offsets[row]+step == l.offsets[row+1] })
			if len(live) == 0 {
				return gather(t, steps, latest, places)
			}
			totals, elements := make([]int32, len(live)), make([]int32, len(live))
			for i, row := range live {
				totals[i], elements[i] = places[row], l.offsets[row]+step
				latest[row], places[row] = step+1, int32(i)
			}
			inner := &frame{owners: live, bound: map[*node]*vector{}, seed: uint64(step)}
			inner.outerValues = outerValues
			inner.bind(total, take(t, steps[step], totals))
			inner.bind(element, take(l.element, l.elements, elements))
			steps = append(steps, f.within(inner, merge))
		}
	})
	if len(args) == 3 {
		return reduced
	}
	return c.share(reduced, func(total *node) *node { return c.lambda(3, 1, total) })
}
