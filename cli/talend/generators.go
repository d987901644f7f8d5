package talend

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/jobrun/jobrun/cli/talend/java"
)

// generated adds a generate. Its own column is n, so the values are computed in a map if one of them has that name.
func (s *step) generated(rows string, columns []column,
	valueOf func(scope java.Scope, c column, place int) (java.Value, error)) flow {
	scope := s.scopeOf(flow{})
	numbers := flow{from: []string{s.name + "_numbers"}, columns: []column{{Name: "n"}}}
	first := len(s.components.Content)
	numbers.from[0] = s.add(numbers.from[0], "generate", flow{}, "rows", rows, "columns", newObject("n", "n"))
	scope.Sequence = func(name string, start, increment java.Value) (java.Value, error) {
		return s.sequence(&numbers, name, start, increment)
	}
	values, out := newObject(), slices.Clone(columns)
	for i, c := range columns {
		out[i].neverNull = !s.expression(values, c.Name, s.sourceOf(c, i),
			func() (java.Value, error) { return valueOf(scope, c, i) }).Nullable
	}
	text := string(must(render(newObject("columns", values))))
	// A generate draws the same random values in each run, and Talend did not.
	if len(s.components.Content) > first+2 || values.has("n") || len(out) == 0 ||
		pattern(`\b(rand|randstr|uniform|uuid|row_number)\(`).MatchString(text) {
		return s.mapTo(numbers, s.name, values, out)
	}
	s.notes = []string{strings.ReplaceAll("\n"+s.components.Content[first].HeadComment, "\n# ", "\n")}
	s.components.Content, s.ports = s.components.Content[:first], s.ports[:len(s.ports)-1]
	return s.then(flow{}, s.name, "generate", "rows", rows, "columns", values).with(out)
}

func (s *step) sourceOf(c column, place int) string {
	row := s.rowFor("VALUES", c, place)
	return cmp.Or(row["ARRAY"], row["VALUE"])
}

func (s *step) generate() {
	s.sources = append(s.sources, s.node)
	s.give(s.generated(s.text(s.node, "NB_ROWS"), s.columns(), func(scope java.Scope, c column, place int) (java.Value, error) {
		var choices []java.Value
		for _, source := range java.SplitList(s.sourceOf(c, place)) {
			choices = append(choices, must(scope.Assign(source, c.javaType(), c.Nullable)))
		}
		return pick("uniform(0, "+strconv.Itoa(len(choices))+")", choices), nil
	}), "FLOW")
}

// pick returns the value with an index.
func pick(index string, values []java.Value) java.Value {
	picked := values[0]
	var all []string
	for _, v := range values {
		all = append(all, v.SQL)
		picked.Nullable = picked.Nullable || v.Nullable
	}
	if len(slices.Compact(slices.Clone(all))) > 1 {
		picked.SQL, picked.Changes = "array("+strings.Join(all, ", ")+")["+index+"]", java.EachRow
	}
	return picked
}

// fixedRows gives its rows as often as NB_ROWS says.
func (s *step) fixedRows() {
	s.sources = append(s.sources, s.node)
	var table []map[string]string
	switch {
	case s.on("USE_INTABLE"):
		table = s.rows("INTABLE")
	case s.on("USE_INLINECONTENT"):
		table = s.inlineRows()
	default:
		table = []map[string]string{{}}
		for i, c := range s.columns() {
			table[0][c.Name] = s.sourceOf(c, i)
		}
	}
	if len(table) == 0 || len(s.inputs) > 0 {
		refuse("it has no rows of its own")
	}
	rows := s.text(s.node, "NB_ROWS")
	if len(table) > 1 {
		rows = strconv.Itoa(len(table) * max(1, s.count(s.node, "NB_ROWS")))
	}
	s.give(s.generated(cmp.Or(rows, "1"), s.columns(), func(scope java.Scope, c column, _ int) (java.Value, error) {
		var values []java.Value
		for _, row := range table {
			if s.on("USE_INLINECONTENT") {
				values = append(values, java.Text(row[c.Name]))
			} else {
				values = append(values, must(scope.Assign(row[c.Name], c.javaType(), c.Nullable)))
			}
		}
		v := pick("n % "+strconv.Itoa(len(table)), values)
		if s.on("USE_INLINECONTENT") {
			return s.parse(c, v), nil
		}
		return v, nil
	}), "FLOW")
}

func (s *step) inlineRows() (table []map[string]string) {
	between, _ := s.evaluate(s.get("FIELDSEPARATOR")).Constant()
	after, _ := s.evaluate(s.get("ROWSEPARATOR")).Constant()
	if between == "" || after == "" {
		refuse("its separators must be constants")
	}
	for line := range strings.SplitSeq(strings.ReplaceAll(s.get("INLINECONTENT"), "\r\n", "\n"), after) {
		row, cells := map[string]string{}, strings.Split(line, between)
		for i, c := range s.columns()[:min(len(cells), len(s.columns()))] {
			row[c.Name] = cells[i]
		}
		if line != "" {
			table = append(table, row)
		}
	}
	return table
}

// catchFailure gives tLogCatcher's row for a failed run, under on_failure.
func (s *step) catchFailure() {
	if s.on("CATCH_TWARN") && slices.ContainsFunc(s.process.Nodes, func(n *node) bool { return n.Kind == "tWarn" }) {
		s.note("Talend also sent the messages of tWarn here; those now go to standard output only.")
	}
	s.get("CATCH_JAVA_EXCEPTION", "CATCH_TDIE", "CATCH_TACTIONFAILURE")
	known := map[string]string{
		"moment": "now()", "job": java.Quote(s.label), "context": must(s.resolve("contextStr")).SQL, "priority": "6",
		"code": "1",
		"type": "'Java Exception'", "origin": ":failed", "message": ":error",
	}
	s.note("The process ids and the project's name are null.")
	s.give(s.generated("1", s.columns(), func(_ java.Scope, c column, _ int) (java.Value, error) {
		if sql := known[c.Name]; sql != "" {
			return java.Value{SQL: sql, Type: c.javaType(), Changes: java.EachRun}, nil
		}
		return java.Zero(c.javaType(), true), nil
	}), "FLOW")
}
