package keyed

import (
	"cmp"
	"slices"
	"sort"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// JoinKeys are the key columns of some rows. There may be none, and then all rows have the same key.
type JoinKeys struct {
	Columns []arrow.Array
	Rows    int
	// Times is set for an as-of join.
	Times arrow.Array
}

// JoinRules say which rows of a table are a key's candidates, and in which order.
type JoinRules struct {
	// NullsMatch makes null a key like any other.
	NullsMatch bool
	// Reverse gives the table's last row first.
	Reverse bool
	// With times, the candidates are the rows up to the time that is looked up, or with Forward those from it on,
	// the nearest first. Strict leaves out those of that very time.
	Forward, Strict bool
}

// JoinIndex finds all the rows of a table that have a key. Unlike an [Index] it is built
// at once, which lets it choose its form by the keys. It is safe for concurrent use.
type JoinIndex struct {
	// Next leads from a row to the next candidate of its key, or to NoMatch. It is nil if no key is repeated.
	Next []int32

	rules JoinRules
	owner any
	// Each key has a number, from words if that is set, and otherwise from others.
	words  *wordIndex
	others numbering
	// first has the first candidate of each key.
	first []int32
	// With times, the rows of key k lie in byTime from starts[k] to starts[k+1], the earliest first.
	byTime []timedRow
	starts []int32
}

type timedRow struct {
	time int64
	row  int32
}

// JoinIndexBytes is about the most that a [JoinIndex] takes for a row, beside the text of its key.
const JoinIndexBytes = 48

// NewJoinIndex numbers the rows of some batches from 0. Indexes that replace each other have the same owner.
func NewJoinIndex(batches []JoinKeys, rules JoinRules, owner any) *JoinIndex {
	x := &JoinIndex{rules: rules, owner: owner}
	rows := 0
	for _, batch := range batches {
		rows += batch.Rows
	}
	if rows == 0 {
		return x
	}
	if !rules.NullsMatch {
		x.words = newWordIndex(batches, rows)
	}
	ids := make([]int32, rows)
	rest := ids
	for _, batch := range batches {
		x.number(batch, rest[:batch.Rows])
		rest = rest[batch.Rows:]
	}
	keys := x.others.len()
	if x.words != nil {
		keys = x.words.numbers
	}
	if batches[0].Times != nil {
		x.orderByTime(batches, ids, keys)
	} else {
		x.chain(ids, keys)
	}
	return x
}

func (x *JoinIndex) number(batch JoinKeys, ids []int32) {
	if x.words != nil {
		x.words.find(batch.Columns, ids)
	} else {
		keys := NewKeys(batch.Columns, batch.Rows)
		defer keys.release()
		x.others.add(keys, ids, nil)
	}
	x.dropKeyless(batch, ids)
}

func (x *JoinIndex) dropKeyless(batch JoinKeys, ids []int32) {
	for row, keyless := range x.rules.Keyless(batch) {
		if keyless {
			ids[row] = none
		}
	}
}

// Keyless marks the rows that match nothing. It returns nil if there is none.
func (r JoinRules) Keyless(batch JoinKeys) []bool {
	var columns []arrow.Array
	if !r.NullsMatch {
		columns = slices.Clip(batch.Columns)
	}
	if batch.Times != nil {
		columns = append(columns, batch.Times)
	}
	return AnyNull(columns)
}

// chain turns each row's id into the row that follows it.
func (x *JoinIndex) chain(ids []int32, keys int) {
	first := slices.Repeat([]int32{none}, keys)
	row, step := len(ids)-1, -1
	if x.rules.Reverse {
		row, step = 0, 1
	}
	allEnd := none
	for range ids {
		if id := ids[row]; id != none {
			ids[row], first[id] = first[id], int32(row)
			allEnd &= ids[row]
		}
		row += step
	}
	x.first = first
	if allEnd != none {
		x.Next = ids
	}
}

func (x *JoinIndex) orderByTime(batches []JoinKeys, ids []int32, keys int) {
	// Filling moves each key's start to its end, so the counts are kept two places on.
	starts := make([]int32, keys+2)
	for _, id := range ids {
		starts[id+2] += int32(bit(id != none))
	}
	for key := range keys {
		starts[key+2] += starts[key+1]
	}
	x.byTime = make([]timedRow, starts[keys+1])
	row := int32(0)
	for _, batch := range batches {
		for _, t := range x.rules.Instants(batch.Times) {
			if id := ids[row]; id != none {
				x.byTime[starts[id+1]] = timedRow{t, row}
				starts[id+1]++
			}
			row++
		}
	}
	x.starts, x.Next = starts, ids
	for key := range keys {
		rows, earlier := x.byTime[starts[key]:starts[key+1]], none
		slices.SortFunc(rows, func(a, b timedRow) int { return cmp.Or(cmp.Compare(a.time, b.time), cmp.Compare(a.row, b.row)) })
		for _, r := range rows {
			x.Next[r.row], earlier = earlier, r.row
		}
	}
}

// IsInstant reports whether an as-of join can go by values of this type.
func IsInstant(t arrow.DataType) bool { return isWhole(t) || arrow.IsFloating(t.ID()) }

// Instants maps times to numbers in such an order that a candidate's is never above that of the time looked up.
func (r JoinRules) Instants(times arrow.Array) []int64 {
	var instants []int64
	switch times.DataType().ID() {
	case arrow.FLOAT32:
		instants = floatRanks(schema.Values[float32](times))
	case arrow.FLOAT64:
		instants = floatRanks(schema.Values[float64](times))
	default:
		instants = slices.Clone(wholesOf(times))
	}
	if r.Forward {
		for i, t := range instants {
			instants[i] = ^t
		}
	}
	return instants
}

func floatRanks[T float32 | float64](values []T) []int64 {
	ranks := make([]int64, len(values))
	for i, value := range values {
		if value != 0 { // -0.0 has the rank of 0.0
			ranks[i] = floatRank(float64(value))
		}
	}
	return ranks
}

// Find returns the first candidate of each row, or NoMatch.
func (x *JoinIndex) Find(batch JoinKeys) []int32 {
	var ids []int32
	if x.words != nil {
		ids = make([]int32, batch.Rows)
		x.words.find(batch.Columns, ids)
	} else {
		keys := NewKeys(batch.Columns, batch.Rows)
		defer keys.release()
		ids = x.others.find(keys, x.owner)
	}
	x.dropKeyless(batch, ids)
	switch first := x.first; {
	case x.starts != nil:
		x.findAsOf(ids, x.rules.Instants(batch.Times))
	case len(first) > 0:
		for row, id := range ids {
			// Without a branch, the waits for memory overlap.
			ids[row] = first[max(id, 0)] | id>>31
		}
	}
	return ids
}

// MayHave reports whether a key may lie within bounds. Each of those has one row, in which null stands for no bound.
func (x *JoinIndex) MayHave(least, most []arrow.Array) bool {
	if x.words == nil {
		return true
	}
	for i, r := range x.words.ranges {
		low, high := wholesOf(least[i]), wholesOf(most[i])
		above := low != nil && least[i].IsValid(0) && low[0] > r.least+int64(r.span-1)
		below := high != nil && most[i].IsValid(0) && high[0] < r.least
		if above || below {
			return false
		}
	}
	return true
}

func (x *JoinIndex) findAsOf(ids []int32, times []int64) {
	for row, id := range ids {
		if id == none {
			continue
		}
		rows, t := x.byTime[x.starts[id]:x.starts[id+1]], times[row]
		end := sort.Search(len(rows), func(i int) bool { return rows[i].time > t || x.rules.Strict && rows[i].time == t })
		ids[row] = none
		if end > 0 {
			ids[row] = rows[end-1].row
		}
	}
}

// Size returns the bytes of state.
func (x *JoinIndex) Size() int64 {
	return x.others.size() + x.words.size() + int64(4*(len(x.Next)+len(x.first)+len(x.starts))+16*len(x.byTime))
}
