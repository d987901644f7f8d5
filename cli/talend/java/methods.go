package java

import (
	"regexp"
	"regexp/syntax"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// callable is a method of Java's or a routine of Talend's.
type callable struct {
	// signature is "names(parameters) result". A name that starts with a dot is that of a method whose first parameter is
	// its object. A parameter with ? takes null, and a result with ? is null for such an argument. The type Any takes all.
	signature string
	// sql has $1 for an argument, #1 for one in brackets if it needs them, and @1 for one plus 1. After " ?? " comes what a
	// null argument gives, and after " !! " the condition under which Java throws no exception.
	sql string
	// build, if set, takes the place of sql.
	build func(t *translator, args []Value) Value
}

const wholeText = ` !! #1 RLIKE r'^[-+]?\d+$'`

func javaMethods() []callable {
	return []callable{
		{".length(String) int", "length($1)", nil},
		{".isEmpty(String) boolean", "#1 = ''", nil},
		{".isBlank(String) boolean", `#1 RLIKE r'^[\s\v]*$'`, nil},
		{".trim(String) String", "trim_blanks($1)", nil},
		{".toUpperCase(String) String", "upper($1)", nil},
		{".toLowerCase(String) String", "lower($1)", nil},
		{".contains(String String) boolean", "contains($1, $2)", nil},
		{".startsWith(String String) boolean", "startswith($1, $2)", nil},
		{".endsWith(String String) boolean", "endswith($1, $2)", nil},
		{".concat(String String) String", "concat($1, $2)", nil},
		{".equalsIgnoreCase(String String?) boolean", "lower($1) = lower($2) ?? false", nil},
		{".indexOf(String Text) int", "instr($1, $2) - 1", nil},
		{".indexOf(String Text int) int", "locate($2, $1, greatest(@3, 1)) - 1", nil},
		{".lastIndexOf(String Text) int",
			"if(contains($1, $2), length($1) - length($2) - instr(reverse($1), reverse($2)) + 1, -1)", nil},
		{".charAt(String int) char", "substring($1, @2, 1) !! $2 BETWEEN 0 AND length($1) - 1", nil},
		{".substring(String int) String", "substring($1, @2) !! $2 BETWEEN 0 AND length($1)", nil},
		{".substring(String int int) String", "", substring},
		{".replace(String Text Text) String", "", replace},
		{".replaceAll(String String String) String", "", replaceAll},
		{".replaceFirst(String String String) String", "", replaceFirst},
		{".matches(String String) boolean", "", matches},
		{".split(String String) String[]", "", split},
		{".[](String[] int) String", "#1[$2] !! #2 < " + partCount, nil},
		{".length(String[]) int", partCount, nil},
		{".getBytes(String) byte[]", "binary($1)", nil},
		{".equals(Any Any?) boolean", "", equals},
		{"Objects.equals(Any? Any?) boolean", "", equals},
		{"Objects.isNull|Relational.ISNULL(Any?) boolean", "", func(t *translator, a []Value) Value { return t.isNull(a[0]) }},
		{"Objects.nonNull(Any?) boolean", "", func(t *translator, a []Value) Value { return t.unary("!", t.isNull(a[0])) }},
		{".compareTo(Any Any) int", "", compareTo},
		{".toString|.toPlainString|Integer.toString|Long.toString|Double.toString|Float.toString|Boolean.toString(Any) String",
			"", toString},
		{"Character.toString|new String(Text) String", "$1", nil},
		{"String.valueOf(Any?) String", "", toString},
		{"String.format(String Any?) String", "", formatString},
		{"StringUtils.isEmpty(String?) boolean", "#1 = '' ?? true", nil},
		{"StringUtils.isNotEmpty(String?) boolean", "#1 <> '' ?? false", nil},
		{"StringUtils.isBlank(String?) boolean", `#1 RLIKE r'^[\s\v]*$' ?? true`, nil},
		{"StringUtils.isNotBlank(String?) boolean", `#1 RLIKE r'[^\s\v]' ?? false`, nil},
		{"Character.isDigit(char) boolean", `#1 RLIKE r'\p{Nd}'`, nil},
		{"Character.isLetter(char) boolean", `#1 RLIKE r'\pL'`, nil},

		{"Integer.parseInt|Short.parseShort|Mathematical.INT(String) int", "int($1)" + wholeText, nil},
		{"Integer.valueOf|new Integer(String) Integer", "int($1)" + wholeText, nil},
		{"Integer.valueOf|new Integer(int) Integer", "$1", nil},
		{"Long.parseLong(String) long", "bigint($1)" + wholeText, nil},
		{"Long.valueOf|new Long(String) Long", "bigint($1)" + wholeText, nil},
		{"Long.valueOf|new Long(long) Long", "$1", nil},
		{"Float.parseFloat(String) float", "float($1)", nil},
		{"Float.valueOf|new Float(Any) Float", "float($1)", nil},
		{"Double.parseDouble|Mathematical.REAL(String) double", "double($1)", nil},
		{"Double.valueOf|new Double(Any) Double", "double($1)", nil},
		{"Boolean.parseBoolean|Boolean.valueOf|new Boolean(String?) boolean", "lower($1) = 'true' ?? false", nil},
		{"Boolean.valueOf|new Boolean|.booleanValue(boolean) boolean", "$1", nil},
		{".intValue(Any) int", "int($1)", nil},
		{".longValue(Any) long", "bigint($1)", nil},
		{".floatValue(Any) float", "float($1)", nil},
		{".doubleValue(Any) double", "double($1)", nil},
		{"Double.isNaN|Float.isNaN|.isNaN(double) boolean", "isnan($1)", nil},

		{"Math.abs(Number) Number", "abs($1)", nil},
		{"Math.max(Number Number) Number", "greatest($1, $2)", nil},
		{"Math.min(Number Number) Number", "least($1, $2)", nil},
		{"Math.round(float) int", "int(floor(double($1) + 0.5))", nil},
		{"Math.round|DataOperation.FIX(double) long", "floor(#1 + 0.5)", nil},
		{"Math.floor(double) double", "double(floor($1))", nil},
		{"Math.ceil(double) double", "double(ceil($1))", nil},
		{"Math.rint(double) double", "rint($1)", nil},
		{"Math.signum(double) double", "sign($1)", nil},
		{"Math.pow(double double) double", "pow($1, $2)", nil},
		{"Math.sqrt|Mathematical.SQRT(double) double", "sqrt($1)", nil},
		{"Math.exp|Mathematical.EXP(double) double", "exp($1)", nil},
		{"Math.log|Mathematical.LN(double) double", "coalesce(ln($1), double(if(#1 = 0, '-Infinity', 'NaN')))", nil},
		{"Math.log10(double) double", "coalesce(log10($1), double(if(#1 = 0, '-Infinity', 'NaN')))", nil},
		{"Math.sin|Mathematical.SIN(double) double", "sin($1)", nil},
		{"Math.cos|Mathematical.COS(double) double", "cos($1)", nil},
		{"Math.tan|Mathematical.TAN(double) double", "tan($1)", nil},
		{"Math.asin|Mathematical.ASIN(double) double", "asin($1)", nil},
		{"Math.acos|Mathematical.ACOS(double) double", "acos($1)", nil},
		{"Math.atan|Mathematical.ATAN(double) double", "atan($1)", nil},
		{"Math.atan2(double double) double", "atan2($1, $2)", nil},
		{"Math.toRadians(double) double", "radians($1)", nil},
		{"Math.random() double", "rand()", nil},
		{"ThreadLocalRandom.nextInt(int int) int", "uniform($1, $2)", nil},
		{"UUID.randomUUID() String", "uuid()", nil},

		{"new BigDecimal|BigDecimal.valueOf(Any) BigDecimal", "", newDecimal},
		{".add(BigDecimal BigDecimal) BigDecimal", "#1 + #2", nil},
		{".subtract(BigDecimal BigDecimal) BigDecimal", "#1 - #2", nil},
		{".multiply(BigDecimal BigDecimal) BigDecimal", "", multiply},
		{".divide(BigDecimal BigDecimal int RoundingMode) BigDecimal", "", divide},
		{".divide(BigDecimal BigDecimal) BigDecimal", "", divide},
		{".setScale(BigDecimal int RoundingMode) BigDecimal", "", setScale},
		{".negate(BigDecimal) BigDecimal", "negative($1)", nil},
		{".abs(BigDecimal) BigDecimal", "abs($1)", nil},
		{".max(BigDecimal BigDecimal) BigDecimal", "greatest($1, $2)", nil},
		{".min(BigDecimal BigDecimal) BigDecimal", "least($1, $2)", nil},
		{".signum(BigDecimal) int", "int(sign($1))", nil},

		{"new Date|TalendDate.getCurrentDate() Date", "", func(t *translator, _ []Value) Value { return t.now() }},
		{"System.currentTimeMillis() long",
			"", func(t *translator, _ []Value) Value { return t.call(".getTime", []Value{t.now()}) }},
		{"new Date(long) Date", "timestamp_millis($1)", nil},
		{".getTime(Date) long", "unix_millis($1)", nil},
		{".before(Date Date) boolean", "#1 < #2", nil},
		{".after(Date Date) boolean", "#1 > #2", nil},
		{".getYear(Date) int", "year($1) - 1900", nil},
		{".getMonth(Date) int", "month($1) - 1", nil},
		{".getDate(Date) int", "day($1)", nil},
		{".getDay(Date) int", "dayofweek($1) - 1", nil},
		{".getHours(Date) int", "hour($1)", nil},
		{".getMinutes(Date) int", "minute($1)", nil},
		{"new SimpleDateFormat(String) SimpleDateFormat", "$1", nil},
		{".format(SimpleDateFormat Date) String", "", formatDate},
		{".parse(SimpleDateFormat String) Date", "", parseDate},
	}
}

// partCount leaves out the empty strings at the end, as Java's split does unless that is its only part.
const partCount = "if(size($1) = 1, 1, array_max(transform($1, (part, i) -> if(part = '', 0, i + 1))))"

// overload is a callable whose signature has been read.
type overload struct {
	callable
	parameters []string
	result     string
}

// table is filled on first use. It cannot be a sync.OnceValue, since its functions refer to it.
var table struct {
	sync.Once
	byName map[string][]overload
}

func overloadsOf(name string) []overload {
	table.Do(func() {
		table.byName = map[string][]overload{}
		for _, c := range append(javaMethods(), routines()...) {
			names, rest, _ := strings.Cut(c.signature, "(")
			parameters, result, _ := strings.Cut(rest, ") ")
			for name := range strings.SplitSeq(names, "|") {
				table.byName[name] = append(table.byName[name], overload{c, strings.Fields(parameters), result})
			}
		}
	})
	return table.byName[name]
}

func takes(parameter string, v Value) bool {
	name, takesNull := strings.CutSuffix(parameter, "?")
	switch wanted := TypeNamed(name); {
	case v.Type == Null:
		return takesNull
	case name == "Any":
		return v.Type <= Bytes
	case name == "Text":
		return v.Type == String || v.Type == Char
	case name == "Number":
		return v.Type.IsNumber()
	case wanted.IsNumber():
		return v.Type.IsNumber() && v.Type <= wanted
	default:
		return v.Type == wanted
	}
}

func (t *translator) call(name string, args []Value) Value {
	overloads := overloadsOf(name)
	at := slices.IndexFunc(overloads, func(o overload) bool { return slices.EqualFunc(o.parameters, args, takes) })
	if at < 0 {
		refuseCall(name, args)
	}
	o, widest := overloads[at], Int
	result := Value{Type: TypeNamed(strings.TrimSuffix(o.result, "?"))}
	for _, arg := range args {
		if arg.Type.IsNumber() {
			widest = max(widest, arg.Type)
		}
	}
	if o.result == "Number" {
		result.Type = widest
	}
	args = slices.Clone(args)
	for i, parameter := range o.parameters {
		wanted := TypeNamed(strings.TrimSuffix(parameter, "?"))
		switch {
		case args[i].SQL == "":
			t.storable(args[i])
		case parameter == "Number":
			args[i] = widen(args[i], widest)
		case wanted.IsNumber():
			args[i] = widen(args[i], wanted)
		}
		if !strings.HasSuffix(parameter, "?") {
			args[i] = t.unbox(args[i])
		}
		result.Nullable = result.Nullable || args[i].Nullable
		result.Changes = max(result.Changes, args[i].Changes)
	}
	if o.build != nil {
		built := o.build(t, args)
		built.Changes = max(built.Changes, result.Changes)
		return built
	}
	result.SQL = t.fill(o.sql, args...)
	result.Nullable = result.Nullable && strings.HasSuffix(o.result, "?")
	result.Boxed = result.Type.IsNumber() && o.result != result.Type.String() && o.result != "Number"
	if strings.Contains(o.sql, "rand") || strings.Contains(o.sql, "uniform(") || o.sql == "uuid()" {
		result.Changes = EachUse
	}
	return result
}

func refuseCall(name string, args []Value) {
	types := make([]string, len(args))
	for i, arg := range args {
		types[i] = arg.Type.String()
	}
	if name[0] == '.' {
		name, types = types[0]+name, types[1:]
	}
	refuse("%s(%s) has no counterpart here; if it is a routine of the project, write what it does in SQL", name,
		strings.Join(types, ", "))
}

// fill puts arguments into the sql of a [callable].
func (t *translator) fill(template string, args ...Value) string {
	template, guard, _ := strings.Cut(template, " !! ")
	template, ifNull, _ := strings.Cut(template, " ?? ")
	if ifNull != "" && slices.ContainsFunc(args, func(v Value) bool { return v.Nullable }) {
		template = "coalesce(" + template + ", " + ifNull + ")"
	}
	if guard != "" && t.Strict {
		template = "if(" + guard + ", " + template + ", raise_error('Java would throw an exception'))"
	}
	var pairs []string
	for i, arg := range args {
		n := strconv.Itoa(i + 1)
		if strings.Count(template, "$"+n)+strings.Count(template, "#"+n)+strings.Count(template, "@"+n) > 1 {
			once(arg)
		}
		pairs = append(pairs, "$"+n, arg.SQL, "#"+n, operand(arg.SQL, bindsWhole), "@"+n, plus(arg.SQL, 1))
	}
	return strings.NewReplacer(pairs...).Replace(template)
}

// filled returns the value of a template, which is null if an argument is.
func (t *translator) filled(to Type, template string, args ...Value) Value {
	v := Value{SQL: t.fill(template, args...), Type: to}
	for _, arg := range args {
		v.Nullable, v.Changes = v.Nullable || arg.Nullable, max(v.Changes, arg.Changes)
	}
	return v
}

func (t *translator) isNull(v Value) Value {
	null, _ := namedConstant("null")
	return t.compare("==", v, null)
}

func toString(t *translator, args []Value) Value { return t.stringify(args[0]) }

func equals(t *translator, args []Value) Value {
	a, b := args[0], args[1]
	switch {
	case a.Type != b.Type && min(a.Type, b.Type) > Null:
		t.note("Java's equals is never true for a " + a.Type.String() + " and a " + b.Type.String() + ".")
		return Value{SQL: "false", Type: Boolean}
	case a.Type == Decimal:
		t.note("Java's equals told 1.0 from 1.00; here they are equal.")
	}
	return equal(a, b)
}

func compareTo(t *translator, args []Value) Value {
	if args[0].Type != args[1].Type {
		refuse("Java cannot compare a %s with a %s", args[0].Type, args[1].Type)
	}
	if args[0].Type == String || args[0].Type == Char { // Java gives a distance, of which only the sign is known here
		return Value{Type: Int, compared: args}
	}
	return t.order(args[0], args[1])
}

// order gives -1, 0 or 1, with null as the least value.
func (t *translator) order(a, b Value) Value {
	template := "CASE WHEN #1 <=> #2 THEN 0 WHEN #1 < #2 THEN -1 ELSE 1 END"
	if a.Nullable {
		template = strings.Replace(template, " THEN -1", " OR #1 IS NULL THEN -1", 1)
	}
	return Value{SQL: t.fill(template, a, b), Type: Int, compared: []Value{a, b}}
}

func substring(t *translator, args []Value) Value {
	const guard = " !! #2 >= 0 AND $3 BETWEEN $2 AND length($1)"
	if args[1].SQL == "0" {
		return t.filled(String, "left($1, $3)"+guard, args...)
	}
	length := t.arithmetic("-", args[2], args[1])
	if start, err := strconv.Atoi(args[1].SQL); err == nil {
		length.SQL = plus(args[2].SQL, -start)
	}
	once(args[1])
	return t.filled(String, "substring($1, @2, $4)"+guard, append(args, length)...)
}

func replace(t *translator, args []Value) Value {
	if args[1].SQL == "''" {
		refuse("replacing the empty string has no counterpart here")
	}
	return t.filled(String, "replace($1, $2, $3)", args...)
}

// regularExpression checks that RE2 reads a pattern as Java does.
func regularExpression(v Value) string {
	pattern := constant(v, "a regular expression")
	_, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil || strings.Contains(pattern, "&&") || strings.Contains(pattern, "[[") || strings.Contains(pattern, `\v`) {
		refuse("the regular expression has a part that RE2 lacks, such as look-around or a back-reference")
	}
	return pattern
}

// RegularExpression returns a constant pattern as SQL, and the number of its groups.
func RegularExpression(v Value) (sql string, groups int, err error) {
	defer catch(&err)
	pattern := regularExpression(v)
	return patternLiteral(pattern).SQL, regexp.MustCompile(pattern).NumSubexp(), nil
}

// patternLiteral spares a pattern the doubling of its backslashes.
func patternLiteral(pattern string) Value {
	if raw := "r'" + pattern + "'"; strings.Contains(pattern, `\`) && Quote(pattern) == strings.ReplaceAll(raw[1:], `\`, `\\`) &&
		!strings.HasSuffix(pattern, `\`) {
		return Value{SQL: raw, Type: String}
	}
	return Text(pattern)
}

// mayMatchNothing reports whether a pattern has empty matches between characters, which the two engines count differently.
func mayMatchNothing(pattern string) bool {
	return slices.ContainsFunc(regexp.MustCompile(pattern).FindAllStringIndex("\uf8ff\uf8ff", -1), func(match []int) bool {
		return match[0] == match[1] && match[0] == len("\uf8ff")
	})
}

func replaceAll(t *translator, args []Value) Value {
	pattern := regularExpression(args[1])
	if regexp.MustCompile(pattern).MatchString("") && strings.Trim(pattern, "^$") != "" && args[2].SQL != "''" &&
		(mayMatchNothing(pattern) || !strings.HasPrefix(pattern, "^")) {
		refuse("the regular expression can match the empty string, which Java replaces more often than RE2")
	}
	if replacement, ok := args[2].Constant(); ok && regexp.QuoteMeta(pattern) == pattern && pattern != "" &&
		!strings.ContainsAny(replacement, `$\`) {
		return t.filled(String, "replace($1, $2, $3)", args...)
	}
	return t.filled(String, "regexp_replace($1, $2, $3)", args[0], patternLiteral(pattern), args[2])
}

func replaceFirst(t *translator, args []Value) Value {
	pattern, replacement := regularExpression(args[1]), constant(args[2], "the replacement")
	if strings.ContainsAny(replacement, `$\`) || replacement != "" && isDigit(replacement[0]) {
		refuse("replaceFirst with this replacement has no counterpart here; use regexp_replace with an anchored pattern")
	}
	return t.filled(String, "regexp_replace($1, $2, $3)", args[0], patternLiteral(`^((?s:.*?))(?:`+pattern+")"),
		Text("$1"+replacement))
}

func matches(t *translator, args []Value) Value {
	pattern := regularExpression(args[1])
	if strings.Contains(pattern, "|") {
		pattern = "(?:" + pattern + ")"
	}
	return t.filled(Boolean, "#1 RLIKE $2", args[0], patternLiteral("^"+strings.TrimPrefix(pattern, "^")+"$"))
}

func split(t *translator, args []Value) Value {
	pattern := regularExpression(args[1])
	if mayMatchNothing(pattern) {
		refuse("the separator can match the empty string, where Java and RE2 split differently")
	}
	return t.filled(parts, "split($1, $2)", args[0], patternLiteral(pattern))
}

func formatString(t *translator, args []Value) Value {
	switch pattern, v := constant(args[0], "the format"), args[1]; {
	case strings.Count(pattern, "%") != 1:
	case v.Type == String && regexp.MustCompile(`%-?\d*s`).MatchString(pattern):
		return t.filled(String, "format_string($1, $2)", args[0], t.stringify(v))
	case (v.Type == Int || v.Type == Long) && regexp.MustCompile(`%[-0]?\d*d`).MatchString(pattern):
		formatted := t.filled(String, "format_string($1, $2)", args...)
		formatted.Nullable = false
		return formatted
	}
	refuse("this format depends on the language of Java's machine or has several values; use format_string")
	return Value{}
}

func decimalLiteral(digits string) string {
	if strings.Contains(digits, ".") {
		return digits
	}
	return "CAST(" + digits + " AS decimal(" + strconv.Itoa(len(digits)) + ",0))"
}

func newDecimal(t *translator, args []Value) Value {
	v := args[0]
	if digits, ok := v.Constant(); ok && digits != "" && isLiteralNumber(digits) && len(digits) < 30 {
		return Value{SQL: decimalLiteral(digits), Type: Decimal, scaled: v.Type != Double && v.Type != Float}
	}
	if v.Type == Int || v.Type == Long {
		return Value{SQL: "CAST(" + v.SQL + " AS decimal(19,0))", Type: Decimal, scaled: true}
	}
	return t.filled(Decimal, "CAST($1 AS "+DecimalType+")", v)
}

// narrow gives a factor few enough digits that SQL keeps 13 after the point of a product, and 16 of a quotient.
func narrow(v Value) Value {
	if !v.scaled {
		v.SQL = "CAST(" + v.SQL + " AS decimal(22,10))"
	}
	return v
}

func multiply(t *translator, args []Value) Value {
	return t.filled(Decimal, "#1 * #2", narrow(args[0]), narrow(args[1]))
}

func divide(t *translator, args []Value) Value {
	args[0].scaled = false
	quotient := t.filled(Decimal, "#1 / #2", narrow(args[0]), narrow(args[1]))
	if len(args) == 2 {
		return quotient
	}
	return setScale(t, []Value{quotient, args[2], args[3]})
}

func setScale(t *translator, args []Value) Value {
	template, ok := map[string]string{
		"HALF_UP": "round($1, $2)", "HALF_EVEN": "bround($1, $2)", "FLOOR": "floor($1, $2)", "CEILING": "ceil($1, $2)",
		"DOWN": "if(#1 < 0, ceil($1, $2), floor($1, $2))", "UP": "if(#1 < 0, floor($1, $2), ceil($1, $2))",
	}[args[2].SQL]
	digits := constant(args[1], "the scale")
	if !ok || digits[0] == '-' {
		refuse("rounding by %s to %s digits has no counterpart here", args[2].SQL, digits)
	}
	v := t.filled(Decimal, "CAST("+template+" AS decimal(26,"+digits+"))", args[0], args[1])
	v.scaled = true
	return v
}
