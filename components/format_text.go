package components

import (
	"bufio"
	"errors"
	"io"
	"reflect"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/codec/csv"
	"github.com/jobrun/jobrun/internal/codec/json"
	"github.com/jobrun/jobrun/internal/codec/text"
	"github.com/jobrun/jobrun/internal/codec/xml"
	"github.com/jobrun/jobrun/schema"
)

// JSONOptions are the options of the json format.
type JSONOptions struct {
	Envelope string `yaml:"envelope" doc:"json: the key that wraps each row. Siddhi's is event."`
	Array    bool   `yaml:"array" use:"writing files" doc:"Writing a json file: one array of all rows, in place of one row per line."`
}

var jsonFormat = formatEntry{
	name:       "json",
	extensions: []string{".json", ".jsonl", ".ndjson", ".geojson"},
	options:    reflect.TypeFor[JSONOptions](),
	shared:     map[string]formatUse{"date_format": always, "paths": reading, "registry": messages},
	framing:    jsonFraming,
	traits: FormatTraits{RowsNameColumns: true, OneLine: true, CheckAppend: func(firstLine string) error {
		if strings.HasPrefix(strings.TrimSpace(firstLine), "[") {
			return errors.New("it holds a JSON array, but the job writes one row per line")
		}
		return nil
	}},
	adjust: func(f Format, traits FormatTraits) FormatTraits {
		traits.FirstNames = func(text *bufio.Reader) []string { return json.FirstKeys(text, f.Envelope, f.paths()) }
		return traits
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
		return json.NewFileEncoder(p.Input, f.json(p), f.Array)
	},
}

func (f *Format) json(p *Plan) json.Options {
	return json.Options{Envelope: f.Envelope, Paths: f.paths(), DateFormat: f.DateFormat, Zone: p.Job.Zone}
}

// CSVOptions are the options of the csv format.
type CSVOptions = csv.Options

var csvFormat = formatEntry{
	name:       "csv",
	extensions: []string{".csv", ".tsv", ".tab"},
	options:    reflect.TypeFor[CSVOptions](),
	shared:     map[string]formatUse{"date_format": always},
	traits:     FormatTraits{OneLine: true, CutRowsPass: true, Coded: true},
	adjust: func(f Format, traits FormatTraits) FormatTraits {
		traits.Positional = f.Header.Positional()
		if !traits.Positional {
			traits.FirstNames = csv.FirstWords
		}
		traits.Quote, traits.Escape = f.Quoting()
		return traits
	},
	reader: func(f *Format, p *Plan) (formatReader, error) {
		options := f.csv(p)
		if !f.Header.Positional() {
			options.Delimiter = f.Delimiter // the header shows it better than the extension does
		}
		return formatReader{
			decoder: func(target Target) (Decoder, error) { return csv.NewDecoder(target, options) },
			splitter: sharing(func(target Target) (func(io.Reader) Splitter, error) {
				files, err := csv.NewFiles(target, options)
				return files.Split, err
			}),
		}, nil
	},
	encoder:     func(f *Format, p *Plan) (Encoder, error) { return csv.NewEncoder(p.Input, f.csv(p)) },
	fileEncoder: func(f *Format, p *Plan) (FileEncoder, error) { return csv.NewFileEncoder(p.Input, f.csv(p)) },
}

func (f *Format) csv(p *Plan) csv.Options {
	options := f.Dated(f.DateFormat, p.Job.Zone)
	if f.Delimiter == "" && (f.extension == ".tsv" || f.extension == ".tab") {
		options.Delimiter = "\t"
	}
	return options
}

// XMLOptions are the options of the xml format.
type XMLOptions struct {
	Root       string   `yaml:"root" doc:"xml: the outermost element. Writing uses events unless it is given, and reading takes any."`
	Record     string   `yaml:"record" doc:"xml: the element that holds one row. Writing uses event unless it is given. Reading takes each child of the root, and also a path such as channel/item."`
	Attributes []string `yaml:"attributes" use:"writing" doc:"Writing xml: the columns that become attributes of the record element."`
}

var xmlFormat = formatEntry{
	name:       "xml",
	extensions: []string{".xml", ".rss", ".atom"},
	options:    reflect.TypeFor[XMLOptions](),
	shared:     map[string]formatUse{"date_format": reading, "paths": reading},
	traits:     FormatTraits{WritesUTF8: true, RowsNameColumns: true},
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
}

func (f *Format) xml() xml.Options {
	return xml.Options{Root: f.Root, Record: f.Record, Paths: f.paths(), Attributes: f.Attributes, Encoding: f.Encoding}
}

func (f *Format) paths() map[string]string { return byKey(f.Paths) }

func byKey(entries Map[string]) map[string]string {
	values := make(map[string]string, len(entries))
	for _, entry := range entries {
		values[entry.Key] = entry.Value
	}
	return values
}

func (f *Format) datePattern() (*schema.DatePattern, error) {
	if f.DateFormat == "" {
		return nil, nil
	}
	return schema.CompileDatePattern(f.DateFormat)
}

// TextOptions are the options of the text format.
type TextOptions struct {
	Template *Template `yaml:"template" doc:"text: the text of one row, with {{column}} where a value stands. Writing takes any expression there."`
}

var textFormat = formatEntry{
	name:    "text",
	options: reflect.TypeFor[TextOptions](),
	shared:  map[string]formatUse{"date_format": reading},
	traits:  FormatTraits{CutRowsPass: true},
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
