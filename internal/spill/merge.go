package spill

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math"
)

// Merger reads several runs as one, through a tree of losers. Of equal keys, the earlier run's comes first.
type Merger struct {
	// Err is the fault that has ended the entries early, if any.
	Err     error
	cursors []cursor
	heads   []head
	// losers[0] is the run with the least key. The others hold the loser of the match at each node.
	losers []int32
	left   int64 // entries until the limit
}

type cursor struct {
	key, row, rest []byte // key is nil at the end
	nextBlock      func() ([]byte, error)
}

// head is the start of a cursor's key, which decides most comparisons.
type head struct{ first, second uint64 }

// LeadingWord returns the first eight bytes, padded with zeros, as a number that compares like them.
func LeadingWord(key []byte) uint64 {
	if cap(key) >= 8 {
		return binary.BigEndian.Uint64(key[:8]) &^ (^uint64(0) >> (8 * uint(len(key))))
	}
	var padded [8]byte
	copy(padded[:], key)
	return binary.BigEndian.Uint64(padded[:])
}

func newMerger(runs []run, limit int64) *Merger {
	m := &Merger{cursors: make([]cursor, len(runs)), heads: make([]head, len(runs)), losers: make([]int32, len(runs))}
	for i, run := range runs {
		m.cursors[i].nextBlock = run.read()
		m.advance(int32(i))
	}
	if len(runs) > 0 {
		m.losers[0], m.left = m.play(1), limit
	}
	return m
}

// play fills the tree below a node, and returns its winner.
func (m *Merger) play(node int) int32 {
	if node >= len(m.losers) {
		return int32(node - len(m.losers))
	}
	winner, loser := m.play(2*node), m.play(2*node+1)
	if m.before(loser, winner) {
		winner, loser = loser, winner
	}
	m.losers[node] = loser
	return winner
}

func (m *Merger) before(a, b int32) bool {
	if x, y := m.heads[a], m.heads[b]; x != y {
		return x.first < y.first || x.first == y.first && x.second < y.second
	}
	x, y := m.cursors[a].key, m.cursors[b].key
	if x == nil || y == nil {
		return y == nil
	}
	if order := bytes.Compare(x, y); order != 0 {
		return order < 0
	}
	return a < b
}

func (m *Merger) advance(run int32) {
	c := &m.cursors[run]
	if len(c.rest) == 0 {
		var err error
		c.rest, err = c.nextBlock()
		m.Err = cmp.Or(m.Err, err)
	}
	if len(c.rest) == 0 {
		c.key, c.row, m.heads[run] = nil, nil, head{math.MaxUint64, math.MaxUint64}
		return
	}
	c.key, c.row, c.rest = SplitEntry(c.rest)
	m.heads[run] = head{LeadingWord(c.key), LeadingWord(c.key[min(8, len(c.key)):])}
}

// More reports whether there is another entry.
func (m *Merger) More() bool { return m.left > 0 && m.Err == nil && m.cursors[m.losers[0]].key != nil }

// Next returns the least entry. There must be one.
func (m *Merger) Next() (key, row []byte) {
	winner := m.losers[0]
	key, row = m.cursors[winner].key, m.cursors[winner].row
	m.left--
	m.advance(winner)
	for node := (int(winner) + len(m.losers)) / 2; node > 0; node /= 2 {
		rival := m.losers[node]
		mine, theirs := m.heads[winner].first, m.heads[rival].first
		beaten := theirs < mine
		if theirs == mine {
			beaten = m.before(rival, winner)
		}
		// Written so that it compiles without a branch, which could not be predicted.
		var swap int32
		if beaten {
			swap = winner ^ rival
		}
		m.losers[node], winner = rival^swap, winner^swap
	}
	m.losers[0] = winner
	return key, row
}

// blocks gives the entries in blocks, each with its last key. A block is valid until the next.
func (m *Merger) blocks(yield func(block, lastKey []byte) bool) {
	for block := []byte(nil); m.More(); block = block[:0] {
		var key, row []byte
		for m.More() && len(block) < blockBytes {
			key, row = m.Next()
			block = AppendEntry(block, key, row)
		}
		if !yield(block, key) {
			return
		}
	}
}
