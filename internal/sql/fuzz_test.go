package sql_test

import (
	"errors"
	"testing"

	"github.com/jobrun/jobrun/executor"
)

// Any text is either planned, or refused with a place in the job file.
func FuzzQuery(f *testing.F) {
	f.Add("SELECT name, sum(qty * price) t FROM orders o LEFT JOIN customers c ON c.id = customer GROUP BY ROLLUP(name) HAVING t > 1 ORDER BY 2")
	f.Add("WITH w AS (SELECT *, rank() OVER (PARTITION BY customer ORDER BY ts) r FROM orders) SELECT id FROM w EXCEPT SELECT id FROM customers")
	f.Add("SELECT DISTINCT id FROM customers c WHERE EXISTS (SELECT 1 FROM orders WHERE customer = c.id) AND id NOT IN (SELECT qty FROM orders) LIMIT 3")
	f.Add("SELECT * FROM orders PIVOT (sum(qty) FOR customer IN (1, 2)) LATERAL VIEW explode(array(1, 2)) v AS n")
	folder := newFolder(f)
	f.Fuzz(func(t *testing.T, query string) {
		_, err := folder.load(shop+queryEntry(query), executor.Options{Unfinished: true})
		if faults, ok := errors.AsType[executor.Faults](err); err != nil && (!ok || faults[0].Line == 0) {
			t.Errorf("%q is refused without a place: %v", query, err)
		}
	})
}
