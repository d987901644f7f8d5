package tests

import (
	"bytes"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"github.com/apache/arrow/go/v15/arrow/ipc"
	"github.com/apache/arrow/go/v15/arrow/memory"

	rt "github.com/jobrun/jobrun/internal/codec/roundtrip"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
	"github.com/jobrun/jobrun/schema"
)

const (
	formatRows   = `{"id":9007199254740993,"name":"a <b> & \"c\" 😀"}` + "\n" + `{"id":-1,"name":"d"}` + "\n"
	formatSchema = "schema: {id: long, name: string}"
	formatProto  = `syntax = "proto3"; message Row { int64 id = 1; string name = 2; }`
)

func TestEveryFormatKeepsValuesInFilesAndColumns(t *testing.T) {
	w := newWorkspace(t)
	w.write("rows.jsonl", formatRows)
	w.write("row.proto", formatProto)
	for i, format := range []string{
		"json", "{type: json, envelope: event}", "csv", "xml", "{type: xml, record: row, root: rows}", "text",
		`{type: text, template: "{{id}}: {{name}}"}`, "{type: protobuf, proto: row.proto}", "arrow",
	} {
		w.write("write.yaml", fmt.Sprintf(`components:
  in: {type: file_input, path: rows.jsonl, %[1]s}
  packed: {type: serialize, from: in, column: body, format: %[2]s}
  unpacked: {type: parse, from: packed, column: body, format: %[2]s, %[1]s}
  out: {type: file_output, from: unpacked, path: file%[3]d.gz, format: %[2]s}`, formatSchema, format, i))
		w.write("read.yaml", fmt.Sprintf(`components:
  in: {type: file_input, path: file%[3]d.gz, format: %[2]s, %[1]s}
  out: {type: file_output, from: in, path: "-"}`, formatSchema, format, i))
		w.run("write.yaml").expect(0)
		if got := w.run("read.yaml").expect(0).stdout; got != formatRows {
			t.Errorf("%s gave\n%s", format, got)
		}
	}
}

func TestParseKeepsOrderAndOrigins(t *testing.T) {
	w := newWorkspace(t)
	w.write("in.jsonl", `{"k":1,"body":"[{\"id\":1},{\"id\":2}]"}
{"k":2}
{"k":3,"body":"{\"id\":\"x\"}"}
{"k":4,"body":"{\"id\":4}"}
`)
	w.write("job.yaml", `components:
  in: {type: file_input, path: in.jsonl, schema: {k: int, body: string}}
  parsed: {type: parse, from: in, column: body, schema: {id: long}}
  packed: {type: serialize, from: parsed, column: line, columns: id, format: {type: text, template: "#{{id}}"}}
  out: {type: file_output, from: packed, path: out.csv}
  places: {type: map, from: [parsed.reject, packed.reject], columns: {place: "component || ' ' || right(origin, 10)"}}
  bad: {type: file_output, from: places, path: bad.txt, format: raw}`)
	w.run("job.yaml").expect(0)
	rt.Equal(t, w.lines("out.csv"), []string{"k,line", "1,#1", "1,#2", "4,#4"})
	if bad := w.lines("bad.txt"); len(bad) != 2 || !strings.Contains(w.read("bad.txt"), "parsed in.jsonl:3") || !strings.Contains(w.read("bad.txt"), "packed in.jsonl:2") {
		t.Errorf("rejects: %q", bad)
	}
}

func TestBinaryRejectsCanBeFedBack(t *testing.T) {
	w := newWorkspace(t)
	w.write("row.proto", formatProto)
	w.write("rows.bin", "\x06\x08\x80\x80\x80\x80\x10") // an id of 2 to the 32nd
	w.write("first.yaml", `components:
  in: {type: file_input, path: rows.bin, format: {type: protobuf, proto: row.proto}}
  small: {type: validate, from: in, rules: {too large: id < 100}}
  out: {type: discard, from: small}
  bad: {type: file_output, from: small.reject, path: rejects.jsonl}`)
	w.write("again.yaml", `components:
  stored: {type: file_input, path: rejects.jsonl, schema: {reason: string, data: string}}
  rows: {type: parse, from: stored, column: data, keep: [], format: {type: protobuf, proto: row.proto}}
  out: {type: file_output, from: rows, path: "-"}`)
	w.run("first.yaml").expect(0)
	rt.Equal(t, []string{w.run("again.yaml").expect(0).stdout}, []string{`{"id":4294967296,"name":""}` + "\n"})
}

func TestAFormatOptionWithoutEffectIsAFault(t *testing.T) {
	w := newWorkspace(t)
	w.write("job.yaml", `components:
  in: {type: generate, rows: 1, columns: {id: n}}
  a: {type: file_output, from: in, path: a.jsonl, format: {delimiter: ";"}}
  b: {type: nats_output, from: in, connection: {type: nats, url: embedded}, subject: b, format: {type: csv, encoding: latin1}}
  c: {type: nats_output, from: in, connection: {type: nats, url: embedded}, subject: c, format: parquet}
  d: {type: file_output, from: in, path: d.bin, format: protobuf}`)
	w.run("check", "job.yaml").expect(2, "job.yaml:3:", "does not belong to format json; it is for csv",
		"encoding has no effect here; it is for files", "parquet is for files", "protobuf needs its message type")
}

func TestNanosecondsAreDroppedOnlyOnRequest(t *testing.T) {
	const fine, padded = "1969-12-31T23:59:58.123456789Z", "2024-01-31T10:15:00.123456000Z"
	const whole = "2024-01-31T10:15:00.123456Z\n"
	w := newWorkspace(t)
	w.write("in.jsonl", `{"at":"`+fine+`"}`+"\n"+`{"at":"`+padded+`"}`)
	w.write("row.proto", `syntax = "proto3"; import "google/protobuf/timestamp.proto"; message Row { google.protobuf.Timestamp at = 1; }`)
	const proto = "format: {type: protobuf, proto: row.proto}"
	w.run(w.write("write.yaml", `components:
  in: {type: file_input, path: in.jsonl, schema: {at: string}}
  csv: {type: file_output, from: in, path: in.csv}
  xml: {type: file_output, from: in, path: in.xml}
  bin: {type: file_output, from: in, path: in.bin, `+proto+`}`)).expect(0)
	foreign, _, err := array.RecordFromJSON(memory.DefaultAllocator, schema.Of(schema.Column("at", arrow.FixedWidthTypes.Timestamp_ns)),
		strings.NewReader(`[{"at":"`+fine+`"}, {"at":"`+padded+`"}]`))
	var stream bytes.Buffer
	writer := ipc.NewWriter(&stream, ipc.WithSchema(foreign.Schema()))
	must.Succeed(t, errors.Join(err, writer.Write(foreign), writer.Close()))
	w.write("in.arrows", stream.String())
	must.Succeed(t, exec.Command(testserver.Require(t, "duckdb", "duckdb-cli from conda-forge"), "-c",
		fmt.Sprintf("copy (select unnest(['%s', '%s'])::timestamp_ns as at) to '%s'", fine, padded, w.path("in.parquet"))).Run())

	for _, file := range []string{"in.jsonl", "in.csv", "in.xml", "in.bin, " + proto, "in.arrows", "in.parquet"} {
		input := "path: " + file + ", schema: {at: timestamp}"
		w.through(input, "  last: {type: filter, from: in, where: true}\n  bad: {type: file_output, from: in.reject, path: bad.csv}").prints(whole)
		if bad := w.read("bad.csv"); !strings.Contains(bad, "on_nanoseconds: truncate") {
			t.Errorf("%s gave the reject %s", file, bad)
		}
		if strings.Contains(file, proto) {
			w.through(input+", on_nanoseconds: truncate", "").prints("1969-12-31T23:59:58.123456Z\n" + whole)
			continue
		}
		w.run(w.write("inferred.yaml", w.run("infer", file).expect(0).stdout)).prints(
			`{"at":"` + fine + `"}` + "\n" + `{"at":"2024-01-31T10:15:00.123456Z"}` + "\n")
	}
}

func TestRowsInAnEnvelopeAreNotLostForARowOfNulls(t *testing.T) {
	w := newWorkspace(t)
	const input = "path: in.json, schema: {id: long}"
	for _, wrapped := range []string{"{\n \"count\": 1, \"orders\": [ {\"ID\": 1} ]\n}", `{"orders":{"id":1}}`} {
		w.write("in.json", wrapped)
		w.through(input, "").expect(1, `format: {envelope: "orders"}`)
		w.through(input+", format: {envelope: orders}", "").prints("1\n")
	}
	w.write("in.json", `{"kind":"login","user":{"id":1},"id":null}`+"\n"+`{"lines":[{"id":1}],"Id":2}`)
	w.through(input, "").prints("\"\"\n2\n")
}

func TestInferCopesWithMixedValuesAndOddNames(t *testing.T) {
	const rows = `{"a":"1","b":"[1,{\"x\":1}]"}` + "\n" + `{"a":"{\"y\":1}","b":null}` + "\n"
	w := newWorkspace(t)
	w.write("[old] ${x}/*.jsonl", `{"a":1,"b":[1,{"x":1}]}`+"\n"+`{"a":{"y":1}}`)
	w.run(w.write("inferred.yaml", w.run("infer", "[old] ${x}/*.jsonl").expect(0).stdout)).prints(rows)
}
