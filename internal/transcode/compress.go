package transcode

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// Decompress returns the content of r. Closing the result does not close r.
func Decompress(r io.Reader, compression string) (io.ReadCloser, error) {
	if compression != "gzip" && compression != "zstd" {
		return io.NopCloser(r), nil
	}
	d := decompressors.Get().(*decompressor)
	d.compression, d.padded = compression, false
	d.source.Reset(r)
	var err error
	if compression == "gzip" {
		d.content, err = &d.gzip, d.startMember()
	} else {
		if d.zstd == nil {
			d.zstd, _ = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1)) // only an option can be wrong
		}
		d.content, err = d.zstd, d.zstd.Reset(d.source)
	}
	if err != nil {
		return nil, Damaged(compression, err)
	}
	return d, nil
}

// decompressor keeps a cut file's error from passing for the end of the content.
type decompressor struct {
	compression string
	content     io.Reader
	source      *bufio.Reader
	gzip        gzip.Reader
	zstd        *zstd.Decoder
	// padded says that zeros have followed a gzip member, as they do on tape and in block storage.
	padded bool
}

// decompressors are kept, since making one costs more than reading a small file.
var decompressors = sync.Pool{New: func() any { return &decompressor{source: bufio.NewReaderSize(nil, 64<<10)} }}

func (d *decompressor) Read(p []byte) (int, error) {
	n, err := d.content.Read(p)
	for errors.Is(err, io.EOF) && d.compression == "gzip" {
		if err := d.skipZeros(); err != nil {
			return n, err
		}
		err = d.startMember()
		if err == nil && n == 0 {
			n, err = d.content.Read(p)
		}
	}
	if err != nil && !errors.Is(err, io.EOF) {
		err = Damaged(d.compression, err)
	}
	return n, err
}

func (d *decompressor) startMember() error {
	err := d.gzip.Reset(d.source)
	d.gzip.Multistream(false)
	return err
}

// skipZeros returns io.EOF if nothing else follows.
func (d *decompressor) skipZeros() error {
	for {
		c, err := d.source.ReadByte()
		if err != nil {
			return err
		}
		if c != 0 {
			return d.source.UnreadByte()
		}
		d.padded = true
	}
}

func (d *decompressor) Close() error {
	decompressors.Put(d)
	return nil
}

// Damaged words a fault in compressed data.
func Damaged(compression string, cause error) error {
	return fmt.Errorf("the file is cut short, damaged or not %s (%s)", compression, cause.Error())
}

var gzipWriters = sync.Pool{New: func() any { return gzip.NewWriter(nil) }}

// zstdEncoder serves all outputs: EncodeAll is safe for concurrent use.
var zstdEncoder = sync.OnceValue(func() *zstd.Encoder {
	encoder, _ := zstd.NewWriter(nil, zstd.WithWindowSize(1<<20), zstd.WithZeroFrames(true)) // only an option can be wrong
	return encoder
})

// Compress appends data as one gzip member or zstd frame. In both formats a series
// of these is a valid file, so batches are compressed apart and files can be appended to.
func Compress(dst, data []byte, compression string) []byte {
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

// Padded reports whether a reader from Decompress, which has been read to its end, found zeros after the last gzip member.
func Padded(r io.Reader) bool {
	d, ok := r.(*decompressor)
	return ok && d.padded
}
