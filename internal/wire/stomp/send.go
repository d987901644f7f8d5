package stomp

import (
	"bytes"
	"context"
	"iter"
	"slices"
	"strconv"

	"github.com/go-stomp/stomp/v3/frame"
)

// writeBytes is how much is gathered for one write, so that the broker starts early and the buffer stays small.
const writeBytes = 32 << 10

// Outgoing is a message to send.
type Outgoing struct {
	// Head has header lines from [AppendHeader], the destination among them.
	Head []byte
	Body []byte
	// Text makes it a TextMessage, whose Body must be valid UTF-8. Otherwise it is a BytesMessage.
	Text bool
	// Expires is in milliseconds since 1970, or zero for never.
	Expires int64
}

// Fill sends messages into a transaction, and returns once the broker has read
// them. Nobody sees them before Commit, which must be the next call.
func (c *Conn) Fill(ctx context.Context, messages iter.Seq[Outgoing]) error {
	defer c.watch(ctx)()
	if c.buffer == nil {
		c.buffer = make([]byte, 0, 2*writeBytes)
	}
	frames := c.buffer
	if c.transaction == "" {
		c.transaction = c.nextTransaction()
		frames = appendFrame(frames, frame.BEGIN, frame.Transaction, c.transaction)
	}
	start := AppendHeader([]byte(frame.SEND+"\n"), frame.Transaction, []byte(c.transaction))
	if c.broker != classic {
		// RabbitMQ answers COMMIT before the messages are stored; only their own receipts say that they are.
		start = AppendHeader(start, frame.Receipt, []byte(messageReceipt))
	}
	for m := range messages {
		if c.broker != classic {
			c.unconfirmed.Add(1)
		}
		if frames = c.appendMessage(append(frames, start...), m); len(frames) >= writeBytes {
			if err := c.write(frames); err != nil {
				return err
			}
			frames = c.buffer
		}
	}
	// After refusing one frame, brokers still commit the rest, so COMMIT must wait for any
	// refusal. A receipt on the last SEND would cost a disk sync; one on the next BEGIN is free.
	err := c.request(frames, frame.BEGIN, frame.Transaction, c.nextTransaction())
	if err == nil && c.broker == artemis {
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
		err = c.await(c.confirmed)
	}
	return err
}

// Commit returns once the broker has stored what Fill sent. After an error it may have stored any part.
func (c *Conn) Commit(ctx context.Context) error {
	defer c.watch(ctx)()
	if err := c.request(c.buffer, frame.COMMIT, frame.Transaction, c.transaction); err != nil {
		return err
	}
	c.transaction = c.nextTransaction()
	return c.awaitMessages()
}

// Probe returns the error that ActiveMQ would give for a message, and delivers nothing.
// Other brokers judge a message only at its commit.
func (c *Conn) Probe(ctx context.Context, m Outgoing) error {
	if c.broker != classic {
		return nil
	}
	if err := c.Fill(ctx, slices.Values([]Outgoing{m})); err != nil {
		return err
	}
	defer c.watch(ctx)()
	abort := appendFrame(c.buffer, frame.ABORT, frame.Transaction, c.transaction)
	c.transaction = c.nextTransaction()
	return c.write(abort)
}

// appendMessage finishes a SEND frame. It is content-length that makes a BytesMessage.
func (c *Conn) appendMessage(dst []byte, m Outgoing) []byte {
	if c.broker == rabbit && m.Expires != 0 {
		dst = appendRabbitExpiration(dst, m.Expires)
	}
	if c.broker == artemis {
		dst = appendArtemisHead(dst, m.Head)
	} else {
		dst = append(dst, m.Head...)
	}
	if m.Expires != 0 {
		dst = append(strconv.AppendInt(append(dst, "expires:"...), m.Expires, 10), '\n')
	}
	switch {
	case m.Text && c.broker == classic && len(m.Body) > 0:
		return append(appendJavaText(append(dst, '\n'), m.Body), 0)
	case m.Text && len(m.Body) == 0 && (c.broker == classic || c.broker == artemis):
		// Unmarked, empty text could not be told from a MapMessage when it is read.
		dst = append(dst, messageTypeHeader+":text\n"...)
	case m.Text && bytes.IndexByte(m.Body, 0) < 0:
		return append(append(append(dst, '\n'), m.Body...), 0)
	}
	dst = strconv.AppendInt(append(dst, frame.ContentLength+":"...), int64(len(m.Body)), 10)
	return append(append(append(dst, "\n\n"...), m.Body...), 0)
}
