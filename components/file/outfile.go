package file

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/jobrun/jobrun/components"
)

// outFile is one file that an output is writing. One of many is open only while it
// is flushed, so the number of partitions is not bound by the number of open files.
type outFile struct {
	// origin has the path to which bytes go, and for a staged file the target.
	origin journalEntry
	length int64
	// resolved is the target without symbolic links.
	resolved string

	// A file that is written in place was last seen with this inode, or zero if it was missing.
	// Announced has the bytes of the append that is under way.
	inode     uint64
	seam      seam
	announced [][]byte

	// queue has bytes that are ready for the disk, and loose the text that comes after them.
	queue  [][]byte
	queued int64
	loose  []byte
	// borrowed says that the queue refers to the pieces of the current commit.
	borrowed bool
	dirty    bool
	hasRows  bool

	started, touched time.Time
	// step is the last commit or tick that changed the file.
	step int64

	// The only file of a run that ends stays open, and if it is direct it has records.
	handle  *os.File
	records components.FileWriter
}

func (f *outFile) path() string { return string(f.origin.Path) }

// size counts loose text as if it did not compress.
func (f *outFile) size() int64 { return f.length + f.queued + int64(len(f.loose)) }

func (f *outFile) enqueue(data []byte) {
	f.queue, f.queued = append(f.queue, data), f.queued+int64(len(data))
}

func (f *outFile) packLoose(l *layout) {
	f.enqueue(l.dialect.pack(f.loose))
	f.loose = nil
}

func (f *outFile) add(l *layout, p piece) {
	if f.hasRows {
		f.loose = append(f.loose, l.separator...)
	}
	f.hasRows = true
	if !p.packed {
		f.loose = append(f.loose, p.data...)
		return
	}
	f.packLoose(l)
	f.enqueue(p.data)
	f.borrowed = true
}

// flush writes the queue of a staged file. If that fails, the file is as it was.
func (f *outFile) flush(sync bool) (err error) {
	file := f.handle
	if file == nil {
		if file, err = f.open(); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, f.explain(file.Close())) }()
	}
	if err = writeAll(file, f.queue...); err != nil {
		_ = file.Truncate(f.length) // the next run does it if this fails too
	} else if sync {
		err = file.Sync()
	} else {
		writeBack(file, f.length, f.length+f.queued)
	}
	if err != nil {
		return f.explain(err)
	}
	f.length += f.queued
	f.queue, f.queued, f.borrowed = nil, 0, false
	return nil
}

func (f *outFile) open() (*os.File, error) {
	file, err := os.OpenFile(f.path(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, fileMode)
	return file, f.explain(err)
}

// close ends a file that has stayed open.
func (f *outFile) close() (err error) {
	if f.records != nil {
		err = f.records.Close()
	}
	if f.handle != nil {
		err = errors.Join(err, f.handle.Close())
	}
	f.records, f.handle = nil, nil
	return err
}

// explain names the file that the user knows in place of a staged one.
func (f *outFile) explain(err error) error {
	if cause := new(fs.PathError); f.origin.Target != "" && errors.As(err, &cause) {
		return fmt.Errorf("writing %s: %w", f.origin.Target, cause.Err)
	}
	return err
}

// writeBack starts sending to the disk each stretch that a write from start to end has completed.
// Smaller stretches cost more in the kernel than the shorter last sync saves.
func writeBack(file *os.File, start, end int64) {
	const stretch = 4 << 20
	if from, to := start/stretch*stretch, end/stretch*stretch; to > from {
		startWriteBack(file, from, to-from)
	}
}

// writeBehind is a file that calls writeBack as it grows.
type writeBehind struct {
	file    *os.File
	written int64
}

func (w *writeBehind) Write(p []byte) (int, error) {
	n, err := w.file.Write(p)
	writeBack(w.file, w.written, w.written+int64(n))
	w.written += int64(n)
	return n, err
}
