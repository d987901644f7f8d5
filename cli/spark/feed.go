package spark

import (
	"bytes"
	"container/heap"
	"context"
	"io"
	"maps"
	"math"
	"slices"
	"sync"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/cli/substitute"
	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/distribute"
	"github.com/jobrun/jobrun/schema"
)

// A chunk of a feed ends at about this many rows or bytes.
const chunkRows, chunkBytes = 8192, 4 << 20

// feed takes the place of a source. It gives the rows that other processes made in that source's
// time, in order of position, with a port for each channel.
type feed struct {
	substitute.Empty
	plan    *plan
	started bool
	// packed and waiting are the pieces that have not been read, by their first position.
	packed, waiting []*stored
	cursors         cursors
	buffer          []byte
	packedBuffers   sync.Pool
}

// load hands each piece to the feed of its epoch.
func (p *plan) load(feeds map[string]*feed, pieces []*stored) {
	// Of equal positions, those that were written first stay first.
	slices.SortStableFunc(pieces, func(a, b *stored) int { return bytes.Compare(a.first, b.first) })
	for _, piece := range pieces {
		source, _ := p.makers(epoch(piece.first))
		if f := feeds[source.Name]; piece.Packed {
			f.packed = append(f.packed, piece)
		} else {
			f.waiting = append(f.waiting, piece)
		}
	}
}

func (f *feed) Read(ctx context.Context, limit components.Limit) (components.Chunk, error) {
	switch {
	case ctx.Err() != nil:
		return components.Chunk{}, context.Cause(ctx)
	case !f.started: // having no rows here does not mean that the input was blank, which the driver checks
		f.started = true
		return components.Chunk{Messages: 1, Decode: func(*components.Output) error { return nil }}, nil
	case len(f.packed) > 0:
		return f.nextPacked(), nil
	case len(f.waiting)+len(f.cursors) == 0:
		return components.Chunk{}, io.EOF
	}
	most := math.MaxInt
	if limit.Rows < f.plan.graph.Batch.Rows { // some component has asked for small batches
		most = limit.Rows
	}
	m, err := f.merge(most)
	return components.Chunk{Decode: func(out *components.Output) error {
		m.emit(f.plan, out)
		return nil
	}}, err
}

func (f *feed) nextPacked() components.Chunk {
	piece := f.packed[0]
	f.packed = f.packed[1:]
	buffer, _ := f.packedBuffers.Get().(*[]byte)
	if buffer == nil {
		buffer = new([]byte)
	}
	return components.Chunk{
		Decode: func(out *components.Output) (err error) {
			*buffer, err = piece.read(*buffer)
			c := f.plan.channels[piece.Channel]
			out.EmitTo(c.port(), components.Batch{
				Record: array.NewRecord(schema.Of(), nil, int64(piece.Rows)),
				Origin: &distribute.Packed{Origin: madeBy(c.edge.From.Name), Bytes: *buffer},
				Units:  make([]int32, piece.Rows), // one unit, which the executor never cuts
			})
			return err
		},
		Done: func() error {
			f.packedBuffers.Put(buffer)
			return nil
		},
	}
}

// merge takes the next rows. Those with the same position are one unit, and stay in one chunk.
func (f *feed) merge(most int) (*merged, error) {
	m := &merged{byChannel: map[uint32]*picked{}}
	var last []byte
	for rows, size := 0, int64(0); ; rows++ {
		position, opens := f.peek()
		newUnit := !bytes.Equal(position, last)
		// A chunk that ends where no piece is open saves copying the next one.
		full := rows >= most || rows >= chunkRows && len(f.cursors) > 1 || size >= chunkBytes || len(f.cursors) == 0 && rows >= chunkRows/8
		if position == nil || rows > 0 && newUnit && (full || epoch(position) != m.epoch) {
			return m, nil
		}
		if opens {
			if err := f.openNext(); err != nil {
				return nil, err
			}
		}
		c := f.cursors[0]
		if newUnit {
			m.units = append(m.units, c.spot)
		} else if f.plan.channels[c.piece.Channel].keepsData {
			m.units[len(m.units)-1] = c.spot
		}
		m.pick(c)
		m.epoch, last, size = epoch(position), position, size+c.rowBytes
		c.row++
		if c.row == int(c.piece.Rows) {
			heap.Pop(&f.cursors)
			continue
		}
		c.position = c.piece.positions.At(c.row)
		if len(f.cursors) > 1 {
			heap.Fix(&f.cursors, 0)
		}
	}
}

// peek returns the next position, or nil, and whether that is in a piece that has yet to be opened.
func (f *feed) peek() (position []byte, opens bool) {
	if len(f.cursors) > 0 {
		position = f.cursors[0].position
	}
	if len(f.waiting) > 0 && (position == nil || bytes.Compare(f.waiting[0].first, position) < 0) {
		return f.waiting[0].first, true
	}
	return position, false
}

func (f *feed) openNext() (err error) {
	next := f.waiting[0]
	f.buffer, err = next.read(f.buffer)
	if err != nil {
		return err
	}
	piece, err := next.decode(f.buffer)
	if err != nil {
		return err
	}
	heap.Push(&f.cursors, &cursor{spot: spot{piece: piece}, position: next.first, behind: len(f.waiting), rowBytes: next.size / int64(next.Rows)})
	f.waiting = f.waiting[1:]
	return nil
}

// spot is one row of a piece.
type spot struct {
	piece *loaded
	row   int
}

// cursor is the next row of an open piece.
type cursor struct {
	spot
	position []byte
	// behind counts the pieces that were still waiting. On equal positions, the earlier piece goes first.
	behind   int
	rowBytes int64
	// into is where the piece's rows go in the chunk at hand.
	into  *picked
	chunk *merged
}

// cursors is a heap.
type cursors []*cursor

func (h cursors) Len() int      { return len(h) }
func (h cursors) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *cursors) Push(c any)   { *h = append(*h, c.(*cursor)) }

func (h cursors) Less(i, j int) bool {
	order := bytes.Compare(h[i].position, h[j].position)
	return order < 0 || order == 0 && h[i].behind > h[j].behind
}

func (h *cursors) Pop() any {
	last := len(*h) - 1
	c := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return c
}

// merged is one chunk of a feed, and the origin of its rows.
type merged struct {
	epoch     epoch
	units     []spot // a row of each, which has the input's text if any has
	byChannel map[uint32]*picked
}

// picked has a chunk's rows of one channel, as runs of rows that stand together in a piece.
type picked struct {
	runs  []run
	units []int32
}

type run struct {
	spot
	rows int
}

func (m *merged) pick(c *cursor) {
	if c.chunk != m {
		if m.byChannel[c.piece.Channel] == nil {
			m.byChannel[c.piece.Channel] = new(picked)
		}
		c.chunk, c.into = m, m.byChannel[c.piece.Channel]
	}
	p := c.into
	p.units = append(p.units, int32(len(m.units)-1))
	if len(p.runs) == 0 || p.runs[len(p.runs)-1].piece != c.piece {
		p.runs = append(p.runs, run{spot: c.spot})
	}
	p.runs[len(p.runs)-1].rows++
}

func (m *merged) emit(p *plan, out *components.Output) {
	_, maker := p.makers(m.epoch)
	origin := &positioned{
		Origin: m,
		appendPosition: func(dst []byte, unit int) []byte {
			return append(dst, m.units[unit].piece.positions.At(m.units[unit].row)...)
		},
		rest: func(unit int) []byte { return m.rest(p, unit) },
	}
	for _, number := range slices.Sorted(maps.Keys(m.byChannel)) {
		c, rows := p.channels[number], m.byChannel[number]
		link, carried, _ := c.carried()
		columns := make([]arrow.Array, link.NumFields())
		for i, column := range carried {
			columns[column] = rows.gather(ownColumns + i)
		}
		for i := range columns {
			if columns[i] == nil {
				columns[i] = schema.Nulls(link.Field(i).Type, len(rows.units))
			}
		}
		record := array.NewRecord(link, columns, int64(len(rows.units)))
		out.EmitTo(c.port(), components.Batch{Record: record, Origin: origin, Units: rows.units, Source: maker.Name})
	}
}

func (p *picked) gather(column int) arrow.Array {
	first := p.runs[0].piece.record.Column(column)
	if len(p.runs) == 1 && len(p.units) == first.Len() {
		return first
	}
	built := schema.NewBuilder(first.DataType(), len(p.units))
	for _, r := range p.runs {
		from := r.piece.record.Column(column)
		for row := r.row; row < r.row+r.rows; row++ {
			built.AppendFrom(from, row)
		}
	}
	return built.Finish()
}

func (m *merged) Place(unit int) string { return m.units[unit].piece.places()[m.units[unit].row] }

func (m *merged) Data(unit int) []byte {
	at := m.units[unit]
	data := at.piece.record.Column(dataColumn)
	if data.IsNull(at.row) {
		return nil
	}
	if text := schema.TextsOf(data).At(at.row); text != nil {
		return text
	}
	return []byte{}
}

// AppendID adds nothing: a position does not show whether another run read the same input.
func (*merged) AppendID(dst []byte, _ int) []byte { return dst }
