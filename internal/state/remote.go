package state

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/google/renameio/v2"
)

// Log holds a partition's checkpoints, snapshots and journals on a broker, where any copy of the job finds them.
// Each entry is a name, a line feed, and the next bytes of the file with that name.
type Log interface {
	Append(entry []byte) (sequence uint64, err error)
	Read(visit func(sequence uint64, entry []byte) error) error
	// Trim may drop the entries before a sequence.
	Trim(before uint64)
	EntryLimit() int
}

// commitName is that of an entry whose bytes name the file that is now the checkpoint.
const commitName = "commit"

// part is a snapshot or journal that is being written.
type part interface {
	io.WriteCloser
	Name() string
	Sync() error
}

// remote is a Log in use.
type remote struct {
	log Log

	mu sync.Mutex
	// starts has the first sequence of each file that is still needed.
	starts     map[string]uint64
	checkpoint string
	// failure is final, since the entry that failed may or may not have been stored.
	failure error
}

// ID returns a token that tells this folder from those of other copies of the job, and the
// place on the broker that its first call named for the job's state. The caller holds the lock.
func (f Folder) ID(place string) (id, firstPlace string, err error) {
	text, err := os.ReadFile(f.path(".id"))
	if errors.Is(err, fs.ErrNotExist) {
		text = []byte(rand.Text() + " " + place)
		err = errors.Join(renameio.WriteFile(f.path(".id"), text, 0o600, renameio.WithTempDir(f.Dir)), syncDir(f.Dir))
	}
	id, firstPlace, _ = strings.Cut(string(text), " ")
	return id, firstPlace, err
}

// HasID reports whether ID has been called since the last reset, which means that the job's state is on a broker.
func (f Folder) HasID() bool {
	_, err := os.Stat(f.path(".id"))
	return err == nil
}

// Partition returns the folder of one partition, which shares only the rejects and servers with f. It needs Fetch.
func (f Folder) Partition(number int) Folder {
	return Folder{Dir: f.Dir, job: filepath.Join(f.job+".partitions", strconv.Itoa(number)), remote: &remote{starts: map[string]uint64{}}}
}

// Fetch copies a log's files into a partition's folder, to be read as usual. From then on, it writes to the log alone.
func (f Folder) Fetch(log Log) error {
	r := f.remote
	r.log = log
	if err := errors.Join(os.RemoveAll(f.path(".parts")), os.RemoveAll(f.path(".checkpoint"))); err != nil {
		return err
	}
	if _, err := makeDir(f.path(".parts")); err != nil {
		return err
	}
	err := log.Read(func(sequence uint64, entry []byte) error {
		before, data, _ := bytes.Cut(entry, []byte("\n"))
		name := string(before)
		if name == commitName {
			r.checkpoint = string(data)
			return nil
		}
		if r.starts[name] == 0 {
			r.starts[name] = sequence
		}
		file, err := os.OpenFile(f.partPath(name), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
		if err != nil {
			return err
		}
		_, err = file.Write(data)
		return errors.Join(err, file.Close())
	})
	if err == nil && r.checkpoint != "" {
		err = os.Rename(f.partPath(r.checkpoint), f.path(".checkpoint"))
		if err != nil {
			err = damaged(r.checkpoint, err, ResetAdvice)
		}
	}
	return err
}

func (r *remote) append(name string, entry []byte) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.failure != nil {
		return r.failure
	}
	var sequence uint64
	sequence, r.failure = r.log.Append(entry)
	if r.failure == nil && name != commitName && r.starts[name] == 0 {
		r.starts[name] = sequence
	}
	return r.failure
}

// create stores an empty entry at once, so that even a journal without records exists.
func (r *remote) create(name string) (part, error) {
	p := &remotePart{remote: r, name: name, entry: []byte(name + "\n")}
	return p, r.append(name, p.entry)
}

func (r *remote) writeCheckpoint(text []byte) error {
	name := "checkpoint-" + rand.Text()
	p := &remotePart{remote: r, name: name, entry: []byte(name + "\n")}
	_, err := p.Write(text)
	if err == nil {
		err = p.Sync()
	}
	if err == nil {
		err = r.append(commitName, []byte(commitName+"\n"+name))
	}
	if err != nil {
		return fmt.Errorf("writing the checkpoint: %w", err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.starts, r.checkpoint)
	r.checkpoint = name
	return nil
}

// forget drops files, and with them the start of the log that no other needs.
func (r *remote) forget(obsolete func(name string) bool) {
	r.mu.Lock()
	maps.DeleteFunc(r.starts, func(name string, _ uint64) bool { return name != r.checkpoint && obsolete(name) })
	starts := slices.Collect(maps.Values(r.starts))
	r.mu.Unlock()
	if len(starts) > 0 {
		r.log.Trim(slices.Min(starts))
	}
}

// remotePart cuts a file into entries.
type remotePart struct {
	remote *remote
	name   string
	entry  []byte
}

func (p *remotePart) Write(data []byte) (int, error) {
	limit := p.remote.log.EntryLimit()
	for rest := data; len(rest) > 0; {
		fits := min(len(rest), limit-len(p.entry))
		p.entry, rest = append(p.entry, rest[:fits]...), rest[fits:]
		if len(p.entry) == limit {
			if err := p.Sync(); err != nil {
				return 0, err
			}
		}
	}
	return len(data), nil
}

func (p *remotePart) Sync() error {
	entry := p.entry
	p.entry = entry[:len(p.name)+1]
	if len(entry) == len(p.entry) {
		return nil
	}
	return p.remote.append(p.name, entry)
}

func (p *remotePart) Name() string { return p.name }

func (p *remotePart) Close() error { return nil }
