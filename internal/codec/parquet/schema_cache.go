package parquet

import (
	"bytes"
	"io"
	"sync/atomic"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/codec"
	arrowcodec "github.com/jobrun/jobrun/internal/codec/arrow"
	"github.com/jobrun/jobrun/schema"
)

// lastSchema spares parsing the footers of a folder's files, which mostly start with the same schema.
var lastSchema atomic.Pointer[knownSchema]

type knownSchema struct {
	footerStart []byte
	columns     *arrow.Schema
}

// ReadSchema returns the columns of a file, in a job's types.
func ReadSchema(r io.ReaderAt, size int64) (*arrow.Schema, error) {
	footer, err := footerBytes(r, size)
	if err != nil {
		return nil, err
	}
	if last := lastSchema.Load(); last != nil && bytes.HasPrefix(footer, last.footerStart) {
		return last.columns, nil
	}
	_, nodes, err := open(r, size, codec.Target{})
	if err != nil {
		return nil, err
	}
	columns, err := arrowcodec.Columns(schema.Of(fieldsOf(nodes)...))
	if start := hideUnknownTypes(footer); err == nil && start != nil {
		lastSchema.Store(&knownSchema{bytes.Clone(start), columns})
	}
	return columns, err
}
