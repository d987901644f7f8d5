package nats

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobrun/jobrun/components"
)

// ackInbox receives a stream's answers on one connection. The client's asynchronous publisher
// and orbit's fast one cost allocations for each message, and the latter cannot be cancelled.
type ackInbox struct {
	prefix  string
	id      string
	answers chan *nats.Msg
	windows int
}

// openWindow returns the start of the reply subjects for one window. Its last token is unique, as a batch id must be.
func (c *conn) openWindow() (string, error) {
	if c.acks == nil {
		acks := &ackInbox{prefix: c.nc.NewInbox() + ".", id: rand.Text()[:10], answers: make(chan *nats.Msg, 4*windowMessages)}
		if _, err := c.nc.ChanSubscribe(acks.prefix+">", acks.answers); err != nil {
			return "", components.Passing(err)
		}
		c.acks = acks
	}
	c.acks.windows++
	return c.acks.prefix + c.acks.id + strconv.Itoa(c.acks.windows) + ".", nil
}

// pubAck is any answer of a stream to a publisher.
type pubAck struct {
	Type      string              `json:"type"` // fast ingest: ack, gap or err before the last answer
	Stream    string              `json:"stream"`
	Sequence  uint64              `json:"seq"`
	Duplicate bool                `json:"duplicate"`
	Count     int                 `json:"count"` // fast ingest: how many of the batch are stored
	Error     *jetstream.APIError `json:"error"`
}

func (s *staged) commitJetStream(ctx context.Context, c *conn) error {
	err := s.publishAll(ctx, c)
	if err == nil && s.attempts > 1 && s.output.defaultIDs {
		s.restoreOrder()
		err = s.publishAll(ctx, c)
	}
	if err != nil {
		return fmt.Errorf("publishing to stream %s: %w", s.output.Stream, err)
	}
	// Until the repeats are over, the mark must stay where they are.
	if t := s.target; t.sent != nil && s.output.behindStream && t.newInARow.Load() >= windowMessages {
		return t.sent.follow(t.lastStored.Load())
	}
	return nil
}

// restoreOrder handles a stream that lost one message and stored later ones, as a cluster can while it changes leader.
// It gives those new ids, so that they are stored again after it.
// What an earlier run stored does not count, since a join may give the same rows in another order.
func (s *staged) restoreOrder() {
	var highest uint64
	for i, m := range s.Messages {
		if m.Meta.sequence > s.target.lastAtOpen && m.Meta.sequence < highest {
			s.resendFrom(i)
			return
		}
		highest = max(highest, m.Meta.sequence)
	}
}

func (s *staged) resendFrom(first int) {
	for i := first; i < len(s.Messages); i++ {
		m := &s.Messages[i]
		if m.Duplicate || m.Meta.sequence != 0 && m.Meta.sequence <= s.target.lastAtOpen {
			m.Skip()
		} else {
			m.Meta.id, m.Meta.sequence = m.Meta.id+"+", 0
		}
	}
	s.Rewind(first)
}

// publishAll uses fast ingest while all goes well. The plain way, with an answer for each message, finds out what did not.
func (s *staged) publishAll(ctx context.Context, c *conn) error {
	fast := s.target.fast && s.attempts == 1
	// After a fault one message goes alone. A stream that came back amid many would store only the later ones.
	probe := s.attempts > 1
	for {
		limit := windowLimit
		if probe || s.target.mayFill && !fast {
			limit.Messages = 1
		}
		window := s.Window(limit)
		if len(window) == 0 {
			return nil
		}
		prefix, err := c.openWindow()
		if err != nil {
			return err
		}
		probe = false
		// A stream that may fill would take the plain way one message at a time.
		if fast && len(window) > 1 && (s.target.mayFill || !s.expectsDuplicates()) {
			fast, err = s.publishFast(ctx, c, prefix, window)
			probe = !fast
		} else {
			err = s.publishPlain(ctx, c, prefix, window)
		}
		if err != nil {
			return err
		}
	}
}

// expectsDuplicates reports whether each message needs its own answer, since fast ingest does not say which ones it drops.
// With the default ids, what an unfinished run has sent comes first.
func (s *staged) expectsDuplicates() bool {
	if s.output.defaultIDs {
		return s.target.lastAtOpen > 0 && s.target.newInARow.Load() < windowMessages
	}
	return s.output.MessageID.Text != ""
}

// send publishes a window. Each reply subject is the prefix, the message's number from 1, and the suffix for it.
func (s *staged) send(c *conn, window []*outgoing, prefix string, suffix func(i int) string) error {
	all, ends := s.scratch[:0], s.ends[:0]
	for i := range window {
		all = append(strconv.AppendInt(append(all, prefix...), int64(i+1), 10), suffix(i)...)
		ends = append(ends, len(all))
	}
	s.scratch, s.ends = all, ends
	replies, start := string(all), 0
	for i, m := range window {
		if err := s.publish(c, m, replies[start:ends[i]]); err != nil {
			return err
		}
		start = ends[i]
	}
	return nil
}

// await returns the next answer under the prefix, or nil once it has rejected messages that permissions deny.
func (s *staged) await(ctx context.Context, c *conn, prefix string, late *time.Timer) (*nats.Msg, error) {
	for {
		var answer *nats.Msg
		if len(c.acks.answers) > 0 {
			answer = <-c.acks.answers
		} else {
			select {
			case answer = <-c.acks.answers:
			case <-c.refused:
				if rejected, err := s.rejectRefused(c.takeRefusals()); rejected > 0 || err != nil {
					return nil, err
				}
			case <-late.C:
				return nil, s.unconfirmed()
			case <-c.life.Done():
				return nil, context.Cause(c.life)
			case <-ctx.Done():
				return nil, components.Passing(context.Cause(ctx))
			}
		}
		if answer != nil && strings.HasPrefix(answer.Subject, prefix) {
			return answer, nil
		}
	}
}

func (s *staged) publishPlain(ctx context.Context, c *conn, prefix string, window []*outgoing) error {
	if err := s.send(c, window, prefix, func(int) string { return "" }); err != nil {
		return err
	}
	late := time.NewTimer(s.output.AckWait)
	defer late.Stop()
	stored := []byte(`{"stream":"` + s.output.Stream + `",`)
	for s.Waiting() {
		answer, err := s.await(ctx, c, prefix, late)
		if err != nil {
			return err
		}
		if answer == nil {
			continue
		}
		number, err := strconv.Atoi(answer.Subject[len(prefix):])
		if err != nil || number < 1 || number > len(window) {
			continue
		}
		if err := s.readAck(answer, stored, window[number-1]); err != nil {
			return err
		}
	}
	s.target.noteStored(window, window[len(window)-1].Meta.sequence)
	return nil
}

// noteStored records what became of a window whose last message has the given sequence.
func (t *target) noteStored(window []*outgoing, sequence uint64) {
	if sequence > t.lastStored.Load() {
		t.lastStored.Store(sequence)
	}
	if slices.ContainsFunc(window, func(m *outgoing) bool { return m.Duplicate }) {
		t.newInARow.Store(0)
	} else {
		t.newInARow.Add(int64(len(window)))
	}
}

// readAck confirms or rejects the message, if the answer is a stream's. The usual one starts as stored does.
func (s *staged) readAck(answer *nats.Msg, stored []byte, m *outgoing) error {
	rest, ours := bytes.CutPrefix(answer.Data, stored)
	rest, usual := bytes.CutPrefix(bytes.TrimLeft(rest, " "), []byte(`"seq":`))
	if sequence, err := strconv.ParseUint(string(bytes.TrimSuffix(rest, []byte("}"))), 10, 64); ours && usual && err == nil {
		m.Meta.sequence = sequence
		m.Confirm()
		return nil
	}
	var ack pubAck
	switch {
	case answer.Header.Get("Status") == "503":
		return components.Passing(fmt.Errorf("no stream is taking subject %q", s.subjects.at(m.Row)))
	case json.Unmarshal(answer.Data, &ack) != nil || ack.Stream == "" && ack.Error == nil:
		// It is from a subscriber that replies to whatever it gets.
	case ack.Error == nil && ack.Stream != s.output.Stream:
		return fmt.Errorf("subject %q belongs to stream %s", s.subjects.at(m.Row), ack.Stream)
	case ack.Error == nil:
		// After a retry, the stream may have the message from this very run.
		m.Meta.sequence, m.Duplicate = ack.Sequence, ack.Duplicate && (m.Meta.sends == 1 || ack.Sequence <= s.target.lastAtOpen)
		m.Confirm()
	case slices.Contains([]jetstream.ErrorCode{codeMessageTooLarge, codeHeaderTooLarge}, ack.Error.ErrorCode):
		s.Reject(m, errors.New(ack.Error.Description))
	default:
		return requestFault(ack.Error)
	}
	return nil
}

// publishFast sends the window as one batch that the stream ends at its first gap, and reports
// whether all of it was stored. See ADR-50 of nats-architecture-and-design.
func (s *staged) publishFast(ctx context.Context, c *conn, prefix string, window []*outgoing) (bool, error) {
	const answerEvery = "500" // the most that the server allows
	before := s.target.lastStored.Load()
	err := s.send(c, window, prefix+answerEvery+".fail.", func(i int) string {
		switch i {
		case 0:
			return ".0.$FI" // start
		case len(window) - 1:
			return ".2.$FI" // commit
		}
		return ".1.$FI"
	})
	if err != nil {
		return false, err
	}
	late := time.NewTimer(s.output.AckWait)
	defer late.Stop()
	for {
		answer, err := s.await(ctx, c, prefix, late)
		if answer == nil || answer.Header.Get("Status") != "" {
			return false, err
		}
		var ack pubAck
		if json.Unmarshal(answer.Data, &ack) != nil || ack.Type != "" || ack.Stream == "" && ack.Error == nil {
			continue
		}
		if ack.Error != nil || ack.Stream != s.output.Stream {
			return false, nil
		}
		// Messages that took no sequence were duplicates. Other publishers can only make them seem fewer.
		taken := window[:min(max(ack.Count, 0), len(window))]
		duplicates := minus(uint64(len(taken)), minus(ack.Sequence, before))
		if 0 < ack.Sequence && ack.Sequence < before { // the stream has been made again
			duplicates = 0
		}
		for i, m := range taken {
			m.Duplicate = m.Meta.id != "" && uint64(i) < duplicates
			m.Confirm()
		}
		s.target.noteStored(taken, ack.Sequence)
		return ack.Count == len(window), nil
	}
}
