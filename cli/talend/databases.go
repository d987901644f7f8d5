package talend

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/jobrun/jobrun/cli/talend/java"
)

// databaseOf returns the type of connection for a component of a database that jobrun has, or nothing.
func databaseOf(n *node) string {
	kind := strings.ToLower(n.Kind)
	if n.Kind == "tCreateTable" {
		kind = "t" + strings.Replace(strings.ToLower(n.get("DBTYPE")), "postgre", "postgresql", 1)
	}
	switch {
	case strings.HasPrefix(kind, "tpostgresql"):
		return "postgres"
	case strings.HasPrefix(kind, "tmysql"), strings.HasPrefix(kind, "tamazonmysql"), strings.HasPrefix(kind, "tamazonaurora"):
		return "mysql"
	case strings.HasPrefix(kind, "tsqlite"):
		return "sqlite"
	}
	return ""
}

// database returns the connection of a component.
func (j *job) database(n *node) any {
	kind, owner := databaseOf(n), j.owner(n)
	owner.get("USE_SHARED_CONNECTION")
	if kind == "sqlite" {
		file := j.pathOf(owner, "DBNAME") // a url starts at the job's folder, also in an included file
		return j.connection(pattern(`.*/|\.\w+$`).ReplaceAllString(j.usual(file), ""), newObject("type", kind, "url", file))
	}
	host, database := j.orElse(j.text(owner, "HOST"), "localhost"), j.text(owner, "DBNAME")
	name := cmp.Or(plainName(j.usual(database)), kind)
	// Talend names a connection's contexts NAME_Server
	if match := pattern(`^\$\{(\w+)_\w+?[:}]`).FindStringSubmatch(host); match != nil {
		name = match[1]
	}
	url := kind + "://" + host + j.port(owner, map[string]string{"postgres": "5432", "mysql": "3306"}[kind]) + "/" +
		strings.ReplaceAll(database, " ", "%20")
	properties := slices.DeleteFunc(strings.Split(hideInURL(j.text(owner, "PROPERTIES"), name), "&"),
		func(property string) bool {
			isIgnored := !strings.ContainsAny(property, "=$") && property != "ssl" // as a word without a value is by JDBC
			return isIgnored || strings.HasPrefix(property, "noDatetimeStringSync=") ||
				strings.HasPrefix(property, "enabledTLSProtocols=")
		})
	if len(properties) > 0 {
		url = "jdbc:" + strings.Replace(url, "postgres", "postgresql", 1) + "?" + strings.Join(properties, "&")
	}
	password := j.secret(owner, name+"_password", "PASS", "PASSWORD")
	return j.connection(name, newObject("type", kind, "url", url, "username", j.text(owner, "USER"), "password", password))
}

// table returns the name of an output's table, with its schema.
func (j *job) table(n *node) string {
	table, schema := j.orElse(j.text(n, "TABLE"), "unset"), j.text(j.owner(n), "SCHEMA_DB")
	if n.on("USE_ALTERNATE_SCHEMA") {
		schema = j.text(n, "ALTERNATE_SCHEMA")
	}
	if n.on("CONVERT_COLUMN_TABLE_TO_LOWERCASE") && !strings.Contains(table, "${") {
		table = strings.ToLower(table)
	}
	switch {
	case java.IsBlank(n.get("TABLE")) || n.get("TABLE") == `""`:
		refuse("it names no table")
	case schema == "" || databaseOf(n) != "postgres":
		return table
	}
	return j.orElse(schema, "public") + "." + table
}

// inSQL returns a table's name for a statement.
func (j *job) inSQL(n *node, table string) string {
	if strings.Contains(table, "${") {
		name := j.paramNames.claim("table")
		j.computed.set(name, quoted(table))
		return "IDENTIFIER(:" + name + ")"
	}
	quote := map[bool]string{true: "`", false: `"`}[databaseOf(n) == "mysql"]
	return quote + strings.ReplaceAll(strings.ReplaceAll(table, quote, quote+quote), ".", quote+"."+quote) + quote
}

func (s *step) readQuery() {
	query := s.query(s.node)
	names, columns := selectedNames(query), s.columns()
	// Talend leaves the columns beyond the query's empty. With some spellings, the text does not tell their number.
	if len(names) > 0 && len(names) < len(columns) && !pattern(`(?i)distinct\s+from|[\\#$]`).MatchString(query) {
		columns = columns[:len(names)]
	}
	byName := len(names) >= len(columns)
	for i, c := range columns {
		byName = byName && strings.EqualFold(names[i], c.Name) &&
			!slices.ContainsFunc(names[i+1:], func(name string) bool { return strings.EqualFold(name, c.Name) })
	}
	subject, _ := s.evaluate(s.get("TABLE")).Constant()
	named := s.name != plainName(s.id) && s.name != plainName(subject)
	if match := pattern("(?i)\\bfrom\\s+(?:[\\w\"`]+\\.)*[\"`]?(\\w+)").FindStringSubmatch(query); match != nil &&
		!strings.EqualFold(match[1], "identifier") {
		subject = match[1] // Talend's own setting for the table has no effect, and is often out of date
	}
	if !named && subject != "" {
		s.name = plainName(subject)
	}
	var schema any = declared(columns, nil)
	if len(columns) == len(s.columns()) {
		schema = s.schema(s.node, cmp.Or(subject, s.name), declared(columns, nil))
	}
	input := s.then(flow{}, s.name, databaseOf(s.node)+"_input", "connection", s.database(s.node), "query", query,
		"by_position", !byName, "schema", schema, "allow_empty", s.feedsReplacement())
	s.finishInput(input.with(columns), reading{})
}

// feedsReplacement reports whether an output of the subjob replaces its file or table, which Talend does even without rows.
// A file_input never gets allow_empty for that, since a path that is wrong on the new machine would then empty the table.
func (s *step) feedsReplacement() bool {
	return slices.ContainsFunc(groupOf(s.node), func(n *node) bool {
		keeps := n.on("APPEND") || slices.Contains([]string{"NONE", "CREATE", "CREATE_IF_NOT_EXISTS"}, n.get("TABLE_ACTION"))
		return strings.Contains(n.Kind, "Output") && !keeps
	})
}

func (c column) nameInTable() string { return cmp.Or(c.DBName, c.Name) }

// stored says what the database did by itself to a value that its column cannot hold, which jobrun would refuse.
func (s *step) stored(c column, v java.Value, creates bool) java.Value {
	length, digits := c.digits()
	isMySQL := databaseOf(s.node) == "mysql"
	kind := strings.ToUpper(c.DBType)
	isExact := kind == "DECIMAL" || kind == "NUMERIC" || kind == "" && v.Type == java.Decimal
	switch {
	case v.Type == java.Decimal && (strings.Contains(kind, "CHAR") || strings.Contains(kind, "TEXT")):
		v.SQL = java.Plain(v.SQL)
	case databaseOf(s.node) == "sqlite":
	case v.Type == java.Date && kind == "DATE":
		v.SQL = "date(" + v.SQL + ")"
	case v.Type == java.Date && isMySQL && digits <= 0:
		s.note("MySQL rounded this to the second.")
		v.SQL = "date_trunc('second', " + v.SQL + " + INTERVAL 500 MILLISECONDS)"
	case v.Type == java.Date && creates && !isMySQL && kind != "TIMESTAMPTZ":
		v.SQL = "CAST(" + v.SQL + " AS timestamp_ntz)"
	case isFraction(v.Type) && strings.Contains(kind, "INT"):
		s.note("The database rounded this to a whole number.")
		v.SQL = "bigint(round(" + v.SQL + "))"
	case isFraction(v.Type) && isExact && length > 0 && length <= 38 && digits <= length &&
		(digits > 0 || creates || digits == 0 && kind != ""):
		s.note("The database rounded this to fit its column.")
		v.SQL = "CAST(" + v.SQL + " AS decimal(" + strconv.Itoa(length) + "," + strconv.Itoa(max(digits, 0)) + "))"
	case isFraction(v.Type) && isMySQL && length > 0 && digits > 0:
		s.note("MySQL rounded this to fit its column.")
		v.SQL = "round(" + v.SQL + ", " + strconv.Itoa(digits) + ")"
	}
	return v
}

// rowsFor returns the input as a table takes it.
func (s *step) rowsFor(columns []column, creates bool) flow {
	s.sinks = append(s.sinks, s.node)
	renamed, place := slices.Clone(columns), -1
	for i, c := range columns {
		renamed[i].Name = c.nameInTable()
	}
	return s.project(s.in, s.name+"_values", renamed, func(into object, named column) java.Value {
		place++
		return s.expression(into, named.Name, named.Name, func() (java.Value, error) {
			return s.stored(named, must(s.in.value(columns[place].Name)), creates), nil
		})
	})
}

// keysAndColumns applies the field options.
func (s *step) keysAndColumns(mode string) (keys []string, columns []column) {
	for i, c := range s.columns() {
		isKey, isWritten := c.Key, true
		if options := s.rowFor("FIELD_OPTIONS", c, i); s.on("USE_FIELD_OPTIONS") && options != nil {
			inserted, updated := options["INSERTABLE"] != "false", options["UPDATABLE"] != "false"
			switch mode {
			case "insert":
				isWritten = inserted
			case "delete":
				isKey = options["DELETE_KEY"] == "true"
			default:
				isKey, isWritten = options["UPDATE_KEY"] == "true", updated
				if mode == "upsert" && !isKey && inserted != updated {
					refuse("the column %s is only inserted or only updated; write the new rows and the known ones with two "+
						"outputs, after a lookup", c.Name)
				}
			}
			isWritten = isWritten || isKey && mode != "insert"
		}
		if isKey && isWritten {
			keys = append(keys, c.nameInTable())
		}
		if isWritten && (mode != "delete" || isKey) {
			columns = append(columns, c)
		}
	}
	return keys, columns
}

func (s *step) writeTable() {
	refuseOptions(s.node, "USE_SPATIAL_OPTIONS", "ON_DUPLICATE_KEY_UPDATE")
	if len(s.rows("ADD_COLS")) > 0 {
		refuse("it computes further columns in the database; compute them in a map, or update them with after")
	}
	action, verb := cmp.Or(s.get("TABLE_ACTION"), "NONE"), cmp.Or(s.get("DATA_ACTION"), "INSERT")
	mode := map[string]string{
		"INSERT": "insert", "INSERT_IGNORE": "insert", "IGNORE": "insert", "UPDATE": "update", "DELETE": "delete",
		"INSERT_OR_UPDATE": "upsert", "UPDATE_OR_INSERT": "upsert", "INSERT_ON_DUPLICATE_KEY_UPDATE": "upsert",
		"REPLACE": "upsert", "UPSERT": "upsert",
	}[verb]
	if mode == "" {
		refuse("its action %s has no counterpart here; choose a mode, and leave out rows with a lookup before it", verb)
	}
	keys, columns := s.keysAndColumns(mode)
	if len(keys) == 0 && mode != "insert" {
		refuse("it has no key by which to find a row; give keys")
	}
	table, drops, creates, before := s.table(s.node), strings.HasPrefix(action, "DROP"), strings.Contains(action, "CREATE"), ""
	creates = creates || slices.ContainsFunc(groupOf(s.node), func(other *node) bool {
		return s.writesSameTable(other) && strings.Contains(other.get("TABLE_ACTION"), "CREATE")
	})
	in := s.rowsFor(columns, creates)
	if mode == "upsert" && !creates {
		s.note("The keys need a unique index here, which Talend did not.")
	}
	switch empties := drops || action == "CLEAR" || action == "TRUNCATE"; {
	case !empties:
	case mode == "insert" || mode == "upsert":
		if mode == "upsert" {
			in = s.lastOfEach(in, keys)
		}
		mode = map[bool]string{true: "recreate", false: "replace"}[drops]
		if drops && slices.ContainsFunc(groupOf(s.node), s.writesSameTable) {
			s.note("Talend made this table anew. Since another output writes to it too, it is emptied here, and keeps its " +
				"columns.")
			mode = "replace"
		}
	default:
		before = "DELETE FROM " + s.inSQL(s.node, table)
	}
	if !creates && (mode == "insert" || mode == "replace") {
		keys = nil
	}
	if owner := s.owner(s.node); owner != s.node && owner.off("AUTO_COMMIT") && !s.isCommitted(owner) {
		s.note("This job has no commit for its connection, so Talend may have kept none of these rows; here they are committed.")
	}
	name := s.add(s.name, databaseOf(s.node)+"_output", in, "connection", s.database(s.node), "table", table,
		"mode", strings.TrimPrefix(mode, "insert"), "keys", keys, "before", before,
		"create_table", creates && !slices.Contains([]string{"recreate", "update", "delete"}, mode))
	s.give(s.in, "FLOW")
	// For Talend it is no fault if an update finds no row.
	dies := !s.off("DIE_ON_ERROR") && mode != "update" && !strings.Contains(verb, "IGNORE")
	s.tolerate(dies, name)
	if len(s.linked("FLOW")) > 0 && !dies {
		s.components.comment(name,
			"The rows that the table refuses also go on to the next component, which in Talend they did not.")
	}
}

func (s *step) writesSameTable(other *node) bool {
	return other != s.node && other.Kind == s.Kind && other.get("TABLE") == s.get("TABLE") &&
		s.owner(other).get("DBNAME") == s.owner(s.node).get("DBNAME")
}

func feeds(n, other *node) bool { return n == other || n.reaches(other, map[*node]bool{}) }

// leadsTo is feeds without lookups on the way.
func leadsTo(n, other *node) bool {
	for other != n {
		at := slices.IndexFunc(other.inputs, func(l *link) bool { return !l.isLookup() && feeds(n, l.from) })
		if at < 0 {
			return false
		}
		other = other.inputs[at].from
	}
	return true
}

// reloadFor returns a reload for the lookup of a table that the subjob also adds to elsewhere, which check refuses without one.
func (s *step) reloadFor(lookup *link) string {
	group := groupOf(s.node)
	for _, writer := range group {
		table := plainName(s.subjectOf(writer))
		if kindOf(writer) != "tDBOutput" || table == "" || leadsTo(s.node, writer) {
			continue
		}
		if slices.ContainsFunc(group, func(reader *node) bool {
			return reader.Kind == strings.Replace(writer.Kind, "Output", "Input", 1) && feeds(reader, lookup.from) &&
				pattern(`(?i)\b`+table+`\b`).MatchString(reader.get("QUERY"))
		}) {
			s.note("As in Talend, the lookup lacks the rows that this subjob writes to " + table +
				". With reload, check allows that.")
			return "365d"
		}
	}
	return ""
}

func (s *step) isCommitted(connection *node) bool {
	return connection.on("USE_SHARED_CONNECTION") || slices.ContainsFunc(s.process.Nodes, func(n *node) bool {
		return kindOf(n) == "tDBCommit" && n.get("CONNECTION") == connection.id
	})
}

// lastOfEach is what an upsert into an empty table leaves.
func (s *step) lastOfEach(in flow, keys []string) flow {
	others := newObject()
	var groups []string
	for _, c := range in.columns {
		if slices.Contains(keys, c.Name) {
			groups = append(groups, identifier(c.Name))
		} else {
			others.set(c.Name, "last("+identifier(c.Name)+")")
		}
	}
	s.note("Talend updated the emptied table, so the last row of a key wins.")
	return s.then(in, s.name+"_last", "aggregate", "group_by", groups, "columns", others)
}

func (s *step) writeDimension() {
	refuseOptions(s.node, "USE_L0", "USE_L3", "USE_L2_VERSION")
	named := func(setting string, used bool) (all []string) {
		for _, row := range s.rows(setting) {
			if used {
				all = append(all, row["NAME"])
			}
		}
		return all
	}
	keys, overwritten, tracked := named("SOURCE_KEYS", true), named("L1_FIELDS", s.on("USE_L1")),
		named("L2_FIELDS", s.on("USE_L2"))
	if s.get("SK_CREATION") != "AUTO_INCREMENT" || s.on("USE_L2") && s.get("L2_STARTDATE_VALUE") != "JOB_START_TIME" {
		refuse("with mode: scd2, the database fills the surrogate key and a version starts at run_time(); give the key a " +
			"default in the table")
	}
	columns := slices.DeleteFunc(slices.Clone(s.columns()),
		func(c column) bool { return !slices.Contains(slices.Concat(keys, overwritten, tracked), c.Name) })
	in, table := s.rowsFor(columns, false), s.table(s.node)
	settings := []any{"connection", s.database(s.node), "table", table, "mode", "upsert", "keys", keys}
	if len(tracked) > 0 {
		end := s.get("L2_ENDDATE_FIELD")
		versions := newObject("track", tracked, "valid_from", s.get("L2_STARTDATE_FIELD"), "valid_to", end)
		if s.on("USE_L2_ACTIVE") {
			versions.set("current", s.get("L2_ACTIVE_FIELD"))
		}
		settings = append(settings, "mode", "scd2", "scd2", versions)
		if s.get("L2_ENDDATE_VALUE") == "FIXED_VALUE" {
			last := strings.Trim(s.get("L2_ENDDATE_FIXED_VALUE"), `"`) + "-01-01 " +
				cmp.Or(strings.Trim(s.get("L2_ENDDATE_TIME_DETAILS"), `"`), "00:00:00")
			end = s.inSQL(s.node, end)
			settings = append(settings, "after",
				"UPDATE "+s.inSQL(s.node, table)+" SET "+end+" = "+java.Quote(last)+" WHERE "+end+" IS NULL")
		}
		if len(overwritten) > 0 && !s.on("ONLY_UPDATE_ACTIVE") {
			s.note("Talend wrote a change of " + strings.Join(overwritten, " or ") +
				" into every version; here it goes into the current one.")
		}
	}
	if strings.Contains(s.get("TABLE_ACTION"), "CREATE") {
		s.note("Talend created this table if it was missing; here it must exist, with a surrogate key that fills itself.")
	}
	s.give(s.in, "FLOW")
	s.tolerate(!s.off("DIE_ON_ERROR"), s.add(s.name, databaseOf(s.node)+"_output", in, settings...))
}
