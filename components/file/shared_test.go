package file_test

import (
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/text/encoding/unicode"

	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/internal/must"
)

const watching = "watch: true, poll: 5ms, " + atOnce

// otherJob returns a bed with the same folder and its own state.
func (b *bed) otherJob() *bed {
	other := newBed(b.t)
	other.dir = b.dir
	return other
}

// arrive puts a file in place in one step.
func (b *bed) arrive(name, content string) {
	b.t.Helper()
	b.write(name[:strings.LastIndex(name, "/")]+"/.incoming", content)
	b.must(os.Rename(b.path(name[:strings.LastIndex(name, "/")]+"/.incoming"), b.path(name)))
}

// runUntil runs a watch until it has given so many rows and rejects.
func (b *bed) runUntil(rows int, lines ...string) *executor.Report {
	b.t.Helper()
	job, err := b.load(lines...)
	b.must(err)
	report, err := runUntil(job, rows)
	b.must(err)
	return report
}

func runUntil(job *executor.Job, rows int) (*executor.Report, error) {
	ctx, cancel := context.WithTimeout(context.Background(), must.Patience)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer cancel()
	watcher.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
			if report := job.Progress(); report != nil && report.Components["in"].RowsIn >= int64(rows) {
				job.Stop()
				return
			}
		}
	})
	return job.Run(ctx)
}

// runIn is run for a job whose input has these further settings, and so many rows.
func (b *bed) runIn(settings string, rows int, lines ...string) *executor.Report {
	b.t.Helper()
	if settings == watching {
		return b.runUntil(rows, lines...)
	}
	return b.run(lines...)
}

func (b *bed) await(name, want string) {
	b.t.Helper()
	must.Await(b.t, "the rows of "+name, func() bool { return b.read(name) == want })
}

func TestJobsThatAppendToOneFileAtOnceKeepAllRows(t *testing.T) {
	const jobs, rows = 4, 20_000
	for _, name := range []string{"out.csv", "out.jsonl.gz"} {
		b := newBed(t)
		for round := range 2 { // first there is no such file
			b.must(os.RemoveAll(b.path("in0")))
			var group errgroup.Group
			for job := range jobs {
				other, first := b.otherJob(), (round*jobs+job)*rows
				b.write(fmt.Sprint("in", job, "/a.jsonl"), numbers(first, first+rows))
				group.Go(func() (err error) {
					if job == 0 {
						_, err = runUntil(must.Get(other.load(input("in0", "move_to: done0", watching), output(name))), rows)
					} else {
						_, err = other.try(input(fmt.Sprint("in", job), fmt.Sprint("move_to: done", job), atOnce), output(name))
					}
					return err
				})
			}
			b.must(group.Wait())
		}
		got, want := slices.Sorted(strings.Lines(b.rows(name))), slices.Sorted(strings.Lines(numbers(0, 2*jobs*rows)))
		if !slices.Equal(got, want) {
			t.Errorf("%s has %d rows, want %d", name, len(got), len(want))
		}
	}
}

func TestAFileThatAStreamAppendsToIsNotReplaced(t *testing.T) {
	b := newBed(t)
	b.write("in/a.jsonl", numbers(0, 1))
	stop := b.start(input("in", watching), output("out/rows.jsonl"),
		"each: {type: file_output, from: in, path: 'by/{{n}}/rows.jsonl'}")
	b.await("out/rows.jsonl", numbers(0, 1))
	b.await("by/0/rows.jsonl", numbers(0, 1))
	batch := b.otherJob()
	for _, path := range []string{"out/rows.jsonl", "by/{{n}}/rows.jsonl"} {
		batch.fails("a running job appends to", generate(2, "n: n"), output(path))
	}
	batch.fails("a running job appends to", input("in", watching), output("out/rows.jsonl", "if_exists: replace"))
	b.otherJob().run(generate(1, "n: n"), output("out/other.jsonl"))
	b.must(stop())
	b.expect("out/rows.jsonl", numbers(0, 1))
	b.otherJob().run(generate(2, "n: n"), output("out/rows.jsonl"))
}

func TestTwoOutputsOfAJobNeverShareAFile(t *testing.T) {
	b := newBed(t)
	b.write("in.csv", "region,other\nus,eu\neu,asia\n")
	const in = "in: {type: file_input, path: in.csv, schema: {region: string, other: string}}"
	for _, paths := range [][2]string{
		{"out/eu.csv", "out/{{region}}.csv"},
		{"out/{{other}}.csv", "out/{{region}}.csv"},
		{"out/{{upper(region)}}-{{part}}.csv", "out/US-{{part}}.csv"},
	} {
		b.fails("give each its own path", in, output(paths[0]),
			fmt.Sprintf("twin: {type: file_output, from: in, path: %q}", paths[1]))
		b.expectFiles("out")
	}
	b.run(in, output("out/all.csv"), "twin: {type: file_output, from: in, path: 'out/{{region}}.csv'}")
	b.expectFiles("out", "all.csv", "eu.csv", "us.csv")
}

func TestAValueCannotMakeAnOutputTheJobsInput(t *testing.T) {
	b := newBed(t)
	b.write("data/in/a.csv", "p\nin/a\n")
	b.fails("as its input", "in: {type: file_input, path: 'data/in/*.csv', schema: {p: string}}", output("data/{{tokens(p)}}.csv"))
	b.write("data/x_new.csv", "p\nnew\n")
	b.fails("as its input", "in: {type: file_input, path: 'data/*_new.csv', schema: {p: string}}", output("data/x_{{p}}.csv"))
}

func TestAPathThatIsAnotherRowsFileOrFolderIsAReject(t *testing.T) {
	for _, mode := range []string{"", watching} {
		for _, values := range [][]string{{"a", "a.jsonl/b", "c"}, {"a.jsonl/b", "a", "c"}} {
			b := newBed(t)
			b.write("in.csv", "p\n"+strings.Join(values, "\n")+"\n")
			for range 2 { // then the clash is with what an earlier run has left
				report := b.otherJob().runIn(mode, 3, "in: {type: file_input, path: in.csv, schema: {p: string}, "+mode+"}",
					output("out/{{tokens(p)}}.jsonl"), "bad: {type: discard, from: out.reject}")
				b.expectFiles("out", values[0]+".jsonl", "c.jsonl")
				out := report.Components["out"]
				if out.Rejected != 1 || out.RowsOut != 2 || !strings.Contains(out.LastReject, "in.csv:3") {
					t.Errorf("%q %s: %+v", values, mode, out)
				}
			}
		}
	}
}

func TestAPathFromRunTimeIsReplacedEvenWithoutRows(t *testing.T) {
	b := newBed(t)
	for _, c := range []struct{ where, want string }{{"n = 0", "n\n0\n"}, {"n = 7", "n\n"}} {
		text := "components:\n  in: {type: generate, rows: 1, columns: {n: n}}\n" +
			"  some: {type: filter, from: in, where: " + c.where + "}\n" +
			`  out: {type: file_output, from: some, ` +
			`path: "{{year(run_time())}}/{{date_format(run_time() - interval 1 day, 'MM-dd')}}.csv"}`
		job := must.Get(executor.Load(b.path("job.yaml"), executor.Options{
			Types: b.types, Text: []byte(text), StateDir: b.state, At: time.Date(2024, 3, 1, 0, 0, 0, 0, time.UTC),
		}))
		must.Get(job.Run(t.Context()))
		b.expect("2024/02-29.csv", c.want)
	}
}

func TestAppendedRowsEndAsTheFilesOwnDo(t *testing.T) {
	same := func(text string) string { return text }
	utf16 := func(text string) string {
		return must.Get(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text))
	}
	for _, mode := range []string{"", watching} {
		for _, c := range []struct {
			name, format, before, added string
			spell                       func(string) string
		}{
			{"a.csv", "", "n,s\r\n0,x\r\n", "1,\"a\nb\"\r\n", same},
			{"a.csv", "", "n,s\r0,x", "\r1,\"a\nb\"\r", same},
			{"a.csv", "header: false", "0,\"x\ny\"\r\n", "1,\"a\nb\"\r\n", same},
			{"a.csv", "encoding: utf-16le", "n,s\r\n", "1,\"a\nb\"\r\n", utf16},
			{"a.csv", `quote: "'"`, "n,s\r\n", "1,'a\nb'\r\n", same},
			{"a.csv.gz", "", "n,s\r\n0,x", "\r\n1,\"a\nb\"\r\n", same},
			{"a.jsonl", "", "{\"n\":0}\r\n", `{"n":1,"s":"a\nb"}` + "\r\n", same},
		} {
			b := newBed(t)
			b.write("in.jsonl", `{"n":1,"s":"a\nb"}`)
			packed := strings.HasSuffix(c.name, ".gz")
			b.write(c.name, c.spell(c.before))
			if packed {
				b.write(c.name, gzipped(c.before))
			}
			b.runIn(mode, 1, "in: {type: file_input, path: in.jsonl, schema: {n: int, s: string}, "+mode+"}",
				output(c.name, "if_exists: append", "format: {"+c.format+"}"))
			got := b.read(c.name)
			if packed {
				got = string(must.Get(io.ReadAll(must.Get(gzip.NewReader(strings.NewReader(got))))))
			}
			if want := c.spell(c.before + c.added); got != want {
				t.Errorf("%s %s: got %q, want %q", c.name, mode, got, want)
			}
		}
	}
}

func TestAFileThatRowsWouldSpoilIsNotAppendedTo(t *testing.T) {
	for _, c := range []struct{ name, content, want string }{
		{"a.csv", "\xff\xfen\x00\n\x00", "another encoding"},
		{"a.json", "[\n{\"n\":1}\n]\n", "JSON array"},
		{"a.csv.gz", gzipped("n\n1\n") + "\x00\x00\x00", "padded with zeros"},
		{"a.csv.gz", gzipped("n\n1\n")[:25], "cut short"},
	} {
		b := newBed(t)
		b.write(c.name, c.content)
		b.fails(c.want, generate(1, "n: n"), output(c.name, "if_exists: append"))
		b.expect(c.name, c.content)
	}
}
