package executor

import (
	"hash/crc32"
	"iter"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/schema"
)

const (
	// unorderedCommits is how many commits of one sink overlap under `order: any`.
	unorderedCommits = 8
	// keyedLanes is how many overlap when order is kept by key.
	keyedLanes = 4
	// everyLane marks a piece whose keys are unknown. It waits for all lanes, and they for it.
	everyLane = -1
)

// lanes lets a sink's commits overlap: all of them, or those of rows with different keys.
type lanes struct {
	node      *node
	unordered bool
	queues    []chan func()
	running   sync.WaitGroup // pieces
}

func newLanes(n *node) *lanes {
	if _, saves := n.Component.(components.Saver); n.sink == nil || !n.Traits.Concurrent || saves {
		return nil
	}
	keyed := slices.ContainsFunc(n.sources, func(s *node) bool { return s.Delivers.OrderKey != nil })
	if !keyed && n.run.graph.Order.Mode != "any" {
		return nil
	}
	return &lanes{node: n, unordered: !keyed}
}

// start runs the lanes until the result is called.
func (l *lanes) start() (stop func()) {
	queues, workers := keyedLanes, 1
	if l.unordered {
		queues, workers = 1, unorderedCommits
	}
	var loops sync.WaitGroup
	for range queues {
		queue := make(chan func(), cap(l.node.flow.slots))
		l.queues = append(l.queues, queue)
		for range workers {
			loops.Go(func() {
				for commit := range queue {
					commit()
				}
			})
		}
	}
	return func() {
		for _, queue := range l.queues {
			close(queue)
		}
		loops.Wait()
	}
}

// dispatch hands a task's pieces to their lanes. It returns false if the task must take an
// ordinary turn instead, and has then waited for the lanes if that is needed.
func (l *lanes) dispatch(t *task) bool {
	n := l.node
	pieces := t.visits[n.index].pieces
	acts := t.actor == n || n.ticks(t.kind)
	if acts || t.visits[n.index].unfinished() || slices.ContainsFunc(pieces, func(p *piece) bool { return p.lane == everyLane }) {
		l.running.Wait()
		return false
	}
	var left atomic.Int32
	left.Store(int32(len(pieces)))
	for _, p := range pieces {
		l.running.Add(1)
		l.queues[p.lane] <- func() {
			defer l.running.Done()
			p.commit()
			if left.Add(-1) == 0 {
				for _, done := range pieces {
					done.collect()
				}
				t.leaveTurn(n)
			}
		}
	}
	return len(pieces) > 0
}

// split yields the part of a batch that belongs to each lane.
func (l *lanes) split(t *task, batch components.Batch) iter.Seq2[int, components.Batch] {
	return func(yield func(int, components.Batch) bool) {
		switch {
		case l == nil || l.unordered:
			yield(0, batch)
			return
		case t.keys == nil || t.keys.origin != batch.Origin:
			yield(everyLane, batch)
			return
		}
		var rows [keyedLanes][]int32
		for row := range batch.Len() {
			lane := t.keys.byUnit[int32(batch.Unit(row))]
			rows[lane] = append(rows[lane], int32(row))
		}
		for lane, chosen := range rows {
			if len(chosen) > 0 && !yield(lane, batch.Take(chosen, nil)) {
				return
			}
		}
	}
}

// keyLanes holds the lane of each unit of a chunk.
type keyLanes struct {
	origin components.Origin
	byUnit map[int32]uint8
}

// newKeyLanes returns nil if the source has no key, or if one unit has rows for several lanes.
func newKeyLanes(source *node, emitted []components.PortBatch) *keyLanes {
	main := slices.IndexFunc(emitted, func(b components.PortBatch) bool { return b.Port == components.MainPort })
	if source.Delivers.OrderKey == nil || main < 0 {
		return nil
	}
	batch := emitted[main].Batch
	if slices.ContainsFunc(emitted[main+1:], func(b components.PortBatch) bool { return b.Port == components.MainPort }) {
		return nil
	}
	keys, _ := source.Delivers.OrderKey.Eval(batch.Record) // a key that fails is null, and nulls share a lane
	result := &keyLanes{origin: batch.Origin, byUnit: make(map[int32]uint8, batch.Len())}
	var text []byte
	for row := range batch.Len() {
		text = schema.AppendText(text[:0], keys, row)
		unit, lane := int32(batch.Unit(row)), uint8(crc32.ChecksumIEEE(text)%keyedLanes)
		if before, seen := result.byUnit[unit]; seen && before != lane {
			return nil
		}
		result.byUnit[unit] = lane
	}
	return result
}
