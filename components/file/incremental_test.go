package file_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/must"
)

const atOnce = "settle: 0s"

func TestOnlyNewGoesByNameAndContent(t *testing.T) {
	b := newBed(t)
	job := []string{input("in/*.csv", "only_new: true", atOnce), output("out.csv")}
	b.write("in/a.csv", "n\n1\n")
	b.run(job...)
	b.run(job...)
	b.write("in/a.csv", "n\n1\n")
	b.must(os.Chtimes(b.path("in/a.csv"), time.Now(), time.Unix(1, 0)))
	b.run(job...)
	b.expect("out.csv", "n\n1\n")

	b.write("in/a.csv", "n\n2\n")
	b.must(os.Chtimes(b.path("in/a.csv"), time.Now(), time.Unix(1, 0)))
	b.write("in/b.csv", "n\n2\n")
	b.run(job...)
	b.expect("out.csv", "n\n1\n2\n2\n")
	b.fails("path now leads to", input("other/*.csv", "only_new: true"), output("out.csv"))
}

func TestAFailedRunRemembersAndMovesNothing(t *testing.T) {
	b := newBed(t)
	job := []string{input("in/*.csv", "only_new: true", "move_to: done", atOnce), output("out.csv")}
	b.write("in/a.csv", "n\n1\n")
	b.write("in/b.csv", "n\n2\nx\n")
	b.fails("b.csv:3", job...)
	b.expectFiles(".", "in/a.csv", "in/b.csv")
	b.write("in/b.csv", "n\n2\n")
	b.write("done", "a file where the folder must go")
	b.fails("move_to needs to write in", job...)
	b.must(os.Remove(b.path("done")))
	b.run(job...)
	b.expect("out.csv", "n\n1\n2\n")
}

func TestStateForgetsFilesThatAreLongGone(t *testing.T) {
	b := newBed(t)
	size := func() (total int64) {
		b.must(filepath.WalkDir(b.state, func(_ string, entry fs.DirEntry, _ error) error {
			info, err := entry.Info()
			total += info.Size()
			return err
		}))
		return total
	}
	job := []string{input("in/*", "only_new: true", atOnce), "out: {type: discard, from: in}"}
	for i := range 2500 {
		b.write(fmt.Sprintf("in/%d", i), "")
	}
	b.run(job...)
	full := size()
	b.must(os.RemoveAll(b.path("in")))
	b.write("in/new", numbers(0, 1))
	b.run(job...)
	if rows := b.run(job...).Components["in"].RowsIn; rows != 0 || size() > full/2 {
		t.Errorf("%d rows were read again, and the state went from %d to %d bytes", rows, full, size())
	}
}

func TestMoveToMovesEachFileOnceAndOverwritesNothing(t *testing.T) {
	b := newBed(t)
	job := []string{input("in/**/*.gz", "move_to: done", atOnce), output("out/{{part}}.parquet")}
	for i, name := range []string{"a.csv.gz", "b.csv.gz", "sub/a.csv.gz"} {
		b.write("in/"+name, gzipped(fmt.Sprintf("n\n%d\n", i)))
	}
	b.run(job...)
	if rows := b.run(job...).Components["in"].RowsIn; rows != 0 || len(b.list("out")) != 1 || b.rows("out/*") != numbers(0, 3) {
		t.Fatalf("the second run read %d rows, and left %q", rows, b.list("out"))
	}
	b.write("in/a.csv.gz", gzipped("n\n3\n"))
	b.run(job...)
	b.expectFiles("in")
	b.expectFiles("done", "a-1.csv.gz", "a.csv.gz", "b.csv.gz", "sub/a.csv.gz")
	b.expect("done/a.csv.gz", gzipped("n\n0\n"))
}

func TestMoveToCrossesFileSystems(t *testing.T) {
	other, err := os.MkdirTemp("/dev/shm", "jobrun-test")
	if err != nil {
		t.Skip("there is no /dev/shm to serve as another file system")
	}
	defer os.RemoveAll(other)
	b := newBed(t)
	b.write("in/a.csv", "n\n1\n")
	b.must(os.Chtimes(b.path("in/a.csv"), time.Now(), time.Unix(1000, 0)))
	b.run(input("in/*.csv", "move_to: "+other, atOnce), output("out.csv"))
	b.expectFiles("in")
	b.dir = other
	b.expectFiles(".", "a.csv")
	b.expect("a.csv", "n\n1\n")
	if info, err := os.Stat(b.path("a.csv")); err != nil || info.ModTime().Unix() != 1000 {
		t.Errorf("the time was not kept: %v, %v", info, err)
	}
}

func TestAFileThatCannotSettleInTimeIsLeftForTheNextRun(t *testing.T) {
	b := newBed(t)
	b.write("in/a.csv", "n\n1\n")
	b.must(os.Chtimes(b.path("in/a.csv"), time.Now(), time.Unix(1, 0)))
	b.run(input("in/*.csv", "move_to: done", "settle: 1h"), output("out.csv"))
	b.expectFiles(".", "in/a.csv", "out.csv")
	b.run(input("in/*.csv", "move_to: done", "settle: 50ms"), output("out.csv"))
	b.expect("out.csv", "n\n1\n")
}

func TestWatchReadsFilesAsTheyComeAndGoesOnInTheNextRun(t *testing.T) {
	for _, moves := range []string{"", "move_to: done"} {
		b := newBed(t)
		job := []string{input("in/*.jsonl", "watch: true", "poll: 5ms", atOnce, moves), output("out.jsonl")}
		arrive := func(name string, n int) {
			b.write("in/.incoming", numbers(n, n+1))
			b.must(os.Rename(b.path("in/.incoming"), b.path("in/"+name)))
		}
		for n := 0; n < 4; n += 2 {
			arrive(fmt.Sprint(n, ".jsonl"), n)
			stop := b.start(job...)
			must.Await(b.t, "the file that was there", func() bool { return b.read("out.jsonl") == numbers(0, n+1) })
			arrive("again.jsonl", n+1)
			must.Await(b.t, "the new file", func() bool { return b.read("out.jsonl") == numbers(0, n+2) })
			b.must(stop())
		}
		b.run(input("in/*.jsonl", "watch: true", atOnce, "stop: {idle: 50ms}", moves), job[1])
		b.expect("out.jsonl", numbers(0, 4))
		if moves != "" {
			b.expectFiles("done", "0.jsonl", "2.jsonl", "again-1.jsonl", "again.jsonl")
		}
	}
}

func TestWatchResumesInTheMiddleOfAFile(t *testing.T) {
	const rows = 150_000
	for _, name := range []string{"a.jsonl.gz", "a.parquet"} {
		b := newBed(t)
		b.run(generate(rows, "n: n"), output("in/"+name))
		watch := input("in/*", "watch: true", atOnce)
		confirmed := 0
		b.fails("gone", watch, b.sink(func(batch components.Batch) error {
			if confirmed >= 60_000 {
				return errors.New("the server is gone")
			}
			confirmed += batch.Len()
			return nil
		}))
		stop := b.start(watch, output("out.jsonl"))
		must.Await(b.t, "the last row", func() bool { return strings.HasSuffix(b.read("out.jsonl"), numbers(rows-1, rows)) })
		b.must(stop())
		// It goes on with the first block that was not confirmed whole.
		if first := rows - strings.Count(b.read("out.jsonl"), "\n"); first == 0 || first > confirmed || b.read("out.jsonl") != numbers(first, rows) {
			t.Errorf("%s was resumed at row %d after %d", name, first, confirmed)
		}
	}
}

func TestAStreamPublishesRolledFilesWhileItRuns(t *testing.T) {
	for _, extension := range []string{".csv", ".xml.gz", ".parquet"} {
		b := newBed(t)
		stop := b.start(input("in/*", "watch: true", "poll: 5ms", atOnce), output("out/{{part}}"+extension, "roll: {every: 1ms}"))
		for n := range 2 {
			b.write("incoming", numbers(n, n+1))
			b.must(os.MkdirAll(b.path("in"), 0o755))
			b.must(os.Rename(b.path("incoming"), b.path(fmt.Sprint("in/", n))))
			must.Await(b.t, "a rolled file", func() bool { return b.rows("out/*") == numbers(0, n+1) })
		}
		b.must(stop())
		if files := b.list("out"); len(files) != 2 {
			t.Errorf("the files are %q", files)
		}
	}
}

func TestWatchResumesInTheMiddleOfABlockOfWideRows(t *testing.T) {
	const rows = 8000
	var wide strings.Builder
	for i := range 500 {
		fmt.Fprintf(&wide, ", c%d: long", i)
	}
	watch := input("in", watching)
	wideWatch := strings.Replace(watch, "n: long", "n: long"+wide.String(), 1)
	for _, resumed := range []string{wideWatch, watch} {
		b := newBed(t)
		b.write("in/a.jsonl", numbers(0, rows))
		confirmed := 0
		b.fails("gone", wideWatch, b.sink(func(batch components.Batch) error {
			if confirmed >= rows/4 {
				return errors.New("the server is gone")
			}
			confirmed += batch.Len()
			return nil
		}))
		b.runUntil(rows-confirmed, resumed, output("out.parquet/{{part}}.parquet"))
		if confirmed == rows || b.rows("out.parquet") != numbers(confirmed, rows) {
			t.Errorf("after %d rows came %.40s", confirmed, b.rows("out.parquet"))
		}
	}
}
