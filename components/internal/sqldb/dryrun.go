package sqldb

import (
	"bytes"
	"context"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/dryrun"
	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/codec/json"
	"github.com/jobrun/jobrun/schema"
)

// No text of a server holds either of these bytes.
const (
	valueEnd  = "\x00"
	nullValue = "\xff"
)

// resultEncoder spells rows as the values of a query's result.
type resultEncoder struct{}

func (resultEncoder) Encode(record arrow.Record, out *codec.Messages) []schema.RowError {
	return codec.EncodeRows(int(record.NumRows()), out, func(dst []byte, row int) ([]byte, error) {
		for _, column := range record.Columns() {
			if column.IsNull(row) {
				dst = append(dst, nullValue...)
			} else {
				dst = schema.AppendText(dst, column, row)
			}
			dst = append(dst, valueEnd...)
		}
		return dst, nil
	})
}

// Simulate implements [dryrun.Simulator].
func (in *Input) Simulate(*components.Plan) (dryrun.Simulation, bool) {
	var encoder components.Encoder = resultEncoder{}
	var err error
	if in.decoder.asObjects {
		encoder, err = json.NewEncoder(in.Schema, json.Options{})
	}
	return dryrun.Simulation{Columns: in.Schema, Encoder: encoder, Chunk: in.simulatedChunk}, err == nil
}

func (in *Input) simulatedChunk(first int64, bodies [][]byte) components.Chunk {
	r := &rows{decoder: in.decoder, width: in.decoder.width(), source: in.name, before: first - 1}
	values := make([][]byte, r.width)
	var err error
	for _, body := range bodies {
		for i := range values {
			values[i], body, _ = bytes.Cut(body, []byte(valueEnd))
			if string(values[i]) == nullValue {
				values[i] = nil
			}
		}
		err = r.add(values)
		if err != nil {
			break
		}
	}
	return components.Chunk{Decode: func(out *components.Output) error {
		if err == nil {
			in.metadata.Emit(out, in.decoder.decode(r), r, r.number)
		}
		return err
	}}
}

// OpenDry implements [dryrun.Sink], for a table such as create_table makes.
func (o *Output) OpenDry(_ context.Context, run *components.Run) (dryrun.Mode, error) {
	o.run = run
	return dryrun.Mode{}, o.target.Rehearse()
}
