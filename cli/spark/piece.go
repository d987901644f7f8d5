package spark

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"sync"

	"github.com/apache/arrow/go/v15/arrow"

	ipc "github.com/jobrun/jobrun/internal/codec/arrow"
	"github.com/jobrun/jobrun/schema"
)

// A piece is some rows of one channel and one epoch, in order of position. It is a frame that
// holds a label, the first position, and then an Arrow IPC stream or the bytes that a sink has packed.

type label struct {
	Channel, Rows, PositionSize uint32
	Packed                      bool
}

const labelSize = 13

func appendLabel(dst []byte, l label, first []byte) []byte {
	l.PositionSize = uint32(len(first))
	dst, _ = binary.Append(dst, binary.BigEndian, l) // it has a fixed size
	return append(dst, first...)
}

// The Arrow record has these columns, and then those of the link that are read, named by their number.
const (
	positionColumn = iota
	// A place is the length of what it shares with the one before, as a varint, and then the rest.
	placeColumn
	dataColumn
	ownColumns
)

// carried returns the columns of the channel's link, the numbers of those that are read, and the schema of a piece.
func (c *channel) carried() (link *arrow.Schema, columns []int, piece *arrow.Schema) {
	link = c.edge.Link.Schema
	fields := []arrow.Field{schema.Column("position", schema.Bytes), schema.Column("place", schema.Bytes), schema.Column("data", schema.Bytes)}
	for i, field := range link.Fields() {
		if c.used.Has(field.Name) {
			columns, fields = append(columns, i), append(fields, schema.Column(strconv.Itoa(i), field.Type))
		}
	}
	if c.combiner != nil {
		fields = append(fields, schema.Column("rest", schema.Bytes))
	}
	return link, columns, schema.Of(fields...)
}

// stored is a piece in a file.
type stored struct {
	label
	first        []byte
	path         string
	offset, size int64 // of what follows the first position
}

// scanPieces lists the pieces of a file without reading their rows.
func scanPieces(path string) (pieces []*stored, err error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	var head [frameHeader + labelSize]byte
	for at := int64(0); ; {
		n, err := f.ReadAt(head[:], at)
		tag, size := parseFrameHeader(head[:])
		if n == frameHeader && tag == tagEnd {
			return pieces, nil
		}
		p := &stored{path: path}
		if err == nil {
			_, _ = binary.Decode(head[frameHeader:], binary.BigEndian, &p.label) // it has a fixed size
			p.first = make([]byte, p.PositionSize)
			_, err = f.ReadAt(p.first, at+int64(len(head)))
		}
		if errors.Is(err, io.EOF) {
			return nil, fmt.Errorf("%s: %w", path, errCutShort)
		} else if err != nil {
			return nil, err
		}
		p.offset = at + int64(len(head)+len(p.first))
		at += int64(frameHeader + size)
		p.size, pieces = at-p.offset, append(pieces, p)
	}
}

// read returns the piece's content, in buffer if that has room.
func (s *stored) read(buffer []byte) ([]byte, error) {
	f, err := os.Open(s.path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if int64(cap(buffer)) < s.size {
		buffer = make([]byte, s.size, s.size+s.size/8)
	}
	_, err = f.ReadAt(buffer[:s.size], s.offset)
	return buffer[:s.size], err
}

// loaded is a piece whose rows have been read.
type loaded struct {
	*stored
	record    arrow.Record
	positions schema.Texts
	places    func() []string
}

func (s *stored) decode(content []byte) (*loaded, error) {
	reader, err := ipc.NewReader(bytes.NewReader(content))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.path, err)
	}
	defer reader.Release()
	record, err := reader.Read()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.path, err)
	}
	record.Retain() // for the garbage collector to free
	return &loaded{
		stored: s, record: record, positions: schema.TextsOf(record.Column(positionColumn)),
		places: sync.OnceValue(func() []string {
			coded, places, last := schema.TextsOf(record.Column(placeColumn)), make([]string, record.NumRows()), ""
			for row := range places {
				shared, n := binary.Uvarint(coded.At(row))
				if rest := coded.At(row)[n:]; int(shared) < len(last) || len(rest) > 0 {
					last = last[:shared] + string(rest)
				}
				places[row] = last
			}
			return places
		}),
	}, nil
}

func appendPlace(dst []byte, place, before string) []byte {
	shared := 0
	// Most differ only in the last digits of a line number.
	if most := min(len(place), len(before)) - 4; most > 0 && place[:most] == before[:most] {
		shared = most
	}
	for shared < min(len(place), len(before)) && place[shared] == before[shared] {
		shared++
	}
	return append(binary.AppendUvarint(dst, uint64(shared)), place[shared:]...)
}
