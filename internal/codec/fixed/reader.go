package fixed

import (
	"io"
	"slices"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/codec/csv"
	"github.com/jobrun/jobrun/internal/codec/lex"
	"github.com/jobrun/jobrun/schema"
)

// Reader reads files, and messages of one or more lines.
type Reader struct {
	*layout
	used     *schema.Used
	files    *csv.Files
	messages *csv.Decoder
}

// NewReader returns the fault in the options, if any.
func NewReader(target codec.Target, options Options) (*Reader, error) {
	l, err := newLayout(target.Schema.Fields(), options)
	if err != nil {
		return nil, err
	}
	files, err := csv.NewFiles(target, options.CSV())
	if err != nil {
		return nil, err
	}
	messages, err := csv.NewDecoder(target, options.CSV())
	return &Reader{layout: l, used: target.Used, files: files, messages: messages}, err
}

// Decode implements codec.Decoder.
func (r *Reader) Decode(messages [][]byte) codec.Decoded {
	var data []byte
	converted, faults := make([][]byte, len(messages)), map[int]error{}
	for unit, text := range messages {
		start := len(data)
		for len(text) > 0 && faults[unit] == nil {
			var line []byte
			var fault error
			line, text = cutLine(text)
			data, fault = r.appendCSV(data, line)
			if fault != nil {
				faults[unit] = fault
			}
		}
		converted[unit] = data[start:]
	}
	decoded := r.messages.Decode(converted)
	if len(faults) > 0 {
		r.reject(&decoded, func(unit int) error { return faults[unit] })
	}
	return decoded
}

// reject makes rejects of the units with a fault in their length, which also explains any fault in their values.
func (r *Reader) reject(decoded *codec.Decoded, faultOf func(unit int) error) {
	for i, reject := range decoded.Rejects {
		if fault := faultOf(reject.Row); fault != nil {
			decoded.Rejects[i].Err = fault
		}
	}
	rows, units := []int32{}, []int32{}
	for row := range int32(decoded.Record.NumRows()) {
		unit := row
		if decoded.Units != nil {
			unit = decoded.Units[row]
		}
		if fault := faultOf(int(unit)); fault != nil {
			decoded.Rejects = append(decoded.Rejects, schema.RowError{Row: int(unit), Err: fault})
		} else {
			rows, units = append(rows, row), append(units, unit)
		}
	}
	decoded.Record, decoded.Units = schema.TakeRecord(decoded.Record, rows, r.used), units
	decoded.Rejects = codec.SortRows(decoded.Rejects)
}

type splitter struct {
	reader *Reader
	csv    codec.Splitter
	// stretches has the lines that were converted, from those of the last block on.
	stretches []*stretch
}

// Split reads a file.
func (r *Reader) Split(file io.Reader) codec.Splitter {
	s := &splitter{reader: r}
	keep := func(lines *stretch) { s.stretches = append(s.stretches, lines) }
	s.csv = r.files.Split(&converter{layout: r.layout, reader: lex.NewReader(file), keep: keep})
	return s
}

func (s *splitter) Next() (codec.Block, error) {
	cells, err := s.csv.Next()
	if err != nil {
		return nil, err
	}
	first := cells.Line(0)
	s.stretches = slices.Clone(s.stretches[find(s.stretches, first):])
	return &block{Block: cells, reader: s.reader, first: first, stretches: s.stretches}, nil
}

// find returns the stretch that has a line.
func find(stretches []*stretch, line int64) int {
	return slices.IndexFunc(stretches, func(s *stretch) bool { return line < s.first+int64(len(s.lines)) })
}

// block's units are its lines.
type block struct {
	codec.Block
	reader    *Reader
	first     int64
	stretches []*stretch
}

func (b *block) Decode() (codec.Decoded, error) {
	decoded, err := b.Block.Decode()
	if err == nil && slices.ContainsFunc(b.stretches, func(s *stretch) bool { return len(s.faults) > 0 }) {
		b.reader.reject(&decoded, func(unit int) error { return b.stretchOf(unit).faults[b.Line(unit)] })
	}
	return decoded, err
}

func (b *block) stretchOf(unit int) *stretch { return b.stretches[find(b.stretches, b.Line(unit))] }

func (b *block) Line(unit int) int64 { return b.first + int64(unit) }

func (b *block) Text(unit int) []byte {
	s := b.stretchOf(unit)
	return s.lines[b.Line(unit)-s.first]
}
