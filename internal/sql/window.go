package sql

import (
	"maps"
	"slices"
	"strings"

	"github.com/jobrun/jobrun/internal/expr"
	"github.com/jobrun/jobrun/schema"
)

// within returns the window with whatever it takes from the one that it names.
func (w *window) within(named map[string]*window) *window {
	if w.base == "" {
		return w
	}
	base := named[strings.ToLower(w.base)]
	switch {
	case base == nil:
		expr.Refuse(w.at, "%w", schema.Unknown("window", w.base, slices.Sorted(maps.Keys(named))))
	case w.partition != nil || w.order != nil && base.order != nil || w.frame != "" && base.frame != "":
		expr.Refuse(w.at, "a window can add an order or a frame to %s, but cannot replace what that has", w.base)
	}
	return &window{at: w.at, partition: base.partition, order: slices.Concat(base.order, w.order), frame: base.frame + w.frame}
}

// windowShape is what a bound window has besides its keys. It is comparable, so that equal calls are computed once.
type windowShape struct {
	partitionKeys int
	// directions has a digit for each key of the order, which is an index of the list of that name.
	directions string
	frame      string
}

func (p *planner) resolveWindow(t *tree, s *scope) *tree {
	call, w := t.Args()[0], t.Args()[1].Target().(*window).within(s.windows)
	if call.Target() != nil {
		expr.Refuse(call.At(), "over a window, the order goes in OVER (ORDER BY ...)")
	}
	shape := windowShape{partitionKeys: len(w.partition), frame: w.frame}
	for _, key := range w.order {
		shape.directions += string(rune('0' + slices.Index(directions, key.direction)))
	}
	keys := each(slices.Concat(w.partition, keysOf(w.order)), func(key *tree) *tree { return key.Rewrite(p.resolver(s)) })
	return t.WithArgs(append([]*tree{call.RewriteParts(p.resolver(s)), expr.Ref(w.at, shape, nil)}, keys...)...)
}

var directions = []direction{{false, false}, {false, true}, {true, false}, {true, true}}

// computeWindows is the stage for window functions. It adds one analytic for each partitioning and order.
func (c *clauses) computeWindows() {
	var nodes []*analytic
	var computed []replacement
	var replace func(*tree) *tree
	replace = func(written *tree) *tree {
		if written.Operator() != over {
			return nil
		}
		if known := replaced(computed, written); known != nil {
			return known
		}
		t := written.RewriteParts(replace) // an alias may stand for another window function
		call, shape, keys := t.Args()[0], t.Args()[1].Target().(windowShape), t.Args()[2:]
		node := &analytic{unary: unary{call.At(), c.relation}, partition: slices.Concat(each(keys[:shape.partitionKeys], boundsOf)...)}
		for i, key := range keys[shape.partitionKeys:] {
			for _, part := range boundsOf(key) {
				node.order = append(node.order, ordering{part, directions[shape.directions[i]-'0']})
			}
		}
		if i := slices.IndexFunc(nodes, func(other *analytic) bool { return other.serves(node, t) }); i >= 0 {
			node = nodes[i]
		} else {
			nodes, c.relation = append(nodes, node), node
		}
		result := windowCall{definition{&column{name: c.nameFor(written, call.Function())}, call}, shape.frame}
		result.typ = c.try("analytic", call, keys, func(f *flow, name string) Settings {
			return append(node.keySettings(f), Setting{"add", Settings{{name, result.print(f)}}})
		})
		node.calls, computed = append(node.calls, result), append(computed, replacement{written, result.ref(call.At())})
		return result.ref(call.At())
	}
	c.rewrite(func(t *tree) *tree { return t.Rewrite(replace) })
}

// boundsOf returns the start and end of a window of time, by which a step knows when it is complete, and any other key as it is.
func boundsOf(key *tree) []*tree {
	if key.Function() != "struct" || !slices.ContainsFunc(key.Args(), closes) {
		return []*tree{key}
	}
	return each(key.Args(), func(bound *tree) *tree { return bound.WithAlias("") })
}

// serves reports whether a call that would need the other analytic can be added to this one.
func (a *analytic) serves(other *analytic, call *tree) bool {
	return slices.EqualFunc(a.partition, other.partition, (*tree).Equal) && sameOrder(a.order, other.order) &&
		setOf(a.input.columns()).covers(call)
}

// numberRows returns the rows with their place in an order, from 1.
func numberRows(at int, input relation, partition []*tree, order []ordering) (relation, *tree) {
	place := definition{&column{name: "place", typ: schema.Long}, expr.Function(at, "row_number")}
	return &analytic{unary{at, input}, partition, order, []windowCall{{definition: place}}}, place.ref(at)
}
