package file

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/codec/xlsx"
)

var compressionOfExtension = map[string]string{".gz": "gzip", ".gzip": "gzip", ".zst": "zstd", ".zstd": "zstd"}

// ErrUnknownExtension is wrapped by the error for a file whose format must be given.
var ErrUnknownExtension = errors.New("does not tell the format")

// extensions returns the extension that tells a file's format, in lower case, and
// the compression that a further one tells.
func extensions(path string) (extension, compression string) {
	name := strings.ToLower(filepath.Base(path))
	compression = compressionOfExtension[filepath.Ext(name)]
	if compression != "" {
		name = strings.TrimSuffix(name, filepath.Ext(name))
	}
	return filepath.Ext(name), compression
}

// fileFormat is how an input reads the files whose names end alike.
type fileFormat struct {
	components.Format
	traits components.FormatTraits
	// wrapped says that the file is compressed as a whole.
	wrapped bool
	// split is planned when it is first needed. Fault says why it cannot be used.
	split func(io.Reader, components.Target) (components.Splitter, error)
	fault error
}

// hasSchema reports whether files carry their columns, and have no text for a row.
func (f *fileFormat) hasSchema() bool { return f.traits.ReadSchema != nil }

// mayEndInCutRow takes a file's last byte. A zero may be the second half of a line end in UTF-16.
func (f *fileFormat) mayEndInCutRow(last byte) bool {
	return f.traits.CutRowsPass && !f.wrapped && last != '\n' && last != '\r' && last != 0
}

func (in *Input) formatOf(path string) (*fileFormat, error) {
	if isZip(path) {
		return zipFormat, nil
	}
	var ending [2]string
	ending[0], ending[1] = extensions(path)
	known, ok := in.formats.Load(ending)
	if !ok {
		format, err := formatOf(in.Format, path)
		if err != nil {
			return nil, err
		}
		known, _ = in.formats.LoadOrStore(ending, &fileFormat{Format: format, traits: format.Traits(), wrapped: compressed(format)})
	}
	return known.(*fileFormat), nil
}

// compressed reports whether a file is wrapped in a compression as a whole.
func compressed(format components.Format) bool {
	return (format.Compression == "gzip" || format.Compression == "zstd") && !format.Traits().CompressedInside
}

// formatOf fills in what the job file leaves to the name.
func formatOf(format components.Format, path string) (components.Format, error) {
	extension, compression := extensions(path)
	format = format.ForFile(extension)
	inside := format.Traits().CompressedInside
	switch {
	case format.Type == "" && slices.Contains([]string{".xls", ".xlsb", ".ods"}, extension):
		return format, fmt.Errorf("%s workbooks are not supported, but .xlsx is; %s", extension, xlsx.Convert)
	case extension == ".zip":
		return format, errors.New("a .zip archive can only be read, and only as it is; write .gz or .zst")
	case slices.Contains([]string{".bz2", ".xz", ".7z", ".tar", ".tgz"}, extension):
		return format, fmt.Errorf("%s is not supported, but .gz and .zst are; or use another program through a pipe, with path: \"-\"",
			extension)
	case format.Type == "":
		return format, fmt.Errorf("the extension %s %w; say which it is, as in format: csv", extension, ErrUnknownExtension)
	case inside && compression != "":
		return format, fmt.Errorf("this %s file is compressed inside, and cannot be wrapped in %s", format.Type, compression)
	case !inside && format.Compression == "snappy":
		return format, fmt.Errorf("%s does not take snappy; compress it with gzip or zstd", format.Type)
	}
	if format.Compression == "" {
		format.Compression = compression
	}
	return format, nil
}
