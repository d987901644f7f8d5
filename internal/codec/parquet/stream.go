package parquet

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/bits"
	"slices"
	"unsafe"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	pqschema "github.com/apache/arrow-go/v18/parquet/schema"
)

// The library holds each page whole, both compressed and not. DuckDB writes pages of up to
// 100 MB, so a column with large pages is read here instead, by the format's Encodings.md.

// largePage is the size above which that is done. It is a variable for the tests.
var largePage int32 = 2 << 20

var errPageContent = errors.New("a page does not hold what its header says")

// canStream reports whether a page is of a kind that a stream reads.
func (h pageHeader) canStream() bool {
	switch h.encoding {
	case parquet.Encodings.Plain, parquet.Encodings.PlainDict, parquet.Encodings.RLEDict:
		return h.kind == dictionaryPage || h.kind == dataPage && h.hybridLevels
	}
	return false
}

// newStream returns nil for a type or compression that is left to the library.
func newStream(chunk *io.SectionReader, entries int64, column *pqschema.Column, compression compress.Compression) chunkReader {
	p := pages{chunk: chunk, column: column, unpack: unpackers[compression], inChunk: entries}
	if p.unpack == nil {
		return nil
	}
	switch column.PhysicalType() {
	case parquet.Types.Int32:
		return &stream[int32]{pages: p, readPlain: readFixed[int32]}
	case parquet.Types.Int64:
		return &stream[int64]{pages: p, readPlain: readFixed[int64]}
	case parquet.Types.Int96:
		return &stream[parquet.Int96]{pages: p, readPlain: readFixed[parquet.Int96]}
	case parquet.Types.Float:
		return &stream[float32]{pages: p, readPlain: readFixed[float32]}
	case parquet.Types.Double:
		return &stream[float64]{pages: p, readPlain: readFixed[float64]}
	case parquet.Types.ByteArray:
		return &stream[parquet.ByteArray]{pages: p, readPlain: readTexts[parquet.ByteArray]}
	case parquet.Types.FixedLenByteArray:
		return &stream[parquet.FixedLenByteArray]{pages: p, readPlain: readTexts[parquet.FixedLenByteArray]}
	}
	return nil
}

// pages is the position in a column chunk.
type pages struct {
	chunk  *io.SectionReader
	column *pqschema.Column
	unpack func(stored *io.SectionReader) (io.Reader, error)

	next            int64 // where the next page starts
	inChunk, inPage int64 // entries that have not been read
	header          pageHeader
	content         *bufio.Reader
	// texts holds the strings of the last read.
	texts []byte
}

// stream is a [pageReader] that holds only a small part of a page.
type stream[T any] struct {
	pages
	readPlain func(*pages, []T) error

	dictionary        []T
	rep, def, indices hybrid
	chosen            []int32
	err               error
}

func (s *stream[T]) Err() error { return s.err }
func (*stream[T]) Close() error { return nil }

func (s *stream[T]) HasNext() bool {
	for s.inPage == 0 && s.inChunk > 0 && s.err == nil {
		s.err = s.openPage()
	}
	return s.inPage > 0 && s.err == nil
}

func (s *stream[T]) openPage() (err error) {
	if s.header, err = readPageHeader(s.chunk, s.next); err != nil {
		return err
	}
	start, size := s.next+int64(s.header.length), int64(s.header.storedSize)
	content, err := s.unpack(io.NewSectionReader(s.chunk, start, size))
	if err != nil {
		return err
	}
	s.next, s.content = start+size, bufio.NewReaderSize(content, 32<<10)
	if s.header.kind == dictionaryPage {
		s.dictionary, s.texts = make([]T, s.header.values), make([]byte, 0, s.header.size)
		err, s.texts = errors.Join(s.readPlain(&s.pages, s.dictionary), s.endPage()), nil // the dictionary keeps them
		return err
	}
	s.inPage = int64(s.header.values)
	if s.rep, err = s.readLevels(s.column.MaxRepetitionLevel()); err != nil {
		return err
	}
	if s.def, err = s.readLevels(s.column.MaxDefinitionLevel()); err != nil || s.header.encoding == parquet.Encodings.Plain {
		return err
	}
	width, _ := s.content.ReadByte() // a page of nulls may lack it, and any other then lacks its indices too
	if s.indices = (hybrid{source: s.content, width: int(width)}); width > 32 {
		return errPageContent
	}
	return nil
}

// endPage reads on to the checksum, with which gzip and zstd end.
func (p *pages) endPage() error {
	_, err := io.Copy(io.Discard, p.content)
	return err
}

func (p *pages) readLevels(highest int16) (hybrid, error) {
	if highest == 0 {
		return hybrid{run: int(p.inPage)}, nil
	}
	size, err := p.readLength()
	levels := make([]byte, size)
	if err == nil {
		_, err = io.ReadFull(p.content, levels)
	}
	return hybrid{source: bytes.NewReader(levels), width: bits.Len(uint(highest))}, err
}

func (p *pages) readLength() (int, error) {
	prefix, err := p.content.Peek(4)
	if err != nil || binary.LittleEndian.Uint32(prefix) > uint32(p.header.size) {
		return 0, errPageContent
	}
	length := int(binary.LittleEndian.Uint32(prefix))
	_, err = p.content.Discard(4)
	return length, err
}

func (s *stream[T]) ReadBatchInPage(size int64, values []T, def, rep []int16) (entries int64, defined int, err error) {
	entries = min(size, s.inPage)
	if err = readHybrid(&s.def, def[:entries]); err == nil && rep != nil {
		err = readHybrid(&s.rep, rep[:entries])
	}
	highest := s.column.MaxDefinitionLevel()
	for _, level := range def[:entries] {
		if level == highest {
			defined++
		}
	}
	if err == nil {
		err = s.readValues(values[:defined])
	}
	if s.inPage, s.inChunk = s.inPage-entries, s.inChunk-entries; err == nil && s.inPage == 0 {
		err = s.endPage()
	}
	if errors.Is(err, io.EOF) { // which the cursor would take for the end of the chunk
		err = errPageContent
	}
	return entries, defined, err
}

func (s *stream[T]) readValues(values []T) error {
	if s.header.encoding == parquet.Encodings.Plain {
		return s.readPlain(&s.pages, values)
	}
	s.chosen = slices.Grow(s.chosen[:0], len(values))[:len(values)]
	if err := readHybrid(&s.indices, s.chosen); err != nil {
		return err
	}
	for i, index := range s.chosen {
		if uint(index) >= uint(len(s.dictionary)) {
			return errPageContent
		}
		values[i] = s.dictionary[index]
	}
	return nil
}

// readFixed takes the machine to be little-endian, as Arrow does.
func readFixed[T any](p *pages, values []T) error {
	var one T
	_, err := io.ReadFull(p.content, unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(one))))
	return err
}

func readTexts[T ~[]byte](p *pages, values []T) (err error) {
	p.texts = p.texts[:0]
	length, prefixed := p.column.TypeLength(), p.column.PhysicalType() == parquet.Types.ByteArray
	for i := range values {
		if prefixed {
			if length, err = p.readLength(); err != nil {
				return err
			}
		}
		start := len(p.texts)
		if start+length > int(p.header.size) {
			return errPageContent
		}
		p.texts = slices.Grow(p.texts, length)[:start+length]
		values[i] = p.texts[start:]
		if _, err := io.ReadFull(p.content, values[i]); err != nil {
			return err
		}
	}
	return nil
}

// hybrid reads what appendHybrid writes.
type hybrid struct {
	source io.ByteReader
	width  int
	// run is how many numbers are left of a run, which are packed or else all word.
	run    int
	packed bool
	word   uint64
	filled int // bits of word
}

func readHybrid[T int16 | int32](h *hybrid, numbers []T) error {
	for i := range numbers {
		for h.run == 0 {
			head, err := binary.ReadUvarint(h.source)
			if err != nil {
				return err
			}
			h.run, h.packed, h.word, h.filled = int(uint32(head>>1)), head&1 == 1, 0, 0
			if h.packed {
				h.run *= 8
			}
		}
		for ; h.filled < h.width; h.filled += 8 {
			next, err := h.source.ReadByte()
			if err != nil {
				return err
			}
			h.word |= uint64(next) << h.filled
		}
		numbers[i] = T(h.word & (1<<h.width - 1))
		if h.run--; h.packed {
			h.word, h.filled = h.word>>h.width, h.filled-h.width
		}
	}
	return nil
}
