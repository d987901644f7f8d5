package sql

import (
	"math"
	"slices"
)

// part is one of the relations that inner joins bring together.
type part struct {
	relation
	set  columnSet
	rows float64
}

// orderJoins rebuilds a tree of inner joins. It always joins next the two parts with the smallest result.
func (p *planner) orderJoins(top *join, outer []*tree) relation {
	leaves, conditions := p.flatten(top)
	conditions = append(conditions, outer...)
	var parts []part
	for _, leaf := range leaves {
		set := setOf(leaf.columns())
		var own []*tree
		own, conditions = divide(conditions, func(t *tree) bool { return set.covers(t) && !p.mayFail(t) })
		for _, condition := range conditions {
			if implied := p.implied(condition, set); implied != nil {
				own = append(own, implied)
			}
		}
		leaf = p.pushDown(leaf, own)
		parts = append(parts, part{leaf, setOf(leaf.columns()), rows(leaf)})
	}
	// What may fail comes last, so that it meets no pair which the other conditions rule out. Only a key cannot wait.
	late, conditions := divide(conditions, func(t *tree) bool { return p.mayFail(t) && !linksParts(t, parts) })
	shareDistinct(conditions)
	for len(parts) > 1 {
		a, b := p.nextPair(parts, conditions)
		j := &join{at: top.at, kind: inner, left: parts[a].relation, right: parts[b].relation}
		set := setOf(j.columns())
		j.conditions, conditions = divide(conditions, set.covers)
		if j.conditions != nil {
			j.at = j.conditions[0].At()
		}
		parts[a] = part{j, set, pairRows(parts[a], parts[b], j.conditions)}
		parts = slices.Delete(parts, b, b+1)
	}
	return filterAt(parts[0].relation, append(conditions, late...))
}

func (p *planner) flatten(r relation) (leaves []relation, conditions []*tree) {
	j, ok := r.(*join)
	if !ok || !j.isInner() {
		return []relation{r}, nil
	}
	leaves, conditions = p.flatten(j.left)
	moreLeaves, more := p.flatten(j.right)
	return append(leaves, moreLeaves...), slices.Concat(conditions, more, p.simplified(j.conditions))
}

func linksParts(condition *tree, parts []part) bool {
	return isEquality(condition) && condition.Find((*tree).IsRandom) == nil && slices.ContainsFunc(parts, func(p part) bool {
		_, _, ok := sides(condition, p.set)
		return ok
	})
}

// nextPair chooses among the pairs that have a key, or else takes the two smallest parts.
func (p *planner) nextPair(parts []part, conditions []*tree) (a, b int) {
	between := map[[2]int][]*tree{}
	for _, condition := range conditions {
		var touched []int
		for i, part := range parts {
			if part.set.touches(condition) {
				touched = append(touched, i)
			}
		}
		if len(touched) == 2 {
			between[[2]int(touched)] = append(between[[2]int(touched)], condition)
		}
	}
	least, hasKey := math.Inf(1), false
	a, b = 0, 1
	for i := range parts {
		for k := i + 1; k < len(parts); k++ {
			shared := between[[2]int{i, k}]
			keyed := slices.ContainsFunc(shared, func(t *tree) bool { return linksParts(t, parts[i:i+1]) })
			if p.keepsOrder && keyed {
				return i, k
			}
			// A part of one row multiplies nothing, and may bring a condition that drops much.
			keyed = keyed || shared != nil && min(parts[i].rows, parts[k].rows) <= 1
			if size := pairRows(parts[i], parts[k], shared); !p.keepsOrder && (keyed && !hasKey || keyed == hasKey && size < least) {
				a, b, least, hasKey = i, k, size, keyed
			}
		}
	}
	return a, b
}

// filterEarly moves a semi or anti join below the inner joins of its left side, to a part that is larger than its right side.
func (p *planner) filterEarly(j *join) relation {
	below, ok := j.left.(*join)
	if !ok || !below.isInner() || p.keepsOrder || slices.ContainsFunc(j.conditions, p.mayFail) {
		return j
	}
	for _, side := range []*relation{&below.left, &below.right} {
		known := setOf((*side).columns(), j.right.columns())
		if rows(*side) >= rows(j.right) && !slices.ContainsFunc(j.conditions, func(t *tree) bool { return !known.covers(t) }) {
			j.left = *side
			*side = p.filterEarly(j)
			return below
		}
	}
	return j
}
