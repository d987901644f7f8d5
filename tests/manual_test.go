package tests

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/all"
	"github.com/jobrun/jobrun/components/file"
	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/schema"
)

var (
	fencedBlock = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```")
	pageLink    = regexp.MustCompile(`\]\(([^)#:]+)(?:#[^)]*)?\)`)
	variable    = regexp.MustCompile(`\$\{env:(\w+)\}`)
)

func manualPages(t *testing.T) map[string]string {
	t.Helper()
	pages := map[string]string{}
	top, _ := filepath.Glob("../*.md")
	docs, _ := filepath.Glob("../docs/*.md")
	for _, path := range append(top, docs...) {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		pages[path] = string(text)
	}
	return pages
}

// Each job runs as `jobrun bench` runs it: on made-up rows, with its outputs encoded and discarded.
func TestEveryJobInTheManualRuns(t *testing.T) {
	checked := 0
	for path, page := range manualPages(t) {
		for i, block := range fencedBlock.FindAllStringSubmatch(page, -1) {
			if block[1] != "yaml" || !strings.Contains("\n"+block[2], "\ncomponents:") {
				continue
			}
			w := newWorkspace(t)
			w.copyJobs()
			for _, name := range variable.FindAllStringSubmatch(block[2], -1) {
				w.env = append(w.env, name[1]+"=set")
			}
			job := w.write(fmt.Sprintf("jobs/%s-%d.yaml", filepath.Base(path), i), block[2])
			w.run("check", job).expect(0)
			if strings.Contains(block[2], "sftp://") {
				continue // bench would read the files on that server
			}
			w.makeInputFiles(job)
			if run := w.run("bench", job, "--rows", "100", "--runs", "1", "--warmup", "0"); run.code != 0 {
				t.Errorf("%s:\n%s", path, run.stderr)
			}
			checked++
		}
	}
	if checked == 0 {
		t.Error("found no job in the manual")
	}
}

// makeInputFiles gives each file_input of a job a file with one row.
func (w *workspace) makeInputFiles(job string) {
	w.t.Helper()
	loaded, err := executor.Load(job, executor.Options{Types: all.Types(), Changes: executor.Changes{Offline: true}})
	if err != nil {
		w.t.Fatal(err)
	}
	for _, source := range loaded.Graph().Sources {
		input, ok := source.Component.(*file.Input)
		if !ok {
			continue
		}
		var columns []string
		for _, field := range input.Schema.Fields() {
			value := map[arrow.Type]string{arrow.STRING: `'{"id":1}'`, arrow.DATE32: "'2027-01-02'", arrow.TIMESTAMP: "'2027-01-02'"}[field.Type.ID()]
			if _, nested := field.Type.(arrow.NestedType); !nested {
				columns = append(columns, fmt.Sprintf("%q: %q", field.Name, "CAST("+cmp.Or(value, "1")+" AS "+schema.TypeName(field.Type)+")"))
			}
		}
		w.write("make.yaml", fmt.Sprintf(`components:
  row: {type: generate, rows: 1, columns: {%s}}
  out: {type: file_output, from: row, path: %q}`, strings.Join(columns, ", "), strings.ReplaceAll(string(input.Path[0]), "*", "a")))
		format := components.Format{Type: input.Format.Type, XMLOptions: input.Format.XMLOptions, TextOptions: input.Format.TextOptions}
		format.FixedOptions = input.Format.FixedOptions
		writer := components.Type{Name: "file_output", New: func() components.Component { return &file.Output{Format: format} }}
		maker, err := executor.Load(w.path("make.yaml"), executor.Options{Types: append(all.Types(), writer), StateDir: w.path(".state")})
		if err == nil {
			_, err = maker.Run(w.t.Context())
		}
		if err != nil {
			w.t.Fatal(err)
		}
	}
}

// The sh blocks of a page run in turn, in a folder with the example jobs. Commands
// that need root, a server or much time stand in console blocks.
func TestEveryCommandInTheManualRuns(t *testing.T) {
	for path, page := range manualPages(t) {
		w := newWorkspace(t)
		w.copyJobs()
		w.write("job.yaml", copyJob)
		for _, block := range fencedBlock.FindAllStringSubmatch(page, -1) {
			if block[1] != "sh" {
				continue
			}
			script := strings.NewReplacer("go run ./cmd/jobrun", "jobrun", "go test ./...", "").Replace(block[2])
			shell := exec.CommandContext(t.Context(), "sh", "-ec", script)
			shell.Dir, shell.Env = w.dir, []string{"PATH=" + filepath.Dir(binary) + ":/usr/bin:/bin", "XDG_STATE_HOME=" + w.path(".state")}
			if output, err := shell.CombinedOutput(); err != nil {
				t.Errorf("%s:\n%s%v\n%s", path, script, err, output)
			}
		}
	}
}

func TestEveryLinkInTheManualLeadsToAFile(t *testing.T) {
	pages := manualPages(t)
	for path, page := range pages {
		for _, link := range pageLink.FindAllStringSubmatch(fencedBlock.ReplaceAllString(page, ""), -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(path), link[1])); err != nil {
				t.Errorf("%s: %v", path, err)
			}
		}
		if name := strings.TrimPrefix(path, "../"); strings.HasPrefix(name, "docs/") && !strings.Contains(pages["../README.md"], "("+name+")") {
			t.Errorf("the README does not list %s", name)
		}
	}
}

// A recipe is a job, and the csv block that may follow it is what the job prints.
func TestEveryRecipeGivesItsResult(t *testing.T) {
	blocks := fencedBlock.FindAllStringSubmatch(manualPages(t)["../docs/cookbook.md"], -1)
	if len(blocks) == 0 {
		t.Fatal("found no recipe")
	}
	var printed string
	for _, block := range blocks {
		if block[1] == "yaml" {
			w := newWorkspace(t)
			w.copyJobs()
			printed = w.run(w.write("jobs/recipe.yaml", block[2])).expect(0).stdout
		} else if printed != block[2] {
			t.Errorf("a recipe printed\n%s\nand not\n%s", printed, block[2])
		}
	}
}
