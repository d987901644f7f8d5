package sql_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/internal/must"
)

// expectFault loads a job in which a ¡ marks the place of its one fault.
func (f folder) expectFault(marked, want string) {
	f.Helper()
	before, _, _ := strings.Cut(marked, "¡")
	place := fmt.Sprint(strings.Count(before, "\n")+1, ":", len([]rune(before[strings.LastIndex(before, "\n")+1:]))+1)
	_, err := f.load(strings.Replace(marked, "¡", "", 1), executor.Options{Unfinished: true})
	var faults executor.Faults
	if !errors.As(err, &faults) || len(faults) != 1 || !strings.Contains(err.Error(), "job.yaml:"+place+": ") ||
		!strings.Contains(faults[0].Message, want) {
		f.Errorf("%s\n gives %v\n want  %s: %s", marked[strings.Index(marked, "  q:"):], err, place, want)
	}
}

// expectFaults takes queries and parts of their messages in turn, a line each.
func expectFaults(t *testing.T, inputs, cases string) {
	f, lines := newShop(t), strings.Split(strings.TrimSpace(cases), "\n")
	for i := 0; i < len(lines); i += 2 {
		f.expectFault(inputs+queryEntry(strings.TrimSpace(lines[i])), strings.TrimSpace(lines[i+1]))
	}
}

func TestMistakesAreShownAtTheirPlace(t *testing.T) {
	expectFaults(t, shop, `
		SELECT id, ¡qtty FROM orders
			q: unknown column "qtty"; did you mean "qty"?
		SELECT id FROM ¡order
			unknown component "order"; did you mean "orders"?
		SELECT id FROM ¡orders.rejects
			did you mean "orders.reject"?
		SELECT id FROM ¡q
			cycle
		SELECT o.¡name FROM orders o
			in o: unknown column "name"
		SELECT ¡orders.id FROM orders o
			unknown table "orders"; choose from o
		SELECT ¡id FROM orders JOIN customers ON customer = customers.id
			write orders.id or customers.id
		SELECT ¡* FROM orders o JOIN customers c ON customer = c.id
			two columns "id"
		SELECT id, ¡FROM orders
			expected a value, found FROM
		SELECT id FROM orders WHERE qty ¡¡
			unexpected
		SELECT id FROM orders o JOIN customers c ¡WHERE true
			CROSS JOIN
		SELECT 1; ¡SELECT 2
			one query
		¡DELETE FROM orders
			link an output
		SELECT ts ¡* 2 FROM orders
			timestamp
		SELECT id FROM orders WHERE ¡qty
			true or false
		SELECT id FROM orders WHERE qty ¡= NULL
			IS NULL
		SELECT id FROM orders WHERE qty > ¡:least
			declare it under params
		SELECT ¡"id" FROM orders
			double quotes make text
		SELECT customer, ¡qty FROM orders GROUP BY customer
			"qty" must be in GROUP BY
		SELECT id FROM orders WHERE ¡sum(qty) > 1
			HAVING
		SELECT max(¡sum(qty)) FROM orders
			not inside another
		SELECT ¡sum(name) FROM customers
			needs a number
		SELECT id FROM orders GROUP BY ¡2
			from 1 to 1
		SELECT ¡rank() FROM orders
			needs a window
		SELECT id FROM orders WHERE ¡rank() OVER (ORDER BY id) = 1
			QUALIFY
		SELECT ¡upper(name) OVER () FROM customers
			OVER goes with
		SELECT sum(qty) OVER ¡w FROM orders
			unknown window "w"
		SELECT DISTINCT customer FROM orders ORDER BY ¡qty
			only what is selected
		SELECT id FROM orders LIMIT ¡-1
			not negative
		SELECT id FROM orders ¡UNION SELECT id, name FROM customers
			has 1 column(s)
		SELECT ts FROM orders UNION SELECT ¡id FROM customers
			no common type
		SELECT (¡SELECT id, name FROM customers) FROM orders
			one column
		SELECT id FROM customers c WHERE EXISTS (SELECT 1 FROM orders WHERE qty = ¡c.id UNION SELECT 2)
			outside any UNION
		SELECT 1 FROM customers c WHERE EXISTS (SELECT 1 FROM orders LEFT JOIN (SELECT ¡c.id k) ON qty = 1 WHERE k IS NULL)
			a subquery cannot use
		SELECT city, (SELECT max(qty) FROM orders WHERE customer = ¡c.id) FROM customers c GROUP BY city
			grouped by
		SELECT rand() AS r, r ¡+ 1 FROM orders
			drawn again
		SELECT rand() AS r FROM orders QUALIFY r ¡> 0.5
			drawn again
		SELECT explode(¡name) FROM customers
			takes a list
		SELECT count(*) FROM orders GROUP BY window(ts, ¡'1 month')
			date_trunc
		SELECT a.id FROM orders a ¡ASOF JOIN orders b ON a.id = b.id
			exactly one comparison
		WITH unused AS (SELECT ¡nothing FROM orders) SELECT 1
			unknown column`)
}

func TestPlacesAreRightInEveryStyleOfYAML(t *testing.T) {
	f := newShop(t)
	for _, query := range []string{
		"|\n      SELECT id, -- n\n\n        'né', ¡nn\n      FROM orders",
		">-  # SELECT\n      SELECT id,\n      ¡nn FROM orders",
		"SELECT id,\n      1 + ¡nn FROM orders",
		`'SELECT ''a'''''' || ¡nn FROM orders'`,
		`"SELECT '\"\\\\',\n¡nn FROM orders"`,
	} {
		f.expectFault(shop+"  q:\n    type: sql\n    query: "+query+"\n", `unknown column "nn"`)
	}
	f.expectFault(shop+"  q: {type: sql, query: SELECT 1, ¡from: orders}\n", `unknown key "from"`)
	f.expectFault(shop+"  q: {type: sql, query: ¡\"SELECT ${x}\"}\n", "bound as a value")
}

func TestQueriesThatWouldExplodeAreRefused(t *testing.T) {
	doubling := "SELECT id AS a0"
	for i := range 60 {
		doubling += fmt.Sprintf(", a%d + a%[1]d AS a%d", i, i+1)
	}
	for query, want := range map[string]string{
		doubling + " FROM orders":                                                   "too large",
		strings.Repeat("SELECT * FROM (", 5000) + "SELECT 1":                        "nested deeper",
		"SELECT 1 FROM orders GROUP BY CUBE (id" + strings.Repeat(", id", 40) + ")": "grouping sets",
		"SELECT 1 FROM orders" + strings.Repeat(", orders", 5000):                   "more tables",
		"SELECT 1" + strings.Repeat(" UNION ALL SELECT 1", 20_000):                  "limit of 1000",
	} {
		if _, err := newShop(t).ask("", query); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s gives %.200v, want %s", query, err, want)
		}
	}
}

func TestARowThatFailsIsARejectOfTheQuery(t *testing.T) {
	f := newShop(t)
	const query = `SELECT name, sum(price / qty) AS unit, 10 div (count(*) - 1) AS odd
		FROM orders JOIN customers c ON customer = c.id GROUP BY name`
	if _, err := f.ask("", query); err == nil || !strings.Contains(err.Error(), "orders.csv:3") ||
		!strings.Contains(err.Error(), "to q.reject)") {
		t.Errorf("without a reader of the rejects the run ends with %v", err)
	}
	const outputs = `  out: {type: file_output, from: q, path: out.csv}
  reasons: {type: sql, query: "SELECT component, reason LIKE '%division by zero%' AS divides FROM q.reject"}
  bad: {type: file_output, from: reasons, path: bad.csv}
`
	must.Get(f.run(shop+queryEntry(query)+outputs, executor.Options{}))
	const want = "name,unit,odd\nAnn,5.2000000000000,10\ncomponent,divides\nq,true\nq,true\n"
	if got := f.read("out.csv") + f.read("bad.csv"); got != want {
		t.Errorf("got\n%s", got)
	}
}

// Order 2 would divide by zero, but each of these queries has dropped it by then.
func TestNoRewriteMakesARowFail(t *testing.T) {
	expectAnswers(t, "", `
		SELECT o.id FROM orders o JOIN customers c ON customer = c.id AND name = 'Ann' WHERE price / qty > 1
			id;1
		SELECT o.id FROM orders o, customers c WHERE customer = c.id AND name = 'Ann' AND price / qty > 1
			id;1
		SELECT id FROM (SELECT * FROM orders WHERE nullif(id, 2) > 0) WHERE price / qty > 5
			id;4
		SELECT id FROM orders WHERE id IN (SELECT 4) AND price / qty > 5
			id;4
		SELECT id FROM orders WHERE EXISTS (SELECT 1 FROM customers c WHERE c.id = customer AND name = 'Ann') AND 10 / qty = 5
			id;1
		SELECT n FROM (SELECT id, CASE WHEN id = 2 THEN 'x' ELSE '7' END AS n
		  FROM orders) o SEMI JOIN (SELECT 1 AS k) ON id = k WHERE n = 7
			n;7
		SELECT sum(price / qty) FILTER (WHERE qty > 4) AS s FROM orders GROUP BY ROLLUP (customer) HAVING grouping(customer) = 1
			s;0.2000000000000`)
}

func TestAnOuterRowWithSeveralValuesIsAReject(t *testing.T) {
	_, err := newShop(t).ask("", "SELECT (SELECT id FROM orders WHERE customer = c.id) FROM customers c")
	if err == nil || !strings.Contains(err.Error(), "customers.csv:2") || !strings.Contains(err.Error(), "more than one row") {
		t.Errorf("got %v", err)
	}
}

// A query with a word left out or misplaced is planned, or refused with its place.
func TestMistypedQueriesAreRefusedCalmly(t *testing.T) {
	f, random := newShop(t), rand.New(rand.NewPCG(*randomSeed, 1))
	token, inStep := regexp.MustCompile(`'[^']*'|[\w.]+|[<=>|]+|\S`), regexp.MustCompile(`: q:\w+: `)
	var queries [][]string
	for line := range strings.Lines(string(must.Get(os.ReadFile("select_test.go")))) {
		if strings.HasPrefix(line, "\t\tSELECT") {
			queries = append(queries, token.FindAllString(line, -1))
		}
	}
	for range 5 * *randomQueries {
		words, other := slices.Clone(queries[random.IntN(len(queries))]), queries[random.IntN(len(queries))]
		at, from := random.IntN(len(words)), random.IntN(len(other))
		words = slices.Replace(words, at, min(at+random.IntN(3), len(words)), other[from:min(from+random.IntN(5), len(other))]...)
		var faults executor.Faults
		_, err := f.load(shop+queryEntry(strings.Join(words, " ")), executor.Options{Unfinished: true})
		if err != nil && (!errors.As(err, &faults) || faults[0].Line != strings.Count(shop, "\n")+1 ||
			inStep.MatchString(err.Error())) {
			t.Errorf("%s: %v", strings.Join(words, " "), err)
		}
	}
}
