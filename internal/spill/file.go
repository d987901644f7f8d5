// Package spill keeps on disk what does not fit in memory: it has nameless files, checksummed frames and sorted runs.
package spill

import "os"

// Create returns a private file without a name, which no crash can leave behind.
func Create(dir string) (*os.File, error) {
	file, err := os.CreateTemp(dir, "jobrun-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}
