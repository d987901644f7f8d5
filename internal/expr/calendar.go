package expr

import (
	"errors"
	"math"
	"strings"
	"time"
	_ "time/tzdata" // results must not depend on the machine having zone files

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

const (
	microsPerSecond = 1_000_000
	microsPerMinute = 60 * microsPerSecond
	microsPerHour   = 60 * microsPerMinute
	microsPerDay    = 24 * microsPerHour

	// maxDays keeps a date, with any time of day and zone, within a timestamp's range.
	maxDays = math.MaxInt64/microsPerDay - 2
)

var errDateRange = errors.New("the result is outside the range of dates")

func floorDiv(a, b int64) int64 { return a/b - int64(bit(a%b < 0)) }

func floorMod(a, b int64) int64 { return a - floorDiv(a, b)*b }

// toLocal returns what a zone's clocks show at an instant, both in microseconds since 1970.
func toLocal(micros int64, zone *time.Location) int64 {
	if zone == time.UTC {
		return micros
	}
	_, offset := time.UnixMicro(micros).In(zone).Zone()
	return micros + int64(offset)*microsPerSecond
}

// fromLocalNear is schema.FromLocal, except that of a time that occurs twice it
// picks the one with the offset of a given instant, as Java's calendar arithmetic does.
func fromLocalNear(local, near int64, zone *time.Location) int64 {
	if same := local - (toLocal(near, zone) - near); toLocal(same, zone) == local {
		return same
	}
	return schema.FromLocal(local, zone)
}

func (l timeline) dayOf(value int64) int32 {
	local, _ := l.local(value)
	return int32(floorDiv(local, microsPerDay))
}

func checkedDate(days int64) (int32, error) {
	if days < -maxDays || days > maxDays {
		return 0, errDateRange
	}
	return int32(days), nil
}

func (l timeline) startOfDay(days int32) (int64, error) {
	if _, err := checkedDate(int64(days)); err != nil {
		return 0, err
	}
	return l.join(schema.FromLocal(int64(days)*microsPerDay, l.zone), 0)
}

func civil(days int32) time.Time { return time.Unix(int64(days)*86400, 0).UTC() }

// daysAt is the inverse of civil. Like time.Date, it carries what is out of range.
func daysAt(year int, month time.Month, day int) int64 {
	return time.Date(year, month, day, 0, 0, 0, 0, time.UTC).Unix() / 86400
}

func addDays(days, count int32) (int32, error) { return checkedDate(int64(days) + int64(count)) }

// addMonths keeps the day of the month, or takes the last day of a shorter month.
func addMonths(days, count int32) (int32, error) {
	year, month, day := civil(days).Date()
	month += time.Month(count)
	return checkedDate(min(daysAt(year, month, day), daysAt(year, month+1, 0)))
}

// moveDate changes the date of an instant and keeps its time on the zone's clocks.
func moveDate(micros int64, zone *time.Location, move func(days, count int32) (int32, error), count int32) (int64, error) {
	local := toLocal(micros, zone)
	days, err := move(int32(floorDiv(local, microsPerDay)), count)
	return fromLocalNear(int64(days)*microsPerDay+floorMod(local, microsPerDay), micros, zone), err
}

// addElapsed adds a span to a time that counts the same unit.
func addElapsed(value, span int64) (int64, error) {
	if sum := value + span; (value^sum)&(span^sum) >= 0 {
		return sum, nil
	}
	return 0, errDateRange
}

// addSpan adds an interval's whole days on the calendar and the rest as elapsed time, as Spark does.
func addSpan(micros, span int64, zone *time.Location) (int64, error) {
	moved, err := moveDate(micros, zone, addDays, int32(span/microsPerDay))
	if err != nil {
		return 0, err
	}
	return addElapsed(moved, span%microsPerDay)
}

// unit is a calendar unit: so many months, or else so many microseconds.
type unit struct{ months, micros int64 }

// nanosecond is the one unit that has neither.
var nanosecond = unit{}

var units = map[string]unit{
	"year": {months: 12}, "quarter": {months: 3}, "month": {months: 1},
	"week": {micros: 7 * microsPerDay}, "day": {micros: microsPerDay},
	"hour": {micros: microsPerHour}, "minute": {micros: microsPerMinute}, "second": {micros: microsPerSecond},
	"millisecond": {micros: 1000}, "microsecond": {micros: 1}, "nanosecond": nanosecond,
}

func findUnit(name string) (unit, bool) {
	u, ok := units[strings.TrimSuffix(strings.ToLower(name), "s")]
	return u, ok
}

func (c *checker) unit(name string) unit {
	u, ok := findUnit(name)
	if !ok {
		c.must(schema.Unknown("unit", name, sortedKeys(units)))
	}
	return u
}

func (u unit) interval() *node {
	switch {
	case u == nanosecond:
		return constantOf(nanosInterval, int64(1))
	case u.months > 0:
		return constantOf(monthsInterval, int32(u.months))
	case u.micros >= microsPerDay:
		return constantOf(daysInterval, u.micros)
	}
	return constantOf(timeInterval, u.micros)
}

// interval checks a literal such as INTERVAL 1 DAY 12 HOURS.
func (c *checker) interval(amounts []*syntax) *node {
	var sum *node
	for _, written := range amounts {
		u, amount := c.unit(written.alias), c.numeric(c.check(written))
		if !isIntegral(amount.typ) && u.micros != microsPerSecond {
			c.refuse("only the seconds of an interval may have a fraction")
		}
		one := u.interval()
		if _, digits := digitsOf(amount.typ); digits > 6 {
			one = c.cast(one, nanosInterval)
		}
		part := c.scaleInterval("*", one, amount)
		if sum != nil {
			part = c.calendarArithmetic("+", sum, part)
		}
		sum = part
	}
	return sum
}

// calendarArithmetic checks an operator that has a date, timestamp or interval on either side.
func (c *checker) calendarArithmetic(op string, left, right *node) *node {
	if op == "+" && (isTemporal(right.typ) || isInterval(left.typ) && !isInterval(right.typ)) || op == "*" && isInterval(right.typ) {
		left, right = right, left
	}
	additive := op == "+" || op == "-"
	isTime := func(n *node) bool { return isTemporal(n.typ) || n.is(arrow.STRING, arrow.NULL) }
	switch {
	case (op == "*" || op == "/") && isInterval(left.typ) && isNumeric(right.typ):
		return c.scaleInterval(op, left, right)
	case additive && isInterval(left.typ) && left.typ.ID() == right.typ.ID():
		t := commonType(left.typ, right.typ)
		return c.apply(t, numberOperator(op, t), c.cast(left, t), c.cast(right, t))
	case additive && left.is(arrow.DATE32) && (isIntegral(right.typ) || right.is(arrow.NULL)):
		return c.apply(schema.Date, map2(addDays), left, c.signed(op, c.cast(right, schema.Int)))
	case additive && isTime(left) && isInterval(right.typ):
		return c.addInterval(left, c.signed(op, right))
	case op == "-" && isTime(left) && isTime(right):
		if !left.is(arrow.TIMESTAMP) && !right.is(arrow.TIMESTAMP) {
			args := c.unify(left, right)
			days := c.apply(schema.Long, total2(func(a, b int32) int64 { return int64(a) - int64(b) }), args...)
			return c.scaleInterval("*", unit{micros: microsPerDay}.interval(), days)
		}
		return c.timeBetween(c.asTime(left, right), c.asTime(right, left))
	case additive && isInterval(left.typ) && isInterval(right.typ):
		c.refuse("months and days cannot share an interval; add them one after the other")
	}
	c.refuse("%s does not apply to %s and %s; move a time with an interval, as in ts + INTERVAL 1 DAY", op, typeName(left.typ), typeName(right.typ))
	return nil
}

func (c *checker) signed(op string, n *node) *node {
	if op == "-" {
		return c.negate(n)
	}
	return n
}

// scaleInterval multiplies or divides an interval, to the nearest month, microsecond or nanosecond.
func (c *checker) scaleInterval(op string, span, factor *node) *node {
	count, t := schema.Long, arrow.DataType(timeInterval)
	if span.is(arrow.INTERVAL_MONTHS) {
		count, t = schema.Int, monthsInterval
	} else if op == "*" && isIntegral(factor.typ) || isNanosInterval(span.typ) {
		t = span.typ
	}
	scaled := c.arithmetic(op, c.apply(count, unchanged, span), factor)
	if !isIntegral(scaled.typ) {
		scaled = c.cast(scaled, schema.Decimal(schema.MaxPrecision, 0))
	}
	return c.apply(t, unchanged, c.cast(scaled, count))
}

func (c *checker) addInterval(moment, span *node) *node {
	// Text such as '2024-01-31' stands for a timestamp here, as in Spark.
	switch isDate := moment.is(arrow.DATE32); {
	case isDate && span.is(arrow.INTERVAL_MONTHS):
		return c.apply(schema.Date, map2(addMonths), moment, span)
	case isDate && arrow.TypeEqual(span.typ, daysInterval):
		return c.apply(schema.Date, map2(addDays), moment, c.cast(span, schema.Int))
	}
	moment = c.startFor(span, moment)
	line := c.timeline(moment.typ)
	add := moving(line, func(micros, span int64) (int64, error) { return addSpan(micros, span, line.zone) })
	switch {
	case span.is(arrow.INTERVAL_MONTHS):
		return c.apply(moment.typ, map2(moving(line, func(micros int64, months int32) (int64, error) {
			return moveDate(micros, line.zone, addMonths, months)
		})), moment, span)
	case isNanosInterval(span.typ):
		return c.apply(moment.typ, map2(func(value, nanos int64) (int64, error) {
			value, err := add(value, nanos/1000)
			if err != nil {
				return 0, err
			}
			return addElapsed(value, nanos%1000)
		}), moment, span)
	}
	return c.apply(moment.typ, map2(add), moment, span)
}

// startFor gives a time the type that can hold its sum with an interval.
func (c *checker) startFor(span, moment *node) *node {
	if !isNanosInterval(span.typ) {
		return c.asTime(moment)
	}
	if schema.IsNTZ(moment.typ) {
		c.refuse("a timestamp_ntz holds microseconds, and this interval counts nanoseconds")
	}
	return c.coerce(moment, schema.TimestampNano)
}

// addUnits is timestampadd, for which 24 hours are not a day on the calendar.
func (c *checker) addUnits(args []*node) *node {
	span := c.scaleInterval("*", c.unit(fixed[string](c, args[0], "the unit")).interval(), args[1])
	moment := c.startFor(span, args[2])
	switch {
	case isNanosInterval(span.typ):
		return c.apply(moment.typ, map2(addElapsed), moment, span)
	case arrow.TypeEqual(span.typ, timeInterval):
		return c.apply(moment.typ, map2(moving(c.timeline(moment.typ), addElapsed)), moment, span)
	}
	return c.addInterval(moment, span)
}
