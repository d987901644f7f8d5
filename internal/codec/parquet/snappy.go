package parquet

import (
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/klauspost/compress/s2"
)

// In ids, times and amounts, nearly all that snappy finds is that a number has the high bytes of the one before.
// Saying so without a search is several times as fast. The elements are those of snappy's format_description.txt.

// encodeSnappyLongs compresses content that ends with so many 64-bit integers. It searches after all
// if on a sample that gives clearly less.
func encodeSnappyLongs(scratch, content []byte, count int) []byte {
	const sampled = 1024
	if count < 4*sampled {
		return s2.EncodeSnappy(scratch, content)
	}
	head := len(content) - 8*count
	sample := content[head+8*(count/2):][:8*sampled]
	scratch = slices.Grow(scratch[:0], s2.MaxEncodedLen(len(content))+count)
	searched := len(s2.EncodeSnappy(scratch, sample))
	if len(appendLongs(scratch, sample, 0)) > searched+searched/8 {
		return s2.EncodeSnappy(scratch, content)
	}
	return appendLongs(scratch, content, head)
}

// appendLongs makes a block of content whose numbers start at head.
func appendLongs(dst, content []byte, head int) []byte {
	const literalWith4ByteLength, literalOf8 = 63 << 2, 7 << 2
	dst = binary.AppendUvarint(dst, uint64(len(content)))
	dst = binary.LittleEndian.AppendUint32(append(dst, literalWith4ByteLength), uint32(head+8-1))
	dst = append(dst, content[:head+8]...)
	last, rest, at := binary.LittleEndian.Uint64(content[head:]), content[head+8:], len(dst)
	dst = slices.Grow(dst, len(rest)/8*9)[:at+len(rest)/8*9]
	for ; len(rest) >= 8; rest = rest[8:] {
		value := binary.LittleEndian.Uint64(rest)
		low := uint64(bits.Len64(value^last|1)+7) / 8 // the bytes that differ
		last = value
		if low > 4 { // the shortest copy is of four bytes
			dst[at] = literalOf8
			binary.LittleEndian.PutUint64(dst[at+1:], value)
			at += 9
			continue
		}
		literal, copyFrom8Back := (low-1)<<2, 8<<8|(4-low)<<2|1
		binary.LittleEndian.PutUint64(dst[at:], literal|(value&(1<<(8*low)-1)|copyFrom8Back<<(8*low))<<8)
		at += 3 + int(low)
	}
	return dst[:at]
}
