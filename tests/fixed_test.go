package tests

import (
	"fmt"
	"strings"
	"testing"
)

const fixedColumns = "schema: {id: long, name: string, price: 'decimal(6,2)'}, format: {type: fixed, widths: [4, 6, 7]"

func TestFixedWidthFilesAsPeopleSaveThem(t *testing.T) {
	w := newWorkspace(t)
	const want = "1,Zoë,1.50\n22,\"a\"\"\tb\",\n-3,,-20.00\n"
	const clean = "   1Zoë      1.50\n0022a\"\tb         \n-003       -20.00\n"
	for name, c := range map[string]struct{ file, options string }{
		"clean":           {clean, ""},
		"CRLF, no end":    {strings.TrimSpace("x" + strings.ReplaceAll(clean, "\n", "\r\n"))[1:], ""},
		"CR":              {strings.ReplaceAll(clean, "\n", "\r"), ""},
		"blank lines":     {"\ufeff\n" + strings.ReplaceAll(clean, "\n", "  \n \n"), ""},
		"latin1":          {strings.ReplaceAll(clean, "ë", "\xeb"), ", encoding: latin1"},
		"bytes":           {strings.ReplaceAll(clean, "ë ", "ë"), ", width_unit: bytes"},
		"decimal comma":   {strings.ReplaceAll(clean, ".", ","), ""},
		"stripped":        {strings.ReplaceAll(clean, "b         ", "b"), ", short_rows: pad"},
		"header by names": {"Stock\n  IDName  Price\n" + clean, ", header: true"},
		"margins":         {"A title that is longer than a row\nNR  NAM\n" + clean + "3 rows\n", ", skip_rows: 1, header: skip, skip_footer: 1"},
	} {
		w.write("in.txt", c.file)
		if ran := w.through("path: in.txt, "+fixedColumns+c.options+"}", ""); ran.code != 0 || ran.stdout != want {
			t.Errorf("%s: got %q and %s", name, ran.stdout, ran.stderr)
		}
	}
}

func TestEveryByteOfAFixedWidthLineIsAValueOrAReject(t *testing.T) {
	w := newWorkspace(t)
	var file strings.Builder
	for i := range 70_000 { // several blocks
		fmt.Fprintf(&file, "%4dname     1.00\n", i%1000)
	}
	bad := [][2]string{
		{"   1name     1.00x", "goes on with"}, {"                 x", "starts after them"}, {"   1name     1.", "the line has 15"},
		{"   1Zoë     1.50", "width_unit: bytes"}, {"   xname     1.00", "column id"},
	}
	for _, line := range bad {
		file.WriteString(line[0] + "\n")
	}
	w.write("in.txt", file.String())
	w.run(w.write("job.yaml", "components:\n  in: {type: file_input, path: in.txt, "+fixedColumns+`}}
  out: {type: file_output, from: in, path: out.csv}
  bad: {type: file_output, from: in.reject, path: bad.jsonl}`)).expect(0)
	rejects := w.lines("bad.jsonl")
	if rows := len(w.lines("out.csv")) - 1; rows != 70_000 || len(rejects) != len(bad) {
		t.Fatalf("%d rows and the rejects %q", rows, rejects)
	}
	for i, line := range bad {
		for _, part := range []string{`"` + line[0] + `"`, line[1], fmt.Sprint("in.txt:", 70_001+i)} {
			if !strings.Contains(rejects[i], part) {
				t.Errorf("%s lacks %s", rejects[i], part)
			}
		}
	}
}

func TestFixedWidthOutputPadsAndRejectsWhatDoesNotFit(t *testing.T) {
	w := newWorkspace(t)
	w.write("in.jsonl", `{"id":-7,"s":"é","d":"2025-03-01","x":1.5} {"id":1} {"id":12345} {"s":"longer"} {"s":"a\nb"} {"s":"*a"} {}`)
	const columns = "schema: {id: long, s: string, d: date, x: double}"
	const format = `format: {type: fixed, widths: [4, 3, 8, 5], pad: {id: "0", s: "*"}, align: {s: right}, ` +
		`date_format: ddMMyyyy, decimal: ",", header: true}`
	w.run(w.write("job.yaml", "components:\n  in: {type: file_input, path: in.jsonl, "+columns+"}\n"+
		"  out: {type: file_output, from: in, path: out.txt, "+format+"}\n"+
		"  bad: {type: file_output, from: out.reject, path: bad.jsonl}")).expect(0)
	if got := w.read("out.txt"); got != "  id  sd           x\n-007**é01032025  1,5\n0001                \n" {
		t.Errorf("wrote %q", got)
	}
	if rejects := w.lines("bad.jsonl"); len(rejects) != 5 || !strings.Contains(rejects[0], "the width is 4") {
		t.Errorf("rejected %q", rejects)
	}
	w.through("path: out.txt, "+columns+", "+format, "").prints("-7,é,2025-03-01,1.5\n1,,,\n")
	w.through("path: out.txt, schema: {id: long}, format: {type: fixed, widths: [4, 3]}", "").expect(2, "2 widths for the 1 columns")
}

func TestFixedWidthMessages(t *testing.T) {
	w := newWorkspace(t)
	w.write("in.jsonl", `{"body": " 1ab\n22c"} {"body": " 3abc"}`)
	ran := w.through("path: in.jsonl, schema: {body: string}",
		"  last: {type: parse, from: in, column: body, schema: {n: long, s: string}, format: {type: fixed, widths: [2, 2]}}\n"+
			"  bad: {type: file_output, from: last.reject, path: bad.jsonl}")
	ran.prints("1,ab\n22,c\n")
	if !strings.Contains(w.read("bad.jsonl"), "goes on with") {
		t.Errorf("rejected %s", w.read("bad.jsonl"))
	}
}

func TestInferFindsTheColumnsOfAFixedWidthFile(t *testing.T) {
	w := newWorkspace(t)
	for file, args := range map[string][]string{
		" id name    price\n  1 Tea pot  1.50\n 22 Cup\n":  nil,
		"idname   price\n 1Tea pot  1.5\n22Cup         \n": {"--widths", "2,7,5"},
	} {
		job := w.run(append([]string{"infer", w.write("in.fwf", file)}, args...)...).expect(0).stdout
		w.run(w.write("job.yaml", job)).prints(`{"id":1,"name":"Tea pot","price":1.5}` + "\n" + `{"id":22,"name":"Cup","price":null}` + "\n")
	}
}
