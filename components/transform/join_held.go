package transform

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/components"
	ipc "github.com/jobrun/jobrun/internal/codec/arrow"
	"github.com/jobrun/jobrun/internal/spill"
	"github.com/jobrun/jobrun/schema"
)

// heldRows are the batches that wait for the end of a lookup's input, in memory or on disk.
type heldRows struct {
	// allowed says that the input ends, and that nothing depends on when its rows go on.
	allowed bool
	// wholeRows says that a reject of the lookup itself is kept, and so must have all its columns.
	wholeRows bool
	budget    *spill.Budget
	// memory is set if the rows may come before the table is complete.
	// Otherwise they wait only for a table on disk, and go there too.
	memory *spill.Share
	file   spill.File

	mu      sync.Mutex // guards the rest until the input has ended
	batches []heldBatch
	bytes   int64 // in memory
}

type heldBatch struct {
	task   int64
	source string
	rows   int
	// record has the input's columns that are listed in kept, and then any labels. If it is nil, it lies at extent.
	record arrow.Record
	kept   []int
	extent spill.Extent
	// before counts the rows of the earlier batches.
	before int64
	// A diskJoin notes where the partition of each row is listed, and whether some keys cannot be computed.
	parts  spill.Extent
	failed bool
}

func (h *heldRows) plan(p *components.Plan, allowed bool) {
	h.allowed, h.budget = allowed && !p.Upstream.Stream, p.Job.Budget
}

// CrossCheck implements [components.CrossChecker]. The steps behind windows that go on from run to run are
// stored before the open windows are flushed, and must have had the closed ones by then.
func (l *Lookup) CrossCheck(p *components.Plan, _ []*components.Plan) {
	for earlier := range p.Ancestors() {
		if aggregate, ok := earlier.Component.(*Aggregate); ok && aggregate.provisional && aggregate.Window != nil {
			l.waiting.allowed = false
		}
	}
	if l.kind().givesTableRows() && (p.Upstream.Stream || p.Upstream.Consumes) {
		p.Fault("how", "%s needs to have seen every row of from, but that is a stream or gives each run only new rows; "+
			"use left, inner, semi or anti", l.How)
	}
}

// CanHold reports whether the executor may call Hold and Release.
func (l *Lookup) CanHold() bool { return l.waiting.allowed }

// PlanHolding is told whether rows may come before the table is complete, and which ports are read.
func (l *Lookup) PlanHolding(early bool, isRead func(port string) bool) {
	l.waiting.wholeRows, l.dropsUnmatched = isRead(components.RejectPort), !isRead(unmatchedPort)
	if early {
		l.waiting.memory = l.waiting.budget.Share()
	}
}

// Hold takes a batch that Apply cannot serve.
func (l *Lookup) Hold(task int64, batch components.Batch) (held bool, err error) {
	h := &l.waiting
	if h.memory == nil && l.table.Load().disk == nil {
		return false, nil
	}
	b := heldBatch{task: task, source: batch.Source, rows: batch.Len()}
	var fields []arrow.Field
	var columns []arrow.Array
	size := 0
	for i, column := range batch.Record.Columns() {
		if column.NullN() < b.rows && (h.wholeRows || l.reads.Has(l.input.Field(i).Name)) {
			b.kept, fields = append(b.kept, i), append(fields, schema.Column(strconv.Itoa(i), column.DataType()))
			columns, size = append(columns, column), size+spanBytes(column, 0, b.rows)
		}
	}
	if l.labels != nil {
		labels := l.labels.Of(batch)
		fields, columns = append(fields, schema.Column("labels", schema.Bytes)), append(columns, labels)
		size += spanBytes(labels, 0, b.rows)
	}
	inMemory := len(columns) == 0 || h.reserve(int64(size))
	for i := 0; inMemory && i < len(columns); i++ {
		columns[i] = ownCopy(columns[i])
	}
	b.record = array.NewRecord(schema.Of(fields...), columns, int64(b.rows))
	if !inMemory {
		err = b.moveTo(&h.file)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.batches = append(h.batches, b)
	return true, err
}

// reserve takes at most half of the room, since waiting rows are much cheaper to spill than a table is.
func (h *heldRows) reserve(size int64) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.memory == nil || h.bytes+size > h.memory.Room()/2 {
		return false
	}
	h.bytes += size
	h.memory.Hold(h.bytes)
	return true
}

var spoolBuffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func (b *heldBatch) moveTo(file *spill.File) (err error) {
	buffer := spoolBuffers.Get().(*bytes.Buffer)
	defer spoolBuffers.Put(buffer)
	defer b.record.Release()
	buffer.Reset()
	stream := ipc.NewWriter(buffer, b.record.Schema())
	if err := errors.Join(stream.Write(schema.PlainRecord(b.record)), stream.Close()); err != nil {
		return err
	}
	b.record = nil
	b.extent, err = file.Write(buffer.Bytes())
	return err
}

// load returns the record of a held batch. It is left to the garbage collector, since origins read it.
func (l *Lookup) load(b heldBatch) (arrow.Record, error) {
	if b.record != nil {
		return b.record, nil
	}
	block, err := l.waiting.file.Read(b.extent)
	if err != nil {
		return nil, err
	}
	stream, err := ipc.NewReader(bytes.NewBuffer(block))
	if err != nil {
		return nil, err
	}
	return stream.Read()
}

// restore makes a batch of what load has given, for one part of its matches.
func (l *Lookup) restore(b heldBatch, loaded arrow.Record, part int) components.Batch {
	columns := nullColumns(l.input.Fields(), b.rows)
	for i, column := range b.kept {
		columns[column] = loaded.Column(i)
	}
	batch := newBatch(l.input, columns, b.rows)
	batch.Source, batch.Origin = b.source, &heldOrigin{join: l.name, before: b.before, record: batch.Record, part: part}
	if l.labels != nil {
		batch.Origin = l.labels.Origin(batch.Origin, loaded.Column(len(b.kept)), false)
	}
	return batch
}

// heldOrigin stands in for that of rows which have waited, since an origin is valid only while its rows are in flight.
type heldOrigin struct {
	join   string
	before int64
	record arrow.Record
	// part tells apart the tasks in which the matches of one row come.
	part int
}

// ownRows is the part that has the rows of the table alone.
const ownRows = -1

func (o *heldOrigin) Place(unit int) string {
	if o.part == ownRows {
		return "the output of " + o.join
	}
	return fmt.Sprintf("row %d into %s", o.before+int64(unit)+1, o.join)
}

func (*heldOrigin) Data(int) []byte { return nil }

// AppendID adds a checksum, so that a run which gets other rows after a crash is not taken for a repeat.
func (o *heldOrigin) AppendID(dst []byte, unit int) []byte {
	dst = append(strconv.AppendInt(dst, o.before+int64(unit), 36), '.')
	dst = append(strconv.AppendInt(dst, int64(o.part), 36), '-')
	return schema.AppendChecksum(dst, o.record, unit)
}

// Release gives the rows that have waited, and then those of the table alone. Submit has work done on the
// executors, whose output goes on in that order, and await waits until all earlier work and batches are through.
func (l *Lookup) Release(ctx context.Context, submit func(components.Merge), await func(), last bool) error {
	await()
	if ctx.Err() != nil {
		return nil
	}
	h, table := &l.waiting, l.table.Load()
	batches := h.inOrder()
	var err error
	if table.disk != nil {
		err = table.disk.join(ctx, batches, submit, await)
	} else {
		l.releaseInMemory(ctx, batches, submit, await)
	}
	if h.memory != nil {
		h.memory.Hold(0)
	}
	if last {
		l.table.Store(nil)
		l.memory.Hold(0)
		err = errors.Join(err, table.close())
	}
	return errors.Join(err, h.file.Close())
}

// inOrder hands over the batches. Those of one task have come in their order.
func (h *heldRows) inOrder() []heldBatch {
	batches := h.batches
	h.batches, h.bytes = nil, 0
	slices.SortStableFunc(batches, func(a, b heldBatch) int { return cmp.Compare(a.task, b.task) })
	for i := 1; i < len(batches); i++ {
		batches[i].before = batches[i-1].before + int64(batches[i-1].rows)
	}
	return batches
}

// ownBatchRows bounds a batch of rows of the table alone.
const ownBatchRows = 8192

func (l *Lookup) releaseInMemory(ctx context.Context, batches []heldBatch, submit func(components.Merge), await func()) {
	for i, held := range batches {
		batches[i].record = nil
		submit(func(out *components.Output) error {
			loaded, err := l.load(held)
			if err != nil {
				return err
			}
			return l.Apply(ctx, l.restore(held, loaded, 0), out)
		})
	}
	await()
	table := l.table.Load()
	var rows []int32
	var given int64
	meter := pairMeter{table: table, room: components.MaxEmitBytes, widest: table.widest}
	send := func() {
		chosen, before := rows, given
		rows, given, meter.room = nil, given+int64(len(chosen)), components.MaxEmitBytes
		submit(func(out *components.Output) error {
			out.Emit(l.ownBatch(table.gather(chosen), len(chosen), before))
			return nil
		})
	}
	for row := range table.ownRows {
		rows = append(rows, row)
		meter.count(0, row)
		if len(rows) == ownBatchRows || meter.room <= 0 {
			send()
		}
	}
	if len(rows) > 0 {
		send()
	}
	await()
	clear(table.matched)
}
