package sql

import (
	"slices"
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/expr"
)

// timeBound says how far the time of a join's right side may lie after that of its left side. Each limit is nil until
// it is known.
type timeBound struct {
	time, withTime *tree
	least, most    *time.Duration
}

// boundInTime gives a join of two streams the times that its conditions keep close to each other, and returns how close.
// The conditions stay, since the step pairs rows that lie that close either way.
func (s *stepper) boundInTime(j *pairing) (within time.Duration, found bool) {
	ofLeft := setOf(j.left.columns())
	var bounds []*timeBound
	for _, comparison := range comparisonsIn(j.conditions) {
		if _, _, across := sides(comparison, ofLeft); !across {
			continue
		}
		comparison = leftFirst(comparison, ofLeft)
		mine, myShift := s.shifted(comparison.Args()[0])
		theirs, theirShift := s.shifted(comparison.Args()[1])
		if !s.is(mine, arrow.TIMESTAMP) || !s.is(theirs, arrow.TIMESTAMP) {
			continue
		}
		bound := boundFor(&bounds, mine, theirs)
		switch distance := myShift - theirShift; comparison.Operator() {
		case "=":
			bound.least, bound.most = &distance, &distance
		case "<", "<=":
			bound.least = &distance
		case ">", ">=":
			bound.most = &distance
		}
	}
	for _, bound := range bounds {
		if bound.least == nil || bound.most == nil || found && !closes(bound.time) {
			continue
		}
		j.time, j.withTime = s.asKeys(bound.time, bound.withTime)
		within, found = max(bound.least.Abs(), bound.most.Abs(), time.Millisecond), true
		j.spread = (*bound.most - *bound.least).Abs()
	}
	if within >= 24*time.Hour && s.Scope.Zone != time.UTC {
		within += 2 * time.Hour // a day is longer when the clocks go back
		j.spread += 2 * time.Hour
	}
	return within, found
}

func boundFor(bounds *[]*timeBound, mine, theirs *tree) *timeBound {
	for _, bound := range *bounds {
		if bound.time.Equal(mine) && bound.withTime.Equal(theirs) {
			return bound
		}
	}
	*bounds = append(*bounds, &timeBound{time: mine, withTime: theirs})
	return (*bounds)[len(*bounds)-1]
}

// comparisonsIn writes each BETWEEN as two comparisons.
func comparisonsIn(conditions []*tree) (comparisons []*tree) {
	for _, t := range conditions {
		if args := t.Args(); t.Operator() == "between" {
			comparisons = append(comparisons, op(">=", args[0], args[1]), op("<=", args[0], args[2]))
		} else {
			comparisons = append(comparisons, t)
		}
	}
	return comparisons
}

// shifted takes a fixed interval off a time.
func (s *stepper) shifted(t *tree) (*tree, time.Duration) {
	if t.Operator() != "+" && t.Operator() != "-" {
		return t, 0
	}
	length, fixed := s.length(t.Args()[1])
	if !fixed {
		return t, 0
	}
	if t.Operator() == "-" {
		length = -length
	}
	base, earlier := s.shifted(t.Args()[0])
	return base, earlier + length
}

// withoutPartner writes an anti join as a left join, which two streams can have.
func (s *stepper) withoutPartner(j *join) relation {
	found := s.define("found", expr.Literal(j.at, true))
	pairs := &join{at: j.at, kind: left, left: j.left, right: extended(j.at, j.right, found), conditions: j.conditions}
	return filtered(j.at, pairs, isNull(found.ref(j.at)))
}

// joinStreams returns the settings for a join of two streams, or nil if its right side ends and can be held whole.
func (s *stepper) joinStreams(j *pairing) ownSettings {
	if j.kind != inner && j.kind != left && !endless(j.right) {
		return nil
	}
	within, bounded := s.boundInTime(j)
	span, limited := s.Settings["forget_after"]
	switch {
	case j.kind != inner && j.kind != left:
		expr.Refuse(j.at, "two streams take JOIN, LEFT JOIN, RIGHT JOIN and NOT EXISTS; in place of EXISTS or IN, "+
			"use JOIN with DISTINCT")
	case bounded:
		span = within.String()
	case !endless(j.right):
		return nil
	case limited || s.UnboundedState && j.kind == inner:
		// Rows then pair if they arrive within that time of each other.
		j.time, j.withTime = expr.Function(j.at, "now"), expr.Function(j.at, "now")
		if !limited {
			span = (100 * 365 * 24 * time.Hour).String()
		}
	default:
		expr.Refuse(j.at, "this joins two streams, and would keep all their rows; bound it in time, as in "+
			"ON b.ts BETWEEN a.ts AND a.ts + INTERVAL 1 HOUR, or set forget_after, "+
			"or for an inner join the job's `unbounded_state: true`")
	}
	if j.keys == nil {
		j.keys = []joinKey{{mine: expr.Literal(j.at, 0), theirs: expr.Literal(j.at, 0)}}
	}
	return func(in, with *flow) Settings {
		settings := Settings{{"time", in.print(j.time)}, {"with_time", with.print(j.withTime)}, {"within", span}}
		lateness := s.lateness(max(in.lag.of(j.time), with.lag.of(j.withTime)))
		return slices.Concat(settings, lateness, s.inherited("idle", "max_ahead", "remember"))
	}
}
