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
	"github.com/jobrun/jobrun/internal/spill"
	"github.com/jobrun/jobrun/schema"
)

// Lookup adds the columns of a table's matching rows.
type Lookup struct {
	With components.Link `yaml:"with" link:"table" required:"true" doc:"The table: rows that end, which are all read first and held in memory."`
	Pairing
	Match  string        `yaml:"match" default:"unique" enum:"unique,first,last,all" doc:"What to do if the table repeats a key: fail, use its first or last row, or give a row for each."`
	Reload time.Duration `yaml:"reload" min:"1ms" doc:"Read the table again at this interval. The old one serves until the new one is complete."`

	memory          *spill.Share
	used, unmatched *schema.Used
	loading         *lookupTable
	table           atomic.Pointer[lookupTable]
}

// Plan implements [components.Component].
func (l *Lookup) Plan(p *components.Plan) {
	l.memory, l.With.Reload = p.Job.Budget.Share(), l.Reload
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
	table, keyColumns := l.unfinished(), columns[:len(l.theirs)]
	kept, row := table.Add(keyColumns, batch.Len())
	if row >= 0 && len(l.Keys) == 0 {
		return fmt.Errorf("%s has more than one row; give the lookup keys, or set `match` to first, last or all", tablePlace(batch, row))
	} else if row >= 0 {
		return fmt.Errorf("%s repeats the key %s; mend the table, or set `match` to first, last or all",
			tablePlace(batch, row), describeKey(textsOf(l.Keys), keyColumns, row))
	}
	if err := table.keep(columns[len(l.theirs):], kept); err != nil {
		return err
	}
	size, what := table.size(), "the table needs"
	if old := l.table.Load(); old != nil {
		size, what = size+old.size(), "the table and its reloaded copy need"
	}
	return checkMemory(size, l.memory, what, "add fewer `columns`")
}

// unfinished returns the table that is being loaded.
func (l *Lookup) unfinished() *lookupTable {
	if l.loading == nil {
		l.loading = newLookupTable(keyed.NewIndex(keyed.Match(l.Match), l), usedOnly(l.added, l.added, l.used))
	}
	return l.loading
}

func tablePlace(batch components.Batch, row int) string {
	if batch.Origin == nil {
		return "the table"
	}
	return "the table at " + batch.Origin.Place(batch.Unit(row))
}

// Received implements [components.Receiver].
func (l *Lookup) Received(context.Context) error {
	if err := l.unfinished().finish(); err != nil {
		return err
	}
	l.table.Store(l.loading)
	l.loading = nil
	return nil
}

// Apply implements [components.Transform].
func (l *Lookup) Apply(_ context.Context, batch components.Batch, out *components.Output) error {
	batch, keyColumns := l.mine.evalOrReject(batch, out)
	p := &probe{Lookup: l, table: l.table.Load(), batch: batch}
	p.matches = p.table.Find(keyColumns, batch.Len())
	var unmatched []int32
	for row, match := range p.matches {
		if match == keyed.NoMatch {
			unmatched = append(unmatched, int32(row))
		}
	}
	emitRows(out, unmatchedPort, batch, unmatched, l.unmatched)
	if keyed.Match(l.Match) == keyed.MatchAll || p.table.widest*batch.Len() > components.MaxEmitBytes {
		return p.emit(out)
	}
	// Each row has one match at most, and they all fit.
	if !l.inner() || unmatched == nil {
		for _, row := range unmatched {
			p.matches[row] = p.table.nullRow()
		}
		p.gather(batch, p.matches, out)
		return nil
	}
	var rows []int32
	for row, match := range p.matches {
		if match != keyed.NoMatch {
			p.matches[len(rows)] = match
			rows = append(rows, int32(row))
		}
	}
	p.gather(batch.Take(rows, l.used), p.matches[:len(rows)], out)
	return nil
}

// probe is one batch on its way through a lookup. It keeps its table, also if that is reloaded meanwhile.
type probe struct {
	*Lookup
	table *lookupTable
	batch components.Batch
	// matches has the next match of each row, and row is the first that is not done.
	matches []int32
	row     int
}

// emit gives the next part of the result.
func (p *probe) emit(out *components.Output) error {
	count := p.batch.Len()
	rows, found := make([]int32, 0, count-p.row), make([]int32, 0, count-p.row)
	inner, copied := p.inner(), usedColumns(p.batch.Record, p.used)
	repeats := false
	for size := 0; p.row < count && size < components.MaxEmitBytes; {
		match := p.matches[p.row]
		if match != keyed.NoMatch {
			rows, found = append(rows, int32(p.row)), append(found, match)
			size += p.table.rowBytes(match)
		} else if !inner {
			rows, found = append(rows, int32(p.row)), append(found, p.table.nullRow())
		}
		next := p.table.Next(match)
		if next == keyed.NoMatch {
			p.row++
			continue
		}
		const listed = 32 // what a further match takes on its way
		p.matches[p.row] = next
		size += listed + rowBytes(copied, p.row)
		repeats = true
	}
	if p.row < count {
		out.Rest = &components.Rest{Batch: p.batch, Row: p.row, Emit: p.emit}
	}
	batch := p.batch
	if repeats || len(rows) < count {
		batch = batch.Take(rows, p.used)
	}
	p.gather(batch, found, out)
	return nil
}

// gather emits a batch with one row of the table added to each of its own.
func (p *probe) gather(batch components.Batch, found []int32, out *components.Output) {
	if len(found) == 0 {
		return
	}
	columns, held := slices.Clip(batch.Record.Columns()), p.table.columns
	for _, field := range p.added {
		if p.used.Has(field.Name) {
			columns, held = append(columns, held[0].take(found)), held[1:]
		} else {
			columns = append(columns, schema.Nulls(field.Type, len(found)))
		}
	}
	out.Emit(batch.With(array.NewRecord(p.output, columns, int64(len(found)))))
}
