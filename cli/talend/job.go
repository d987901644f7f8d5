package talend

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/jobrun/jobrun/cli/talend/java"
)

// job is a file that is being written: one of Talend's jobs, or the body of a loop in it.
type job struct {
	*project
	*item
	report *Job
	// name is the job's own, and up leads from its file to the folder of all.
	name, up string

	includes []string
	params   object
	// computed has the parameters that stand for Java in a setting, and bound names those that loops give.
	computed   object
	bound      []string
	paramNames names
	// values has what earlier components have put into globalMap or a context.
	values map[string]java.Value

	sections  map[string]object
	stepNames names
	// started has the components of the subjobs that are under way or done, and runs counts those subjobs.
	started map[*node]bool
	runs    int
	// counters has the files in which each of Numeric's sequences has left its last number.
	counters map[string][]string
	// globs has the paths of the inputs that read all files of a tFileList.
	globs map[*node]string
	// remarks are about the whole job, and notes about the next entry that is written.
	remarks, notes []string
}

func (p *project) newJob(it *item, report *Job, name, up string) *job {
	j := &job{
		project: p, item: it, report: report, name: name, up: up,
		params: newObject(), computed: newObject(),
		paramNames: names{"context": true, "status": true, "failed": true, "error": true},
		values:     map[string]java.Value{}, stepNames: names{}, started: map[*node]bool{}, counters: map[string][]string{},
		globs:    map[*node]string{},
		sections: map[string]object{inOrder: newObject(), onFailure: newObject(), finally: newObject()},
	}
	if it.process != nil {
		j.includeContexts()
	}
	return j
}

func (p *project) translate(it *item) *Job {
	report := &Job{Name: it.name, File: it.name + ".yaml"}
	j := p.newJob(it, report, it.name, "")
	j.remarks = []string{fmt.Sprintf("Imported from the Talend job %s, version %s.", it.label, it.versionText())}
	j.remarks = append(j.remarks, it.descriptions...)
	if it.err != nil {
		j.addStep(place{section: inOrder}, "unread", newObject("todo", j.todo(it.label, it.err.Error())))
	} else {
		for _, note := range it.process.Notes {
			j.remarks = append(j.remarks, note.Text)
		}
		if advice := attempt(j.translateSubjobs); advice != "" {
			j.addStep(place{section: inOrder}, "unread", newObject("todo", j.todo(it.label, advice)))
		}
	}
	p.files[report.File] = j.root()
	return report
}

// todo records some work that is left, and returns the advice for the job file.
func (j *job) todo(owner, advice string) string {
	advice = j.scrub(advice)
	if entry := owner + ": " + advice; !slices.Contains(j.report.Todo, entry) {
		j.report.Todo = append(j.report.Todo, entry)
	}
	return advice
}

func (j *job) note(text string) { j.notes = append(j.notes, text) }

// attachNotes puts the notes that have gathered above an entry.
func (j *job) attachNotes(o object, key string) {
	o.comment(key, j.notes...)
	j.notes = nil
}

func (j *job) root() object {
	work := newObject()
	switch steps := j.sections[inOrder]; {
	case len(steps.Content) == 0:
		steps.set("nothing", newObject("components", newObject(
			"none", newObject("type", "generate", "rows", "0", "columns", newObject("n", "n")),
			"end", newObject("type", "discard", "from", "none"))))
		steps.comment("nothing", "The Talend job has nothing to run here.")
		fallthrough
	default:
		for _, section := range []string{inOrder, onFailure, finally} {
			work.set(section, j.sections[section])
		}
	}
	if steps := j.sections[inOrder]; len(work.Content) == 2 && len(steps.Content) == 2 {
		if only := (object{steps.Content[1]}); slices.Equal(only.keys(), []string{"components"}) {
			work = only
			work.Content[0].HeadComment = steps.Content[0].HeadComment
		}
	}
	// A later parameter may use an earlier one.
	used := newObject()
	for _, name := range slices.Backward(j.computed.keys()) {
		if at := j.computed.index(name); mentions(work.Node, name) || mentions(used.Node, name) {
			used.Content = slices.Concat(j.computed.Content[at:at+2], used.Content)
		}
	}
	j.params.Content = append(j.params.Content, used.Content...)
	root := newObject("name", j.name, "include", j.includes, "params", j.params)
	root.Content = append(root.Content, work.Content...)
	for _, remark := range append(j.remarks, j.notes...) {
		root.comment("name", scrubProse(j.scrub(remark)))
	}
	return root
}

// resolve gives Java the names that do not belong to a row.
func (j *job) resolve(name string) (java.Value, error) {
	if v, ok := j.values[name]; ok && v.SQL == "" {
		return v, fmt.Errorf("%s is set within a loop that has ended, or by a component that could not be translated",
			strings.TrimPrefix(name, java.Global))
	} else if ok {
		return v, nil
	}
	if own, ok := strings.CutPrefix(name, "context."); ok {
		if v, declared := j.process.variable(own); declared {
			return parameter(paramName(own), javaType(v.Type), j.mayBeEmpty(paramName(own))), nil
		}
	}
	switch name {
	case "jobName":
		return java.Text(j.label), nil
	case "jobVersion":
		return java.Text(j.versionText()), nil
	case "contextStr":
		if j.params.has("context") {
			return parameter("context", java.String, false), nil
		}
		return java.Text(j.process.defaults().Name), nil
	case "File.separator", "java.io.File.separator":
		return java.Text("/"), nil
	}
	return java.Value{}, nil
}

// scope is for Java that is worked out before there are rows.
// Within a loop the present moment moves on, so that turns which name their files by it do not share one.
func (j *job) scope() java.Scope {
	return java.Scope{Name: j.resolve, Routine: j.routine, Note: j.note, AtStart: len(j.bound) == 0}
}

// routine keeps back a class that seems to hold a secret, which would be copied with its code.
func (p *project) routine(class string) string {
	if source := p.routines[class]; p.scrub(source) == source {
		return source
	}
	return ""
}

// evaluate translates a setting. Talend lets one be """ for a quote.
func (j *job) evaluate(source string) java.Value {
	switch {
	case source == `"""`:
		return java.Text(`"`)
	case java.IsBlank(source):
		return java.Text("")
	}
	return must(j.scope().Translate(source))
}

// pieces returns the strings of which a value is joined.
func (j *job) pieces(v java.Value) []java.Value {
	if v.Pieces != nil {
		return v.Pieces
	}
	if strings.HasPrefix(v.SQL, ":") && !strings.Contains(v.SQL, " ") {
		return []java.Value{v}
	}
	const wholeNumber = `^CAST\((?:nullif\(string\()?(:\w+)(?:\), ''\))? AS (?:int|long)\)$`
	if match := pattern(wholeNumber).FindStringSubmatch(v.SQL); match != nil {
		return []java.Value{{SQL: match[1], Type: v.Type, Changes: v.Changes}}
	}
	return []java.Value{must(j.scope().Stringify(v))}
}

// param returns the name of a parameter that has a value, and computes one if need be.
func (j *job) param(wanted string, v java.Value) string {
	const asItIsOrAsText = `^:(\w+)$|^(?:coalesce\()?string\((?:CAST\(nullif\(string\()?:(\w+)\)(?:, ''\) AS \w+\)\), 'null'\))?$`
	if match := pattern(asItIsOrAsText).FindStringSubmatch(v.SQL); match != nil {
		return match[1] + match[2]
	}
	if v.Changes > java.EachRun {
		refuse("%s changes from row to row, or is random, which it cannot do here", wanted)
	}
	for pair := range slices.Chunk(j.computed.Content, 2) {
		if computed := (object{pair[1]}); computed.has("expr") && computed.get("expr").Value == v.SQL {
			return pair[0].Value
		}
	}
	name := j.paramNames.claim(strings.ToLower(pattern(`\W`).ReplaceAllString(wanted, "_")))
	j.computed.set(name, newObject("expr", v.SQL))
	return name
}

// textOf returns a value as the text of a setting, with ${name} for what is not constant.
func (j *job) textOf(wanted string, v java.Value) string {
	var text strings.Builder
	for _, piece := range j.pieces(v) {
		if constant, ok := piece.Constant(); ok {
			text.WriteString(literal(constant))
		} else {
			text.WriteString("${" + j.param(wanted, piece) + "}")
		}
	}
	return text.String()
}

// valueOfText is the reverse of textOf.
func (j *job) valueOfText(text string) java.Value {
	v := java.Value{Type: java.String, Changes: java.EachRun}
	var all []string
	for _, match := range pattern(`\$\{(\w+)[^}]*\}|(?:\$\$\{|[^$]|\$)`).FindAllStringSubmatch(strings.TrimPrefix(text, j.up),
		-1) {
		if match[1] != "" {
			v.Pieces = append(v.Pieces, parameter(match[1], java.String, false))
		} else if last := len(v.Pieces) - 1; last >= 0 && v.Pieces[last].Changes == java.Never {
			before, _ := v.Pieces[last].Constant()
			v.Pieces[last] = java.Text(before + strings.Replace(match[0], "$${", "${", 1))
		} else {
			v.Pieces = append(v.Pieces, java.Text(strings.Replace(match[0], "$${", "${", 1)))
		}
	}
	for _, piece := range v.Pieces {
		all = append(all, piece.SQL)
	}
	v.SQL = strings.Join(all, " || ")
	return v
}

// text returns the first of some settings that has a value.
func (j *job) text(n *node, settings ...string) string {
	return j.textOf(settings[0], j.evaluate(n.get(settings...)))
}

// usual returns a text with the values that its parameters have by default.
func (j *job) usual(text string) string {
	return pattern(`\$\{\w+\}`).ReplaceAllStringFunc(text, func(use string) string {
		if v, ok := j.process.variable(use[2 : len(use)-1]); ok {
			return v.text()
		}
		return use
	})
}

// orElse gives a setting a fallback, if it is empty or is one parameter that may be.
func (j *job) orElse(text, fallback string) string {
	if name := strings.TrimSuffix(strings.TrimPrefix(text, "${"), "}"); name != text && j.mayBeEmpty(name) {
		return "${" + name + ":-" + fallback + "}"
	}
	return cmp.Or(text, fallback)
}

// count returns a setting that must be a whole number when the job is imported.
func (j *job) count(n *node, setting string) int {
	text := j.text(n, setting)
	number, err := strconv.Atoi(cmp.Or(j.usual(text), "0"))
	if err != nil {
		refuse("its setting %s is not a constant number", setting)
	}
	if text != j.usual(text) {
		j.note(fmt.Sprintf("Talend took %s from %s; its default is written out here.", setting, n.get(setting)))
	}
	return number
}

func isAbsolute(path string) bool { return pattern(`^(/|[A-Za-z]:)`).MatchString(path) }

// filePath makes a parameter of the folder in an absolute path.
func (j *job) filePath(text string) string {
	text = strings.ReplaceAll(text, `\`, "/")
	fixed, _, _ := strings.Cut(text, "${")
	switch {
	case j.usual(text) == "":
		first := pattern(`^\$\{\w+\}`).FindString(text) // a job is checked with its defaults, and needs a path then too
		return j.orElse(first, "unset") + text[len(first):]
	case fixed == "":
		return text
	case !isAbsolute(text):
		return j.up + text
	}
	fixed = fixed[:strings.IndexAny(fixed+"*", "*?")]
	at := strings.LastIndexByte(fixed, '/')
	if at < 0 {
		at = len(fixed)
	}
	return "${" + j.folderParam(cmp.Or(text[:at], "/")) + "}" + text[at:]
}

func (j *job) pathOf(n *node, settings ...string) string {
	if glob, listed := j.globs[n]; listed {
		return glob
	}
	return j.filePath(j.text(n, settings...))
}

// subjectOf returns the name of the table, file or job with which a component works, if that is constant.
func (j *job) subjectOf(n *node) (subject string) {
	defer func(notes []string) { j.notes = notes }(j.notes)
	attempt(func() {
		v := j.evaluate(n.get("TABLE", "FILENAME"))
		if v.Pieces != nil {
			v = v.Pieces[len(v.Pieces)-1]
		}
		subject, _ = v.Constant()
		if n.get("TABLE") == "" {
			subject = path.Base(strings.ReplaceAll(subject, `\`, "/"))
			subject = strings.TrimSuffix(subject, path.Ext(subject))
		}
	})
	if callees := j.callees(n); len(callees) == 1 {
		subject = callees[0].name
	}
	return subject
}

// nameOf returns a component's label, or else its subject, or else Talend's name for it.
func (j *job) nameOf(n *node) string {
	label := pattern(`<[^>]*>|__\w+?__`).ReplaceAllString(strings.ReplaceAll(n.get("LABEL"), "__UNIQUE_NAME__", ""), " ")
	name := cmp.Or(plainName(label), plainName(j.subjectOf(n)), plainName(n.id), "component")
	return pattern(`^\d`).ReplaceAllString(name, "_$0")
}

// marked returns the entry for a component that could not be translated, with what Talend had in it.
func (j *job) marked(n *node, advice string) object {
	original := newObject("component", n.Kind)
	for _, s := range n.Settings {
		switch {
		case s.Show == "false" || s.isSecret() || isHarmless(s.Name) || strings.Contains(s.Name, ":"):
		case strings.HasPrefix(s.Value, `{"@type"`):
			original.set(s.Name, "(left out, since Talend keeps all settings in this one, passwords too)")
		case len(s.Cells) > 0:
			original.set(s.Name, j.markedRows(n.rows(s.Name)))
		case s.Value != "false" && s.Value != `""`:
			original.set(s.Name, tidy(j.scrub(s.Value)))
		}
	}
	columns := newObject()
	for _, c := range n.columns() {
		columns.set(c.Name, c.javaType().SQL())
	}
	original.set("schema", columns)
	for _, table := range slices.Concat(n.Mapper.Inputs, n.Mapper.Variables, n.Mapper.Outputs) {
		entries := newObject("(filter)", tidy(j.scrub(table.filter())))
		for _, entry := range table.Entries {
			entries.set(entry.Name, tidy(j.scrub(entry.Expression)))
		}
		original.set(table.Name, entries)
	}
	return newObject("todo", j.todo(n.id, advice), "talend", original)
}

func (j *job) markedRows(rows []map[string]string) *yaml.Node {
	var lines []string
	for _, row := range rows {
		var cells []string
		for _, column := range slices.Sorted(maps.Keys(row)) {
			if value := row[column]; value != "" && value != "false" {
				cells = append(cells, column+"="+j.scrub(value))
			}
		}
		line := strings.Join(cells, ", ")
		if pattern(secretWords).MatchString(line) {
			line = pattern(`(VALUE\w*=)"(?:\\.|[^"\\])*"`).ReplaceAllString(line, `$1"…"`)
		}
		if len(cells) > 1 || row["SCHEMA_COLUMN"] == "" {
			lines = append(lines, line)
		}
	}
	return toNode(lines)
}

// tidy gives text the line ends that let YAML show it as a block.
func tidy(text string) string {
	return pattern(`[ \t\r]+\n`).ReplaceAllString(strings.TrimSpace(text), "\n")
}

// isHarmless reports whether a setting is about Talend's editor, logs or speed, and changes no result.
func isHarmless(name string) bool {
	return pattern(`^(UNIQUE_NAME|LABEL|HINT|COMMENT|INFORMATION|ACTIVATE|DUMMY|START|STARTABLE|SUBTREE_START|` +
		`END_OF_FLOW|CONNECTION_FORMAT|TSTATCATCHER_STATS|PREVIEW|LINK_STYLE|NOTE\w*|\w*SCHEMA_OPT_NUM|CREATE\w*|` +
		`\w*FLUSH\w*|\w*BATCH\w*|\w*BUFFER\w*|COMMIT_EVERY|EXTENDINSERT|NB_ROWS_PER_INSERT|USE_CURSOR|CURSOR_SIZE|` +
		`ENABLE_STREAM|\w*DEBUG\w*|PRINT\w*|LOG_MESSAGES|\w*PARALLEL\w*|\w*JVM\w*|\w*AUTO_SZIE\w*|ROW_MODE|CHANGE_HASH\w*|` +
		`SAVE_POINT|USE_FINANCIAL_PRECISION|CHECK_TYPE_OVERFLOW|EXTERNAL|IS_VIRTUAL_COMPONENT|TEMP\w*|` +
		`USE_INDEPENDENT_PROCESS|TRANSMIT_ORIGINAL_CONTEXT|INCLUDE_PHONETICRUNS|SUPPRESS_WARN|OS_LINE_SEPARATOR\w*|` +
		`CHECK_SERVER_IDENTITY|CHECK_ACCESSIBILITY|COMPACT_FORMAT|BASIC_MODE|TABLE_PRINT|VERTICAL|RELEASE_CACHE|` +
		`MAPPING_TYPE|DB_VERSION|FILENAMETEXT|UPDATE_COMPONENTS)$`).
		MatchString(name)
}

// noteUnasked tells of each box that is ticked in Talend, and at which the translation has not looked.
func (j *job) noteUnasked(n *node, o object, key string) {
	for _, s := range n.Settings {
		if s.Value == "true" && s.Field == "CHECK" && s.Show != "false" && !s.asked && !isHarmless(s.Name) {
			o.comment(key, "Talend's option "+s.Name+" was on, and has no counterpart here.")
		}
	}
}

// refuseOptions refuses a component in which one of some boxes is ticked.
func refuseOptions(n *node, options ...string) {
	for _, option := range options {
		if n.on(option) && n.find(option).Show != "false" {
			refuse("its option %s has no counterpart here", option)
		}
	}
}
