package file

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jobrun/jobrun/components"
)

var (
	formatOfExtension = map[string]string{
		".json": "json", ".jsonl": "json", ".ndjson": "json", ".geojson": "json",
		".csv": "csv", ".tsv": "csv", ".tab": "csv",
		".xml": "xml", ".rss": "xml", ".atom": "xml",
		".parquet": "parquet", ".parq": "parquet", ".pq": "parquet",
		".arrow": "arrow", ".arrows": "arrow", ".feather": "arrow", ".ipc": "arrow",
	}
	compressionOfExtension = map[string]string{".gz": "gzip", ".gzip": "gzip", ".zst": "zstd", ".zstd": "zstd"}
)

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

// formatOf fills in what the job file leaves to the name. A name without an extension means JSON.
func formatOf(format components.Format, path string) (components.Format, error) {
	extension, compression := extensions(path)
	if format.Type == "" {
		format.Type = formatOfExtension[extension]
	}
	switch {
	case format.Type == "" && slices.Contains([]string{".xlsx", ".xls", ".ods"}, extension):
		return format, fmt.Errorf("%s workbooks are not supported; use CSV, which spreadsheets open and save", extension)
	case slices.Contains([]string{".zip", ".bz2", ".xz", ".7z", ".tar", ".tgz"}, extension):
		return format, fmt.Errorf("%s is not supported, but .gz and .zst are; or use another program through a pipe, with path: \"-\"", extension)
	case format.Type == "" && extension != "":
		return format, fmt.Errorf("the extension %s %w; say which it is, as in format: csv", extension, ErrUnknownExtension)
	case format.Type == "":
		format.Type = "json"
	case format.Type == "parquet" && compression != "":
		return format, fmt.Errorf("a Parquet file is compressed inside, and cannot be wrapped in %s", compression)
	}
	if format.Compression == "snappy" && format.Type != "parquet" {
		return format, fmt.Errorf("only Parquet takes snappy; compress %s with gzip or zstd", format.Type)
	}
	if format.Compression == "" {
		format.Compression = compression
	}
	return format, nil
}

// useTabs makes the tab the delimiter of a file whose name says so.
func useTabs(format *components.Format, path string) {
	extension, _ := extensions(path)
	if format.Type == "csv" && format.Delimiter == "" && (extension == ".tsv" || extension == ".tab") {
		format.Delimiter = "\t"
	}
}
