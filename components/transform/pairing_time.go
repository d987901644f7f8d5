package transform

import (
	"slices"
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/expr"
	"github.com/jobrun/jobrun/internal/keyed"
	"github.com/jobrun/jobrun/schema"
)

// This file has what a join by time and a lookup in a stream share.

// planTimes compiles the time of each side.
func planTimes(p *components.Plan, mine, theirs *components.Expr, other *arrow.Schema, spans ...time.Duration) [2]eventTime {
	left, right := compileTime(p, mine, p.Input, spans...), compileTime(p, theirs, other, 0)
	if !p.Failed() && !arrow.TypeEqual(left.typ, right.typ) {
		p.Fault("time", "the time is %s, but the other side's is %s; cast one of them in time or with_time",
			schema.TypeName(left.typ), schema.TypeName(right.typ))
	}
	return [2]eventTime{left, right}
}

// timedInputs gives each side's time and keys, and then for the right one the added and the tested columns.
func (g *Pairing) timedInputs(times [2]eventTime) [2]evaluators {
	tested, _ := g.on.reads(keyed.Right)
	return [2]evaluators{
		slices.Concat(evaluators{times[keyed.Left]}, g.mine),
		slices.Concat(evaluators{times[keyed.Right]}, g.theirs, g.values, tested),
	}
}

func (g *Pairing) meaningOf(step string, times [2]eventTime, left, right keyed.Timing) *keyed.Meaning {
	meaning := &keyed.Meaning{
		Step: step, Fixed: []keyed.Term{times[keyed.Left].term("time"), times[keyed.Right].term("with_time")}, Keys: g.keyTerms,
		Rows:    [2][]keyed.Term{inputTerms(g.input), termsOf("columns", g.Columns, g.added)},
		Sources: [][]string{left.Sources, right.Sources},
	}
	keyed.Fix(meaning, "null_safe", g.NullSafe)
	if g.on != nil {
		keyed.Fix(meaning, "on", g.on.Text)
		for _, field := range g.on.fields[keyed.Right] {
			tested := keyed.Typed("on", otherSide+"."+expr.QuoteName(field.Name), field.Type)
			meaning.Rows[keyed.Right] = append(meaning.Rows[keyed.Right], tested)
		}
	}
	return meaning
}

// stageTimed returns the rows whose expressions can be computed, and those encoded.
func (g *Pairing) stageTimed(
	batch components.Batch, inputs [2]evaluators, out *components.Output,
) (components.Batch, *keyed.JoinBatch) {
	side := keyed.Left
	if batch.Link != "" {
		side = keyed.Right
	}
	whole := batch
	batch, columns := inputs[side].evalOrReject(batch, out)
	from := arrivalOf(whole, batch)
	keys, values := columns[1:1+len(g.Keys)], columns[1+len(g.Keys):]
	if side == keyed.Left {
		values = batch.Record.Columns()
	}
	keyless := keyed.JoinRules{NullsMatch: g.NullSafe}.Keyless(keyed.JoinKeys{Columns: keys})
	return batch, &keyed.JoinBatch{
		Side: side, From: from, Times: schema.Values[int64](columns[0]),
		Keys: keyed.EncodeKeys(keys, batch.Len(), nil), Keyless: keyless, Rows: keyed.EncodeRows(values, batch.Len()),
	}
}
