package keyed

import (
	"slices"

	"github.com/jobrun/jobrun/internal/spill"
)

// sortRows puts row numbers in the order of their keys, and keeps that of equal keys.
// The keys agree in their first depth bytes. The upper half of each entry is scratch, as is spare.
//
// It sorts by the next four bytes in which the keys differ, and then each stretch that still ties.
func sortRows(keys *Rows, entries, spare []uint64, depth int) {
	first := keys.At(int(uint32(entries[0])))[depth:]
	common := len(first)
	for _, entry := range entries[1:] {
		common = commonPrefix(first[:common], keys.At(int(uint32(entry)))[depth:])
		if common == 0 {
			break
		}
	}
	// No key is the start of another, so these are all equal.
	if common == len(first) {
		return
	}
	depth += common
	for i, entry := range entries {
		entries[i] = spill.LeadingWord(keys.At(int(uint32(entry)))[depth:])&^(1<<32-1) | uint64(uint32(entry))
	}
	sortUpperHalves(entries, spare)
	for start, end := 0, 1; start < len(entries); start, end = end, end+1 {
		for end < len(entries) && entries[end]>>32 == entries[start]>>32 {
			end++
		}
		if end-start > 1 && len(keys.At(int(uint32(entries[start])))) > depth+4 {
			sortRows(keys, entries[start:end], spare, depth+4)
		}
	}
}

// commonPrefix returns how many bytes of a are the start of b.
func commonPrefix(a, b []byte) int {
	if len(b) >= len(a) && string(a) == string(b[:len(a)]) {
		return len(a)
	}
	n := 0
	for n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}

// sortUpperHalves sorts entries whose lower halves ascend already.
func sortUpperHalves(entries, spare []uint64) {
	const fewEntries = 128 // below this, counting costs more than comparing
	if len(entries) < fewEntries {
		slices.Sort(entries)
		return
	}
	from, to := entries, spare[:len(entries)]
	for shift := 32; shift < 64; shift += 8 {
		var places [256]int32
		for _, entry := range from {
			places[byte(entry>>shift)]++
		}
		var next int32
		for digit, count := range places {
			places[digit], next = next, next+count
		}
		for _, entry := range from {
			to[places[byte(entry>>shift)]] = entry
			places[byte(entry>>shift)]++
		}
		from, to = to, from
	}
}
