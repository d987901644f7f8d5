package transform

import (
	"context"
	"errors"
	"math"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/schema"
)

// Serialize turns columns into text or bytes in one column.
type Serialize struct {
	Column  string            `yaml:"column" required:"true" doc:"The column to make. It is a string, or bytes for avro, protobuf, arrow and raw, and with a registry."`
	Format  components.Format `yaml:"format" doc:"The format to write."`
	Columns []string          `yaml:"columns" doc:"The columns to serialize. By default, all."`
	Keep    []string          `yaml:"keep" doc:"The input columns to pass on, before the new one. By default, those that are not serialized."`

	columns       []int
	kept          kept
	input, output *arrow.Schema
	encoder       components.Encoder
}

// Plan implements [components.Component].
func (t *Serialize) Plan(p *components.Plan) {
	if len(t.Columns) == 0 {
		t.Columns = schema.Names(p.Input.Fields())
	}
	t.columns = findColumns(p, "columns", t.Columns)
	t.kept = planKept(p, t.Keep, t.columns)
	result := schema.String
	if t.Format.Binary() {
		result = schema.Bytes
	}
	t.output = t.kept.output(p, "column", schema.Column(t.Column, result))

	all := p.Input
	t.input = schema.Of(pickAll(all.Fields(), t.columns)...)
	p.Input = t.input
	t.encoder = t.Format.PlanEncoder(p)
	p.Input = all
}

// Apply implements [components.Transform].
func (t *Serialize) Apply(_ context.Context, batch components.Batch, out *components.Output) error {
	chosen := pickAll(batch.Record.Columns(), t.columns)
	record := array.NewRecord(t.input, chosen, int64(batch.Len()))
	defer record.Release()
	// The limit makes Arrow, which would put the batch in one message, give each row its own.
	messages := components.Messages{Limit: 1}
	out.Reject(batch, t.encoder.Encode(record, &messages)...)
	if len(messages.Data) > math.MaxInt32 {
		return errors.New("one batch serializes to more than the limit of 2 GiB")
	}
	if len(messages.Rows) == 0 {
		return nil
	}
	texts := schema.Texts{Offsets: make([]int32, 1, len(messages.Ends)+1), Data: messages.Data}
	for _, end := range messages.Ends {
		texts.Offsets = append(texts.Offsets, int32(end))
	}
	rows := messages.Rows
	if len(rows) == batch.Len() {
		rows = nil
	}
	t.kept.emit(out, batch, rows, t.output, schema.WrapTexts(t.output.Field(len(t.kept)).Type, texts, nil))
	return nil
}
