package transform

import (
	"context"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/keyed"
	"github.com/jobrun/jobrun/schema"
)

// Sort gives its rows in order once the input has ended.
type Sort struct {
	By    []components.Expr `yaml:"by" required:"true" doc:"Columns or expressions, each followed by asc or desc and by nulls first or nulls last if wanted, as in [price desc, id]. Null is the least value. Rows that tie keep their order."`
	Limit int64             `yaml:"limit" min:"1" doc:"Give only this many rows from the start of the order."`

	held[*keyed.Sorter]
	keys    evaluators
	orders  []keyed.Order
	columns *arrow.Schema
	used    *schema.Used
	// stored says that the rows may be in a snapshot, and come out in a run that reads other columns.
	stored bool
	dir    func() (string, error)
}

// Plan implements [components.Component].
func (s *Sort) Plan(p *components.Plan) {
	refuseEndless(p, "give the input a stop")
	s.columns, s.stored = p.Input, p.Upstream.Durable
	settings := []any{schema.Describe(p.Input.Fields()), strconv.FormatInt(s.Limit, 10)}
	for i := range s.By {
		key := &s.By[i]
		settings = append(settings, key.Text)
		var order keyed.Order
		if _, isColumn := quoteColumn(key, p.Input); !isColumn {
			key.Text, order = cutOrder(key.Text)
			quoteColumn(key, p.Input)
		}
		key.Compile(p, p.Input)
		s.keys, s.orders = append(s.keys, key), append(s.orders, order)
	}
	if s.Limit == 0 {
		s.Limit = math.MaxInt64
	}
	s.plan(p, func() *keyed.Sorter { return keyed.NewSorter(s.Limit, s.memory, s.dir) }, settings...)
	p.Output(p.Input)
}

func (s *Sort) descends() bool {
	return slices.ContainsFunc(s.orders, func(order keyed.Order) bool { return order.Descending })
}

// cutOrder takes the direction and the place of nulls off the end of a sort key. The defaults are Spark's.
func cutOrder(text string) (string, keyed.Order) {
	cut := func(words ...string) bool {
		rest := text
		for i := len(words) - 1; i >= 0; i-- {
			rest = strings.TrimSpace(rest)
			space := strings.LastIndexAny(rest, " \t\n")
			if space < 0 || !strings.EqualFold(rest[space+1:], words[i]) {
				return false
			}
			rest = rest[:space]
		}
		text = strings.TrimSpace(rest)
		return true
	}
	last := cut("nulls", "last")
	first := !last && cut("nulls", "first")
	descending := !cut("asc") && cut("desc")
	return text, keyed.Order{Descending: descending, NullsLast: last || descending && !first}
}

// Prune implements [components.Pruner].
func (s *Sort) Prune(used func(port string) *schema.Used) *schema.Used {
	if !s.stored {
		s.used = used(components.MainPort)
	}
	return s.used.Union(s.keys.uses())
}

// Open implements [components.Step].
func (s *Sort) Open(ctx context.Context, run *components.Run) error {
	s.dir = run.Dir
	return s.held.Open(ctx, run)
}

// Stage implements [components.Step].
func (s *Sort) Stage(batch components.Batch, out *components.Output) (components.Merge, error) {
	batch, values := s.keys.evalOrReject(batch, out)
	keys := keyed.EncodeKeys(values, batch.Len(), s.orders)
	defer keys.Release()
	block, count := s.state.Stage(keys, func(rows []int32) *keyed.Rows {
		record := batch.Record
		if rows != nil {
			record = schema.TakeRecord(record, rows, s.used)
		}
		return keyed.EncodeRows(usedOnly(record.Columns(), s.columns.Fields(), s.used), int(record.NumRows()))
	})
	return func(*components.Output) error { return s.state.Add(block, count) }, nil
}

// Flush implements [components.Step].
func (s *Sort) Flush(out *components.Output) (bool, error) {
	rows, err := s.state.Next()
	if err != nil {
		return false, err
	}
	if len(rows) == 0 {
		err, s.state = s.state.Close(), s.fresh()
		return false, err
	}
	fields := s.columns.Fields()
	columns := keyed.Decode(usedOnly(fields, fields, s.used), rows)
	out.Emit(newBatch(s.columns, withUnused(fields, s.used, columns, len(rows)), len(rows)))
	return true, nil
}

// Close implements [components.Step].
func (s *Sort) Close(context.Context) error {
	if s.state == nil {
		return nil
	}
	return s.state.Close()
}
