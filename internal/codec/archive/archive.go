// Package archive opens zip files, of which a workbook is one, and limits how far they expand.
package archive

import (
	"archive/zip"
	"bufio"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/flate"
)

// An archive may expand to freeBytes, or to mostRatio times its size if that is more.
const freeBytes, mostRatio = 1 << 30, 100

// Open reads the list of files. The list gives their sizes, and reading fails for a file that goes past its own.
func Open(file *io.SectionReader) (*zip.Reader, error) {
	list, err := zip.NewReader(file, file.Size())
	if err != nil && !errors.Is(err, zip.ErrInsecurePath) { // no name is ever used as a path
		return nil, damaged(err)
	}
	left := uint64(max(freeBytes, mostRatio*file.Size()))
	for _, member := range list.File {
		if member.UncompressedSize64 > left {
			return nil, fmt.Errorf("it would expand to more than %d GiB and more than %d times its size, "+
				"which is past the limit; if it can be trusted, unpack it or save it as CSV", freeBytes>>30, mostRatio)
		}
		left -= member.UncompressedSize64
	}
	list.RegisterDecompressor(zip.Deflate, func(r io.Reader) io.ReadCloser {
		return flate.NewReader(bufio.NewReaderSize(r, int(min(file.Size(), 256<<10))))
	})
	return list, nil
}

// Read returns a file's content, which needs no closing. The checksum is verified at its end.
func Read(member *zip.File) (io.Reader, error) {
	const encrypted = 1
	if member.Flags&encrypted != 0 {
		return nil, errors.New("it is protected by a password; unpack it first")
	}
	content, err := member.Open()
	if errors.Is(err, zip.ErrAlgorithm) {
		return nil, fmt.Errorf("it is packed by method %d, and only deflate is read; unpack it first", member.Method)
	} else if err != nil {
		return nil, damaged(err)
	}
	return reader{content}, nil
}

// reader keeps a cut file's error from passing for the end of the content.
type reader struct{ io.Reader }

func (r reader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = damaged(err)
	}
	return n, err
}

func damaged(cause error) error {
	return fmt.Errorf("the file is cut short, damaged or not a zip archive (%s)", cause.Error())
}
