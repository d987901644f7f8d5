package java

import (
	"slices"
	"strings"
)

func (t *translator) condition(v Value) Value {
	if v.Type != Boolean {
		refuse("a %s is no condition", v.Type)
	}
	return t.unbox(v)
}

func (t *translator) number(v Value) Value {
	if !v.Type.IsNumber() && v.Type != Char {
		refuse("Java has no arithmetic on a %s", v.Type)
	}
	return widen(t.unbox(t.storable(v)), max(v.Type, Int))
}

func (t *translator) unary(name string, v Value) Value {
	if name == "!" {
		v = t.condition(v)
		return Value{SQL: negate(v.SQL), Type: Boolean, Changes: v.Changes, whenTrue: v.whenFalse, whenFalse: v.whenTrue}
	}
	v = t.number(v)
	switch {
	case name == "+":
	case v.SQL[0] == '-': // two minus signs start a comment
		v.SQL = name + "(" + v.SQL + ")"
	default:
		v.SQL = name + operand(v.SQL, bindsWhole)
	}
	return v
}

func negate(condition string) string {
	if binding(condition) == bindsComparison {
		for _, pair := range [...][2]string{{" = ", " <> "}, {" <=> ", " IS DISTINCT FROM "}} {
			if left, right, ok := strings.Cut(condition, pair[0]); ok && !strings.ContainsAny(left, "('`") {
				return left + pair[1] + right
			}
		}
		if tested, ok := strings.CutSuffix(condition, " IS NULL"); ok {
			return tested + " IS NOT NULL"
		}
	}
	return "NOT " + operand(condition, bindsWhole)
}

func (t *translator) binary(tree *tree) Value {
	name := tree.text
	if name == "=" || name == "+=" {
		refuse("it assigns to %s while rows pass; compute that value in an earlier subjob with query", tree.args[0].path())
	}
	a := t.value(tree.args[0])
	switch name {
	case "&&":
		a = t.condition(a)
		b := t.condition(t.under(a, a.whenTrue, tree.args[1]))
		return Value{SQL: And(a.SQL, b.SQL), Type: Boolean, Changes: max(a.Changes, b.Changes),
			whenTrue: slices.Concat(a.whenTrue, b.whenTrue)}
	case "||":
		a = t.condition(a)
		b := t.condition(t.under(a, a.whenFalse, tree.args[1]))
		return Value{SQL: Or(a.SQL, b.SQL), Type: Boolean, Changes: max(a.Changes, b.Changes),
			whenFalse: slices.Concat(a.whenFalse, b.whenFalse)}
	}
	b := t.value(tree.args[1])
	var result Value
	switch {
	case name == "+" && (a.Type == String || b.Type == String):
		result = t.concatenate(a, b)
	case name == "==" || name == "!=" || name == "<" || name == "<=" || name == ">" || name == ">=":
		result = t.compare(name, a, b)
	case a.Type == Boolean && name == "&":
		result = Value{SQL: And(t.condition(a).SQL, t.condition(b).SQL), Type: Boolean}
	case a.Type == Boolean && name == "|":
		result = Value{SQL: Or(t.condition(a).SQL, t.condition(b).SQL), Type: Boolean}
	case a.Type == Boolean && name == "^":
		result = comparison(t.condition(a), "<>", t.condition(b))
	default:
		result = t.arithmetic(name, t.number(a), t.number(b))
	}
	result.Changes = max(a.Changes, b.Changes)
	return result
}

func (t *translator) concatenate(a, b Value) Value {
	joined := Value{Type: String}
	for _, side := range []Value{a, b} {
		if side.Pieces != nil {
			joined.Pieces = append(joined.Pieces, side.Pieces...)
		} else {
			joined.Pieces = append(joined.Pieces, t.stringify(side))
		}
	}
	var texts []string
	for _, piece := range joined.Pieces {
		if piece.SQL != "''" {
			texts = append(texts, operand(piece.SQL, bindsProduct))
		}
	}
	if len(texts) == 0 {
		return Text("")
	}
	joined.SQL = strings.Join(texts, " || ")
	return joined
}

func (t *translator) stringify(v Value) Value {
	if v.Type == Null {
		return Text("null")
	}
	v = t.stringifyOrNull(v)
	if v.Nullable {
		v.SQL, v.Nullable = "coalesce("+v.SQL+", 'null')", false
	}
	return v
}

func (t *translator) stringifyOrNull(v Value) Value {
	switch t.storable(v).Type {
	case String, Char, Object:
	case Date:
		refuse("Java writes a Date with its machine's zone and language; choose a pattern with date_format")
	case Bytes:
		refuse("Java writes a byte[] as its address; use decode or hex")
	case Decimal:
		if !v.scaled {
			t.note("Java kept the zeros at the end of a BigDecimal's fraction, and here they are dropped.")
			v.SQL = Plain(v.SQL)
			break
		}
		v.SQL = "string(" + v.SQL + ")"
	case Float, Double:
		t.note("Java wrote a number below 0.001 or from 10000000 up with an exponent, as in 1.0E7.")
		fallthrough
	default:
		v.SQL = "string(" + v.SQL + ")"
	}
	return Value{SQL: v.SQL, Type: String, Nullable: v.Nullable, Changes: v.Changes, Pieces: v.Pieces}
}

// Plain returns a decimal as text, without zeros at the end of its fraction.
func Plain(decimal string) string {
	return `regexp_replace(string(` + decimal + `), r'(\.\d*[1-9])0+$|\.0+$', '$1')`
}

func comparison(a Value, name string, b Value) Value {
	return Value{SQL: operand(a.SQL, bindsBits) + " " + name + " " + operand(b.SQL, bindsBits), Type: Boolean,
		Changes: max(a.Changes, b.Changes)}
}

// equal is true for two nulls, and false for one.
func equal(a, b Value) Value {
	if a.Changes == Never && a.Type != Null {
		a, b = b, a
	}
	switch {
	case a.Type == Null && b.Type == Null:
		return Value{SQL: "true", Type: Boolean}
	case a.Type == Null:
		return equal(b, a)
	case b.Type == Null:
		return Value{SQL: operand(a.SQL, bindsBits) + " IS NULL", Type: Boolean, Changes: a.Changes, whenFalse: []string{a.SQL}}
	case a.Nullable || b.Nullable:
		return comparison(a, "<=>", b)
	case b.SQL == "true":
		return a
	}
	return comparison(a, "=", b)
}

func (t *translator) compare(name string, a, b Value) Value {
	if name == "!=" {
		return t.unary("!", t.compare("==", a, b))
	}
	if direct, ok := compareDirectly(name, a, b); ok {
		return direct
	}
	a, b = t.storable(a), t.storable(b)
	switch isEquality := name == "=="; {
	case isEquality && b.Type == Null:
		return Value{SQL: operand(a.SQL, bindsBits) + " IS NULL", Type: Boolean, whenFalse: []string{a.SQL}}
	case isEquality && a.Type == Null:
		return t.compare(name, b, a)
	case isEquality && (!a.Type.HasPrimitive() || !b.Type.HasPrimitive()):
		refuse("Java's == and != ask whether two of type %s are one object, not whether they are equal; write = or <> if "+
			"that was meant", a.Type)
	case isEquality && a.Boxed && b.Boxed:
		t.note("Java's == found two objects of type Integer or Long equal only up to 127; here their values are compared.")
		return equal(a, b)
	case isEquality && (a.Type == Boolean || a.Type == Char) && a.Type == b.Type:
		return equal(t.unbox(a), t.unbox(b))
	}
	a, b = t.promote(t.number(a), t.number(b))
	return comparison(a, strings.Replace(name, "==", "=", 1), b)
}

// compareDirectly turns a.compareTo(b) < 0 and its like into a < b. Null is the least value, as in compareDate.
func compareDirectly(name string, order, bound Value) (Value, bool) {
	if order.compared == nil || bound.Changes != Never {
		return Value{}, false
	}
	switch isExact := order.SQL != ""; {
	case isExact && name == "==" && bound.SQL == "1":
		name = ">"
	case isExact && name == "==" && bound.SQL == "-1":
		name = "<"
	case bound.SQL != "0":
		return Value{}, false
	}
	a, b := order.compared[0], order.compared[1]
	if name == "==" {
		return equal(a, b), true
	}
	result := comparison(a, name, b)
	if name[0] == '>' {
		a, b = b, a
	}
	isNull := func(v Value) string { return operand(v.SQL, bindsBits) + " IS NULL" }
	switch strict := len(name) == 1; {
	case !a.Nullable && !b.Nullable:
	case !a.Nullable:
		result.SQL = "coalesce(" + result.SQL + ", false)"
	case !b.Nullable:
		result.SQL = "coalesce(" + result.SQL + ", true)"
	case strict:
		result.SQL = "coalesce(" + result.SQL + ", " + negate(isNull(b)) + ")"
	default:
		result.SQL = "coalesce(" + result.SQL + ", " + isNull(a) + ")"
	}
	return result, true
}

// promote converts the side for which SQL would choose another type than Java, which is a whole number beside a float.
func (t *translator) promote(a, b Value) (Value, Value) {
	if max(a.Type, b.Type) == Float {
		return widen(a, Float), widen(b, Float)
	}
	return a, b
}

func (t *translator) arithmetic(name string, a, b Value) Value {
	a, b = t.promote(a, b)
	result := Value{Type: max(a.Type, b.Type)}
	join := func(name string, binds int) string {
		return operand(a.SQL, binds) + " " + name + " " + operand(b.SQL, binds+1)
	}
	switch isWhole := result.Type <= Long; {
	case name == "+" && result.Type == Int:
		result.SQL = Sum(a.SQL, b.SQL)
	case name == "+" || name == "-":
		result.SQL = join(name, bindsSum)
	case name == "*" || name == "%" && isWhole:
		result.SQL = join(name, bindsProduct)
	case name == "/" && isWhole:
		result = widen(Value{SQL: join("div", bindsProduct), Type: Long}, result.Type)
	case name == "/" || name == "%":
		result = widen(Value{SQL: byZero(name, join(name, bindsProduct), a, b), Type: Double}, result.Type)
	case (name == "&" || name == "|" || name == "^") && isWhole:
		result.SQL = operand(a.SQL, bindsWhole) + " " + name + " " + operand(b.SQL, bindsWhole)
	case name == "<<" && isWhole:
		result = Value{SQL: "shiftleft(" + a.SQL + ", " + b.SQL + ")", Type: a.Type}
	case name == ">>" && isWhole:
		result = Value{SQL: "shiftright(" + a.SQL + ", " + b.SQL + ")", Type: a.Type}
	default:
		refuse("Java's %s on a %s has no counterpart here", name, result.Type)
	}
	return result
}

// byZero adds what Java gives, where SQL fails, when a floating-point number is divided by zero.
func byZero(name, sql string, a, b Value) string {
	if divisor, ok := b.Constant(); ok && strings.Trim(divisor, "-0.") != "" {
		return sql
	}
	once(a, b)
	outcome := operand(a.SQL, bindsProduct) + " * double('" + map[string]string{"/": "Infinity", "%": "NaN"}[name] + "')"
	return "if(" + operand(b.SQL, bindsBits) + " = 0, " + outcome + ", " + sql + ")"
}

// once refuses to repeat a value that would then be drawn twice.
func once(values ...Value) {
	if slices.ContainsFunc(values, func(v Value) bool { return v.Changes == EachUse }) {
		refuse("the SQL would draw a random value twice; compute that in a column of its own")
	}
}

// choose is Java's ?: operator.
func (t *translator) choose(condition, then, otherwise Value) Value {
	then, otherwise = t.storable(then), t.storable(otherwise)
	result := Value{Type: max(then.Type, otherwise.Type), Changes: max(condition.Changes, then.Changes, otherwise.Changes)}
	switch {
	case then.Type == Null || otherwise.Type == Null, then.Type == otherwise.Type && then.Boxed == otherwise.Boxed:
		result.Boxed = then.Boxed || otherwise.Boxed
	case then.Type.IsNumber() && otherwise.Type.IsNumber():
		then, otherwise = widen(t.unbox(then), result.Type), widen(t.unbox(otherwise), result.Type)
	case then.Type != otherwise.Type && t.mixes:
		then, otherwise, result.Type = t.stringifyOrNull(then), t.stringifyOrNull(otherwise), Object
	case then.Type != otherwise.Type:
		refuse("the branches give a %s and a %s, but a column has one type", then.Type, otherwise.Type)
	case then.Type.HasPrimitive():
		then, otherwise = t.unbox(then), t.unbox(otherwise)
	}
	result.Nullable = then.Nullable || otherwise.Nullable
	rest, isCase := strings.CutPrefix(otherwise.SQL, "CASE ")
	switch {
	case condition.SQL == otherwise.SQL+" IS NULL" && result.Changes != EachUse:
		result.SQL = coalesce(otherwise.SQL, then.SQL)
	case condition.SQL == then.SQL+" IS NOT NULL" && result.Changes != EachUse:
		result.SQL = coalesce(then.SQL, otherwise.SQL)
	case isCase && strings.HasPrefix(rest, "WHEN ") && binding(otherwise.SQL) == bindsWhole && strings.HasSuffix(rest, " END"):
		result.SQL = "CASE WHEN " + condition.SQL + " THEN " + then.SQL + " " + rest
	case otherwise.Type == Null:
		result.SQL = "CASE WHEN " + condition.SQL + " THEN " + then.SQL + " END"
	default:
		result.SQL = "CASE WHEN " + condition.SQL + " THEN " + then.SQL + " ELSE " + otherwise.SQL + " END"
	}
	return result
}

func coalesce(value, otherwise string) string {
	if otherwise == "NULL" {
		return value
	}
	return "coalesce(" + value + ", " + otherwise + ")"
}
