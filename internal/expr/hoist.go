package expr

import (
	"slices"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/schema"
)

// A lambda's body is evaluated on a row for each element. Copying an outer list to each of those
// rows would take the square of its length. So each part of a body is hoisted to the outermost frame
// that has its variables, functions that only search a list read it there, and where a copy is
// needed after all, the body is evaluated on a few rows at a time.

// mostCopied bounds the bytes of one such copy.
const mostCopied = 1 << 20

// hoisted is a part of a lambda's body.
type hoisted struct {
	eval      func(*frame) *vector
	variables []*node // that it may read
}

// outerValue is what a hoisted part gives for the rows of an outer frame.
type outerValue struct {
	values *vector
	rows   []int32 // of values, for each row of the frame; nil if they are the same
	errs   []error
}

// lambdaState belongs to the frame of a lambda.
type lambdaState struct {
	variables []*node
	// outerValues is shared by all frames of one evaluation of the lambda.
	outerValues map[*hoisted]outerValue
	// excess is the size of a copy that was refused. The frame's result is then void.
	excess int
	// keys are the rowKeys of a frame that is a slice of another.
	keys []uint64
}

// hoist returns a checked part of a lambda's body, unless it is constant or has drawn random numbers.
func (c *checker) hoist(tree *syntax, n *node, isRandom bool) *node {
	if len(c.variables) == 0 || n.value != nil || isRandom {
		return n
	}
	var variables []*node
	for _, v := range c.variables {
		if tree.mentions(v.name) {
			variables = append(variables, v.node)
		}
	}
	return hoist(n, variables)
}

func (s *syntax) mentions(name string) bool {
	return s.kind == columnSyntax && strings.EqualFold(s.text, name) ||
		slices.ContainsFunc(s.args, func(arg *syntax) bool { return arg.mentions(name) })
}

func hoist(n *node, variables []*node) *node {
	outer := *n
	outer.hoisted = &hoisted{n.eval, variables}
	outer.eval = func(f *frame) *vector {
		values, rows := outer.hoisted.source(f)
		if rows == nil {
			return values
		}
		return f.spread(n.typ, values, rows)
	}
	return &outer
}

// source evaluates the part where it belongs. Row i of f has row rows[i] of the values, or row i if rows is nil.
func (h *hoisted) source(f *frame) (values *vector, rows []int32) {
	if f.outer == nil || slices.ContainsFunc(h.variables, func(v *node) bool { return f.bound[v] != nil }) {
		return h.eval(f), nil
	}
	found, known := f.outerValues[h]
	if !known {
		// A failure counts only for the elements that reach this part.
		errs := f.outer.errs
		f.outer.errs = nil
		found.values, found.rows = h.source(f.outer)
		found.errs, f.outer.errs = f.outer.errs, errs
		f.outerValues[h] = found
	}
	for row := 0; found.errs != nil && row < f.rows; row++ {
		if err := found.errs[f.owners[row]]; err != nil {
			f.fail(row, err)
		}
	}
	if found.rows == nil {
		return found.values, f.owners
	}
	rows = make([]int32, f.rows)
	for row, owner := range f.owners {
		rows[row] = found.rows[owner]
	}
	return found.values, rows
}

// spread is take, but leaves a copy that is too large for a frame with fewer rows.
func (f *frame) spread(t arrow.DataType, values *vector, rows []int32) *vector {
	if _, nested := t.(arrow.NestedType); !nested {
		return take(t, values, rows)
	}
	if values.mask == 0 {
		return values
	}
	size := 0
	for _, row := range rows {
		size += listBytes(values.array, row, row+1, 0)
	}
	if size > mostCopied && f.rows > 1 {
		f.excess = max(f.excess, size)
		return nullOf(t).value
	}
	return vectorOf(schema.Take(values.array, rows))
}

// listBytes estimates the size of the strings and lists in some rows, with valueBytes for any other value.
func listBytes(column arrow.Array, from, to int32, valueBytes int) (size int) {
	switch column := column.(type) {
	case *array.List:
		offsets := schema.Offsets(column)
		size = listBytes(column.ListValues(), offsets[from], offsets[to], 8)
	case *array.Struct:
		for i := range column.NumField() {
			size += listBytes(column.Field(i), from, to, valueBytes)
		}
	case *array.String, *array.Binary, *schema.Coded:
		if to > from {
			offsets := schema.TextsOf(column).Offsets
			size = int(offsets[to] - offsets[from])
		}
	}
	return size + valueBytes*int(to-from)
}

// inSlices evaluates a body anew on a few rows of the frame at a time.
func (f *frame) inSlices(body *node) *vector {
	const mostSlices = 16 // each is cut further if need be, which evens out long and short lists
	count := min(f.excess/mostCopied+1, mostSlices)
	keys := f.rowKeys()
	var results []*vector
	which, places := make([]int32, 0, f.rows), make([]int32, 0, f.rows)
	for rows := range slices.Chunk(sequence(f.rows), (f.rows+count-1)/count) {
		from, to := rows[0], rows[0]+int32(len(rows))
		slice := &frame{owners: f.owners[from:to], bound: map[*node]*vector{}, seed: f.seed}
		slice.outerValues = f.outerValues
		for _, variable := range f.variables {
			slice.bind(variable, take(variable.typ, f.bound[variable], rows))
		}
		if f.skip != nil {
			slice.skip = f.skip[from:to]
		}
		if keys != nil {
			slice.keys = keys[from:to]
		}
		for place := range int32(len(rows)) {
			which, places = append(which, int32(len(results))), append(places, place)
		}
		results = append(results, f.outer.within(slice, body))
	}
	return gather(body.typ, results, which, places)
}

// bind gives a lambda's variable its values.
func (f *frame) bind(variable *node, values *vector) {
	f.variables = append(f.variables, variable)
	f.bound[variable] = values
}

// inPlace returns a list for searchLists, whose rows may point to those of an outer frame.
func inPlace(list *node) *node {
	if list.hoisted == nil {
		return list
	}
	return &node{typ: list.typ, eval: func(f *frame) *vector {
		values, rows := list.hoisted.source(f)
		if rows == nil || values.mask == 0 {
			return values
		}
		view := &vector{mask: everyRow, array: values.array, owners: rows}
		for row, owner := range rows {
			if values.isNull(int(owner)) {
				view.setNull(row, f.rows)
			}
		}
		return view
	}}
}
