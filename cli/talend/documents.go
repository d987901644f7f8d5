package talend

import (
	"cmp"
	"slices"
	"strings"

	"github.com/jobrun/jobrun/cli/talend/java"
)

// queries returns the path that a table of the component has for each column.
func (s *step) queries(table string) map[string]string {
	paths := map[string]string{}
	for i, c := range s.columns() {
		row := s.rowFor(table, c, i)
		path, ok := s.evaluate(row["QUERY"]).Constant()
		if !ok || row["NODECHECK"] == "true" || row["ISARRAY"] == "true" {
			refuse("the column %s needs a constant path to one value; declare a struct or a list for more", c.Name)
		}
		if path != "" {
			paths[c.Name] = strings.TrimSpace(path)
		}
	}
	return paths
}

func (s *step) loopPath(settings ...string) string {
	return strings.TrimSpace(s.usual(s.text(s.node, settings...)))
}

// xmlFormat returns the format for a loop and its paths, and the columns that it reads, all as text.
func (s *step) xmlFormat(loop string, paths map[string]string) (format, schema object) {
	if !pattern(`^/?(/[\pL_][\pL\d_.:-]*)+/?$`).MatchString(loop) {
		refuse("the loop %s is more than a plain path; name the element under record, and filter the rows", loop)
	}
	named, schema := newObject(), newObject()
	for _, c := range s.columns() {
		path, read := paths[c.Name]
		if !read {
			continue
		}
		path = cmp.Or(strings.TrimSuffix(strings.TrimSuffix(strings.TrimPrefix(path, "./"), "text()"), "/"), ".")
		if !pattern(`^\.$|^([\pL_][\pL\d_.:-]*/)*@?[\pL_][\pL\d_.:-]*$`).MatchString(path) {
			refuse("the path %s of %s leaves its record or has a condition; take the outer element as the record, with a "+
				"list, and explode that", path, c.Name)
		}
		schema.set(c.Name, "string")
		if path != c.Name {
			named.set(c.Name, path)
		}
	}
	return newObject("type", "xml", "record", strings.TrimPrefix(strings.TrimSuffix(loop, "/"), "//"), "paths", named), schema
}

// extracted gives the component's columns: those for which a function has text, and the others from the input.
func (s *step) extracted(in flow, textOf func(c column) string, rejecting ...string) {
	out := s.project(in, s.name+"_values", s.columns(), func(into object, c column) java.Value {
		return s.expression(into, c.Name, c.Name, func() (java.Value, error) {
			if text := textOf(c); text != "" {
				return s.parse(c, java.Value{SQL: text, Nullable: true, Changes: java.EachRow}), nil
			} else if _, has := findColumn(s.in.columns, c.Name); has {
				return s.in.value(c.Name)
			}
			return java.Zero(c.javaType(), c.Nullable), nil
		})
	})
	s.give(out, "FLOW")
	s.tolerate(!s.off("DIE_ON_ERROR"), append(rejecting, out.from[0])...)
}

func namedColumns(names []string) (columns []column) {
	for _, name := range names {
		columns = append(columns, column{Name: name})
	}
	return columns
}

func textUnder(schema object) func(column) string {
	return func(c column) string { return map[bool]string{true: identifier(c.Name)}[schema.has(c.Name)] }
}

func (s *step) readXML() {
	s.get("IGNORE_NS", "IGNORE_DTD")
	refuseOptions(s.node, "ADVANCED_SEPARATOR", "USE_SEPARATOR")
	format, schema := s.xmlFormat(s.loopPath("LOOP_QUERY"), s.queries("MAPPING"))
	s.sources = append(s.sources, s.node)
	input := s.then(flow{}, s.name, "file_input", "path", s.pathOf(s.node, "FILENAME"), "format", format, "schema", schema)
	s.extracted(s.limit(input.with(namedColumns(schema.keys()))), textUnder(schema), input.from[0])
}

// kept lists the input's columns that go on beside some that are read.
func (s *step) kept(paths map[string]string) (kept []string) {
	for _, c := range s.columns() {
		if _, has := findColumn(s.in.columns, c.Name); has && paths[c.Name] == "" {
			kept = append(kept, c.Name)
		}
	}
	return kept
}

func (s *step) extractXML() {
	s.get("IGNORE_NS")
	refuseOptions(s.node, "USE_XML_FIELD", "USE_ITEMS")
	paths, field := s.queries("MAPPING"), s.get("XMLFIELD")
	format, schema := s.xmlFormat(s.loopPath("LOOP_QUERY"), paths)
	if !java.IsBlank(s.get("LIMIT")) {
		refuse("it takes only the first records of each document; declare them as a list, and use slice")
	}
	must(s.in.value(field))
	out := s.then(s.in, s.name, "parse", "column", field, "format", format, "schema", schema, "keep", list(s.kept(paths)))
	s.extracted(out.with(namedColumns(slices.Concat(s.kept(paths), schema.keys()))), textUnder(schema), out.from[0])
}

// jsonPath spells a plain XPath or JSONPath as jobrun does.
func jsonPath(path string) string {
	if !strings.HasPrefix(path, "$") && (strings.Contains(path, "/") || path == ".") {
		path = strings.ReplaceAll(strings.Trim(strings.TrimPrefix(path, "."), "/"), "/", ".")
	}
	spelled := strings.TrimSuffix("$."+strings.TrimPrefix(strings.TrimLeft(path, "$@"), "."), ".")
	spelled = strings.ReplaceAll(spelled, ".[", "[")
	if !pattern(`^\$(\.[\pL\d_-]+|\[\d+\]|\['[^']*'\])*$`).MatchString(spelled) {
		refuse("the path %s has a wildcard, a condition or a step upwards; declare a list for it, and explode that", path)
	}
	return spelled
}

// jsonItems returns the loop of a component and the path of each column.
func (s *step) jsonItems(xpathTable, jsonTable string) (loop string, paths map[string]string) {
	loop, table := s.loopPath("LOOP_QUERY"), xpathTable
	switch by := s.get("READ_BY"); {
	case by == "JSONPATH":
		loop, table = s.loopPath("JSON_LOOP_QUERY"), jsonTable
	case by != "" && by != "XPATH" || s.off("READBYXPATH"):
		refuse("it reads columns without a loop; declare them as lists, and explode those")
	}
	paths = s.queries(table)
	for name, path := range paths {
		paths[name] = jsonPath(path)
	}
	return jsonPath(strings.TrimSuffix(strings.TrimSuffix(loop, "[*]"), ".*")), paths
}

// eachItem makes a row of each element at a path within some text, and reads the columns from it.
func (s *step) eachItem(in flow, text, loop string, paths map[string]string, rejecting ...string) {
	if loop != "$" {
		text = "get_json_object(" + text + ", " + java.Quote(loop) + ")"
	}
	found := s.then(in, s.name+"_json", "map", "add", newObject("items_", text))
	found = s.then(found, s.name+"_found", "filter", "where", "items_ <> '[]'")
	items := s.then(found, s.name+"_items", "parse", "column", "items_",
		"format", newObject("type", "json", "paths", newObject("item_", "$")),
		"schema", newObject("item_", "string"), "keep", list(s.kept(paths)))
	s.extracted(items.with(namedColumns(append(s.kept(paths), "item_"))), func(c column) string {
		if paths[c.Name] == "" {
			return ""
		}
		return "get_json_object(item_, " + java.Quote(paths[c.Name]) + ")"
	}, append(rejecting, items.from[0])...)
}

func (s *step) extractJSON() {
	s.get("USE_LOOP_AS_ROOT")
	loop, paths := s.jsonItems("MAPPING", "MAPPING_4_JSONPATH")
	s.eachItem(s.in, must(s.in.value(s.get("JSONFIELD"))).SQL, loop, paths)
}

func (s *step) readJSON() {
	s.get("USE_LOOP_AS_ROOT", "READBYXPATH")
	refuseOptions(s.node, "USEURL", "ADVANCED_SEPARATOR")
	loop, paths := s.jsonItems("MAPPINGXPATH", "MAPPING_JSONPATH")
	s.sources = append(s.sources, s.node)
	format, schema, named := newObject("type", "json"), newObject(), newObject()
	file := s.pathOf(s.node, "FILENAME")
	if !pattern(`^\$(\.[\pL\d_-]+)?$`).MatchString(loop) || len(paths) == 0 {
		format.set("paths", newObject("document", "$"))
		input := s.then(flow{}, s.name, "file_input", "path", file, "format", format, "schema", newObject("document", "string"))
		s.eachItem(input, "document", loop, paths, input.from[0])
		return
	}
	for _, c := range s.columns() {
		if path := paths[c.Name]; path != "" {
			schema.set(c.Name, "string")
			named.set(c.Name, map[bool]string{true: path}[path != "$."+c.Name])
		}
	}
	format.set("envelope", strings.TrimLeft(loop, "$."), "paths", named)
	input := s.then(flow{}, s.name, "file_input", "path", file, "format", format, "schema", schema)
	s.extracted(input.with(namedColumns(schema.keys())), textUnder(schema), input.from[0])
}

// element is a node of the tree from which tWriteJSONField makes a document.
type element struct {
	name, value string
	isArray     bool
	children    []*element
}

func (e *element) child(name string) *element {
	at := slices.IndexFunc(e.children, func(child *element) bool { return child.name == name })
	if at < 0 {
		at, e.children = len(e.children), append(e.children, &element{name: name})
	}
	return e.children[at]
}

// sql returns the element as a value, or else as JSON text: the items of an array may differ in type, and those of a list may
// not.
func (e *element) sql() (sql string, isText bool) {
	if len(e.children) == 0 {
		return cmp.Or(e.value, "''"), false
	}
	var values, texts []string
	isText = e.isArray && len(e.children) > 1
	for _, child := range e.children {
		value, childIsText := child.sql()
		text := value
		if !childIsText {
			text = "coalesce(to_json(" + value + "), 'null')"
		}
		if !childIsText && len(child.children) > 0 {
			text = "to_json(" + value + ")"
		}
		if !e.isArray {
			value, text = java.Quote(child.name)+", "+value, java.Quote(`"`+child.name+`":`)+" || "+text
		}
		values, texts, isText = append(values, value), append(texts, text), isText || childIsText
	}
	switch {
	case isText && e.isArray:
		return "'[' || " + strings.Join(texts, "\n  || ',' || ") + " || ']'", true
	case isText:
		return "'{' || " + strings.Join(texts, "\n  || ',' || ") + " || '}'", true
	case e.isArray:
		return "array(" + values[0] + ")", false
	}
	return "named_struct(" + strings.Join(values, ", ") + ")", false
}

func (s *step) writeJSONField() {
	if len(s.rows("GROUPBYS")) > 0 || len(s.rows("GROUP")) > 0 {
		refuse("it gathers several rows into one document; use an aggregate with collect_list(struct(...)), and then to_json")
	}
	document, last := new(element), new(element)
	for _, row := range slices.Concat(s.rows("ROOT"), s.rows("LOOP")) {
		if row["ATTRIBUTE"] == "attri" && (row["PATH"] == "class" || row["PATH"] == "type") {
			last.isArray = last.isArray || row["VALUE"] == "array"
			continue
		} else if row["ATTRIBUTE"] == "attri" || row["ATTRIBUTE"] == "ns" {
			refuse("its tree has the attribute %s; build the document with named_struct and to_json", row["PATH"])
		}
		last = document
		for name := range strings.SplitSeq(strings.Trim(row["PATH"], "/"), "/") {
			last = last.child(name)
		}
		if c, has := findColumn(s.in.columns, row["COLUMN"]); has {
			v := c.value(c.Name)
			if v.Type == java.Date || s.on("QUOTE_ALL_VALUES") {
				v = s.convert(v, c, column{Type: "id_String"})
			}
			last.value = v.SQL
		} else if row["VALUE"] != "" {
			last.value = java.Quote(row["VALUE"])
		}
	}
	if s.on("REMOVE_ROOT") && len(document.children) == 1 {
		document = document.children[0]
	}
	text, isText := document.sql()
	if !isText {
		text = "to_json(" + text + ")"
	}
	s.note("Each value has the type of its column, and a null is written as null. Talend guessed types from the text.")
	s.give(s.fill(s.in, "", s.columns(), map[string]java.Value{s.get("JSONFIELD"): {SQL: text, Type: java.String}}), "FLOW")
}
