package distribute

import (
	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
)

// Joiner is a transform that pairs its rows with those of a table.
type Joiner interface {
	// Joining is called after Plan.
	Joining() Joining
	// Label is called before the run, and has the joiner keep a label with each row that it holds.
	Label(labels Labels)
	// HoldNothing may be called right after Plan, where each batch must be answered at once. The table must then fit in memory.
	HoldNothing()
}

// Joining says how the work of a [Joiner] can be divided.
type Joining struct {
	// Rows and Table have the keys of each side, or are nil if a copy would need more than the rows of its own keys.
	Rows, Table *Partitioning
	// SmallTable says that the table is better given whole to each process that has rows.
	SmallTable bool
	// GivesTableRows says that rows of the table come out alone, which no two copies may then have.
	GivesTableRows bool
}

// Labels carry what the origin of a row knows, past the time for which that is valid.
type Labels interface {
	// Of returns a column of bytes with the label of each row. It is safe for concurrent use.
	Of(batch components.Batch) arrow.Array
	// Origin wraps that of rows which come out with these labels. OfTable says that they are rows of the table alone.
	Origin(inner components.Origin, labels arrow.Array, ofTable bool) components.Origin
}
