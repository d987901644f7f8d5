package nats

import (
	"bytes"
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

// texts holds a text for each row in one string, so that taking one allocates nothing.
type texts struct {
	data    string
	offsets []int32 // nil if every row has all of data
}

func (t texts) at(row int32) string {
	if t.offsets == nil {
		return t.data
	}
	return t.data[t.offsets[row]:t.offsets[row+1]]
}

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
	output   *Output
	target   *target
	subjects texts
	headers  []texts
	attempts int

	scratch []byte
	ends    []int
	msg     nats.Msg
	values  []string // what msg.Header points at
}

var stagedPool = sync.Pool{New: func() any { return &staged{msg: nats.Msg{Header: nats.Header{}}} }}

// Stage encodes a batch.
func (o *Output) Stage(batch components.Batch, _ *components.Output) (components.Delivery, error) {
	s := stagedPool.Get().(*staged)
	s.Reset(batch)
	s.output, s.target, s.attempts = o, o.target.Load(), 0
	s.fillSubjects()
	for i := range o.Headers {
		s.headers = append(s.headers, s.fill(&o.Headers[i].Value, checkHeaderValue, true))
	}
	var ids texts
	if o.MessageID.Text != "" {
		ids = s.fill(&o.MessageID, checkHeaderValue, false)
	}
	s.encode()
	if o.defaultIDs {
		s.nameByOrigin()
	} else if o.MessageID.Text != "" {
		s.nameBy(ids)
	}
	s.measure()
	s.leaveOutSent()
	return components.Delivery{Commit: s.commit}, nil
}

// fill leaves the text empty where an optional value is null.
func (s *staged) fill(template *components.Template, check func([]byte, bool) error, optional bool) texts {
	if template.Fixed() {
		return texts{data: template.Pattern(nil)}
	}
	filled, failed := template.Fill(s.Batch.Record, nil, check)
	for _, failure := range failed {
		if !optional || !errors.As(failure.Err, new(components.NullValueError)) {
			s.RejectRow(failure.Row, failure.Err)
		}
	}
	return texts{string(filled.Data), filled.Offsets}
}

func checkHeaderValue(value []byte, _ bool) error {
	if bytes.ContainsAny(value, "\r\n") {
		return errors.New("a header cannot hold a line break")
	}
	return nil
}

func (s *staged) fillSubjects() {
	s.subjects = s.fill(&s.output.Subject, checkToken, false)
	if s.subjects.offsets == nil {
		return
	}
	// Subjects that start so command the server, and are for the job to write, never for a row.
	reserved := s.output.Subject.Text[0] != '$'
	for row := range s.Batch.Len() {
		subject := s.subjects.at(int32(row))
		if err := s.output.Connection.checkSubject(subject, false); err != nil {
			s.RejectRow(row, err)
		} else if reserved && subject[0] == '$' {
			s.RejectRow(row, fmt.Errorf("subject %q starts with $, which is reserved for the server", subject))
		} else if s.target.subjects != nil && !covered(subject, s.target.subjects) {
			s.RejectRow(row, fmt.Errorf("stream %s does not store subject %q", s.output.Stream, subject))
		}
	}
}

// encode makes the messages. Where the format puts many rows in one, they must share its subject and headers.
func (s *staged) encode() {
	var together func(a, b int32) bool
	if s.output.MessageID.Text != "" {
		together = func(_, _ int32) bool { return false } // the user's ids name single rows
	} else if s.subjects.offsets != nil || slices.ContainsFunc(s.headers, func(h texts) bool { return h.offsets != nil }) {
		together = s.sameAddress
	}
	s.Encode(s.output.encoder, s.bodyLimit, together)
}

// bodyLimit leaves room for the headers, or for NATS Streaming's envelope.
func (s *staged) bodyLimit(row int32) int {
	return max(s.target.maxSize-s.headerSize(row)-len(s.subjects.at(row))-512, s.target.maxSize/2)
}

func (s *staged) sameAddress(a, b int32) bool {
	return s.subjects.at(a) == s.subjects.at(b) &&
		!slices.ContainsFunc(s.headers, func(h texts) bool { return h.at(a) != h.at(b) })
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
	common := s.target.epoch + "\x00" + o.name + "\x00" + s.Batch.Source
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

// A header block has a first line, "name: value" lines, and an empty line.
const (
	headerBlockSize = len("NATS/1.0\r\n\r\n")
	headerLineSize  = len(": \r\n")
)

func (s *staged) headerSize(row int32) (size int) {
	for i, values := range s.headers {
		if value := values.at(row); value != "" {
			size += len(s.output.Headers[i].Key) + headerLineSize + len(value)
		}
	}
	return size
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
		if m.Size > s.target.maxSize {
			s.Reject(m, fmt.Errorf("the message has %d bytes, over the server's limit of %d", m.Size, s.target.maxSize))
		}
	}
}

// publish writes one message to the connection's buffer.
func (s *staged) publish(c *conn, m *outgoing, reply string) error {
	s.msg.Subject, s.msg.Reply, s.msg.Data = s.subjects.at(m.Row), reply, m.Body
	if len(s.headers) > 0 || m.Meta.id != "" {
		s.values = slices.Grow(s.values[:0], len(s.headers)+1)[:len(s.headers)+1]
		for i, values := range s.headers {
			s.setHeader(i, s.output.Headers[i].Key, values.at(m.Row))
		}
		if m.Meta.id != "" {
			s.setHeader(len(s.headers), jetstream.MsgIDHeader, m.Meta.id)
		}
	}
	m.Meta.sends++
	err := c.nc.PublishMsg(&s.msg)
	if errors.Is(err, nats.ErrMaxPayload) || errors.Is(err, nats.ErrHeadersNotSupported) {
		return fmt.Errorf("this server takes less than the one that the output opened with: %w", err)
	}
	return components.Passing(err)
}

func (s *staged) setHeader(slot int, name, value string) {
	s.values[slot] = value
	if value == "" {
		delete(s.msg.Header, name)
	} else {
		s.msg.Header[name] = s.values[slot : slot+1]
	}
}

func (s *staged) commit(ctx context.Context, borrowed components.Conn, out *components.Output) error {
	var err error
	s.attempts++
	switch c, _ := borrowed.(*conn); {
	case c == nil: // a dry run
	case c.streaming != nil:
		err = s.commitStreaming(ctx, c)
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
	clear(s.msg.Header)
	s.headers = s.headers[:0]
	stagedPool.Put(s)
	return nil
}
