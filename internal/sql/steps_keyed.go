package sql

import (
	"slices"
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

func (s *stepper) aggregate(r *aggregate, needed columnSet) *flow {
	keys, calls, w := r.keys, needed.only(r.calls), r.window
	if len(calls) == 0 && (len(keys) == 0 || w != nil) {
		calls = []definition{{&column{name: "rows", typ: schema.Long}, countAll(r.at)}}
	}
	input, read := r.input, slices.Concat(valuesOf(keys), valuesOf(calls))
	switch closing := slices.IndexFunc(keys, func(d definition) bool { return closes(d.value) }); {
	case w == nil && closing >= 0 && streams(r):
		// The rows of one earlier window come together, so their group is complete when the next window's begin.
		w = &timeWindow{time: keys[closing].value, size: time.Millisecond, slide: time.Millisecond}
		w.start, w.end = &column{name: "window_start"}, &column{name: "window_end"}
	case w != nil && !streams(r) && !s.given("lateness"):
		input = &sorted{unary: unary{r.at, input}, order: []ordering{{value: w.time}}} // so that no row of a file is late
	}
	out := newFlow()
	if w != nil {
		read = append(read, w.time)
		out.add(w.start)
		out.add(w.end)
	}
	in := s.make(input, setOf(columnsIn(read...)))
	var settings Settings
	if len(keys) > 0 {
		settings = append(settings, Setting{"group_by", columnSettings(r.at, keys, in, out)})
	}
	if len(calls) > 0 {
		settings = append(settings, Setting{"columns", columnSettings(r.at, calls, in, out)})
	}
	if w != nil {
		settings = append(settings, Setting{"window", s.windowSettings(w, in, r.window != nil)})
	}
	settings = append(settings, s.inherited("remember")...)
	if streams(r) {
		forgets := w == nil && len(keys) > 0 && s.given("forget_after")
		out.updates = s.given("emit_every") || forgets || w == nil && endless(r)
		settings = append(settings, s.updateSettings(out.updates, forgets)...)
	}
	s.add(Step{Type: "aggregate", At: r.at, Settings: settings, Rejects: true}, in, out)
	out.lag = lag{} // windows close in order
	return out
}

func (s *stepper) updateSettings(updates, forgets bool) (settings Settings) {
	if updates {
		settings = s.inherited("emit_every", "changelog")
	}
	if forgets {
		settings = append(settings, s.inherited("forget_after")...)
	}
	return settings
}

// closes reports whether a value is the bound of windows that come in its order.
func closes(t *tree) bool { return columnOf(t) != nil && columnOf(t).closes }

func (s *stepper) windowSettings(w *timeWindow, in *flow, written bool) Settings {
	settings := Settings{{"time", in.print(w.time)}}
	switch {
	case w.gap > 0:
		settings = append(settings, Setting{"gap", w.gap.String()})
	case w.slide != w.size:
		settings = append(settings, Setting{"size", w.size.String()}, Setting{"slide", w.slide.String()})
	default:
		settings = append(settings, Setting{"size", w.size.String()})
	}
	if more := in.lag.of(w.time); more > 0 || written && !closes(w.time) {
		settings = append(settings, s.lateness(more)...)
	}
	return append(settings, s.inherited("idle", "max_ahead")...)
}

// analytic makes the step for some window functions, and for conditions on their results, which let it keep fewer rows.
func (s *stepper) analytic(r *analytic, conditions []*tree, needed columnSet) *flow {
	needed = needed.with(conditions...)
	calls, _ := divide(r.calls, func(call windowCall) bool { return needed[call.column] })
	if calls == nil {
		return s.where(r.at, s.make(r.input, needed), conditions)
	}
	read := slices.Concat(r.partition, keysOf(r.order), each(calls, func(call windowCall) *tree { return call.value }))
	in := s.held(r.at, r.input, needed.with(read...))
	out := in.clone()
	var added Settings
	for _, call := range calls {
		added = append(added, Setting{out.add(call.column), call.print(in)})
	}
	settings := append(r.keySettings(in), Setting{"add", added})
	if conditions != nil {
		settings = append(settings, Setting{"qualify", out.print(chain("and", conditions...))})
	}
	settings = append(settings, s.inherited("remember")...)
	if streams(r) && !slices.ContainsFunc(r.partition, closes) {
		// Later rows can push out the top ones, unless the order is that of time.
		ranks := conditions != nil && len(r.order) > 0 && slices.ContainsFunc(calls, func(c windowCall) bool {
			return c.value.Function() == "row_number"
		})
		out.updates = ranks && (s.given("emit_every") || endless(r) && !s.followsTime(r.order[0]))
		settings = append(settings, s.updateSettings(out.updates, true)...)
	}
	return s.add(Step{Type: "analytic", At: r.at, Settings: settings, Rejects: true}, in, out)
}

func (p *planner) followsTime(key ordering) bool {
	return !key.descending && (p.is(key.value, arrow.TIMESTAMP) || p.is(key.value, arrow.DATE32))
}

func (a *analytic) keySettings(in *flow) (settings Settings) {
	if len(a.partition) > 0 {
		settings = append(settings, Setting{"partition_by", in.printAll(a.partition)})
	}
	if len(a.order) > 0 {
		settings = append(settings, Setting{"order_by", in.printOrder(a.order)})
	}
	return settings
}

func (c windowCall) print(in *flow) string { return in.print(c.value) + " OVER (" + c.frame + ")" }
