package keyed

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"slices"

	"github.com/jobrun/jobrun/internal/spill"
)

// snapshotVersion changes with the encoding, which docs/state.md describes. A snapshot lists what a step
// remembers, and says nothing of the tables that hold it, so those can change without a new version.
const snapshotVersion = 2

// ErrForeign is an error of [Load], as is [spill.ErrDamaged].
var ErrForeign = errors.New("the stored state was written by a newer release")

// State is what a snapshot can hold.
type State interface {
	save(e *encoder)
	// load needs a value that is as new.
	load(d *decoder)
	// upgrade rewrites a snapshot of version 1. It uses the step's settings, and none of its state.
	upgrade(old version1, stored *Meaning, e *encoder)
}

// Save writes state, after what it means.
func Save(w io.Writer, meaning *Meaning, state State) error {
	description, err := json.Marshal(meaning)
	if err != nil {
		return err
	}
	e := &encoder{frames: spill.NewWriter(w)}
	e.frames.Piece(binary.LittleEndian.AppendUint32(nil, snapshotVersion))
	e.frames.Frame(description)
	state.save(e)
	return e.finish()
}

// Snapshot is what [Save] of this or an earlier release wrote, read as far as its meaning.
type Snapshot struct {
	*Migration
	frames  *spill.Reader
	version int32
}

// OpenSnapshot compares a snapshot with a step's present meaning.
func OpenSnapshot(r io.Reader, present *Meaning) (*Snapshot, error) {
	s := &Snapshot{frames: spill.NewReader(r)}
	s.version = version1{s.frames}.int32()
	if s.version > snapshotVersion {
		return nil, ErrForeign
	}
	description, stored := s.frames.Frame(), new(Meaning)
	err := s.frames.Err
	switch {
	case err != nil:
	case s.version == 1:
		stored, err = meaning1(string(description), present)
	default:
		err = json.Unmarshal(description, stored)
	}
	if err == nil {
		s.Migration, err = Migrate(stored, present)
	}
	return s, err
}

// MarkAdded notes in the present meaning which calls are younger than some groups, and returns
// those that the snapshot does not have at all. It comes before the state is made.
func (s *Snapshot) MarkAdded() (fresh []bool) {
	fresh = make([]bool, len(s.present.Totals))
	for i := range fresh {
		stored := slices.Index(s.totals, i)
		fresh[i] = stored < 0
		s.present.Totals[i].Call.Added = fresh[i] || s.stored.Totals[stored].Call.Added
	}
	return fresh
}

// Load reads the rest into a state that is as new. After an error that is of no use.
func (s *Snapshot) Load(state State) error {
	frames := s.frames
	if s.version == 1 {
		var upgraded bytes.Buffer
		e := &encoder{frames: spill.NewWriter(&upgraded)}
		state.upgrade(version1{frames}, s.stored, e)
		if err := cmp.Or(frames.Err, e.finish()); err != nil {
			return err
		}
		frames = spill.NewReader(&upgraded)
	}
	d := &decoder{frames: frames, data: frames.Frame(), migration: s.Migration}
	state.load(d)
	if len(d.data) > 0 {
		d.fail()
	}
	return cmp.Or(frames.Err, d.err)
}

// encoder writes the values of a snapshot. A frame ends only before an entry of a list.
type encoder struct {
	data   []byte
	frames *spill.Writer
	err    error
}

// entry starts an entry of a list, and endList follows the last.
func (e *encoder) entry() {
	if len(e.data) >= chunkBytes && e.frames != nil {
		e.endFrame()
	}
	e.flag(true)
}

func (e *encoder) endList() { e.flag(false) }

func (e *encoder) endFrame() {
	e.frames.Frame(e.data)
	e.data = e.data[:0]
}

func (e *encoder) finish() error {
	e.endFrame()
	return cmp.Or(e.err, e.frames.Flush())
}

func (e *encoder) flag(set bool) { e.data = append(e.data, byte(bit(set))) }

// number is for values that are mostly small, and word for those that are not, such as times.
func (e *encoder) number(n int64) { e.data = binary.AppendVarint(e.data, n) }

func (e *encoder) word(n int64) { e.data = binary.LittleEndian.AppendUint64(e.data, uint64(n)) }

func (e *encoder) bytes(value []byte) {
	e.data = append(binary.AppendVarint(e.data, int64(len(value))), value...)
}

// decoder reads what an encoder wrote. After an error all values are zero, and all lists empty.
type decoder struct {
	data   []byte
	frames *spill.Reader
	err    error
	// migration is nil for what this run has written itself, and so are totals.
	migration *Migration
	totals    *storedTotals
}

// key reads the values of a step's keys, and row those that a side holds, as they would be encoded today.
func (d *decoder) key() []byte {
	if d.migration == nil {
		return d.bytes()
	}
	return d.migration.keys.apply(d.bytes())
}

func (d *decoder) row(side int) []byte { return d.migration.rows[side].apply(d.bytes()) }

func (d *decoder) fail() { d.data, d.err = nil, cmp.Or(d.err, spill.ErrDamaged) }

// entry reports whether a list has another entry.
func (d *decoder) entry() bool {
	if len(d.data) == 0 && d.err == nil {
		d.data = d.frames.Frame()
	}
	return d.flag()
}

func (d *decoder) take(size int64) []byte {
	if size < 0 || size > int64(len(d.data)) {
		d.fail()
		return nil
	}
	value := d.data[:size]
	d.data = d.data[size:]
	return value
}

func (d *decoder) flag() bool {
	value := d.take(1)
	return value != nil && value[0] != 0
}

func (d *decoder) number() int64 {
	n, size := binary.Varint(d.data)
	if size <= 0 {
		d.fail()
		return 0
	}
	d.data = d.data[size:]
	return n
}

func (d *decoder) word() int64 {
	if value := d.take(8); value != nil {
		return int64(binary.LittleEndian.Uint64(value))
	}
	return 0
}

func (d *decoder) bytes() []byte { return d.take(d.number()) }
