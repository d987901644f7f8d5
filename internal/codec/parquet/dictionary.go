package parquet

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/zeebo/xxh3"

	"github.com/jobrun/jobrun/schema"
)

const (
	mostEntries         = 16 << 10
	mostDictionaryBytes = 1 << 20
	// A column whose first values nearly all differ is given up on at once.
	trialEntries = 2 << 10
)

// dictionary numbers the distinct values of a column chunk. Its memory serves one chunk after another.
type dictionary struct {
	// slots is a hash table of entries, counted from 1, and keys has each entry's key.
	slots   []uint16
	shift   int
	keys    []uint64
	limit   int
	indices []int16
}

// encode returns the distinct values and the index of each value, or nil if that would not pay.
func (d *dictionary) encode(columns []arrow.Array, values int) (entries arrow.Array, indices []int16) {
	d.limit = min(mostEntries, values/2)
	width := bits.Len(uint(4 * d.limit))
	d.slots, d.shift = slices.Grow(d.slots[:0], 1<<width)[:1<<width], 64-width
	clear(d.slots)
	d.keys, d.indices = d.keys[:0], slices.Grow(d.indices[:0], values)
	switch t := columns[0].DataType(); t.ID() {
	case arrow.INT32, arrow.DATE32, arrow.FLOAT32:
		entries = numberEntries[int32](d, t, columns)
	case arrow.INT64, arrow.TIMESTAMP, arrow.FLOAT64:
		entries = numberEntries[int64](d, t, columns)
	case arrow.STRING, arrow.BINARY:
		entries = d.textEntries(t, columns)
	}
	if values == 0 {
		return nil, nil
	}
	return entries, d.indices
}

// find returns the slot that has the key, or the empty one in which it belongs.
func (d *dictionary) find(key uint64) *uint16 {
	const golden = 0x9E3779B97F4A7C15
	for at := int((key ^ key>>32) * golden >> d.shift); ; at = (at + 1) & (len(d.slots) - 1) {
		if slot := &d.slots[at]; *slot == 0 || d.keys[*slot-1] == key {
			return slot
		}
	}
}

// add makes a new entry, unless there are too many.
func (d *dictionary) add(slot *uint16, key uint64) bool {
	if len(d.keys) == d.limit || len(d.keys) == trialEntries && len(d.indices) < trialEntries+trialEntries/16 {
		return false
	}
	d.keys = append(d.keys, key)
	*slot = uint16(len(d.keys))
	return true
}

// numberEntries tells values apart by their bits, so that floats come back exactly.
func numberEntries[T int32 | int64](d *dictionary, t arrow.DataType, columns []arrow.Array) arrow.Array {
	var entries []T
	for _, column := range columns {
		for _, value := range schema.Values[T](column) {
			slot := d.find(uint64(value))
			if *slot == 0 {
				if !d.add(slot, uint64(value)) {
					return nil
				}
				entries = append(entries, value)
			}
			d.indices = append(d.indices, int16(*slot-1))
		}
	}
	return schema.WrapValues(t, entries, nil)
}

func (d *dictionary) textEntries(t arrow.DataType, columns []arrow.Array) arrow.Array {
	entries := schema.Texts{Offsets: []int32{0}}
	for _, column := range columns {
		texts := schema.TextsOf(column)
		for row := range column.Len() {
			text := texts.At(row)
			key := textKey(text, texts.Data[texts.Offsets[row]:])
			slot := d.find(key)
			if *slot == 0 {
				if !d.add(slot, key) || len(entries.Data)+len(text) > mostDictionaryBytes {
					return nil
				}
				entries.Data = append(entries.Data, text...)
				entries.Offsets = append(entries.Offsets, int32(len(entries.Data)))
			} else if len(text) >= 8 && !bytes.Equal(text, entries.At(int(*slot-1))) {
				return nil // two texts with one hash
			}
			d.indices = append(d.indices, int16(*slot-1))
		}
	}
	return schema.WrapTexts(t, entries, nil)
}

// textKey is a short text itself with its length, and otherwise its hash. Rest is the text with what follows it.
func textKey(text, rest []byte) uint64 {
	if len(text) >= 8 {
		return xxh3.Hash(text) | 1<<63
	}
	if len(rest) < 8 {
		var padded [8]byte
		rest = padded[:copy(padded[:], text)][:8]
	}
	return binary.LittleEndian.Uint64(rest)&(1<<(8*len(text))-1) | uint64(len(text))<<56
}
