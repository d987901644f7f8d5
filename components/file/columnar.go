package file

import (
	"io"
	"os"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
)

// isColumnar reports whether files carry their schema, and have no text for a row.
func isColumnar(format components.Format) bool { return format.Traits().ReadSchema != nil }

func readSchema(path string, format components.Format) (*arrow.Schema, error) {
	f, err := openToRead(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	content, closer, err := unwrap(f, format, nil)
	if err != nil {
		return nil, err
	}
	defer closer.Close()
	return format.Traits().ReadSchema(content)
}

// seekable gives random access to a file. What comes through a pipe is copied to a nameless file, which the closer removes.
func seekable(f *os.File) (*io.SectionReader, io.Closer, error) {
	info, err := f.Stat()
	if err != nil {
		return nil, nil, err
	}
	if info.Mode().IsRegular() {
		return io.NewSectionReader(f, 0, info.Size()), io.NopCloser(nil), nil
	}
	whole, err := createNameless("")
	if err != nil {
		return nil, nil, err
	}
	size, err := io.Copy(whole, f)
	if err != nil {
		whole.Close()
	}
	return io.NewSectionReader(whole, 0, size), whole, err
}
