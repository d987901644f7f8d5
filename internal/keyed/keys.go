package keyed

import (
	"math"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// Keys are the keys of a batch. Any keys can be encoded and hashed, but two kinds can also be found by their place in an array.
type Keys struct {
	columns []arrow.Array
	count   int
	rows    *Rows // once they are encoded
	// borrowed says that the rows are another's to release.
	borrowed bool

	// One column of whole numbers has these.
	wholes          []int64
	nulls           []bool
	least, greatest int64

	// Dictionary-encoded columns have a code for each row, which is below combinations.
	codes        []int32
	dictionaries []*schema.Dictionary
	combinations int
}

// NewKeys does the work on key columns that needs no state.
func NewKeys(columns []arrow.Array, rows int) *Keys {
	k := &Keys{columns: columns, count: rows}
	if len(columns) == 1 && rows > 0 {
		k.wholes = wholesOf(columns[0])
	}
	if k.wholes == nil {
		k.combineCodes()
		return k
	}
	k.nulls = AnyNull(columns)
	least, greatest := int64(math.MaxInt64), int64(math.MinInt64)
	for row, n := range k.wholes {
		if k.nulls == nil || !k.nulls[row] {
			least, greatest = min(least, n), max(greatest, n)
		}
	}
	k.least, k.greatest = least, greatest
	return k
}

// KeysOf takes over keys that are encoded already.
func KeysOf(rows *Rows) *Keys { return &Keys{rows: rows, count: rows.Len()} }

// wholesOf returns the values of a column that holds whole numbers, dates or timestamps, and otherwise nil.
func wholesOf(column arrow.Array) []int64 {
	switch column.DataType().ID() {
	case arrow.INT32, arrow.DATE32:
		return convert[int32, int64](column)
	case arrow.INT64, arrow.TIMESTAMP:
		return schema.Values[int64](column)
	}
	return nil
}

// combineCodes leaves codes nil if clearing a place for each combination would cost more than hashing the rows.
func (k *Keys) combineCodes() {
	const combinationsPerRow = 16
	k.combinations = 1
	for _, column := range k.columns {
		coded, ok := column.(*schema.Coded)
		if !ok || k.combinations*coded.Dictionary.Values.Len() > combinationsPerRow*k.count {
			return
		}
		k.combinations *= coded.Dictionary.Values.Len()
		k.dictionaries = append(k.dictionaries, coded.Dictionary)
	}
	for i, column := range k.columns {
		codes, entries := column.(*schema.Coded).Codes, int32(k.dictionaries[i].Values.Len())
		if i > 0 {
			combined := make([]int32, len(codes))
			for row, code := range k.codes[:len(codes)] {
				combined[row] = code*entries + codes[row]
			}
			codes = combined
		}
		k.codes = codes
	}
}

func (k *Keys) encoded() *Rows {
	if k.rows == nil {
		k.rows = EncodeKeys(k.columns, k.count, nil)
	}
	return k.rows
}

func (k *Keys) release() {
	if k.rows != nil && !k.borrowed {
		k.rows.Release()
	}
}
