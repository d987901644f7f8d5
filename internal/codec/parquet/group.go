package parquet

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/metadata"
	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/schema"
)

// A block has at most this many rows, and about this many bytes if all its columns are read.
const (
	blockRows  = 16 << 10
	blockBytes = 2 << 20
)

// rowGroup is shared by its blocks.
type rowGroup struct {
	*splitter
	library   *file.RowGroupReader
	number    int
	blockRows int64
	// ruledOut says that by its statistics the filter keeps none of its rows.
	ruledOut bool
	// chunks has one entry for each of the splitter's columns.
	chunks []*columnChunk
	// leaves counts their leaves, whose pages have the size unpacked.
	leaves   int32
	unpacked int64

	// mu guards the rest: the blocks that are decoded or released, and the first that is not.
	mu       sync.Mutex
	finished map[int]bool
	oldest   int
}

// columnChunk reads one column of a group: as a flat chunk if it can, and else with a cursor for each leaf.
type columnChunk struct {
	cursors []*cursor
	// flat is set by open.
	open func() error
	flat atomic.Pointer[flatChunk]
}

// readFlat is false in the tests that hold flat chunks against the library.
var readFlat = true

func (s *splitter) openGroup(number int) (*rowGroup, error) {
	if err := s.footer.load(number); err != nil {
		return nil, err
	}
	g := &rowGroup{splitter: s, library: s.library.RowGroup(number), number: number, blockRows: blockRows}
	g.finished = map[int]bool{}
	if g.library.NumRows() == 0 {
		return g, nil
	}
	size, err := g.decodedSize()
	if err != nil {
		return nil, err
	}
	g.blockRows = int64(min(max(1, blockBytes*float64(g.library.NumRows())/size), blockRows))
	g.ruledOut = s.filter != nil && !s.filter.mayKeep(g.bounds)
	if g.ruledOut {
		return g, nil
	}
	for _, column := range s.columns {
		c := &columnChunk{}
		for _, leaf := range appendLeaves(nil, []*node{column}) {
			meta, err := g.library.MetaData().ColumnChunk(leaf.column)
			if err != nil {
				return nil, err
			}
			g.leaves++
			g.unpacked += meta.TotalUncompressedSize()
			c.cursors = append(c.cursors, &cursor{group: g, leaf: leaf, meta: meta, ready: map[int]leafRun{}})
		}
		c.open = sync.OnceValue(func() error { return c.openFlat(column) })
		g.chunks = append(g.chunks, c)
	}
	return g, nil
}

// isLarge reports whether a page should be streamed. That depends on how many others are held beside it.
func (g *rowGroup) isLarge(p page) bool {
	limit := max(largePage/8, min(largePage, 2*smallGroup*largePage/g.leaves))
	return p.kind != dictionaryPage && p.size > limit && g.unpacked > smallGroup*int64(largePage)
}

// smallGroup is the size, in large pages, up to which a group's pages are held whole.
const smallGroup = 12

func (c *columnChunk) openFlat(column *node) error {
	if !readFlat || !column.isFlat() {
		return nil
	}
	cursor := c.cursors[0]
	stored, pages, err := cursor.listPages()
	if err != nil {
		return err
	}
	if slices.ContainsFunc(pages, cursor.group.isLarge) {
		return nil
	}
	flat := newFlatChunk(column, stored, pages, cursor.meta.Compression())
	if flat != nil && (len(flat.pages) == 0 || flat.pages[len(flat.pages)-1].end != cursor.group.library.NumRows()) {
		return errRowCount
	}
	if f := cursor.group.filter; flat != nil && f != nil && f.Uses().Has(column.Name) {
		cursor.group.readPageIndex(flat)
	}
	c.flat.Store(flat)
	return nil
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

func (g *rowGroup) isFinished(block int) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return block < g.oldest || g.finished[block]
}

// finish frees the pages that no block needs any more.
func (g *rowGroup) finish(block int) {
	g.mu.Lock()
	before := g.oldest
	if block >= before {
		g.finished[block] = true
	}
	for ; g.finished[g.oldest]; g.oldest++ {
		delete(g.finished, g.oldest)
	}
	done := span{int64(before) * g.blockRows, int64(g.oldest) * g.blockRows}
	g.mu.Unlock()
	if done.from == done.to {
		return
	}
	if done.to >= g.library.NumRows() {
		g.footer.RowGroups[g.number] = nil
	}
	for _, c := range g.chunks {
		if flat := c.flat.Load(); flat != nil {
			flat.drop(done)
		}
	}
}

type block struct {
	group      *rowGroup
	number     int
	rowsBefore int64
}

func (b *block) Decode() (decoded codec.Decoded, err error) {
	defer b.Release()
	g := b.group
	columns := make([]arrow.Array, len(g.columns))
	if g.filter == nil {
		decoded, err = b.decodeRows(columns, nil)
	} else {
		decoded, err = b.decodeFiltered(columns)
	}
	if err == nil || errors.Is(err, schema.ErrNanoseconds) || errors.Is(err, errLargePage) {
		return decoded, err
	}
	return decoded, fmt.Errorf("row group %d is damaged or cannot be read: %s", g.number+1, err.Error())
}

func (b *block) span() span {
	from := int64(b.number) * b.group.blockRows
	return span{from, from + int64(b.group.rowsOf(b.number))}
}

// decodeRows gives some rows of the block, or all for nil. Columns has those that were read whole before.
func (b *block) decodeRows(columns []arrow.Array, rows []int32) (codec.Decoded, error) {
	g, count := b.group, b.group.rowsOf(b.number)
	var missing []int
	for i, column := range columns {
		if column == nil {
			missing = append(missing, i)
		} else if rows != nil {
			columns[i] = schema.Take(column, rows)
		}
	}
	if err := b.read(columns, missing, rows); err != nil {
		return codec.Decoded{}, err
	}
	if rows != nil {
		count = len(rows)
	}
	return g.converter.Convert(array.NewRecord(g.foreign, columns, int64(count))), nil
}

// read fills the wanted columns with some rows, or all for nil. It first does what no other executor is at.
func (b *block) read(columns []arrow.Array, wanted []int, rows []int32) error {
	g, whole := b.group, b.span()
	spans, sparse := b.spansOf(rows)
	for _, i := range wanted {
		c := g.chunks[i]
		if err := c.open(); err != nil {
			return fmt.Errorf("column %q: %w", g.columns[i].Name, err)
		}
		if flat := c.flat.Load(); flat != nil {
			flat.prepare(spans[0].from)
			flat.prepare(spans[len(spans)-1].to - 1)
			continue
		}
		for _, cursor := range c.cursors {
			cursor.prepare(b.number)
		}
	}
	for _, i := range wanted {
		var err error
		flat := g.chunks[i].flat.Load()
		switch {
		case flat == nil:
			columns[i], err = b.assemble(i)
		case sparse:
			columns[i], err = flat.read(spans, len(rows))
		default:
			columns[i], err = flat.read(spans, int(whole.to-whole.from))
		}
		if err != nil {
			return fmt.Errorf("column %q: %w", g.columns[i].Name, err)
		}
		if rows != nil && (flat == nil || !sparse) {
			columns[i] = schema.Take(columns[i], rows)
		}
	}
	return nil
}

// spansOf returns the runs of some rows if there are few, and otherwise the whole block, which is then faster to read.
func (b *block) spansOf(rows []int32) (spans []span, sparse bool) {
	const rowsForASpan = 32 // which take as long as starting one
	whole := b.span()
	for _, row := range rows {
		at := whole.from + int64(row)
		switch {
		case len(spans) > 0 && spans[len(spans)-1].to == at:
			spans[len(spans)-1].to++
		case int64(len(spans))*rowsForASpan > whole.to-whole.from:
			return []span{whole}, false
		default:
			spans = append(spans, span{at, at + 1})
		}
	}
	if spans == nil {
		return []span{whole}, false
	}
	return spans, true
}

func (b *block) assemble(column int) (arrow.Array, error) {
	cursors := b.group.chunks[column].cursors
	leaves := make([]leafRun, len(cursors))
	for i, c := range cursors {
		var err error
		leaves[i], err = c.take(b.number)
		if err != nil {
			return nil, err
		}
	}
	assembled, _, err := b.group.columns[column].assemble(leaves)
	return assembled, err
}

func (b *block) Line(unit int) int64 { return b.rowsBefore + int64(unit) + 1 }
func (b *block) Text(int) []byte     { return nil }
func (b *block) Release()            { b.group.finish(b.number) }

// Size returns the block's share of the file's bytes.
func (b *block) Size() int64 {
	return int64(float64(b.group.size) * float64(b.group.rowsOf(b.number)) / float64(b.group.footer.NumRows))
}
