// Package distribute has the abilities that let the work of one job spread over processes, as `jobrun spark`
// does. Each process loads the job for itself, so it has its own planned copy of every component.
package distribute

import (
	"context"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
)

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
	components.Source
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
	Keys  []*components.Expr
	Order Order
	// Directions has the direction of each key, for KeyOrder.
	Directions []Direction
}

// Order is the order in which a step gives rows.
type Order int

// The orders that results can have.
const (
	InputOrder Order = iota // rows of its input, with their origin
	GroupOrder              // in Flush, a row or a reject for each key, in order of first appearance
	KeyOrder                // in Flush, its input in the order of the keys
)

// Direction says how one key sorts. The zero value is ascending with nulls first.
type Direction struct{ Descending, NullsLast bool }

// Packer is a sink that can leave its encoding to the process that has the rows.
type Packer interface {
	// Packing returns nil if the sink needs the rows themselves. It is called on another process's copy,
	// in place of Open. The function appends the encoded rows to dst, and may reject some.
	Packing(runID string) func(dst []byte, batch components.Batch, out *components.Output) []byte
}

// Packed is the origin of a batch that a [Packer] has encoded. Its record has the rows' number, and no columns.
type Packed struct {
	components.Origin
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
