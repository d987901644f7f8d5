package transform

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/testserver"
)

const (
	tradeColumns = `id: long, ts: timestamp, k: string, g: int, n: long, x: double, d: "decimal(9,2)", s: string, b: boolean, tags: list<string>`
	duckColumns  = `{id: 'BIGINT', ts: 'TIMESTAMP', k: 'VARCHAR', g: 'INTEGER', n: 'BIGINT', x: 'DOUBLE', d: 'DECIMAL(9,2)', s: 'VARCHAR', b: 'BOOLEAN', tags: 'VARCHAR[]'}`

	everyCall = `columns: {rows: count(*), ns: count(n), kinds: count(distinct s), once: sum(distinct n), coins: sum(distinct d), total: sum(n), money: sum(d), xs: sum(x),
    mean: "round(avg(n), 4)", low: min(x), high: max(s), cheapest: min(d), at_low: "min_by(s, id % 7 * 100000 + id)", at_high: "max_by(x, -id)",
    earliest: "min_by(id, ts)", latest: "max_by(id, ts)", most: max(n),
    opening: first(s), closing: last(d), known: "last(n, true)", spread: "round(stddev(x), 5)", some: sum(n) filter (where b),
    list: collect_list(tags), set: collect_set(s), joined: "string_agg(n, '; ')", kinds_joined: "listagg(distinct k, '|')", middle: median(x),
    quartiles: "percentile(n, array(0, 0.25, 1))", middle_once: median(distinct g), about: approx_count_distinct(s), var: "round(variance(g), 5)",
    all_spread: "round(stddev_pop(x), 5)", co: "round(covar_pop(x, g) + 1e-7, 4) + 0", rho: "round(corr(x, n), 5) + 0"}`
	everyDuckCall = `count(*) AS rows, count(n) AS ns, count(DISTINCT s) AS kinds, sum(DISTINCT n)::BIGINT AS once, sum(DISTINCT d) AS coins, sum(n)::BIGINT AS total, sum(d) AS money, sum(x) AS xs,
    round(avg(n), 4) + 0 AS mean, min(x) AS low, max(s) AS high, min(d) AS cheapest, first(s ORDER BY id % 7, id) AS at_low, first(x ORDER BY id) AS at_high,
    first(id ORDER BY ts, id) AS earliest, last(id ORDER BY ts, id) AS latest, max(n) AS most,
    first(s ORDER BY id) AS opening, last(d ORDER BY id) AS closing, last(n ORDER BY id) FILTER (n IS NOT NULL) AS known,
    round(stddev(x), 5) AS spread, (sum(n) FILTER (b))::BIGINT AS "some",
    coalesce(list(tags ORDER BY id) FILTER (tags IS NOT NULL), []) AS list, coalesce(list(DISTINCT s ORDER BY s) FILTER (s IS NOT NULL), []) AS "set",
    string_agg(n, '; ' ORDER BY id) AS joined, string_agg(DISTINCT k, '|' ORDER BY k) AS kinds_joined, median(x) AS middle,
    quantile_cont(n, [0, 0.25, 1]) AS quartiles, median(DISTINCT g) AS middle_once, count(DISTINCT s) AS about, round(variance(g), 5) AS var,
    round(stddev_pop(x), 5) AS all_spread, round(covar_pop(x, g) + 1e-7, 4) + 0 AS co, round(nullif(corr(x, n), 'NaN'), 5) + 0 AS rho`
)

// randomTrades have nulls in most columns. Their times begin before 1970, and lag by up to disorder.
func randomTrades(seed uint64, count int, disorder time.Duration) []string {
	r := rand.New(rand.NewPCG(seed, 1))
	orNull := func(format string, args ...any) string {
		if r.IntN(7) == 0 {
			return "null"
		}
		return fmt.Sprintf(format, args...)
	}
	texts := []string{"", "a", "ab", "B", "é", `\u0001`, "a text that is longer than a cell", "a text that is longer than a cell too"}
	rows, now := make([]string, count), time.Unix(-200, 0).UTC()
	for id := range rows {
		now = now.Add(time.Duration(r.IntN(4)+r.IntN(200)/199*300) * 250 * time.Millisecond)
		ts := now.Add(-time.Duration(r.Int64N(int64(disorder) + 1)).Truncate(250 * time.Millisecond))
		rows[id] = fmt.Sprintf(`{"id":%d,"ts":%q,"k":%s,"g":%s,"n":%s,"x":%s,"d":%s,"s":%s,"b":%s,"tags":%s}`, id, ts.Format(time.RFC3339Nano),
			orNull(`"%s"`, texts[r.IntN(len(texts))]), orNull("%d", r.IntN(7)-3), orNull("%d", r.IntN(100_000)-30_000), orNull("%g", float64(r.IntN(400)-200)/4),
			orNull("%.2f", float64(r.IntN(20_000)-5000)/100), orNull(`"%s%d"`, texts[r.IntN(len(texts))], r.IntN(5)), orNull("%t", r.IntN(2) == 0),
			orNull(`["t%d",%s]`, r.IntN(2), orNull(`"u"`)))
	}
	return rows
}

// duck runs a query over the tables a and b, and returns its rows as those of the step's port would be written.
func (r *stepRun) duck(port, query string, a, b []string) []string {
	r.t.Helper()
	program, script := testserver.Require(r.t, "duckdb", "duckdb-cli from conda-forge"), "SET threads=1;"
	for name, rows := range map[string][]string{"a": a, "b": b} {
		r.must(os.WriteFile(filepath.Join(r.dir, name+".jsonl"), []byte(strings.Join(rows, "\n")), 0o600))
		script += fmt.Sprintf("CREATE TABLE %s AS FROM read_json('%[1]s.jsonl', format='newline_delimited', columns=%s);", name, duckColumns)
	}
	command := exec.CommandContext(r.t.Context(), program, "-c", script+"COPY ("+query+") TO 'out.jsonl' (FORMAT json)")
	command.Dir = r.dir
	if output, err := command.CombinedOutput(); err != nil {
		r.t.Fatalf("duckdb: %v\n%s", err, output)
	}
	output, err := os.ReadFile(filepath.Join(r.dir, "out.jsonl"))
	r.must(err)
	declared, _ := r.node.Port(port)
	return valuesOf(recordOfJSON(r.t, declared.Schema, strings.Split(strings.TrimSpace(string(output)), "\n")))
}

func slidingQuery(size, slide int) string {
	return fmt.Sprintf(`SELECT make_timestamp(w * 1000000) AS window_start, make_timestamp((w + %[1]d) * 1000000) AS window_end, k, %[3]s
		FROM (SELECT *, unnest(range(floor(epoch(ts) / %[2]d)::BIGINT * %[2]d, floor(epoch(ts))::BIGINT - %[1]d, -%[2]d)) AS w FROM a)
		GROUP BY w, k`, size, slide, everyDuckCall)
}

func TestStepsAgreeWithDuckDB(t *testing.T) {
	a, b := randomTrades(1, 3000, 4*time.Second), randomTrades(2, 3000, 4*time.Second)
	joined := `SELECT a.*, b.id AS other, b.tags AS more FROM a %s JOIN b ON a.k = b.k AND a.g = b.g AND abs(epoch(a.ts) - epoch(b.ts)) <= 9`
	joining := `type: join, from: a, with: b, keys: [k, g], time: ts, within: 9s, columns: {other: id, more: tags}, how: `
	for _, c := range []struct {
		step, port, query, memory string
		anyOrder                  bool
	}{
		{step: "type: aggregate, from: a, " + everyCall, query: "SELECT " + everyDuckCall + " FROM a"},
		{step: "type: aggregate, from: a, group_by: [k, g], " + everyCall, query: "SELECT k, g, " + everyDuckCall + " FROM a GROUP BY ALL ORDER BY min(id)"},
		{
			step:  "type: aggregate, from: a, group_by: [tags, x, n > 0 as gain], columns: {top: max(tags), day: min(ts)}",
			query: "SELECT tags, x, n > 0 AS gain, max(tags) AS top, min(ts) AS day FROM a GROUP BY 1, 2, 3 ORDER BY min(id)",
		},
		{
			step:  "type: aggregate, from: a, group_by: k, window: {time: ts, size: 1m, lateness: 4s}, " + everyCall,
			query: slidingQuery(60, 60) + " ORDER BY w, min(id)",
		},
		{step: "type: aggregate, from: a, group_by: k, window: {time: ts, size: 1m, slide: 20s, lateness: 4s}, " + everyCall, query: slidingQuery(60, 20), anyOrder: true},
		{step: "type: aggregate, from: a, group_by: k, window: {time: ts, size: 50s, slide: 15s, lateness: 4s}, " + everyCall, query: slidingQuery(50, 15), anyOrder: true},
		{
			step: "type: aggregate, from: a, group_by: k, window: {time: ts, gap: 3s, lateness: 4s}, " + everyCall, anyOrder: true,
			query: `SELECT min(ts) AS window_start, max(ts) + INTERVAL 3 SECOND AS window_end, k, ` + everyDuckCall + ` FROM (
				SELECT *, sum(opens) OVER (PARTITION BY k ORDER BY ts) AS session FROM (
				SELECT *, coalesce(ts >= lag(ts) OVER (PARTITION BY k ORDER BY ts) + INTERVAL 3 SECOND, true)::INT AS opens FROM a)) GROUP BY k, session`,
		},
		{step: "type: dedupe, from: a, keys: [k, g, tags]", query: "FROM a QUALIFY row_number() OVER (PARTITION BY k, g, tags ORDER BY id) = 1 ORDER BY id"},
		{step: "type: dedupe, from: a, keys: x", port: "duplicate", query: "FROM a QUALIFY row_number() OVER (PARTITION BY x ORDER BY id) > 1 ORDER BY id"},
		{step: "type: sort, from: a, by: [k desc, x]", query: "FROM a ORDER BY k DESC NULLS LAST, x NULLS FIRST, id"},
		{step: "type: sort, from: a, by: [b nulls last, s DESC NULLS FIRST, d asc]", memory: "1KiB", query: "FROM a ORDER BY b NULLS LAST, s DESC NULLS FIRST, d NULLS FIRST, id"},
		{
			step:  "type: sort, from: a, by: [b, k, d, k, ts, x]",
			query: "FROM a ORDER BY b NULLS FIRST, k NULLS FIRST, d NULLS FIRST, ts, x NULLS FIRST, id",
		},
		{step: "type: sort, from: a, by: abs(g) desc, limit: 70", query: "FROM a ORDER BY abs(g) DESC NULLS LAST, id LIMIT 70"},
		{step: "type: sort, from: a, by: n, limit: 900", memory: "40KiB", query: "FROM a ORDER BY n NULLS FIRST, id LIMIT 900"},
		{step: joining + "inner", query: fmt.Sprintf(joined, ""), anyOrder: true},
		{step: joining + "left", query: fmt.Sprintf(joined, "LEFT"), anyOrder: true},
		{step: joining + "inner", port: "unmatched", query: strings.Replace(fmt.Sprintf(joined, "ANTI"), ", b.id AS other, b.tags AS more", "", 1), anyOrder: true},
	} {
		r := stepJob{step: c.step, a: tradeColumns, memory: c.memory, maxRows: 60}.run(t, interleave(3, a, b)...)
		want := r.duck(c.port, c.query, a, b)
		if c.anyOrder {
			slices.Sort(want)
			slices.Sort(r.ports[c.port])
		}
		r.expect(c.port, want...)
		r.expect("late")
	}
}

func TestLookupAgreesWithDuckDB(t *testing.T) {
	a, b := randomTrades(4, 1000, 0), randomTrades(5, 120, 0)
	for _, how := range []string{"left", "inner"} {
		for match, table := range map[string]string{
			"all":   "b",
			"first": "(FROM b QUALIFY id = min(id) OVER (PARTITION BY k, g)) b",
			"last":  "(FROM b QUALIFY id = max(id) OVER (PARTITION BY k, g)) b",
		} {
			step := fmt.Sprintf("type: lookup, from: a, with: b, keys: {k: k, id %% 5: g}, columns: {other: id, text: s, more: tags}, how: %s, match: %s", how, match)
			r := stepJob{step: step, a: tradeColumns, port: unmatchedPort, maxRows: 100, coded: how == "left"}.start(t)
			r.must(r.loadTable(b...))
			r.must(r.feed(rowsFrom("a", a...)...))
			on := " ON a.k = b.k AND a.id % 5 = b.g"
			r.expect("", r.duck("", "SELECT a.*, b.id AS other, b.s AS text, b.tags AS more FROM a "+how+" JOIN "+table+on+" ORDER BY a.id, b.id", a, b)...)
			if match == "all" {
				r.expect("unmatched", r.duck("unmatched", "FROM a ANTI JOIN b"+on+" ORDER BY id", a, b)...)
			}
		}
	}
}

// interleave mixes the rows of a and b in stretches.
func interleave(seed uint64, a, b []string) (all []happening) {
	for r := rand.New(rand.NewPCG(seed, 2)); len(a)+len(b) > 0; {
		n, m := min(len(a), r.IntN(200)), min(len(b), r.IntN(200))
		all, a, b = slices.Concat(all, rowsFrom("a", a[:n]...), rowsFrom("b", b[:m]...)), a[n:], b[m:]
	}
	return all
}

// withTicks adds ticks, at some of which a source has long been idle.
func withTicks(seed uint64, rows []happening) (all []happening) {
	r, now := rand.New(rand.NewPCG(seed, 3)), time.Unix(1_800_000_000, 0)
	for _, row := range rows {
		for all = append(all, row); r.IntN(40) == 0 || all[len(all)-1].tick != nil && r.IntN(3) > 0; {
			pause := time.Duration(r.IntN(4)) * 11 * time.Second
			now = now.Add(pause)
			all = append(all, happening{tick: &components.Tick{Now: now, Idle: map[string]time.Duration{"a": pause, "b": pause * time.Duration(r.IntN(2))}}})
		}
	}
	return all
}

func TestBatchesAndRestartsChangeNothing(t *testing.T) {
	for _, step := range []string{
		"type: aggregate, from: [a, b], group_by: [k, s], " + everyCall,
		"type: aggregate, from: [a, b], group_by: k, window: {time: ts, size: 10s, idle: 30s}, " + everyCall,
		"type: aggregate, from: a, group_by: k, window: {time: ts, size: 20s, slide: 8s, lateness: 1s}, " + everyCall,
		"type: aggregate, from: a, group_by: s, window: {time: ts, size: 20s, slide: 5s}, columns: {n: count(*)}",
		"type: aggregate, from: a, group_by: k, window: {time: ts, gap: 4s, idle: 30s}, " + everyCall,
		"type: aggregate, from: [a, b], group_by: g, " + everyCall,
		"type: dedupe, from: [a, b], keys: g",
		"type: dedupe, from: [a, b], keys: s",
		"type: dedupe, from: a, keys: s, within: 40s",
		"type: dedupe, from: a, keys: k, within: 5s, time: ts, lateness: 2s",
		"type: join, from: a, with: b, keys: k, time: ts, within: 3s, idle: 30s, columns: {other: s}",
		"type: sort, from: [a, b], by: [k, g desc]",
		"type: sort, from: [a, b], by: [k, g desc], limit: 33",
	} {
		for seed := range uint64(3) {
			happenings := interleave(seed, randomTrades(seed, 700, 9*time.Second), randomTrades(seed+9, 700, 9*time.Second))
			job := stepJob{step: step, a: tradeColumns, traits: "stream: true", seed: seed}
			if strings.Contains(step, "sort") {
				job.memory = "60KiB"
			} else {
				happenings = withTicks(seed, happenings)
			}
			want := job.run(t, happenings...).ports
			if strings.Contains(step, "time: ts") && len(want["late"]) == 0 || len(want[""]) == 0 {
				t.Fatalf("%s: the data gives no rows, or no late ones", step)
			}
			for _, variant := range [][2]int{{2, 0}, {40, 10}} {
				job.maxRows, job.restarts, job.coded = variant[0], variant[1], variant[0] > 2
				got := job.run(t, happenings...)
				for port := range maps.Keys(want) {
					got.expect(port, want[port]...)
				}
			}
		}
	}
}

func TestDamagedSnapshotsAreRefused(t *testing.T) {
	for _, step := range []string{
		"type: aggregate, from: a, group_by: k, window: {time: ts, gap: 4s}, " + everyCall,
		"type: dedupe, from: a, keys: s, within: 5s, time: ts",
		"type: join, from: a, with: b, keys: k, time: ts, within: 3s, columns: {other: s}",
		"type: sort, from: a, by: k",
	} {
		r := stepJob{step: step, a: tradeColumns, traits: "stream: true"}.start(t)
		r.must(r.feed(interleave(1, randomTrades(1, 200, 0), randomTrades(2, 200, 0))...))
		stored := r.snapshot()
		for i := range 30 {
			at := []int{i, len(stored) - 1 - i, r.random.IntN(len(stored))}[i%3]
			flipped := slices.Clone(stored)
			flipped[at] ^= 1 << r.random.IntN(8)
			failsWith(t, r.restore(flipped), "damaged")
			failsWith(t, r.restore(stored[:at]), "damaged")
		}
		r.must(r.restore(stored))
		r.step = strings.NewReplacer(": k", ": s", "keys: s", "keys: k").Replace(step)
		failsWith(t, r.restore(stored), " and is now ")
	}
}

// Batches of three rows never go through a combiner, and large ones do. The floats round differently in any other order.
func TestCombiningChangesNoTotal(t *testing.T) {
	const floats = `columns: {sum: sum(x / 7e0), odd: "sum(if(id % 900 = 0, double('NaN'), x))", top: "max(nanvl(sqrt(x), -0e0))",
    nan: max(sqrt(x)), day: min(to_date(ts)), mean: avg(d), few: count_if(b)}`
	rows := rowsFrom("a", randomTrades(6, 4000, 0)...)
	for _, keys := range []string{"", "group_by: g, ", "group_by: [k, b], ", "group_by: k, ", "group_by: id DIV 90, "} {
		for _, columns := range []string{everyCall, floats} {
			job := stepJob{step: "type: aggregate, from: a, " + keys + columns, a: tradeColumns, maxRows: 3}
			want := job.run(t, rows...).ports[""]
			job.maxRows, job.restarts, job.coded = 900, 5, columns == floats
			job.run(t, rows...).expect("", want...)
		}
	}
}
