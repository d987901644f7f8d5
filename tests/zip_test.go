package tests

import (
	"archive/zip"
	"bytes"
	"slices"
	"strings"
	"testing"
)

// zipOf takes names and contents in turn. It stores them as they are, so that a test can damage them.
func zipOf(t testing.TB, members ...string) string {
	t.Helper()
	var file bytes.Buffer
	archive := zip.NewWriter(&file)
	for member := range slices.Chunk(members, 2) {
		content, err := archive.CreateHeader(&zip.FileHeader{Name: member[0]})
		if err == nil {
			_, err = content.Write([]byte(member[1]))
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	if err := archive.Close(); err != nil {
		t.Fatal(err)
	}
	return file.String()
}

// zipClaiming returns an archive whose list gives a size for a member with a few bytes.
func zipClaiming(t testing.TB, name string, size uint64) string {
	t.Helper()
	var file bytes.Buffer
	archive := zip.NewWriter(&file)
	content, err := archive.CreateRaw(&zip.FileHeader{Name: name, UncompressedSize64: size, CompressedSize64: 5})
	if err == nil {
		_, err = content.Write([]byte("id\n1\n"))
	}
	if err != nil || archive.Close() != nil {
		t.Fatal(err)
	}
	return file.String()
}

func TestEachFileInAZipIsReadInItsOwnFormat(t *testing.T) {
	w := newWorkspace(t)
	w.write("three.csv", "id\n3\n")
	w.run(w.write("make.yaml", `components:
  in: {type: file_input, path: three.csv, schema: {id: long}}
  out: {type: file_output, from: in, path: c.parquet}`)).expect(0)
	w.write("in/a.ZIP", zipOf(t, "d/", "", "d/b.jsonl", `{"id":2}`, "a.csv", "\ufeffx;id\n;1\n;bad\n", "e.parquet", w.read("c.parquet"),
		"__MACOSX/._a.csv", "\x00", "d/.DS_Store", "\x00"))
	for _, path := range []string{"in/a.ZIP", "in/*"} {
		w.through("path: "+path+", schema: {id: long}, metadata: {name: file_name}",
			"  last: {type: filter, from: in, where: true}\n  bad: {type: file_output, from: in.reject, path: bad.jsonl}").
			prints("1,a.csv\n2,b.jsonl\n3,e.parquet\n")
		if got := w.read("bad.jsonl"); !strings.Contains(got, "a.ZIP/a.csv:3") {
			t.Errorf("rejected %s", got)
		}
	}
}

func TestMembersChoosesTheFilesOfAZip(t *testing.T) {
	w := newWorkspace(t)
	path := w.write("a.zip", zipOf(t, "README.txt", "Hello", "d/a.csv", "id\n1\n"))
	const input = "path: a.zip, schema: {id: long}"
	w.through(input, "").expect(1, "README.txt", `members: "*.csv"`)
	w.through(input+`, members: "*.csv"`, "").prints("1\n")
	w.through(input+`, members: "*.json"`, "").expect(1, "no file in it matches", "d/a.csv")
	w.run("infer", path).expect(1, "holds 2 files", "--members")
	w.run(w.write("job.yaml", w.run("infer", path, "--members", "a.csv").expect(0).stdout)).prints("{\"id\":1}\n")
}

func TestADamagedOrSwollenZipFailsTheRun(t *testing.T) {
	w := newWorkspace(t)
	whole := zipOf(t, "a.csv", "id\n1111\n")
	for file, message := range map[string]string{
		whole[:len(whole)-9]:                      "cut short",
		strings.Replace(whole, "1111", "1112", 1): "checksum",
		zipClaiming(t, "a.csv", 2<<30):            "past the limit",
		zipClaiming(t, "a.csv", 3):                "damaged",
		zipOf(t, "b.zip", whole):                  "inside another",
	} {
		w.write("a.zip", file)
		w.through("path: a.zip, schema: {id: long}", "").expect(1, message)
	}
}

func TestAZipOfParquetFilesNeedsNoSchema(t *testing.T) {
	w := newWorkspace(t)
	w.run(w.write("make.yaml", `components:
  first: {type: generate, rows: 1, columns: {id: n}}
  second: {type: generate, rows: 1, columns: {id: n + 1, name: "'b'"}}
  a: {type: file_output, from: first, path: a.parquet}
  b: {type: file_output, from: second, path: b.parquet}`)).expect(0)
	w.write("in.zip", zipOf(t, "a.parquet", w.read("a.parquet"), "b.parquet", w.read("b.parquet")))
	job := w.write("job.yaml", `components:
  in: {type: file_input, path: in.zip}
  out: {type: file_output, from: in, path: out.csv}`)
	w.run(job).expect(0)
	expectText(t, w.read("out.csv"), "id,name\n0,\n1,b\n")
	w.write("in.zip", zipOf(t, "a.parquet", w.read("a.parquet"), "b.csv", "id\n1\n"))
	w.run(job).expect(2, "schema is required")
}
