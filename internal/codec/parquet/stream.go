package parquet

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"math/bits"
	"slices"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	pqschema "github.com/apache/arrow-go/v18/parquet/schema"
)

// The library holds each page whole, both compressed and not. DuckDB writes pages of up to
// 100 MB, so a column with large pages is read here instead, by the format's Encodings.md.

// largePage is the size above which that is done. It is a variable for the tests.
var largePage int32 = 2 << 20

var errPageContent = errors.New("a page does not hold what its header says")

// newStream returns nil for a type or compression that is left to the library.
func newStream(chunk *io.SectionReader, list []page, column *pqschema.Column, compression compress.Compression) chunkReader {
	p := pages{chunk: chunk, column: column, unpack: unpackers[compression], list: list}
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

	list    []page // those that have not been opened
	inPage  int64  // entries that have not been read
	header  page
	content *bufio.Reader
	// texts holds the strings of the last read.
	texts []byte
}

// stream is a [pageReader] that holds only a small part of a page.
type stream[T any] struct {
	pages
	readPlain func(*pages, []T) error

	dictionary        []T
	rep, def, indices hybrid
	err               error
}

func (s *stream[T]) Err() error { return s.err }
func (*stream[T]) Close() error { return nil }

func (s *stream[T]) HasNext() bool {
	for s.inPage == 0 && len(s.list) > 0 && s.err == nil {
		s.err = s.openPage()
	}
	return s.inPage > 0 && s.err == nil
}

func (s *stream[T]) openPage() (err error) {
	s.header, s.list = s.list[0], s.list[1:]
	content, err := s.unpack(s.header.in(s.chunk))
	if err != nil {
		return err
	}
	s.content = bufio.NewReaderSize(content, 32<<10)
	if s.header.kind == dictionaryPage {
		s.dictionary, s.texts = make([]T, s.header.values), make([]byte, 0, s.header.size)
		err, s.texts = errors.Join(s.readPlain(&s.pages, s.dictionary), s.endPage()), nil // the dictionary keeps them
		return err
	}
	s.inPage = int64(s.header.values)
	s.rep, err = s.readLevels(s.column.MaxRepetitionLevel())
	if err != nil {
		return err
	}
	s.def, err = s.readLevels(s.column.MaxDefinitionLevel())
	if err != nil || s.header.encoding == parquet.Encodings.Plain {
		return err
	}
	indices, err := io.ReadAll(io.LimitReader(s.content, int64(s.header.size)))
	if err != nil {
		return err
	}
	s.indices, err = newIndices(slices.Grow(indices, slack))
	return err
}

// endPage reads on to the checksum, with which gzip and zstd end.
func (p *pages) endPage() error {
	_, err := io.Copy(io.Discard, p.content)
	return err
}

func (p *pages) readLevels(highest int16) (hybrid, error) {
	if highest == 0 {
		return hybrid{left: int(p.inPage)}, nil
	}
	size, err := p.readLength()
	levels := make([]byte, size, size+slack)
	if err == nil {
		_, err = io.ReadFull(p.content, levels)
	}
	return hybrid{data: levels, width: bits.Len(uint(highest))}, err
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
	err = readHybrid(&s.def, def[:entries])
	if err == nil && rep != nil {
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
	s.inPage -= entries
	if err == nil && s.inPage == 0 {
		err = s.endPage()
	}
	if errors.Is(err, io.EOF) { // which the cursor would take for the end of the chunk
		err = errPageContent
	}
	return entries, defined, err
}

func (s *stream[T]) readValues(values []T) error {
	if s.header.isCoded() {
		return lookUp(&s.indices, s.dictionary, values)
	}
	return s.readPlain(&s.pages, values)
}

func readFixed[T any](p *pages, values []T) error {
	_, err := io.ReadFull(p.content, bytesOf(values))
	return err
}

// readBuffered takes the texts that lie whole in the buffer, with one copy, and returns their number.
func readBuffered[T ~[]byte](p *pages, values []T) (count int) {
	window, _ := p.content.Peek(p.content.Buffered())
	start := len(p.texts)
	p.texts = append(p.texts, window...)
	rest := p.texts[start:]
	for ; count < len(values); count++ {
		text, after, err := cutPrefixed(rest)
		if err != nil {
			break
		}
		values[count], rest = text, after
	}
	p.texts = p.texts[:len(p.texts)-len(rest)]
	_, _ = p.content.Discard(len(window) - len(rest)) // they are buffered
	return count
}

func readTexts[T ~[]byte](p *pages, values []T) (err error) {
	p.texts = p.texts[:0]
	length, prefixed := p.column.TypeLength(), p.column.PhysicalType() == parquet.Types.ByteArray
	for i := 0; i < len(values); i++ {
		if prefixed {
			i += readBuffered(p, values[i:])
			if i == len(values) {
				break
			}
			length, err = p.readLength()
			if err != nil {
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
