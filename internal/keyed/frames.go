package keyed

import (
	"bufio"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
)

// Snapshots and spilled runs are a series of pieces, each followed by the CRC-32C of all pieces so far.
// A frame is two pieces: a length, which is thus checked before anything is allocated for it, and that many bytes.
// After its first error, a frameWriter or frameReader does nothing.

type frameWriter struct {
	to  *bufio.Writer
	sum uint32
	err error
}

func addToSum(sum uint32, data []byte) uint32 {
	return crc32.Update(sum, crc32.MakeTable(crc32.Castagnoli), data)
}

func (w *frameWriter) piece(data []byte) {
	if w.err != nil {
		return
	}
	w.sum = addToSum(w.sum, data)
	_, _ = w.to.Write(data) // the next write repeats its error
	_, w.err = w.to.Write(binary.LittleEndian.AppendUint32(w.to.AvailableBuffer(), w.sum))
}

func (w *frameWriter) frame(data []byte) {
	w.piece(binary.LittleEndian.AppendUint64(nil, uint64(len(data))))
	w.piece(data)
}

func (w *frameWriter) flush() error {
	if w.err != nil {
		return w.err
	}
	return w.to.Flush()
}

type frameReader struct {
	from *bufio.Reader
	sum  uint32
	err  error
}

// piece returns the next piece, whose size must be known. After an error it is all zeros.
func (r *frameReader) piece(size int) []byte {
	stored := make([]byte, size+4)
	data := stored[:size]
	if r.err != nil {
		return data
	}
	_, r.err = io.ReadFull(r.from, stored)
	r.sum = addToSum(r.sum, data)
	cut := errors.Is(r.err, io.EOF) || errors.Is(r.err, io.ErrUnexpectedEOF)
	if cut || r.err == nil && r.sum != binary.LittleEndian.Uint32(stored[size:]) {
		r.err = ErrDamaged
	}
	if r.err != nil {
		clear(data)
	}
	return data
}

func (r *frameReader) int64() int64 { return int64(binary.LittleEndian.Uint64(r.piece(8))) }

func (r *frameReader) int32() int32 { return int32(binary.LittleEndian.Uint32(r.piece(4))) }

func (r *frameReader) frame() []byte { return r.piece(int(r.int64())) }
