package talend

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jobrun/jobrun/cli/talend/java"
)

// graph is the components of one subjob.
type graph struct {
	*job
	components object
	taken      names
	flows      map[*link]flow
	// ports lists those whose rows would vanish, and read has the ones that some component reads.
	ports []string
	read  map[string]bool
	// tolerant lists the reject ports of the components whose bad rows Talend passed over.
	tolerant []string
	// rejects names the output that keeps those rows.
	rejects string
	// counted has the names of the sequences that number rows here.
	counted map[string]bool
	// sources and sinks are the components that read and write rows.
	sources, sinks []*node
}

// flow is the rows on one of Talend's links.
type flow struct {
	from    []string
	columns []column
	// isRejects says that the rows are jobrun's rejects, which lack the columns that Talend's have.
	isRejects bool
}

// step is a component that is being translated.
type step struct {
	*graph
	*node
	name string
	// in is the main input, and row is Java's name for it.
	in  flow
	row string
}

func (j *job) newGraph() *graph {
	return &graph{job: j, components: newObject(), taken: names{}, flows: map[*link]flow{}, read: map[string]bool{},
		counted: map[string]bool{}}
}

func (j *job) graphStep(group []*node, at place) string {
	g, notes := j.newGraph(), j.notes
	j.notes = nil
	for _, n := range group {
		g.translate(n)
	}
	last := group[len(group)-1]
	if at := slices.IndexFunc(g.sinks, func(n *node) bool { return n.Kind != "tLogRow" }); at >= 0 {
		last = g.sinks[at]
	}
	name := cmp.Or(j.title(group), j.nameOf(last))
	g.finish(name)
	j.notes = notes
	name = j.addStep(at, name, newObject("components", g.components))
	if len(g.sources) == 1 && g.countOf("_input", "generate") == 1 {
		j.offerCount(g.sources[0].id+"_NB_LINE", "int("+identifier(name)+".rows_read)", java.Int)
	}
	if len(g.sinks) == 1 && g.countOf("_output") == 1 {
		keys := []string{"_NB_LINE"}
		if g.sinks[0].get("DATA_ACTION") == "INSERT" {
			keys = append(keys, "_NB_LINE_INSERTED")
		}
		for _, key := range keys {
			j.offerCount(g.sinks[0].id+key, "int("+identifier(name)+".rows_written)", java.Int)
		}
	}
	return name
}

// countOf counts the components whose types have some endings, but not those that take rejects.
func (g *graph) countOf(endings ...string) (count int) {
	for pair := range slices.Chunk(g.components.Content, 2) {
		settings := object{pair[1]}
		takesRejects := pair[0].Value == g.rejects
		if !takesRejects && settings.has("type") &&
			slices.ContainsFunc(endings,
				func(ending string) bool { return strings.HasSuffix(settings.get("type").Value, ending) }) {
			count++
		}
	}
	return count
}

// finish reads the ports that Talend left open.
func (g *graph) finish(subjob string) {
	for _, port := range g.ports {
		if !g.read[port] {
			g.add(strings.ReplaceAll(port, ".", "_")+"_unused", "discard", flow{from: []string{port}})
		}
	}
	if tolerated := slices.DeleteFunc(g.tolerant, func(port string) bool { return g.read[port] }); len(tolerated) > 0 {
		g.note("Talend went on after a bad row, and only printed the reason. Here such rows are kept.")
		g.rejects = g.add("rejects", "file_output", flow{from: tolerated}, "path", g.up+"rejects/"+g.name+"."+subjob+".jsonl",
			"if_exists", "append")
	}
}

// add writes a component and returns its name.
func (g *graph) add(wanted, kind string, in flow, pairs ...any) string {
	name := g.taken.claim(wanted)
	settings := newObject("type", kind, "from", oneOrList(in.from))
	settings.set(pairs...)
	g.components.set(name, settings)
	g.attachNotes(g.components, name)
	for _, port := range in.from {
		g.read[port] = true
	}
	if kind != "discard" && kind != "route" && !strings.HasSuffix(kind, "_output") {
		g.ports = append(g.ports, name)
	}
	return name
}

// then adds a transform and returns its rows, which have the same columns until the caller says otherwise.
func (g *graph) then(in flow, wanted, kind string, pairs ...any) flow {
	in.from = []string{g.add(wanted, kind, in, pairs...)}
	return in
}

func (f flow) port(name string) flow {
	f.from = []string{f.from[0] + "." + name}
	return f
}

func (f flow) with(columns []column) flow {
	f.columns = columns
	return f
}

// split returns the rows for which a condition is true, and the others.
func (g *graph) split(in flow, wanted, port, condition string) (passed, others flow) {
	routed := g.then(in, wanted, "route", "routes", newObject(port, condition))
	passed, others = routed.port(port), routed.port("else")
	g.ports = append(g.ports, passed.from[0], others.from[0])
	return passed, others
}

// translate adds the components for one of Talend's, or else marks it.
func (g *graph) translate(n *node) {
	s := &step{graph: g, node: n, name: g.nameOf(n)}
	if at := slices.IndexFunc(n.inputs, func(l *link) bool { return !l.isLookup() }); at >= 0 {
		s.in, s.row = g.flows[n.inputs[at]], n.inputs[at].Label
	}
	before, components := *g, len(g.components.Content)
	before.taken, before.read = maps.Clone(g.taken), maps.Clone(g.read)
	advice := attempt(func() {
		switch kind := kindOf(n); {
		case flowFor(kind) == nil:
			refuse("%s", adviceFor(n))
		case needsInput(kind) && s.row == "":
			refuse("it has no main input; delete it, or give it one")
		default:
			g.note(scrubProse(g.scrub(n.get("COMMENT"))))
			flowFor(kind)(s)
		}
		for _, l := range n.outputs {
			if _, given := g.flows[l]; !given {
				refuse("its output %s, of the kind %s, has no counterpart here", l.Label, l.Connector)
			}
		}
	})
	if advice == "" && len(g.components.Content) > components {
		g.noteUnasked(n, g.components, g.components.Content[components].Value)
	}
	if advice == "" {
		return
	}
	*g, g.components.Content, g.notes = before, g.components.Content[:components], nil
	g.forget(n)
	var from []string
	for _, l := range n.inputs {
		from = append(from, g.flows[l].from...)
	}
	entry, name := g.marked(n, advice), g.taken.claim(s.name)
	entry.Content = slices.Insert(entry.Content, 2, newObject("from", oneOrList(from)).Content...)
	g.components.set(name, entry)
	for _, port := range from {
		g.read[port] = true
	}
	for _, l := range n.outputs {
		g.flows[l] = flow{from: []string{name}, columns: l.columns()}
	}
}

// give passes rows to the outputs with some connectors.
func (s *step) give(out flow, connectors ...string) {
	for _, l := range s.linked(connectors...) {
		s.flows[l] = out
	}
}

// tolerate gives some components' rejects to Talend's link for them. Without one they are kept, unless Talend stopped at the
// first.
func (s *step) tolerate(dies bool, components ...string) {
	rejects := flow{isRejects: true}
	for _, name := range slices.Compact(components) {
		rejects.from = append(rejects.from, name+".reject")
	}
	if !dies {
		s.tolerant = append(s.tolerant, rejects.from...)
	}
	if len(s.linked("REJECT")) == 0 {
		return
	}
	s.note("In place of the row's columns and errorCode, a reject has the row as it came in, under data.")
	out := s.then(rejects, s.name+"_rejects", "map",
		"columns", newObject("data", "data", "origin", "origin", "errorMessage", "reason"))
	for _, name := range []string{"data", "origin", "errorMessage"} {
		out.columns = append(out.columns, column{Name: name, Type: "id_String", Nullable: true})
	}
	s.give(out, "REJECT")
}

// rowNames returns Java's names for the main input: that of its link, and those of earlier links that carry the same row.
func (s *step) rowNames() (all []string) {
	passOn := []string{"tFilterRow", "tFilterColumns", "tUniqRow", "tSampleRow", "tReplicate", "tLogRow", "tFlowMeter"}
	for n := s.node; n == s.node || slices.Contains(passOn, n.Kind); {
		at := slices.IndexFunc(n.inputs, func(l *link) bool { return !l.isLookup() })
		if at < 0 {
			break
		}
		all, n = append(all, n.inputs[at].Label), n.inputs[at].from
	}
	return all
}

// scopeOf is for Java that reads the columns of a flow under some names, such as row1.
func (g *graph) scopeOf(in flow, rows ...string) java.Scope {
	return java.Scope{Note: g.note, Routine: g.routine, Name: func(name string) (java.Value, error) {
		if row, own, _ := strings.Cut(name, "."); slices.Contains(rows, row) && own != "" {
			return in.value(own)
		}
		return g.resolve(name)
	}}
}

func (f flow) value(name string) (java.Value, error) {
	c, found := findColumn(f.columns, name)
	switch {
	case found:
		return c.value(name), nil
	case f.isRejects:
		return java.Value{}, fmt.Errorf("a reject has no column %s; its row is under data, from which parse can take it", name)
	}
	return java.Value{}, fmt.Errorf("the input has no column %s", name)
}

// expression translates Java for one entry of a mapping. If it cannot, the entry gets a todo, with the Java above it.
func (s *step) expression(into object, key, source string, translate func() (java.Value, error)) java.Value {
	notes := s.notes
	s.notes = nil
	var v java.Value
	if advice := attempt(func() { v = must(translate()) }); advice != "" {
		v = java.Value{SQL: "todo(" + java.Quote(s.todo(s.id, advice)) + ")", Nullable: true, Changes: java.EachRow}
		s.notes = []string{"Talend: " + s.scrub(strings.TrimSpace(source))}
	} else if isSecretName(key) && v.Type == java.String && v.Changes == java.Never && v.SQL != "''" && !v.Nullable {
		secret := s.paramNames.claim(paramName(key) + "_secret")
		s.computed.set(secret, quoted(fromEnvironment(key)))
		v = parameter(secret, java.String, false)
		s.note("Talend had a constant here, which is not copied since it may be a secret.")
	}
	into.set(key, v.SQL)
	s.attachNotes(into, key)
	s.notes = notes
	return v
}

// condition translates Java for a filter.
func (s *step) condition(scope java.Scope, source string) string {
	holder := newObject()
	v := s.expression(holder, "where", source, func() (java.Value, error) { return scope.Assign(source, java.Boolean, false) })
	s.note(strings.ReplaceAll("\n"+holder.Content[0].HeadComment, "\n# ", "\n"))
	return v.SQL
}

// project returns the rows with some columns, for which a function gives the values. It adds no map that would change nothing.
func (s *step) project(in flow, wanted string, columns []column, valueOf func(into object, c column) java.Value) flow {
	values, out := newObject(), slices.Clone(columns)
	for i, c := range columns {
		out[i].neverNull = !valueOf(values, c).Nullable
	}
	return s.mapTo(in, wanted, values, out)
}

// mapTo writes the shortest map that gives some columns.
func (g *graph) mapTo(in flow, wanted string, values object, out []column) flow {
	if len(out) == 0 {
		refuse("its output has no columns")
	} else if len(values.Content) != 2*len(out) {
		refuse("two of its columns have one name; give each its own")
	}
	changed, inOrder := newObject(), len(out) >= len(in.columns)
	for i, c := range out {
		inOrder = inOrder && (i >= len(in.columns) || in.columns[i].Name == c.Name)
		if entry := values.Content[2*i : 2*i+2]; entry[1].Value != identifier(c.Name) || entry[0].HeadComment != "" ||
			i >= len(in.columns) {
			changed.Content = append(changed.Content, entry...)
		}
	}
	switch {
	case inOrder && len(changed.Content) == 0:
		return in.with(out)
	case inOrder && len(changed.Content) < len(values.Content):
		return g.then(in, wanted, "map", "add", changed).with(out)
	}
	return g.then(in, wanted, "map", "columns", values.asList()).with(out)
}

// adapt returns the rows with the component's own columns, each taken by its name and passed through a function.
func (s *step) adapt(in flow, suffix string, columns []column, change func(c column, v java.Value) java.Value) flow {
	return s.project(in, s.name+suffix, columns, func(into object, c column) java.Value {
		return s.expression(into, c.Name, c.Name, func() (java.Value, error) { return change(c, must(in.value(c.Name))), nil })
	})
}

func unchanged(_ column, v java.Value) java.Value { return v }

// limit keeps the first rows, if the component says so.
func (s *step) limit(in flow) flow {
	if limit := s.get("LIMIT"); java.IsBlank(limit) || limit == "-1" {
		return in
	}
	s.note("Talend read only so many rows.")
	numbered := s.then(in, s.name+"_numbered", "map", "add", newObject("row_number_", "row_number()"))
	first := s.then(numbered, s.name+"_first", "filter", "where", "row_number_ <= "+s.evaluate(s.get("LIMIT")).SQL)
	return s.then(first, s.name+"_limited", "map", "drop", "row_number_")
}
