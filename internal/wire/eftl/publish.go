package eftl

import (
	"context"
	"math"
)

type publishAck struct {
	seq int64
	err *Error
}

// publishBatch follows the acks of one Publish.
type publishBatch struct {
	first     int64 // the seq of its first message
	acked     []bool
	confirmed int // how many at the start are acked
	refused   int // the first that the server refused, if err is set
	err       *Error
	done      chan struct{}
}

// MaxBody returns the size of the largest message that the server takes.
func (c *Conn) MaxBody() int {
	if c.welcome.MaxSize <= 0 {
		return math.MaxInt
	}
	return c.welcome.MaxSize - publishOverhead
}

// Publish sends count messages, which may be replies, in one write and waits for their acks.
// It returns how many, counted from the first, are confirmed.
func (c *Conn) Publish(ctx context.Context, count int, message func(i int) ([]byte, Reply)) (int, error) {
	if count == 0 {
		return 0, nil
	}
	c.publishing.Lock()
	defer c.publishing.Unlock()
	defer c.guard(ctx)()
	c.mu.Lock()
	batch := &publishBatch{first: c.lastSeq + 1, acked: make([]bool, count), done: make(chan struct{})}
	c.batch, c.lastSeq = batch, c.lastSeq+int64(count)
	c.mu.Unlock()

	err := c.link.send(count, func(dst []byte, i int) []byte {
		body, reply := message(i)
		if reply.to != nil {
			return appendReply(dst, batch.first+int64(i), reply, body)
		}
		return appendPublish(dst, batch.first+int64(i), body)
	})
	if c.sent(err) == nil {
		select {
		case <-batch.done:
		case <-c.Done():
		}
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.batch = nil
	switch {
	case batch.err != nil:
		return min(batch.confirmed, batch.refused), batch.err
	case batch.confirmed < count:
		return batch.confirmed, c.Err()
	}
	return count, nil
}

// applyAcks applies acks to the batch in flight. From protocol 1 on an ack confirms one
// publish. Before that it may stand for all earlier ones too, as it does in release 3.
func (c *Conn) applyAcks(acks []publishAck) {
	c.mu.Lock()
	defer c.mu.Unlock()
	batch := c.batch
	if batch == nil || batch.confirmed == len(batch.acked) {
		return
	}
	for _, ack := range acks {
		if ack.seq < batch.first || ack.seq >= batch.first+int64(len(batch.acked)) {
			continue
		}
		last := int(ack.seq - batch.first)
		first := last
		if c.welcome.Protocol < 1 {
			first = min(last, batch.confirmed)
		}
		if ack.err != nil && (batch.err == nil || first < batch.refused) {
			batch.refused, batch.err = first, ack.err
		}
		for i := first; i <= last; i++ {
			batch.acked[i] = true
		}
		for batch.confirmed < len(batch.acked) && batch.acked[batch.confirmed] {
			batch.confirmed++
		}
	}
	if batch.confirmed == len(batch.acked) {
		close(batch.done)
	}
}
