package spark

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
)

// Pipes and staged files hold frames: a tag and a length, each four bytes in
// big-endian order, and then that many bytes. The Python side has the same layout.
const frameHeader = 8

// tagEnd closes a series of pieces, so that one which is cut short does not pass for whole.
// The tag of a piece is the number of the task that is to get it.
const tagEnd = math.MaxUint32

var errCutShort = errors.New("the rows from another task are cut short")

func writeFrame(w io.Writer, tag uint32, content []byte) error {
	if len(content) > math.MaxInt32 {
		return fmt.Errorf("a batch of %d bytes is too large to pass to Spark", len(content))
	}
	header := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, tag), uint32(len(content)))
	_, err := w.Write(header)
	if err == nil && len(content) > 0 {
		_, err = w.Write(content)
	}
	return err
}

func parseFrameHeader(header []byte) (tag uint32, size int) {
	return binary.BigEndian.Uint32(header), int(binary.BigEndian.Uint32(header[4:]))
}

// readFrame returns io.EOF only between frames. It uses buffer if that has room.
func readFrame(r io.Reader, buffer []byte) (tag uint32, content []byte, err error) {
	var header [frameHeader]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return 0, nil, err
	}
	tag, size := parseFrameHeader(header[:])
	if cap(buffer) < size {
		buffer = make([]byte, size)
	}
	if _, err := io.ReadFull(r, buffer[:size]); err != nil {
		return 0, nil, errCutShort
	}
	return tag, buffer[:size], nil
}
