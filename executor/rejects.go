package executor

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/replay"
	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/schema"
)

// shareSample is how many rows a stream must have read before its share of rejects counts.
const shareSample = 1000

// reject turns bad rows into rows of the node's reject port.
func (t *task) reject(n *node, rejects components.Rejects) {
	for _, row := range rejects.Rows {
		if fatal, ok := errors.AsType[codec.Fatal](row.Err); ok {
			t.spoiled.Store(true)
			n.run.fail(named(n.Name, fatal))
			return
		}
	}
	batch, rows := rejects.Batch, sortedOnce(rejects.Rows)
	built := schema.NewRecordBuilder(components.RejectSchema, len(rows))
	component, reason, origin, data := built.Columns[0], built.Columns[1], built.Columns[2], built.Columns[3]
	units := make([]int32, len(rows))
	var asJSON arrow.Array
	var place, why string
	for i, row := range rows {
		unit := batch.Unit(row.Row)
		units[i], place, why = int32(unit), n.Name, n.run.graph.Secrets.Mask(row.Err.Error())
		var input []byte
		if batch.Origin != nil {
			place, input = batch.Origin.Place(unit), batch.Origin.Data(unit)
		}
		n.reasons.count(place, why)
		component.AppendString(n.Declared())
		reason.AppendString(strings.ToValidUTF8(why, "\uFFFD"))
		origin.AppendString(strings.ToValidUTF8(place, "\uFFFD"))
		if input == nil && batch.Record != nil {
			if asJSON == nil {
				asJSON = asStruct(batch.Record)
			}
			data.Data = schema.AppendText(data.Data, asJSON, row.Row)
		} else {
			data.Data = replay.AppendText(data.Data, input)
		}
		data.EndText()
	}
	n.rejected.Add(int64(len(rows)))
	n.lastReject.Store(new(place + ": " + why))
	if n.source != nil {
		n.rowsIn.Add(int64(len(rows)))
	}
	v, record := &t.visits[n.index], built.Finish()
	if chunk, ok := batch.Origin.(*replayChunk); ok && t.keepStored(chunk, n, units, record) {
		record.Release()
		return
	}
	if !n.Reads(components.RejectPort) {
		v.unread = append(v.unread, record)
		if t.storesRejects(n) {
			v.toStore = n.appendStored(v.toStore, batch, rows, record)
		}
		return
	}
	result := components.Batch{Record: record, Origin: batch.Origin, Units: units, Source: cmp.Or(batch.Source, n.Name)}
	if result.Origin == nil {
		result.Origin, result.Units = &madeOrigin{node: n, first: -1}, nil
	}
	v.batches = append(v.batches, components.PortBatch{Port: components.RejectPort, Batch: result})
}

// sortedOnce orders the rows, and keeps the first reason for each.
func sortedOnce(rows []schema.RowError) []schema.RowError {
	rows = slices.Clone(rows)
	slices.SortStableFunc(rows, func(a, b schema.RowError) int { return a.Row - b.Row })
	return slices.CompactFunc(rows, func(a, b schema.RowError) bool { return a.Row == b.Row })
}

// uniteRejects joins the rejects of one batch, since a retry may name a row again.
func uniteRejects(all []components.Rejects) []components.Rejects {
	var united []components.Rejects
	for _, rejects := range all {
		i := slices.IndexFunc(united, func(u components.Rejects) bool {
			return u.Batch.Record != nil && u.Batch.Record == rejects.Batch.Record
		})
		if i < 0 {
			united = append(united, components.Rejects{Batch: rejects.Batch})
			i = len(united) - 1
		}
		united[i].Rows = append(united[i].Rows, rejects.Rows...)
	}
	for i := range united {
		united[i].Rows = sortedOnce(united[i].Rows)
	}
	return united
}

func wholeBatch(batch components.Batch, reason string) components.Rejects {
	rejects, err := components.Rejects{Batch: batch, Rows: make([]schema.RowError, batch.Len())}, errors.New(reason)
	for row := range rejects.Rows {
		rejects.Rows[row] = schema.RowError{Row: row, Err: err}
	}
	return rejects
}

// asStruct copies a record into one column, whose text is each row as JSON.
func asStruct(record arrow.Record) arrow.Array {
	rows := array.RecordToStructArray(record)
	defer rows.Release()
	all := make([]int32, rows.Len())
	for row := range all {
		all[row] = int32(row)
	}
	return schema.Take(rows, all)
}

// storesRejects is false for a file or table, which can be mended and read again. A broker's message would block those behind it.
func (t *task) storesRejects(n *node) bool {
	return n.streams() && (t.source == nil || t.source.streams() || n.journaled())
}

// setAside appends the task's unread rejects to lines, or fails the run if they cannot wait for a remedy.
func (t *task) setAside(lines []byte) ([]byte, error) {
	for i, n := range t.flow.nodes {
		for _, record := range t.visits[i].unread {
			reason := schema.TextsOf(record.Column(1)).At(0)
			origin := schema.TextsOf(record.Column(2)).At(0)
			if !t.storesRejects(n) {
				return lines, fmt.Errorf("%s: %s: %s (to set bad rows aside and go on, link an output to %s.reject)", n.Name, origin, reason, n.Declared())
			}
			n.log.Warn("rejects were stored", "count", record.NumRows(), "origin", string(origin), "reason", string(reason), "file", n.run.folder.RejectsPath())
		}
		lines = append(lines, t.visits[i].toStore...)
	}
	return lines, nil
}

func (r *run) storeRejects(lines []byte) error {
	if len(lines) == 0 {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.folder.AppendRejects(lines); err != nil {
		return fmt.Errorf("cannot store rejects, so their messages stay unacknowledged: %w", err)
	}
	r.storedRejects.Add(int64(bytes.Count(lines, []byte("\n"))))
	return nil
}

// checkMaxRejects applies max_rejects. Before the end, a share counts only for a stream.
func (r *run) checkMaxRejects(atEnd bool) error {
	limit := r.graph.MaxRejects
	if limit == nil {
		return nil
	}
	var rejected, read int64
	var last string
	streams := false
	for _, n := range r.nodes {
		rejected += n.rejected.Load()
		if n.source != nil {
			read, streams = read+n.rowsIn.Load(), streams || n.streams()
		}
		if reason := n.lastReject.Load(); reason != nil {
			last = n.Name + ": " + *reason
		}
	}
	switch {
	case !limit.IsShare && rejected > limit.Count:
		return fmt.Errorf("%d rows were rejected, which is above max_rejects (%d); one was %s", rejected, limit.Count, last)
	case limit.IsShare && (atEnd || streams && read >= shareSample) && float64(rejected)*100 > limit.Percent*float64(read):
		return fmt.Errorf("%d of %d rows were rejected, which is above max_rejects (%g%%); one was %s", rejected, read, limit.Percent, last)
	}
	return nil
}

// madeOrigin describes rows that a component made itself, such as the totals of an aggregate.
type madeOrigin struct {
	node *node
	// first numbers the rows of a step. It is -1 elsewhere, where they are made in no fixed order.
	first  int64
	record arrow.Record
}

func (n *node) newOrigin(record arrow.Record) *madeOrigin {
	if n.step == nil {
		return &madeOrigin{node: n, first: -1}
	}
	return &madeOrigin{node: n, first: n.emitted.Add(record.NumRows()) - record.NumRows(), record: record}
}

func (o *madeOrigin) Place(unit int) string {
	if o.first < 0 {
		return "the output of " + o.node.Name
	}
	return fmt.Sprintf("row %d of %s", o.first+int64(unit)+1, o.node.Name)
}

func (o *madeOrigin) Data(int) []byte { return nil }

// AppendID adds a checksum of the row, so that a run that makes other rows after a crash is not taken for a repeat.
func (o *madeOrigin) AppendID(dst []byte, unit int) []byte {
	if o.first < 0 {
		return dst
	}
	dst = strconv.AppendInt(dst, o.first+int64(unit), 36)
	return schema.AppendChecksum(append(dst, '-'), o.record, unit)
}
