// Package jobfile turns a YAML job file into a checked graph.
package jobfile

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
	_ "time/tzdata" // zones must not depend on the machine

	"github.com/apache/arrow/go/v15/arrow"
	"gopkg.in/yaml.v3"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/spill"
	"github.com/jobrun/jobrun/schema"
)

// Every batch visits every component, so time grows with the square of the inputs and outputs.
const maxComponents = 1000

// Options say how to read a job file.
type Options struct {
	Types  []components.Type
	Params map[string]string
	// ParamDirs has the folder at which a relative path in a parameter starts, if that is not the working folder.
	ParamDirs map[string]string
	Subjob    Selection
	// Start is the value of run_time().
	Start time.Time
	// Text, if not nil, is read in place of the file.
	Text []byte
	// Unfinished accepts ports that nothing reads.
	Unfinished bool
	Changes
}

// Graph is a job that has passed every check.
type Graph struct {
	Settings
	// Nodes has every component after those it reads from.
	Nodes []*Node
	// Sources has the inputs in reading order: as declared, but tables before the rows that look them up.
	Sources []*Node
	// Servers has the connections that some component uses. Connections has the other declared ones too.
	Servers, Connections []*Connection
	// Coordinator, if not nil, is the source whose broker holds the job's state and decides which copy reads.
	// For state_in it stands for that connection, and is not among Nodes.
	Coordinator *Node
	Secrets     *Secrets
	// Warnings tell of settings that do not do what they seem to.
	Warnings Faults
	// Text is the job file as it was read, and Values has its parameters.
	Text   []byte
	Values map[string]components.Param
	// Defaults has the text, as it is written, of each plain parameter that took its default.
	Defaults map[string]string
	Zone     *time.Location
	// Subjobs outlines a job that has them. Subjob is the one that was selected, and Nodes are then its own.
	Subjobs []Outline
	Subjob  *Subjob
}

// Connection is a named connection. One that is given inline has its component's name.
type Connection struct {
	Name       string
	Type       string
	Connection components.Connection
	Plan       *components.Plan
}

type loader struct {
	path, fullPath, workingDir string
	options                    Options
	root                       *yaml.Node
	files                      []file
	lines                      []string // of all files
	unread                     map[string]declaredParam
	reading                    []string // the parameters that are being read, each for the sake of the one before
	normalized                 map[*yaml.Node]*yaml.Node
	expanded                   int
	unsetParams                map[string]bool
	defaults                   map[string]string // of the parameters that took theirs, as written
	faults, warnings           Faults
	secrets                    Secrets

	job         *components.Job
	graph       *Graph
	connections map[string]*Connection
	nodes       map[string]*Node
}

// Load reads and checks a job file. Mistakes in it are returned together, as Faults.
func Load(path string, options Options) (*Graph, error) {
	l, root, err := begin(path, options)
	if err != nil {
		return nil, err
	}
	l.read(root)
	if len(l.faults) > 0 {
		return nil, l.sortedFaults()
	}
	l.graph.Warnings = l.placed(l.warnings)
	l.graph.Secrets, l.graph.Values = &l.secrets, l.job.Params
	l.graph.Defaults, l.graph.Zone = l.defaults, l.job.Zone
	return l.graph, nil
}

// Name returns a job's name, whatever else is wrong or missing in its file.
func Name(path string, params map[string]string) (string, error) {
	l, root, err := begin(path, Options{Params: params})
	if err != nil {
		return "", err
	}
	if node := lookup(root, "name"); node != nil && !isEmpty(node) {
		name, ok := l.text(&entry{}, node)
		if !ok {
			return "", l.sortedFaults()
		} else if name != "" {
			return name, nil
		}
	}
	return defaultName(l.fullPath), nil
}

// Decode reads another file in the manner of a job file, into a struct that is tagged like a component's.
func Decode(path string, into any) error {
	l, root, err := begin(path, Options{})
	if err != nil {
		return err
	}
	l.decodeStructs(&entry{name: root, settings: root}, root, root, reflect.ValueOf(into).Elem())
	if len(l.faults) > 0 {
		return l.sortedFaults()
	}
	return nil
}

// begin parses the file and reads its parameters.
func begin(path string, options Options) (*loader, *yaml.Node, error) {
	workingDir, err := os.Getwd()
	if err != nil && !filepath.IsAbs(path) {
		return nil, nil, err
	}
	workingDir = options.Surroundings.workingDir(workingDir)
	text := options.Text
	if text == nil {
		text, err = readAtMost(path, MaxBytes+1)
		if err != nil {
			return nil, nil, fmt.Errorf("cannot read the job file: %w", err)
		}
	}
	fullPath := filepath.Clean(absolute(workingDir, path))
	l := &loader{
		path: path, fullPath: fullPath, workingDir: workingDir, options: options,
		normalized: map[*yaml.Node]*yaml.Node{}, unsetParams: map[string]bool{}, defaults: map[string]string{},
		unread: map[string]declaredParam{}, files: []file{{path: path, dir: filepath.Dir(fullPath)}},
		job: &components.Job{
			Dir: filepath.Dir(fullPath), Start: options.Start, Offline: options.Offline || options.NoServers,
			Params: map[string]components.Param{}, Schemas: map[string]*arrow.Schema{},
		},
		graph: &Graph{Text: text}, connections: map[string]*Connection{}, nodes: map[string]*Node{},
	}
	root := l.parse(text)
	if root != nil && root.Kind == yaml.MappingNode {
		l.root = root
		l.include(root, []string{resolved(fullPath)})
		l.readParams(root)
		return l, root, nil
	}
	if root != nil {
		l.fault(root, "a job file is a mapping with the key components")
	}
	return nil, nil, l.sortedFaults()
}

func (l *loader) read(root *yaml.Node) {
	hasSubjobs := lookup(root, string(Main)) != nil || lookup(root, string(OnFailure)) != nil || lookup(root, string(Finally)) != nil
	if lookup(root, "components") == nil && !hasSubjobs && !slices.Contains([]string{".yaml", ".yml"}, strings.ToLower(filepath.Ext(l.path))) {
		l.faults = nil
		l.faultAt(fileStart, "this is not a job file, since it has no components; if it is data, `jobrun infer` writes a job that reads it")
		return
	}
	hasComponents := !hasSubjobs || l.selectSubjob(root)
	top := &entry{name: root, settings: root}
	l.decodeStructs(top, root, root, reflect.ValueOf(&l.graph.Settings).Elem())
	named := l.graph.Name != ""
	if !named {
		l.graph.Name = defaultName(l.fullPath)
	}
	if l.graph.Subjob != nil {
		l.graph.Name += "/" + l.options.Subjob.Name
	}
	l.job.Name, l.job.Memory = l.graph.Name, cmp.Or(int64(l.graph.Memory), spill.DefaultBytes)
	l.job.Budget = spill.NewBudget(int64(l.graph.Memory))
	l.job.UnboundedState = l.graph.UnboundedState
	l.readZone()
	for key, value := range pairs(l.section(root, "schemas")) {
		l.job.Schemas[key.Value] = l.schemaOf(&entry{}, value)
	}
	for key, value := range pairs(l.section(root, "connections")) {
		l.connections[key.Value] = l.readConnection(key, value)
		l.graph.Connections = append(l.graph.Connections, l.connections[key.Value])
	}
	if hasComponents {
		l.readComponents(top, named)
	}
}

func (l *loader) readComponents(top *entry, named bool) {
	root := top.settings
	var declared []*Node
	for key, value := range pairs(l.section(root, "components")) {
		if len(declared) == maxComponents {
			l.fault(key, "the job has more components than the limit of %d; split it, or use one glob for many files and one template for many outputs", maxComponents)
			return
		}
		l.nodes[key.Value] = l.readComponent(key, value)
		declared = append(declared, l.nodes[key.Value])
	}
	if len(declared) == 0 && len(l.faults) == 0 {
		l.fault(top.locate("components"), "a job needs components, with at least one input and one output, or subjobs")
	}
	l.checkFormerNames(declared)
	l.planGraph(append(declared, l.attach(root)...))
	l.planOrderKey()
	l.planCopies(top)
	for _, node := range l.graph.Nodes {
		if node.Connection != nil {
			l.graph.Servers = appendNew(l.graph.Servers, node.Connection)
			l.graph.Connections = appendNew(l.graph.Connections, node.Connection)
		}
		if node.Plan != nil && node.Plan.Fingerprint != "" && !named {
			l.fault(node.entry.name, "%s stores state between runs, so the job needs a name that stays when the file moves; add `name:` at the top", node.Name)
		}
	}
}

// checkFormerNames refuses a `was` that could stand for two components.
func (l *loader) checkFormerNames(nodes []*Node) {
	for i, node := range nodes {
		claims := func(other *Node) bool { return other.Was == node.Was }
		if node.Was != "" && (l.nodes[node.Was] != nil || slices.ContainsFunc(nodes[:i], claims)) {
			l.fault(node.entry.locate("was"), "%s: another component is or was called %q; rename one at a time, and run the job in between",
				node.Name, node.Was)
		}
	}
}

func resolved(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}

func defaultName(fullPath string) string {
	fullPath = resolved(fullPath)
	sum := sha256.Sum256([]byte(fullPath))
	return fmt.Sprintf("%s-%x", strings.TrimSuffix(filepath.Base(fullPath), filepath.Ext(fullPath)), sum[:4])
}

// section returns a top-level mapping of named entries, or nil.
func (l *loader) section(root *yaml.Node, key string) *yaml.Node {
	node := lookup(root, key)
	if node != nil && !isNull(node) && node.Kind != yaml.MappingNode {
		l.fault(node, "%s takes a mapping of names to entries", key)
	}
	return node
}

func (l *loader) schemaOf(e *entry, node *yaml.Node) *arrow.Schema {
	var found *arrow.Schema
	if node.Kind != yaml.ScalarNode {
		types := new(entry)
		node = l.expandAll(types, node)
		if !types.broken {
			found = schema.FromYAML(node, func(at *yaml.Node, err error) { l.fault(at, "%s", types.asWritten(err.Error())) })
		}
	} else {
		found = byName(l, e, node, "schema", l.job.Schemas)
	}
	e.broken = e.broken || found == nil
	return found
}

// byName returns the entry that a scalar names, or nil.
func byName[T any](l *loader, e *entry, node *yaml.Node, kind string, entries map[string]*T) *T {
	name, ok := l.text(e, node)
	found, declared := entries[name]
	if ok && !declared {
		l.settingFault(e, node, "%v", schema.Unknown(kind, node.Value, slices.Sorted(maps.Keys(entries))))
	}
	return found
}

// create makes the settings struct that an entry's type names, or returns nil.
func (l *loader) create(e *entry, wantConnection bool) (components.Component, string) {
	kind := map[bool]string{true: "connection", false: "component"}[wantConnection]
	if l.reportTodo(e) {
		return nil, ""
	}
	node := lookup(e.settings, "type")
	if node == nil {
		l.settingFault(e, e.name, "%s %q needs a type, as in {type: ...}", kind, e.name.Value)
		return nil, ""
	}
	name, ok := l.text(e, node)
	var valid []string
	for _, t := range slices.Backward(l.options.Types) { // a program's own type replaces a built-in one
		component := t.New()
		if _, isConnection := component.(components.Connection); isConnection != wantConnection {
			continue
		}
		if t.Name == name || slices.Contains(t.Aliases, name) {
			return component, t.Name
		}
		valid = append(valid, t.Name)
	}
	if ok {
		slices.Sort(valid)
		unknown := schema.Unknown(kind+" type", node.Value, valid).Error()
		if !strings.Contains(unknown, ";") {
			unknown += "; `jobrun components` lists them"
		}
		l.settingFault(e, node, "%s", cmp.Or(talendAdvice(node), unknown))
	}
	return nil, ""
}

func (l *loader) newPlan(e *entry, component components.Component) *components.Plan {
	return &components.Plan{Name: e.name.Value, Component: component, Job: l.job, Input: schema.Of(), Given: e.given}
}

func (l *loader) readConnection(name, settings *yaml.Node) *Connection {
	e := &entry{name: name, settings: settings}
	component, typeName := l.create(e, true)
	if component == nil {
		return nil
	}
	earlierFaults := len(l.faults)
	l.decodeStructs(e, name, settings, reflect.ValueOf(new(Typed)).Elem(), reflect.ValueOf(component).Elem())
	c := &Connection{Name: name.Value, Type: typeName, Connection: component.(components.Connection), Plan: l.newPlan(e, component)}
	c.Connection.Settings().Rereader = e.reread
	if !e.broken {
		component.Plan(c.Plan)
		l.planFaults(e, c.Plan)
		l.checkPool(e, c.Connection.Settings().Pool)
	}
	if l.options.Offline {
		l.faults = l.faults[:earlierFaults]
	}
	return c
}

func (l *loader) connectionOf(e *entry, node *yaml.Node, want reflect.Type) *Connection {
	var c *Connection
	if node.Kind == yaml.MappingNode {
		c = l.readConnection(e.name, node)
	} else {
		c = byName(l, e, node, "connection", l.connections)
	}
	if c != nil && !reflect.TypeOf(c.Connection).AssignableTo(want) {
		wanted := "another"
		for _, t := range l.options.Types {
			if reflect.TypeOf(t.New()) == want {
				wanted = t.Name
			}
		}
		l.fault(node, "connection %q has type %s, but %s needs one of type %s", c.Name, c.Type, e.name.Value, wanted)
		c = nil
	}
	e.broken = e.broken || c == nil
	return c
}

var componentName = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^[^.\x00-\x1f]{1,100}$`)
})

func (l *loader) readComponent(name, settings *yaml.Node) *Node {
	e := &entry{name: name, settings: settings}
	node := &Node{Name: name.Value, entry: e}
	if !componentName().MatchString(name.Value) {
		l.fault(name, "a component's name has 1 to 100 characters and no dot, which separates it from a port")
	}
	node.Component, node.Type = l.create(e, false)
	if node.Component == nil {
		if from := lookup(settings, "from"); from != nil {
			l.addLinks(e, from, "from", Rows, new(components.Link)) // or its input would be reported as unread
		}
		return node
	}
	var common Common
	targets := []reflect.Value{reflect.ValueOf(new(Typed)).Elem(), reflect.ValueOf(&common).Elem()}
	node.Role = RoleOf(node.Component)
	if node.Role == "" {
		l.settingFault(e, name, "type %s lacks the methods of a source, transform, step or sink; a source needs Delivers too", node.Type)
	} else if _, isQuery := node.Component.(Querier); node.Role != Source && !isQuery {
		targets = append(targets, reflect.ValueOf(new(Linked)).Elem())
	}
	own := reflect.ValueOf(node.Component).Elem()
	for _, field := range Fields(own.Type()) {
		l.gatherOutliers(e, field)
	}
	l.decodeStructs(e, name, e.settings, append(targets, own)...)
	if specializer, ok := node.Component.(Specializer); ok {
		node.Component = specializer.Specialize()
		node.Role = RoleOf(node.Component)
	}
	node.LogLevel, node.Was, node.Connection, node.Written = common.LogLevel, common.Was, e.connection, flatten(without(settings, "was"))
	return node
}
