package executor

import (
	"slices"
	"sort"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/util"

	"github.com/jobrun/jobrun/components"
)

// A transform or step can make far more than it is given. It then emits a part and leaves a
// components.Rest, and the task passes the nodes behind it in several rounds, each of which
// is freed before the next. Steps and sinks keep their turn for the task until its last round.

// frontier has, for each origin, the lowest unit of which a node may still emit rows in a later round.
type frontier map[components.Origin]int

func (f *frontier) add(origin components.Origin, unit int) {
	if *f == nil {
		*f = frontier{}
	}
	if known, ok := (*f)[origin]; !ok || unit < known {
		(*f)[origin] = unit
	}
}

// heldBatch is input that waits for the earlier rows of another route.
type heldBatch struct {
	components.Batch
	input int // its index in the node's inputs
	from  int // the first row that has not gone on
}

// unfinished reports whether the node will be visited in another round.
func (v *visit) unfinished() bool { return v.frontier != nil }

// work stages the batches that wait at a node, until a transform has made enough for one round.
func (t *task) work(n *node) error {
	v := &t.visits[n.index]
	if rest := v.rest; rest != nil && t.resumed == n {
		v.rest, v.made = nil, nil // what a step has made is left to the garbage collector, since origins may still read it
		if err := t.call(n, rest.Emit); err != nil {
			return err
		}
	}
	var made int64
	for v.rest == nil && len(v.queue) > 0 {
		batch := v.queue[0]
		if made > components.MaxEmitBytes {
			v.rest = &components.Rest{Batch: batch, Emit: func(*components.Output) error { return nil }}
			break
		}
		v.queue = v.queue[1:]
		emitted := len(v.owned)
		if err := t.stage(n, batch); err != nil {
			return err
		}
		if n.transform != nil && len(v.queue) > 0 {
			for _, record := range v.owned[emitted:] {
				made += util.TotalRecordSize(record)
			}
		}
	}
	return nil
}

// advance sets a node's frontier once it has done its work for the round.
func (t *task) advance(n *node) {
	v := &t.visits[n.index]
	v.frontier = nil
	if t.spoiled.Load() {
		v.rest, v.queue = nil, nil
	}
	if v.rest != nil {
		v.frontier.add(v.rest.Batch.Origin, v.rest.Unit())
	}
	for _, batch := range v.queue {
		v.frontier.add(batch.Origin, batch.Unit(0))
	}
	for _, before := range n.waitsFor {
		for origin, unit := range t.visits[before.index].frontier {
			v.frontier.add(origin, unit)
		}
	}
}

// passable returns the end of the rows that no other input of the node can still come before.
// Within one unit, rows go in the order of the inputs.
func (t *task) passable(n *node, held heldBatch) int {
	end := held.Len()
	for i, other := range n.inputs {
		limit, waits := t.visits[other.from.index].frontier[held.Origin]
		if !waits || i == held.input || other.Key != n.inputs[held.input].Key {
			continue
		}
		if i > held.input {
			limit++
		}
		end = sort.Search(end, func(row int) bool { return held.Unit(row) >= limit })
	}
	return max(end, held.from)
}

// endRound settles the task, or starts its next round.
func (t *task) endRound() {
	t.resumed = t.furthestBehind()
	if t.resumed == nil {
		t.flow.settled.add(t)
		return
	}
	t.round++
	var again, starts []*node
	var spent []arrow.Record
	for i, n := range t.flow.nodes {
		v := &t.visits[i]
		if !v.unfinished() {
			continue
		}
		again = append(again, n)
		spent = append(spent, v.owned...)
		v.carryOver()
		for _, before := range n.waitsFor {
			if t.visits[before.index].unfinished() {
				v.waiting.Add(1)
			}
		}
		if v.waiting.Load() == 0 {
			starts = append(starts, n)
		}
	}
	for _, record := range spent {
		record.Release()
	}
	t.unvisited.Store(int32(len(again)))
	t.flow.run.work <- func(executor int) {
		for _, n := range starts {
			t.enter(n, executor)
		}
	}
}

// furthestBehind returns the transform that goes on in the next round, or nil. It is never one
// that feeds another with a rest, nor one that is ahead of another, or rows would pile up.
func (t *task) furthestBehind() *node {
	var chosen *node
	var least *components.Rest
	for i, n := range slices.Backward(t.flow.nodes) {
		rest := t.visits[i].rest
		if rest != nil && (least == nil || rest.Batch.Origin == least.Batch.Origin && rest.Unit() < least.Unit()) {
			chosen, least = n, rest
		}
	}
	return chosen
}

// carryOver forgets the round that has ended, and retains the input that the visit still needs.
func (v *visit) carryOver() {
	v.owned, v.batches, v.inputs, v.pieces = nil, nil, nil, nil
	keep := func(batch components.Batch) { v.owned = append(v.owned, batch.Same().Record) }
	if v.rest != nil {
		keep(v.rest.Batch)
	}
	for _, batch := range v.queue {
		keep(batch)
	}
	for _, staged := range v.merges {
		keep(staged.batch)
	}
	for _, held := range v.held {
		keep(held.Batch)
	}
}

// unitCount counts the rows of the last unit that a sink was given, so that their ids go on in its next batch.
type unitCount struct {
	origin components.Origin
	components.UnitRows
}

func (c *unitCount) follow(batch *components.Batch) {
	if batch.Origin != c.origin {
		*c = unitCount{origin: batch.Origin}
	}
	batch.Earlier = c.UnitRows
	last := batch.Unit(batch.Len() - 1)
	if last != c.Unit {
		c.UnitRows = components.UnitRows{Unit: last}
	}
	c.Rows += batch.Len() - sort.Search(batch.Len(), func(row int) bool { return batch.Unit(row) >= last })
}
