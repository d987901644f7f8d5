package components

import (
	"context"

	"github.com/apache/arrow/go/v15/arrow"
)

// The optional abilities in this file let the work of one job spread over processes, as `jobrun spark`
// does. Each process loads the job for itself, so it has its own planned copy of every component.

// Divider is a source whose input can be read in shares. Without it, one process reads it all.
type Divider interface {
	// CanDivide says why other processes cannot read this input, or returns nil.
	CanDivide() error
	// Divide is called after Open, in place of Read. It describes shares of about size bytes, in reading order.
	Divide(ctx context.Context, size int64) (shares [][]byte, err error)
	// Share is called on another process's copy, in place of Open. It returns the source of one share.
	Share(share []byte) (Share, error)
	// Rejoin takes the outcome of each share, and does what the source does when its input has been read.
	Rejoin(outcomes [][]byte) error
}

// Share is a source that reads a part of an input. Its Plan is not called.
type Share interface {
	Source
	// Outcome is called after the run, and goes to [Divider.Rejoin].
	Outcome() ([]byte, error)
}

// Partitioner is a step that gives the same rows when its input is divided by key among several copies.
type Partitioner interface {
	// Partitioning returns nil if, with these settings, one copy must see all rows.
	Partitioning() *Partitioning
}

// Partitioning says how a step's rows are divided, and how its results go together again.
type Partitioning struct {
	Keys  []*Expr
	Gives Giving
	// Orders has the direction of each key, for GivesSorted.
	Orders []KeyOrder
}

// Giving is the order in which a step gives rows.
type Giving int

// The orders that results can have.
const (
	GivesInput  Giving = iota // rows of its input, with their origin
	GivesGroups               // in Flush, a row or a reject for each key, in order of first appearance
	GivesSorted               // in Flush, its input in the order of the keys
)

// KeyOrder says how one key sorts. The zero value is ascending with nulls first.
type KeyOrder struct{ Descending, NullsLast bool }

// Random reports whether the expression may give another value each time for the same row.
func (e *Expr) Random() bool { return e.compiled.Random() }

// Packer is a sink that can leave its encoding to the process that has the rows.
type Packer interface {
	// Packing returns nil if the sink needs the rows themselves. It is called on another process's copy,
	// in place of Open. The function appends the encoded rows to dst, and may reject some.
	Packing(runID string) func(dst []byte, batch Batch, out *Output) []byte
}

// Packed is the [Origin] of a batch that a [Packer] has encoded. Its record has the rows' number, and no columns.
type Packed struct {
	Origin
	Bytes []byte
}

// Eval returns the keys of each row. Those that cannot be computed are null.
func (p *Partitioning) Eval(record arrow.Record) []arrow.Array {
	columns := make([]arrow.Array, len(p.Keys))
	for i, key := range p.Keys {
		columns[i], _ = key.Eval(record) // the step rejects such rows
	}
	return columns
}
