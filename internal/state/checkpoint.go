package state

import (
	"bufio"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/renameio/v2"
)

// Format is the version of the files that this release writes.
const Format = 2

// Checkpoint is the state of all components as of one moment. Its journals hold what came after.
type Checkpoint struct {
	Written time.Time `json:"written"`
	// Finished says that the run ended with nothing left to do.
	Finished bool   `json:"finished"`
	Epoch    string `json:"epoch,omitempty"`
	// Repeating is the epoch of a failed run whose messages may not all have come again.
	Repeating  string               `json:"repeating,omitempty"`
	Components map[string]Component `json:"components"`
	Journals   []string             `json:"journals,omitempty"`
	// Reset names the components whose part in those journals no longer counts.
	Reset []string `json:"reset,omitempty"`
	Owner Owner    `json:"owner,omitzero"`
	// FirstNames outlasts the setting `was`, and the reset of a component.
	FirstNames FirstNames `json:"first_names,omitempty"`
	// Completed is set with the commit of a subjob, so that a job that is killed just then knows that it is done.
	Completed Completed `json:"completed,omitzero"`
	Pending   *Pending  `json:"pending,omitempty"`
	// ReplayEpoch is the epoch of replays. It stays until one succeeds, whatever other runs come between.
	ReplayEpoch string `json:"replay_epoch,omitempty"`
	// Replayed has the length of each list of replayed rejects, by the ID of its folder, if any, a slash, and the input.
	Replayed map[string]int64 `json:"replayed,omitempty"`
	// Holder is the ID of the folder whose run wrote a partition's checkpoint. Unclaimed has, for
	// each other folder whose run was cut short, what its sinks had saved.
	Holder    string            `json:"holder,omitempty"`
	Unclaimed map[string]Values `json:"put_by,omitempty"`
}

// Pending is a checkpoint that holds if a component's transaction, which a ticket names, turns out to have committed.
type Pending struct {
	Component string      `json:"component"`
	Type      string      `json:"type"`
	Ticket    []byte      `json:"ticket"`
	Then      *Checkpoint `json:"then"`
}

// Owner says which job file stored a checkpoint, and in which state folder. Both paths are absolute.
type Owner struct {
	JobFile string `json:"job_file"`
	Folder  string `json:"folder"`
}

// Values has what components have saved, by their names.
type Values map[string][]byte

// Component is what one component has stored.
type Component struct {
	Type        string    `json:"type"`
	Fingerprint string    `json:"fingerprint,omitempty"`
	Saved       []byte    `json:"saved,omitempty"`
	Snapshot    *Snapshot `json:"snapshot,omitempty"`
	// HasFiles says that the component's own folder was not empty.
	HasFiles bool `json:"has_files,omitempty"`
}

// Snapshot names the file with a step's state.
type Snapshot struct {
	File  string `json:"file"`
	Bytes int64  `json:"bytes"`
	CRC   uint32 `json:"crc"`
	// Emitted counts the rows that the step had emitted, which their message ids go on from.
	Emitted int64 `json:"emitted"`
}

type checkpointFile struct {
	Format int             `json:"format"`
	CRC    uint32          `json:"crc"`
	State  json.RawMessage `json:"state"`
}

// ResetAdvice ends each message about state that cannot be used.
const ResetAdvice = "to start afresh, and perhaps repeat or lose rows, run `jobrun state JOB --reset`"

// ResetComponentAdvice takes the place of ResetAdvice where only one component's state is at fault.
func ResetComponentAdvice(component string) string {
	return fmt.Sprintf("to forget only that component's state, and perhaps repeat or lose rows, run `jobrun state JOB --reset %s`", component)
}

// ErrDamaged is part of each error about a file that is missing or does not hold what was written.
var ErrDamaged = errors.New("damaged")

func damaged(path string, cause error, advice string) error {
	return fmt.Errorf("the state file %s is %w (%w); restore the state folder from a backup or, %s", path, ErrDamaged, cause, advice)
}

var errChecksum = errors.New("its checksum is wrong")

// ReadCheckpoint returns the last checkpoint, or an empty one if there never was any.
func (f Folder) ReadCheckpoint() (*Checkpoint, error) {
	path := f.path(".checkpoint")
	checkpoint := &Checkpoint{Finished: true, Components: map[string]Component{}}
	text, err := os.ReadFile(path)
	switch {
	case errors.Is(err, fs.ErrNotExist) && f.expectsCheckpoint():
		return nil, damaged(path, errMissing, ResetAdvice)
	case errors.Is(err, fs.ErrNotExist):
		return checkpoint, nil
	case err != nil:
		return nil, err
	}
	var file checkpointFile
	switch err := json.Unmarshal(text, &file); {
	case err != nil:
		return nil, damaged(path, err, ResetAdvice)
	case file.Format > Format:
		return nil, fmt.Errorf("%s has format %d, from a newer release; this one reads up to %d, so upgrade jobrun", path, file.Format, Format)
	case file.Format < 1 || file.CRC != crc32.ChecksumIEEE(file.State):
		return nil, damaged(path, errChecksum, ResetAdvice)
	}
	if err := json.Unmarshal(file.State, checkpoint); err != nil {
		return nil, damaged(path, err, ResetAdvice)
	}
	return checkpoint, nil
}

// WriteCheckpoint replaces the checkpoint in one step.
func (f Folder) WriteCheckpoint(checkpoint *Checkpoint) error {
	checkpoint.Written = time.Now().UTC()
	if f.remote == nil {
		f.noteFolders(checkpoint)
	}
	content, err := json.Marshal(checkpoint)
	if err != nil {
		return err
	}
	text := fmt.Appendf(nil, `{"format":%d,"crc":%d,"state":%s}`+"\n", Format, crc32.ChecksumIEEE(content), content)
	if f.remote != nil {
		return f.remote.writeCheckpoint(text)
	}
	if err := renameio.WriteFile(f.path(".checkpoint"), text, 0o600, renameio.WithTempDir(f.Dir)); err != nil {
		return fmt.Errorf("writing the checkpoint: %w", err)
	}
	if err := syncDir(f.Dir); err != nil {
		return err
	}
	return f.markStored(checkpoint)
}

func (f Folder) partPath(name string) string {
	return filepath.Join(f.path(".parts"), filepath.Base(name))
}

// createPart makes a journal or snapshot file under a new name.
func (f Folder) createPart(kind string) (part, error) {
	name := kind + "-" + rand.Text()
	if f.remote != nil {
		return f.remote.create(name)
	}
	dir, err := makeDir(f.path(".parts"))
	if err != nil {
		return nil, err
	}
	file, err := os.OpenFile(f.partPath(name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syncDir(dir); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// RemoveParts deletes journals and snapshots that a newer checkpoint has replaced.
// One that stays behind costs only space, and the next Sweep tries again.
func (f Folder) RemoveParts(names ...string) {
	if f.remote != nil {
		f.remote.forget(func(name string) bool { return slices.Contains(names, name) })
		return
	}
	for _, name := range names {
		_ = os.Remove(f.partPath(name))
	}
}

// Sweep deletes every journal and snapshot that the checkpoint does not name, and
// any checkpoint that a crash left half written. None may be being written.
func (f Folder) Sweep(checkpoint *Checkpoint) {
	unfinished, _ := fs.Glob(os.DirFS(f.Dir), "."+f.job+".checkpoint[0-9]*") // the job's name is escaped
	for _, name := range unfinished {
		_ = os.Remove(filepath.Join(f.Dir, name))
	}
	named := slices.Clone(checkpoint.Journals)
	stored := slices.Collect(maps.Values(checkpoint.Components))
	if checkpoint.Pending != nil {
		stored = slices.AppendSeq(stored, maps.Values(checkpoint.Pending.Then.Components))
	}
	for _, component := range stored {
		if component.Snapshot != nil {
			named = append(named, component.Snapshot.File)
		}
	}
	if f.remote != nil {
		f.remote.forget(func(name string) bool { return !slices.Contains(named, name) })
	}
	entries, _ := os.ReadDir(f.path(".parts")) // absent for most jobs
	for _, entry := range entries {
		if !slices.Contains(named, entry.Name()) {
			_ = os.Remove(f.partPath(entry.Name()))
		}
	}
}

// WriteSnapshot stores what write produces. It counts once a checkpoint names it.
func (f Folder) WriteSnapshot(write func(io.Writer) error) (*Snapshot, error) {
	file, err := f.createPart("snapshot")
	if err != nil {
		return nil, err
	}
	defer file.Close()
	sum, size := crc32.NewIEEE(), new(byteCount)
	buffered := bufio.NewWriterSize(io.MultiWriter(file, sum, size), 256<<10)
	if err := errors.Join(write(buffered), buffered.Flush(), file.Sync()); err != nil {
		return nil, fmt.Errorf("writing a snapshot: %w", err)
	}
	return &Snapshot{File: filepath.Base(file.Name()), Bytes: int64(*size), CRC: sum.Sum32()}, nil
}

type byteCount int64

func (c *byteCount) Write(data []byte) (int, error) {
	*c += byteCount(len(data))
	return len(data), nil
}

// ReadSnapshot checks a step's snapshot and then hands it to read.
func (f Folder) ReadSnapshot(step string, snapshot *Snapshot, read func(io.Reader) error) error {
	path := f.partPath(snapshot.File)
	file, err := os.Open(path)
	if err != nil {
		return damaged(path, err, ResetComponentAdvice(step))
	}
	defer file.Close()
	sum := crc32.NewIEEE()
	if size, err := io.Copy(sum, file); err != nil {
		return err
	} else if size != snapshot.Bytes || sum.Sum32() != snapshot.CRC {
		return damaged(path, errChecksum, ResetComponentAdvice(step))
	}
	if err := read(bufio.NewReaderSize(io.NewSectionReader(file, 0, snapshot.Bytes), 256<<10)); err != nil {
		return fmt.Errorf("restoring %s: %w", path, err)
	}
	return nil
}
