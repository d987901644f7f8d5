package file

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// A stream appends straight to a file that other jobs may append to as well. So that the next run can tell
// this one's bytes from theirs after a crash, the journal gets checksums of each append before it is made.

func (w *writer) startInPlace(target, resolved string) (*outFile, error) {
	old, seam, err := w.inspect(target)
	if err != nil {
		return nil, err
	}
	if err := makeFolder(filepath.Dir(target)); err != nil {
		return nil, err
	}
	f := &outFile{origin: journalEntry{Path: storedPath(target)}, seam: seam}
	switch {
	case old == nil:
	case w.appends(target):
		f.length, f.inode = old.Size(), inodeOf(old)
	default:
		if err := checkNoStream(target); err != nil {
			return nil, err
		}
		if err := os.Truncate(target, 0); err != nil {
			return nil, err
		}
		f.inode = inodeOf(old)
	}
	if w.IfExists != "append" {
		w.claimed[target] = true
	}
	w.marks.set(resolved, unix.F_RDLCK)
	return f, nil
}

// appendInPlace returns once the queues of the files are on disk.
func (w *writer) appendInPlace(files []*outFile) error {
	if err := w.announceAppends(files...); err != nil {
		return err
	}
	var mu sync.Mutex // guards the journal and newFolders
	return each(files, parallelSyncs, func(f *outFile) error {
		file, err := createLocked(f.path())
		if err != nil {
			return err
		}
		defer file.Close()
		if file.size == 0 {
			mu.Lock()
			w.newFolders[filepath.Dir(f.path())] = true
			mu.Unlock()
		}
		if file.size != f.length || file.size > 0 && file.inode != f.inode {
			// Another job has appended, or log rotation has moved or emptied the file.
			if f.seam, err = w.layout.dialect.seamOf(file.File, file.size); err != nil {
				return err
			}
			f.length, f.inode = file.size, file.inode
			mu.Lock()
			err = w.announceAppends(f)
			mu.Unlock()
			if err != nil {
				return err
			}
		}
		return f.appendTo(file)
	})
}

func (f *outFile) appendTo(file lockedFile) error {
	for _, part := range f.announced {
		n, err := file.Write(part)
		f.length += int64(n)
		if err != nil {
			if now, _ := sizeOf(f.path()); now == f.length { // or else a program that takes no lock has added to it
				_ = file.Truncate(file.size) // the next run does it if this fails too
			}
			return err
		}
	}
	f.inode, f.seam.Lead = file.inode, nil
	f.queue, f.announced, f.queued, f.borrowed = nil, nil, 0, false
	return file.syncUnlocked()
}

// announceAppends settles which bytes go to the end of each file, and writes their checksums to the journal.
func (w *writer) announceAppends(files ...*outFile) error {
	for _, f := range files {
		parts := append([][]byte{f.seam.Lead}, f.queue...)
		if f.seam.LineEnd != "" && f.queued > 0 {
			var rows bytes.Buffer
			if err := w.layout.dialect.copyRows(&rows, bytes.NewReader(slices.Concat(f.queue...)), f.seam.LineEnd); err != nil {
				return err
			}
			parts = [][]byte{f.seam.Lead, rows.Bytes()}
		}
		f.announced = slices.DeleteFunc(parts, func(part []byte) bool { return len(part) == 0 })
		entry := journalEntry{
			Path: f.origin.Path, Step: w.step, Length: f.length, New: f.inode == 0,
			Inode: f.inode, Lead: len(f.seam.Lead), Sums: checksums(f.length, f.announced), Start: firstBytes(f.announced),
		}
		w.journal.add(entry)
		w.journal.unsettled = append(w.journal.unsettled, entry)
	}
	// A line that a power cut tears spoils no other, so plain lines that are never taken back do without the sync.
	return w.journal.write(w.checkpoints() || w.layout.compression != "" || !w.layout.dialect.Lines)
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// sumSize is that of a stretch's length and CRC.
const sumSize = 2 + 4

// checksums describes an append in stretches that end wherever a crash can cut it off: after a write, or after a page.
func checksums(offset int64, parts [][]byte) (sums []byte) {
	for _, part := range parts {
		for len(part) > 0 {
			n := min(len(part), int(pageSize-offset%pageSize))
			sums = binary.LittleEndian.AppendUint16(sums, uint16(n))
			sums = binary.LittleEndian.AppendUint32(sums, crc32.Checksum(part[:n], castagnoli))
			part, offset = part[n:], offset+int64(n)
		}
	}
	return sums
}

func firstBytes(parts [][]byte) (start []byte) {
	const most = 256
	for _, part := range parts {
		start = append(start, part[:min(len(part), most-len(start))]...)
	}
	return start
}

// provenEnd returns how far the file has the bytes of an append, and whether that is all of them.
func (e journalEntry) provenEnd(file io.ReaderAt) (end int64, whole bool, err error) {
	end = e.Length
	page := make([]byte, pageSize)
	if n, err := file.ReadAt(page[:len(e.Start)], end); errors.Is(err, io.EOF) && bytes.HasPrefix(e.Start, page[:n]) {
		return end + int64(n), false, nil
	}
	for sums := e.Sums; len(sums) >= sumSize; sums = sums[sumSize:] {
		stretch := page[:min(binary.LittleEndian.Uint16(sums), pageSize)]
		_, err := file.ReadAt(stretch, end)
		if err != nil && !errors.Is(err, io.EOF) {
			return end, false, err
		}
		if err != nil || crc32.Checksum(stretch, castagnoli) != binary.LittleEndian.Uint32(sums[2:]) {
			return end, false, nil
		}
		end += int64(len(stretch))
	}
	return end, true, nil
}

// takeBack says which of a crashed run's appends are removed.
type takeBack int

const (
	// ifTorn is for a stream without checkpoints, whose rows may have been acknowledged once they were written.
	ifTorn takeBack = iota
	// evenIfWhole is for appends after a checkpoint, whose rows come again.
	evenIfWhole
)

// undoAppends removes the appends that came after a step, the last one first.
func undoAppends(appends []journalEntry, step int64, which takeBack) error {
	latest := map[storedPath]int64{}
	for _, e := range slices.Backward(appends) {
		// An append that was announced again was not made as first announced.
		if e.Step <= step || latest[e.Path] == e.Step {
			continue
		}
		latest[e.Path] = e.Step
		if err := e.undo(string(e.Path), which); err != nil {
			return err
		}
		if rotated := e.rotatedTo(); rotated != "" {
			if err := e.undo(rotated, which); !errors.Is(err, errWrittenBehind) && err != nil {
				return err
			}
		}
	}
	return nil
}

var errWrittenBehind = errors.New("others have been written behind them")

func (e journalEntry) undo(path string, which takeBack) error {
	file, err := openLocked(path, 0)
	if err != nil {
		return unlessMissing(err)
	}
	defer file.Close()
	end, whole, err := e.provenEnd(file)
	switch {
	case err != nil || whole && which == ifTorn:
		return err
	case end != file.size && end <= e.Length+int64(e.Lead):
		return nil // none of its rows are in this file
	case end != file.size:
		return fmt.Errorf("%s has rows in its bytes %d to %d that a crash left unconfirmed, and %w; "+
			"those rows will be written again, so remove these bytes, or move the file aside",
			path, e.Length, end, errWrittenBehind)
	case e.New:
		return os.Remove(path)
	}
	if err := file.Truncate(e.Length); err != nil {
		return err
	}
	return file.Sync()
}

// rotatedTo returns the name that the file of an append now has in its folder, if that is another.
func (e journalEntry) rotatedTo() string {
	if e.New || hasInode(string(e.Path), e.Inode) {
		return ""
	}
	folder := filepath.Dir(string(e.Path))
	entries, _ := os.ReadDir(folder) // a file that cannot be found keeps its rows
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && info.Mode().IsRegular() && inodeOf(info) == e.Inode {
			return filepath.Join(folder, entry.Name())
		}
	}
	return ""
}
