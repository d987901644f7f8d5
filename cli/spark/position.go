package spark

import (
	"context"
	"encoding/binary"
	"slices"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/distribute"
	"github.com/jobrun/jobrun/executor/jobfile"
	"github.com/jobrun/jobrun/internal/keyed"
	"github.com/jobrun/jobrun/schema"
)

// A position is a string of bytes that sorts as the rows come in a local run. It starts with an epoch:
//
//	a source's row    epoch, task, chunk, unit
//	a group           epoch, the position of its first row
//	a joined row      the position of its row, after the join's epoch if it has waited for the table or is one of the table's
//	a sorted row      epoch, its keys, its rank in its partition
//
// A link that shuffles or combines adds its number and which of its unit's rows this is, since these may part there.

// epoch is the time in a local run at which a source is read, or at which a step gives what it held:
// the number of the source that is read or has just ended, and for a step its own number plus one.
type epoch [4]byte

func (p *plan) epoch(n *jobfile.Node) (e epoch) {
	last := 0
	for _, source := range n.Sources {
		last = max(last, slices.Index(p.graph.Sources, source))
	}
	binary.BigEndian.PutUint16(e[:], uint16(last))
	if n.Role != jobfile.Source {
		binary.BigEndian.PutUint16(e[2:], uint16(slices.Index(p.graph.Nodes, n)+1))
	}
	return e
}

// makers returns the source in whose time the rows of an epoch come, and the node that gives them.
func (p *plan) makers(e epoch) (source, maker *jobfile.Node) {
	source = p.graph.Sources[binary.BigEndian.Uint16(e[:])]
	if step := binary.BigEndian.Uint16(e[2:]); step > 0 {
		return source, p.graph.Nodes[step-1]
	}
	return source, source
}

// positioned is an origin that knows the position of each unit.
type positioned struct {
	components.Origin
	appendPosition func(dst []byte, unit int) []byte
	// rest is set for rows from a feed.
	rest func(unit int) []byte
}

// positioner tells the positions of one stream of rows.
type positioner struct{ last []byte }

// of returns a row's position, which is valid until the next call. A row that
// some component has made anew has no origin to ask, and goes with the row before.
func (p *positioner) of(batch components.Batch, row int) []byte {
	if origin, ok := batch.Origin.(*positioned); ok {
		p.last = origin.appendPosition(p.last[:0], batch.Unit(row))
	}
	return p.last
}

// countedSource gives the rows of a task's source their positions.
type countedSource struct {
	components.Source
	// start is the epoch and the task.
	start  []byte
	chunks uint32
}

func (s *countedSource) Read(ctx context.Context, limit components.Limit) (components.Chunk, error) {
	chunk, err := s.Source.Read(ctx, limit)
	if err != nil {
		return chunk, err
	}
	s.chunks++
	prefix, decode := binary.BigEndian.AppendUint32(slices.Clip(s.start), s.chunks), chunk.Decode
	chunk.Decode = func(out *components.Output) error {
		err := decode(out)
		origins := map[components.Origin]*positioned{} // the executor compares them
		eachBatch(out, func(batch *components.Batch) {
			if batch.Origin == nil {
				return
			}
			if origins[batch.Origin] == nil {
				origins[batch.Origin] = &positioned{Origin: batch.Origin, appendPosition: func(dst []byte, unit int) []byte {
					return binary.BigEndian.AppendUint32(append(dst, prefix...), uint32(unit))
				}}
			}
			batch.Origin = origins[batch.Origin]
		})
		return err
	}
	return chunk, nil
}

func eachBatch(out *components.Output, visit func(*components.Batch)) {
	for i := range out.Batches {
		visit(&out.Batches[i].Batch)
	}
	for i := range out.Rejects {
		visit(&out.Rejects[i].Batch)
	}
}

// keyedStep is a step that works on one partition, and gives positions to the rows that it makes.
type keyedStep struct {
	components.Step
	*distribute.Partitioning
	made   madeBy
	epoch  epoch
	orders []keyed.Order
	given  int // rows or groups

	// For groups: the keys so far, and the position of each one's first row.
	seen      *keyed.Seen
	positions positioner
	firsts    []byte
	firstEnds []int
}

func newKeyedStep(n *jobfile.Node, partitioning *distribute.Partitioning, e epoch) *keyedStep {
	s := &keyedStep{
		Step: n.Component.(components.Step), Partitioning: partitioning, made: madeBy(n.Name), epoch: e,
		seen: keyed.NewSeen(0, nil), firstEnds: []int{0},
	}
	for _, order := range partitioning.Directions {
		s.orders = append(s.orders, keyed.Order(order))
	}
	return s
}

// keys returns each row's keys as bytes, which the caller releases.
func (s *keyedStep) keys(record arrow.Record) *keyed.Rows {
	return keyed.EncodeKeys(s.Eval(record), int(record.NumRows()), s.orders)
}

// Prune keeps the keys in sorted rows, since their positions are made of them.
func (s *keyedStep) Prune(used func(port string) *schema.Used) *schema.Used {
	pruner, ok := s.Step.(components.Pruner)
	if !ok {
		return nil
	}
	return pruner.Prune(func(port string) *schema.Used {
		needed := used(port)
		for i := 0; i < len(s.Keys) && s.Order == distribute.KeyOrder; i++ {
			needed = needed.Union(s.Keys[i].Uses())
		}
		return needed
	})
}

func (s *keyedStep) Stage(batch components.Batch, out *components.Output) (components.Merge, error) {
	merge, err := s.Step.Stage(batch, out)
	if err != nil || s.Order != distribute.GroupOrder {
		return merge, err
	}
	batch = withoutRejects(batch, out) // such a row starts no group
	keys := keyed.KeysOf(s.keys(batch.Record))
	return func(out *components.Output) error {
		for _, row := range s.seen.Add(keyed.Arrival{}, keys, nil).First {
			s.firsts = append(s.firsts, s.positions.of(batch, int(row))...)
			s.firstEnds = append(s.firstEnds, len(s.firsts))
		}
		return merge(out)
	}, nil
}

func (s *keyedStep) Flush(out *components.Output) (bool, error) {
	more, err := s.Step.Flush(out)
	switch {
	case err != nil:
	case s.Order == distribute.KeyOrder:
		eachBatch(out, s.placeSorted)
	case s.Order == distribute.GroupOrder && len(out.Batches) > 0:
		s.placeGroups(out)
	}
	return more, err
}

func (s *keyedStep) placeSorted(batch *components.Batch) {
	keys, before := s.keys(batch.Record), s.given
	s.given += batch.Len()
	batch.Units = nil
	batch.Origin = &positioned{Origin: s.made, appendPosition: func(dst []byte, unit int) []byte {
		return binary.BigEndian.AppendUint64(append(append(dst, s.epoch[:]...), keys.At(unit)...), uint64(before+unit))
	}}
}

func (s *keyedStep) placeGroups(out *components.Output) {
	batch, before := &out.Batches[0].Batch, s.given
	s.given += batch.Len()
	for _, rejects := range out.Rejects { // whose batch has the good groups too
		s.given, batch.Units = before+rejects.Batch.Len(), schema.Without(rejects.Batch.Len(), rejects.Rows)
	}
	origin := &positioned{Origin: s.made, appendPosition: func(dst []byte, unit int) []byte {
		return append(append(dst, s.epoch[:]...), s.firsts[s.firstEnds[before+unit]:s.firstEnds[before+unit+1]]...)
	}}
	eachBatch(out, func(batch *components.Batch) { batch.Origin = origin })
}

// madeBy is the origin of rows that a step has made. One partition cannot tell their numbers among all.
type madeBy string

func (m madeBy) Place(int) string                { return "the output of " + string(m) }
func (madeBy) Data(int) []byte                   { return nil }
func (madeBy) AppendID(dst []byte, _ int) []byte { return dst }
