package parquet

import (
	"encoding/binary"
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
	// slots is a hash table of entries, counted from 1, and keys has each entry's key after one that is not used.
	slots   []uint16
	shift   uint
	keys    []uint64
	limit   int
	indices []int16

	texts    schema.Texts
	textKeys []uint64
	// recoded has, for each entry of a coded column's dictionary, its entry here, or 0 until that is looked up.
	recoded []uint16
}

// encode returns the distinct values and the index of each value, or nil if that would not pay. Both last until the next call.
func (d *dictionary) encode(columns []arrow.Array, values int) (entries arrow.Array, indices []int16) {
	if values == 0 {
		return nil, nil
	}
	d.limit = min(mostEntries, values/2)
	d.keys, d.indices = append(d.keys[:0], 0), slices.Grow(d.indices[:0], values)
	d.resize(10)
	switch t := columns[0].DataType(); t.ID() {
	case arrow.INT32, arrow.DATE32, arrow.FLOAT32:
		entries = numberEntries[int32](d, t, columns)
	case arrow.INT64, arrow.TIMESTAMP, arrow.FLOAT64:
		entries = numberEntries[int64](d, t, columns)
	case arrow.STRING, arrow.BINARY:
		entries = d.textEntries(t, columns)
	}
	return entries, d.indices
}

func (d *dictionary) resize(width uint) {
	d.slots, d.shift = append(d.slots[:0], make([]uint16, 1<<width)...), 64-width
	for entry := 1; entry < len(d.keys); entry++ {
		*d.find(d.keys[entry]) = uint16(entry)
	}
}

func home(key uint64, shift uint) int {
	const golden = 0x9E3779B97F4A7C15
	return int((key ^ key>>32) * golden >> (shift & 63))
}

// find returns the slot that has the key, or the empty one in which it belongs.
func (d *dictionary) find(key uint64) *uint16 {
	for at := home(key, d.shift); ; at = (at + 1) & (len(d.slots) - 1) {
		if slot := &d.slots[at]; *slot == 0 || d.keys[*slot] == key {
			return slot
		}
	}
}

// entryOf finds or adds the entry of a key that follows so many values. It returns 0 if there are too many entries.
func (d *dictionary) entryOf(key uint64, seen int) uint16 {
	const slotsForAnEntry = 16 // so that few keys are away from home, each of which is a mispredicted branch
	slot, entries := d.find(key), len(d.keys)-1
	switch {
	case *slot != 0:
		return *slot
	case entries == d.limit, entries == trialEntries && seen < trialEntries+trialEntries/16:
		return 0
	}
	d.keys, *slot = append(d.keys, key), uint16(entries+1)
	if entries*slotsForAnEntry > len(d.slots) && len(d.slots) < 4*mostEntries {
		d.resize(64 - d.shift + 2)
	}
	return uint16(entries + 1)
}

// addKeys appends the index of each key, unless there are too many entries.
func addKeys[T int32 | int64 | uint64](d *dictionary, keys []T) bool {
	seen := len(d.indices)
	indices := extend(&d.indices, len(keys))
	slots, known, shift := d.slots, d.keys, d.shift
	for i, key := range keys {
		entry := slots[home(uint64(key), shift)]
		if entry == 0 || known[entry] != uint64(key) {
			entry = d.entryOf(uint64(key), seen+i)
			if entry == 0 {
				return false
			}
			slots, known, shift = d.slots, d.keys, d.shift
		}
		indices[i] = int16(entry - 1)
	}
	return true
}

// numberEntries tells values apart by their bits, so that floats come back exactly.
func numberEntries[T int32 | int64](d *dictionary, t arrow.DataType, columns []arrow.Array) arrow.Array {
	for _, column := range columns {
		if !addKeys(d, schema.Values[T](column)) {
			return nil
		}
	}
	entries := make([]T, len(d.keys)-1)
	for i, key := range d.keys[1:] {
		entries[i] = T(key)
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
		var added bool
		if isCoded && coded.Dictionary == known {
			added = d.addCoded(coded)
		} else {
			added = d.addTexts(schema.TextsOf(column))
		}
		if !added {
			return nil
		}
	}
	return schema.WrapTexts(t, d.texts, nil)
}

// addTexts hashes, looks up and compares in a loop each, over as many rows as stay in the cache.
func (d *dictionary) addTexts(texts schema.Texts) bool {
	const stint = 512
	for offsets := texts.Offsets; len(offsets) > 1; offsets = offsets[len(d.textKeys):] {
		d.textKeys = slices.Grow(d.textKeys[:0], stint)[:min(stint, len(offsets)-1)]
		keys, start := d.textKeys, len(d.indices)
		for i := range keys {
			keys[i] = textKey(texts.Data[offsets[i]:], int(offsets[i+1]-offsets[i]))
		}
		if !addKeys(d, keys) {
			return false
		}
		for i, index := range d.indices[start:] {
			isNew := int(index) == len(d.texts.Offsets)-1
			if (isNew || keys[i] >= hashed) && !d.holds(int(index), texts.Data[offsets[i]:offsets[i+1]]) {
				return false
			}
		}
	}
	return true
}

// addCoded looks up each of the column's entries once.
func (d *dictionary) addCoded(column *schema.Coded) bool {
	texts, recoded, seen := schema.TextsOf(column.Dictionary.Values), d.recoded, len(d.indices)
	indices := extend(&d.indices, len(column.Codes))
	for i, code := range column.Codes {
		entry := recoded[code]
		if entry == 0 {
			text := texts.At(int(code))
			entry = d.entryOf(textKey(text, len(text)), seen+i)
			if entry == 0 || !d.holds(int(entry-1), text) {
				return false
			}
			recoded[code] = entry
		}
		indices[i] = int16(entry - 1)
	}
	return true
}

// holds stores the text of a new entry. It is false if the texts grow too large, or if two have one hash.
func (d *dictionary) holds(index int, text []byte) bool {
	if index < len(d.texts.Offsets)-1 {
		return string(text) == string(d.texts.At(index))
	}
	if len(d.texts.Data)+len(text) > mostDictionaryBytes {
		return false
	}
	d.texts.Data = append(d.texts.Data, text...)
	d.texts.Offsets = append(d.texts.Offsets, int32(len(d.texts.Data)))
	return true
}

// hashed is the bit of a key that is a hash.
const hashed = 1 << 63

// textKey is a short text itself with its length, and otherwise its hash. The text is the start of data.
func textKey(data []byte, length int) uint64 {
	if length >= 8 {
		return xxh3.Hash(data[:length]) | hashed
	}
	if len(data) < 8 {
		var padded [8]byte
		data = padded[:copy(padded[:], data)][:8]
	}
	return binary.LittleEndian.Uint64(data)&(1<<(8*length&63)-1) | uint64(length)<<56
}
