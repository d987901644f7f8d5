package tests

import (
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/jobrun/jobrun/internal/must"
)

// waits is a subjob that writes its process id to the file waiting, and then waits unless there is a file go.
const waits = `{command: [/bin/sh, -c, "test -e go || { trap ': >told; exit 1' TERM; echo $$ >waiting; ` +
	`for a in 1 2 3 4 5 6 7 8 9; do for b in 1 2 3 4 5 6 7 8 9; do /bin/sleep 0.2; done; done; }"]}`

func (w *workspace) awaitCommand() (pid int) {
	w.t.Helper()
	must.Await(w.t, "the command", func() bool {
		pid, _ = strconv.Atoi(strings.TrimSpace(w.read("waiting")))
		return pid > 0
	})
	return pid
}

func TestAHandlerMayPassAnEmptyError(t *testing.T) {
	w := newWorkspace(t)
	w.write("job.yaml", "subjobs: {a: {command: [/bin/true]}}\nfinally: {tell: {command: [/bin/echo, '${error}', '${status}']}}")
	if got := w.run("job.yaml").expect(0).stdout; got != " ok\n" {
		t.Errorf("the handler printed %q", got)
	}
}

func TestAResumedRunKeepsItsEnvironmentAndTakesItsSecretsAnew(t *testing.T) {
	w := newWorkspace(t)
	w.write("job.yaml", `
name: night
params: {login: null, day: "${env:DAY}"}
connections: {db: {type: postgres, url: "postgres://127.0.0.1/db", password: "${login}"}}
subjobs:
  check: {command: [/bin/cat, ready]}
  show: {command: [/bin/echo, "${day}", "${login}"]}`)
	w.env = append(w.env, "DAY=monday")
	w.run("job.yaml", "--state", "st", "--set", "login=canary").expect(1)
	if stored := w.read("st/night.progress"); stored == "" || strings.Contains(stored, "canary") {
		t.Errorf("the progress file has %q", stored)
	}
	w.write("ready", "")
	w.env = append(w.env, "DAY=tuesday")
	w.run("job.yaml", "--state", "st", "--resume").expect(2, "give it again")
	if got := w.run("job.yaml", "--state", "st", "--resume", "--set", "login=rotated").expect(0).stdout; got != "monday rotated\n" {
		t.Errorf("the command printed %q", got)
	}
}

func TestARenamedSubjobDoesNotDoItsWorkAgain(t *testing.T) {
	w := newWorkspace(t)
	job := `
name: night
subjobs:
  first: {components: ` + appends("'first'") + `}
  files:
    components:
      in: {type: file_input, path: "in/*.csv", only_new: true, settle: 0s, schema: {line: string}}
      out: {type: file_output, from: in, path: log.csv}
  last: {for_each: [typo], command: [/bin/cat, "${item}"]}`
	w.write("in/1.csv", "line\none\n")
	w.run(w.write("job.yaml", job)).expect(1)
	job = strings.Replace(job, "typo", "in/1.csv", 1)
	w.run(w.write("job.yaml", strings.Replace(job, "first:", "start:", 1)), "--resume").expect(1, "keep the name first")
	w.run(w.write("job.yaml", job), "--resume").expect(0)
	w.run(w.write("job.yaml", strings.Replace(job, "files:", "load:", 1))).expect(1, "--reset --only files")
	w.run(w.write("job.yaml", strings.Replace(job, "files:", "files:\n    for_each: [a]", 1))).expect(1, "--reset --only files")
	w.expectLog("first", "one")
	w.run("state", "job.yaml", "--reset", "--only", "files").expect(0)
	w.run("job.yaml").expect(0)
	w.expectLog("first", "one", "first", "one")
}

func TestALoopOverFilesGoesOnInAMovedFolderAndWithoutItsBadFile(t *testing.T) {
	w := newWorkspace(t)
	w.write("old [1]/job.yaml", `
name: loop
subjobs:
  load:
    for_each: {glob: "in/*.csv"}
    components:
      in: {type: file_input, path: "${item}", only_new: true, settle: 0s, schema: {line: int}}
      out: {type: file_output, from: in, path: ../log.csv}`)
	for name, line := range map[string]string{"a": "1", "b": "bad", "c": "3"} {
		w.write("old [1]/in/"+name+".csv", "line\n"+line+"\n")
	}
	w.run("old [1]/job.yaml").expect(1, "item=in/b.csv")
	must.Succeed(t, os.Rename(w.path("old [1]"), w.path("new")))
	must.Succeed(t, os.Remove(w.path("new/in/b.csv")))
	w.run("new/job.yaml", "--resume").expect(0, "going on with the next file")
	w.run("new/job.yaml").expect(0)
	w.expectLog("1", "3")
}

func TestASignalToTheJobAndItsCommandIsNoFailure(t *testing.T) {
	w := newWorkspace(t)
	w.write("job.yaml", "subjobs: {first: {components: "+appends("'first'")+"}, wait: "+waits+"}")
	p := w.start("job.yaml")
	must.Succeed(t, syscall.Kill(w.awaitCommand(), syscall.SIGKILL))
	p.signal(syscall.SIGTERM).expect(128 + int(syscall.SIGTERM))
	w.write("go", "")
	w.run("job.yaml").expect(0)
	w.expectLog("first")
}

func TestAKillEndsTheCommandAndDoesNotCostTheNextDay(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells a command that its job was killed")
	}
	w := newWorkspace(t)
	w.write("job.yaml", "subjobs: {first: {components: "+appends("to_date(run_time())")+"}, wait: "+waits+"}")
	p := w.start("job.yaml", "--at", "2027-01-01")
	w.awaitCommand()
	p.signal(syscall.SIGKILL)
	must.Await(t, "the command to be told", func() bool { _, err := os.Stat(w.path("told")); return err == nil })
	w.write("go", "")
	w.run("job.yaml", "--at", "2027-01-02").expect(0)
	w.expectLog("2027-01-01", "2027-01-02")
}

func TestAKillDoesNotCostAnHourlyJobItsNextRun(t *testing.T) {
	w := newWorkspace(t)
	w.write("job.yaml", "subjobs: {first: {components: "+appends("string(hour(run_time()))")+"}, wait: "+waits+"}")
	p := w.start("job.yaml", "--at", "2027-01-01T10:00:00Z")
	w.awaitCommand()
	p.signal(syscall.SIGKILL)
	w.write("go", "")
	w.run("job.yaml", "--at", "2027-01-01T11:00:00Z").expect(0, "running this again")
	w.expectLog("10", "11")
}

func TestSecretsThatAQueryGivesAreNotStored(t *testing.T) {
	w := newWorkspace(t)
	w.write("setup.yaml", `
params: {version: 1}
connections: {db: {type: sqlite, url: app.db}}
subjobs:
  make:
    connection: db
    sql: |
      DROP TABLE IF EXISTS logins;
      CREATE TABLE logins AS SELECT 'eu' AS region, 'canary-eu' || :version AS password UNION SELECT 'us', 'canary-us' || :version`)
	w.write("job.yaml", `
name: night
connections: {db: {type: sqlite, url: app.db}}
subjobs:
  login: {connection: db, query: "SELECT max(password) AS api_key, substr(max(password), 10) AS version FROM logins"}
  each:
    for_each: {connection: db, query: SELECT * FROM logins ORDER BY region}
    command: [/bin/sh, -c, 'test -e "$0" && echo "$@"', "${region}", "${password}", "${api_key}", "${version}"]`)
	w.run("setup.yaml").expect(0)
	w.write("eu", "")
	failed := w.run("job.yaml", "--state", "st").expect(1, "region=us")
	if stored := w.read("st/night.progress"); stored == "" || strings.Contains(stored+failed.stderr, "canary") {
		t.Errorf("the progress file has %q, and the log %q", stored, failed.stderr)
	}
	w.run("setup.yaml", "--set", "version=2").expect(0)
	w.write("us", "")
	if got := w.run("job.yaml", "--state", "st", "--resume").expect(0).stdout; got != "canary-us2 canary-us2 1\n" {
		t.Errorf("the command printed %q", got)
	}
	if stored := w.read("st/night.progress"); strings.Contains(stored, "canary") {
		t.Errorf("the progress file has %q", stored)
	}
}
