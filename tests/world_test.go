package tests

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jobrun/jobrun/internal/must"
)

// numbered returns lines made from a format that takes the line's number.
func numbered(format string, count int) string {
	var lines strings.Builder
	for n := range count {
		fmt.Fprintf(&lines, format+"\n", n)
	}
	return lines.String()
}

// peakMemory watches the process to its end. Its resource usage would include the memory of the test that forked it.
func (p *process) peakMemory() (bytes int64) {
	for {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
		if _, line, found := strings.Cut(string(status), "VmHWM:"); found {
			_, _ = fmt.Sscan(line, &bytes)
			bytes <<= 10
		}
		select {
		case <-p.done:
			if bytes == 0 {
				p.t.Skip("this system does not show the memory of a process in /proc")
			}
			return bytes
		case <-time.After(2 * time.Millisecond):
		}
	}
}

func TestRowsThatSwellAreCutByTheirSize(t *testing.T) {
	const input = "in: {type: file_input, path: in.csv, schema: {k: long}}\n  "
	const table = "table: {type: generate, rows: %d, columns: {k: 'n %% 10', text: \"repeat('x', %d)\"}}\n  "
	for name, c := range map[string]struct {
		components string
		rows       int64
	}{
		"wide lookup": {input + fmt.Sprintf(table, 10, 3000) + "big: {type: lookup, from: in, with: table, keys: {'k % 10': k}, columns: [text]}", 200_000},
		"many matches": {input + fmt.Sprintf(table, 3000, 100) + "few: {type: filter, from: in, where: k < 20000}\n  " +
			"big: {type: lookup, from: few, with: table, keys: {'k % 10': k}, columns: [text], match: all}", 6_000_000},
		"explode": {"in: {type: generate, rows: 2, columns: {text: \"repeat('x', 100000)\", list: 'sequence(1, 6000)'}}\n  " +
			"big: {type: explode, from: in, column: list}", 12_000},
		"map":      {input + "big: {type: map, from: in, add: {text: \"repeat(cast(k % 10 as string), 3000)\"}}", 200_000},
		"generate": {"big: {type: generate, rows: 6000, columns: {text: \"repeat(cast(n % 10 as string), 100000)\"}}", 6000},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorkspace(t)
			w.write("in.csv", "k\n"+numbered("%d", 200_000))
			w.write("job.yaml", "components:\n  "+c.components+"\n  size: {type: map, from: big, columns: {size: octet_length(text)}}\n  out: {type: discard, from: size}\n")
			p := w.start("job.yaml", "--executors", "8", "--report", "report.json")
			peak := p.peakMemory()
			p.wait().expect(0)
			if got := w.report("report.json").Components["out"].RowsOut; got != c.rows || peak > 300e6 {
				t.Errorf("%d rows of %d, in %d MB", got, c.rows, peak/1e6)
			}
		})
	}
}

func TestRejectingEveryRowReplacesNothing(t *testing.T) {
	w := newWorkspace(t)
	w.write("in.csv", "n\n1\n2\n")
	w.write("out.csv", "n\n7\n")
	job := `
components:
  in: {type: file_input, path: in.csv, schema: {n: long}%s}
  good: {type: validate, from: in, rules: {large: n > 5}}
  same: {type: filter, from: good, where: n > 0}
  out: {type: file_output, from: same, path: out.csv}
  bad: {type: file_output, from: good.reject, path: bad.csv}
`
	w.write("job.yaml", fmt.Sprintf(job, ""))
	w.run("job.yaml").expect(1, "good rejected every row", "allow_empty")
	if got := w.read("out.csv"); got != "n\n7\n" {
		t.Errorf("out.csv has %q", got)
	}
	w.write("job.yaml", fmt.Sprintf(job, ", allow_empty: true"))
	w.run("job.yaml").expect(0)
}

func TestALookupRefusesATableOfNoBytes(t *testing.T) {
	w := newWorkspace(t)
	job := `
components:
  in: {type: generate, rows: 2, columns: {k: n}}
  table: {type: file_input, path: table.csv, schema: {k: long, name: string}%s}
  named: {type: lookup, from: in, with: table, keys: k}
  out: {type: discard, from: named}
`
	w.write("table.csv", "")
	w.write("job.yaml", fmt.Sprintf(job, ""))
	w.run("job.yaml").expect(1, "table", "allow_empty")
	w.write("table.csv", "k,name\n")
	w.run("job.yaml").expect(0)
	w.write("table.csv", "")
	w.write("job.yaml", fmt.Sprintf(job, ", allow_empty: true"))
	w.run("job.yaml").expect(0)
}

// The table is slow to load, so nearly every moment of the run lies within a reload.
func TestAStopDuringAReloadKeepsTheOldTable(t *testing.T) {
	w := newWorkspace(t)
	w.write("table.csv", "k,name\n"+numbered("%d,x", 300))
	w.write("job.yaml", `
components:
  in: {type: generate, rate: 500, columns: {k: 299}}
  late: {type: sort, from: first, by: k}
  first: {type: filter, from: table, where: "true"}
  table: {type: file_input, path: table.csv, schema: {k: long, name: string}}
  slow: {type: throttle, from: table, rate: 1000}
  held: {type: aggregate, from: in, group_by: k, window: {time: now(), size: 1d}, columns: {rows: count(*)}}
  one: {type: lookup, from: held, with: slow, keys: k, reload: 1ms, match: all}
  two: {type: lookup, from: one, with: late, keys: k, reload: 1ms, match: all, columns: {other: name}}
  names: {type: map, from: two, columns: [name, other]}
  out: {type: file_output, from: names, path: out.jsonl}
  seen: {type: file_output, from: in, path: seen.jsonl}
`)
	p := w.start("job.yaml")
	must.Await(t, "two reloads", func() bool {
		_, err := os.Stat(w.path("seen.jsonl"))
		return p.stderr.String() != "" || err == nil && len(w.lines("seen.jsonl")) > 400
	})
	p.signal(syscall.SIGTERM).expect(0)
	if got := w.read("out.jsonl"); got != `{"name":"x","other":"x"}`+"\n" {
		t.Errorf("got %s", got)
	}
}
