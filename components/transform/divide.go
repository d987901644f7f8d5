package transform

import (
	"context"
	"encoding/json"
	"errors"
	"math"

	"github.com/jobrun/jobrun/components"
)

// Partitioning implements [components.Partitioner]. Whether a row is late for its window depends on the rows of all keys.
func (a *Aggregate) Partitioning() *components.Partitioning {
	if a.Window != nil {
		return nil
	}
	return partitionBy(a.inputs[:len(a.GroupBy)], components.GivesGroups)
}

// Partitioning implements [components.Partitioner].
func (d *Dedupe) Partitioning() *components.Partitioning {
	if d.Within > 0 {
		return nil
	}
	return partitionBy(d.inputs, components.GivesInput)
}

// Partitioning implements [components.Partitioner].
func (s *Sort) Partitioning() *components.Partitioning {
	p := partitionBy(s.keys, components.GivesSorted)
	if p == nil || s.Limit != math.MaxInt64 {
		return nil
	}
	for _, order := range s.orders {
		p.Orders = append(p.Orders, components.KeyOrder(order))
	}
	return p
}

// partitionBy returns nil unless there are keys, and they come out the same each time they are computed.
func partitionBy(keys evaluators, gives components.Giving) *components.Partitioning {
	if len(keys) == 0 {
		return nil
	}
	p := &components.Partitioning{Gives: gives}
	for _, key := range keys {
		key := key.(*components.Expr)
		if key.Random() {
			return nil
		}
		p.Keys = append(p.Keys, key)
	}
	return p
}

// CanDivide implements [components.Divider].
func (g *Generate) CanDivide() error {
	if g.Rate != nil {
		return errors.New("several processes cannot keep one rate; leave it out, or put a throttle before the output")
	}
	return nil
}

// Divide implements [components.Divider].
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

// Share implements [components.Divider].
func (g *Generate) Share(share []byte) (components.Share, error) {
	s := &generatedShare{Generate: g}
	return s, json.Unmarshal(share, s)
}

// Rejoin implements [components.Divider].
func (*Generate) Rejoin([][]byte) error { return nil }

func (s *generatedShare) Open(context.Context, *components.Run) error {
	s.next, s.Rows = s.From, &s.To
	return nil
}

func (*generatedShare) Outcome() ([]byte, error) { return nil, nil }
