package talend

import (
	"cmp"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"gopkg.in/yaml.v3"

	"github.com/jobrun/jobrun/cli/talend/java"
)

// iteration is the head of a loop: its for_each, the parameters that this gives, and what Java calls them.
type iteration struct {
	settings object
	params   []string
	values   map[string]java.Value
}

// loop adds a subjob with for_each. A body of several subjobs, or one that computes from its item, becomes a job in parts/.
func (j *job) loop(group []*node, at place) string {
	n := group[len(group)-1]
	it := iteration{values: map[string]java.Value{}}
	advice := attempt(func() { j.iterate(group, &it) })
	notes := j.notes
	j.notes = nil
	var targets []*node
	for _, member := range group {
		for _, l := range member.triggers {
			if l.Connector == "ITERATE" {
				targets = append(targets, l.to)
			}
		}
	}
	if advice == "" && slices.ContainsFunc(targets, isUnited) {
		if readsListedFiles(n, targets) {
			j.notes = notes
			return j.readAtOnce(n, it, targets[0], at)
		}
		advice = "a tUnite gathers the rows of all its turns; read the files with one glob, or let each turn append to a " +
			"file that a later subjob reads"
	}
	if advice != "" {
		var last string
		for _, member := range group {
			last = j.addStep(at, j.nameOf(member), j.marked(member, advice))
		}
		for _, target := range targets {
			j.note("Talend ran this, and what it triggers, for each turn of " + n.id + ".")
			j.run(target, at)
		}
		return last
	}
	name := cmp.Or(j.title(group), j.nameOf(n))
	todos := slices.Clone(j.report.Todo)
	body := j.body(it, targets, at.way, j.name, j.up)
	step, fitsInline := body.onlyStep(it)
	if fitsInline {
		j.includes, j.remarks = body.includes, append(j.remarks, body.remarks...)
		notes = append(notes, strings.ReplaceAll("\n"+body.sections[inOrder].Content[0].HeadComment, "\n# ", "\n"))
	} else {
		j.report.Todo = slices.Clone(todos)
		body = j.body(it, targets, at.way, j.name+"."+name, "../")
		step = j.callPart(body, len(j.report.Todo) > len(todos))
	}
	j.started, j.notes, j.computed, j.paramNames = body.started, notes, body.computed, body.paramNames
	j.keepValues(body, it)
	step.Content = append(it.settings.Content, step.Content...)
	return j.addStep(at, name, step)
}

// isUnited reports whether a component's rows go to a tUnite. What follows that starts and ends only once for a whole loop.
func isUnited(n *node) bool {
	return slices.ContainsFunc(groupOf(n), func(other *node) bool { return other.Kind == "tUnite" && feeds(n, other) })
}

// readsListedFiles reports whether a loop does no more than give each of its files to an input.
func readsListedFiles(list *node, targets []*node) bool {
	input := targets[0]
	file := `^\(*(String\)+)?globalMap\.get\("` + regexp.QuoteMeta(list.id) + `_CURRENT_FILEPATH"\)+$`
	return list.Kind == "tFileList" && len(targets) == 1 && strings.HasPrefix(input.Kind, "tFileInput") &&
		pattern(file).MatchString(strings.Join(strings.Fields(input.get("FILENAME")), "")) &&
		(java.IsBlank(input.get("LIMIT")) || input.get("LIMIT") == "-1") &&
		!slices.ContainsFunc(groupOf(input), func(other *node) bool { return other != input && other.triggered })
}

// readAtOnce gives an input the glob of a tFileList, in place of a loop, and returns the name of its subjob.
func (j *job) readAtOnce(list *node, it iteration, input *node, at place) string {
	j.globs[input] = object{it.settings.get("for_each")}.get("glob").Value
	steps := len(j.sections[at.section].keys())
	j.note("Talend gathered the files of " + list.id + " with a tUnite; here one input reads them all.")
	j.run(input, at)
	return j.sections[at.section].keys()[steps]
}

// keepValues takes over what the body of a loop has set. What differs from turn to turn is not known afterwards.
func (j *job) keepValues(body *job, it iteration) {
	ofTurn := slices.Clone(it.params)
	for _, name := range body.computed.keys() {
		if slices.ContainsFunc(ofTurn, func(param string) bool { return mentions(body.computed.get(name), param) }) {
			ofTurn = append(ofTurn, name)
		}
	}
	for key, v := range body.values {
		if slices.ContainsFunc(ofTurn, func(param string) bool { return v.SQL != "" && mentions(toNode(v.SQL), param) }) {
			v = java.Value{}
		}
		if !strings.HasPrefix(key, countPrefix) {
			j.values[key] = v
		}
	}
}

// body translates what a loop repeats.
func (j *job) body(it iteration, targets, way []*node, name, up string) *job {
	body := j.newJob(j.item, j.report, name, up)
	body.runs = j.runs
	defer func() { j.runs = body.runs }()
	for _, file := range j.includes {
		body.include(strings.TrimPrefix(file, j.up))
	}
	body.computed.Content, body.paramNames = slices.Clone(j.computed.Content), maps.Clone(j.paramNames)
	body.bound, body.started = slices.Concat(j.bound, it.params), maps.Clone(j.started)
	for key, value := range j.values {
		if !strings.HasPrefix(key, countPrefix) {
			body.values[key] = value
		}
	}
	maps.Copy(body.values, it.values)
	for _, target := range targets {
		body.run(target, place{section: inOrder, way: way})
	}
	return body
}

// onlyStep returns the body's subjob, if it has just one that can take the for_each itself.
func (j *job) onlyStep(it iteration) (object, bool) {
	steps := j.sections[inOrder]
	if len(steps.Content) != 2 || len(j.sections[onFailure].Content) > 0 {
		return object{}, false
	}
	step := object{steps.Content[1]}
	computes := slices.ContainsFunc(it.params, func(param string) bool { return mentions(j.computed.Node, param) })
	return step, !computes && !step.has("if") && !step.has("for_each")
}

// callPart writes the body of a loop as a job, and returns the subjob that runs it.
func (j *job) callPart(body *job, needsWork bool) object {
	file := "parts/" + body.name + ".yaml"
	for i := 2; j.files[file].Node != nil && j.up == ""; i++ {
		file = "parts/" + body.name + "_" + strconv.Itoa(i) + ".yaml"
	}
	body.name = strings.TrimSuffix(path.Base(file), ".yaml")
	for _, name := range body.bound {
		body.params.set(name, &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null", Value: "null"})
	}
	body.remarks = append([]string{"One turn of a loop in " + j.item.name + ".yaml."}, body.remarks...)
	root := body.root()
	j.files[file] = root
	given := newObject()
	for _, name := range body.bound {
		given.set(name, "${"+name+"}")
	}
	// The part has the same defaults, but --set reaches only the job that is started.
	passed := slices.Concat([]string{"context"}, j.folderParams.keys())
	for _, v := range j.process.defaults().Variables {
		passed = append(passed, paramName(v.Name))
	}
	for _, name := range passed {
		if j.isUsedBy(root, name) {
			given.set(name, "${"+name+"}")
		}
	}
	if slices.Contains(body.includes, body.up+pathsFile) {
		j.include(pathsFile)
	}
	step := newObject("job", j.up+file, "params", given)
	if needsWork {
		step.set("todo", "finish "+file+", and then delete this line")
	}
	return step
}

// isUsedBy reports whether a job, or a connection that it includes, uses a parameter.
func (p *project) isUsedBy(root object, param string) bool {
	if mentions(root.Node, param) {
		return true
	}
	return root.has("include") && slices.ContainsFunc(root.get("include").Content, func(file *yaml.Node) bool {
		included := p.files[strings.TrimPrefix(file.Value, "../")]
		return included.Node != nil && mentions(included.Node, param)
	})
}

func (j *job) iterate(group []*node, it *iteration) {
	n := group[len(group)-1]
	bind := func(wanted string, forEach any) string {
		name := j.paramNames.claim(wanted)
		it.settings, it.params = newObject("for_each", forEach, "as", name), []string{name}
		return name
	}
	offer := func(key, sql string, kind java.Type) {
		it.values[java.Global+n.id+"_"+key] = java.Value{SQL: sql, Type: kind, Changes: java.EachRun}
	}
	switch n.Kind {
	case "tFileList", "tFTPFileList":
		file := ":" + bind("file", j.fileList(n))
		offer("CURRENT_FILE", "substring_index("+file+", '/', -1)", java.String)
		offer("CURRENT_FILEEXTENSION", "regexp_extract("+file+`, r'\.([^./]*)$')`, java.String)
		if n.Kind == "tFTPFileList" {
			file = "regexp_replace(" + file + ", '^sftp://[^/]*(/~/)?', '')"
		}
		offer("CURRENT_FILEPATH", file, java.String)
		offer("CURRENT_FILEDIRECTORY", "regexp_replace("+file+", '/[^/]*$', '')", java.String)
	case "tS3List":
		buckets := n.rows("BUCKETS")
		if n.on("LISTALL") || len(buckets) != 1 {
			refuse("a loop goes over one bucket; write one for each, with for_each: {glob: s3://BUCKET/**, connection: NAME}")
		}
		prefix := j.s3Address(buckets[0]["BUCKET_NAME"], buckets[0]["OBJECT_PREFIX"])
		file := ":" + bind("object", newObject("glob", prefix+"{*,*/**}", "connection", j.s3(n)))
		offer("CURRENT_KEY", "regexp_replace("+file+", '^s3://[^/]*/', '')", java.String)
		offer("CURRENT_BUCKET", "split_part("+file+", '/', 3)", java.String)
	case "tForeach":
		items := &yaml.Node{Kind: yaml.SequenceNode}
		for _, row := range n.rows("VALUES") {
			items.Content = append(items.Content, quoted(j.textOf("item", j.evaluate(row["VALUE"]))))
		}
		offer("CURRENT_VALUE", ":"+bind("item", items), java.String)
	case "tLoop":
		if !n.on("FORLOOP") {
			refuse("a while loop has no counterpart; repeat over a list or a query with for_each")
		}
		from, step := j.evaluate(n.get("FROM")).SQL, j.evaluate(n.get("STEP")).SQL
		to := j.evaluate(n.get("TO")).SQL
		turns := "if(" + from + " <= " + to + ", sequence(" + from + ", " + to + ", " + step + "), slice(array(0), 1, 0))"
		if n.off("INCREASE") {
			turns = strings.Replace(turns, " <= ", " >= ", 1)
		}
		number := ":" + bind("turn", "${"+j.param("turns", java.Value{SQL: turns})+"}")
		offer("CURRENT_VALUE", number, java.Int)
		offer("CURRENT_ITERATION", "int(("+number+" - ("+from+")) div "+step+") + 1", java.Int)
	case "tFlowToIterate":
		j.iterateRows(group, it)
	default:
		refuse("only tFileList, tS3List, tFTPFileList, tForeach, tLoop and tFlowToIterate become a for_each. %s", adviceFor(n))
	}
}

// iterateRows repeats for each row that some components give.
func (j *job) iterateRows(group []*node, it *iteration) {
	n := group[len(group)-1]
	if len(n.inputs) != 1 || len(n.outputs) > 0 ||
		slices.ContainsFunc(group, func(other *node) bool { return len(other.outputs) > 1 }) {
		refuse("the rows of a loop can go nowhere else; read them once more in a subjob of their own")
	}
	g := j.newGraph()
	for _, member := range group[:len(group)-1] {
		g.translate(member)
	}
	in, keys := g.flows[n.inputs[0]], map[string]string{}
	for _, row := range n.rows("MAP") {
		keys[row["VALUE"]], _ = j.evaluate(row["KEY"]).Constant()
	}
	columns := newObject()
	for _, c := range in.columns {
		name := j.paramNames.claim(pattern(`\W`).ReplaceAllString(c.Name, "_"))
		v, kind := c.value(c.Name), c.javaType()
		if v.Nullable { // a parameter cannot be null
			v.SQL = "coalesce(string(" + v.SQL + "), '')"
		}
		columns.set(name, v.SQL)
		it.params = append(it.params, name)
		key := n.inputs[0].Label + "." + c.Name
		it.values[key] = parameter(name, kind, v.Nullable)
		if n.off("DEFAULT_MAP") {
			it.values[java.Global+keys[c.Name]] = it.values[key]
		} else {
			it.values[java.Global+key] = it.values[key]
		}
	}
	j.note("A string that is null reaches the loop as the empty string.")
	notes := j.notes
	j.notes = nil
	rows := g.add(j.nameOf(n), "map", in, "columns", columns.asList())
	g.read[rows] = true
	g.finish(j.nameOf(n))
	j.notes = notes
	it.settings = newObject("for_each", newObject("components", g.components, "from", rows))
}

// fileList returns the for_each of a tFileList or a tFTPFileList.
func (j *job) fileList(n *node) object {
	if mode := n.get("LIST_MODE"); mode != "" && mode != "FILES" || n.off("GLOBEXPRESSIONS") {
		refuse("for_each takes files by a glob, and no folders or regular expressions")
	}
	refuseOptions(n, "IFEXCLUDE")
	if n.on("ORDER_BY_FILESIZE") || n.on("ORDER_BY_MODIFIEDDATE") || n.on("ORDER_ACTION_DESC") && !n.on("ORDER_BY_NOTHING") {
		j.note("Talend took these files in another order; here it is that of their names.")
	}
	if n.on("ERROR") {
		j.note("Talend failed if there was no file; here the subjob is skipped.")
	}
	glob := j.masks(n, n.get("CASE_SENSITIVE") == "NO")
	if n.Kind == "tFTPFileList" {
		connection, folder := j.sftp(n, "REMOTEDIR")
		return newObject("glob", folder+"/"+glob, "connection", connection)
	}
	if n.on("INCLUDSUBDIR") {
		glob = "**/" + glob
	}
	return newObject("glob", j.folderOf(n, "DIRECTORY")+"/"+glob)
}

// folderOf returns the path of a folder, without a slash at its end.
func (j *job) folderOf(n *node, setting string) string {
	folder := j.text(n, setting)
	if j.usual(folder) == "" {
		return j.filePath(folder)
	}
	return strings.TrimSuffix(j.filePath(strings.TrimRight(folder, `/\`)+"/"), "/")
}

// masks returns the file masks of a component as one glob.
func (j *job) masks(n *node, anyCase bool) string {
	var masks []string
	for _, row := range n.rows("FILES") {
		mask := j.textOf("mask", j.evaluate(row["FILEMASK"]))
		if anyCase {
			mask = pattern(`\$\{\w+\}|\pL`).ReplaceAllStringFunc(mask, func(letter string) string {
				if first := []rune(letter)[0]; first != '$' && unicode.ToLower(first) != unicode.ToUpper(first) {
					return "[" + strings.ToLower(letter) + strings.ToUpper(letter) + "]"
				}
				return letter
			})
		}
		masks = append(masks, mask)
	}
	if len(masks) > 1 {
		return "{" + strings.Join(masks, ",") + "}"
	}
	return cmp.Or(strings.Join(masks, ""), "*")
}
