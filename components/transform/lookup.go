package transform

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/keyed"
	"github.com/jobrun/jobrun/schema"
)

// Lookup adds the columns of a table's matching rows.
type Lookup struct {
	With components.Link `yaml:"with" link:"table" required:"true" doc:"The table: rows that end, which are all read first and held in memory."`
	Pairing
	Match  string        `yaml:"match" default:"unique" enum:"unique,first,last,all" doc:"What to do if the table repeats a key: fail, use its first or last row, or give a row for each."`
	Reload time.Duration `yaml:"reload" min:"1ms" doc:"Read the table again at this interval. The old one serves until the new one is complete."`

	memory          int64
	used, unmatched *schema.Used
	loading         *keyed.Index
	table           atomic.Pointer[keyed.Index]
}

// Plan implements [components.Component].
func (l *Lookup) Plan(p *components.Plan) {
	l.memory, l.With.Reload = p.Job.Memory, l.Reload
	l.loading = keyed.NewIndex(keyed.Match(l.Match))
	l.planPairs(p, l.With.Schema)
}

// Prune implements [components.Pruner].
func (l *Lookup) Prune(used func(port string) *schema.Used) *schema.Used {
	l.used, l.unmatched = used(components.MainPort), used(unmatchedPort)
	l.values = usedOnly(l.values, l.added, l.used)
	l.With.Used = l.theirs.uses().Union(l.values.uses())
	return l.mine.uses().Union(l.used, l.unmatched)
}

// Receive implements [components.Receiver].
func (l *Lookup) Receive(_ context.Context, batch components.Batch) error {
	columns, failed := slices.Concat(l.theirs, l.values).eval(batch.Record)
	if len(failed) > 0 {
		return fmt.Errorf("%s: %w", tablePlace(batch, failed[0].Row), failed[0].Err)
	}
	keyColumns := columns[:len(l.theirs)]
	keys, rows := keyed.EncodeKeys(keyColumns, batch.Len(), nil), keyed.EncodeRows(columns[len(l.theirs):], batch.Len())
	defer keys.Release()
	defer rows.Release()
	if row := l.loading.Add(keys, rows, keyed.AnyNull(keyColumns)); row >= 0 {
		return fmt.Errorf("%s repeats the key %s; mend the table, or set `match` to first, last or all",
			tablePlace(batch, row), describeKey(textsOf(l.Keys), keyColumns, row))
	}
	size, what := l.loading.Size(), "the table needs"
	if old := l.table.Load(); old != nil {
		size, what = size+old.Size(), "the table and its reloaded copy need"
	}
	return checkMemory(size, l.memory, what, "add fewer `columns`")
}

func tablePlace(batch components.Batch, row int) string {
	if batch.Origin == nil {
		return "the table"
	}
	return "the table at " + batch.Origin.Place(batch.Unit(row))
}

// Received implements [components.Receiver].
func (l *Lookup) Received(context.Context) error {
	l.table.Store(l.loading)
	l.loading = keyed.NewIndex(keyed.Match(l.Match))
	return nil
}

// matches are the results of looking up one batch.
type matches struct {
	rows      []int32 // of the batch, one for each row of output
	found     [][]byte
	unmatched []int32
	repeats   bool
	size      int // in bytes, without the batch's own columns
}

// Apply implements [components.Transform].
func (l *Lookup) Apply(_ context.Context, batch components.Batch, out *components.Output) error {
	batch, keys := l.mine.evalOrReject(batch, out)
	m := l.probe(keys, batch.Len())
	if m.repeats {
		m.size += repeatedBytes(batch.Record, m.rows, l.used)
	}
	if m.size > matchLimit(l.memory) {
		return errTooManyMatches(l.memory)
	}
	emitRows(out, unmatchedPort, batch, m.unmatched, l.unmatched)
	if len(m.rows) == 0 {
		return nil
	}
	if m.repeats || len(m.rows) < batch.Len() {
		batch = batch.Take(m.rows, l.used)
	}
	columns := slices.Concat(batch.Record.Columns(), decodeUsed(l.added, l.used, m.found))
	out.Emit(batch.With(array.NewRecord(l.output, columns, int64(len(m.rows)))))
	return nil
}

func (l *Lookup) probe(keyColumns []arrow.Array, count int) *matches {
	const perMatch = 32 // what each takes in the lists of matches
	keys := keyed.EncodeKeys(keyColumns, count, nil)
	defer keys.Release()
	m := &matches{rows: make([]int32, 0, count), found: make([][]byte, 0, count)}
	nulls, limit, inner, previous := keyed.NullRow(len(l.values)), matchLimit(l.memory), l.inner(), int32(-1)
	l.table.Load().Probe(keys, keyed.AnyNull(keyColumns), func(row int32, match []byte, ok bool) bool {
		if !ok {
			m.unmatched, match = append(m.unmatched, row), nulls
		}
		if ok || !inner {
			m.rows, m.found, m.size = append(m.rows, row), append(m.found, match), m.size+len(match)+perMatch
			m.repeats, previous = m.repeats || row == previous, row
		}
		return m.size <= limit
	})
	return m
}

// repeatedBytes returns about the size of copies of the given rows, in which repeats stand together.
func repeatedBytes(record arrow.Record, rows []int32, used *schema.Used) (total int) {
	columns, size := usedOnly(record.Columns(), record.Schema().Fields(), used), 0
	for i, row := range rows {
		if i == 0 || row != rows[i-1] {
			size = 0
			for _, column := range columns {
				size += spanBytes(column, int(row), int(row)+1)
			}
		}
		total += size
	}
	return total
}
