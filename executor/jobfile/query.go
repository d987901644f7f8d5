package jobfile

import (
	"cmp"
	"errors"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/apache/arrow/go/v15/arrow"
	"gopkg.in/yaml.v3"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/expr"
	"github.com/jobrun/jobrun/internal/sql"
)

// Querier is a component that does no work itself. The loader puts the steps of its query in its place,
// the last of them under its name, and hands its other settings to the steps that take them.
type Querier interface {
	// QueryKey returns the key of the setting that has the query.
	QueryKey() string
}

// Sizer is a source that can tell cheaply about how many rows it has, by which a query orders its joins.
type Sizer interface {
	// EstimateRows is called after Plan. It returns 0 if it cannot tell.
	EstimateRows() int64
}

// query is what the loader knows of a Querier.
type query struct {
	*sql.Query
	text *yaml.Node
	// steps are those before the last, and rejecting those of them all whose rejects are the query's.
	steps, rejecting []*Node
}

// Declared returns the name of the component in the job file that the node is, or is a step of.
func (n *Node) Declared() string { return cmp.Or(n.StepOf, n.Name) }

// readQuery parses a Querier's text, and links it to its tables so that those are planned first.
func (l *loader) readQuery(node *Node) {
	querier, ok := node.Component.(Querier)
	if !ok {
		return
	}
	e := node.entry
	node.query = &query{text: lookup(e.settings, querier.QueryKey())}
	if node.query.text == nil || node.query.text.Kind != yaml.ScalarNode || strings.Contains(node.query.text.Value, "${") &&
		e.broken {
		e.broken = true
		return
	}
	var err error
	node.query.Query, err = sql.Parse(node.query.text.Value)
	if err != nil {
		l.queryFault(node, err)
		return
	}
	for _, table := range node.query.Tables {
		edge := Edge{Key: table.Name, Link: new(components.Link), at: l.inText(node.query.text, table.At)}
		e.links = append(e.links, link{edge, l.spelling(table.Name)})
	}
}

// spelling returns a port's name with the letter case that its component has, if that is not in doubt.
func (l *loader) spelling(port string) string {
	name, _, _ := strings.Cut(port, ".")
	var similar []string
	for other := range l.nodes {
		if strings.EqualFold(other, name) {
			similar = append(similar, other)
		}
	}
	if len(similar) != 1 {
		return port
	}
	return similar[0] + port[len(name):]
}

func (l *loader) queryFault(node *Node, err error) {
	at := node.query.text
	if inner := new(expr.Error); errors.As(err, &inner) {
		at = l.inText(at, inner.Offset)
	}
	l.settingFault(node.entry, at, "%s: %v", node.Name, err)
}

// inText returns the place in the file of an offset in a scalar's value. YAML changes white space and
// escapes, but leaves all else in order, so it follows the value's other characters through the file.
func (l *loader) inText(scalar *yaml.Node, offset int) *yaml.Node {
	wanted := []rune(strings.Join(strings.Fields(scalar.Value[:offset]), ""))
	if next := []rune(strings.TrimLeftFunc(scalar.Value[offset:], unicode.IsSpace)); len(next) > 0 {
		wanted = append(wanted, next[0])
	}
	start := textStart(scalar)
	if scalar.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0 {
		start = components.Position{Line: scalar.Line + 1, Column: 1}
	}
	for line := start.Line; line <= len(l.lines) && len(wanted) > 0; line++ {
		text := []rune(l.line(line))
		for i := start.Column - 1; i < len(text); i++ {
			column := i + 1
			if scalar.Style&yaml.DoubleQuotedStyle != 0 && text[i] == '\\' && i+1 < len(text) {
				i++
				if unicode.IsLetter(text[i]) {
					continue
				}
			}
			if text[i] != wanted[0] {
				continue
			}
			wanted = wanted[1:]
			if len(wanted) == 0 {
				return &yaml.Node{Kind: yaml.ScalarNode, Line: line, Column: column}
			}
		}
		start.Column = 1
	}
	return scalarAt(scalar, "")
}

// queryWith returns the Querier that would have a step of this name, or nil.
func (l *loader) queryWith(step string) *Node {
	if i := strings.LastIndex(step, sql.Separator); i >= 0 && l.nodes[step[:i]] != nil && l.nodes[step[:i]].query != nil {
		return l.nodes[step[:i]]
	}
	return nil
}

// linkToSteps moves a node's links from queries to the steps that have those rows.
func (l *loader) linkToSteps(node *Node) {
	var inputs []*Edge
	for _, edge := range node.Inputs {
		steps := l.stepsFor(edge)
		if len(steps) == 0 {
			inputs = append(inputs, edge)
			continue
		}
		edge.detach()
		for _, step := range steps {
			moved := new(*edge)
			moved.From = step
			inputs, step.Outputs = append(inputs, moved), append(step.Outputs, moved)
		}
	}
	node.Inputs = inputs
}

// stepsFor returns the steps whose rows a link asks for, if it leads to a query. A query's rejects are those of all its steps.
func (l *loader) stepsFor(edge *Edge) []*Node {
	q, found := edge.From.query, []*Node(nil)
	switch {
	case q == nil || edge.From.Plan == nil:
	case edge.step != "":
		found = slices.DeleteFunc(slices.Clone(q.steps), func(step *Node) bool { return step.Name != edge.step })
		if len(found) == 0 {
			l.settingFault(edge.To.entry, edge.at, "%s has no step %q; `jobrun graph` shows its steps", edge.From.Name, edge.step)
		}
	case edge.Port == components.RejectPort:
		found = q.rejecting
	case edge.Port != components.MainPort:
		found = slices.DeleteFunc(slices.Clone(q.steps), func(step *Node) bool {
			return step.Plan == nil || !slices.ContainsFunc(step.Plan.Ports, func(port components.Port) bool {
				return port.Name == edge.Port && port.Unread == components.UnreadIsReject
			})
		})
		if len(found) > 1 {
			l.settingFault(edge.To.entry, edge.at, "several steps of %s have such a port; read %s.%s, %s.%[3]s and so on",
				edge.From.Name, found[0].Name, edge.Port, found[1].Name)
		}
	}
	return found
}

func (e *Edge) detach() {
	e.From.Outputs = slices.DeleteFunc(e.From.Outputs, func(other *Edge) bool { return other == e })
}

// expandQuery plans the steps of a query, and makes the node the last of them, which is left to plan.
func (l *loader) expandQuery(node *Node) {
	for _, edge := range node.Inputs {
		l.connect(edge)
	}
	if node.entry.broken || len(node.Inputs) < len(node.query.Tables) {
		node.entry.broken = true
		return
	}
	steps, err := node.query.Plan(l.queryJob(node))
	if err != nil {
		l.queryFault(node, err)
		return
	}
	for _, edge := range node.Inputs {
		edge.detach()
	}
	q := node.query
	for i, step := range steps {
		at := l.inText(q.text, step.At)
		part := l.readStep(step, at)
		part.LogLevel, part.Summary = node.LogLevel, step.Summary()
		if i == len(steps)-1 {
			part.entry.name = node.entry.name
			node.Component, node.Role, node.Written, node.entry, node.Inputs = part.Component, part.Role, part.Written, part.entry, nil
			part = node
		} else {
			l.addStep(node, part)
		}
		l.resolveLinks(part)
		l.linkToSteps(part)
		if part != node {
			l.visit(part, nil)
			l.plan(part)
		}
		if step.Rejects {
			q.rejecting = append(q.rejecting, part)
		}
	}
}

func (l *loader) addStep(node, step *Node) {
	if other := l.nodes[step.Name]; other != nil {
		l.fault(other.entry.name, "%s has a step of this name; give this component another", node.Name)
	}
	l.nodes[step.Name], step.StepOf = step, node.Name
	if node.Was != "" {
		step.Was = node.Was + strings.TrimPrefix(step.Name, node.Name)
	}
	node.query.steps = append(node.query.steps, step)
}

func (l *loader) readStep(step sql.Step, at *yaml.Node) *Node {
	settings := append(sql.Settings{{Key: "type", Value: step.Type}}, step.Settings...)
	node := l.readComponent(scalarAt(at, "step"), settingAt(at, settings))
	node.Name, node.entry.name.Value, node.entry.planned = step.Name, step.Name, true
	return node
}

// settingAt writes a step's setting as YAML, all of it at one place in the file.
func settingAt(at *yaml.Node, value any) *yaml.Node {
	node := mappingAt(at)
	switch value := value.(type) {
	case string:
		return scalarAt(at, value)
	case []string:
		node.Kind = yaml.SequenceNode
		for _, item := range value {
			node.Content = append(node.Content, scalarAt(at, item))
		}
	case sql.Settings:
		for _, setting := range value {
			node.Content = append(node.Content, scalarAt(at, setting.Key), settingAt(at, setting.Value))
		}
	}
	return node
}

func (l *loader) queryJob(node *Node) sql.Job {
	e := node.entry
	job := sql.Job{
		Name: node.Name, Inputs: map[string]sql.Input{}, Settings: map[string]string{},
		Scope: l.newPlan(e, node.Component).Scope(nil), Try: l.tryStep, UnboundedState: l.job.UnboundedState,
	}
	for _, field := range Fields(reflect.TypeOf(node.Component).Elem()) {
		if value := lookup(e.settings, field.Key); value != nil && value != node.query.text && !l.leftOut(value, field.Type) {
			job.Settings[field.Key], _ = l.text(e, value)
		}
	}
	for _, edge := range node.Inputs {
		input := job.Inputs[edge.Key]
		input.Link, input.Schema = l.spelling(edge.Key), edge.Link.Schema
		for _, source := range edge.From.Sources {
			// A trial puts other sources in the place of the job's, and must get the plan that a run would have.
			delivers := source.Delivers
			if written, ok := source.replaced.(components.Source); ok {
				delivers = written.Delivers()
			}
			input.Stream = input.Stream || delivers.Stream()
			input.Endless = input.Endless || delivers.Endless()
			input.Consumes = input.Consumes || delivers.Consumes()
			if len(node.query.Tables) > 1 && !delivers.Consumes() {
				input.Rows += float64(l.estimateRows(source))
			}
		}
		job.Inputs[edge.Key] = input
	}
	return job
}

// estimateRows goes through the surroundings, since all the processes that share a run must arrive at one plan.
func (l *loader) estimateRows(source *Node) int64 {
	sizer, ok := cmp.Or(source.replaced, source.Component).(Sizer)
	if !ok {
		return 0
	}
	text, _ := l.options.Surroundings.noted("rows:"+l.graph.Name+"/"+source.Name, func(string) (string, error) {
		return strconv.FormatInt(sizer.EstimateRows(), 10), nil
	})
	rows, _ := strconv.ParseInt(text, 10, 64)
	return rows
}

// tryStep plans a step outside the graph, and returns its columns or its first fault.
func (l *loader) tryStep(step sql.Step, input *arrow.Schema) (*arrow.Schema, error) {
	earlier := len(l.faults)
	step.Name, step.Settings = "trial", append(step.Settings, sql.Setting{Key: "from", Value: "input"})
	node := l.readStep(step, l.root)
	if faults := l.faults[earlier:]; node.entry.broken {
		l.faults = l.faults[:earlier]
		return nil, errors.New(append(faults, Fault{Message: "a parameter has no value"})[0].Message)
	}
	p := l.newPlan(node.entry, node.Component)
	p.Input = input
	node.Component.Plan(p)
	if p.Failed() {
		return nil, p.Faults[0].Err
	}
	node.Plan = p
	port, _ := node.Port(components.MainPort)
	return port.Schema, nil
}
