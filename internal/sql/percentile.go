package sql

import (
	"slices"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/expr"
	"github.com/jobrun/jobrun/schema"
)

// isPercentile reports whether a tree calls one of the percentiles that only a query has.
func isPercentile(t *tree) bool {
	return slices.Contains([]string{"percentile_cont", "percentile_disc", "percentile_approx", "approx_percentile"}, t.Function())
}

// percentile writes such a call, which may have OVER, with the functions of the steps. Its names are yet to be resolved.
func (p *planner) percentile(written *tree, s *scope) *tree {
	call, at := written, written.At()
	if written.Operator() == over {
		call = written.Args()[0]
	}
	total := func(name string, args ...*tree) *tree {
		t := expr.Function(call.At(), name, args...).WithFilter(call.Filter())
		if written != call {
			return written.WithArgs(t, written.Args()[1]).WithAlias("")
		}
		return t
	}
	key, fraction := percentileArguments(call)
	trial := expr.Function(call.At(), "percentile", expr.Literal(at, 0), p.resolve(fraction, s)) // checks the fraction
	several := p.aggregateType(trial).ID() == arrow.LIST
	if call.Function() == "percentile_cont" {
		if key.descending {
			fraction = op("-", expr.Literal(at, 1), fraction)
		}
		return total("percentile", key.value, fraction)
	}
	if written != call {
		if w := written.Args()[1].Target().(*window).within(s.windows); w.order != nil || w.frame != "" {
			expr.Refuse(call.At(), "%s works only over a whole partition; leave ORDER BY and the frame out", call.Function())
		}
	}
	// The others give the first value that has this share of the values at or before it.
	values, count := total("collect_list", key.value), total("count", key.value)
	inOrder := expr.Function(at, "sort_array", values, expr.Literal(at, !key.descending))
	pick := func(fraction *tree) *tree {
		place := expr.Function(at, "greatest", expr.Literal(at, 1), expr.Function(at, "ceil", op("*", fraction, count)))
		return expr.Function(at, "element_at", inOrder, expr.Cast(place, schema.Int))
	}
	value := pick(fraction)
	switch {
	case several && fraction.Function() != "array":
		expr.Refuse(fraction.At(), "spell several fractions out, as in array(0.5, 0.9)")
	case several:
		value = fraction.WithArgs(each(fraction.Args(), pick)...)
	}
	return when(op(">", count, expr.Literal(at, 0)), value)
}

// percentileArguments leaves out the accuracy of percentile_approx, since the result is exact.
func percentileArguments(call *tree) (key ordering, fraction *tree) {
	args := call.Args()
	if call.Function() == "percentile_cont" || call.Function() == "percentile_disc" {
		order, ordered := call.Target().(*callOrder)
		if !ordered || len(order.keys) != 1 || len(args) != 1 {
			expr.Refuse(call.At(), "write %s(0.5) WITHIN GROUP (ORDER BY value)", call.Function())
		}
		return order.keys[0], args[0]
	}
	plain := call.Equal(expr.Function(call.At(), call.Function(), args...).WithFilter(call.Filter())) // without DISTINCT or an order
	if !plain || len(args) < 2 || len(args) > 3 {
		expr.Refuse(call.At(), "write %s(value, 0.5)", call.Function())
	}
	return ordering{value: args[0]}, args[1]
}
