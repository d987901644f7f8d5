package transform

import (
	"context"
	"encoding/binary"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/keyed"
	"github.com/jobrun/jobrun/internal/spill"
)

// diskJoin pairs rows with a table that does not fit in memory. It is a hash join in partitions
// that keeps the order of the rows, since only their keys are partitioned:
//
//  1. The table is divided by key, while the batches wait on disk as they are.
//  2. Of each waiting row, the key, the place and what the condition tests are divided likewise.
//  3. Each partition is joined in memory (join_partition.go), which gives a series of results in the order of the places.
//  4. Each batch is read again, and emitted with the next results of each row's partition (join_merge.go).
//
// An entry of either side has the key, and a row that starts with a number of eight bytes. That is the row's number
// in the table, or its place: that of its batch, and its own in that. The time, the tested columns and any payload follow.
type diskJoin struct {
	*Lookup
	table *spill.Partitions
	rows  uint64 // of the table so far
}

const numberBytes = 8

// A result has a place for its key, and a row that starts with one of these.
const (
	resultMatch   byte = iota // the payload follows
	resultFailure             // the reason follows
)

func newDiskJoin(l *Lookup) *diskJoin {
	return &diskJoin{Lookup: l, table: spill.NewPartitions(l.run.Dir)}
}

// add takes columns as [Lookup.stored] gives them.
func (d *diskJoin) add(columns []arrow.Array, rows int) error {
	var skipped []bool
	if !d.kind().givesTableRows() {
		skipped = d.rules.Keyless(d.keysOf(columns, rows))
	}
	d.divide(d.table, columns, rows, d.rows, skipped)
	d.rows += uint64(rows)
	return d.table.Err()
}

// divide returns the partition of each row.
func (d *diskJoin) divide(into *spill.Partitions, columns []arrow.Array, rows int, first uint64, skipped []bool) []byte {
	keys, values := keyed.EncodeKeys(columns[:len(d.Keys)], rows, nil), keyed.EncodeRows(columns[len(d.Keys):], rows)
	defer keys.Release()
	defer values.Release()
	var number [numberBytes]byte
	parts := make([]byte, rows)
	for row := range rows {
		if skipped != nil && skipped[row] {
			continue // no partition has results for it, so any will do
		}
		binary.BigEndian.PutUint64(number[:], first+uint64(row))
		part := into.Of(keys.At(row))
		into.Parts[part].Add(keys.At(row), number[:], values.At(row))
		parts[row] = byte(part)
	}
	return parts
}

// join does steps 2 to 4.
func (d *diskJoin) join(ctx context.Context, batches []heldBatch, submit func(components.Merge), await func()) error {
	probes, file := spill.NewPartitions(d.run.Dir), &spill.File{Dir: d.run.Dir}
	defer probes.Close()
	defer file.Close()
	defer await() // the work reads those files
	if err := d.divideBatches(ctx, batches, probes); err != nil {
		return err
	}
	var joined [spill.Fanout]partitionResults
	var next atomic.Int32
	workers, room := d.workers()
	d.memory.Hold(int64(workers) * room)
	for range workers {
		submit(func(*components.Output) (err error) {
			worker := partitionJoin{diskJoin: d, room: room}
			for part := int(next.Add(1)) - 1; part < len(joined) && err == nil; part = int(next.Add(1)) - 1 {
				joined[part], err = worker.join(ctx, d.table, probes, part, math.MaxInt64, file)
			}
			return err
		})
	}
	await()
	d.memory.Hold(0)
	if err := probes.Close(); err != nil || ctx.Err() != nil {
		return err
	}
	results := newResultReader(d.match, &joined)
	for number := 0; number < len(batches) && ctx.Err() == nil; number++ {
		if err := d.emitBatch(ctx, batches[number], uint32(number), results, submit); err != nil {
			return err
		}
	}
	return d.emitOwnRows(ctx, spill.Merge(gatherResults(joined[:]).own), submit)
}

// workers returns how many partitions are joined at once, and the memory of each.
func (d *diskJoin) workers() (count int, room int64) {
	const least = 256 << 10 // below it, the buffers of the partitions would take more than the rows
	largest := int64(least)
	for part := range d.table.Parts {
		largest = max(largest, loadedBytes(d.table.Parts[part].Bytes, d.table.Parts[part].Entries))
	}
	room = max(d.memory.Room(), least)
	count = int(min(max(room/largest, 1), int64(d.run.Executors)))
	return count, min(room/int64(count), largest)
}

func (d *diskJoin) divideBatches(ctx context.Context, batches []heldBatch, into *spill.Partitions) error {
	tested, _ := d.on.reads(keyed.Left)
	for number := 0; number < len(batches) && ctx.Err() == nil && into.Err() == nil; number++ {
		loaded, err := d.load(batches[number])
		if err != nil {
			return err
		}
		batch := d.restore(batches[number], loaded, 0)
		columns, failed := slices.Concat(d.mine, tested).eval(batch.Record)
		skipped := d.rules.Keyless(d.keysOf(columns, batch.Len()))
		if failed != nil && skipped == nil {
			skipped = make([]bool, batch.Len())
		}
		for _, failure := range failed {
			skipped[failure.Row] = true
		}
		batches[number].failed = failed != nil
		batches[number].parts, err = d.waiting.file.Write(d.divide(into, columns, batch.Len(), uint64(number)<<32, skipped))
		if err != nil {
			return err
		}
	}
	return into.Seal()
}

// emitBatch submits a task for each part of a batch's results.
func (d *diskJoin) emitBatch(
	ctx context.Context, held heldBatch, number uint32, results *resultReader, submit func(components.Merge),
) error {
	load := sync.OnceValues(func() (arrow.Record, error) { return d.load(held) })
	repeated := func(row int) int {
		loaded, err := load() // a task reports its failure
		if err != nil {
			return 0
		}
		return rowBytes(loaded.Columns(), row)
	}
	fields := d.payload()
	parts, err := d.waiting.file.Read(held.parts)
	if err != nil {
		return err
	}
	results.begin(number, parts)
	for part := 0; results.row < held.rows && ctx.Err() == nil; part++ {
		m, payloads := results.next(repeated)
		if results.err != nil {
			return results.err
		}
		submit(func(out *components.Output) error {
			loaded, err := load()
			if err != nil {
				return err
			}
			batch := d.restore(held, loaded, part)
			if held.failed {
				m.failed = d.withFailedKeys(batch, m)
			}
			d.emit(batch, m, func(found []int32) []arrow.Array { return decodePayloads(fields, payloads, found) }, out)
			return nil
		})
	}
	return nil
}

// withFailedKeys adds to a part's failures those of the keys, which have no results.
func (d *diskJoin) withFailedKeys(batch components.Batch, m matches) []failedPair {
	_, failed := d.mine.eval(batch.Record)
	for _, failure := range failed {
		if m.from <= failure.Row && failure.Row < m.to {
			m.failed = append(m.failed, failedPair{RowError: failure})
		}
	}
	return m.failed
}

func decodePayloads(fields []arrow.Field, payloads [][]byte, found []int32) []arrow.Array {
	rows, nulls := make([][]byte, len(found)), keyed.NullRow(len(fields))
	for i, at := range found {
		rows[i] = nulls
		if at != keyed.NoMatch {
			rows[i] = payloads[at]
		}
	}
	return keyed.Decode(fields, rows)
}

func (d *diskJoin) emitOwnRows(ctx context.Context, from *spill.Merger, submit func(components.Merge)) error {
	fields := d.payload()
	var given int64
	for from.More() && ctx.Err() == nil {
		var rows [][]byte
		for size := 0; from.More() && len(rows) < ownBatchRows && size < components.MaxEmitBytes; {
			_, row := from.Next()
			rows, size = append(rows, row), size+len(row)
		}
		before := given
		given += int64(len(rows))
		submit(func(out *components.Output) error {
			out.Emit(d.ownBatch(keyed.Decode(fields, rows), len(rows), before))
			return nil
		})
	}
	return from.Err
}
