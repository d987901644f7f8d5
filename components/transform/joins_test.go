package transform_test

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/file"
	"github.com/jobrun/jobrun/components/transform"
	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/internal/must"
)

// joinRow is a row of either side. A key or time of -1 is null.
type joinRow struct{ id, key, value, time int }

func (r joinRow) note() string { return "n" + strconv.Itoa(r.id%7) }

func joinRows(seed uint64, count, keys int) []joinRow {
	random, rows := rand.New(rand.NewPCG(seed, 1)), make([]joinRow, count)
	for i := range rows {
		rows[i] = joinRow{i, random.IntN(keys+1) - 1, random.IntN(20), random.IntN(51) - 1}
	}
	return rows
}

// joinBed is a folder with the inputs a and b.
type joinBed struct {
	t   *testing.T
	dir string
	log bytes.Buffer
}

const joinColumns = "{id: long, k: long, v: int, t: long, note: string}"

func newJoinBed(t *testing.T, a, b []joinRow) *joinBed {
	bed := &joinBed{t: t, dir: t.TempDir()}
	for name, rows := range map[string][]joinRow{"a.csv": a, "b.csv": b} {
		text := []byte("id,k,v,t,note\n")
		for _, r := range rows {
			text = fmt.Appendf(text, "%d,%d,%d,%d,%s\n", r.id, r.key, r.value, r.time, r.note())
		}
		must.Succeed(t, os.WriteFile(filepath.Join(bed.dir, name), bytes.ReplaceAll(text, []byte("-1"), nil), 0o600))
	}
	return bed
}

// smallBatches has the executor cut a file into many tasks.
type smallBatches struct{}

func (*smallBatches) Plan(p *components.Plan)   { p.Output(p.Input) }
func (*smallBatches) Traits() components.Traits { return components.Traits{PacedRows: 150} }

func (*smallBatches) Apply(_ context.Context, batch components.Batch, out *components.Output) error {
	out.Emit(batch.Same())
	return nil
}

// run runs a job of some settings, the two inputs, and further components.
func (b *joinBed) run(settings, further string) (*executor.Report, error) {
	text := settings + "\ncomponents:\n"
	for _, side := range []string{"a", "b"} {
		text += fmt.Sprintf("  %s_file: {type: file_input, path: %[1]s.csv, schema: %s}\n", side, joinColumns)
		text += fmt.Sprintf("  %s: {type: small, from: %[1]s_file}\n", side)
	}
	small := components.Type{Name: "small", New: func() components.Component { return new(smallBatches) }}
	b.log.Reset()
	job, err := executor.Load(filepath.Join(b.dir, "job.yaml"), executor.Options{
		Types: append(slices.Concat(transform.Types(), file.Types()), small),
		Text:  []byte(text + further), StateDir: b.dir, Unfinished: true,
		Log: slog.New(slog.NewTextHandler(&b.log, nil)),
	})
	if err != nil {
		return nil, err
	}
	return job.Run(b.t.Context())
}

func (b *joinBed) spilled() bool { return strings.Contains(b.log.String(), "paired on disk") }

func (b *joinBed) expect(what, name string, want []string) {
	b.t.Helper()
	content, err := os.ReadFile(filepath.Join(b.dir, name))
	must.Succeed(b.t, err)
	got := strings.Split(string(content), "\n")
	got = got[1 : len(got)-1]
	for i := range max(len(got), len(want)) {
		if i >= len(got) || i >= len(want) || got[i] != want[i] {
			b.t.Fatalf("%s: %s has %d rows, want %d; from row %d:\n got %q\nwant %q", what, name, len(got), len(want), i,
				got[i:min(i+3, len(got))], want[i:min(i+3, len(want))])
		}
	}
}

// joinCase is a component, with what it means for a nested loop.
type joinCase struct {
	settings, how string
	pairs         func(a, b joinRow) bool
	// choose picks among a row's matches, which come in the table's order. Without it, all count.
	choose func(matches []joinRow) []joinRow
}

func sameKey(a, b joinRow) bool  { return a.key == b.key && a.key >= 0 }
func lessWith(a, b joinRow) bool { return sameKey(a, b) && a.value < b.value }

func firstMatch(matches []joinRow) []joinRow { return matches[:1] }
func lastMatch(matches []joinRow) []joinRow  { return matches[len(matches)-1:] }

func nearest(direction int) func([]joinRow) []joinRow {
	return func(matches []joinRow) []joinRow {
		return []joinRow{slices.MaxFunc(matches, func(x, y joinRow) int { return cmp.Or(direction*(x.time-y.time), x.id-y.id) })}
	}
}

func (c joinCase) components(from, with string) string {
	columns := ", columns: {other: id, text: note}"
	output := "[id, note, other, text]"
	switch c.how {
	case "semi", "anti", "not_in":
		columns, output = "", "[id, note]"
	case "right_semi", "right_anti":
		output = "[other, text]"
	}
	return fmt.Sprintf(`  joined: {from: %s, with: %s, how: %s, %s%s}
  some: {type: map, from: joined, columns: %s}
  out: {type: file_output, from: some, path: out.csv}
`, from, with, c.how, c.settings, columns, output)
}

func (c joinCase) want(a, b []joinRow) (rows []string) {
	is := func(kinds ...string) bool { return slices.Contains(kinds, c.how) }
	matched := map[int]bool{}
	for _, row := range a {
		var matches []joinRow
		for _, other := range b {
			if c.pairs(row, other) {
				matches, matched[other.id] = append(matches, other), true
			}
		}
		if matches != nil && c.choose != nil {
			matches = c.choose(matches)
		}
		own := fmt.Sprintf("%d,%s", row.id, row.note())
		switch {
		case is("semi") && matches != nil, is("anti", "not_in") && matches == nil:
			rows = append(rows, own)
		case is("left", "full") && matches == nil:
			rows = append(rows, own+",,")
		case is("left", "full", "inner", "right", "cross"):
			for _, other := range matches {
				rows = append(rows, fmt.Sprintf("%s,%d,%s", own, other.id, other.note()))
			}
		}
	}
	for _, other := range b {
		switch own := fmt.Sprintf("%d,%s", other.id, other.note()); {
		case is("right", "full") && !matched[other.id]:
			rows = append(rows, ",,"+own)
		case is("right_semi") && matched[other.id], is("right_anti") && !matched[other.id]:
			rows = append(rows, own)
		}
	}
	return rows
}

func joinCases() []joinCase {
	timed := func(a, b joinRow) bool { return sameKey(a, b) && a.time >= 0 && b.time >= 0 }
	cases := []joinCase{
		{settings: "type: join, keys: {k: k}, null_safe: true", how: "full", pairs: func(a, b joinRow) bool { return a.key == b.key }},
		{settings: "type: join, keys: {k * 100000: k * 100000}", how: "left", pairs: sameKey},
		{settings: "type: join, keys: {k * 1000000000000: k * 1000000000000}", how: "left", pairs: sameKey},
		{settings: `type: join, keys: {"cast(k as decimal(30,0))": k}`, how: "left", pairs: sameKey},
		{settings: "type: join, keys: {k: k, v % 2: v % 2}", how: "full", pairs: func(a, b joinRow) bool {
			return sameKey(a, b) && a.value%2 == b.value%2
		}},
		{settings: "type: join, keys: {k: k, note: note}", how: "full", pairs: func(a, b joinRow) bool {
			return sameKey(a, b) && a.note() == b.note()
		}},
		{settings: "type: join, on: k = with.k AND v < with.v", how: "full", pairs: lessWith},
		{settings: "type: lookup, keys: [k], match: first", how: "left", pairs: sameKey, choose: firstMatch},
		{settings: "type: lookup, keys: [k], match: last, null_safe: true", how: "inner", choose: lastMatch,
			pairs: func(a, b joinRow) bool { return a.key == b.key }},
		{settings: "type: lookup, keys: [k], match: first, on: v < with.v", how: "left", pairs: lessWith, choose: firstMatch},
		{settings: "type: lookup, keys: [k], match: last, on: v < with.v", how: "left", pairs: lessWith, choose: lastMatch},
		{settings: "type: lookup, keys: [k], as_of: t", how: "left", choose: nearest(1),
			pairs: func(a, b joinRow) bool { return timed(a, b) && b.time <= a.time }},
		{settings: "type: lookup, keys: [k], on: v < with.v, as_of: {time: t, direction: forward, strict: true}",
			how: "inner", choose: nearest(-1),
			pairs: func(a, b joinRow) bool { return timed(a, b) && lessWith(a, b) && b.time > a.time }},
	}
	for _, how := range []string{"inner", "left", "right", "full", "semi", "anti", "right_semi", "right_anti"} {
		cases = append(cases,
			joinCase{settings: "type: join, keys: {k: k}", how: how, pairs: sameKey},
			joinCase{settings: "type: join, keys: {k: k}, on: v < with.v", how: how, pairs: lessWith})
	}
	return cases
}

func TestJoinsAgreeWithANestedLoop(t *testing.T) {
	a, b := joinRows(1, 700, 150), joinRows(2, 300, 170)
	bed := newJoinBed(t, a, b)
	for _, c := range joinCases() {
		want := c.want(a, b)
		for _, settings := range []string{"executors: 1", "executors: 8\nmemory: 1KiB"} {
			_, err := bed.run(settings, c.components("a", "b"))
			must.Succeed(t, err)
			bed.expect(c.how+" "+c.settings+"\n"+settings, "out.csv", want)
			if bed.spilled() != strings.Contains(settings, "memory") {
				t.Fatalf("%s with %q has the log %s", c.settings, settings, &bed.log)
			}
		}
	}
}

// The rows of one key take several times the least memory of a partition, and the others make it split first.
func TestAVeryFrequentKeyIsJoinedInPieces(t *testing.T) {
	a, b := joinRows(3, 24, 5), joinRows(4, 9000, 3000)
	for i := range b {
		if i%4 > 0 {
			b[i].key = 2
		}
	}
	bed := newJoinBed(t, a, b)
	for _, c := range joinCases() {
		if !strings.Contains(c.settings, "lookup") && !strings.Contains(c.settings, "on:") {
			continue
		}
		_, err := bed.run("executors: 2\nmemory: 1KiB", c.components("a", "b"))
		must.Succeed(t, err)
		bed.expect(c.how+" "+c.settings, "out.csv", c.want(a, b))
	}
}

func TestRowsWithManyMatchesComeInParts(t *testing.T) {
	a, b := joinRows(5, 160, 5), joinRows(6, 700, 5)
	bed := newJoinBed(t, a, b)
	c := joinCase{settings: "type: join", how: "cross", pairs: func(_, _ joinRow) bool { return true }}
	want := c.want(a, b)
	for _, settings := range []string{"", "memory: 1KiB"} {
		_, err := bed.run(settings, c.components("a", "b"))
		must.Succeed(t, err)
		bed.expect(settings, "out.csv", want)
	}
}

func TestBothSidesMayComeFromOneInput(t *testing.T) {
	a := joinRows(7, 1500, 900)
	bed := newJoinBed(t, a, a[:400])
	c := joinCase{settings: "type: join, keys: {k: k}, on: v < with.v", how: "full", pairs: lessWith}
	want := c.want(a, a)
	// Each of two joins needs the other's input first, and a sort has to wait for the one that holds its rows.
	crossed := c.components("both", "a") + `  both: {type: sort, from: known, by: id}
  known: {type: join, from: a, with: back, keys: [id], how: left, columns: []}
  back: {type: lookup, from: b, with: a, keys: [id], how: semi}
`
	for _, settings := range []string{"executors: 8", "executors: 1\nmemory: 1KiB", "memory: 600KiB"} {
		for _, job := range []string{c.components("a", "a"), crossed} {
			_, err := bed.run(settings, job)
			must.Succeed(t, err)
			bed.expect(settings, "out.csv", want)
		}
	}
}

func TestNotInFollowsTheRuleForNulls(t *testing.T) {
	a := []joinRow{{id: 0, key: 1}, {id: 1, key: -1}, {id: 2, key: 2}}
	c := joinCase{settings: "type: join, keys: [k]", how: "not_in",
		pairs: func(a, b joinRow) bool { return a.key == b.key || a.key < 0 || b.key < 0 }}
	for _, b := range [][]joinRow{nil, a[:1], a[:2]} {
		bed := newJoinBed(t, a, b)
		_, err := bed.run("", c.components("a", "b"))
		must.Succeed(t, err)
		bed.expect(fmt.Sprint(b), "out.csv", c.want(a, b))
	}
}

func TestAListedKeyIsFilledFromEitherSide(t *testing.T) {
	bed := newJoinBed(t, []joinRow{{id: 0, key: 1}}, joinRows(8, 40, 1))
	want := []string{"0,0"}
	for id := 1; id < 40; id++ {
		want = append(want, fmt.Sprintf("%d,", id))
	}
	for _, settings := range []string{"", "memory: 1KiB"} {
		_, err := bed.run(settings, `  joined: {type: join, from: a, with: b, keys: [id], how: full, columns: []}
  some: {type: map, from: joined, columns: [id, v]}
  out: {type: file_output, from: some, path: out.csv}`)
		must.Succeed(t, err)
		bed.expect(settings, "out.csv", want)
	}
}

func TestARowWhoseKeyOrConditionFailsIsOneReject(t *testing.T) {
	a := []joinRow{{0, 1, 1, 1}, {1, 1, 0, 1}, {2, 1, 1, 0}, {3, 2, 1, 1}, {4, 77, 1, 1}}
	b := append([]joinRow{{100, 1, 5, 0}, {101, 1, 6, 0}, {102, 2, 7, 0}}, slices.Repeat([]joinRow{{103, 3, 0, 0}}, 30)...)
	bed := newJoinBed(t, a, b)
	for _, settings := range []string{"", "memory: 1KiB"} {
		report, err := bed.run(settings, `
  joined: {type: lookup, from: a, with: b, keys: {k div t: k}, on: with.v div v > 0, columns: {other: id}}
  some: {type: map, from: joined, columns: [id, other]}
  out: {type: file_output, from: some, path: out.csv}
  why: {type: map, from: joined.reject, columns: ["substring(reason, 1, 12)", "contains(data, 'n1')"]}
  sorted: {type: sort, from: why, by: ["contains(data, 'n1')", "substring(reason, 1, 12)"]}
  bad: {type: file_output, from: sorted, path: bad.csv}`)
		must.Succeed(t, err)
		bed.expect(settings, "out.csv", []string{"3,102", "4,"})
		bed.expect(settings, "bad.csv", []string{"division by ,false", "several rows,false", "division by ,true"})
		if got := report.Components["joined"].Rejected; got != 3 || bed.spilled() == (settings == "") {
			t.Errorf("with %q, %d rows are rejects, and the log is %s", settings, got, &bed.log)
		}
	}
}

func TestARepeatedKeyFailsALookupOnDiskToo(t *testing.T) {
	b := joinRows(9, 4000, 5)
	b[3999].id = 17
	bed := newJoinBed(t, b[:1], b)
	_, err := bed.run("memory: 1KiB", "  joined: {type: lookup, from: a, with: b, keys: [id], columns: []}")
	if err == nil || !strings.Contains(err.Error(), `the table at its row 4000 repeats the key id = "17"`) {
		t.Errorf("got %v", err)
	}
}

func TestMistakesInAJoinAreNamed(t *testing.T) {
	bed := newJoinBed(t, nil, nil)
	for settings, want := range map[string]string{
		"type: join, columns: []":                                   "a join needs keys",
		"type: join, keys: [k], how: cross":                         "for keys or `on`, use inner",
		"type: join, keys: [k], within: 1s":                         "add `time`",
		"type: join, keys: [k], time: now()":                        "needs `within`",
		"type: join, keys: [k], time: now(), within: 1s, how: full": "a join by time cannot be full",
		"type: join, keys: [k, v], how: not_in":                     "takes one key",
		"type: join, keys: [k], how: semi, columns: [v]":            "adds no columns",
		"type: join, on: with.nope = 1":                             `unknown field "nope"`,
		"type: lookup, keys: [k], how: right":                       "a lookup cannot be right",
		"type: lookup, as_of: note, columns: []":                    "as_of needs timestamps",
		"type: lookup, as_of: t, match: all, columns: []":           "leave match out",
	} {
		_, err := bed.run("", "  joined: {from: a, with: b, "+settings+"}")
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", settings, err, want)
		}
	}
}

func TestAScanLeavesOutTheRowsThatAJoinWouldDrop(t *testing.T) {
	bed := newJoinBed(t, nil, []joinRow{{id: 0, key: 5}, {id: 1, key: 20_001}, {id: 2, key: 20_002}})
	_, err := bed.run("", `  made: {type: generate, rows: 50000, columns: {id: n, k: "nullif(n, 7)", d: n % 30000 - 29999}}
  stored: {type: file_output, from: made, path: rows.parquet}`)
	must.Succeed(t, err)
	for _, c := range []struct {
		from, keys       string
		joined, rejected int64 // the rows that come to the join, and those that fail anywhere
		want             []string
	}{
		{"rows", "k: k", 50_000, 0, []string{"5,0", "20001,1", "20002,2"}},
		{"rows", "0 - k: 0 - k", 50_000, 0, []string{"5,0", "20001,1", "20002,2"}},
		{"rows", "k + 0 * (1 div d): k", 50_000, 1, []string{"5,0", "20001,1", "20002,2"}},
		{"odd", "k: k", 25_000 - 1, 1, []string{"5,0", "20001,1"}},
	} {
		job := "  rows: {type: file_input, path: rows.parquet}\n"
		if c.from == "odd" {
			job += "  odd: {type: filter, from: rows, where: (id + 0 * (1 div d)) % 2 = 1}\n"
			job += "  worse: {type: discard, from: odd.reject}\n"
		}
		report, err := bed.run("", job+fmt.Sprintf(`
  joined: {type: join, from: %s, with: b, keys: {%s}, how: inner, columns: {other: id}}
  bad: {type: discard, from: joined.reject}
  some: {type: map, from: joined, columns: [id, other]}
  out: {type: file_output, from: some, path: out.csv}`, c.from, c.keys))
		must.Succeed(t, err)
		bed.expect(c.keys, "out.csv", c.want)
		counts := report.Components
		if counts["joined"].RowsIn != c.joined || counts[c.from].RowsOut != c.joined || counts["rows"].RowsIn != 50_000 ||
			counts["joined"].Rejected+counts["odd"].Rejected != c.rejected {
			t.Errorf("from %s by %s, the counts are %+v", c.from, c.keys, counts)
		}
	}
}
