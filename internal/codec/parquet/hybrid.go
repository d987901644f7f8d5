package parquet

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/apache/arrow/go/v15/arrow/bitutil"
)

// Levels and dictionary indices are stored in the "RLE/bit-packing hybrid" of the format's Encodings.md:
// long runs as a count and a value, and the rest packed in eights.

// slack is the capacity that a buffer has beyond its content, so that whole words can be loaded from its end.
const slack = 32

// hybrid reads such numbers.
type hybrid struct {
	data  []byte // the runs that follow the current one, with slack
	width int
	// left is how many numbers remain of the current run. They are packed from bit on, or else all equal value.
	left   int
	packed []byte
	bit    int
	value  uint32
}

// newIndices reads the values of a dictionary-encoded page, which start with their width.
func newIndices(data []byte) (hybrid, error) {
	if len(data) == 0 { // as in a page of nulls
		return hybrid{}, nil
	}
	if data[0] > 32 {
		return hybrid{}, errPageContent
	}
	return hybrid{data: data[1:], width: int(data[0])}, nil
}

// next returns how many of the wanted numbers the current run has, after starting another if need be.
func (h *hybrid) next(wanted int) (int, error) {
	for h.left == 0 {
		head, n := binary.Uvarint(h.data)
		if n <= 0 || head > math.MaxUint32 {
			return 0, errPageContent
		}
		rest, count := h.data[n:], int(head>>1)
		h.left, h.packed, h.bit = count, nil, 0
		size := (h.width + 7) / 8
		switch {
		case head&1 == 0 && size > len(rest):
			return 0, errPageContent
		case head&1 == 0:
			h.value = binary.LittleEndian.Uint32(rest[:4]) & (1<<(8*size) - 1)
		case h.width == 0:
			h.left, h.value = 8*count, 0
		default:
			size = min(count*h.width, len(rest)) // some writers do not fill the last eight
			h.left, h.packed = 8*size/h.width, rest[:size+slack]
		}
		h.data = rest[size:]
	}
	return min(wanted, h.left), nil
}

func (h *hybrid) advance(count int) {
	h.left -= count
	h.bit += count * h.width
}

func (h *hybrid) skip(count int) error {
	for count > 0 {
		n, err := h.next(count)
		if err != nil {
			return err
		}
		h.advance(n)
		count -= n
	}
	return nil
}

func readHybrid[T int16 | int32](h *hybrid, numbers []T) error {
	for len(numbers) > 0 {
		n, err := h.next(len(numbers))
		if err != nil {
			return err
		}
		if h.packed != nil {
			unpackBits(numbers[:n], h.packed, uint(h.bit), uint(h.width))
		} else {
			for i := range numbers[:n] {
				numbers[i] = T(h.value)
			}
		}
		h.advance(n)
		numbers = numbers[n:]
	}
	return nil
}

func unpackBits[T int16 | int32](numbers []T, packed []byte, bit, width uint) {
	width &= 63 // which spares each shift a test
	mask := uint64(1)<<width - 1
	if width <= 14 { // four fit in a word, wherever in a byte they start
		for ; len(numbers) >= 4; numbers = numbers[4:] {
			first := binary.LittleEndian.Uint64(packed[bit>>3:]) >> (bit & 7)
			second := first >> width
			third := second >> width
			numbers[0], numbers[1], numbers[2], numbers[3] = T(first&mask), T(second&mask), T(third&mask), T(third>>width&mask)
			bit += 4 * width
		}
	}
	for i := range numbers {
		numbers[i] = T(binary.LittleEndian.Uint64(packed[bit>>3:]) >> (bit & 7) & mask)
		bit += width
	}
}

// readBitmap reads numbers of one bit, which are packed as Arrow packs them. It returns nil if all are 1.
func (h *hybrid) readBitmap(count int) (bitmap []byte, err error) {
	for at := 0; at < count; {
		n, err := h.next(count - at)
		if err != nil {
			return nil, err
		}
		if bitmap == nil && (h.packed != nil || h.value == 0) {
			bitmap = make([]byte, (count+7)/8)
			bitutil.SetBitsTo(bitmap, 0, int64(at), true)
		}
		switch {
		case h.packed != nil:
			bitutil.CopyBitmap(h.packed, h.bit, n, bitmap, at)
		case h.value > 1:
			return nil, errPageContent
		case h.value == 1 && bitmap != nil:
			bitutil.SetBitsTo(bitmap, int64(at), int64(n), true)
		}
		h.advance(n)
		at += n
	}
	return bitmap, nil
}

// appendHybrid writes numbers of the given width in bits.
func appendHybrid(dst []byte, values []int16, width int) []byte {
	const worthARun = 16
	packed := 0 // where the values that wait to be packed begin
	for at := 0; at < len(values); {
		end := at + 1
		if at+worthARun <= len(values) && values[at+worthARun-1] == values[at] {
			for value := values[at]; end < len(values) && values[end] == value; {
				end++
			}
		}
		if end-at < worthARun {
			at += 8
			continue
		}
		dst = binary.AppendUvarint(appendPacked(dst, values[packed:at], width), uint64(end-at)<<1)
		dst = append(dst, byte(values[at]))
		if width > 8 {
			dst = append(dst, byte(values[at]>>8))
		}
		at, packed = end, end
	}
	return appendPacked(dst, values[packed:], width)
}

// appendPacked takes a width of up to 15 bits.
func appendPacked(dst []byte, values []int16, width int) []byte {
	if len(values) == 0 {
		return dst
	}
	eights := (len(values) + 7) / 8
	dst = binary.AppendUvarint(dst, uint64(eights)<<1|1)
	end := len(dst) + eights*width
	dst = slices.Grow(dst, eights*width+slack)
	w := uint(width) & 15
	four := func(v []int16) uint64 { return uint64(v[0]) | (uint64(v[1])|(uint64(v[2])|uint64(v[3])<<w)<<w)<<w }
	for at := len(dst); at < end; at += width {
		var last [8]int16
		eight := last[:]
		if len(values) >= 8 {
			eight, values = values[:8], values[8:]
		} else {
			copy(eight, values)
		}
		low, high := four(eight[:4]), four(eight[4:8])
		words := dst[at : at+16]
		binary.LittleEndian.PutUint64(words, low|high<<(4*w))
		binary.LittleEndian.PutUint64(words[8:], high>>(64-4*w))
	}
	return dst[:end]
}
