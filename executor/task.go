package executor

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/executor/jobfile"
	"github.com/jobrun/jobrun/internal/state"
	"github.com/jobrun/jobrun/schema"
)

// taskKind says what a task is for.
type taskKind int

const (
	chunkTask      taskKind = iota // carries a source's chunk
	clockTask                      // tells the Tickers behind a stream the time
	endedTask                      // tells all Tickers that a source has ended
	actionTask                     // has one node flush or prepare
	checkpointTask                 // takes the steps' snapshots, which then replace the journal
	sealTask                       // is the last that the journal records
)

// task is one unit of work. It visits every node of its flow, with or without rows,
// so each step and sink knows whose turn it is.
type task struct {
	kind   taskKind
	flow   *flow
	number int64
	began  time.Time

	// A chunkTask has these. Awaited says that the source reads no further until the task is settled.
	source  *node
	chunk   components.Chunk
	keys    *keyLanes
	awaited bool

	// A clockTask or endedTask has this.
	tick *components.Tick

	// An actionTask has these. The actor runs action in its turn, and then closes acted.
	// An actor that takes no turns runs it on the executor. Settled, if set, is closed when the task is.
	actor          *node
	action         func(*components.Output) error
	acted, settled chan struct{}

	visits    []visit
	unvisited atomic.Int32
	// round counts the times that the task has gone round again, and resumed is the transform or step that goes on in this one.
	round   int
	resumed *node
	// spoiled says that some part failed or was skipped, so the task must not be acknowledged.
	spoiled atomic.Bool
}

// visit is what a task holds for one node. One goroutine works on it at a time.
type visit struct {
	waiting atomic.Int32 // inputs that have not been visited
	// executor is the one whose pools the node's deliveries use.
	executor int

	// round is the last in which the node was visited. See rounds.go for the fields up to sent.
	round    int
	held     []heldBatch
	queue    []components.Batch // in order, and not yet staged
	rest     *components.Rest
	frontier frontier
	sent     unitCount

	merges []stagedBatch
	inputs []components.Batch // of a receiver
	pieces []*piece

	batches []components.PortBatch
	// owned are released when the round ends. Origins may read those in made until the task is settled.
	owned, made []arrow.Record
	// unread are rejects that no component takes.
	unread []arrow.Record
	// toStore has them as lines for the state folder.
	toStore []byte

	// What the visit adds to the journal or checkpoint.
	events   []state.Event
	emitted  int64
	saved    []byte
	didSave  bool
	snapshot *state.Snapshot
}

// stagedBatch is a step's input that waits for its turn.
type stagedBatch struct {
	batch components.Batch
	merge components.Merge
}

// do runs one call of a component. After a failure of the run it runs nothing.
func (t *task) do(n *node, clock *stopwatch, call func() error) {
	if n.run.ctx.Err() != nil {
		t.spoiled.Store(true)
		return
	}
	defer clock.start().stop()
	if err := guard(call); err != nil {
		t.spoiled.Store(true)
		n.run.fail(named(n.Name, err))
	}
}

// begin decodes the chunk, and carries the task as far as it can go without waiting for a turn.
func (t *task) begin(executor int) {
	if n := t.source; n != nil {
		t.do(n, &n.busy, func() error {
			err := t.call(n, t.chunk.Decode)
			t.keys = newKeyLanes(n, t.visits[n.index].batches)
			return err
		})
	}
	for _, n := range t.flow.sources {
		t.leave(n, executor)
	}
}

// leave moves on to each reader whose other inputs are done too.
func (t *task) leave(n *node, executor int) {
	for _, reader := range n.next {
		if t.visits[reader.index].waiting.Add(-1) == 0 {
			t.enter(reader, executor)
		}
	}
	if t.unvisited.Add(-1) == 0 {
		t.endRound()
	}
}

// enter does the part of a node's work that needs no turn.
func (t *task) enter(n *node, executor int) {
	v := &t.visits[n.index]
	v.executor, v.round = executor, t.round
	t.do(n, &n.busy, func() error {
		for _, batch := range t.gather(n) {
			if chunk, ok := batch.Origin.(*replayChunk); ok && !t.admit(chunk, n, &batch) {
				continue
			}
			n.rowsIn.Add(int64(batch.Len()))
			if !n.Traits.Coded {
				batch.Record = schema.PlainRecord(batch.Record)
			}
			v.queue = append(v.queue, batch)
		}
		if t.actor == n && n.turn == nil && t.round == 0 {
			return t.call(n, t.action)
		}
		return t.work(n)
	})
	t.advance(n)
	if n.turn == nil {
		t.leave(n, executor)
	} else {
		n.turn.add(t)
	}
}

func (t *task) stage(n *node, batch components.Batch) error {
	v := &t.visits[n.index]
	switch {
	case n.transform != nil:
		return t.apply(n, batch)
	case n.sink != nil:
		return t.stageDeliveries(n, batch)
	case n.receiver != nil:
		if n.inputs[0].Kind != jobfile.Control || !n.run.job.options.Preview {
			v.inputs = append(v.inputs, batch)
		}
		return nil
	}
	batch, err := t.pin(n, batch)
	if err != nil {
		return err
	}
	return t.call(n, func(out *components.Output) error {
		merge, err := n.step.Stage(batch, out)
		if n.journaled() {
			v.events[len(v.events)-1].Rejected = rejectedRows(batch, out)
		}
		if merge != nil {
			v.merges = append(v.merges, stagedBatch{batch, merge})
		}
		return err
	})
}

// apply runs a transform, however many attempts that takes. Only the output of the last counts.
func (t *task) apply(n *node, batch components.Batch) error {
	if n.holder != nil {
		if held, err := n.holder.Hold(t.number, batch); held || err != nil {
			return err
		}
	}
	var out components.Output
	err := (&backoff{node: n}).retry(n.run.ctx, func() error {
		for _, emitted := range out.Batches {
			emitted.Batch.Record.Release()
		}
		out = components.Output{}
		return n.transform.Apply(n.run.ctx, batch, &out)
	})
	t.collect(n, &out)
	return err
}

// turnLoop does the part of a node's work that must follow source order.
func (n *node) turnLoop() {
	if n.lanes != nil {
		defer n.lanes.start()()
	}
	for t := n.turn.take(true); t != nil; t = n.turn.take(true) {
		if n.lanes != nil && n.lanes.dispatch(t) {
			continue
		}
		for _, p := range t.visits[n.index].pieces {
			p.commit()
			p.collect()
		}
		t.do(n, &n.serial, func() error { return t.takeTurn(n) })
		if t.visits[n.index].rest != nil {
			t.advance(n)
		}
		if t.actor == n {
			close(t.acted)
		}
		if t.visits[n.index].unfinished() {
			n.turn.again()
		}
		t.leaveTurn(n)
	}
}

func (t *task) takeTurn(n *node) error {
	v := &t.visits[n.index]
	for _, batch := range v.inputs {
		if err := n.receiver.Receive(n.run.ctx, batch); err != nil {
			return err
		}
	}
	for ; v.rest == nil && len(v.merges) > 0; v.merges = v.merges[1:] {
		if err := t.call(n, v.merges[0].merge); err != nil {
			return err
		}
	}
	if v.rest != nil || v.unfinished() {
		return nil
	}
	if t.actor == n {
		return t.call(n, t.action)
	}
	ticked := n.ticks(t.kind)
	if ticked {
		if err := t.call(n, func(out *components.Output) error { return n.Component.(components.Ticker).Tick(*t.tick, out) }); err != nil {
			return err
		}
	}
	return t.record(n, ticked)
}

// leaveTurn hands new rows back to the executors, so that the next task's turn need not wait for them.
func (t *task) leaveTurn(n *node) {
	if v := &t.visits[n.index]; len(v.batches) > 0 {
		n.run.work <- func(executor int) { t.leave(n, executor) }
	} else {
		t.leave(n, v.executor)
	}
}

// call runs a method of a component and takes in its output, also if it fails, since that must be released.
func (t *task) call(n *node, method func(*components.Output) error) error {
	var out components.Output
	err := method(&out)
	t.collect(n, &out)
	return err
}

// collect counts an output and puts it on the node's ports.
func (t *task) collect(n *node, out *components.Output) {
	v := &t.visits[n.index]
	n.nulled.Add(int64(out.Nulled))
	if out.Filtered > 0 { // they count as if the filter had had them
		n.rowsIn.Add(int64(out.Filtered))
		n.rowsOut.Add(int64(out.Filtered))
		filter := slices.IndexFunc(n.readers, func(reader *node) bool { return reader.Node == n.Filter })
		n.readers[filter].rowsIn.Add(int64(out.Filtered))
	}
	if out.Rest != nil {
		v.rest = out.Rest
	}
	_, hasMain := n.Port(components.MainPort)
	for _, emitted := range out.Batches {
		batch := emitted.Batch
		v.owned, v.emitted = append(v.owned, batch.Record), v.emitted+int64(batch.Len())
		if batch.Len() == 0 {
			continue
		}
		if batch.Origin == nil {
			batch.Origin, batch.Units = n.newOrigin(batch.Record), nil
		}
		if n.step != nil && batch.Source == "" {
			v.made = append(v.made, batch.Same().Record)
		}
		if batch.Source == "" {
			batch.Source = n.Name
		}
		if emitted.Port == components.MainPort || !hasMain {
			n.rowsOut.Add(int64(batch.Len()))
			if n.source != nil {
				n.rowsIn.Add(int64(batch.Len()))
			}
		}
		if port, _ := n.Port(emitted.Port); port.Unread == components.UnreadIsReject && !n.Reads(port.Name) {
			out.Rejects = append(out.Rejects, wholeBatch(batch, cmp.Or(port.Reason, port.Name)))
		} else {
			v.batches = append(v.batches, components.PortBatch{Port: emitted.Port, Batch: batch})
		}
	}
	for _, rejects := range out.Rejects {
		t.reject(n, rejects)
	}
}

func (t *task) release() {
	for i := range t.visits {
		for _, record := range slices.Concat(t.visits[i].owned, t.visits[i].made) {
			record.Release()
		}
	}
	if t.settled != nil {
		close(t.settled)
	}
}
