package transform

import (
	"cmp"
	"slices"
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/keyed"
	"github.com/jobrun/jobrun/schema"
)

const withLatePort = "with_late"

// Join pairs the rows of two streams that have equal keys and lie close in time. Without a time it is a [Lookup].
type Join struct {
	With components.Link `yaml:"with" link:"peer" required:"true" doc:"The other side."`
	Pairing
	Time     *components.Expr `yaml:"time" doc:"The timestamp of each row, for a join of two streams. Without it, the other side must end, and is read first."`
	WithTime *components.Expr `yaml:"with_time" doc:"The timestamp of the other stream's rows, if it is not the same as time."`
	Within   time.Duration    `yaml:"within" min:"1ms" doc:"Required with time: the most that the times of a pair may differ, either way."`
	Lateness *time.Duration   `yaml:"lateness" min:"0s" doc:"How far in time a row may lag behind those before it on its own side. The default is within."`
	Clock
	Recall

	held[*keyed.Join]
	name  string
	input *arrow.Schema
	// inputs gives each side's time and keys, and then for the right one the added columns.
	inputs [2]evaluators
	stream bool
	// ordered says that a later step follows event time, and would find results late that came as they are found.
	ordered bool
}

// Plan implements [components.Component].
func (j *Join) Plan(p *components.Plan) {
	if len(j.Keys) == 0 {
		p.Fault("", "a join needs keys: the columns that must be equal on both sides")
		return
	}
	if j.Within == 0 {
		p.Fault("time", "a join by time needs `within`: the most that the times of a pair may differ")
		return
	}
	j.allowOnly(p, "a join by time", leftJoin, innerJoin)
	if j.On != nil {
		p.Fault("on", "not yet")
	}
	j.name, j.input, j.stream = p.Name, p.Input, p.Upstream.Stream
	if j.WithTime == nil {
		j.WithTime = new(*j.Time)
	}
	lateness := *cmp.Or(j.Lateness, &j.Within)
	leftTime := compileTime(p, j.Time, p.Input, j.Within, lateness, j.MaxAhead)
	rightTime := compileTime(p, j.WithTime, j.With.Schema, 0)
	if !p.Failed() && !arrow.TypeEqual(leftTime.typ, rightTime.typ) {
		p.Fault("time", "the time is %s, but the other side's is %s; cast one of them in time or with_time",
			schema.TypeName(leftTime.typ), schema.TypeName(rightTime.typ))
	}
	j.planPairs(p, j.With.Schema)
	j.inputs[keyed.Left] = slices.Concat(evaluators{leftTime}, j.mine)
	j.inputs[keyed.Right] = slices.Concat(evaluators{rightTime}, j.theirs, j.values)
	declareLate(p, latePort, p.Input)
	declareLate(p, withLatePort, j.With.Schema)

	left := j.timing(p, leftTime, p.FromSources, j.Within, lateness, j.Clock)
	right := j.timing(p, rightTime, j.With.Sources, j.Within, lateness, j.Clock)
	fresh := func() *keyed.Join {
		state := keyed.NewJoin(j.Within, left, right)
		if j.ordered {
			state.KeepOrder()
		}
		return state
	}
	meaning := &keyed.Meaning{
		Step: "join", Fixed: []keyed.Term{leftTime.term("time"), rightTime.term("with_time")}, Keys: j.keyTerms,
		Rows:    [2][]keyed.Term{inputTerms(p.Input), termsOf("columns", j.Columns, j.added)},
		Sources: [][]string{left.Sources, right.Sources},
	}
	keyed.Fix(meaning, "within", j.Within)
	j.plan(p, fresh, meaning)
	j.keepOverRuns(p)
}

// Stage implements [components.Step].
func (j *Join) Stage(batch components.Batch, out *components.Output) (components.Merge, error) {
	side, late := keyed.Left, latePort
	if batch.Link != "" {
		side, late = keyed.Right, withLatePort
	}
	from := arrivalOf(batch)
	batch, columns := j.inputs[side].evalOrReject(batch, out)
	keys, values := columns[1:1+len(j.Keys)], columns[1+len(j.Keys):]
	if side == keyed.Left {
		values = batch.Record.Columns()
	}
	keyless := keyed.JoinRules{NullsMatch: j.NullSafe}.Keyless(keyed.JoinKeys{Columns: keys})
	staged := &keyed.JoinBatch{
		Side: side, From: from, Times: schema.Values[int64](columns[0]),
		Keys: keyed.EncodeKeys(keys, batch.Len(), nil), Keyless: keyless, Rows: keyed.EncodeRows(values, batch.Len()),
	}
	var merge components.Merge
	merge = func(out *components.Output) error {
		results := j.results()
		emitUntimely(out, late, batch, j.state.Add(staged, results))
		j.emit(results, out)
		if staged.Done < batch.Len() {
			out.Rest = &components.Rest{Batch: batch, Row: staged.Done, Emit: merge}
		} else {
			staged.Keys.Release()
			staged.Rows.Release()
		}
		return checkMemory(j.state.Size(), j.memory, "the rows that wait for a partner need", "shorten `within` or `lateness`")
	}
	return merge, nil
}

// Tick implements [components.Ticker]. Where every input ends, the end of one says nothing about its times.
func (j *Join) Tick(tick components.Tick, out *components.Output) error {
	if j.stream {
		results := j.results()
		j.state.Tick(keyed.Tick(tick), results)
		j.logAwaited(tick, j.state.Awaited())
		j.emit(results, out)
	}
	return nil
}

// Flush implements [components.Step].
func (j *Join) Flush(out *components.Output) (bool, error) {
	results := j.results()
	more := j.state.Drain(results)
	j.emit(results, out)
	if !more {
		j.state = j.fresh()
	}
	return more, nil
}
