package bench

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/cli/substitute"
	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/schema"
)

// readSample has a file_input read rows with these columns, no more than a run needs.
func readSample(ctx context.Context, path string, columns *arrow.Schema, options Options, scratch string) (arrow.Record, error) {
	state := filepath.Join(scratch, "sample")
	defer os.RemoveAll(state)
	rows := &substitute.Capture{Limit: int(options.Rows)}
	job, err := executor.Load("sample", executor.Options{
		Types: options.Job.Types, Params: map[string]string{"file": path}, StateDir: state,
		Text:    []byte(`{params: {file: null}, components: {sample: {type: file_input, path: "${file}", schema: ` + schemaText(columns.Fields()) + `}}}`),
		Changes: executor.Changes{Attach: []executor.Attached{{Name: "rows", From: "sample", Sink: rows}}},
	})
	if err != nil {
		return nil, err
	}
	rows.Full = job.Stop
	if _, err := job.Run(ctx); err != nil && !errors.Is(err, executor.ErrInterrupted) {
		return nil, err
	}
	if record := rows.Record(); record.NumRows() > 0 {
		return record, nil
	}
	return nil, errors.New("the file has no rows")
}

// schemaText spells columns as a job file does.
func schemaText(fields []arrow.Field) string {
	text := []byte("{")
	for _, field := range fields {
		text = append(schema.AppendJSONString(text, []byte(field.Name)), ": "+typeText(field.Type)+", "...)
	}
	return string(text) + "}"
}

func typeText(t arrow.DataType) string {
	switch t := t.(type) {
	case *arrow.StructType:
		return schemaText(t.Fields())
	case *arrow.ListType:
		return "[" + typeText(t.Elem()) + "]"
	}
	return `"` + schema.TypeName(t) + `"`
}

// repeat gives the rows of a sample over and over.
func repeat(sample arrow.Record) func(rows int) arrow.Record {
	next := 0
	return func(rows int) arrow.Record {
		b := schema.NewRecordBuilder(sample.Schema(), rows)
		for range rows {
			for i, column := range sample.Columns() {
				b.Columns[i].AppendFrom(column, next)
			}
			next = (next + 1) % int(sample.NumRows())
		}
		return b.Finish()
	}
}
