package talend

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/jobrun/jobrun/cli/talend/java"
)

func (a *action) statement() {
	refuseOptions(a.node, "USE_PREPAREDSTATEMENT", "PROPAGATE_RECORD_SET")
	a.goesOn("DIE_ON_ERROR")
	a.add("sql", a.query(a.node), "connection", a.database(a.node))
}

// bulkLoad reads the file that the server would have, and writes it as any output does.
func (a *action) bulkLoad() {
	g := a.newGraph()
	s := &step{graph: g, node: a.node, name: a.nameOf(a.node)}
	format := newObject("type", "csv", "delimiter", quoted(a.text(a.node, "FIELDS_TERMINATED_BY")), "header", "false")
	if a.on("HEADER") || a.count(a.node, "IGNORE_NUM_LINES") == 1 {
		format.set("header", "skip")
	}
	format.set("null_text", cmp.Or(a.text(a.node, "NULLSTRING"), map[string]string{"mysql": `\N`}[databaseOf(a.node)]))
	s.quoting(format)
	s.in = g.then(flow{}, s.name+"_file", "file_input", "path", a.pathOf(a.node, "FILENAME"), "format", format,
		"schema", declared(a.columns(), nil)).with(a.columns())
	s.writeTable()
	g.finish(s.name)
	a.add("components", g.components)
}

func (a *action) createTable() {
	if databaseOf(a.node) == "" {
		refuse("jobrun has no connection to %s; use PostgreSQL, MySQL or SQLite", a.get("DBTYPE"))
	}
	refuseOptions(a.node, "TEMPTABLE")
	var definitions, keys []string
	for _, c := range a.columns() {
		name := a.inSQL(a.node, c.nameInTable())
		definitions = append(definitions, name+" "+c.typeIn(databaseOf(a.node))+map[bool]string{false: " NOT NULL"}[c.Nullable])
		if c.Key {
			keys = append(keys, name)
		}
		if c.Default != "" {
			refuse("the column %s has a default; write the CREATE TABLE in a subjob with sql", c.Name)
		}
	}
	if len(keys) > 0 {
		definitions = append(definitions, "PRIMARY KEY ("+strings.Join(keys, ", ")+")")
	}
	table, create := a.inSQL(a.node, a.table(a.node)), "CREATE TABLE "
	var statements []string
	if action := a.get("TABLEACTION"); strings.Contains(action, "DROP") {
		statements = append(statements, "DROP TABLE IF EXISTS "+table)
	} else if strings.Contains(action, "EXIST") {
		create += "IF NOT EXISTS "
	}
	statements = append(statements, create+table+" (\n  "+strings.Join(definitions, ",\n  ")+"\n)")
	a.add("sql", oneOrList(statements), "connection", a.database(a.node))
}

// typeIn returns the type that Talend declares for a column in a database.
func (c column) typeIn(database string) string {
	usual := map[java.Type]string{
		java.Boolean: "BOOLEAN", java.Int: "INT", java.Long: "BIGINT", java.Float: "REAL", java.Double: "DOUBLE PRECISION",
		java.Decimal: "DECIMAL",
		java.Date:    map[bool]string{true: "DATETIME", false: "TIMESTAMP"}[database == "mysql"],
	}
	name := strings.ToUpper(cmp.Or(c.DBType, usual[c.javaType()], "VARCHAR"))
	switch length, digits := c.digits(); {
	case !pattern(`^[A-Z][A-Z\d ]*$`).MatchString(name):
		refuse("the type of the column %s is not known", c.Name)
	case length <= 0 && name == "VARCHAR":
		return "TEXT"
	case length <= 0:
	case name == "DECIMAL" || name == "NUMERIC":
		return fmt.Sprintf("%s(%d,%d)", name, length, max(digits, 0))
	case strings.HasSuffix(name, "CHAR"):
		return fmt.Sprintf("%s(%d)", name, length)
	}
	return name
}
