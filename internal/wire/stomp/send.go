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
	if c.transaction == 0 {
		c.transaction++
		frames = appendFrame(frames, frame.BEGIN, frame.Transaction, strconv.Itoa(c.transaction))
	}
	start := AppendHeader([]byte(frame.SEND+"\n"), frame.Transaction, strconv.AppendInt(nil, int64(c.transaction), 10))
	if !c.classic {
		// RabbitMQ answers COMMIT before the messages are stored; only their own receipts say that they are.
		start = AppendHeader(start, frame.Receipt, []byte(messageReceipt))
	}
	for m := range messages {
		if !c.classic {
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
	return c.request(frames, frame.BEGIN, frame.Transaction, strconv.Itoa(c.transaction+1))
}

// Commit returns once the broker has stored what Fill sent. After an error it may have stored any part.
func (c *Conn) Commit(ctx context.Context) error {
	defer c.watch(ctx)()
	err := c.request(c.buffer, frame.COMMIT, frame.Transaction, strconv.Itoa(c.transaction))
	c.transaction++
	for err == nil && c.unconfirmed.Load() > 0 {
		err = c.await(c.confirmed)
	}
	return err
}

// Probe returns the error that ActiveMQ would give for a message, and delivers nothing.
// Other brokers judge a message only at its commit.
func (c *Conn) Probe(ctx context.Context, m Outgoing) error {
	if !c.classic {
		return nil
	}
	if err := c.Fill(ctx, slices.Values([]Outgoing{m})); err != nil {
		return err
	}
	defer c.watch(ctx)()
	c.transaction++
	return c.write(appendFrame(c.buffer, frame.ABORT, frame.Transaction, strconv.Itoa(c.transaction-1)))
}

// appendMessage finishes a SEND frame. It is content-length that makes a BytesMessage.
func (c *Conn) appendMessage(dst []byte, m Outgoing) []byte {
	dst = append(dst, m.Head...)
	if m.Expires != 0 {
		dst = append(strconv.AppendInt(append(dst, "expires:"...), m.Expires, 10), '\n')
	}
	switch {
	case m.Text && c.classic && len(m.Body) > 0:
		return append(appendJavaText(append(dst, '\n'), m.Body), 0)
	case m.Text && c.classic:
		// Unmarked, empty text could not be told from a MapMessage when it is read.
		dst = append(dst, messageTypeHeader+":text\n"...)
	case m.Text && bytes.IndexByte(m.Body, 0) < 0:
		return append(append(append(dst, '\n'), m.Body...), 0)
	}
	dst = strconv.AppendInt(append(dst, frame.ContentLength+":"...), int64(len(m.Body)), 10)
	return append(append(append(dst, "\n\n"...), m.Body...), 0)
}
