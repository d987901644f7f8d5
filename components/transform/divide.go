package transform

import (
	"context"
	"encoding/json"
	"errors"
	"math"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/distribute"
)

// Partitioning implements [distribute.Partitioner]. Whether a row is late for its window depends on the rows of all keys.
func (a *Aggregate) Partitioning() *distribute.Partitioning {
	if a.Window != nil || a.updating != nil {
		return nil
	}
	a.distributed = true
	return partitionBy(a.inputs[:len(a.GroupBy)], distribute.GroupOrder)
}

// Partitioning implements [distribute.Partitioner].
func (d *Dedupe) Partitioning() *distribute.Partitioning {
	if d.Within > 0 {
		return nil
	}
	d.distributed = true
	return partitionBy(d.inputs, distribute.InputOrder)
}

// Partitioning implements [distribute.Partitioner].
func (s *Sort) Partitioning() *distribute.Partitioning {
	p := partitionBy(s.keys, distribute.KeyOrder)
	if p == nil || s.Limit != math.MaxInt64 {
		return nil
	}
	for _, order := range s.orders {
		p.Directions = append(p.Directions, distribute.Direction(order))
	}
	return p
}

// partitionBy returns nil unless there are keys, and they come out the same each time they are computed.
func partitionBy(keys evaluators, gives distribute.Order) *distribute.Partitioning {
	if len(keys) == 0 {
		return nil
	}
	p := &distribute.Partitioning{Order: gives}
	for _, key := range keys {
		key := key.(*components.Expr)
		if key.Random() {
			return nil
		}
		p.Keys = append(p.Keys, key)
	}
	return p
}

// CanDivide implements [distribute.Divider].
func (g *Generate) CanDivide() error {
	if g.Rate != nil {
		return errors.New("several processes cannot keep one rate; leave it out, or put a throttle before the output")
	}
	return nil
}

// Divide implements [distribute.Divider].
func (g *Generate) Divide(_ context.Context, size int64) (shares [][]byte, err error) {
	const bytesPerValue = 16
	step := max(1, size/int64(bytesPerValue*max(1, len(g.Columns))), *g.Rows/maxGeneratedShares)
	for from := int64(0); from < *g.Rows && err == nil; from += min(step, *g.Rows-from) {
		var share []byte
		share, err = json.Marshal(generatedShare{From: from, To: from + min(step, *g.Rows-from)})
		shares = append(shares, share)
	}
	return shares, err
}

const maxGeneratedShares = 100_000

// generatedShare makes the rows with some of the numbers.
type generatedShare struct {
	*Generate `json:"-"`
	From, To  int64
}

// Share implements [distribute.Divider].
func (g *Generate) Share(share []byte) (distribute.Share, error) {
	s := &generatedShare{Generate: g}
	return s, json.Unmarshal(share, s)
}

// Rejoin implements [distribute.Divider].
func (*Generate) Rejoin([][]byte) error { return nil }

func (s *generatedShare) Open(context.Context, *components.Run) error {
	s.next, s.Rows = s.From, &s.To
	return nil
}

func (*generatedShare) Outcome() ([]byte, error) { return nil, nil }
