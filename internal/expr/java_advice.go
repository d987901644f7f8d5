package expr

import (
	"errors"
	"fmt"
	"regexp"
)

// javaForms pairs what gives Java away with the way to say it here.
var javaForms = [...][2]string{
	{`\?[^?]*:`, "Java's a ? b : c is written if(a, b, c), or CASE WHEN a THEN b ELSE c END"},
	{`\bcontext\.\w`, "Talend's context.name is the parameter :name"},
	{`\bglobalMap\.`, "in place of Talend's globalMap, use a parameter, which a subjob with query or for_each can give"},
	{`\bRelational\.ISNULL\(`, "Talend's Relational.ISNULL(a) is written a IS NULL"},
	{`\bNumeric\.sequence\(`, "Talend's Numeric.sequence is row_number(), in a map"},
	{`\bTalendDate\.getCurrentDate\(|\bnew (java\.util\.)?Date\(`, "the present moment is now()"},
	{`\bTalendDate\.(formatDate|getDate)\(`,
		"Talend's formatDate(pattern, a) is written date_format(a, pattern), and getDate takes now() for a"},
	{`\bTalendDate\.parseDate\(`,
		"Talend's parseDate(pattern, a) is written to_timestamp(a, pattern), or lenient_timestamp(a, pattern)"},
	{`\bTalendDate\.addDate\(`, "Talend's addDate(a, n, \"dd\") is written timestampadd(DAY, n, a)"},
	{`\bTalendDate\.\w+\(`, "in place of TalendDate, use functions such as datediff, year and last_day, and compare times " +
		"with < and ="},
	{`\b(StringHandling|TalendString)\.\w+\(`,
		"in place of Talend's routines, use upper, lower, trim, length, left, right, instr and replace"},
	{`\b(Integer|Long|Double|Float)\.(parse\w+|valueOf)\(|\bnew BigDecimal\(|\bString\.valueOf\(|\.toString\(`,
		"Java's conversions are written int(a), bigint(a), double(a), string(a) or CAST(a AS decimal(12,2))"},
	{`\bMath\.\w+\(`, "Java's Math.abs(a) is written abs(a), and likewise round, floor, ceil, pow and sqrt"},
	{`\.equals(IgnoreCase)?\(`, "Java's a.equals(b) is written a = b, and equalsIgnoreCase is lower(a) = lower(b)"},
	{`\.to(Upper|Lower)Case\(`, "Java's a.toUpperCase() is written upper(a), and toLowerCase is lower(a)"},
	{`\.(substring|indexOf|charAt)\(`,
		"Java's a.substring(i, j) is written substring(a, i + 1, j - i), and a.indexOf(b) is instr(a, b) - 1"},
	{`\.(isEmpty|matches|replaceAll)\(`,
		"Java's a.isEmpty() is written a = '', matches is RLIKE, and replaceAll is regexp_replace"},
	{`\.(trim|length|contains|startsWith|endsWith|replace|split)\(`,
		"Java's a.trim() is written trim(a), and likewise its other methods"},
}

// adviseOnJava adds to the error of an expression that seems to be Java.
func adviseOnJava(text string, err *error) {
	fault, ok := errors.AsType[*Error](*err)
	if !ok {
		return
	}
	if _, unknown := errors.AsType[*UnknownColumnError](fault); unknown && !regexp.MustCompile(`\bcontext\.`).MatchString(text) {
		return
	}
	code := regexp.MustCompile(`'(\\.|[^'\\])*'|"(\\.|[^"\\])*"`).ReplaceAllString(text, "''")
	for _, form := range javaForms {
		if regexp.MustCompile(form[0]).MatchString(code) {
			fault.Err = fmt.Errorf("%w; %s", fault.Err, form[1])
			return
		}
	}
}
