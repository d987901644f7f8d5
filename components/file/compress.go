package file

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// decompress returns the content of r. Closing the result does not close r.
func decompress(r io.Reader, compression string) (io.ReadCloser, error) {
	switch compression {
	case "gzip":
		content, err := gzip.NewReader(r)
		if err != nil {
			return nil, damaged(compression, err)
		}
		return &decompressor{content, compression}, nil
	case "zstd":
		content, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1))
		if err != nil {
			return nil, err
		}
		return &decompressor{content.IOReadCloser(), compression}, nil
	}
	return io.NopCloser(r), nil
}

// decompressor keeps a cut file's error from passing for the end of the content.
type decompressor struct {
	io.ReadCloser
	compression string
}

func (d *decompressor) Read(p []byte) (int, error) {
	n, err := d.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = damaged(d.compression, err)
	}
	return n, err
}

func damaged(compression string, cause error) error {
	return fmt.Errorf("the file is cut short, damaged or not %s (%s)", compression, cause.Error())
}

var gzipWriters = sync.Pool{New: func() any { return gzip.NewWriter(nil) }}

// zstdEncoder serves all outputs: EncodeAll is safe for concurrent use.
var zstdEncoder = sync.OnceValue(func() *zstd.Encoder {
	encoder, _ := zstd.NewWriter(nil, zstd.WithWindowSize(1<<20), zstd.WithZeroFrames(true)) // only an option can be wrong
	return encoder
})

// compress appends data as one gzip member or zstd frame. In both formats a series
// of these is a valid file, so batches are compressed apart and files can be appended to.
func compress(dst, data []byte, compression string) []byte {
	if compression == "zstd" {
		return zstdEncoder().EncodeAll(data, dst)
	}
	buffer := bytes.NewBuffer(dst)
	writer := gzipWriters.Get().(*gzip.Writer)
	defer gzipWriters.Put(writer)
	writer.Reset(buffer)
	// Writing to memory cannot fail.
	_, _ = writer.Write(data)
	_ = writer.Close()
	return buffer.Bytes()
}
