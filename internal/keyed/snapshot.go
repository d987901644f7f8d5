package keyed

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"math"
)

// snapshotVersion changes with the encoding, which docs/state.md describes. A snapshot lists what a step
// remembers, and says nothing of the tables that hold it, so those can change without a new version.
const snapshotVersion = 2

// Errors of [Load].
var (
	ErrDamaged = errors.New("the stored state is damaged")
	ErrForeign = errors.New("the stored state was written by a newer release, or for other settings")
)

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
	e := newEncoder(w)
	e.frames.piece(binary.LittleEndian.AppendUint32(nil, snapshotVersion))
	e.frames.frame([]byte(settings))
	state.save(e)
	return e.finish()
}

// Load reads what Save of this or an earlier release wrote for the same settings. After an error the state is of no use.
func Load(r io.Reader, settings string, state State) error {
	frames := &frameReader{from: bufio.NewReaderSize(r, chunkBytes)}
	version := frames.int32()
	if version > snapshotVersion || string(frames.frame()) != settings {
		return cmp.Or(frames.err, ErrForeign)
	}
	if version == 1 {
		var upgraded bytes.Buffer
		e := newEncoder(&upgraded)
		state.upgrade(version1{frames}, e)
		if err := cmp.Or(frames.err, e.finish()); err != nil {
			return err
		}
		frames = &frameReader{from: bufio.NewReader(&upgraded)}
	}
	d := &decoder{frames: frames, data: frames.frame()}
	state.load(d)
	if len(d.data) > 0 {
		d.fail()
	}
	return cmp.Or(frames.err, d.err)
}

// encoder writes the values of a snapshot. A frame ends only before an entry of a list.
type encoder struct {
	data   []byte
	frames frameWriter
}

func newEncoder(w io.Writer) *encoder {
	return &encoder{frames: frameWriter{to: bufio.NewWriter(w)}}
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
	e.frames.frame(e.data)
	e.data = e.data[:0]
}

func (e *encoder) finish() error {
	e.endFrame()
	return e.frames.flush()
}

func (e *encoder) flag(set bool) { e.data = append(e.data, byte(bit(set))) }

// number is for values that are mostly small, and word for those that are not, such as times.
func (e *encoder) number(n int64) { e.data = binary.AppendVarint(e.data, n) }

func (e *encoder) word(n int64) { e.data = binary.LittleEndian.AppendUint64(e.data, uint64(n)) }

func (e *encoder) float(f float64) { e.word(int64(math.Float64bits(f))) }

func (e *encoder) bytes(value []byte) {
	e.data = append(binary.AppendVarint(e.data, int64(len(value))), value...)
}

// decoder reads what an encoder wrote. After an error all values are zero, and all lists empty.
type decoder struct {
	data   []byte
	frames *frameReader
	err    error
}

func (d *decoder) fail() { d.data, d.err = nil, cmp.Or(d.err, ErrDamaged) }

// entry reports whether a list has another entry.
func (d *decoder) entry() bool {
	if len(d.data) == 0 && d.err == nil {
		d.data = d.frames.frame()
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

func (d *decoder) float() float64 { return math.Float64frombits(uint64(d.word())) }

func (d *decoder) bytes() []byte { return d.take(d.number()) }
