// Package nexmark has the 23 queries of the streaming benchmark Nexmark, over made-up events of an auction site.
// Each event is computed from its number, so Flink can be given the same ones.
package nexmark

import (
	"embed"
	"fmt"
	"strings"
)

//go:embed queries flink
var files embed.FS

// Query is the number of a query, from 0.
type Query int

// Queries is how many there are.
const Queries Query = 23

func (q Query) String() string { return fmt.Sprintf("q%02d", int(q)) }

// text returns nothing for a file that does not exist.
func text(name string) string {
	content, _ := files.ReadFile(name + ".sql")
	return string(content)
}

const job = `params:
  per_second: 10000 # events in each second of event time
unbounded_state: true
components:
  events:
    type: generate
    %s
    columns:
      number: n
      era: n div 50
      slot: n %% 50
      ts: timestamp_millis(1767225600000 + n * 1000 div :per_second)
      r: ((n * 2654435761 %% 4294967291) * 48271 + n * n %% 999983) %% 2147483647
  result:
    type: sql
    query: |
      %s
`

// Job returns a job file, which still needs a reader for the component result. The
// component events gets a further setting, such as "rows: 100"; without one it is endless.
func (q Query) Job(setting string) string {
	query := text("queries/tables") + "SELECT * FROM (\n" + text("queries/"+q.String()) + ")"
	return fmt.Sprintf(job, setting, strings.ReplaceAll(query, "\n", "\n      ")) + map[Query]string{
		10: `  log: {type: file_output, from: result, path: "log/{{dt}}/{{hm}}/{{part}}.csv", roll: {size: 128MB}}` + "\n",
		13: `  side: {type: generate, rows: 10000, columns: {id: n, label: "concat('Label ', n)"}}` + "\n",
	}[q]
}

// Keys returns the columns by which a result replaces an earlier one, or nil if all results are final.
func (q Query) Keys() []string {
	return map[Query][]string{
		4: {"category"}, 9: {"id"}, 15: {"dt"}, 16: {"channel", "dt"}, 17: {"auction", "dt"},
		18: {"bidder", "auction"}, 19: {"auction", "place"},
	}[q]
}

// ByClock reports whether the results depend on the wall clock.
func (q Query) ByClock() bool { return q == 12 }

// FlinkScript returns statements for Flink, of which the last is the query. That has the same text wherever the dialects agree.
func (q Query) FlinkScript() string {
	if own := text("flink/" + q.String()); own != "" {
		return text("flink/tables") + own
	}
	return text("flink/tables") + text("queries/"+q.String())
}
