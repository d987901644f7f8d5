package sql

import "github.com/jobrun/jobrun/internal/expr"

type tree = expr.Tree

// query is a whole query, or one in brackets.
type query struct {
	at   int
	with []*cte
	// body is a *selection, *setOperation, *valuesList or *query.
	body          any
	order         []ordering
	limit, offset *tree
}

// cte is one entry of WITH.
type cte struct {
	alias
	query *query
	uses  int
}

// alias names a table, and perhaps its columns.
type alias struct {
	at      int
	name    string
	columns []string
}

type ordering struct {
	value *tree
	direction
}

type direction struct{ descending, nullsLast bool }

type setOperation struct {
	at          int
	name        string // union, intersect or except
	all         bool
	left, right any
}

type valuesList struct {
	at   int
	rows [][]*tree
}

type selection struct {
	at       int
	distinct bool
	items    []item
	// from is nil, or a *tableName, *numbers, *query, *aliased, *joined, *lateral, *pivot or *unpivot.
	from                   any
	where, having, qualify *tree
	groups                 *groupBy
	windows                map[string]*window
}

type item struct {
	at    int
	value *tree
	// names are those after AS, and written is the text before it.
	names   []string
	written string
	// except are the columns that a star leaves out.
	except []*tree
}

type groupBy struct {
	at  int
	all bool
	// sets has one entry unless there is a ROLLUP, CUBE or GROUPING SETS, which several says.
	sets    [][]*tree
	several bool
}

// window is what follows OVER. It may build on one that WINDOW names.
type window struct {
	at        int
	base      string
	partition []*tree
	order     []ordering
	frame     string
}

// callOrder is the ORDER BY in an aggregate's call.
type callOrder struct{ keys []ordering }

type tableName struct {
	at   int
	name string
	cte  *cte // nil for a component
}

// numbers is the table range(...).
type numbers struct {
	at   int
	args []*tree
}

type aliased struct {
	alias
	source any
}

// joinKind has the names of the join component's `how`.
type joinKind string

const (
	inner joinKind = "inner"
	left  joinKind = "left"
	right joinKind = "right"
	full  joinKind = "full"
	semi  joinKind = "semi"
	anti  joinKind = "anti"
	notIn joinKind = "not_in"
	// Only steps are of these kinds.
	cross     joinKind = "cross"
	rightSemi joinKind = "right_semi"
	rightAnti joinKind = "right_anti"
)

type joined struct {
	at            int
	kind          joinKind
	natural, asOf bool
	left, right   any
	on            *tree
	using         []*tree
}

// lateral is a call such as explode(list) that gives rows for each row of a source, which may be nil.
type lateral struct {
	alias
	source    any
	call      *tree
	keepEmpty bool
}

type pivot struct {
	at         int
	source     any
	aggregates []item
	key        *tree
	values     []item
}

type unpivot struct {
	at        int
	source    any
	keepNulls bool
	values    []string
	label     string
	columns   []item
}
