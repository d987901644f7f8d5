package components

import (
	"errors"
	"io"
	"strings"
	"sync"

	"github.com/apache/arrow/go/v15/arrow"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/jobrun/jobrun/internal/codec"
	ipc "github.com/jobrun/jobrun/internal/codec/arrow"
	"github.com/jobrun/jobrun/internal/codec/csv"
	"github.com/jobrun/jobrun/internal/codec/json"
	"github.com/jobrun/jobrun/internal/codec/protobuf"
	"github.com/jobrun/jobrun/internal/codec/raw"
	"github.com/jobrun/jobrun/internal/codec/text"
	"github.com/jobrun/jobrun/internal/codec/xml"
	"github.com/jobrun/jobrun/schema"
)

// formatKind is what one format can do. Parquet, which needs whole files, has no functions here.
type formatKind struct {
	binary      bool
	options     map[string]formatUse
	reader      func(*Format, *Plan) (formatReader, error)
	encoder     func(*Format, *Plan) (Encoder, error)
	fileEncoder func(*Format, *Plan) (FileEncoder, error)
}

// formatReader reads one format with given options.
type formatReader struct {
	// schema, if set, gives the columns for an input that declares none.
	schema   func() (*arrow.Schema, error)
	decoder  func(Target) (Decoder, error)
	splitter func(io.Reader, Target) (Splitter, error)
}

var formats = map[string]formatKind{
	"json": {
		options: map[string]formatUse{
			"encoding": files, "compression": files, "date_format": always,
			"envelope": always, "paths": reading, "array": writeFiles,
		},
		reader: func(f *Format, p *Plan) (formatReader, error) {
			return formatReader{
				decoder: func(target Target) (Decoder, error) { return json.NewDecoder(target, f.json(p)) },
				splitter: sharing(func(target Target) (func(io.Reader) Splitter, error) {
					decoder, err := json.NewDecoder(target, f.json(p))
					return func(r io.Reader) Splitter { return json.NewSplitter(r, decoder) }, err
				}),
			}, nil
		},
		encoder: func(f *Format, p *Plan) (Encoder, error) { return json.NewEncoder(p.Input, f.json(p)) },
		fileEncoder: func(f *Format, p *Plan) (FileEncoder, error) {
			if f.Array {
				return json.NewArrayEncoder(p.Input, f.json(p))
			}
			return json.NewLinesEncoder(p.Input, f.json(p))
		},
	},
	"csv": {
		options: map[string]formatUse{
			"encoding": files, "compression": files, "date_format": always,
			"delimiter": always, "header": always, "decimal": always, "null_text": always, "guard_formulas": writing,
			"quote": always, "escape": always, "skip_rows": reading, "skip_footer": reading, "trim": reading,
			"short_rows": reading, "number_format": reading,
		},
		reader: func(f *Format, p *Plan) (formatReader, error) {
			return formatReader{
				decoder: func(target Target) (Decoder, error) { return csv.NewDecoder(target, f.csv(p)) },
				splitter: sharing(func(target Target) (func(io.Reader) Splitter, error) {
					files, err := csv.NewFiles(target, f.csv(p))
					return files.Split, err
				}),
			}, nil
		},
		encoder:     func(f *Format, p *Plan) (Encoder, error) { return csv.NewEncoder(p.Input, f.csv(p)) },
		fileEncoder: func(f *Format, p *Plan) (FileEncoder, error) { return csv.NewFileEncoder(p.Input, f.csv(p)) },
	},
	"xml": {
		options: map[string]formatUse{
			"encoding": files, "compression": files, "date_format": reading,
			"root": always, "record": always, "paths": reading, "attributes": writing,
		},
		reader: func(f *Format, _ *Plan) (formatReader, error) {
			options := f.xml()
			var err error
			options.Dates, err = f.datePattern()
			return formatReader{
				decoder:  func(target Target) (Decoder, error) { return xml.NewDecoder(target, options) },
				splitter: func(r io.Reader, target Target) (Splitter, error) { return xml.NewSplitter(r, target, options) },
			}, err
		},
		encoder:     func(f *Format, p *Plan) (Encoder, error) { return xml.NewEncoder(p.Input, f.xml()) },
		fileEncoder: func(f *Format, p *Plan) (FileEncoder, error) { return xml.NewFileEncoder(p.Input, f.xml()) },
	},
	"text": {
		options: map[string]formatUse{"encoding": files, "compression": files, "date_format": reading, "template": always},
		reader: func(f *Format, _ *Plan) (formatReader, error) {
			dates, err := f.datePattern()
			options := text.Options{Dates: dates}
			if f.Template != nil {
				options.Template = f.Template.Text
			}
			return formatReader{
				decoder:  func(target Target) (Decoder, error) { return text.NewDecoder(target, options) },
				splitter: func(r io.Reader, target Target) (Splitter, error) { return text.NewSplitter(r, target, options) },
			}, err
		},
		encoder: func(f *Format, p *Plan) (Encoder, error) {
			if f.Template == nil {
				return text.NewEncoder(p.Input)
			}
			return newTemplateEncoder(*f.Template, p)
		},
		fileEncoder: func(f *Format, p *Plan) (FileEncoder, error) {
			if f.Template == nil {
				return text.NewFileEncoder(p.Input)
			}
			template := *f.Template
			template.Text = strings.TrimSuffix(template.Text, "\n")
			records, err := newTemplateEncoder(template, p)
			lines := 1 + strings.Count(records.Pattern(func(bool) string { return "" }), "\n")
			return &codec.RecordWriter{Encoder: records, Append: codec.AppendLines(lines)}, err
		},
	},
	"protobuf": {
		binary:  true,
		options: map[string]formatUse{"compression": files, "proto": always, "message": always, "import_paths": always},
		reader: withMessageType(func(message protoreflect.MessageDescriptor, _ *Plan) (formatReader, error) {
			return formatReader{
				schema:   func() (*arrow.Schema, error) { return protobuf.Schema(message) },
				decoder:  func(target Target) (Decoder, error) { return protobuf.NewDecoder(message, target) },
				splitter: func(r io.Reader, target Target) (Splitter, error) { return protobuf.NewSplitter(r, message, target) },
			}, nil
		}),
		encoder: withMessageType(func(message protoreflect.MessageDescriptor, p *Plan) (Encoder, error) {
			return protobuf.NewEncoder(message, p.Input, p.Job.Zone)
		}),
		fileEncoder: withMessageType(func(message protoreflect.MessageDescriptor, p *Plan) (FileEncoder, error) {
			return protobuf.NewFileEncoder(message, p.Input, p.Job.Zone)
		}),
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
		options: map[string]formatUse{"compression": files},
	},
	"raw": {
		binary:  true,
		options: map[string]formatUse{"compression": files},
		reader: func(*Format, *Plan) (formatReader, error) {
			return formatReader{
				schema:   func() (*arrow.Schema, error) { return raw.Schema(), nil },
				decoder:  raw.NewDecoder,
				splitter: raw.NewSplitter,
			}, nil
		},
		encoder:     func(_ *Format, p *Plan) (Encoder, error) { return raw.NewEncoder(p.Input) },
		fileEncoder: func(_ *Format, p *Plan) (FileEncoder, error) { return raw.NewFileEncoder(p.Input) },
	},
}

// sharing prepares once for all files with the same target, so that small ones profit from what was learnt and can be joined.
func sharing(prepare func(Target) (func(io.Reader) Splitter, error)) func(io.Reader, Target) (Splitter, error) {
	var prepared sync.Map
	return func(r io.Reader, target Target) (Splitter, error) {
		split, ok := prepared.Load(target)
		if !ok {
			var err error
			if split, err = prepare(target); err != nil {
				return nil, err
			}
			prepared.Store(target, split)
		}
		return split.(func(io.Reader) Splitter)(r), nil
	}
}

func (f *Format) json(p *Plan) json.Options {
	return json.Options{Envelope: f.Envelope, Paths: f.paths(), DateFormat: f.DateFormat, Zone: p.Job.Zone}
}

func (f *Format) csv(p *Plan) csv.Options {
	return csv.Options{
		Delimiter: f.Delimiter, Header: f.Header, Decimal: f.Decimal, NullText: f.NullText,
		DateFormat: f.DateFormat, Zone: p.Job.Zone, GuardFormulas: f.GuardFormulas,
		Quote: f.Quote, Escape: f.Escape, SkipRows: f.SkipRows, SkipFooter: f.SkipFooter, Trim: f.Trim,
		PadRows: f.ShortRows == "pad", Accounting: f.NumberFormat == "accounting",
	}
}

func (f *Format) xml() xml.Options {
	return xml.Options{Root: f.Root, Record: f.Record, Paths: f.paths(), Attributes: f.Attributes, Encoding: f.Encoding}
}

func (f *Format) paths() map[string]string {
	paths := make(map[string]string, len(f.Paths))
	for _, entry := range f.Paths {
		paths[entry.Key] = entry.Value
	}
	return paths
}

func (f *Format) datePattern() (*schema.DatePattern, error) {
	if f.DateFormat == "" {
		return nil, nil
	}
	return schema.CompileDatePattern(f.DateFormat)
}

// withMessageType loads the protobuf message type for one of the table's functions.
func withMessageType[T any](plan func(protoreflect.MessageDescriptor, *Plan) (T, error)) func(*Format, *Plan) (T, error) {
	return func(f *Format, p *Plan) (none T, _ error) {
		if f.Proto == "" {
			return none, errors.New("protobuf needs its message type, as in format: {type: protobuf, proto: order.proto}")
		}
		var folders []string
		for _, folder := range f.ImportPaths {
			folders = append(folders, string(folder))
		}
		message, err := protobuf.Load(string(f.Proto), f.Message, folders)
		if err != nil {
			return none, err
		}
		return plan(message, p)
	}
}

// templateEncoder writes the text format by a template.
type templateEncoder struct{ Template }

func newTemplateEncoder(template Template, p *Plan) (*templateEncoder, error) {
	e := &templateEncoder{template}
	if !e.Compile(p) {
		return e, errReported
	}
	return e, nil
}

func (e *templateEncoder) Encode(record arrow.Record, out *Messages) []schema.RowError {
	texts, failed := e.Fill(record, nil, nil)
	for _, row := range schema.Without(int(record.NumRows()), failed) {
		out.Data = append(out.Data, texts.At(int(row))...)
		out.End(int(row))
	}
	return failed
}
