package executor

import (
	"slices"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
)

// A task passes a transform as a whole, so a throttle can spread rows over time only if
// they come in small tasks. Brokers give as few messages as they are asked for, but a
// block of a file or the result of a sort has to be cut.

// pacedRows returns the most rows that a task from this node should carry, or 0 if no throttle depends on it.
func (n *node) pacedRows() int {
	seen, rows := map[*node]bool{}, n.flow.limit.Rows
	var search func(*node)
	search = func(at *node) {
		for _, reader := range at.readers {
			if reader.Traits.PacedRows > 0 {
				rows = min(rows, reader.Traits.PacedRows)
			}
			if !seen[reader] && !reader.Traits.EmitsAtEnd && reader.receiver == nil {
				seen[reader] = true
				search(reader)
			}
		}
	}
	search(n)
	if rows == n.flow.limit.Rows {
		return 0
	}
	return rows
}

// submitPaced submits a chunk as tasks of at most so many rows, the last of which settles
// it. The chunk of a durable stream stays whole, since a checkpoint cannot lie within it.
func (s *source) submitPaced(chunk components.Chunk, rows int) {
	if rows == 0 || s.node.Delivers.Durable() {
		s.submit(chunk)
		return
	}
	var whole components.Output
	err := guard(func() error { return chunk.Decode(&whole) })
	parts := []components.Output{whole}
	if err == nil {
		parts = cutOutput(whole, rows)
	}
	emitting := func(part components.Output) func(*components.Output) error {
		return func(out *components.Output) error {
			*out = part
			return err
		}
	}
	run, last := s.node.run, len(parts)-1
	for _, part := range parts[:last] {
		s.submit(components.Chunk{Decode: emitting(part)})
		// A stream that is stopped finishes what it has read. Any other input can be read again.
		if run.ctx.Err() != nil || run.reading.Err() != nil && !s.node.streams() {
			return
		}
		s.node.blocked.start()
		s.node.flow.slots <- struct{}{}
		s.node.blocked.stop()
	}
	chunk.Decode = emitting(parts[last])
	s.submit(chunk)
}

// flushPaced empties a step, in tasks that are small enough for any throttle behind it.
func (f *flow) flushPaced(n *node) {
	rows := n.pacedRows()
	var parts []components.Output
	for more := true; (more || len(parts) > 0) && f.run.ctx.Err() == nil; {
		f.inTurn(n, func(out *components.Output) (err error) {
			if len(parts) == 0 {
				more, err = n.step.Flush(out)
				if err != nil || rows == 0 {
					return err
				}
				parts = cutOutput(*out, rows)
			}
			*out, parts = parts[0], parts[1:]
			return nil
		})
	}
}

// cutOutput divides an output into at least one part, and takes over its records. The first part has
// the rejects. The rows of one unit stay together, since their ids count from the start of their batch.
func cutOutput(whole components.Output, rows int) []components.Output {
	if !slices.ContainsFunc(whole.Batches, func(b components.PortBatch) bool { return b.Batch.Len() > rows }) {
		return []components.Output{whole} // the rows of several ports then keep their order
	}
	var parts []components.Output
	for _, emitted := range whole.Batches {
		batch := emitted.Batch
		var taken []int32
		for row := range batch.Len() {
			taken = append(taken, int32(row))
			if row+1 == batch.Len() || len(taken) >= rows && batch.Unit(row+1) != batch.Unit(row) {
				parts = append(parts, components.Output{Batches: []components.PortBatch{{Port: emitted.Port, Batch: batch.Take(taken, nil)}}})
				taken = nil
			}
		}
		releaseUnlessRejected(batch.Record, whole.Rejects)
	}
	parts[0].Rejects, parts[0].Nulled = whole.Rejects, whole.Nulled
	return parts
}

// releaseUnlessRejected leaves to the garbage collector a record that rejects still have to read.
func releaseUnlessRejected(record arrow.Record, rejects []components.Rejects) {
	if !slices.ContainsFunc(rejects, func(r components.Rejects) bool { return r.Batch.Record == record }) {
		record.Release()
	}
}
