package expr

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the function reference in docs/expressions.md")

const (
	referencePath   = "../../docs/expressions.md"
	referenceMarker = "<!-- The rest is written by `go test ./internal/expr -update`, from the table of functions. -->\n"
)

func reference() string {
	var page strings.Builder
	for _, family := range families() {
		fmt.Fprintf(&page, "\n### %s\n\n| Function | Gives | Example |\n|---|---|---|\n", family.title)
		for _, fn := range family.functions {
			var parameters []string
			for _, p := range fn.parameters() {
				text := p.name + strings.Repeat("...", int(bit(p.repeated)))
				if p.fallback != "" {
					text += " = " + p.fallback
				}
				if p.optional {
					text = "[" + text + "]"
				}
				parameters = append(parameters, text)
			}
			names := fn.names()
			call := fmt.Sprintf("`%s(%s)`", names[0], strings.Join(parameters, ", "))
			for _, alias := range names[1:] {
				call += ", `" + alias + "`"
			}
			for _, cell := range []string{call, fn.doc, fmt.Sprintf("`%s` is `%s`", fn.example, fn.gives)} {
				fmt.Fprintf(&page, "| %s ", strings.ReplaceAll(cell, "|", `\|`))
			}
			page.WriteString("|\n")
		}
	}
	return page.String()
}

func TestReferencePageIsCurrent(t *testing.T) {
	page, err := os.ReadFile(referencePath)
	if err != nil {
		t.Fatal(err)
	}
	prose, _, _ := strings.Cut(string(page), referenceMarker)
	want := prose + referenceMarker + reference()
	if *update {
		if err := os.WriteFile(referencePath, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if string(page) != want {
		t.Error("docs/expressions.md is stale; run go test ./internal/expr -update")
	}
	for name := range aggregateNames() {
		if !strings.Contains(prose, "`"+name+"`") && !strings.Contains(prose, "`"+name+"(") {
			t.Errorf("docs/expressions.md does not mention %s", name)
		}
	}
}
