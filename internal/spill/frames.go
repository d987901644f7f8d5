package spill

import (
	"bufio"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
)

// ErrDamaged says that what was read is not what was written.
var ErrDamaged = errors.New("the stored state is damaged")

func addToSum(sum uint32, data []byte) uint32 {
	return crc32.Update(sum, crc32.MakeTable(crc32.Castagnoli), data)
}

// Writer writes a series of pieces, each followed by the CRC-32C of all pieces so far. Flush reports the first error.
type Writer struct {
	to  *bufio.Writer
	sum uint32
}

// NewWriter returns a buffered writer.
func NewWriter(w io.Writer) *Writer { return &Writer{to: bufio.NewWriterSize(w, 4*blockBytes)} }

// Piece writes data whose size the reader knows.
func (w *Writer) Piece(data []byte) {
	w.sum = addToSum(w.sum, data)
	_, _ = w.to.Write(data)
	_, _ = w.to.Write(binary.LittleEndian.AppendUint32(w.to.AvailableBuffer(), w.sum))
}

// Frame writes two pieces: a length, which is thus checked before anything is allocated for it, and that many bytes.
func (w *Writer) Frame(data []byte) {
	w.Piece(binary.LittleEndian.AppendUint64(nil, uint64(len(data))))
	w.Piece(data)
}

// Flush writes what is buffered.
func (w *Writer) Flush() error { return w.to.Flush() }

// Reader reads what a [Writer] wrote. After the first error, which is kept in Err, all pieces are zeros and all frames empty.
type Reader struct {
	Err  error
	from *bufio.Reader
	sum  uint32
}

// NewReader returns a buffered reader.
func NewReader(r io.Reader) *Reader { return &Reader{from: bufio.NewReader(r)} }

// Piece returns the next piece.
func (r *Reader) Piece(size int) []byte {
	stored := make([]byte, size+4)
	data := stored[:size]
	if r.Err != nil {
		return data
	}
	_, r.Err = io.ReadFull(r.from, stored)
	r.sum = addToSum(r.sum, data)
	cut := errors.Is(r.Err, io.EOF) || errors.Is(r.Err, io.ErrUnexpectedEOF)
	if cut || r.Err == nil && r.sum != binary.LittleEndian.Uint32(stored[size:]) {
		r.Err = ErrDamaged
	}
	if r.Err != nil {
		clear(data)
	}
	return data
}

// Frame returns the next frame.
func (r *Reader) Frame() []byte {
	frame := r.Piece(int(binary.LittleEndian.Uint64(r.Piece(8))))
	if r.Err != nil {
		return nil
	}
	return frame
}
