package talend

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/jobrun/jobrun/cli/talend/java"
)

// The keys under which subjobs stand.
const (
	inOrder   = "subjobs"
	onFailure = "on_failure"
	finally   = "finally"
)

// place says where a subjob goes, and when it runs.
type place struct {
	section, condition string
	// way has the components whose triggers have led here.
	way []*node
}

// groupOf returns the components that pass rows to or from one, each after those that it reads. Lookups come first.
// Inputs are read in that order, so a group with a tUnite starts from there, and has them in its merge order.
func groupOf(member *node) []*node {
	group := groupFrom(member)
	for _, n := range slices.Backward(group) {
		if n.Kind == "tUnite" {
			return groupFrom(n)
		}
	}
	return group
}

func groupFrom(first *node) []*node {
	var group []*node
	seen := map[*node]bool{}
	var visit func(n *node)
	visit = func(n *node) {
		if seen[n] {
			return
		}
		seen[n] = true
		inputs := slices.Clone(n.inputs)
		slices.SortStableFunc(inputs, func(a, b *link) int { return a.Merge - b.Merge })
		for _, l := range inputs {
			visit(l.from)
		}
		group = append(group, n)
	}
	visit(first)
	for i := 0; i < len(group); i++ {
		for _, l := range group[i].outputs {
			visit(l.to)
		}
	}
	return group
}

// translateSubjobs follows the triggers from each component that Talend starts by itself.
func (j *job) translateSubjobs() {
	j.checkJobSettings()
	if slices.ContainsFunc(j.process.Nodes, func(n *node) bool { return n.reaches(n, map[*node]bool{}) }) {
		j.addStep(place{section: inOrder},
			"cycle", newObject("todo", j.todo("the job", "its rows flow in a circle, which Talend does not allow either")))
		return
	}
	rank := map[string]int{"tPrejob": -1, "tLogCatcher": 1, "tPostjob": 2}
	nodes := slices.Clone(j.process.Nodes)
	slices.SortStableFunc(nodes, func(a, b *node) int { return rank[a.Kind] - rank[b.Kind] })
	for _, n := range nodes {
		if len(n.inputs) > 0 || j.started[n] ||
			slices.ContainsFunc(groupOf(n), func(other *node) bool { return other.triggered }) {
			continue
		}
		j.run(n, place{section: cmp.Or(map[string]string{"tPostjob": finally, "tLogCatcher": onFailure}[n.Kind], inOrder)})
	}
	for _, n := range nodes {
		if !j.started[n] {
			j.addStep(place{section: inOrder}, j.nameOf(n),
				j.marked(n, "no translated trigger leads to it; put it where it is to run"))
		}
	}
}

func (j *job) checkJobSettings() {
	own := &j.process.Settings
	if own.on("IMPLICIT_TCONTEXTLOAD") {
		advice := "Talend loaded the contexts from a file or table at the start; give them with --params FILE, and delete this"
		j.addStep(place{section: inOrder}, "implicit_context", newObject("todo", j.todo("the job", advice),
			"talend", newObject("file", j.scrub(own.get("IMPLICIT_TCONTEXTLOAD_FILE")))))
	}
	if own.on("MULTI_THREAD_EXECATION") {
		j.remarks = append(j.remarks, "Talend ran the subjobs without a trigger side by side; here they run in turn.")
	}
	if own.on("ON_STATCATCHER_FLAG") || own.on("ON_LOGCATCHER_FLAG") || own.on("ON_METERCATCHER_FLAG") {
		j.remarks = append(j.remarks,
			"Talend kept statistics and logs of this job; `jobrun history` and --report have those here.")
	}
}

// run adds the subjob to which a component belongs, and then those that its triggers start.
func (j *job) run(first *node, at place) {
	const mostRuns = 1000 // a subjob that several triggers start is written out for each
	j.runs++
	if slices.Contains(at.way, first) || j.runs > mostRuns {
		j.addStep(at, j.nameOf(first),
			j.marked(first, "its triggers lead back to it, or reach it in too many ways; repeat it with for_each"))
		return
	}
	at.way = append(slices.Clip(at.way), first)
	group := groupOf(first)
	var triggers []*link
	for _, n := range group {
		j.started[n] = true
		triggers = append(triggers, n.triggers...)
	}
	var name string
	if slices.ContainsFunc(triggers, func(l *link) bool { return l.Connector == "ITERATE" }) {
		name = j.loop(group, at)
	} else {
		name = j.work(group, at)
	}
	for _, connectors := range [][]string{{"COMPONENT_OK", "RUN_IF", "PARALLELIZE"}, {"SUBJOB_OK", "SYNCHRONIZE"},
		{"COMPONENT_ERROR", "SUBJOB_ERROR"}} {
		for _, l := range triggers {
			if j.runs <= mostRuns && slices.Contains(connectors, l.Connector) {
				j.follow(l, name, at)
			}
		}
	}
}

// follow runs the target of a trigger. Source names the subjob that has the trigger, if that became one.
func (j *job) follow(l *link, source string, at place) {
	isError := strings.HasSuffix(l.Connector, "_ERROR")
	switch {
	case l.Connector == "RUN_IF":
		at.condition = java.And(at.condition, j.condition(l))
	case isError && source != "" && at.section == inOrder:
		at.section, at.condition = onFailure, ":failed = "+java.Quote(source)
	case isError && source != "":
		at.condition = identifier(source) + ".status = 'failed'"
	case isError:
		// What connects or commits is part of the subjobs here, and fails with them.
		at.section, at.condition = onFailure, ""
		j.note("Talend ran this if " + l.from.id + " failed. Here that is part of other subjobs, so it runs after any failure.")
	case source != "" && at.section != inOrder:
		at.condition = identifier(source) + ".status = 'ok'" // a handler runs even if the one before it has failed
	}
	steps := len(j.sections[at.section].Content)
	j.run(l.to, at)
	if steps == len(j.sections[at.section].Content) && (isError || l.Connector == "RUN_IF") {
		j.notes = nil
	}
}

func (j *job) condition(l *link) string {
	source := l.get("CONDITION")
	scope := j.scope()
	scope.Name = func(name string) (java.Value, error) {
		if v, ok := j.values[countPrefix+name]; ok {
			return v, nil
		}
		return j.resolve(name)
	}
	v, err := scope.Assign(source, java.Boolean, false)
	if err != nil {
		j.note("Talend: " + j.scrub(source))
		return "todo(" + java.Quote(j.todo(l.from.id, err.Error())) + ")"
	}
	return v.SQL
}

// countPrefix stands before the values that only the condition of a subjob can read.
const countPrefix = "if:"

// offerCount lets later conditions read a key of globalMap.
func (j *job) offerCount(key, sql string, kind java.Type) {
	j.values[countPrefix+java.Global+key] = java.Value{SQL: sql, Type: kind, Changes: java.EachRun}
}

func (j *job) addStep(at place, wanted string, step object) string {
	name := j.stepNames.claim(wanted)
	head := newObject("if", at.condition)
	step.Content = append(head.Content, step.Content...)
	j.sections[at.section].set(name, step)
	j.attachNotes(j.sections[at.section], name)
	return name
}

// title returns the one that a subjob has in Talend, if any.
func (j *job) title(group []*node) string {
	for _, subjob := range j.process.Subjobs {
		if slices.ContainsFunc(group, func(n *node) bool { return n.id == subjob.get("UNIQUE_NAME") }) &&
			!subjob.off("SHOW_SUBJOB_TITLE") {
			return plainName(pattern(`<[^>]*>`).ReplaceAllString(subjob.get("SUBJOB_TITLE"), ""))
		}
	}
	return ""
}

// work adds the subjob for a group of components and returns its name. There is none if they have nothing to do here.
func (j *job) work(group []*node, at place) (name string) {
	n := group[0]
	kind := kindOf(n)
	if len(group) > 1 && !slices.ContainsFunc(group, func(n *node) bool { return !n.givesOneRow() }) {
		for _, n := range group {
			name = cmp.Or(j.work([]*node{n}, at), name)
		}
		return name
	}
	switch act := actionFor(kind); {
	case len(group) > 1 || act == nil && flowFor(kind) != nil && !needsInput(kind):
		return j.graphStep(group, at)
	case act == nil && needsInput(kind):
		j.remarks = append(j.remarks, fmt.Sprintf("%s has no input, so Talend did not run it, and it is left out.", n.id))
		return ""
	case act == nil:
		j.forget(n)
		return j.addStep(at, j.nameOf(n), j.marked(n, adviceFor(n)))
	default:
		a := &action{job: j, node: n, at: at}
		if advice := attempt(func() { act(a) }); advice != "" {
			j.forget(n)
			return j.addStep(at, j.nameOf(n), j.marked(n, advice))
		}
		return a.last
	}
}

// forget keeps later components from using what one that was not translated may have set.
func (j *job) forget(n *node) {
	for _, s := range n.Settings {
		for _, match := range pattern(`globalMap\.put\(\s*"([^"]*)"`).FindAllStringSubmatch(s.Value, -1) {
			j.values[java.Global+match[1]] = java.Value{}
		}
	}
}

// kindOf returns a component's type, with DB for the name of a database that jobrun has.
func kindOf(n *node) string {
	if databaseOf(n) != "" {
		return pattern(`^t(Postgresql|PostgreSQL|Mysql|SQLite|AmazonMysql|AmazonAurora)`).ReplaceAllString(n.Kind, "tDB")
	}
	if match := pattern(`^t(?:` + otherDatabases +
		`)(Connection|Close|Commit|Rollback)$`).FindStringSubmatch(n.Kind); match != nil {
		return "tDB" + match[1] // those that use the connection get the todo
	}
	return n.Kind
}

const otherDatabases = `MSSql|Oracle|Redshift|DB2|Teradata|Sybase|Snowflake|Access|Ingres|Informix|Firebird|Vertica|Netezza|` +
	`Greenplum|AS400|HSQLDb|JDBC|SAPHana|Hive|AmazonOracle|Exasol|DB`

// adviceFor says what to do about a kind of component that is never translated.
func adviceFor(n *node) string {
	if match := pattern(`^t(` + otherDatabases + `)[A-Z]`).FindStringSubmatch(n.Kind); match != nil {
		return "jobrun has no connection to " + strings.Replace(match[1], "MSSql", "SQL Server", 1) +
			"; use PostgreSQL, MySQL or SQLite, or exchange files with that database's own tool in a subjob with command"
	}
	if actionFor(kindOf(n)) != nil && len(n.inputs)+len(n.outputs) > 0 {
		return "it is linked to rows, and is translated only as a subjob of its own; repeat that for each row with for_each"
	}
	switch n.Kind {
	case "tJava", "tJavaFlex", "tJavaRow", "tGroovy", "tLibraryLoad":
		return "jobrun runs no Java; write it as a map, or run a program in a subjob with command"
	case "tContextLoad":
		return "parameters are fixed when a job starts; give them with --params FILE, or from a table in a subjob with query"
	case "tStatCatcher", "tFlowMeterCatcher", "tAssertCatcher":
		return "the counts and times of a run are in --report and `jobrun history`; delete this, or load the report in " +
			"another job"
	case "tWaitForFile":
		return "read the folder with a file_input that has watch: true"
	case "tSendMail":
		return "run a mail program in a subjob with command"
	case "tFileArchive", "tFileUnarchive":
		return "file_input reads .zip and .gz files as they are, and file_output writes .gz; otherwise run zip in a subjob " +
			"with command"
	case "tXMLMap":
		return "read the document with parse, shape it with explode and map, and write it with serialize"
	}
	return n.Kind + " has no counterpart that the import knows; the page Coming from Talend lists those that there are"
}
