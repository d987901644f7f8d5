// Command custom is jobrun with one more component. Try: go run . job.yaml
package main

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/cli"
	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/all"
	"github.com/jobrun/jobrun/schema"
)

// Luhn rejects the rows whose account number has a wrong check digit.
type Luhn struct {
	Number components.Expr `yaml:"number" required:"true" doc:"The text to check, digits only."`
}

var _ components.Transform = (*Luhn)(nil)

// Plan checks the settings, and says that the columns stay as they are.
func (l *Luhn) Plan(p *components.Plan) {
	if l.Number.Compile(p, p.Input) && l.Number.Type().ID() != arrow.STRING {
		p.Fault("number", "number must be a string; write CAST(%s AS string)", l.Number.Text)
	}
	p.Output(p.Input)
}

// Apply runs on all executors at once.
func (l *Luhn) Apply(_ context.Context, batch components.Batch, out *components.Output) error {
	column, bad := l.Number.Eval(batch.Record)
	numbers := schema.TextsOf(column)
	for row := range batch.Len() {
		if column.IsNull(row) || !checks(numbers.At(row)) {
			bad = append(bad, schema.RowError{Row: row, Err: fmt.Errorf("%s has a wrong check digit", l.Number.Text)})
		}
	}
	out.Reject(batch, bad...)
	out.Emit(batch.Take(schema.Without(batch.Len(), bad), nil))
	return nil
}

func checks(number []byte) bool {
	sum := 0
	for i, digit := range slices.Backward(number) {
		value := int(digit - '0')
		if value > 9 {
			return false
		}
		value *= 2 - (len(number)-i)%2
		sum += value/10 + value%10
	}
	return len(number) > 0 && sum%10 == 0
}

func main() {
	os.Exit(cli.Main(append(all.Types(), components.Type{
		Name: "luhn",
		Doc:  "Rejects the rows whose number has a wrong check digit.",
		New:  func() components.Component { return new(Luhn) },
	})))
}
