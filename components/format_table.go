package components

import (
	"bufio"
	"io"
	"reflect"
	"sync"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// formats is the registry that files, messages, parse, serialize and infer all use. The first is the default.
//
// A new format is a package under internal/codec and an entry here. If it has options of its own,
// [Format] embeds the struct that declares them.
var formats = []formatEntry{
	jsonFormat, csvFormat, xmlFormat, textFormat, fixedFormat, protobufFormat, avroFormat,
	arrowFormat, parquetFormat, xlsxFormat, rawFormat,
}

// FormatNames lists the values of [Format.Type].
func FormatNames() []string {
	var names []string
	for _, entry := range formats {
		names = append(names, entry.name)
	}
	return names
}

// formatEntry is all that the rest of jobrun knows of one format.
type formatEntry struct {
	name       string
	extensions []string
	// options is the struct of its own options. A tag such as use:"reading" limits where one has an effect.
	options reflect.Type
	// shared names the options that it takes from Format or from another format, apart from compression and encoding.
	shared map[string]formatUse

	traits FormatTraits
	// adjust, if set, fills in the traits that depend on options.
	adjust func(Format, FormatTraits) FormatTraits

	reader func(*Format, *Plan) (formatReader, error)
	// encoder is nil if the format is only for files.
	encoder func(*Format, *Plan) (Encoder, error)
	// A format has one of these or both. Only a file from a fileEncoder without a footer can be appended to.
	fileEncoder func(*Format, *Plan) (FileEncoder, error)
	fileWriter  func(*Format, *Plan) (NewFileWriter, error)
	// framing is set if its messages can name their schema in a registry.
	framing *framing
}

// formatReader reads one format with given options.
type formatReader struct {
	// schema, if set, gives the columns for an input that declares none.
	schema func() (*arrow.Schema, error)
	// decoder is nil if the format is only for files.
	decoder  func(Target) (Decoder, error)
	splitter func(io.Reader, Target) (Splitter, error)
	// check, if set, finds the faults that making a decoder would.
	check func(Target) error
	// messageFault, if set, says why the options do for files only.
	messageFault error
}

// FormatTraits is what files and transports must know of a format. They ask for a trait, never for a name.
type FormatTraits struct {
	// Binary says that the bytes need not be text.
	Binary bool
	// Verbatim says that a message is the value of a column as it is, and so is text if that is.
	Verbatim bool
	// ManyRows says that one message holds a whole batch.
	ManyRows bool

	// RandomAccess says that a file is read from an *io.SectionReader, which must stay open until its blocks are decoded.
	RandomAccess bool
	// CompressedInside says that the format applies Compression itself, and that its files are never wrapped in any.
	CompressedInside bool
	// WritesUTF8 says that a file cannot be written in another encoding.
	WritesUTF8 bool
	// Coded says that its writer of files takes [schema.Coded] columns.
	Coded bool
	// ReadSchema is set if a file carries its columns. Such a file has no text for a row.
	ReadSchema func(content io.Reader) (*arrow.Schema, error)
	// RowsNameColumns says that each row names its own columns, so that a later one may have others.
	RowsNameColumns bool
	// FirstNames, if set, returns the columns that the first row or the header shows at a glance.
	FirstNames func(text *bufio.Reader) []string
	// Positional says that a file's columns have no names.
	Positional bool
	// CutRowsPass says that a row that was cut short cannot be told from a whole one.
	CutRowsPass bool

	// OneLine says that a written row is one line, apart from the line breaks that Quote or Escape protect. Either may be zero.
	OneLine       bool
	Quote, Escape byte
	// CheckAppend, if set, refuses by its first line a file to which rows cannot be added.
	CheckAppend func(firstLine string) error
	// MostRows, unless zero, is the most that one file holds.
	MostRows int
	// MarkerBytes is the size of a marker with which the header and each batch of a binary file end.
	MarkerBytes int
	// Unfit, if set, returns the rows that a FileWriter must not be given.
	Unfit func(arrow.Record) []schema.RowError
	// CombineSheets, if set, makes the files of several outputs the named sheets of one.
	CombineSheets func(w io.Writer, names []string, files []*io.SectionReader) error
	// streamed chooses the fileEncoder of a format that has a fileWriter too.
	streamed bool
}

// formatUse is a set of the ways in which a format is used.
type formatUse int

const (
	readMessages formatUse = 1 << iota
	writeMessages
	readFiles
	writeFiles

	reading  = readMessages | readFiles
	writing  = writeMessages | writeFiles
	files    = readFiles | writeFiles
	messages = readMessages | writeMessages
	always   = reading | writing
)

var formatUseNames = map[formatUse]string{
	always: "", reading: "reading", writing: "writing", files: "files", readFiles: "reading files", writeFiles: "writing files",
	messages: "messages",
}

func (u formatUse) String() string { return formatUseNames[u] }

// uses returns where an option, which is a field of Format or of a struct in it, has an effect in this format.
func (e formatEntry) uses(option reflect.StructField) formatUse {
	key, holder := option.Tag.Get("yaml"), reflect.TypeFor[Format]().Field(option.Index[0]).Type
	if holder == e.options || key == "compression" || key == "members" || key == "encoding" && !e.traits.Binary {
		for use, name := range formatUseNames {
			if name == option.Tag.Get("use") {
				return use
			}
		}
	}
	return e.shared[key]
}

// sharing prepares once for all files with the same target, so that small ones profit from what was learnt and can be joined.
func sharing(prepare func(Target) (func(io.Reader) Splitter, error)) func(io.Reader, Target) (Splitter, error) {
	var prepared sync.Map
	return func(r io.Reader, target Target) (Splitter, error) {
		split, ok := prepared.Load(target)
		if !ok {
			var err error
			split, err = prepare(target)
			if err != nil {
				return nil, err
			}
			prepared.Store(target, split)
		}
		return split.(func(io.Reader) Splitter)(r), nil
	}
}
