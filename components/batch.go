package components

import (
	"strconv"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// Batch is a record with the knowledge of where its rows came from.
type Batch struct {
	Record arrow.Record
	// Origin describes the units of input (messages, lines) behind the rows. It is
	// valid only while the batch is in flight. A component that makes new rows leaves it nil.
	Origin Origin
	// Units gives each row's unit, in ascending order. Nil means that row i is unit i.
	Units []int32

	// Set by the executor.

	// Source names the source that the rows came from, or the step that had held them.
	Source string
	// Link is the key of the [Link] by which the batch arrived, or empty for `from`.
	Link string
	// Earlier counts the rows that a sink has already had of a unit which goes on in this batch.
	Earlier UnitRows
}

// UnitRows is a number of rows that come from one unit.
type UnitRows struct{ Unit, Rows int }

// Origin describes the units of one chunk. Implement it on a pointer: origins are compared.
type Origin interface {
	// Place says where a unit lies, such as "orders.csv:12".
	Place(unit int) string
	// Data returns the unit as it arrived, or nil if it has no such form.
	Data(unit int) []byte
	// AppendID adds a short text that is the same whenever this unit is read again,
	// and is no other unit's. It adds nothing if the source cannot tell.
	AppendID(dst []byte, unit int) []byte
}

// Len returns the number of rows.
func (b Batch) Len() int { return int(b.Record.NumRows()) }

// Unit returns the unit that a row came from.
func (b Batch) Unit(row int) int {
	if b.Units == nil {
		return row
	}
	return int(b.Units[row])
}

// With returns the same rows with other columns.
func (b Batch) With(record arrow.Record) Batch {
	b.Record = record
	return b
}

// Same returns the batch for emitting as it is.
func (b Batch) Same() Batch {
	b.Record.Retain()
	return b
}

// Take returns the given rows, which must not descend. Columns outside used may come out null.
func (b Batch) Take(rows []int32, used *schema.Used) Batch {
	return b.Derive(schema.TakeRecord(b.Record, rows, used), rows)
}

// Derive returns a batch of record, whose row i was made from row rows[i] of b.
// Nil rows means row for row.
func (b Batch) Derive(record arrow.Record, rows []int32) Batch {
	if rows != nil && b.Units != nil {
		units := make([]int32, len(rows))
		for i, row := range rows {
			units[i] = b.Units[row]
		}
		b.Units = units
	} else if rows != nil {
		b.Units = rows
	}
	return b.With(record)
}

// Slice returns the rows from start up to end.
func (b Batch) Slice(start, end int) Batch {
	rows := make([]int32, end-start)
	for i := range rows {
		rows[i] = int32(start + i)
	}
	return b.Take(rows, nil)
}

// RowIDs names the rows of one batch.
type RowIDs struct {
	Batch        Batch
	next, repeat int
}

// Append adds a text that is the same whenever the job makes this row again from the same
// input, and differs between the rows of one unit. It adds nothing if the source cannot
// tell. Rows must be asked for in ascending order.
func (r *RowIDs) Append(dst []byte, row int) []byte {
	for ; r.next <= row; r.next++ {
		switch unit := r.Batch.Unit(r.next); {
		case r.next > 0 && unit == r.Batch.Unit(r.next-1):
			r.repeat++
		case unit == r.Batch.Earlier.Unit:
			r.repeat = r.Batch.Earlier.Rows
		default:
			r.repeat = 0
		}
	}
	id := r.Batch.Origin.AppendID(dst, r.Batch.Unit(row))
	if len(id) > len(dst) && r.repeat > 0 {
		id = strconv.AppendInt(append(id, '#'), int64(r.repeat), 10)
	}
	return id
}

// Output collects what one call of a component produces.
type Output struct {
	Batches []PortBatch
	Rejects []Rejects
	// Nulled counts the values that were set to null because they had the wrong type.
	Nulled int
	// Filtered counts the rows that a source left out, because the filter behind it would have dropped them.
	Filtered int
	// Duplicates counts the rows that a sink's server dropped because it had them already.
	Duplicates int
	// Rest may be set by a [Transform] or [Merge] that has emitted about [MaxEmitBytes], and has more to make from its batch.
	Rest *Rest
}

// MaxEmitBytes is about the most that one call should add to the rows that it was given.
const MaxEmitBytes = 4 << 20

// Rest is the work that a component puts off until what it has emitted is confirmed. The batch stays valid for it.
type Rest struct {
	// Row is the first row of Batch that is not done. Nothing more is emitted or rejected for those before it.
	Batch Batch
	Row   int
	// Emit goes on, and may leave a Rest in turn.
	Emit func(out *Output) error
}

// Unit returns the first unit that is not done.
func (r *Rest) Unit() int { return r.Batch.Unit(r.Row) }

// PortBatch is a batch on its way out of a port.
type PortBatch struct {
	Port  string
	Batch Batch
}

// Rejects are bad rows of one batch.
type Rejects struct {
	Batch Batch
	Rows  []schema.RowError
}

// Emit sends a batch from the main port, and hands its record over.
func (o *Output) Emit(batch Batch) { o.EmitTo(MainPort, batch) }

// EmitTo sends a batch from the named port, and hands its record over.
func (o *Output) EmitTo(port string, batch Batch) {
	o.Batches = append(o.Batches, PortBatch{port, batch})
}

// Reject sends rows of a batch to the reject port. A row named twice is rejected once.
// Input that never became rows is rejected as Batch{Origin: origin}, with units for rows.
func (o *Output) Reject(batch Batch, rows ...schema.RowError) {
	if len(rows) > 0 {
		o.Rejects = append(o.Rejects, Rejects{batch, rows})
	}
}
