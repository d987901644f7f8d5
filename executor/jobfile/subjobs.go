package jobfile

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/apache/arrow/go/v15/arrow"
	"gopkg.in/yaml.v3"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/schema"
)

// Section is the key under which a subjob stands.
type Section string

// The sections, in the order in which they run.
const (
	Main      Section = "subjobs"
	OnFailure Section = "on_failure"
	Finally   Section = "finally"
)

// The kinds of subjob. Each is the key that makes one.
const (
	KindComponents = "components"
	KindJob        = "job"
	KindSQL        = "sql"
	KindQuery      = "query"
	KindCommand    = "command"
	KindList       = "list"
	KindCopy       = "copy"
	KindMove       = "move"
	KindDelete     = "delete"
)

// Outline names a subjob.
type Outline struct {
	Name    string
	Section Section
	Kind    string
	Loop    Loop
}

// Loop says what a subjob is repeated for.
type Loop int

// The loops.
const (
	NoLoop Loop = iota
	OverItems
	OverFiles
)

func loopOf(subjob *yaml.Node) Loop {
	switch loop := lookup(subjob, "for_each"); {
	case loop == nil || isNull(loop):
		return NoLoop
	case lookup(loop, "glob") != nil && lookup(loop, "connection") == nil:
		return OverFiles
	}
	return OverItems
}

// Selection picks what is loaded of a job with subjobs. A later subjob may depend on what the earlier
// ones have done, so each is loaded when its turn has come. The zero value loads only their outlines.
type Selection struct {
	Name string
	// Body loads the subjob's work. Otherwise its condition and its loop are loaded, with the query of that as the graph.
	Body bool
	// Bound has the parameters that earlier queries and the loop have given.
	Bound map[string]components.Param
	// Pinned has the values that parameters took from the environment when the run began.
	Pinned map[string]string
	// Ahead says that the earlier subjobs have not run. What depends on their queries is then an Unchecked fault.
	Ahead bool
}

// Subjob has the settings of one subjob.
type Subjob struct {
	If         *components.Expr       `yaml:"if" doc:"The subjob runs only if this is true. It can read parameters, and the rows_read, rows_written, rejected and status of earlier subjobs."`
	ForEach    *ForEach               `yaml:"for_each" doc:"Repeats the subjob for each item of a list, each file of a glob, or each row of a query."`
	As         string                 `yaml:"as" default:"item" doc:"The parameter that holds the item or the file."`
	Components yaml.Node              `yaml:"components" doc:"Inputs, transforms and outputs, as in a job."`
	Job        components.Path        `yaml:"job" doc:"Another job file to run."`
	Params     components.Map[string] `yaml:"params" doc:"The parameters of that job."`
	SQL        yaml.Node              `yaml:"sql" doc:"One statement or a list of them, which run in one transaction."`
	Query      yaml.Node              `yaml:"query" doc:"A query with one row, whose columns become parameters of the later subjobs."`
	Connection yaml.Node              `yaml:"connection" doc:"The database of sql or query, or the server of a path that starts with s3:// or sftp://."`
	Command    yaml.Node              `yaml:"command" doc:"A program and its arguments, as a list. No shell reads them."`
	List       yaml.Node              `yaml:"list" doc:"A file or a glob, whose files are only counted, as rows_read."`
	Copy       yaml.Node              `yaml:"copy" doc:"A file or a glob to copy."`
	Move       yaml.Node              `yaml:"move" doc:"A file or a glob to move."`
	Delete     yaml.Node              `yaml:"delete" doc:"A file or a glob to delete."`
	To         yaml.Node              `yaml:"to" doc:"The new path of the one file that is copied or moved."`
	Into       yaml.Node              `yaml:"into" doc:"The folder into which files are copied or moved."`

	// ParamDirs has the folder at which each of Params starts, if it is a relative path.
	ParamDirs map[string]string
}

// ForEach says what a subjob is repeated for.
type ForEach struct {
	List       yaml.Node       `yaml:"list" doc:"The items, or a list parameter."`
	Glob       components.Path `yaml:"glob" doc:"A pattern of files, which are taken in the order of their names."`
	Query      yaml.Node       `yaml:"query" doc:"A query, whose columns become parameters."`
	Connection yaml.Node       `yaml:"connection" doc:"The database of that query, or the server of that glob."`

	Components yaml.Node `yaml:"components" doc:"Inputs and transforms, in place of a query."`
	From       yaml.Node `yaml:"from" doc:"The one of those components whose rows are taken."`

	Items []components.Param
	// Dir is the job file's folder.
	Dir string
}

// CountFields are what a condition can read of each earlier subjob.
var CountFields = []arrow.Field{
	schema.Column("rows_read", schema.Long), schema.Column("rows_written", schema.Long),
	schema.Column("rejected", schema.Long), schema.Column("status", schema.String),
}

var ownSettings = []string{"executors", "order", "timeout", "retry_for", "max_rejects", "memory", "batch"}

// OwnSettings returns the settings of a job that a subjob may have for itself.
func OwnSettings() []Field {
	return slices.DeleteFunc(Fields(reflect.TypeFor[Settings]()), func(f Field) bool { return !slices.Contains(ownSettings, f.Key) })
}

var subjobName = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^[^./\x00-\x1f]{1,100}$`)
})

// readOutlines lists the subjobs, and returns the key and the settings of each.
func (l *loader) readOutlines(root *yaml.Node) map[string]*entry {
	entries := map[string]*entry{}
	kinds := []string{KindComponents, KindJob, KindSQL, KindQuery, KindCommand, KindList, KindCopy, KindMove, KindDelete}
	for _, section := range []Section{Main, OnFailure, Finally} {
		for key, value := range pairs(l.section(root, string(section))) {
			given := slices.DeleteFunc(slices.Clone(kinds), func(kind string) bool { return lookup(value, kind) == nil })
			if lookup(value, "todo") != nil {
				given = []string{"todo"}
			}
			switch {
			case entries[key.Value] != nil:
				l.fault(key, "there is a subjob %q already, on line %d", key.Value, entries[key.Value].name.Line)
			case !subjobName().MatchString(key.Value):
				l.fault(key, "a subjob's name has 1 to 100 characters, and no dot or slash")
			case len(given) != 1:
				l.fault(key, "a subjob has exactly one of %s", strings.Join(kinds, ", "))
			default:
				entries[key.Value] = &entry{name: key, settings: value}
				l.graph.Subjobs = append(l.graph.Subjobs, Outline{key.Value, section, given[0], loopOf(value)})
			}
		}
	}
	switch main := lookup(root, string(Main)); {
	case lookup(root, "components") != nil:
		l.fault(lookup(root, "components"), "in a job with subjobs, on_failure or finally, the components go into a subjob")
	case main == nil || len(main.Content) == 0:
		l.fault(root, "the job needs at least one entry under subjobs")
	}
	return entries
}

// selectSubjob rewrites root into the job that the selected subjob is. It reports whether that has components.
func (l *loader) selectSubjob(root *yaml.Node) bool {
	entries, selection := l.readOutlines(root), l.options.Subjob
	at := slices.IndexFunc(l.graph.Subjobs, func(o Outline) bool { return o.Name == selection.Name })
	if at < 0 {
		return false
	}
	e, earlier, kind := entries[selection.Name], l.graph.Subjobs[:at], l.graph.Subjobs[at].Kind
	if l.reportTodo(e) {
		return false
	}
	maps.Copy(l.job.Params, selection.Bound)
	own := mappingAt(e.settings)
	set(root, scalarAt(root, "timeout"), &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null"}) // the job has one for all
	for key, value := range pairs(e.settings) {
		switch {
		case slices.Contains(ownSettings, key.Value):
			set(root, key, value)
		case key.Value == "for_each" && value.Kind != yaml.MappingNode:
			set(own, key, mappingOf(key, "list", value))
		default:
			set(own, key, value)
		}
	}
	// The head cannot know the loop's item, and the body is not to depend on what has changed since the head.
	isHead := func(key string) bool { return key == "if" || key == "for_each" || key == "as" }
	part := mappingAt(own)
	for key, value := range pairs(own) {
		if isHead(key.Value) != selection.Body {
			set(part, key, value)
		}
	}
	if selection.Ahead {
		queries := []*yaml.Node{lookup(lookup(own, "for_each"), "query")}
		if rows := lookup(lookup(own, "for_each"), "components"); rows != nil {
			queries = append(queries, scalarAt(rows, flatten(rows)))
		}
		for _, before := range earlier {
			queries = append(queries, lookup(entries[before.Name].settings, "query"))
		}
		if lookup(own, "for_each") != nil { // it may have no item yet
			queries = append(queries, cmp.Or(lookup(own, "as"), scalarAt(own, "item")))
		}
		l.deferParams(part, slices.DeleteFunc(queries, func(query *yaml.Node) bool { return query == nil }))
	}
	l.graph.Subjob = new(Subjob)
	l.decodeStructs(e, e.name, part, reflect.ValueOf(l.graph.Subjob).Elem())
	var work *yaml.Node
	if selection.Body {
		work = l.readBody(e, kind)
	} else {
		work = l.readHead(e, earlier)
	}
	if work != nil {
		set(root, scalarAt(e.name, "components"), work)
	}
	return work != nil
}

// deferParams passes over the parameters that a subjob uses and that one of the queries may give.
func (l *loader) deferParams(node *yaml.Node, queries []*yaml.Node) {
	for _, use := range paramUse.FindAllStringSubmatch(node.Value, -1) {
		name := use[1] + use[2]
		mayGive := func(query *yaml.Node) bool {
			return query != node && regexp.MustCompile(`(?i)\b`+name+`\b|(select|,|\.)\s*\*`).MatchString(query.Value)
		}
		_, known := l.job.Params[name]
		if !known && slices.ContainsFunc(queries, mayGive) {
			l.unsetParams[name] = true
			l.fault(node, "%s has no value until the job runs, so this is checked then", name)
			added := &l.faults[len(l.faults)-1]
			added.Unchecked, added.Awaited = true, name
		}
	}
	for _, child := range node.Content {
		l.deferParams(child, queries)
	}
}

// readHead checks the condition and the loop. It returns the components that run the loop's query, if it has one.
func (l *loader) readHead(e *entry, earlier []Outline) *yaml.Node {
	subjob := l.graph.Subjob
	if subjob.If != nil && !e.broken {
		var fields []arrow.Field
		for _, before := range earlier {
			fields = append(fields, schema.Column(before.Name, arrow.StructOf(CountFields...)))
		}
		l.readZone()
		p := l.newPlan(e, nil)
		p.Input = schema.Of(fields...)
		subjob.If.CompilePredicate(p, p.Input)
		l.planFaults(e, p)
	}
	loop := subjob.ForEach
	if loop == nil || e.broken {
		return nil
	}
	loop.Dir = l.job.Dir
	switch hasList, hasGlob, hasQuery := !loop.List.IsZero(), loop.Glob != "", !loop.Query.IsZero(); {
	case !loop.Components.IsZero() && !loop.From.IsZero() && !hasList && !hasGlob && !hasQuery:
		work := loop.Components
		work.Content = slices.Clone(work.Content)
		set(&work, scalarAt(e.name, "for_each"), typed(e.name, KindQuery+" subjob", "from", &loop.From))
		return &work
	case hasList && !hasGlob && !hasQuery:
		loop.Items = l.listItems(e, &loop.List)
	case hasGlob && !hasList && !hasQuery && !loop.Connection.IsZero():
		return filesComponent(e, KindList, lookup(e.settings, "for_each"), "glob")
	case hasQuery && !hasList && !hasGlob:
		return l.queryComponents(e, &loop.Query, &loop.Connection)
	case hasList || hasQuery || !hasGlob:
		l.fault(e.locate("for_each"), "for_each takes a list, {glob: PATTERN}, or {query: QUERY, connection: NAME}")
	}
	return nil
}

// listItems reads a list, in which a list parameter stands for its items.
func (l *loader) listItems(e *entry, list *yaml.Node) []components.Param {
	var found []components.Param
	for _, item := range items(list) {
		name := strings.TrimSuffix(strings.TrimPrefix(item.Value, "${"), "}")
		param := l.job.Params[name]
		text, ok := l.text(e, item)
		switch {
		case !ok:
		case param.IsList && item.Value == "${"+name+"}":
			found = append(found, param.Items...)
		case item == list:
			l.fault(item, "for_each takes a list such as [a, b], a list parameter, {glob: PATTERN}, or {query: QUERY, connection: NAME}")
		default:
			found = append(found, components.Param{Text: text, Quoted: isQuoted(item) && text == item.Value})
		}
	}
	return found
}

// readBody returns the components that do a subjob's work, or nil for another job file.
func (l *loader) readBody(e *entry, kind string) *yaml.Node {
	subjob := l.graph.Subjob
	if kind != KindJob && e.given("params") {
		l.fault(e.locate("params"), "params is for a subjob that runs another job; the others have the job's own parameters")
	}
	if kind == KindList || kind == KindCopy || kind == KindMove || kind == KindDelete {
		return filesComponent(e, kind, e.settings, kind)
	}
	if e.given("to") || e.given("into") {
		l.fault(e.name, "to and into are for copy and move")
	}
	if needs := kind == KindSQL || kind == KindQuery; needs != e.given("connection") {
		l.fault(e.locate("connection"), "sql and query need a connection, and a subjob with components, job or command takes none")
		return nil
	}
	switch kind {
	case KindJob:
		subjob.ParamDirs = map[string]string{}
		for key, value := range pairs(lookup(e.settings, "params")) {
			subjob.ParamDirs[key.Value] = l.startOf(value)
		}
		return nil
	case KindQuery:
		return l.queryComponents(e, &subjob.Query, &subjob.Connection)
	case KindSQL:
		return mappingOf(e.name, e.name.Value, typed(e.name, kind+" subjob", "sql", &subjob.SQL, "connection", &subjob.Connection))
	case KindCommand:
		if subjob.Command.Kind != yaml.SequenceNode || len(subjob.Command.Content) == 0 {
			l.fault(e.locate("command"), "command takes a list, as in [notify, \"${day}\"], since no shell reads it")
			return nil
		}
		arguments := subjob.Command
		arguments.Content = arguments.Content[1:]
		work := typed(e.name, kind+" subjob", "command", subjob.Command.Content[0], "arguments", &arguments)
		return mappingOf(e.name, e.name.Value, work)
	}
	return &subjob.Components
}

// filesComponent returns the component that does an action to the files that one of the settings names.
func filesComponent(e *entry, action string, settings *yaml.Node, pathKey string) *yaml.Node {
	work := typed(e.name, "files subjob", "action", scalarAt(e.name, action), "path", lookup(settings, pathKey))
	for key, value := range pairs(settings) {
		if key.Value == "to" || key.Value == "into" || key.Value == "connection" {
			set(work, key, value)
		}
	}
	return mappingOf(e.name, e.name.Value, work)
}

// queryComponents returns the input of a database that runs a query, and a sink that keeps its rows.
func (l *loader) queryComponents(e *entry, query, connection *yaml.Node) *yaml.Node {
	settings := connection
	if connection.Kind == yaml.ScalarNode {
		name, _ := l.text(e, connection)
		settings = lookup(lookup(l.root, "connections"), name)
	}
	kind := lookup(settings, "type")
	if kind == nil {
		l.fault(query, "a query needs a connection to a database, which is declared under connections or inline")
		return nil
	}
	name, _ := l.text(e, kind)
	return mappingOf(e.name,
		"query", typed(e.name, name+"_input", "query", query, "connection", connection),
		"rows", typed(e.name, KindQuery+" subjob", "from", scalarAt(e.name, "query")))
}

func typed(at *yaml.Node, name string, keysAndValues ...any) *yaml.Node {
	return mappingOf(at, append([]any{"type", scalarAt(at, name)}, keysAndValues...)...)
}

// mappingOf takes a key as a string and then its value as a node, any number of times.
func mappingOf(at *yaml.Node, keysAndValues ...any) *yaml.Node {
	mapping := mappingAt(at)
	for pair := range slices.Chunk(keysAndValues, 2) {
		set(mapping, scalarAt(at, fmt.Sprint(pair[0])), pair[1].(*yaml.Node))
	}
	return mapping
}

// withPlainItems returns a template in which the braces that a loop or a query has given are text.
func (l *loader) withPlainItems(node *yaml.Node) *yaml.Node {
	plain := *node
	for name, param := range l.options.Subjob.Bound {
		if strings.Contains(param.Text, "{") {
			text := strings.NewReplacer("{", "{{chr(123)}}", "$", "{{chr(36)}}").Replace(param.Text)
			plain.Value = strings.ReplaceAll(plain.Value, "${"+name+"}", text)
		}
	}
	return &plain
}
