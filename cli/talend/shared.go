package talend

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"
)

// shared is what the jobs of a project have in common.
type shared struct {
	sharedNames names
	// secretVariables are the contexts that serve as passwords, and pathVariables those that are parts of paths.
	secretVariables, pathVariables map[string]bool
	plainSecrets                   *strings.Replacer
	// entries has the name of each connection and schema, by its text.
	entries map[string]string
	// schemaUses counts the jobs that declare some columns.
	schemaUses map[string]int
	// folders has the parameter for each absolute path, and folderParams their defaults.
	folders      map[string]string
	folderParams object
	// variableNames are those of all jobs' contexts.
	variableNames names
}

func newProject() *project {
	return &project{
		groups: map[string]*contextGroup{}, files: map[string]object{}, routines: map[string]string{},
		shared: shared{
			sharedNames: names{}, secretVariables: map[string]bool{}, pathVariables: map[string]bool{},
			entries: map[string]string{}, schemaUses: map[string]int{},
			folders: map[string]string{}, folderParams: newObject(), variableNames: names{},
		},
	}
}

func (j *job) include(file string) {
	if !slices.Contains(j.includes, j.up+file) {
		j.includes = append(j.includes, j.up+file)
	}
}

// share puts a connection or a schema into a file of its own, includes that, and returns the entry's name. Each has a file
// because it may use parameters that only some jobs have.
func (j *job) share(section, wanted string, entry object) string {
	key := section + string(must(render(newObject(section, entry))))
	name, known := j.entries[key]
	if !known {
		name = strings.TrimPrefix(j.sharedNames.claim(section+"/"+cmp.Or(plainName(wanted), "main")), section+"/")
		j.entries[key] = name
		j.files["shared/"+section+"/"+name+".yaml"] = newObject(section, newObject(name, entry))
	}
	j.include("shared/" + section + "/" + name + ".yaml")
	return name
}

// connection shares one whose settings all jobs can read. One with a parameter that this job computes stays in it.
func (j *job) connection(wanted string, settings object) any {
	for _, name := range slices.Concat(j.computed.keys(), j.bound) {
		if mentions(settings.Node, name) {
			return settings
		}
	}
	return j.share("connections", wanted, settings)
}

func schemaKey(columns []column) string {
	var key strings.Builder
	for _, c := range columns {
		fmt.Fprint(&key, c.Name, " ", c.Type, " ", c.isPrimitive(), ",")
	}
	return key.String()
}

func (p *project) findSharedSchemas() {
	for _, it := range p.jobs {
		if it.process == nil {
			continue
		}
		seen := map[string]bool{}
		for _, n := range it.process.Nodes {
			if key := schemaKey(n.columns()); len(n.inputs) == 0 && !seen[key] {
				seen[key] = true
				p.schemaUses[key]++
			}
		}
		for _, v := range it.process.defaults().Variables {
			p.variableNames[strings.ToLower(paramName(v.Name))] = true
		}
	}
}

// schema returns what an input declares: the name of a shared schema, if several jobs read these columns and they are not few.
func (j *job) schema(n *node, wanted string, declared object) any {
	const few = 4
	if len(declared.Content) == 0 {
		refuse("it has no columns; declare them under schema")
	}
	if columns := n.columns(); j.schemaUses[schemaKey(columns)] < 2 || len(columns) <= few {
		return declared
	}
	return j.share("schemas", wanted, declared)
}

const pathsFile = "shared/paths.yaml"

// folderParam returns the parameter that stands for an absolute path in all jobs.
func (j *job) folderParam(folder string) string {
	name, known := j.folders[folder]
	if !known {
		base := strings.ToLower(strings.Trim(pattern(`\W+`).ReplaceAllString(withoutAccents(path.Base(folder)), "_"),
			"_0123456789"))
		name = j.variableNames.claim(cmp.Or(base, "root") + "_dir")
		j.folders[folder] = name
		j.folderParams.set(name, folder)
		root := newObject("params", j.folderParams)
		root.comment("params", "The folders that the Talend jobs named by their absolute paths. Point them at this machine's.")
		j.files[pathsFile] = root
	}
	j.include(pathsFile)
	return name
}

func withoutAccents(text string) string {
	return pattern(`\pM`).ReplaceAllString(norm.NFD.String(text), "")
}
