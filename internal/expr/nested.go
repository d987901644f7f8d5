package expr

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

func nestedFunctions() []function {
	return []function{
		{"struct(values any...)", "A struct. A field takes its name from `AS`, or from its column.", "struct(1 AS id, 'x' AS tag)", `{"id":1,"tag":"x"}`, (*checker).structure},
		{"named_struct(name string, value any, [more any...])", "A struct, from names and values in turn.", "named_struct('id', 1).id", "1", (*checker).namedStructure},
		{"array([values same...])", "A list of the values.", "array(1, NULL, 3)", "[1,null,3]", (*checker).array},
		{"sequence(first any, last any, [step any])", "The whole numbers, dates or timestamps from `first` to `last`. For times, `step` is an interval, by default of one day.", "sequence(1, 7, 3)", "[1,4,7]", (*checker).sequence},
		{"array_repeat(value any, count int)", "A list of one value, so many times.", "array_repeat('a', 2)", `["a","a"]`, (*checker).repeatElement},
		{"size|cardinality|array_size(list list)", "The number of elements.", "size(array(1, 2))", "2", (*checker).size},
		{"element_at(list list, position int)", "An element, from 1 or back from -1. `list[index]` counts from 0. Both fail the row if there is none.", "element_at(array('a', 'b'), -1)", `"b"`, (*checker).elementAt},
		{"try_element_at(list list, position int)", "`element_at`, or null if there is none.", "try_element_at(array('a'), 2)", "null", trying((*checker).elementAt)},
		{"get(list list, index int)", "An element, from 0, or null if there is none.", "get(array('a', 'b'), 1)", `"b"`,
			trying(func(c *checker, args []*node) *node { return c.index(args[0], args[1]) })},
		{"slice(list list, start int, length int)", "Part of a list. The first element is 1, the last -1.", "slice(array(1, 2, 3), 2, 5)", "[2,3]", (*checker).slice},
		{"array_contains(list list, value any)", "Whether the value is an element, with the nulls of `IN`.", "array_contains(array(1, 2), 2)", "true", (*checker).contains},
		{"array_position(list list, value any)", "Where the value first is, from 1, or 0.", "array_position(array('a', 'b'), 'b')", "2", (*checker).position},
		{"array_min(list list)", "The smallest element.", "array_min(array(2, NULL, 1))", "1", extremeElement(-1)},
		{"array_max(list list)", "The largest element.", "array_max(array(2, NULL, 1))", "2", extremeElement(1)},
		{"array_join(list list, separator string, for_null string = NULL)", "The elements as one string. Nulls are left out unless `for_null` is given.", "array_join(array('a', NULL, 'b'), '|')", `"a|b"`, (*checker).joinElements},
		{"sort_array(list list, ascending boolean = true)", "Sorted, with null as the smallest.", "sort_array(array(2, NULL, 1))", "[null,1,2]",
			func(c *checker, args []*node) *node {
				return c.sortList(args[0], fixed[bool](c, args[1], "the direction"), false)
			}},
		{"array_sort(list list)", "Sorted, with nulls last.", "array_sort(array(2, NULL, 1))", "[1,2,null]",
			func(c *checker, args []*node) *node { return c.sortList(args[0], true, true) }},
		{"array_distinct(list list)", "Without repeats.", "array_distinct(array(2, 1, 2))", "[2,1]", (*checker).distinct},
		{"array_compact(list list)", "Without nulls.", "array_compact(array(1, NULL))", "[1]", (*checker).compact},
		{"array_remove(list list, value any)", "Without the value.", "array_remove(array(1, 2, 1), 1)", "[2]", (*checker).remove},
		{"array_append(list list, value any)", "With the value at the end.", "array_append(array(1), 2)", "[1,2]",
			func(c *checker, args []*node) *node { return c.concatLists([]*node{args[0], c.wrap(args[1], args[0])}) }},
		{"array_prepend(list list, value any)", "With the value at the start.", "array_prepend(array(1), 2)", "[2,1]",
			func(c *checker, args []*node) *node { return c.concatLists([]*node{c.wrap(args[1], args[0]), args[0]}) }},
		{"array_union(a list, b list)", "The elements of either, once each.", "array_union(array(1, 2), array(2, 3))", "[1,2,3]",
			func(c *checker, args []*node) *node { return c.distinct([]*node{c.concatLists(args)}) }},
		{"array_intersect(a list, b list)", "The elements of both, once each.", "array_intersect(array(1, 2), array(2, 3))", "[2]", membership(true)},
		{"array_except(a list, b list)", "The elements of `a` that are not in `b`, once each.", "array_except(array(1, 2), array(2, 3))", "[1]", membership(false)},
		{"arrays_overlap(a list, b list)", "Whether the lists share an element; null if they might, through a null element.", "arrays_overlap(array(1, 2), array(2, 3))", "true", (*checker).overlap},
		{"flatten(lists list)", "A list of lists as one list.", "flatten(array(array(1), array(2, 3)))", "[1,2,3]", (*checker).flatten},
		{"transform(list list, function lambda)", "The result of `x -> ...` or `(x, index) -> ...` for each element.", "transform(array(1, 2), x -> x * 10)", "[10,20]", (*checker).transform},
		{"filter(list list, condition lambda)", "The elements for which the condition is true.", "filter(array(1, 2, 3), x -> x <> 2)", "[1,3]", (*checker).filter},
		{"exists(list list, condition lambda)", "Whether the condition is true for any element.", "exists(array(1, 2), x -> x > 1)", "true", quantifier(true)},
		{"forall(list list, condition lambda)", "Whether the condition is true for every element.", "forall(array(1, 2), x -> x > 1)", "false", quantifier(false)},
		{"aggregate|reduce(list list, start any, merge lambda, [finish lambda])", "The elements merged one by one into `start`.", "aggregate(array(1, 2, 3), 0, (sum, x) -> sum + x)", "6", (*checker).reduce},
	}
}

// field checks value.name. On a list of structs it gives the list of that field.
func (c *checker) field(value *node, name string) *node {
	if value.is(arrow.LIST) && elementType(value.typ).ID() == arrow.STRUCT {
		if value.path != nil {
			c.uses = c.uses.Union(schema.UsePath(value.path...))
		}
		return c.convertElements(value, func(element *node) *node { return c.field(element, name) })
	}
	if !value.is(arrow.STRUCT) {
		c.refuse("a value of type %s has no field %q; a column name with a dot in it goes in backticks", typeName(value.typ), name)
	}
	fields := fieldsOf(value.typ)
	i, err := schema.Find(fields, name)
	if err != nil {
		c.must(schema.Unknown("field", name, schema.Names(fields)))
	}
	field := c.fieldAt(value, i)
	if value.path != nil {
		field.path = append(slices.Clip(value.path), fields[i].Name)
	}
	return field
}

func (c *checker) fieldAt(value *node, index int) *node {
	return c.apply(fieldsOf(value.typ)[index].Type, func(_ *frame, args []*vector) *vector { return fieldVector(args[0], index) }, value)
}

func (c *checker) structure(values []*node) *node {
	names := make([]string, len(values))
	for i, written := range c.here.args {
		switch {
		case written.alias != "":
			names[i] = written.alias
		case written.kind == columnSyntax || written.kind == fieldSyntax:
			names[i] = written.text
		default:
			names[i] = "col" + strconv.Itoa(i+1)
		}
	}
	return c.makeStruct(names, values)
}

func (c *checker) namedStructure(args []*node) *node {
	if len(args)%2 != 0 {
		c.refuse("named_struct takes names and values in pairs")
	}
	var names []string
	var values []*node
	for pair := range slices.Chunk(args, 2) {
		names, values = append(names, fixed[string](c, c.text(pair[0]), "each name")), append(values, pair[1])
	}
	return c.makeStruct(names, values)
}

func (c *checker) makeStruct(names []string, values []*node) *node {
	fields := make([]arrow.Field, len(values))
	for i, value := range values {
		if slices.Contains(names[:i], names[i]) {
			c.refuse("the field %q is given twice; name one with AS", names[i])
		}
		values[i] = c.cast(value, c.storable(value.typ))
		fields[i] = schema.Column(names[i], values[i].typ)
	}
	t := arrow.StructOf(fields...)
	return c.apply(t, func(f *frame, args []*vector) *vector { return f.structOf(t, args, nil) }, values...)
}

func emptyList(t arrow.DataType) *node {
	return constant(t, vectorOf(schema.WrapList(t, []int32{0, 0}, schema.Nulls(elementType(t), 0), nil)).single())
}

func (c *checker) array(values []*node) *node {
	if len(values) == 0 {
		return emptyList(arrow.ListOf(schema.String))
	}
	t := arrow.ListOf(c.storable(values[0].typ))
	return c.apply(t, func(f *frame, args []*vector) *vector {
		offsets, which, rows := make([]int32, f.rows+1), make([]int32, 0, f.rows*len(args)), make([]int32, 0, f.rows*len(args))
		for row := range f.rows {
			for i := range args {
				which, rows = append(which, int32(i)), append(rows, int32(row))
			}
			offsets[row+1] = int32(len(rows))
		}
		return f.listOf(t, offsets, gather(t.Elem(), args, which, rows), nil)
	}, values...)
}

// wrap makes a list of one value, which is to be joined to another list.
func (c *checker) wrap(value, other *node) *node {
	_, value = c.withElement(other, value)
	return c.array([]*node{value})
}

// withElement converts a list and a value so that the value is of the elements' type.
func (c *checker) withElement(list, value *node) (_, _ *node) {
	if isEmptyList(list) {
		value = c.unify(value)[0]
	} else {
		value = c.unify(placeholder(elementType(list.typ)), value)[1]
	}
	return c.cast(list, arrow.ListOf(c.storable(value.typ))), value
}

// maxElements bounds the lists that a function makes for one batch.
const maxElements = 1 << 26

var errTooManyElements = fmt.Errorf("the lists of one batch exceed the limit of %d elements", maxElements)

// collect is compute for a function that appends a list's elements to dst.
func collect[T any](f *frame, args []*vector, fn func(dst []T, row int) ([]T, error)) (offsets []int32, elements []T, nulls []bool) {
	out := &vector{mask: everyRow, nulls: f.idleRows(args...)}
	offsets, elements = make([]int32, f.rows+1), make([]T, 0, f.rows)
	for row := range f.rows {
		if !out.isNull(row) {
			switch longer, err := fn(elements, row); {
			case err != nil:
				f.reject(out, row, err)
			case len(longer) > maxElements:
				f.reject(out, row, errTooManyElements)
			default:
				elements = longer
			}
		}
		offsets[row+1] = int32(len(elements))
	}
	return offsets, elements, out.nulls
}

var errStep = errors.New("the step of a sequence does not lead from its first value to its last")

func (c *checker) sequence(args []*node) *node {
	if ends := c.unify(args[0], args[1]); ends[0].is(arrow.DATE32, arrow.TIMESTAMP) {
		return c.timeSequence(ends[0], ends[1], args[2:])
	}
	args = c.unify(args...)
	element := args[0].typ
	if !isIntegral(element) {
		c.refuse("sequence takes whole numbers, dates or timestamps, not values of type %s", typeName(element))
	}
	for i, arg := range args {
		args[i] = c.cast(arg, schema.Long)
	}
	t := arrow.ListOf(schema.Long)
	return c.cast(c.apply(t, func(f *frame, args []*vector) *vector {
		numbers := readAll[int64](args)
		offsets, elements, nulls := collect(f, args, func(dst []int64, row int) ([]int64, error) {
			first, last := numbers[0].at(row), numbers[1].at(row)
			step := int64(1 - 2*bit(last < first))
			if len(numbers) == 3 && first != last {
				step = numbers[2].at(row)
			}
			if step == 0 || (step < 0) != (last < first) {
				return dst, errStep
			}
			steps := uint64(max(first, last)-min(first, last)) / uint64(max(step, -step))
			if steps >= uint64(maxElements-len(dst)) {
				return dst, errTooManyElements
			}
			for i := range int64(steps) + 1 {
				dst = append(dst, first+i*step)
			}
			return dst, nil
		})
		return f.listOf(t, offsets, &vector{mask: everyRow, values: elements}, nulls)
	}, args...), arrow.ListOf(element))
}

// timeSequence makes enough multiples of the step, though months and days differ in length, and drops those past the end.
func (c *checker) timeSequence(first, last *node, step []*node) *node {
	outer, here := c.variables, c.here
	define := func(name string, value *node) { c.variables = append(slices.Clip(c.variables), variable{name, value}) }
	compute := func(text string) *node {
		tree := parse(text)
		tree.Find(func(part *syntax) bool {
			part.at = here.at
			return false
		})
		return c.check(tree)
	}
	define("a", first)
	define("z", last)
	if len(step) == 0 {
		step = []*node{compute("INTERVAL 1 DAY * if(z < a, -1, 1)")}
	} else if !isInterval(step[0].typ) {
		c.refuse("between dates or timestamps the step is an interval, such as INTERVAL 1 MONTH")
	}
	define("step", step[0])
	define("span", compute("unix_micros(timestamp(z)) - unix_micros(timestamp(a))"))
	define("stride", compute("unix_micros(timestamp(a + step)) - unix_micros(timestamp(a))"))
	define("steps", compute("if(sign(span) = -sign(stride), -1, int(span div stride * 9 div 8 + 1))"))
	times := compute("filter(transform(sequence(0, steps, 1), i -> a + step * i), t -> t BETWEEN least(a, z) AND greatest(a, z))")
	c.variables, c.here = outer, here
	return times
}

func (c *checker) repeatElement(args []*node) *node {
	t := arrow.ListOf(c.storable(args[0].typ))
	return c.apply(t, func(f *frame, args []*vector) *vector {
		counts := read[int32](args[1])
		offsets, rows, nulls := collect(f, args[1:], func(dst []int32, row int) ([]int32, error) {
			if int(counts.at(row)) > maxElements-len(dst) {
				return dst, errTooManyElements
			}
			for range counts.at(row) {
				dst = append(dst, int32(row))
			}
			return dst, nil
		})
		return f.listOf(t, offsets, take(t.Elem(), args[0], rows), nulls)
	}, c.cast(args[0], t.Elem()), args[1])
}

func (c *checker) concatLists(lists []*node) *node {
	return c.flatten([]*node{c.array(c.unify(lists...))})
}

func (c *checker) flatten(args []*node) *node {
	t := elementType(args[0].typ)
	if t.ID() != arrow.LIST {
		c.refuse("%s needs lists, not values of type %s", c.here.text, typeName(t))
	}
	outerType := args[0].typ
	return c.apply(t, func(f *frame, args []*vector) *vector {
		outer, lists := f.listParts(outerType, args[0])
		inner, elements := (&frame{rows: int(outer[f.rows])}).listParts(t, lists)
		offsets, rows, nulls := collect(f, args, func(dst []int32, row int) ([]int32, error) {
			if lists.nulls != nil && slices.Contains(lists.nulls[outer[row]:outer[row+1]], true) {
				return dst, errNull
			}
			return appendRange(dst, inner[outer[row]], inner[outer[row+1]]), nil
		})
		return f.listOf(t, offsets, take(elementType(t), elements, rows), nulls)
	}, args...)
}

func appendRange(dst []int32, from, to int32) []int32 {
	for i := from; i < to; i++ {
		dst = append(dst, i)
	}
	return dst
}
