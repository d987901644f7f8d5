package keyed

import (
	"bytes"

	"github.com/apache/arrow/go/v15/arrow"
)

// ender finds where the partition or the peers of a row end. It reads each row once.
type ender struct {
	cursor
	level int32 // newPeers or newPartition
	at    int64
}

func newEnder(t *tape, level int32) *ender { return &ender{cursor: cursor{tape: t}, level: level} }

// after returns the first row past the end, or limit if that comes first. Neither argument may fall from call to call.
func (e *ender) after(row, limit int64) int64 {
	e.at = max(e.at, row+1)
	for e.at < limit && e.seek(e.at) && e.starts[e.at-e.first] < e.level {
		e.at++
	}
	return e.at
}

// edge finds one end of each row's frame: its first row, or the first row past it.
type edge struct {
	Bound
	isRange bool
	past    int64 // 1 for the end of a frame, and 0 for its start
	ender   *ender
	rows    []int64

	// A range with an amount has these. Keys and limits are encoded, so they compare as bytes, nulls included.
	order     []Order
	keys      deriving[*Rows]
	at        int64
	lastLimit []byte
}

// framer finds the frame of each row.
type framer struct{ start, end *edge }

func newFramer(frame Frame, order []Order, t *tape) framer {
	newEdge := func(bound Bound, past int64) *edge {
		e := &edge{Bound: bound, isRange: frame.Range, past: past, ender: newEnder(t, newPartition), order: order}
		if frame.Range && bound.Offset == 0 {
			e.ender.level = newPeers
		}
		e.keys = deriving[*Rows]{cursor: cursor{tape: t}, derive: func(columns []arrow.Array, rows int) *Rows {
			return EncodeKeys([]arrow.Array{columns[bound.Compared[0]]}, rows, order)
		}}
		return e
	}
	return framer{newEdge(frame.Start, 0), newEdge(frame.End, 1)}
}

// frames returns the first row of each frame and the first row past it, which are equal if it is empty.
func (f framer) frames(s *stretch) (starts, ends []int64) {
	starts, ends = f.start.find(s), f.end.find(s)
	for i, start := range starts {
		ends[i] = max(ends[i], start)
	}
	return starts, ends
}

func (e *edge) find(s *stretch) []int64 {
	e.rows = resize(e.rows, len(s.peers))
	switch {
	case e.Compared != nil:
		e.search(s)
	case e.isRange && e.Offset == 0 && e.past == 0:
		copy(e.rows, s.peers)
	case e.isRange && e.Offset == 0, e.Offset == Unbounded:
		for i := range e.rows {
			e.rows[i] = e.ender.after(s.from+int64(i), Unbounded)
		}
	case e.Offset > 0:
		for i := range e.rows {
			row := s.from + int64(i)
			e.rows[i] = e.ender.after(row, row+e.Offset+e.past)
		}
	default:
		for i, partition := range s.partitions {
			e.rows[i] = max(partition, s.from+int64(i)+e.Offset+e.past)
		}
	}
	return e.rows
}

// search follows the limit of a range through the keys. A limit mostly rises from row to row, but
// can fall with the calendar: a month before 31 March at 01:00 is earlier than a month before 30 March at noon.
func (e *edge) search(s *stretch) {
	limits := EncodeKeys([]arrow.Array{part(s.columns[e.Compared[1]], int(s.from-s.first), len(e.rows))}, len(e.rows), e.order)
	defer limits.Release()
	last := e.lastLimit
	for i, partition := range s.partitions {
		limit := limits.At(i)
		if s.from+int64(i) == partition {
			e.at = partition
		} else if bytes.Compare(limit, last) < 0 {
			for e.at > partition && !e.precedes(e.at-1, limit) {
				e.at--
			}
		}
		for e.within(s.from+int64(i)) && e.precedes(e.at, limit) {
			e.at++
		}
		e.rows[i], last = e.at, limit
	}
	e.lastLimit = append(e.lastLimit[:0], last...)
}

// within reports whether the search is still in the partition of a row.
func (e *edge) within(row int64) bool {
	return e.at <= row || e.keys.seek(e.at) && e.keys.starts[e.at-e.keys.first] != newPartition
}

// precedes reports whether a row comes before the edge.
func (e *edge) precedes(row int64, limit []byte) bool {
	keys, place := e.keys.at(row)
	return int64(bytes.Compare(keys.At(place), limit)) < e.past
}
