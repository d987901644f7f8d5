// Package outbox holds the messages of one batch until a broker has confirmed them.
//
// A sink's Stage fills an [Outbox]. Its Commit takes windows from it, sends them, and confirms or rejects each
// message as the broker answers. After a passing fault the next window starts at the first unconfirmed message,
// so that nothing is lost and the order holds. Commit ends with [Outbox.Finish].
package outbox

import (
	"maps"
	"math"
	"slices"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/schema"
)

type state uint8

const (
	pending   state = iota
	confirmed       // it is sent again if one before it stays pending
	closed          // it is rejected or skipped, and never sent again
)

// Message is one outgoing message. Meta is what its protocol adds, such as headers.
type Message[M any] struct {
	// It holds the rows from Row up to End.
	Row, End int32
	Body     []byte
	// Size counts against the bytes of a window. It starts as the size of the body.
	Size int
	Meta M
	// Duplicate says that the broker had the message already.
	Duplicate bool

	state state
}

// Pending reports whether the message is neither confirmed, rejected nor skipped.
func (m *Message[M]) Pending() bool { return m.state == pending }

// Confirm notes that the broker has the message.
func (m *Message[M]) Confirm() { m.state = max(m.state, confirmed) }

// Skip leaves the message out without rejecting its rows, because the broker is known to have it.
func (m *Message[M]) Skip() { m.state = closed }

// Outbox is one batch on its way to a broker. It is for one goroutine at a time.
type Outbox[M any] struct {
	Batch    components.Batch
	Messages []Message[M]

	next    int // no message before this one is pending
	end     int // the latest window ends before this one
	window  []*Message[M]
	rejects map[int]error
	encoded components.Messages
}

// Reset empties the outbox for another batch, and keeps its buffers.
func (o *Outbox[M]) Reset(batch components.Batch) {
	o.Batch, o.Messages, o.rejects = batch, o.Messages[:0], nil
	o.next, o.end = 0, 0
}

// Add appends a message that holds the rows from row up to end. If its first row is rejected, it is never sent.
func (o *Outbox[M]) Add(row, end int, body []byte, meta M) {
	o.Messages = append(o.Messages, Message[M]{})
	m := &o.Messages[len(o.Messages)-1] // it is filled in place, which spares a copy for each row
	m.Row, m.End, m.Body, m.Size, m.Meta = int32(row), int32(end), body, len(body), meta
	if o.RowRejected(row) {
		m.state = closed
	}
}

// RejectRow rejects a row that has no message yet. The first reason counts.
func (o *Outbox[M]) RejectRow(row int, reason error) {
	if o.rejects == nil {
		o.rejects = map[int]error{}
	}
	if o.rejects[row] == nil {
		o.rejects[row] = reason
	}
}

// RowRejected reports whether the row is rejected, by itself or with its message.
func (o *Outbox[M]) RowRejected(row int) bool { return o.rejects != nil && o.rejects[row] != nil }

// Reject gives a message up, and rejects its rows.
func (o *Outbox[M]) Reject(m *Message[M], reason error) {
	m.state = closed
	for row := m.Row; row < m.End; row++ {
		o.RejectRow(int(row), reason)
	}
}

// RejectWhere rejects each pending message for which refusal gives a reason, and returns how many they are.
func (o *Outbox[M]) RejectWhere(refusal func(m *Message[M]) error) (rejected int) {
	for i := o.next; i < len(o.Messages); i++ {
		if m := &o.Messages[i]; m.Pending() {
			if reason := refusal(m); reason != nil {
				o.Reject(m, reason)
				rejected++
			}
		}
	}
	return rejected
}

// Limit bounds a window, which always has room for one message. Zero is no bound.
type Limit struct{ Messages, Bytes int }

// Window returns the messages to send next, or none when all are done. It is valid until the next call.
// It starts at the first unconfirmed message. Those behind it are sent again even if they were confirmed, which keeps the order.
func (o *Outbox[M]) Window(limit Limit) []*Message[M] {
	if limit.Messages == 0 {
		limit.Messages = math.MaxInt
	}
	if o.Waiting() {
		o.Rewind(o.next)
	}
	o.window = slices.Grow(o.window[:0], min(limit.Messages, len(o.Messages)-o.next))
	bytes := 0
	for o.end = o.next; o.end < len(o.Messages) && len(o.window) < limit.Messages; o.end++ {
		m := &o.Messages[o.end]
		if !m.Pending() {
			continue
		}
		bytes += m.Size
		if limit.Bytes > 0 && bytes > limit.Bytes && len(o.window) > 0 {
			break
		}
		o.window = append(o.window, m)
	}
	return o.window
}

// Waiting reports whether a message of the latest window is still pending.
func (o *Outbox[M]) Waiting() bool {
	for o.next < len(o.Messages) && !o.Messages[o.next].Pending() {
		o.next++
	}
	return o.next < o.end
}

// Send calls send for one window after another until all messages are done. Send must confirm or reject
// at least one message, or return an error.
func (o *Outbox[M]) Send(limit Limit, send func(window []*Message[M]) error) error {
	for window := o.Window(limit); len(window) > 0; window = o.Window(limit) {
		if err := send(window); err != nil {
			return err
		}
	}
	return nil
}

// Confirm notes that the broker has all of the messages.
func Confirm[M any](messages []*Message[M]) {
	for _, m := range messages {
		m.Confirm()
	}
}

// Rewind has the confirmed messages sent again, from the one with the given index on.
func (o *Outbox[M]) Rewind(first int) {
	o.next = min(o.next, first)
	for i := first; i < len(o.Messages); i++ {
		if m := &o.Messages[i]; m.state == confirmed {
			m.state = pending
		}
	}
}

// Rejects returns the rejected rows in ascending order.
func (o *Outbox[M]) Rejects() (rejects []schema.RowError) {
	for _, row := range slices.Sorted(maps.Keys(o.rejects)) {
		rejects = append(rejects, schema.RowError{Row: row, Err: o.rejects[row]})
	}
	return rejects
}

// Finish reports the rejects and duplicates, once no message is pending.
func (o *Outbox[M]) Finish(out *components.Output) {
	out.Reject(o.Batch, o.Rejects()...)
	for i := range o.Messages {
		if m := &o.Messages[i]; m.Duplicate {
			out.Duplicates += int(m.End - m.Row)
		}
	}
}
