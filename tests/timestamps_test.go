package tests

import (
	"strings"
	"testing"
)

// The clocks of Paris skip 02:30 on the first row's day, and show it twice on the second's.
const (
	timesSchema = "{local: timestamp_ntz, fine: timestamp(9)}"
	timesRows   = "2024-03-31T02:30:00.000001,1969-12-31T23:59:59.999999999Z\n2024-10-27T02:30:00,2262-04-11T23:47:16.854775807Z\n"
	timesJob    = `timezone: Europe/Paris
components:
  in: {type: file_input, path: in.csv, header: false, schema: ` + timesSchema + "}\n"
)

func TestLocalAndNanosecondTimesPassThroughEveryFormat(t *testing.T) {
	w := newWorkspace(t)
	w.write("in.csv", timesRows)
	w.write("times.proto", `syntax = "proto3"; import "google/protobuf/timestamp.proto";
message Times { string local = 1; google.protobuf.Timestamp fine = 2; }`)
	const declared = ", schema: " + timesSchema
	for file, columns := range map[string]string{
		"t.parquet": "", "t.arrow": "", "t.csv": declared, "t.jsonl": declared, "t.xml": declared,
		"t.txt, format: text": declared,
		`t.log, format: {type: text, template: "{{local}} {{fine}}"}`: declared,
		"t.bin, format: {type: protobuf, proto: times.proto}":         declared,
	} {
		t.Log(file)
		w.run(w.write("write.yaml", timesJob+"  out: {type: file_output, from: in, path: "+file+"}")).expect(0)
		w.run(w.write("read.yaml", "timezone: Asia/Tokyo\ncomponents:\n  in: {type: file_input, path: "+file+columns+"}\n"+
			`  out: {type: file_output, from: in, path: "-", format: csv, header: false}`)).prints(timesRows)
	}
	w.run("check", w.write("write.yaml", timesJob+`  swapped: {type: map, from: in, columns: {fine: local}}
  out: {type: file_output, from: swapped, path: t.bin, format: {type: protobuf, proto: times.proto}}`)).expect(2, "is an instant")
}

func TestLocalAndNanosecondTimesInPathsAndTools(t *testing.T) {
	w := newWorkspace(t)
	w.write("in.csv", timesRows)
	job := w.write("job.yaml", timesJob+`  out: {type: file_output, from: in, header: false, path: "by/{{date_format(local, 'MMdd-HHmm')}}.csv"}`)
	w.run(job).expect(0)
	if got := w.read("by/0331-0230.csv") + w.read("by/1027-0230.csv"); got != timesRows {
		t.Errorf("the files hold %q", got)
	}
	shown := w.run("preview", job).expect(0).stdout
	for _, want := range []string{"timestamp_ntz", "timestamp(9)", "2024-03-31T02:30:00.000001 ",
		"1969-12-31T23:59:59.999999999Z"} {
		if !strings.Contains(shown, want) {
			t.Errorf("the preview lacks %s:\n%s", want, shown)
		}
	}
	cases := func(fine string) string {
		return w.write("job.test.yaml", `cases:
  - name: nothing changes
    given: {in: [{local: "2024-03-31 02:30:00", fine: "2024-01-01T00:00:00.000000001Z"}]}
    expect: {out: [{local: "2024-03-31T02:30:00", fine: "`+fine+`"}]}`)
	}
	w.run("test", cases("2024-01-01T00:00:00.000000001Z")).expect(0)
	w.run("test", cases("2024-01-01T00:00:00.000000002Z")).expect(1)
}
