package components

import (
	"cmp"
	"errors"
	"io"
	"reflect"

	"github.com/jobrun/jobrun/internal/codec/csv"
	"github.com/jobrun/jobrun/internal/codec/xlsx"
)

// XLSXOptions are the options of the xlsx format.
type XLSXOptions struct {
	Sheet string `yaml:"sheet" beside:"true" doc:"xlsx: the sheet's name. Reading also takes its number from 1, or all, and reads the first unless it is given."`
	Range string `yaml:"range" beside:"true" use:"reading" doc:"Reading xlsx: the cells of the table with its header, such as B3:F20, B3:F or B3."`
}

var xlsxFormat = formatEntry{
	name:       "xlsx",
	extensions: []string{".xlsx", ".xlsm"},
	options:    reflect.TypeFor[XLSXOptions](),
	shared: map[string]formatUse{
		"header": always, "skip_rows": reading, "skip_footer": reading,
		"date_format": reading, "decimal": reading, "number_format": reading, "null_text": reading,
	},
	traits: FormatTraits{
		Binary: true, RandomAccess: true, CompressedInside: true, Unfit: xlsx.Unfit, CombineSheets: xlsx.Combine,
	},
	adjust: func(f Format, traits FormatTraits) FormatTraits {
		traits.Positional = f.Header.Positional()
		traits.MostRows = xlsx.Capacity(f.Header != csv.NoHeader)
		return traits
	},
	reader: func(f *Format, _ *Plan) (formatReader, error) {
		options := xlsx.Options{Options: f.CSVOptions, DateFormat: f.DateFormat, Sheet: f.Sheet, Range: f.Range}
		return formatReader{
			check: func(target Target) error {
				_, err := xlsx.NewReader(target, options)
				return err
			},
			splitter: sharing(func(target Target) (func(io.Reader) Splitter, error) {
				reader, err := xlsx.NewReader(target, options)
				return func(r io.Reader) Splitter { return reader.Split(r.(*io.SectionReader)) }, err
			}),
		}, f.checkUncompressed()
	},
	fileWriter: func(f *Format, p *Plan) (NewFileWriter, error) {
		if f.extension == ".xlsm" {
			return nil, errors.New("a written workbook has no macros, so Excel opens it only as .xlsx")
		}
		if f.Header == csv.SkipHeader {
			return nil, errors.New("header: skip is for reading; to write no header, set header: false")
		}
		layout := xlsx.Layout{
			Sheet: cmp.Or(f.Sheet, "Sheet1"), Header: f.Header != csv.NoHeader, Zone: p.Job.Zone, Fields: p.Input.Fields(),
		}
		if err := cmp.Or(f.checkUncompressed(), layout.Check()); err != nil {
			return nil, err
		}
		return func(w io.Writer, _ int) (FileWriter, error) { return xlsx.NewWriter(w, layout), nil }, nil
	},
}

func (f *Format) checkUncompressed() error {
	if f.Compression != "" && f.Compression != "none" {
		return errors.New("a workbook has its own compression, and takes no other")
	}
	return nil
}
