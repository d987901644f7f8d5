package java

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// maxLength bounds a translation, which can repeat its operands.
const maxLength = 100_000

// Scope is what Java may refer to.
type Scope struct {
	// Name resolves row1.price, context.day or jobName, and a key of globalMap behind the prefix [Global].
	// It returns the zero Value for a name that it does not know.
	Name func(name string) (Value, error)
	// Sequence gives the number that Numeric.sequence has for each row. It is nil where there are no rows to count.
	Sequence func(name string, start, step Value) (Value, error)
	// Routine returns the source of one of the project's classes of routines, or nothing.
	Routine func(class string) string
	// Note is told where the SQL differs from the Java for some values.
	Note func(text string)
	// Strict makes a row fail wherever Java throws an exception. Otherwise the SQL may give null or a shorter text
	// there, which reads better, and changes nothing for the rows with which Talend could finish its job.
	Strict bool
	// AtStart says that the value is needed before there are rows, so that the present moment is run_time().
	AtStart bool
}

// Global stands before a key of globalMap in a name.
const Global = "globalMap:"

type translator struct {
	Scope
	// present has the SQL of the values that cannot be null here.
	present []string
	// chosen is how often it can change whether Java gets here.
	chosen Change
	// assigned has the variables that statements have set, and types those that they have declared.
	assigned map[string]Value
	types    map[string]Type
	effects  Effects
	// class is that of the routine that is being followed, if any.
	class string
	steps *int
	// mixes says that the value goes to an Object, which is text here, so that it may have several types.
	mixes bool
}

func (s Scope) translator() *translator {
	return &translator{Scope: s, steps: new(int), assigned: map[string]Value{}, types: map[string]Type{}}
}

// Translate returns an expression in its own type.
func (s Scope) Translate(source string) (_ Value, err error) {
	defer catch(&err)
	t := s.translator()
	return t.storable(t.value(parseExpression(source))), nil
}

// Assign returns an expression as a variable of some type would hold it. An empty one gives the type's zero.
func (s Scope) Assign(source string, to Type, nullable bool) (_ Value, err error) {
	defer catch(&err)
	if IsBlank(source) {
		return Zero(to, nullable), nil
	}
	t := s.translator()
	t.mixes = to == Object
	return t.assign(t.value(parseExpression(source)), to, nullable), nil
}

// Store converts a value as an assignment does.
func (s Scope) Store(value Value, to Type, nullable bool) (_ Value, err error) {
	defer catch(&err)
	return s.translator().assign(value, to, nullable), nil
}

// Stringify returns a value as Java's + makes a string of it.
func (s Scope) Stringify(value Value) (_ Value, err error) {
	defer catch(&err)
	return s.translator().stringify(value), nil
}

// IsBlank reports whether Java has nothing but spaces and comments.
func IsBlank(source string) bool {
	var err error
	defer catch(&err)
	return len(tokenize(source)) == 1
}

func (t *translator) note(text string) {
	if t.Note != nil {
		t.Note(text)
	}
}

func (t *translator) storable(v Value) Value {
	if v.Type > Bytes || v.SQL == "" {
		refuse("this %s can only be used within a longer expression, such as a comparison with 0", v.Type)
	}
	return v
}

func (t *translator) assign(v Value, to Type, nullable bool) Value {
	v = t.storable(v)
	if !nullable && to.HasPrimitive() {
		v = t.unbox(v)
	}
	switch {
	case v.Type == Null:
		return Zero(to, true)
	case to == Object && v.Type != Object:
		v = t.stringifyOrNull(v)
	case v.Type == Decimal && to == Decimal && strings.ContainsAny(v.SQL, "( ."):
		v.SQL, v.scaled = "CAST("+v.SQL+" AS "+DecimalType+")", false
	case v.Type == to:
	case (v.Type.IsNumber() || v.Type == Char) && to.IsNumber() && v.Type < to:
		v = widen(v, to)
	default:
		refuse("Java cannot assign a %s to a %s", v.Type, to)
	}
	v.Type, v.Boxed = to, nullable
	return v
}

// unbox returns a value that Java needs not to be null.
func (t *translator) unbox(v Value) Value {
	if v.Nullable && t.Strict {
		v.SQL = "coalesce(" + v.SQL + ", raise_error('a value is null'))"
	}
	v.Nullable, v.Boxed = false, false
	return v
}

func (t *translator) values(trees []*tree) []Value {
	values := make([]Value, len(trees))
	for i, tree := range trees {
		values[i] = t.value(tree)
	}
	return values
}

func (t *translator) value(tree *tree) Value {
	v := t.valueOfKind(tree)
	if len(v.SQL) > maxLength {
		refuse("its SQL would have more than %d characters; split it into variables", maxLength)
	}
	v.Nullable = v.Nullable && !slices.Contains(t.present, v.SQL)
	return v
}

func (t *translator) valueOfKind(tree *tree) Value {
	switch tree.kind {
	case number:
		return numberLiteral(tree.text)
	case text:
		return Text(tree.text)
	case character:
		return Value{SQL: Quote(tree.text), Type: Char}
	case word, field:
		return t.named(tree)
	case cast:
		return t.cast(tree.text, t.value(tree.args[0]))
	case method:
		return t.method(tree)
	case construct:
		return t.call("new "+tree.text, t.values(tree.args))
	case element:
		return t.call(".[]", t.values(tree.args))
	}
	switch len(tree.args) {
	case 1:
		return t.unary(tree.text, t.value(tree.args[0]))
	case 2:
		return t.binary(tree)
	}
	condition := t.condition(t.value(tree.args[0]))
	then := t.under(condition, condition.whenTrue, tree.args[1])
	return t.choose(condition, then, t.under(condition, condition.whenFalse, tree.args[2]))
}

// under translates what Java evaluates only for one outcome of a condition.
func (t *translator) under(condition Value, present []string, tree *tree) Value {
	defer t.enter(condition, present)()
	return t.value(tree)
}

func (t *translator) enter(condition Value, present []string) (leave func()) {
	known, chosen := len(t.present), t.chosen
	t.present, t.chosen = append(t.present, present...), max(chosen, condition.Changes)
	return func() { t.present, t.chosen = t.present[:known], chosen }
}

func numberLiteral(source string) Value {
	digits := strings.ToLower(strings.ReplaceAll(source, "_", ""))
	if whole, err := strconv.ParseInt(strings.TrimSuffix(digits, "l"), 0, 64); err == nil {
		v := Value{SQL: strconv.FormatInt(whole, 10), Type: Int}
		switch {
		case strings.HasSuffix(digits, "l"):
			return widen(v, Long)
		case whole > 1<<31:
			refuse("%s is too large for an int", source)
		}
		return v
	}
	to := Double
	if strings.HasSuffix(digits, "f") {
		to = Float
	}
	value, err := strconv.ParseFloat(strings.TrimRight(digits, "fd"), 64)
	if err != nil {
		refuse("%s is not a number", source)
	}
	return widen(Value{SQL: strconv.FormatFloat(value, 'f', -1, 64), Type: Int}, to)
}

func isLiteralNumber(sql string) bool {
	return strings.Trim(strings.TrimPrefix(sql, "-"), "0123456789.") == ""
}

// widen converts a number or a char to another type of number.
func widen(v Value, to Type) Value {
	if v.Type == Char {
		v.SQL, v.Type = "ascii("+v.SQL+")", Int
	}
	switch {
	case v.Type == to:
	case v.Type == Int && isLiteralNumber(v.SQL):
		v.SQL += [...]string{Long: "L", Float: "F", Double: "e0"}[to]
	case to == Long:
		v.SQL = "bigint(" + v.SQL + ")"
	default:
		v.SQL = to.SQL() + "(" + v.SQL + ")"
	}
	v.Type, v.compared = to, nil
	return v
}

func (t *translator) cast(name string, v Value) Value {
	to, isPrimitive := TypeNamed(name), name == strings.ToLower(name)
	switch {
	case v.Type == Null && !isPrimitive:
		return Zero(to, true)
	case isPrimitive && (v.Type.IsNumber() || v.Type == Char) && (name == "short" || name == "byte"):
		bits := map[string]string{"short": "16", "byte": "24"}[name]
		v = widen(t.unbox(t.storable(v)), Int)
		v.SQL = "shiftright(shiftleft(" + v.SQL + ", " + bits + "), " + bits + ")"
	case isPrimitive && (v.Type.IsNumber() || v.Type == Char) && to.IsNumber():
		v = widen(t.unbox(t.storable(v)), to)
	case v.Type == to && isPrimitive:
		v = t.unbox(v)
	case v.Type == Object && to == String:
		v.Type = String
	case v.Type != to && to != Object:
		refuse("Java's cast of a %s to %s has no counterpart here", v.Type, name)
	}
	return v
}

// className leaves out the package of a class.
func className(path string) string {
	for _, prefix := range [...]string{"java.lang.", "java.math.", "java.util.concurrent.", "java.util.", "java.text.",
		"routines.system.", "routines.", "org.apache.commons.lang3.", "org.apache.commons.lang."} {
		path = strings.TrimPrefix(path, prefix)
	}
	return path
}

func (t *translator) lookup(name string) Value {
	if v, ok := t.assigned[name]; ok && v.SQL == "" {
		refuse("%s is set only in some cases, and otherwise keeps an earlier value", name)
	} else if ok {
		return v
	}
	if t.Name == nil {
		return Value{}
	}
	v, err := t.Name(name)
	if err != nil {
		refuse("%w", err)
	}
	return v
}

func (t *translator) named(tree *tree) Value {
	path := tree.path()
	if v := t.lookup(path); v.SQL != "" {
		return v
	}
	if v, ok := namedConstant(className(path)); ok {
		return v
	}
	if tree.kind == field && tree.text == "length" {
		return t.call(".length", t.values(tree.args))
	}
	refuse("%s is not known here", cmp.Or(path, tree.text))
	return Value{}
}

func namedConstant(name string) (Value, bool) {
	switch name {
	case "null":
		return Value{SQL: "NULL", Type: Null, Nullable: true, Boxed: true}, true
	case "true", "false", "Boolean.TRUE", "Boolean.FALSE":
		return Value{SQL: strings.ToLower(strings.TrimPrefix(name, "Boolean.")), Type: Boolean}, true
	case "BigDecimal.ZERO", "BigDecimal.ONE", "BigDecimal.TEN":
		digits := map[string]string{"ZERO": "0", "ONE": "1", "TEN": "10"}[strings.TrimPrefix(name, "BigDecimal.")]
		return Value{SQL: decimalLiteral(digits), Type: Decimal, scaled: true}, true
	case "Integer.MAX_VALUE":
		return Value{SQL: "2147483647", Type: Int}, true
	case "Integer.MIN_VALUE":
		return Value{SQL: "-2147483647 - 1", Type: Int}, true
	case "Long.MAX_VALUE":
		return Value{SQL: "9223372036854775807L", Type: Long}, true
	case "Math.PI":
		return Value{SQL: "pi()", Type: Double}, true
	case "Math.E":
		return Value{SQL: "e()", Type: Double}, true
	case "Locale.US", "Locale.ENGLISH":
		return Text("en"), true
	}
	for _, prefix := range [...]string{"RoundingMode.", "BigDecimal.ROUND_"} {
		if mode, ok := strings.CutPrefix(name, prefix); ok {
			return Value{SQL: mode, Type: rounding}, true
		}
	}
	return Value{}, false
}

func (t *translator) method(tree *tree) Value {
	owner, args := tree.args[0], tree.args[1:]
	path := owner.path()
	if owner.kind == end {
		return t.static(t.class, tree.text, t.values(args))
	}
	if owner.kind == method && className(owner.args[0].path()) == "ThreadLocalRandom" {
		return t.call("ThreadLocalRandom."+tree.text, t.values(args))
	}
	if path == "globalMap" && tree.text == "get" && len(args) == 1 {
		key := constant(t.value(args[0]), "the key of globalMap")
		v := t.lookup(Global + key)
		if v.SQL == "" {
			refuse("globalMap's %q has no counterpart here", key)
		}
		return v
	}
	_, isConstant := namedConstant(className(path))
	if path != "" && !isConstant && t.lookup(path).SQL == "" {
		return t.static(className(path), tree.text, t.values(args))
	}
	return t.call("."+tree.text, t.values(tree.args))
}

func (t *translator) static(class, name string, args []Value) Value {
	if overloadsOf(class+"."+name) == nil {
		v, ok, err := t.inline(class, name, args)
		if err != nil && t.class == "" {
			refuse("the project's routine %s.%s cannot be translated, since %v; write what it does in SQL", class, name, err)
		} else if err != nil {
			refuse("%w", err)
		} else if ok {
			return v
		}
	}
	return t.call(strings.TrimPrefix(class+"."+name, "."), args)
}

func constant(v Value, what string) string {
	value, ok := v.Constant()
	if !ok {
		refuse("%s must be a constant to be translated", what)
	}
	return value
}

// SplitList cuts a list of expressions at its outermost commas.
func SplitList(source string) (items []string) {
	depth, start, quote := 0, 0, byte(0)
	for i := 0; i < len(source); i++ {
		switch b := source[i]; {
		case quote != 0 && b == '\\':
			i++
		case b == quote:
			quote = 0
		case quote != 0:
		case b == '"' || b == '\'':
			quote = b
		case b == '(' || b == '[':
			depth++
		case b == ')' || b == ']':
			depth--
		case b == ',' && depth == 0:
			items, start = append(items, source[start:i]), i+1
		}
	}
	return append(items, source[start:])
}
