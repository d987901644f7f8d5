package keyed

import (
	"bytes"
	"hash/maphash"
	"math/bits"
	"math/rand/v2"
)

// none stands in for a missing number.
const none int32 = -1

// table gives each distinct pair of a key and a tag a number. The tag is whatever divides
// keys further, such as a window. Until one is removed, numbers follow the order of arrival.
// The zero value is empty. Calls that add nothing may run at once.
type table struct {
	// slots is probed linearly. Each holds a hash above a number plus one, or zero.
	slots []uint64
	keys  cells
	tags  paged[int64] // empty while all are zero
	ids   numbers

	// Random seeds keep crafted keys from colliding. No result depends on them.
	seed       maphash.Seed
	salt, spin uint64
}

// probe is a key made ready for searching.
type probe struct {
	low, high uint64 // of its cell if it is short, or else high is noCell
	hash      uint32
}

const noCell = (shortLen + 1) << 56

func fold(a, b uint64) uint64 {
	high, low := bits.Mul64(a, b)
	return high ^ low
}

func (t *table) prepare(key []byte, tag int64) probe {
	if len(key) > shortLen {
		return probe{high: noCell, hash: withTag(maphash.Bytes(t.seed, key), tag)}
	}
	low, high := shortWords(key)
	return t.prepareShort(low, high, tag)
}

func (t *table) prepareShort(low, high uint64, tag int64) probe {
	return probe{low, high, withTag(fold(low^t.salt, high^t.spin), tag)}
}

func withTag(hash uint64, tag int64) uint32 {
	return uint32(fold(hash^uint64(tag), 0x9e3779b97f4a7c15))
}

// search returns the key's number, or none and the slot where it belongs.
func (t *table) search(p probe, key []byte, tag int64) (id int32, slot uint32) {
	mask := uint32(len(t.slots) - 1)
	for slot = p.hash & mask; ; slot = (slot + 1) & mask {
		entry := t.slots[slot]
		if entry == 0 {
			return none, slot
		}
		if uint32(entry>>32) != p.hash {
			continue
		}
		id = int32(entry) - 1
		low, high := t.keys.cells.at(id).words()
		if t.tag(id) == tag && (low == p.low && high == p.high || p.high == noCell && bytes.Equal(t.keys.get(id), key)) {
			return id, slot
		}
	}
}

func (t *table) key(id int32) []byte { return t.keys.get(id) }

func (t *table) tag(id int32) int64 {
	if len(t.tags.pages) == 0 {
		return 0
	}
	return *t.tags.at(id)
}

func (t *table) len() int { return t.ids.inUse() }

// find returns the key's number, or none.
func (t *table) find(key []byte, tag int64) int32 {
	if t.slots == nil {
		return none
	}
	id, _ := t.search(t.prepare(key, tag), key, tag)
	return id
}

// intern returns the key's number, and whether it is new.
func (t *table) intern(key []byte, tag int64) (id int32, added bool) {
	t.reserve(1)
	p := t.prepare(key, tag)
	id, slot := t.search(p, key, tag)
	if id != none {
		return id, false
	}
	return t.insert(slot, p.hash, key, tag), true
}

func (t *table) insert(slot, hash uint32, key []byte, tag int64) int32 {
	id := t.ids.take()
	t.keys.set(id, key)
	if tag != 0 || len(t.tags.pages) > 0 {
		t.tags.grow(t.ids.next)
		*t.tags.at(id) = tag
	}
	t.slots[slot] = uint64(hash)<<32 | uint64(id+1)
	return id
}

// smallTable is the number of slots that stay in the processor's cache.
const smallTable = 1 << 15

// warmRows is how many keys are fetched from memory at once.
const warmRows = 64

// resolve sets each id to the number of the row's key, skipping the rows whose id is none. A key
// that is missing is added and reported, or gives none if added is nil. Tags may be nil.
//
// It works on a stretch of rows at a time. In a large table it first reads
// all their slots and keys, so that the waits for memory overlap.
func (t *table) resolve(keys *Rows, tags []int64, ids []int32, added func(row int, id int32)) {
	var probes [warmRows]probe
	var noTags [warmRows]int64
	for first := 0; first < len(ids); first += warmRows {
		ids, stretchTags := ids[first:min(first+warmRows, len(ids))], noTags[:]
		if tags != nil {
			stretchTags = tags[first:]
		}
		if added != nil {
			t.reserve(len(ids))
		}
		t.prepareAll(probes[:len(ids)], keys, first, stretchTags)
		if len(t.slots) > smallTable {
			t.warm(probes[:len(ids)])
		}
		slots, cells := t.slots, &t.keys.cells
		for i, id := range ids {
			if id == none {
				continue
			}
			// Most keys are short, known, and in the first slot.
			p, tag := &probes[i], stretchTags[i]
			if entry := slots[int(p.hash)&(len(slots)-1)]; uint32(entry>>32) == p.hash && entry != 0 {
				ids[i] = int32(entry) - 1
				if low, high := cells.at(ids[i]).words(); low == p.low && high == p.high && t.tag(ids[i]) == tag {
					continue
				}
			}
			key := keys.At(first + i)
			id, slot := t.search(*p, key, tag)
			if id == none && added != nil {
				id = t.insert(slot, p.hash, key, tag)
				added(first+i, id)
			}
			ids[i] = id
		}
	}
}

// prepareAll is prepare for the keys from first on. It reads a short one with the slack that follows it.
func (t *table) prepareAll(probes []probe, keys *Rows, first int, tags []int64) {
	data, starts, ends := keys.data, keys.starts[first:][:len(probes)], keys.ends[first:][:len(probes)]
	for i, start := range starts {
		if size := ends[i] - start; size <= shortLen {
			low, high := (*cell)(data[start:]).words()
			low, high = cutWords(low, high, uint(size))
			probes[i] = t.prepareShort(low, high, tags[i])
		} else {
			probes[i] = t.prepare(data[start:ends[i]], tags[i])
		}
	}
}

// warm stands in for the prefetch that Go lacks. Its result only keeps the reads from being optimised away.
//
//go:noinline
func (t *table) warm(probes []probe) (sum uint64) { //nolint:unparam // see above
	mask := uint32(len(t.slots) - 1)
	for _, p := range probes {
		sum += t.slots[p.hash&mask]
	}
	for _, p := range probes {
		sum += uint64(t.keys.cells.at(max(int32(t.slots[p.hash&mask])-1, 0))[0])
	}
	return sum
}

// reserve makes room for more keys. A small table is kept sparser, since there a collision costs more than memory.
func (t *table) reserve(more int) {
	if need := t.len() + more; need*4 > len(t.slots) && (len(t.slots) < smallTable || need*8 > len(t.slots)*5) {
		t.rehash(need)
	}
}

func (t *table) rehash(need int) {
	old := t.slots
	if old == nil {
		t.seed, t.salt, t.spin = maphash.MakeSeed(), rand.Uint64(), rand.Uint64()
	}
	t.slots = makeTable[uint64](max(2*len(old), 1<<bits.Len(uint(need*8/5)), 256))
	for _, entry := range old {
		if entry != 0 {
			t.place(entry)
		}
	}
}

// reindex builds the slots of a table whose keys were set without them, and that has no tags.
func (t *table) reindex() {
	t.rehash(t.len())
	for id := range t.ids.next {
		t.place(uint64(t.prepare(t.key(id), 0).hash)<<32 | uint64(id+1))
	}
}

func (t *table) place(entry uint64) {
	mask := uint32(len(t.slots) - 1)
	slot := uint32(entry>>32) & mask
	for t.slots[slot] != 0 {
		slot = (slot + 1) & mask
	}
	t.slots[slot] = entry
}

// remove forgets a key, and closes the gap that it leaves among the slots.
func (t *table) remove(id int32) {
	mask := uint32(len(t.slots) - 1)
	gap := t.prepare(t.key(id), t.tag(id)).hash & mask
	for int32(t.slots[gap]) != id+1 {
		gap = (gap + 1) & mask
	}
	for slot := (gap + 1) & mask; t.slots[slot] != 0; slot = (slot + 1) & mask {
		if home := uint32(t.slots[slot] >> 32); (slot-home)&mask >= (slot-gap)&mask {
			t.slots[gap], gap = t.slots[slot], slot
		}
	}
	t.slots[gap] = 0
	t.keys.set(id, nil)
	t.ids.give(id)
}

func (t *table) size() int64 {
	return 8*int64(len(t.slots)) + t.keys.size() + t.tags.size() + t.ids.size()
}
