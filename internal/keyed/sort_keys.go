package keyed

import (
	"bytes"
	"math/bits"
	"slices"

	"github.com/jobrun/jobrun/internal/spill"
)

// sortRows puts row numbers in the order of their keys, and keeps that of equal keys.
// The keys agree in their first depth bytes. The upper half of each entry is scratch, as is spare.
//
// It sorts by the next four bytes in which the keys differ, and then each stretch that still ties.
func sortRows(keys *Rows, entries, spare []uint64, depth int) {
	const fewRows = 4
	if len(entries) <= fewRows {
		insertRows(keys, entries, depth)
		return
	}
	words := spare[:len(entries)]
	differing := leadingWords(keys, entries, words, depth)
	for differing == 0 {
		depth += 8
		// No key is the start of another, so these are all equal.
		if len(keys.At(int(uint32(entries[0])))) <= depth {
			return
		}
		differing = leadingWords(keys, entries, words, depth)
	}
	common := min(bits.LeadingZeros64(differing)/8, 4)
	for i, word := range words {
		entries[i] = word<<(8*common&63)&^(1<<32-1) | uint64(uint32(entries[i]))
	}
	sortUpperHalves(entries, spare, differing<<(8*common))
	depth += common + 4
	for start, end := 0, 1; start < len(entries); start, end = end, end+1 {
		for end < len(entries) && entries[end]>>32 == entries[start]>>32 {
			end++
		}
		if end-start > 1 && len(keys.At(int(uint32(entries[start])))) > depth {
			sortRows(keys, entries[start:end], spare, depth)
		}
	}
}

// leadingWords reads eight bytes of each key, and returns the bits in which they are not all the same.
func leadingWords(keys *Rows, entries, words []uint64, depth int) (differing uint64) {
	data, starts, ends := keys.data, keys.starts, keys.ends
	words = words[:len(entries)]
	all := ^uint64(0)
	for i, entry := range entries {
		word := spill.LeadingWord(data[starts[uint32(entry)]+depth : ends[uint32(entry)]])
		words[i], differing, all = word, differing|word, all&word
	}
	return differing &^ all
}

func insertRows(keys *Rows, entries []uint64, depth int) {
	for i := 1; i < len(entries); i++ {
		key := keys.At(int(uint32(entries[i])))[depth:]
		for j := i; j > 0 && bytes.Compare(key, keys.At(int(uint32(entries[j-1])))[depth:]) < 0; j-- {
			entries[j], entries[j-1] = entries[j-1], entries[j]
		}
	}
}

// sortUpperHalves sorts entries whose lower halves ascend already, and whose upper halves differ only in the given bits.
func sortUpperHalves(entries, spare []uint64, differing uint64) {
	const fewEntries = 48 // below this, counting costs more than comparing
	if len(entries) < fewEntries {
		slices.Sort(entries)
		return
	}
	var counts [4][256]int32
	for _, entry := range entries {
		counts[0][byte(entry>>32)]++
		counts[1][byte(entry>>40)]++
		counts[2][byte(entry>>48)]++
		counts[3][byte(entry>>56)]++
	}
	from, to := entries, spare[:len(entries)]
	for digit := range counts {
		shift, places := uint(32+8*digit)&63, &counts[digit]
		if byte(differing>>shift) == 0 {
			continue
		}
		var next int32
		for value, count := range places {
			places[value], next = next, next+count
		}
		for _, entry := range from {
			to[places[byte(entry>>shift)]] = entry
			places[byte(entry>>shift)]++
		}
		from, to = to, from
	}
	if &from[0] != &entries[0] {
		copy(entries, from)
	}
}
