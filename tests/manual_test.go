package tests

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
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

func TestEveryJobInTheManualPassesCheck(t *testing.T) {
	w := newWorkspace(t)
	w.copyJobs()
	checked := 0
	for path, page := range manualPages(t) {
		for i, block := range fencedBlock.FindAllStringSubmatch(page, -1) {
			if block[1] != "yaml" || !strings.Contains("\n"+block[2], "\ncomponents:") {
				continue
			}
			for _, name := range variable.FindAllStringSubmatch(block[2], -1) {
				w.env = append(w.env, name[1]+"=set")
			}
			job := w.write(fmt.Sprintf("jobs/%s-%d.yaml", filepath.Base(path), i), block[2])
			if run := w.run("check", job); run.code != 0 {
				t.Errorf("%s:\n%s", path, run.stderr)
			}
			checked++
		}
	}
	if checked == 0 {
		t.Error("found no job in the manual")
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
