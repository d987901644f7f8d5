package transform

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/schema"
)

// Generate makes rows from expressions.
type Generate struct {
	Rows    *int64                          `yaml:"rows" min:"0" doc:"How many rows to make. Without it the job runs until signalled."`
	Rate    *float64                        `yaml:"rate" doc:"Rows per second. Without it they come as fast as the job takes them."`
	Seed    int64                           `yaml:"seed" default:"0" doc:"Decides the values of rand(), uuid() and the like. One seed always gives the same rows, on any number of executors."`
	Columns components.Map[components.Expr] `yaml:"columns" required:"true" doc:"An expression for each column, over n, the row number from 0, and the columns before it."`

	name string
	rows projection
	pace pacer
	next int64
}

// Plan implements [components.Component].
func (g *Generate) Plan(p *components.Plan) {
	g.name = p.Name
	g.rows.input = schema.Of(schema.Column("n", schema.Long))
	g.rows.declare(p, g.rows.compute(p, g.Columns))
	if g.Rate != nil {
		g.pace.plan(p, *g.Rate)
	}
}

// Open implements [components.Source].
func (g *Generate) Open(_ context.Context, run *components.Run) error {
	if g.Rows != nil && g.next == 0 {
		run.Expect(0, *g.Rows)
	}
	g.next = 0
	return nil
}

// Read implements [components.Source]. It only counts; the executors compute the rows.
func (g *Generate) Read(ctx context.Context, limit components.Limit) (components.Chunk, error) {
	count := min(limit.Rows, g.rows.fittingRows(func() components.Batch { return g.numbers(0, sampleRows) }))
	if g.Rows != nil {
		count = int(min(int64(count), *g.Rows-g.next))
	}
	if count == 0 {
		return components.Chunk{}, io.EOF
	}
	err := ctx.Err()
	if err == nil && g.Rate != nil {
		count = min(count, g.pace.rowsIn(max(limit.Wait, time.Millisecond)))
		err = g.pace.wait(ctx, count)
	}
	if err != nil {
		return components.Chunk{}, err
	}
	first := g.next
	g.next += int64(count)
	return components.Chunk{Messages: count, Decode: func(out *components.Output) error {
		g.rows.project(g.numbers(first, count), &seeding{uint64(g.Seed), first}, out)
		return nil
	}}, nil
}

// numbers returns the column n of some rows.
func (g *Generate) numbers(first int64, count int) components.Batch {
	numbers := make([]int64, count)
	for i := range numbers {
		numbers[i] = first + int64(i)
	}
	record := array.NewRecord(g.rows.input, []arrow.Array{schema.WrapValues(schema.Long, numbers, nil)}, int64(count))
	return components.Batch{Record: record, Origin: &generated{g.name, first}}
}

// Close implements [components.Source].
func (*Generate) Close(context.Context) error { return nil }

// generated is the origin of a stretch of rows.
type generated struct {
	component string
	first     int64
}

func (g *generated) Place(unit int) string {
	return fmt.Sprintf("%s, n = %d", g.component, g.first+int64(unit))
}

func (*generated) Data(int) []byte { return nil }

func (g *generated) AppendID(dst []byte, unit int) []byte {
	return strconv.AppendInt(dst, g.first+int64(unit), 10)
}
