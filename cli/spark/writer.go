package spark

import (
	"bytes"
	"context"
	"encoding/binary"
	"slices"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/zeebo/xxh3"

	"github.com/jobrun/jobrun/cli/substitute"
	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/distribute"
	ipc "github.com/jobrun/jobrun/internal/codec/arrow"
	"github.com/jobrun/jobrun/internal/keyed"
	"github.com/jobrun/jobrun/schema"
)

// A writer sends a piece once it is this large, and all its pieces once they are together.
const pieceBytes, heldBytes = 1 << 20, 32 << 20

// writer is the sink in which a channel starts.
type writer struct {
	substitute.Base
	*channel
	// send takes a piece for one partition, which is 0 unless the channel is shuffled.
	send func(partition int, piece []byte) error
	// pack, if set, encodes the rows for the output that they go to.
	pack func(dst []byte, batch components.Batch, out *components.Output) []byte

	columns []int
	piece   *arrow.Schema

	positions positioner
	// previous is the position of the last row, which repeats rows before it had as well.
	previous []byte
	repeats  uint32
	open     []*openPiece // by partition
	buffer   []byte

	// combination has the rests of the open pieces' groups, and combined counts all rows that went into one.
	combination distribute.Combination
	combined    int64
}

type openPiece struct {
	rows      *schema.RecordBuilder
	lastPlace string
	groups    []int32 // of each row, in the combination
}

func newWriter(c *channel, start []byte, send func(int, []byte) error) *writer {
	w := &writer{channel: c, send: send, positions: positioner{slices.Clone(start)}, previous: slices.Clone(start), open: make([]*openPiece, 1)}
	_, w.columns, w.piece = c.carried()
	if c.shuffleTo != nil {
		w.open = make([]*openPiece, c.shuffleTo.tasks)
	}
	return w
}

// Stage leaves all to the commit: Spark runs a task on each core, and the pieces must not depend on timing.
func (w *writer) Stage(batch components.Batch, _ *components.Output) (components.Delivery, error) {
	return components.Delivery{Commit: func(_ context.Context, _ components.Conn, out *components.Output) error {
		if w.pack == nil {
			return w.add(batch)
		}
		w.buffer = appendLabel(w.buffer[:0], label{Channel: uint32(w.number), Rows: uint32(batch.Len()), Packed: true}, w.positions.of(batch, 0))
		w.buffer = w.pack(w.buffer, batch, out)
		return w.send(0, w.buffer)
	}}, nil
}

func (w *writer) add(batch components.Batch) error {
	if epoch(w.positions.of(batch, 0)) != epoch(w.previous) {
		if err := w.flush(0); err != nil {
			return err
		}
	}
	var groups []int32
	if w.combiner != nil {
		if w.combination == nil {
			w.combination = w.combiner.Combine()
		}
		rows, started, err := w.combination.Add(batch)
		w.combined += int64(batch.Len() - len(rows))
		if err != nil || len(rows) == 0 {
			return err
		}
		batch, groups = batch.Take(rows, w.used), started
	}
	partitions := w.partitions(batch.Record)
	for row, partition := range partitions {
		position := w.positions.of(batch, row)
		w.repeats++
		if !bytes.Equal(position, w.previous) {
			w.previous, w.repeats = append(w.previous[:0], position...), 0
		}
		if w.open[partition] == nil {
			w.open[partition] = &openPiece{rows: schema.NewRecordBuilder(w.piece, len(partitions)/len(w.open))}
		}
		piece := w.open[partition]
		w.append(piece, batch, row, position)
		if groups != nil {
			piece.groups = append(piece.groups, groups[row])
		}
	}
	held := 0
	for _, piece := range w.open {
		held += piece.size()
	}
	switch {
	case held > heldBytes, groups != nil && held+int(w.combination.Size()) > heldBytes:
		return w.flush(0)
	case groups != nil: // later rows may belong to any piece's groups
		return nil
	}
	return w.flush(pieceBytes)
}

func (w *writer) partitions(record arrow.Record) []uint32 {
	partitions := make([]uint32, record.NumRows())
	if len(w.open) > 1 {
		keys := keyed.EncodeKeys(w.shuffleBy.Eval(record), len(partitions), nil)
		defer keys.Release()
		for row := range partitions {
			partitions[row] = uint32(xxh3.Hash(keys.At(row)) % uint64(len(w.open)))
		}
	}
	return partitions
}

func (w *writer) append(piece *openPiece, batch components.Batch, row int, position []byte) {
	built, unit := piece.rows.Columns, batch.Unit(row)
	positions, places := built[positionColumn], built[placeColumn]
	positions.Data = append(positions.Data, position...)
	if w.shuffleTo != nil || w.combiner != nil {
		positions.Data = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint16(positions.Data, uint16(w.number)), w.repeats)
	}
	positions.EndText()
	place := batch.Origin.Place(unit)
	places.Data, piece.lastPlace = appendPlace(places.Data, place, piece.lastPlace), place
	places.EndText()
	var data []byte
	if w.keepsData {
		data = batch.Origin.Data(unit)
	}
	if data == nil {
		built[dataColumn].AppendNull()
	} else {
		built[dataColumn].AppendBytes(data)
	}
	for i, column := range w.columns {
		built[ownColumns+i].AppendFrom(batch.Record.Column(column), row)
	}
}

func (p *openPiece) size() int {
	if p == nil {
		return 0
	}
	return sizeOf(p.rows.Columns)
}

func sizeOf(columns []*schema.Builder) (size int) {
	for _, column := range columns {
		size += 8*column.Len() + len(column.Data) + sizeOf(column.Children)
	}
	return size
}

// flush sends the pieces that are larger than size.
func (w *writer) flush(size int) error {
	combination := w.combination
	w.combination = nil
	for partition, piece := range w.open {
		if piece.size() <= size {
			continue
		}
		w.open[partition] = nil
		rests := piece.rows.Columns[len(piece.rows.Columns)-1]
		for _, group := range piece.groups {
			if group >= 0 {
				rests.Data = combination.AppendRest(rests.Data, group)
			}
			rests.EndText()
		}
		record := piece.rows.Finish()
		first := schema.TextsOf(record.Column(positionColumn)).At(0)
		content := bytes.NewBuffer(appendLabel(w.buffer[:0], label{Channel: uint32(w.number), Rows: uint32(record.NumRows())}, first))
		stream := ipc.NewWriter(content, w.piece)
		if err := stream.Write(record); err != nil {
			return err
		}
		if err := stream.Close(); err != nil {
			return err
		}
		w.buffer = content.Bytes()
		if err := w.send(partition, w.buffer); err != nil {
			return err
		}
	}
	return nil
}

func (w *writer) Prepare(context.Context, *components.Output) error { return w.flush(0) }

// Publish has nothing to do: a task's pieces count once its folder has been committed.
func (*writer) Publish(context.Context) error { return nil }
