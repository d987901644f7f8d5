package keyed

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"math"
	"os"
)

// Run is a series of rows in order, in blocks that lie in memory or in a file.
// A block holds whole entries: the lengths of a key and a row, 32 bits each, and then both.
type Run struct {
	blocks [][]byte
	rows   int64

	file       *os.File
	fileBlocks int
	// level counts how often the rows were merged from one file to another.
	level int
}

const entryHeader = 8

func appendEntry(block, key, row []byte) []byte {
	block = binary.LittleEndian.AppendUint64(block, uint64(len(key))|uint64(len(row))<<32)
	return append(append(block, key...), row...)
}

func splitEntry(block []byte) (key, row, rest []byte) {
	lengths := binary.LittleEndian.Uint64(block)
	key, block = block[entryHeader:][:uint32(lengths)], block[entryHeader+int(uint32(lengths)):]
	return key, block[:lengths>>32], block[lengths>>32:]
}

// size includes the run's own structs and its place in a merge, which count when runs are tiny.
func (r *Run) size() int64 {
	size := int64(256)
	for _, block := range r.blocks {
		size += int64(cap(block))
	}
	return size
}

// blockReader returns a run's blocks in turn. Earlier ones stay valid.
type blockReader struct {
	blocks [][]byte
	file   *frameReader
	left   int // in the file
}

func (r *Run) read() blockReader {
	if r.file == nil {
		return blockReader{blocks: r.blocks}
	}
	return blockReader{file: &frameReader{from: bufio.NewReader(io.NewSectionReader(r.file, 0, math.MaxInt64))}, left: r.fileBlocks}
}

// next returns nil at the end.
func (r *blockReader) next() (block []byte, err error) {
	if len(r.blocks) > 0 {
		block, r.blocks = r.blocks[0], r.blocks[1:]
	} else if r.left > 0 {
		r.left--
		block = r.file.frame()
		if r.file.err != nil {
			return nil, r.file.err
		}
	}
	return block, nil
}

// merger reads several runs as one, through a tree of losers. Of equal keys, the earlier run's comes first.
type merger struct {
	cursors []cursor
	heads   []head
	// losers[0] is the run with the least key. The others hold the loser of the match at each node.
	losers []int32
	left   int64 // rows until the limit or the end
	err    error
}

type cursor struct {
	key, row, rest []byte // key is nil at the end
	blocks         blockReader
}

// head is the start of a cursor's key, which decides most comparisons.
type head struct{ first, second uint64 }

func newMerger(runs []*Run, limit int64) *merger {
	m := &merger{cursors: make([]cursor, len(runs)), heads: make([]head, len(runs)), losers: make([]int32, len(runs))}
	for i, run := range runs {
		m.cursors[i].blocks = run.read()
		m.advance(int32(i))
		m.left = min(m.left+run.rows, limit)
	}
	if len(runs) > 0 {
		m.losers[0] = m.play(1)
	}
	return m
}

// play fills the tree below a node, and returns its winner.
func (m *merger) play(node int) int32 {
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

func (m *merger) before(a, b int32) bool {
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

func (m *merger) advance(run int32) {
	c := &m.cursors[run]
	if len(c.rest) == 0 {
		var err error
		if c.rest, err = c.blocks.next(); err != nil {
			m.err = err
		}
	}
	if len(c.rest) == 0 {
		c.key, c.row, m.heads[run] = nil, nil, head{math.MaxUint64, math.MaxUint64}
		return
	}
	c.key, c.row, c.rest = splitEntry(c.rest)
	m.heads[run] = head{leadingWord(c.key), leadingWord(c.key[min(8, len(c.key)):])}
}

func (m *merger) more() bool { return m.left > 0 && m.err == nil }

// next returns the least entry. There must be one.
func (m *merger) next() (key, row []byte) {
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
		swap := (winner ^ rival) & -int32(bit(beaten))
		m.losers[node], winner = rival^swap, winner^swap
	}
	m.losers[0] = winner
	return key, row
}

// nextBlock fills a block with the next entries, and returns it with the last key.
func (m *merger) nextBlock(block []byte) (filled, lastKey []byte) {
	for m.more() {
		c := &m.cursors[m.losers[0]]
		if len(block) > 0 && len(block)+entryHeader+len(c.key)+len(c.row) > chunkBytes {
			break
		}
		key, row := m.next()
		block, lastKey = appendEntry(block, key, row), key
	}
	return block, lastKey
}
