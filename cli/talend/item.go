package talend

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/jobrun/jobrun/cli/talend/java"
)

// process is the .item file of a job.
type process struct {
	DefaultContext string       `xml:"defaultContext,attr"`
	Contexts       []contextSet `xml:"context"`
	Settings       settings     `xml:"parameters"`
	Nodes          []*node      `xml:"node"`
	Links          []*link      `xml:"connection"`
	Subjobs        []settings   `xml:"subjob"`
	Notes          []struct {
		Text string `xml:"text,attr"`
	} `xml:"note"`
}

// contextSet has the variables of one environment.
type contextSet struct {
	Name      string     `xml:"name,attr"`
	Variables []variable `xml:"contextParameter"`
}

type variable struct {
	Name    string `xml:"name,attr"`
	Type    string `xml:"type,attr"`
	Value   string `xml:"value,attr"`
	Comment string `xml:"comment,attr"`
	// Group is the id of the project's context from which the job has this variable, if any.
	Group string `xml:"repositoryContextId,attr"`
}

type settings struct {
	Settings []*setting `xml:"elementParameter"`
}

type setting struct {
	Field string `xml:"field,attr"`
	Name  string `xml:"name,attr"`
	Value string `xml:"value,attr"`
	Show  string `xml:"show,attr"`
	Cells []struct {
		Column string `xml:"elementRef,attr"`
		Value  string `xml:"value,attr"`
	} `xml:"elementValue"`

	// asked says that the translation has looked at the setting.
	asked bool
}

func (s *settings) find(name string) *setting {
	for _, found := range s.Settings {
		if found.Name == name {
			found.asked = true
			return found
		}
	}
	return new(setting)
}

// get returns the first of some settings that has a value. Most are Java.
func (s *settings) get(names ...string) (value string) {
	for _, name := range names {
		value = cmp.Or(value, strings.TrimSpace(s.find(name).Value))
	}
	return value
}

func (s *settings) on(name string) bool { return s.get(name) == "true" }

func (s *settings) off(name string) bool { return s.get(name) == "false" }

// rows returns a setting that is a table.
func (s *settings) rows(name string) (rows []map[string]string) {
	for _, cell := range s.find(name).Cells {
		if len(rows) == 0 {
			rows = append(rows, map[string]string{})
		} else if _, repeats := rows[len(rows)-1][cell.Column]; repeats {
			rows = append(rows, map[string]string{})
		}
		rows[len(rows)-1][cell.Column] = strings.TrimSpace(cell.Value)
	}
	return rows
}

// rowFor returns the row that a table has for a column. Old items tell that only by its place.
func (s *settings) rowFor(name string, c column, place int) map[string]string {
	for i, row := range s.rows(name) {
		if row["SCHEMA_COLUMN"] == c.Name || row["SCHEMA_COLUMN"] == "" && i == place {
			return row
		}
	}
	return nil
}

// node is a component.
type node struct {
	Kind string `xml:"componentName,attr"`
	settings
	Schemas []struct {
		Connector string   `xml:"connector,attr"`
		Name      string   `xml:"name,attr"`
		Columns   []column `xml:"column"`
	} `xml:"metadata"`
	Mapper mapperData `xml:"nodeData"`

	id string
	// inputs and outputs carry rows. Triggers start other components, once or for each turn of a loop.
	inputs, outputs, triggers []*link
	triggered                 bool
}

// columns returns the main schema.
func (n *node) columns() []column {
	for _, schema := range n.Schemas {
		if schema.Connector == "FLOW" || schema.Connector == "" {
			return schema.Columns
		}
	}
	return nil
}

// linked returns the outputs with one of some connectors.
func (n *node) linked(connectors ...string) []*link {
	return slices.DeleteFunc(slices.Clone(n.outputs), func(l *link) bool { return !slices.Contains(connectors, l.Connector) })
}

type link struct {
	Connector string `xml:"connectorName,attr"`
	Label     string `xml:"label,attr"`
	Style     string `xml:"lineStyle,attr"`
	Schema    string `xml:"metaname,attr"`
	Source    string `xml:"source,attr"`
	Target    string `xml:"target,attr"`
	Order     int    `xml:"outputId,attr"`
	Merge     int    `xml:"mergeOrder,attr"`
	settings

	from, to *node
}

func (l *link) isLookup() bool { return l.Style == "8" }

func (l *link) isTrigger() bool {
	return slices.Contains([]string{"SUBJOB_OK", "SUBJOB_ERROR", "COMPONENT_OK", "COMPONENT_ERROR", "RUN_IF", "ITERATE",
		"PARALLELIZE", "SYNCHRONIZE"},
		l.Connector)
}

// columns returns the schema that the link's source declares for it.
func (l *link) columns() []column {
	if l.from.Kind == "tMap" { // its outputs go by the link's label, which a copy keeps up to date
		l.Schema = l.Label
	}
	for _, schema := range l.from.Schemas {
		if schema.Name == l.Schema && schema.Connector == l.Connector {
			return schema.Columns
		}
	}
	for _, schema := range l.from.Schemas {
		if schema.Connector == l.Connector {
			return schema.Columns
		}
	}
	return l.from.columns()
}

// connect drops what is switched off, and gives each node its links.
func (p *process) connect() {
	p.Nodes = slices.DeleteFunc(p.Nodes, func(n *node) bool { return n.off("ACTIVATE") && !n.on("DUMMY") })
	byID := map[string]*node{}
	for _, n := range p.Nodes {
		n.id = n.get("UNIQUE_NAME")
		byID[n.id] = n
		if n.off("ACTIVATE") { // Talend lets the rows pass
			n.Kind = "tReplicate"
		}
	}
	slices.SortStableFunc(p.Links, func(a, b *link) int { return cmp.Or(a.Order-b.Order, a.Merge-b.Merge) })
	for _, l := range p.Links {
		l.from, l.to = byID[l.Source], byID[l.Target]
		switch {
		case l.from == nil || l.to == nil || l.off("ACTIVATE"):
		case l.isTrigger():
			l.from.triggers, l.to.triggered = append(l.from.triggers, l), true
		default:
			l.from.outputs, l.to.inputs = append(l.from.outputs, l), append(l.to.inputs, l)
		}
	}
}

// reaches reports whether a component's rows lead to another, on a way that has not been seen.
func (n *node) reaches(other *node, seen map[*node]bool) bool {
	seen[n] = true
	return slices.ContainsFunc(n.outputs,
		func(l *link) bool { return l.to == other || !seen[l.to] && l.to.reaches(other, seen) })
}

// givesOneRow reports whether a component does its work once, and then passes on an empty row.
func (n *node) givesOneRow() bool {
	return n.Kind == "tRunJob" && !n.on("PROPAGATE_CHILD_RESULT") || n.Kind == "tJava" || n.Kind == "tWarn"
}

// repeatForRows puts a tFlowToIterate before each component at the end of a flow that does its work once for each row.
func (p *process) repeatForRows() {
	for _, n := range p.Nodes {
		if n.Kind != "tRunJob" && kindOf(n) != "tDBRow" || len(n.inputs) != 1 || len(n.outputs) > 0 ||
			n.inputs[0].from.givesOneRow() {
			continue
		}
		loop := &node{Kind: "tFlowToIterate", id: n.id + "_rows", inputs: n.inputs}
		loop.triggers = append([]*link{{Connector: "ITERATE", from: loop, to: n}}, n.triggers...)
		n.inputs[0].to, n.inputs, n.triggers, n.triggered = loop, nil, nil, true
		p.Nodes = append(p.Nodes, loop)
	}
}

type column struct {
	Name      string `xml:"name,attr"`
	Type      string `xml:"type,attr"`
	Key       bool   `xml:"key,attr"`
	Nullable  bool   `xml:"nullable,attr"`
	Length    string `xml:"length,attr"`
	Precision string `xml:"precision,attr"`
	Pattern   string `xml:"pattern,attr"`
	Default   string `xml:"defaultValue,attr"`
	DBName    string `xml:"originalDbColumnName,attr"`
	DBType    string `xml:"sourceType,attr"`
	Comment   string `xml:"comment,attr"`
	// Expression is that of an entry in a tMap.
	Expression string `xml:"expression,attr"`

	// neverNull is known of some columns that Java would let be null.
	neverNull bool
}

func javaType(id string) java.Type {
	switch name := strings.TrimPrefix(id, "id_"); name {
	case "Password", "Directory", "File", "List Of Value", "Resource", "Document":
		return java.String
	default:
		return java.TypeNamed(name)
	}
}

func (c column) javaType() java.Type { return javaType(c.Type) }

func (c column) isPrimitive() bool { return !c.Nullable && c.javaType().HasPrimitive() }

// digits returns the length and precision, which are -1 if they are not given.
func (c column) digits() (length, precision int) {
	length, _ = strconv.Atoi(cmp.Or(c.Length, "-1"))
	precision, _ = strconv.Atoi(cmp.Or(c.Precision, "-1"))
	return length, precision
}

// pattern returns that of a date, which by default is Talend's.
func (c column) pattern() string {
	if java.IsBlank(c.Pattern) {
		return "dd-MM-yyyy"
	}
	value, err := java.Scope{}.Translate(c.Pattern)
	pattern, ok := value.Constant()
	if err != nil || !ok {
		refuse("the date pattern of %s is not a constant", c.Name)
	}
	return cmp.Or(pattern, "dd-MM-yyyy")
}

// value returns the column for use in Java, under the name that it has in jobrun.
func (c column) value(name string) java.Value {
	return java.Value{
		SQL: identifier(name), Type: c.javaType(), Changes: java.EachRow,
		Nullable: !c.isPrimitive() && !c.neverNull, Boxed: !c.isPrimitive(),
	}
}

func findColumn(columns []column, name string) (column, bool) {
	at := slices.IndexFunc(columns, func(c column) bool { return c.Name == name })
	if at < 0 {
		return column{}, false
	}
	return columns[at], true
}

type mapperData struct {
	Variables []mapperTable `xml:"varTables"`
	Inputs    []mapperTable `xml:"inputTables"`
	Outputs   []mapperTable `xml:"outputTables"`
}

type mapperTable struct {
	Name            string   `xml:"name,attr"`
	Filter          string   `xml:"expressionFilter,attr"`
	Filtered        bool     `xml:"activateExpressionFilter,attr"`
	Match           string   `xml:"matchingMode,attr"`
	Load            string   `xml:"lookupMode,attr"`
	Inner           bool     `xml:"innerJoin,attr"`
	Reject          bool     `xml:"reject,attr"`
	RejectInnerJoin bool     `xml:"rejectInnerJoin,attr"`
	ErrorReject     bool     `xml:"isErrorRejectTable,attr"`
	JoinedTo        string   `xml:"isJoinTableOf,attr"`
	Entries         []column `xml:"mapperTableEntries"`
	Globals         []column `xml:"globalMapKeysValues"`
}

// filter returns the table's condition, if it has one that is switched on.
func (t mapperTable) filter() string {
	if !t.Filtered || java.IsBlank(t.Filter) {
		return ""
	}
	return t.Filter
}
