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

// StreamAllPages has every page count as large until the test ends.
func StreamAllPages(t *testing.T) {
	usual := largePage
	largePage = 0
	t.Cleanup(func() { largePage = usual })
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
