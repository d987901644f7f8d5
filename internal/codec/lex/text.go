// Package lex holds what the JSON and CSV codecs share: padded buffers, quick
// copies, and scanners that read the usual spellings of values eight bytes at a time.
// A scanner may decline anything; package schema then gives the verdict.
package lex

import (
	"encoding/binary"
	"unsafe"

	"github.com/jobrun/jobrun/schema"
)

// Padding is how many bytes must be readable after the end of a Text.
const Padding = 128

// Words with the lowest, or the highest, bit of every byte set.
const (
	Ones  = 0x0101010101010101
	Highs = 0x8080808080808080
)

// Text is input that is read without bounds checks. That is safe because it is
// followed by a control character, at which every scan stops, and by padding
// for the loads that reach past it.
type Text struct {
	start unsafe.Pointer
}

// Terminate writes the control character end after data, which must have room for Padding more bytes.
func Terminate(data []byte, end byte) Text {
	data[:len(data)+Padding][len(data)] = end
	return Text{unsafe.Pointer(unsafe.SliceData(data))}
}

// At returns one byte.
func (t Text) At(i int) byte { return *(*byte)(unsafe.Add(t.start, i)) }

// Word returns eight bytes, the first in the lowest place.
func (t Text) Word(i int) uint64 {
	return binary.LittleEndian.Uint64((*[8]byte)(unsafe.Add(t.start, i))[:])
}

// Slice returns some bytes without copying them.
func (t Text) Slice(start, end int) []byte {
	return unsafe.Slice((*byte)(unsafe.Add(t.start, start)), end-start)
}

// ShortCopy is the size of text that is moved as one fixed block, which is faster than a call to copy.
const ShortCopy = 32

// block is moved in halves, since the compiler calls memmove for more than 16 bytes.
type block = [2][ShortCopy / 2]byte

// CopyShort moves a block, whatever part of it is wanted.
func (t Text) CopyShort(to *[ShortCopy]byte, start int) {
	target, source := (*block)(unsafe.Pointer(to)), (*block)(unsafe.Add(t.start, start))
	target[0] = source[0]
	target[1] = source[1]
}

// AppendShort adds some bytes as a row of a string column, unless they are over half a block or it has no spare room.
func (t Text) AppendShort(b *schema.Builder, start, end int) bool {
	const half = ShortCopy / 2
	size := len(b.Data)
	if end-start > half || size+half > cap(b.Data) {
		return false
	}
	*(*[half]byte)(unsafe.Add(unsafe.Pointer(unsafe.SliceData(b.Data)), size)) = *(*[half]byte)(unsafe.Add(t.start, start))
	size += end - start
	b.Data = b.Data[:size]
	b.Offsets = append(b.Offsets, int32(size))
	return true
}
