package xml

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/htmlindex"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/codec/lex"
	"github.com/jobrun/jobrun/schema"
)

type splitter struct {
	document
	blocks  codec.RecordSplitter
	pending [][]byte // the records of the block that is being cut
	parts   codec.Parts
}

// NewSplitter reads a file of records.
func NewSplitter(r io.Reader, target codec.Target, options Options) (codec.Splitter, error) {
	records, err := newDecoder(target, options)
	if err != nil {
		return nil, err
	}
	records.bare = true
	r, err = inUTF8(r, options.Encoding)
	if err != nil {
		return nil, err
	}
	s := &splitter{document: document{decoder: records}}
	s.blocks = codec.RecordSplitter{Reader: r, Cut: s.cut, Decoder: records, FillBlocks: true}
	return s, nil
}

func (s *splitter) Next() (codec.Block, error) {
	return s.parts.Next(func() (codec.Divisible, error) {
		whole, err := s.blocks.Next()
		b := &block{Block: whole, decoder: s.decoder, records: s.pending}
		s.pending = make([][]byte, 0, len(b.records))
		return b, err
	})
}

// cut is a codec.Cut.
func (s *splitter) cut(data []byte, atEOF bool) (int, []byte, error) {
	if s.isAtRest(data) {
		return s.cutRest(data, atEOF)
	}
	in := scanner{data: data}
	var t tag
	var record []byte
	if s.step(&in, &t) {
		start := bytes.LastIndexByte(data[:in.pos], '<')
		in.findEnd(&t)
		if in.err == nil {
			record = data[start:in.pos]
			s.count(t.name, record, true)
			s.pending = append(s.pending, record)
		} else if len(data) > schema.MaxRecordBytes {
			return start, nil, fmt.Errorf("%w; if %s holds many rows, name their element as record", lex.ErrTooLarge, schema.Quote(t.name))
		}
	}
	if errors.Is(in.err, errCut) && !atEOF {
		return 0, nil, nil
	}
	return in.pos, record, in.err
}

// isAtRest reports that no element is left to cut from data.
func (d *document) isAtRest(data []byte) bool {
	return d.ended() || !d.started && len(trimSpace(data)) == 0
}

// cutRest is a codec.Cut for what follows the root element.
func (d *document) cutRest(data []byte, atEOF bool) (int, []byte, error) {
	if !atEOF {
		return 0, nil, nil
	}
	if err := d.finish(data); err != nil {
		return 0, nil, err
	}
	return len(data), nil, nil
}

// block adds to a block of records what it takes to divide it.
type block struct {
	codec.Block
	decoder *decoder
	records [][]byte
}

func (b *block) Units() int { return len(b.records) }

// UnitWeight takes any tag for a wide element of a list.
func (b *block) UnitWeight(unit int) int {
	if b.decoder.elementBytes == 0 {
		return b.decoder.rowBytes
	}
	return b.decoder.rowBytes + b.decoder.elementBytes*bytes.Count(b.records[unit], []byte{'<'})
}

func (b *block) Weight() (weight int) {
	for unit := range b.records {
		weight += b.UnitWeight(unit)
	}
	return weight
}

func (b *block) DecodeUnits(from, to int) codec.Decoded { return b.decoder.Decode(b.records[from:to]) }

// findEnd passes an element, looking only at tags of the same name. That is quick, and
// leaves a fault inside a record to the decoder, where it costs only that record.
func (s *scanner) findEnd(element *tag) {
	var t tag
	for open := 1; open > 0 && !element.isEmpty && s.err == nil; {
		at := indexOfTag(s.data[s.pos:])
		if at < 0 || s.pos+at+2 >= len(s.data) {
			s.fail(errCut)
			return
		}
		s.pos += at
		name := s.data[s.pos+1:]
		if name[0] == '!' || name[0] == '?' {
			s.skipSpecial(nil)
			continue
		}
		if name[0] == '/' {
			name = name[1:]
		}
		switch {
		case name[0] != element.name[0] || !bytes.HasPrefix(name, element.name):
			s.pos++
		case !s.readTag(&t) || len(t.name) != len(element.name) || t.isEmpty:
		case t.isEnd:
			open--
		default:
			open++
		}
	}
}

// indexOfTag tries eight bytes at a time before it pays for a call, since most tags lie close together.
func indexOfTag(data []byte) int {
	for at := 0; at < 24 && at+8 <= len(data); at += 8 {
		word := binary.LittleEndian.Uint64(data[at:]) ^ lex.Ones*'<'
		if marks := (word - lex.Ones) &^ word & lex.Highs; marks != 0 {
			return at + bits.TrailingZeros64(marks)>>3
		}
	}
	return bytes.IndexByte(data, '<')
}

// inUTF8 follows the encoding that a file declares, unless the caller has converted it from a given one.
func inUTF8(r io.Reader, given string) (io.Reader, error) {
	if given != "" {
		return r, nil
	}
	buffered := bufio.NewReader(r)
	start, err := buffered.Peek(256)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	declared := regexp.MustCompile(`^\s*<\?xml[^>]*encoding\s*=\s*["']([^"']+)`).FindSubmatch(start)
	// UTF-16 has a byte-order mark, by which the caller has already decoded it.
	if declared == nil || strings.HasPrefix(strings.ToLower(string(declared[1])), "utf") {
		return buffered, nil
	}
	encoding, err := htmlindex.Get(string(declared[1]))
	if err != nil {
		return nil, fmt.Errorf("the file declares the unknown encoding %q; set encoding", declared[1])
	}
	return encoding.NewDecoder().Reader(buffered), nil
}
