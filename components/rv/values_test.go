package rv_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jobrun/jobrun/executor"
)

// carry sends one row of the given columns, and reads it with the given settings.
func carry(t *testing.T, columns, settings string, code int) *running {
	t.Helper()
	r := start(t, "url: embedded", `
  rows: {type: generate, rows: 1, columns: {`+columns+`}}
  publish: {type: rv_output, from: rows, connection: bus, subject: A}
  in: {type: rv_input, connection: bus, subjects: A, stop: {rows: 1}, `+settings+`}
  out: {type: file_output, from: in, path: out.jsonl}
  bad: {type: file_output, from: in.reject, path: bad.jsonl}`)
	r.end(code)
	return r
}

func TestAValueIsConvertedExactlyOrRejected(t *testing.T) {
	for _, c := range []struct{ value, kind, want string }{
		{"9007199254740992", "double", "9007199254740992.0"},
		{"-16777216", "float", "-16777216.0"},
		{"cast(-7 as double)", "int", "-7"},
		{"cast(2.25 as double)", "'decimal(5,2)'", "2.25"},
		{"9007199254740993", "double", ""},
		{"9223372036854775807", "double", ""},
		{"16777217", "float", ""},
		{"cast(1.5 as double)", "long", ""},
		{"cast(9.3e18 as double)", "long", ""},
		{"cast(2.255 as double)", "'decimal(5,2)'", ""},
		{"'7'", "long", ""},
	} {
		r := carry(t, fmt.Sprintf("a: %q", c.value), "schema: {a: "+c.kind+"}", 0)
		if c.want != "" {
			r.expect("out.jsonl", `{"a":`+c.want+`}`)
		} else if r.read("out.jsonl") != "" || !strings.Contains(r.read("bad.jsonl"), "does not fit") {
			t.Errorf("%s as %s gave the row %q and the reject %q", c.value, c.kind, r.read("out.jsonl"), r.read("bad.jsonl"))
		}
	}
	carry(t, `a: "'7'"`, "schema: {a: long}, on_mismatch: set_null", executor.ExitIncomplete).expect("out.jsonl", `{"a":null}`)
}

func TestEveryKindOfTimestampTravelsExactlyOrIsRejected(t *testing.T) {
	const local, fine = `"cast('1931-03-31 02:30:00.000001' as timestamp_ntz)"`, `"cast('2024-01-01T00:00:00.%sZ' as timestamp(9))"`
	carry(t, "a: "+local+", b: "+fmt.Sprintf(fine, "123456"), "schema: {a: timestamp_ntz, b: timestamp(9)}", 0).
		expect("out.jsonl", `{"a":"1931-03-31T02:30:00.000001","b":"2024-01-01T00:00:00.123456Z"}`)

	r := start(t, "url: embedded", `
  rows: {type: generate, rows: 1, columns: {b: `+fmt.Sprintf(fine, "123456789")+`}}
  publish: {type: rv_output, from: rows, connection: bus, subject: A}
  bad: {type: file_output, from: publish.reject, path: bad.jsonl}`)
	r.end(0)
	if reject := r.read("bad.jsonl"); !strings.Contains(reject, "whole microseconds") {
		t.Errorf("the reject is %q", reject)
	}
}

func TestAJobThatMustHearItsOwnMessagesIsRefused(t *testing.T) {
	for _, c := range []struct {
		listened, output string
		loops            bool
	}{
		{"A.B", "connection: bus, subject: A.B", true},
		{"[X, A.*]", `connection: bus, subject: "A.{{s}}"`, true},
		{"A.>", `connection: {type: rv, url: 7500}, subject: "A.{{tokens(s)}}"`, true},
		{"A.>", "connection: bus", true},
		{"A.*", `connection: bus, subject: "A.{{tokens(s)}}"`, false},
		{"A.B", `connection: bus, subject: "A.{{s}}"`, false},
		{"A.*", "connection: bus, subject: A.B.C", false},
		{"A.>", "connection: {type: rv, url: 7500, service: 7600}", false},
	} {
		_, err := load(t, "url: 7500", `
  in: {type: rv_input, connection: bus, schema: {s: string}, subjects: `+c.listened+`}
  out: {type: rv_output, from: in, `+c.output+`}`)
		if c.loops != (err != nil) || c.loops && !strings.Contains(err.Error(), "go round for ever") {
			t.Errorf("%s and %s gave %v", c.listened, c.output, err)
		}
	}
}
