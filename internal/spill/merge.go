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
	// codes has the code of each cursor's key against the key that it last lost to, or that came before it in its run.
	codes []uint64
	// losers[0] is the run with the least key. The others hold the loser of the match at each node.
	losers []int32
	left   int64 // entries until the limit
	warmed byte
}

// warmBytes is how much of a run is read into warmed at once, so that the waits for memory overlap.
const warmBytes = 1024

type cursor struct {
	key, row, rest []byte // key is nil at the end
	cold           int    // how much of the block has yet to be warmed
	nextBlock      func() ([]byte, error)
}

// Most comparisons need only the offset-value codes of two keys against the same lesser one. A code
// says in which column of seven bytes a key first differs, the later the less, and then has that column.
const (
	columnBytes = 7
	columns     = 254 // a key that differs in none of them has the code 0
	ended       = math.MaxUint64
)

func codeOf(column int, value uint64) uint64 { return uint64(columns-column)<<56 | value }

func columnOf(key []byte, column int) uint64 {
	return LeadingWord(key[min(column*columnBytes, len(key)):]) >> 8
}

// difference returns the code of the greater of two keys that agree before a column, and their order.
func difference(a, b []byte, column int) (code uint64, order int) {
	for ; column < columns && column*columnBytes < max(len(a), len(b)); column++ {
		if x, y := columnOf(a, column), columnOf(b, column); x != y {
			return codeOf(column, max(x, y)), cmp.Compare(x, y)
		}
	}
	return 0, bytes.Compare(a, b)
}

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
	m := &Merger{cursors: make([]cursor, len(runs)), codes: make([]uint64, len(runs)), losers: make([]int32, len(runs))}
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

// before plays a match, and gives the loser its code against the winner.
func (m *Merger) before(a, b int32) bool {
	code := m.codes[a]
	if code != m.codes[b] || code == ended {
		return code < m.codes[b]
	}
	code, order := difference(m.cursors[a].key, m.cursors[b].key, columns-int(code>>56)+1)
	if order > 0 || order == 0 && a > b {
		m.codes[a] = code
		return false
	}
	m.codes[b] = code
	return true
}

func (m *Merger) advance(run int32) {
	c := &m.cursors[run]
	if len(c.rest) == 0 {
		var err error
		c.rest, err = c.nextBlock()
		m.Err, c.cold = cmp.Or(m.Err, err), len(c.rest)
	}
	if len(c.rest) == 0 {
		c.key, c.row, m.codes[run] = nil, nil, ended
		return
	}
	previous := c.key
	c.key, c.row, c.rest = SplitEntry(c.rest)
	if previous == nil {
		m.codes[run] = codeOf(0, columnOf(c.key, 0))
	} else {
		m.codes[run], _ = difference(c.key, previous, 0)
	}
	if len(c.rest) <= c.cold {
		const cacheLine = 64
		for at := 0; at < min(warmBytes, len(c.rest)); at += cacheLine {
			m.warmed += c.rest[at]
		}
		c.cold = len(c.rest) - warmBytes + 2*cacheLine
	}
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
		mine, theirs := m.codes[winner], m.codes[rival]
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
