package sql

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jobrun/jobrun/internal/expr"
	"github.com/jobrun/jobrun/schema"
)

// stepper makes the steps of a plan. Each of its methods is told which columns are needed later, and computes no others.
// Columns that only pass through are left to the executor, which builds none that nothing reads.
type stepper struct {
	*planner
	steps []Step
	// counts has the number of steps of each type so far.
	counts map[string]int
}

// maxSteps is also the limit on a job's components.
const maxSteps = 1000

func (p *planner) steps(r result) []Step {
	s := &stepper{planner: p, counts: map[string]int{}}
	in, values := s.makeFor(p.rewrite(r.relation), each(r.entries, func(e entry) definition {
		return definition{e.column, e.column.ref(e.at)}
	}))
	var columns Settings
	names := map[string]bool{}
	for i, e := range r.entries {
		if names[strings.ToLower(e.name)] {
			expr.Refuse(e.at, "the result has two columns %q; name one with AS, leave one out with * EXCEPT (table.column), "+
				"or join with USING", e.name)
		}
		names[strings.ToLower(e.name)] = true
		columns = append(columns, Setting{e.name, in.print(values[i].value)})
	}
	last := Step{Name: p.Name, Type: "map", At: r.entries[0].at, Settings: Settings{{"from", in.links}, {"columns", columns}}}
	last.Rejects = s.anyMayFail(valuesOf(values)...)
	return append(s.steps, last)
}

// add appends a step that reads in, which may be nil, and has out come from it.
//
// Steps are numbered by type, so that one with state keeps its name when filters and computed columns come and go.
func (s *stepper) add(step Step, in, out *flow) *flow {
	if len(s.steps) == maxSteps {
		expr.Refuse(step.At, "the query needs more steps than the limit of %d; divide it between two jobs", maxSteps)
	}
	s.counts[step.Type]++
	step.Name = s.Name + Separator + step.Type
	if n := s.counts[step.Type]; n > 1 {
		step.Name += strconv.Itoa(n)
	}
	if in != nil {
		if slices.Contains([]string{"aggregate", "analytic", "dedupe", "sort", "join"}, step.Type) {
			s.refuseUpdates(step.At, in)
		}
		out.updates, out.lag = out.updates || in.updates, in.lag
		step.Settings = slices.Insert(step.Settings, 0, Setting{"from", in.links})
	}
	s.steps, out.links = append(s.steps, step), []string{step.Name}
	return out
}

// refuseUpdates keeps rows that replace earlier ones from a step that would take each for a further row.
func (s *stepper) refuseUpdates(at int, in *flow) {
	if in.updates {
		expr.Refuse(at, "this would count every version of rows that change while the stream runs; "+
			"give the GROUP BY or ranking before it a window of time and no emit_every, or write those rows to a table and query that")
	}
}

func (p *planner) given(key string) bool {
	_, ok := p.Settings[key]
	return ok
}

// inherited returns those of some settings that the query's component has.
func (s *stepper) inherited(keys ...string) (settings Settings) {
	for _, key := range keys {
		if value, given := s.Settings[key]; given {
			settings = append(settings, Setting{key, value})
		}
	}
	return settings
}

// lateness returns that setting for a step whose times lag by so much more than those of the query's inputs.
func (s *stepper) lateness(more time.Duration) Settings {
	given, err := time.ParseDuration(cmp.Or(s.Settings["lateness"], "0s"))
	if more == 0 || err != nil { // the step reports the mistake
		return s.inherited("lateness")
	}
	return Settings{{"lateness", (given + more).String()}}
}

func (s *stepper) anyMayFail(trees ...*tree) bool { return slices.ContainsFunc(trees, s.mayFail) }

func (s *stepper) make(r relation, needed columnSet) *flow {
	switch r := r.(type) {
	case *scan:
		return s.scan(r)
	case *constants:
		return s.constants(r, needed)
	case *extension:
		return s.extend(r, needed)
	case *filter:
		return s.filter(r, needed)
	case *join:
		return s.join(r, needed)
	case *aggregate:
		return s.aggregate(r, needed)
	case *analytic:
		return s.analytic(r, nil, needed)
	case *sorted:
		return s.sort(r, needed)
	case *distinct:
		return s.distinct(r, needed)
	case *union:
		return s.union(r, needed)
	}
	return s.explode(r.(*explosion), needed)
}

// makeFor makes the input of a map with these values. If that would be a map too, it returns values that do the work of both.
func (s *stepper) makeFor(r relation, values []definition) (*flow, []definition) {
	isRandom := func(d definition) bool { return d.value.Find((*tree).IsRandom) != nil }
	if e, ok := r.(*extension); ok && !slices.ContainsFunc(e.values, isRandom) {
		r, values = e.input, substituteAll(values, e.values)
	}
	return s.make(r, setOf(columnsIn(valuesOf(values)...))), values
}

func (s *stepper) scan(r *scan) *flow {
	t := r.table
	fields := each(t.fields, func(e entry) *column { return e.column })
	switch {
	case t.flow != nil:
	case t.plan != nil:
		t.flow = s.make(t.plan, setOf(fields))
	default:
		t.flow = newFlow()
		t.flow.links = []string{t.Link}
		for _, c := range fields {
			t.flow.set(c, c.name)
		}
	}
	f := t.flow.clone()
	clear(f.names)
	for i, c := range r.own {
		f.names[c] = t.flow.names[fields[i]]
	}
	return f
}

func (s *stepper) constants(r *constants, needed columnSet) *flow {
	number := &column{name: "n", typ: schema.Long}
	in, out := newFlow(), newFlow()
	in.add(number)
	values := each(needed.only(r.values), func(d definition) definition {
		return definition{d.column, op("[]", d.value, expr.Cast(number.ref(r.at), schema.Int))}
	})
	if needed[r.number] {
		values = []definition{{r.number, number.ref(r.at)}}
	}
	settings := Settings{{"rows", strconv.Itoa(r.rows)}, {"columns", columnSettings(r.at, values, in, out)}}
	return s.add(Step{Type: "generate", At: r.at, Settings: settings, Rejects: true}, nil, out)
}

// columnSettings names some values in out. Rows need a column, so without values it makes one up.
func columnSettings(at int, values []definition, in, out *flow) (columns Settings) {
	if len(values) == 0 {
		values = []definition{{&column{name: "row"}, expr.Literal(at, true)}}
	}
	for _, d := range values {
		columns = append(columns, Setting{out.add(d.column), in.print(d.value)})
	}
	return columns
}

// project makes a map that gives exactly these columns.
func (s *stepper) project(at int, in *flow, values []definition) *flow {
	out := newFlow()
	settings := Settings{{"columns", columnSettings(at, values, in, out)}}
	return s.add(Step{Type: "map", At: at, Settings: settings, Rejects: s.anyMayFail(valuesOf(values)...)}, in, out)
}

// held makes the input of a step that keeps its rows. Behind a stream it would keep and store
// every column, and its state would no longer fit once the stream had one more.
func (s *stepper) held(at int, r relation, needed columnSet) *flow {
	in, columns := s.make(r, needed), needed.of(r)
	if arrives(r) && len(columns) < len(in.taken) {
		return s.project(at, in, identities(at, columns))
	}
	return in
}

func (s *stepper) extend(r *extension, needed columnSet) *flow {
	values := needed.only(r.values)
	in := s.make(r.input, needed.with(valuesOf(values)...))
	if slices.ContainsFunc(values, func(d definition) bool { return in.names[columnOf(d.value)] == "" }) {
		return s.project(r.at, in, append(identities(r.at, needed.of(r.input)), values...))
	}
	out := in.clone()
	for _, d := range values {
		out.names[d.column] = in.names[columnOf(d.value)]
	}
	return out
}

func (s *stepper) filter(r *filter, needed columnSet) *flow {
	if below, ok := r.input.(*analytic); ok && !s.anyMayFail(r.conditions...) {
		return s.analytic(below, r.conditions, needed)
	}
	in := s.make(r.input, needed.with(r.conditions...))
	return s.where(r.at, in, r.conditions)
}

func (s *stepper) where(at int, in *flow, conditions []*tree) *flow {
	if len(conditions) == 0 {
		return in
	}
	settings := Settings{{"where", in.print(chain("and", conditions...))}}
	return s.add(Step{Type: "filter", At: at, Settings: settings, Rejects: s.anyMayFail(conditions...)}, in, in.clone())
}

func (s *stepper) sort(r *sorted, needed columnSet) *flow {
	switch {
	case endless(r) && r.order == nil:
		expr.Refuse(r.at, "LIMIT does not end a stream; give its input a stop, as in stop: {rows: 100}")
	case endless(r):
		expr.Refuse(r.at, "ORDER BY needs all rows, and this input runs until it is signalled; "+
			"to rank the rows of each window, use QUALIFY row_number() OVER (PARTITION BY window_end ORDER BY ...)")
	}
	in := s.held(r.at, r.input, needed.with(keysOf(r.order)...))
	by := in.printOrder(r.order)
	if len(by) == 0 {
		by = []string{in.print(expr.Literal(r.at, 0))} // rows that tie keep their order
	}
	settings := Settings{{"by", by}}
	if r.limit > 0 {
		settings = append(settings, Setting{"limit", strconv.Itoa(r.limit)})
	}
	return s.add(Step{Type: "sort", At: r.at, Settings: settings, Rejects: s.anyMayFail(keysOf(r.order)...)}, in, in.clone())
}

func (s *stepper) distinct(r *distinct, needed columnSet) *flow {
	keys := valuesOf(identities(r.at, r.keys))
	in := s.make(r.input, needed.with(keys...))
	settings := append(Settings{{"keys", in.printAll(keys)}}, s.inherited("remember")...)
	switch closing := slices.IndexFunc(keys, closes); {
	case !streams(r):
	case closing >= 0:
		settings = append(settings, Setting{"time", in.print(keys[closing])}, Setting{"within", "1ms"})
	case s.given("forget_after"):
		settings = append(settings, Setting{"within", s.Settings["forget_after"]})
	case endless(r) && !s.UnboundedState:
		expr.Refuse(r.at, "this would remember every distinct row of an input that runs until it is signalled; "+
			"let them go with `forget_after`, or allow it with `unbounded_state: true` at the top of the job")
	}
	return s.add(Step{Type: "dedupe", At: r.at, Settings: settings}, in, in.clone())
}

// union needs no step of its own, since any step can read several ports with the same columns.
func (s *stepper) union(r *union, needed columnSet) *flow {
	var out *flow
	var links []string
	var lagging lag
	updates := false
	for _, b := range leavesOf(r, identities(r.at, needed.of(r))) {
		in, values := s.makeFor(b.relation, b.values)
		out = s.project(r.at, in, values)
		links, updates = append(links, out.links...), updates || out.updates
		lagging.most = max(lagging.most, out.lag.most)
	}
	out.links, out.updates, out.lag = links, updates, lagging
	return out
}

// leavesOf returns the branches of a union and of those directly in it, each with some values expressed by its own columns.
func leavesOf(r relation, values []definition) (leaves []branch) {
	u, ok := r.(*union)
	if !ok {
		return []branch{{r, values}}
	}
	for _, b := range u.branches {
		leaves = append(leaves, leavesOf(b.relation, substituteAll(values, b.values))...)
	}
	return leaves
}

func (s *stepper) explode(r *explosion, needed columnSet) *flow {
	in := s.make(r.input, needed.with(r.list))
	in = s.project(r.at, in, append(identities(r.at, needed.of(r.input)), definition{r.element, r.list}))
	out := in.clone()
	settings := Settings{{"column", in.names[r.element]}}
	if needed[r.position] {
		settings = append(settings, Setting{"position", out.add(r.position)})
	}
	if r.keepEmpty {
		settings = append(settings, Setting{"keep_empty", "true"})
	}
	return s.add(Step{Type: "explode", At: r.at, Settings: settings}, in, out)
}
