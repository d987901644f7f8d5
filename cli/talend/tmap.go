package talend

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jobrun/jobrun/cli/talend/java"
)

// mapper is a tMap that is being translated: a filter, a lookup for each further input, a map for the variables, and
// for each output a filter and a map.
type mapper struct {
	*step
	// columnNames are those of the rows within, and tables has the inputs by Java's name for them.
	columnNames names
	tables      map[string]*lookupTable
	// uses counts how often the Java of the tMap names each column of an input.
	uses map[string]int
	// strict says that rows for which Java threw an exception went on to an output of their own.
	strict bool
}

type lookupTable struct {
	flow
	// renamed has the name that each column that is used has beside the main row's.
	renamed map[string]string
	// optional says that a row may have no match, and keyless that all get the same.
	optional, keyless bool
}

// branch is the rows that have passed some of the lookups.
type branch struct {
	flow
	matched   map[string]bool
	variables map[string]java.Value
}

func (s *step) mapper() {
	if len(s.Mapper.Inputs) == 0 {
		refuse("its expressions are stored in a form that the import does not read; open and save the job in Talend 5 or later")
	}
	m := &mapper{step: s, columnNames: names{}, tables: map[string]*lookupTable{}, uses: map[string]int{},
		strict: s.off("DIE_ON_ERROR")}
	outputs := slices.DeleteFunc(slices.Clone(s.Mapper.Outputs), func(t mapperTable) bool { return m.linkOf(t) == nil })
	m.countUses(outputs)
	for _, c := range s.in.columns {
		m.columnNames.claim(c.Name)
	}
	first := len(s.components.Content)
	main := &branch{flow: s.in, matched: map[string]bool{}}
	var unmatched []*branch
	for _, table := range s.Mapper.Inputs {
		at := slices.IndexFunc(s.inputs, func(l *link) bool { return l.Label == table.Name })
		switch {
		case at < 0:
		case table.Name != s.row:
			keepsRejects := slices.ContainsFunc(outputs, func(t mapperTable) bool { return t.RejectInnerJoin })
			unmatched = append(unmatched, m.lookup(main, table, s.inputs[at], keepsRejects)...)
		case table.filter() != "":
			main.flow = s.then(main.flow, s.name+"_"+table.Name, "filter",
				"where", s.condition(m.scope(main, false), table.filter()))
		}
	}
	m.addVariables(main, outputs, len(unmatched) > 0 ||
		slices.ContainsFunc(s.Mapper.Inputs, func(t mapperTable) bool { return t.Inner }))
	for _, table := range outputs {
		if !table.ErrorReject {
			m.output(table, outputs, main, unmatched)
		}
	}
	if m.strict {
		m.catchErrors(outputs, first)
	}
}

func (m *mapper) linkOf(table mapperTable) *link {
	at := slices.IndexFunc(m.outputs, func(l *link) bool { return l.Label == cmp.Or(table.JoinedTo, table.Name) })
	if at < 0 {
		return nil
	}
	return m.outputs[at]
}

func (m *mapper) countUses(outputs []mapperTable) {
	for _, table := range slices.Concat(m.Mapper.Inputs, m.Mapper.Variables, outputs) {
		sources := []string{table.filter()}
		for _, entry := range table.Entries {
			sources = append(sources, entry.Expression)
		}
		for _, match := range pattern(`([\pL\d_]+)\s*\.\s*([\pL\d_]+)`).FindAllStringSubmatch(strings.Join(sources, "\n"), -1) {
			m.uses[match[1]+"."+match[2]]++
		}
	}
}

// scope is for Java about a branch's rows. With counts, it may number them.
func (m *mapper) scope(b *branch, counts bool) java.Scope {
	scope := m.scopeOf(m.in, m.rowNames()...)
	ofMainRow := scope.Name
	scope.Strict = m.strict
	scope.Name = func(name string) (java.Value, error) {
		row, own, _ := strings.Cut(name, ".")
		if v, ok := b.variables[name]; ok {
			return v, nil
		} else if row == "Var" && own != "" {
			return v, fmt.Errorf("%s is read before it is set, and so has the value of the row before; use lag in an analytic",
				name)
		}
		if table := m.tables[row]; table != nil && own != "" {
			return table.value(own, b.matched[row])
		}
		return ofMainRow(name)
	}
	if counts {
		scope.Sequence = func(name string, start, step java.Value) (java.Value, error) {
			return m.sequence(&b.flow, name, start, step)
		}
	}
	return scope
}

// value returns a column of a lookup. Without a match, Talend has a row of nulls, in which a primitive is zero.
func (t *lookupTable) value(name string, matched bool) (java.Value, error) {
	if _, err := t.flow.value(name); err != nil {
		return java.Value{}, err
	}
	c, _ := findColumn(t.columns, name)
	zero := java.Zero(c.javaType(), c.Nullable)
	if !matched {
		return zero, nil
	}
	v := c.value(t.renamed[name])
	if t.optional && c.isPrimitive() {
		v.SQL = "coalesce(" + v.SQL + ", " + zero.SQL + ")"
	}
	v.Nullable = v.Nullable || t.optional && !c.isPrimitive()
	if t.keyless {
		v.Changes = java.EachRun // such a table is mostly one row, with a highest id or the like
	}
	return v, nil
}

// lookup takes the main branch through a table, and returns the rows that an inner join turns away, if those are needed.
func (m *mapper) lookup(main *branch, table mapperTable, l *link, keepsRejects bool) (unmatched []*branch) {
	with := m.flows[l]
	if len(table.Globals) > 0 {
		refuse("the lookup %s runs its query for each row; read the whole table once, and give the values that it gets from "+
			"globalMap as keys", table.Name)
	}
	t := &lookupTable{flow: with, renamed: map[string]string{}, optional: !table.Inner}
	keys, nullSafe := m.keys(main, table, with)
	t.keyless = len(keys.Content) == 0
	added, before := newObject(), *main
	before.matched = maps.Clone(main.matched)
	main.columns = slices.Clone(main.columns)
	for _, c := range with.columns {
		if m.uses[table.Name+"."+c.Name] > 0 {
			t.renamed[c.Name] = m.columnNames.claim(c.Name, table.Name+"_"+c.Name)
			added.set(t.renamed[c.Name], identifier(c.Name))
			c.Name = t.renamed[c.Name]
			main.columns = append(main.columns, c)
		}
	}
	match := cmp.Or(map[string]string{"FIRST_MATCH": "first", "ALL_MATCHES": "all", "ALL_ROWS": "all"}[table.Match], "last")
	if t.keyless {
		match = "all"
	}
	settings := []any{"with", oneOrList(with.from), "keys", keys.asList(), "null_safe", nullSafe, "match", match,
		"columns", added.asList()}
	if t.keyless {
		settings = append(settings[:2], settings[4:]...)
	}
	settings = append(settings, "reload", m.reloadFor(l))
	if table.Inner {
		settings = append(settings, "how", "inner", "unmatched", map[bool]string{false: "drop"}[keepsRejects])
	}
	for _, port := range with.from {
		m.read[port] = true
	}
	main.flow = m.then(main.flow, m.name+"_"+table.Name, "lookup", settings...)
	m.tables[table.Name], main.matched[table.Name] = t, true
	if table.Inner && keepsRejects {
		before.flow = main.port("unmatched").with(before.columns)
		unmatched = append(unmatched, &before)
	}
	if table.filter() == "" {
		return unmatched
	}
	// Talend tests the row that it has matched, and looks for no other if that fails.
	condition, name := m.condition(m.scope(main, false), table.filter()), m.name+"_"+table.Name+"_filtered"
	switch {
	case table.Inner && keepsRejects:
		failed := before
		main.flow, failed.flow = m.split(main.flow, name, "passed", condition)
		unmatched = append(unmatched, &failed)
	case table.Inner || t.keyless:
		main.flow = m.then(main.flow, name, "filter", "where", condition)
	case len(added.Content) > 0:
		cleared := newObject()
		for _, column := range added.keys() {
			cleared.set(column, "CASE WHEN "+condition+" THEN "+identifier(column)+" END")
		}
		main.flow = m.then(main.flow, name, "map", "add", cleared)
	}
	return unmatched
}

// keys also reports whether a null can meet a null, which is a match in Talend.
func (m *mapper) keys(main *branch, table mapperTable, with flow) (keys object, nullSafe bool) {
	keys = newObject()
	for _, entry := range table.Entries {
		if java.IsBlank(entry.Expression) || table.Match == "ALL_ROWS" {
			continue
		}
		theirs, holder := must(with.value(entry.Name)), newObject()
		mine := m.expression(holder, "key", entry.Expression, func() (java.Value, error) {
			return m.assign(m.scope(main, false), entry.Expression, theirs.Type, true)
		})
		for keys.has(mine.SQL) {
			mine.SQL = "(" + mine.SQL + ")"
		}
		keys.set(mine.SQL, theirs.SQL)
		keys.Content[len(keys.Content)-2].HeadComment = holder.Content[0].HeadComment
		nullSafe = nullSafe || mine.Nullable && theirs.Nullable
	}
	return keys, nullSafe
}

// assign converts between types if the tMap is set to do that by itself.
func (m *mapper) assign(scope java.Scope, source string, to java.Type, nullable bool) (java.Value, error) {
	v, err := scope.Assign(source, to, nullable)
	if err == nil || !m.on("ENABLE_AUTO_CONVERT_TYPE") {
		return v, err
	}
	v, err = scope.Translate(source)
	if err != nil || v.Type == java.Date || to == java.Date {
		return v, cmp.Or(err, errors.New("the tMap converted a date by itself; use date_format or to_timestamp"))
	}
	return m.convert(v, column{}, column{Type: "id_" + to.String()}), nil
}

// addVariables computes the variables that are used. One that reads another with the name of a column needs a map of its own.
func (m *mapper) addVariables(b *branch, outputs []mapperTable, afterInnerJoin bool) {
	b.variables = map[string]java.Value{}
	added, taken := newObject(), maps.Clone(m.columnNames)
	var columns []column
	for _, table := range m.Mapper.Variables {
		for _, entry := range table.Entries {
			if m.uses["Var."+entry.Name] == 0 && !pattern(`[^=!<>]=[^=]|\.put\(|sequence\(`).MatchString(entry.Expression) {
				continue
			}
			name := taken.claim(entry.Name, "var_"+entry.Name)
			v := m.expression(added, name, entry.Expression, func() (java.Value, error) {
				if afterInnerJoin && strings.Contains(entry.Expression, "Numeric.sequence") {
					m.note("Talend also counted the rows that an inner join turned away; here the numbers have no gaps.")
				}
				return m.assign(m.scope(b, true), entry.Expression, entry.javaType(), entry.Nullable)
			})
			entry.neverNull = !v.Nullable
			stored := entry.value(name)
			if v.Changes < java.EachRow {
				stored.Changes = java.EachRun
			}
			b.variables["Var."+entry.Name], entry.Name = stored, name
			columns = append(columns, entry)
		}
	}
	if len(columns) > 0 && len(outputs) > 0 {
		b.flow = m.then(b.flow, m.name+"_variables", "map", "add", added).with(slices.Concat(b.columns, columns))
	}
}

// output adds one of the tMap's. Those that catch rejects get the rows of several branches.
func (m *mapper) output(table mapperTable, all []mapperTable, main *branch, unmatched []*branch) {
	var parts []flow
	if table.Reject {
		// These are the rows that no ordinary output takes.
		var taken []string
		for _, other := range all {
			if !other.Reject && !other.RejectInnerJoin && !other.ErrorReject {
				taken = append(taken, m.condition(m.scope(main, false), cmp.Or(other.filter(), "true")))
			}
		}
		parts = append(parts, m.outputOf(table, main, java.NotTrue(cmp.Or(java.Or(taken...), "false"))))
	}
	if table.RejectInnerJoin {
		for _, b := range unmatched {
			if b.variables == nil && pattern(`\bVar\s*\.`).MatchString(fmt.Sprint(table)) {
				m.addVariables(b, all, false)
			}
			parts = append(parts, m.outputOf(table, b, ""))
		}
	}
	if len(parts) == 0 && table.RejectInnerJoin {
		m.note("No lookup is an inner join, so this output gets no rows.")
		parts = append(parts, m.outputOf(table, main, "false"))
	} else if len(parts) == 0 {
		parts = append(parts, m.outputOf(table, main, ""))
	}
	l := m.linkOf(table)
	if earlier, joined := m.flows[l]; joined {
		parts = slices.Insert(parts, 0, earlier)
	}
	m.flows[l] = union(parts)
}

// union returns the rows of flows that have the same columns.
func union(parts []flow) flow {
	all := flow{columns: slices.Clone(parts[0].columns)}
	for _, part := range parts {
		all.from = append(all.from, part.from...)
		for i, c := range part.columns {
			all.columns[i].neverNull = all.columns[i].neverNull && c.neverNull
		}
	}
	return all
}

func (m *mapper) outputOf(table mapperTable, of *branch, condition string) flow {
	b := *of
	if table.filter() != "" {
		condition = java.And(condition, m.condition(m.scope(&b, false), table.filter()))
	}
	name := plainName(table.Name)
	if len(m.outputs) == 1 && m.get("LABEL") != "" {
		name = m.name
	}
	if condition != "" {
		b.flow = m.then(b.flow, name+"_rows", "filter", "where", condition)
	}
	values, columns := newObject(), slices.Clone(m.linkOf(table).columns())
	for i, c := range columns {
		entry, _ := findColumn(table.Entries, c.Name)
		source := entry.Expression
		if java.IsBlank(source) {
			source = c.Default
		}
		columns[i].neverNull = !m.expression(values, c.Name, source, func() (java.Value, error) {
			return m.assign(m.scope(&b, true), source, c.javaType(), c.Nullable)
		}).Nullable
	}
	out := m.mapTo(b.flow, name, values, columns)
	if earlier := m.flows[m.linkOf(table)]; slices.Contains(earlier.from, out.from[0]) { // a link cannot name a port twice
		return m.then(out, name, "map", "columns", values.asList())
	}
	return out
}

// catchErrors gives the rejects of the tMap's components to the output ErrorReject.
func (m *mapper) catchErrors(outputs []mapperTable, first int) {
	var rejects flow
	for _, name := range (object{m.components.Node}).keys()[first/2:] {
		rejects.from = append(rejects.from, name+".reject")
	}
	m.tolerant = append(m.tolerant, rejects.from...)
	for _, table := range outputs {
		if !table.ErrorReject {
			continue
		}
		if len(rejects.from) == 0 {
			rejects.from = []string{m.add(m.name, "filter", m.in, "where", "false") + ".reject"}
		}
		reason := java.Value{SQL: "reason", Type: java.String, Changes: java.EachRow}
		m.flows[m.linkOf(table)] = m.project(rejects, table.Name, m.linkOf(table).columns(),
			func(into object, c column) java.Value {
				entry, _ := findColumn(table.Entries, c.Name)
				return m.expression(into, c.Name, entry.Expression, func() (java.Value, error) {
					if c.Name == "errorMessage" || c.Name == "errorStackTrace" {
						return reason, nil
					}
					return m.scopeOf(flow{isRejects: true}, m.row).Assign(entry.Expression, c.javaType(), c.Nullable)
				})
			})
	}
}

// join translates tJoin, which is a lookup whose last row of a key wins.
func (s *step) join() {
	at := slices.IndexFunc(s.inputs, (*link).isLookup)
	if at < 0 {
		refuse("it has no lookup")
	}
	with, keys, added, taken, nullSafe := s.flows[s.inputs[at]], newObject(), newObject(), names{}, false
	theirs := func(name string) java.Value { return must(with.value(name[strings.LastIndexByte(name, '.')+1:])) }
	for _, row := range s.rows("JOIN_KEY") {
		mine, other := must(s.in.value(row["INPUT_COLUMN"])), theirs(row["LOOKUP_COLUMN"])
		keys.set(mine.SQL, other.SQL)
		nullSafe = nullSafe || mine.Nullable && other.Nullable
	}
	for _, c := range s.in.columns {
		taken.claim(c.Name)
	}
	joined, values := slices.Clone(s.in.columns), map[string]java.Value{}
	for _, row := range s.rows("LOOKUP_COLS") {
		if c, ok := findColumn(s.columns(), row["OUTPUT_COLUMN"]); ok && s.on("USE_LOOKUP_COLS") {
			name := taken.claim(c.Name, "lookup_"+c.Name)
			added.set(name, theirs(row["LOOKUP_COLUMN"]).SQL)
			values[c.Name] = must((&lookupTable{flow: flow{columns: []column{c}}, renamed: map[string]string{c.Name: name},
				optional: true}).value(c.Name, true))
			joined = append(joined, column{Name: name})
		}
	}
	settings := []any{"with", oneOrList(with.from), "keys", keys.asList(), "null_safe", nullSafe, "match", "last",
		"columns", added.asList()}
	if s.on("USE_INNER_JOIN") {
		settings = append(settings, "how", "inner", "unmatched", map[bool]string{true: "drop"}[len(s.linked("REJECT")) == 0])
	}
	for _, port := range with.from {
		s.read[port] = true
	}
	out := s.then(s.in, s.name, "lookup", settings...).with(joined)
	s.give(s.fill(out, "_columns", s.columns(), values), "FLOW")
	for _, l := range s.linked("REJECT") {
		rejected := out.port("unmatched").with(s.in.columns)
		if !s.on("USE_INNER_JOIN") {
			rejected = s.then(rejected, s.name+"_none", "filter", "where", "false")
		}
		s.flows[l] = s.fill(rejected, "_rejects", l.columns(), nil)
	}
}

// fill returns the rows with some columns: from values, or else from the input, or else as Java leaves them.
func (s *step) fill(in flow, suffix string, columns []column, values map[string]java.Value) flow {
	return s.project(in, s.name+suffix, columns, func(into object, c column) java.Value {
		v, given := values[c.Name]
		if own, has := findColumn(in.columns, c.Name); !given && has && own.Type != "" {
			v = own.value(c.Name)
		} else if !given {
			v = java.Zero(c.javaType(), c.Nullable)
		}
		into.set(c.Name, v.SQL)
		return v
	})
}
