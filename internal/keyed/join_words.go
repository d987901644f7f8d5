package keyed

import (
	"math"
	"math/bits"
	"math/rand/v2"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/decimal128"

	"github.com/jobrun/jobrun/schema"
)

// wordIndex numbers keys that are made of whole numbers, without encoding them. Each key is packed into a word
// below span. The closer the words lie, the less it takes: a word is its own number, or has its rank in a bitmap,
// or has its slot in a hash table. A null counts as whatever value lies beneath it, so the caller must drop those.
type wordIndex struct {
	ranges []wholeRange // of each column
	span   uint64
	// numbers bounds the numbers of the keys.
	numbers int
	// Each of ranked has the bits of 32 words, below the count of all bits before them.
	ranked []uint64
	// Each of slots has a word plus one, or zero.
	slots []uint64
	salt  uint64
}

type wholeRange struct {
	least int64
	span  uint64
}

const (
	// noWord stands for a key beyond the ranges.
	noWord = math.MaxUint64
	// stripRows is how many words are made at once, on the stack.
	stripRows = 512
)

func isWhole(t arrow.DataType) bool {
	id := t.ID()
	return id == arrow.INT32 || id == arrow.DATE32 || id == arrow.INT64 || id == arrow.TIMESTAMP
}

// newWordIndex returns nil unless the keys fit in a word.
func newWordIndex(batches []JoinKeys, rows int) *wordIndex {
	x := &wordIndex{span: 1}
	for i, column := range batches[0].Columns {
		if !isWhole(column.DataType()) {
			return nil
		}
		r := rangeOf(batches, i)
		over, span := bits.Mul64(x.span, r.span)
		if over != 0 || span == 0 {
			return nil
		}
		x.ranges, x.span = append(x.ranges, r), span
	}
	const nearby, cached = 1 << 14, 1 << 23
	switch n := uint64(rows); {
	case x.span <= min(2*n+nearby, math.MaxInt32):
		x.numbers = int(x.span)
	case x.span <= 64*n+min(4096*n, cached):
		x.rank(batches)
	default:
		x.hash(batches, rows)
	}
	return x
}

func rangeOf(batches []JoinKeys, column int) wholeRange {
	least, greatest := int64(math.MaxInt64), int64(math.MinInt64)
	for _, batch := range batches {
		nulls := AnyNull(batch.Columns[column : column+1])
		for row, n := range wholesOf(batch.Columns[column]) {
			if nulls == nil || !nulls[row] {
				least, greatest = min(least, n), max(greatest, n)
			}
		}
	}
	return wholeRange{least, uint64(max(greatest, least)-least) + 1}
}

// pack sets the words of the rows from first on.
func (x *wordIndex) pack(columns []arrow.Array, first int, words []uint64) {
	if len(columns) == 0 {
		clear(words)
	}
	for i, column := range columns {
		switch r := x.ranges[i]; column.DataType().ID() {
		case arrow.INT32, arrow.DATE32:
			packColumn(words, schema.Values[int32](column)[first:], r, i == 0)
		case arrow.DECIMAL128: // without a fraction, so that it can equal a whole number
			for row, value := range schema.Values[decimal128.Num](column)[first:][:len(words)] {
				low := int64(value.LowBits())
				packColumn(words[row:row+1], []int64{low}, r, i == 0)
				if value.HighBits() != low>>63 {
					words[row] = noWord
				}
			}
		default:
			packColumn(words, schema.Values[int64](column)[first:], r, i == 0)
		}
	}
}

func packColumn[T int32 | int64](words []uint64, values []T, r wholeRange, isFirst bool) {
	if isFirst {
		for row, value := range values[:len(words)] {
			place := uint64(int64(value) - r.least)
			words[row] = place | uint64(-bit(place >= r.span))
		}
		return
	}
	for row, value := range values[:len(words)] {
		place := uint64(int64(value) - r.least)
		words[row] = (words[row]*r.span + place) | uint64(-(bit(place >= r.span) | bit(words[row] == noWord)))
	}
}

func (x *wordIndex) eachStrip(batches []JoinKeys, use func(words []uint64)) {
	strip := make([]uint64, stripRows)
	for _, batch := range batches {
		for first := 0; first < batch.Rows; first += stripRows {
			words := strip[:min(stripRows, batch.Rows-first)]
			x.pack(batch.Columns, first, words)
			use(words)
		}
	}
}

func (x *wordIndex) rank(batches []JoinKeys) {
	ranked := make([]uint64, x.span/32+1) // the bit of span itself stays clear, and stands for noWord
	x.eachStrip(batches, func(words []uint64) {
		for _, word := range words {
			if word != noWord {
				ranked[word/32] |= 1 << (word % 32)
			}
		}
	})
	for i, present := range ranked {
		ranked[i] |= uint64(x.numbers) << 32
		x.numbers += bits.OnesCount64(present)
	}
	x.ranked = ranked
}

func (x *wordIndex) hash(batches []JoinKeys, rows int) {
	// A small table is kept sparser, since there a collision costs more than memory.
	x.numbers = 1 << bits.Len(uint(max(rows+rows/2, min(8*rows, smallTable))))
	x.slots, x.salt = make([]uint64, x.numbers), rand.Uint64()
	x.eachStrip(batches, func(words []uint64) {
		x.warm(words)
		for _, word := range words {
			x.slots[x.slotOf(word)] = word + 1
		}
	})
}

func (x *wordIndex) home(word uint64) uint64 {
	return fold(word^x.salt, 0x9e3779b97f4a7c15) & uint64(len(x.slots)-1)
}

// slotOf returns the slot that has a word, or else the empty one where it belongs.
func (x *wordIndex) slotOf(word uint64) uint64 {
	slot := x.home(word)
	for x.slots[slot] != word+1 && x.slots[slot] != 0 {
		slot = (slot + 1) & uint64(len(x.slots)-1)
	}
	return slot
}

// warm stands in for the prefetch that Go lacks. Its result only keeps the reads from being optimised away.
//
//go:noinline
func (x *wordIndex) warm(words []uint64) (sum uint64) { //nolint:unparam // see above
	if len(x.slots) <= 2*smallTable {
		return 0
	}
	for _, word := range words {
		sum += x.slots[x.home(word)]
	}
	return sum
}

// find sets the number of each key, or none. Where a word is its own number, it may be one that no row has.
func (x *wordIndex) find(columns []arrow.Array, all []int32) {
	var strip [stripRows]uint64
	for first := 0; first < len(all); first += stripRows {
		ids := all[first:min(first+stripRows, len(all))]
		words := strip[:len(ids)]
		x.pack(columns, first, words)
		switch ranked, span := x.ranked, x.span; {
		case ranked != nil:
			for row, word := range words {
				word = min(word, span)
				entry, place := ranked[word/32], word%32
				rank := int32(entry>>32) + int32(bits.OnesCount32(uint32(entry)&(1<<place-1)))
				ids[row] = rank | (int32(entry>>place&1) - 1)
			}
		case x.slots != nil:
			x.warm(words)
			for row, word := range words {
				slot := x.slotOf(word)
				ids[row] = int32(slot) | -int32(bit(x.slots[slot] == 0))
			}
		default:
			for row, word := range words {
				ids[row] = int32(word) // noWord becomes none
			}
		}
	}
}

func (x *wordIndex) size() int64 {
	if x == nil {
		return 0
	}
	return 8 * int64(len(x.ranked)+len(x.slots))
}
