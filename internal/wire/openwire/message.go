package openwire

import (
	"bytes"
	"cmp"
	"compress/zlib"
	"errors"
	"io"
	"strconv"

	"github.com/jobrun/jobrun/internal/wire/mq"
	"github.com/jobrun/jobrun/schema"
)

// The Head of an incoming message is the whole message as it arrived, from its type byte, and then the count of its
// redeliveries.

// identity is the start of a message: what it takes to name and acknowledge it.
type identity struct {
	kind        mq.Kind
	destination destination
	textID      []byte // set if the sender used another protocol
	producer    id
	sequence    int64
	// The destination and the message id as they were encoded.
	encodedDestination, encodedID []byte
}

func (m *identity) read(d *decoder) {
	at := int(d.byte() - firstMessageType)
	if at >= len(messageKinds) {
		d.fail()
		return
	}
	m.kind = messageKinds[at]
	d.take(5) // commandId, responseRequired
	d.id(producerIDType)
	start := d.rest
	m.destination = d.destination()
	m.encodedDestination = d.since(start)
	d.skipTransactionID()
	d.destination() // originalDestination
	start = d.rest
	if d.nested(messageIDType) {
		m.textID, m.producer, m.sequence = d.text(), d.id(producerIDType), d.long()
		d.long() // brokerSequenceId
	}
	m.encodedID = d.since(start)
}

func identify(head []byte) (m identity) {
	m.read(&decoder{rest: head})
	return m
}

// appendID appends the JMSMessageID as Java shows it.
func (m *identity) appendID(dst []byte) []byte {
	if m.textID != nil {
		if !bytes.HasPrefix(m.textID, []byte("ID:")) {
			dst = append(dst, "ID:"...)
		}
		return append(dst, m.textID...)
	}
	dst = append(dst, m.producer.connection...)
	for _, n := range [...]int64{m.producer.second, m.producer.first, m.sequence} {
		dst = strconv.AppendInt(append(dst, ':'), n, 10)
	}
	return dst
}

func (d destination) append(dst []byte) []byte {
	return append(append(dst, d.path...), mq.FromJavaText(d.name)...)
}

// AppendID appends a received message's id and destination.
func AppendID(dst, head []byte) []byte {
	m := identify(head)
	return m.destination.append(m.appendID(dst))
}

// message is a received message. Its texts are in Java's UTF-8.
type message struct {
	identity
	groupID, correlationID, jmsType, userID []byte
	replyTo                                 destination
	content, properties                     []byte
	expires, timestamp                      int64
	groupSequence                           int32
	priority                                byte
	persistent, compressed                  bool
}

func (m *message) read(d *decoder) {
	m.identity.read(d)
	d.skipTransactionID() // originalTransactionId
	m.groupID, m.groupSequence, m.correlationID = d.text(), d.int(), d.text()
	m.persistent, m.expires, m.priority = d.bool(), d.long(), d.byte()
	m.replyTo, m.timestamp, m.jmsType = d.destination(), d.long(), d.text()
	m.content, m.properties = d.bytes(), d.bytes()
	if d.bool() {
		return // an advisory holds one of the broker's own structures here, and nothing of use after it
	}
	d.id(consumerIDType) // targetConsumerId
	m.compressed = d.bool()
	d.int()           // redeliveryCounter
	d.skipBrokerIDs() // brokerPath
	d.long()          // arrival
	m.userID = d.text()
}

// readEntries checks a map, and returns it without its count.
func readEntries(counted []byte) ([]byte, error) {
	if len(counted) == 0 {
		return nil, nil
	}
	d := decoder{rest: counted}
	stated := max(0, int(d.int())) // a null map counts -1
	count, err := mq.Count(d.rest, true)
	if err == nil && (d.broken || count != stated) {
		err = errors.New("a map has another number of entries than it states")
	}
	return d.rest, err
}

// ReadHeader decodes the Head of a received message. What it must build goes into the free space of room, whose rest it returns.
func ReadHeader(head []byte, h *mq.Header, room []byte) ([]byte, error) {
	const growth = 256
	var m message
	m.read(&decoder{rest: head})
	redeliveries := (&decoder{rest: head[max(0, len(head)-4):]}).int()
	*h = mq.Header{
		CorrelationID: mq.FromJavaText(m.correlationID), GroupID: mq.FromJavaText(m.groupID), Type: mq.FromJavaText(m.jmsType),
		Expires: m.expires, Priority: int16(m.priority), Persistent: m.persistent, Timestamp: m.timestamp, Redelivered: redeliveries > 0,
	}
	room = mq.Reserve(room, len(head)-len(m.content)+growth)
	keep := func(built []byte) []byte {
		room = built[len(built):]
		return built[:len(built):len(built)]
	}
	h.ID = keep(m.appendID(room))
	h.Destination = keep(m.destination.append(room))
	if m.replyTo.path != "" {
		h.ReplyTo = keep(m.replyTo.append(room))
	}
	own, err := readEntries(m.properties)
	if err != nil {
		return room, err
	}
	var number [8]byte
	all := mq.AppendEntry(room, mq.DeliveryCountProperty, mq.Number(mq.Int, uint64(redeliveries+1), number[:]))
	if m.groupSequence != 0 {
		all = mq.AppendEntry(all, mq.GroupSeqProperty, mq.Number(mq.Int, uint64(m.groupSequence), number[:]))
	}
	if m.userID != nil {
		all = mq.AppendEntry(all, mq.UserIDProperty, mq.Value{Type: mq.String, Data: m.userID})
	}
	h.Properties = keep(append(all, own...))
	return room, nil
}

// inflater undoes the compression of bodies.
type inflater struct {
	source bytes.Reader
	stream io.ReadCloser
	plain  bytes.Buffer
}

// inflate refuses what grows past the limit of a record, and reads no further than that.
func (f *inflater) inflate(content []byte) (plain []byte, err error) {
	const limit = schema.MaxRecordBytes + 4 // a text has its length in front
	f.source.Reset(content)
	if resetter, used := f.stream.(zlib.Resetter); used {
		err = resetter.Reset(&f.source, nil)
	} else {
		f.stream, err = zlib.NewReader(&f.source)
	}
	if err != nil {
		return nil, err
	}
	f.plain.Reset()
	_, err = f.plain.ReadFrom(io.LimitReader(f.stream, limit+1))
	plain = f.plain.Bytes()
	if len(plain) > mq.WriteBytes {
		f.plain = bytes.Buffer{}
	} else {
		plain = bytes.Clone(plain)
	}
	switch {
	case len(plain) > limit:
		return nil, mq.ErrOversize
	case errors.Is(err, io.ErrUnexpectedEOF) && bytes.HasSuffix(content, []byte{0, 0, 0xFF, 0xFF}):
		return plain, nil // Artemis flushes the stream, and takes its bytes before it is closed
	}
	return plain, err
}

// inflateSized is inflate for a BytesMessage, whose length stands in front. ActiveMQ 5's client deflates its buffer's
// spare room too.
func (f *inflater) inflateSized(content []byte) ([]byte, error) {
	d := decoder{rest: content}
	size := int(d.int())
	plain, err := f.inflate(d.rest)
	d.rest = plain
	plain = d.take(size)
	return plain, cmp.Or(err, d.err())
}

// body returns the kind and body of the message, as [mq.Incoming] has them.
func (m *message) body(f *inflater) (mq.Kind, []byte) {
	content := m.content
	if m.compressed && len(content) > 0 {
		var err error
		if m.kind == mq.Bytes {
			content, err = f.inflateSized(content)
		} else {
			content, err = f.inflate(content)
		}
		if err != nil {
			return mq.Damaged, m.content
		}
	}
	switch m.kind {
	case mq.Empty:
		if len(content) > 0 {
			return mq.Bytes, content // Artemis's own clients can give a plain message a body
		}
	case mq.Text:
		d := decoder{rest: content}
		size := int(d.int())
		switch {
		case len(content) == 0 || size < 0:
			return mq.Empty, nil
		case d.broken || size != len(d.rest):
			return mq.Damaged, m.content
		}
		return mq.Text, mq.FromJavaText(d.rest)
	case mq.Map:
		entries, err := readEntries(content)
		if err != nil {
			return mq.Damaged, m.content
		}
		return mq.Map, entries
	case mq.Stream:
		if _, err := mq.Count(content, false); err != nil {
			return mq.Damaged, m.content
		}
	}
	return m.kind, content
}
