package transform

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/distribute"
	"github.com/jobrun/jobrun/internal/keyed"
	"github.com/jobrun/jobrun/internal/spill"
	"github.com/jobrun/jobrun/schema"
)

// Lookup adds the columns of a table's matching rows. It is also the operator of a [Join] whose other side ends.
//
// The table is kept as columns (lookup_table.go). Each executor finds the pairs of its own batch (join_probe.go)
// and makes rows of them (join_emit.go). Where the table is not complete in time or does not fit in memory, the
// batches wait for the end of the input (join_held.go), and the latter are paired on disk (join_spill.go).
type Lookup struct {
	With components.Link `yaml:"with" link:"table" required:"true" doc:"The table: rows that end, which are all read first. With as_of it may be a stream."`
	Pairing
	Match  string        `yaml:"match" default:"unique" enum:"unique,first,last,all" doc:"What to do if several rows of the table match: fail, use the first or the last, or give a row for each."`
	AsOf   *AsOf         `yaml:"as_of" doc:"Match the latest row of the other side that is not later than this time."`
	Reload time.Duration `yaml:"reload" min:"1ms" doc:"Read the table again at this interval. The old one serves until the new one is complete."`

	// link is With, or that of the join which this stands for.
	link  *components.Link
	match keyed.Match
	rules keyed.JoinRules
	// reads has the columns that are read of the input, and the others those that are read of the two ports.
	reads, used, unmatched *schema.Used
	// dropsUnmatched says that nothing reads that port.
	dropsUnmatched bool

	memory  *spill.Share
	run     *components.Run
	loading *lookupTable
	table   atomic.Pointer[lookupTable]
	waiting heldRows
	// labels is set under Spark.
	labels distribute.Labels
}

// Plan implements [components.Component].
func (l *Lookup) Plan(p *components.Plan) {
	l.With.Reload = l.Reload
	l.allowOnly(p, "a lookup", leftJoin, innerJoin, semiJoin, antiJoin)
	l.plan(p, &l.With)
}

func (l *Lookup) plan(p *components.Plan, link *components.Link) {
	l.link, l.memory = link, p.Job.Budget.Share()
	l.planPairs(p, link.Schema)
	l.match = keyed.Match(l.Match)
	if l.AsOf != nil {
		l.planAsOf(p)
	}
	if l.kind().filters() && (l.match == keyed.MatchAll || !p.Given("match")) {
		l.match = keyed.MatchFirst
	}
	l.rules.NullsMatch, l.rules.Reverse = l.NullSafe, l.match == keyed.MatchLast
	l.waiting.plan(p, l.Reload == 0)
}

// planAsOf puts the time of each side behind its keys.
func (l *Lookup) planAsOf(p *components.Plan) {
	if p.Given("match") {
		p.Fault("match", "as_of chooses among the rows of a key already; leave match out")
	}
	if l.AsOf.ForgetAfter > 0 {
		p.Fault("as_of.forget_after", "forget_after is for a stream; to limit the age of a table's rows, use `on`")
	}
	mine, theirs := &l.AsOf.Time, l.AsOf.withTime()
	quoteColumn(mine, p.Input)
	quoteColumn(theirs, l.link.Schema)
	switch {
	case !mine.Compile(p, p.Input) || !theirs.Compile(p, l.link.Schema):
	case !keyed.IsInstant(mine.Type()) || !keyed.IsInstant(theirs.Type()):
		mine.Fault(p, fmt.Errorf("as_of needs timestamps, dates, whole numbers or floats, but has %s and %s; cast them",
			schema.TypeName(mine.Type()), schema.TypeName(theirs.Type())))
	case !sameKind(mine.Type(), theirs.Type()):
		mine.Fault(p, fmt.Errorf("the time is %s, but the other side's is %s; cast one of them in time or with_time",
			schema.TypeName(mine.Type()), schema.TypeName(theirs.Type())))
	}
	l.mine, l.theirs = append(l.mine, mine), append(l.theirs, theirs)
	l.match, l.rules.Forward, l.rules.Strict = keyed.MatchFirst, l.AsOf.Direction == "forward", l.AsOf.Strict
}

// keysOf takes the values of mine or of theirs.
func (l *Lookup) keysOf(columns []arrow.Array, rows int) keyed.JoinKeys {
	keys := keyed.JoinKeys{Columns: columns[:len(l.Keys)], Rows: rows}
	if l.AsOf != nil {
		keys.Times = columns[len(l.Keys)]
	}
	return keys
}

// Prune implements [components.Pruner].
func (l *Lookup) Prune(used func(port string) *schema.Used) *schema.Used {
	l.used, l.unmatched = used(components.MainPort), used(unmatchedPort)
	l.values = usedOnly(l.values, l.added, l.used)
	l.link.Used = l.stored().uses()
	tested, _ := l.on.reads(keyed.Left)
	l.reads = l.mine.uses().Union(tested.uses(), l.unmatched)
	if !l.kind().filtersTable() {
		l.reads = l.reads.Union(l.used)
	}
	return l.reads
}

// stored gives the columns of the table: its keys and time, those that the condition tests, and the payload.
func (l *Lookup) stored() evaluators {
	tested, _ := l.on.reads(keyed.Right)
	return slices.Concat(l.theirs, tested, l.values, l.merged.keys)
}

// payload describes the columns that a row of the table brings to the output.
func (l *Lookup) payload() []arrow.Field {
	fields := append(usedOnly(l.added, l.added, l.used), pick(l.input.Fields(), l.merged.columns)...)
	if l.labelsTable() {
		fields = append(fields, schema.Column("", schema.Bytes))
	}
	return fields
}

// Open implements [components.Opener].
func (l *Lookup) Open(_ context.Context, run *components.Run) error {
	l.run, l.waiting.file.Dir = run, run.Dir
	return nil
}

// Close implements [components.Opener].
func (l *Lookup) Close(context.Context) error {
	return errors.Join(l.loading.close(), l.table.Load().close(), l.waiting.file.Close())
}

// Receive implements [components.Receiver].
func (l *Lookup) Receive(_ context.Context, batch components.Batch) error {
	columns, failed := l.stored().eval(batch.Record)
	if len(failed) > 0 {
		return fmt.Errorf("%s: %w", tablePlace(batch, failed[0].Row), failed[0].Err)
	}
	if l.labelsTable() {
		columns = append(columns, l.labels.Of(batch))
	}
	table := l.unfinished()
	table.hasNullKey = table.hasNullKey || len(l.Keys) > 0 && columns[0].NullN() > 0
	table.hasRows = table.hasRows || batch.Len() > 0
	if table.disk != nil {
		return table.disk.add(columns, batch.Len())
	}
	if row := table.add(columns, batch.Len()); row >= 0 {
		return l.errRepeated(tablePlace(batch, row), columns, row)
	}
	if !l.waiting.allowed {
		size, what := table.size(), "the table needs"
		if old := l.table.Load(); old != nil {
			size, what = size+old.size(), "the table and its reloaded copy need"
		}
		return checkMemory(size, l.memory, what, "add fewer `columns`")
	}
	if l.memory.Hold(table.peakSize()) && table.rows < maxTableRows {
		return nil
	}
	l.run.Log.Info("the table exceeds the job's memory, so the rows are paired on disk when the input has ended")
	defer l.memory.Hold(0)
	return table.moveTo(newDiskJoin(l))
}

func (l *Lookup) errRepeated(place string, keys []arrow.Array, row int) error {
	if len(l.Keys) == 0 {
		return fmt.Errorf("%s has more than one row; give the lookup keys, or set `match` to first, last or all", place)
	}
	return fmt.Errorf("%s repeats the key %s; mend the table, or set `match` to first, last or all",
		place, describeKey(textsOf(l.Keys), keys, row))
}

// unfinished returns the table that is being loaded.
func (l *Lookup) unfinished() *lookupTable {
	if l.loading == nil {
		l.loading = newLookupTable(l, l.payload())
		// Where the key alone picks a row, the others need not be kept, and a repeated one can be named with its place.
		if keyed.Match(l.Match) != keyed.MatchAll && l.on == nil && l.AsOf == nil {
			l.loading.single = keyed.NewIndex(l.match, l.NullSafe, l)
		}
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
	table := l.unfinished()
	if err := table.finish(); err != nil {
		return err
	}
	l.table.Store(table)
	l.loading = nil
	if l.waiting.allowed {
		l.memory.Hold(table.size())
	} else {
		l.memory.Pin(table.size()) // it was checked as it grew
	}
	return nil
}

// Apply implements [components.Transform]. The batch keeps its table, also if that is reloaded meanwhile.
func (l *Lookup) Apply(_ context.Context, batch components.Batch, out *components.Output) error {
	batch, keys := l.mine.evalOrReject(batch, out)
	table := l.table.Load()
	tested, _ := l.on.reads(keyed.Left)
	columns, _ := tested.eval(batch.Record)
	p := table.probe(l.keysOf(keys, batch.Len()), columns)
	p.copied = usedColumns(batch.Record, l.used)
	var emit components.Merge
	emit = func(out *components.Output) error {
		l.emit(batch, p.next(), table.gather, out)
		if !p.done() {
			out.Rest = &components.Rest{Batch: batch, Row: p.row, Emit: emit}
		}
		return nil
	}
	return emit(out)
}
