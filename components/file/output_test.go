package file_test

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
)

var everyFormat = []string{".jsonl", ".csv", ".tsv.gz", ".json.zst", ".xml", ".xml.gz", ".parquet", ".arrow", ".arrows"}

func TestEveryFormatComesBackInOrder(t *testing.T) {
	for _, extension := range everyFormat {
		for _, rows := range []int{0, 40_000} {
			b := newBed(t)
			b.run(generate(rows, "n: n"), output("out/a"+extension, "allow_empty: true"))
			b.expectFiles("out", "a"+extension)
			if b.rows("out/*") != numbers(0, rows) {
				t.Errorf("%s does not hold its %d rows", extension, rows)
			}
		}
	}
}

func TestACompressedArrayIsOneDocument(t *testing.T) {
	b := newBed(t)
	b.run(generate(30_000, "n: n"), output("a.json.gz", "format: {array: true}"))
	content, err := gzip.NewReader(strings.NewReader(b.read("a.json.gz")))
	b.must(err)
	text, err := io.ReadAll(content)
	b.must(err)
	var rows []struct{ N int }
	if b.must(json.Unmarshal(text, &rows)); len(rows) != 30_000 || rows[29_999].N != 29_999 {
		t.Errorf("%d rows", len(rows))
	}
}

func TestAFailedRunLeavesEveryOutputAsItWas(t *testing.T) {
	b := newBed(t)
	b.write("in.jsonl", numbers(0, 200_000)+"broken\n")
	b.write("out/replaced.parquet", "earlier")
	b.write("out/appended.csv", "n\n7\n")
	b.fails("in.jsonl:200001", input("in.jsonl"), output("out/replaced.parquet"),
		"b: {type: file_output, from: in, path: out/appended.csv, if_exists: append}",
		"c: {type: file_output, from: in, path: 'out/{{n % 3}}/new.jsonl'}")
	b.expect("out/replaced.parquet", "earlier")
	b.expect("out/appended.csv", "n\n7\n")
	b.expectFiles("out", "appended.csv", "replaced.parquet")
}

func TestOneOutputThatCannotBePublishedHoldsBackTheOthers(t *testing.T) {
	b := newBed(t)
	b.write("out/2", "a file where a folder must go")
	b.fails("not a directory", generate(5, "n: n"), output("out/a.csv"), "z: {type: file_output, from: in, path: 'out/{{n}}/b.csv'}")
	b.expectFiles("out", "2")
}

func TestIfExists(t *testing.T) {
	b := newBed(t)
	b.run(generate(1, "n: n"), output("a.csv", "if_exists: fail"))
	b.fails("a.csv exists", generate(1, "n: n"), output("a.csv", "if_exists: fail"))
	b.run(generate(2, "n: n"), output("a.csv", "if_exists: append"))
	b.expect("a.csv", "n\n0\n0\n1\n")
	b.fails(`its columns are "n", but the job writes "n,m"`, generate(1, "n: n, m: n"), output("a.csv", "if_exists: append"))
	b.run(generate(1, "m: n"), output("a.csv"))
	b.expect("a.csv", "m\n0\n")

	b.write("theirs.csv", "\uFEFF\"n\"\r\n7")
	b.run(generate(1, "n: n"), output("theirs.csv", "if_exists: append"))
	b.expect("theirs.csv", "\uFEFF\"n\"\r\n7\r\n0\r\n")

	for _, name := range []string{"a.csv.gz", "a.jsonl.zst", "wide.csv"} {
		settings := "if_exists: append"
		if name == "wide.csv" {
			settings += ", format: {encoding: utf-16}"
		}
		b.run(generate(2, "n: n"), output(name, settings))
		b.run(generate(2, "m: n + 2"), "m: {type: map, from: in, columns: {n: m}}", fmt.Sprintf("out: {type: file_output, from: m, path: %s, %s}", name, settings))
		if got := b.rows(name); got != numbers(0, 4) {
			t.Errorf("%s has %s", name, got)
		}
	}
}

func TestARowThatTheEncodingCannotHoldIsRejected(t *testing.T) {
	b := newBed(t)
	b.write("in.csv", "s\né\n語\n€\n")
	b.run("in: {type: file_input, path: in.csv, schema: {s: string}}", output("out.csv", "format: {encoding: windows-1252}"),
		"bad: {type: file_output, from: out.reject, path: bad.csv}")
	b.expect("out.csv", "s\n\xe9\n\x80\n")
	if !strings.Contains(b.read("bad.csv"), "in.csv:3,語") {
		t.Errorf("the rejects are %s", b.read("bad.csv"))
	}
}

func TestRightsLinksAndDevices(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o027))
	b := newBed(t)
	mode := func(name string) string {
		info, err := os.Lstat(b.path(name))
		b.must(err)
		return info.Mode().String()
	}
	b.write("private.csv", "")
	b.must(os.Chmod(b.path("private.csv"), 0o604))
	b.must(os.Symlink("elsewhere/real.csv", b.path("link.csv")))
	b.must(syscall.Mkfifo(b.path("pipe"), 0o600))
	piped := make(chan string)
	go func() { piped <- b.read("pipe") }()
	for _, name := range []string{"new/a.csv", "private.csv", "link.csv", "pipe", os.DevNull} {
		b.run(generate(1, "n: n"), output(name))
	}
	got := []string{mode("new"), mode("new/a.csv"), mode("private.csv"), mode("link.csv")[:1], mode("pipe")[:1], <-piped}
	if want := []string{"drwxr-x---", "-rw-r-----", "-rw----r--", "L", "p", numbers(0, 1)}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	b.expect("elsewhere/real.csv", "n\n0\n")
}

func TestMorePartitionsThanOpenFiles(t *testing.T) {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		t.Fatal(err)
	}
	defer func(old syscall.Rlimit) { _ = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &old) }(limit)
	limit.Cur = 64
	const partitions, each = 150, 200
	var want strings.Builder
	for key := range partitions {
		for n := key; n < partitions*each; n += partitions {
			want.WriteString(numbers(n, n+1))
		}
	}
	for _, extension := range []string{".csv.gz", ".xml", ".parquet"} {
		b := newBed(t)
		b.must(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit))
		b.run(generate(partitions*each, "n: n"), output(fmt.Sprintf("out/k={{1000 + n %% %d}}/a%s", partitions, extension)))
		if files := len(b.list("out")); files != partitions || b.rows("out/*/*") != want.String() {
			t.Errorf("%s: %d files, or not the right rows in them", extension, files)
		}
	}
}

func TestNestedColumnsPassThroughTheSpool(t *testing.T) {
	const columns = `{k: int, b: boolean, f: float, d: "decimal(30,2)", day: date, y: bytes, who: {tags: list<string>, at: timestamp}, grid: list<list<double>>}`
	full := `"b":true,"f":1.5,"d":-12345678901234567890.12,"day":"2024-02-29","y":"AAE=","who":{"tags":["a",null,""],"at":"2024-01-01T00:00:00Z"},"grid":[[1.0],[],null]}` + "\n"
	empty := `"b":null,"f":null,"d":null,"day":null,"y":null,"who":null,"grid":null}` + "\n"
	b := newBed(t)
	b.write("in.jsonl", `{"k":1,`+full+`{"k":2,`+empty+`{"k":1,`+empty+`{"k":2,`+full+`{"k":1,`+full)
	b.run("in: {type: file_input, path: in.jsonl, schema: "+columns+"}", output("out/{{k}}.parquet"))
	b.run("in: {type: file_input, path: out}", output("back.jsonl"))
	b.expect("back.jsonl", `{"k":1,`+full+`{"k":1,`+empty+`{"k":1,`+full+`{"k":2,`+empty+`{"k":2,`+full)
}

func TestPartitionsKeepCellsWithLineBreaksWhole(t *testing.T) {
	b := newBed(t)
	const first, second = "1,\"a\n\"\"b\"\"\n\"\n", "2,plain\n"
	b.write("in.csv", "k,s\n"+first+second+first+second)
	b.run("in: {type: file_input, path: in.csv, schema: {k: int, s: string}}", output("out/{{k}}.csv"))
	b.expect("out/1.csv", "k,s\n"+first+first)
	b.expect("out/2.csv", "k,s\n"+second+second)
}

func TestAValueStaysInItsFolder(t *testing.T) {
	for template, want := range map[string][]string{
		"out/{{s}}/x.csv":         {"ok */x.csv"},
		"out/{{tokens(s)}}/x.csv": {"a/b/x.csv", "ok */x.csv"},
	} {
		b := newBed(t)
		values := []any{"ok *", "a/b", "..", ".", "", "../up", "/abs", "a/../../b", "a//b", "nul\x00", "a\nb", strings.Repeat("x", 256), nil}
		var rows []byte
		for _, value := range values {
			line, _ := json.Marshal(map[string]any{"s": value})
			rows = append(append(rows, line...), '\n')
		}
		b.write("in.jsonl", string(rows))
		report := b.run("in: {type: file_input, path: in.jsonl, schema: {s: string}}", output(template), "bad: {type: discard, from: out.reject}")
		b.expectFiles("out", want...)
		if rejected := int(report.Components["out"].Rejected); rejected != len(values)-len(want) || len(b.list(".")) != len(want)+1 {
			t.Errorf("%s: %d rejects and the files %q", template, rejected, b.list("."))
		}
	}
}

func TestPartAndRunIDNeverReuseAName(t *testing.T) {
	b := newBed(t)
	for range 2 {
		b.run(generate(1, "n: n"), output("parts/{{part}}.csv"))
		id := b.run(generate(1, "n: n"), output("runs/{{run_id}}.csv")).RunID
		b.expect("runs/"+id+".csv", "n\n0\n")
	}
	if len(b.list("parts")) != 2 || len(b.list("runs")) != 2 {
		t.Errorf("the files are %q", b.list("."))
	}
}

func TestRollBySize(t *testing.T) {
	for _, extension := range everyFormat {
		b := newBed(t)
		b.run(generate(30_000, "n: n * 1000003"), output("out/{{part}}"+extension, "roll: {size: 50KB}"))
		files := b.list("out")
		for i, name := range files {
			size := len(b.read("out/" + name))
			if size > 50_000 && extension != ".arrow" || size < 25_000 && i < len(files)-1 {
				t.Errorf("%s has %d bytes", name, size)
			}
		}
		var want strings.Builder
		for n := range 30_000 {
			want.WriteString(numbers(n*1000003, n*1000003+1))
		}
		if len(files) < 2 || b.rows("out/*") != want.String() {
			t.Errorf("%s: %d files, or not the right rows in them", extension, len(files))
		}
	}
}
