package spark

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/internal/testserver"
)

// orders returns JSON Lines of about 110 bytes a row, with a bad row now and then.
func orders(seed uint64, rows int) string {
	random := rand.New(rand.NewPCG(seed, 0))
	var text strings.Builder
	for id := range rows {
		if id%997 == 5 {
			text.WriteString("{\"id\": \"oops\"}\n\n")
		}
		fmt.Fprintf(&text, `{"id":%d,"ts":"2026-01-05T09:%02d:00Z","k":%d,"qty":%d,"who":{"n":%d,"desk":"d%d"},"tags":[%s]}`+"\n",
			id, min(59, id/200+random.IntN(3)), random.IntN(300), random.IntN(50), random.IntN(9), random.IntN(4),
			[]string{``, `"a"`, `"b","a","c"`}[random.IntN(3)])
	}
	return text.String()
}

const inputs = `schemas:
  order: {id: long not null, ts: timestamp, k: int, qty: int, who: {n: int not null, desk: string}, tags: list<string>}
components:
  in: {type: file_input, path: "in/*.jsonl", schema: order, metadata: {line: line}}
  bad: {type: file_output, from: [in.reject%s], path: out/bad.csv}
`

func TestAJobGivesTheSameFilesAndCountsAsALocalRun(t *testing.T) {
	files := map[string]string{
		"in/a.jsonl": orders(1, 11000), "in/b.jsonl": orders(2, 40), "in/empty.jsonl": "", "other.jsonl": `{"id":-1,"k":7,"qty":1}`,
		"desks.csv": "desk,floor\nd0,1\nd1,2\nd1,3\nd2,4\n",
	}
	for name, c := range map[string]struct {
		rejects, components string
		rounds              []int
	}{
		"rows are encoded on the workers": {"", `
  big: {type: filter, from: in, where: qty > 9}
  whole: {type: file_output, from: big, path: out/all.jsonl.gz}
  parts: {type: file_output, from: big, path: "out/{{who.desk}}.csv"}
  array: {type: file_output, from: in, path: out/all.json, format: {type: json, array: true}}`, []int{3}},
		"routes meet again": {", ratio.reject, checked.reject", `
  split: {type: route, from: in, routes: {small: qty < 20}}
  ratio: {type: map, from: split.small, add: {r: 100 div qty}}
  rest: {type: map, from: split.else, add: {r: "cast(0 as long)"}}
  checked: {type: validate, from: [rest, ratio], rules: {unlucky: k <> 13}}
  out: {type: file_output, from: checked, path: out/rows.jsonl}`, []int{3}},
		"groups keep their order and their first and last rows": {", totals.reject", `
  totals:
    type: aggregate
    from: in
    group_by: {k: k, big: 100 div (qty - 1) > 5}
    columns: {n: count(*), a: first(id), z: last(line), mean: avg(qty / 7)}
  out: {type: file_output, from: totals, path: out/totals.csv}`, []int{3, 3}},
		"rows are summed up before they are sent": {", totals.reject, all.reject", `
  each: {type: explode, from: in, column: tags}
  split: {type: route, from: each, routes: {small: qty < 20}}
  totals:
    type: aggregate
    from: [split.small, split.else]
    group_by: {k: k % 200, tags: tags, big: 100 div (qty - 1) > 5}
    columns:
      n: count(*)
      some: count(*) filter (where qty > 40)
      qty: sum(qty)
      halves: avg(qty / 2)
      exact: avg(cast(qty as decimal(9,2)))
      spread: round(stddev(qty), 6)
      ids: max(id) - min(id) filter (where qty > 30)
      desk: max(repeat(who.desk, qty)) filter (where qty > 25)
  out: {type: file_output, from: totals, path: out/totals.csv}
  again: {type: aggregate, from: totals, group_by: [tags], columns: {n: sum(n)}}
  few: {type: file_output, from: again, path: out/few.csv}
  kinds: {type: aggregate, from: in, columns: {n: count(distinct k), qty: sum(distinct qty)}}
  exact: {type: file_output, from: kinds, path: out/kinds.csv}
  slow: {type: throttle, from: split.small, rate: 1000000}
  all: {type: aggregate, from: [each, slow], columns: {n: count(*), r: sum(100 div qty), tag: min(tags)}}
  one: {type: file_output, from: all, path: out/one.csv}`, []int{3, 3, 3}},
		"exploded rows part at a dedupe and meet again": {", late.reject", `
  each: {type: explode, from: in, column: tags}
  once: {type: dedupe, from: each, keys: [k, qty, tags]}
  late: {type: validate, from: once, rules: {unlucky: qty <> 13}}
  out: {type: file_output, from: late, path: out/first.jsonl}
  twice: {type: file_output, from: once.duplicate, path: out/again.jsonl}`, []int{3, 3}},
		"a sort is stable, and its order lasts through later steps": {"", `
  sorted: {type: sort, from: in, by: [qty desc, who.desk]}
  ids: {type: map, from: sorted, columns: {id: id, k: k}}
  out: {type: file_output, from: ids, path: out/sorted.csv}
  best: {type: dedupe, from: ids, keys: [k]}
  digits: {type: aggregate, from: best, group_by: {d: k % 10}, columns: {id: first(id)}}
  top: {type: file_output, from: digits, path: out/top.csv}`, []int{3, 3, 3, 3}},
		"a table that is made on Spark reaches every task": {", other.reject", `
  other: {type: file_input, path: other.jsonl, schema: order, metadata: {line: line}}
  desks: {type: file_input, path: desks.csv, schema: {desk: string, floor: int}}
  floors: {type: aggregate, from: desks, group_by: [desk], columns: {floor: max(floor)}}
  flat: {type: map, from: [other, in], columns: {id: id, k: k, desk: who.desk}}
  placed: {type: lookup, from: flat, with: floors, keys: [desk], how: inner}
  lost: {type: file_output, from: placed.unmatched, path: out/lost.csv}
  once: {type: dedupe, from: placed, keys: [k, floor]}
  again: {type: lookup, from: once, with: desks, keys: [desk], match: all, columns: {each: floor}}
  out: {type: file_output, from: again, path: out/placed.csv}`, []int{1, 3, 4, 3}},
		"steps that need all rows run on the driver": {", bars.reject", `
  bars: {type: aggregate, from: in, group_by: [who.desk], window: {time: ts, size: 1m, lateness: 1m}, columns: {n: count(*)}}
  out: {type: file_output, from: bars, path: out/bars.csv}
  top: {type: sort, from: in, by: [qty desc], limit: 7}
  best: {type: file_output, from: top, path: out/top.jsonl}
  made: {type: generate, rows: 5, columns: {id: n}}
  all: {type: aggregate, from: made, columns: {k: "cast(sum(id) as int)", seen: count(*)}}
  marked: {type: lookup, from: in, with: all, keys: [k]}
  rows: {type: file_output, from: marked, path: out/rows.csv}`, []int{4}},
		"a join gets both its sides on the driver": {"", `
  few: {type: file_input, path: in/b.jsonl, schema: order}
  skipped: {type: discard, from: few.reject}
  pairs: {type: join, from: in, with: few, keys: [k], time: ts, within: 5m, lateness: 2h, columns: {other: id}}
  out: {type: file_output, from: pairs, path: out/pairs.csv}`, []int{4}},
		"a throttle runs on the driver": {"", `
  split: {type: route, from: in, routes: {small: qty < 20}}
  slow: {type: throttle, from: [split.small, split.else], rate: 200000}
  rows: {type: file_output, from: slow, path: out/rows.csv}
  plain: {type: file_output, from: in, path: out/plain.csv}`, []int{3}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := newBed(t, files)
			b.write("job.yaml", fmt.Sprintf(inputs, c.rejects)+c.components)
			b.taskSize, b.repeat = 400<<10, true
			b.agree()
			if !slices.Equal(b.rounds, c.rounds) {
				t.Errorf("the rounds had %v tasks, want %v", b.rounds, c.rounds)
			}
		})
	}
}

func TestAnAggregateShufflesGroupsAndNotRows(t *testing.T) {
	b := newBed(t, map[string]string{"job.yaml": `components:
  made: {type: generate, rows: 50000, columns: {k: n % 10, qty: n}}
  totals: {type: aggregate, from: made, group_by: [k], columns: {qty: sum(qty)}}
  out: {type: file_output, from: totals, path: out/totals.csv}`})
	b.taskSize = 400 << 10
	if b.agree(); b.shuffledBytes > 50000 {
		t.Errorf("%d bytes were shuffled", b.shuffledBytes)
	}
}

func TestRowsThatATransformEmitsInPartsKeepTheirOrder(t *testing.T) {
	b := newBed(t, map[string]string{"job.yaml": `components:
  made: {type: generate, rows: 4, columns: {id: n, k: 1, pad: "repeat('x', 20000)", items: "sequence(1, 400)"}}
  table: {type: generate, rows: 400, columns: {k: 1, other: n}}
  each: {type: explode, from: made, column: items}
  found: {type: lookup, from: made, with: table, keys: [k], match: all}
  a: {type: map, from: each, columns: {id: id, item: "cast(items as long)", size: length(pad)}}
  b: {type: map, from: found, columns: {id: id, item: other * 2, size: length(pad) + 1}}
  packed: {type: file_output, from: b, path: out/packed.csv}
  both: {type: file_output, from: [a, b], path: out/both.csv}
  once: {type: dedupe, from: [b, a], keys: [id, item]}
  first: {type: file_output, from: once, path: out/first.csv}
  totals: {type: aggregate, from: [a, b], group_by: [item], columns: {n: count(*), size: max(size)}}
  groups: {type: file_output, from: totals, path: out/groups.csv}`})
	if got := b.agree(); got.Components["both"].RowsIn != 3200 {
		t.Errorf("both has %+v", got.Components["both"])
	}
}

func TestAJobOfManyForksIsPlanned(t *testing.T) {
	job := `components:
  made: {type: generate, rows: 5, columns: {id: n}}
  m0: {type: dedupe, from: made}
  out: {type: file_output, from: m40, path: out/a.csv}`
	for i := range 40 {
		job += fmt.Sprintf("\n  r%d: {type: route, from: m%[1]d, routes: {a: id > 2}}\n  m%d: {type: filter, from: [r%[1]d.a, r%[1]d.else], where: id > 0}", i, i+1)
	}
	newBed(t, map[string]string{"job.yaml": job}).agree()
}

func TestALargeFileIsCutBetweenRecords(t *testing.T) {
	rows := func(format string, separator string) string {
		var lines []string
		for id := range 24000 {
			// Only the first rows show that the day comes first, and that the comma is the decimal mark.
			day, amount, n := 2, "1,250", fmt.Sprint(id)
			if id < 3 {
				day, amount = 25, "1,5"
			}
			if id%5000 == 4999 || id > 20000 {
				n = `"x"`
			}
			lines = append(lines, fmt.Sprintf(format, n, day, amount))
		}
		return strings.Join(lines, separator)
	}
	object := `{"id":%s,"day":"2026-01-%02d","note":"%s and some more text to fill the line"}`
	for name, content := range map[string]string{
		"a.csv":   "\uFEFFA title\r\nid;day;amount;note\r\n" + rows("%s;%02d/01/2026;%s;\"a note\r\n7;of \"\"several\"\"\r\nlines\"", "\r\n"),
		"mac.csv": "id;day;amount;note\r" + rows("%s;%02d/01/2026;%s;a note that is long enough;", "\r"),
		"a.jsonl": rows(object, "\n"),
		"a.json":  "[\n" + rows(strings.ReplaceAll(object, `,"`, ",\n\""), ",\n") + "]",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := newBed(t, map[string]string{name: content, "job.yaml": `components:
  in: {type: file_input, path: ` + name + `, schema: {id: long, day: date, amount: double, note: string}, metadata: {line: line}}
  out: {type: file_output, from: in, path: out/rows.jsonl}
  bad: {type: file_output, from: in.reject, path: out/bad.jsonl}`})
			if got := b.agree(); b.rounds[0] < 3 || got.Components["in"].Rejected != 4003 {
				t.Errorf("%v tasks rejected %d rows", b.rounds, got.Components["in"].Rejected)
			}
		})
	}
}

func TestParquetAndGeneratedRowsAreDivided(t *testing.T) {
	b := newBed(t, map[string]string{"job.yaml": `components:
  made: {type: generate, rows: 30000, seed: 4, columns: {id: n, r: rand(), s: uuid()}}
  out: {type: file_output, from: made, path: out/made.csv}
  kept: {type: file_output, from: made, path: made.parquet}`})
	b.taskSize = 400 << 10
	if b.agree(); b.rounds[0] != 4 {
		t.Errorf("the rows were made in %v tasks", b.rounds)
	}
	b.write("job.yaml", `components:
  in: {type: file_input, path: made.parquet, metadata: {line: line}}
  out: {type: file_output, from: in, path: out/read.csv}`)
	b.taskSize = 1
	want, got := b.locally(), b.onSpark()
	if got.files["out/read.csv"] != want.files["out/read.csv"] || got.Components["in"].RowsOut != 30000 || b.rounds[0] < 2 {
		t.Errorf("%v tasks read %+v: %s", b.rounds, got.Components["in"], got.failure())
	}
}

func TestAQueryIsReadByOneTask(t *testing.T) {
	server := testserver.StartPostgres(t, nil)
	b := newBed(t, map[string]string{"job.yaml": `components:
  in:
    type: postgres_input
    connection: {type: postgres, url: "` + server.URL + `"}
    query: SELECT n AS id, n % 70 AS k FROM generate_series(1, 9000) n
    schema: {id: int, k: int}
  totals: {type: aggregate, from: in, group_by: [k], columns: {id: last(id)}}
  out: {type: file_output, from: totals, path: out/totals.csv}`})
	if b.agree(); !slices.Equal(b.rounds, []int{1, 3}) {
		t.Errorf("the rounds had %v tasks", b.rounds)
	}
}

func TestAGroupThatFailsIsRejectedAndLeavesTheOthersInOrder(t *testing.T) {
	b := newBed(t, map[string]string{"job.yaml": `components:
  made: {type: generate, rows: 20, columns: {k: 19 - n}}
  totals: {type: aggregate, from: made, group_by: [k], columns: {r: 12 div (max(k) % 4)}}
  out: {type: file_output, from: totals, path: out/totals.csv}
  why: {type: map, from: totals.reject, columns: {reason: reason, data: data}}
  bad: {type: file_output, from: why, path: out/bad.csv}`})
	if got := b.agree(); got.Components["totals"].Rejected != 5 {
		t.Errorf("totals has %+v", got.Components["totals"])
	}
}

func TestARunFailsAsALocalOneDoesAndPublishesNothing(t *testing.T) {
	const in = "  in: {type: file_input, path: in.csv, schema: {id: int, name: string}}\n  out: {type: file_output, from: in, path: out/a.csv}\n"
	const bad = "  bad: {type: file_output, from: in.reject, path: out/bad.csv}\n"
	for name, c := range map[string]struct{ job, input, want string }{
		"an unread reject":  {"components:\n" + in, "id,name\n1,a\nx,b\n", "in.csv:3"},
		"too many rejects":  {"max_rejects: 1\ncomponents:\n" + in + bad, "id,name\n1,a\nx,b\ny,c\n", "above max_rejects (1)"},
		"too large a share": {"max_rejects: 40%\ncomponents:\n" + in + bad, "id,name\n1,a\nx,b\n", "above max_rejects (40%)"},
		"no good row":       {"components:\n" + in + bad, "id,name\nx,b\n", "every row was rejected"},
		"no rows":           {"components:\n" + in, "id,name\n", "has no rows"},
		"a transform that rejects every row": {"components:\n" + strings.Replace(in, "from: in", "from: once", 1) + `
  good: {type: validate, from: in, rules: {large: id > 9}}
  once: {type: dedupe, from: good}
  bad: {type: discard, from: good.reject}`, "id,name\n1,a\n", "good rejected every row"},
		"a blank table": {"components:\n" + strings.Replace(in, "from: in", "from: named", 1) + `
  ids: {type: generate, rows: 3, columns: {id: 1}}
  names: {type: aggregate, from: in, group_by: [id], columns: {name: max(name)}}
  named: {type: lookup, from: ids, with: names, keys: [id]}`, "", "which is empty"},
		"a reject of an output": {"components:\n" + strings.Replace(in, "out/a.csv", `"out/{{name}}.csv"`, 1), "id,name\n1,a\n2,..\n", "out: "},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBed(t, map[string]string{"job.yaml": c.job, "in.csv": c.input})
			want, got := b.locally(), b.onSpark()
			if got.failure() != want.failure() || !strings.Contains(got.failure(), c.want) || got.ExitCode != executor.ExitFailed || len(got.files) > 0 {
				t.Errorf("on Spark: %d, %d files, %s\nlocally: %s", got.ExitCode, len(got.files), got.failure(), want.failure())
			}
		})
	}
}

func TestFilesAreRememberedAndMovedByTheDriver(t *testing.T) {
	b := newBed(t, map[string]string{"in/a.csv": "id\n1\n", "job.yaml": `name: new
components:
  in: {type: file_input, path: in, schema: {id: int}, only_new: true, move_to: read, settle: 0s}
  out: {type: file_output, from: in, path: out/a.csv}`})
	first := b.onSpark()
	_, notMoved := os.Stat(b.path("read/a.csv"))
	b.write("in/a.csv", "id\n1\n")
	b.write("in/b.csv", "id\n2\n")
	second, third := b.onSpark(), b.onSpark()
	if first.files["out/a.csv"] != "id\n1\n" || notMoved != nil || second.files["out/a.csv"] != "id\n2\n" || third.ExitCode != 0 || third.Components["in"].RowsIn > 0 {
		t.Errorf("the runs gave %v, %v and %v (%v)", first.files, second.files, third.files, notMoved)
	}
}

func TestWhatCannotBeTrustedFailsTheRun(t *testing.T) {
	files := map[string]string{"in.csv": "id\n1\n2\n", "job.yaml": `components:
  in: {type: file_input, path: in.csv, schema: {id: int}}
  named: {type: map, from: in, add: {name: uuid()}}
  once: {type: dedupe, from: named, keys: [name]}
  out: {type: file_output, from: once, path: out/a.csv}`}
	for want, schedule := range map[string]func(context.Context, *bed, Application) error{
		"gave other rows than before": func(ctx context.Context, b *bed, app Application) error {
			b.repeat = true
			return b.run(ctx, nil, app)
		},
		"has changed since the run began": func(ctx context.Context, b *bed, app Application) error {
			b.write("in.csv", "id\n1\n2\n3\n")
			return b.run(ctx, nil, app)
		},
		"must wait for the application": func(context.Context, *bed, Application) error { return nil },
	} {
		b := newBed(t, files)
		scheduler := func(ctx context.Context, _ *components.Run, app Application) error { return schedule(ctx, b, app) }
		got := b.finish(Load(b.path("job.yaml"), b.options(), Settings{TaskSize: 1, Scheduler: scheduler}))
		if !strings.Contains(got.failure(), want) || len(got.files) > 0 {
			t.Errorf("got %v and %q, want %q", got.files, got.failure(), want)
		}
	}
}

func TestWorkersReadTheJobAsTheDriverDid(t *testing.T) {
	b := newBed(t, map[string]string{"work/in.csv": "id\n1\n", "name.txt": "b\n", "job.yaml": `params: {input: null}
components:
  in: {type: file_input, path: "${input}", schema: {id: int}}
  out: {type: file_output, from: in, path: "out/${env:SPARK_TEST_NAME}${file:name.txt}.csv"}`})
	t.Chdir(b.path("work"))
	t.Setenv("SPARK_TEST_NAME", "a")
	options := b.options()
	options.Params = map[string]string{"input": "in.csv"}
	job, err := Load(b.path("job.yaml"), options, Settings{TaskSize: 1, Scheduler: b.run})
	t.Chdir(b.dir)
	t.Setenv("SPARK_TEST_NAME", "other")
	b.write("name.txt", "other")
	b.write("job.yaml", "")
	if got := b.finish(job, err); got.files["out/ab.csv"] != "id\n1\n" {
		t.Errorf("got %v: %s", got.files, got.failure())
	}
}

func TestJobsThatCannotRunOnSparkAreRefused(t *testing.T) {
	for want, source := range map[string]string{
		"does not end":               `{type: generate, columns: {id: n}}`,
		"remembers what it has read": `{type: postgres_input, connection: {type: postgres, url: "postgres://localhost/a"}, query: SELECT 1 AS id, schema: {id: int}, incremental: id}`,
		"one rate":                   `{type: generate, rows: 5, rate: 1, columns: {id: n}}`,
		"standard input":             `{type: file_input, path: "-", format: csv, schema: {id: int}}`,
		"cannot read a stream again": `{type: file_input, path: a.csv, schema: {id: int}, watch: true, stop: {idle: 1s}}`,
	} {
		b := newBed(t, map[string]string{"job.yaml": "name: a\ncomponents:\n  in: " + source + "\n  out: {type: discard, from: in}"})
		if _, err := b.load(); err == nil || !strings.Contains(err.Error(), "in cannot run on Spark") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", source, err, want)
		}
	}
}
