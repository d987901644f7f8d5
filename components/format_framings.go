package components

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/apache/arrow/go/v15/arrow"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/codec/json"
	"github.com/jobrun/jobrun/internal/codec/protobuf"
	"github.com/jobrun/jobrun/internal/codec/registry"
)

var jsonFraming = &framing{
	language: registry.JSON, selfDescribing: true,
	derive:  func(columns *arrow.Schema) (string, error) { return registry.JSONSchemaOf(columns), nil },
	columns: func(_ *Format, s *registry.Schema) (*arrow.Schema, error) { return registry.JSONColumns(s) },
	decoder: func(f *Format, p *Plan, _, _ *registry.Schema, _ registry.Header, target Target) (Decoder, error) {
		return json.NewDecoder(target, f.json(p))
	},
	encoder: func(f *Format, p *Plan, _ *registry.Schema) (Encoder, []int, error) {
		if f.Registry.Register && (f.Envelope != "" || f.DateFormat != "") {
			return nil, nil, errors.New("register describes plain rows, so it does not go with envelope or date_format")
		}
		encoder, err := json.NewEncoder(p.Input, f.json(p))
		return encoder, nil, err
	},
}

var protobufFraming = &framing{
	language: registry.Protobuf,
	own: func(f *Format) (*registry.Schema, error) {
		if f.Proto == "" {
			return nil, nil
		}
		if filepath.Ext(string(f.Proto)) != ".proto" {
			return nil, errors.New("a registry holds .proto files, so proto must name one, or be left out")
		}
		text, err := os.ReadFile(string(f.Proto))
		return &registry.Schema{Type: registry.Protobuf, Text: string(text)}, err
	},
	columns: func(f *Format, s *registry.Schema) (*arrow.Schema, error) {
		message, err := f.messageIn(s)
		if err != nil {
			return nil, err
		}
		return protobuf.Schema(message)
	},
	// Fields are known by their numbers, so the reader's schema reads all versions. The writer's only tells the type.
	decoder: func(f *Format, _ *Plan, writer, reader *registry.Schema, header registry.Header, target Target) (Decoder, error) {
		wanted, err := f.messageIn(reader)
		if err != nil {
			return nil, codec.Fatal{Err: fmt.Errorf("format: %w", err)}
		}
		decoder, err := protobuf.NewDecoder(wanted, target)
		if err != nil {
			return nil, codec.Fatal{Err: fmt.Errorf("schema: %w", err)}
		}
		file, err := f.compile(writer)
		if err != nil {
			return nil, err
		}
		sent, err := protobuf.At(file, header.Indexes)
		if err == nil && sent.Name() != wanted.Name() {
			err = fmt.Errorf("the message is a %s, and the job reads %s", sent.FullName(), wanted.FullName())
		}
		return decoder, err
	},
	encoder: func(f *Format, p *Plan, s *registry.Schema) (Encoder, []int, error) {
		message, err := f.messageIn(s)
		if err != nil {
			return nil, nil, err
		}
		encoder, err := protobuf.NewEncoder(message, p.Input, p.Job.Zone)
		return encoder, protobuf.Indexes(message), err
	},
}

func (f *Format) compile(s *registry.Schema) (protoreflect.FileDescriptor, error) {
	imports, folders := map[string]string{}, f.importPaths()
	for _, imported := range s.Imports {
		imports[imported.Name] = imported.Text
	}
	if f.Proto != "" {
		folders = append(folders, filepath.Dir(string(f.Proto)))
	}
	return protobuf.Compile(s.Text, imports, folders)
}

func (f *Format) messageIn(s *registry.Schema) (protoreflect.MessageDescriptor, error) {
	file, err := f.compile(s)
	if err != nil {
		return nil, err
	}
	return protobuf.Choose("the schema", f.Message, file)
}
