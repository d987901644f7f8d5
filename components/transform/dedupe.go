package transform

import (
	"cmp"
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/keyed"
	"github.com/jobrun/jobrun/schema"
)

const duplicatePort = "duplicate"

// Dedupe passes the first row of each key.
type Dedupe struct {
	Keys     []components.Expr `yaml:"keys" doc:"The columns or expressions that make rows the same. Nulls count as equal. Without it, all columns."`
	Within   time.Duration     `yaml:"within" min:"1ms" doc:"A row repeats a passed one only if less than this lies between them. Without it, keys are remembered for good."`
	Time     *components.Expr  `yaml:"time" doc:"The timestamp that within measures. Without it, the time at which a stream's rows arrive."`
	Lateness *time.Duration    `yaml:"lateness" min:"0s" doc:"How far in time a row may lag behind those before it. The default is within."`
	Clock
	Recall

	held[*keyed.Seen]
	inputs             evaluators // the keys, and then the time
	passed, duplicated *schema.Used

	// divided takes the place of the state where that is allowed; see spilling.go.
	divided *keyed.DividedKeys
	division
	name    string
	columns *arrow.Schema
	// passesAtOnce says that no row may be held back, so the step cannot spill.
	passesAtOnce bool
	// heldBack lists the columns that are read from any port, and given counts the rows that have left by one.
	heldBack []int
	given    int64
}

// Plan implements [components.Component].
func (d *Dedupe) Plan(p *components.Plan) {
	if len(d.Keys) == 0 {
		for _, field := range p.Input.Fields() {
			d.Keys = append(d.Keys, components.Expr{Text: field.Name})
		}
	}
	d.name, d.columns, d.passesAtOnce = p.Name, p.Input, p.Upstream.Stream
	meaning := &keyed.Meaning{Step: "dedupe"}
	keyed.Fix(meaning, "within", d.Within)
	for i := range d.Keys {
		key := &d.Keys[i]
		quoteColumn(key, p.Input)
		if key.Compile(p, p.Input) {
			d.inputs, meaning.Keys = append(d.inputs, key), append(meaning.Keys, keyed.Typed("keys", key.Text, key.Type()))
		}
	}
	var timing *keyed.Timing
	switch {
	case d.Time != nil && d.Within == 0:
		p.Fault("time", "time is what within measures; add within, or leave time out")
	case d.Time != nil:
		lateness := *cmp.Or(d.Lateness, &d.Within)
		at := compileTime(p, d.Time, p.Input, d.Within, lateness, d.MaxAhead)
		d.inputs = append(d.inputs, at)
		meaning.Fixed, meaning.Sources = append(meaning.Fixed, at.term("time")), [][]string{p.Sources}
		timing = new(d.timing(p, at, p.Sources, d.Within, lateness, d.Clock))
		declareLate(p, latePort, p.Input)
	case d.Within > 0 && !p.Upstream.Stream:
		p.Fault("within", "only the rows of a stream have a time of arrival; say which timestamp within measures, as in `time: ts`")
	case p.Given("lateness") || p.Given("idle") || p.Given("max_ahead"):
		p.Fault("", "lateness, idle and max_ahead go with time")
	}
	d.plan(p, func() *keyed.Seen { return keyed.NewSeen(d.Within, timing) }, meaning)
	d.keepOverRuns(p)
	p.Output(p.Input)
	p.Port(duplicatePort, p.Input, components.UnreadIsFine)
}

// Prune implements [components.Pruner].
func (d *Dedupe) Prune(used func(port string) *schema.Used) *schema.Used {
	d.passed, d.duplicated = used(components.MainPort), used(duplicatePort)
	needed := d.inputs.uses().Union(d.passed, d.duplicated)
	if d.Time != nil {
		return needed.Union(used(latePort))
	}
	return needed
}

// Stage implements [components.Step].
func (d *Dedupe) Stage(batch components.Batch, out *components.Output) (components.Merge, error) {
	whole := batch
	batch, columns := d.inputs.evalOrReject(batch, out)
	from := arrivalOf(whole, batch)
	if d.divided != nil {
		return d.stageDivided(batch, columns), nil
	}
	keys := d.state.Stage(columns[:len(d.Keys)], batch.Len())
	var times []int64
	if d.Time != nil {
		times = schema.Values[int64](columns[len(d.Keys)])
	}
	return func(out *components.Output) error {
		verdicts := d.state.Add(from, keys, times)
		d.emit(batch, verdicts, out)
		return checkMemory(d.state.Size(), d.memory, "the keys seen need", "forget them sooner with `within`")
	}, nil
}

func (d *Dedupe) emit(batch components.Batch, verdicts keyed.Verdicts, out *components.Output) {
	emitRows(out, components.MainPort, batch, verdicts.First, d.passed)
	emitRows(out, duplicatePort, batch, verdicts.Repeated, d.duplicated)
	emitUntimely(out, latePort, batch, verdicts.Untimely)
	d.given += int64(len(verdicts.First) + len(verdicts.Repeated))
}

// Tick implements [components.Ticker].
func (d *Dedupe) Tick(tick components.Tick, _ *components.Output) error {
	if !d.inParts {
		d.state.Tick(keyed.Tick(tick))
	}
	return nil
}

// Flush implements [components.Step].
func (d *Dedupe) Flush(out *components.Output) (bool, error) {
	if d.divided != nil {
		return d.flushDivided(out)
	}
	d.state = d.fresh()
	d.memory.Hold(0)
	return false, nil
}
