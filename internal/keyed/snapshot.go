package keyed

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"io"

	"github.com/jobrun/jobrun/internal/spill"
)

// snapshotVersion changes with the encoding, which docs/state.md describes. A snapshot lists what a step
// remembers, and says nothing of the tables that hold it, so those can change without a new version.
const snapshotVersion = 2

// ErrForeign is an error of [Load], as is [spill.ErrDamaged].
var ErrForeign = errors.New("the stored state was written by a newer release, or for other settings")

// State is what a snapshot can hold.
type State interface {
	save(e *encoder)
	// load needs a value that is as new.
	load(d *decoder)
	// upgrade rewrites a snapshot of version 1. It uses the step's settings, and none of its state.
	upgrade(old version1, e *encoder)
}

// Save writes state, with a text that describes the settings which give it meaning.
func Save(w io.Writer, settings string, state State) error {
	e := &encoder{frames: spill.NewWriter(w)}
	e.frames.Piece(binary.LittleEndian.AppendUint32(nil, snapshotVersion))
	e.frames.Frame([]byte(settings))
	state.save(e)
	return e.finish()
}

// Load reads what Save of this or an earlier release wrote for the same settings. After an error the state is of no use.
func Load(r io.Reader, settings string, state State) error {
	frames := spill.NewReader(r)
	version := version1{frames}.int32()
	if version > snapshotVersion || string(frames.Frame()) != settings {
		return cmp.Or(frames.Err, ErrForeign)
	}
	if version == 1 {
		var upgraded bytes.Buffer
		e := &encoder{frames: spill.NewWriter(&upgraded)}
		state.upgrade(version1{frames}, e)
		if err := cmp.Or(frames.Err, e.finish()); err != nil {
			return err
		}
		frames = spill.NewReader(&upgraded)
	}
	d := &decoder{frames: frames, data: frames.Frame()}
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
	if len(e.data) >= chunkBytes {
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
}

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
