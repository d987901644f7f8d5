package transform

import (
	"context"
	"errors"
	"fmt"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/schema"
)

// Validate rejects the rows that break a rule.
type Validate struct {
	Rules components.Map[components.Expr] `yaml:"rules" required:"true" doc:"Conditions, each under the reason to give for a row that breaks it. The first that is false or null counts; to allow nulls, write x IS NULL OR x > 0."`

	used *schema.Used
}

// Plan implements [components.Component].
func (v *Validate) Plan(p *components.Plan) {
	for i := range v.Rules {
		v.Rules[i].Value.CompilePredicate(p, p.Input)
	}
	p.Output(p.Input)
}

// Prune implements [components.Pruner].
func (v *Validate) Prune(used func(port string) *schema.Used) *schema.Used {
	v.used = used(components.MainPort)
	reads := v.used
	for _, rule := range v.Rules {
		reads = reads.Union(rule.Value.Uses())
	}
	return reads
}

// Apply implements [components.Transform].
func (v *Validate) Apply(_ context.Context, batch components.Batch, out *components.Output) error {
	var broken []schema.RowError
	passed := make([]int, batch.Len()) // how many rules each row has kept, from the first
	for i, rule := range v.Rules {
		rows, failed := rule.Value.Select(batch.Record)
		for _, failure := range failed {
			if passed[failure.Row] == i {
				passed[failure.Row] = -1
				broken = append(broken, schema.RowError{Row: failure.Row, Err: fmt.Errorf("%s: %w", rule.Key, failure.Err)})
			}
		}
		for _, row := range rows {
			if passed[row] == i {
				passed[row]++
			}
		}
	}
	good := make([]int32, 0, len(passed))
	for row, count := range passed {
		if count == len(v.Rules) {
			good = append(good, int32(row))
		} else if count >= 0 {
			broken = append(broken, schema.RowError{Row: row, Err: errors.New(v.Rules[count].Key)})
		}
	}
	out.Reject(batch, broken...)
	emitRows(out, components.MainPort, batch, good, v.used)
	return nil
}
