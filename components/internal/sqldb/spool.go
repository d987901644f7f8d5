package sqldb

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
	"os"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/codec"
	ipc "github.com/jobrun/jobrun/internal/codec/arrow"
	"github.com/jobrun/jobrun/internal/spill"
	"github.com/jobrun/jobrun/schema"
)

// spool holds a run's rows, encoded and in order, until the input has ended. Its file has
// no name, so a killed run leaves nothing behind, here or in the database.
type spool struct {
	file    *os.File
	buffer  *bufio.Writer
	batches *ipc.Writer // nil once it is complete
}

// spoolSchema keeps each row with what a reject needs to say about it.
var spoolSchema = schema.Of(schema.Column("row", schema.Bytes), schema.Column("place", schema.Bytes), schema.Column("data", schema.Bytes))

func newSpool(run *components.Run) (*spool, error) {
	dir, err := run.Dir()
	if err != nil {
		return nil, err
	}
	file, err := spill.Create(dir)
	if err != nil {
		return nil, err
	}
	buffer := bufio.NewWriter(file)
	return &spool{file, buffer, ipc.NewWriter(buffer, spoolSchema)}, nil
}

// spoolRecord leaves the data empty unless rejects are kept.
func spoolRecord(batch components.Batch, encoded *codec.Messages, withData bool) arrow.Record {
	count := len(encoded.Rows)
	spooled := schema.NewRecordBuilder(spoolSchema, count)
	rows, places, data := spooled.Columns[0], spooled.Columns[1], spooled.Columns[2]
	rows.Data, places.Data = encoded.Data, make([]byte, 0, 32*count)
	if withData {
		data.Data = make([]byte, 0, len(encoded.Data))
	}
	whole := array.RecordToStructArray(batch.Record)
	defer whole.Release()
	for i, row := range encoded.Rows {
		rows.Offsets = append(rows.Offsets, int32(encoded.Ends[i]))
		places.AppendString(batch.Origin.Place(batch.Unit(int(row))))
		if withData {
			input := ownInput(batch, encoded.Rows, i)
			data.Data = append(data.Data, input...)
			if input == nil {
				data.Data = schema.AppendJSON(data.Data, whole, int(row))
			}
		}
		data.EndText()
	}
	return spooled.Finish()
}

// ownInput returns the input behind one of the rows, or nil if others share it, since it would be kept once for each.
func ownInput(batch components.Batch, rows []int32, i int) []byte {
	unit := batch.Unit(int(rows[i]))
	if i > 0 && batch.Unit(int(rows[i-1])) == unit || i < len(rows)-1 && batch.Unit(int(rows[i+1])) == unit {
		return nil
	}
	return batch.Origin.Data(unit)
}

func (s *spool) add(record arrow.Record) error {
	if err := s.batches.Write(record); err != nil {
		return fmt.Errorf("keeping the rows in the state folder until the input ends: %w", err)
	}
	return nil
}

// each reads the batches from the start, one ahead of visit so that the server does not wait for the disk.
func (s *spool) each(visit func(spooled arrow.Record) error) error {
	if s.batches != nil {
		if err := errors.Join(s.batches.Close(), s.buffer.Flush()); err != nil {
			return err
		}
		s.batches = nil
	}
	reader, err := ipc.NewReader(bufio.NewReader(io.NewSectionReader(s.file, 0, math.MaxInt64)))
	if err != nil {
		return err
	}
	defer reader.Release()
	record, err := reader.Read()
	for err == nil {
		current, visited := record, make(chan error)
		current.Retain()
		go func() {
			defer current.Release()
			visited <- visit(current)
		}()
		record, err = reader.Read()
		if err := <-visited; err != nil {
			return err
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
