package parquet

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/metadata"
	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/internal/codec"
	arrowcodec "github.com/jobrun/jobrun/internal/codec/arrow"
	"github.com/jobrun/jobrun/schema"
)

// A block has at most this many rows, and about this many bytes if all its columns are read.
const (
	blockRows  = 16 << 10
	blockBytes = 2 << 20
)

const notParquet = "the file is cut short, damaged or not Parquet"

func open(r io.ReaderAt, size int64, target codec.Target) (library *file.Reader, columns []*node, err error) {
	defer recoverAs(&err, notParquet)
	properties := parquet.NewReaderProperties(nil)
	// Without this the library reads a whole column chunk at once.
	properties.BufferedStreamEnabled, properties.BufferSize = true, 32<<10
	properties.MaxCompressedPageSize, properties.MaxUncompressedPageSize = maxPage, maxPage
	properties.PageStreamingEnabled = true // for some large pages of text that stream.go does not read
	footer, err := readFooter(r, size)
	if err != nil {
		return nil, nil, err
	}
	library, err = file.NewParquetReader(io.NewSectionReader(r, 0, size), file.WithReadProps(properties),
		file.WithMetadata(footer))
	if err != nil {
		return nil, nil, fmt.Errorf("%s (%s)", notParquet, err.Error())
	}
	t := tree{dropNanos: target.DropNanos}
	columns, err = t.fields(library.MetaData().Schema.Root(), depth{}, 0)
	return library, columns, err
}

// ReadSchema returns the columns of a file, in a job's types.
func ReadSchema(r io.ReaderAt, size int64) (*arrow.Schema, error) {
	_, columns, err := open(r, size, codec.Target{})
	if err != nil {
		return nil, err
	}
	return arrowcodec.Columns(schema.Of(fieldsOf(columns)...))
}

type splitter struct {
	r       io.ReaderAt
	size    int64
	library *file.Reader
	// columns are those that are read, and foreign is their schema.
	columns   []*node
	foreign   *arrow.Schema
	converter *arrowcodec.Converter

	group      *rowGroup
	nextGroup  int
	nextBlock  int
	rowsBefore int64
}

// NewSplitter reads a file's rows, converted to the target's columns by name.
// The blocks read from r when they are decoded, so it must stay open until then.
func NewSplitter(r io.ReaderAt, size int64, target codec.Target) (codec.Splitter, error) {
	library, all, err := open(r, size, target)
	if err != nil {
		return nil, err
	}
	columns, matches := needed(all, target.Schema.Fields(), target.Used)
	if matches == 0 {
		return nil, fmt.Errorf("it has none of the schema's columns, but %.200s", strings.Join(schema.Names(fieldsOf(all)), ", "))
	}
	s := &splitter{r: r, size: size, library: library, columns: columns, foreign: schema.Of(fieldsOf(columns)...)}
	target.Used = nil // so that a missing column that is `not null` is refused in any case
	if s.converter, err = arrowcodec.NewConverter(s.foreign, target); err != nil {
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
		if s.group, err = s.openGroup(s.nextGroup); err != nil {
			return nil, fmt.Errorf("%s (row group %d: %s)", notParquet, s.nextGroup+1, err.Error())
		}
		s.nextGroup, s.nextBlock = s.nextGroup+1, 0
	}
	b := &block{s.group, s.nextBlock, s.rowsBefore}
	s.group.wanted.Store(b.number, true)
	s.nextBlock, s.rowsBefore = s.nextBlock+1, s.rowsBefore+int64(s.group.rowsOf(b.number))
	return b, nil
}

// rowGroup is shared by its blocks.
type rowGroup struct {
	*splitter
	library   *file.RowGroupReader
	number    int
	blockRows int64
	cursors   []*cursor
	// wanted has the blocks that have been handed out and not released.
	wanted sync.Map
}

func (s *splitter) openGroup(number int) (*rowGroup, error) {
	g := &rowGroup{splitter: s, library: s.library.RowGroup(number), number: number, blockRows: blockRows}
	if g.library.NumRows() == 0 {
		return g, nil
	}
	size, err := g.decodedSize()
	if err != nil {
		return nil, err
	}
	g.blockRows = int64(min(max(1, blockBytes*float64(g.library.NumRows())/size), blockRows))
	for _, leaf := range appendLeaves(nil, s.columns) {
		g.cursors = append(g.cursors, &cursor{group: g, leaf: leaf, ready: map[int]leafRun{}})
	}
	return g, nil
}

// decodedSize estimates the memory of the whole group. It counts the columns that are
// not read too, so that a file has the same blocks whatever a job uses of it.
func (g *rowGroup) decodedSize() (float64, error) {
	size := 1.0
	for i := range g.library.NumColumns() {
		meta, err := g.library.MetaData().ColumnChunk(i)
		if err != nil {
			return 0, err
		}
		if meta.NumValues() < g.library.NumRows() {
			return 0, errRowCount
		}
		valueSize := 8.0
		if meta.Type() == parquet.Types.ByteArray {
			chunk, err := g.pagesOf(meta)
			if err != nil {
				return 0, err
			}
			if first, err := readPageHeader(chunk, 0); err == nil && first.kind == dictionaryPage && first.values > 0 {
				valueSize = float64(first.size) / float64(first.values)
			}
		}
		size += max(float64(meta.TotalUncompressedSize()), valueSize*float64(meta.NumValues()))
	}
	return size, nil
}

func (g *rowGroup) pagesOf(meta *metadata.ColumnChunkMetaData) (*io.SectionReader, error) {
	start := meta.DataPageOffset()
	if dictionary := meta.DictionaryPageOffset(); dictionary > 0 && dictionary < start {
		start = dictionary
	}
	if start < int64(len(magic)) || meta.TotalCompressedSize() < 0 || meta.TotalCompressedSize() > g.size-start {
		return nil, errors.New("a column lies outside the file")
	}
	return io.NewSectionReader(g.r, start, meta.TotalCompressedSize()), nil
}

func (g *rowGroup) blocks() int { return int((g.library.NumRows() + g.blockRows - 1) / g.blockRows) }

func (g *rowGroup) rowsOf(block int) int {
	return int(min(g.blockRows, g.library.NumRows()-int64(block)*g.blockRows))
}

func (g *rowGroup) isWanted(block int) bool {
	_, wanted := g.wanted.Load(block)
	return wanted
}

type block struct {
	group      *rowGroup
	number     int
	rowsBefore int64
}

func (b *block) Decode() (codec.Decoded, error) {
	g := b.group
	leaves, err := b.readLeaves()
	columns := make([]arrow.Array, len(g.columns))
	for i := 0; i < len(columns) && err == nil; i++ {
		columns[i], leaves, err = g.columns[i].assemble(leaves)
	}
	if errors.Is(err, schema.ErrNanoseconds) || errors.Is(err, errLargePage) {
		return codec.Decoded{}, err
	} else if err != nil {
		return codec.Decoded{}, fmt.Errorf("row group %d is damaged or cannot be read: %s", g.number+1, err.Error())
	}
	return g.converter.Convert(array.NewRecord(g.foreign, columns, int64(g.rowsOf(b.number)))), nil
}

// readLeaves first takes the columns that no other executor is at.
func (b *block) readLeaves() ([]leafRun, error) {
	leaves := make([]leafRun, len(b.group.cursors))
	for _, wait := range []bool{false, true} {
		for i, c := range b.group.cursors {
			switch {
			case leaves[i].column != nil:
				continue
			case wait:
				c.mu.Lock()
			case !c.mu.TryLock():
				continue
			}
			var err error
			leaves[i], err = c.block(b.number)
			c.mu.Unlock()
			if err != nil {
				return nil, fmt.Errorf("column %q: %w", c.leaf.Name, err)
			}
		}
	}
	return leaves, nil
}

func (b *block) Line(unit int) int64 { return b.rowsBefore + int64(unit) + 1 }
func (b *block) Text(int) []byte     { return nil }
func (b *block) Release()            { b.group.wanted.Delete(b.number) }

// Size returns the block's share of the file's bytes.
func (b *block) Size() int64 {
	return int64(float64(b.group.size) * float64(b.group.rowsOf(b.number)) / float64(b.group.splitter.library.NumRows()))
}

// recoverAs turns a panic, which is how the library reports many faults, into an error.
func recoverAs(err *error, doing string) {
	if r := recover(); r != nil {
		*err = fmt.Errorf("%s: %v", doing, r)
	}
}
