package keyed

import (
	"bytes"
	"errors"
	"math"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/expr"
	"github.com/jobrun/jobrun/internal/spill"
	"github.com/jobrun/jobrun/schema"
)

// Unbounded is an offset beyond the rows of any partition.
const Unbounded = expr.Unbounded

// Analysis describes window functions that share a partitioning and an order. They refer to columns by their index in Columns.
type Analysis struct {
	Columns   []arrow.Field
	Partition []arrow.DataType
	Order     []Order
	Calls     []WindowCall
	// Top, if set, says that only the first rows of each partition are wanted.
	Top *Top
}

// WindowCall is one use of a window function, or of an aggregate function over a frame.
type WindowCall struct {
	// Call may also be named row_number, rank, dense_rank, percent_rank, cume_dist, ntile, lag or nth_value.
	Call
	// Columns has the arguments, and Filter any condition. The second argument of lag is its default.
	Columns, Filter []int
	// N is the number of ntile or nth_value, or how far lag looks back, which is negative for lead.
	N           int64
	IgnoreNulls bool // of lag and nth_value
	Frame       Frame
}

// Frame is the part of a row's partition that a function sees.
type Frame struct {
	Range      bool
	Start, End Bound
}

// Bound is one end of a frame.
type Bound struct {
	// Offset counts rows, and is negative for those before. In a range it is 0, or Unbounded either way.
	Offset int64
	// Compared is set for a range with an amount. It has the key of the order, and that key moved by the amount.
	Compared []int
}

// Whole reports whether the frame is the whole partition.
func (f Frame) Whole() bool { return f.Start.Offset == -Unbounded && f.End.Offset == Unbounded }

// Ranks reports whether the call numbers the rows from 1.
func (c WindowCall) Ranks() bool {
	return c.Name == "row_number" || c.Name == "rank" || c.Name == "dense_rank"
}

// LooksAhead reports whether a row's result may depend on rows after it.
func (c WindowCall) LooksAhead() bool {
	switch c.Name {
	case "row_number", "rank", "dense_rank":
		return false
	case "percent_rank", "cume_dist", "ntile":
		return true
	case "lag":
		return c.N < 0
	}
	return c.Frame.Range || c.Frame.End.Offset > 0
}

// collects reports whether the result holds all values of the frame.
func (c WindowCall) collects() bool {
	return c.Name == "collect_list" || c.Name == "string_agg"
}

// Grows reports whether the call keeps something of every row so far.
func (c WindowCall) Grows() bool { return c.collects() && c.Frame.Start.Offset == -Unbounded }

// Check refuses a call that would go through its whole frame again for each row, to give one number. Its error follows the name.
func (c WindowCall) Check() error {
	const remedy = "write OVER (ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)"
	switch {
	case c.Frame.Whole() || c.collects():
	case c.Name == "percentile":
		return errors.New("works only over a whole partition; " + remedy)
	case c.Distinct && c.Name != "min" && c.Name != "max" && c.Name != "approx_count_distinct":
		return errors.New("works with DISTINCT only over a whole partition; use approx_count_distinct, or " + remedy)
	}
	return nil
}

// arguments returns the call's share of some rows.
func (c WindowCall) arguments(columns []arrow.Array) (args Arguments) {
	for _, column := range c.Columns {
		args.Columns = append(args.Columns, columns[column])
	}
	for _, column := range c.Filter {
		args.Filter = columns[column]
	}
	return args
}

// Analyzer computes window functions once it has all rows. It sorts them, and then passes
// over them once, on a [tape]. Only Stage is safe for concurrent use.
type Analyzer struct {
	Analysis
	workers int
	memory  *spill.Share
	dir     func() (string, error)
	// orders has those of the partition's keys too.
	orders []Order
	sorter *Sorter
	top    *leaders
	pass   *pass // nil until the first Next
}

// NewAnalyzer returns an analyzer without rows. What does not fit in memory goes to files in dir.
func NewAnalyzer(analysis Analysis, workers int, memory *spill.Share, dir func() (string, error)) *Analyzer {
	a := &Analyzer{Analysis: analysis, workers: workers, memory: memory, dir: dir, sorter: NewSorter(math.MaxInt64, memory, dir)}
	a.orders = append(make([]Order, len(a.Partition)), a.Order...)
	a.top = a.newLeaders()
	return a
}

// workingBytes is what the leaders, and later the tape, may hold beside the sorter.
func (a *Analyzer) workingBytes() int64 { return min(a.memory.Limit()/4, 48<<20) }

// Stage does the work that needs no state, and returns the rest.
// Keys has those of the partition, and then of the order.
func (a *Analyzer) Stage(rows int, keys, columns []arrow.Array) (add func() error) {
	orders := a.orders
	if len(keys) == 0 { // the sorter needs a key
		keys, orders = []arrow.Array{schema.Nulls(schema.Int, rows)}, nil
	}
	sortKeys := EncodeKeys(keys, rows, orders)
	encode := rowEncoder(columns, rows)
	if a.Top != nil {
		partitions := NewKeys(keys[:len(a.Partition)], rows)
		return func() error {
			a.top.number(partitions)
			a.top.add(sortKeys, encode)
			if a.top.size() > a.workingBytes() {
				return a.sortLeaders()
			}
			return nil
		}
	}
	defer sortKeys.Release()
	blocks, count := a.sorter.Stage(sortKeys, encode)
	return func() error { return a.sorter.Add(blocks, count) }
}

// rowEncoder returns a function that encodes the chosen rows, or all if that is nil.
func rowEncoder(columns []arrow.Array, rows int) func(chosen []int32) *Rows {
	return func(chosen []int32) *Rows {
		if chosen == nil {
			return EncodeRows(columns, rows)
		}
		return EncodeRows(takeRows(columns, chosen), len(chosen))
	}
}

// Analyzed are rows with their results.
type Analyzed struct {
	Rows int
	// Columns has those of the [Analysis], and Results the value of each call.
	Columns, Results []arrow.Array
	// Failed lists the rows with a result that does not fit its type.
	Failed []schema.RowError
	// Kept is the bytes that the functions hold, and that cannot go to disk.
	Kept int64
}

// Next returns the next rows, by partition and in order. After the last it returns none, and the analyzer is as new.
func (a *Analyzer) Next() (Analyzed, error) {
	if a.pass == nil {
		if err := a.sortLeaders(); err != nil {
			return Analyzed{}, err
		}
		if a.sorter.Empty() {
			return Analyzed{}, nil
		}
		a.pass = newPass(&a.Analysis, &tape{fields: a.Columns, pull: a.sheets(), memory: a.workingBytes(), file: spill.File{Dir: a.dir}})
	}
	rows := a.pass.next()
	if err := a.pass.tape.err; err != nil || rows.Rows == 0 {
		return Analyzed{}, errors.Join(err, a.Close())
	}
	for _, f := range a.pass.functions {
		if total, ok := f.(*framedTotal); ok {
			rows.Kept += total.grown()
		}
	}
	return rows, nil
}

// Empty reports whether there are no rows.
func (a *Analyzer) Empty() bool { return a.sorter.Empty() && (a.top == nil || a.top.items.next == 0) }

// Close drops all rows.
func (a *Analyzer) Close() error {
	err := a.sorter.Close()
	if a.pass != nil {
		err = errors.Join(err, a.pass.tape.file.Close())
	}
	a.pass = nil
	return err
}

// sheets returns a function that gives the next sorted rows.
func (a *Analyzer) sheets() func() (*sheet, error) {
	sorted := NewSorted(a.sorter, a.workers, a.decode)
	var previous []byte
	return func() (*sheet, error) {
		s, ok, err := sorted.Next()
		if !ok {
			return nil, err
		}
		if previous != nil {
			s.starts[0] = whatStarts(s.firstKey, previous, a.partitionOf(previous))
		}
		previous = s.lastKey
		return s, nil
	}
}

// decode makes a sheet, and marks where partitions and peers start as if there were no rows before it.
func (a *Analyzer) decode(keys, rows [][]byte) *sheet {
	s := &sheet{starts: make([]int32, len(rows)), firstKey: bytes.Clone(keys[0]), lastKey: bytes.Clone(keys[len(keys)-1])}
	var partition []byte
	for i, key := range keys {
		s.starts[i] = newPartition
		if i > 0 {
			s.starts[i] = whatStarts(key, keys[i-1], partition)
		}
		if s.starts[i] == newPartition {
			partition = a.partitionOf(key)
		}
		s.size += int64(len(rows[i]) + 8*len(a.Columns) + 4)
	}
	s.columns = Decode(a.Columns, rows)
	return s
}

func (a *Analyzer) partitionOf(key []byte) []byte {
	return key[:len(key)-len(skipValues(key, a.Partition))]
}

// whatStarts compares a key with the one before it, which is in the given partition.
func whatStarts(key, previous, partition []byte) int32 {
	switch {
	case !bytes.HasPrefix(key, partition):
		return newPartition
	case !bytes.Equal(key, previous):
		return newPeers
	}
	return 0
}

// skipValues returns what follows the first values of an encoded row.
func skipValues(row []byte, types []arrow.DataType) []byte {
	for _, t := range types {
		row = skipValue(row, t)
	}
	return row
}

func skipValue(row []byte, t arrow.DataType) []byte {
	if row[0] == markNull {
		return row[1:]
	}
	switch t := t.(type) {
	case *arrow.StringType, *arrow.BinaryType:
		return row[bytes.IndexByte(row, 0)+1:]
	case *arrow.Float32Type, *arrow.Float64Type:
		return row[9:]
	case *arrow.StructType:
		row = row[1:]
		for i := range t.NumFields() {
			row = skipValue(row, t.Field(i).Type)
		}
		return row[1:]
	case *arrow.ListType:
		row = row[1:]
		for row[0] == markValue {
			row = skipValue(row[1:], t.Elem())
		}
		return row[1:]
	}
	_, size := readDecimal(row)
	return row[size:]
}

func (a *Analyzer) save(e *encoder) {
	if err := a.sortLeaders(); err != nil {
		e.err = err
		return
	}
	a.sorter.save(e)
}

func (a *Analyzer) load(d *decoder) { a.sorter.load(d) }

func (*Analyzer) upgrade(_ version1, _ *Meaning, e *encoder) { e.err = ErrForeign }
