package state

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"time"
)

// Record is all that some chunks changed. After a crash a record is there whole or not at all.
type Record struct {
	// Saved has the components' values that changed.
	Saved  map[string][]byte `json:"saved,omitempty"`
	Events []Event           `json:"events,omitempty"`
	// Emitted counts the rows that each step gave for its events.
	Emitted map[string]int64 `json:"emitted,omitempty"`
	// Rejects has the lines that go to the rejects file once the record is on disk.
	Rejects []byte `json:"rejects,omitempty"`
	// Replayed has the entries of [Checkpoint].Replayed that changed.
	Replayed map[string]int64 `json:"replayed,omitempty"`
}

// Event is one input of a step: a batch or a tick.
type Event struct {
	Step   string          `json:"step"`
	Source string          `json:"source,omitempty"`
	Link   string          `json:"link,omitempty"`
	Tick   json.RawMessage `json:"tick,omitempty"`
	Moment Moment          `json:"moment,omitzero"`
	// Partitions says from which of its source's partitions each row is.
	Partitions json.RawMessage `json:"partitions,omitempty"`
	// Rejected lists the rows for which the step's expressions failed. Format 1 lacks it.
	Rejected []int `json:"rejected,omitempty"`
	// Rows is an Arrow IPC stream. On disk it follows the record's JSON, which has its Size.
	Rows []byte `json:"-"`
	Size int    `json:"size,omitempty"`
}

// Moment is what the step's expressions took from the machine for a batch. Format 1 lacks it.
type Moment struct {
	Arrived time.Time `json:"arrived"`
	Now     time.Time `json:"now"`
	RunTime time.Time `json:"run_time"`
	Seed    uint64    `json:"seed"`
}

// A record on disk starts with its length, its checksum, and a checksum of those two.
const headerSize = 16

// Journal is a file of records that only grows.
type Journal struct {
	// Name is how a checkpoint refers to the journal.
	Name   string
	file   part
	buffer []byte
}

// CreateJournal starts an empty journal. It counts once a checkpoint names it.
func (f Folder) CreateJournal() (*Journal, error) {
	file, err := f.createPart("journal")
	if err != nil {
		return nil, err
	}
	return &Journal{Name: filepath.Base(file.Name()), file: file}, nil
}

// Append writes a record, waits until it is on disk, and returns its size.
func (j *Journal) Append(record Record) (int, error) {
	for i := range record.Events {
		record.Events[i].Size = len(record.Events[i].Rows)
	}
	description, err := json.Marshal(record)
	if err != nil {
		return 0, err
	}
	b := append(j.buffer[:0], make([]byte, headerSize)...)
	b = append(append(b, description...), '\n')
	for _, event := range record.Events {
		b = append(b, event.Rows...)
	}
	binary.LittleEndian.PutUint64(b, uint64(len(b)-headerSize))
	binary.LittleEndian.PutUint32(b[8:], crc32.ChecksumIEEE(b[headerSize:]))
	binary.LittleEndian.PutUint32(b[12:], crc32.ChecksumIEEE(b[:12]))
	j.buffer = b
	_, err = j.file.Write(b)
	if err == nil {
		err = j.file.Sync()
	}
	if err != nil {
		return 0, fmt.Errorf("writing the journal: %w", err)
	}
	return len(b), nil
}

// Close closes the file.
func (j *Journal) Close() error { return j.file.Close() }

// ReadJournal hands each record to apply, less what belongs to the components that have been reset.
// A last record that a crash cut short is passed over: nothing in it had been acknowledged.
func (f Folder) ReadJournal(name string, reset []string, apply func(Record) error) error {
	path := f.partPath(name)
	file, err := os.Open(path)
	if err != nil {
		return damaged(path, err, ResetAdvice)
	}
	defer file.Close()
	for {
		record, err := readRecord(file)
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return nil
		} else if err != nil {
			return damaged(path, err, ResetAdvice)
		}
		record.forget(reset)
		if err := apply(record); err != nil {
			return err
		}
	}
}

func readRecord(r io.Reader) (Record, error) {
	var record Record
	var header [headerSize]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return record, err
	}
	if crc32.ChecksumIEEE(header[:12]) != binary.LittleEndian.Uint32(header[12:]) {
		// After a power cut, a file can end in zeros that were never written.
		if rest, err := io.ReadAll(io.MultiReader(bytes.NewReader(header[:]), r)); err == nil && len(bytes.Trim(rest, "\x00")) == 0 {
			return record, io.EOF
		}
		return record, errChecksum
	}
	var body bytes.Buffer
	if _, err := io.CopyN(&body, r, int64(binary.LittleEndian.Uint64(header[:]))); err != nil {
		return record, err
	}
	if crc32.ChecksumIEEE(body.Bytes()) != binary.LittleEndian.Uint32(header[8:]) {
		return record, errChecksum
	}
	description, rows, _ := bytes.Cut(body.Bytes(), []byte("\n"))
	if err := json.Unmarshal(description, &record); err != nil {
		return record, err
	}
	for i, event := range record.Events {
		if event.Size < 0 || event.Size > len(rows) {
			return record, errors.New("a batch is cut short")
		}
		record.Events[i].Rows, rows = rows[:event.Size], rows[event.Size:]
	}
	return record, nil
}
