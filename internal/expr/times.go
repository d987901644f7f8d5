package expr

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

func timeFunctions() []function {
	date, timestamp, number := schema.Date, schema.Timestamp, schema.Int
	part := func(name string) builder {
		return func(c *checker, args []*node) *node { return c.timePart(name, args[0]) }
	}
	ntz, nano := schema.TimestampNTZ, schema.TimestampNano
	return []function{
		{"run_time()", "When the run started, or the time given with `--at`. The same for every row.", "run_time() <= now()", "true",
			(*checker).runTime},
		{"current_timestamp|now()", "The time at which the batch is computed, in whole milliseconds.", "current_timestamp > TIMESTAMP '2024-01-01'", "true", (*checker).now},
		{"current_date|curdate()", "The date of `current_timestamp`.", "current_date > DATE '2024-01-01'", "true",
			func(c *checker, _ []*node) *node { return c.cast(c.now(nil), date) }},
		{"localtimestamp()", "`current_timestamp` on the clocks of the job's zone, as a `timestamp_ntz`.",
			"typeof(localtimestamp())", `"timestamp_ntz"`, func(c *checker, _ []*node) *node { return c.cast(c.now(nil), ntz) }},
		{"current_timezone()", "The job's `timezone`.", "current_timezone()", `"UTC"`,
			func(c *checker, _ []*node) *node { return constantOf(schema.String, c.Zone.String()) }},
		{"to_date(value any, [pattern string])", "Text read as a date, or the date of a timestamp.", "to_date('31/01/2024', 'dd/MM/yyyy')", `"2024-01-31"`, reading(date)},
		{"try_to_date(value any, [pattern string])", "`to_date`, or null where it fails.", "try_to_date('2024-02-30')", "null", trying(reading(date))},
		{"to_timestamp|to_timestamp_ltz(value any, [pattern string])", "Text read as a timestamp.",
			"to_timestamp('20240131 1015', 'yyyyMMdd HHmm')", `"2024-01-31T10:15:00Z"`, reading(timestamp)},
		{"try_to_timestamp(value any, [pattern string])", "`to_timestamp`, or null where it fails.", "try_to_timestamp('soon')", "null", trying(reading(timestamp))},
		{"to_timestamp_ntz(value any, [pattern string])", "Text without a zone read as a `timestamp_ntz`.",
			"to_timestamp_ntz('31.03.2024 02:30', 'dd.MM.yyyy HH:mm')", `"2024-03-31T02:30:00"`, reading(ntz)},
		{"to_timestamp_nanos(value any, [pattern string])", "Text read as a `timestamp(9)`.",
			"to_timestamp_nanos('2024 123456789', 'yyyy SSSSSSSSS')", `"2024-01-01T00:00:00.123456789Z"`, reading(nano)},
		{"lenient_timestamp(text string, pattern string)",
			"Text read as Java's `SimpleDateFormat` does: a field that is too large carries over, `yy` is at most 80 years before `run_time()`, " +
				"`SSS` counts milliseconds, and whatever follows the last field is ignored.",
			"lenient_timestamp('30/2/2024', 'dd/MM/yyyy')", `"2024-03-01T00:00:00Z"`, (*checker).lenientTimestamp},
		{"try_lenient_timestamp(text string, pattern string)", "`lenient_timestamp`, or null where it fails.",
			"try_lenient_timestamp('soon', 'yyyy')", "null", trying((*checker).lenientTimestamp)},
		{"date_format|to_char(time time, pattern string)", "Written in a pattern.",
			"date_format(DATE '2024-01-31', 'EEE d MMM yyyy')", `"Wed 31 Jan 2024"`, (*checker).formatTime},
		{"make_date(year int, month int, day int)", "A date from its parts.", "make_date(2024, 2, 29)", `"2024-02-29"`, returns(date, map3(makeDate))},
		{"make_timestamp|make_timestamp_ltz(year int, month int, day int, hour int, minute int, second number, [zone string])",
			"A timestamp from its parts.",
			"make_timestamp(2024, 1, 31, 10, 15, 1.5, 'Europe/Paris')", `"2024-01-31T09:15:01.5Z"`, (*checker).makeTimestamp},
		{"make_timestamp_ntz(year int, month int, day int, hour int, minute int, second number)",
			"A `timestamp_ntz` from its parts.",
			"make_timestamp_ntz(2024, 1, 31, 10, 15, 1.5)", `"2024-01-31T10:15:01.5"`, (*checker).makeLocalTime},
		{"make_dt_interval(days int = 0, hours int = 0, minutes int = 0, seconds number = 0)", "An interval of days and time.",
			"TIMESTAMP '2024-01-31' + make_dt_interval(1, 2)", `"2024-02-01T02:00:00Z"`, intervalOf("day", "hour", "minute", "second")},
		{"make_ym_interval(years int = 0, months int = 0)", "An interval of years and months.", "DATE '2024-01-31' + make_ym_interval(0, 1)", `"2024-02-29"`, intervalOf("year", "month")},
		{"year(date date)", "The year.", "year(DATE '2024-01-31')", "2024", part("year")},
		{"quarter(date date)", "The quarter, from 1.", "quarter(DATE '2024-05-31')", "2", part("quarter")},
		{"month(date date)", "The month, from 1.", "month(DATE '2024-05-31')", "5", part("month")},
		{"day|dayofmonth(date date)", "The day of the month.", "day(DATE '2024-05-31')", "31", part("day")},
		{"dayofyear(date date)", "The day of the year, from 1.", "dayofyear(DATE '2024-02-01')", "32", part("doy")},
		{"dayofweek(date date)", "1 for Sunday to 7 for Saturday.", "dayofweek(DATE '2024-01-31')", "4", part("dow")},
		{"weekday(date date)", "0 for Monday to 6 for Sunday.", "weekday(DATE '2024-01-31')", "2", returns(number, total1(weekday))},
		{"weekofyear(date date)", "The ISO week.", "weekofyear(DATE '2024-12-30')", "1", part("week")},
		{"dayname(date date)", "The day's name, in three letters.", "dayname(DATE '2024-01-31')", `"Wed"`,
			returns(schema.String, total1(func(days int32) string { return civil(days).Weekday().String()[:3] }))},
		{"monthname(date date)", "The month's name, in three letters.", "monthname(DATE '2024-01-31')", `"Jan"`,
			returns(schema.String, total1(func(days int32) string { return civil(days).Month().String()[:3] }))},
		{"hour(time time)", "The hour.", "hour('2024-01-31 10:15:30')", "10", part("hour")},
		{"minute(time time)", "The minute.", "minute('2024-01-31 10:15:30')", "15", part("minute")},
		{"second(time time)", "The whole seconds.", "second('2024-01-31 10:15:30.5')", "30",
			func(c *checker, args []*node) *node { return c.cast(c.timePart("second", args[0]), number) }},
		{"extract|date_part|datepart(part string, time any)", "One of `year`, `yearofweek`, `quarter`, `month`, `week`, `day`, `dow`, `dow_iso`, `doy`, `hour`, `minute` and `second` (with its fraction).",
			"extract(YEAR FROM DATE '2024-01-31')", "2024", func(c *checker, args []*node) *node {
				return c.timePart(fixed[string](c, args[0], "the part"), args[1])
			}},
		{"date_add|dateadd(date date, days int)", "So many days later, like `date + days`.", "date_add(DATE '2024-01-31', 1)", `"2024-02-01"`, returns(date, map2(addDays))},
		{"date_sub(date date, days int)", "So many days earlier.", "date_sub(DATE '2024-03-01', 1)", `"2024-02-29"`,
			func(c *checker, args []*node) *node { return c.arithmetic("-", args[0], args[1]) }},
		{"add_months(date date, months int)", "So many months later, or the last day of a shorter month.", "add_months(DATE '2024-01-31', 1)", `"2024-02-29"`, returns(date, map2(addMonths))},
		{"timestampadd(unit string, count long, time time)",
			"So many units later: days and longer units on the calendar, shorter ones as elapsed time.",
			"timestampadd(HOUR, 2, TIMESTAMP '2024-01-31 23:00:00')", `"2024-02-01T01:00:00Z"`, (*checker).addUnits},
		{"datediff|date_diff(end date, start date)", "The days from `start` to `end`.", "datediff(DATE '2024-03-01', DATE '2024-02-01')", "29", returns(number, numberOperator("-", number))},
		{"timestampdiff(unit string, start time, end time)",
			"The whole units from `start` to `end`, on the clocks of the job's zone.",
			"timestampdiff(MONTH, DATE '2024-01-31', DATE '2024-03-30')", "1", (*checker).unitsBetween},
		{"months_between(end time, start time, round boolean = true)",
			"The months from `start` to `end`, with the rest in 31sts, to 8 digits.",
			"months_between(DATE '2024-03-16', DATE '2024-01-01')", "2.48387097", (*checker).monthsBetween},
		{"last_day(date date)", "The last day of the month.", "last_day(DATE '2024-02-01')", `"2024-02-29"`, returns(date, total1(lastDay))},
		{"next_day(date date, weekday string)", "The next later date that is such a day.", "next_day(DATE '2024-01-31', 'Mon')", `"2024-02-05"`,
			withPattern(date, findWeekday, func(days, wanted int32) (int32, error) { return addDays(days, (wanted-weekday(days)+6)%7+1) })},
		{"trunc(date date, unit string)", "The first day of the `year`, `quarter`, `month` or `week`.", "trunc(DATE '2024-05-31', 'quarter')", `"2024-04-01"`,
			withPattern(date, findTruncation, func(days int32, u unit) (int32, error) { return u.firstDay(days), nil })},
		{"date_trunc(unit string, time time)", "The start of the unit, from `year` down to `microsecond`.",
			"date_trunc('hour', TIMESTAMP '2024-01-31 10:15:30')", `"2024-01-31T10:00:00Z"`, (*checker).truncateTime},
		{"from_utc_timestamp(time time, zone string)",
			"Moved by the zone's offset, so that in UTC it reads as the zone's clocks did.",
			"from_utc_timestamp(TIMESTAMP '2024-07-01 10:00:00', 'Europe/Paris')", `"2024-07-01T12:00:00Z"`,
			shifting(toLocal)},
		{"to_utc_timestamp(time time, zone string)",
			"The inverse: the instant at which the zone's clocks showed this UTC reading.",
			"to_utc_timestamp(TIMESTAMP '2024-07-01 12:00:00', '+02:00')", `"2024-07-01T10:00:00Z"`, shifting(schema.FromLocal)},
		{"convert_timezone(from string, to any, [time any])",
			"What the clocks of `to` show when those of `from` show a `timestamp_ntz`. " +
				"With two arguments, `from` is the job's zone.",
			"convert_timezone('Europe/Paris', 'Asia/Tokyo', TIMESTAMP_NTZ '2024-07-01 12:00:00')",
			`"2024-07-01T19:00:00"`, (*checker).convertZone},
		{"unix_timestamp|to_unix_timestamp([time any], [pattern string])", "The seconds since 1970 of a time, of text, or of now.", "unix_timestamp('1970-01-02 00:00:00')", "86400", (*checker).unixTimestamp},
		{"from_unixtime(seconds long, pattern string = 'yyyy-MM-dd HH:mm:ss')", "Seconds since 1970, written in a pattern.", "from_unixtime(86400)", `"1970-01-02 00:00:00"`,
			func(c *checker, args []*node) *node {
				return c.formatTime([]*node{c.cast(args[0], timestamp), args[1]})
			}},
		{"unix_seconds(time time)", "The seconds since 1970.", "unix_seconds(TIMESTAMP '1970-01-01 00:00:01.5')", "1",
			counting(microsPerSecond)},
		{"unix_millis(time time)", "The milliseconds since 1970.", "unix_millis(TIMESTAMP '1970-01-01 00:00:01.5')", "1500",
			counting(1000)},
		{"unix_micros(time time)", "The microseconds since 1970.", "unix_micros(TIMESTAMP '1970-01-01 00:00:01.5')",
			"1500000", counting(1)},
		{"unix_nanos(time time)", "The nanoseconds since 1970.", "unix_nanos(TIMESTAMP '1970-01-01 00:00:01.000000005')",
			"1000000005",
			func(c *checker, args []*node) *node {
				if !isTextColumn(args[0]) {
					args[0] = c.instant(args[0])
				}
				return c.apply(schema.Long, unchanged, c.coerce(args[0], nano))
			}},
		{"unix_date(date date)", "The days since 1970.", "unix_date(DATE '1970-01-02')", "1", returns(number, unchanged)},
		{"timestamp_seconds(seconds number)", "The time so many seconds after 1970.", "timestamp_seconds(1.5)", `"1970-01-01T00:00:01.5Z"`, converting(timestamp)},
		{"timestamp_millis(milliseconds long)", "The time so many milliseconds after 1970.", "timestamp_millis(1500)", `"1970-01-01T00:00:01.5Z"`,
			func(c *checker, args []*node) *node {
				return c.apply(timestamp, numberOperator("*", timestamp), args[0], constantOf(schema.Long, int64(1000)))
			}},
		{"timestamp_micros(microseconds long)", "The time so many microseconds after 1970.", "timestamp_micros(1)", `"1970-01-01T00:00:00.000001Z"`, returns(timestamp, unchanged)},
		{"timestamp_nanos(nanoseconds long)", "The `timestamp(9)` so many nanoseconds after 1970.",
			"timestamp_nanos(1)", `"1970-01-01T00:00:00.000000001Z"`, returns(nano, unchanged)},
		{"date_from_unix_date(days int)", "The date so many days after 1970.", "date_from_unix_date(1)", `"1970-01-02"`, returns(date, unchanged)},
	}
}

func converting(t arrow.DataType) builder {
	return func(c *checker, args []*node) *node { return c.cast(args[0], t) }
}

// reading builds to_date and to_timestamp.
func reading(t arrow.DataType) builder {
	return func(c *checker, args []*node) *node {
		if len(args) == 1 || isTemporal(args[0].typ) {
			return c.cast(args[0], t)
		}
		zone := c.Zone
		if schema.IsNTZ(t) || schema.IsNano(t) {
			return withPattern(t, schema.CompileDatePattern, func(text string, pattern *schema.DatePattern) (int64, error) {
				return pattern.ParseTime(t, asBytes(text), zone)
			})(c, []*node{c.text(args[0]), args[1]})
		}
		return c.cast(withPattern(schema.Timestamp, schema.CompileDatePattern, func(text string, pattern *schema.DatePattern) (int64, error) {
			return pattern.Parse(asBytes(text), zone)
		})(c, []*node{c.text(args[0]), args[1]}), t)
	}
}

func (c *checker) unixTimestamp(args []*node) *node {
	if len(args) == 0 {
		args = []*node{c.now(nil)}
	}
	moment, unit := args[0], int64(microsPerSecond)
	if !moment.is(arrow.TIMESTAMP) { // as in Spark, a timestamp_ntz counts as if it were in UTC
		moment = reading(schema.Timestamp)(c, args)
	} else if isNano(moment) {
		unit = int64(time.Second)
	}
	// Unlike a cast, this rounds a time before 1970 towards it.
	return c.apply(schema.Long, total1(func(value int64) int64 { return value / unit }), moment)
}

func (c *checker) formatTime(args []*node) *node {
	moment, zone := c.asTime(args[0]), c.Zone
	if pattern := args[1].value; pattern != nil && !pattern.isNull(0) && !strings.Contains(read[string](pattern).at(0), "SSSSSSS") {
		moment = c.asCoarseTime(args[0])
	}
	prepare := prepared(c, args[1], func(text string) (*schema.DatePattern, error) {
		pattern, err := schema.CompileDatePattern(text)
		if err == nil && pattern.HasZone() && schema.IsNTZ(moment.typ) {
			return nil, fmt.Errorf("date pattern %q has a zone, which a timestamp_ntz lacks; CAST it to timestamp first", text)
		}
		return pattern, err
	})
	line := c.timeline(moment.typ)
	return c.apply(schema.String, func(f *frame, args []*vector) *vector {
		times, patterns := read[int64](args[0]), prepare(args[1])
		if args[1].mask == 0 && !args[1].isNull(0) && f.outer == nil && f.rows > 1 {
			if pattern, err := patterns(0); err == nil && pattern.OnlyDate() {
				if texts := line.perDay(f, args[0], pattern); texts != nil {
					return texts
				}
			}
		}
		return computeText(f, args, func(dst []byte, row int) ([]byte, error) {
			pattern, err := patterns(row)
			if err != nil {
				return dst, err
			}
			return pattern.AppendTime(dst, moment.typ, times.at(row), zone), nil
		})
	}, moment, args[1])
}

func makeDate(year, month, day int32) (int32, error) {
	days, err := checkedDate(daysAt(int(year), time.Month(month), int(day)))
	if err == nil && (month < 1 || month > 12 || civil(days).Month() != time.Month(month) || civil(days).Day() != int(day)) {
		return 0, fmt.Errorf("%d-%02d-%02d is not a date", year, month, day)
	}
	return days, err
}

func (c *checker) makeLocalTime(args []*node) *node {
	clock := c.apply(schema.Long, map3(func(hour, minute int32, second decimal) (int64, error) {
		micros, _ := asWord(second)
		if uint32(hour) > 23 || uint32(minute) > 59 || uint64(micros) > microsPerMinute {
			return 0, fmt.Errorf("%d:%d:%s is not a time of day", hour, minute, showDecimal(second, 6))
		}
		return int64(hour)*microsPerHour + int64(minute)*microsPerMinute + micros, nil
	}), args[3], args[4], c.cast(args[5], schema.Decimal(16, 6)))
	join := total2(func(days int32, micros int64) int64 { return int64(days)*microsPerDay + micros })
	return c.apply(schema.TimestampNTZ, join, c.apply(schema.Date, map3(makeDate), args[:3]...), clock)
}

func (c *checker) makeTimestamp(args []*node) *node {
	local := c.makeLocalTime(args)
	if len(args) == 7 {
		return c.apply(schema.Timestamp, unchanged, shifting(schema.FromLocal)(c, []*node{local, args[6]}))
	}
	return c.cast(local, schema.Timestamp)
}

func findZone(name string) (*time.Location, error) {
	offset := strings.TrimPrefix(strings.TrimPrefix(name, "UTC"), "GMT")
	if len(offset) > 1 && (len(offset) == 2 || offset[2] == ':') {
		offset = offset[:1] + "0" + offset[1:]
	}
	for _, layout := range []string{"Z07:00", "Z0700", "Z07"} {
		if t, err := time.Parse(layout, offset); err == nil {
			_, seconds := t.Zone()
			return time.FixedZone(name, seconds), nil
		}
	}
	if zone, err := time.LoadLocation(name); err == nil && name != "" && name != "Local" {
		return zone, nil
	}
	return nil, fmt.Errorf("%s is not a time zone such as Europe/Paris or +01:00", schema.Quote([]byte(name)))
}

func intervalOf(units ...string) builder {
	return func(c *checker, args []*node) *node {
		sum := c.scaleInterval("*", c.unit(units[0]).interval(), args[0])
		for i := 1; i < len(units); i++ {
			sum = c.arithmetic("+", sum, c.scaleInterval("*", c.unit(units[i]).interval(), args[i]))
		}
		return sum
	}
}

// weekday counts from Monday; 1970 began on a Thursday.
func weekday(days int32) int32 { return int32(floorMod(int64(days)+3, 7)) }

func findWeekday(name string) (int32, error) {
	for day := range time.Weekday(7) {
		if len(name) >= 2 && strings.HasPrefix(strings.ToLower(day.String()), strings.ToLower(name)) {
			return int32(day+6) % 7, nil
		}
	}
	return 0, fmt.Errorf("%s is not a day of the week", schema.Quote([]byte(name)))
}

func lastDay(days int32) int32 {
	year, month, _ := civil(days).Date()
	return int32(daysAt(year, month+1, 0))
}

func (c *checker) timePart(name string, value *node) *node {
	ofDate := map[string]func(int32) int{
		"year":       func(days int32) int { return civil(days).Year() },
		"yearofweek": func(days int32) int { year, _ := civil(days).ISOWeek(); return year },
		"quarter":    func(days int32) int { return int(civil(days).Month()+2) / 3 },
		"month":      func(days int32) int { return int(civil(days).Month()) },
		"week":       func(days int32) int { _, week := civil(days).ISOWeek(); return week },
		"day":        func(days int32) int { return civil(days).Day() },
		"dow":        func(days int32) int { return int(weekday(days)+1)%7 + 1 },
		"dow_iso":    func(days int32) int { return int(weekday(days)) + 1 },
		"doy":        func(days int32) int { return civil(days).YearDay() },
	}
	if !assignable(value, schema.Timestamp) {
		c.refuse("%s needs a date or timestamp, not a value of type %s", c.here.text, typeName(value.typ))
	}
	plain := strings.Replace(strings.TrimSuffix(strings.ToLower(name), "s"), "dayofweek", "dow", 1)
	if part, ok := ofDate[plain]; ok {
		eachDay := alikeWithin(1, func(days int32) (int32, error) { return int32(part(days)), nil })
		return c.apply(schema.Int, eachDay, c.coerce(value, schema.Date))
	}
	moment := c.asCoarseTime(value)
	if plain == "second" && c.here.text != "second" { // extract gives the fraction too
		moment = c.asTime(value)
	}
	line := c.timeline(moment.typ)
	within := func(value, span int64) int64 {
		local, _ := line.local(value)
		return floorMod(local, span)
	}
	switch {
	case plain == "hour":
		return c.apply(schema.Int, line.hours, moment)
	case plain == "minute":
		return c.apply(schema.Int, line.minutes, moment)
	case plain == "second" && line.nano:
		return c.apply(schema.Decimal(11, 9), total1(func(value int64) decimal {
			return decimalOf(within(value, microsPerMinute)*1000 + floorMod(value, 1000))
		}), moment)
	case plain == "second":
		return c.apply(schema.Decimal(8, 6), total1(func(value int64) decimal {
			return decimalOf(within(value, microsPerMinute))
		}), moment)
	}
	c.must(schema.Unknown("part", name, append(sortedKeys(ofDate), "hour", "minute", "second")))
	return nil
}

var shortUnits = map[string]string{"yyyy": "year", "yy": "year", "mm": "month", "mon": "month", "dd": "day"}

func findTruncation(name string) (unit, error) {
	if u, ok := findUnit(cmp.Or(shortUnits[strings.ToLower(name)], name)); ok {
		return u, nil
	}
	return unit{}, errors.New(schema.Quote([]byte(name)) + " is not a unit such as year, quarter, month, week, day or hour")
}

// firstDay returns the day on which the unit that holds a date begins.
func (u unit) firstDay(days int32) int32 {
	switch {
	case u.months > 0:
		year, month, _ := civil(days).Date()
		return int32(daysAt(year, month-(month-1)%time.Month(u.months), 1))
	case u.micros > microsPerDay:
		return days - weekday(days)
	}
	return days
}

func (c *checker) truncateTime(args []*node) *node {
	moment := c.asCoarseTime(args[1])
	if name := args[0].value; name == nil || !name.isNull(0) && strings.HasPrefix(strings.ToLower(read[string](name).at(0)), "nano") {
		moment = c.asTime(args[1])
	}
	line := c.timeline(moment.typ)
	truncate := func(value int64, u unit) (int64, error) {
		switch {
		case u == nanosecond:
			return value, nil
		case u.months > 0 || u.micros >= microsPerDay:
			return line.startOfDay(u.firstDay(line.dayOf(value)))
		}
		micros, _ := line.split(value)
		local := toLocal(micros, line.zone)
		return line.join(fromLocalNear(local-floorMod(local, u.micros), micros, line.zone), 0)
	}
	if name := args[0].value; name != nil && !name.isNull(0) && line.zone == time.UTC && !line.nano {
		u, err := findTruncation(read[string](name).at(0))
		c.must(err)
		length := min(cmp.Or(u.micros, u.months*microsPerDay, 1), microsPerDay)
		return c.apply(moment.typ, alikeWithin(length, func(value int64) (int64, error) { return truncate(value, u) }), moment)
	}
	return withPattern(moment.typ, findTruncation, truncate)(c, []*node{moment, args[0]})
}

// monthAndRest splits a local time into months since the year 0, and microseconds since the month began.
func monthAndRest(local int64) (months, rest int64) {
	year, month, day := time.UnixMicro(local).UTC().Date()
	return int64(year)*12 + int64(month), int64(day-1)*microsPerDay + floorMod(local, microsPerDay)
}

func (c *checker) unitsBetween(args []*node) *node {
	u, from, to := c.unit(fixed[string](c, args[0], "the unit")), c.asTime(args[1], args[2]), c.asTime(args[2], args[1])
	if u == nanosecond {
		return c.apply(schema.Long, unchanged, c.cast(c.timeBetween(to, from), nanosInterval))
	}
	first, last := c.timeline(from.typ), c.timeline(to.typ)
	return c.apply(schema.Long, map2(func(start, end int64) (int64, error) {
		start, startNanos := first.local(start)
		end, endNanos := last.local(end)
		if endNanos != startNanos { // the last microsecond counts only if it is whole
			end += int64(bit(end < start && endNanos > startNanos) - bit(end > start && endNanos < startNanos))
		}
		if u.months == 0 {
			span, err := addElapsed(end, -start)
			return span / u.micros, err
		}
		firstMonth, firstRest := monthAndRest(start)
		lastMonth, lastRest := monthAndRest(end)
		months := lastMonth - firstMonth
		months += int64(bit(months < 0 && lastRest > firstRest) - bit(months > 0 && lastRest < firstRest))
		return months / u.months, nil
	}), from, to)
}

func (c *checker) monthsBetween(args []*node) *node {
	to, from := c.asCoarseTime(args[0], args[1]), c.asCoarseTime(args[1], args[0])
	last, first := c.timeline(to.typ), c.timeline(from.typ)
	split := func(line timeline, value int64) (months, day, seconds int64, endsMonth bool) {
		days := line.dayOf(value)
		micros, _ := line.split(value)
		months, rest := monthAndRest(int64(days) * microsPerDay)
		midnight := schema.FromLocal(int64(days)*microsPerDay, line.zone)
		return months, rest / microsPerDay, (micros - midnight) / microsPerSecond, days == lastDay(days)
	}
	return c.apply(schema.Double, map3(func(end, start int64, round bool) (float64, error) {
		endMonth, endDay, endSeconds, endIsLast := split(last, end)
		startMonth, startDay, startSeconds, startIsLast := split(first, start)
		months := float64(endMonth - startMonth)
		if endDay == startDay || endIsLast && startIsLast {
			return months, nil
		}
		months += float64((endDay-startDay)*86400+endSeconds-startSeconds) / (31 * 86400)
		if round {
			return math.Floor(months*1e8+0.5) / 1e8, nil
		}
		return months, nil
	}), to, from, args[2])
}
