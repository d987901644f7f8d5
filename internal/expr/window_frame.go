package expr

import (
	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// Unbounded is an offset beyond the rows of any partition.
const Unbounded = 1 << 60

// Frame is the part of a row's partition that a function sees.
type Frame struct {
	Range      bool
	Start, End Bound
}

// Bound is one end of a frame.
type Bound struct {
	// Offset counts rows, and is negative for PRECEDING. In a RANGE it is 0, or Unbounded either way.
	Offset int64
	// Compared is set for a RANGE with an amount. It has the key of the order, and that key moved by the amount, in one type.
	Compared []*Expr
}

// over is a parsed OVER clause.
type over struct{ frame *frameSyntax }

type frameSyntax struct {
	at         int
	isRange    bool
	start, end boundSyntax
}

type boundSyntax struct {
	// side is -1 for PRECEDING, 0 for CURRENT ROW and 1 for FOLLOWING.
	side   int64
	amount *syntax // nil if it is unbounded
}

// over parses the clause that may follow a call.
func (p *parser) over() *over {
	if !p.sees("over") || p.second().spelling() != "(" {
		return nil
	}
	p.take()
	p.take()
	if p.sees("partition", "order") {
		refuse(p.next.at, "OVER holds only a frame here; the analytic's settings partition_by and order_by give the rest")
	}
	clause := &over{frame: p.frame()}
	p.expect(")")
	return clause
}

// frame parses ROWS or RANGE, if that comes next.
func (p *parser) frame() *frameSyntax {
	if p.sees("groups") {
		refuse(p.next.at, "a frame counts ROWS or a RANGE; for groups, take a RANGE over dense_rank()")
	}
	if !p.sees("rows", "range") {
		return nil
	}
	unit := p.take()
	frame := &frameSyntax{at: unit.at, isRange: unit.spelling() == "range"}
	between := p.accept("between")
	frame.start = p.bound()
	if between {
		p.expect("and")
		frame.end = p.bound()
	}
	return frame
}

func (p *parser) bound() (bound boundSyntax) {
	if p.accept("current") {
		p.expect("row")
		return bound
	}
	if !p.accept("unbounded") {
		bound.amount = p.nested(func() *syntax { return p.binary(0) })
	}
	switch {
	case p.accept("preceding"):
		bound.side = -1
	case p.accept("following"):
		bound.side = 1
	default:
		p.expected("PRECEDING or FOLLOWING")
	}
	return bound
}

// frame checks the frame of a call. The default is SQL's: all rows up to the last that ties with the current one.
func (w *windowing) frame(c *checker, clause *over) Frame {
	if clause == nil || clause.frame == nil {
		frame := Frame{Range: true, Start: Bound{Offset: -Unbounded}}
		if len(w.order) == 0 {
			frame.End.Offset = Unbounded
		}
		return frame
	}
	written := clause.frame
	frame := Frame{Range: written.isRange, Start: w.bound(c, written, written.start), End: w.bound(c, written, written.end)}
	reversed := !frame.Range && frame.Start.Offset > frame.End.Offset
	if reversed || frame.Start.Offset == Unbounded || frame.End.Offset == -Unbounded {
		refuse(written.at, "the frame starts after it ends; write the earlier bound first")
	}
	return frame
}

func (w *windowing) bound(c *checker, frame *frameSyntax, written boundSyntax) Bound {
	if written.amount == nil {
		return Bound{Offset: written.side * Unbounded}
	}
	c.refuseNegative(written.amount)
	if !frame.isRange {
		return Bound{Offset: written.side * c.wholeConstant(written.amount, "the number of rows")}
	}
	if len(w.order) != 1 {
		refuse(frame.at, "a RANGE with an amount needs exactly one key in the order, not %d; count ROWS instead", len(w.order))
	}
	op := "+"
	if (written.side < 0) != w.order[0].Descending {
		op = "-"
	}
	return Bound{Compared: w.compileTogether(parse(w.order[0].Text), written.amount, func(c *checker, key, amount *node) []*node {
		isDays := key.is(arrow.DATE32) && isIntegral(amount.typ)
		suits := isDays || isNumeric(key.typ) && isNumeric(amount.typ) || isTemporal(key.typ) && isInterval(amount.typ)
		if !suits {
			c.refuse("a RANGE takes a number for a key that is a number, and an interval for a time, but this is %s for %s",
				typeName(amount.typ), typeName(key.typ))
		}
		if key.is(arrow.INT32) { // so that a bound near the end of the type does not overflow
			key = c.cast(key, schema.Long)
		}
		return c.unifyToCompare(key, c.arithmetic(op, key, amount))
	})}
}

func (c *checker) refuseNegative(amount *syntax) {
	n := c.check(amount)
	if n.value == nil || n.value.isNull(0) {
		refuse(amount.at, "the amount of a frame must be a constant, and not null")
	}
	var negative bool
	switch {
	case isNumeric(n.typ):
		negative = read[float64](c.cast(n, schema.Double).value).at(0) < 0
	case n.is(arrow.INTERVAL_MONTHS):
		negative = read[int32](n.value).at(0) < 0
	case n.is(arrow.DURATION):
		negative = read[int64](n.value).at(0) < 0
	}
	if negative {
		refuse(amount.at, "the amount of a frame cannot be negative; PRECEDING and FOLLOWING give its direction")
	}
}
