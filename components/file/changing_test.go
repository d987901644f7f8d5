package file_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/internal/must"
)

// openToAppend returns a file that stays open until the test closes it or ends.
func (b *bed) openToAppend(name, text string) *os.File {
	b.t.Helper()
	f := must.Get(os.OpenFile(b.path(name), os.O_WRONLY|os.O_APPEND, 0))
	b.t.Cleanup(func() { f.Close() })
	must.Get(f.WriteString(text))
	return f
}

func needLeases(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells whether a file is open for writing")
	}
}

func TestAFileThatChangesWhileItIsReadFailsTheRun(t *testing.T) {
	// With one executor, the first batch is committed long before the end of the file is read.
	const rows = 600_000
	content := "n\n" + strings.Repeat("1234567\n", rows)
	for _, c := range []struct {
		name, file string
		change     func(b *bed, file string)
		fails      bool
	}{
		{"cut", "a.csv", func(b *bed, file string) { b.must(os.Truncate(b.path(file), int64(len(content)-4))) }, true},
		{"written anew", "a.csv", func(b *bed, file string) { b.write(file, strings.ReplaceAll(content, "7", "8")) }, true},
		{"written anew and longer", "a.csv", func(b *bed, file string) {
			b.write(file, strings.ReplaceAll(content, "7", "77"))
		}, true},
		{"written anew", "a.parquet", func(b *bed, file string) { b.openToAppend(file, "more") }, true},
		{"appended to", "a.csv", func(b *bed, file string) { b.openToAppend(file, "1\n2") }, false},
		{"renamed over", "a.csv", func(b *bed, file string) { b.arrive("./"+file, "n\n1\n") }, false},
	} {
		b := newBed(t)
		b.executors = 1
		b.write("a.csv", content)
		if c.file != "a.csv" {
			b.run(generate(rows, "n: n"), output(c.file))
		}
		change := sync.OnceFunc(func() { c.change(b, c.file) })
		report, err := b.try(input(c.file), b.sink(func(components.Batch) error { change(); return nil }))
		if c.fails && (err == nil || !strings.Contains(err.Error(), "changed while it was being read")) ||
			!c.fails && (err != nil || report.Components["in"].RowsIn != rows) {
			t.Errorf("%s %s: got %v and %d rows", c.file, c.name, err, report.Components["in"].RowsIn)
		}
	}
}

func TestAFileIsNotReadWhileItsSenderPauses(t *testing.T) {
	needLeases(t)
	b := newBed(t)
	b.write("in/b.csv", "n\n7\n")
	b.write("in/a.csv", "n\n")
	sender := b.openToAppend("in/a.csv", "12")
	b.otherJob().fails("its last row is unfinished", input("in/a.csv"), output("plain.csv"))
	b.run(input("in", "move_to: done", atOnce), output("out.csv"))
	b.expect("out.csv", "n\n7\n")

	stop := b.otherJob().start(input("in", "move_to: done", watching), output("out.csv"))
	b.arrive("in/c.csv", "n\n8\n")
	b.await("out.csv", "n\n7\n8\n")
	must.Get(sender.WriteString("345\n"))
	b.must(sender.Close())
	b.await("out.csv", "n\n7\n8\n12345\n")
	b.must(stop())
}

func TestAFileThatGrowsBeforeThePublishIsNeitherPublishedNorMoved(t *testing.T) {
	b := newBed(t)
	b.write("in/a.csv", "n\n12")
	sink := b.sink(func(components.Batch) error { return b.openToAppend("in/a.csv", "345\n").Close() })
	grow := strings.Replace(sink, "out:", "grow:", 1)
	b.fails("changed while it was being read", input("in", "move_to: done", atOnce), output("out.csv"), grow)
	b.expectFiles(".", "in/a.csv")
}

func TestAWatchSetsABadFileAsideWhole(t *testing.T) {
	large := gzipped("n\n" + strings.Repeat("1234567\n", 300_000))
	bad := map[string]string{
		"1-cut.csv.gz": large[:len(large)-9], "2-header.csv": "m\n1\n", "3-rows.csv": "n\nx\ny\n",
		"4-damaged.parquet": "PAR1", "5-unknown.txt": "", "6-array.json": `[{"n":1},`,
	}
	for _, moves := range []string{"", "move_to: done"} {
		b := newBed(t)
		for name, content := range bad {
			b.write("in/"+name, content)
		}
		b.write("in/0.csv", "n\n0\n")
		b.write("in/9.csv", "n\nx\n9\n")
		job := []string{input("in", watching, moves), output("out.csv"),
			"bad: {type: file_output, from: in.reject, path: bad.jsonl}"}
		if report := b.runUntil(len(bad)+3, job...); report.ExitCode != executor.ExitIncomplete {
			t.Errorf("the exit code is %d", report.ExitCode)
		}
		for _, reason := range []string{"cut short", "header has no column", "every row was rejected",
			"4-damaged", "does not tell", "6-array"} {
			if !strings.Contains(b.read("bad.jsonl"), reason) {
				t.Errorf("the rejects lack %q:\n%s", reason, b.read("bad.jsonl"))
			}
		}
		b.write("in/last.csv", "n\n10\n")
		if report := b.runUntil(1, job...); report.ExitCode != executor.ExitOK {
			t.Errorf("the second run's exit code is %d", report.ExitCode)
		}
		b.expect("out.csv", "n\n0\n9\n10\n")
		if moves != "" {
			for name, content := range bad {
				b.expect("done/rejected/"+name, content)
			}
			continue
		}
		// A file gets another chance when it, or the job, has been mended.
		b.write("in/3-rows.csv", "n\n3\n")
		b.runUntil(1, job...)
		b.expect("out.csv", "n\n0\n9\n10\n3\n")
		b.runUntil(2, strings.Replace(job[0], "{n: long}", "{m: long}", 1), output("m.csv"))
		b.expect("m.csv", "m\n1\n")
	}
}

func TestAListOfReadFilesThatHasLostLinesIsRefused(t *testing.T) {
	b := newBed(t)
	job := []string{input("in", "only_new: true", atOnce), output("out.csv")}
	for n := range 3 {
		b.write(fmt.Sprint("in/", n, ".csv"), fmt.Sprintf("n\n%d\n", n))
		b.run(job...)
	}
	list := must.Get(filepath.Glob(b.state + "/*/in/read.jsonl"))[0]
	whole := string(must.Get(os.ReadFile(list)))
	lines := slices.Collect(strings.Lines(whole))
	for _, damaged := range []string{"", whole[:len(whole)-5], lines[0] + lines[1], lines[1] + lines[2], lines[0] + lines[2]} {
		b.must(os.WriteFile(list, []byte(damaged), 0o600))
		b.fails("is damaged", job...)
	}
	b.must(os.Remove(list))
	b.fails("--reset in", job...)
	b.must(os.WriteFile(list, []byte(whole), 0o600))
	b.run(job...)
	b.expect("out.csv", "n\n0\n1\n2\n")
}

func TestReadFilesAreKnownAfterAMoveOrAWiderGlob(t *testing.T) {
	b := newBed(t)
	run := func(path string) { b.run(input(path, "only_new: true", atOnce), output("out.csv")) }
	b.write("data/in/a.csv", "n\n0\n")
	b.write("data/in/b.jsonl", numbers(1, 2))
	b.write("data/more/a.csv", "n\n2\n")
	run("data/in/*.csv")
	run("data/in/*")

	copied := filepath.Join(t.TempDir(), "copy")
	b.must(os.CopyFS(copied, os.DirFS(b.dir)))
	b.dir = copied
	run("data/in/*")
	run("data/**/*")
	b.must(os.Rename(b.path("data"), b.path("renamed")))
	run("renamed/**/*")
	b.expect("out.csv", "n\n0\n1\n2\n")
}

func TestGzipMayBePaddedWithZeros(t *testing.T) {
	b := newBed(t)
	padding := strings.Repeat("\x00", 100_000)
	b.write("a.jsonl.gz", gzipped(numbers(0, 2))+padding+gzipped(numbers(2, 3))+"\x00")
	b.run(input("a.jsonl.gz"), output("out.jsonl"))
	b.expect("out.jsonl", numbers(0, 3))
	for _, content := range []string{gzipped(numbers(0, 2)) + padding + "x", padding} {
		b.write("a.jsonl.gz", content)
		b.fails("damaged", input("a.jsonl.gz"), output("out.jsonl"))
	}
}

func TestAWatchKeepsTheOrderOfSmallFilesAroundABadOne(t *testing.T) {
	b := newBed(t)
	for n := range 150 {
		b.write(fmt.Sprintf("in/%03d.jsonl", n), numbers(n, n+1))
	}
	b.write("in/070-bad.jsonl", "nonsense\n")
	stop := b.start(input("in", watching, "move_to: done"), output("out.jsonl"), "bad: {type: discard, from: in.reject}")
	b.await("out.jsonl", numbers(0, 150))
	b.must(stop())
	b.expectFiles("in")
	b.expectFiles("done/rejected", "070-bad.jsonl")
}
