package sql_test

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/jobrun/jobrun/components/file"
	"github.com/jobrun/jobrun/components/transform"
	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/internal/must"
)

// folder holds the files of a test's jobs.
type folder struct {
	testing.TB
	dir string
}

func newFolder(t testing.TB) folder { return folder{t, t.TempDir()} }

func (f folder) path(name string) string { return filepath.Join(f.dir, name) }

func (f folder) write(name, content string) {
	must.Succeed(f, os.WriteFile(f.path(name), []byte(content), 0o600))
}

func (f folder) read(name string) string { return string(must.Get(os.ReadFile(f.path(name)))) }

func (f folder) load(job string, options executor.Options) (*executor.Job, error) {
	options.Types, options.Text = append(file.Types(), transform.Types()...), []byte(job)
	options.StateDir, options.Log = cmp.Or(options.StateDir, f.path("state")), slog.New(slog.DiscardHandler)
	return executor.Load(f.path("job.yaml"), options)
}

func (f folder) run(job string, options executor.Options) (*executor.Report, error) {
	loaded, err := f.load(job, options)
	if err != nil {
		return nil, err
	}
	return loaded.Run(context.Background())
}

// queryEntry is the component q, as a line of a job file.
func queryEntry(query string) string {
	return fmt.Sprintf("  q: {type: sql, query: %s}\n", strconv.Quote(query))
}

// The tables of the shop. Order 5 has no customer, order 6 names one who is not there, and Cy has no order.
const shop = `components:
  customers: {type: file_input, path: customers.csv, schema: {id: int, name: string, city: string}}
  orders: {type: file_input, path: orders.csv, schema: {id: long, customer: long, qty: int,
    price: "decimal(6,2)", ts: timestamp}}
`

func newShop(t testing.TB) folder {
	f := newFolder(t)
	f.write("customers.csv", "id,name,city\n1,Ann,Oslo\n2,Bo,Rome\n3,Cy,\n")
	f.write("orders.csv", `id,customer,qty,price,ts
1,1,2,10.00,2026-01-05 09:00:10
2,2,0,2.50,2026-01-05 09:02:30
3,1,5,1.00,2026-01-05 09:00:50
4,2,1,7.25,2026-01-05 09:01:00
5,,3,4.00,2026-01-05 09:10:00
6,9,,3.00,2026-01-05 09:10:59
`)
	return f
}

// ask runs a query on the shop, and returns the lines of its CSV with semicolons between them.
func (f folder) ask(head, query string) (string, error) {
	job := head + shop + queryEntry(query) + "  out: {type: file_output, from: q, path: out.csv}\n"
	_, err := f.run(job, executor.Options{Unfinished: true})
	if err != nil {
		return "", err
	}
	return strings.ReplaceAll(strings.TrimSuffix(f.read("out.csv"), "\n"), "\n", ";"), nil
}
