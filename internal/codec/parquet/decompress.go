package parquet

import (
	"encoding/binary"

	"github.com/apache/arrow-go/v18/parquet/compress"
)

// init mends two gaps in the library's codecs, whose registry is its only way to take others.
func init() {
	codecs := compress.Codecs
	for _, compression := range []compress.Compression{codecs.Snappy, codecs.Gzip, codecs.Brotli, codecs.Zstd, codecs.Lz4Raw} {
		codec, _ := compress.GetCodec(compression) // all are built in
		if streaming, ok := codec.(compress.StreamingCodec); ok {
			compress.RegisterCodec(compression, streamingCodec{emptyCodec{codec}, streaming})
		} else {
			compress.RegisterCodec(compression, emptyCodec{codec})
		}
	}
	raw, _ := compress.GetCodec(codecs.Lz4Raw)
	compress.RegisterCodec(codecs.Lz4, hadoopLZ4{raw})
}

// emptyCodec reads no bytes as no bytes. That is how parquet-java stores the values of a version 2 page that has only nulls.
type emptyCodec struct{ compress.Codec }

func (c emptyCodec) DecodeWithError(dst, src []byte) ([]byte, error) {
	if len(src) == 0 {
		return dst[:0], nil
	}
	return compress.Decode(c.Codec, dst, src)
}

type streamingCodec struct {
	emptyCodec
	compress.StreamingCodec
}

// hadoopLZ4 reads the deprecated codec LZ4. Under that name Hadoop frames its blocks, and parquet-cpp once wrote a bare one.
type hadoopLZ4 struct{ compress.Codec }

func (c hadoopLZ4) DecodeWithError(dst, src []byte) ([]byte, error) {
	if c.decodeFrames(dst, src) {
		return dst, nil
	}
	return compress.Decode(c.Codec, dst, src)
}

// decodeFrames reports whether src is frames that fill dst. A frame is the size of its content, and then blocks, each
// after its own size.
func (c hadoopLZ4) decodeFrames(dst, src []byte) bool {
	var frame []byte // what the current frame has yet to fill
	for len(src) >= 4 {
		size := int64(binary.BigEndian.Uint32(src))
		src = src[4:]
		switch {
		case len(frame) == 0 && size <= int64(len(dst)):
			frame, dst = dst[:size], dst[size:]
		case len(frame) > 0 && size <= int64(len(src)):
			block, err := compress.Decode(c.Codec, frame, src[:size])
			if err != nil {
				return false
			}
			frame, src = frame[len(block):], src[size:]
		default:
			return false
		}
	}
	return len(src)+len(frame)+len(dst) == 0
}
