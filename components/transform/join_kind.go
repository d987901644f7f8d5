package transform

// joinKind is a value of `how`.
type joinKind string

const (
	leftJoin      joinKind = "left"
	innerJoin     joinKind = "inner"
	rightJoin     joinKind = "right"
	fullJoin      joinKind = "full"
	crossJoin     joinKind = "cross"
	semiJoin      joinKind = "semi"
	antiJoin      joinKind = "anti"
	notInJoin     joinKind = "not_in"
	rightSemiJoin joinKind = "right_semi"
	rightAntiJoin joinKind = "right_anti"
)

// keepsUnmatched reports whether a row without a match passes with nulls.
func (k joinKind) keepsUnmatched() bool { return k == leftJoin || k == fullJoin }

// needsUnmatched reports whether a row without a match comes out of the main port.
func (k joinKind) needsUnmatched() bool { return k.keepsUnmatched() || k == antiJoin || k == notInJoin }

// filters reports whether the output is some of the input's rows, as they are.
func (k joinKind) filters() bool { return k == semiJoin || k == antiJoin || k == notInJoin }

// filtersTable reports whether the output is some of the table's rows.
func (k joinKind) filtersTable() bool { return k == rightSemiJoin || k == rightAntiJoin }

// givesTableRows reports whether rows of the table come out alone, at the end.
func (k joinKind) givesTableRows() bool { return k == rightJoin || k == fullJoin || k.filtersTable() }
