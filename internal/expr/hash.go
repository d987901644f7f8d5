package expr

import (
	"crypto/sha256"
	"crypto/sha512"
	"encoding/binary"
	"encoding/hex"
	"hash"
	"math"
	"math/bits"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"github.com/cespare/xxhash/v2"

	"github.com/jobrun/jobrun/schema"
)

//go:noinline
func digest(create func() hash.Hash) kernel {
	return func(f *frame, args []*vector) *vector {
		h, data := create(), read[string](args[0])
		var sum []byte
		return computeText(f, args, func(dst []byte, row int) ([]byte, error) {
			h.Reset()
			h.Write(asBytes(data.at(row)))
			sum = h.Sum(sum[:0])
			return hex.AppendEncode(dst, sum), nil
		})
	}
}

func (c *checker) sha2(args []*node) *node {
	bySize := map[int32]func() hash.Hash{0: sha256.New, 224: sha256.New224, 256: sha256.New, 384: sha512.New384, 512: sha512.New}
	create, ok := bySize[fixed[int32](c, args[1], "the bits")]
	if !ok {
		c.refuse("sha2 has 224, 256, 384 or 512 bits")
	}
	return c.apply(schema.String, digest(create), args[0])
}

// seededHash hashes bytes. Spark chains values by seeding each hash with the one before.
type seededHash func(data []byte, seed uint64) uint64

//go:noinline
func hasher[T integer](t arrow.DataType, sum seededHash) builder {
	return func(c *checker, args []*node) *node {
		types := make([]arrow.DataType, len(args))
		for i, arg := range args {
			types[i] = arg.typ
		}
		return c.apply(t, func(f *frame, args []*vector) *vector {
			const sparkSeed = 42
			out, hashes := result[T](f, nil)
			for row := range hashes {
				hashes[row] = sparkSeed
			}
			for i, arg := range args {
				add := valueHash(types[i], arg, sum)
				for row, seed := range hashes {
					hashes[row] = T(add(row, uint64(seed)))
				}
			}
			return out
		}, args...)
	}
}

// valueHash returns a function that hashes one row in Spark's layout. A null leaves the seed as it is.
func valueHash(t arrow.DataType, v *vector, sum seededHash) func(row int, seed uint64) uint64 {
	var parts []func(int, uint64) uint64
	var add func(int, uint64) uint64
	switch t.ID() {
	case arrow.STRUCT:
		for i, field := range fieldsOf(t) {
			parts = append(parts, valueHash(field.Type, fieldVector(v, i), sum))
		}
		add = func(row int, seed uint64) uint64 {
			for _, part := range parts {
				seed = part(row, seed)
			}
			return seed
		}
	case arrow.LIST:
		offsets, element := schema.Offsets(v.array), valueHash(elementType(t), vectorOf(v.array.(*array.List).ListValues()), sum)
		add = func(row int, seed uint64) uint64 {
			for i := offsets[row&v.mask]; i < offsets[row&v.mask+1]; i++ {
				seed = element(int(i), seed)
			}
			return seed
		}
	default:
		layout := hashedBytes(t, v)
		add = func(row int, seed uint64) uint64 { return sum(layout(row), seed) }
	}
	return func(row int, seed uint64) uint64 {
		if v.isNull(row) {
			return seed
		}
		return add(row, seed)
	}
}

// hashedBytes returns a function that gives a row's bytes, valid until its next call.
func hashedBytes(t arrow.DataType, v *vector) func(row int) []byte {
	buffer := make([]byte, 0, 16)
	short := func(n uint32) []byte { return binary.LittleEndian.AppendUint32(buffer, n) }
	long := func(n uint64) []byte { return binary.LittleEndian.AppendUint64(buffer, n) }
	switch values := v.values.(type) {
	case []bool:
		return func(row int) []byte { return short(uint32(bit(values[row&v.mask]))) }
	case []int32:
		return func(row int) []byte { return short(uint32(values[row&v.mask])) }
	case []int64:
		return func(row int) []byte { return long(uint64(values[row&v.mask])) }
	case []float32:
		return func(row int) []byte { return short(math.Float32bits(float32(canonical(float64(values[row&v.mask]))))) }
	case []float64:
		return func(row int) []byte { return long(math.Float64bits(canonical(values[row&v.mask]))) }
	case []decimal:
		precision, _ := digitsOf(t)
		return func(row int) []byte {
			d := values[row&v.mask]
			if precision <= wordDigits {
				return long(d.LowBits())
			}
			// Java's BigInteger: big-endian, without leading bytes that only repeat the sign.
			whole := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(buffer, uint64(d.HighBits())), d.LowBits())
			for len(whole) > 1 && int8(whole[0]) == int8(whole[1])>>7 {
				whole = whole[1:]
			}
			return whole
		}
	}
	texts := read[string](v)
	return func(row int) []byte { return asBytes(texts.at(row)) }
}

// canonical gives zero no sign, and NaN the bits that it has in Java.
func canonical(x float64) float64 {
	if math.IsNaN(x) {
		return math.Float64frombits(0x7ff8 << 48)
	}
	return x + 0
}

func xxHash(data []byte, seed uint64) uint64 {
	var d xxhash.Digest
	d.ResetWithSeed(seed)
	_, _ = d.Write(data) // it cannot fail
	return d.Sum64()
}

// murmur3 is Spark's variant, which no library has: it mixes each byte of the tail as a word.
func murmur3(data []byte, seed uint64) uint64 {
	h, length := uint32(seed), uint32(len(data))
	mix := func(word uint32) {
		h = bits.RotateLeft32(h^bits.RotateLeft32(word*0xcc9e2d51, 15)*0x1b873593, 13)*5 + 0xe6546b64
	}
	for ; len(data) >= 4; data = data[4:] {
		mix(binary.LittleEndian.Uint32(data))
	}
	for _, b := range data {
		mix(uint32(int8(b)))
	}
	h ^= length
	h = (h ^ h>>16) * 0x85ebca6b
	h = (h ^ h>>13) * 0xc2b2ae35
	return uint64(h ^ h>>16)
}
