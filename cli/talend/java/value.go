// Package java translates the Java of a Talend job into jobrun's SQL, with Java's meaning.
//
// It parses expressions and a few statements (parse.go), follows Java's rules for types and operators (translate.go,
// operators.go), and looks methods and Talend's routines up in tables (methods.go, routines.go). Whatever it cannot say
// exactly is an error. The parser is its own because the maintained ones for Go need cgo.
package java

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/internal/expr"
	"github.com/jobrun/jobrun/schema"
)

// Type is a Java type. A primitive and its box share one.
type Type int

// The types. The numbers stand in the order in which Java widens them.
const (
	Object Type = iota
	Null
	Boolean
	Char
	Int
	Long
	Float
	Double
	Decimal
	String
	Date
	Bytes
	parts    // the result of split
	rounding // a constant of RoundingMode
	format   // a SimpleDateFormat
)

// DecimalType holds a BigDecimal, whose own digits have no limit.
const DecimalType = "decimal(30,10)"

func (t Type) String() string {
	return [...]string{"Object", "null", "boolean", "char", "int", "long", "float", "double", "BigDecimal", "String", "Date",
		"byte[]",
		"String[]", "RoundingMode", "SimpleDateFormat"}[t]
}

// SQL returns the type as a schema spells it.
func (t Type) SQL() string {
	switch t {
	case Boolean, Int, Long, Float, Double:
		return t.String()
	case Decimal:
		return DecimalType
	case Date:
		return "timestamp"
	case Bytes:
		return "bytes"
	}
	return "string"
}

// IsNumber reports whether Java's arithmetic takes the type.
func (t Type) IsNumber() bool { return Int <= t && t <= Double }

// HasPrimitive reports whether Java has a form of the type that cannot be null.
func (t Type) HasPrimitive() bool { return Boolean <= t && t <= Double }

// TypeNamed returns the type of a name such as Integer, or Object.
func TypeNamed(name string) Type {
	switch name {
	case "Integer", "Short", "short", "Byte", "byte":
		return Int
	case "Character":
		return Char
	}
	for t := Boolean; t <= format; t++ {
		if name == t.String() || t.HasPrimitive() && strings.ToLower(name) == t.String() && name[1:] == t.String()[1:] {
			return t
		}
	}
	return Object
}

func isTypeName(name string) bool { return TypeNamed(name) != Object || name == "Object" }

// Change says how often a value can change.
type Change int

// The changes, from the rarest.
const (
	Never Change = iota
	EachRun
	EachRow
	EachUse
)

// Value is a translated expression.
type Value struct {
	SQL  string
	Type Type
	// Nullable says that Java may have null here, and Boxed that a number is an object.
	Nullable, Boxed bool
	Changes         Change
	// Pieces are the strings of which this one is joined, if it is.
	Pieces []Value

	// compared has the two sides, if this is the result of a comparison such as compareTo.
	compared []Value
	// scaled says that a decimal has the scale that Java's has, and so reads the same as text.
	scaled bool
	// whenTrue and whenFalse have the SQL of the values that this condition shows not to be null.
	whenTrue, whenFalse []string
}

// Text returns a constant string.
func Text(value string) Value { return Value{SQL: Quote(value), Type: String} }

// Quote returns a string as SQL spells it.
func Quote(value string) string {
	var quoted strings.Builder
	for i, r := range value {
		switch {
		case r == '\'':
			quoted.WriteString("''")
		case r == '\\' || r == '\n' || r == '\t' || r == '\r':
			quoted.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		case !unicode.IsPrint(r) && r <= 0xffff, r == '{' && i > 0 && value[i-1] == '$':
			fmt.Fprintf(&quoted, `\u%04x`, r)
		default:
			quoted.WriteRune(r)
		}
	}
	return "'" + quoted.String() + "'"
}

// Constant returns the text of a value that never changes and is not null.
func (v Value) Constant() (string, bool) {
	if v.Changes != Never {
		return "", false
	}
	if inner, quoted := strings.CutPrefix(v.SQL, "'"); quoted && strings.IndexAny(inner, `'\`) == len(inner)-1 {
		return inner[:len(inner)-1], true
	}
	compiled, err := expr.Compile(v.SQL, expr.Scope{Schema: schema.Of()})
	if err != nil {
		return "", false
	}
	column, failed := compiled.Eval(array.NewRecord(schema.Of(), nil, 1))
	if len(failed) > 0 || column.IsNull(0) {
		return "", false
	}
	return string(schema.AppendText(nil, column, 0)), true
}

// Zero returns what a Java field has before it is assigned.
func Zero(t Type, nullable bool) Value {
	switch {
	case nullable || !t.HasPrimitive():
		return Value{SQL: "CAST(NULL AS " + t.SQL() + ")", Type: t, Nullable: true, Boxed: true}
	case t == Boolean:
		return Value{SQL: "false", Type: t}
	case t == Char:
		return Value{SQL: "' '", Type: t}
	}
	return widen(Value{SQL: "0", Type: Int}, t)
}

// How tightly an expression's outermost operator binds.
const (
	bindsOr = iota
	bindsAnd
	bindsNot
	bindsComparison
	bindsBits
	bindsSum
	bindsProduct
	bindsWhole
)

// binding relies on the spaces that this package puts around each operator.
func binding(sql string) int {
	loosest, depth, quote, start := bindsWhole, 0, byte(0), 0
	for i := 0; i < len(sql); i++ {
		switch b := sql[i]; {
		case quote == '\'' && b == '\\':
			i++
		case b == quote:
			quote = 0
		case quote != 0:
		case b == '\'' || b == '`':
			quote = b
		case b == '(' || b == '[' || strings.HasPrefix(sql[i:], "CASE "):
			depth++
		case b == ')' || b == ']' || strings.HasPrefix(sql[i:], " END"):
			depth--
		case b == ' ' && depth == 0:
			loosest, start = min(loosest, bindingOfWord(sql[start:i])), i+1
		}
	}
	return loosest
}

func bindingOfWord(word string) int {
	switch word {
	case "OR":
		return bindsOr
	case "AND":
		return bindsAnd
	case "NOT":
		return bindsNot
	case "=", "<>", "<", "<=", ">", ">=", "<=>", "IS", "RLIKE", "IN":
		return bindsComparison
	case "&", "|", "^":
		return bindsBits
	case "+", "-", "||":
		return bindsSum
	case "*", "/", "%", "div":
		return bindsProduct
	}
	return bindsWhole
}

// operand puts brackets around an expression that binds less tightly than wanted.
func operand(sql string, wanted int) string {
	if binding(sql) < wanted {
		return "(" + sql + ")"
	}
	return sql
}

// And joins conditions, of which any may be empty.
func And(conditions ...string) string { return joinConditions(conditions, " AND ", bindsAnd) }

// Or joins conditions, of which any may be empty.
func Or(conditions ...string) string { return joinConditions(conditions, " OR ", bindsOr) }

func joinConditions(conditions []string, word string, binds int) string {
	var given, enclosed []string
	for _, condition := range conditions {
		if condition != "" {
			given, enclosed = append(given, condition), append(enclosed, operand(condition, binds))
		}
	}
	if len(given) == 1 {
		return given[0]
	}
	return strings.Join(enclosed, word)
}

// NotTrue returns the condition that another is false or null.
func NotTrue(condition string) string { return operand(condition, bindsBits) + " IS NOT TRUE" }

// Sum returns a + b.
func Sum(a, b string) string {
	if n, err := strconv.Atoi(b); err == nil {
		return plus(a, n)
	}
	return operand(a, bindsSum) + " + " + operand(b, bindsProduct)
}

// plus adds a constant, and merges it with one that the expression ends in.
func plus(sql string, n int) string {
	if value, err := strconv.Atoi(sql); err == nil {
		return strconv.Itoa(value + n)
	}
	sql = operand(sql, bindsSum)
	if at := strings.LastIndexByte(sql, ' '); at > 2 && (sql[at-2:at] == " +" || sql[at-2:at] == " -") {
		if last, err := strconv.Atoi(sql[at-1:at] + sql[at+1:]); err == nil {
			sql, n = sql[:at-2], n+last
		}
	}
	switch {
	case n > 0:
		return fmt.Sprintf("%s + %d", sql, n)
	case n < 0:
		return fmt.Sprintf("%s - %d", sql, -n)
	}
	return sql
}
