package executor

import (
	"cmp"
	"slices"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/executor/jobfile"
	"github.com/jobrun/jobrun/schema"
)

// gather returns the batches that the task has for a node. Rows of one chunk that
// took different routes are put back in source order, whatever the size of the chunk.
func (t *task) gather(n *node) []components.Batch {
	batches := t.arrivals(n)
	if len(batches) < 2 {
		return batches
	}
	var gathered []components.Batch
	for len(batches) > 0 {
		var related, others []components.Batch
		for _, batch := range batches {
			if batch.Origin == batches[0].Origin && batch.Link == batches[0].Link {
				related = append(related, batch)
			} else {
				others = append(others, batch)
			}
		}
		if !inOrder(related) {
			related = []components.Batch{interleave(related)}
			t.visits[n.index].owned = append(t.visits[n.index].owned, related[0].Record)
		}
		gathered, batches = append(gathered, related...), others
	}
	return gathered
}

// arrivals returns the rows that can go on at a node in this round, input by input, and holds back the others.
func (t *task) arrivals(n *node) []components.Batch {
	v := &t.visits[n.index]
	waiting := v.held
	for i, input := range n.inputs {
		from := &t.visits[input.from.index]
		for _, emitted := range from.batches {
			if emitted.Port != input.Port || from.round != t.round {
				continue
			}
			if chunk, ok := emitted.Batch.Origin.(*replayChunk); ok {
				emitted.Batch = t.divert(chunk.route, input, n, emitted.Batch)
			}
			if emitted.Batch.Len() == 0 {
				continue
			}
			emitted.Batch.Link = ""
			if input.Kind != jobfile.Rows {
				emitted.Batch.Link = input.Key
			}
			if input.Order != nil {
				emitted.Batch.Record = reorder(emitted.Batch.Record, input.Order)
				v.owned = append(v.owned, emitted.Batch.Record)
			}
			waiting = append(waiting, heldBatch{Batch: emitted.Batch, input: i})
		}
	}
	slices.SortStableFunc(waiting, func(a, b heldBatch) int { return a.input - b.input })
	v.held = nil
	batches := t.injected(n)
	for _, held := range waiting {
		end := t.passable(n, held)
		switch {
		case end-held.from == held.Len():
			batches = append(batches, held.Batch)
		case end > held.from:
			part := held.Slice(held.from, end)
			v.owned = append(v.owned, part.Record)
			batches = append(batches, part)
		}
		if end < held.Len() {
			held.from = end
			v.held = append(v.held, held)
		}
	}
	return batches
}

func reorder(record arrow.Record, order []int) arrow.Record {
	fields, columns := make([]arrow.Field, len(order)), make([]arrow.Array, len(order))
	for i, from := range order {
		fields[i], columns[i] = record.Schema().Field(from), record.Column(from)
	}
	return array.NewRecord(schema.Of(fields...), columns, record.NumRows())
}

func inOrder(batches []components.Batch) bool {
	for i, batch := range batches[1:] {
		if batches[i].Unit(batches[i].Len()-1) >= batch.Unit(0) {
			return false
		}
	}
	return true
}

func interleave(batches []components.Batch) components.Batch {
	records := make([]arrow.Record, len(batches))
	var units, rows []int32
	for i, batch := range batches {
		records[i] = batch.Record
		for row := range batch.Len() {
			units, rows = append(units, int32(batch.Unit(row))), append(rows, int32(len(rows)))
		}
	}
	slices.SortStableFunc(rows, func(a, b int32) int { return cmp.Compare(units[a], units[b]) })
	joined := batches[0].With(schema.Concat(records))
	joined.Units = units
	return joined.Take(rows, nil)
}
