package file

import (
	"errors"
	"fmt"

	"github.com/apache/arrow/go/v15/arrow"
	"golang.org/x/text/encoding"
	"golang.org/x/text/transform"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/transcode"
	"github.com/jobrun/jobrun/schema"
)

// layout says how rows become the bytes of a file. It has either an encoder or newWriter.
type layout struct {
	format  string
	traits  components.FormatTraits
	columns *arrow.Schema

	encoder components.FileEncoder
	charset encoding.Encoding
	// These are in the file's character set.
	separator, footer []byte
	dialect           dialect

	// newWriter starts a format that is written record by record.
	newWriter components.NewFileWriter
}

// planLayout returns nil after a fault.
func planLayout(p *components.Plan, given components.Format, path string, device bool) *layout {
	format, err := formatOf(given, path)
	if err != nil {
		p.Fault("path", "%w", err)
		return nil
	}
	l := &layout{format: format.Type, traits: format.Traits(), columns: p.Input}
	l.encoder, l.newWriter = format.PlanFile(p, device || compressed(format))
	if l.newWriter != nil {
		return l
	}
	if l.encoder == nil {
		return nil
	}
	var header []byte
	header, l.separator, l.footer = l.encoder.Frame()
	l.dialect = dialect{
		Format: l.format, Encoding: format.Encoding, Lines: !l.traits.Binary || l.traits.Verbatim,
		Heading: string(header), Start: header, Quote: l.traits.Quote, Escape: l.traits.Escape,
	}
	if err := l.useCharset(format.Encoding); err != nil {
		p.Fault("format.encoding", "%w", err)
		return nil
	}
	if compressed(format) { // even without a header, since an empty file is not valid gzip or zstd
		l.dialect.Compression, l.dialect.Start = format.Compression, transcode.Compress(nil, l.dialect.Start, format.Compression)
	}
	return l
}

func (l *layout) useCharset(name string) (err error) {
	l.charset, err = transcode.Charset(name)
	if l.charset == nil {
		return err
	}
	if l.traits.WritesUTF8 {
		return fmt.Errorf("%s is written as UTF-8, which all its readers take", l.format)
	}
	if transcode.NeedsMark(l.charset) {
		l.dialect.Start = append([]byte(transcode.ByteOrderMark), l.dialect.Start...)
	}
	for _, text := range []*[]byte{&l.dialect.Start, &l.separator, &l.footer} {
		*text, err = l.charset.NewEncoder().Bytes(*text)
		if err != nil {
			return fmt.Errorf("a column's name has a character that %s lacks", name)
		}
	}
	return nil
}

func (l *layout) appendable() bool { return l.newWriter == nil && len(l.footer) == 0 }

// shape changes whenever unfinished files of an earlier run can no longer be finished.
func (l *layout) shape() string {
	if l.appendable() {
		return ""
	}
	return fmt.Sprintf("%s %s %q %s", l.format, l.dialect.Compression, l.footer, schema.Describe(l.columns.Fields()))
}

// appendRows adds as text the rows that the format and the character set can hold, and returns the others.
func (l *layout) appendRows(dst []byte, record arrow.Record) ([]byte, []schema.RowError) {
	if l.charset == nil {
		return l.encoder.AppendRows(dst, record)
	}
	text, failed := l.encoder.AppendRows(nil, record)
	encoded, _, err := transform.Append(l.charset.NewEncoder(), dst, text)
	if err == nil {
		return encoded, failed
	}
	if record.NumRows() == 1 {
		return dst, []schema.RowError{{Err: errors.New("the row has a character that the output's encoding lacks")}}
	}
	// Halve the rows until the bad ones stand alone.
	start, half := len(dst), record.NumRows()/2
	dst, failed = l.appendRows(dst, record.NewSlice(0, half))
	rest, failedRest := l.appendRows(nil, record.NewSlice(half, record.NumRows()))
	if len(dst) > start && len(rest) > 0 {
		dst = append(dst, l.separator...)
	}
	for _, failure := range failedRest {
		failed = append(failed, schema.RowError{Row: failure.Row + int(half), Err: failure.Err})
	}
	return append(dst, rest...), failed
}
