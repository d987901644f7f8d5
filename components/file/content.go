package file

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/spill"
	"github.com/jobrun/jobrun/internal/store"
	"github.com/jobrun/jobrun/internal/transcode"
)

// smallSize is the size up to which a file is read in one call, and closed at once.
const smallSize = 16 << 10

// openFile finds the format, and opens a regular file. It may be called again. Its error does not name the file.
func (r *reading) openFile() (err error) {
	if r.format == nil {
		r.format, err = r.in.formatOf(r.path())
	}
	if err != nil || r.file != nil || !r.regular {
		return err
	}
	file, err := r.in.store.Open(r.path())
	if err != nil {
		return err
	}
	var content []byte
	if r.Size <= smallSize || r.in.server != nil && r.Size <= remoteSmallSize {
		content = make([]byte, r.Size)
		n, _ := file.ReadAt(content, 0) // a fault shows again when the file is read in the usual way
		content = content[:n]
	}
	info, err := file.Stat()
	r.file, r.opened = file, info.Stamp
	if len(content) > 0 && int64(len(content)) == r.Size && r.opened == r.Stamp {
		r.file = &smallFile{*bytes.NewReader(content), info, r.format.mayEndInCutRow(content[len(content)-1]) && file.HasWriter()}
		return file.Close()
	}
	r.closeLater(file)
	if err == nil && r.in.needsWholeFiles() && !r.opened.SameWrite(r.Stamp) {
		return store.ErrChanged
	}
	return err
}

// smallFile is a copy of a file that did not change between being listed and being read.
type smallFile struct {
	bytes.Reader
	info      store.Info
	hasWriter bool
}

func (f *smallFile) Stat() (store.Info, error) { return f.info, nil }
func (f *smallFile) HasWriter() bool           { return f.hasWriter }
func (f *smallFile) Close() error              { return nil }

// again returns another reading of the file, from its start. It must be closed before r is.
func (r *reading) again() *reading {
	return &reading{candidate: r.candidate, in: r.in, format: r.format, file: r.file, opened: r.opened}
}

// content returns what the format reads: the file decompressed and, unless it is binary, as UTF-8.
func (r *reading) content() (io.Reader, error) {
	raw, err := r.rawContent()
	if err != nil || r.format.traits.RandomAccess {
		return raw, err
	}
	raw = countingReader{raw, &r.read}
	if r.format.wrapped {
		if r.regular && r.Size == 0 {
			return nil, transcode.Damaged(r.format.Compression, errors.New("it is empty"))
		}
		unpacked, err := transcode.Decompress(raw, r.format.Compression)
		if err != nil {
			return nil, err
		}
		if r.regular { // a pipe may still be in a read when the input closes
			r.closeLater(unpacked)
		}
		raw = unpacked
	}
	if r.format.traits.Binary {
		return raw, nil
	}
	return transcode.ToUTF8(raw, r.in.charset)
}

func (r *reading) rawContent() (io.Reader, error) {
	switch err := r.openFile(); {
	case err != nil:
		return nil, err
	case r.in.server != nil && r.Size > remoteSmallSize && r.format.traits.RandomAccess:
		return io.NewSectionReader(newBlockReader(r.file, r.opened.Size), 0, r.opened.Size), nil
	case r.regular && r.format.traits.RandomAccess:
		return io.NewSectionReader(r.file, 0, r.opened.Size), nil
	case r.regular:
		return &steadyReader{reading: r}, nil
	}
	pipe := os.Stdin
	if r.Path != standard {
		var err error
		pipe, err = os.Open(r.path())
		if err != nil {
			return nil, errors.Unwrap(err)
		}
		r.closeLater(pipe)
	}
	if !r.format.traits.RandomAccess {
		return pipe, nil
	}
	if info, err := pipe.Stat(); err == nil && info.Mode().IsRegular() {
		return io.NewSectionReader(pipe, 0, info.Size()), nil
	}
	whole, err := spill.Create("")
	if err != nil {
		return nil, err
	}
	r.closeLater(whole)
	size, err := io.Copy(whole, pipe)
	return io.NewSectionReader(whole, 0, size), err
}

// readSchema returns the columns that the file carries, or errNoSchema.
func (r *reading) readSchema() (*arrow.Schema, error) {
	r = r.again()
	defer r.close()
	if format, err := r.in.formatOf(r.path()); err != nil || !format.hasSchema() && format != zipFormat {
		return nil, errNoSchema
	}
	content, err := r.content()
	if err != nil {
		return nil, err
	}
	if r.format == zipFormat {
		return r.zipSchema(content)
	}
	return r.format.traits.ReadSchema(content)
}

// Sample hands read a file's content as file_input would see it: decompressed and, unless
// the format is binary, as UTF-8. What format leaves open is taken from the file's name.
func Sample(path string, format components.Format, read func(components.Format, io.Reader) error) (err error) {
	r := &reading{in: &Input{Format: format, store: store.Local}}
	defer r.close()
	r.candidate, err = examine(store.Local, path)
	if err != nil {
		return err
	}
	r.in.charset, err = transcode.Charset(format.Encoding)
	if err != nil {
		return err
	}
	content, err := r.content()
	if err != nil {
		return err
	}
	if r.format == zipFormat {
		return r.sampleZip(content, read)
	}
	if !r.format.traits.RandomAccess {
		content = fullReader{content}
	}
	return read(r.format.Format, content)
}

// explain names the file in an error, and blames a change of the file if there was one.
func (r *reading) explain(err error) error {
	if !errors.Is(err, store.ErrChanged) && errors.Is(r.checkUnwritten(), store.ErrChanged) {
		err = fmt.Errorf("%w (%w)", store.ErrChanged, err)
	}
	if errors.Is(err, store.ErrChanged) {
		return fmt.Errorf("%s: %w; run the job once it is complete, or raise settle", r.name, err)
	}
	return fmt.Errorf("%s: %w", r.name, err)
}

type countingReader struct {
	io.Reader
	count *atomic.Int64
}

func (c countingReader) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.count.Add(int64(n))
	return n, err
}

// fullReader fills every buffer, so that a file's blocks do not depend on how its bytes arrive.
type fullReader struct{ io.Reader }

func (f fullReader) Read(p []byte) (n int, err error) {
	for n < len(p) && err == nil {
		var more int
		more, err = f.Reader.Read(p[n:])
		n += more
	}
	return n, err
}
