package talend

import (
	"cmp"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/jobrun/jobrun/cli/talend/java"
)

// declared returns the schema of an input. The columns for which asText holds are read as text, and converted later.
func declared(columns []column, asText func(column) bool) object {
	schema := newObject()
	for _, c := range columns {
		switch kind := c.javaType(); {
		case c.Type == "id_Dynamic" || c.Type == "id_List":
			refuse("the column %s is of Talend's type %s; declare the columns that it stands for", c.Name,
				strings.TrimPrefix(c.Type, "id_"))
		case asText != nil && asText(c):
			schema.set(c.Name, "string")
		case c.isPrimitive() && c.Default == "":
			schema.set(c.Name, kind.SQL()+" not null")
		default:
			schema.set(c.Name, kind.SQL())
		}
		schema.comment(c.Name, scrubProse(c.Comment))
	}
	return schema
}

// hasOwnSpelling is for the types that Talend reads otherwise than jobrun does.
func hasOwnSpelling(c column) bool {
	return slices.Contains([]java.Type{java.Date, java.Boolean, java.Char}, c.javaType())
}

// reading says how an input's cells become Talend's values.
type reading struct {
	asText func(column) bool
	// emptyIsText says that the input gives no null for a string, and nullIsEmpty that it does, where Talend did not.
	emptyIsText, nullIsEmpty bool
	// trimmed says that the input trims by itself.
	trimmed bool
	// strictDates says that a date such as 30 February is a reject, and does not run over into March.
	strictDates bool
}

// readFile adds a file_input and what it takes to give Talend's values.
func (s *step) readFile(how reading, format object) {
	file := s.pathOf(s.node, "FILENAME")
	if s.on("UNCOMPRESS") && !strings.HasSuffix(strings.ToLower(file), ".zip") {
		s.note("Talend unpacked this file; here that happens if its name ends in .zip.")
	}
	if encoding := s.text(s.node, "ENCODING"); !strings.EqualFold(strings.ReplaceAll(encoding, "-", ""), "utf8") &&
		format.get("type").Value != "xlsx" {
		format.set("encoding", encoding)
	}
	schema := s.schema(s.node, cmp.Or(s.subjectOf(s.node), s.name), declared(s.columns(), how.asText))
	input := s.then(flow{}, s.name, "file_input", "path", file, "format", format, "schema", schema).with(s.columns())
	s.finishInput(input, how)
}

func (s *step) finishInput(input flow, how reading) {
	s.sources = append(s.sources, s.node)
	limited, place := s.limit(input), -1
	out := s.project(limited, s.name+"_values", s.columns(), func(into object, c column) java.Value {
		place++
		return s.expression(into, c.Name, c.Default, func() (java.Value, error) {
			if place >= len(input.columns) {
				return java.Zero(c.javaType(), c.Nullable), nil
			}
			return s.cell(c, place, how), nil
		})
	})
	s.give(out, "FLOW")
	if slices.Equal(out.from, limited.from) {
		out = input
	}
	s.tolerate(!s.off("DIE_ON_ERROR"), input.from[0], out.from[0])
}

func (s *step) cell(c column, place int, how reading) java.Value {
	v, isString, asText := c.value(c.Name), c.javaType() == java.String, how.asText != nil && how.asText(c)
	trims := s.on("TRIMALL") || s.on("TRIM_ALL_COLUMN") ||
		cmp.Or(s.rowFor("TRIMSELECT", c, place)["TRIM"], s.rowFor("TRIM_COLUMN", c, place)["TRIM"]) == "true"
	if (isString || asText) && trims && !how.trimmed {
		v.SQL = "trim_blanks(" + v.SQL + ")"
	}
	hasDefault := c.Default != "" && strings.HasPrefix(s.Kind, "tFileInput")
	switch {
	case c.javaType() == java.Date && how.strictDates:
		v.Type = java.String
		v = must(java.ParseStrictDate(c.pattern(), emptyAsNull(v)))
	case asText:
		c.Nullable = c.Nullable || hasDefault
		v = s.parse(c, v)
	case isString && hasDefault:
		v = emptyAsNull(v)
	case isString && how.nullIsEmpty:
		v.SQL, v.Nullable = "coalesce("+v.SQL+", '')", false
	case isString && how.emptyIsText:
		v.Nullable = false
	}
	if hasDefault {
		fallback := must(s.scopeOf(flow{}).Assign(c.Default, c.javaType(), true))
		v.SQL, v.Nullable = "coalesce("+v.SQL+", "+fallback.SQL+")", fallback.Nullable
	}
	return v
}

// margins sets which lines are no rows. Talend takes cells by their place, whatever a header says.
func (s *step) margins(format object, headerIsUsual bool) {
	switch lines := s.count(s.node, "HEADER"); {
	case lines > 0 && headerIsUsual:
		format.set("header", "skip", "skip_rows", lines-1)
	case headerIsUsual:
		format.set("header", "false")
	default:
		format.set("skip_rows", max(lines, 0))
	}
	format.set("skip_footer", max(s.count(s.node, "FOOTER"), 0))
}

func (s *step) checkLines() {
	setting := "ROWSEPARATOR"
	if s.on("CSV_OPTION") {
		setting = "CSVROWSEPARATOR"
	}
	switch separator := s.usual(s.text(s.node, setting)); {
	case strings.Trim(separator, "\r\n") != "":
		refuse("its rows end with %q, and jobrun's are lines", separator)
	case strings.Contains(separator, "\r") && len(s.inputs) > 0:
		s.note("Talend ended lines with a carriage return; here they end with a line feed alone.")
	}
}

func (s *step) decimalMark() string {
	if s.on("ADVANCED_SEPARATOR") {
		return s.text(s.node, "DECIMAL_SEPARATOR")
	}
	return "."
}

func hasType(columns []column, test func(java.Type) bool) bool {
	return slices.ContainsFunc(columns, func(c column) bool { return test(c.javaType()) })
}

// quoting sets the quote and the escape of a file with Talend's CSV options.
func (s *step) quoting(format object) {
	quote, escape := s.text(s.node, "TEXT_ENCLOSURE"), s.text(s.node, "ESCAPE_CHAR")
	if s.usual(quote) != `"` {
		format.set("quote", cmp.Or(quote, "none"))
	}
	if s.usual(escape) == `\` { // Talend takes any other as a quote that is written twice
		format.set("escape", escape)
	}
}

func (s *step) readDelimited() {
	refuseOptions(s.node, "RANDOM", "ENABLE_DECODE", "SPLITRECORD")
	s.checkLines()
	s.get("REMOVE_EMPTY_ROW")
	format := newObject("type", "csv", "delimiter", quoted(s.text(s.node, "FIELDSEPARATOR")))
	if s.on("CSV_OPTION") {
		format.set("quote", `"`) // which also allows a cell to have several lines
		s.quoting(format)
	} else {
		format.set("quote", "none")
	}
	if s.usual(format.get("delimiter").Value) == "," && format.get("quote").Value == `"` {
		format.Content = slices.Delete(format.Content, 4, 6)
	}
	s.margins(format, true)
	how := reading{asText: hasOwnSpelling, emptyIsText: true, trimmed: s.on("TRIMALL") && !s.on("CSV_OPTION")}
	format.set("trim", s.on("TRIMALL"))
	if !s.on("CHECK_FIELDS_NUM") {
		format.set("short_rows", "pad", "long_rows", "cut")
	}
	if hasType(s.columns(), func(kind java.Type) bool { return kind == java.String }) {
		format.set("empty_cells", "text")
	}
	if hasType(s.columns(), isNumeric) {
		format.set("decimal", quoted(s.decimalMark()))
	}
	how.strictDates = s.on("CHECK_DATE") || s.on("CHECK_FIELDS_NUM")
	s.readFile(how, format)
}

func (s *step) readLines() {
	refuseOptions(s.node, "RANDOM")
	s.checkLines()
	s.get("REMOVE_EMPTY_ROW")
	format := newObject("type", "csv", "delimiter", quoted("\x1f"), "quote", "none", "empty_cells", "text")
	s.margins(format, true)
	s.note("Each line is one cell, since the delimiter does not occur in text.")
	s.readFile(reading{emptyIsText: true}, format)
}

func (s *step) readExcel() {
	s.get("AFFECT_EACH_SHEET", "NOVALIDATE_ON_CELL", "READ_REAL_VALUE")
	if !s.on("VERSION_2007") && !strings.HasSuffix(strings.ToLower(s.usual(s.text(s.node, "FILENAME"))), "x") {
		refuse("jobrun reads .xlsx and not .xls; save the workbook as that, tick Read excel2007 file format, and import again")
	}
	refuseOptions(s.node, "CONVERTDATETOSTRING")
	format := newObject("type", "xlsx")
	switch sheets := s.rows("SHEETLIST"); {
	case s.on("ALL_SHEETS"):
		format.set("sheet", "all")
	case len(sheets) != 1 || sheets[0]["USE_REGEX"] == "true":
		refuse("an input reads one sheet or all; write one for each sheet, and list them in from")
	default:
		sheet := s.evaluate(sheets[0]["SHEETNAME"])
		if sheet.Type == java.Int { // Talend counts from 0
			sheet.SQL = java.Sum(sheet.SQL, "1")
		}
		format.set("sheet", s.textOf("sheet", sheet))
	}
	first := max(s.count(s.node, "FIRST_COLUMN"), 1)
	cells := columnLetters(first) + strconv.Itoa(max(s.count(s.node, "HEADER"), 0)+1) + ":" +
		columnLetters(first+len(s.columns())-1)
	format.set("range", cells, "header", "false", "skip_footer", max(s.count(s.node, "FOOTER"), 0))
	if s.on("STOPREAD_ON_EMPTYROW") {
		s.note("Talend stopped at the first empty row; here the rows below it are read too, unless range ends before them.")
	}
	if s.on("ADVANCED_SEPARATOR") {
		format.set("decimal", quoted(s.decimalMark()))
	}
	if at := slices.IndexFunc(s.columns(), func(c column) bool { return c.javaType() == java.Date }); at >= 0 {
		if spelled := s.columns()[at].pattern(); pattern(`^([-/. :]|yyyy|MM|dd|HH|mm|ss)+$`).MatchString(spelled) {
			format.set("date_format", spelled)
		}
	}
	s.readFile(reading{}, format)
}

func columnLetters(number int) (letters string) {
	for ; number > 0; number = (number - 1) / 26 {
		letters = string(rune('A'+(number-1)%26)) + letters
	}
	return letters
}

// layout returns the format of a positional file.
func (s *step) layout(widths []string) object {
	s.checkLines()
	refuseOptions(s.node, "USE_EXISTING_DYNAMIC")
	align, pad := newObject(), newObject()
	for i, c := range s.columns() {
		if s.Kind == "tFileInputPositional" && !s.on("ADVANCED_OPTION") {
			break
		}
		row := s.rowFor("FORMATS", c, i)
		widths = append(widths[:i], row["SIZE"])
		side := map[string]string{"L": "left", "R": "right"}[strings.Trim(row["ALIGN"], `'"`)]
		if side == "" {
			refuse("the column %s is centred; pad it with lpad and rpad", c.Name)
		}
		if side == "right" != (isNumeric(c.javaType()) && s.Kind == "tFileInputPositional") {
			align.set(c.Name, side)
		}
		if character := s.textOf("pad", s.evaluate(row["PADDING_CHAR"])); character != " " {
			pad.set(c.Name, quoted(character))
		}
	}
	if len(widths) != len(s.columns()) || !pattern(`^\d+(,\d+)*$`).MatchString(strings.Join(widths, ",")) {
		refuse("each column needs a constant width; list them under widths")
	}
	return newObject("type", "fixed", "widths", widths, "align", align, "pad", pad,
		"width_unit", map[bool]string{true: "bytes"}[s.on("USE_BYTE")])
}

func (s *step) readPositional() {
	s.get("REMOVE_EMPTY_ROW", "PROCESS_LONG_ROW")
	format := s.layout(strings.Split(strings.ReplaceAll(s.usual(s.text(s.node, "PATTERN")), " ", ""), ","))
	s.margins(format, false)
	format.set("short_rows", "pad")
	if s.on("ADVANCED_SEPARATOR") {
		format.set("decimal", quoted(s.decimalMark()))
	}
	if !s.on("TRIMALL") && !s.on("ADVANCED_OPTION") {
		s.note("Talend kept the spaces around each value; here they are dropped.")
	}
	s.readFile(reading{asText: hasOwnSpelling, nullIsEmpty: true, trimmed: true}, format)
}

// written returns the rows as an output has them. Rejects keep the columns that they have here.
func (s *step) written(change func(c column, v java.Value) java.Value) flow {
	s.sinks = append(s.sinks, s.node)
	s.give(s.in, "FLOW")
	if s.in.isRejects {
		return s.in
	}
	return s.adapt(s.in, "_values", s.columns(), change)
}

// spelled gives dates and decimals the text that Talend writes for them.
func spelled(c column, v java.Value) java.Value {
	switch _, digits := c.digits(); {
	case v.Type == java.Date:
		return must(java.FormatDate(c.pattern(), v))
	case v.Type == java.Decimal && digits >= 0 && digits < 18:
		v.SQL = "CAST(" + v.SQL + " AS decimal(38," + strconv.Itoa(digits) + "))"
	case v.Type == java.Decimal:
		v.SQL = java.Plain(v.SQL)
	}
	return v
}

func (s *step) writeFile(in flow, format object) {
	refuseOptions(s.node, "USESTREAM", "SPLIT", "COMPRESS")
	if encoding := s.text(s.node, "ENCODING"); !strings.EqualFold(strings.ReplaceAll(encoding, "-", ""), "utf8") &&
		!slices.Contains([]string{"xlsx", "xml"}, format.get("type").Value) {
		format.set("encoding", encoding)
	}
	if s.on("DELETE_EMPTYFILE") {
		s.note("Talend made no file if there were no rows; here an empty one is written.")
	}
	ifExists := map[bool]string{true: "fail"}[s.on("FILE_EXIST_EXCEPTION")]
	if s.on("APPEND") {
		ifExists = "append"
	}
	file := strings.ReplaceAll(s.pathOf(s.node, "FILENAME"), "{{", "{{'{{'}}")
	if format.get("type").Value == "xlsx" && strings.EqualFold(path.Ext(file), ".xls") {
		s.note("Talend wrote the old format .xls; this is .xlsx.")
		file += "x"
	}
	s.values[java.Global+s.id+"_FILE_NAME"] = s.valueOfText(file)
	s.add(s.name, "file_output", in, "path", file, "format", format, "if_exists", ifExists)
}

func (s *step) writeDelimited() {
	s.checkLines()
	format := newObject("type", "csv")
	if delimiter := s.text(s.node, "FIELDSEPARATOR"); delimiter != "," {
		format.set("delimiter", quoted(delimiter))
	}
	switch {
	case s.Kind != "tFileOutputDelimited":
		s.quoting(format)
	case s.on("CSV_OPTION"):
		format.set("quote", "all")
		s.quoting(format)
	default:
		format.set("quote", "none")
	}
	if !s.on("INCLUDEHEADER") {
		format.set("header", "false")
	}
	if s.on("ADVANCED_SEPARATOR") {
		s.note("Talend also put a mark between thousands.")
		format.set("decimal", quoted(s.decimalMark()))
	}
	s.writeFile(s.written(spelled), format)
}

func (s *step) writeExcel() {
	refuseOptions(s.node, "APPEND_SHEET", "FIRST_CELL_Y_ABSOLUTE", "PROTECT_FILE")
	s.get("VERSION_2007", "KEEP_CELL_FORMATING", "RECALCULATE_FORMULA")
	if s.on("APPEND_FILE") {
		file := s.get("FILENAME")
		for _, other := range s.process.Nodes {
			if other.Kind == s.Kind && other.get("FILENAME") == file && !slices.Contains(groupOf(s.node), other) {
				refuse("it adds a sheet to the workbook of another subjob, and jobrun writes a workbook anew; move both " +
					"outputs into one subjob")
			}
		}
		s.note("Talend kept the other sheets of a workbook that was there; here it is written anew.")
	}
	format := newObject("type", "xlsx", "sheet", s.text(s.node, "SHEETNAME"),
		"header", map[bool]string{false: "false"}[s.on("INCLUDEHEADER")])
	s.writeFile(s.written(unchanged), format)
}

// writePositional cuts a value that is too long, as Talend does.
func (s *step) writePositional() {
	format, place := s.layout(nil), -1
	format.set("header", s.on("INCLUDEHEADER"))
	s.writeFile(s.written(func(c column, v java.Value) java.Value {
		place++
		row := s.rowFor("FORMATS", c, place)
		if v = spelled(c, v); v.Type != java.String {
			v.SQL = "string(" + v.SQL + ")"
		}
		if side := map[string]string{"L": "left", "R": "right"}[strings.Trim(row["KEEP"], `'"`)]; side != "" {
			v.SQL = side + "(" + v.SQL + ", " + row["SIZE"] + ")"
		}
		return v
	}), format)
}

func (s *step) writeJSON() {
	if !s.on("GENERATE_JSON_ARRAY") {
		s.note("Talend put this array into an object, under the key " + s.text(s.node, "DATABLOCKNAME") + ".")
	}
	s.writeFile(s.written(func(c column, v java.Value) java.Value {
		if v.Type == java.Date {
			return spelled(c, v)
		}
		return v
	}), newObject("type", "json", "array", true))
}

func (s *step) writeXML() {
	refuseOptions(s.node, "INPUT_IS_DOCUMENT", "USE_DYNAMIC_GROUPING")
	format := newObject("type", "xml", "root", "root", "record", s.text(s.node, "ROW_TAG"))
	var attributes []string
	for i, c := range s.columns() {
		row := s.rowFor("MAPPING", c, i)
		if row["SCHEMA_COLUMN_NAME"] == "false" {
			refuse("the column %s has another name in the document; rename it with a map", c.Name)
		} else if row["AS_ATTRIBUTE"] == "true" {
			attributes = append(attributes, c.Name)
		}
	}
	for i, row := range s.rows("ROOT_TAGS") {
		if i > 0 {
			refuse("a document has one element around its rows here")
		}
		format.set("root", s.textOf("root", s.evaluate(row["TAG"])))
	}
	format.set("attributes", attributes)
	s.writeFile(s.written(spelled), format)
}

func (s *step) logRows() {
	s.get("USE_FIXED_LENGTH")
	s.sinks = append(s.sinks, s.node)
	format := newObject("type", "csv", "delimiter", quoted(cmp.Or(s.text(s.node, "FIELDSEPARATOR"), "|")))
	if s.on("BASIC_MODE") && !s.on("PRINT_HEADER") && !s.on("PRINT_COLNAMES") {
		format.set("header", "false")
	}
	s.add(s.name, "file_output", s.in, "path", "-", "format", format)
	s.give(s.in, "FLOW")
}

func (s *step) hashFile(id string) string {
	return s.up + "work/" + s.item.name + "." + plainName(id) + ".parquet"
}

// writeHash keeps rows for a later subjob in a file.
func (s *step) writeHash() {
	if s.on("LINK_WITH") || len(s.bound) > 0 || s.get("KEYS_MANAGEMENT") == "KEEP_FIRST" {
		refuse("it adds to rows that are kept already, or drops some; write a file of its own, and read the files with a glob")
	}
	s.get("APPEND")
	s.add(s.name, "file_output", s.written(unchanged), "path", s.hashFile(s.id))
}

func (s *step) readHash() {
	if !s.on("LINK_WITH") {
		refuse("it is linked to no tHashOutput")
	}
	input := s.then(flow{}, s.name, "file_input", "path", s.hashFile(s.get("LIST")), "schema", declared(s.columns(), nil),
		"allow_empty", true)
	s.give(input.with(s.columns()), "FLOW")
}
