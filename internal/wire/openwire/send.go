package openwire

import (
	"bytes"
	"compress/zlib"
	"context"
	"encoding/binary"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"time"

	"github.com/jobrun/jobrun/internal/wire/mq"
)

// The steps of a TransactionInfo.
const (
	beginStep    = 0
	commitStep   = 2
	rollbackStep = 4
)

const (
	defaultPriority = 4
	// trailerBytes are the fields of a message after its compressed flag, which only brokers set.
	trailerBytes = 34
	// frameOverhead is more than a message's frame adds to its contents.
	frameOverhead = 512
)

// sender is the part of a connection that makes messages.
type sender struct {
	maxFrame int64 // the broker's limit, or zero
	compress bool

	buffer      encoder
	transaction int64 // the number of the last one that was begun
	began       int64 // its time, which is the timestamp of its messages
	open        bool
	sequence    int64 // the number of the last message

	// The fields of the last message that lie before its sequence number, between that and its
	// content, and after its content. They are used again while header is the same.
	header              *mq.Header
	lead, middle, after encoder

	deflater *zlib.Writer
	deflated bytes.Buffer
}

func (c *Conn) appendTransaction(e *encoder, step byte, id int32) {
	e.begin(transactionInfo, id)
	e.id(connectionIDType, c.id)
	c.appendTransactionID(e)
	e.byte(step)
	e.end()
}

func (c *Conn) appendTransactionID(e *encoder) {
	e.nested(localTransactionIDType)
	e.long(c.transaction)
	e.id(connectionIDType, c.id)
}

// begin returns the buffer, with a transaction open.
func (c *Conn) begin() *encoder {
	if !c.open {
		c.transaction++
		c.open, c.header, c.began = true, nil, time.Now().UnixMilli()
		c.appendTransaction(&c.buffer, beginStep, 0)
	}
	return &c.buffer
}

func (c *Conn) finish(step byte) error {
	c.open = false
	c.appendTransaction(&c.buffer, step, requestID)
	err := c.request(&c.buffer)
	if cap(c.buffer.out) > 4*mq.WriteBytes {
		c.buffer, c.deflated = encoder{}, bytes.Buffer{} // an idle connection keeps no large message's room
	}
	return err
}

// Check implements [mq.Session]. ActiveMQ Classic hangs up on a frame over its limit without a word.
func (c *Conn) Check(m mq.Outgoing) error {
	if c.maxFrame == 0 || int64(2*m.Size()+frameOverhead) <= c.maxFrame {
		return nil
	}
	var e encoder
	c.appendMessage(&e, m, 0)
	if size := int64(len(e.out) - 4); size > c.maxFrame {
		return fmt.Errorf("a message of %d bytes is too large; the broker's wireFormat.maxFrameSize is %d", size, c.maxFrame)
	}
	return nil
}

// Fill implements [mq.Session]. Messages ask for no answer, since each would cost a disk sync.
// A broker that refuses one also refuses the commit.
func (c *Conn) Fill(ctx context.Context, messages iter.Seq[mq.Outgoing]) error {
	defer c.Watch(ctx)()
	e := c.begin()
	for m := range messages {
		c.appendMessage(e, m, 0)
		if len(e.out) >= mq.WriteBytes {
			if err := c.Send(e.out); err != nil {
				return err
			}
			e.out = e.out[:0]
		}
	}
	c.appendSession(e, requestID) // the broker has this session already, and only answers
	return c.request(e)
}

// Commit implements [mq.Session]. The broker stores all of the transaction or nothing.
func (c *Conn) Commit(ctx context.Context) error {
	defer c.Watch(ctx)()
	return c.finish(commitStep)
}

// Probe implements [mq.Session].
func (c *Conn) Probe(ctx context.Context, m mq.Outgoing) error {
	defer c.Watch(ctx)()
	e := c.begin()
	c.appendMessage(e, m, requestID)
	if err := c.request(e); err != nil {
		return err
	}
	return c.finish(rollbackStep)
}

func (c *Conn) appendMessage(e *encoder, m mq.Outgoing, id int32) {
	if m.Header != c.header {
		c.encodeHeader(m.Header)
	}
	c.sequence++
	e.begin(byte(firstMessageType+slices.Index(messageKinds, m.Kind)), id)
	e.raw(c.lead.out)
	e.long(c.sequence)
	e.raw(c.middle.out)
	content := len(e.out) + 1
	e.content(m)
	compressed := c.compress && m.Kind != mq.Empty
	if compressed {
		c.deflate(e, content, m.Kind)
	}
	e.raw(c.after.out)
	e.bool(compressed)
	e.out = append(e.out, make([]byte, trailerBytes)...)
	e.end()
}

func (c *Conn) encodeHeader(h *mq.Header) {
	c.header = h
	e := &c.lead
	e.out = e.out[:0]
	e.id(producerIDType, c.id, producerNumber, sessionNumber)
	e.destination(h.Destination)
	c.appendTransactionID(e)
	e.absent(1) // originalDestination
	e.nested(messageIDType)
	e.absent(1) // textView
	e.id(producerIDType, c.id, producerNumber, sessionNumber)

	e = &c.after
	e.out = e.out[:0]
	groupSequence := e.properties(h.Properties)
	e.absent(2) // dataStructure, targetConsumerId

	e = &c.middle
	e.out = e.out[:0]
	e.long(0)   // brokerSequenceId
	e.absent(1) // originalTransactionId
	e.text(h.GroupID)
	e.int(groupSequence)
	e.text(h.CorrelationID)
	e.bool(h.Persistent)
	e.long(h.Expires)
	if h.Priority == mq.NoPriority {
		e.byte(defaultPriority)
	} else {
		e.byte(byte(h.Priority))
	}
	e.destination(h.ReplyTo)
	e.long(c.began)
	e.text(h.Type)
}

// properties writes all but JMSXGroupSeq, which is a field of the message.
func (e *encoder) properties(properties []byte) (groupSequence int32) {
	switch {
	case len(properties) == 0:
		e.absent(1)
		return 0
	case bytes.Contains(properties, []byte(mq.GroupSeqProperty)):
	default:
		e.entries(properties)
		return 0
	}
	at := e.beginEntries()
	for name, value := range mq.Entries(properties) {
		if string(name) == mq.GroupSeqProperty {
			var room [12]byte
			n, _ := strconv.ParseInt(string(value.AppendText(room[:0])), 10, 32) // the caller has checked it
			groupSequence = int32(n)
		} else {
			e.out = mq.AppendEntry(e.out, name, value)
		}
	}
	e.endEntries(at)
	return groupSequence
}

// entries writes a map as a byte array: its length, the count and the entries.
func (e *encoder) entries(entries []byte) {
	at := e.beginEntries()
	e.raw(entries)
	e.endEntries(at)
}

func (e *encoder) beginEntries() (at int) {
	e.bool(true)
	e.long(0)
	return len(e.out) - 8
}

func (e *encoder) endEntries(at int) {
	count, _ := mq.Count(e.out[at+8:], true) // the caller has made or checked them
	binary.BigEndian.PutUint32(e.out[at+4:], uint32(count))
	e.setLength(at)
}

func (e *encoder) content(m mq.Outgoing) {
	switch m.Kind {
	case mq.Empty:
		e.absent(1)
	case mq.Map:
		e.entries(m.Body)
	case mq.Text:
		e.bool(true)
		at := len(e.out)
		e.long(0) // the length of the content, and within it that of the text
		e.out = mq.AppendJavaText(e.out, m.Body)
		e.setLength(at)
		e.setLength(at + 4)
	default:
		e.bool(true)
		e.int(int32(len(m.Body)))
		e.raw(m.Body)
	}
}

// deflate replaces the content whose length stands at the given place. A BytesMessage keeps that length in front.
func (s *sender) deflate(e *encoder, at int, kind mq.Kind) {
	s.deflated.Reset()
	if kind == mq.Bytes {
		s.deflated.Write(e.out[at : at+4])
	}
	if s.deflater == nil {
		s.deflater, _ = zlib.NewWriterLevel(&s.deflated, zlib.BestSpeed) // the level is valid
	}
	s.deflater.Reset(&s.deflated)
	_, _ = s.deflater.Write(e.out[at+4:]) // a bytes.Buffer cannot fail
	_ = s.deflater.Close()
	e.out = append(e.out[:at+4], s.deflated.Bytes()...)
	e.setLength(at)
}
