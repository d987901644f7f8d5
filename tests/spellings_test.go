package tests

import (
	"path/filepath"
	"testing"
)

// through runs a job from a file by way of any steps, of which the last is named "last", to standard output.
func (w *workspace) through(input, steps string) result {
	w.t.Helper()
	from := "last"
	if steps == "" {
		from = "in"
	}
	return w.run(w.write("through.yaml", "components:\n  in: {type: file_input, "+input+"}\n"+
		"  out: {type: file_output, from: "+from+", path: \"-\", format: csv, header: false}\n"+steps))
}

func (r result) prints(want string) {
	r.t.Helper()
	if r.expect(0); r.stdout != want {
		r.t.Errorf("got %q, want %q", r.stdout, want)
	}
}

func TestFormatOptionsMayStandBesideTheFormat(t *testing.T) {
	w := newWorkspace(t)
	w.write("in.csv", "\xe4~01/02/2024~1,5\nNA~NA~NA\n")
	const input = "path: in.csv, schema: {s: string, d: date, x: double}, header: false, encoding: latin1, " +
		`delimiter: "~", date_format: dd/MM/yyyy, null_text: NA, `
	for _, format := range []string{`decimal: ","`, `format: csv, decimal: ","`, `format: {decimal: ","}`} {
		w.through(input+format, "").prints("ä,2024-02-01,1.5\n,\"\",\n")
	}
	w.through(input+"format: {header: true}", "").expect(2, `"header" is already given`)
	w.through(input+"format: json", "").expect(2, "through.yaml:2:", "delimiter does not belong to format json")
	w.through(input+"decimals: x", "").expect(2, `did you mean "decimal"?`)
}

func TestRollTakesADurationOrASizeAlone(t *testing.T) {
	for roll, want := range map[string]int{"10m": 1, "10M": 1, "8B": 3, "8": 0} {
		w := newWorkspace(t)
		ran := w.run(w.write("job.yaml", `components:
  g: {type: generate, rows: 3, columns: {a: n}}
  out: {type: file_output, from: g, path: "{{part}}.jsonl", roll: `+roll+`}`))
		if files, _ := filepath.Glob(w.path("*.jsonl")); len(files) != want {
			t.Errorf("roll: %s wrote %d files, want %d\n%s", roll, len(files), want, ran.stderr)
		}
	}
}

func TestMapTakesAListAndNamesOfSeveralWords(t *testing.T) {
	w := newWorkspace(t)
	w.write("in.jsonl", `{"id": 1, "unit price": 2, "a.b": 3, "trader": {"desk": "x"}}`)
	const input = "path: in.jsonl, schema: {id: int, unit price: int, a.b: int, trader: {desk: string}}"
	w.through(input, `  m: {type: map, from: in, columns: [unit price, trader.desk, id + 1 as next]}
  last: {type: map, from: m, columns: {a: next, b: desk, c: unit price}}`).prints("2,x,2\n")
	w.through(input, "  last: {type: map, from: in, columns: {b: a.b}}").prints("3\n")
	w.through(input, "  last: {type: map, from: in, columns: [id, ID]}").expect(2, `there is a column "id" already`)
	w.through(input, "  last: {type: filter, from: in, where: unit price > 1}").expect(2, "needs backticks: `unit price`")
}

func TestWindowsOfWholeDaysFollowTheTimezone(t *testing.T) {
	w := newWorkspace(t)
	w.write("in.csv", "ts\n2024-03-30 23:59:00\n2024-03-31 00:00:00\n2024-03-31 23:59:00\n")
	for window, want := range map[string]string{
		"size: 1d": "2024-03-29T23:00:00Z,2024-03-30T23:00:00Z,1\n2024-03-30T23:00:00Z,2024-03-31T22:00:00Z,2\n",
		"size: 2d, slide: 1d": "2024-03-28T23:00:00Z,2024-03-30T23:00:00Z,1\n2024-03-29T23:00:00Z,2024-03-31T22:00:00Z,3\n" +
			"2024-03-30T23:00:00Z,2024-04-01T22:00:00Z,2\n",
	} {
		w.through("path: in.csv, schema: {ts: timestamp}",
			"  last: {type: aggregate, from: in, window: {time: ts, "+window+"}, columns: {n: count(*)}}\ntimezone: Europe/Paris").prints(want)
	}
}

func TestAFileThatCannotTellItsColumnsFailsTheRun(t *testing.T) {
	w := newWorkspace(t)
	w.write("cut.parquet", "PAR1 and no more")
	w.through("path: cut.parquet", "").expect(1, "cut short")
	w.through("path: missing.parquet", "").expect(1, "does not exist")
	w.through("path: missing.csv", "").expect(2, "schema is required")
}

func TestAnIdleWatchWaitsForTheFileThatIsSettling(t *testing.T) {
	w := newWorkspace(t)
	w.write("in/a.csv", "id\n1\n")
	w.through("path: in/*.csv, schema: {id: int}, watch: true, stop: {idle: 1ms}", "  last: {type: filter, from: in, where: true}\nname: watch").prints("1\n")
}

func TestAMismatchSaysWhatToDo(t *testing.T) {
	w := newWorkspace(t)
	w.write("in.jsonl", `{"ts": 1700000000000}`+"\n{}")
	w.through("path: in.jsonl, schema: {ts: timestamp}", "").expect(1, "timestamp_millis")
	w.through("path: in.jsonl, schema: {ts: timestamp}, on_mismatch: set_null", "").expect(3, "on_mismatch: reject shows which")
}
