package avro

import (
	"bytes"
	"compress/bzip2"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"sync"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"

	"github.com/jobrun/jobrun/internal/transcode"
	"github.com/jobrun/jobrun/schema"
)

// The names of the codecs in a file's header.
const (
	plain     = "null"
	deflate   = "deflate"
	snappy    = "snappy"
	zstandard = "zstandard"
	bzip      = "bzip2"
)

func checkCodec(name string) error {
	if slices.Contains([]string{plain, deflate, snappy, zstandard, bzip}, name) {
		return nil
	}
	return fmt.Errorf("its codec %s is not supported, but deflate, snappy, zstandard and bzip2 are", schema.Quote([]byte(name)))
}

// These bound the blocks that are held whole: the small ones of a batch, and a large one in snappy, which cannot be read in pieces.
const maxBatchInflated, maxInflated = 128 << 20, 256 << 20

var errInflated = errors.New("its blocks inflate past the limit of 128 MiB, or 256 MiB for one in snappy; write smaller blocks")

// inflater keeps the state of the codecs from block to block.
type inflater struct {
	flate  io.ReadCloser
	zstd   *zstd.Decoder
	buffer []byte
}

var inflaters = sync.Pool{New: func() any { return new(inflater) }}

// open returns the content of a block.
func (f *inflater) open(codec string, stored io.Reader) (io.Reader, error) {
	switch codec {
	case deflate:
		if f.flate == nil {
			f.flate = flate.NewReader(nil)
		}
		return f.flate, f.flate.(flate.Resetter).Reset(stored, nil)
	case zstandard:
		if f.zstd == nil {
			// Only an option can be wrong.
			f.zstd, _ = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxInflated))
		}
		return f.zstd, f.zstd.Reset(stored)
	case bzip:
		return bzip2.NewReader(stored), nil
	case snappy:
		whole, err := io.ReadAll(io.LimitReader(stored, maxInflated))
		if err == nil && len(whole) == maxInflated {
			err = errInflated
		}
		if err == nil {
			whole, err = inflateSnappy(nil, whole, maxInflated)
		}
		return bytes.NewReader(whole), err
	}
	return stored, nil
}

// inflate returns the content of a small block, which is valid until the next call.
func (f *inflater) inflate(codec string, stored []byte, limit int) (_ []byte, err error) {
	switch codec {
	case plain:
		return stored, nil
	case snappy:
		f.buffer, err = inflateSnappy(f.buffer, stored, limit)
		return f.buffer, err
	}
	content, err := f.open(codec, bytes.NewReader(stored))
	if err != nil {
		return nil, err
	}
	for f.buffer = f.buffer[:0]; len(f.buffer) <= limit; {
		if len(f.buffer) == cap(f.buffer) {
			f.buffer = append(make([]byte, 0, min(max(4*len(f.buffer), 128<<10), limit+1)), f.buffer...)
		}
		n, err := content.Read(f.buffer[len(f.buffer):cap(f.buffer)])
		f.buffer = f.buffer[:len(f.buffer)+n]
		if err == io.EOF && len(f.buffer) <= limit {
			return f.buffer, nil
		}
		if err != nil && err != io.EOF {
			return nil, err
		}
	}
	return nil, errInflated
}

func (f *inflater) release() {
	if cap(f.buffer) <= 4<<20 {
		inflaters.Put(f)
	}
}

var errChecksum = errors.New("its checksum is wrong")

func inflateSnappy(buffer, stored []byte, limit int) ([]byte, error) {
	if len(stored) < 4 {
		return nil, errShort
	}
	stored, sum := stored[:len(stored)-4], binary.BigEndian.Uint32(stored[len(stored)-4:])
	const bestRatio = 32 // three bytes copy at most 64
	size, err := s2.DecodedLen(stored)
	switch {
	case err != nil || size > bestRatio*len(stored):
		return nil, s2.ErrCorrupt
	case size > limit:
		return nil, errInflated
	}
	content, err := s2.Decode(buffer[:cap(buffer)], stored)
	if err == nil && crc32.ChecksumIEEE(content) != sum {
		err = errChecksum
	}
	return content, err
}

var deflaters = sync.Pool{New: func() any {
	w, _ := flate.NewWriter(nil, flate.DefaultCompression) // only the level can be wrong
	return w
}}

// compress may use the memory of buffer.
func compress(codec string, buffer, content []byte) []byte {
	switch codec {
	case snappy:
		return binary.BigEndian.AppendUint32(s2.EncodeSnappy(buffer[:cap(buffer)], content), crc32.ChecksumIEEE(content))
	case zstandard:
		return transcode.Compress(buffer[:0], content, "zstd")
	case deflate:
		stored, w := bytes.NewBuffer(buffer[:0]), deflaters.Get().(*flate.Writer)
		defer deflaters.Put(w)
		w.Reset(stored)
		_, _ = w.Write(content) // a buffer takes all
		_ = w.Close()
		return stored.Bytes()
	}
	return append(buffer[:0], content...)
}
