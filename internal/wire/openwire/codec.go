package openwire

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/jobrun/jobrun/internal/wire/mq"
	"github.com/jobrun/jobrun/schema"
)

// In the loose encoding a frame is a 32-bit length, a type byte and the fields, all big-endian.
// Each string, byte array and nested structure follows a byte that says whether it is there.

// MaxFrameBytes is the largest frame that is read: a body as large as a record may be, and 16 MiB for the rest.
const MaxFrameBytes = schema.MaxRecordBytes + 16<<20

// ErrNotOpenWire means that the other end speaks another protocol, or breaks this one.
var ErrNotOpenWire = fmt.Errorf("%w OpenWire", mq.ErrProtocol)

// The types of structure, from ActiveMQ's CommandTypes.
const (
	wireFormatInfo         = 1
	brokerInfo             = 2
	connectionInfo         = 3
	sessionInfo            = 4
	consumerInfo           = 5
	producerInfo           = 6
	transactionInfo        = 7
	destinationInfo        = 8
	keepAliveInfo          = 10
	shutdownInfo           = 11
	removeInfo             = 12
	connectionError        = 16
	consumerControl        = 17
	messageDispatch        = 21
	messageAck             = 22
	firstMessageType       = 23
	response               = 30
	exceptionResponse      = 31
	firstDestinationType   = 100
	messageIDType          = 110
	localTransactionIDType = 111
	xaTransactionIDType    = 112
	connectionIDType       = 120
	sessionIDType          = 121
	consumerIDType         = 122
	producerIDType         = 123
	brokerIDType           = 124
)

// These are in the order of their types, from firstMessageType and firstDestinationType.
var (
	messageKinds     = []mq.Kind{mq.Empty, mq.Bytes, mq.Map, mq.Object, mq.Stream, mq.Text, mq.Blob}
	destinationPaths = []string{mq.QueuePath, mq.TopicPath, mq.TempQueuePath, mq.TempTopicPath}
)

// CheckDestination refuses what only STOMP can name.
func CheckDestination(destination []byte) error {
	if _, name := splitDestination(destination); len(name) == 0 {
		return fmt.Errorf("%s is no queue or topic, and OpenWire has no other destinations", schema.Quote(destination))
	}
	return nil
}

func splitDestination(destination []byte) (structure byte, name []byte) {
	for i, path := range destinationPaths {
		if name, found := bytes.CutPrefix(destination, []byte(path)); found {
			return byte(firstDestinationType + i), name
		}
	}
	return firstDestinationType, nil
}

// encoder appends frames and their fields.
type encoder struct {
	out   []byte
	start int // of the open frame
}

// begin opens a command, which end closes. The broker answers one whose id is not zero.
func (e *encoder) begin(structure byte, id int32) {
	e.start = len(e.out)
	e.out = append(e.out, 0, 0, 0, 0, structure)
	e.int(id)
	e.bool(id != 0)
}

func (e *encoder) end() { e.setLength(e.start) }

// setLength fills four bytes with the length of what follows them.
func (e *encoder) setLength(at int) { binary.BigEndian.PutUint32(e.out[at:], uint32(len(e.out)-at-4)) }

func (e *encoder) byte(b byte)  { e.out = append(e.out, b) }
func (e *encoder) raw(b []byte) { e.out = append(e.out, b...) }
func (e *encoder) int(n int32)  { e.out = binary.BigEndian.AppendUint32(e.out, uint32(n)) }
func (e *encoder) long(n int64) { e.out = binary.BigEndian.AppendUint64(e.out, uint64(n)) }

// absent writes fields that are null or false.
func (e *encoder) absent(fields int) {
	for range fields {
		e.byte(0)
	}
}

// nested starts a structure within another.
func (e *encoder) nested(structure byte) { e.out = append(e.out, 1, structure) }

func (e *encoder) bool(truth bool) {
	if truth {
		e.byte(1)
	} else {
		e.byte(0)
	}
}

// text writes a string, or null for nil. It must be within [MaxTextBytes].
func (e *encoder) text(text []byte) {
	e.bool(text != nil)
	if text != nil {
		at := len(e.out)
		e.out = mq.AppendJavaText(append(e.out, 0, 0), text)
		binary.BigEndian.PutUint16(e.out[at:], uint16(len(e.out)-at-2))
	}
}

// MaxTextBytes is the longest name, selector or field of a header. In Java's UTF-8 it may double, and must then fit 16 bits.
const MaxTextBytes = 1<<15 - 1

// setting is text, with null for the empty string.
func (e *encoder) setting(text string) {
	if text == "" {
		e.absent(1)
	} else {
		e.text([]byte(text))
	}
}

func (e *encoder) destination(destination []byte) {
	if destination == nil {
		e.absent(1)
		return
	}
	structure, name := splitDestination(destination)
	e.nested(structure)
	e.text(name)
}

// id writes the id of a connection, or with numbers that of a session, consumer or producer in it.
func (e *encoder) id(structure byte, connection []byte, numbers ...int64) {
	e.nested(structure)
	e.text(connection)
	for _, n := range numbers {
		e.long(n)
	}
}

// decoder reads the fields of a frame. After a fault it gives zeros, so one check at the end will do.
type decoder struct {
	rest   []byte
	broken bool
}

func (d *decoder) err() error {
	if d.broken {
		return fmt.Errorf("%w: a frame is cut short, or has a structure where none belongs", ErrNotOpenWire)
	}
	return nil
}

func (d *decoder) fail() { d.rest, d.broken = nil, true }

func (d *decoder) take(size int) []byte {
	if size < 0 || size > len(d.rest) {
		d.fail()
		return nil
	}
	taken := d.rest[:size:size]
	d.rest = d.rest[size:]
	return taken
}

var zeros [8]byte

func (d *decoder) fixed(size int) []byte {
	if taken := d.take(size); taken != nil {
		return taken
	}
	return zeros[:]
}

func (d *decoder) byte() byte  { return d.fixed(1)[0] }
func (d *decoder) bool() bool  { return d.byte() != 0 }
func (d *decoder) short() int  { return int(binary.BigEndian.Uint16(d.fixed(2))) }
func (d *decoder) int() int32  { return int32(binary.BigEndian.Uint32(d.fixed(4))) }
func (d *decoder) long() int64 { return int64(binary.BigEndian.Uint64(d.fixed(8))) }

// text returns a string in Java's UTF-8, or nil for null.
func (d *decoder) text() []byte {
	if !d.bool() {
		return nil
	}
	return d.take(d.short())
}

func (d *decoder) bytes() []byte {
	if !d.bool() {
		return nil
	}
	return d.take(int(d.int()))
}

// nested reports whether a structure follows, which must be of the given type.
func (d *decoder) nested(structure byte) bool {
	present := d.bool()
	if present && d.byte() != structure {
		d.fail()
	}
	return present && !d.broken
}

// id is a producer's id, whose own number comes first, or a consumer's, whose session's does.
type id struct {
	connection    []byte
	first, second int64
}

func (d *decoder) id(structure byte) id {
	if !d.nested(structure) {
		return id{}
	}
	return id{d.text(), d.long(), d.long()}
}

type destination struct {
	path string // empty for null
	name []byte
}

func (d *decoder) destination() destination {
	if !d.bool() {
		return destination{}
	}
	at := int(d.byte() - firstDestinationType)
	if at >= len(destinationPaths) {
		d.fail()
		return destination{}
	}
	return destination{destinationPaths[at], d.text()}
}

func (d *decoder) skipTransactionID() {
	if !d.bool() {
		return
	}
	switch d.byte() {
	case localTransactionIDType:
		d.long()
		if d.nested(connectionIDType) {
			d.text()
		}
	case xaTransactionIDType:
		d.int()
		d.bytes()
		d.bytes()
	default:
		d.fail()
	}
}

func (d *decoder) skipBrokerIDs() {
	if !d.bool() {
		return
	}
	for left := d.short(); left > 0 && !d.broken; left-- {
		if d.nested(brokerIDType) {
			d.text()
		}
	}
}

// since returns what was read after rest was as given.
func (d *decoder) since(rest []byte) []byte { return rest[:len(rest)-len(d.rest)] }

// skipFrame passes over a frame that is too large to hold, and returns its start.
func skipFrame(slab *mq.Slab) (start []byte, err error) {
	const startBytes = 256 << 10 // more than all that stands before the content of a message
	for left := 4 + int64(binary.BigEndian.Uint32(slab.Rest)); ; {
		part := slab.Rest[:min(left, int64(len(slab.Rest)))]
		start = append(start, part[:min(len(part), startBytes-len(start))]...)
		slab.Rest, left = slab.Rest[len(part):], left-int64(len(part))
		if len(start) > 4 && start[4] != messageDispatch {
			return nil, mq.ErrOversize
		}
		if left == 0 {
			return start, nil
		}
		if err := slab.Fill(); err != nil {
			return nil, err
		}
	}
}

// nextFrame returns a frame's type and its fields. A length past the limit is refused before any of the frame is read.
func nextFrame(slab *mq.Slab, limit int) (structure byte, fields decoder, err error) {
	for len(slab.Rest) < 4 && err == nil {
		err = slab.Fill()
	}
	if err != nil {
		return 0, decoder{}, err
	}
	size := int64(binary.BigEndian.Uint32(slab.Rest))
	switch {
	case size == 0:
		return 0, decoder{}, fmt.Errorf("%w: a frame is empty", ErrNotOpenWire)
	case size > int64(limit):
		return 0, decoder{}, mq.ErrOversize
	}
	end := 4 + int(size)
	for len(slab.Rest) < end {
		if err := slab.Fill(); err != nil {
			return 0, decoder{}, err
		}
	}
	frame := slab.Rest[4:end:end]
	slab.Rest = slab.Rest[end:]
	return frame[0], decoder{rest: frame[1:]}, nil
}
