package nats

import (
	"context"
	"encoding/json"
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
	draining atomic.Bool
	gaps     []time.Time // when deliveries last went missing

	mu       sync.Mutex // guards the fields below, and progress.done
	progress *progress
	current  *puller // nil while disconnected
}

// progress is what has been read under one numbering of the messages.
type progress struct {
	identity
	seen position // given to the job
	done position // finished by the job
	// end is the stream's last sequence when reading began.
	end uint64
	// first is where a consumer without a name began.
	first uint64
	held  held
}

// identity tells a stream and its durable from others of the same names.
type identity struct {
	StreamCreated  time.Time `json:"stream_created"`
	Durable        string    `json:"durable"`
	DurableCreated time.Time `json:"durable_created"`
}

// same allows for nats-server 2.9, which tells a slightly later time for a durable once it has restarted.
func (a identity) same(b identity) bool {
	return a.StreamCreated.Equal(b.StreamCreated) && a.Durable == b.Durable && a.DurableCreated.Sub(b.DurableCreated).Abs() < 5*time.Second
}

// savedPosition is the input's value in a checkpoint.
type savedPosition struct {
	Stream  string `json:"stream"`
	Subject string `json:"subject"`
	identity
	position
}

func (s *streamInput) save() ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.progress == nil {
		if s.run == nil {
			return nil, nil
		}
		return s.run.Saved, nil
	}
	return json.Marshal(savedPosition{s.in.Stream, s.in.Subject, s.progress.identity, s.progress.done})
}

func (s *streamInput) loadSaved() (saved savedPosition, err error) {
	if len(s.run.Saved) == 0 || s.in.Durable == "" {
		return saved, nil
	}
	const remedy = "clear it with jobrun state --reset"
	if err := json.Unmarshal(s.run.Saved, &saved); err != nil {
		return saved, fmt.Errorf("the stored position is damaged; %s: %w", remedy, err)
	}
	if saved.Stream != s.in.Stream || saved.Subject != s.in.Subject {
		return saved, fmt.Errorf("the stored position is for stream %s and subject %q, which have changed; change them back, or %s",
			saved.Stream, saved.Subject, remedy)
	}
	return saved, nil
}

func (s *streamInput) open(ctx context.Context, run *components.Run) error {
	s.mu.Lock()
	s.run = run
	s.mu.Unlock()
	saved, err := s.loadSaved()
	if err != nil {
		return err
	}
	conn, err := s.in.Connection.dial(ctx, "", true)
	if err != nil {
		return err
	}
	if err := s.attach(ctx, conn, saved); err != nil {
		conn.Close()
		return err
	}
	return nil
}

func errNoStream(name string) error {
	return fmt.Errorf("stream %s does not exist; create it first, as an output does with create_stream", name)
}

func (s *streamInput) attach(ctx context.Context, conn *conn, saved savedPosition) error {
	stream, err := conn.streamInfo(ctx, s.in.Stream)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		if err = errNoStream(s.in.Stream); s.progress != nil {
			return components.Passing(err) // it may be on its way back
		}
	}
	if err != nil {
		return err
	}
	info := stream.CachedInfo()
	var consumer jetstream.Consumer
	id, made := identity{StreamCreated: info.Created, Durable: s.in.Durable}, false
	if s.in.Durable == "" {
		consumer, err = s.temporaryConsumer(ctx, conn, stream)
	} else if consumer, made, err = s.durableConsumer(ctx, conn, stream); err == nil {
		id.DurableCreated = consumer.CachedInfo().Created
	}
	if err != nil {
		return err
	}
	if made || s.progress == nil || !s.progress.same(id) {
		fresh := &progress{identity: id, end: info.State.LastSeq, first: consumer.CachedInfo().Delivered.Stream + 1}
		if !made && s.progress == nil && saved.same(id) {
			fresh.done, fresh.seen = saved.position, position{slices.Clone(saved.Spans), saved.Newest}
		} else if s.progress != nil || len(saved.Spans) > 0 {
			s.run.Log.Warn("the stream or its durable is not the one that was read before, so the old position does not apply", "stream", s.in.Stream)
		}
		s.mu.Lock()
		s.progress = fresh
		s.mu.Unlock()
	}
	p := newPuller(s, conn, stream, consumer)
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
		return components.Chunk{}, err
	}
	progress := s.progress
	chunk := s.in.Chunk(progress.seen.admit(messages))
	if s.in.Durable == "" {
		return chunk, nil
	}
	chunk.Done = func() error {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, m := range messages {
			progress.done.add(m)
		}
		return nil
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

func (s *streamInput) drain() error {
	s.draining.Store(true)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current != nil {
		s.current.inbox.End(io.EOF)
	}
	return nil
}

func (s *streamInput) close(ctx context.Context) error {
	s.mu.Lock()
	p := s.current
	s.current = nil
	s.mu.Unlock()
	if p == nil {
		return nil
	}
	return p.close(ctx)
}
