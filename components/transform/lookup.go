package transform

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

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
	if row := l.loading.Add(keys, rows, keyed.AnyNull(keyColumns)); row >= 0 && len(l.Keys) == 0 {
		return fmt.Errorf("%s has more than one row; give the lookup keys, or set `match` to first, last or all", tablePlace(batch, row))
	} else if row >= 0 {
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

// Apply implements [components.Transform].
func (l *Lookup) Apply(_ context.Context, batch components.Batch, out *components.Output) error {
	batch, keyColumns := l.mine.evalOrReject(batch, out)
	keys := keyed.EncodeKeys(keyColumns, batch.Len(), nil)
	defer keys.Release()
	p := &probe{Lookup: l, index: l.table.Load(), batch: batch}
	p.matches = p.index.Find(keys, keyed.AnyNull(keyColumns))
	var unmatched []int32
	for row, match := range p.matches {
		if match == keyed.NoMatch {
			unmatched = append(unmatched, int32(row))
		}
	}
	emitRows(out, unmatchedPort, batch, unmatched, l.unmatched)
	return p.emit(out)
}

// probe is one batch on its way through a lookup. It keeps its table, also if that is reloaded meanwhile.
type probe struct {
	*Lookup
	index *keyed.Index
	batch components.Batch
	// matches has the next match of each row, and row is the first that is not done.
	matches []int32
	row     int
}

// emit gives the next part of the result.
func (p *probe) emit(out *components.Output) error {
	count := p.batch.Len()
	rows, found := make([]int32, 0, count-p.row), make([][]byte, 0, count-p.row)
	nulls, inner, copied := keyed.NullRow(len(p.values)), p.inner(), usedColumns(p.batch.Record, p.used)
	repeats := false
	for size := 0; p.row < count && size < components.MaxEmitBytes; {
		data, next := nulls, int32(keyed.NoMatch)
		match := p.matches[p.row]
		if match != keyed.NoMatch {
			data, next = p.index.Row(match)
		}
		if match != keyed.NoMatch || !inner {
			rows, found = append(rows, int32(p.row)), append(found, data)
			size += len(data) + 4*len(p.values)
		}
		if next == keyed.NoMatch {
			p.row++
			continue
		}
		const listed = 32 // what a further match takes in rows and found
		p.matches[p.row] = next
		size += listed + rowBytes(copied, p.row)
		repeats = true
	}
	if p.row < count {
		out.Rest = &components.Rest{Batch: p.batch, Row: p.row, Emit: p.emit}
	}
	if len(rows) == 0 {
		return nil
	}
	batch := p.batch
	if repeats || len(rows) < count {
		batch = batch.Take(rows, p.used)
	}
	columns := slices.Concat(batch.Record.Columns(), decodeUsed(p.added, p.used, found))
	out.Emit(batch.With(array.NewRecord(p.output, columns, int64(len(rows)))))
	return nil
}
