package keyed

import (
	"math"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/zeebo/xxh3"

	"github.com/jobrun/jobrun/schema"
)

// deviation is the variance or standard deviation, by Welford's method, which keeps
// its digits when the values lie close together.
type deviation struct {
	field[moments]
	root bool
	// lost is the number of degrees of freedom that are lost: one for a sample, and none for a population.
	lost float64
}

func newDeviation(t *totals, name string) *deviation {
	return &deviation{newField[moments](t, "www"), strings.HasPrefix(name, "stddev"), lostBy(name)}
}

func lostBy(name string) float64 { return float64(bit(!strings.HasSuffix(name, "_pop"))) }

type moments struct{ count, mean, squares float64 }

func (m *moments) add(other moments) {
	count, delta := m.count+other.count, other.mean-m.mean
	share := delta * (other.count / count)
	*m = moments{count, m.mean + share, m.squares + other.squares + m.count*share*delta}
}

func (s *deviation) stage(columns []arrow.Array) staged {
	values := asDoubles(columns[0])
	return staged{skip: AnyNull(columns), add: func(groups []int32, start int, _ int64) {
		for row, group := range groups {
			if group != none {
				s.at(group).add(moments{count: 1, mean: values[start+row]})
			}
		}
	}}
}

func (s *deviation) merge(to, from int32) {
	if other := *s.at(from); other.count > 0 {
		s.at(to).add(other)
	}
}

func (s *deviation) result(groups []int32) (arrow.Array, []schema.RowError) {
	return doubles(groups, func(group int32) (float64, bool) {
		m := s.at(group)
		variance := m.squares / (m.count - s.lost)
		if s.root {
			return math.Sqrt(variance), m.count > s.lost
		}
		return variance, m.count > s.lost
	}), nil
}

// covariance is covar_samp, covar_pop and corr, by the same method.
type covariance struct {
	field[comoments]
	name string
}

type comoments struct {
	x, y     moments
	products float64
}

func (m *comoments) add(other comoments) {
	share := m.x.count * other.x.count / (m.x.count + other.x.count)
	m.products += other.products + (other.x.mean-m.x.mean)*share*(other.y.mean-m.y.mean)
	m.x.add(other.x)
	m.y.add(other.y)
}

func (s *covariance) stage(columns []arrow.Array) staged {
	xs, ys := asDoubles(columns[0]), asDoubles(columns[1])
	return staged{skip: AnyNull(columns), add: func(groups []int32, start int, _ int64) {
		for row, group := range groups {
			if group != none {
				s.at(group).add(comoments{x: moments{count: 1, mean: xs[start+row]}, y: moments{count: 1, mean: ys[start+row]}})
			}
		}
	}}
}

func (s *covariance) merge(to, from int32) {
	if other := *s.at(from); other.x.count > 0 {
		s.at(to).add(other)
	}
}

func (s *covariance) result(groups []int32) (arrow.Array, []schema.RowError) {
	lost := lostBy(s.name)
	return doubles(groups, func(group int32) (float64, bool) {
		m := s.at(group)
		if s.name == "corr" {
			spread := math.Sqrt(m.x.squares * m.y.squares)
			return m.products / spread, m.x.count > 1 && spread != 0
		}
		return m.products / (m.x.count - lost), m.x.count > lost
	}), nil
}

// percentile keeps every value, as its floatRank, and interpolates between the two around each fraction.
type percentile struct {
	wordBags
	fractions []float64
	several   bool
}

func (p *percentile) stage(columns []arrow.Array) staged {
	values := asDoubles(columns[0])
	return staged{skip: AnyNull(columns), add: func(groups []int32, start int, _ int64) {
		for row, group := range groups {
			if group != none {
				p.set(group, append(p.get(group), floatRank(values[start+row])))
			}
		}
	}}
}

func (p *percentile) result(groups []int32) (arrow.Array, []schema.RowError) {
	column := schema.NewBuilder(schema.Double, len(groups))
	values := column
	if p.several {
		column = schema.NewBuilder(arrow.ListOf(schema.Double), len(groups))
		values = column.Children[0]
	}
	for _, group := range groups {
		ranks := p.get(group)
		if len(ranks) == 0 {
			column.AppendNull()
			continue
		}
		slices.Sort(ranks) // no result depends on their order
		for _, fraction := range p.fractions {
			values.Float64s = append(values.Float64s, interpolate(ranks, fraction))
		}
		if p.several {
			column.EndList()
		}
	}
	return column.Finish(), nil
}

func interpolate(sorted []int64, fraction float64) float64 {
	position := float64(len(sorted)-1) * fraction
	below, above := math.Floor(position), math.Ceil(position)
	low, high := floatOfRank(sorted[int(below)]), floatOfRank(sorted[int(above)])
	if below == above || low == high {
		return low
	}
	// The conversions keep a processor from fusing the operations, which would round otherwise.
	return float64((above-position)*low) + float64((position-below)*high)
}

// sketch is approx_count_distinct. It keeps the least hashes of a group's values in order, and tells
// from the greatest of them how densely all of them lie. Until it is full, it counts exactly.
type sketch struct {
	wordBags
	capacity int
}

func newSketch(t *totals, relativeError float64) *sketch {
	const leastCapacity = 1024
	return &sketch{wordBags{newBags[int64](t)}, max(leastCapacity, 2+int(1/(relativeError*relativeError)))}
}

func (s *sketch) stage(columns []arrow.Array) staged {
	values := EncodeKeys(columns, columns[0].Len(), nil)
	defer values.Release()
	hashes := make([]int64, values.Len())
	for row := range hashes {
		hashes[row] = int64(xxh3.Hash(values.At(row)) >> 1)
	}
	return staged{skip: AnyNull(columns), add: func(groups []int32, start int, _ int64) {
		for row, group := range groups {
			if group != none {
				s.insert(group, hashes[start+row])
			}
		}
	}}
}

func (s *sketch) insert(group int32, hash int64) {
	least := s.get(group)
	if len(least) == s.capacity && hash >= least[s.capacity-1] {
		return
	}
	if at, found := slices.BinarySearch(least, hash); !found {
		s.set(group, slices.Insert(least[:min(len(least), s.capacity-1)], at, hash))
	}
}

func (s *sketch) merge(to, from int32) {
	for _, hash := range s.get(from) {
		s.insert(to, hash)
	}
}

func (s *sketch) result(groups []int32) (arrow.Array, []schema.RowError) {
	counts := make([]int64, len(groups))
	for i, group := range groups {
		least := s.get(group)
		counts[i] = int64(len(least))
		if last := s.capacity - 1; len(least) > last {
			counts[i] = max(counts[i], int64(float64(last)*math.MaxInt64/float64(least[last])))
		}
	}
	return schema.WrapValues(schema.Long, counts, nil), nil
}
