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
