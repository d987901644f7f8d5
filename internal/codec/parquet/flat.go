package parquet

import (
	"encoding/binary"
	"hash/crc32"
	"io"
	"math/bits"
	"sort"
	"sync"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/bitutil"

	"github.com/jobrun/jobrun/schema"
)

// flatChunk reads a column that is not nested, and whose pages are plain or dictionary-encoded, as most are.
// Unlike a cursor it reads any rows, in any order and on several executors, and touches only the pages that hold them.
type flatChunk struct {
	leaf   *node
	stored *io.SectionReader
	codec  compress.Codec // nil if there is no compression
	pages  []flatPage
	// newColumn starts a column of so many rows. Getting it reads the dictionary.
	newColumn func() (func(rows int) flatColumn, error)
}

type flatPage struct {
	page
	first, end int64 // its rows in the group

	// mu guards content, and is held while that is loaded. The content does not change until it is dropped.
	mu      sync.Mutex
	content *pageContent
}

// pageContent is a page after decompression.
type pageContent struct {
	buffer   *[]byte
	validity []byte // nil if no row is null
	values   []byte
	// starts has, for plain text, where each value's length stands, and then where the last value ends.
	starts []int32
}

// span is the rows of a group from one up to another.
type span struct{ from, to int64 }

// newFlatChunk returns nil if the pages need a cursor.
func newFlatChunk(leaf *node, stored *io.SectionReader, pages []page, compression compress.Compression) *flatChunk {
	codec, err := compress.GetCodec(compression)
	if err != nil {
		return nil
	}
	if compression == compress.Codecs.Uncompressed { // whose codec does not notice a short page
		codec = nil
	}
	c := &flatChunk{leaf: leaf, stored: stored, codec: codec}
	var dictionary *page
	if len(pages) > 0 && pages[0].kind == dictionaryPage && pages[0].isCommon(leaf.depth) {
		dictionary, pages = &pages[0], pages[1:]
	}
	c.pages = make([]flatPage, len(pages))
	var row int64
	for i, p := range pages {
		// Old versions of parquet-java understate a chunk's size, which the library allows for.
		if p.kind == dictionaryPage || !p.isCommon(leaf.depth) || p.start+int64(p.storedSize) > stored.Size() {
			return nil
		}
		c.pages[i] = flatPage{page: p, first: row, end: row + int64(p.values)}
		row += int64(p.values)
	}
	c.newColumn = sync.OnceValues(func() (func(int) flatColumn, error) {
		if dictionary == nil {
			return leaf.flatColumns(&pageContent{}, 0), nil
		}
		content, err := c.load(*dictionary)
		if err != nil {
			return nil, err
		}
		defer putBuffer(content.buffer)
		return leaf.flatColumns(content, int(dictionary.values)), nil
	})
	return c
}

// buffers has one pool for each quarter of a power of two.
var buffers [4 * 32]sync.Pool

func bufferClass(size int) (class, rounded int) {
	size = max(size, 1<<10) - 1
	shift := bits.Len(uint(size)) - 3
	return 4*shift + size>>shift&3, (size>>shift + 1) << shift
}

// getBuffer returns memory of the given size, with slack. It may hold anything.
func getBuffer(size int) *[]byte {
	class, rounded := bufferClass(size + slack)
	buffer, ok := buffers[class].Get().(*[]byte)
	if !ok {
		buffer = new(make([]byte, rounded))
	}
	*buffer = (*buffer)[:size]
	return buffer
}

func putBuffer(buffer *[]byte) {
	class, _ := bufferClass(cap(*buffer))
	buffers[class].Put(buffer)
}

// unpack reads a page, verifies its checksum and decompresses it.
func (c *flatChunk) unpack(p page) (*[]byte, error) {
	stored := getBuffer(int(p.storedSize))
	defer putBuffer(stored)
	if _, err := io.ReadFull(p.in(c.stored), *stored); err != nil {
		return nil, err
	}
	if p.hasChecksum && crc32.ChecksumIEEE(*stored) != p.checksum {
		return nil, errChecksum
	}
	levels := int(p.repSize) + int(p.defSize)
	if p.repSize < 0 || p.defSize < 0 || levels > int(min(p.size, p.storedSize)) {
		return nil, errPageContent
	}
	buffer := getBuffer(int(p.size))
	copy(*buffer, (*stored)[:levels])
	content, rest := (*stored)[levels:], (*buffer)[levels:]
	if c.codec != nil && !p.uncompressed {
		var err error
		content, err = compress.Decode(c.codec, rest, content)
		if err != nil {
			return nil, err
		}
	}
	if len(content) != len(rest) {
		return nil, errPageContent
	}
	if len(content) > 0 && &content[0] != &rest[0] {
		copy(rest, content)
	}
	return buffer, nil
}

func (c *flatChunk) load(p page) (_ *pageContent, err error) {
	defer recoverAs(&err, "a page cannot be decoded")
	buffer, err := c.unpack(p)
	if err != nil {
		return nil, err
	}
	content, count := &pageContent{buffer: buffer, values: *buffer}, int(p.values)
	levels := (*buffer)[p.repSize:][:p.defSize]
	content.values = content.values[p.repSize+p.defSize:]
	if p.kind == dataPage && c.leaf.def > 0 {
		levels, content.values, err = cutPrefixed(content.values)
		if err != nil {
			return nil, err
		}
	}
	if p.kind != dictionaryPage && c.leaf.def > 0 {
		content.validity, err = (&hybrid{data: levels, width: 1}).readBitmap(count)
		if err != nil {
			return nil, err
		}
		count = content.present(0, count)
	}
	switch {
	case p.isCoded():
	case c.leaf.physical == parquet.Types.ByteArray:
		content.starts, err = findTexts(content.values, count)
	case count*c.leaf.physical.ByteSize() > len(content.values):
		err = errPageContent
	}
	return content, err
}

// cutPrefixed takes off bytes that follow their length.
func cutPrefixed(data []byte) (cut, rest []byte, err error) {
	if len(data) < 4 || int(binary.LittleEndian.Uint32(data)) > len(data)-4 {
		return nil, nil, errPageContent
	}
	end := 4 + int(binary.LittleEndian.Uint32(data))
	return data[4:end], data[end:], nil
}

func findTexts(data []byte, count int) ([]int32, error) {
	if 4*count > len(data) {
		return nil, errPageContent
	}
	starts, at := make([]int32, count+1), 0
	for i := range count {
		if at+4 > len(data) {
			return nil, errPageContent
		}
		at += 4 + int(binary.LittleEndian.Uint32(data[at:]))
		starts[i+1] = int32(at)
	}
	if at > len(data) {
		return nil, errPageContent
	}
	return starts, nil
}

// present counts the rows of a range that are not null.
func (p *pageContent) present(from, to int) int {
	if p.validity == nil || from == to {
		return to - from
	}
	return bitutil.CountSetBits(p.validity, from, to-from)
}

// pageAt returns the index of the page that holds a row.
func (c *flatChunk) pageAt(row int64) int {
	return sort.Search(len(c.pages), func(i int) bool { return c.pages[i].end > row })
}

// prepare loads the page of a row, unless another executor is at it. A fault is left for read to report.
func (c *flatChunk) prepare(row int64) {
	p := &c.pages[c.pageAt(row)]
	if p.mu.TryLock() {
		_, _ = c.contentOf(p)
		p.mu.Unlock()
	}
}

// contentOf needs the page's lock.
func (c *flatChunk) contentOf(p *flatPage) (*pageContent, error) {
	if p.content == nil {
		content, err := c.load(p.page)
		if err != nil {
			return nil, err
		}
		p.content = content
	}
	return p.content, nil
}

// drop frees the pages that end within some rows. Nobody may be reading those or any earlier rows.
func (c *flatChunk) drop(done span) {
	for i := c.pageAt(done.from); i < len(c.pages) && c.pages[i].end <= done.to; i++ {
		p := &c.pages[i]
		p.mu.Lock()
		if p.content != nil {
			putBuffer(p.content.buffer)
			p.content = nil
		}
		p.mu.Unlock()
	}
}

// read returns the rows of some ascending spans, which are so many in all.
func (c *flatChunk) read(spans []span, rows int) (_ arrow.Array, err error) {
	defer recoverAs(&err, "a page cannot be decoded")
	newColumn, err := c.newColumn()
	if err != nil {
		return nil, err
	}
	r := flatReading{column: newColumn(rows), rows: rows}
	for _, s := range spans {
		for from := s.from; from < s.to; from = r.page.end {
			if r.page == nil || from >= r.page.end {
				if err := r.open(c, &c.pages[c.pageAt(from)]); err != nil {
					return nil, err
				}
			}
			if err := r.add(int(from-r.page.first), int(min(s.to, r.page.end)-r.page.first)); err != nil {
				return nil, err
			}
		}
	}
	return r.column.finish(rows, r.validity)
}

// flatReading is the state of one read.
type flatReading struct {
	column     flatColumn
	rows, done int
	validity   []byte // nil until a null is met

	page    *flatPage
	content *pageContent
	indices hybrid
	// row and value count what has been passed of the page.
	row, value int
}

func (r *flatReading) open(c *flatChunk, p *flatPage) (err error) {
	p.mu.Lock()
	r.content, err = c.contentOf(p)
	p.mu.Unlock()
	r.page, r.row, r.value = p, 0, 0
	if err == nil && p.isCoded() {
		r.indices, err = newIndices(r.content.values)
	}
	return err
}

// add takes some rows of the open page.
func (r *flatReading) add(from, to int) error {
	skipped, present := r.content.present(r.row, from), r.content.present(from, to)
	if present < to-from {
		if r.validity == nil {
			r.validity = schema.AllValid(r.rows)
		}
		bitutil.CopyBitmap(r.content.validity, from, to-from, r.validity, r.done)
	}
	first := r.value + skipped
	r.row, r.value, r.done = to, first+present, r.done+to-from
	if !r.page.isCoded() {
		return r.column.addPlain(r.content, first, present)
	}
	if err := r.indices.skip(skipped); err != nil {
		return err
	}
	return r.column.addCoded(&r.indices, present)
}
