package tests

import (
	"fmt"
	"maps"
	"strings"
	"testing"
)

func talendItem(component, setting, value string) string {
	return fmt.Sprintf(`<talendfile:ProcessType xmlns:talendfile="t"><node componentName="%s">
		<elementParameter name="UNIQUE_NAME" value="%[1]s_1"/>
		<elementParameter name="%s" value='%s'/></node></talendfile:ProcessType>`,
		component, setting, value)
}

func TestImportListsEachTalendJobAndExitsWithThreeIfOneNeedsWork(t *testing.T) {
	w := newWorkspace(t)
	w.write("project/process/greet_0.1.item", talendItem("tWarn", "MESSAGE", `"hello from " + jobName`))
	w.write("project/process/mail_0.1.item", talendItem("tSendMail", "TO", `"ops@example.com"`))
	w.run("import", "project").expect(2, "--out")
	listing := w.run("import", "project", "--out", "jobs").expect(3).stdout
	for _, line := range []string{"ready       jobs/greet.yaml\n", "needs work  jobs/mail.yaml\n", "1 of 2 jobs are ready"} {
		if !strings.Contains(listing, line) {
			t.Errorf("the listing lacks %q:\n%s", line, listing)
		}
	}
	if said := w.run("jobs/greet.yaml").expect(0).stdout; said != "hello from greet\n" {
		t.Errorf("the job printed %q", said)
	}
	w.run("check", "jobs/mail.yaml").expect(2, "tSendMail_1 needs work: run a mail program")
	w.run("import", "project", "--out", "jobs").expect(2, "nothing is overwritten")
	w.run("import", "project/process/greet_0.1.item", "--out", "one").expect(0)
}

func TestCheckNamesTheCounterpartOfTalendAndJava(t *testing.T) {
	w := newWorkspace(t)
	w.write("job.yaml", `components:
  rows: {type: generate, rows: 1, columns: {n: n}}
  sign: {type: map, from: rows, columns: {sign: "n > 0 ? 1 : 0"}}
  once: {type: tUniqRow, from: rows}
  out: {type: discard, from: sign}`)
	w.run("check", "job.yaml").expect(2, "if(a, b, c)", "tUniqRow is Talend's name; in its place use dedupe")
}

func TestSubjobsHandleWholeFilesOnDisk(t *testing.T) {
	w := newWorkspace(t)
	w.write("in/a [1].csv", "a")
	w.write("in/deep/b.csv", "b")
	w.write("job.yaml", `params: {name: ""}
subjobs:
  one: {copy: "in/a [1].csv", to: "copies/${name:-first}.csv"}
  all: {move: "in/**/*.csv", into: done}
  again: {move: "in/deep/b.csv", into: done/deep}
  left: {list: "in/**"}
  tidy: {delete: "done/deep/*", if: all.rows_read = 2 AND left.rows_read = 0}
  count: {list: "done/**"}
  missing: {copy: no.csv, into: done, if: count.rows_read = 1}`)
	w.run("job.yaml").expect(1, "missing: ", "no.csv: file does not exist")
	if got := w.read("copies/first.csv") + w.read("done/a [1].csv"); got != "aa" {
		t.Errorf("the files have %q", got)
	}
	w.write("bad.yaml", `subjobs: {a: {copy: a.csv}, b: {delete: "s3://lake/a"}}`)
	w.run("check", "bad.yaml").expect(2, "copy needs either to", "needs a connection of type s3 or sftp")
}

func TestSubjobsHandleWholeFilesOnServers(t *testing.T) {
	for name, start := range fileServers {
		t.Run(name, func(t *testing.T) {
			s, w := start(t), newWorkspace(t)
			s.put("in/a.bin", "\x00a")
			s.put("in/empty.bin", "")
			s.put("in/c.txt", "c")
			w.write("job.yaml", strings.ReplaceAll(`connections: {server: {`+s.connection+`}}
subjobs:
  fetch: {copy: "ROOT/in/*.bin", into: local, connection: server}
  send: {copy: local/a.bin, to: "ROOT/out/sent.bin", connection: server}
  archive:
    for_each: {glob: "ROOT/in/*.bin", connection: server}
    move: ${item}
    into: ROOT/out/old
    connection: server
  tidy: {delete: "ROOT/in/c.txt", connection: server}`, "ROOT", s.root))
			w.run("job.yaml").expect(0)
			want := map[string]string{"out/sent.bin": "\x00a", "out/old/a.bin": "\x00a", "out/old/empty.bin": ""}
			if got := s.files("out"); !maps.Equal(got, want) || len(s.files("in")) > 0 {
				t.Errorf("the server has %q and %q", got, s.files("in"))
			}
		})
	}
}
