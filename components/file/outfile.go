package file

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/jobrun/jobrun/internal/store"
)

// outFile is one file that an output is writing. It is open only while it
// is flushed, so the number of partitions is not bound by the number of open files.
type outFile struct {
	// origin has the path to which bytes go, and for a staged file the target.
	origin journalEntry
	length int64
	// name is the filled path, and resolved the target without symbolic links.
	name, resolved string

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
	// rows counts those of a spool.
	rows int

	started, touched time.Time
	// step is the last commit or tick that changed the file.
	step int64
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
	f.hasRows, f.rows = true, f.rows+l.spooledRows(p)
	if !p.packed {
		f.loose = append(f.loose, p.data...)
		return
	}
	f.packLoose(l)
	f.enqueue(p.data)
	f.borrowed = true
}

// flush writes the queue of a staged file. If that fails, the file is as it was.
func (f *outFile) flush() error {
	file, err := os.OpenFile(f.path(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return f.explain(err)
	}
	w := &writeBehind{file, f.length}
	if err := writeAll(w, f.queue...); err != nil {
		_ = file.Truncate(f.length) // the next run does it if this fails too
		file.Close()
		return f.explain(err)
	}
	f.length, f.queue, f.queued, f.borrowed = w.written, nil, 0, false
	return f.explain(file.Close())
}

func (f *outFile) sync() error { return f.explain(store.Sync(f.path())) }

// explain names the file that the user knows in place of a staged one.
func (f *outFile) explain(err error) error {
	if cause := new(fs.PathError); f.origin.Target != "" && errors.As(err, &cause) {
		return fmt.Errorf("writing %s: %w", f.origin.Target, cause.Err)
	}
	return err
}

// writeBehind starts sending to the disk each stretch of a file that its writes have completed.
// Smaller stretches cost more in the kernel than the shorter last sync saves.
type writeBehind struct {
	file    *os.File
	written int64
}

func (w *writeBehind) Write(p []byte) (int, error) {
	const stretch = 4 << 20
	n, err := w.file.Write(p)
	from := w.written / stretch * stretch
	w.written += int64(n)
	if to := w.written / stretch * stretch; to > from {
		store.StartWriteBack(w.file, from, to-from)
	}
	return n, err
}
