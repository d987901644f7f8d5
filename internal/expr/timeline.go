package expr

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// timeline says how to read the values of one timestamp type, so that the calendar is written once, in microseconds.
type timeline struct {
	// zone is the job's. For a timestamp_ntz it is UTC, whose clocks never change.
	zone *time.Location
	nano bool
}

func (c *checker) timeline(t arrow.DataType) timeline {
	if schema.IsNTZ(t) {
		return timeline{zone: time.UTC}
	}
	return timeline{zone: c.Zone, nano: schema.IsNano(t)}
}

func (l timeline) split(value int64) (micros, nanos int64) {
	if l.nano {
		return schema.SplitNanos(value)
	}
	return value, 0
}

var errNanoRange = fmt.Errorf("the result %w", schema.ErrNanoRange)

// join undoes split. A type that counts microseconds drops the nanoseconds.
func (l timeline) join(micros, nanos int64) (int64, error) {
	if !l.nano {
		return micros, nil
	}
	if value, ok := schema.JoinNanos(micros, nanos); ok {
		return value, nil
	}
	return 0, errNanoRange
}

// local returns what the clocks show, in microseconds since 1970, and the nanoseconds after that.
func (l timeline) local(value int64) (micros, nanos int64) {
	micros, nanos = l.split(value)
	if l.zone != time.UTC { // which saves a call for each row
		micros = toLocal(micros, l.zone)
	}
	return micros, nanos
}

// moving makes a move that is written for microseconds keep the nanoseconds.
func moving[A any](l timeline, move func(micros int64, by A) (int64, error)) func(int64, A) (int64, error) {
	if !l.nano {
		return move
	}
	return func(value int64, by A) (int64, error) {
		micros, nanos := l.split(value)
		micros, err := move(micros, by)
		if err != nil {
			return 0, err
		}
		return l.join(micros, nanos)
	}
}

// commonTime returns the type in which two different dates or timestamps meet.
func commonTime(a, b arrow.DataType) arrow.DataType {
	switch {
	case schema.IsNano(a) || schema.IsNano(b):
		return schema.TimestampNano
	case schema.IsTimestamp(a) || schema.IsTimestamp(b):
		return schema.Timestamp
	}
	return schema.TimestampNTZ
}

// asTime leaves a timestamp of any type as it is, and converts a date or text to suit the times beside it.
func (c *checker) asTime(n *node, beside ...*node) *node {
	switch {
	case n.is(arrow.TIMESTAMP):
		return n
	case slices.ContainsFunc(beside, func(other *node) bool { return schema.IsNTZ(other.typ) }):
		return c.coerce(n, schema.TimestampNTZ)
	case hasNanos(n), n.value == nil && n.is(arrow.STRING) && slices.ContainsFunc(beside, isNano):
		return c.coerce(n, schema.TimestampNano)
	}
	return c.coerce(n, schema.Timestamp)
}

// asCoarseTime is asTime for a function whose result does not depend on nanoseconds, so text may have any.
func (c *checker) asCoarseTime(n *node, beside ...*node) *node {
	moment := c.asTime(n, beside...)
	if isTextColumn(n) {
		return c.cast(n, moment.typ)
	}
	return moment
}

func isTextColumn(n *node) bool { return n.is(arrow.STRING) && n.value == nil }

func isNano(n *node) bool { return schema.IsNano(n.typ) }

// hasNanos reports whether n is constant text that spells a time finer than a microsecond.
func hasNanos(n *node) bool {
	if !n.is(arrow.STRING) || n.value == nil || n.value.isNull(0) {
		return false
	}
	_, err := schema.ParseTimestamp(asBytes(read[string](n.value).at(0)), nil)
	return errors.Is(err, schema.ErrNanoseconds)
}

// keepingNanos reads such text as a timestamp(9) where it meets a timestamp, to whose type it would be cut.
func (c *checker) keepingNanos(values []*node) []*node {
	if !slices.ContainsFunc(values, func(n *node) bool { return n.is(arrow.TIMESTAMP) }) {
		return values
	}
	values = slices.Clone(values)
	for i, value := range values {
		if hasNanos(value) {
			values[i] = c.coerce(value, schema.TimestampNano)
		}
	}
	return values
}

// unifyToCompare is unify, except that a timestamp(9) can be compared with a time outside its range, such as 9999-12-31,
// and text with nanoseconds with a time that has none.
func (c *checker) unifyToCompare(values ...*node) []*node {
	values = c.keepingNanos(values)
	mayNotFit := func(n *node) bool {
		return !isNano(n) && (isTemporal(n.typ) || n.is(arrow.STRING) && n.value != nil) &&
			c.cast(n, schema.TimestampNano).value == nil
	}
	isNoTime := func(n *node) bool { return !assignable(n, schema.Timestamp) }
	if !slices.ContainsFunc(values, isNano) || !slices.ContainsFunc(values, mayNotFit) || slices.ContainsFunc(values, isNoTime) {
		return c.withNanosOfText(values, c.unify(values...))
	}
	seconds := make([]*node, len(values))
	for i, value := range values {
		t := schema.TimestampNano
		if mayNotFit(value) {
			t = schema.Timestamp
		}
		seconds[i] = c.cast(c.coerce(value, t), schema.Decimal(22, 9))
	}
	return seconds
}

// withNanosOfText turns values that were unified as microseconds into counts of nanoseconds, if any comes from a text column.
func (c *checker) withNanosOfText(values, unified []*node) []*node {
	t := unified[0].typ
	if t.ID() != arrow.TIMESTAMP || schema.IsNano(t) || !slices.ContainsFunc(values, isTextColumn) {
		return unified
	}
	count, format := schema.Decimal(22, 0), schema.TimeFormat{Zone: c.Zone}
	inNanos := func(micros int64) decimal { return decimalOf(micros).Mul(decimalOf(1000)) }
	parse := parser1(func(text []byte) (decimal, error) {
		micros, nanos, err := format.ParseSplit(t, text)
		return inNanos(micros).Add(decimalOf(nanos)), advisePattern(err, text, "timestamp")
	})
	for i, value := range values {
		if isTextColumn(value) {
			unified[i] = c.apply(count, parse, value)
		} else {
			unified[i] = c.apply(count, total1(inNanos), unified[i])
		}
	}
	return unified
}

// timeConversion casts between the timestamp types. The job's zone relates a timestamp_ntz to an instant.
func (c *checker) timeConversion(from, to arrow.DataType) kernel {
	source, target, zone := c.timeline(from), c.timeline(to), c.Zone
	fromNTZ, toNTZ := schema.IsNTZ(from), schema.IsNTZ(to)
	return map1(func(value int64) (int64, error) {
		micros, nanos := source.split(value)
		if fromNTZ {
			micros = schema.FromLocal(micros, zone)
		} else if toNTZ {
			micros = toLocal(micros, zone)
		}
		return target.join(micros, nanos)
	})
}

// printer shows the clock as Spark does, as in 2024-01-31 10:15:00.
func (l timeline) printer() kernel {
	return printer(func(dst []byte, value int64) []byte {
		local, nanos := l.local(value)
		if nanos == 0 {
			dst = schema.AppendTimestamp(dst, local)
		} else {
			dst = time.UnixMicro(local).Add(time.Duration(nanos)).UTC().AppendFormat(dst, time.RFC3339Nano)
		}
		dst[bytes.LastIndexByte(dst, 'T')] = ' '
		return dst[:len(dst)-len("Z")]
	})
}

// timeBetween checks end - start, which is taken on the clocks, as in Spark.
func (c *checker) timeBetween(end, start *node) *node {
	last, first := c.timeline(end.typ), c.timeline(start.typ)
	span, t := timeline{nano: last.nano || first.nano}, timeInterval
	if span.nano {
		t = nanosInterval
	}
	return c.apply(t, map2(func(a, b int64) (int64, error) {
		a, aNanos := last.local(a)
		b, bNanos := first.local(b)
		micros, err := addElapsed(a, -b)
		if err != nil || !span.nano {
			return micros, err
		}
		borrow, nanos := schema.SplitNanos(aNanos - bNanos)
		if nanos, ok := schema.JoinNanos(micros+borrow, nanos); ok {
			return nanos, nil
		}
		return 0, errors.New("an interval in nanoseconds spans at most 292 years; use timestampdiff")
	}), end, start)
}

// shifting builds a function that moves a time by the offset of a zone, and keeps its type.
func shifting(shift func(micros int64, zone *time.Location) int64) builder {
	return func(c *checker, args []*node) *node {
		moment := c.asTime(args[0])
		move := moving(c.timeline(moment.typ), func(micros int64, zone *time.Location) (int64, error) {
			return shift(micros, zone), nil
		})
		return withPattern(moment.typ, findZone, move)(c, []*node{moment, args[1]})
	}
}

func (c *checker) convertZone(args []*node) *node {
	if len(args) == 2 {
		args = append([]*node{constantOf(schema.String, c.Zone.String())}, args...)
	}
	if !assignable(args[2], schema.TimestampNTZ) {
		c.refuse("convert_timezone needs a time as its last argument, not a value of type %s", typeName(args[2].typ))
	}
	if isNano(args[2]) {
		c.refuse("convert_timezone gives microseconds; use from_utc_timestamp, or CAST the time to timestamp_ntz")
	}
	utc := shifting(schema.FromLocal)(c, []*node{c.coerce(args[2], schema.TimestampNTZ), args[0]})
	return shifting(toLocal)(c, []*node{utc, c.text(args[1])})
}

// counting builds the functions that count units of so many microseconds since 1970.
func counting(micros int64) builder {
	return func(c *checker, args []*node) *node {
		moment, unit := c.instant(args[0]), micros
		if isNano(moment) {
			unit *= 1000
		}
		return c.apply(schema.Long, total1(func(value int64) int64 { return floorDiv(value, unit) }), moment)
	}
}

// instant is asCoarseTime for a function that has no meaning without a zone.
func (c *checker) instant(n *node) *node {
	if schema.IsNTZ(n.typ) {
		c.refuse("a timestamp_ntz has no zone, and so no distance from 1970; " +
			"CAST it to timestamp first, which places it in the job's zone")
	}
	return c.asCoarseTime(n)
}

// locals is local for a whole vector. It looks a zone's offset up only when a time lies outside the stretch of the last one.
func (l timeline) locals(times *vector) reader[int64] {
	values := read[int64](times)
	if l.zone == time.UTC && !l.nano {
		return values
	}
	locals := make([]int64, len(values.values))
	var from, until, offset int64
	for row, value := range values.values {
		micros, _ := l.split(value)
		if (micros < from || micros >= until) && !times.isNull(row) {
			from, until, offset = zoneStretch(micros, l.zone)
		}
		locals[row] = micros + offset
	}
	return reader[int64]{locals, values.mask}
}

// zoneStretch returns a zone's offset at an instant, and instants around it between which that holds.
func zoneStretch(micros int64, zone *time.Location) (from, until, offset int64) {
	const near = 400 * microsPerDay
	at := time.UnixMicro(micros).In(zone)
	from, until = max(micros, math.MinInt64+near)-near, min(micros, math.MaxInt64-near)+near
	start, end := at.ZoneBounds()
	if !start.IsZero() && start.After(time.UnixMicro(from)) {
		from = start.UnixMicro()
	}
	if !end.IsZero() && end.Before(time.UnixMicro(until)) {
		until = end.UnixMicro()
	}
	_, seconds := at.Zone()
	return from, until, int64(seconds) * microsPerSecond
}

// The loops below divide by constants, which is several times faster than by a variable.

func (l timeline) days(f *frame, args []*vector) *vector {
	locals := l.locals(args[0])
	out, days := result[int32](f, args)
	for row := range days {
		days[row] = int32(floorDiv(locals.at(row), microsPerDay))
	}
	return out
}

func (l timeline) hours(f *frame, args []*vector) *vector {
	locals := l.locals(args[0])
	out, hours := result[int32](f, args)
	for row := range hours {
		hours[row] = int32(uint64(floorMod(locals.at(row), microsPerDay)) / microsPerHour)
	}
	return out
}

func (l timeline) minutes(f *frame, args []*vector) *vector {
	locals := l.locals(args[0])
	out, minutes := result[int32](f, args)
	for row := range minutes {
		minutes[row] = int32(uint64(floorMod(locals.at(row), microsPerHour)) / microsPerMinute)
	}
	return out
}

// alikeWithin makes a kernel of a function of a time that gives one result for all the times of a
// stretch of the given length. The stretches start at 1970, and times that follow each other mostly share one.
//
//go:noinline
func alikeWithin[T int32 | int64, R any](length T, fn func(T) (R, error)) kernel {
	return func(f *frame, args []*vector) *vector {
		times := read[T](args[0])
		out, values := result[R](f, args)
		var start T
		var last R
		known := false
		for row := range values {
			if t := times.at(row); !known || t < start || uint64(t)-uint64(start) >= uint64(length) {
				var err error
				last, err = fn(t)
				start, known = t-T(floorMod(int64(t), int64(length))), err == nil
				if err != nil {
					f.reject(out, row, err)
				}
			}
			values[row] = last
		}
		return out
	}
}
