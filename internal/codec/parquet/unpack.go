package parquet

import (
	"bytes"
	"encoding/binary"
	"io"

	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
)

// unpackers give the content of a page little by little. None needs to be closed.
var unpackers = map[compress.Compression]func(stored *io.SectionReader) (io.Reader, error){
	compress.Codecs.Uncompressed: func(stored *io.SectionReader) (io.Reader, error) { return stored, nil },
	compress.Codecs.Gzip:         func(stored *io.SectionReader) (io.Reader, error) { return gzip.NewReader(stored) },
	compress.Codecs.Zstd: func(stored *io.SectionReader) (io.Reader, error) {
		return zstd.NewReader(stored, zstd.WithDecoderConcurrency(1))
	},
	compress.Codecs.Snappy: newSnappyReader,
}

// snappyPiece is how much Google's library compresses at a time, without referring to what came before.
const snappyPiece = 64 << 10

// snappyReader decodes one block of snappy piece by piece. The format does not promise
// such pieces, so at the first that does not stand alone it decodes the whole block.
type snappyReader struct {
	stored *io.SectionReader
	at     int64 // in stored
	// size is that of the content, of which done has been decoded.
	size, done      uint64
	window, content []byte
	piece           bytes.Reader
}

func newSnappyReader(stored *io.SectionReader) (io.Reader, error) {
	s := &snappyReader{stored: stored, window: make([]byte, snappy.MaxEncodedLen(snappyPiece)+binary.MaxVarintLen32)}
	n, _ := stored.ReadAt(s.window[:binary.MaxVarintLen32], 0) // what is missing spoils the number
	size, width := binary.Uvarint(s.window[:n])
	s.size, s.at = size, int64(width)
	if width <= 0 || size > maxPage {
		return nil, errPageContent
	}
	return s, nil
}

func (s *snappyReader) Read(p []byte) (int, error) {
	if s.piece.Len() == 0 && (s.done < s.size || s.at < s.stored.Size()) && !s.decodePiece() {
		whole := make([]byte, s.stored.Size())
		_, err := s.stored.ReadAt(whole, 0)
		if err == nil {
			whole, err = snappy.Decode(nil, whole)
		}
		if err != nil {
			return 0, err
		}
		s.piece.Reset(whole[s.done:])
		s.done, s.at = s.size, s.stored.Size()
	}
	return s.piece.Read(p)
}

// decodePiece makes a block of the next piece, by putting its size in front of it.
func (s *snappyReader) decodePiece() bool {
	const room = binary.MaxVarintLen32
	n, _ := s.stored.ReadAt(s.window[room:], s.at)
	used, size := measurePiece(s.window[room : room+n])
	if size == 0 || used > n || s.done+size > s.size {
		return false
	}
	head := binary.AppendUvarint(make([]byte, 0, room), size)
	block := s.window[room-len(head) : room+used]
	copy(block, head)
	var err error
	s.content, err = snappy.Decode(s.content, block)
	if err != nil {
		return false
	}
	s.piece.Reset(s.content)
	s.at, s.done = s.at+int64(used), s.done+size
	return true
}

// measurePiece adds up elements, by snappy's format_description.txt, until they give a piece or the data ends.
func measurePiece(data []byte) (used int, size uint64) {
	for used < len(data) && size < snappyPiece {
		tag := data[used]
		length := int(tag >> 2)
		switch tag & 3 {
		case 0: // a literal, whose length may follow in up to four bytes
			if extra := length - 59; extra > 0 {
				var long [4]byte
				copy(long[:extra], data[used+1:])
				length, used = int(binary.LittleEndian.Uint32(long[:])), used+extra
			}
			used += 2 + length
		case 1:
			length, used = length&7+3, used+2
		case 2:
			used += 3
		default:
			used += 5
		}
		size += uint64(length + 1)
	}
	return used, size
}
