package file

import (
	"errors"
	"io"
	"os"

	"github.com/jobrun/jobrun/components"
)

// Sample hands read a file's content as file_input would see it: decompressed and, unless
// the format is binary, as UTF-8. What format leaves open is taken from the file's name.
func Sample(path string, format components.Format, read func(components.Format, io.Reader) error) error {
	format, formatErr := formatOf(format, path)
	charset, charsetErr := charsetOf(format.Encoding)
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := errors.Join(formatErr, charsetErr); err != nil {
		return err
	}
	text, decompressor, err := unwrap(f, format, charset)
	if err != nil {
		return err
	}
	defer decompressor.Close()
	if !format.Traits().RandomAccess {
		text = fullReader{text}
	}
	return read(format, text)
}
