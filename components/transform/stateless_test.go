package transform_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/file"
	"github.com/jobrun/jobrun/components/transform"
	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/schema"
)

// capture is a sink that keeps each row as JSON, with the time at which it came.
type capture struct {
	transform.Discard
	// Reads limits the columns that the sink claims to read. It shows all.
	Reads []string `yaml:"reads"`

	job   *statelessJob
	rows  []string
	times []time.Time
}

type statelessJob struct {
	*executor.Job
	sinks map[string]*capture
}

func (c *capture) Plan(p *components.Plan) { c.job.sinks[p.Name] = c }

func (c *capture) Prune(func(string) *schema.Used) *schema.Used {
	if c.Reads == nil {
		return nil
	}
	used := new(schema.Used)
	for _, path := range c.Reads {
		used = used.Union(schema.UsePath(strings.Split(path, ".")...))
	}
	return used
}

func (c *capture) Stage(batch components.Batch, _ *components.Output) (components.Delivery, error) {
	return components.Delivery{Commit: func(context.Context, components.Conn, *components.Output) error {
		rows := array.RecordToStructArray(batch.Record)
		for row := range batch.Len() {
			c.rows = append(c.rows, strings.ReplaceAll(string(schema.AppendJSON(nil, rows, row)), `"`, ""))
			c.times = append(c.times, time.Now())
		}
		return nil
	}}, nil
}

const fourOrders = `{"id":1,"qty":10,"price":2.5,"trader":{"id":7,"desk":{"name":"fx","floor":2}},"tags":["a","b"]}
{"id":2,"qty":0,"price":4,"trader":null,"tags":[]}
{"id":3,"qty":null,"price":-1,"trader":{"id":8,"desk":null},"tags":null}
{"id":9007199254740993,"qty":2,"price":1,"trader":{"id":9,"desk":{"name":"eq","floor":1}},"tags":["c",null]}
`

const readOrders = `
  orders:
    type: file_input
    path: orders.jsonl
    schema: {id: long, qty: int, price: double, trader: {id: int, desk: {name: string, floor: int}}, tags: list<string>}
`

// loadStateless loads the given components. If they mention orders, that is a file with fourOrders.
func loadStateless(t testing.TB, executors int, parts string) (*statelessJob, error) {
	dir := t.TempDir()
	if strings.Contains(parts, "from: orders") {
		parts = readOrders + parts
		if err := os.WriteFile(filepath.Join(dir, "orders.jsonl"), []byte(fourOrders), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	job := &statelessJob{sinks: map[string]*capture{}}
	sink := components.Type{Name: "capture", New: func() components.Component { return &capture{job: job} }}
	var err error
	job.Job, err = executor.Load(filepath.Join(dir, "job.yaml"), executor.Options{
		Text:  []byte("params: {least: 2}\ncomponents:\n" + parts),
		Types: append(slices.Concat(transform.Types(), file.Types()), sink), StateDir: filepath.Join(dir, "state"), Executors: executors,
	})
	return job, err
}

func mustLoadStateless(t testing.TB, executors int, parts string) *statelessJob {
	t.Helper()
	job, err := loadStateless(t, executors, parts)
	if err != nil {
		t.Fatal(err)
	}
	return job
}

func runStateless(t testing.TB, executors int, parts string) map[string]*capture {
	t.Helper()
	job := mustLoadStateless(t, executors, parts)
	if _, err := job.Run(t.Context()); err != nil {
		t.Fatal(err)
	}
	return job.sinks
}

func (c *capture) expect(t *testing.T, want ...string) {
	t.Helper()
	if !slices.Equal(c.rows, want) {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(c.rows, "\n"), strings.Join(want, "\n"))
	}
}

// rejectsOf lists a component's rejects as the line and the start of the reason.
func rejectsOf(name string) string {
	return fmt.Sprintf(`
  why: {type: map, from: %s.reject, columns: {at: "substring_index(origin, ':', -1)", why: "substring_index(reason, ';', 1)"}}
  bad: {type: capture, from: why}`, name)
}

func TestFilterDropsFalseAndNullAndRejectsFailures(t *testing.T) {
	sinks := runStateless(t, 2, `
  kept: {type: filter, from: orders, where: "10 div qty >= :least"}
  ids: {type: map, from: kept, columns: {id: id, desk: trader.desk.name}}
  out: {type: capture, from: ids}`+rejectsOf("kept"))
	sinks["out"].expect(t, "{id:9007199254740993,desk:eq}")
	sinks["bad"].expect(t, "{at:2,why:division by zero}")
}

func TestMapComputesExactlyItsColumns(t *testing.T) {
	sinks := runStateless(t, 2, `
  priced:
    type: map
    from: orders
    columns:
      price: price / qty
      kind: "'ORDER'"
      net: price * qty
      twice: net
      gross: twice * 2
  out: {type: capture, from: priced}`+rejectsOf("priced"))
	sinks["out"].expect(t, "{price:0.25,kind:ORDER,net:25.0,twice:25.0,gross:50.0}", "{price:null,kind:ORDER,net:null,twice:null,gross:null}",
		"{price:0.5,kind:ORDER,net:2.0,twice:2.0,gross:4.0}")
	sinks["bad"].expect(t, "{at:2,why:price: division by zero}")
}

func TestMapAddsReplacesAndDrops(t *testing.T) {
	runStateless(t, 1, `
  first: {type: filter, from: orders, where: id = 1}
  edited: {type: map, from: first, add: {desk: trader.desk.name, QTY: qty + 1, was: qty}, drop: [trader, tags]}
  out: {type: capture, from: edited}`)["out"].expect(t, "{id:1,QTY:11,price:2.5,desk:fx,was:10}")
}

func TestAColumnThatNobodyReadsStillRejectsItsRow(t *testing.T) {
	sinks := runStateless(t, 1, `
  priced: {type: map, from: orders, columns: {count: qty, each: price / count}}
  out: {type: discard, from: priced}`+rejectsOf("priced"))
	sinks["bad"].expect(t, "{at:2,why:each: division by zero}")
}

func TestOnlyTheFieldsThatAreReadAreCarried(t *testing.T) {
	runStateless(t, 1, `
  first: {type: filter, from: orders, where: id = 1}
  renamed: {type: map, from: first, columns: {price: price, who: trader, qty: qty, tags: tags}}
  checked: {type: validate, from: renamed, rules: {counted: qty > 0}}
  paced: {type: throttle, from: checked, rate: 1000000}
  each: {type: explode, from: paced, column: tags}
  flat: {type: flatten, from: each}
  out: {type: capture, from: flat, reads: [who_desk_floor]}`)["out"].expect(t,
		"{price:null,who_id:null,who_desk_name:null,who_desk_floor:2,qty:null,tags:a}",
		"{price:null,who_id:null,who_desk_name:null,who_desk_floor:2,qty:null,tags:b}")
}

func TestRouteGivesEachRowToItsFirstMatch(t *testing.T) {
	sinks := runStateless(t, 2, `
  ids: {type: map, from: orders, columns: {id: id, qty: qty}}
  split: {type: route, from: ids, routes: {empty: qty = 0, large: 10 div qty = 1, odd: 1 div (qty - 2) >= 0}}
  empty: {type: capture, from: split.empty}
  large: {type: capture, from: split.large, reads: [id]}
  odd: {type: capture, from: split.odd}
  rest: {type: capture, from: split.else}`+rejectsOf("split"))
	sinks["empty"].expect(t, "{id:2,qty:0}")
	sinks["large"].expect(t, "{id:1,qty:null}")
	sinks["odd"].expect(t)
	sinks["rest"].expect(t, "{id:3,qty:null}")
	sinks["bad"].expect(t, "{at:4,why:odd: division by zero}")
}

func TestValidateNamesTheFirstBrokenRule(t *testing.T) {
	sinks := runStateless(t, 2, `
  checked: {type: validate, from: orders, rules: {no quantity: qty > 0, too dear: price / (qty - 2) < 100, price: price > 0}}
  ids: {type: map, from: checked, columns: {id: id}}
  out: {type: capture, from: ids}`+rejectsOf("checked"))
	sinks["out"].expect(t, "{id:1}")
	sinks["bad"].expect(t, "{at:2,why:no quantity}", "{at:3,why:no quantity}", "{at:4,why:too dear: division by zero}")
}

func TestExplode(t *testing.T) {
	sinks := runStateless(t, 2, `
  lists: {type: map, from: orders, columns: {tags: tags, qty: qty}}
  plain: {type: explode, from: lists, column: TAGS}
  outer: {type: explode, from: lists, column: tags, as: tag, position: i, keep_empty: true}
  tagged: {type: validate, from: plain, rules: {no tag: tags IS NOT NULL}}
  a: {type: capture, from: tagged}
  b: {type: capture, from: outer}`+rejectsOf("tagged"))
	sinks["a"].expect(t, "{tags:a,qty:10}", "{tags:b,qty:10}", "{tags:c,qty:2}")
	sinks["bad"].expect(t, "{at:4,why:no tag}")
	sinks["b"].expect(t, "{tag:a,qty:10,i:0}", "{tag:b,qty:10,i:1}", "{tag:null,qty:0,i:null}", "{tag:null,qty:null,i:null}",
		"{tag:c,qty:2,i:0}", "{tag:null,qty:2,i:1}")
}

func TestFlatten(t *testing.T) {
	sinks := runStateless(t, 2, `
  some: {type: map, from: orders, columns: {trader: trader, a b: "struct(qty AS `+"`c.d`"+`)"}}
  all: {type: flatten, from: some}
  one: {type: flatten, from: some, column: a b}
  first: {type: filter, from: one, where: trader.id = 8}
  a: {type: capture, from: all}
  b: {type: capture, from: first}`)
	sinks["a"].expect(t,
		"{trader_id:7,trader_desk_name:fx,trader_desk_floor:2,a b_c.d:10}", "{trader_id:null,trader_desk_name:null,trader_desk_floor:null,a b_c.d:0}",
		"{trader_id:8,trader_desk_name:null,trader_desk_floor:null,a b_c.d:null}", "{trader_id:9,trader_desk_name:eq,trader_desk_floor:1,a b_c.d:2}")
	sinks["b"].expect(t, "{trader:{id:8,desk:null},a b_c.d:null}")
}

func TestGeneratedRowsDependOnlyOnTheSeed(t *testing.T) {
	generate := func(t *testing.T, executors int, settings, throttle string) []string {
		return runStateless(t, executors, `
  made: {type: generate, rows: 20000, `+settings+`, columns: {n: n, id: uuid(), a: rand(), b: rand(), same: a = b}}
  paced: {type: throttle, from: made, rate: `+throttle+`}
  out: {type: capture, from: paced}`)["out"].rows
	}
	synctest.Test(t, func(t *testing.T) {
		rows := generate(t, 1, "seed: 1", "1e9")
		if len(rows) != 20000 || !strings.HasPrefix(rows[19999], "{n:19999,") || strings.Contains(strings.Join(rows, ""), "same:true") {
			t.Fatalf("got %d rows, the last being %s", len(rows), rows[len(rows)-1])
		}
		if !slices.Equal(rows, generate(t, 8, "seed: 1", "7700")) {
			t.Error("small batches on eight executors give other rows")
		}
		if rows[0] == generate(t, 1, "seed: 2", "1e9")[0] {
			t.Error("another seed gives the same rows")
		}
	})
}

// expectEvenPace checks that row i came at i/rate, or as much later as a batch takes.
func (c *capture) expectEvenPace(t *testing.T, start time.Time, rate float64, rows int, slack time.Duration) {
	t.Helper()
	if len(c.rows) != rows {
		t.Fatalf("got %d rows, want %d", len(c.rows), rows)
	}
	for i, at := range c.times {
		if late := at.Sub(start) - time.Duration(float64(i)/rate*float64(time.Second)); late < -time.Microsecond || late > slack {
			t.Fatalf("row %d is %s late", i, late)
		}
	}
}

func TestThrottleSpreadsRowsEvenly(t *testing.T) {
	for _, input := range []string{
		"rows: {type: generate, rows: 5000, columns: {n: n}}",
		"made: {type: generate, rows: 5000, columns: {n: n}}\n  rows: {type: sort, from: made, by: [n desc]}",
	} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			sinks := runStateless(t, 1, "  "+input+"\n  paced: {type: throttle, from: rows, rate: 1000}\n  out: {type: capture, from: paced}")
			sinks["out"].expectEvenPace(t, start, 1000, 5000, 10*time.Millisecond)
		})
	}
}

func TestThrottleSpreadsTheRowsOfOneBlockOfAFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		sinks := runStateless(t, 1, `
  paced: {type: throttle, from: orders, rate: 2}
  shares: {type: map, from: paced, columns: {share: 10 div qty}}
  out: {type: capture, from: paced}
  end: {type: discard, from: shares}`+rejectsOf("shares"))
		sinks["out"].expectEvenPace(t, start, 2, 4, 0)
		sinks["bad"].expect(t, "{at:2,why:share: division by zero}")
	})
}

func TestCancellingEndsAThrottlesWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		job := mustLoadStateless(t, 4, `
  made: {type: generate, rows: 100, columns: {n: n}}
  paced: {type: throttle, from: made, rate: 0.001}
  out: {type: discard, from: paced}`)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		start := time.Now()
		if _, err := job.Run(ctx); err == nil || time.Since(start) != time.Second {
			t.Errorf("the run ended after %s with %v", time.Since(start), err)
		}
	})
}

func TestGenerateWithoutRowsKeepsItsRateUntilStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, job := time.Now(), mustLoadStateless(t, 4, "  made: {type: generate, rate: 2.5, columns: {n: n}}\n  out: {type: capture, from: made}")
		time.AfterFunc(10*time.Second+time.Millisecond, job.Stop)
		if _, err := job.Run(t.Context()); err != nil {
			t.Fatal(err)
		}
		job.sinks["out"].expectEvenPace(t, start, 2.5, 26, 0)
	})
}

func TestStatelessSettingsAreChecked(t *testing.T) {
	for settings, want := range map[string]string{
		"map, columns: {kind: 'ORDER'}":             `for SQL text write "'ORDER'"`,
		"map, columns: {kind: 'big order'}":         `for SQL text write "'big order'"`,
		"map, columns: {zip: '00123'}":              `for SQL text write "'00123'"`,
		"map, columns: {day: 2024-01-31}":           "for a date write DATE '2024-01-31'",
		"map, columns: {a: 1 + prise, b: a + 1}":    `:8:52: step: unknown column "prise"; did you mean "price"?`,
		"map, columns: {a: id}, drop: qty":          "cannot go with add or drop",
		"map":                                       "needs columns, or add or drop",
		"map, drop: [qyt]":                          `did you mean "qty"?`,
		"map, drop: [id, qty, price, trader, tags]": "no column would be left",
		"filter, where: qty":                        "must be true or false",
		"filter, where: qty > :lest":                `did you mean "least"?`,
		"validate, rules: {a: price}":               "must be true or false",
		"explode, column: trader":                   "explode takes a list",
		"explode, column: tags, position: qty":      `there is already a column "qty"`,
		"flatten, column: tags":                     "flatten takes a struct",
		"throttle, rate: 0":                         "must be at least",
		"route, routes: {else: true}":               "needs no condition",
		"route, routes: {reject: true}":             `cannot be named "reject"`,
	} {
		from := "step"
		if strings.HasPrefix(settings, "route") {
			from = "step.else"
		}
		_, err := loadStateless(t, 1, "  step: {from: orders, type: "+settings+"}\n  out: {type: discard, from: "+from+"}")
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s: got %v, want one fault with %s", settings, err, want)
		}
	}
	_, err := loadStateless(t, 1, `
  both: {type: map, from: orders, add: {trader_id: id}}
  flat: {type: flatten, from: both}
  out: {type: discard, from: flat}`)
	if want := "trader.id and trader_id would both be named trader_id"; err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %s", err, want)
	}
}

func BenchmarkStateless(b *testing.B) {
	const rows = 1_000_000
	for name, step := range map[string]string{
		"generate": "throttle, rate: 1e12",
		"filter":   "filter, where: qty >= 100 AND venue <> 'V3'",
		"map":      `map, add: {notional: "round(qty * price, 2)", venue: lower(venue)}`,
		"validate": "validate, rules: {qty: qty >= 0, venue: venue LIKE 'V%'}",
		"explode":  "explode, column: tags",
		"flatten":  "flatten",
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				runStateless(b, 1, fmt.Sprintf(`
  made: {type: generate, rows: %d, columns: {qty: n %% 1000, price: n / 7, venue: "'V' || n %% 8", who: struct(n), tags: "array(n, n)"}}
  step: {from: made, type: %s}
  all: {type: map, from: step, columns: {read: "struct(qty, price, venue, tags)"}}
  out: {type: discard, from: all}`, rows, step))
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*rows), "ns/row")
		})
	}
}
