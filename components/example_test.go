package components_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/transform"
	"github.com/jobrun/jobrun/executor"
)

// Print is a sink that prints a line for each row.
type Print struct {
	Line components.Template `yaml:"line" required:"true" doc:"The text of a row."`
}

func (s *Print) Plan(p *components.Plan)                   { s.Line.Compile(p) }
func (*Print) Open(context.Context, *components.Run) error { return nil }
func (*Print) Close(context.Context) error                 { return nil }

// Stage makes the text on any executor. Commit prints it in source order.
func (s *Print) Stage(batch components.Batch, out *components.Output) (components.Delivery, error) {
	lines, bad := s.Line.Fill(batch.Record, nil, nil)
	out.Reject(batch, bad...)
	var text strings.Builder
	for row := range batch.Len() {
		if line := lines.At(row); len(line) > 0 {
			fmt.Fprintf(&text, "%s\n", line)
		}
	}
	return components.Delivery{Commit: func(context.Context, components.Conn, *components.Output) error {
		_, err := fmt.Print(text.String())
		return err
	}}, nil
}

func ExampleSink() {
	stateDir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(stateDir)

	job, err := executor.Load("squares.yaml", executor.Options{
		Types:    append(transform.Types(), components.Type{Name: "print", New: func() components.Component { return new(Print) }}),
		StateDir: stateDir,
		Text: []byte(`
components:
  numbers: {type: generate, rows: 3, columns: {n: n + 1}}
  show: {type: print, from: numbers, line: "{{n}} squared is {{n * n}}"}`),
	})
	if err != nil {
		log.Fatal(err)
	}
	if _, err := job.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output:
	// 1 squared is 1
	// 2 squared is 4
	// 3 squared is 9
}
