package java

import (
	"maps"
	"slices"
)

// maxSteps bounds the statements that one translation follows, since routines may call each other without end.
const maxSteps = 1000

// Effects are what some statements do.
type Effects struct {
	// Names lists what is assigned, in order, and Values has the last value of each.
	Names  []string
	Values map[string]Value
	// Printed has the lines that go to standard output.
	Printed []Value
}

// Run follows statements that declare and assign variables, branch with if, and print.
// TypeOf gives the type of a name that may be assigned.
func (s Scope) Run(source string, typeOf func(name string) (Type, bool)) (_ Effects, err error) {
	defer catch(&err)
	t := s.translator()
	t.execute(parseStatements(source), typeOf)
	t.effects.Names = slices.DeleteFunc(t.effects.Names, func(name string) bool {
		_, isLocal := t.types[name]
		return isLocal
	})
	t.effects.Values = map[string]Value{}
	for _, name := range t.effects.Names {
		t.effects.Values[name] = t.lookup(name)
	}
	return t.effects, nil
}

func (t *translator) execute(statement *tree, typeOf func(string) (Type, bool)) {
	t.count()
	args := statement.args
	switch {
	case statement.kind == block:
		for _, inner := range args {
			t.execute(inner, typeOf)
		}
	case statement.kind == branch:
		t.branch(args, typeOf)
	case statement.kind == variable && isTypeName(statement.text):
		t.types[args[0].text] = TypeNamed(statement.text)
		if len(args) > 1 {
			t.execute(&tree{operator, "=", args}, typeOf)
		}
	case statement.kind == operator && statement.text == "+=":
		t.execute(&tree{operator, "=", []*tree{args[0], {operator, "+", args}}}, typeOf)
	case statement.kind == operator && statement.text == "=":
		name := args[0].path()
		to, ok := t.types[name]
		if !ok {
			to, ok = typeOf(name)
		}
		if !ok {
			refuse("it assigns to %s, which has no counterpart here", name)
		}
		v := t.value(args[1])
		if to != Object && (v.Type != to || to != Decimal) {
			v = t.assign(v, to, v.Boxed)
		}
		t.set(name, v)
	case statement.kind == method && args[0].path() == "globalMap" && statement.text == "put" && len(args) == 3:
		t.set(Global+constant(t.value(args[1]), "the key of globalMap"), t.storable(t.value(args[2])))
	case statement.kind == method && args[0].path() == "System.out" && statement.text == "println" && len(args) == 2:
		if t.class != "" {
			t.note("The routine also printed a line, which is left out.")
			return
		}
		if t.chosen != Never {
			refuse("it prints only in some cases")
		}
		t.effects.Printed = append(t.effects.Printed, t.stringify(t.value(args[1])))
	default:
		refuse("it does more than assign values and print them")
	}
}

func (t *translator) set(name string, v Value) {
	if v.Changes == EachUse {
		refuse("%s gets a random value, which each use would draw anew; compute it in a map of its own", name)
	}
	if !slices.Contains(t.effects.Names, name) {
		t.effects.Names = append(t.effects.Names, name)
	}
	t.assigned[name] = v
}

func (t *translator) branch(args []*tree, typeOf func(string) (Type, bool)) {
	condition, before := t.condition(t.value(args[0])), t.assigned
	condition.Changes = max(condition.Changes, EachRun)
	var outcomes [2]map[string]Value
	for i, present := range [][]string{condition.whenTrue, condition.whenFalse} {
		t.assigned = maps.Clone(before)
		leave := t.enter(condition, present)
		t.execute(args[1+i], typeOf)
		leave()
		outcomes[i] = t.assigned
	}
	t.assigned = before
	for _, name := range t.effects.Names {
		switch then, otherwise := outcomes[0][name], outcomes[1][name]; {
		case then.SQL == "" || otherwise.SQL == "":
			t.assigned[name] = Value{}
		case then.SQL == otherwise.SQL:
			t.assigned[name] = then
		default:
			// Unlike the branches of ?:, those of an if are not unboxed to suit each other.
			then.Boxed, otherwise.Boxed = true, true
			t.assigned[name] = t.choose(condition, then, otherwise)
		}
	}
}

// inline translates a call of one of the project's routines, by following its statements with these arguments.
func (t *translator) inline(class, name string, args []Value) (_ Value, found bool, err error) {
	defer catch(&err)
	if t.Routine == nil || class == "" {
		return Value{}, false, nil
	}
	declared := parseMethod(t.Routine(class), name, len(args))
	if declared == nil {
		return Value{}, false, nil
	}
	inner := &translator{Scope: t.Scope, class: class, steps: t.steps, chosen: EachRow, assigned: map[string]Value{},
		types: map[string]Type{}}
	inner.Name = nil
	for i, arg := range args {
		parameter := declared.args[i]
		inner.types[parameter.args[0].text] = TypeNamed(parameter.text)
		inner.set(parameter.args[0].text, t.store(arg, parameter.text))
	}
	t.count()
	t.note("This is the project's routine " + class + "." + name + ", written out.")
	return inner.result(declared.args[len(args):], declared.text), true, nil
}

// store converts a value for a variable of a type with some name.
func (t *translator) store(v Value, typeName string) Value {
	to := TypeNamed(typeName)
	switch {
	case to == Object && typeName != "Object":
		refuse("the type %s has no counterpart here", typeName)
	case to == Object, to == v.Type && !to.HasPrimitive():
		return v
	}
	return t.assign(v, to, typeName != to.String())
}

// result returns what some statements return.
func (t *translator) result(statements []*tree, typeName string) Value {
	for i, statement := range statements {
		rest := statements[i+1:]
		switch {
		case statement.kind == returned:
			t.count()
			return t.store(t.value(statement.args[0]), typeName)
		case !statement.returns():
			t.execute(statement, func(string) (Type, bool) { return Object, false })
		case statement.kind == block:
			return t.result(slices.Concat(statement.args, rest), typeName)
		default:
			condition, before := t.condition(t.value(statement.args[0])), t.assigned
			var outcomes [2]Value
			for i, present := range [][]string{condition.whenTrue, condition.whenFalse} {
				t.assigned = maps.Clone(before)
				leave := t.enter(condition, present)
				outcomes[i] = t.result(slices.Concat(statement.args[1+i:2+i], rest), typeName)
				leave()
			}
			return t.choose(condition, outcomes[0], outcomes[1])
		}
	}
	refuse("the routine returns no value")
	return Value{}
}

func (t *tree) returns() bool {
	return t.kind == returned || slices.ContainsFunc(t.args, (*tree).returns)
}

func (t *translator) count() {
	*t.steps++
	if *t.steps > maxSteps {
		refuse("it has more than %d steps, or calls itself", maxSteps)
	}
}
