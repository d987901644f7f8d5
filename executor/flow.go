package executor

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
)

const tickInterval = 200 * time.Millisecond

// flow is a part of the job whose components are linked. Its tasks have one order, which
// every step and sink follows, so the state after any task is a consistent checkpoint.
type flow struct {
	run     *run
	nodes   []*node // each after its inputs
	sources []*node // in reading order
	limit   components.Limit
	journal *journal // nil unless results must be exact after a crash
	// overlaps says that some sink commits several tasks at once.
	overlaps bool

	// slots has a token for each task in flight. That is the back-pressure, and it
	// makes chunks grow: a source reads only once it has a slot, and takes all that arrived.
	slots   chan struct{}
	settled *sequencer
	loops   sync.WaitGroup

	next atomic.Int64 // the number of the next task

	// finishing lets one goroutine at a time tell nodes that their input has ended, so that each hears it once and
	// after those that feed it. It guards node.stage, and is held while they flush. No task may wait for it.
	finishing sync.Mutex
}

func (f *flow) plan() {
	graph := f.run.graph
	f.limit = components.Limit{Rows: graph.Batch.Rows, Bytes: int(graph.Batch.Bytes), Wait: graph.Batch.Wait}
	window := 2*graph.Executors + len(f.sources)
	for _, n := range f.nodes {
		f.limit.Wait = max(f.limit.Wait, n.Traits.BatchWait)
		if n.Traits.MaxBatchRows > 0 {
			f.limit.Rows = min(f.limit.Rows, n.Traits.MaxBatchRows)
		}
		if port, ok := n.Port(components.MainPort); ok && n.source != nil {
			f.limit.Rows = min(f.limit.Rows, 1+components.MaxEmitBytes/(1+leastRowBytes(port.Schema.Fields())))
		}
		n.lanes = newLanes(n)
		if n.lanes != nil && n.lanes.unordered {
			window = max(window, unorderedCommits+graph.Executors)
		}
		f.overlaps = f.overlaps || n.lanes != nil
		if n.journaled() || n.Delivers.Guarantee == components.Replayable {
			f.journal = &journal{flow: f}
		}
	}
	// Rows that a step holds only in memory are not safe before the end, so a replay through one counts only then.
	holdsInMemory := func(n *node) bool { return n.step != nil && n.streams() && !n.journaled() }
	if f.journal != nil && f.run.replayed != nil && slices.ContainsFunc(f.nodes, holdsInMemory) {
		f.journal.sealed = true
	}
	f.slots, f.settled = make(chan struct{}, window), newSequencer(window)
	for _, n := range f.nodes {
		if n.source == nil && n.transform == nil {
			n.turn = newSequencer(window)
		}
		// Cutting an output back is safe only if all its rows can come again.
		if n.env != nil && f.journal != nil && n.streams() {
			n.env.Checkpoints = !slices.ContainsFunc(n.sources, func(s *node) bool { return s.streams() && !s.Delivers.Durable() })
		}
	}
}

// leastRowBytes returns what a row takes even if its input is empty, as its nulls do.
func leastRowBytes(fields []arrow.Field) int {
	size := 0
	for _, field := range fields {
		switch t := field.Type.(type) {
		case *arrow.StructType:
			size += leastRowBytes(t.Fields())
		case arrow.FixedWidthDataType:
			size += max(t.BitWidth()/8, 1)
		default:
			size += 4 // its offset
		}
	}
	return size
}

func (f *flow) start() {
	f.loops.Go(f.settleLoop)
	for _, n := range f.nodes {
		if n.turn != nil {
			f.loops.Go(n.turnLoop)
		}
	}
}

// read reads all sources to their end. Streams are read side by side, and the
// others one after another, so that their rows always come in the same order.
func (f *flow) read() {
	var readers, background sync.WaitGroup
	over := make(chan struct{})
	if f.ticks(clockTask) {
		f.submitTick(clockTask) // a restored step must learn that no input is idle before it sees a row
	}
	for _, n := range f.sources {
		if n.streams() {
			readers.Go(func() { f.readSource(n) })
		}
	}
	background.Go(func() { f.keepTime(over) })
	for _, n := range f.sources {
		if !n.streams() {
			f.readSource(n)
		}
	}
	for _, tables := range f.reloadGroups() {
		background.Go(func() { f.reload(tables, over) })
	}
	readers.Wait()
	close(over)
	background.Wait()
	if f.ticks(clockTask) {
		f.submitTick(clockTask) // a step that keeps its state is not flushed, and gives here what was waiting for a tick
	}
}

func (f *flow) readSource(n *node) {
	if !f.awaitTables(n) {
		return
	}
	n.source.outcome = f.readAll(n, false)
	if !n.source.cut() {
		f.markEnded(n)
		f.finishEnded()
	}
}

// readAll reads a source once, and opens it first if asked to.
func (f *flow) readAll(n *node, open bool) (end outcome) {
	err := guard(func() (err error) {
		end, err = n.source.readAll(open)
		return err
	})
	if err != nil {
		f.run.fail(named(n.Name, err))
	}
	return end
}

func (f *flow) markEnded(n *node) {
	n.source.over.Store(true)
	if (!n.streams() || n.source.drained()) && f.ticks(endedTask) {
		f.submitTick(endedTask)
	}
}

// finishEnded finishes the steps and tables whose sources have all ended.
func (f *flow) finishEnded() {
	// Tables and what they are made from cannot wait for the other sources. Whatever follows
	// a durable stream or a sink's rejects does, since its end belongs to the run's last checkpoint.
	f.finishNodes(func(other *node) bool {
		return other.sink == nil &&
			!slices.ContainsFunc(other.sources, func(s *node) bool { return !s.source.over.Load() || s.Delivers.Durable() }) &&
			!other.upstream(func(before *node) bool { return before.sink != nil }) && !other.awaitsHolder()
	})
}

// keepTime sends ticks and checkpoints through the flow until over is closed.
func (f *flow) keepTime(over <-chan struct{}) {
	ticks := f.ticks(clockTask)
	if !ticks && f.journal == nil {
		return
	}
	ticker := time.NewTicker(min(tickInterval, f.run.graph.CheckpointEvery))
	defer ticker.Stop()
	for {
		select {
		case <-over:
			return
		case <-ticker.C:
		}
		if ticks {
			f.submitTick(clockTask)
		}
		if f.journal != nil && f.journal.due() {
			f.acquireAndSubmit(&task{kind: checkpointTask})
		}
	}
}

func (f *flow) ticks(kind taskKind) bool {
	return slices.ContainsFunc(f.nodes, func(n *node) bool { return n.ticks(kind) })
}

// ticks reports whether the node gets the tick of such a task.
func (n *node) ticks(kind taskKind) bool {
	_, ok := n.Component.(components.Ticker)
	return ok && (n.step != nil || n.sink != nil) && (kind == endedTask || kind == clockTask && n.streams())
}

func (f *flow) submitTick(kind taskKind) {
	tick := &components.Tick{Now: time.Now(), Idle: map[string]time.Duration{}, Ended: map[string]bool{}}
	tick.Drained = map[string]bool{}
	for _, n := range f.sources {
		if n.source.drained() {
			tick.Drained[n.Name] = true
		}
		tick.Idle[n.Name] = n.source.idle()
		tick.Ended[n.Name] = !n.streams() && n.source.over.Load()
	}
	f.acquireAndSubmit(&task{kind: kind, tick: tick})
}

// finishNodes tells the chosen nodes that their input has ended, each after those that feed it.
func (f *flow) finishNodes(chosen func(*node) bool) {
	f.finishing.Lock()
	defer f.finishing.Unlock()
	for _, n := range f.nodes {
		if n.stage != taking || n.turn == nil && n.holder == nil || !chosen(n) {
			continue
		}
		n.stage = finished
		switch {
		case n.step != nil && !n.keepsState():
			f.snapshotBeforeFlush(n)
			f.flushPaced(n)
		case n.sink != nil:
			f.inTurn(n, n.prepare)
			f.checkAccepted(n)
			if n.loaded != nil {
				close(n.loaded)
			}
		case n.receiver != nil:
			f.finishReceiver(n)
		case n.holder != nil:
			f.release(n)
		}
	}
}

// inTurn has a node do something after all tasks so far, and waits until it has.
// What it emits goes on like the rows of any other task.
func (f *flow) inTurn(n *node, action func(*components.Output) error) {
	t := &task{kind: actionTask, actor: n, action: action, acted: make(chan struct{})}
	f.acquireAndSubmit(t)
	<-t.acted
}

// finish flushes the steps, prepares the sinks, and waits for the last task.
// Unless the input was read whole, only what lies behind a stream takes part.
func (f *flow) finish(whole bool) {
	if f.journal != nil {
		// From here on the steps empty themselves. A crash must find them full, and the sinks as they are now.
		f.acquireAndSubmit(&task{kind: sealTask})
	}
	f.drain()
	f.finishNodes(func(n *node) bool {
		if n.loadsAfter != nil {
			<-n.loadsAfter.loaded
		}
		chosen := n.streams() || whole && (!n.Traits.Replaces || f.mayReplace(n))
		if !chosen && n.loaded != nil {
			close(n.loaded)
		}
		return chosen
	})
	f.drain()
	f.settled.close()
	for _, n := range f.nodes {
		if n.turn != nil {
			n.turn.close()
		}
	}
	f.loops.Wait()
}

// drain waits until no task is in flight. Nothing else may be submitting.
func (f *flow) drain() {
	for range cap(f.slots) {
		f.slots <- struct{}{}
	}
	for range cap(f.slots) {
		<-f.slots
	}
}

// acquireAndSubmit needs no way out: after a failure, tasks pass through untouched and free their slots.
func (f *flow) acquireAndSubmit(t *task) {
	f.slots <- struct{}{}
	f.submit(t)
}

// submit gives a task its place in the order. The caller holds a slot, which passes to the task.
func (f *flow) submit(t *task) {
	t.flow, t.began, t.visits = f, time.Now(), make([]visit, len(f.nodes))
	t.unvisited.Store(int32(len(f.nodes)))
	for i, n := range f.nodes {
		t.visits[i].waiting.Store(int32(len(n.waitsFor)))
	}
	t.number = f.next.Add(1) - 1
	if t.awaited && f.run.graph.Executors > 1 {
		t.begin(0) // waking an executor would take longer than the work
	} else {
		f.run.work <- t.begin
	}
}
