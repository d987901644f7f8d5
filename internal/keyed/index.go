package keyed

import "github.com/apache/arrow/go/v15/arrow"

// Match says which rows of a repeated key count.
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

// Index finds one row of a table for each key, and so cannot be MatchAll. It grows with the table, and numbers the
// rows that it keeps from 0. The caller holds their columns. Once it is filled, Find is safe for concurrent use.
type Index struct {
	match Match
	rules JoinRules
	owner any
	keys  numbering
	count int32 // of the rows kept
	// Where only first rows are kept, a row has the number of its key. Otherwise this leads from a key to its row.
	last paged[int32]
}

// NewIndex returns an empty index. Indexes that replace each other have the same owner.
func NewIndex(match Match, nullsMatch bool, owner any) *Index {
	return &Index{match: match, rules: JoinRules{NullsMatch: nullsMatch}, owner: owner}
}

// Add returns the rows to keep, in order.
// With MatchUnique, repeated is the first row whose key has come before; otherwise it is -1.
func (x *Index) Add(columns []arrow.Array, rows int) (kept []int32, repeated int) {
	keys, ids := NewKeys(columns, rows), make([]int32, rows)
	defer keys.release()
	known := x.keys.ids.next
	firsts := x.keys.add(keys, ids, nil)
	if len(firsts) == rows && x.match != MatchLast {
		x.count += int32(rows)
		return firsts, -1
	}
	keyless := x.rules.Keyless(JoinKeys{Columns: columns})
	for row, id := range ids {
		isNew := id == known
		known += int32(bit(isNew))
		switch {
		case !isNew && (x.match == MatchFirst || keyless != nil && keyless[row]):
			continue
		case !isNew && x.match == MatchUnique:
			return nil, row
		case x.match == MatchLast:
			x.last.set(id, x.count)
		}
		kept = append(kept, int32(row))
		x.count++
	}
	return kept, -1
}

// Compact returns nil until most rows have been replaced by a later one. Then it returns the others, and numbers them anew.
func (x *Index) Compact() (kept []int32) {
	if x.match != MatchLast || int(x.count) < 2*x.keys.len()+batchRows {
		return nil
	}
	x.count = x.keys.ids.next
	for key := range x.count {
		kept = append(kept, *x.last.at(key))
		*x.last.at(key) = key
	}
	return kept
}

// Find returns the match of each key.
func (x *Index) Find(columns []arrow.Array, rows int) []int32 {
	keys := NewKeys(columns, rows)
	defer keys.release()
	matches := x.keys.find(keys, x.owner)
	for row, keyless := range x.rules.Keyless(JoinKeys{Columns: columns}) {
		if keyless {
			matches[row] = none
		}
	}
	if x.match == MatchLast {
		for row, id := range matches {
			if id != none {
				matches[row] = *x.last.at(id)
			}
		}
	}
	return matches
}

// Size returns the bytes of state.
func (x *Index) Size() int64 { return x.keys.size() + x.last.size() }
