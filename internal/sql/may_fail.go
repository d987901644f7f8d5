package sql

import (
	"slices"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/expr"
)

// These functions cannot fail if their first argument is text, or is not, and any others are constants.
var (
	safeOnText = strings.Fields("like ilike rlike lower upper length substring substr left right trim contains " +
		"startswith endswith")
	safeOnOthers = strings.Fields("size year quarter month day dayofmonth dayofweek hour minute second")
)

// mayFail reports whether an expression might reject a row, or give another value if it is computed elsewhere.
// It is true in case of doubt.
func (p *planner) mayFail(t *tree) bool {
	name, args := t.Operator(), t.Args()
	switch {
	case columnOf(t) != nil:
		return false
	case name == "and" || name == "or" || name == "not":
		return slices.ContainsFunc(args, func(arg *tree) bool { return p.mayFail(arg) || !p.is(arg, arrow.BOOL) })
	}
	facts, err := expr.Check(t, p.Scope)
	if err != nil || facts.Value != nil {
		return err != nil
	}
	constant, varying := divide(args, p.isConstant)
	if len(varying) == 0 || slices.ContainsFunc(varying, p.mayFail) {
		return true
	}
	isText := func(t *tree) bool { return p.is(t, arrow.STRING) }
	onlyFirstVaries := len(varying) == 1 && varying[0] == args[0]
	switch function := t.Function(); {
	case name == "is null" || t.Field() != "":
		return false
	case mirrored[name] != "" || name == "in" || name == "between" || function == "coalesce":
		// Text that meets another type is converted. For a constant that has been done, and a parameter suits text as it is.
		others := slices.DeleteFunc(constant, func(t *tree) bool { return t.IsNull() || t.IsParam() })
		return slices.ContainsFunc(varying, isText) && slices.ContainsFunc(append(others, varying...), func(t *tree) bool {
			return !isText(t)
		})
	case name == "+" || name == "-":
		return !onlyFirstVaries || !args[1].IsInterval() || isText(args[0]) // a time leaves its range only in the most distant years
	case slices.Contains(safeOnText, function):
		return !onlyFirstVaries || !isText(args[0])
	case slices.Contains(safeOnOthers, function):
		return !onlyFirstVaries || isText(args[0])
	}
	return true
}

func (p *planner) isConstant(t *tree) bool {
	if t.IsInterval() {
		return true
	}
	facts, err := expr.Check(t, p.Scope)
	return err == nil && facts.Value != nil
}

func (p *planner) is(t *tree, id arrow.Type) bool {
	facts, err := expr.Check(t, p.Scope)
	return err == nil && facts.Type.ID() == id
}

// sameKind reports whether values of two types meet without any being read from text.
func sameKind(a, b arrow.DataType) bool {
	return expr.CommonType(a, b) != nil && (a.ID() == arrow.STRING) == (b.ID() == arrow.STRING)
}
