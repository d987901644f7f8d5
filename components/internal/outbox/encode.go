package outbox

import (
	"slices"

	"github.com/jobrun/jobrun/components"
)

// Encode makes the messages of the batch, and rejects the rows that cannot be encoded.
//
// The two functions serve formats that put many rows in one message, and may be nil. Limit gives the most bytes
// for a body that starts with a row. Together reports whether two rows may share a message, as they may not
// if their destinations differ.
func (o *Outbox[M]) Encode(encoder components.Encoder, limit func(row int32) int, together func(a, b int32) bool) {
	rows := o.Batch.Len()
	o.encodeRows(encoder, limit, 0, rows)
	if together == nil && o.rejects == nil || len(o.Messages) == rows || !slices.ContainsFunc(o.Messages, Message[M].manyRows) {
		return
	}
	o.Messages = o.Messages[:0]
	for start := 0; start < rows; start++ {
		if o.RowRejected(start) {
			continue
		}
		end := start + 1
		for end < rows && !o.RowRejected(end) && (together == nil || together(int32(start), int32(end))) {
			end++
		}
		o.encoded.Data = o.encoded.Data[len(o.encoded.Data):] // earlier messages point into the rest
		o.encodeRows(encoder, limit, start, end)
		start = end - 1
	}
}

func (m Message[M]) manyRows() bool { return m.End > m.Row+1 }

func (o *Outbox[M]) encodeRows(encoder components.Encoder, limit func(row int32) int, start, end int) {
	record := o.Batch.Record
	if end-start < o.Batch.Len() {
		record = o.Batch.Slice(start, end).Record
		defer record.Release()
	}
	encoded := &o.encoded
	*encoded = components.Messages{Data: encoded.Data[:0], Ends: encoded.Ends[:0], Rows: encoded.Rows[:0]}
	if limit != nil {
		encoded.Limit = limit(int32(start))
	}
	failed := map[int]bool{}
	for _, failure := range encoder.Encode(record, encoded) {
		o.RejectRow(start+failure.Row, failure.Err)
		failed[start+failure.Row] = true
	}
	o.Messages = slices.Grow(o.Messages, len(encoded.Rows))
	for i, first := range encoded.Rows {
		row, next := start+int(first), end
		if i+1 < len(encoded.Rows) {
			next = start + int(encoded.Rows[i+1])
		}
		for next > row+1 && failed[next-1] {
			next--
		}
		o.Add(row, next, encoded.At(i), *new(M))
	}
}

// Apart gives each row a message of its own; see [Outbox.Encode].
func Apart(_, _ int32) bool { return false }
