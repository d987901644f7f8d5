package expr

import (
	cryptorand "crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"math/rand/v2"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

func randomFunctions() []function {
	draw := func(next func(*rand.Rand) float64) builder {
		return func(c *checker, _ []*node) *node {
			return c.random(schema.Double, nil, func(f *frame, _ []*vector, at func(int) *rand.Rand) *vector {
				return compute(f, nil, func(row int) (float64, error) { return next(at(row)), nil })
			})
		}
	}
	return []function{
		{"rand|random()", "A double from 0 up to 1.", "rand() < 1", "true", draw((*rand.Rand).Float64)},
		{"randn()", "A double from the standard normal distribution.", "abs(randn()) < 40", "true", draw((*rand.Rand).NormFloat64)},
		{"uniform(low same, high same)", "A number from `low` up to, but not including, `high`; whole if both are.", "uniform(1, 7) BETWEEN 1 AND 6", "true", (*checker).uniform},
		{"randstr(length int)", "Random letters and digits.", "length(randstr(8))", "8", (*checker).randomText},
		{"uuid()", "A version 4 UUID.", "length(uuid())", "36", (*checker).uuid},
	}
}

// scramble is SplitMix64's finaliser, which turns a counter into random bits.
func scramble(x uint64) uint64 {
	x += 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// rowKeys returns for each row a number that depends only on the seed and on
// the row's place, however the rows are batched. Without a seed it returns nil.
func (f *frame) rowKeys() []uint64 {
	if f.keys != nil || f.outer == nil && !f.seeded {
		return f.keys
	}
	keys := make([]uint64, f.rows)
	if f.outer == nil {
		base := scramble(f.seed) + uint64(f.firstRow)
		for row := range keys {
			keys[row] = scramble(base + uint64(row))
		}
		return keys
	}
	outer := f.outer.rowKeys()
	if outer == nil {
		return nil
	}
	for row, owner := range f.owners {
		if row > 0 && f.owners[row-1] == owner {
			keys[row] = scramble(keys[row-1])
		} else {
			keys[row] = scramble(outer[owner] + f.seed)
		}
	}
	return keys
}

// random builds a function that draws each row's numbers from at(row).
func (c *checker) random(t arrow.DataType, args []*node, run func(f *frame, args []*vector, at func(row int) *rand.Rand) *vector) *node {
	c.randoms++
	stream := scramble(c.randoms)
	return &node{typ: t, eval: func(f *frame) *vector {
		vectors, keys := evalAll(f, args), f.rowKeys()
		if keys == nil {
			var seed [32]byte
			_, _ = cryptorand.Read(seed[:]) // it cannot fail
			numbers := rand.New(rand.NewChaCha8(seed))
			return run(f, vectors, func(int) *rand.Rand { return numbers })
		}
		source := new(rand.PCG)
		numbers := rand.New(source)
		return run(f, vectors, func(row int) *rand.Rand {
			source.Seed(keys[row], stream)
			return numbers
		})
	}}
}

var errEmptyRange = errors.New("the high end of uniform must lie above the low end")

func (c *checker) uniform(args []*node) *node {
	t := c.numeric(args[0]).typ
	if !isIntegral(t) {
		return c.cast(uniformIn(c, schema.Double, args, func(numbers *rand.Rand, low, high float64) float64 {
			return low + float64(numbers.Float64()*(high-low))
		}), t)
	}
	return c.cast(uniformIn(c, schema.Long, args, func(numbers *rand.Rand, low, high int64) int64 {
		return low + int64(numbers.Uint64N(uint64(high-low)))
	}), t)
}

func uniformIn[T int64 | float64](c *checker, t arrow.DataType, args []*node, draw func(numbers *rand.Rand, low, high T) T) *node {
	return c.random(t, []*node{c.cast(args[0], t), c.cast(args[1], t)}, func(f *frame, args []*vector, at func(int) *rand.Rand) *vector {
		lows, highs := read[T](args[0]), read[T](args[1])
		return compute(f, args, func(row int) (T, error) {
			if highs.at(row) <= lows.at(row) {
				return 0, errEmptyRange
			}
			return draw(at(row), lows.at(row), highs.at(row)), nil
		})
	})
}

func (c *checker) randomText(args []*node) *node {
	const alphabet = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	return c.random(schema.String, args, func(f *frame, args []*vector, at func(int) *rand.Rand) *vector {
		lengths := read[int32](args[0])
		return computeText(f, args, func(dst []byte, row int) ([]byte, error) {
			if lengths.at(row) > schema.MaxRecordBytes {
				return dst, errTooLong
			}
			numbers := at(row)
			for range lengths.at(row) {
				dst = append(dst, alphabet[numbers.IntN(len(alphabet))])
			}
			return dst, nil
		})
	})
}

func (c *checker) uuid([]*node) *node {
	return c.random(schema.String, nil, func(f *frame, _ []*vector, at func(int) *rand.Rand) *vector {
		return computeText(f, nil, func(dst []byte, row int) ([]byte, error) {
			numbers := at(row)
			var id [16]byte
			binary.BigEndian.PutUint64(id[:8], numbers.Uint64()&^0xf000|0x4000) // the version
			binary.BigEndian.PutUint64(id[8:], numbers.Uint64()>>2|1<<63)       // the variant
			for _, group := range [][]byte{id[:4], id[4:6], id[6:8], id[8:10]} {
				dst = append(hex.AppendEncode(dst, group), '-')
			}
			return hex.AppendEncode(dst, id[10:]), nil
		})
	})
}
