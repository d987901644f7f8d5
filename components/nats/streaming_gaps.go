package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/nats-io/stan.go"
	"github.com/zeebo/xxh3"
)

// countGaps counts the sequences that the server has passed over. In a queue group they go to the other members.
func (s *streamingInput) countGaps(ctx context.Context, messages []message) {
	if s.in.QueueGroup != "" {
		return
	}
	reached, lost := s.seen.last(), uint64(0)
	// If the channel still has older messages, a copy of the job on another machine has read those between.
	if reached == 0 && s.lastStop > 0 && messages[0].sequence > s.lastStop+1 && s.firstSequence(ctx) >= messages[0].sequence {
		reached = s.lastStop
	}
	for _, m := range messages {
		if reached > 0 {
			lost += minus(m.sequence, reached+1)
		}
		reached = max(reached, m.sequence)
	}
	if lost > 0 {
		s.run.Dropped(int64(lost), "the channel's limits removed messages that the input had not reached")
	}
}

// firstSequence returns the oldest sequence in the channel, or the highest number if the server does not tell.
func (s *streamingInput) firstSequence(ctx context.Context) uint64 {
	const unknown = 1<<64 - 1
	ctx, cancel := context.WithTimeout(ctx, s.conn.timeout)
	defer cancel()
	first := make(chan uint64, 1)
	sub, err := s.conn.streaming.Subscribe(s.in.subject(), func(m *stan.Msg) {
		select {
		case first <- m.Sequence:
		default:
		}
	}, stan.DeliverAllAvailable(), stan.SetManualAckMode(), stan.MaxInflight(1))
	if err != nil {
		return unknown
	}
	defer sub.Close()
	select {
	case sequence := <-first:
		return sequence
	case <-ctx.Done():
		return unknown
	}
}

// stopFile names the file that has the sequence at which a run stopped. The server keeps the durable's position, so this
// serves only to show a gap. It is not in the checkpoint, because there it would outlast a crash and be out of date.
func (s *streamingInput) stopFile() (string, error) {
	dir, err := s.run.Dir()
	c := s.in.Connection
	durable := strings.Join([]string{c.ClusterID, c.ClientID, s.in.subject(), s.in.Durable}, " ")
	return filepath.Join(dir, fmt.Sprintf("stopped-%x", xxh3.HashString(durable))), err
}

func (s *streamingInput) keepsStop() bool { return s.in.Durable != "" && s.in.QueueGroup == "" }

func (s *streamingInput) takeLastStop() error {
	if !s.keepsStop() {
		return nil
	}
	path, err := s.stopFile()
	if err != nil {
		return err
	}
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	s.lastStop, _ = strconv.ParseUint(string(text), 10, 64) // zero, for unknown, if a crash cut it short
	return errors.Join(err, os.Remove(path))
}

func (s *streamingInput) recordStop() error {
	if !s.keepsStop() {
		return nil
	}
	path, err := s.stopFile()
	if err != nil {
		return err
	}
	return os.WriteFile(path, strconv.AppendUint(nil, cmp.Or(s.seen.last(), s.lastStop), 10), 0o600)
}
