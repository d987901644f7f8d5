package keyed

import (
	"math"
	"slices"
	"sync/atomic"
	"weak"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/schema"
)

// numbering is a table from which no key is removed, with a shortcut for each special kind of [Keys].
// Its arrays hold a key's number plus one, or zero for a key that has not come.
type numbering struct {
	table

	// While whole numbers lie close together, direct takes the place of the table's slots. It starts at the key base.
	direct  []int32
	base    int64
	nullKey int32
	// shift is the number of last bits that no two whole numbers need to tell them apart. All that follows counts without them.
	shift uint
	// isDirect tells prepare whether direct is in use.
	isDirect atomic.Bool
	// least and greatest bound the keys, if all of them are among the first ranged.
	least, greatest int64
	ranged          int32

	// byCode is for the codes of these dictionaries.
	byCode       []int32
	dictionaries []*schema.Dictionary
}

// Direct is taken up at so many places for each key. The spare ones let it start early where keys come in no order.
const placesPerKey, sparePlaces = 4, 1 << 19

// prepare encodes keys that will have to be hashed. It is safe for concurrent use.
func (n *numbering) prepare(k *Keys) {
	if k.codes == nil && (k.wholes == nil || !n.isDirect.Load()) {
		k.encoded()
	}
}

// add sets each id to the number of the row's key, and appends to firsts the rows whose key is new.
func (n *numbering) add(k *Keys, ids, firsts []int32) []int32 {
	switch {
	case k.codes != nil:
		return n.addCodes(k, ids, firsts)
	case k.wholes != nil && n.cover(k):
		firsts = n.addWholes(k, ids, firsts)
	default:
		clear(ids)
		n.resolve(k.encoded(), nil, ids, func(row int, _ int32) { firsts = append(firsts, int32(row)) })
	}
	if k.wholes != nil && n.ranged != none {
		n.ranged = n.ids.next
	}
	return firsts
}

// addCodes hashes only the first row of each code.
func (n *numbering) addCodes(k *Keys, ids, firsts []int32) []int32 {
	if !slices.Equal(n.dictionaries, k.dictionaries) {
		n.dictionaries, n.byCode = k.dictionaries, resize(n.byCode, k.combinations)
		clear(n.byCode)
	}
	var unknown []int32
	byCode := n.byCode
	for row, code := range k.codes {
		if byCode[code] == 0 {
			byCode[code], unknown = none, append(unknown, int32(row))
		}
		ids[row] = byCode[code] - 1
	}
	if unknown == nil {
		return firsts
	}
	keys, found := EncodeKeys(takeRows(k.columns, unknown), len(unknown), nil), make([]int32, len(unknown))
	defer keys.Release()
	n.resolve(keys, nil, found, func(i int, _ int32) { firsts = append(firsts, unknown[i]) })
	for i, row := range unknown {
		byCode[k.codes[row]] = found[i] + 1
	}
	for row, code := range k.codes {
		ids[row] = byCode[code] - 1
	}
	return firsts
}

// cover reports whether direct has a place for each of the keys. It is given up at twice the
// places for each key at which it is taken up, so the keys double between two changes.
func (n *numbering) cover(k *Keys) bool {
	if n.ranged != n.ids.next { // keys were loaded
		n.ranged = none
		return false
	}
	if n.ranged == 0 {
		n.least, n.greatest = math.MaxInt64, math.MinInt64
	}
	n.least, n.greatest = min(n.least, k.least>>n.shift), max(n.greatest, k.greatest>>n.shift)
	span, room := uint64(n.greatest-n.least), uint64(placesPerKey*n.len()+min(4096+256*n.len(), sparePlaces))
	if n.direct != nil {
		room *= 2
	}
	const far = math.MaxInt64 / 2 // beyond it, places could wrap around
	fits := n.least <= n.greatest && span < room && -far < n.least && n.greatest < far
	switch {
	case fits && (n.least < n.base || n.greatest >= n.base+int64(len(n.direct))):
		n.widen(int64(span) + 1)
	case !fits && n.direct != nil:
		n.direct = nil
		n.reindex()
	}
	n.isDirect.Store(fits)
	return fits
}

// widen leaves room on both sides, so that keys which rise or fall are seldom moved.
func (n *numbering) widen(span int64) {
	old, oldBase := n.direct, n.base
	n.base, n.direct = n.least-span/4, makeTable[int32](int(span+span/2))
	if old != nil {
		skipped := max(n.base-oldBase, 0)
		copy(n.direct[oldBase+skipped-n.base:], old[skipped:])
		return
	}
	n.slots = nil
	for id := range n.ids.next {
		if key := n.key(id); key[0] == markNull {
			n.nullKey = id + 1
		} else {
			whole, _ := readWhole(key)
			n.direct[whole>>n.shift-n.base] = id + 1
		}
	}
}

func (n *numbering) addWholes(k *Keys, ids, firsts []int32) []int32 {
	// Reading first, without a branch on what is read, lets the waits for memory overlap.
	n.findWholes(k, ids)
	known := len(firsts)
	firsts = slices.Grow(firsts, len(ids))[:known+len(ids)]
	end := known
	for row, id := range ids {
		firsts[end] = int32(row)
		end -= int(id >> 31)
	}
	missed, firsts := firsts[known:end], firsts[:known]
	n.keys.cells.grow(n.ids.next + int32(len(missed)))
	for _, row := range missed {
		place, isNull := &n.nullKey, k.nulls != nil && k.nulls[row]
		if !isNull {
			place = &n.direct[k.wholes[row]>>(n.shift&63)-n.base]
		}
		if *place == 0 {
			key := n.keys.cells.at(n.ids.next)
			key[shortLen] = 1 // a null is one zero
			if !isNull {
				key[shortLen] = byte(putWhole(key[:], k.wholes[row]))
			}
			n.ids.next++
			*place, firsts = n.ids.next, append(firsts, row)
		}
		ids[row] = *place - 1
	}
	return firsts
}

func (n *numbering) findWholes(k *Keys, ids []int32) {
	direct, base, shift := n.direct, n.base, n.shift&63
	for row, whole := range k.wholes[:len(ids)] {
		id := none
		if place := uint64(whole>>shift - base); place < uint64(len(direct)) {
			id = direct[place] - 1
		}
		ids[row] = id
	}
	for row, isNull := range k.nulls {
		if isNull {
			ids[row] = n.nullKey - 1
		}
	}
}

// find returns the number of each key, or none. Calls may run at once when no more keys are added.
func (n *numbering) find(k *Keys, owner any) []int32 {
	ids := make([]int32, k.count)
	switch {
	case n.len() == 0:
		return slices.Repeat([]int32{none}, k.count)
	case n.direct != nil && k.wholes != nil:
		n.findWholes(k, ids)
	case n.direct != nil: // decimals without a fraction, which are encoded as whole numbers
		wholes := &Keys{wholes: make([]int64, k.count)}
		for row := range wholes.wholes {
			wholes.wholes[row] = math.MinInt64
			if key := k.encoded().At(row); markWideNegative < key[0] && key[0] < markWidePositive {
				wholes.wholes[row], _ = readWhole(key)
			}
		}
		wholes.nulls = AnyNull(k.columns)
		n.findWholes(wholes, ids)
	case k.codes != nil && len(k.columns) == 1:
		byCode := n.findEntries(k.dictionaries[0], owner)
		for row, code := range k.codes {
			ids[row] = byCode[code]
		}
	default:
		n.resolve(k.encoded(), nil, ids, nil)
	}
	return ids
}

// foundEntries has the number of each entry of a dictionary.
type foundEntries struct {
	in  weak.Pointer[numbering]
	ids []int32
}

// findEntries keeps its result with the dictionary. That may outlive many numberings, so it holds only each owner's latest.
func (n *numbering) findEntries(d *schema.Dictionary, owner any) []int32 {
	latest := schema.Derive(d, owner, func() *atomic.Pointer[foundEntries] { return new(atomic.Pointer[foundEntries]) })
	found := latest.Load()
	if found == nil || found.in.Value() != n {
		entries := NewKeys([]arrow.Array{d.Values}, d.Values.Len())
		defer entries.release()
		found = &foundEntries{weak.Make(n), n.find(entries, owner)}
		latest.Store(found)
	}
	return found.ids
}

// size leaves out the spare places, which are bounded, so that they make no job exceed its memory.
func (n *numbering) size() int64 {
	return n.table.size() + 4*int64(min(len(n.direct), 3*placesPerKey*n.len()))
}

// CodeIfRepetitive returns a string column as a [schema.Coded] one if it has few distinct values, and otherwise as it is.
func CodeIfRepetitive(column arrow.Array) arrow.Array {
	const rowsPerValue, mostValues = 4, 1 << 14
	var values table
	var firsts []int32
	codes := make([]int32, column.Len())
	for start := 0; start < len(codes); start += batchRows {
		end := min(start+batchRows, len(codes))
		keys := EncodeKeys([]arrow.Array{array.NewSlice(column, int64(start), int64(end))}, end-start, nil)
		values.resolve(keys, nil, codes[start:end], func(row int, _ int32) { firsts = append(firsts, int32(start+row)) })
		keys.Release()
		if len(firsts) > min(mostValues, len(codes)/rowsPerValue) {
			return column
		}
	}
	return schema.NewCoded(&schema.Dictionary{Values: schema.Take(column, firsts)}, codes)
}
