package java

import (
	"slices"
	"strconv"
	"strings"
)

// withoutAccents follows TalendString's table, which also turns × into * and ß into B.
const withoutAccents = "translate(replace(replace($1, 'Æ', 'AE'), 'æ', 'ae'), " +
	"'ÀÁÂÃÄÅÇÈÉÊËÌÍÎÏÐÑÒÓÔÕÖ×ØÙÚÛÜÝÞßàáâãäåçèéêëìíîïðñòóôõö÷øùúûüýþÿ', " +
	"'AAAAAACEEEEIIIIDNOOOOO*0UUUUY_Baaaaaaceeeeiiiidnooooo/0uuuuy_y')"

func routines() []callable {
	return []callable{
		{"StringHandling.UPCASE(String?) String?", "upper($1)", nil},
		{"StringHandling.DOWNCASE(String?) String?", "lower($1)", nil},
		{"StringHandling.TRIM(String?) String?", "trim_blanks($1)", nil},
		{"StringHandling.FTRIM(String?) String?", `regexp_replace($1, r'^[\x00- ]+', '')`, nil},
		{"StringHandling.BTRIM(String?) String?", `regexp_replace($1, r'[\x00- ]+$', '')`, nil},
		{"StringHandling.LTRIM(String?) String", "", vacantIsNull(`regexp_replace($1, r'^[\x00- ]+', '')`)},
		{"StringHandling.RTRIM(String?) String", "", vacantIsNull(`regexp_replace($1, r'[\x00- ]+$', '')`)},
		{"StringHandling.LPAD(String? int) String", "", vacantIsNull("if(#2 < 1, NULL, lpad($1, greatest($2, length($1))))")},
		{"StringHandling.RPAD(String? int) String", "", vacantIsNull("if(#2 < 1, NULL, rpad($1, greatest($2, length($1))))")},
		{"StringHandling.LPAD(String? int String) String",
			"", vacantIsNull("if(#2 < 1, NULL, lpad($1, greatest($2, length($1)), $3))")},
		{"StringHandling.RPAD(String? int String) String",
			"", vacantIsNull("if(#2 < 1, NULL, rpad($1, greatest($2, length($1)), $3))")},
		{"StringHandling.SUBSTR(String? int int?) String",
			"", vacantIsNull("substring($1, greatest($2, -length($1)), coalesce($3, length($1)))")},
		{"StringHandling.LEN(String?) int", "length($1) ?? -1", nil},
		{"StringHandling.LEFT(String? int) String?", "left($1, $2) !! #2 >= 0 OR #1 IS NULL", nil},
		{"StringHandling.RIGHT(String? int) String?", "right($1, $2) !! #2 >= 0 OR #1 IS NULL", nil},
		{"StringHandling.INDEX(String? String?) int", "instr($1, $2) - 1 ?? -1", nil},
		{"StringHandling.COUNT(String? String) int", "", count},
		{"StringHandling.CHANGE|StringHandling.EREPLACE(String? String String) String", "", replaceAll},
		{"StringHandling.IS_ALPHA(String?) boolean", `#1 RLIKE r'^\pL*$' ?? false`, nil},
		{"StringHandling.DQUOTE(String?) String?", `'"' || #1 || '"'`, nil},
		{"StringHandling.SQUOTE(String?) String?", `'''' || #1 || ''''`, nil},
		{"StringHandling.SPACE(int) String", "space($1)", nil},
		{"StringHandling.STR(char int) String", "repeat($1, $2)", nil},
		{"TalendString.getAsciiRandomString(int) String", "randstr($1)", nil},
		{"TalendString.removeAccents(String) String", withoutAccents, nil},
		{"TalendString.talendTrim(String? char int) String?",
			"CASE sign($3) WHEN 0 THEN btrim($1, $2) WHEN 1 THEN ltrim($2, $1) ELSE rtrim($2, $1) END", nil},
		{"TalendDataGenerator.getFirstName() String", "", sample("Ada,Ben,Clara,David,Emma,Felix,Grace,Henry,Iris,Jack")},
		{"TalendDataGenerator.getLastName() String", "", sample("Baker,Clark,Davis,Evans,Green,Hall,King,Lewis,Moore,Reed")},
		{"TalendDataGenerator.getUsStreet() String", "", sample("Main Street,Oak Avenue,Mill Road,Park Lane,Lake Drive")},
		{"TalendDataGenerator.getUsCity() String", "", sample("Albany,Austin,Boise,Boston,Denver,Dover,Helena,Salem")},
		{"TalendDataGenerator.getUsState() String", "", sample("Alaska,Florida,Idaho,Iowa,Maine,Ohio,Texas,Utah")},
		{"TalendDataGenerator.getUsStateId() String", "", sample("AK,FL,ID,IA,ME,OH,TX,UT")},
		{"Relational.NOT(boolean) boolean", "", func(t *translator, a []Value) Value { return t.unary("!", a[0]) }},
		{"Relational.isNull(Any?) int", "if(#1 IS NULL, 1, 0)", nil},
		{"Mathematical.ABS(double) double", "abs($1)", nil},
		{"Mathematical.NEG(double) double", "negative($1)", nil},
		{"Mathematical.DIV(double double) int", "int(#1 / #2)", nil},
		{"Mathematical.SDIV(int int) int", "int(#1 div #2)", nil},
		{"Mathematical.MOD(double double) double",
			"", func(t *translator, a []Value) Value { return t.arithmetic("%", a[0], a[1]) }},
		{"Mathematical.NUM(String) int", `if(#1 RLIKE r'^\d+$', 1, 0)`, nil},
		{"Mathematical.RND(double) double", "rand() * #1", nil},
		{"DataOperation.DTX(int) String", "lower(right(hex($1), 8))", nil},
		{"Numeric.random(int int) Integer", "uniform($1, @2)", nil},
		{"Numeric.sequence(String int int) Integer", "", sequence},

		{"TalendDate.getDate(String) String", "", getDate},
		{"TalendDate.formatDate(String Date) String", "", formatDate},
		{"TalendDate.formatDateLocale(String Date String) String", "", formatDate},
		{"TalendDate.parseDate(String String) Date", "", parseDate},
		{"TalendDate.parseDate(String String boolean) Date", "", parseDate},
		{"TalendDate.parseDateLocale(String String String) Date", "", parseDate},
		{"TalendDate.isDate(String? String) boolean", "", isDate},
		{"TalendDate.addDate(Date? int String) Date", "", addDate},
		{"TalendDate.addDate(String? String int String) String", "", addDateToText},
		{"TalendDate.compareDate(Date? Date?) int", "", compareDate},
		{"TalendDate.compareDate(Date? Date? String) int", "", compareDate},
		{"TalendDate.diffDate(Date? Date?) long", "", diffDate},
		{"TalendDate.diffDate(Date? Date? String) long", "", diffDate},
		{"TalendDate.diffDateFloor(Date? Date? String) int", "", diffDateFloor},
		{"TalendDate.getPartOfDate(String Date?) int", "", partOfDate},
		{"TalendDate.getFirstDayOfMonth(Date?) Date?", "timestampadd(DAY, 1 - day($1), $1)", nil},
		{"TalendDate.getLastDayOfMonth(Date?) Date?", "timestampadd(DAY, day(last_day($1)) - day($1), $1)", nil},
		{"TalendDate.getRandomDate(String String) Date",
			"timestamp_millis(uniform(unix_millis(timestamp($1)), unix_millis(timestamp($2)) + 1))", nil},
	}
}

// sample is for the routines that make up data. It draws one of some texts, which have commas between them.
func sample(texts string) func(*translator, []Value) Value {
	return func(t *translator, _ []Value) Value {
		t.note("Talend drew from a longer list of its own.")
		count := strconv.Itoa(strings.Count(texts, ",") + 1)
		drawn := "array('" + strings.ReplaceAll(texts, ",", "', '") + "')[uniform(0, " + count + ")]"
		return Value{SQL: drawn, Type: String, Changes: EachUse}
	}
}

// vacantIsNull is for the routines that give null for the empty string.
func vacantIsNull(template string) func(*translator, []Value) Value {
	return func(t *translator, args []Value) Value {
		v := t.filled(String, "if(#1 = '', NULL, "+template+")", args...)
		v.Nullable = true
		return v
	}
}

func count(t *translator, args []Value) Value {
	part := constant(args[1], "the text to count")
	if part == "" || strings.Contains(part[1:], part[:1]) {
		refuse("COUNT also counts matches that overlap, which has no counterpart here; use regexp_count if none do")
	}
	return Value{SQL: t.fill("int((length($1) - length(replace($1, $2))) div length($2)) ?? 0", args...), Type: Int}
}

func sequence(t *translator, args []Value) Value {
	switch {
	case t.Sequence == nil:
		refuse("Numeric.sequence is translated only in a column or variable of a tMap, and in a tRowGenerator; use " +
			"row_number() in a map")
	case t.chosen >= EachRow:
		refuse("Numeric.sequence counts only some of the rows here; filter them first, and use row_number()")
	case args[1].Changes >= EachRow || args[2].Changes >= EachRow:
		refuse("Numeric.sequence takes its start from the first row; put that into a parameter, and add row_number()")
	}
	v, err := t.Sequence(constant(args[0], "the name of a sequence"), args[1], args[2])
	if err != nil {
		refuse("%w", err)
	}
	v.Type, v.Changes, v.Boxed = Int, EachRow, true
	return v
}

func (t *translator) now() Value {
	if t.AtStart {
		return Value{SQL: "run_time()", Type: Date, Changes: EachRun}
	}
	return Value{SQL: "now()", Type: Date, Changes: EachRun}
}

func getDate(t *translator, args []Value) Value {
	pattern := constant(args[0], "a date pattern")
	for _, pair := range [...][2]string{{"CC", "yy"}, {"YY", "yy"}, {"DD", "dd"}, {"hh", "HH"}} {
		pattern = strings.ReplaceAll(pattern, pair[0], pair[1])
	}
	return formatDate(t, []Value{Text(pattern), t.now()})
}

// patternFields cuts a pattern of SimpleDateFormat into runs of one letter and the texts between them, with their quotes.
func patternFields(pattern string) (fields []string) {
	for pattern != "" {
		length := len(pattern) - len(strings.TrimLeft(pattern, pattern[:1]))
		if pattern[0] == '\'' {
			length = min(strings.IndexByte(pattern[1:]+"'", '\'')+2, len(pattern))
		} else if !isLetter(pattern[0]) {
			length = strings.IndexFunc(pattern+"a", func(r rune) bool { return r == '\'' || r < 0x80 && isLetter(byte(r)) })
		}
		fields, pattern = append(fields, pattern[:length]), pattern[length:]
	}
	return fields
}

func isLetter(b byte) bool { return 'a' <= b|0x20 && b|0x20 <= 'z' }

// dateField returns a field as date_format spells it, or else as SQL.
func dateField(field, language string) (spelled, sql string) {
	padded := func(sql string) string { return "format_string('%0" + strconv.Itoa(len(field)) + "d', " + sql + ")" }
	switch letter, length := field[0], len(field); {
	case letter == 'y' && length == 2, !isLetter(letter), letter == 'X' && length <= 3, field == "SSS", field == "DDD":
		return field, ""
	case letter == 'y' && length <= 4:
		return "yyyy", ""
	case (letter == 'E' || letter == 'M' && length > 2) && language != "en":
		return "", localName(field, language)
	case letter == 'E' || letter == 'M' && length > 2:
		return strings.Repeat(field[:1], max(3, min(length, 4))), ""
	case strings.IndexByte("MdHhms", letter) >= 0 && length <= 2:
		return field, ""
	case letter == 'a' || letter == 'Z':
		return field[:1], ""
	case letter == 'S':
		return "", padded("pmod(unix_millis($1), 1000)")
	case letter == 'D':
		return "", padded("dayofyear($1)")
	case letter == 'u':
		return "", padded("weekday($1) + 1")
	case letter == 'k':
		return "", padded("(hour($1) + 23) % 24 + 1")
	case letter == 'K':
		return "", padded("hour($1) % 12")
	}
	refuse("%s in a date pattern depends on the country or zone of Java's machine; use weekofyear, yyyy or XXX if one was "+
		"meant", field)
	return "", ""
}

func localName(field, language string) string {
	names := map[string]string{
		"fr M": "janvier février mars avril mai juin juillet août septembre octobre novembre décembre",
		"fr E": "dimanche lundi mardi mercredi jeudi vendredi samedi",
		"de M": "Januar Februar März April Mai Juni Juli August September Oktober November Dezember",
		"de E": "Sonntag Montag Dienstag Mittwoch Donnerstag Freitag Samstag",
		"es M": "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
		"es E": "domingo lunes martes miércoles jueves viernes sábado",
	}[language+" "+field[:1]]
	if names == "" || len(field) < 4 {
		refuse("the names for %s in the language %q are not known here; choose among them with elt", field, language)
	}
	number := map[byte]string{'M': "month($1)", 'E': "dayofweek($1)"}[field[0]]
	return "elt(" + number + ", '" + strings.ReplaceAll(names, " ", "', '") + "')"
}

func languageOf(v Value) string {
	language, _, _ := strings.Cut(strings.ToLower(constant(v, "the language")), "_")
	return strings.Replace(language, "us", "en", 1)
}

// formatDate takes a pattern, a date and any language.
func formatDate(t *translator, args []Value) Value {
	language := "en"
	if len(args) > 2 {
		language = languageOf(args[2])
	}
	if args[0].Changes == EachRun && language == "en" {
		t.note("The pattern is read by date_format, which lacks a few of Java's letters, and has S for tenths of a second.")
		return t.filled(String, "date_format($2, $1)", args[:2]...)
	}
	var pieces []string
	pending := ""
	flush := func() {
		switch fields := patternFields(pending); {
		case slices.ContainsFunc(fields, func(field string) bool { return isLetter(field[0]) }):
			pieces = append(pieces, t.fill("date_format($1, $2)", args[1], Text(pending)))
		case pending != "":
			pieces = append(pieces, Quote(strings.NewReplacer("''", "'", "'", "").Replace(pending)))
		}
		pending = ""
	}
	for _, field := range patternFields(constant(args[0], "a date pattern")) {
		spelled, sql := dateField(field, language)
		pending += spelled
		if sql != "" {
			flush()
			pieces = append(pieces, t.fill(sql, args[1]))
		}
	}
	flush()
	if len(pieces) == 0 {
		return Text("")
	}
	return Value{SQL: strings.Join(pieces, " || "), Type: String, Nullable: args[1].Nullable, Changes: args[1].Changes}
}

// FormatDate writes a date in a pattern of SimpleDateFormat. Null stays null.
func FormatDate(pattern string, date Value) (_ Value, err error) {
	defer catch(&err)
	return formatDate(Scope{}.translator(), []Value{Text(pattern), date}), nil
}

// ParseDate reads text as a lenient SimpleDateFormat does. Null stays null.
func ParseDate(pattern string, text Value) (_ Value, err error) {
	defer catch(&err)
	return parseDate(Scope{}.translator(), []Value{Text(pattern), text}), nil
}

// parseDate takes a pattern, a text, and any language or whether to be lenient.
func parseDate(t *translator, args []Value) Value {
	if args[0].Changes != Never && len(args) == 2 {
		return t.filled(Date, "lenient_timestamp($2, $1)", args...)
	}
	fields := patternFields(constant(args[0], "a date pattern"))
	for _, field := range fields {
		if isLetter(field[0]) && strings.IndexByte("yMdDEaHkKhmsSzZX", field[0]) < 0 {
			dateField(strings.Replace(field, "u", "w", 1), "en")
		}
	}
	hasNames := slices.ContainsFunc(fields,
		func(field string) bool { return field[0] == 'E' || strings.HasPrefix(field, "MMM") })
	switch {
	case len(args) < 3:
	case args[2].Type == String && hasNames && languageOf(args[2]) != "en":
		refuse("only English names of months and days are read; replace the others first")
	case args[2].Type == Boolean && constant(args[2], "whether to be lenient") == "false":
		return t.strictDate(args[0], args[1])
	}
	return t.filled(Date, "lenient_timestamp($2, $1)", args[:2]...)
}

// ParseStrictDate is ParseDate without fields that carry over, as in 30 February.
func ParseStrictDate(pattern string, text Value) (_ Value, err error) {
	defer catch(&err)
	return Scope{}.translator().strictDate(Text(pattern), text), nil
}

// strictDate leaves a year of two digits to lenient_timestamp, which gives it Java's century.
func (t *translator) strictDate(pattern, text Value) Value {
	if slices.Contains(patternFields(constant(pattern, "a date pattern")), "yy") {
		return t.filled(Date, "CASE WHEN to_timestamp($2, $1) IS NOT NULL THEN lenient_timestamp($2, $1) END", pattern, text)
	}
	return t.filled(Date, "to_timestamp($2, $1)", pattern, text)
}

// isDate is true if the text comes out the same after it is read and written.
func isDate(t *translator, args []Value) Value {
	once(args[0])
	parsed := parseDate(t, []Value{args[1], args[0]})
	parsed.SQL = "try_" + parsed.SQL
	return Value{SQL: t.fill("coalesce(lower($1) = lower($2), false)", formatDate(t, []Value{args[1], parsed}), args[0]),
		Type: Boolean}
}

// unitOf reads a unit of TalendDate, where only those that tell months from minutes, and hours, mind their case.
func unitOf(v Value) string {
	unit := constant(v, "the unit")
	if unit != "MM" && unit != "mm" {
		unit = strings.ToLower(unit)
	}
	name := map[string]string{"yyyy": "YEAR", "MM": "MONTH", "dd": "DAY", "hh": "HOUR", "mm": "MINUTE", "ss": "SECOND",
		"sss": "MILLISECOND"}[unit]
	if name == "" {
		refuse("TalendDate has no unit %q", unit)
	}
	return name
}

func addDate(t *translator, args []Value) Value {
	return t.filled(Date, "timestampadd("+unitOf(args[2])+", $2, $1)", args[:2]...)
}

func addDateToText(t *translator, args []Value) Value {
	date := addDate(t, []Value{parseDate(t, []Value{args[1], args[0]}), args[2], args[3]})
	return formatDate(t, []Value{args[1], date})
}

// compareDate with a pattern compares the texts that it gives.
func compareDate(t *translator, args []Value) Value {
	sides := args[:2]
	for i, side := range sides {
		switch {
		case side.Type == Null:
			sides[i] = Zero(Date, true)
		case len(args) < 3:
		case args[2].SQL == "'yyyy-MM-dd'" || args[2].SQL == "'yyyyMMdd'":
			sides[i] = t.filled(Date, "date($1)", side)
		default:
			sides[i] = formatDate(t, []Value{args[2], side})
		}
	}
	return t.order(sides[0], sides[1])
}

// orEpoch is what diffDate takes for null.
func orEpoch(date Value) Value {
	if date.Nullable {
		date.SQL, date.Nullable = "coalesce("+date.SQL+", timestamp_millis(0))", false
	}
	return date
}

func diffDate(t *translator, args []Value) Value {
	unit := "DAY"
	if len(args) > 2 {
		unit = unitOf(args[2])
	}
	const elapsed = "(unix_millis($1) - unix_millis($2))"
	template := map[string]string{
		"YEAR": "bigint(year($1) - year($2))", "MONTH": "bigint((year($1) - year($2)) * 12 + month($1) - month($2))",
		"DAY": elapsed + " div 86400000", "HOUR": elapsed + " div 3600000", "MINUTE": elapsed + " div 60000",
		"SECOND": elapsed + " div 1000", "MILLISECOND": elapsed,
	}[unit]
	return t.filled(Long, template, orEpoch(args[0]), orEpoch(args[1]))
}

// diffDateFloor counts the whole months that can be added to the earlier date, where January 31 and one month is February's
// last day.
func diffDateFloor(t *translator, args []Value) Value {
	a, b := orEpoch(args[0]), orEpoch(args[1])
	later, earlier := t.filled(Date, "greatest($1, $2)", a, b), t.filled(Date, "least($1, $2)", a, b)
	months := t.filled(Int, "abs((year($1) - year($2)) * 12 + month($1) - month($2))", a, b)
	whole := t.filled(Int, "if(#1 < #2, -1, 1) * ($3 - int(timestampadd(MONTH, $3, $4) > $5))", a, b, months, earlier, later)
	switch unitOf(args[2]) {
	case "MONTH":
		return whole
	case "YEAR":
		return t.filled(Int, "int($1 div 12)", whole)
	}
	refuse("diffDateFloor takes yyyy or MM")
	return Value{}
}

func partOfDate(t *translator, args []Value) Value {
	part := constant(args[0], "the part of a date")
	template := map[string]string{
		"YEAR": "year($1)", "MONTH": "month($1) - 1", "HOUR": "hour($1) % 12", "MINUTE": "minute($1)", "SECOND": "second($1)",
		"DAY_OF_WEEK": "dayofweek($1)", "DAY_OF_MONTH": "day($1)", "DAY_OF_YEAR": "dayofyear($1)",
		"DAY_OF_WEEK_IN_MONTH": "int((day($1) + 6) div 7)",
	}[part]
	if template == "" {
		refuse("the part %s depends on the country or zone of Java's machine; weekofyear gives the ISO week", part)
	}
	return Value{SQL: t.fill(template+" ?? 0", args[1]), Type: Int}
}
