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
	"github.com/jobrun/jobrun/internal/state"
	"github.com/jobrun/jobrun/schema"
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
type outgoing struct {
	row, end int32 // it holds the rows from row up to end
	body     []byte
	id       string
	size     int
	// done says that the server has confirmed it, or that it is rejected.
	done     bool
	sends    int32  // how often this run has published it
	sequence uint64 // its place in the stream
	// duplicate says that the stream dropped it, since it had the id before this run sent it.
	duplicate bool
}

// staged is a batch on its way out. It is reused once it is committed.
type staged struct {
	output   *Output
	target   *target
	batch    components.Batch
	subjects texts
	headers  []texts
	messages []outgoing
	// bad holds the rows that will not be delivered, and why.
	bad      map[int]error
	attempts int
	next     int // every message before this one is done

	encoded components.Messages
	scratch []byte
	ends    []int
	msg     nats.Msg
	values  []string // what msg.Header points at
}

var stagedPool = sync.Pool{New: func() any { return &staged{msg: nats.Msg{Header: nats.Header{}}} }}

// Stage encodes a batch.
func (o *Output) Stage(batch components.Batch, _ *components.Output) (components.Delivery, error) {
	s := stagedPool.Get().(*staged)
	s.output, s.target, s.batch, s.attempts, s.next = o, o.target.Load(), batch, 0, 0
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

func (s *staged) fail(row int, err error) {
	if s.bad == nil {
		s.bad = map[int]error{}
	}
	if s.bad[row] == nil {
		s.bad[row] = err
	}
}

// reject marks a message as one that cannot be delivered.
func (s *staged) reject(m *outgoing, err error) {
	m.done = true
	for row := m.row; row < m.end; row++ {
		s.fail(int(row), err)
	}
}

// fill leaves the text empty where an optional value is null.
func (s *staged) fill(template *components.Template, check func([]byte, bool) error, optional bool) texts {
	if template.Fixed() {
		return texts{data: template.Pattern(nil)}
	}
	filled, failed := template.Fill(s.batch.Record, nil, check)
	for _, failure := range failed {
		if !optional || !errors.As(failure.Err, new(components.NullValueError)) {
			s.fail(failure.Row, failure.Err)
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
	for row := range s.batch.Len() {
		subject := s.subjects.at(int32(row))
		if err := s.output.Connection.checkSubject(subject, false); err != nil {
			s.fail(row, err)
		} else if reserved && subject[0] == '$' {
			s.fail(row, fmt.Errorf("subject %q starts with $, which is reserved for the server", subject))
		} else if s.target.subjects != nil && !covered(subject, s.target.subjects) {
			s.fail(row, fmt.Errorf("stream %s does not store subject %q", s.output.Stream, subject))
		}
	}
}

// encode makes the messages. Where the format puts many rows in one, they must share its subject and headers.
func (s *staged) encode() {
	rows := s.batch.Len()
	s.encodeRows(0, rows)
	alike := s.subjects.offsets == nil && !slices.ContainsFunc(s.headers, func(h texts) bool { return h.offsets != nil })
	manyRows := func(m outgoing) bool { return m.end > m.row+1 }
	if alike && s.bad == nil && s.output.MessageID.Text == "" || !slices.ContainsFunc(s.messages, manyRows) {
		return
	}
	s.messages = s.messages[:0]
	for start := 0; start < rows; start++ {
		if s.bad[start] != nil {
			continue
		}
		end := start + 1
		// The user's ids name single rows, so each then gets a message.
		for end < rows && s.bad[end] == nil && s.output.MessageID.Text == "" && s.sameAddress(int32(start), int32(end)) {
			end++
		}
		s.encoded.Data = s.encoded.Data[len(s.encoded.Data):]
		s.encodeRows(start, end)
		start = end - 1
	}
}

func (s *staged) sameAddress(a, b int32) bool {
	return s.subjects.at(a) == s.subjects.at(b) &&
		!slices.ContainsFunc(s.headers, func(h texts) bool { return h.at(a) != h.at(b) })
}

func (s *staged) encodeRows(start, end int) {
	record := s.batch.Record
	if end-start < s.batch.Len() {
		rows := make([]int32, end-start)
		for i := range rows {
			rows[i] = int32(start + i)
		}
		record = schema.TakeRecord(record, rows, nil)
		defer record.Release()
	}
	encoded := &s.encoded
	*encoded = components.Messages{Data: encoded.Data[:0], Ends: encoded.Ends[:0], Rows: encoded.Rows[:0]}
	// The rest of the limit is left for the headers, or for NATS Streaming's envelope.
	encoded.Limit = max(s.target.maxSize-s.headerSize(int32(start))-len(s.subjects.at(int32(start)))-512, s.target.maxSize/2)
	refused := map[int32]bool{}
	for _, failure := range s.output.encoder.Encode(record, encoded) {
		s.fail(start+failure.Row, failure.Err)
		refused[int32(start+failure.Row)] = true
	}
	for i, row := range encoded.Rows {
		m := outgoing{row: int32(start) + row, end: int32(end), body: encoded.At(i)}
		if i+1 < len(encoded.Rows) {
			m.end = int32(start) + encoded.Rows[i+1]
		}
		for m.end > m.row+1 && refused[m.end-1] {
			m.end--
		}
		if s.bad[int(m.row)] != nil {
			m.done = true
		}
		s.messages = append(s.messages, m)
	}
}

func (s *staged) nameBy(ids texts) {
	for i := range s.messages {
		m := &s.messages[i]
		// The client trims headers, which would make different ids the same.
		m.id = ids.at(m.row)
		if m.id == "" || m.id != strings.TrimSpace(m.id) {
			s.reject(m, fmt.Errorf("message_id %.100q is empty, or starts or ends with a space", m.id))
		}
	}
}

// nameByOrigin gives each message an id that it has again after a retry or a crash. A message
// of many rows is named by its first and last, so that one cut differently is not taken for a repeat.
func (s *staged) nameByOrigin() {
	o := s.output
	rows := components.RowIDs{Batch: s.batch}
	// The server searches, stores and remembers every id, so all but the row's place is cut to a hash.
	common := s.target.epoch + "\x00" + o.name + "\x00" + s.batch.Source
	seed, format1 := xxh3.HashString(common), state.IsFormat1Epoch(s.target.epoch)
	prefix, subject := make([]byte, 0, 12), ""
	if format1 {
		hash := sha256.Sum256([]byte(common))
		prefix = base64.RawURLEncoding.AppendEncode(prefix, hash[:9])
	}
	serial := o.serial.Add(uint64(len(s.messages))) - uint64(len(s.messages))
	all, ends := s.scratch[:0], s.ends[:0]
	for i := range s.messages {
		m := &s.messages[i]
		// A stream drops an id that it has seen on any subject, so a row that now goes to another needs another.
		if !format1 && (i == 0 || s.subjects.at(m.row) != subject) {
			var hash [8]byte
			subject = s.subjects.at(m.row)
			binary.BigEndian.PutUint64(hash[:], xxh3.HashStringSeed(subject, seed))
			prefix = base64.RawURLEncoding.AppendEncode(prefix[:0], hash[:])
		}
		start := len(all)
		all = append(all, prefix...)
		if s.batch.Origin != nil {
			all = rows.Append(all, int(m.row))
		}
		if len(all) == start+len(prefix) {
			all = append(append(append(all[:start], s.target.runID...), '/'), o.name...)
			all = strconv.AppendUint(append(all, '/'), serial+uint64(i), 10)
		} else if m.end > m.row+1 {
			all = rows.Append(append(all, '-'), int(m.end-1))
		}
		ends = append(ends, len(all))
	}
	ids, start := string(all), 0
	for i, end := range ends {
		s.messages[i].id, start = ids[start:end], end
	}
	s.scratch, s.ends = all, ends
}

// leaveOutSent marks as duplicates the messages that an unfinished run has stored.
func (s *staged) leaveOutSent() {
	sent := s.target.sent
	if sent == nil || len(sent.ids) == 0 {
		return
	}
	for i := range s.messages {
		if m := &s.messages[i]; !m.done && sent.has(m.id) {
			m.done, m.duplicate = true, true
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
	for i := range s.messages {
		m := &s.messages[i]
		m.size = s.headerSize(m.row)
		if m.id != "" {
			m.size += len(jetstream.MsgIDHeader) + headerLineSize + len(m.id)
		}
		if m.size > 0 {
			m.size += headerBlockSize
		}
		m.size += len(m.body)
		if m.size > s.target.maxSize {
			s.reject(m, fmt.Errorf("the message has %d bytes, over the server's limit of %d", m.size, s.target.maxSize))
		}
	}
}

// publish writes one message to the connection's buffer.
func (s *staged) publish(c *conn, m *outgoing, reply string) error {
	s.msg.Subject, s.msg.Reply, s.msg.Data = s.subjects.at(m.row), reply, m.body
	if len(s.headers) > 0 || m.id != "" {
		s.values = slices.Grow(s.values[:0], len(s.headers)+1)[:len(s.headers)+1]
		for i, values := range s.headers {
			s.setHeader(i, s.output.Headers[i].Key, values.at(m.row))
		}
		if m.id != "" {
			s.setHeader(len(s.headers), jetstream.MsgIDHeader, m.id)
		}
	}
	m.sends++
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
	case c == nil: // a mode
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
	var rejects []schema.RowError
	for row, reason := range s.bad {
		rejects = append(rejects, schema.RowError{Row: row, Err: reason})
	}
	slices.SortFunc(rejects, func(a, b schema.RowError) int { return a.Row - b.Row })
	out.Reject(s.batch, rejects...)
	for i := range s.messages {
		if m := &s.messages[i]; m.duplicate {
			out.Duplicates += int(m.end - m.row)
		}
	}

	clear(s.msg.Header)
	s.batch, s.bad, s.headers, s.messages = components.Batch{}, nil, s.headers[:0], s.messages[:0]
	stagedPool.Put(s)
	return nil
}
