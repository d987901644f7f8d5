package avro

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/schema"
)

const magic = "Obj\x01"

// MarkerBytes is the size of the marker with which the header and each block of a container file end.
const MarkerBytes = 16

type header struct {
	schema, codec string
	marker        [MarkerBytes]byte
}

var (
	errNotAvro = errors.New("it is not an Avro container file")
	errCut     = errors.New("the file is cut short")
	errMarker  = errors.New("a block does not end with the file's marker")
)

func cut(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errCut
	}
	return err
}

func readHeader(r *bufio.Reader) (h header, _ error) {
	if start, err := r.Peek(len(magic)); string(start) != magic {
		if err != nil && !errors.Is(err, io.EOF) {
			return h, err
		}
		return h, errNotAvro
	}
	_, _ = r.Discard(len(magic)) // it is buffered
	room := int64(2 * maxSchemaBytes)
	text := func() (string, error) {
		size, err := binary.ReadVarint(r)
		room -= max(size, 1)
		if err == nil && (size < 0 || room < 0) {
			err = fmt.Errorf("its header is damaged, or over the limit of %d MiB", 2*maxSchemaBytes>>20)
		}
		var value bytes.Buffer
		if err == nil {
			_, err = io.CopyN(&value, r, size)
		}
		return value.String(), err
	}
	for {
		count, err := binary.ReadVarint(r)
		if count == 0 && err == nil {
			break
		}
		if count < 0 && err == nil {
			count = -count
			_, err = binary.ReadVarint(r)
		}
		for ; count > 0 && err == nil; count-- {
			var key, value string
			key, err = text()
			if err == nil {
				value, err = text()
			}
			switch key {
			case "avro.schema":
				h.schema = value
			case "avro.codec":
				h.codec = value
			}
		}
		if err != nil {
			return h, cut(err)
		}
	}
	h.codec = cmp.Or(h.codec, plain)
	_, err := io.ReadFull(r, h.marker[:])
	return h, cut(err)
}

// ReadSchema returns the columns of a container file.
func ReadSchema(r io.Reader) (*arrow.Schema, error) {
	h, err := readHeader(bufio.NewReader(r))
	if err != nil {
		return nil, err
	}
	parsed, err := Parse(h.schema)
	if err != nil {
		return nil, err
	}
	return parsed.Columns()
}

// Files reads container files. Those that follow each other mostly have one schema, which is then planned once.
type Files struct {
	// Reader is as for [NewDecoder].
	Reader *Schema

	mu      sync.Mutex
	writer  *Schema
	target  codec.Target
	decoder *Decoder
}

func (f *Files) plan(text string, target codec.Target) (*Schema, *Decoder, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.writer == nil || f.writer.Text != text || f.target != target {
		writer, err := Parse(text)
		if err != nil {
			return nil, nil, err
		}
		decoder, err := NewDecoder(writer, f.Reader, target)
		if err != nil {
			return nil, nil, err
		}
		f.writer, f.target, f.decoder = writer, target, decoder
	}
	return f.writer, f.decoder, nil
}

// Split reads the header of a file.
func (f *Files) Split(r io.Reader, target codec.Target) (codec.Splitter, error) {
	s := &splitter{file: bufio.NewReaderSize(r, 32<<10)}
	var err error
	s.header, err = readHeader(s.file)
	if err == nil {
		err = checkCodec(s.codec)
	}
	if err == nil {
		s.writer, s.decoder, err = f.plan(s.schema, target)
	}
	return s, err
}

// A batch joins small blocks, which the executors inflate. A large block is inflated by the splitter,
// and cut between rows. Where batches end depends only on the file.
const (
	batchRows   = 16 << 10
	batchBytes  = 512 << 10
	batchBlocks = 64
	// smallBlock is as stored. Deflate makes at most about a thousand times as much of it.
	smallBlock = 120 << 10
)

type splitter struct {
	header
	file    *bufio.Reader
	writer  *Schema
	decoder *Decoder
	// rows counts those of earlier batches.
	rows int64

	// count and size are of a block of which only they have been read, if hasNext.
	count, size int64
	hasNext     bool
	large       *largeBlock
}

func (s *splitter) Next() (codec.Block, error) {
	b := &batch{decoder: s.decoder, codec: s.codec, before: s.rows}
	if err := s.fill(b); err != nil {
		return nil, damaged(s.rows+int64(b.rows), err)
	}
	if b.blocks == nil {
		return nil, io.EOF
	}
	s.rows += int64(b.rows)
	return b, nil
}

func damaged(rows int64, err error) error {
	if errors.Is(err, errCut) {
		return fmt.Errorf("%w after row %d", err, rows)
	}
	return fmt.Errorf("the file cannot be read after row %d: %w", rows, err)
}

func (s *splitter) fill(b *batch) error {
	for len(b.blocks) < batchBlocks {
		if s.large != nil {
			return s.cutLarge(b)
		}
		if err := s.peek(); err != nil || !s.hasNext {
			return err
		}
		fits := s.count <= int64(batchRows-b.rows) && s.size <= int64(min(smallBlock, batchBytes-len(b.stored)))
		if !fits && b.blocks != nil {
			return nil
		}
		s.hasNext = false
		read := s.readSmall
		if !fits {
			read = s.openLarge
		}
		if err := read(b); err != nil {
			return err
		}
	}
	return nil
}

func (s *splitter) peek() (err error) {
	if s.hasNext {
		return nil
	}
	if _, err := s.file.Peek(1); errors.Is(err, io.EOF) {
		return nil
	}
	s.count, err = binary.ReadVarint(s.file)
	if err == nil {
		s.size, err = binary.ReadVarint(s.file)
	}
	if err == nil && (s.count < 0 || s.size < 0) {
		err = errLength
	}
	s.hasNext = true
	return cut(err)
}

func (s *splitter) readSmall(b *batch) error {
	start := len(b.stored)
	if start > 0 { // a file of one small block gets no large buffer
		b.stored = slices.Grow(b.stored, batchBytes-start)
	}
	b.stored = slices.Grow(b.stored, int(s.size))[:start+int(s.size)]
	if _, err := io.ReadFull(s.file, b.stored[start:]); err != nil {
		return cut(err)
	}
	if err := s.readMarker(); err != nil {
		return err
	}
	b.add(int(s.count))
	return nil
}

func (s *splitter) readMarker() error {
	marker, err := s.file.Peek(MarkerBytes)
	if err == nil && !bytes.Equal(marker, s.marker[:]) {
		return errMarker
	}
	if err == nil {
		_, err = s.file.Discard(MarkerBytes)
	}
	return cut(err)
}

type largeBlock struct {
	stored  *io.LimitedReader
	content io.Reader
	// rest has been inflated and not yet cut, and left counts the rows that are still to come.
	rest  []byte
	left  int64
	ended bool
}

func (s *splitter) openLarge(*batch) (err error) {
	s.large = &largeBlock{stored: &io.LimitedReader{R: s.file, N: s.size}, left: s.count}
	s.large.content, err = new(inflater).open(s.codec, s.large.stored)
	if err != nil && s.large.stored.N > 0 && s.codec == snappy && !errors.Is(err, errInflated) {
		return errCut
	}
	return err
}

func (s *splitter) cutLarge(b *batch) error {
	l, rows, end := s.large, 0, 0
	for rows == 0 && l.left > 0 {
		if err := l.readOn(); err != nil {
			return err
		}
		c := cursor{data: l.rest, room: baseRoom + swell*len(l.rest)}
		for int64(rows) < min(l.left, batchRows) && end < batchBytes {
			c.skip(s.writer.row, 0)
			if c.damage != nil {
				break
			}
			rows, end = rows+1, c.at
		}
		if rows > 0 && end == 0 && l.left > 1<<24 { // rows that take no bytes cost a file nothing, however many it claims
			return errSwollen
		}
		switch {
		case c.damage != nil && !errors.Is(c.damage, errShort):
			return c.damage
		case rows == 0 && l.ended && l.stored.N > 0:
			return errCut
		case rows == 0 && l.ended:
			return errShort
		case rows == 0 && len(l.rest) > schema.MaxRecordBytes:
			return fmt.Errorf("a row is over the limit of %d MiB", schema.MaxRecordBytes>>20)
		case rows == 0:
			l.rest = slices.Grow(l.rest, len(l.rest))
		}
	}
	b.codec, b.stored = plain, l.rest[:end]
	b.add(rows)
	l.rest, l.left = l.rest[end:], l.left-int64(rows)
	if l.left > 0 {
		return nil
	}
	s.large = nil
	if err := l.readOn(); err != nil {
		return err
	}
	if len(l.rest) > 0 {
		return errLeftOver
	}
	if _, err := io.Copy(io.Discard, l.stored); err != nil { // Python leaves three bytes of a checksum after deflate
		return err
	}
	return s.readMarker()
}

// readOn fills rest. It leaves alone the bytes before that, which earlier batches have.
func (l *largeBlock) readOn() error {
	if cap(l.rest) < batchBytes {
		l.rest = append(make([]byte, 0, 2*batchBytes), l.rest...)
	}
	for len(l.rest) < cap(l.rest) && !l.ended {
		n, err := l.content.Read(l.rest[len(l.rest):cap(l.rest)])
		l.rest, l.ended = l.rest[:len(l.rest)+n], err == io.EOF
		if err != nil && !l.ended {
			return cut(err)
		}
	}
	return nil
}

// batch is the [codec.Block] of some of a file's blocks.
type batch struct {
	decoder *Decoder
	codec   string
	stored  []byte
	blocks  []block
	rows    int
	before  int64
}

type block struct{ rows, end int }

func (b *batch) add(rows int) {
	b.blocks, b.rows = append(b.blocks, block{rows, len(b.stored)}), b.rows+rows
}

func (b *batch) Decode() (codec.Decoded, error) {
	f := inflaters.Get().(*inflater)
	defer f.release()
	r, start, limit := b.decoder.newRows(b.rows, len(b.stored)), 0, maxBatchInflated
	for _, one := range b.blocks {
		content, err := f.inflate(b.codec, b.stored[start:one.end], limit)
		if err == nil {
			err = r.readBlock(content, one.rows)
		}
		if err != nil {
			return codec.Decoded{}, damaged(b.before+int64(r.units), err)
		}
		start, limit = one.end, limit-len(content)
	}
	return r.finish(), nil
}

func (b *batch) Line(unit int) int64 { return b.before + int64(unit) + 1 }
func (*batch) Text(int) []byte       { return nil }
func (*batch) Release()              {}
