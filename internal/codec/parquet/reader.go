package parquet

import (
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/codec"
	arrowcodec "github.com/jobrun/jobrun/internal/codec/arrow"
	"github.com/jobrun/jobrun/schema"
)

const notParquet = "the file is cut short, damaged or not Parquet"

func open(r io.ReaderAt, size int64, target codec.Target) (footer *footer, columns []*node, err error) {
	defer recoverAs(&err, notParquet)
	footer, err = readFooter(r, size)
	if err != nil {
		return nil, nil, err
	}
	t := tree{dropNanos: target.DropNanos}
	columns, err = t.fields(footer.Schema.Root(), depth{}, 0)
	return footer, columns, err
}

func openLibrary(r io.ReaderAt, size int64, footer *footer) (*file.Reader, error) {
	properties := parquet.NewReaderProperties(nil)
	// Without this the library reads a whole column chunk at once.
	properties.BufferedStreamEnabled, properties.BufferSize = true, 32<<10
	properties.MaxCompressedPageSize, properties.MaxUncompressedPageSize = maxPage, maxPage
	properties.PageStreamingEnabled = true // for some large pages of text that stream.go does not read
	library, err := file.NewParquetReader(io.NewSectionReader(r, 0, size), file.WithReadProps(properties),
		file.WithMetadata(footer.FileMetaData))
	if err != nil {
		return nil, fmt.Errorf("%s (%s)", notParquet, err.Error())
	}
	return library, nil
}

type splitter struct {
	r       io.ReaderAt
	size    int64
	footer  *footer
	library *file.Reader
	// columns are those that are read, and foreign is their schema.
	columns   []*node
	foreign   *arrow.Schema
	converter *arrowcodec.Converter
	filter    *filter // may be nil
	// indexMu guards the library's reader of page indexes.
	indexMu sync.Mutex

	group      *rowGroup
	nextGroup  int
	nextBlock  int
	rowsBefore int64
}

// NewSplitter reads a file's rows, converted to the target's columns by name.
// The blocks read from r when they are decoded, so it must stay open until then.
func NewSplitter(r io.ReaderAt, size int64, target codec.Target) (codec.Splitter, error) {
	footer, all, err := open(r, size, target)
	if err != nil {
		return nil, err
	}
	library, err := openLibrary(r, size, footer)
	if err != nil {
		return nil, err
	}
	columns, matches := needed(all, target.Schema.Fields(), target.Used)
	if matches == 0 {
		return nil, fmt.Errorf("it has none of the schema's columns, but %.200s", strings.Join(schema.Names(fieldsOf(all)), ", "))
	}
	s := &splitter{r: r, size: size, footer: footer, library: library, columns: columns, foreign: schema.Of(fieldsOf(columns)...)}
	target.Used = nil // so that a missing column that is `not null` is refused in any case
	s.converter, err = arrowcodec.NewConverter(s.foreign, target)
	if err != nil {
		return nil, err
	}
	s.filter, err = newFilter(columns, target)
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (s *splitter) Next() (_ codec.Block, err error) {
	defer recoverAs(&err, notParquet)
	for s.group == nil || s.nextBlock == s.group.blocks() {
		if s.nextGroup == s.library.NumRowGroups() {
			return nil, io.EOF
		}
		s.group, err = s.openGroup(s.nextGroup)
		if err != nil {
			return nil, fmt.Errorf("%s (row group %d: %s)", notParquet, s.nextGroup+1, err.Error())
		}
		s.nextGroup, s.nextBlock = s.nextGroup+1, 0
	}
	b := &block{s.group, s.nextBlock, s.rowsBefore}
	s.nextBlock, s.rowsBefore = s.nextBlock+1, s.rowsBefore+int64(s.group.rowsOf(b.number))
	return b, nil
}

// recoverAs turns a panic, which is how the library reports many faults, into an error.
func recoverAs(err *error, doing string) {
	if r := recover(); r != nil {
		*err = fmt.Errorf("%s: %v", doing, r)
	}
}
