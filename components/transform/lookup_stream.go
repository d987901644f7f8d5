package transform

import (
	"slices"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/keyed"
)

// AsOf matches rows by nearness in time.
type AsOf struct {
	Time      components.Expr  `yaml:"time" short:"true" required:"true" doc:"The time of each row: a timestamp, or for a table also a date or a number."`
	WithTime  *components.Expr `yaml:"with_time" doc:"The time of the other side's rows, if it is not the same as time."`
	Direction string           `yaml:"direction" default:"backward" enum:"backward,forward" doc:"forward matches the earliest row that is not earlier. It needs a table."`
	Strict    bool             `yaml:"strict" doc:"A row of the very same time does not match."`

	Lateness    time.Duration `yaml:"lateness" min:"0s" doc:"For a stream: how far in time a version may lag behind those before it. Rows wait that much longer."`
	Idle        time.Duration `yaml:"idle" default:"100ms" min:"1ms" unlimited:"true" doc:"For a stream: once it has been silent for this long, rows no longer wait for it. With -1 they do."`
	History     time.Duration `yaml:"history" default:"10m" min:"1ms" doc:"For a stream: how far in time a row may lag behind those before it, and still find a version that has been replaced."`
	ForgetAfter time.Duration `yaml:"forget_after" min:"1ms" doc:"For a stream: a version holds only for this long, so that a key without a newer one can be let go."`
	MaxAhead    time.Duration `yaml:"max_ahead" default:"24h" min:"1ms" unlimited:"true" doc:"For a stream: a row of either side is a reject if its time is more than this ahead of both its arrival and the rows before it."`
}

func (a *AsOf) withTime() *components.Expr {
	if a.WithTime == nil {
		a.WithTime = new(a.Time)
	}
	return a.WithTime
}

// OverStream returns the step that follows a stream of versions in place of a table, or nil.
func (l *Lookup) OverStream() components.Component {
	if l.AsOf == nil {
		return nil
	}
	return &streamLookup{Pairing: l.Pairing, asOf: l.AsOf, with: &l.With}
}

// streamLookup is a lookup with as_of whose other side is a stream.
type streamLookup struct {
	Pairing
	held[*keyed.Versions]
	asOf   *AsOf
	with   *components.Link
	inputs [2]evaluators
}

var (
	_ components.Step        = (*streamLookup)(nil)
	_ components.Snapshotter = (*streamLookup)(nil)
	_ components.Ticker      = (*streamLookup)(nil)
)

func (s *streamLookup) Plan(p *components.Plan) {
	a := s.asOf
	s.allowOnly(p, "a lookup in a stream", leftJoin, innerJoin)
	for _, key := range []string{"on", "match", "reload"} {
		if p.Given(key) {
			p.Fault(key, "%s needs a table, and with is a stream; leave it out", key)
		}
	}
	if a.Direction == "forward" {
		p.Fault("as_of.direction", "forward needs a table, and with is a stream; use a join with `time` and `within`")
	}
	if len(s.Keys) > 0 && a.ForgetAfter == 0 && hasEndlessSource(p, s.with.Sources) {
		refuseUnbounded(p, "the latest versions of the keys", "let idle keys go with `forget_after` in as_of")
	}
	times := planTimes(p, &a.Time, a.withTime(), s.with.Schema, a.Lateness, a.History, a.ForgetAfter, a.MaxAhead)
	s.planPairs(p, s.with.Schema)
	s.inputs = s.timedInputs(times)
	p.Ports = append(p.Ports, components.Port{Name: latePort, Schema: p.Input, Unread: components.UnreadIsReject,
		Reason: "late: the version for the row's time is no longer kept; raise `history` in as_of, or read " + p.Name + ".late"})

	// Versions are dropped as the rows move on, or else once these have been silent for as long as the history.
	left := s.timing(p, times[keyed.Left], p.FromSources, a.History, a.History, Clock{Idle: a.History, MaxAhead: a.MaxAhead})
	right := s.timing(p, times[keyed.Right], s.with.Sources, a.History, a.Lateness, Clock{Idle: a.Idle, MaxAhead: a.MaxAhead})
	meaning := s.meaningOf("lookup", times, left, right)
	keyed.Fix(meaning, "as_of.strict", a.Strict)
	keyed.Fix(meaning, "as_of.forget_after", a.ForgetAfter)
	s.plan(p, func() *keyed.Versions { return keyed.NewVersions(left, right, a.Strict, a.ForgetAfter) }, meaning)
	s.keepOverRuns(p)
}

func hasEndlessSource(p *components.Plan, names []string) bool {
	for earlier := range p.Ancestors() {
		source, ok := earlier.Component.(components.Source)
		if ok && source.Delivers().Endless() && slices.Contains(names, earlier.Name) {
			return true
		}
	}
	return false
}

func (s *streamLookup) Stage(batch components.Batch, out *components.Output) (components.Merge, error) {
	batch, staged := s.stageTimed(batch, s.inputs, out)
	var merge components.Merge
	merge = func(out *components.Output) error {
		results := s.results()
		untimely, more := s.state.Add(staged, results)
		emitUntimely(out, latePort, batch, untimely)
		s.emitResults(results, out)
		if more {
			out.Rest = &components.Rest{Batch: batch, Row: min(staged.Done, batch.Len()-1), Emit: merge}
		} else {
			staged.Keys.Release()
			staged.Rows.Release()
		}
		return checkMemory(s.state.Size(), s.memory, "the versions and the rows that wait for them need",
			"shorten `history`, `lateness` or `forget_after` in as_of")
	}
	return merge, nil
}

func (s *streamLookup) Tick(tick components.Tick, out *components.Output) error {
	results := s.results()
	results.room *= 8 // a tick cannot leave a rest, so what does not fit has to wait for the next
	s.state.Tick(keyed.Tick(tick), results)
	s.logAwaited(tick, s.state.Awaited())
	s.emitResults(results, out)
	return nil
}

func (s *streamLookup) Flush(out *components.Output) (bool, error) {
	results := s.results()
	more := s.state.Drain(results)
	s.emitResults(results, out)
	if !more {
		s.state = s.fresh()
		s.memory.Pin(0)
	}
	return more, nil
}
