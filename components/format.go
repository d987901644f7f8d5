package components

import (
	"cmp"
	"errors"
	"io"
	"reflect"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/schema"
)

// Format is a setting that says how rows are spelled as bytes. Its key must be "format".
// The Plan methods report faults under that key.
type Format struct {
	Type string `yaml:"type" short:"true" formats:"true" doc:"The format. Messages are json unless it is given, and files go by their extension."`

	Encoding    string      `yaml:"encoding" beside:"true" use:"files" doc:"Text files: the character set, such as windows-1252, if it is not UTF-8 and the file has no byte-order mark."`
	Compression string      `yaml:"compression" beside:"true" enum:"none,gzip,zstd,snappy" use:"files" doc:"Files: the compression, if the extension does not tell. Only Parquet and Avro take snappy."`
	Members     string      `yaml:"members" beside:"true" use:"reading files" doc:"Reading a .zip: a glob for the files in it to read, such as *.csv. Unless it is given, all are read."`
	DateFormat  string      `yaml:"date_format" beside:"true" doc:"json, csv, xml, text: the pattern of dates and timestamps, such as dd/MM/yyyy."`
	Paths       Map[string] `yaml:"paths" doc:"Reading json or xml: where a column's value lies, such as $.a.b in JSON and a/b or a/@b in XML."`
	Registry    *Registry   `yaml:"registry" doc:"avro, protobuf and json messages: a Confluent schema registry. Each message then starts with the id of its schema."`

	// Each format's own options.
	JSONOptions
	CSVOptions
	XMLOptions
	TextOptions
	FixedOptions
	XLSXOptions
	ProtobufOptions
	AvroOptions

	// extension is that of the file, if it is one of the format's own.
	extension string
}

// The types by which formats meet files.
type (
	// Splitter cuts one file into blocks that any executor can decode.
	Splitter = codec.Splitter
	// FileEncoder writes a file as a header, the rows, and a footer.
	FileEncoder = codec.TextEncoder
	// FileWriter writes a file whose end lists what came before, so that it cannot be appended to.
	FileWriter interface {
		Write(record arrow.Record) error
		Close() error
	}
	// NewFileWriter starts a file, and may use the given number of goroutines.
	NewFileWriter = func(w io.Writer, workers int) (FileWriter, error)
)

// errReported stands for a fault that is already in the plan.
var errReported = errors.New("the format has a fault")

func (f *Format) name() string { return cmp.Or(f.Type, formats[0].name) }

// entry returns an empty entry for an unknown format.
func (f *Format) entry() formatEntry {
	for _, entry := range formats {
		if entry.name == f.name() {
			return entry
		}
	}
	return formatEntry{}
}

// ForFile returns the format of a file with an extension such as ".csv", in lower case.
// Type stays empty if it was, and no format has the extension. No extension means the default format.
func (f Format) ForFile(extension string) Format {
	for _, entry := range formats {
		if slices.Contains(entry.extensions, extension) && (f.Type == "" || f.Type == entry.name) {
			f.Type, f.extension = entry.name, extension
		}
	}
	if extension == "" {
		f.Type = f.name()
	}
	return f
}

// Variant differs between two results of ForFile if their files are not read alike.
func (f *Format) Variant() string { return f.Type + f.extension }

// Traits returns what the format is like with its options.
func (f *Format) Traits() FormatTraits {
	entry := f.entry()
	if entry.adjust != nil {
		return entry.adjust(*f, entry.traits)
	}
	return entry.traits
}

// Binary reports whether the format gives bytes that need not be text.
func (f *Format) Binary() bool { return f.entry().traits.Binary || f.Registry != nil }

// check reports the options that would have no effect, and returns false if there are any.
func (f *Format) check(p *Plan, use formatUse) bool {
	entry := f.entry()
	if entry.name == "" {
		p.Fault("format.type", "unknown format %q", f.Type)
		return false
	}
	faults, values := len(p.Faults), reflect.ValueOf(*f)
	for _, field := range reflect.VisibleFields(values.Type()) {
		key := field.Tag.Get("yaml")
		if key == "" || key == "type" || values.FieldByIndex(field.Index).IsZero() {
			continue
		}
		switch uses := entry.uses(field); {
		case uses == 0:
			p.Fault("format."+key, "%s does not belong to format %s; it is for %s", key, f.name(), formatsWith(field))
		case uses&use == 0:
			p.Fault("format."+key, "%s has no effect here; it is for %s", key, uses)
		}
	}
	return len(p.Faults) == faults
}

func formatsWith(option reflect.StructField) string {
	var names []string
	for _, entry := range formats {
		if entry.uses(option) != 0 {
			names = append(names, entry.name)
		}
	}
	slices.Sort(names)
	return strings.Join(names, ", ")
}

// planFormat checks the options and calls plan. It reports any fault, and then returns false.
func planFormat[T any](f *Format, p *Plan, use formatUse, plan func(*Format, *Plan) (T, error)) (planned T, ok bool) {
	if !f.check(p, use) {
		return planned, false
	}
	if use&files == 0 && f.entry().encoder == nil {
		p.Fault("format", "format %s is for files; messages cannot have it", f.name())
		return planned, false
	}
	planned, err := plan(f, p)
	if err != nil && !errors.Is(err, errReported) {
		p.Fault("format", "%w", err)
	}
	return planned, err == nil
}

// planReader also sets in.Schema, if that is nil and the format brings its own.
func (f *Format) planReader(p *Plan, in *Input, use formatUse) (formatReader, bool) {
	plan := f.entry().reader
	if f.Registry != nil {
		plan = registryReader
	}
	reader, ok := planFormat(f, p, use, plan)
	if ok && use == readMessages && reader.messageFault != nil {
		p.Fault("format", "%w", reader.messageFault)
		ok = false
	}
	if ok && in.Schema == nil && reader.schema != nil {
		var err error
		in.Schema, err = reader.schema()
		if err != nil && !errors.Is(err, errReported) {
			p.Fault("format", "%w", err)
		}
		ok = err == nil
	}
	if !ok && in.Schema == nil {
		in.Schema = schema.Of() // a missing schema may be no fault once the format is mended
	}
	return reader, ok
}

// PlanDecoder returns what makes a decoder of messages, and never nil. If in has no
// schema and the format brings its own, as raw and protobuf do, it sets in.Schema.
func (f *Format) PlanDecoder(p *Plan, in *Input) func(Target) (Decoder, error) {
	reader, ok := f.planReader(p, in, readMessages)
	if !ok {
		// The job will not run, and the fault is reported only once.
		return func(Target) (Decoder, error) { return nil, nil }
	}
	return reader.decoder
}

// PlanSplitter is PlanDecoder for files. The caller undoes Compression and Encoding,
// and passes an *io.SectionReader if the format needs random access.
func (f *Format) PlanSplitter(p *Plan, in *Input) func(io.Reader, Target) (Splitter, error) {
	reader, ok := f.planReader(p, in, readFiles)
	if !ok {
		return func(io.Reader, Target) (Splitter, error) { return nil, errReported }
	}
	if in.Schema != nil && reader.check != nil {
		if err := reader.check(in.Target(p)); err != nil {
			p.Fault("format", "%w", err)
		}
	}
	if in.Schema != nil && reader.decoder != nil {
		if _, err := reader.decoder(in.Target(p)); err != nil {
			p.Fault("format", "%w", err)
		}
	}
	return reader.splitter
}

// PlanEncoder returns the encoder that makes messages of p.Input, or nil after a fault.
func (f *Format) PlanEncoder(p *Plan) Encoder {
	plan := f.entry().encoder
	if f.Registry != nil {
		plan = registryEncoder
	}
	if encoder, ok := planFormat(f, p, writeMessages, plan); ok {
		return encoder
	}
	return nil
}

// PlanFile is PlanEncoder for files. It returns an encoder, to whose bytes the caller applies Compression and
// Encoding, or else what starts a writer; after a fault, neither. Streamed says that nobody can seek in the result.
func (f *Format) PlanFile(p *Plan, streamed bool) (FileEncoder, NewFileWriter) {
	entry := f.entry()
	if entry.fileWriter != nil && (entry.fileEncoder == nil || !streamed && !f.Traits().streamed) {
		newWriter, _ := planFormat(f, p, writeFiles, entry.fileWriter)
		return nil, newWriter
	}
	if encoder, ok := planFormat(f, p, writeFiles, entry.fileEncoder); ok {
		return encoder, nil
	}
	return nil, nil
}
