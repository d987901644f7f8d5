package transform

import (
	"context"
	"errors"
	"math"
	"slices"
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
	run    *components.Run
	// sorted is nil until the input has ended.
	sorted *keyed.Sorted[components.Batch]
	// leading has the columns that start the key and can be decoded from it, and others the rest of those that are used.
	leading, others []int
}

// Plan implements [components.Component].
func (s *Sort) Plan(p *components.Plan) {
	refuseEndless(p, "give the input a stop")
	s.columns, s.stored = p.Input, p.Upstream.Durable
	meaning := &keyed.Meaning{Step: "sort", Fixed: inputTerms(p.Input)}
	keyed.Fix(meaning, "limit", s.Limit)
	for i := range s.By {
		key := &s.By[i]
		keyed.Fix(meaning, "by", key.Text)
		order, column := compileSortKey(p, key)
		// A key does not keep the sign of a zero, and stored rows have all their columns.
		decodable := column >= 0 && order == keyed.Order{} &&
			!arrow.IsFloating(key.Type().ID()) && !arrow.IsNested(key.Type().ID())
		if decodable && len(s.leading) == i && !s.stored {
			s.leading = append(s.leading, column)
		}
		s.keys, s.orders = append(s.keys, key), append(s.orders, order)
	}
	if s.Limit == 0 {
		s.Limit = math.MaxInt64
	}
	s.plan(p, func() *keyed.Sorter { return keyed.NewSorter(s.Limit, s.memory, s.run.Dir) }, meaning)
	p.Output(p.Input)
}

// compileSortKey returns the direction of a key, and the column that it is or else -1.
func compileSortKey(p *components.Plan, key *components.Expr) (order keyed.Order, column int) {
	name, isColumn := quoteColumn(key, p.Input)
	if !isColumn {
		key.Text, order = cutOrder(key.Text)
		name, isColumn = quoteColumn(key, p.Input)
	}
	if !key.Compile(p, p.Input) || !isColumn {
		return order, -1
	}
	return order, schema.IndexOf(p.Input, name)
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
	s.run, s.others = run, nil
	for i, field := range s.columns.Fields() {
		if s.used.Has(field.Name) && !slices.Contains(s.leading, i) {
			s.others = append(s.others, i)
		}
	}
	return s.held.Open(ctx, run)
}

// Stage implements [components.Step].
func (s *Sort) Stage(batch components.Batch, out *components.Output) (components.Merge, error) {
	batch, values := s.keys.evalOrReject(batch, out)
	keys := keyed.EncodeKeys(values, batch.Len(), s.orders)
	defer keys.Release()
	blocks, count := s.state.Stage(keys, func(rows []int32) *keyed.Rows {
		record := batch.Record
		if rows != nil {
			record = schema.TakeRecord(record, rows, s.used)
		}
		return keyed.EncodeRows(pick(record.Columns(), s.others), int(record.NumRows()))
	})
	return func(*components.Output) error { return s.state.Add(blocks, count) }, nil
}

// Flush implements [components.Step].
func (s *Sort) Flush(out *components.Output) (bool, error) {
	if s.sorted == nil {
		s.sorted = keyed.NewSorted(s.state, s.run.Executors, s.decode)
	}
	batch, ok, err := s.sorted.Next()
	if !ok {
		s.sorted = nil
		return false, errors.Join(err, s.state.Close())
	}
	out.Emit(batch)
	return true, nil
}

func (s *Sort) decode(keys, rows [][]byte) components.Batch {
	fields := s.columns.Fields()
	decoded := append(keyed.Decode(pick(fields, s.leading), keys), keyed.Decode(pick(fields, s.others), rows)...)
	columns := make([]arrow.Array, len(fields))
	for i, column := range slices.Concat(s.leading, s.others) {
		columns[column] = decoded[i]
	}
	for i, field := range fields {
		if columns[i] == nil {
			columns[i] = schema.Nulls(field.Type, len(rows))
		}
	}
	return newBatch(s.columns, columns, len(rows))
}

func pick[T any](items []T, indexes []int) []T {
	picked := make([]T, len(indexes))
	for i, index := range indexes {
		picked[i] = items[index]
	}
	return picked
}

// Close implements [components.Step].
func (s *Sort) Close(context.Context) error {
	if s.state == nil {
		return nil
	}
	return s.state.Close()
}
