package keyed

// Match says which rows of a repeated key an [Index] keeps.
type Match string

// The choices for a repeated key. With MatchUnique it is a fault.
const (
	MatchUnique Match = "unique"
	MatchFirst  Match = "first"
	MatchLast   Match = "last"
	MatchAll    Match = "all"
)

// Index finds encoded rows by key. Once it is filled, Find and Row are safe for concurrent use.
type Index struct {
	match Match
	keys  table
	rows  cells // by key, or with MatchAll in order of arrival

	// With MatchAll the rows of a key form a chain.
	chains paged[chain]
	next   paged[int32]
	count  int32
}

type chain struct{ first, last int32 }

// NewIndex returns an empty index.
func NewIndex(match Match) *Index {
	x := &Index{match: match}
	x.keys.reserve(1)
	return x
}

// skipping returns ids for [table.resolve] that leave out the marked rows.
func skipping(rows int, skip []bool) []int32 {
	ids := make([]int32, rows)
	for row, skipped := range skip {
		if skipped {
			ids[row] = none
		}
	}
	return ids
}

// Add takes the rows that are not marked keyless. With MatchUnique it stops at a row whose
// key it has already, and returns it; otherwise it returns -1.
func (x *Index) Add(keys, rows *Rows, keyless []bool) (repeated int) {
	known := x.keys.ids.next
	ids := skipping(keys.Len(), keyless)
	x.keys.resolve(keys, nil, ids, func(int, int32) {})
	for row, id := range ids {
		isNew := id == known
		if isNew {
			known++
		}
		switch {
		case id == none:
		case x.match == MatchAll:
			x.chain(id, isNew, rows.At(row))
		case isNew || x.match == MatchLast:
			x.rows.set(id, rows.At(row))
		case x.match == MatchUnique:
			return row
		}
	}
	return -1
}

func (x *Index) chain(key int32, isNew bool, row []byte) {
	x.rows.set(x.count, row)
	x.next.set(x.count, none)
	if isNew {
		x.chains.set(key, chain{x.count, x.count})
	} else {
		chain := x.chains.at(key)
		*x.next.at(chain.last), chain.last = x.count, x.count
	}
	x.count++
}

// NoMatch stands for the match of a key that the index lacks, and follows a key's last match.
const NoMatch = none

// Find returns the first match of each key.
func (x *Index) Find(keys *Rows, keyless []bool) []int32 {
	matches := skipping(keys.Len(), keyless)
	x.keys.resolve(keys, nil, matches, nil)
	if x.match == MatchAll {
		for row, id := range matches {
			if id != none {
				matches[row] = x.chains.at(id).first
			}
		}
	}
	return matches
}

// Row returns the encoded row of a match, and the next match of the same key.
func (x *Index) Row(match int32) (row []byte, next int32) {
	if x.match != MatchAll {
		return x.rows.get(match), none
	}
	return x.rows.get(match), *x.next.at(match)
}

// Size returns the bytes of state.
func (x *Index) Size() int64 { return x.keys.size() + x.rows.size() + x.chains.size() + x.next.size() }
