package executor_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/jobrun/jobrun/components/transform"
	"github.com/jobrun/jobrun/executor"
)

func Example() {
	stateDir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(stateDir)

	job, err := executor.Load("evens.yaml", executor.Options{
		Types:    transform.Types(), // all.Types() has the connectors too
		Params:   map[string]string{"step": "2"},
		StateDir: stateDir,
		Text: []byte(`
params: {step: null}
components:
  numbers: {type: generate, rows: 1000, columns: {n: n}}
  evens: {type: filter, from: numbers, where: "n % :step = 0"}
  count: {type: discard, from: evens}`),
	})
	if err != nil {
		log.Fatal(err)
	}
	report, err := job.Run(context.Background())
	fmt.Println(report.Status, report.Components["count"].RowsOut, err)
	// Output: ok 500 <nil>
}
