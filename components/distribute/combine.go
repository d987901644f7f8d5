package distribute

import "github.com/jobrun/jobrun/components"

// Combiner is a step that sums rows up by group, and can have that begun in the processes that have
// the rows. Each sends only the first row of a group, with the sum of the rest.
type Combiner interface {
	// Combine returns nil if, with these settings, the step needs every row. It needs no Open.
	Combine() Combination
	// Absorb adds what [Combination.AppendRest] gave to the group of a row. It is called after the
	// Merge of the row's batch, and counts only the rows that Stage did not reject.
	Absorb(row int, rest []byte)
}

// Combination sums up the rows that follow the first of their group.
type Combination interface {
	// Add returns the rows that must be sent, and for each the number of the group that
	// it starts, or -1 if the step will reject it. The other rows have been summed up.
	Add(batch components.Batch) (rows, groups []int32, err error)
	// AppendRest appends the sum of a group, or nothing if it has only its first row.
	AppendRest(dst []byte, group int32) []byte
	// Size returns the bytes that are held.
	Size() int64
}
