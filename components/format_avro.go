package components

import (
	"errors"
	"fmt"
	"os"
	"reflect"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/codec/avro"
	"github.com/jobrun/jobrun/internal/codec/registry"
)

// AvroOptions are the options of the avro format.
type AvroOptions struct {
	Avsc Path `yaml:"avsc" doc:"avro: a file with the schema. It is needed to read messages without a registry, and otherwise gives the defaults and aliases for reading, or the schema to write."`
}

var avroFormat = formatEntry{
	name:       "avro",
	extensions: []string{".avro"},
	options:    reflect.TypeFor[AvroOptions](),
	shared:     map[string]formatUse{"registry": messages},
	traits:     FormatTraits{Binary: true, CompressedInside: true, ReadSchema: avro.ReadSchema, MarkerBytes: avro.MarkerBytes},
	reader: func(f *Format, _ *Plan) (formatReader, error) {
		own, err := f.avsc()
		if own == nil {
			return formatReader{splitter: new(avro.Files).Split, messageFault: errNoAvsc}, err
		}
		return formatReader{
			schema: own.Columns, splitter: (&avro.Files{Reader: own}).Split,
			decoder: func(target Target) (Decoder, error) { return avro.NewDecoder(own, nil, target) },
		}, nil
	},
	encoder: func(f *Format, p *Plan) (Encoder, error) {
		to, err := f.avroSchemaOf(p.Input)
		if err != nil {
			return nil, err
		}
		return avro.NewEncoder(to, p.Input, p.Job.Zone)
	},
	fileEncoder: func(f *Format, p *Plan) (FileEncoder, error) {
		to, err := f.avroSchemaOf(p.Input)
		if err != nil {
			return nil, err
		}
		return avro.NewFileEncoder(to, p.Input, p.Job.Zone, f.Compression)
	},
	framing: &framing{
		language: registry.Avro,
		own: func(f *Format) (*registry.Schema, error) {
			own, err := f.avsc()
			if own == nil {
				return nil, err
			}
			return &registry.Schema{Type: registry.Avro, Text: own.Text}, nil
		},
		derive: func(columns *arrow.Schema) (string, error) {
			derived, err := avro.SchemaOf(columns)
			if err != nil {
				return "", err
			}
			return derived.Text, nil
		},
		columns: func(_ *Format, s *registry.Schema) (*arrow.Schema, error) {
			parsed, err := parseAvro(s)
			if err != nil {
				return nil, err
			}
			return parsed.Columns()
		},
		decoder: func(_ *Format, _ *Plan, writer, reader *registry.Schema, _ registry.Header, target Target) (Decoder, error) {
			from, writerErr := parseAvro(writer)
			to, readerErr := parseAvro(reader)
			if err := errors.Join(writerErr, readerErr); err != nil {
				return nil, err
			}
			return avro.NewDecoder(from, to, target)
		},
		encoder: func(_ *Format, p *Plan, s *registry.Schema) (Encoder, []int, error) {
			to, err := parseAvro(s)
			if err != nil {
				return nil, nil, err
			}
			encoder, err := avro.NewEncoder(to, p.Input, p.Job.Zone)
			return encoder, nil, err
		},
	},
}

var errNoAvsc = errors.New("an Avro message does not hold its schema; name a file with it, as in format: {type: avro, avsc: order.avsc}, " +
	"or a schema registry, as in format: {type: avro, registry: \"http://localhost:8081\"}")

// avsc returns nil if the job names no file.
func (f *Format) avsc() (*avro.Schema, error) {
	if f.Avsc == "" {
		return nil, nil
	}
	text, err := os.ReadFile(string(f.Avsc))
	if err != nil {
		return nil, err
	}
	parsed, err := avro.Parse(string(text))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.Avsc, err)
	}
	return parsed, nil
}

func (f *Format) avroSchemaOf(columns *arrow.Schema) (*avro.Schema, error) {
	if f.Avsc != "" {
		return f.avsc()
	}
	return avro.SchemaOf(columns)
}

// parseAvro keeps nil.
func parseAvro(s *registry.Schema) (*avro.Schema, error) {
	if s == nil {
		return nil, nil
	}
	var others []string
	for _, imported := range s.Imports {
		others = append(others, imported.Text)
	}
	return avro.Parse(s.Text, others...)
}
