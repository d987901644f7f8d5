// Package spill keeps on disk what does not fit in memory: it has the job's memory budget,
// nameless files, checksummed frames, sorted runs and hash partitions.
package spill

import (
	"fmt"
	"os"
	"slices"
	"sync"
)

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

// File holds blocks that are read in any order. It is created in Dir by the first write, and is safe for concurrent use.
type File struct {
	Dir func() (string, error)

	mu   sync.Mutex // guards the rest, but is not held while a block is read or written
	file *os.File
	size int64
}

// Extent is the place of a block in a [File].
type Extent struct {
	offset, size int64
	sum          uint32
}

// Write stores a block.
func (f *File) Write(block []byte) (Extent, error) {
	file, offset, err := f.reserve(int64(len(block)))
	if err == nil {
		_, err = file.WriteAt(block, offset)
	}
	if err != nil {
		return Extent{}, fmt.Errorf("the rows exceed `memory` and cannot be written to disk: %w", err)
	}
	return Extent{offset, int64(len(block)), addToSum(0, block)}, nil
}

func (f *File) reserve(size int64) (file *os.File, offset int64, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.file == nil {
		dir, err := f.Dir()
		if err != nil {
			return nil, 0, err
		}
		f.file, err = Create(dir)
		if err != nil {
			return nil, 0, err
		}
	}
	f.size += size
	return f.file, f.size - size, nil
}

// Read returns a block in new memory.
func (f *File) Read(e Extent) ([]byte, error) { return f.ReadInto(nil, e) }

// ReadInto returns a block, in buffer if that has room.
func (f *File) ReadInto(buffer []byte, e Extent) ([]byte, error) {
	f.mu.Lock()
	file := f.file
	f.mu.Unlock()
	block := slices.Grow(buffer[:0], int(e.size))[:e.size]
	_, err := file.ReadAt(block, e.offset)
	if err == nil && addToSum(0, block) != e.sum {
		err = ErrDamaged
	}
	if err != nil {
		return nil, fmt.Errorf("reading back the rows that exceeded `memory`: %w", err)
	}
	return block, nil
}

// Close frees the disk. The file is then as new.
func (f *File) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.file == nil {
		return nil
	}
	err := f.file.Close()
	f.file, f.size = nil, 0
	return err
}
