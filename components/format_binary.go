package components

import (
	"errors"
	"io"
	"reflect"

	"github.com/apache/arrow/go/v15/arrow"
	"google.golang.org/protobuf/reflect/protoreflect"

	ipc "github.com/jobrun/jobrun/internal/codec/arrow"
	"github.com/jobrun/jobrun/internal/codec/parquet"
	"github.com/jobrun/jobrun/internal/codec/protobuf"
	"github.com/jobrun/jobrun/internal/codec/raw"
)

// ProtobufOptions are the options of the protobuf format.
type ProtobufOptions struct {
	Proto       Path   `yaml:"proto" doc:"protobuf: a .proto file, or a descriptor set made by protoc."`
	Message     string `yaml:"message" doc:"protobuf: the message type, if the file has several."`
	ImportPaths []Path `yaml:"import_paths" doc:"protobuf: further folders in which to look for imports."`
}

var protobufFormat = formatEntry{
	name:    "protobuf",
	options: reflect.TypeFor[ProtobufOptions](),
	shared:  map[string]formatUse{"registry": messages},
	framing: protobufFraming,
	traits:  FormatTraits{Binary: true},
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
}

// withMessageType loads the protobuf message type for one of the entry's functions.
func withMessageType[T any](plan func(protoreflect.MessageDescriptor, *Plan) (T, error)) func(*Format, *Plan) (T, error) {
	return func(f *Format, p *Plan) (none T, _ error) {
		if f.Proto == "" {
			return none, errors.New("protobuf needs its message type, as in format: {type: protobuf, proto: order.proto}")
		}
		message, err := protobuf.Load(string(f.Proto), f.Message, f.importPaths())
		if err != nil {
			return none, err
		}
		return plan(message, p)
	}
}

func (f *Format) importPaths() (folders []string) {
	for _, folder := range f.ImportPaths {
		folders = append(folders, string(folder))
	}
	return folders
}

var arrowFormat = formatEntry{
	name:       "arrow",
	extensions: []string{".arrow", ".arrows", ".feather", ".ipc"},
	traits:     FormatTraits{Binary: true, ManyRows: true, ReadSchema: ipc.ReadSchema},
	adjust: func(f Format, traits FormatTraits) FormatTraits {
		traits.streamed = f.extension == ".arrows"
		return traits
	},
	reader: func(*Format, *Plan) (formatReader, error) {
		return formatReader{decoder: ipc.NewDecoder, splitter: ipc.NewSplitter}, nil
	},
	encoder:     func(_ *Format, p *Plan) (Encoder, error) { return ipc.NewEncoder(p.Input) },
	fileEncoder: func(_ *Format, p *Plan) (FileEncoder, error) { return ipc.NewEncoder(p.Input) },
	fileWriter: func(_ *Format, p *Plan) (NewFileWriter, error) {
		columns := p.Input
		return func(w io.Writer, _ int) (FileWriter, error) { return ipc.NewFileWriter(w, columns) }, nil
	},
}

var parquetFormat = formatEntry{
	name:       "parquet",
	extensions: []string{".parquet", ".parq", ".pq"},
	traits: FormatTraits{
		Binary: true, RandomAccess: true, Coded: true, CompressedInside: true,
		ReadSchema: func(r io.Reader) (*arrow.Schema, error) {
			file := r.(*io.SectionReader)
			return parquet.ReadSchema(file, file.Size())
		},
	},
	reader: func(*Format, *Plan) (formatReader, error) {
		return formatReader{splitter: func(r io.Reader, target Target) (Splitter, error) {
			file := r.(*io.SectionReader)
			return parquet.NewSplitter(file, file.Size(), target)
		}}, nil
	},
	fileWriter: func(f *Format, p *Plan) (NewFileWriter, error) {
		columns := p.Input
		return func(w io.Writer, workers int) (FileWriter, error) {
			return parquet.NewWriter(w, columns, f.Compression, workers)
		}, nil
	},
}

var rawFormat = formatEntry{
	name:   "raw",
	traits: FormatTraits{Binary: true, Verbatim: true, CutRowsPass: true},
	reader: func(*Format, *Plan) (formatReader, error) {
		return formatReader{
			schema:   func() (*arrow.Schema, error) { return raw.Schema(), nil },
			decoder:  raw.NewDecoder,
			splitter: raw.NewSplitter,
		}, nil
	},
	encoder:     func(_ *Format, p *Plan) (Encoder, error) { return raw.NewEncoder(p.Input) },
	fileEncoder: func(_ *Format, p *Plan) (FileEncoder, error) { return raw.NewFileEncoder(p.Input) },
}
