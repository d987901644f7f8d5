package spark

import (
	"slices"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/distribute"
	"github.com/jobrun/jobrun/executor/jobfile"
	"github.com/jobrun/jobrun/schema"
)

// placeJoin reports whether a transform with a table needs a place of its own, and gives it that: a stage to
// which both sides are shuffled by key, or else the driver. Any other runs where its rows are, with the whole table.
func (p *plan) placeJoin(n *jobfile.Node) bool {
	joiner, ok := n.Component.(distribute.Joiner)
	if !ok {
		return false
	}
	joiner.Label(joinLabels{epoch: p.epoch(n), early: n.Early})
	joining := joiner.Joining()
	switch needsAll := n.Early || joining.GivesTableRows; {
	case joining.Rows != nil && (needsAll || !joining.SmallTable):
		runs := map[*jobfile.Node]bool{n: true}
		p.stages = append(p.stages, &stage{root: n, runs: runs, byKey: joining.Rows, tableByKey: joining.Table})
	case needsAll:
		p.onDriver[n] = true
	default:
		return false
	}
	return true
}

// joinLabels keep the positions of the rows that a join holds.
type joinLabels struct {
	// epoch is that of the join. A local run gives the table's own rows in it, and with early all others too.
	epoch epoch
	early bool
}

func (l joinLabels) Of(batch components.Batch) arrow.Array {
	labels, positions := schema.NewBuilder(schema.Bytes, batch.Len()), positioner{slices.Clone(l.epoch[:])}
	for row := range batch.Len() {
		labels.AppendBytes(positions.of(batch, row))
	}
	return labels.Finish()
}

func (l joinLabels) Origin(inner components.Origin, labels arrow.Array, ofTable bool) components.Origin {
	var prefix []byte
	if ofTable {
		prefix = append(l.epoch[:], 1)
	} else if l.early {
		prefix = append(l.epoch[:], 0)
	}
	positions := schema.TextsOf(labels)
	return &positioned{Origin: inner, appendPosition: func(dst []byte, unit int) []byte {
		return append(append(dst, prefix...), positions.At(unit)...)
	}}
}
