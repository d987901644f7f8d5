package executor

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/components"
	arrowcodec "github.com/jobrun/jobrun/internal/codec/arrow"
	"github.com/jobrun/jobrun/internal/expr"
	"github.com/jobrun/jobrun/internal/keyed"
	"github.com/jobrun/jobrun/internal/state"
	"github.com/jobrun/jobrun/schema"
)

// A checkpoint comes early when the journal reaches this size, which bounds the work of a restart.
const maxJournalBytes = 256 << 20

// journal records a flow's progress between checkpoints: the sources' positions, the
// sinks' marks, and the input of steps. Only the flow's settle loop writes to it.
type journal struct {
	flow *flow
	file *state.Journal
	// last has each component's value as it is on disk.
	last map[string][]byte
	// ticks wait for the next record, since alone they are not worth a write.
	ticks  []state.Event
	sealed bool

	// backlog is the size of what a checkpoint would fold in.
	backlog        atomic.Int64
	lastCheckpoint time.Time // owned by the flow's clock
}

// due reports whether it is time for a checkpoint, and if so takes it that one follows.
func (j *journal) due() bool {
	backlog := j.backlog.Load()
	// A partition's flows share one log, whose start an idle journal would keep for ever.
	r := j.flow.run
	idle := backlog == 0 && (r.partition == nil || len(r.flows) == 1)
	if idle || backlog < maxJournalBytes && time.Since(j.lastCheckpoint) < r.graph.CheckpointEvery {
		return false
	}
	j.backlog.Store(0)
	j.lastCheckpoint = time.Now()
	return true
}

// record notes, in a node's turn, what the task changed there.
func (t *task) record(n *node, ticked bool) (err error) {
	v := &t.visits[n.index]
	saver, saves := n.Component.(components.Saver)
	switch {
	case n.sink != nil && saves && n.env.Checkpoints && (ticked || v.sent.Rows > 0):
		v.saved, err = saver.Save()
		v.didSave = true
	case n.journaled() && ticked:
		event := state.Event{Step: n.Name}
		event.Tick, err = json.Marshal(t.tick)
		v.events = append(v.events, event)
	case n.journaled() && t.kind == checkpointTask:
		v.snapshot, err = n.takeSnapshot()
	}
	return err
}

// add puts the changes of consecutive tasks on disk.
func (j *journal) add(tasks []*task, rejects []byte) error {
	record := state.Record{Saved: map[string][]byte{}, Events: j.ticks, Emitted: map[string]int64{}, Rejects: rejects}
	onlyTicks := true
	for _, t := range tasks {
		for i, n := range j.flow.nodes {
			v := &t.visits[i]
			record.Events = append(record.Events, v.events...)
			onlyTicks = onlyTicks && (len(v.events) == 0 || t.tick != nil && v.emitted == 0)
			if len(v.events) > 0 {
				record.Emitted[n.Name] += v.emitted
			}
			if v.didSave {
				record.Saved[n.Name] = v.saved
			}
		}
	}
	for _, n := range j.flow.sources {
		saver, ok := n.Component.(components.Saver)
		if ok && n.env.Checkpoints && slices.ContainsFunc(tasks, func(t *task) bool { return t.source == n }) {
			var err error
			record.Saved[n.Name], err = saver.Save()
			if err != nil {
				return named(n.Name, err)
			}
		}
	}
	for name, value := range record.Saved {
		if bytes.Equal(value, j.last[name]) {
			delete(record.Saved, name)
		} else {
			j.last[name] = bytes.Clone(value)
		}
	}
	record.Replayed = replayedLengths(j.flow.sources, func(n *node) bool {
		return n.streams() && slices.ContainsFunc(tasks, func(t *task) bool { return t.source == n })
	})
	if onlyTicks && len(record.Saved)+len(record.Replayed)+len(rejects) == 0 {
		const idleTicks = 3000 // ten minutes of them
		j.ticks = record.Events
		if len(j.ticks) > idleTicks {
			j.backlog.Add(1)
		}
	} else if err := j.write(record); err != nil {
		return err
	}
	last := tasks[len(tasks)-1]
	j.sealed = last.kind == sealTask
	if last.kind == checkpointTask {
		j.ticks = nil
		return j.flow.run.checkpoints.fold(j, last)
	}
	return nil
}

func (j *journal) write(record state.Record) error {
	size, err := j.file.Append(record)
	if err != nil {
		return err
	}
	j.ticks = nil
	j.backlog.Add(int64(size))
	if err := j.flow.run.storeRejects(record.Rejects); err != nil {
		return err
	}
	for _, n := range j.flow.nodes {
		committer, ok := n.Component.(components.Committer)
		if saved, changed := record.Saved[n.Name]; ok && changed && n.sink != nil {
			if err := (&backoff{node: n}).retry(n.run.ctx, func() error { return committer.Committed(saved) }); err != nil {
				return named(n.Name, err)
			}
		}
	}
	return nil
}

// pin fixes the time that a step's expressions see for a batch, and journals both if the step must outlast a crash.
func (t *task) pin(n *node, batch components.Batch) (components.Batch, error) {
	pinned := &expr.Pinned{Record: batch.Record, Moment: expr.Moment{Arrived: t.began, Now: time.Now(), RunTime: n.run.job.start}}
	if n.journaled() {
		event, err := batchEvent(n, batch)
		if err != nil {
			return batch, err
		}
		pinned.Seed = rand.Uint64() | 1
		event.Moment = state.Moment(pinned.Moment)
		t.visits[n.index].events = append(t.visits[n.index].events, event)
	}
	return batch.With(pinned), nil
}

// rejectedRows returns those of a batch that a step's Stage has rejected.
func rejectedRows(batch components.Batch, out *components.Output) (rows []int) {
	for _, rejects := range out.Rejects {
		if rejects.Batch.Len() == batch.Len() { // and not what was left of it
			for _, failure := range rejects.Rows {
				rows = append(rows, failure.Row)
			}
		}
	}
	return slices.Compact(rows)
}

// batchEvent stores a step's input without the columns that are all null, as unused ones are.
func batchEvent(n *node, batch components.Batch) (state.Event, error) {
	var fields []arrow.Field
	var columns []arrow.Array
	for i, column := range batch.Record.Columns() {
		if i == 0 || column.NullN() < column.Len() {
			fields, columns = append(fields, schema.Column(batch.Record.ColumnName(i), column.DataType())), append(columns, column)
		}
	}
	record := array.NewRecord(schema.Of(fields...), columns, int64(batch.Len()))
	defer record.Release()
	var rows bytes.Buffer
	writer := arrowcodec.NewWriter(&rows, record.Schema())
	err := writer.Write(record)
	if err == nil {
		err = writer.Close()
	}
	event := state.Event{Step: n.Name, Source: batch.Source, Link: batch.Link, Rows: rows.Bytes()}
	if partitions := keyed.PartitionsOf(batch.Origin, batch.Units); partitions != nil && err == nil {
		event.Partitions, err = json.Marshal(partitions)
	}
	return event, err
}
