package sqldb

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/google/renameio/v2"
	"github.com/zeebo/xxh3"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/state"
)

// Behind a stream, a batch commits before the journal has the input's new position, so after a crash its rows come again.
// An insert therefore keeps a ledger in the state folder. Before each commit it gets an entry with the ids of the batch's
// rows and a ticket for the transaction. The journal has the number of the last entry that it covers. The next run
// passes over the rows of the later entries. Of those, only the last can have failed to commit, and the database is asked about it.

// rowID is a hash of where a row came from. It is zero if the source cannot tell.
type rowID [16]byte

func rowIDs(batch components.Batch, rows []int32, first state.FirstNames) []rowID {
	ids := make([]rowID, len(rows))
	if batch.Origin == nil {
		return ids
	}
	names, seed := components.RowIDs{Batch: batch}, xxh3.HashString(first.Of(batch.Source))
	var name []byte
	for i, row := range rows {
		name = names.Append(name[:0], int(row))
		if len(name) > 0 {
			ids[i] = xxh3.Hash128Seed(name, seed).Bytes()
		}
	}
	return ids
}

// idList has ids one after another.
type idList []byte

// idCounts is a multiset, since a row that takes two ways to an output has one id.
type idCounts map[rowID]int

func (c idCounts) add(ids idList, change int) {
	for id := range slices.Chunk(ids, len(rowID{})) {
		c.change(rowID(id), change)
	}
}

func (c idCounts) change(id rowID, change int) {
	c[id] += change
	if c[id] <= 0 {
		delete(c, id)
	}
}

func (c idCounts) list() (ids idList) {
	for id, count := range c {
		ids = append(ids, bytes.Repeat(id[:], count)...)
	}
	return ids
}

// entry is a line of the ledger. The first has no number, and holds the ledger's id and what earlier runs have left.
type entry struct {
	Number int64  `json:"number,omitempty"`
	Ledger string `json:"ledger,omitempty"`
	Ticket []byte `json:"ticket,omitempty"`
	// Written has the rows of the transaction, and Skipped those that an earlier run had written.
	Written idList `json:"written,omitempty"`
	Skipped idList `json:"skipped,omitempty"`
	// InDoubt has the rows of earlier runs of which nobody can tell whether they were committed.
	InDoubt idList `json:"in_doubt,omitempty"`
}

const (
	// ledgerSlack is how many bytes are appended before the entries that the journal covers are dropped.
	ledgerSlack = 4 << 20
	// maxLeftOver bounds the ids of rows that never came again, as when another copy of the job got them.
	maxLeftOver = 1 << 22
)

// ledger belongs to the output's turn, but for covered.
type ledger struct {
	id, path string
	file     *os.File
	// room is how much more may be appended to the file.
	room int

	// ahead has the rows that earlier runs wrote, as of the start of entries. expected has those that have not yet come again.
	ahead, expected, inDoubt idCounts
	entries                  []entry
	// committed is the number of the last entry whose transaction has, and covered that of the last which the journal has.
	committed int64
	covered   atomic.Int64
}

// readLedger calls resolve for the one transaction whose outcome is open.
func readLedger(run *components.Run, name string, resolve func(ticket []byte) (bool, error)) (*ledger, error) {
	dir, err := run.Dir()
	if err != nil {
		return nil, err
	}
	l := &ledger{id: rand.Text(), path: filepath.Join(dir, "inserted"), ahead: idCounts{}, inDoubt: idCounts{}}
	text, err := os.ReadFile(l.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	err = l.parse(text, run.Saved)
	if err != nil {
		return nil, fmt.Errorf("the state file %s is damaged (%w); %s", l.path, err, state.ResetComponentAdvice(name))
	}
	l.dropCovered()
	if len(l.ahead)+len(l.inDoubt) > maxLeftOver {
		l.ahead, l.inDoubt = idCounts{}, idCounts{}
	}
	for i, e := range l.entries {
		var committed bool
		switch {
		case i < len(l.entries)-1 || e.Written == nil && e.Ticket == nil:
			committed = true
		case e.Ticket == nil:
			err = ErrCannotTell
		default:
			committed, err = resolve(e.Ticket)
		}
		switch {
		case errors.Is(err, ErrCannotTell):
			l.inDoubt.add(e.Written, 1)
		case err != nil:
			return nil, err
		case committed:
			l.ahead.add(e.Written, 1)
		}
	}
	l.entries, l.expected = nil, maps.Clone(l.ahead)
	return l, nil
}

func (l *ledger) parse(text, saved []byte) error {
	if saved != nil {
		if err := json.Unmarshal(saved, &l.committed); err != nil {
			return err
		}
	}
	l.covered.Store(l.committed)
	for line := range bytes.Lines(text) {
		text = text[len(line):]
		var e entry
		err := json.Unmarshal(line, &e)
		if err == nil && (len(e.Written)|len(e.Skipped)|len(e.InDoubt))%len(rowID{}) != 0 {
			err = errors.New("an id is cut short")
		}
		switch {
		case err != nil && len(text) == 0: // the crash cut it short, so its commit was never sent
			return nil
		case err != nil:
			return err
		case e.Number == 0:
			l.id = e.Ledger
			l.ahead.add(e.Written, 1)
			l.inDoubt.add(e.InDoubt, 1)
		default:
			l.append(e)
		}
	}
	return nil
}

// append lets an entry take the place of an attempt at the same batch that failed.
func (l *ledger) append(e entry) {
	if last := len(l.entries) - 1; last >= 0 && l.entries[last].Number == e.Number {
		l.entries = l.entries[:last]
	}
	l.entries = append(l.entries, e)
}

func (l *ledger) dropCovered() {
	covered := l.covered.Load()
	for len(l.entries) > 0 && l.entries[0].Number <= covered {
		l.ahead.add(l.entries[0].Skipped, -1)
		l.entries[0], l.entries = entry{}, l.entries[1:]
	}
}

// skip reports whether an earlier run has written a row.
func (l *ledger) skip(id rowID) bool {
	if l.expected[id] == 0 {
		return false
	}
	l.expected.change(id, -1)
	return true
}

// write puts the entry of the next commit on disk.
func (l *ledger) write(e entry) error {
	e.Number = l.committed + 1
	l.dropCovered()
	l.append(e)
	if l.room < 0 {
		return l.rewrite()
	}
	line := e.line()
	l.room -= len(line)
	if _, err := l.file.Write(line); err != nil {
		return err
	}
	return l.file.Sync()
}

func (e entry) line() []byte {
	line, _ := json.Marshal(e) // it holds nothing that JSON cannot
	return append(line, '\n')
}

// rewrite replaces the file by one with just what is still needed.
func (l *ledger) rewrite() error {
	text := entry{Ledger: l.id, Written: l.ahead.list(), InDoubt: l.inDoubt.list()}.line()
	for _, e := range l.entries {
		text = append(text, e.line()...)
	}
	if err := l.close(); err != nil {
		return err
	}
	if err := renameio.WriteFile(l.path, text, 0o600, renameio.WithTempDir(filepath.Dir(l.path))); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(l.path))
	if err != nil {
		return err
	}
	if err := errors.Join(dir.Sync(), dir.Close()); err != nil {
		return err
	}
	l.room = ledgerSlack + len(text)
	l.file, err = os.OpenFile(l.path, os.O_WRONLY|os.O_APPEND, 0)
	return err
}

func (l *ledger) close() error {
	if l == nil || l.file == nil {
		return nil
	}
	file := l.file
	l.file = nil
	return file.Close()
}
