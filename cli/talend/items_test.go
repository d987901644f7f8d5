package talend_test

import (
	"cmp"
	"errors"
	"fmt"
	"html"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jobrun/jobrun/cli/talend"
	"github.com/jobrun/jobrun/components/all"
	"github.com/jobrun/jobrun/executor"
)

// These functions write the XML of Talend's items.

func attributes(pairs ...string) (text string) {
	for i := 0; i < len(pairs); i += 2 {
		text += fmt.Sprintf(` %s="%s"`, pairs[i], strings.ReplaceAll(html.EscapeString(pairs[i+1]), "\n", "&#10;"))
	}
	return text
}

// component takes an id such as tMap_1, and settings as NAME=VALUE or as XML.
func component(id string, parts ...string) string {
	kind, _, _ := strings.Cut(id, "_")
	return "<node" + attributes("componentName", kind) + ">" + settings(append(parts, "UNIQUE_NAME="+id)...) + "</node>"
}

func settings(parts ...string) (text string) {
	for _, part := range parts {
		name, value, _ := strings.Cut(part, "=")
		switch {
		case part[0] == '<':
			text += part
		case value == "true" || value == "false":
			text += "<elementParameter" + attributes("field", "CHECK", "name", name, "value", value) + "/>"
		default:
			text += "<elementParameter" + attributes("field", "TEXT", "name", name, "value", value) + "/>"
		}
	}
	return text
}

// table takes its cells as COLUMN=VALUE, row after row.
func table(name string, cells ...string) string {
	text := "<elementParameter" + attributes("field", "TABLE", "name", name) + ">"
	for _, cell := range cells {
		column, value, _ := strings.Cut(cell, "=")
		text += "<elementValue" + attributes("elementRef", column, "value", value) + "/>"
	}
	return text + "</elementParameter>"
}

// entry reads "name Type attribute=value...". A type in small letters is not nullable.
func entry(tag, spec string, more ...string) string {
	words := strings.Fields(spec)
	kind := cmp.Or(map[string]string{"int": "Integer"}[words[1]], words[1])
	pairs := []string{"name", words[0], "type", "id_" + kind, "nullable", fmt.Sprint(kind == words[1])}
	for _, word := range words[2:] {
		key, value, _ := strings.Cut(word, "=")
		pairs = append(pairs, key, value)
	}
	return "<" + tag + attributes(append(pairs, more...)...) + "/>"
}

// columnsOf takes columns with commas between.
func columnsOf(connector, name, columns string) string {
	text := "<metadata" + attributes("connector", connector, "name", name) + ">"
	for spec := range strings.SplitSeq(columns, ",") {
		text += entry("column", spec)
	}
	return text + "</metadata>"
}

func columns(specs string) string { return columnsOf("FLOW", "", specs) }

// mapped is a table of a tMap, whose entries are "name Type := Java".
type mapped struct {
	tag, name  string
	attributes []string
	entries    []string
}

func input(name string, options []string, entries ...string) mapped {
	return mapped{"inputTables", name, options, entries}
}

func output(name string, options []string, entries ...string) mapped {
	return mapped{"outputTables", name, options, entries}
}

func variables(entries ...string) mapped { return mapped{"varTables", "Var", nil, entries} }

func where(condition string, more ...string) []string {
	return append(more, "expressionFilter", condition, "activateExpressionFilter", "true")
}

func mapping(tables ...mapped) string {
	schemas, data := "", ""
	for _, t := range tables {
		var specs []string
		data += "<" + t.tag + attributes(append(t.attributes, "name", t.name)...) + ">"
		for _, e := range t.entries {
			spec, expression, _ := strings.Cut(e, ":=")
			specs, data = append(specs, spec), data+entry("mapperTableEntries", spec, "expression", expression)
		}
		data += "</" + t.tag + ">"
		if t.tag == "outputTables" {
			schemas += columnsOf("FLOW", t.name, strings.Join(specs, ","))
		}
	}
	return schemas + "<nodeData>" + data + "</nodeData>"
}

// links reads lines such as "tMap_1 FLOW out tLogRow_1". LOOKUP is a flow, and a RUN_IF has its condition at the end.
func links(lines ...string) (text string) {
	for _, line := range lines {
		words, style := strings.SplitN(line+" ", " ", 5), "0"
		if words[1] == "LOOKUP" {
			words[1], style = "FLOW", "8"
		}
		text += "<connection" + attributes("source", words[0], "connectorName", words[1], "label", words[2],
			"metaname", words[2],
			"target", words[3], "lineStyle", style) + ">" + settings("CONDITION="+words[4]) + "</connection>"
	}
	return text
}

// contexts takes variables as "name Type := value".
func contexts(environment string, variables ...string) string {
	text := "<context" + attributes("name", environment) + ">"
	for _, v := range variables {
		spec, value, _ := strings.Cut(v, " := ")
		text += entry("contextParameter", spec, "value", value)
	}
	return text + "</context>"
}

func process(parts ...string) string {
	return `<?xml version="1.0" encoding="UTF-8"?>` + "\n" +
		`<talendfile:ProcessType xmlns:talendfile="platform:/resource/org.talend.model/model/TalendFile.xsd" ` +
		`defaultContext="Default">` +
		strings.Join(parts, "\n") + "</talendfile:ProcessType>"
}

func reader(id, file, specs string, more ...string) string {
	return component(id, append(more, "FILENAME="+file, `FIELDSEPARATOR=";"`, `ROWSEPARATOR="\n"`, "HEADER=0",
		"DIE_ON_ERROR=false", columns(specs))...)
}

func writer(id, file, specs string, more ...string) string {
	return component(id, append(more, "FILENAME="+file, `FIELDSEPARATOR=";"`, `ROWSEPARATOR="\n"`, columns(specs))...)
}

// workspace has a project in its folder project, and the import in jobs.
type workspace struct {
	*testing.T
	dir    string
	result *talend.Result
}

func newWorkspace(t *testing.T) *workspace { return &workspace{T: t, dir: t.TempDir()} }

func (w *workspace) write(name, content string) {
	w.Helper()
	path := filepath.Join(w.dir, name)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)); err != nil {
		w.Fatal(err)
	}
}

func (w *workspace) item(name string, parts ...string) {
	w.write("project/process/"+name+"_0.1.item", process(parts...))
}

func (w *workspace) read(name string) string {
	content, err := os.ReadFile(filepath.Join(w.dir, "jobs", name))
	if errors.Is(err, fs.ErrNotExist) {
		return "(missing)"
	} else if err != nil {
		w.Fatal(err)
	}
	return string(content)
}

func (w *workspace) importFrom(source string) {
	w.Helper()
	var err error
	w.result, err = talend.Import(filepath.Join(w.dir, source))
	if err == nil {
		err = w.result.Write(filepath.Join(w.dir, "jobs"))
	}
	if err != nil {
		w.Fatal(err)
	}
}

func (w *workspace) load(job string, params ...string) (*executor.Job, error) {
	options := executor.Options{Types: all.Types(), StateDir: filepath.Join(w.dir, "state"), Params: map[string]string{}}
	for i := 0; i < len(params); i += 2 {
		options.Params[params[i]] = params[i+1]
	}
	if w.result == nil {
		w.importFrom("project")
	}
	return executor.Load(filepath.Join(w.dir, "jobs", job+".yaml"), options)
}

func (w *workspace) try(job string, params ...string) error {
	w.Helper()
	loaded, err := w.load(job, params...)
	if err != nil {
		w.Fatalf("%v\n%s", err, w.read(job+".yaml"))
	}
	_, err = loaded.Run(w.Context())
	return err
}

func (w *workspace) run(job string, params ...string) {
	w.Helper()
	if err := w.try(job, params...); err != nil {
		w.Fatalf("%v\n%s", err, w.read(job+".yaml"))
	}
}

// expect compares a file with lines that have a bar between them.
func (w *workspace) expect(name, want string) {
	w.Helper()
	if got := strings.ReplaceAll(strings.TrimSuffix(w.read(name), "\n"), "\n", "|"); got != want {
		w.Errorf("%s has\n%s\nwant\n%s", name, got, want)
	}
}

func (w *workspace) contains(name string, parts ...string) {
	w.Helper()
	for _, part := range parts {
		if text := w.read(name); !strings.Contains(text, part) {
			w.Errorf("%s lacks %q:\n%s", name, part, text)
		}
	}
}
