package registry

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/schema"
)

// Header starts each message: a zero, the schema's id in four bytes and, for protobuf, the way to the message type in its file.
type Header struct {
	ID      int
	Indexes []int
}

const idEnd = 5

// Append spells the header. The way to the first message type is a single zero.
func (h Header) Append(dst []byte) []byte {
	dst = binary.BigEndian.AppendUint32(append(dst, 0), uint32(h.ID))
	switch {
	case h.Indexes == nil:
		return dst
	case slices.Equal(h.Indexes, []int{0}):
		return append(dst, 0)
	}
	dst = binary.AppendVarint(dst, int64(len(h.Indexes)))
	for _, index := range h.Indexes {
		dst = binary.AppendVarint(dst, int64(index))
	}
	return dst
}

var errNoHeader = errors.New("the message does not start with a zero and the id of its schema, as those of a schema registry do")

// headerSize calls visit, unless that is nil, with each index. It returns 0 if there is no header.
func headerSize(message []byte, t Type, visit func(index int)) int {
	if len(message) < idEnd || message[0] != 0 {
		return 0
	}
	if t != Protobuf {
		return idEnd
	}
	count, size := binary.Varint(message[idEnd:])
	if size <= 0 || count < 0 || count > schema.MaxDepth {
		return 0
	}
	end := idEnd + size
	for range count {
		index, size := binary.Varint(message[end:])
		if size <= 0 || index < 0 || index > 1<<20 {
			return 0
		}
		end += size
		if visit != nil {
			visit(int(index))
		}
	}
	return end
}

// Decoder hands each message to the decoder of its writer's schema.
type Decoder struct {
	Type   Type
	Target codec.Target
	// Plan returns the decoder for a header. Its error makes rejects of those messages, unless it is a [codec.Fatal].
	Plan func(Header) (codec.Decoder, error)

	// mu is held while the registry is asked, so that it is asked once.
	mu    sync.Mutex
	known map[string]planned
	fatal error
}

type planned struct {
	decoder codec.Decoder
	err     error
}

// maxKnown bounds the decoders that are kept.
const maxKnown = 1000

func (d *Decoder) plan(spelled []byte) (codec.Decoder, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if p, ok := d.known[string(spelled)]; ok {
		return p.decoder, p.err
	}
	if len(spelled) == 0 || d.fatal != nil {
		return nil, cmp.Or(d.fatal, errNoHeader)
	}
	header := Header{ID: int(int32(binary.BigEndian.Uint32(spelled[1:])))}
	headerSize(spelled, d.Type, func(index int) { header.Indexes = append(header.Indexes, index) })
	if d.Type == Protobuf && header.Indexes == nil {
		header.Indexes = []int{0}
	}
	decoder, err := d.Plan(header)
	if d.known == nil || len(d.known) == maxKnown {
		d.known = map[string]planned{}
	}
	switch {
	case codec.IsFatal(err):
		d.fatal = err
	case !errors.Is(err, ErrNotFound): // which may change
		d.known[string(spelled)] = planned{decoder, err}
	}
	return decoder, err
}

// group is the messages that have one header.
type group struct {
	header []byte
	bodies [][]byte
	units  []int32
}

func (d *Decoder) groups(messages [][]byte) (groups []*group) {
	byHeader := map[string]*group{}
	var last *group
	for unit, message := range messages {
		size := headerSize(message, d.Type, nil)
		if last == nil || string(last.header) != string(message[:size]) {
			last = byHeader[string(message[:size])]
		}
		if last == nil {
			last = &group{header: message[:size]}
			if groups == nil {
				last.bodies, last.units = make([][]byte, 0, len(messages)), make([]int32, 0, len(messages))
			}
			byHeader[string(last.header)], groups = last, append(groups, last)
		}
		last.bodies, last.units = append(last.bodies, message[size:]), append(last.units, int32(unit))
	}
	return groups
}

// Decode implements [codec.Decoder].
func (d *Decoder) Decode(messages [][]byte) (all codec.Decoded) {
	groups := d.groups(messages)
	var records []arrow.Record
	all.Units = []int32{}
	for _, g := range groups {
		decoder, err := d.plan(g.header)
		if err != nil {
			for _, unit := range g.units {
				all.Rejects = append(all.Rejects, schema.RowError{Row: int(unit), Err: err})
			}
			continue
		}
		part := decoder.Decode(g.bodies)
		if len(groups) == 1 {
			return part
		}
		records, all.Nulled, all.Filtered = append(records, part.Record), all.Nulled+part.Nulled, all.Filtered+part.Filtered
		for row := range int32(part.Record.NumRows()) {
			if part.Units != nil {
				row = part.Units[row]
			}
			all.Units = append(all.Units, g.units[row])
		}
		for _, reject := range part.Rejects {
			all.Rejects = append(all.Rejects, schema.RowError{Row: int(g.units[reject.Row]), Err: reject.Err})
		}
	}
	all.Rejects = codec.SortRows(all.Rejects)
	all.Record = inOrder(d.Target.Schema, records, all.Units)
	slices.Sort(all.Units)
	return all
}

// inOrder joins records, and sorts their rows by their units.
func inOrder(columns *arrow.Schema, records []arrow.Record, units []int32) arrow.Record {
	switch len(records) {
	case 0:
		return schema.NewRecordBuilder(columns, 0).Finish()
	case 1:
		return records[0]
	}
	order := make([]int32, len(units))
	for row := range order {
		order[row] = int32(row)
	}
	slices.SortStableFunc(order, func(a, b int32) int { return int(units[a] - units[b]) })
	return schema.TakeRecord(schema.Concat(records), order, nil)
}

type encoder struct {
	plan func() (*framed, error)
}

type framed struct {
	header []byte
	body   codec.Encoder
}

// NewEncoder calls plan when the first row comes. Its error is fatal.
func NewEncoder(plan func() (Header, codec.Encoder, error)) codec.Encoder {
	return encoder{sync.OnceValues(func() (*framed, error) {
		header, body, err := plan()
		if err != nil {
			return nil, codec.Fatal{Err: fmt.Errorf("format: %w", err)}
		}
		return &framed{header.Append(nil), body}, nil
	})}
}

func (e encoder) Encode(record arrow.Record, out *codec.Messages) []schema.RowError {
	f, err := e.plan()
	if err != nil {
		return codec.EncodeRows(int(record.NumRows()), out, func([]byte, int) ([]byte, error) { return nil, err })
	}
	var bodies codec.Messages
	failed := f.body.Encode(record, &bodies)
	out.Data = slices.Grow(out.Data, len(bodies.Data)+len(f.header)*len(bodies.Rows))
	for i, row := range bodies.Rows {
		out.Data = append(append(out.Data, f.header...), bodies.At(i)...)
		out.End(int(row))
	}
	return failed
}
