package file

import (
	"io"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	arrowcodec "github.com/jobrun/jobrun/internal/codec/arrow"
	"github.com/jobrun/jobrun/internal/codec/parquet"
)

// isColumnar reports whether files carry their schema, and have no text for a row.
func isColumnar(format components.Format) bool {
	return format.Type == "parquet" || format.Type == "arrow"
}

func readSchema(path string, format components.Format) (*arrow.Schema, error) {
	f, err := openToRead(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if format.Type == "parquet" {
		size, err := sizeOf(path)
		if err != nil {
			return nil, err
		}
		return parquet.ReadSchema(f, size)
	}
	content, err := decompress(f, format.Compression)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	return arrowcodec.ReadSchema(content)
}

func (r *reading) openParquet(target components.Target) error {
	r.readsLate = true
	f, err := r.openFile()
	if err != nil {
		return err
	}
	info, err := f.Stat()
	if err != nil {
		return err
	}
	size := info.Size()
	if !info.Mode().IsRegular() {
		// Parquet is read from its end, so what comes through a pipe goes to a nameless file first.
		whole, err := createNameless("")
		if err != nil {
			return err
		}
		r.closeLater(whole)
		if size, err = io.Copy(whole, f); err != nil {
			return err
		}
		f = whole
	}
	r.splitter, err = parquet.NewSplitter(f, size, target)
	return err
}

// recordFormat returns nil if the format is written as a header, rows and a footer, as an Arrow stream is.
func recordFormat(format components.Format, columns *arrow.Schema, path string, device bool) func(io.Writer, int) (recordWriter, error) {
	switch extension, _ := extensions(path); {
	case format.Type == "parquet":
		return func(w io.Writer, workers int) (recordWriter, error) {
			return parquet.NewWriter(w, columns, format.Compression, workers)
		}
	case format.Type == "arrow" && extension != ".arrows" && !device && !compressed(format):
		return func(w io.Writer, _ int) (recordWriter, error) { return arrowcodec.NewFileWriter(w, columns) }
	}
	return nil
}
