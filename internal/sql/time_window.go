package sql

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/expr"
	"github.com/jobrun/jobrun/schema"
)

// timeWindow divides an aggregate's groups by event time. A session has a gap in place of a size.
type timeWindow struct {
	time             *tree
	size, slide, gap time.Duration
	start, end       *column
}

func isTimeWindow(t *tree) bool { return t.Function() == "window" || t.Function() == "session_window" }

// has reports whether a tree is the window's value, or one of its bounds. The window may be nil.
func (w *timeWindow) has(t *tree) bool {
	return w != nil && len(columnsIn(t)) > 0 && setOf([]*column{w.start, w.end}).covers(t)
}

// timeWindow binds any window(time, size, slide) or session_window(time, gap) in GROUP BY, and returns the names of its bounds.
func (g *grouper) timeWindow(s *selection, rows *scope) []named {
	sets := groupingSets(s, rows)
	calls, _ := divide(slices.Concat(sets...), isTimeWindow)
	if calls == nil {
		return nil
	}
	call, args := calls[0], calls[0].Args()
	switch {
	case slices.ContainsFunc(sets, func(set []*tree) bool { return !slices.ContainsFunc(set, call.Equal) }):
		expr.Refuse(call.At(), "a window of time must be in every grouping set, as in GROUP BY window(ts, '1 hour'), ROLLUP (a, b)")
	case slices.ContainsFunc(calls, func(other *tree) bool { return !other.Equal(call) }):
		expr.Refuse(calls[1].At(), "GROUP BY takes one window of time")
	case len(args) < 2 || len(args) > 3 || len(args) == 3 && call.Function() != "window":
		expr.Refuse(call.At(), "write window(time, '1 minute'), window(time, '5 minutes', '1 minute') "+
			"or session_window(time, '30 minutes')")
	}
	resolved := g.resolve(call, rows)
	args = resolved.Args()
	w := &timeWindow{time: g.attachSubqueries(args[0])}
	typ := g.typeOf(w.time)
	if typ.ID() == arrow.DATE32 || typ.ID() == arrow.STRING {
		w.time, typ = expr.Cast(w.time, schema.Timestamp), schema.Timestamp
	} else if typ.ID() != arrow.TIMESTAMP {
		expr.Refuse(w.time.At(), "the time must be a timestamp, but this gives %s; convert it with timestamp_millis or the like",
			schema.TypeName(typ))
	}
	if call.Function() == "window" {
		w.size, w.slide = g.duration(args[1]), g.duration(args[len(args)-1])
	} else {
		w.gap = g.duration(args[1])
	}
	w.start = &column{name: "window_start", typ: typ, closes: w.gap == 0}
	w.end = &column{name: "window_end", typ: typ, closes: true}
	at := call.At()
	both := expr.Function(at, "struct", w.start.ref(at).WithAlias("start"), w.end.ref(at).WithAlias("end"))
	g.node.window, g.grouped = w, append(g.grouped, replacement{resolved, both})
	return []named{{at, call.Function(), both}, {at, "window_start", w.start.ref(at)}, {at, "window_end", w.end.ref(at)}}
}

// groupingSets returns those of a SELECT as they are written, but with any of its windows of time in the place of what
// stands for it.
func groupingSets(s *selection, rows *scope) [][]*tree {
	if s.groups == nil {
		return nil
	}
	return each(s.groups.sets, func(set []*tree) []*tree {
		set = slices.Clone(set)
		for i, entry := range s.items {
			stands := func(key *tree) bool {
				named := len(entry.names) == 1 && strings.EqualFold(key.Name(), entry.names[0])
				return key.Number() == strconv.Itoa(i+1) || named && rows.lookUp(key.At(), key.Name()) == nil
			}
			if entry.value != nil && isTimeWindow(entry.value) && (s.groups.all || slices.ContainsFunc(set, stands)) {
				set = append(set, entry.value)
			}
		}
		return set
	})
}

// duration returns the length of '5 minutes', of an interval, or of a parameter with such a text.
func (p *planner) duration(t *tree) time.Duration {
	interval := t
	if facts, err := expr.Check(t, p.Scope); err == nil && facts.Value != nil && facts.Type.ID() == arrow.STRING {
		interval = expr.Interval(t.At(), string(schema.AppendText(nil, facts.Value, 0)))
	}
	length, ok := p.length(interval)
	if !ok || length < time.Millisecond {
		expr.Refuse(t.At(), "a window needs a fixed length of at least a millisecond, such as '5 minutes' or INTERVAL 1 DAY; "+
			"for months, group by date_trunc")
	}
	return length
}

// length measures an interval. One of months has none.
func (p *planner) length(interval *tree) (time.Duration, bool) {
	measure := func(from string) (time.Duration, bool) {
		scope := p.Scope
		scope.Zone = time.UTC
		start := expr.Cast(expr.Literal(interval.At(), from), schema.Timestamp)
		micros := func(t *tree) *tree { return expr.Function(t.At(), "unix_micros", t) }
		facts, err := expr.Check(op("-", micros(op("+", start, interval)), micros(start)), scope)
		if err != nil || facts.Value == nil || facts.Value.IsNull(0) {
			return 0, false
		}
		const century = 100 * 365 * 24 * time.Hour
		count := schema.Values[int64](facts.Value)[0]
		return time.Duration(count) * time.Microsecond, max(count, -count) < century.Microseconds()
	}
	inJanuary, ok := measure("2000-01-31")
	inMarch, _ := measure("2100-02-28")
	return inJanuary, ok && inJanuary == inMarch
}
