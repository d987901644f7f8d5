package components

import (
	"errors"
	"io"
	"reflect"

	"github.com/jobrun/jobrun/internal/codec/csv"
	"github.com/jobrun/jobrun/internal/codec/fixed"
)

// FixedOptions are the options of the fixed format.
type FixedOptions struct {
	Widths    []int       `yaml:"widths" doc:"fixed: the width of each column, in the schema's order."`
	WidthUnit string      `yaml:"width_unit" enum:"characters,bytes" doc:"fixed: what the widths count. It is characters unless it is given; bytes is for UTF-8."`
	Align     Map[string] `yaml:"align" doc:"fixed: left or right, by column. Numbers are aligned right and other values left, unless it is given."`
	Pad       Map[string] `yaml:"pad" doc:"fixed: the character that fills a cell, by column, if it is not a space."`
}

var fixedFormat = formatEntry{
	name:       "fixed",
	extensions: []string{".fwf"},
	options:    reflect.TypeFor[FixedOptions](),
	shared: map[string]formatUse{
		"date_format": always, "decimal": always, "null_text": always, "number_format": reading, "short_rows": reading,
		"header": files, "skip_rows": readFiles, "skip_footer": readFiles,
	},
	traits: FormatTraits{OneLine: true, CutRowsPass: true},
	adjust: func(f Format, traits FormatTraits) FormatTraits {
		traits.Positional = f.Header != csv.NamedHeader
		return traits
	},
	reader: withFixedOptions(func(options fixed.Options, _ *Plan) (formatReader, error) {
		return formatReader{
			decoder: func(target Target) (Decoder, error) { return fixed.NewReader(target, options) },
			splitter: sharing(func(target Target) (func(io.Reader) Splitter, error) {
				reader, err := fixed.NewReader(target, options)
				return reader.Split, err
			}),
		}, nil
	}),
	encoder:     withFixedOptions(func(o fixed.Options, p *Plan) (Encoder, error) { return fixed.NewEncoder(p.Input, o) }),
	fileEncoder: withFixedOptions(func(o fixed.Options, p *Plan) (FileEncoder, error) { return fixed.NewEncoder(p.Input, o) }),
}

func withFixedOptions[T any](plan func(fixed.Options, *Plan) (T, error)) func(*Format, *Plan) (T, error) {
	return func(f *Format, p *Plan) (none T, _ error) {
		if f.WidthUnit == "bytes" && f.Encoding != "" {
			return none, errors.New("width_unit: bytes is for UTF-8, so remove it or encoding; " +
				"in a character set such as windows-1252, each character is one byte")
		}
		return plan(fixed.Options{
			Options: f.CSVOptions, DateFormat: f.DateFormat, Zone: p.Job.Zone,
			Widths: f.Widths, Align: byKey(f.Align), Pad: byKey(f.Pad), Bytes: f.WidthUnit == "bytes",
		}, p)
	}
}
