package talend

import (
	"slices"
	"strconv"
	"strings"

	"github.com/jobrun/jobrun/cli/talend/java"
)

// convert follows Talend's TypeConvert. The columns give the patterns of dates.
func (s *step) convert(v java.Value, from, to column) java.Value {
	kind := to.javaType()
	switch {
	case v.Type == kind || kind == java.Object:
		return v
	case kind == java.String && v.Type == java.Date:
		return must(java.FormatDate(from.pattern(), v))
	case kind == java.String:
		nullable := v.Nullable
		v.Nullable = false
		v = must(s.scopeOf(s.in).Stringify(v))
		v.Nullable = nullable
		return v
	case v.Type == java.String && kind == java.Date:
		return must(java.ParseDate(to.pattern(), v))
	case v.Type == java.String && kind == java.Boolean:
		v.SQL = "lower(" + v.SQL + ") IN ('true', '1')"
	case v.Type == java.String && kind == java.Char:
		v.SQL = "left(" + v.SQL + ", 1)"
	case v.Type == java.Date && kind == java.Long:
		v.SQL = "unix_millis(" + v.SQL + ")"
	case v.Type == java.Long && kind == java.Date:
		v.SQL = "timestamp_millis(" + v.SQL + ")"
	case (v.Type == java.String || v.Type == java.Object || isNumeric(v.Type)) && isNumeric(kind):
		v.SQL = "CAST(" + v.SQL + " AS " + kind.SQL() + ")"
	default:
		refuse("Talend's conversion of a %s to a %s has no counterpart here", v.Type, kind)
	}
	v.Type = kind
	return v
}

func isNumeric(kind java.Type) bool { return kind.IsNumber() || kind == java.Decimal }

func emptyAsNull(v java.Value) java.Value {
	v.SQL, v.Nullable = "nullif("+v.SQL+", '')", true
	return v
}

// parse reads a column from text, as Talend's inputs do.
func (s *step) parse(c column, text java.Value) java.Value {
	text.Type = java.String
	if kind := c.javaType(); kind == java.String || kind == java.Object {
		return text
	}
	v := s.convert(emptyAsNull(text), c, c)
	if c.isPrimitive() {
		v.SQL, v.Nullable = "coalesce("+v.SQL+", raise_error("+java.Quote(c.Name+" is empty")+"))", false
	}
	return v
}

func (s *step) convertTypes() {
	manual := map[string]string{}
	for _, row := range s.rows("MANUALTABLE") {
		manual[row["OUTPUT_COLUMN"]] = row["INPUT_COLUMN"]
	}
	var failures []string
	values := func(lenient bool) func(object, column) java.Value {
		return func(into object, c column) java.Value {
			source := c.Name
			if !s.on("AUTOCAST") && manual[c.Name] != "" {
				source = manual[c.Name]
			}
			return s.expression(into, c.Name, source, func() (java.Value, error) {
				from, has := findColumn(s.in.columns, source)
				if !has || !s.on("AUTOCAST") && manual[c.Name] == "" && from.javaType() != c.javaType() {
					return java.Zero(c.javaType(), c.Nullable), nil
				}
				v := from.value(source)
				if v.Type == java.String && s.on("EMPTYTONULL") {
					v = emptyAsNull(v)
				}
				converted := s.convert(v, from, c)
				tried := pattern(`^(CAST|lenient_timestamp)\(`).ReplaceAllStringFunc(converted.SQL,
					func(call string) string { return "try_" + strings.ToLower(call) })
				if lenient && tried != converted.SQL {
					failures = append(failures, "CASE WHEN "+v.SQL+" IS NOT NULL AND "+tried+" IS NULL THEN "+
						""+java.Quote(c.Name+": cannot be converted")+" END")
					converted.SQL, converted.Nullable = tried, true
				}
				return converted, nil
			})
		}
	}
	rejects := s.linked("REJECT")
	if len(rejects) == 0 || s.on("DIEONERROR") {
		out := s.project(s.in, s.name, s.columns(), values(false))
		s.give(out, "FLOW")
		if !slices.Equal(out.from, s.in.from) {
			s.tolerate(s.on("DIEONERROR"), out.from[0])
		}
		return
	}
	for _, c := range s.columns() {
		values(true)(newObject(), c)
	}
	passed, failed := s.judge(failures, ";")
	s.give(s.project(passed, s.name+"_converted", s.columns(), values(false)), "FLOW")
	s.give(s.project(failed, s.name+"_rejects", rejects[0].columns(), func(into object, c column) java.Value {
		if v, isOwn := errorColumn(c.Name, ""); isOwn {
			into.set(c.Name, v.SQL)
			return v
		}
		return values(true)(into, c)
	}), "REJECT")
}

// judge splits the rows by some tests, each of which gives a message or null. Failed rows have the messages as fault_.
func (s *step) judge(tests []string, separator string) (passed, failed flow) {
	faults := "concat_ws(" + strings.Join(append([]string{java.Quote(separator)}, tests...), ",\n  ") + ")"
	if len(tests) == 0 {
		faults = "''"
	}
	judged := s.then(s.in, s.name+"_faults", "map", "add", newObject("fault_", faults))
	return s.split(judged.with(append(slices.Clip(s.in.columns), column{Name: "fault_"})), s.name, "passed", "fault_ = ''")
}

// errorColumn returns the value of a column that Talend adds to a reject.
func errorColumn(name, code string) (java.Value, bool) {
	v := java.Value{SQL: "fault_", Type: java.String, Changes: java.EachRow}
	if name == "errorCode" {
		v = java.Zero(java.String, true)
		if code != "" {
			v.SQL = code
		}
	}
	return v, name == "errorCode" || name == "errorMessage"
}

// checkSchema translates tSchemaComplianceCheck, with its messages and codes.
func (s *step) checkSchema() {
	refuseOptions(s.node, "SUB_STRING")
	rules, columns := newObject(), s.columns()
	for _, schema := range s.Schemas {
		if schema.Connector == "OTHER" && s.on("CHECK_ANOTHER") {
			columns = schema.Columns
		}
	}
	for i, c := range columns {
		if own, has := findColumn(s.in.columns, c.Name); has {
			s.addRules(rules, c, own.value(c.Name), i)
		}
	}
	rejects := s.linked("REJECT")
	switch {
	case len(rules.Content) == 0 && len(rejects) == 0:
		s.give(s.in, "FLOW")
	case len(rules.Content) > 0 && (len(rejects) == 0 || rejects[0].to.Kind == "tLogRow" && len(rejects[0].to.outputs) == 0):
		out := s.then(s.in, s.name, "validate", "rules", rules)
		s.give(out, "FLOW")
		s.tolerate(false, out.from[0])
	default:
		var tests []string
		for pair := range slices.Chunk(rules.Content, 2) {
			tests = append(tests, "CASE WHEN "+java.NotTrue(pair[1].Value)+" THEN "+java.Quote(pair[0].Value)+" END")
		}
		passed, failed := s.judge(tests, ";")
		s.give(s.fill(passed, "_rows", s.in.columns, nil), "FLOW")
		code, _ := errorColumn("errorCode", "CASE WHEN contains(fault_, ';') THEN '16' WHEN endswith(fault_, 'null') THEN '4' "+
			"WHEN contains(fault_, ':wrong') THEN '2' ELSE '8' END")
		message, _ := errorColumn("errorMessage", "")
		s.give(s.fill(failed, "_rejects", rejects[0].columns(),
			map[string]java.Value{"errorCode": code, "errorMessage": message}), "REJECT")
	}
}

func (s *step) addRules(rules object, c column, v java.Value, place int) {
	length, precision := c.digits()
	checksLength, nullable, wanted := true, c.Nullable, c.javaType()
	if s.on("CUSTOMER") {
		row := s.rowFor("CHECKCOLS", c, place)
		checksLength, nullable, wanted, c.Pattern = row["MAX_LENGTH"] == "true", row["NULLABLE"] == "true",
			java.TypeNamed(row["SELECTED_TYPE"]), row["DATEPATTERN"]
	}
	emptyIsNull := s.on("ALL_EMPTY_ARE_NULL") || s.rowFor("EMPTY_NULL_TABLE", c, place)["EMPTY_NULL"] == "true"
	isText := v.Type == java.String
	switch {
	case nullable || !v.Nullable && (!isText || !emptyIsNull):
	case isText && emptyIsNull:
		rules.set(c.Name+":empty or null", v.SQL+" <> ''")
	default:
		rules.set(c.Name+":null", v.SQL+" IS NOT NULL")
	}
	unless := func(test string) string { // a value that is missing breaks no other rule
		if v.Nullable {
			return "coalesce(" + test + ", true)"
		}
		return test
	}
	switch {
	case isText && (wanted == java.Int || wanted == java.Long):
		rules.set(c.Name+":wrong type",
			unless(v.SQL+` = '' OR `+v.SQL+` RLIKE r'^[-+]?\d+$' AND try_cast(`+v.SQL+" AS "+wanted.SQL()+") IS NOT NULL"))
	case isText && isNumeric(wanted):
		rules.set(c.Name+":wrong type", "coalesce("+v.SQL+", '') = '' OR try_cast("+v.SQL+" AS double) IS NOT NULL")
	case isText && wanted == java.Date:
		scope := java.Scope{Name: func(name string) (java.Value, error) { return map[string]java.Value{"text": v}[name], nil }}
		isDate := must(scope.Translate("TalendDate.isDate(text, " + strconv.Quote(c.pattern()) + ")"))
		rules.set(c.Name+":wrong DATE pattern or wrong DATE data", "coalesce("+v.SQL+", '') = '' OR "+isDate.SQL)
	}
	switch limit := strconv.Itoa(length); {
	case !checksLength || length <= 0:
	case isText:
		rules.set(c.Name+":exceed max length", unless("length("+v.SQL+") <= "+limit))
	case v.Type == java.Int || v.Type == java.Long:
		rules.set(c.Name+":exceed max length", unless("length(string("+v.SQL+")) <= "+limit))
	case v.Type == java.Decimal:
		digits := max(precision, 0)
		rules.set(c.Name+":precision Non-matches", unless(v.SQL+" = round("+v.SQL+", "+strconv.Itoa(digits)+")"))
		rules.set(c.Name+":invalid Length setting is unsuitable for Precision",
			unless("abs("+v.SQL+") < 1e"+strconv.Itoa(length-digits)))
	}
}

func (s *step) extractDelimited() {
	refuseOptions(s.node, "ADVANCED_SEPARATOR", "CHECK_FIELDS_NUM")
	field := s.get("FIELD")
	text := must(s.in.value(field))
	in := s.in
	if text.Nullable && !s.off("IGNORE_SOURCE_NULL") {
		in = s.then(in, s.name+"_present", "filter", "where", text.SQL+" IS NOT NULL")
	}
	separator, place := s.evaluate(s.get("FIELDSEPARATOR")).SQL, 0
	out := s.project(in, s.name, s.columns(), func(into object, c column) java.Value {
		return s.expression(into, c.Name, c.Name, func() (java.Value, error) {
			if _, has := findColumn(in.columns, c.Name); has {
				return in.value(c.Name)
			}
			part := java.Value{SQL: "coalesce(get(split(" + text.SQL + ", " + separator + "), " + strconv.Itoa(place) + "), '')",
				Changes: java.EachRow}
			place++
			if s.on("TRIM") {
				part.SQL = "trim_blanks(" + part.SQL + ")"
			}
			return s.parse(c, part), nil
		})
	})
	s.give(out, "FLOW")
	s.tolerate(s.on("DIE_ON_ERROR"), out.from[0])
}

// extractMatches translates tExtractRegexFields, which gives a row for each match, with the groups as its new columns.
func (s *step) extractMatches() {
	refuseOptions(s.node, "CHECK_FIELDS_NUM")
	if len(s.linked("REJECT")) > 0 {
		refuse("its rejects are read; part the rows with a route and RLIKE, and take the groups with regexp_extract")
	}
	text := must(s.in.value(s.get("FIELD"))).SQL
	expression, groups, err := java.RegularExpression(s.evaluate(s.get("REGEX")))
	if err != nil {
		refuse("%v", err)
	}
	matches := func(group int) string {
		return "regexp_extract_all(" + text + ", " + expression + ", " + strconv.Itoa(group) + ")"
	}
	s.note("Each match is a row. A group that takes no part in it is empty, where Talend had null.")
	lists := s.then(s.in, s.name+"_matches", "map", "add", newObject("match_", matches(0)))
	rows := s.then(lists, s.name+"_rows", "explode", "column", "match_", "position", "place_")
	rows.columns = append(slices.Clip(s.in.columns), column{Name: "match_"}, column{Name: "place_"})
	group := 0
	out := s.project(rows, s.name, s.columns(), func(into object, c column) java.Value {
		return s.expression(into, c.Name, c.Name, func() (java.Value, error) {
			if _, has := findColumn(s.in.columns, c.Name); has {
				return s.in.value(c.Name)
			}
			group++
			if group > groups {
				return s.parse(c, java.Text("")), nil
			}
			return s.parse(c, java.Value{SQL: matches(group) + "[place_]", Changes: java.EachRow}), nil
		})
	})
	s.give(out, "FLOW")
	s.tolerate(s.on("DIE_ON_ERROR"), out.from[0])
}
