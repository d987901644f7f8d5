package sql_test

import (
	"encoding/csv"
	"fmt"
	"maps"
	"math"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
	"github.com/jobrun/jobrun/internal/tpch"
)

func requireDuckDB(t testing.TB) string {
	return testserver.Require(t, "duckdb", "duckdb-cli from conda-forge")
}

// duckdb runs a script in the folder, with Spark's place for nulls.
func (f folder) duckdb(script string) {
	command := exec.Command(requireDuckDB(f))
	command.Dir, command.Stdin = f.dir, strings.NewReader("SET default_null_order = 'nulls_first_on_asc_last_on_desc'; "+
		"SET threads = 1;\n"+script)
	printed, _ := command.CombinedOutput() // a statement that fails says so, and leaves no file
	for line := range strings.Lines(string(printed)) {
		if !strings.HasPrefix(line, "Not implemented Error") {
			f.Fatalf("duckdb: %s", printed)
		}
	}
}

// table reads a CSV file. It spells numbers with nine digits, since Spark's decimals are DuckDB's doubles.
func (f folder) table(name string) (rows []string) {
	for _, cells := range must.Get(csv.NewReader(strings.NewReader(strings.ReplaceAll(f.read(name), "\n", ",\n"))).ReadAll()) {
		for i, cell := range cells {
			if number, err := strconv.ParseFloat(cell, 64); err == nil {
				cells[i] = strconv.FormatFloat(math.Round(number*1e6)/1e6+0, 'g', 9, 64)
			}
		}
		rows = append(rows, strings.Join(cells, "|"))
	}
	return rows
}

// setup is one of the ways in which a job must give the same rows.
type setup struct {
	head      string
	executors int
}

var unites = regexp.MustCompile("UNION|INTERSECT|EXCEPT")

// expectSameEverywhere runs a job that writes out.csv in each setup, and compares its rows with DuckDB's.
func (f folder) expectSameEverywhere(job string, params map[string]string, setups []setup, want []string, ordered bool) {
	var first string
	for i, s := range setups {
		if _, err := f.run(s.head+job, executor.Options{Params: params, Executors: s.executors, Unfinished: true}); err != nil {
			f.Errorf("%+v: %v\n%s", s, err, job)
			return
		}
		got := f.table("out.csv")
		if !ordered {
			slices.Sort(got)
			slices.Sort(want)
		}
		if i == 0 {
			first = f.read("out.csv")
		}
		if !slices.Equal(got, want) {
			f.Errorf("%+v:\n%s\ngot  %d %.40q\nwant %d %.40q", s, job, len(got), got[:min(len(got), 30)], len(want),
				want[:min(len(want), 30)])
			return
		}
		// A step that has spilled gives some rows later, which moves them among those of another branch.
		if f.read("out.csv") != first && !unites.MatchString(job) {
			f.Errorf("%+v gives the rows in another order than %+v:\n%s", s, setups[0], job)
			return
		}
	}
}

func TestTheTPCHQueriesGiveWhatDuckDBGives(t *testing.T) {
	requireDuckDB(t)
	f := newFolder(t)
	params := map[string]string{"dir": f.dir, "out": f.path("out.csv")}
	sizes := tpch.Sizes(30_000)
	maps.Copy(sizes, map[string]string{"dir": f.dir})
	must.Get(f.run(tpch.DataJob, executor.Options{Params: sizes}))
	var script string
	for number := 1; number <= tpch.Queries; number++ {
		script += tpch.Script(number, f.dir, fmt.Sprint(number, ".csv"))
	}
	f.duckdb(script)
	for number := 1; number <= tpch.Queries; number++ {
		t.Run(fmt.Sprint(number), func(t *testing.T) {
			want := f.table(fmt.Sprint(number, ".csv"))
			if len(want) < 2 || want[1] == "|" {
				t.Fatalf("the data has no rows for this query: %q", want)
			}
			folder{t, f.dir}.expectSameEverywhere(tpch.Job(number), params, []setup{{"", 1}, {"memory: 256KiB\n", 8}}, want, true)
		})
	}
}
