package parquet

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"testing"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/snappy"
)

func TestLongsAreSnappyOfAboutTheUsualSize(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 0))
	for name, value := range map[string]func(i int64) int64{
		"ids":      func(i int64) int64 { return i - 5000 },
		"times":    func(i int64) int64 { return 1.7e15 + i*1e6 + r.Int64N(1e6) },
		"amounts":  func(int64) int64 { return r.Int64N(1e6) },
		"repeats":  func(i int64) int64 { return i / 10 },
		"any size": func(int64) int64 { return int64(r.Uint64()) >> r.IntN(64) },
	} {
		for _, count := range []int{0, 1, 4096, 20_001} {
			content := bytes.Repeat([]byte{7}, r.IntN(100))
			head := len(content)
			for i := range count {
				content = binary.LittleEndian.AppendUint64(content, uint64(value(int64(i))))
			}
			blocks := [][]byte{encodeSnappyLongs(nil, content, count)}
			if usual := len(s2.EncodeSnappy(nil, content)); len(blocks[0]) > usual+usual/4 {
				t.Errorf("%d %s take %d bytes, not %d", count, name, len(blocks[0]), usual)
			}
			if count > 0 {
				blocks = append(blocks, appendLongs(nil, content, head))
			}
			for _, block := range blocks {
				if got, err := snappy.DecodeStrict(nil, block); err != nil || !bytes.Equal(got, content) {
					t.Errorf("%d %s did not come back: %v", count, name, err)
				}
			}
		}
	}
}
