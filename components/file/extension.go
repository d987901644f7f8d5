package file

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jobrun/jobrun/components"
)

var compressionOfExtension = map[string]string{".gz": "gzip", ".gzip": "gzip", ".zst": "zstd", ".zstd": "zstd"}

// ErrUnknownExtension is wrapped by the error for a file whose format must be given.
var ErrUnknownExtension = errors.New("does not tell the format")

// extensions returns the extension that tells a file's format, in lower case, and
// the compression that a further one tells.
func extensions(path string) (extension, compression string) {
	name := strings.ToLower(filepath.Base(path))
	if compression = compressionOfExtension[filepath.Ext(name)]; compression != "" {
		name = strings.TrimSuffix(name, filepath.Ext(name))
	}
	return filepath.Ext(name), compression
}

// formatOf fills in what the job file leaves to the name.
func formatOf(format components.Format, path string) (components.Format, error) {
	extension, compression := extensions(path)
	format = format.ForFile(extension)
	inside := format.Traits().CompressedInside
	switch {
	case format.Type == "" && slices.Contains([]string{".xlsx", ".xls", ".ods"}, extension):
		return format, fmt.Errorf("%s workbooks are not supported; use CSV, which spreadsheets open and save", extension)
	case slices.Contains([]string{".zip", ".bz2", ".xz", ".7z", ".tar", ".tgz"}, extension):
		return format, fmt.Errorf("%s is not supported, but .gz and .zst are; or use another program through a pipe, with path: \"-\"", extension)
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
