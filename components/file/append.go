package file

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"strings"

	"github.com/jobrun/jobrun/internal/store"
)

// pendingAppend adds a staged file to the end of its target, wherever that is by then.
type pendingAppend struct {
	// Skip is the length of the staged file's header.
	Skip int64 `json:"skip"`
	// Dialect is empty in state format 1. That has the target's length in Base, and the end of its last line in Mend.
	Dialect dialect `json:"dialect,omitzero"`
	Base    int64   `json:"base,omitempty"`
	Mend    []byte  `json:"mend,omitempty"`
}

// attempt is stored beside the staged file before its first byte is appended.
type attempt struct {
	At int64 `json:"at"`
	seam
}

const attemptSuffix = ".attempt"

// pageSize is the smallest step in which a write that is cut off by a kill or a power cut reaches a file.
const pageSize = 4096

var errOtherBytes = errors.New("the file has other bytes")

// do appends the rows, or what is left of them after a crash, and removes the staged file.
func (a *pendingAppend) do(from, to string) error {
	last, err := a.lastAttempt(from)
	if err != nil {
		return err
	}
	if store.RenameIfFree(from, to) {
		return nil
	}
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := store.CreateLocked(to)
	if err != nil {
		return err
	}
	defer target.Close()
	err = errOtherBytes
	if last != nil && last.At <= target.Size {
		err = a.write(source, target, *last)
	}
	if errors.Is(err, errOtherBytes) {
		err = a.begin(source, target)
	}
	if err != nil {
		return err
	}
	if err := target.SyncUnlocked(); err != nil {
		return err
	}
	return os.Remove(from)
}

// lastAttempt returns nil if there was none.
func (a *pendingAppend) lastAttempt(from string) (*attempt, error) {
	data, err := os.ReadFile(from + attemptSuffix)
	switch {
	case err == nil:
		last := new(attempt)
		return last, json.Unmarshal(data, last)
	case a.Dialect.Format == "":
		return &attempt{a.Base, seam{Lead: a.Mend}}, store.UnlessMissing(err)
	}
	return nil, store.UnlessMissing(err)
}

func (a *pendingAppend) begin(source *os.File, target *store.LockedFile) (err error) {
	next := attempt{target.Size, seam{Lead: a.Mend}}
	if a.Dialect.Format != "" {
		next.seam, err = a.Dialect.seamOf(target.File, target.Size)
		if err != nil {
			return err
		}
	}
	if err := replaceState(source.Name()+attemptSuffix, appendRecords(nil, next)); err != nil {
		return err
	}
	return a.write(source, target, next)
}

// write passes over the bytes of the attempt that the target already has, and appends the others.
// It returns errOtherBytes if the attempt had left nothing there.
func (a *pendingAppend) write(source *os.File, target *store.LockedFile, begun attempt) error {
	size, err := store.SizeOf(source.Name())
	if err != nil || size == a.Skip && target.Size > 0 {
		return err
	}
	w := &resumingWriter{target: target, at: begun.At}
	err = writeAll(w, begun.Lead)
	if err == nil && size > a.Skip {
		err = a.Dialect.copyRows(w, io.NewSectionReader(source, a.Skip, size-a.Skip), begun.LineEnd)
	}
	first := begun.At + int64(len(begun.Lead))
	switch {
	case errors.Is(err, errOtherBytes) && w.at/pageSize > first/pageSize:
		return errBuried(target.Name(), byteRange{first, w.ownEnd(a.Dialect)})
	case err != nil:
		target.TakeBack()
	}
	return err
}

// resumingWriter compares what it is given with the file until that ends, and appends from there on.
type resumingWriter struct {
	target *store.LockedFile
	at     int64
	// lineStart follows the last line feed that has matched, and other is the first byte that has not.
	lineStart int64
	other     byte
}

// ownEnd returns where the bytes of a torn append end. A job that goes on behind them first ends their
// last line. If that happens to match, so may the start of its row, which must not be taken for ours.
func (w *resumingWriter) ownEnd(d dialect) int64 {
	plainLines := d.Lines && d.Compression == "" && !strings.HasPrefix(strings.ToLower(d.Encoding), "utf-16")
	if plainLines && w.other != '\n' && w.other != '\r' && w.lineStart > 0 {
		return w.lineStart
	}
	return w.at
}

func (w *resumingWriter) Write(p []byte) (int, error) {
	there := make([]byte, min(int64(len(p)), max(0, w.target.Size-w.at)))
	if _, err := w.target.ReadAt(there, w.at); err != nil {
		return 0, err
	}
	for i, c := range there {
		if c != p[i] {
			w.other = c
			return i, errOtherBytes
		}
		w.at++
		if c == '\n' {
			w.lineStart = w.at
		}
	}
	n, err := w.target.Write(p[len(there):])
	w.at += int64(n)
	return len(there) + n, err
}
