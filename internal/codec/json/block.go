package json

import (
	"bytes"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/codec/lex"
)

// span is a record's place in a block.
type span struct {
	start, end int32
	inEnvelope bool // so it is a row, whatever keys it has
}

// block holds lines, or else the records that the splitter found.
type block struct {
	decoder *Decoder
	chunk   lex.Chunk
	records []span
	lines   lex.Lines
	byLines bool
	isSole  bool // the file has nothing but one object
	weight  int
}

func (b *block) Decode() (codec.Decoded, error) {
	if b.byLines {
		decoded, _ := b.DecodeJoined([]codec.Block{b})
		return decoded, nil
	}
	return b.DecodeUnits(0, len(b.records)), nil
}

// DecodeUnits implements [codec.Divisible].
func (b *block) DecodeUnits(from, to int) codec.Decoded {
	p := b.decoder.begin(to - from)
	p.setSole(b.isSole && len(b.records) == 1 && !b.records[0].inEnvelope)
	for unit, record := range b.records[from:to] {
		p.message(unit, b.Text(from+unit), !record.inEnvelope)
	}
	return b.decoder.finish(p)
}

// Joins implements [codec.Joiner].
func (b *block) Joins(other codec.Block) bool {
	o, ok := other.(*block)
	return ok && o.decoder == b.decoder && o.byLines && b.byLines
}

// DecodeJoined implements [codec.Joiner].
func (b *block) DecodeJoined(blocks []codec.Block) (decoded codec.Decoded, firsts []int) {
	rows, units := 0, 0
	for _, other := range blocks {
		rows += other.(*block).mostRows()
	}
	p := b.decoder.begin(rows)
	for _, other := range blocks {
		firsts = append(firsts, units)
		units += other.(*block).decodeLines(p, units)
	}
	return b.decoder.finish(p), firsts
}

// mostRows keeps empty lines from claiming room for a row each.
func (b *block) mostRows() int { return min(b.chunk.Feeds+1, len(b.chunk.Data)/8+1) }

// decodeLines numbers its units from first, and returns how many there are.
func (b *block) decodeLines(p *parser, first int) int {
	data := b.chunk.Data
	p.in, p.end = lex.Terminate(data, 0), len(data)
	p.setSole(b.isSole)
	records := make([]span, 0, b.mostRows())
	for start := p.space(0); start < len(data); {
		unit, before := first+len(records), p.progress()
		end := p.unit(start, true)
		if end >= 0 && (p.in.At(end) == '\n' || p.endsRecord(end)) {
			p.accept(unit, before)
		} else {
			end = b.rejectAt(p, unit, before, start)
		}
		records = append(records, span{start: int32(start), end: int32(end)})
		if p.in.At(end) == '\n' {
			end++
		}
		start = p.space(end)
	}
	b.records = records
	return len(records)
}

// rejectAt rejects the record that has just failed, and returns its end.
func (b *block) rejectAt(p *parser, unit int, before progress, start int) int {
	fault := p.fault
	end, valid := b.endOfRecord(p, start)
	if valid {
		p.reject(unit, before, fault)
		return end
	}
	// The parser may have run on into the next lines, which say nothing about this one.
	in, size := p.in, p.end
	p.rewind(before)
	p.message(unit, b.chunk.Data[start:end], true)
	p.in, p.end = in, size
	return end
}

// endOfRecord returns the end of the value at start if that is valid JSON, and else the end of its line.
func (b *block) endOfRecord(p *parser, start int) (end int, valid bool) {
	if c := p.in.At(start); c == '{' || c == '[' {
		if end := p.skip(start, 0); end >= 0 && p.endsRecord(end) {
			return end, true
		}
	}
	line, _, _ := bytes.Cut(b.chunk.Data[start:], []byte{'\n'})
	return start + len(line), false
}

// endsRecord reports whether a line end or another record follows the value that ends at i.
func (p *parser) endsRecord(i int) bool {
	for p.in.At(i) == ' ' || p.in.At(i) == '\t' {
		i++
	}
	c := p.in.At(i)
	return c == '\n' || c == '\r' || c == '{' || c == '[' || i == p.end
}

// Units implements [codec.Divisible]. In lines, it finds the units that decodeLines would, without decoding them.
func (b *block) Units() int {
	p := &parser{in: lex.Terminate(b.chunk.Data, 0), end: len(b.chunk.Data)}
	for start := p.space(0); b.byLines && start < p.end; {
		end, _ := b.endOfRecord(p, start)
		b.records = append(b.records, span{start: int32(start), end: int32(end)})
		start = p.space(end)
	}
	return len(b.records)
}

// Weight implements [codec.Weigher].
func (b *block) Weight() int { return b.weight }

// UnitWeight implements [codec.Divisible].
func (b *block) UnitWeight(unit int) int { return b.decoder.weigh(b.Text(unit), 1) }

// weigh estimates the bytes that some records will hold. Any object or null may be a wide element of a list.
func (d *Decoder) weigh(text []byte, records int) int {
	weight := records * d.rowBytes
	if d.elementBytes > 0 {
		weight += d.elementBytes * (bytes.Count(text, []byte{'{'}) + bytes.Count(text, []byte("null")))
	}
	if d.envelope != "" && d.rowBytes >= codec.WideBytes {
		weight += d.rowBytes * bytes.Count(text, []byte{'{'})
	}
	return weight
}

func (b *block) Line(unit int) int64 { return b.lines.At(&b.chunk, int(b.records[unit].start)) }

func (b *block) Text(unit int) []byte {
	return bytes.TrimSuffix(b.chunk.Data[b.records[unit].start:b.records[unit].end], []byte{'\r'})
}

func (b *block) Release() { b.chunk.Release() }
