package keyed

import (
	"slices"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/schema"
)

// stretch is some consecutive rows of one sheet. All row numbers count from the start of the tape.
type stretch struct {
	*sheet
	from int64
	// For each row, these have the first row of its partition, and the first of those that tie with it.
	partitions, peers []int64
}

// function computes one call for one stretch after another.
type function interface {
	evaluate(s *stretch) outcome
}

// outcome has the results of a stretch. Rows that share a result share its value, which may be large.
type outcome struct {
	values arrow.Array
	// index has each row's place in values, or -1 for null. Nil means its own place.
	index  []int32
	failed []schema.RowError // by place in values
}

// pass takes all functions along a tape.
type pass struct {
	tape      *tape
	cursor    cursor
	functions []function
	// lookback is how many rows before the current one of its partition a function may read.
	lookback    int64
	stretchRows int64

	stretch  stretch
	outcomes []outcome
	// given counts the rows of the stretch that next has returned, and weights has the bytes of each row's shared results.
	given   int
	weights []int

	partition, peer int64 // of the last row so far
}

func newPass(a *Analysis, t *tape) *pass {
	p := &pass{tape: t, cursor: cursor{tape: t}, stretchRows: batchRows}
	for _, call := range a.Calls {
		f, lookback := newFunction(a, call, t)
		p.functions, p.lookback = append(p.functions, f), max(p.lookback, lookback)
		if call.collects() && !call.Frame.Whole() {
			p.stretchRows = 128
		}
	}
	return p
}

// advance evaluates the next stretch, which has no rows at the end of the tape.
func (p *pass) advance() {
	s := &p.stretch
	s.from += int64(len(s.peers))
	s.partitions, s.peers, p.outcomes, p.given = s.partitions[:0], s.peers[:0], p.outcomes[:0], 0
	p.tape.dropBefore(max(p.partition, s.from-p.lookback-1))
	if !p.cursor.seek(s.from) {
		return
	}
	s.sheet = p.cursor.sheet
	for row := s.from; row < min(s.end, s.from+p.stretchRows); row++ {
		switch s.starts[row-s.first] {
		case newPartition:
			p.partition, p.peer = row, row
		case newPeers:
			p.peer = row
		}
		s.partitions, s.peers = append(s.partitions, p.partition), append(s.peers, p.peer)
	}
	p.weights = resize(p.weights, len(s.peers))
	clear(p.weights)
	for _, f := range p.functions {
		o := f.evaluate(s)
		p.outcomes = append(p.outcomes, o)
		p.weigh(o)
	}
}

func (p *pass) weigh(o outcome) {
	if _, isFixed := o.values.DataType().(arrow.FixedWidthDataType); isFixed || o.index == nil {
		return
	}
	encoded := EncodeRows([]arrow.Array{o.values}, o.values.Len())
	defer encoded.Release()
	for row, place := range o.index {
		if place >= 0 {
			p.weights[row] += len(encoded.At(int(place)))
		}
	}
}

// next returns as many rows of a stretch as make a batch of a good size.
func (p *pass) next() Analyzed {
	if p.given == len(p.stretch.peers) {
		p.advance()
	}
	start, s := p.given, &p.stretch
	for size := 0; p.given < len(s.peers) && size < batchBytes; p.given++ {
		size += p.weights[p.given]
	}
	rows := Analyzed{Rows: p.given - start}
	if rows.Rows == 0 {
		return rows
	}
	for _, column := range s.columns {
		rows.Columns = append(rows.Columns, part(column, int(s.from-s.first)+start, rows.Rows))
	}
	for _, o := range p.outcomes {
		if o.index == nil {
			rows.Results = append(rows.Results, part(o.values, start, rows.Rows))
			continue
		}
		index := o.index[start:p.given]
		rows.Results = append(rows.Results, schema.Take(o.values, index))
		for row := 0; len(o.failed) > 0 && row < len(index); row++ {
			at, found := slices.BinarySearchFunc(o.failed, int(index[row]), compareRow)
			if found {
				rows.Failed = append(rows.Failed, schema.RowError{Row: row, Err: o.failed[at].Err})
			}
		}
	}
	return rows
}

func compareRow(failure schema.RowError, row int) int { return failure.Row - row }

func part(column arrow.Array, start, rows int) arrow.Array {
	if rows == column.Len() {
		return column
	}
	return array.NewSlice(column, int64(start), int64(start+rows))
}
