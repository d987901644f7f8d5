package file_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/internal/must"
)

func gzipped(text string) string {
	var buffer bytes.Buffer
	w := gzip.NewWriter(&buffer)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return buffer.String()
}

func TestEachFileIsReadByItsOwnExtension(t *testing.T) {
	b := newBed(t)
	b.write("in [new]/a.JSONL", numbers(0, 2))
	b.write("in [new]/b.Csv.GZ", gzipped("n\n2\n"))
	b.write("in [new]/c\xff.tsv", "x\tn\n\t3\n")
	b.write("in [new]/.d.csv", "n\n99\n")
	b.write("in [new]/sub/e.xml", "<rows><row><n>4</n></row></rows>")
	b.run(input("in [new]/**/*"), output("all.jsonl"))
	b.expect("all.jsonl", numbers(0, 5))
	b.write("in [new]/_SUCCESS", "done")
	b.run(input("in [new]"), output("folder.jsonl"))
	b.expect("folder.jsonl", numbers(0, 4))

	b.write("other/notes.txt", "n\n5\n")
	b.fails("notes.txt: the extension .txt does not tell the format", input("other/*"), output("all.jsonl"))
}

func TestAListKeepsItsOrderAndReadsEachFileOnce(t *testing.T) {
	b := newBed(t)
	b.write("in/a.csv", "title\n\nn\n1\n")
	b.write("in/b.csv", "n\n0\n")
	b.run("in: {type: file_input, path: [in/b.csv, 'in/*.csv'], schema: {n: long}, metadata: {name: file_name, at: line, path: file}}", output("out.csv"))
	b.expect("out.csv", fmt.Sprintf("n,name,at,path\n0,b.csv,2,%s\n1,a.csv,4,%s\n", b.path("in/b.csv"), b.path("in/a.csv")))
}

func TestEncodings(t *testing.T) {
	const text = "\"name\",n\r\nZoë €,1\r\n"
	utf16 := func(order unicode.Endianness, mark unicode.BOMPolicy) string {
		encoded, _ := unicode.UTF16(order, mark).NewEncoder().String(text)
		return encoded
	}
	for name, c := range map[string]struct{ content, encoding string }{
		"mark.csv":         {"\uFEFF" + text, ""},
		"mark-wins.csv":    {"\uFEFF" + text, "windows-1252"},
		"little.csv":       {utf16(unicode.LittleEndian, unicode.UseBOM), ""},
		"big.csv.gz":       {gzipped(utf16(unicode.BigEndian, unicode.UseBOM)), ""},
		"without-mark.csv": {utf16(unicode.BigEndian, unicode.IgnoreBOM), "UTF-16BE"},
		"windows.csv":      {"name,n\nZo\xeb \x80,1\n", "cp1252"},
	} {
		b := newBed(t)
		b.write(name, c.content)
		b.run(fmt.Sprintf("in: {type: file_input, path: %s, schema: {name: string, n: int}, format: {encoding: %q}}", name, c.encoding), output("out.csv"))
		b.expect("out.csv", "name,n\nZoë €,1\n")
	}
}

func TestBytesThatAreNotUTF8AreNotReplaced(t *testing.T) {
	b := newBed(t)
	b.write("in.csv", "\uFEFFname\nZo\xeb\n")
	b.fails("not valid UTF-8", "in: {type: file_input, path: in.csv, schema: {name: string}}", output("out.csv"))
}

func TestARejectNamesFileLineAndColumn(t *testing.T) {
	b := newBed(t)
	b.write("in.csv", "n\n"+strings.Repeat("1\n", 100)+"x\n")
	job := []string{input("in.csv"), output("out.csv"), "bad: {type: file_output, from: in.reject, path: bad.jsonl}"}
	b.run(job...)
	if bad := b.read("bad.jsonl"); !strings.Contains(bad, `in.csv:102","data":"x"`) || !strings.Contains(bad, "column n") {
		t.Errorf("the reject is %s", bad)
	}
	b.write("in.csv", "n\n1\n")
	b.run(job...)
	b.expect("bad.jsonl", "")

	b.write("in.csv", "n\nx\ny\n")
	b.fails("in.csv: every row was rejected (2 in all)", job...)
	b.expect("out.csv", "n\n1\n")
}

func TestQuotedLineBreaksSurviveParallelDecoding(t *testing.T) {
	b := newBed(t)
	var text strings.Builder
	text.WriteString("n,s\n")
	for n := range 120_000 {
		fmt.Fprintf(&text, "%d,\"a\n%d,\"\"b\n\"\n", n, n)
	}
	b.write("in.csv.gz", gzipped(text.String()))
	for _, b.executors = range []int{1, 8} {
		b.run("in: {type: file_input, path: in.csv.gz, schema: {n: long, s: string}}", output("out.csv"))
		b.expect("out.csv", text.String())
	}
}

func TestCompressedFilesKeepTheirOrderAndTheirFaults(t *testing.T) {
	b := newBed(t)
	padded := func(from, to int) string {
		return strings.ReplaceAll(numbers(from, to), "}", `,"pad":"`+strings.Repeat("x", 1000)+`"}`)
	}
	// Two of them outgrow the memory of a head start.
	starts := []int{0, 8000, 8001, 8001, 12000, 12010}
	for i, from := range starts[:len(starts)-1] {
		b.write(fmt.Sprintf("in/%d.jsonl.gz", i), gzipped(padded(from, starts[i+1])))
	}
	b.run(input("in"), output("out.jsonl"))
	b.expect("out.jsonl", numbers(0, 12010))
	last := b.read("in/4.jsonl.gz")
	b.write("in/4.jsonl.gz", last[:len(last)-1])
	b.fails("4.jsonl.gz: the file is cut short", input("in"), output("out.jsonl"))
	b.write("in/0.jsonl.gz", gzipped("[{}"))
	b.fails("0.jsonl.gz: line 1", input("in"), output("out.jsonl"))
}

func TestSmallFilesShareABatchAndKeepTheirPlaces(t *testing.T) {
	for extension, files := range map[string][]string{
		".csv":   {"n\n0\n1", "n\n", "n\n\n\"x\n2\n", "n\n3\nx", "m,n\n,4\n", "n\nx\n"},
		".jsonl": {"\n" + `{"n":0}` + "\n" + `{"n":1}`, " ", "\n\n\"x\n" + `{"n":2}`, "\n" + `{"n":3}` + "\nx", "[\n" + `{"n":4}]`, "\nx\n"},
	} {
		b := newBed(t)
		for i, content := range files[:5] {
			b.write(fmt.Sprint("in/", i, extension), content)
		}
		job := []string{
			input("in", "metadata: {name: file_name, at: line}"), output("out.csv"),
			"places: {type: map, from: in.reject, columns: {at: \"substring_index(origin, '/', -1)\", data: data}}", "bad: {type: file_output, from: places, path: bad.csv}",
		}
		b.run(job...)
		b.expect("out.csv", strings.ReplaceAll("n,name,at\n0,0*,2\n1,0*,3\n2,2*,4\n3,3*,2\n4,4*,2\n", "*", extension))
		b.expect("bad.csv", strings.ReplaceAll("at,data\n2*:3,\"\"\"x\"\n3*:3,x\n", "*", extension))
		b.write("in/1"+extension, files[5])
		b.fails("1"+extension+": every row was rejected (1 in all); check the file's format and the schema. The first is line 2", job...)
	}
}

func TestSmallFilesThatCannotShareABatchKeepTheirOrderOverTwoRoutes(t *testing.T) {
	b := newBed(t)
	b.write("in/0.csv", "n\n0\nx\n")
	b.write("in/1.csv", "n\n\n\n")
	b.write("in/2.json", `[{"n":1},{"n":2}]`)
	b.write("in/3.xml", "<rows>\n<row><n>3</n></row>\n<row><n>y</n></row>\n<row><n>4</n></row></rows>")
	b.run(input("in", "metadata: {name: file_name, at: line}"),
		"odd: {type: filter, from: in, where: n % 2 = 1}", "even: {type: filter, from: in, where: n % 2 = 0}",
		"out: {type: file_output, from: [odd, even], path: out.csv}",
		"places: {type: map, from: in.reject, columns: {at: \"substring_index(origin, '/', -1)\"}}", "bad: {type: file_output, from: places, path: bad.csv}")
	b.expect("out.csv", "n,name,at\n0,0.csv,2\n1,2.json,1\n2,2.json,1\n3,3.xml,2\n4,3.xml,4\n")
	b.expect("bad.csv", "at\n0.csv:3\n3.xml:3\n")
}

func TestMissingAndEmptyInput(t *testing.T) {
	b := newBed(t)
	b.write("out.jsonl", "earlier\n")
	b.write("empty.jsonl", "")
	if report, err := b.try(input("gone.csv"), output("out.jsonl")); report == nil || report.ExitCode != executor.ExitFailed || !strings.Contains(err.Error(), "gone.csv: no such file") {
		t.Errorf("got %v", err)
	}
	b.fails("no file matches", input("in/*.csv"), output("out.jsonl"))
	b.fails("has no rows", input("empty.jsonl"), output("out.jsonl"))
	b.expect("out.jsonl", "earlier\n")
	b.expectFiles(".", "empty.jsonl", "out.jsonl")
	for _, path := range []string{"in/*.csv", "empty.jsonl"} {
		for _, job := range [][]string{{input(path, "allow_empty: true"), output("out.csv")}, {input(path), output("out.csv", "allow_empty: true")}} {
			b.write("out.csv", "earlier\n")
			b.run(job...)
			b.expect("out.csv", "n\n")
		}
	}
}

func TestACutFileNeverReadsAsAShorterOne(t *testing.T) {
	for _, name := range []string{"a.jsonl.gz", "a.csv.zst", "a.parquet", "a.arrow", "a.arrows", "a.xml"} {
		b := newBed(t)
		b.run(generate(20_000, "n: n"), output(name))
		whole := b.read(name)
		for _, length := range []int{0, 3, len(whole) / 2, len(whole) - 3} {
			if length == 0 && name == "a.xml" {
				continue
			}
			b.write(name, whole[:length])
			b.fails(name, input(name, "allow_empty: true"), output("out.jsonl"))
		}
		b.expectFiles(".", name)
	}
}

func TestColumnarFilesBringTheirSchema(t *testing.T) {
	const row = `{"id":9007199254740993,"price":2.675,"at":"2024-02-29T12:00:00.000001Z","legs":[{"tags":["a",null]},null]}` + "\n"
	for _, name := range []string{"a.parquet", "a.arrow", "a.arrows", "a.arrow.zst"} {
		b := newBed(t)
		b.write("in.jsonl", row)
		b.run(`in: {type: file_input, path: in.jsonl, schema: {id: long, price: "decimal(9,3)", at: timestamp, legs: [{tags: list<string>}]}}`, output(name))
		b.run("in: {type: file_input, path: 'a.*'}", output("out.jsonl"))
		b.expect("out.jsonl", row)
	}
}

func TestARejectFromParquetKeepsTheColumnsThatTheJobDrops(t *testing.T) {
	b := newBed(t)
	b.run(generate(2, "n: n, other: n + 40"), output("in/a.parquet"))
	b.run("in: {type: file_input, path: in}", "check: {type: validate, from: in, rules: {zero: n > 0}}", "good: {type: discard, from: check}",
		"bad: {type: file_output, from: check.reject, path: bad.csv}")
	if bad := b.read("bad.csv"); !strings.Contains(bad, `a.parquet:1,"{""n"":0,""other"":40}"`) {
		t.Errorf("the reject is %s", bad)
	}
}

func TestAPipeIsReadAsItFillsAndDoesNotBlockAStop(t *testing.T) {
	b := newBed(t)
	b.must(syscall.Mkfifo(b.path("pipe"), 0o600))
	pipe, err := os.OpenFile(b.path("pipe"), os.O_RDWR, 0)
	b.must(err)
	defer pipe.Close()
	job, err := b.load(input("pipe"), "out: {type: discard, from: in}")
	b.must(err)
	done := make(chan *executor.Report)
	go func() {
		report, _ := job.Run(context.Background())
		done <- report
	}()
	_, err = pipe.WriteString(numbers(0, 3))
	b.must(err)
	must.Await(b.t, "the rows", func() bool { return job.Progress() != nil && job.Progress().Components["out"].RowsIn == 3 })
	job.Stop()
	if report := <-done; report.ExitCode != executor.ExitInterrupted {
		t.Errorf("exit code %d", report.ExitCode)
	}
}

func TestRowIDsFollowTheContent(t *testing.T) {
	b := newBed(t)
	var ids []string
	sink := b.sink(func(batch components.Batch) error {
		names := components.RowIDs{Batch: batch}
		for row := range batch.Len() {
			ids = append(ids, string(names.Append(nil, row)))
		}
		return nil
	})
	for _, content := range []string{`[{"n":1},{"n":1}]`, `[{"n":1},{"n":1}]`, `[{"n":1},{"n":2}]`} {
		b.write("in.json", content)
		b.run(input("in.json"), sink)
	}
	if len(ids) != 6 || ids[0] == ids[1] || ids[0] != ids[2] || ids[1] != ids[3] || ids[0] != ids[4] || ids[1] == ids[5] {
		t.Errorf("the ids are %q", ids)
	}
}

func TestBytesAddUpToTheFiles(t *testing.T) {
	for _, name := range []string{"a.csv", "a.csv.gz", "a.parquet"} {
		b := newBed(t)
		b.run(generate(50_000, "n: n"), output(name))
		in, size := b.run(input(name), "out: {type: discard, from: in}").Components["in"], int64(len(b.read(name)))
		if in.Bytes != size || in.ExpectedBytes != size {
			t.Errorf("%s has %d bytes, but %d were expected and %d counted", name, size, in.ExpectedBytes, in.Bytes)
		}
	}
}

func TestMistakesInTheJob(t *testing.T) {
	b := newBed(t)
	b.must(os.Mkdir(b.path("in"), 0o755))
	b.must(os.Symlink("in", b.path("link")))
	for _, c := range []struct{ in, out, want string }{
		{"in: {type: file_input, path: a.csv}", output("o.csv"), "schema is required"},
		{"in: {type: file_input, path: a.parquet}", output("o.csv"), "a.parquet: file does not exist"},
		{"in: {type: file_input, path: in}", output("o.csv"), "need a path such as in/**"},
		{input("a.xls"), output("o.csv"), "save it as .xlsx"},
		{input("a.dat"), output("o.csv"), "does not tell the format"},
		{input("a.csv"), output("o.parquet.gz"), "compressed inside"},
		{input("a.csv"), output("o.csv", "format: {compression: snappy}"), "does not take snappy"},
		{input("a.csv", "format: {encoding: klingon}"), output("o.csv"), "unknown encoding"},
		{input("in/[a.csv"), output("o.csv"), "not a valid glob"},
		{input("-", "only_new: true"), output("o.csv"), "not for standard input"},
		{input("a.csv", "poll: 1s"), output("o.csv"), "is for watch"},
		{input("a.csv", "watch: true", "stop: {rows: 3}"), output("o.csv"), "idle or after"},
		{input("a.csv"), output("a.csv"), "would read this output"},
		{input("in/*.csv"), output("link/o.csv"), "would read this output"},
		{input("in/a*.csv"), output("in/{{n}}.csv"), "would read this output"},
		{input("**/*.csv"), output("out/{{n}}/x-{{part}}.csv"), "would read this output"},
		{input("in/**/*.csv", "move_to: in/done"), output("o.csv"), "read the moved files again"},
		{input("in/*.csv", "move_to: link"), output("o.csv"), "read the moved files again"},
		{input("in/*.csv", "only_new: true"), output("o.parquet"), "put {{part}} in its name"},
		{input("a.csv"), output("o.xml", "if_exists: append"), "cannot be appended to"},
		{input("a.csv"), output("o.csv", "roll: {size: 1MB}"), "roll needs {{part}}"},
		{input("a.csv", "watch: true"), output("-", "format: parquet"), "complete only at its end"},
		{input("a.csv"), output("o.csv") + "\n  twin: {type: file_output, from: in, path: ./o.csv}", "writes the same files"},
	} {
		if _, err := b.load(c.in, c.out); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s, %s: got %v, want %q", c.in, c.out, err, c.want)
		}
	}
	_, err := b.load(input("in/*.csv", "move_to: in/done"), output("in/out/{{n}}.csv"))
	b.must(err)
}
