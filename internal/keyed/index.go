package keyed

import "github.com/apache/arrow/go/v15/arrow"

// Match says which rows of a repeated key an [Index] keeps.
type Match string

// The choices for a repeated key. With MatchUnique it is a fault.
const (
	MatchUnique Match = "unique"
	MatchFirst  Match = "first"
	MatchLast   Match = "last"
	MatchAll    Match = "all"
)

// NoMatch stands for the match of a key that the index lacks, and follows a key's last match.
const NoMatch = none

// Index finds the rows of a table by key. It numbers those that it keeps from 0, and the caller
// holds their columns. Once it is filled, Find and Next are safe for concurrent use.
type Index struct {
	match Match
	owner any
	keys  numbering
	count int32 // of the rows kept
	// Where only first rows are kept, a row has the number of its key. Otherwise these lead from a key to its rows.
	chains paged[chain]
	next   paged[int32]
}

type chain struct{ first, last int32 }

// NewIndex returns an empty index. Indexes that replace each other have the same owner.
func NewIndex(match Match, owner any) *Index { return &Index{match: match, owner: owner} }

func (x *Index) chained() bool { return x.match == MatchLast || x.match == MatchAll }

// Add returns the rows to keep, in order. With MatchUnique, repeated is the first row whose key has come before; otherwise it is -1.
func (x *Index) Add(columns []arrow.Array, rows int) (kept []int32, repeated int) {
	keys, ids := NewKeys(columns, rows), make([]int32, rows)
	defer keys.release()
	known := x.keys.ids.next
	firsts := x.keys.add(keys, ids, nil)
	if len(firsts) == rows && !x.chained() {
		x.count += int32(rows)
		return firsts, -1
	}
	keyless := AnyNull(columns)
	for row, id := range ids {
		isNew := id == known
		known += int32(bit(isNew))
		switch {
		case !isNew && (x.match == MatchFirst || keyless != nil && keyless[row]):
			continue
		case !isNew && x.match == MatchUnique:
			return nil, row
		case x.chained():
			x.chain(id, isNew)
		}
		kept = append(kept, int32(row))
		x.count++
	}
	return kept, -1
}

func (x *Index) chain(key int32, isNew bool) {
	if x.match == MatchAll {
		x.next.set(x.count, none)
	}
	if isNew || x.match == MatchLast {
		x.chains.set(key, chain{x.count, x.count})
		return
	}
	chain := x.chains.at(key)
	*x.next.at(chain.last), chain.last = x.count, x.count
}

// Compact returns nil until most rows have been replaced by a later one. Then it returns the others, and numbers them anew.
func (x *Index) Compact() (kept []int32) {
	if x.match != MatchLast || int(x.count) < 2*x.keys.len()+batchRows {
		return nil
	}
	x.count = x.keys.ids.next
	for key := range x.count {
		kept = append(kept, x.chains.at(key).first)
		*x.chains.at(key) = chain{key, key}
	}
	return kept
}

// Find returns the first match of each key. A key with a null matches nothing.
func (x *Index) Find(columns []arrow.Array, rows int) []int32 {
	keys := NewKeys(columns, rows)
	defer keys.release()
	matches := x.keys.find(keys, x.owner)
	for row, keyless := range AnyNull(columns) {
		if keyless {
			matches[row] = none
		}
	}
	if x.chained() {
		for row, id := range matches {
			if id != none {
				matches[row] = x.chains.at(id).first
			}
		}
	}
	return matches
}

// Next returns the match of the same key that follows one.
func (x *Index) Next(match int32) int32 {
	if x.match != MatchAll || match == none {
		return none
	}
	return *x.next.at(match)
}

// Size returns the bytes of state.
func (x *Index) Size() int64 { return x.keys.size() + x.chains.size() + x.next.size() }
