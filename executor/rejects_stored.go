package executor

import (
	"cmp"
	"crypto/rand"
	"slices"
	"sort"
	"strconv"
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/replay"
	"github.com/jobrun/jobrun/executor/rejectfile"
	"github.com/jobrun/jobrun/schema"
)

// appendStored appends the lines for some rows of a batch, which record has as the reject port would.
func (n *node) appendStored(lines []byte, batch components.Batch, rows []schema.RowError, record arrow.Record) []byte {
	r := n.run
	common := rejectfile.Reject{
		Component: n.Name, Time: time.Now().UTC().Truncate(time.Millisecond), Job: r.graph.Name, Run: r.id,
		Input: cmp.Or(batch.Source, n.Name), Link: batch.Link,
	}
	if r.partition != nil && r.partition.Partitions > 1 {
		common.Partition = &r.partition.number
	}
	if batch.Source == "" && n.source == nil {
		common.Input = ""
	}
	retraceable := newRoute(n).nodes[r.nodeNamed(common.Input)] || batch.Record == nil
	var asJSON arrow.Array
	for i, row := range rows {
		text := func(column int) string { return string(schema.TextsOf(record.Column(column)).At(i)) }
		reject, unit := common, batch.Unit(row.Row)
		reject.Reason, reject.Origin, reject.Data = text(1), text(2), text(3)
		switch {
		case batch.Origin != nil && retraceable && (batch.Record == nil || batch.Origin.Data(unit) != nil):
			reject.Row, reject.Rows = placeInUnit(batch, row.Row)
			if chunk, ok := batch.Origin.(*replayChunk); ok && reject.Rows == 0 { // the message's other rows have been left out
				reject.Row, reject.Rows = chunk.rejects[unit].Row, chunk.rejects[unit].Rows
			}
		case batch.Record != nil && n.takes(batch):
			if asJSON == nil {
				asJSON = asStruct(batch.Record)
			}
			reject.Form, reject.Data = rejectfile.Row, string(schema.AppendText(nil, asJSON, row.Row))
		default:
			reject.Form = rejectfile.Result
		}
		var id []byte
		if batch.Origin != nil {
			id, reject.Envelope = batch.Origin.AppendID(nil, unit), replay.EnvelopeOf(batch.Origin, unit)
		}
		if len(id) == 0 {
			id = []byte(rand.Text())
		}
		place, _ := placeInUnit(batch, row.Row)
		if unit == batch.Earlier.Unit {
			place = max(place, 1) + batch.Earlier.Rows
		}
		reject.ID = rejectfile.NewID(reject.Job, n.Name, reject.Input, reject.Link, reject.Data, string(id), strconv.Itoa(max(place, 1)))
		lines = reject.Append(lines)
	}
	return lines
}

// placeInUnit returns which of its unit's rows a row is, from 1, and how many there are. Both are zero for the only one.
func placeInUnit(batch components.Batch, row int) (place, rows int) {
	if batch.Record == nil {
		return 0, 0
	}
	first := sort.Search(row, func(i int) bool { return batch.Unit(i) >= batch.Unit(row) })
	end := sort.Search(batch.Len(), func(i int) bool { return batch.Unit(i) > batch.Unit(row) })
	if end-first == 1 {
		return 0, 0
	}
	return row - first + 1, end - first
}

// columnsOf returns those of the rows that come by a link, which is empty for from. It returns nil if there is none.
func (n *node) columnsOf(link string) *arrow.Schema {
	if i := slices.IndexFunc(n.inputs, func(e edge) bool { return e.Key == cmp.Or(link, "from") }); i >= 0 {
		return n.inputs[i].Link.Schema
	}
	return nil
}

// takes reports whether a batch has rows that came to the node, and not rows that it makes.
func (n *node) takes(batch components.Batch) bool {
	columns := n.columnsOf(batch.Link)
	return columns != nil && batch.Source != "" && batch.Source != n.Name &&
		slices.Equal(schema.Names(columns.Fields()), schema.Names(batch.Record.Schema().Fields()))
}
