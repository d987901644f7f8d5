package parquet

import (
	"bytes"
	"encoding/binary"
	"io"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/klauspost/compress/s2"
)

// StreamAllPages has every page count as large until undo is called.
func StreamAllPages() (undo func()) {
	usual := largePage
	largePage = 0
	return func() { largePage = usual }
}

// LeaveToLibrary has no column read as a flat chunk until undo is called.
func LeaveToLibrary() (undo func()) {
	readFlat = false
	return func() { readFlat = true }
}

func TestSnappyIsReadWhateverItsPieces(t *testing.T) {
	noise := make([]byte, 2*snappyPiece)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	content := slices.Concat(bytes.Repeat([]byte("row "), snappyPiece), noise, noise[snappyPiece+99:], noise)
	for _, size := range []int{snappyPiece, 4 * snappyPiece, len(content)} {
		block := binary.AppendUvarint(nil, uint64(len(content)))
		for piece := range slices.Chunk(content, size) {
			encoded := s2.EncodeSnappy(nil, piece)
			_, head := binary.Uvarint(encoded)
			block = append(block, encoded[head:]...)
		}
		for _, length := range []int{len(block), len(block) - 1} {
			r, _ := newSnappyReader(io.NewSectionReader(bytes.NewReader(block), 0, int64(length)))
			got, err := io.ReadAll(r)
			if whole := length == len(block); whole != (err == nil) || whole && !bytes.Equal(got, content) {
				t.Errorf("%d of %d bytes in pieces of %d gave %d bytes and %v", length, len(block), size, len(got), err)
			}
		}
	}
}

func FuzzSnappy(f *testing.F) {
	piece := s2.EncodeSnappy(nil, bytes.Repeat([]byte("row "), snappyPiece/4))
	f.Add(s2.EncodeSnappy(nil, []byte("a row, a row, and another row")))
	f.Add(piece)
	f.Add(append(slices.Clone(piece), 0, 'x')) // more than its size says
	f.Fuzz(func(t *testing.T, block []byte) {
		if size, _ := s2.DecodedLen(block); size > 4*snappyPiece {
			return
		}
		want, refusal := s2.Decode(nil, block)
		var got []byte
		r, err := newSnappyReader(io.NewSectionReader(bytes.NewReader(block), 0, int64(len(block))))
		if err == nil {
			got, err = io.ReadAll(r)
		}
		if (err == nil) != (refusal == nil) || err == nil && !bytes.Equal(got, want) {
			t.Errorf("got %d bytes and %v, but the library %d and %v", len(got), err, len(want), refusal)
		}
	})
}
