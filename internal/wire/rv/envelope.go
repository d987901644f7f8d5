package rv

import (
	"errors"
	"io"
	"slices"

	"github.com/jobrun/jobrun/schema"
)

// envelope is what client and daemon send each other: a message about a message.
type envelope struct {
	kind    byte // I init, R its response, L listen, C cancel, D data, A advisory
	subject Subject
	reply   []byte
	data    Field
}

var errEnvelope = errors.New("the daemon sent a malformed envelope, without a subject that can be read")

// scan finds the envelope's fields by name. The subject stays nil if it is missing or malformed.
func (e *envelope) scan(frame []byte) (err error) {
	*e = envelope{}
	var f Field
	for fields := frame[headerSize:]; len(fields) > 0; {
		fields, err = f.scan(fields)
		if err != nil {
			return err
		}
		switch string(f.Name) {
		case "sub":
			if f.Type == TypeSubject && Subject(f.Value).valid() {
				e.subject = f.Value
			}
		case "mtype":
			if text := f.text(); len(text) == 1 {
				e.kind = text[0]
			}
		case "return":
			e.reply = f.text()
		case "data":
			e.data = f
		}
	}
	return nil
}

// message returns the data as a message. Older senders leave it out, or send a bare value.
func (e *envelope) message() []byte {
	switch e.data.Type {
	case TypeMessage:
		return e.data.Value
	case 0:
		return Message()
	}
	return Message(Field{Name: []byte("_data_"), Type: e.data.Type, Value: e.data.Value})
}

// DeliveryOfFrame returns what a listener gets for a frame that an Encoder made.
func DeliveryOfFrame(frame []byte) Delivery {
	var e envelope
	if err := e.scan(frame); err != nil {
		return Delivery{Message: frame}
	}
	return Delivery{Subject: e.subject, Message: e.message()}
}

func subjectField(subject Subject) Field {
	return Field{Name: []byte("sub"), Type: TypeSubject, Value: subject}
}

// request returns a listen or a cancel.
func request(kind string, subject Subject) []byte {
	return Message(Text("mtype", kind), subjectField(subject))
}

// beginData starts the envelope of a publication. A whole message must follow, and then endMessage.
func beginData(dst []byte, subject Subject, reply []byte) []byte {
	dst = appendValue(append(dst, emptyMessage+"\x04sub\x00\x02"...), TypeSubject, subject)
	dst = append(dst, "\x06mtype\x00\x08\x02D\x00"...)
	if len(reply) > 0 {
		dst = appendSize(append(dst, "\x07return\x00\x08"...), len(reply)+1)
		dst = append(append(dst, reply...), 0)
	}
	return append(dst, "\x05data\x00\x01\x7A"...)
}

func appendData(dst []byte, subject Subject, message []byte) []byte {
	return endMessage(append(beginData(dst, subject, nil), message...), len(dst))
}

const (
	blockSize = 128 << 10
	// maxFrame leaves room for an envelope around the largest message.
	maxFrame = schema.MaxRecordBytes + 4096
)

// frames cuts a stream into messages. It never uses memory twice, so they can be kept without copying.
type frames struct {
	from   io.Reader
	unread []byte
}

func (r *frames) next() ([]byte, error) {
	if err := r.fill(headerSize); err != nil {
		return nil, err
	}
	switch size := be.Uint32(r.unread); {
	case size < headerSize || be.Uint32(r.unread[4:]) != magic:
		return nil, errHeader
	case size > maxFrame:
		return nil, errTooBig
	default:
		return r.take(int(size))
	}
}

func (r *frames) take(size int) ([]byte, error) {
	if err := r.fill(size); err != nil {
		return nil, err
	}
	taken := slices.Clip(r.unread[:size])
	r.unread = r.unread[size:]
	return taken, nil
}

// fill lets memory grow with what has arrived, not with what a length claims.
func (r *frames) fill(size int) error {
	for len(r.unread) < size {
		held := len(r.unread)
		if held == cap(r.unread) {
			r.unread = append(make([]byte, 0, max(blockSize, min(4*held, size))), r.unread...)
		}
		n, err := r.from.Read(r.unread[held:cap(r.unread)])
		r.unread = r.unread[:held+n]
		if err != nil && n == 0 {
			return err
		}
	}
	return nil
}
