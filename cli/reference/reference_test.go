package reference

import (
	"bytes"
	"flag"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"gopkg.in/yaml.v3"

	"github.com/jobrun/jobrun/components/all"
	"github.com/jobrun/jobrun/executor/jobfile"
)

var update = flag.Bool("update", false, "rewrite docs/components.md")

func TestTheReferencePageIsCurrent(t *testing.T) {
	const path = "../../docs/components.md"
	var page bytes.Buffer
	Markdown(&page, all.Types())
	if *update {
		if err := os.WriteFile(path, page.Bytes(), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if stored, _ := os.ReadFile(path); !bytes.Equal(stored, page.Bytes()) {
		t.Error("docs/components.md is stale; run go test ./cli/reference -update")
	}
}

func TestEverySettingIsDescribed(t *testing.T) {
	var check func(owner string, fields []jobfile.Field)
	check = func(owner string, fields []jobfile.Field) {
		for _, field := range fields {
			if !strings.HasSuffix(field.Doc, ".") {
				t.Errorf("%s.%s has the description %q", owner, field.Key, field.Doc)
			}
			check(owner+"."+field.Key, valueOf(field.Type).fields)
		}
	}
	for _, component := range all.Types() {
		check(component.Name, append(ownFields(component), jobfile.Field{Doc: component.Doc, Type: reflect.TypeFor[string]()}))
	}
}

func TestTheJSONSchemaAcceptsTheExamplesAndRefusesMistakes(t *testing.T) {
	text, err := JSONSchema(all.Types())
	if err != nil {
		t.Fatal(err)
	}
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	compiler := jsonschema.NewCompiler()
	if err != nil || compiler.AddResource("job.json", document) != nil {
		t.Fatalf("the schema is not JSON: %v", err)
	}
	compiled := compiler.MustCompile("job.json")
	validate := func(job string) error {
		var parsed any
		if err := yaml.Unmarshal([]byte(job), &parsed); err != nil {
			t.Fatal(err)
		}
		return compiled.Validate(parsed)
	}
	paths, _ := filepath.Glob("../../jobs/*.yaml")
	for _, path := range paths {
		if job, _ := os.ReadFile(path); !strings.Contains(path, ".test.") && validate(string(job)) != nil {
			t.Errorf("%s: %v", path, validate(string(job)))
		}
	}
	quickstart, _ := os.ReadFile("../../jobs/quickstart.yaml")
	for right, wrong := range map[string]string{"where:": "were:", "type: filter": "type: sieve", "rows: 8": "rows: many", "url: embedded": "uri: x"} {
		if validate(strings.Replace(string(quickstart), right, wrong, 1)) == nil {
			t.Errorf("%q in place of %q was accepted", wrong, right)
		}
	}
}
