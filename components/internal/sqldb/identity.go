package sqldb

import (
	"bytes"
	"strconv"
)

// AppendID names a row by its content, since a query's rows have no fixed order.
func (r *rows) AppendID(dst []byte, row int) []byte {
	dst = strconv.AppendUint(dst, r.hash(row), 36)
	if r.copies != nil && r.copies[row] != 0 {
		dst = strconv.AppendInt(append(dst, '.'), r.copies[row], 36)
	}
	return dst
}

// copyCounter numbers the rows of a result that are equal in every column. Those tie in the
// incremental column too, so it forgets all whenever that changes; without one, all rows tie.
type copyCounter struct {
	key  []byte
	ties int64
	seen map[uint64]int64
	// first is the first row of the tie. It is hashed only once there is a second.
	first    *rows
	firstRow int
}

func (c *copyCounter) count(r *rows) {
	for row := range r.count() {
		var key []byte
		if r.keyed {
			key, _ = r.value(row, r.width-1)
		}
		c.ties++
		if c.first == nil || !bytes.Equal(key, c.key) {
			*c = copyCounter{key: key, first: r, firstRow: row}
		} else if number := c.number(r, row); number != 0 {
			if r.copies == nil {
				r.copies = make([]int64, r.count())
			}
			r.copies[row] = number
		}
	}
}

// number gives the rows past MaxTies their place instead, which is the same again only if their order is.
func (c *copyCounter) number(r *rows, row int) int64 {
	if c.ties >= int64(MaxTies) {
		return c.ties
	}
	if c.seen == nil {
		c.seen = map[uint64]int64{c.first.hash(c.firstRow): 1}
	}
	hash := r.hash(row)
	c.seen[hash]++
	return c.seen[hash] - 1
}
