package transform

import (
	"context"
	"encoding/binary"
	"io"
	"regexp"
	"slices"

	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/expr"
	"github.com/jobrun/jobrun/schema"
)

var callsRowNumber = regexp.MustCompile(`(?i)\brow_number\s*\(`)

// Specialize makes a map that numbers its rows a step, since it must count them in order.
func (m *Map) Specialize() components.Component {
	numbers := func(entry components.Entry[components.Expr]) bool {
		return callsRowNumber.MatchString(entry.Value.Text)
	}
	if slices.ContainsFunc(slices.Concat(m.Columns, m.Add), numbers) {
		return &numberedMap{of: m}
	}
	return m
}

type numberedMap struct {
	of    *Map
	count int64
	// continues says that each run gets other rows, which must get other numbers.
	continues bool
}

var (
	_ components.Step        = (*numberedMap)(nil)
	_ components.Snapshotter = (*numberedMap)(nil)
)

func (n *numberedMap) Plan(p *components.Plan) {
	n.of.plan(p, schema.Of(append(p.Input.Fields(), schema.Column(expr.RowNumberColumn, schema.Long))...))
	n.continues = p.Upstream.Durable || p.Upstream.Consumes && !p.Upstream.Stream
	if n.continues {
		p.Fingerprint = expr.RowNumberColumn
	}
}

func (n *numberedMap) Traits() components.Traits { return components.Traits{KeepsState: n.continues} }

func (*numberedMap) NeedsAllPartitions() string {
	return "each would count from 1; remove partitions, or use a key that the rows have"
}

func (n *numberedMap) Prune(used func(string) *schema.Used) *schema.Used { return n.of.Prune(used) }

func (*numberedMap) Open(context.Context, *components.Run) error { return nil }

func (*numberedMap) Close(context.Context) error { return nil }

func (n *numberedMap) Stage(batch components.Batch, _ *components.Output) (components.Merge, error) {
	return func(out *components.Output) error {
		numbers := make([]int64, batch.Len())
		for row := range numbers {
			n.count++
			numbers[row] = n.count
		}
		columns := append(slices.Clip(batch.Record.Columns()), schema.WrapValues(schema.Long, numbers, nil))
		n.of.rows.project(batch.With(array.NewRecord(n.of.rows.input, columns, int64(batch.Len()))), nil, out)
		return nil
	}, nil
}

func (n *numberedMap) Flush(*components.Output) (bool, error) {
	n.count = 0
	return false, nil
}

func (n *numberedMap) Snapshot(w io.Writer) error {
	return binary.Write(w, binary.LittleEndian, n.count)
}

func (n *numberedMap) Restore(r io.Reader) error {
	return binary.Read(r, binary.LittleEndian, &n.count)
}
