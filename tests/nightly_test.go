package tests

import (
	"encoding/csv"
	"fmt"
	"slices"
	"strings"
	"testing"

	rt "github.com/jobrun/jobrun/internal/codec/roundtrip"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
)

func TestNightlyJob(t *testing.T) {
	server, w := testserver.StartPostgres(t, nil), newWorkspace(t)
	w.copyJobs()
	w.write("back.yaml", `components:
  in: {type: file_input, path: "jobs/out/nightly/country=DE/totals.parquet"}
  out: {type: file_output, from: in, path: "-", format: csv}`)
	for range 2 {
		w.run("jobs/nightly.yaml", "--set", "database="+server.URL).expect(0)
		rt.Equal(t, server.Query(t, "SELECT * FROM daily_totals ORDER BY day, customer_id"), []string{
			"GB|1|Alder Books|2026-03-30|2|20.28", "DE|2|Birke Werkzeug|2026-03-30|1|120.00",
			"GB|3|Cedar Foods|2026-03-30|1|10.00", "DE|2|Birke Werkzeug|2026-03-31|2|37.55",
		})
		rt.Equal(t, []string{w.run("back.yaml").expect(0).stdout}, []string{
			"country,customer_id,customer,day,sales,amount\nDE,2,Birke Werkzeug,2026-03-30,1,120.00\nDE,2,Birke Werkzeug,2026-03-31,2,37.55\n",
		})
		var places []string
		for _, reject := range must.Get(csv.NewReader(strings.NewReader(w.read("jobs/out/nightly/rejects.csv"))).ReadAll())[1:] {
			places = append(places, reject[0]+" "+reject[2][strings.LastIndex(reject[2], "sales-"):])
		}
		slices.Sort(places)
		rt.Equal(t, places, []string{"checked sales-2026-03-31.csv.gz:3", "known sales-2026-03-31.csv.gz:4", "sales sales-2026-03-30.csv.gz:5"})
	}
}

func TestCheckPassesOverAQueryWithoutASchema(t *testing.T) {
	w := newWorkspace(t)
	job := w.write("job.yaml", fmt.Sprintf(`
components:
  rows: {type: postgres_input, connection: {type: postgres, url: "postgres://u:canary@127.0.0.1:%d"}, query: SELECT 1 AS id}
  some: {type: filter, from: rows, where: id > 0}
  out: {type: discard, from: some}
`, testserver.FreePort(t)))
	w.run("check", job).expect(0, "nothing that reads it was checked")
	w.run("check", "--connect", job).expect(1, "asking the server for the columns")
	w.run(job).expect(1, "connection refused")
}
