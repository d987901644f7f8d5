package sql_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/internal/must"
)

// nightly has two inputs that give each run only new rows.
const nightly = `name: nightly
components:
  sales: {type: file_input, path: "sales-*.csv", only_new: true, settle: 0s, schema: {id: int, qty: int}}
  refunds: {type: file_input, path: "refunds-*.csv", only_new: true, settle: 0s, schema: {id: int}}
`

func TestWhatOneRunCannotAnswerIsRefused(t *testing.T) {
	expectFaults(t, nightly, `
		SELECT id FROM sales ¡EXCEPT SELECT id FROM refunds
			another run
		SELECT id FROM sales ¡INTERSECT SELECT id FROM refunds
			another run
		SELECT first(qty ORDER BY ¡id DESC) FROM sales
			can order no others`)
	expectFaults(t, market, `
		SELECT string_agg(id ORDER BY ¡price) FROM bids GROUP BY window(ts, '1 minute')
			sort_array`)
}

// twoNights runs a query, and then its edited form on further rows. It returns the second output.
func twoNights(t *testing.T, query, edited string) (string, error) {
	f := newFolder(t)
	run := func(query string) error {
		job := nightly + strings.Replace(queryEntry(query), "sql,", "sql, remember: true,", 1)
		job += "  out: {type: file_output, from: q, path: out.csv, if_exists: replace}\n"
		_, err := f.run(job, executor.Options{Unfinished: true})
		return err
	}
	f.write("sales-1.csv", "id,qty\n1,2\n2,3\n")
	f.write("refunds-1.csv", "id\n3\n")
	must.Succeed(t, run(query))
	f.write("sales-2.csv", "id,qty\n1,2\n3,4\n")
	f.write("refunds-2.csv", "id\n2\n")
	err := run(edited)
	return strings.ReplaceAll(f.read("out.csv"), "\n", ";"), err
}

func TestExceptCanRememberEarlierRuns(t *testing.T) {
	const query = "SELECT id FROM sales EXCEPT SELECT id FROM refunds"
	if got, err := twoNights(t, query, query); got != "id;1;" {
		t.Errorf("got %s %v", got, err)
	}
}

func TestStateFollowsWhatAValueComputes(t *testing.T) {
	const distinct, rollup = "SELECT DISTINCT qty * 2 AS n FROM sales", " FROM sales GROUP BY ROLLUP (id) ORDER BY id LIMIT 1"
	if got, err := twoNights(t, distinct, "SELECT DISTINCT sales.qty * 2 AS twice FROM sales"); got != "twice;8;" {
		t.Errorf("a renamed column gives %s %v", got, err)
	}
	_, err := twoNights(t, distinct, "SELECT DISTINCT qty + 2 AS n FROM sales")
	if err == nil || !strings.Contains(err.Error(), "qty + 2") {
		t.Errorf("another key gives %v", err)
	}
	got, err := twoNights(t, "SELECT sum(qty * 2) AS a"+rollup, "SELECT sum(id * 100) AS b, sum(qty * 2) AS a"+rollup)
	if got != "b,a;,22;" {
		t.Errorf("an added function gives %s %v", got, err)
	}
	const running = "SELECT sum(qty) OVER (ROWS UNBOUNDED PRECEDING) AS %s FROM sales"
	if got, err := twoNights(t, fmt.Sprintf(running, "a"), fmt.Sprintf(running, "b")); got != "b;7;11;" {
		t.Errorf("a renamed window function gives %s %v", got, err)
	}
	const joined = "SELECT sum(%s.x) AS n FROM (SELECT id, qty + 1 AS x FROM sales) s JOIN VALUES (1, 50) v(id, x) USING (id)"
	got, err = twoNights(t, fmt.Sprintf(joined, "v"), fmt.Sprintf(joined, "s"))
	if err == nil || !strings.Contains(err.Error(), "now has sum(x)") {
		t.Errorf("the other table's column gives %s %v", got, err)
	}
}
