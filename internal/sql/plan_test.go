package sql_test

import (
	"strings"
	"testing"

	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/executor/jobfile"
	"github.com/jobrun/jobrun/internal/must"
)

// shape writes the steps that lead to a node as nested calls. A join's held side comes second.
func shape(node *jobfile.Node) string {
	if len(node.Inputs) == 0 {
		return node.Name
	}
	var inputs []string
	for _, edge := range node.Inputs {
		inputs = append(inputs, shape(edge.From))
	}
	return node.Type + "(" + strings.Join(inputs, ", ") + ")"
}

func TestPlansFilterEarlyAndHoldTheSmallerSide(t *testing.T) {
	const tables = `components:
  facts: {type: generate, rows: 1000000, columns: {user: n, shop: n, x: n}}
  users: {type: generate, rows: 10000, columns: {user: n, land: n, age: n}}
  lands: {type: generate, rows: 10, columns: {land: n, size: n}}
`
	for _, c := range [][2]string{
		{"SELECT x FROM lands l, facts f, users u WHERE f.user = u.user AND u.land = l.land AND size = 1",
			"join(facts, join(users, filter(lands)))"},
		{"SELECT x FROM users LEFT JOIN facts USING (user) WHERE age = 1", "join(facts, filter(users))"},
		{"SELECT x FROM facts LEFT JOIN users USING (user) WHERE age IS NULL", "filter(join(facts, users))"},
		{"SELECT x FROM facts f, users u WHERE f.user = u.user AND age = 1 OR f.user = u.user AND age = 2",
			"join(facts, filter(users))"},
		{"SELECT x FROM facts JOIN users USING (user) WHERE land IN (SELECT land FROM lands)", "join(facts, join(users, lands))"},
		{"SELECT (SELECT sum(x) FROM facts f WHERE f.user = u.user) FROM users u WHERE age = 1",
			"join(aggregate(join(facts, filter(users))), filter(users))"},
		{"SELECT n FROM (SELECT shop, count(*) n, sum(x) s FROM facts GROUP BY shop) WHERE shop = 1", "aggregate(filter(facts))"},
		{"SELECT x FROM (SELECT x, 1 / x AS unread, rank() OVER (ORDER BY x) r FROM facts) WHERE x > 1", "filter(facts)"},
		{"SELECT x FROM facts QUALIFY row_number() OVER (PARTITION BY shop ORDER BY x) <= 3", "analytic(facts)"},
	} {
		query, want := c[0], c[1]
		nodes := must.Get(newFolder(t).load(tables+queryEntry(query), executor.Options{Unfinished: true})).Graph().Nodes
		if got := shape(nodes[len(nodes)-1].Inputs[0].From); got != want {
			t.Errorf("%s\n has the plan %s\n want         %s", query, got, want)
		}
	}
}

func TestAnEntryOfWithIsComputedOnce(t *testing.T) {
	expectAnswers(t, "", `
		WITH drawn AS (SELECT id, uuid() AS u FROM orders) SELECT count(*) AS n FROM drawn a JOIN drawn b USING (u)
			n;6`)
}
