package sql

import (
	"slices"
	"time"

	"github.com/jobrun/jobrun/internal/expr"
)

// joinKey is an equality of a join, with the sides converted to one type.
type joinKey struct {
	mine, theirs *tree
	nullSafe     bool
}

// flipped has the kind of join that gives the same rows with the sides swapped.
var flipped = map[joinKind]joinKind{inner: inner, left: right, right: left, full: full, semi: rightSemi, anti: rightAnti}

// oriented returns the join with the side that is to be held on the right: a table rather than a stream, or else the smaller.
func (s *stepper) oriented(j *join) *join {
	swap := !s.keepsOrder && rows(j.right) > rows(j.left)
	if !j.filters() && arrives(j.right) {
		swap = !arrives(j.left) || endless(j.right) && (!endless(j.left) || j.kind == right)
	}
	if !swap || j.asOf != nil || flipped[j.kind] == "" {
		return j
	}
	return &join{at: j.at, kind: flipped[j.kind], left: j.right, right: j.left, conditions: j.conditions}
}

// keys divides a join's conditions into its keys and the rest.
func (s *stepper) keys(j *join) (keys []joinKey, rest []*tree) {
	ofLeft := setOf(j.left.columns())
	for _, condition := range j.conditions {
		mine, theirs, ok := sides(condition, ofLeft)
		if ok && isEquality(condition) && condition.Find((*tree).IsRandom) == nil {
			mine, theirs = s.asKeys(mine, theirs)
			if !slices.ContainsFunc(keys, func(key joinKey) bool { return key.mine.Equal(mine) }) { // they are the keys of a mapping
				keys = append(keys, joinKey{mine, theirs, condition.Operator() == "<=>"})
				continue
			}
		}
		rest = append(rest, condition)
	}
	// A step takes nulls for equal in all its keys or in none.
	nullSafe, plain := divide(keys, func(key joinKey) bool { return key.nullSafe })
	if plain == nil {
		return nullSafe, rest
	}
	return plain, append(each(nullSafe, func(key joinKey) *tree { return op("<=>", key.mine, key.theirs) }), rest...)
}

// pairing is a join on its way to being a step.
type pairing struct {
	*join
	keys []joinKey
	rest []*tree
	// time and withTime are those of an ASOF JOIN, or of a join of two streams.
	time, withTime *tree
	// spread is how far apart the other times of two pairs with the same time may lie.
	spread time.Duration
}

// computedFirst moves a value of the held side into a map if it may fail, which there makes a reject and in the join
// would fail the run.
func (s *stepper) computedFirst(j *pairing, value *tree) *tree {
	if value.Function() == "now" || !s.mayFail(value) {
		return value
	}
	computed := s.define("key", value)
	j.right = extended(j.at, j.right, computed)
	return computed.ref(j.at)
}

func (s *stepper) join(written *join, needed columnSet) *flow {
	if written.kind == anti && streams(written.left) && endless(written.right) {
		return s.make(s.withoutPartner(written), needed)
	}
	j := &pairing{join: new(*s.oriented(written))}
	j.keys, j.rest = s.keys(j.join)
	component, own := s.joinComponent(j)
	var read []*tree
	for i, key := range j.keys {
		j.keys[i].theirs = s.computedFirst(j, key.theirs)
		read = append(read, key.mine, j.keys[i].theirs)
	}
	if j.time != nil {
		j.withTime = s.computedFirst(j, j.withTime)
		read = append(read, j.time, j.withTime)
	}
	all := needed.with(append(read, j.rest...)...)
	var in *flow
	if component == "lookup" {
		in = s.make(j.left, all)
	} else {
		in = s.held(j.at, j.left, all)
	}
	with := s.held(j.at, j.right, all)
	if in.taken[otherSide] && len(j.rest) > 0 {
		in = s.project(j.at, in, identities(j.at, all.of(j.left)))
	}
	if with.taken[otherSide] && len(j.rest) > 0 {
		with = s.project(j.at, with, identities(j.at, all.of(j.right)))
	}
	s.refuseUpdates(j.at, with)
	if s.keepsOrder && !j.filters() {
		nameApart(j.join)
	}
	out := in.clone()
	if j.kind == rightSemi || j.kind == rightAnti {
		out = newFlow()
	}
	settings := append(Settings{{"with", with.links}, {"how", string(j.kind)}}, j.conditionSettings(in, with)...)
	if added := needed.of(j.right); (len(added) > 0 || len(out.taken) == 0) && !j.filters() {
		settings = append(settings, Setting{"columns", columnSettings(j.at, identities(j.at, added), with, out)})
	} else if !j.filters() {
		settings = append(settings, Setting{"columns", []string{}})
	}
	if j.kind == inner || j.kind == right {
		settings = append(settings, Setting{"unmatched", "drop"})
	}
	settings = append(settings, own(in, with)...)
	rejects := j.time != nil || s.anyMayFail(append(read, j.rest...)...)
	s.add(Step{Type: component, At: j.at, Settings: settings, Rejects: rejects}, in, out)
	if component == "join" && j.time != nil {
		out.lag = lag{max(in.lag.most, with.lag.most) + j.spread, columnOf(j.time)}
	}
	return out
}

// nameApart gives the right side's columns names that no left one has, needed or not. Later steps know their state by
// these names, so an edit must not pass one from a.qty to b.qty.
func nameApart(j *join) {
	all := newFlow()
	for _, c := range j.left.columns() {
		all.set(c, c.name)
	}
	for _, c := range setOf(j.right.columns()).of(j.right) {
		c.name = all.add(c)
	}
}

func (j *pairing) conditionSettings(in, with *flow) (settings Settings) {
	var keys Settings
	for _, key := range j.keys {
		keys = append(keys, Setting{in.print(key.mine), with.print(key.theirs)})
	}
	if keys != nil {
		settings = append(settings, Setting{"keys", keys})
	}
	if keys != nil && j.keys[0].nullSafe {
		settings = append(settings, Setting{"null_safe", "true"})
	}
	switch {
	case len(j.rest) > 0:
		settings = append(settings, Setting{"on", printOver(chain("and", j.rest...), in, with)})
	case keys == nil && j.time == nil && j.kind != cross:
		settings = append(settings, Setting{"on", "true"})
	}
	return settings
}

// ownSettings makes the settings that only one way of joining has.
type ownSettings func(in, with *flow) Settings

// joinComponent chooses the component for a join.
func (s *stepper) joinComponent(j *pairing) (string, ownSettings) {
	if j.asOf != nil {
		j.time, j.withTime = s.asKeys(j.asOf.Args()[0], j.asOf.Args()[1])
		return "lookup", func(in, with *flow) Settings { return s.asOfSettings(j, in, with) }
	}
	if streams(j.left) && streams(j.right) {
		if settings := s.joinStreams(j); settings != nil {
			return "join", settings
		}
	}
	var own Settings
	component := "join"
	switch {
	case endless(j.right):
		expr.Refuse(j.at, "this needs all rows of a stream that runs until it is signalled; select from the stream, "+
			"and look its rows up in the table")
	case (!arrives(j.left) || arrives(j.right)) && j.kind == inner && len(j.conditions) == 0:
		j.kind = cross
	case !arrives(j.left) || arrives(j.right):
	case j.kind == inner || j.kind == left:
		component, own = "lookup", Settings{{"match", "all"}}
	case j.kind == semi || j.kind == anti:
		component = "lookup"
	}
	return component, func(_, _ *flow) Settings { return own }
}

func (s *stepper) asOfSettings(j *pairing, in, with *flow) Settings {
	settings := Settings{{"time", in.print(j.time)}, {"with_time", with.print(j.withTime)}}
	if j.asOf.Operator()[0] == '<' {
		settings = append(settings, Setting{"direction", "forward"})
	}
	if len(j.asOf.Operator()) == 1 {
		settings = append(settings, Setting{"strict", "true"})
	}
	if streams(j.right) {
		settings = append(settings, s.inherited("lateness", "idle", "max_ahead", "history", "forget_after")...)
	}
	return Settings{{"as_of", settings}}
}
