package transform

import (
	"slices"

	"github.com/jobrun/jobrun/components"
)

// An input that consumes its rows gives each run a part of them. This file decides which steps
// go on from one such run to the next, so that several runs give what one would have.

// Recall is the setting of every step that can remember earlier runs.
type Recall struct {
	Remember *bool `yaml:"remember" doc:"Behind inputs that give each run only new rows, whether the step goes on from the earlier runs. By default a dedupe and a join do, and so does an aggregate whose output is upserted or replaced."`
}

func (r Recall) decide(byDefault bool) bool {
	if r.Remember == nil {
		return byDefault
	}
	return *r.Remember
}

// surroundings is a step's place in its job.
type surroundings struct {
	*components.Plan
	all []*components.Plan
}

func (s surroundings) find(test func(*components.Plan) bool) *components.Plan {
	if i := slices.IndexFunc(s.all, test); i >= 0 {
		return s.all[i]
	}
	return nil
}

func feeds(from, to *components.Plan) bool { return to.Ancestors()[from] }

func is[T any](p *components.Plan) bool {
	_, ok := p.Component.(T)
	return ok
}

// before returns a component that feeds the step and passes the test, or nil.
func (s surroundings) before(test func(*components.Plan) bool) *components.Plan {
	return s.find(func(p *components.Plan) bool { return feeds(p, s.Plan) && test(p) })
}

// after is the same for the components that get the step's results, rather than rejects or the late rows of an aggregate.
func (s surroundings) after(test func(*components.Plan) bool) *components.Plan {
	aside := func(p *components.Plan) bool {
		return feeds(s.Plan, p) && (components.RejectSchema.Equal(p.Input) || is[*Aggregate](s.Plan) && p.Input == s.Input)
	}
	return s.find(func(p *components.Plan) bool {
		return feeds(s.Plan, p) && test(p) && !aside(p) && surroundings{p, s.all}.before(aside) == nil
	})
}

func (s surroundings) writing(mode components.WriteMode) *components.Plan {
	return s.after(func(p *components.Plan) bool {
		return is[components.Sink](p) && !is[*Discard](p) && !p.Traits().Prints && p.Traits().Writes == mode
	})
}

// inParts reports whether some input is read to its end by each run, and has only new rows for the next.
func (s surroundings) inParts() bool { return s.Upstream.Consumes && !s.Upstream.Stream }

// rereads returns an input whose rows may come again in the next run, or nil.
func (s surroundings) rereads() *components.Plan {
	return s.before(func(p *components.Plan) bool {
		source, ok := p.Component.(components.Source)
		return ok && (!source.Delivers().Consumes() || s.Upstream.Stream && !source.Delivers().Durable())
	})
}

// getsNewRows reports whether each run gives the step new rows of the inputs for some output, and no totals of them.
func (s surroundings) getsNewRows() bool {
	return s.rereads() == nil && s.before(is[aggregating]) == nil && s.after(is[components.Sink]) != nil
}

// needsName reports whether an input stores a position, for which the job must have a name already.
func (s surroundings) needsName() bool {
	return s.before(func(p *components.Plan) bool { return is[components.Source](p) && p.Fingerprint != "" }) != nil
}

// CrossCheck implements [components.CrossChecker].
func (d *Dedupe) CrossCheck(p *components.Plan, all []*components.Plan) {
	d.held.CrossCheck(p, all)
	s := surroundings{p, all}
	d.passesAtOnce = d.passesAtOnce || s.racesOtherRows()
	// Behind a descending sort it picks each key's latest row, and a later run's is later still.
	picksLatest := s.before(func(p *components.Plan) bool {
		sort, ok := p.Component.(*Sort)
		return ok && sort.descends()
	}) != nil
	if !s.inParts() || !d.decide(s.getsNewRows() && !picksLatest) {
		return
	}
	d.kept, d.inParts = true, true
	if s.needsName() {
		p.Fingerprint = heldState
	}
}

// CrossCheck implements [components.CrossChecker]. A join that no longer remembers
// still takes up its stored rows, and gives those that have no partner.
func (j *Join) CrossCheck(p *components.Plan, all []*components.Plan) {
	j.held.CrossCheck(p, all)
	s := surroundings{p, all}
	if !s.inParts() {
		return
	}
	j.kept = j.decide(s.getsNewRows())
	if j.kept || j.Remember != nil && s.needsName() {
		p.Fingerprint = heldState
	}
}

// CrossCheck implements [components.CrossChecker]. An output that overwrites a group's row needs its running total.
// To one that adds rows, the totals of each run are right, since they add up.
func (a *Aggregate) CrossCheck(p *components.Plan, all []*components.Plan) {
	a.held.CrossCheck(p, all)
	s := surroundings{p, all}
	if a.updating != nil {
		a.checkUpdates(s)
		return
	}
	if !s.inParts() && (!p.Upstream.Durable || a.Window != nil) {
		return
	}
	replaced := s.writing(components.WriteReplace)
	overwritten := s.writing(components.WriteUpsert)
	if overwritten == nil && a.Window == nil && s.inParts() {
		overwritten = replaced
	}
	if !a.decide(overwritten != nil) {
		return
	}
	// A journal's snapshots do not say which groups have changed, and a later step must see them all.
	a.onlyChanged = s.inParts() && a.Window == nil && replaced == nil && s.after(is[components.Step]) == nil
	a.inParts, a.provisional = s.inParts(), true
	if a.inParts { // a journaled step has a fingerprint already
		p.Fingerprint = heldState
	}
	if a.Remember == nil {
		a.refuseDoubts(s, overwritten)
	}
	if late := slices.IndexFunc(p.Ports, func(port components.Port) bool { return port.Name == latePort }); late >= 0 {
		p.Ports[late].Reason += " (windows that an earlier run has closed stay closed)"
	}
}

const rememberOrNot = "set `remember: true` to add each run's rows to the earlier runs', or `remember: false` to total each run alone"

// refuseDoubts asks the user to choose where running totals would be right for one output and wrong in some other way.
func (a *Aggregate) refuseDoubts(s surroundings, overwritten *components.Plan) {
	reread, appended := s.rereads(), s.writing(components.WriteAppend)
	switch earlier := s.totalsBypassed(); {
	case reread != nil:
		s.Fault("", "%s needs running totals, but the rows of %s may come again in each run; %s", overwritten.Name, reread.Name, rememberOrNot)
	case appended != nil && !a.onlyChanged:
		s.Fault("", "%s needs running totals, which %s would add again in each run; give each an aggregate of its own, or %s",
			overwritten.Name, appended.Name, rememberOrNot)
	case earlier != nil:
		s.Fault("", "%s needs running totals, but some rows are those of %s, which has them already; %s",
			overwritten.Name, earlier.Name, rememberOrNot)
	}
}

// totalsBypassed returns an earlier aggregate with running totals, unless all the step's rows come straight through it.
// The step is stored just before that one gives its unfinished groups, and must have had every other row by then.
func (s surroundings) totalsBypassed() *components.Plan {
	return s.before(func(earlier *components.Plan) bool {
		step, ok := earlier.Component.(aggregating)
		return ok && step.aggregate().provisional && s.before(func(p *components.Plan) bool {
			if feeds(earlier, p) {
				return step.aggregate().Window != nil && (is[*Sort](p) || is[*Analytic](p))
			}
			return p != earlier && !feeds(p, earlier)
		}) != nil
	})
}
