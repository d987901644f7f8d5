package transform

import (
	"math"
	"slices"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/distribute"
	"github.com/jobrun/jobrun/internal/expr"
	"github.com/jobrun/jobrun/internal/keyed"
	"github.com/jobrun/jobrun/internal/spill"
	"github.com/jobrun/jobrun/schema"
)

// Combine implements [distribute.Combiner]. A group's first row is computed in both processes, so nothing may be random.
func (a *Aggregate) Combine() distribute.Combination {
	randomKey := func(key evaluator) bool { return key.(*components.Expr).Random() }
	randomCall := func(call expr.Call) bool {
		return slices.ContainsFunc(call.Args, (*expr.Expr).Random) || call.Filter != nil && call.Filter.Random()
	}
	if a.Window != nil || slices.ContainsFunc(a.inputs[:len(a.GroupBy)], randomKey) || slices.ContainsFunc(a.calls, randomCall) {
		return nil
	}
	c := &combination{step: *a}
	c.step.state, c.step.memory = a.fresh(), spill.NewBudget(math.MaxInt64).Share() // the caller watches the size
	c.Rests = c.step.state.OnlyRests()
	if c.Rests == nil {
		return nil
	}
	return c
}

// Absorb implements [distribute.Combiner].
func (a *Aggregate) Absorb(row int, rest []byte) { a.state.Absorb(row, rest) }

type combination struct {
	*keyed.Rests
	step   Aggregate
	groups int32
}

func (c *combination) Add(batch components.Batch) (rows, groups []int32, err error) {
	var out components.Output
	merge, err := c.step.Stage(batch, &out)
	if err == nil {
		err = merge(&out)
	}
	if err != nil {
		return nil, nil, err
	}
	var failed []schema.RowError
	for _, rejects := range out.Rejects {
		failed = append(failed, rejects.Rows...)
	}
	good, firsts, taken := schema.Without(batch.Len(), failed), c.Firsts, int32(0)
	for row := range int32(batch.Len()) {
		if int(taken) == len(good) || good[taken] != row {
			rows, groups = append(rows, row), append(groups, -1)
			continue
		}
		if len(firsts) > 0 && firsts[0] == taken {
			rows, groups, firsts = append(rows, row), append(groups, c.groups), firsts[1:]
			c.groups++
		}
		taken++
	}
	return rows, groups, nil
}

func (c *combination) Size() int64 { return c.step.state.Size() }
