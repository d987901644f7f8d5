package sql_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/internal/must"
)

// market has two inputs that never end, of which only the first 300 rows go on, and a table.
const market = `components:
  made: {type: generate, rate: 20000, columns: {id: n, item: n * 7 % 5, price: n * 37 % 101, ts: timestamp_seconds(n - n % 3)}}
  paid: {type: generate, rate: 20000, columns: {id: n, bid: n - n % 4, ts: timestamp_seconds(n + 1)}}
  bids: {type: filter, from: made, where: id < 300}
  payments: {type: filter, from: paid, where: id < 300}
  items: {type: generate, rows: 3, columns: {item: n, name: "'item ' || n"}}
`

func TestAQueryGivesOnAStreamWhatItGivesOnItsRows(t *testing.T) {
	const windows = "SELECT window_end, item, count(*) AS bids FROM bids GROUP BY window(ts, '20 seconds', '10 seconds'), item"
	const nearby = "bids b JOIN payments p ON item = p.id % 5 AND p.ts BETWEEN b.ts AND b.ts + INTERVAL 40 SECONDS"
	for _, query := range []string{
		windows + " HAVING sum(price) > 200",
		"SELECT item, session_window.start, max(price) FROM bids WHERE price > 60 GROUP BY 1, session_window(ts, '8 seconds')",
		"SELECT * FROM (" + windows + ") QUALIFY rank() OVER (PARTITION BY window_end ORDER BY bids DESC) <= 2",
		windows + " QUALIFY rank() OVER (PARTITION BY window ORDER BY count(*) DESC) = 1",
		"SELECT DISTINCT window_end, bids FROM (" + windows + ")",
		"WITH w AS (" + windows + ") SELECT * FROM w JOIN (SELECT window_end, " +
			"max(bids) AS bids FROM w GROUP BY 1) USING (window_end, bids)",
		"SELECT id, lag(price) OVER w, sum(price) OVER (w ROWS UNBOUNDED PRECEDING) FROM bids WINDOW w AS (PARTITION BY item " +
			"ORDER BY ts)",
		"SELECT id, name FROM items RIGHT JOIN bids USING (item)",
		"SELECT id FROM bids WHERE item IN (SELECT item FROM items) AND price > (SELECT 40 * max(item) FROM items)",
		"SELECT id FROM bids WHERE item NOT IN (SELECT item FROM items)",
		"SELECT b.id, p.id AS payment FROM bids b, payments p WHERE bid = b.id AND p.ts BETWEEN b.ts AND b.ts + INTERVAL 3 SECONDS",
		"SELECT b.id, p.id AS payment FROM payments p RIGHT JOIN bids b ON bid = b.id AND p.ts > b.ts AND p.ts - INTERVAL 2 " +
			"SECONDS < b.ts",
		"SELECT id FROM bids b WHERE NOT EXISTS (SELECT 1 FROM payments WHERE bid = b.id AND ts BETWEEN b.ts AND b.ts + " +
			"INTERVAL 2 SECONDS)",
		"SELECT window_start, count(*) FROM " + nearby + " GROUP BY window(p.ts, '10 seconds')",
		"SELECT b.id, p.id AS payment, c.id AS later FROM " + nearby + " JOIN bids c ON c.id = p.id + 2 AND c.ts = p.ts",
		"SELECT item, p.id FROM bids b JOIN payments p ON bid = b.id",
		"SELECT DISTINCT item FROM (SELECT item FROM bids UNION ALL SELECT bid FROM payments)",
	} {
		f := newFolder(t)
		job := "unbounded_state: true\n" + market + queryEntry(query)
		if !strings.Contains(query, "items") { // nothing would wait for the table, and the stop could cut it short
			job = regexp.MustCompile("  items: .*\n").ReplaceAllString(job, "")
		}
		rows := func(name string) []string { return slices.Sorted(strings.Lines(f.read(name))) }
		must.Get(f.run(strings.ReplaceAll(job, "rate: 20000", "rows: 300")+"  out: {type: file_output, from: q, path: batch.csv}\n",
			executor.Options{Unfinished: true}))
		stream, err := f.load(job+"  out: {type: file_output, from: q, path: stream.csv}\n", executor.Options{Unfinished: true})
		if err != nil {
			t.Errorf("%s: %v", query, err)
			continue
		}
		ended := make(chan error, 1)
		go func() {
			_, err := stream.Run(t.Context())
			ended <- err
		}()
		must.Await(t, "the rows", func() bool {
			report := stream.Progress()
			return len(ended) > 0 || report != nil && min(report.Components["bids"].RowsOut, report.Components["payments"].RowsOut) == 300
		})
		stream.Stop()
		must.Succeed(t, <-ended)
		if got, want := rows("stream.csv"), rows("batch.csv"); !slices.Equal(got, want) || len(want) < 10 {
			t.Errorf("%s gives %d rows on the stream, and %d otherwise:\n%q\n%q", query, len(got), len(want), got, want)
		}
	}
}

func TestWhatAStreamCannotAnswerIsRefused(t *testing.T) {
	expectFaults(t, market, `
		SELECT id FROM bids ORDER BY ¡price
			QUALIFY
		SELECT id FROM bids LIMIT ¡5
			stop
		¡SELECT DISTINCT item FROM bids
			forget_after
		SELECT item, count(*) FROM bids ¡GROUP BY item
			unbounded_state
		SELECT ¡lead(price) OVER (ORDER BY ts) FROM bids
			needs later rows
		SELECT item FROM bids b JOIN payments p ON bid ¡= b.id AND p.ts >= b.ts
			bound it in time
		SELECT item FROM bids b ¡FULL JOIN payments p USING (ts)
			two streams take
		SELECT name FROM items WHERE item ¡IN (SELECT item FROM bids)
			all rows of a stream
		SELECT (SELECT max(name) FROM items WHERE item ¡< b.item) FROM bids b
			only by equalities
		SELECT id FROM bids ¡EXCEPT SELECT item FROM items
			NOT EXISTS`)
	f := newFolder(t)
	const totals = "SELECT item, count(*) AS n FROM bids GROUP BY item"
	f.expectFault(market+`  q: {type: sql, forget_after: 1h, changelog: true, query: "¡SELECT max(n) FROM (`+totals+`)"}`,
		"every version")
	f.expectFault(market+`  q: {type: sql, forget_after: 1h, query: "`+strings.Replace(totals, "GROUP", "¡GROUP", 1)+`"}
  out: {type: file_output, from: q, path: out.csv}`, "mode: upsert")
	// A condition on keys passes all versions of a row or none.
	must.Get(f.load(market+`  q: {type: sql, forget_after: 1h, query: "`+totals+` HAVING item > 2"}
  out: {type: discard, from: q}`, executor.Options{Unfinished: true}))
}

func TestLateRowsGoToTheQuerysPort(t *testing.T) {
	f := newShop(t)
	job := shop + `  q: {type: sql, lateness: 70s, query: "SELECT count(*) AS n FROM orders GROUP BY window(ts, '1 minute')"}
  out: {type: file_output, from: q, path: out.csv}
  ids: {type: sql, query: "SELECT id FROM q.late"}
  late: {type: file_output, from: ids, path: late.csv}
`
	f.write("orders.csv", "id,customer,qty,price,ts\n1,,,,2026-01-05 09:00:00\n2,,,,2026-01-05 09:01:30\n3,,,,2026-01-05 "+
		"09:00:01\n"+
		"4,,,,2026-01-05 09:02:30\n5,,,,2026-01-05 09:00:02\n")
	must.Get(f.run(job, executor.Options{Unfinished: true}))
	if got := f.read("out.csv") + f.read("late.csv"); got != "n\n2\n1\n1\nid\n5\n" {
		t.Errorf("got\n%s", got)
	}
}

func TestStateOutlastsEditsThatKeepItsMeaning(t *testing.T) {
	f := newShop(t)
	const job = `name: totals
components:
  customers: {type: file_input, path: customers.csv, schema: {id: int, name: string}}
  sales: {type: file_input, path: "sales-*.csv", only_new: true, settle: 0s, schema: {customer: int, qty: int}}
  out: {type: file_output, from: q, path: out.csv}
  q: {type: sql, remember: true, query: "SELECT name, sum(qty) total FROM customers JOIN sales ON id = customer GROUP BY name"}
`
	f.write("sales-1.csv", "customer,qty\n1,2\n2,3\n")
	must.Get(f.run(job, executor.Options{}))
	// Now the table is the smaller side, the query has a filter and is spelled otherwise, and then it has another name.
	f.write("sales-2.csv", "customer,qty\n"+strings.Repeat("1,1\n", 1000))
	edited := strings.NewReplacer("sum(qty) total", "SUM( sales.qty ) AS total", "GROUP BY name",
		"where qty > 0 group by 1").Replace(job)
	must.Get(f.run(edited, executor.Options{}))
	f.write("sales-3.csv", "customer,qty\n2,4\n")
	must.Get(f.run(strings.NewReplacer("from: q", "from: r", "q: {", "r: {was: q, ").Replace(edited), executor.Options{}))
	if got := f.read("out.csv"); got != "name,total\nAnn,2\nBo,3\nAnn,1002\nBo,7\n" {
		t.Errorf("got\n%s", got)
	}
}
