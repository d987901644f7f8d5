package talend

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/jobrun/jobrun/cli/talend/java"
)

// filterRows builds the Java that Talend does from the table of conditions.
func (s *step) filterRows() {
	var tests []string
	for _, row := range s.rows("CONDITIONS") {
		c, _ := findColumn(s.in.columns, row["INPUT_COLUMN"])
		test, target := row["FUNCTION"], row["RVALUE"]
		switch kind := c.javaType(); {
		case test != "":
		case c.isPrimitive() || target == "null":
			test = "$source $operator $target"
		case kind.IsNumber() || kind == java.Boolean || kind == java.Char:
			test, target = "$source != null && $source $operator $target", pattern(`^"(-?[\d.]+)"$`).ReplaceAllString(target,
				"$1")
			if kind == java.Float {
				target = "(float) " + target
			}
		case kind == java.Decimal && !strings.Contains(target, "BigDecimal"):
			test = "$source != null && $source.compareTo(new BigDecimal($target)) $operator 0"
		default:
			test = "$source != null && $source.compareTo($target) $operator 0"
		}
		test = strings.Replace(test, "$source == null? false : ", "$source != null && ", 1)
		test = strings.NewReplacer("$source", s.row+"."+row["INPUT_COLUMN"], "$operator", row["OPERATOR"],
			"$target", target).Replace(test)
		tests = append(tests, "("+test+")")
	}
	if advanced := s.get("ADVANCED_COND"); s.on("USE_ADVANCED") {
		tests = append(tests, "("+advanced+"\n)")
	}
	source := cmp.Or(strings.Join(tests, " "+cmp.Or(s.get("LOGICAL_OP"), "&&")+" "), "true")
	condition := s.condition(s.scopeOf(s.in, append(s.rowNames(), "input_row")...), source)
	if len(s.linked("REJECT")) == 0 {
		s.give(s.then(s.in, s.name, "filter", "where", condition), "FILTER", "FLOW")
		return
	}
	passed, others := s.split(s.in, s.name, "passed", condition)
	s.give(passed, "FILTER", "FLOW")
	s.note("Talend's message named the parts of the condition that failed.")
	s.give(s.fill(others, "_rejects", s.linked("REJECT")[0].columns(),
		map[string]java.Value{"errorMessage": java.Text(s.name + " failed")}), "REJECT")
}

// dieAtRow fails the run at the first row, since nothing reads the rejects.
func (s *step) dieAtRow() {
	scope := s.scopeOf(s.in, s.row)
	message := must(scope.Stringify(must(scope.Translate(s.get("MESSAGE")))))
	s.note("Talend ended with the exit code " + s.get("CODE") + "; here it is 1.")
	failure := "if(row_number() > 0, raise_error(" + message.SQL + "), 0)"
	s.give(s.then(s.in, s.name, "map", "columns", newObject("failure", failure)), "FLOW")
}

// unite takes columns by their places. Rows of several inputs come one input after another, as in Talend.
func (s *step) unite() {
	inputs := slices.Clone(s.inputs)
	slices.SortStableFunc(inputs, func(a, b *link) int { return a.Merge - b.Merge })
	var parts []flow
	for _, l := range inputs {
		in, theirs, place := s.flows[l], l.columns(), -1
		if !in.isRejects && len(theirs) == 0 {
			theirs = in.columns
		}
		parts = append(parts, s.project(in, s.name+"_"+l.Label, s.columns(), func(into object, c column) java.Value {
			place++
			return s.expression(into, c.Name, c.Name, func() (java.Value, error) {
				if place >= len(theirs) {
					return java.Zero(c.javaType(), c.Nullable), nil
				}
				return s.scope().Store(must(in.value(theirs[place].Name)), c.javaType(), c.Nullable)
			})
		}))
	}
	s.give(union(parts), "FLOW")
}

func (s *step) dedupe() {
	var keys []string
	for i, c := range s.in.columns {
		switch row := s.rowFor("UNIQUE_KEY", c, i); {
		case row["KEY_ATTRIBUTE"] != "true":
		case c.javaType() == java.String && row["CASE_SENSITIVE"] != "true":
			keys = append(keys, "lower("+identifier(c.Name)+")")
		default:
			keys = append(keys, identifier(c.Name))
		}
	}
	onlyOnce := s.on("ONLY_ONCE_EACH_DUPLICATED_KEY")
	out := s.in
	duplicates := func() flow { return s.then(s.in, s.name+"_none", "filter", "where", "false") }
	if len(keys) > 0 {
		out = s.then(s.in, s.name, "dedupe", "keys", keys)
		duplicates = func() flow { return out.port("duplicate") }
	}
	for _, l := range s.linked("UNIQUE", "FLOW") {
		s.flows[l] = s.fill(out, "_columns", l.columns(), nil)
	}
	for _, l := range s.linked("DUPLICATE") {
		repeats := duplicates()
		if onlyOnce && len(keys) > 0 {
			repeats = s.then(repeats, s.name+"_once", "dedupe", "keys", keys)
		}
		s.flows[l] = s.fill(repeats, "_duplicates", l.columns(), nil)
	}
}

func (s *step) sort() {
	var by []string
	for _, row := range s.rows("CRITERIA") {
		v := must(s.in.value(row["COLNAME"]))
		if row["SORT"] == "alpha" && v.Type != java.String && v.Type != java.Char {
			v = must(s.scopeOf(s.in).Stringify(v))
		}
		by = append(by, v.SQL+map[string]string{"desc": " desc"}[row["ORDER"]])
	}
	if len(by) == 0 {
		s.give(s.in, "FLOW")
		return
	}
	s.give(s.then(s.in, s.name, "sort", "by", by), "FLOW")
}

func (s *step) aggregate() {
	groups, totals := newObject(), newObject()
	var made []column
	// Within an aggregate, the name of a group stands for that group.
	for _, row := range s.rows("GROUPBYS") {
		if c, ok := findColumn(s.columns(), row["OUTPUT_COLUMN"]); ok && !groups.has(c.Name) {
			v := must(s.scope().Store(must(s.in.value(row["INPUT_COLUMN"])), c.javaType(), c.Nullable))
			groups.set(c.Name, v.SQL)
			c.neverNull = !v.Nullable
			made = append(made, c)
		}
	}
	for _, row := range s.rows("OPERATIONS") {
		if c, ok := findColumn(s.columns(), row["OUTPUT_COLUMN"]); ok && !groups.has(c.Name) && !totals.has(c.Name) {
			s.expression(totals, c.Name, row["FUNCTION"]+" of "+row["INPUT_COLUMN"], func() (java.Value, error) {
				return java.Value{SQL: s.total(row, must(s.in.value(row["INPUT_COLUMN"])), c), Nullable: true}, nil
			})
			made = append(made, c)
		}
	}
	if s.Kind == "tAggregateSortedRow" {
		s.note("Talend joined only rows that follow each other; here all rows of a group are joined.")
	}
	if len(groups.Content) > 0 {
		out := s.then(s.in, s.name, "aggregate", "group_by", groups.asList(), "columns", totals).with(made)
		s.give(s.fill(out, "_columns", s.columns(), nil), "FLOW")
		return
	}
	totals.set("rows_", "count(*)")
	out := s.then(s.in, s.name, "aggregate", "columns", totals).with(append(made, column{Name: "rows_"}))
	s.note("Talend gives no row for an input without rows.")
	s.give(s.fill(s.then(out, s.name+"_if_any", "filter", "where", "rows_ > 0"), "_columns", s.columns(), nil), "FLOW")
}

// total returns one of tAggregateRow's functions, in the type of its column.
func (s *step) total(row map[string]string, v java.Value, c column) string {
	ignoresNulls, to, sql := row["IGNORE_NULL"] == "true", c.javaType(), ""
	switch function := row["FUNCTION"]; function {
	case "first", "last", "min", "max":
		if v.Type != to {
			refuse("Talend's %s gives nothing if the types differ, as a %s and a %s do; use a cast", function, v.Type, to)
		}
		if ignoresNulls && v.Nullable && (function == "first" || function == "last") {
			v.SQL += ", true"
		}
		if c.isPrimitive() && v.Nullable {
			return "coalesce(" + function + "(" + v.SQL + "), " + java.Zero(to, false).SQL + ")"
		}
		return function + "(" + v.SQL + ")"
	case "list":
		text := must(s.scopeOf(s.in).Stringify(v)).SQL
		sql = "string_agg(" + text + ", " + must(s.scope().Stringify(s.evaluate(cmp.Or(s.get("LIST_DELIMITER"), `","`)))).SQL +
			")"
		if ignoresNulls && v.Nullable {
			sql = "coalesce(" + sql + " FILTER (WHERE " + v.SQL + " IS NOT NULL), '')"
		}
		return sql
	case "count":
		sql = "count(" + map[bool]string{true: v.SQL, false: "*"}[ignoresNulls] + ")"
	case "distinct":
		sql = "count(DISTINCT " + v.SQL + ")"
		if !ignoresNulls && v.Nullable {
			sql += " + int(count(*) > count(" + v.SQL + "))"
		}
	case "sum", "avg":
		sql = s.sum(function, v, c, ignoresNulls)
	case "std_dev":
		sql = "stddev(" + v.SQL + ")"
		if to != java.Decimal { // Java casts the NaN that it has for a single value
			sql = "coalesce(" + sql + ", " + map[bool]string{true: "CAST('NaN' AS double)", false: "0"}[isFraction(to)] + ")"
		}
	default:
		refuse("the function %s has no counterpart here; collect_list gives a list", function)
	}
	if to == java.Long && strings.HasPrefix(sql, "count(") {
		return sql
	}
	return "CAST(" + sql + " AS " + to.SQL() + ")"
}

func isFraction(kind java.Type) bool {
	return kind == java.Float || kind == java.Double || kind == java.Decimal
}

// sum returns a sum or an average. A null that is not ignored counts as 0, and so does the average of no values.
func (s *step) sum(function string, v java.Value, c column, ignoresNulls bool) string {
	if !isNumeric(v.Type) {
		refuse("Talend's %s gives nothing for a %s; use a cast", function, v.Type)
	}
	const usualDigits = 10
	to, isExact := c.javaType(), isFraction(v.Type) && s.on("USE_FINANCIAL_PRECISION")
	if v.Nullable && !ignoresNulls {
		v.SQL, v.Nullable = "coalesce("+v.SQL+", 0)", false
	}
	if isExact && v.Type != java.Decimal { // Talend adds the digits that it shows
		v.SQL = "CAST(string(" + v.SQL + ") AS decimal(38,18))"
	}
	sql := function + "(" + v.SQL + ")"
	if _, digits := c.digits(); function == "avg" && (to == java.Decimal || isExact && isFraction(to)) {
		sql = "round(" + sql + ", " + strconv.Itoa(cmp.Or(max(digits, 0), usualDigits)) + ")"
	}
	if v.Nullable && (function == "avg" || c.isPrimitive()) {
		return "coalesce(" + sql + ", 0)"
	}
	return sql
}

func (s *step) denormalize() {
	totals := newObject()
	var groups []string
	var keys, joined []column
	for _, c := range s.in.columns {
		at := slices.IndexFunc(s.rows("DENORMALIZE_COLUMNS"),
			func(row map[string]string) bool { return row["INPUT_COLUMN"] == c.Name })
		if at < 0 {
			groups, keys = append(groups, identifier(c.Name)), append(keys, c)
			continue
		}
		row := s.rows("DENORMALIZE_COLUMNS")[at]
		texts := "collect_list(" + must(s.scopeOf(s.in).Stringify(c.value(c.Name))).SQL + ")"
		if row["MERGE"] == "true" {
			texts = "array_distinct(" + texts + ")"
		}
		totals.set(c.Name, "array_join("+texts+", "+s.evaluate(row["DELIMITER"]).SQL+")")
		joined = append(joined, column{Name: c.Name, Type: "id_String"})
	}
	out := s.then(s.in, s.name, "aggregate", "group_by", groups, "columns", totals).with(append(keys, joined...))
	s.give(s.fill(out, "_columns", s.columns(), nil), "FLOW")
}

func (s *step) normalize() {
	refuseOptions(s.node, "CSV_OPTION")
	name := s.get("NORMALIZE_COLUMN")
	text := must(s.in.value(name)).SQL
	separator, ok := s.evaluate(s.get("ITEMSEPARATOR")).Constant()
	if _, err := regexp.Compile(separator); err != nil || !ok || separator == "" || separator == "|" {
		refuse("its separator must be a constant regular expression that matches some text")
	}
	items := "split(" + text + ", " + java.Quote(separator) + ")"
	if s.on("DISCARD_TRAILING_EMPTY_STR") {
		items = "slice(" + items + ", 1, array_max(transform(" + items + ", (item, i) -> if(item = '', 0, i + 1))))"
	}
	if s.on("TRIM") {
		items = "transform(" + items + ", item -> trim_blanks(item))"
	}
	lists := s.then(s.in, s.name+"_split", "map", "add", newObject(name, "if("+text+" IS NULL, array("+text+"), "+items+")"))
	out := s.then(lists, s.name, "explode", "column", name)
	if s.on("DEDUPLICATE") {
		out = s.then(out, s.name+"_once", "dedupe")
	}
	s.give(s.fill(out, "_columns", s.columns(), nil), "FLOW")
}

// splitRow makes a list of structs, so that the rows keep their order.
func (s *step) splitRow() {
	var rows []string
	for _, row := range s.rows("COL_MAPPING") {
		var fields []string
		for _, c := range s.columns() {
			fields = append(fields, must(s.scopeOf(s.in, s.row).Assign(row[c.Name], c.javaType(),
				c.Nullable)).SQL+" AS "+identifier(c.Name))
		}
		rows = append(rows, "struct("+strings.Join(fields, ", ")+")")
	}
	lists := s.then(s.in, s.name+"_list", "map", "columns", newObject("row_", "array("+strings.Join(rows, ", ")+")"))
	out := s.then(lists, s.name+"_rows", "explode", "column", "row_").with([]column{{Name: "row_"}})
	s.give(s.project(out, s.name, s.columns(), func(into object, c column) java.Value {
		into.set(c.Name, "row_."+identifier(c.Name))
		return c.value(c.Name)
	}), "FLOW")
}

func (s *step) sample() {
	var tests []string
	for part := range strings.SplitSeq(strings.ReplaceAll(s.text(s.node, "RANGE"), " ", ""), ",") {
		match := pattern(`^(\d+)(?:\.\.(\d+))?$`).FindStringSubmatch(part)
		if match == nil {
			refuse("its range must be constant numbers")
		}
		tests = append(tests, "row_number_ BETWEEN "+match[1]+" AND "+cmp.Or(match[2], match[1]))
	}
	numbered := s.then(s.in, s.name+"_numbered", "map", "add", newObject("row_number_", "row_number()"))
	s.give(s.then(s.then(numbered, s.name, "filter", "where", strings.Join(tests, " OR ")), s.name+"_rows", "map", "drop",
		"row_number_"), "FLOW")
}

func (s *step) replace() {
	refuseOptions(s.node, "ADVANCED_MODE")
	s.give(s.adapt(s.in, "", s.columns(), func(c column, v java.Value) java.Value {
		for _, row := range s.rows("SUBSTITUTIONS") {
			if row["INPUT_COLUMN"] != c.Name || v.Type != java.String || s.off("SIMPLE_MODE") {
				continue
			}
			search, isFixed := s.evaluate(row["SEARCH_PATTERN"]).Constant()
			replacement, isPlain := s.evaluate(row["REPLACE_STRING"]).Constant()
			if !isFixed || !isPlain || row["USE_GLOB"] == "true" || s.off("STRICT_MATCH") || search == "" &&
				row["WHOLE_WORD"] != "true" {
				refuse("only a constant text is replaced here; use regexp_replace")
			}
			search = regexp.QuoteMeta(search)
			if row["WHOLE_WORD"] == "true" { // Talend then compares the whole value
				search = "^" + search + "$"
			}
			if row["CASE_SENSITIVE"] != "true" {
				search = "(?i)" + search
			}
			replacement = strings.NewReplacer(`\`, `\\`, `$`, `\$`).Replace(replacement)
			v.SQL = "regexp_replace(" + v.SQL + ", " + java.Quote(search) + ", " + java.Quote(replacement) + ")"
		}
		return v
	}), "FLOW")
}

// javaRow translates code that only gives values to the output's columns.
func (s *step) javaRow() {
	rows := []string{"output_row"}
	for _, l := range s.linked("FLOW") {
		rows = append(rows, l.Label)
	}
	scope := s.scopeOf(s.in, append(s.rowNames(), "input_row")...)
	code := s.get("CODE")
	for _, row := range rows[1:] {
		code = pattern(`\b`+regexp.QuoteMeta(row)+`\.`).ReplaceAllString(code, "output_row.")
	}
	effects, err := scope.Run(code, func(name string) (java.Type, bool) {
		c, found := findColumn(s.columns(), strings.TrimPrefix(name, "output_row."))
		return c.javaType(), found && strings.HasPrefix(name, "output_row.")
	})
	if err != nil {
		refuse("%v; %s", err, adviceFor(s.node))
	}
	if slices.ContainsFunc(effects.Names, func(name string) bool { return strings.HasPrefix(name, java.Global) }) {
		refuse("it keeps a value in globalMap; get that in an earlier subjob with query, or add it to the rows with a lookup")
	}
	if len(effects.Printed) > 0 {
		var lines []string
		for _, line := range effects.Printed {
			lines = append(lines, line.SQL)
		}
		printed := s.then(s.in, s.name+"_lines", "map", "columns", newObject("line", "array("+strings.Join(lines, ", ")+")"))
		s.add(s.name+"_print", "file_output", s.then(printed, s.name+"_line", "explode", "column", "line"), "path", "-",
			"format", "raw")
	}
	if len(rows) == 1 {
		return
	}
	s.give(s.project(s.in, s.name, s.columns(), func(into object, c column) java.Value {
		return s.expression(into, c.Name, c.Name, func() (java.Value, error) {
			if v, assigned := effects.Values["output_row."+c.Name]; assigned {
				return scope.Store(v, c.javaType(), c.Nullable)
			}
			return java.Zero(c.javaType(), c.Nullable), nil
		})
	}), "FLOW")
}
