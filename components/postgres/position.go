package postgres

import (
	"context"
	"hash/fnv"
	"slices"
)

// maxTies bounds the hashes that a position keeps. Tests lower it.
var maxTies = 100_000

// position is how far an incremental input has read. A later run reads from Value on, not
// after it, because more rows may have come with that value, and leaves out those it knows.
type position struct {
	Value string `json:"value"`
	// Rows counts the rows that were read with that value, and Sum adds up their hashes.
	Rows int    `json:"rows"`
	Sum  uint64 `json:"sum"`
	// Hashes has each of those rows, unless they are too many.
	Hashes []uint64 `json:"hashes,omitempty"`
}

func (p *position) clone() *position {
	if p == nil {
		return nil
	}
	copied := *p
	copied.Hashes = slices.Clone(p.Hashes)
	return &copied
}

func (r *rows) hash(row int) uint64 {
	h := fnv.New64a()
	for column := range r.width {
		value, isNull := r.value(row, column)
		h.Write(value)
		if h.Write([]byte{0}); isNull { // text holds no zero byte
			h.Write([]byte{0xff})
		}
	}
	return h.Sum64()
}

// advance moves past rows, which are in the order of their keys, with nulls last.
func (p *position) advance(r *rows) {
	end := r.count() - 1
	for end >= 0 && r.lacksKey(end) {
		end--
	}
	if end < 0 {
		return
	}
	last, _ := r.value(end, r.width-1)
	if string(last) != p.Value || r.startsOver {
		*p = position{Value: string(last)}
	}
	for row := end; row >= 0 && r.hasKey(row, p.Value); row-- {
		hash := r.hash(row)
		p.Rows, p.Sum = p.Rows+1, p.Sum+hash
		if p.Hashes = append(p.Hashes, hash); p.Rows > maxTies {
			p.Hashes = nil
		}
	}
}

// resume returns the query for what follows a position, and a test of whether the last row of a batch was read before.
func (c *cursor) resume(ctx context.Context, session *conn, from *position) (query, func(*rows) bool, error) {
	all, key := c.in.shaped, c.in.key
	q, known, startsOver := all, map[uint64]int{}, false
	if from.Rows > 0 {
		comparison := ">="
		if from.Hashes == nil {
			same, err := c.hasSameTies(ctx, session, all.where(key, "=", from.Value), from)
			if err != nil {
				return q, nil, err
			}
			if startsOver = !same; same {
				comparison = ">"
			} else {
				c.in.run.Log.Warn("too many rows share the last value of the incremental column to tell the new ones, so all are read again", "value", from.Value)
			}
		}
		// A row without a value is read too, so that it is rejected and not missed.
		q = all.where(key, comparison, from.Value)
		q.text += " OR " + key + " IS NULL"
	}
	q.text += " ORDER BY " + key
	for _, hash := range from.Hashes {
		known[hash]++
	}
	return q, func(r *rows) bool {
		if startsOver {
			r.startsOver, startsOver = true, false
		}
		if len(known) == 0 || !r.hasKey(r.count()-1, from.Value) {
			return false
		}
		hash := r.hash(r.count() - 1)
		known[hash]--
		return known[hash] >= 0
	}, nil
}

func (c *cursor) hasSameTies(ctx context.Context, session *conn, ties query, from *position) (bool, error) {
	one, count, sum := c.newRows(nil), 0, uint64(0)
	err := c.each(ctx, session, ties, func(values [][]byte) error {
		err := one.add(values)
		if err == nil {
			count, sum = count+1, sum+one.hash(0)
			one.dropLast()
		}
		return err
	})
	return count == from.Rows && sum == from.Sum, err
}
