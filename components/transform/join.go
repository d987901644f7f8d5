package transform

import (
	"cmp"
	"strings"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/expr"
	"github.com/jobrun/jobrun/internal/keyed"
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
	inputs [2]evaluators
	// moment is that of the current batch, so that the condition gives the same when a journal is repeated.
	moment expr.Moment
	// failed has the pairs for which the condition has failed in the current call.
	failed []components.Rejects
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
	j.stream = p.Upstream.Stream
	if j.WithTime == nil {
		j.WithTime = new(*j.Time)
	}
	lateness := *cmp.Or(j.Lateness, &j.Within)
	times := planTimes(p, j.Time, j.WithTime, j.With.Schema, j.Within, lateness, j.MaxAhead)
	j.planPairs(p, j.With.Schema)
	j.inputs = j.timedInputs(times)
	declareLate(p, latePort, p.Input)
	declareLate(p, withLatePort, j.With.Schema)

	left := j.timing(p, times[keyed.Left], p.FromSources, j.Within, lateness, j.Clock)
	right := j.timing(p, times[keyed.Right], j.With.Sources, j.Within, lateness, j.Clock)
	fresh := func() *keyed.Join {
		state := keyed.NewJoin(j.Within, left, right)
		// No later step can go by the time at which rows came to this one.
		if j.ordered && !strings.EqualFold(j.Time.Text, "now()") {
			state.KeepOrder()
		}
		if j.on != nil {
			state.Require(j.judge)
		}
		return state
	}
	meaning := j.meaningOf("join", times, left, right)
	keyed.Fix(meaning, "within", j.Within)
	j.plan(p, fresh, meaning)
	j.keepOverRuns(p)
}

// Stage implements [components.Step].
func (j *Join) Stage(batch components.Batch, out *components.Output) (components.Merge, error) {
	late := latePort
	if batch.Link != "" {
		late = withLatePort
	}
	moment := expr.Pin(batch.Record).Moment
	batch, staged := j.stageTimed(batch, j.inputs, out)
	var merge components.Merge
	merge = func(out *components.Output) error {
		results := j.results()
		j.moment = moment
		emitUntimely(out, late, batch, j.state.Add(staged, results))
		out.Rejects, j.failed = append(out.Rejects, j.failed...), nil
		j.emitResults(results, out)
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

// judge applies the condition. A pair for which it fails is a reject, with the columns that it would have had.
func (j *Join) judge(left, right [][]byte) []keyed.Verdict {
	count := len(left)
	own, added := keyed.Decode(j.input.Fields(), left), keyed.Decode(j.added, right)
	pairs := j.on.pairs(pick(own, j.on.columns[keyed.Left]), keyed.Decode(j.on.fields[keyed.Right], right), count)
	passed, failed := j.on.Select(&expr.Pinned{Record: pairs, Moment: j.moment})
	verdicts := make([]keyed.Verdict, count)
	for _, pair := range passed {
		verdicts[pair] = keyed.PairKept
	}
	for _, failure := range failed {
		verdicts[failure.Row] = keyed.PairFailed
	}
	if failed != nil {
		j.failed = append(j.failed, components.Rejects{Batch: newBatch(j.output, append(own, added...), count), Rows: failed})
	}
	return verdicts
}

// Tick implements [components.Ticker]. Where every input ends, the end of one says nothing about its times.
func (j *Join) Tick(tick components.Tick, out *components.Output) error {
	if j.stream {
		results := j.results()
		j.state.Tick(keyed.Tick(tick), results)
		j.logAwaited(tick, j.state.Awaited())
		j.emitResults(results, out)
	}
	return nil
}

// Flush implements [components.Step].
func (j *Join) Flush(out *components.Output) (bool, error) {
	results := j.results()
	more := j.state.Drain(results)
	j.emitResults(results, out)
	if !more {
		j.state = j.fresh()
		j.memory.Pin(0)
	}
	return more, nil
}
