package expr

import (
	"errors"
	"fmt"
	"math"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// frame is the state of one evaluation.
type frame struct {
	rows   int
	record arrow.Record
	errs   []error // the first failure of each row; nil while there is none

	// skip marks the rows that do not take the branch being evaluated. They
	// cannot fail, and their values are unspecified.
	skip []bool

	bound map[*node]*vector // values that are computed once and read several times

	// The frame of a lambda has a row for each element of a list, and owners
	// names the row of the outer frame that each belongs to.
	outer  *frame
	owners []int32
	lambdaState

	now *vector // current_timestamp, once it has been asked for

	seeded   bool
	seed     uint64
	firstRow int64
}

func newFrame(record arrow.Record) *frame {
	f := &frame{rows: int(record.NumRows()), record: record}
	f.pin()
	return f
}

func (f *frame) fail(row int, err error) {
	if f.skip != nil && f.skip[row] {
		return
	}
	if f.errs == nil {
		f.errs = make([]error, f.rows)
	}
	if f.errs[row] == nil {
		f.errs[row] = err
	}
}

func (f *frame) failAll(err error) {
	for row := range f.rows {
		f.fail(row, err)
	}
}

func (f *frame) failures() []schema.RowError {
	var failed []schema.RowError
	for row, err := range f.errs {
		if err != nil {
			failed = append(failed, schema.RowError{Row: row, Err: err})
		}
	}
	return failed
}

// errNull is how a row's function says that its result is null.
var errNull = errors.New("null")

// reject makes a row of out null and fails it, unless it is null already.
func (f *frame) reject(out *vector, row int, err error) {
	if out.isNull(row) {
		return
	}
	out.setNull(row, f.rows)
	if !errors.Is(err, errNull) {
		f.fail(row, err)
	}
}

// evalUnless evaluates a branch that the marked rows do not take.
func (f *frame) evalUnless(skip []bool, branch *node) *vector {
	outer := f.skip
	if outer != nil {
		skip = either(outer, skip)
	}
	f.skip = skip
	v := branch.eval(f)
	f.skip = outer
	return v
}

func either(a, b []bool) []bool {
	flags := make([]bool, len(a))
	for row := range flags {
		flags[row] = bit(a[row])|bit(b[row]) != 0
	}
	return flags
}

// rowsWith marks the rows where a boolean vector has the given value, and so is not null.
func (f *frame) rowsWith(v *vector, want bool) []bool {
	values := read[bool](v)
	flags := make([]bool, f.rows)
	switch {
	case v.mask != everyRow:
		for row := range flags {
			flags[row] = values.at(row) == want
		}
	case want:
		copy(flags, values.values)
	default:
		for row, value := range values.values[:len(flags)] {
			flags[row] = !value
		}
	}
	if v.nulls != nil {
		for row := range flags {
			flags[row] = bit(flags[row])&^bit(v.nulls[row&v.mask]) != 0
		}
	}
	return flags
}

// nullsOf marks the rows where any of the vectors is null, in a new slice, or returns nil.
func (f *frame) nullsOf(vectors ...*vector) []bool {
	var nulls []bool
	for _, v := range vectors {
		if v.nulls == nil {
			continue
		}
		if nulls == nil {
			nulls = make([]bool, f.rows)
		}
		for row := range nulls {
			nulls[row] = bit(nulls[row])|bit(v.nulls[row&v.mask]) != 0
		}
	}
	return nulls
}

// idleRows marks the rows that need no computing: those skipped, or with a null argument.
func (f *frame) idleRows(args ...*vector) []bool {
	nulls := f.nullsOf(args...)
	if f.skip == nil {
		return nulls
	}
	if nulls == nil {
		return either(f.skip, f.skip)
	}
	return either(nulls, f.skip)
}

// kernel computes a function's result from its evaluated arguments.
//
// Functions that return one are marked noinline. When the compiler inlines such a
// function it copies the closure, and inlines nothing into the copy: every
// reader.at in its loop becomes a call.
type kernel func(f *frame, args []*vector) *vector

// result returns a vector to fill in, which is null wherever an argument is.
func result[T any](f *frame, args []*vector) (*vector, []T) {
	values := make([]T, f.rows)
	return &vector{mask: everyRow, nulls: f.nullsOf(args...), values: values}, values
}

// compute calls fn for each row in which no argument is null.
func compute[T any](f *frame, args []*vector, fn func(row int) (T, error)) *vector {
	values := make([]T, f.rows)
	out := &vector{mask: everyRow, nulls: f.idleRows(args...), values: values}
	for row := range values {
		if out.isNull(row) {
			continue
		}
		var err error
		values[row], err = fn(row)
		if err != nil {
			f.reject(out, row, err)
		}
	}
	return out
}

var errTooLong = fmt.Errorf("the result is longer than the limit of %d MiB", schema.MaxRecordBytes>>20)

// computeText is compute for a function that appends a string or bytes to dst.
func computeText(f *frame, args []*vector, fn func(dst []byte, row int) ([]byte, error)) *vector {
	out := &vector{mask: everyRow, nulls: f.idleRows(args...)}
	offsets, data := make([]int32, f.rows+1), make([]byte, 0, 16*f.rows)
	for row := range f.rows {
		if !out.isNull(row) {
			switch longer, err := fn(data, row); {
			case err != nil:
				f.reject(out, row, err)
			case len(longer)-len(data) > schema.MaxRecordBytes:
				f.reject(out, row, errTooLong)
			case len(longer) > math.MaxInt32:
				f.reject(out, row, errColumnTooLarge)
			default:
				data = longer
			}
		}
		offsets[row+1] = int32(len(data))
	}
	out.texts = schema.Texts{Offsets: offsets, Data: data}
	return out
}

// total1 makes a kernel of a cheap function that is defined for every value.
//
//go:noinline
func total1[A, R any](fn func(A) R) kernel {
	return func(f *frame, args []*vector) *vector {
		a := read[A](args[0])
		out, values := result[R](f, args)
		for row := range values {
			values[row] = fn(a.at(row))
		}
		return out
	}
}

//go:noinline
func total2[A, B, R any](fn func(A, B) R) kernel {
	return func(f *frame, args []*vector) *vector {
		a, b := read[A](args[0]), read[B](args[1])
		out, values := result[R](f, args)
		for row := range values {
			values[row] = fn(a.at(row), b.at(row))
		}
		return out
	}
}

// map1 makes a kernel of a function that may fail, or give errNull.
//
//go:noinline
func map1[A, R any](fn func(A) (R, error)) kernel {
	return func(f *frame, args []*vector) *vector {
		a := read[A](args[0])
		return compute(f, args, func(row int) (R, error) { return fn(a.at(row)) })
	}
}

//go:noinline
func map2[A, B, R any](fn func(A, B) (R, error)) kernel {
	return func(f *frame, args []*vector) *vector {
		a, b := read[A](args[0]), read[B](args[1])
		return compute(f, args, func(row int) (R, error) { return fn(a.at(row), b.at(row)) })
	}
}

//go:noinline
func map3[A, B, C, R any](fn func(A, B, C) (R, error)) kernel {
	return func(f *frame, args []*vector) *vector {
		a, b, c := read[A](args[0]), read[B](args[1]), read[C](args[2])
		return compute(f, args, func(row int) (R, error) { return fn(a.at(row), b.at(row), c.at(row)) })
	}
}

// text1 makes a kernel of a function that appends its result to dst.
//
//go:noinline
func text1[A any](fn func(dst []byte, a A) ([]byte, error)) kernel {
	return func(f *frame, args []*vector) *vector {
		a := read[A](args[0])
		return computeText(f, args, func(dst []byte, row int) ([]byte, error) { return fn(dst, a.at(row)) })
	}
}

//go:noinline
func text2[A, B any](fn func(dst []byte, a A, b B) ([]byte, error)) kernel {
	return func(f *frame, args []*vector) *vector {
		a, b := read[A](args[0]), read[B](args[1])
		return computeText(f, args, func(dst []byte, row int) ([]byte, error) { return fn(dst, a.at(row), b.at(row)) })
	}
}

//go:noinline
func text3[A, B, C any](fn func(dst []byte, a A, b B, c C) ([]byte, error)) kernel {
	return func(f *frame, args []*vector) *vector {
		a, b, c := read[A](args[0]), read[B](args[1]), read[C](args[2])
		return computeText(f, args, func(dst []byte, row int) ([]byte, error) {
			return fn(dst, a.at(row), b.at(row), c.at(row))
		})
	}
}
