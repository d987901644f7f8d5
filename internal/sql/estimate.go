package sql

import (
	"cmp"
	"slices"
)

// rows guesses how many rows a relation has. Files reveal only their sizes, so it takes the
// columns that join two tables for the key of the smaller one, and each condition for a fixed share.
func rows(r relation) float64 {
	switch r := r.(type) {
	case *scan:
		return r.table.Rows
	case *constants:
		return float64(r.rows)
	case *filter:
		return max(rows(r.input)*selectivity(r.conditions...), 1)
	case *join:
		return joinRows(r)
	case *aggregate:
		groups := 1.0
		for _, key := range r.keys {
			groups *= distinctValues(key.value)
		}
		if r.window != nil {
			groups *= unknownDistinct
		}
		return max(min(groups, rows(r.input)/rowsInGroup), 1)
	case *sorted:
		if r.limit > 0 {
			return min(rows(r.input), float64(r.limit))
		}
	case *explosion:
		return rows(r.input) * cmp.Or(r.element.distinct, rowsInGroup)
	}
	total := 0.0
	for _, input := range r.inputs() {
		total += rows(input)
	}
	return total
}

const (
	rowsInGroup     = 4
	unknownDistinct = 1000
)

func distinctValues(t *tree) float64 {
	most := 0.0
	for _, c := range columnsIn(t) {
		most = max(most, c.distinct)
	}
	return cmp.Or(most, unknownDistinct)
}

// selectivity guesses the share of rows that meet all the conditions.
func selectivity(conditions ...*tree) float64 {
	share := 1.0
	for _, t := range conditions {
		switch args := t.Args(); cmp.Or(t.Operator(), t.Function()) {
		case "and":
			share *= selectivity(args...)
		case "or":
			share *= min(selectivity(args[0])+selectivity(args[1]), 1)
		case "not":
			share *= max(1-selectivity(args[0]), 0.1)
		case "=", "<=>", "is null", "like", "ilike", "rlike", "startswith", "contains":
			share *= 0.1
		case "in":
			share *= min(0.1*float64(len(args)-1), 0.5)
		case "between":
			share *= 0.25
		case "<>", "!=":
			share *= 0.9
		default:
			share *= 0.45
		}
	}
	return share
}

func joinRows(j *join) float64 {
	l, r := part{j.left, setOf(j.left.columns()), rows(j.left)}, part{relation: j.right, rows: rows(j.right)}
	pairs := pairRows(l, r, j.conditions)
	switch {
	case j.asOf != nil:
		return l.rows
	case j.kind == inner:
		return pairs
	case j.kind == left:
		return max(pairs, l.rows)
	case j.kind == right:
		return max(pairs, r.rows)
	case j.kind == full:
		return max(pairs, l.rows, r.rows)
	case j.kind == semi:
		return max(min(pairs, l.rows/2), 1)
	}
	return max(l.rows/2, 1)
}

// pairRows guesses the rows of an inner join. Several keys together have no more values than the smaller table has rows.
func pairRows(a, b part, conditions []*tree) float64 {
	keys, share := 1.0, 1.0
	for _, condition := range conditions {
		if own, other, ok := sides(condition, a.set); ok && isEquality(condition) {
			keys *= min(distinctValues(own), distinctValues(other))
		} else {
			share *= selectivity(condition)
		}
	}
	if len(conditions) > 1 {
		keys = min(keys, largestTable(a.relation), largestTable(b.relation))
	}
	return max(a.rows*b.rows/keys*share, 1)
}

func largestTable(r relation) float64 {
	if len(r.inputs()) == 0 {
		return rows(r)
	}
	return slices.Max(each(r.inputs(), largestTable))
}

// shareDistinct gives all the columns that are equal the fewest distinct values that any of them has.
func shareDistinct(conditions []*tree) {
	for changed := true; changed; {
		changed = false
		for _, t := range conditions {
			if !isEquality(t) {
				continue
			}
			a, b := columnOf(t.Args()[0]), columnOf(t.Args()[1])
			if a != nil && b != nil && a.distinct != b.distinct && a.distinct*b.distinct > 0 {
				a.distinct = min(a.distinct, b.distinct)
				b.distinct, changed = a.distinct, true
			}
		}
	}
}
