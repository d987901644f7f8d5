package components

import (
	"errors"
	"io"
	"reflect"
	"slices"
	"strings"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/codec/csv"
	"github.com/jobrun/jobrun/schema"
)

// Format is a setting that says how rows are spelled as bytes. Its key must be "format".
// The Plan methods report faults under that key.
type Format struct {
	Type string `yaml:"type" short:"true" enum:"json,csv,xml,text,protobuf,arrow,parquet,raw" doc:"The format. Messages are json unless it is given, and files go by their extension."`

	Encoding    string `yaml:"encoding" beside:"true" doc:"Text files: the character set, such as windows-1252, if it is not UTF-8 and the file has no byte-order mark."`
	Compression string `yaml:"compression" beside:"true" enum:"none,gzip,zstd,snappy" doc:"Files: the compression, if the extension does not tell. Only Parquet takes snappy."`
	DateFormat  string `yaml:"date_format" beside:"true" doc:"json, csv, xml, text: the pattern of dates and timestamps, such as dd/MM/yyyy."`

	Envelope string      `yaml:"envelope" doc:"json: the key that wraps each row. Siddhi's is event."`
	Paths    Map[string] `yaml:"paths" doc:"Reading json or xml: where a column's value lies, such as $.a.b in JSON and a/b or a/@b in XML."`
	Array    bool        `yaml:"array" doc:"Writing a json file: one array of all rows, in place of one row per line."`

	Delimiter     string     `yaml:"delimiter" beside:"true" doc:"csv: the character or characters between cells. Reading finds a comma, semicolon, tab or bar unless it is given."`
	Quote         string     `yaml:"quote" beside:"true" doc:"csv: the character around a cell, if it is not the double quote; none if quotes are plain text; or, for writing, all to quote every value."`
	Escape        string     `yaml:"escape" beside:"true" doc:"csv: the character, usually a backslash, that makes a quote, delimiter or line break part of a value."`
	Header        csv.Header `yaml:"header" beside:"true" doc:"csv: true if the first row names the columns, false if it is data, or skip to ignore it and read the cells in the schema's order. Files have a header and messages do not, unless it is given."`
	SkipRows      int        `yaml:"skip_rows" beside:"true" min:"0" doc:"Reading csv: how many lines to drop from the top, before the header."`
	SkipFooter    int        `yaml:"skip_footer" beside:"true" min:"0" max:"10000" doc:"Reading csv: how many lines to drop from the end. Empty lines do not count."`
	Trim          bool       `yaml:"trim" beside:"true" doc:"Reading csv: drop the spaces and tabs around each cell, but not those inside quotes."`
	ShortRows     string     `yaml:"short_rows" beside:"true" enum:"reject,pad" doc:"Reading csv: with pad, the cells that a row lacks at its end are null. Unless it is given, such a row is a reject."`
	NumberFormat  string     `yaml:"number_format" beside:"true" enum:"plain,accounting" doc:"Reading csv: accounting also reads numbers such as (3.10), 3.10- and $1,234.50."`
	Decimal       string     `yaml:"decimal" beside:"true" doc:"csv: the decimal mark, a point or a comma."`
	NullText      string     `yaml:"null_text" beside:"true" doc:"csv: the text that stands for null."`
	GuardFormulas bool       `yaml:"guard_formulas" doc:"Writing csv: keep spreadsheets from running a cell as a formula."`

	Root       string   `yaml:"root" doc:"xml: the outermost element. Writing uses events unless it is given, and reading takes any."`
	Record     string   `yaml:"record" doc:"xml: the element that holds one row. Writing uses event unless it is given. Reading takes each child of the root, and also a path such as channel/item."`
	Attributes []string `yaml:"attributes" doc:"Writing xml: the columns that become attributes of the record element."`

	Template *Template `yaml:"template" doc:"text: the text of one row, with {{column}} where a value stands. Writing takes any expression there."`

	Proto       Path   `yaml:"proto" doc:"protobuf: a .proto file, or a descriptor set made by protoc."`
	Message     string `yaml:"message" doc:"protobuf: the message type, if the file has several."`
	ImportPaths []Path `yaml:"import_paths" doc:"protobuf: further folders in which to look for imports."`
}

// The types by which formats meet files.
type (
	// Splitter cuts one file into blocks that any executor can decode.
	Splitter = codec.Splitter
	// FileEncoder writes a file as a header, the rows, and a footer.
	FileEncoder = codec.TextEncoder
)

// formatUse is a set of the ways in which a format is used.
type formatUse int

const (
	readMessages formatUse = 1 << iota
	writeMessages
	readFiles
	writeFiles

	reading = readMessages | readFiles
	writing = writeMessages | writeFiles
	files   = readFiles | writeFiles
	always  = reading | writing
)

// errReported stands for a fault that is already in the plan.
var errReported = errors.New("the format has a fault")

func (f *Format) name() string {
	if f.Type == "" {
		return "json"
	}
	return f.Type
}

// Binary reports whether the format gives bytes that need not be text.
func (f *Format) Binary() bool { return formats[f.name()].binary }

// check reports the options that would have no effect, and returns false if there are any.
func (f *Format) check(p *Plan, use formatUse) bool {
	kind, known := formats[f.name()]
	if !known {
		p.Fault("format.type", "unknown format %q", f.Type)
		return false
	}
	faults := len(p.Faults)
	for field, value := range reflect.ValueOf(*f).Fields() {
		key := field.Tag.Get("yaml")
		if key == "type" || value.IsZero() {
			continue
		}
		switch uses := kind.options[key]; {
		case uses == 0:
			p.Fault("format."+key, "%s does not belong to format %s; it is for %s", key, f.name(), formatsWith(key))
		case uses&use == 0:
			p.Fault("format."+key, "%s has no effect here; it is for %s", key, uses)
		}
	}
	return len(p.Faults) == faults
}

func formatsWith(option string) string {
	var names []string
	for name, kind := range formats {
		if kind.options[option] != 0 {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return strings.Join(names, ", ")
}

func (u formatUse) String() string {
	return map[formatUse]string{reading: "reading", writing: "writing", files: "files", writeFiles: "writing files"}[u]
}

// CheckFileOptions reports the options that do not belong to a file that is read or written
// without PlanSplitter and PlanFileEncoder, as Parquet is.
func (f *Format) CheckFileOptions(p *Plan, write bool) {
	if write {
		f.check(p, writeFiles)
	} else {
		f.check(p, readFiles)
	}
}

// planFormat checks the options and calls plan. It reports any fault, and then returns false.
func planFormat[T any](f *Format, p *Plan, use formatUse, plan func(*Format, *Plan) (T, error)) (planned T, ok bool) {
	if !f.check(p, use) {
		return planned, false
	}
	if plan == nil {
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
	reader, ok := planFormat(f, p, use, formats[f.name()].reader)
	if ok && in.Schema == nil && reader.schema != nil {
		var err error
		if in.Schema, err = reader.schema(); err != nil {
			p.Fault("format", "%w", err)
			ok = false
		}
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

// PlanSplitter is PlanDecoder for files. The caller undoes Compression and Encoding.
func (f *Format) PlanSplitter(p *Plan, in *Input) func(io.Reader, Target) (Splitter, error) {
	reader, ok := f.planReader(p, in, readFiles)
	if !ok {
		return func(io.Reader, Target) (Splitter, error) { return nil, errReported }
	}
	if in.Schema != nil {
		if _, err := reader.decoder(in.Target(p)); err != nil {
			p.Fault("format", "%w", err)
		}
	}
	return reader.splitter
}

// PlanEncoder returns the encoder that makes messages of p.Input, or nil after a fault.
func (f *Format) PlanEncoder(p *Plan) Encoder {
	if encoder, ok := planFormat(f, p, writeMessages, formats[f.name()].encoder); ok {
		return encoder
	}
	return nil
}

// PlanFileEncoder is PlanEncoder for files. The caller applies Compression and Encoding.
func (f *Format) PlanFileEncoder(p *Plan) FileEncoder {
	if encoder, ok := planFormat(f, p, writeFiles, formats[f.name()].fileEncoder); ok {
		return encoder
	}
	return nil
}
