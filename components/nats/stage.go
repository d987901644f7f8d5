package nats

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/zeebo/xxh3"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/outbox"
	"github.com/jobrun/jobrun/internal/state"
)

// outgoing is one message of a staged batch.
type outgoing = outbox.Message[tracking]

// tracking is what JetStream needs to know of a message.
type tracking struct {
	id       string
	sends    int32  // how often this run has published it
	sequence uint64 // its place in the stream
}

// staged is a batch on its way out. It is reused once it is committed.
type staged struct {
	outbox.Outbox[tracking]
	addressed
	output   *Output
	target   *target
	replyTo  texts
	attempts int

	scratch []byte
	ends    []int
}

var stagedPool = sync.Pool{New: func() any { return new(staged) }}

// Stage encodes a batch.
func (o *Output) Stage(batch components.Batch, _ *components.Output) (components.Delivery, error) {
	s := stagedPool.Get().(*staged)
	s.Reset(batch)
	s.output, s.target, s.replyTo, s.attempts = o, o.target.Load(), texts{}, 0
	s.fill(o.address(), batch.Record, s.RejectRow)
	s.checkSubjects()
	if o.ReplyTo != nil {
		s.replyTo = s.fillSubjects(o.ReplyTo, optional)
	}
	switch {
	case o.MessageID.Text != "":
		ids := s.fillTemplate(&o.MessageID, checkHeaderValue, required)
		s.Encode(o.encoder, s.bodyLimit, outbox.Apart) // the user's ids name single rows
		s.nameBy(ids)
	case s.subjects.varies() || s.replyTo.varies() || slices.ContainsFunc(s.values, texts.varies):
		s.Encode(o.encoder, s.bodyLimit, s.sameAddress)
	default:
		s.Encode(o.encoder, s.bodyLimit, nil)
	}
	if o.defaultIDs {
		s.nameByOrigin()
	}
	s.measure()
	s.leaveOutSent()
	return components.Delivery{Commit: s.commit}, nil
}

// checkSubjects rejects the rows whose subject the stream does not store, or that would come back unchanged.
func (s *staged) checkSubjects() {
	o, stored := s.output, s.target.subjects
	if !s.subjects.varies() || stored == nil && o.echo == nil {
		return
	}
	for row := range s.Batch.Len() {
		switch subject := s.subjects.at(int32(row)); {
		case s.RowRejected(row):
		case stored != nil && !covered(subject, stored):
			s.RejectRow(row, fmt.Errorf("stream %s does not store subject %q", o.Stream, subject))
		case o.echo != nil && o.echo.receives(o, subject):
			s.RejectRow(row, fmt.Errorf("%s reads subject %q, so the row would go round for ever", o.echo.name, subject))
		}
	}
}

// bodyLimit leaves room for the headers, or for NATS Streaming's envelope.
func (s *staged) bodyLimit(row int32) int {
	return max(s.target.maxSize-s.headerSize(row)-len(s.subjects.at(row))-512, s.target.maxSize/2)
}

func (s *staged) sameAddress(a, b int32) bool {
	return s.subjects.at(a) == s.subjects.at(b) && s.replyTo.at(a) == s.replyTo.at(b) &&
		!slices.ContainsFunc(s.values, func(h texts) bool { return h.at(a) != h.at(b) })
}

func (s *staged) nameBy(ids texts) {
	for i := range s.Messages {
		m := &s.Messages[i]
		// The client trims headers, which would make different ids the same.
		m.Meta.id = ids.at(m.Row)
		if m.Meta.id == "" || m.Meta.id != strings.TrimSpace(m.Meta.id) {
			s.Reject(m, fmt.Errorf("message_id %.100q is empty, or starts or ends with a space", m.Meta.id))
		}
	}
}

// nameByOrigin gives each message an id that it has again after a retry or a crash. A message
// of many rows is named by its first and last, so that one cut differently is not taken for a repeat.
func (s *staged) nameByOrigin() {
	o := s.output
	rows := components.RowIDs{Batch: s.Batch}
	// The server searches, stores and remembers every id, so all but the row's place is cut to a hash.
	common := s.target.epoch + "\x00" + o.firstNames.Of(o.name) + "\x00" + o.firstNames.Of(s.Batch.Source)
	seed, format1 := xxh3.HashString(common), state.IsFormat1Epoch(s.target.epoch)
	prefix, subject := make([]byte, 0, 12), ""
	if format1 {
		hash := sha256.Sum256([]byte(common))
		prefix = base64.RawURLEncoding.AppendEncode(prefix, hash[:9])
	}
	serial := o.serial.Add(uint64(len(s.Messages))) - uint64(len(s.Messages))
	all, ends := s.scratch[:0], s.ends[:0]
	for i := range s.Messages {
		m := &s.Messages[i]
		// A stream drops an id that it has seen on any subject, so a row that now goes to another needs another.
		if !format1 && (i == 0 || s.subjects.at(m.Row) != subject) {
			var hash [8]byte
			subject = s.subjects.at(m.Row)
			binary.BigEndian.PutUint64(hash[:], xxh3.HashStringSeed(subject, seed))
			prefix = base64.RawURLEncoding.AppendEncode(prefix[:0], hash[:])
		}
		start := len(all)
		all = append(all, prefix...)
		if s.Batch.Origin != nil {
			all = rows.Append(all, int(m.Row))
		}
		if len(all) == start+len(prefix) {
			all = append(append(append(all[:start], s.target.runID...), '/'), o.name...)
			all = strconv.AppendUint(append(all, '/'), serial+uint64(i), 10)
		} else if m.End > m.Row+1 {
			all = rows.Append(append(all, '-'), int(m.End-1))
		}
		ends = append(ends, len(all))
	}
	ids, start := string(all), 0
	for i, end := range ends {
		s.Messages[i].Meta.id, start = ids[start:end], end
	}
	s.scratch, s.ends = all, ends
}

// leaveOutSent marks as duplicates the messages that an unfinished run has stored.
func (s *staged) leaveOutSent() {
	sent := s.target.sent
	if sent == nil || len(sent.ids) == 0 {
		return
	}
	for i := range s.Messages {
		if m := &s.Messages[i]; m.Pending() && sent.has(m.Meta.id) {
			m.Duplicate = true
			m.Skip()
		}
	}
}

// measure rejects the messages that the server or the stream would not take.
func (s *staged) measure() {
	for i := range s.Messages {
		m := &s.Messages[i]
		m.Size = s.headerSize(m.Row)
		if m.Meta.id != "" {
			m.Size += len(jetstream.MsgIDHeader) + headerLineSize + len(m.Meta.id)
		}
		if m.Size > 0 {
			m.Size += headerBlockSize
		}
		m.Size += len(m.Body)
		if reply := s.replyTo.at(m.Row); reply != "" && len(reply)+len(s.subjects.at(m.Row)) > maxSubjects {
			s.Reject(m, fmt.Errorf("the subject and reply_to together have more than %d bytes", maxSubjects))
		}
		if m.Size > s.target.maxSize {
			s.Reject(m, fmt.Errorf("the message has %d bytes, over the server's limit of %d", m.Size, s.target.maxSize))
		}
	}
}

// publish writes one message to the connection's buffer.
func (s *staged) publish(c *conn, m *outgoing, reply string) error {
	m.Meta.sends++
	err := c.nc.PublishMsg(s.message(m.Row, reply, m.Meta.id, m.Body))
	if errors.Is(err, nats.ErrMaxPayload) || errors.Is(err, nats.ErrHeadersNotSupported) {
		return fmt.Errorf("this server takes less than the one that the output opened with: %w", err)
	}
	return components.Passing(err)
}

func (s *staged) commit(ctx context.Context, borrowed components.Conn, out *components.Output) error {
	var err error
	s.attempts++
	switch c, _ := borrowed.(*conn); {
	case c == nil: // a dry run
	case c.streaming != nil:
		err = s.Send(windowLimit, func(window []*outgoing) error { return s.publishStreaming(ctx, c, window) })
	case s.output.Stream != "":
		err = s.commitJetStream(ctx, c)
	default:
		err = s.commitCore(c)
	}
	if err != nil {
		return err
	}
	s.Finish(out)
	s.Reset(components.Batch{})
	s.record = nil
	stagedPool.Put(s)
	return nil
}
