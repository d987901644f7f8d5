package components

import (
	"github.com/apache/arrow/go/v15/arrow"

	ipc "github.com/jobrun/jobrun/internal/codec/arrow"
	"github.com/jobrun/jobrun/internal/codec/raw"
)

// formatKind is what one format can do. A nil function is a use that it does not have.
type formatKind struct {
	binary      bool
	options     map[string]formatUse
	reader      func(*Format, *Plan) (formatReader, error)
	encoder     func(*Format, *Plan) (Encoder, error)
	fileEncoder func(*Format, *Plan) (FileEncoder, error)
}

// formatReader reads one format with given options.
type formatReader struct {
	// schema, if set, has the columns for an input that declares none.
	schema   *arrow.Schema
	decoder  newDecoder
	splitter newSplitter
}

func (r formatReader) offerSchema(in *Input) {
	if in.Schema == nil {
		in.Schema = r.schema
	}
}

var formats = map[string]formatKind{
	"json": {
		options: map[string]formatUse{
			"encoding": files, "compression": files, "date_format": always,
			"envelope": always, "paths": reading, "array": writeFiles,
		},
	},
	"csv": {
		options: map[string]formatUse{
			"encoding": files, "compression": files, "date_format": always,
			"delimiter": always, "header": always, "decimal": always, "null_text": always, "guard_formulas": writing,
		},
	},
	"xml": {
		options: map[string]formatUse{
			"encoding": files, "compression": files, "date_format": reading,
			"root": always, "record": always, "paths": reading, "attributes": writing,
		},
	},
	"text": {
		options: map[string]formatUse{"encoding": files, "compression": files, "date_format": reading, "template": always},
	},
	"protobuf": {
		binary:  true,
		options: map[string]formatUse{"compression": files, "proto": always, "message": always, "import_paths": always},
	},
	"arrow": {
		binary:  true,
		options: map[string]formatUse{"compression": files},
		reader: func(*Format, *Plan) (formatReader, error) {
			return formatReader{decoder: ipc.NewDecoder, splitter: ipc.NewSplitter}, nil
		},
		encoder:     func(_ *Format, p *Plan) (Encoder, error) { return ipc.NewEncoder(p.Input) },
		fileEncoder: func(_ *Format, p *Plan) (FileEncoder, error) { return ipc.NewEncoder(p.Input) },
	},
	"parquet": {
		binary:  true,
		options: map[string]formatUse{"compression": writeFiles},
	},
	"raw": {
		binary:  true,
		options: map[string]formatUse{"compression": files},
		reader: func(*Format, *Plan) (formatReader, error) {
			return formatReader{schema: raw.Schema(), decoder: raw.NewDecoder}, nil
		},
		encoder: func(_ *Format, p *Plan) (Encoder, error) { return raw.NewEncoder(p.Input) },
	},
}
