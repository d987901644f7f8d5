package spark

import (
	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/distribute"
	"github.com/jobrun/jobrun/executor/jobfile"
	"github.com/jobrun/jobrun/internal/expr"
	"github.com/jobrun/jobrun/schema"
)

// Of the rows for a [distribute.Combiner], a writer sends only the first of each group. That row keeps its
// position and origin, and carries the sum of the rest in a last column of its piece.

// combinerOf returns nil unless the node's rows can be summed up before they are sent.
func combinerOf(n *jobfile.Node) distribute.Combiner {
	if combiner, ok := n.Component.(distribute.Combiner); ok && combiner.Combine() != nil {
		return combiner
	}
	return nil
}

// absorbingStep adds to each group the rest that came with a row.
type absorbingStep struct {
	components.Step
	combiner distribute.Combiner
}

func (s *absorbingStep) Stage(batch components.Batch, out *components.Output) (components.Merge, error) {
	merge, err := s.Step.Stage(batch, out)
	origin, _ := batch.Origin.(*positioned)
	if err != nil || origin == nil || origin.rest == nil {
		return merge, err
	}
	batch = withoutRejects(batch, out)
	return func(out *components.Output) error {
		if err := merge(out); err != nil {
			return err
		}
		for row := range batch.Len() {
			if rest := origin.rest(batch.Unit(row)); len(rest) > 0 {
				s.combiner.Absorb(row, rest)
			}
		}
		return nil
	}, nil
}

// withoutRejects returns the rows of a batch that a step has taken.
func withoutRejects(batch components.Batch, out *components.Output) components.Batch {
	for _, rejects := range out.Rejects {
		if rejects.Batch.Record == expr.Pin(batch.Record).Record {
			return batch.Take(schema.Without(batch.Len(), rejects.Rows), nil)
		}
	}
	return batch
}

// rest returns the sum that came with a unit, if any. The rows that have one are units of their own.
func (m *merged) rest(p *plan, unit int) []byte {
	at := m.units[unit]
	if p.channels[at.piece.Channel].combiner == nil {
		return nil
	}
	return schema.TextsOf(at.piece.record.Column(int(at.piece.record.NumCols()) - 1)).At(at.row)
}
