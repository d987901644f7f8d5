package file

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jobrun/jobrun/internal/store"
)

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
	latest, buried := map[storedPath]int64{}, map[storedPath][]byteRange{}
	for _, e := range slices.Backward(appends) {
		// An append that was announced again was not made as first announced.
		if e.Step <= step || latest[e.Path] == e.Step {
			continue
		}
		latest[e.Path] = e.Step
		rows, err := e.undo(string(e.Path), which)
		if rotated := e.rotatedTo(); err == nil && rotated != "" {
			_, err = e.undo(rotated, which) // a file that was moved aside may keep its rows
		}
		if err != nil {
			return err
		}
		buried[e.Path] = append(rows, buried[e.Path]...)
	}
	var refusals []error
	for _, path := range slices.Sorted(maps.Keys(buried)) {
		if len(buried[path]) > 0 {
			refusals = append(refusals, errBuried(string(path), buried[path]...))
		}
	}
	return errors.Join(refusals...)
}

// undo cuts an append off the end of a file. If others have written behind its rows, it returns where those lie.
func (e journalEntry) undo(path string, which takeBack) (buried []byteRange, err error) {
	file, err := store.OpenLocked(path, 0)
	if err != nil {
		return nil, store.UnlessMissing(err)
	}
	defer file.Close()
	end, whole, err := e.provenEnd(file)
	switch start := e.Length + int64(e.Lead); {
	case err != nil || whole && which == ifTorn:
		return nil, err
	case end != file.Size && end <= start:
		return nil, nil // none of its rows are in this file
	case end != file.Size:
		return []byteRange{{start, end}}, nil
	case e.New:
		return nil, os.Remove(path)
	}
	return nil, store.CutBack(path, e.Length)
}

type byteRange struct{ from, to int64 }

// errBuried refuses a file from whose middle rows must go. jobrun does not do that itself, since a program that takes
// no locks may be writing to the file. The command keeps a copy, and does nothing if it is run again.
func errBuried(path string, rows ...byteRange) error {
	quote := func(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
	folder, name := filepath.Split(path)
	file, backup := quote("./"+name), quote("./."+name+".before")
	keep, at := "", int64(0)
	for _, r := range rows {
		if r.from > at {
			keep += fmt.Sprintf("tail -c +%d %s | head -c %d; ", at+1, backup, r.from-at)
		}
		at = r.to
	}
	return fmt.Errorf("%s has rows in its bytes %d to %d that a crash left unconfirmed, and others have been written behind them. "+
		"The unconfirmed rows will be written again, so stop whatever writes to the file, and remove them with: "+
		"(cd %s && set -C && cat %s > %s && { %stail -c +%d %s; } >| %s)",
		path, rows[0].from, at, quote(folder), file, backup, keep, at+1, backup, file)
}

// rotatedTo returns the name that the file of an append now has in its folder, if that is another.
func (e journalEntry) rotatedTo() string {
	if e.New || store.HasInode(string(e.Path), e.Inode) {
		return ""
	}
	folder := filepath.Dir(string(e.Path))
	entries, _ := os.ReadDir(folder) // a file that cannot be found keeps its rows
	for _, entry := range entries {
		if path := filepath.Join(folder, entry.Name()); entry.Type().IsRegular() && store.HasInode(path, e.Inode) {
			return path
		}
	}
	return ""
}
