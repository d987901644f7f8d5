package talend

import (
	"cmp"
	"slices"
	"strings"

	"github.com/jobrun/jobrun/cli/talend/java"
)

// action is a component that does something once, without rows.
type action struct {
	*job
	*node
	at place
	// last names the last subjob that it has added, if any.
	last string
}

func actionFor(kind string) func(*action) {
	switch kind {
	case "tPrejob", "tPostjob", "tParallelize", "tDBConnection", "tDBClose", "tS3Connection", "tS3Close",
		"tFTPConnection",
		"tFTPClose", "tKafkaConnection", "tSetKeystore":
		return func(*action) {} // what they set up goes into the connections of those that use them
	case "tDBRollback":
		return (*action).rollBack
	case "tDBCommit":
		return (*action).commit
	case "tChronometerStart", "tChronometerStop":
		return func(a *action) {
			a.remark("Talend timed parts of this job with tChronometer; `jobrun history` has the time of each run.")
		}
	case "tRunJob":
		return (*action).runJob
	case "tDBRow":
		return (*action).statement
	case "tCreateTable":
		return (*action).createTable
	case "tDBBulkExec":
		return (*action).bulkLoad
	case "tJava":
		return (*action).java
	case "tSetGlobalVar":
		return (*action).setGlobals
	case "tWarn":
		return func(a *action) { a.print("warning", a.evaluate(a.get("MESSAGE"))) }
	case "tDie":
		return (*action).die
	case "tSleep":
		return func(a *action) { a.add("command", []string{"sleep", a.text(a.node, "PAUSE")}) }
	case "tSystem":
		return (*action).system
	case "tFileRowCount":
		return (*action).countRows
	}
	return transferFor(kind)
}

func (a *action) add(pairs ...any) {
	a.note(scrubProse(a.scrub(a.get("COMMENT"))))
	a.last = a.addStep(a.at, cmp.Or(a.title([]*node{a.node}), a.nameOf(a.node)), newObject(pairs...))
}

func (j *job) remark(text string) { j.remarks = append(j.remarks, text) }

// goesOn tells where Talend passed over a failure.
func (a *action) goesOn(setting string) {
	if a.off(setting) {
		a.note("Talend went on if this failed; here the job then fails.")
	}
}

// rollBack has nothing to do after a failure, since a subjob that fails writes nothing.
func (a *action) rollBack() {
	if a.at.section == inOrder && a.connectionWrites() {
		refuse("it takes back rows without a failure, and here the earlier subjobs have committed theirs; test before " +
			"writing, with if")
	}
}

func (a *action) connectionWrites() bool {
	return slices.ContainsFunc(a.process.Nodes, func(n *node) bool { return a.started[n] && a.writesWith(n) })
}

// writesWith reports whether another component may change something through this one's connection.
func (a *action) writesWith(n *node) bool {
	return n.on("USE_EXISTING_CONNECTION") && n.get("CONNECTION") == a.get("CONNECTION") && kindOf(n) != "tDBInput"
}

func (a *action) commit() {
	writers := 0
	seen := map[*node]bool{}
	for _, n := range a.process.Nodes {
		if a.started[n] && a.writesWith(n) {
			if first := groupOf(n); !slices.ContainsFunc(first, func(member *node) bool { return seen[member] }) {
				writers++
			}
			seen[n] = true
		}
	}
	if writers > 1 {
		a.remark("Talend committed the work of several subjobs together; here each commits its own. After a failure, go on " +
			"with --resume.")
	}
}

// callees returns the jobs that a tRunJob may run.
func (j *job) callees(n *node) (found []*item) {
	if n.Kind != "tRunJob" {
		return nil
	}
	labels := strings.Split(n.get("PROCESS"), ";")
	for i, id := range strings.Split(n.get("PROCESS:PROCESS_TYPE_PROCESS", "PROCESS_TYPE_PROCESS"), ";") {
		id = id[strings.IndexByte(id, ':')+1:]
		at := slices.IndexFunc(j.jobs, func(it *item) bool { return it.id == id && id != "" })
		if at < 0 && i < len(labels) {
			at = slices.IndexFunc(j.jobs, func(it *item) bool { return it.label == labels[i] })
		}
		if at >= 0 {
			found = append(found, j.jobs[at])
		}
	}
	return found
}

func (a *action) runJob() {
	callees := a.callees(a.node)
	if len(callees) == 0 || callees[0].process == nil {
		refuse("the job that it runs is not among those imported; import the whole project, or write {job: FILE}")
	}
	refuseOptions(a.node, "PROPAGATE_CHILD_RESULT", "USE_DYNAMIC_CONTEXT")
	callee, file := callees[0], callees[0].name
	if a.on("USE_DYNAMIC_JOB") {
		file = a.text(a.node, "CONTEXT_JOB")
	}
	if version := a.get("PROCESS:PROCESS_TYPE_VERSION"); version != "" && version != "Latest" &&
		version != callee.versionText() {
		refuse("it runs version %s of %s, and only the latest is imported; if that will do, write {job: %s.yaml}", version,
			callee.label, file)
	}
	given := newObject()
	pass := func(name string, value func() string) {
		if !slices.ContainsFunc(callees, func(it *item) bool { return !it.declares(name) }) {
			given.set(paramName(name), quoted(value()))
		}
	}
	if environment := a.get("PROCESS:PROCESS_TYPE_CONTEXT"); environment != callee.process.DefaultContext &&
		slices.Contains(a.environments(callee), environment) {
		given.set("context", environmentName(environment))
	}
	for _, v := range a.process.defaults().Variables {
		if a.on("TRANSMIT_WHOLE_CONTEXT") {
			pass(v.Name, func() string { return a.contextText(v.Name) })
		}
	}
	for _, row := range a.rows("CONTEXTPARAMS") {
		name, source := row["PARAM_NAME_COLUMN"], row["PARAM_VALUE_COLUMN"]
		pass(name, func() string {
			if v, _ := callee.process.variable(name); a.isSecret(v) && !strings.HasPrefix(source, "context.") {
				return fromEnvironment(name)
			}
			text := hideInURL(a.textOf(name, a.evaluate(source)), name)
			if isAbsolute(strings.ReplaceAll(text, `\`, "/")) {
				return a.filePath(text)
			}
			return text
		})
	}
	a.goesOn("DIE_ON_CHILD_ERROR")
	a.report.calls = append(a.report.calls, callees...)
	a.add("job", a.up+file+".yaml", "params", given)
	a.offerCount(a.id+"_CHILD_RETURN_CODE", "0", java.Int)
}

func (it *item) declares(name string) bool {
	if it.process == nil {
		return false
	}
	_, declared := it.process.variable(name)
	return declared
}

// contextText returns the value that a variable has by now.
func (j *job) contextText(name string) string {
	if _, ok := j.values["context."+name]; ok {
		return j.textOf(name, must(j.resolve("context."+name)))
	}
	return "${" + paramName(name) + "}"
}

// java translates a tJava that only prints, or gives values to contexts and globalMap. Later components use those in their
// place.
func (a *action) java() {
	effects, err := a.scope().Run(a.get("CODE"), func(name string) (java.Type, bool) {
		v, declared := a.process.variable(strings.TrimPrefix(name, "context."))
		return javaType(v.Type), declared && strings.HasPrefix(name, "context.")
	})
	if err != nil {
		refuse("%v; %s", err, adviceFor(a.node))
	}
	if len(effects.Printed) > 0 && a.scrub(a.get("CODE")) != a.get("CODE") {
		refuse("it seems to hold a secret, which it may print; give that with ${env:NAME}, and delete this")
	}
	for _, name := range effects.Names {
		a.assign(name, effects.Values[name])
	}
	if len(effects.Printed) > 0 {
		a.print("line", effects.Printed...)
	}
}

func (a *action) assign(name string, v java.Value) {
	short := strings.TrimPrefix(strings.TrimPrefix(name, "context."), java.Global)
	switch {
	case a.at.condition != "" || a.at.section != inOrder:
		refuse("it sets %s only in some cases; compute that as a parameter, with {expr: ...}", short)
	case len(a.bound) > 0 && strings.Contains(v.SQL, ":"+paramName(short)):
		refuse("it carries %s from one turn of a loop to the next, which has no counterpart here", short)
	case (isSecretName(short) || a.secretVariables[short]) && v.Changes == java.Never:
		secret := a.paramNames.claim(paramName(short) + "_secret")
		a.computed.set(secret, quoted(fromEnvironment(short)))
		v = parameter(secret, java.String, false)
	}
	a.values[name] = v
	a.remark("Talend set " + short + " in " + a.id + "; what came after that has the value in its place.")
}

func (a *action) setGlobals() {
	for _, row := range a.rows("VARIABLES") {
		key, ok := a.evaluate(row["KEY"]).Constant()
		if !ok {
			refuse("its keys must be constants")
		}
		a.assign(java.Global+key, a.evaluate(row["VALUE"]))
	}
}

// print writes lines to standard output.
func (a *action) print(name string, lines ...java.Value) {
	var texts []string
	for _, line := range lines {
		texts = append(texts, must(a.scope().Stringify(line)).SQL)
	}
	text := texts[0]
	if len(texts) > 1 {
		text = "elt(int(n) + 1, " + strings.Join(texts, ", ") + ")"
	}
	a.add("components", newObject(
		name, newObject("type", "generate", "rows", len(texts), "columns", newObject("text", text)),
		"print", newObject("type", "file_output", "from", name, "path", "-", "format", "raw")))
}

func (a *action) die() {
	message := must(a.scope().Stringify(a.evaluate(a.get("MESSAGE")))).SQL
	a.note("Talend ended with the exit code " + a.get("CODE") + "; here it is 1.")
	a.add("components", newObject(
		"die", newObject("type", "generate", "rows", 1, "columns", newObject("n", "if(n = 0, raise_error("+message+"), n)")),
		"end", newObject("type", "discard", "from", "die")))
}

// system splits a command at its spaces, as Java does.
func (a *action) system() {
	refuseOptions(a.node, "ROOTDIR")
	words := strings.Fields(a.text(a.node, "COMMAND"))
	if a.on("USE_ARRAY_COMMAND") {
		words = nil
		for _, row := range a.rows("ARRAY_COMMAND") {
			words = append(words, a.textOf("argument", a.evaluate(row["VALUE"])))
		}
	}
	switch whole := strings.Join(words, " "); {
	case len(a.rows("PARAMS")) > 0 || len(words) == 0:
		refuse("a command has the job's own environment variables; set them with env")
	case pattern(`(?i)^(cmd|powershell)\b|\.(bat|exe|cmd)\b`).MatchString(whole):
		refuse("the command is for Windows; write this machine's under command")
	case a.scrub(whole) != whole || pattern(`(^| )(-p\S|-u \S+:|--password)`).MatchString(whole):
		a.find("COMMAND").Show, a.find("ARRAY_COMMAND").Show = "false", "false"
		refuse("the command seems to have a password in it, so it is not copied; write it under command, with ${env:NAME}")
	}
	a.note("Talend went on whatever the exit code was; here one other than 0 fails the job.")
	a.add("command", words)
}

func (a *action) countRows() {
	a.add("components", newObject(
		"lines", newObject("type", "file_input", "path", a.pathOf(a.node, "FILENAME"), "format", "raw"),
		"count", newObject("type", "discard", "from", "lines")))
	a.offerCount(a.id+"_COUNT", "int("+identifier(a.last)+".rows_read)", java.Int)
}
