package stomp

import (
	"bytes"
	"context"
	"iter"
	"slices"
	"strconv"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/jobrun/jobrun/internal/wire/mq"
)

// Check implements [mq.Session]. STOMP announces no limits.
func (*Conn) Check(mq.Outgoing) error { return nil }

// Fill implements [mq.Session]. It takes Text and Bytes messages only.
func (c *Conn) Fill(ctx context.Context, messages iter.Seq[mq.Outgoing]) error {
	defer c.Watch(ctx)()
	if c.buffer == nil {
		c.buffer = make([]byte, 0, 2*mq.WriteBytes)
	}
	frames := c.buffer
	if c.transaction == "" {
		c.transaction = c.nextTransaction()
		frames = appendFrame(frames, frame.BEGIN, frame.Transaction, c.transaction)
	}
	start := AppendHeader([]byte(frame.SEND+"\n"), frame.Transaction, []byte(c.transaction))
	if c.broker != mq.Classic {
		// RabbitMQ answers COMMIT before the messages are stored; only their own receipts say that they are.
		start = AppendHeader(start, frame.Receipt, []byte(messageReceipt))
	}
	var header *mq.Header
	for m := range messages {
		if m.Header != header {
			header = m.Header
			c.encodeHead(header)
		}
		if c.broker != mq.Classic {
			c.unconfirmed.Add(1)
		}
		frames = c.appendBody(append(append(frames, start...), c.head...), m)
		if len(frames) >= mq.WriteBytes {
			if err := c.Send(frames); err != nil {
				return err
			}
			frames = c.buffer
		}
	}
	// After refusing one frame, brokers still commit the rest, so COMMIT must wait for any
	// refusal. A receipt on the last SEND would cost a disk sync; one on the next BEGIN is free.
	err := c.request(frames, frame.BEGIN, frame.Transaction, c.nextTransaction())
	if err == nil && c.broker == mq.Artemis {
		// Artemis answers for each transaction by itself, so that receipt can overtake a refusal.
		err = c.awaitMessages()
	}
	return err
}

// Fresh reports whether the connection has sent no message yet.
func (c *Conn) Fresh() bool { return c.transaction == "" }

// nextTransaction takes turns with two ids, since Artemis keeps a session for each id until the connection ends.
func (c *Conn) nextTransaction() string {
	if c.transaction == "1" {
		return "2"
	}
	return "1"
}

// awaitMessages waits for the receipts of all messages that were sent.
func (c *Conn) awaitMessages() (err error) {
	for err == nil && c.unconfirmed.Load() > 0 {
		err = c.Await(c.confirmed)
	}
	return err
}

// Commit implements [mq.Session].
func (c *Conn) Commit(ctx context.Context) error {
	defer c.Watch(ctx)()
	if err := c.request(c.buffer, frame.COMMIT, frame.Transaction, c.transaction); err != nil {
		return err
	}
	c.transaction = c.nextTransaction()
	return c.awaitMessages()
}

// Probe implements [mq.Session]. Only ActiveMQ Classic judges a message before its commit.
func (c *Conn) Probe(ctx context.Context, m mq.Outgoing) error {
	if c.broker != mq.Classic {
		return nil
	}
	if err := c.Fill(ctx, slices.Values([]mq.Outgoing{m})); err != nil {
		return err
	}
	defer c.Watch(ctx)()
	abort := appendFrame(c.buffer, frame.ABORT, frame.Transaction, c.transaction)
	c.transaction = c.nextTransaction()
	return c.Send(abort)
}

// encodeHead sets c.head to the header lines in the broker's spelling.
func (c *Conn) encodeHead(h *mq.Header) {
	c.head = c.head[:0]
	if c.broker == mq.RabbitMQ && h.Expires != 0 {
		c.head = appendRabbitExpiration(c.head, h.Expires)
	}
	c.head = AppendHead(c.head, h)
	if c.broker == mq.Artemis {
		plain := len(c.head)
		c.head = slices.Delete(appendArtemisHead(c.head, c.head), 0, plain)
	}
}

// appendBody finishes a SEND frame. It is content-length that makes a BytesMessage.
func (c *Conn) appendBody(dst []byte, m mq.Outgoing) []byte {
	text := m.Kind == mq.Text
	switch {
	case text && c.javaText && len(m.Body) > 0:
		return append(mq.AppendJavaText(append(dst, '\n'), m.Body), 0)
	case text && (len(m.Body) == 0 && c.broker == mq.Artemis || c.broker == mq.Classic && (len(m.Body) == 0 || hasNUL(m.Body))):
		// Unmarked, empty text could not be told from a MapMessage when it is read, and a NUL would end the body.
		dst = append(dst, MessageTypeHeader+":text\n"...)
	case text && !hasNUL(m.Body):
		return append(append(append(dst, '\n'), m.Body...), 0)
	}
	dst = strconv.AppendInt(append(dst, frame.ContentLength+":"...), int64(len(m.Body)), 10)
	return append(append(append(dst, "\n\n"...), m.Body...), 0)
}

func hasNUL(body []byte) bool { return bytes.IndexByte(body, 0) >= 0 }
