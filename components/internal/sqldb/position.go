package sqldb

import (
	"hash/fnv"
	"maps"
	"slices"
)

// MaxTies bounds the hashes that a position keeps for rows at the watermark, and for rows behind open transactions.
// Tests lower it.
var MaxTies = 100_000

// position is how far an incremental input has read. Every row below the watermark has been read. A later
// run reads from the watermark on, not after it, because more rows may have come with that value, and leaves
// out those that it knows.
type position struct {
	watermark
	// Ahead counts, by hash, the rows that were read although the watermark could not move up to them:
	// they lie in the future, or an open transaction may still add rows below them.
	Ahead map[uint64]int `json:"ahead,omitempty"`
	// Pending is where the watermark can move once some transactions have ended.
	Pending *pending `json:"pending,omitempty"`
	// Source is nil in a position of the first release.
	Source *Source `json:"source,omitempty"`
}

// watermark is a value of the incremental column, with the rows that have it.
type watermark struct {
	Value string `json:"value"`
	// Rows counts the rows that were read with that value, and Sum adds up their hashes. Without rows there is no watermark.
	Rows int    `json:"rows"`
	Sum  uint64 `json:"sum"`
	// Hashes has each of those rows, unless they are too many.
	Hashes []uint64 `json:"hashes,omitempty"`
}

// step is what one batch does to a position.
type step struct {
	// reached has the batch's rows at the new watermark, if there are any.
	reached watermark
	// startsOver says that rows which the watermark counts come again.
	startsOver bool
	// ahead is added to the counts in Ahead.
	ahead   map[uint64]int
	pending *pending
	source  *Source
}

func (p *position) isEmpty() bool { return p.Rows == 0 && len(p.Ahead) == 0 }

func (p *position) clone() *position {
	if p == nil {
		return nil
	}
	copied := *p
	copied.Hashes, copied.Ahead = slices.Clone(p.Hashes), maps.Clone(p.Ahead)
	return &copied
}

func (p *position) advance(s *step) {
	p.Pending, p.Source = s.pending, s.source
	if s.reached.Rows > 0 {
		if s.reached.Value != p.Value || s.startsOver {
			p.watermark = watermark{Value: s.reached.Value}
		}
		p.add(s.reached)
	}
	if p.Ahead == nil {
		p.Ahead = map[uint64]int{}
	}
	for hash, change := range s.ahead {
		p.Ahead[hash] += change
		if p.Ahead[hash] <= 0 {
			delete(p.Ahead, hash)
		}
	}
}

func (w *watermark) equals(other watermark) bool { return w.Rows == other.Rows && w.Sum == other.Sum }

// add counts further rows of the same value.
func (w *watermark) add(more watermark) {
	w.Rows += more.Rows
	w.Sum += more.Sum
	if w.Rows > MaxTies {
		w.Hashes = nil
	} else {
		w.Hashes = append(w.Hashes, more.Hashes...)
	}
}

// reach counts a row that the watermark moves up to.
func (s *step) reach(value string, hash uint64) {
	if s.reached.Value != value {
		s.reached = watermark{Value: value}
	}
	one := [1]uint64{hash}
	s.reached.add(watermark{Rows: 1, Sum: hash, Hashes: one[:]})
}

func (s *step) countAhead(hash uint64, change int) {
	if s.ahead == nil {
		s.ahead = map[uint64]int{}
	}
	s.ahead[hash] += change
}

func (r *rows) hash(row int) uint64 {
	h := fnv.New64a()
	for column := range r.width {
		value, isNull := r.value(row, column)
		h.Write(value)
		h.Write([]byte{0}) // text holds no zero byte
		if isNull {
			h.Write([]byte{0xff})
		}
	}
	return h.Sum64()
}
