package sql

import (
	"slices"

	"github.com/jobrun/jobrun/internal/expr"
)

// pushDown returns the relation filtered by some conditions, with these and its own as near to the inputs as they can be.
//
// A condition that may fail stays where it was written, since further down it would meet rows that the
// query has dropped by then, and make rejects of them.
func (p *planner) pushDown(r relation, conditions []*tree) relation {
	var below, above []*tree
	switch r := r.(type) {
	case *scan:
		if t := r.table; t.plan != nil && !t.rewritten {
			t.plan, t.rewritten = p.rewrite(t.plan), true
			t.Rows = rows(t.plan)
		}
		above = conditions
	case *constants:
		above = conditions
	case *filter:
		return p.pushFilter(r, conditions)
	case *join:
		return p.pushJoin(r, conditions)
	case *extension:
		below, above = p.through(conditions, r.values)
		r.input = p.pushDown(r.input, below)
	case *explosion:
		below, above = divide(conditions, setOf(r.input.columns()).covers)
		r.input = p.pushDown(r.input, below)
	case *distinct:
		r.input = p.pushDown(r.input, conditions)
	case *sorted:
		below, above = divide(conditions, func(*tree) bool { return r.limit == 0 })
		r.input = p.pushDown(r.input, below)
	case *aggregate:
		// Every row moves event time on, also one of a key that is not wanted.
		timed := streams(r) && (r.window != nil || slices.ContainsFunc(valuesOf(r.keys), closes))
		ofKeys, others := divide(conditions, func(t *tree) bool {
			return len(r.keys) > 0 && !timed && setOf(defined(r.keys)).covers(t)
		})
		below, above = p.through(ofKeys, r.keys)
		r.input, above = p.pushDown(r.input, below), append(above, others...)
	case *analytic:
		below, above = divide(conditions, setOf(each(r.partition, columnOf)).covers)
		r.input = p.pushDown(r.input, below)
	case *union:
		below, above = divide(conditions, func(t *tree) bool {
			return !slices.ContainsFunc(r.branches, func(b branch) bool { return p.mayFail(substitute(t, b.values)) })
		})
		for i, b := range r.branches {
			own, _ := p.through(below, b.values)
			r.branches[i].relation = p.pushDown(b.relation, own)
		}
	}
	return filterAt(r, above)
}

func filterAt(r relation, conditions []*tree) relation {
	if len(conditions) == 0 {
		return r
	}
	return filtered(conditions[0].At(), r, conditions...)
}

// through rewrites over their input those of the conditions that cannot fail there.
func (p *planner) through(conditions []*tree, definitions []definition) (below, above []*tree) {
	for _, condition := range conditions {
		rewritten := substitute(condition, definitions)
		p.count(rewritten)
		if p.mayFail(rewritten) {
			above = append(above, condition)
		} else {
			below = append(below, rewritten)
		}
	}
	return below, above
}

func (p *planner) pushFilter(f *filter, outer []*tree) relation {
	j, overJoin := f.input.(*join)
	var moved, staying []*tree
	for _, condition := range p.simplified(f.conditions) {
		// An equality between two tables must reach their join, or that would pair all their rows.
		if !p.mayFail(condition) || overJoin && j.isInner() && links(condition, j) {
			moved = append(moved, condition)
		} else {
			staying = append(staying, condition)
		}
	}
	return filterAt(p.pushDown(f.input, append(moved, outer...)), staying)
}

// links reports whether a condition can be a key of an inner join, or of one of those below it.
func links(condition *tree, j *join) bool {
	if _, _, ok := sides(condition, setOf(j.left.columns())); ok {
		return isEquality(condition) && condition.Find((*tree).IsRandom) == nil
	}
	return slices.ContainsFunc(j.inputs(), func(input relation) bool {
		below, ok := input.(*join)
		return ok && below.isInner() && setOf(below.columns()).covers(condition) && links(condition, below)
	})
}

// simplified takes out of each OR what all its branches have, which may be the keys of a join.
func (p *planner) simplified(conditions []*tree) (simpler []*tree) {
	for _, condition := range conditions {
		if condition.Equal(expr.Literal(0, true)) {
			continue
		}
		branches := each(operands("or", condition), conjuncts)
		common, _ := divide(branches[0], func(t *tree) bool {
			lacks := func(branch []*tree) bool { return !slices.ContainsFunc(branch, t.Equal) }
			return len(branches) > 1 && !slices.ContainsFunc(branches, lacks) && !p.mayFail(t)
		})
		simpler = append(simpler, common...)
		for i, branch := range branches {
			_, branches[i] = divide(branch, func(t *tree) bool { return slices.ContainsFunc(common, t.Equal) })
		}
		if !slices.ContainsFunc(branches, func(b []*tree) bool { return b == nil }) {
			simpler = append(simpler, chain("or", each(branches, func(b []*tree) *tree { return chain("and", b...) })...))
		}
	}
	return simpler
}

// implied returns what an OR over several tables says of the one with these columns, or nil.
func (p *planner) implied(condition *tree, columns columnSet) *tree {
	var either []*tree
	for _, branch := range operands("or", condition) {
		own, _ := divide(conjuncts(branch), func(t *tree) bool { return columns.covers(t) && !p.mayFail(t) })
		if own == nil {
			return nil
		}
		either = append(either, chain("and", own...))
	}
	return chain("or", either...)
}

func (p *planner) pushJoin(j *join, conditions []*tree) relation {
	ofLeft, ofRight := setOf(j.left.columns()), setOf(j.right.columns())
	j.kind = narrowed(j.kind, rejectsNulls(conditions, ofLeft), rejectsNulls(conditions, ofRight))
	if j.isInner() {
		return p.orderJoins(j, conditions)
	}
	var toLeft, toRight, above, on []*tree
	for _, condition := range conditions {
		switch {
		case ofLeft.covers(condition) && j.kind != right && j.kind != full:
			toLeft = append(toLeft, condition)
		case ofRight.covers(condition) && j.kind == right:
			toRight = append(toRight, condition)
		default:
			above = append(above, condition)
		}
	}
	for _, condition := range p.simplified(j.conditions) {
		switch movable := !p.mayFail(condition) && j.kind != notIn; {
		case movable && ofRight.covers(condition) && j.kind != right && j.kind != full:
			toRight = append(toRight, condition)
		case movable && ofLeft.covers(condition) && (j.kind == right || j.kind == semi):
			toLeft = append(toLeft, condition)
		default:
			on = append(on, condition)
		}
	}
	j.left, j.right, j.conditions = p.pushDown(j.left, toLeft), p.pushDown(j.right, toRight), on
	if j.filters() {
		return filterAt(p.filterEarly(j), above)
	}
	return filterAt(j, above)
}

// narrowed returns the kind of join that is left if the rows with nulls for a side are dropped anyway.
func narrowed(kind joinKind, needsLeft, needsRight bool) joinKind {
	switch {
	case kind == left && needsRight, kind == right && needsLeft, kind == full && needsLeft && needsRight:
		return inner
	case kind == full && needsLeft:
		return left
	case kind == full && needsRight:
		return right
	}
	return kind
}

// rejectsNulls reports whether some condition cannot be true where all the columns are null.
func rejectsNulls(conditions []*tree, columns columnSet) bool {
	return slices.ContainsFunc(conditions, func(t *tree) bool {
		isOurs := func(arg *tree) bool { return columns[columnOf(arg)] }
		switch name := t.Operator(); name {
		case "not":
			return t.Args()[0].Operator() == "is null" && isOurs(t.Args()[0].Args()[0])
		case "in", "between":
			return isOurs(t.Args()[0])
		default:
			return mirrored[name] != "" && name != "<=>" && slices.ContainsFunc(t.Args(), isOurs)
		}
	})
}
