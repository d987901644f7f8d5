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
	// Clearing so many entries of a coded column's dictionary takes as long as hashing one row.
	entriesForARow = 256
)

// dictionary numbers the distinct values of a column chunk. Its memory serves one chunk after another.
type dictionary struct {
	// slots is a hash table of entries, counted from 1, and keys has each entry's key.
	slots   []uint16
	shift   int
	keys    []uint64
	limit   int
	indices []int16
	texts   schema.Texts
	// recoded has, for each entry of a coded column's dictionary, its entry here, or 0 until that is looked up.
	recoded []uint16
}

// encode returns the distinct values and the index of each value, or nil if that would not pay. Both last until the next call.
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
	d.texts = schema.Texts{Offsets: append(d.texts.Offsets[:0], 0), Data: d.texts.Data[:0]}
	var known *schema.Dictionary // the one that d.recoded is for
	for _, column := range columns {
		coded, isCoded := column.(*schema.Coded)
		if isCoded && coded.Dictionary != known && coded.Dictionary.Values.Len() <= entriesForARow*coded.Len() {
			known = coded.Dictionary
			d.recoded = append(d.recoded[:0], make([]uint16, known.Values.Len())...)
		}
		added := false
		if isCoded && coded.Dictionary == known {
			added = d.addCoded(coded)
		} else {
			added = d.addTexts(column)
		}
		if !added {
			return nil
		}
	}
	return schema.WrapTexts(t, d.texts, nil)
}

func (d *dictionary) addTexts(column arrow.Array) bool {
	texts := schema.TextsOf(column)
	for row := range column.Len() {
		entry := d.entryOf(texts, row)
		if entry == 0 {
			return false
		}
		d.indices = append(d.indices, int16(entry-1))
	}
	return true
}

// addCoded looks up each of the column's entries once.
func (d *dictionary) addCoded(column *schema.Coded) bool {
	texts, recoded, start := schema.TextsOf(column.Dictionary.Values), d.recoded, len(d.indices)
	indices := d.indices[start:][:len(column.Codes)]
	for i, code := range column.Codes {
		if recoded[code] == 0 {
			d.indices = d.indices[:start+i]
			recoded[code] = d.entryOf(texts, int(code))
			if recoded[code] == 0 {
				return false
			}
		}
		indices[i] = int16(recoded[code] - 1)
	}
	d.indices = d.indices[:start+len(indices)]
	return true
}

// entryOf finds or adds a text's entry, counted from 1. It returns 0 if the dictionary must be given up.
func (d *dictionary) entryOf(texts schema.Texts, row int) uint16 {
	text := texts.At(row)
	key := textKey(text, texts.Data[texts.Offsets[row]:])
	slot := d.find(key)
	if *slot == 0 {
		if !d.add(slot, key) || len(d.texts.Data)+len(text) > mostDictionaryBytes {
			return 0
		}
		d.texts.Data = append(d.texts.Data, text...)
		d.texts.Offsets = append(d.texts.Offsets, int32(len(d.texts.Data)))
	} else if len(text) >= 8 && !bytes.Equal(text, d.texts.At(int(*slot-1))) {
		return 0 // two texts with one hash
	}
	return *slot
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
