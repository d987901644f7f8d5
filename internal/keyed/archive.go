package keyed

import (
	"bufio"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"unsafe"
)

// archiveVersion changes with the layout of any stored type.
const archiveVersion uint32 = 1

// Errors of [Load].
var (
	ErrDamaged = errors.New("the stored state is damaged")
	ErrForeign = errors.New("the stored state was written by another release, or for other settings")
)

// Archive writes state or reads it back, so that one method of each type does both.
//
// It is a series of values as they lie in memory, each followed by the CRC-32C of all values so
// far. A length is a value of its own, and so is checked before anything is allocated for it.
// After the first error nothing is read or written.
type Archive struct {
	writer *bufio.Writer
	reader *bufio.Reader
	sum    uint32
	err    error
}

// State is what can be kept in an [Archive]. Loading needs a value that is as new.
type State interface{ Sync(a *Archive) }

// Save writes state, with a text that describes the settings which give it meaning.
func Save(w io.Writer, settings string, state State) error {
	a := &Archive{writer: bufio.NewWriterSize(w, chunkBytes)}
	a.header(settings)
	state.Sync(a)
	return a.flush()
}

// Load reads what Save wrote for the same settings. After an error the state is of no use.
func Load(r io.Reader, settings string, state State) error {
	a := &Archive{reader: bufio.NewReaderSize(r, chunkBytes)}
	a.header(settings)
	state.Sync(a)
	return a.err
}

func (a *Archive) header(settings string) {
	version, text := archiveVersion, []byte(settings)
	if syncValue(a, &version); version == archiveVersion {
		syncSlice(a, &text)
	}
	if a.err == nil && (version != archiveVersion || string(text) != settings) {
		a.err = ErrForeign
	}
}

func (a *Archive) flush() error {
	if a.err != nil {
		return a.err
	}
	return a.writer.Flush()
}

// loading reports whether state is being read, and is sound so far.
func (a *Archive) loading() bool { return a.reader != nil && a.err == nil }

func (a *Archive) bytes(data []byte) {
	if a.err != nil {
		return
	}
	table := crc32.MakeTable(crc32.Castagnoli)
	var sum [4]byte
	if a.writer != nil {
		a.sum = crc32.Update(a.sum, table, data)
		if _, a.err = a.writer.Write(data); a.err == nil {
			_, a.err = a.writer.Write(binary.LittleEndian.AppendUint32(sum[:0], a.sum))
		}
		return
	}
	if _, a.err = io.ReadFull(a.reader, data); a.err == nil {
		_, a.err = io.ReadFull(a.reader, sum[:])
	}
	a.sum = crc32.Update(a.sum, table, data)
	cut := errors.Is(a.err, io.EOF) || errors.Is(a.err, io.ErrUnexpectedEOF)
	if cut || a.err == nil && a.sum != binary.LittleEndian.Uint32(sum[:]) {
		a.err = ErrDamaged
	}
}

// count stores n, or returns the count that was stored. After an error it returns 0.
func (a *Archive) count(n int) int {
	stored := int64(n)
	if syncValue(a, &stored); a.err != nil {
		return 0
	}
	return int(stored)
}

// syncValue and syncSlice are for types without pointers.
func syncValue[T any](a *Archive, value *T) {
	a.bytes(unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value)))
}

func syncSlice[T any](a *Archive, values *[]T) {
	if count := a.count(len(*values)); a.loading() {
		*values = make([]T, count)
	}
	a.bytes(unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(*values))), len(*values)*int(unsafe.Sizeof((*values)[0]))))
}
