package codec

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/codec/lex"
	"github.com/jobrun/jobrun/schema"
)

// Cut finds the first record in the unread part of a file, as a bufio.SplitFunc does.
// It returns how many bytes it has used, and a part of them or nil. Using none asks for
// more, or ends the file. With an error, the bytes used say where the fault lies.
type Cut func(data []byte, atEOF bool) (used int, record []byte, err error)

// CutLines returns a Cut for records of the given number of lines, without the last line end.
func CutLines(lines int) Cut {
	return func(data []byte, atEOF bool) (int, []byte, error) {
		used := 0
		for range lines {
			end := bytes.IndexByte(data[used:], '\n')
			if end < 0 && atEOF && len(data) > 0 {
				return len(data), TrimLineEnd(data), nil
			} else if end < 0 {
				return 0, nil, nil
			}
			used += end + 1
		}
		return used, TrimLineEnd(data[:used]), nil
	}
}

// TrimLineEnd removes one final LF or CRLF.
func TrimLineEnd(text []byte) []byte {
	if line, ok := bytes.CutSuffix(text, []byte{'\n'}); ok {
		return bytes.TrimSuffix(line, []byte{'\r'})
	}
	return text
}

// RecordSplitter splits a file whose records a Decoder can take as messages.
type RecordSplitter struct {
	Reader  io.Reader
	Cut     Cut
	Decoder Decoder
	// Binary numbers the records in place of the lines.
	Binary bool
	// FillBlocks reads on after a short read, which otherwise ends a block so that rows from a pipe do not wait.
	FillBlocks bool

	rest  []byte
	ended bool
	lines int64 // before rest
}

// The first block is small, so that each of many small files does not hold a large buffer.
const firstBlockBytes, recordBlockBytes = 32 << 10, 512 << 10

// Next returns the next block, or io.EOF.
func (s *RecordSplitter) Next() (Block, error) {
	block := &recordBlock{splitter: s}
	for {
		if err := s.fill(); err != nil {
			return nil, err
		}
		if err := s.cutAll(block); err != nil {
			return nil, err
		}
		switch {
		case len(block.records) > 0:
			return block, nil
		case s.ended:
			return nil, io.EOF
		case len(s.rest) > schema.MaxRecordBytes:
			return nil, s.fault(lex.ErrTooLarge)
		}
	}
}

// fill doubles what it has of a long record, so that looking for its end stays linear.
func (s *RecordSplitter) fill() error {
	size, enough, usual := len(s.rest), len(s.rest)+1, recordBlockBytes
	if s.rest == nil {
		usual = firstBlockBytes
	}
	if s.FillBlocks || size > recordBlockBytes/8 {
		enough = min(max(usual, 2*size), schema.MaxRecordBytes+recordBlockBytes)
	}
	if cap(s.rest) < enough && !s.ended {
		s.rest = append(make([]byte, 0, max(enough, usual)), s.rest...)
	}
	buffer := s.rest[:cap(s.rest)]
	// io.ReadAtLeast would not do: a decompressor reports a cut file with the same error.
	for size < enough && !s.ended {
		n, err := s.Reader.Read(buffer[size:])
		s.ended = errors.Is(err, io.EOF)
		if err != nil && !s.ended {
			return err
		}
		size += n
	}
	s.rest = buffer[:size]
	return nil
}

func (s *RecordSplitter) cutAll(block *recordBlock) error {
	for {
		used, record, err := s.Cut(s.rest, s.ended)
		if record != nil {
			start := cap(s.rest) - cap(record)
			s.skip(start)
			used -= start
			block.records, block.lines = append(block.records, record), append(block.lines, s.lines+1)
			if s.Binary {
				s.lines++
			}
		}
		s.skip(used)
		if err != nil {
			return s.fault(err)
		}
		if used == 0 && record == nil {
			return nil
		}
	}
}

func (s *RecordSplitter) skip(n int) {
	if !s.Binary {
		s.lines += int64(bytes.Count(s.rest[:n], []byte{'\n'}))
	}
	s.rest = s.rest[n:]
}

func (s *RecordSplitter) fault(err error) error {
	if s.Binary {
		return fmt.Errorf("record %d: %w", s.lines+1, err)
	}
	return fmt.Errorf("line %d: %w", s.lines+1, err)
}

type recordBlock struct {
	splitter *RecordSplitter
	records  [][]byte
	lines    []int64
}

func (b *recordBlock) Decode() (Decoded, error) { return b.splitter.Decoder.Decode(b.records), nil }
func (b *recordBlock) Line(unit int) int64      { return b.lines[unit] }
func (b *recordBlock) Text(unit int) []byte     { return b.records[unit] }
func (*recordBlock) Release()                   {}

// RecordWriter makes a file of the messages of an Encoder that gives each row its own.
type RecordWriter struct {
	Encoder Encoder
	// Append adds one message with whatever sets it apart from the next, or refuses it.
	Append         func(dst, message []byte) ([]byte, error)
	Header, Footer []byte
}

// AppendRows adds the rows to dst, except those that the format cannot hold.
func (w *RecordWriter) AppendRows(dst []byte, record arrow.Record) ([]byte, []schema.RowError) {
	var messages Messages
	failed := w.Encoder.Encode(record, &messages)
	for i, row := range messages.Rows {
		if longer, err := w.Append(dst, messages.At(i)); err == nil {
			dst = longer
		} else {
			failed = append(failed, schema.RowError{Row: int(row), Err: err})
		}
	}
	return dst, SortRows(failed)
}

// Frame returns the text around the rows.
func (w *RecordWriter) Frame() (header, separator, footer []byte) { return w.Header, nil, w.Footer }

// AppendLines returns a RecordWriter.Append for what CutLines reads.
func AppendLines(lines int) func(dst, message []byte) ([]byte, error) {
	return func(dst, message []byte) ([]byte, error) {
		if bytes.Count(message, []byte{'\n'}) != lines-1 || bytes.HasSuffix(message, []byte{'\r'}) {
			return nil, errors.New("a value holds a line break, which would start another record in the file")
		}
		return append(append(dst, message...), '\n'), nil
	}
}
