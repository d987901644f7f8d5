package reference

import (
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/executor/jobfile"
	"github.com/jobrun/jobrun/schema"
)

const lineWidth = 100

// List writes a line for each type.
func List(w io.Writer, types []components.Type) {
	for _, group := range groups {
		fmt.Fprintln(w, group)
		for _, t := range inGroup(types, group) {
			summary, _, _ := strings.Cut(t.Doc, ". ")
			writeWrapped(w, fmt.Sprintf("  %-16s ", t.Name), 19, strings.TrimSuffix(summary, "."))
		}
		fmt.Fprintln(w)
	}
	fmt.Fprintln(w, "`jobrun components TYPE` shows a type's settings.")
}

// Help writes one type with all its settings.
func Help(w io.Writer, types []components.Type, name string) error {
	var names []string
	for _, t := range slices.Backward(types) {
		names = append(names, t.Name)
		if t.Name == name || slices.Contains(t.Aliases, name) {
			fmt.Fprintln(w, strings.Join(append([]string{t.Name}, t.Aliases...), ", also "))
			writeWrapped(w, "  ", 2, t.Doc)
			fmt.Fprintln(w)
			writeFields(w, "", allFields(t))
			return nil
		}
	}
	return schema.Unknown("type", name, names)
}

func writeFields(w io.Writer, prefix string, fields []jobfile.Field) {
	for _, field := range fields {
		note := describe(field)
		if field.Required {
			note += "; required"
		} else if field.Default != "" {
			note += "; default " + field.Default
		}
		fmt.Fprintf(w, "  %s%s (%s)\n", prefix, field.Key, note)
		writeWrapped(w, "      ", 6, field.Doc)
		writeFields(w, prefix+field.Key+".", valueOf(field.Type).fields)
	}
}

func writeWrapped(w io.Writer, line string, indent int, text string) {
	for word := range strings.FieldsSeq(text) {
		if len(line)+len(word) > lineWidth {
			fmt.Fprintln(w, strings.TrimRight(line, " "))
			line = strings.Repeat(" ", indent)
		}
		line += word + " "
	}
	fmt.Fprintln(w, strings.TrimRight(line, " "))
}

// sharedBlocks are described once, at the end of the page.
var sharedBlocks = []reflect.Type{
	reflect.TypeFor[components.Format](), reflect.TypeFor[components.Stop](), reflect.TypeFor[components.Pool](), reflect.TypeFor[components.TLS](),
}

var escapeMarkdown = strings.NewReplacer("|", `\|`, "*", `\*`, "<", `\<`, "$", `\$`, `\`, `\\`).Replace

// Markdown writes the reference page of the manual.
func Markdown(w io.Writer, types []components.Type) {
	fmt.Fprint(w, "# Components\n\n<!-- Made from the components' declarations by: go test ./cli/reference -update -->\n\n",
		"Every key of a [job file](job-files.md). `jobrun components TYPE` shows the same, and `jobrun schema` gives it to an editor.\n\n")
	for _, group := range groups {
		var links []string
		for _, t := range inGroup(types, group) {
			links = append(links, fmt.Sprintf("[%s](#%[1]s)", t.Name))
		}
		fmt.Fprintf(w, "- %s: %s\n", group, strings.Join(links, ", "))
	}
	fmt.Fprint(w, "\n## The job\n")
	writeTable(w, jobfile.Fields(reflect.TypeFor[jobfile.Settings]()))
	endpoint := jobfile.Fields(reflect.TypeFor[components.Endpoint]())
	for _, group := range groups {
		fmt.Fprintf(w, "\n## %s\n\nEach takes `type`, and:\n", group)
		if group == connections {
			writeTable(w, endpoint)
		} else {
			writeTable(w, commonFields(group))
		}
		for _, t := range inGroup(types, group) {
			fmt.Fprintf(w, "\n### %s\n\n%s", t.Name, escapeMarkdown(t.Doc))
			for _, alias := range t.Aliases {
				fmt.Fprintf(w, " Also named `%s`.", alias)
			}
			fmt.Fprintln(w)
			writeTable(w, slices.DeleteFunc(ownFields(t), func(field jobfile.Field) bool {
				return group == connections && slices.ContainsFunc(endpoint, func(common jobfile.Field) bool { return common.Doc == field.Doc })
			}))
		}
	}
	fmt.Fprint(w, "\n## Shared settings\n")
	for _, block := range sharedBlocks {
		fmt.Fprintf(w, "\n### %s\n", strings.ToLower(block.Name()))
		writeTable(w, jobfile.Fields(block))
	}
}

func writeTable(w io.Writer, fields []jobfile.Field) {
	if len(fields) > 0 {
		fmt.Fprint(w, "\n| Key | Value | Default | Meaning |\n|---|---|---|---|\n")
		writeRows(w, "", fields)
	}
}

func writeRows(w io.Writer, prefix string, fields []jobfile.Field) {
	for _, field := range fields {
		v, takes, fallback := valueOf(field.Type), describe(field), field.Default
		if slices.Contains(sharedBlocks, v.structure) {
			takes, v.fields = fmt.Sprintf("[%s](#%[1]s)", strings.ToLower(v.structure.Name())), nil
		}
		if field.Required {
			fallback = "required"
		}
		fmt.Fprintf(w, "| `%s%s` | %s | %s | %s |\n", prefix, field.Key, takes, fallback, escapeMarkdown(field.Doc))
		writeRows(w, prefix+field.Key+".", v.fields)
	}
}
