package nats

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobrun/jobrun/components"
)

// streamInput reads a JetStream stream through a pull consumer.
//
// A message that comes again is recognised by a position, left out of its chunk, and acknowledged
// in that chunk's turn. So only what this job has itself finished is ever passed over.
type streamInput struct {
	in       *Input
	run      *components.Run
	draining atomic.Bool // the input has ended, or has been told to
	gaps     []time.Time // when deliveries last went missing

	mu       sync.Mutex // guards the fields below, and progress.done and doneTo
	progress *progress
	current  *puller // nil while disconnected
}

func (s *streamInput) Open(ctx context.Context, run *components.Run) error {
	s.mu.Lock()
	s.run = run
	s.mu.Unlock()
	before, err := s.lastPosition()
	if err != nil {
		return err
	}
	conn, err := s.in.Connection.dial(ctx, "", true)
	if err != nil {
		return err
	}
	if err := s.attach(ctx, conn, before); err != nil {
		conn.Close()
		return err
	}
	return nil
}

func errNoStream(name string) error {
	return fmt.Errorf("stream %s does not exist; create it first, as an output does with create_stream", name)
}

// attach finds or makes the consumer, and starts to pull from where the input was before.
func (s *streamInput) attach(ctx context.Context, conn *conn, before *savedPosition) error {
	stream, err := conn.streamInfo(ctx, s.in.Stream)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		err = errNoStream(s.in.Stream)
		if s.progress != nil {
			return components.Passing(err) // it may be on its way back
		}
	}
	if err != nil {
		return err
	}
	if err := s.in.checkStreamLoop(ctx, conn, stream.CachedInfo()); err != nil {
		return err
	}
	consumer, made, err := s.findConsumer(ctx, conn, stream, before)
	if err != nil {
		return err
	}
	if made { // an interest stream has been discarding messages until now
		stream, err = conn.streamInfo(ctx, s.in.Stream)
		if err == nil {
			_, err = ask(ctx, conn, consumer.Info)
		}
		if err != nil {
			return components.Passing(err)
		}
	}
	p := newPuller(s, conn, stream, consumer)
	p.resume(ctx, before, made)
	if err := p.start(ctx); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.current = p
	return nil
}

// recurringGap notes that deliveries went missing, and reports whether that keeps happening.
// Then the cause is some other program that reads the same durable.
func (s *streamInput) recurringGap() bool {
	s.gaps = slices.DeleteFunc(s.gaps, func(at time.Time) bool { return time.Since(at) > time.Minute })
	s.gaps = append(s.gaps, time.Now())
	return len(s.gaps) > 5
}

func (s *streamInput) read(ctx context.Context, limit components.Limit) (components.Chunk, error) {
	if s.draining.Load() {
		return components.Chunk{}, io.EOF
	}
	messages, err := s.current.take(ctx, limit)
	if err != nil {
		if errors.Is(err, io.EOF) {
			s.draining.Store(true)
		}
		return components.Chunk{}, err
	}
	progress, lost := s.progress, uint64(0)
	for _, m := range messages {
		progress.seenTo.advance(m)
		lost += m.lost
	}
	if lost > 0 {
		s.run.Dropped(int64(lost), removedReason)
	}
	messages = slices.DeleteFunc(messages, message.isSkip)
	chunk := s.in.Chunk(progress.seen.admit(messages))
	if s.in.Durable == "" {
		return chunk, nil
	}
	reached := progress.seenTo
	chunk.Done = func() error {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, m := range messages {
			progress.done.add(m)
		}
		progress.doneTo = reached
		return nil
	}
	if len(messages) == 0 {
		return chunk, nil
	}
	chunk.Ack = func(context.Context) error {
		progress.held.release(len(messages))
		s.mu.Lock()
		p := s.current
		s.mu.Unlock()
		switch {
		case p == nil:
			return components.Passing(errors.New("cannot acknowledge while disconnected from NATS"))
		case p.progress != progress:
			return nil // the same sequences are other messages now
		}
		return p.acknowledge(messages)
	}
	return chunk, nil
}

// Drain leaves nothing to read, since the server delivers it again.
func (s *streamInput) Drain(context.Context) error {
	s.draining.Store(true)
	return nil
}

func (s *streamInput) Close(ctx context.Context) error {
	s.mu.Lock()
	p := s.current
	s.current = nil
	s.mu.Unlock()
	if p == nil {
		return nil
	}
	return p.close(ctx)
}
