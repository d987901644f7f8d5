package nats

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/cluster"
)

// A request that meets a change of leader is never answered, so it is soon sent again.
const stateTimeout = 5 * time.Second

const (
	// A cluster answers with this in place of "wrong last sequence" while another message is on its way to the same subject.
	codeSubjectBusy  jetstream.ErrorCode = 10164
	codeNotClustered jetstream.ErrorCode = 10074
)

// hasCode reports whether err is a refusal by JetStream with one of the codes.
func hasCode(err error, codes ...jetstream.ErrorCode) bool {
	refusal, ok := errors.AsType[*jetstream.APIError](err)
	return ok && slices.Contains(codes, refusal.ErrorCode)
}

// stateStream is the stream in which the copies of a job keep their state, with a subject for each log.
// The server's check of a subject's last sequence is the fencing that shuts a former owner out.
type stateStream struct {
	connection   *Connection
	name, prefix string
	entryLimit   int

	mu     sync.Mutex
	conn   *conn
	stream jetstream.Stream // nil until it has been looked up on conn
}

// OpenStore implements [cluster.Coordinator]. A new one is as safe as the stream that the job reads.
func (in *Input) OpenStore(ctx context.Context, create bool) (cluster.Store, error) {
	s := &stateStream{
		connection: in.Connection,
		name:       "JOBRUN_" + in.Stream + "_" + in.Durable,
		prefix:     "$JOBRUN.state." + in.Stream + "." + in.Durable + ".",
	}
	return s.open(ctx, create, func() error {
		switch source, err := s.conn.streamInfo(ctx, in.Stream); {
		case errors.Is(err, jetstream.ErrStreamNotFound) && in.createdByJob:
			return s.create(ctx, 1, nil)
		case errors.Is(err, jetstream.ErrStreamNotFound):
			return errNoStream(in.Stream)
		case err != nil:
			return err
		default:
			if err := in.checkPartitions(ctx, s.conn, source); err != nil {
				return err
			}
			return s.create(ctx, source.CachedInfo().Config.Replicas, source.CachedInfo().Config.Placement)
		}
	})
}

// OpenStore implements [cluster.Coordinator]. On a cluster, a new one has three replicas.
func (c *Connection) OpenStore(ctx context.Context, create bool) (cluster.Store, error) {
	// nats-server 2.9 garbles the deliveries from a stream that has % in its name.
	job := strings.NewReplacer("%", "=", ".", "=2E").Replace(url.QueryEscape(c.job))
	s := &stateStream{connection: c, name: "JOBRUN_" + job, prefix: "$JOBRUN.job." + job + "."}
	return s.open(ctx, create, func() error {
		err := s.create(ctx, 3, nil)
		if hasCode(err, codeNotClustered) {
			return s.create(ctx, 1, nil)
		}
		return err
	})
}

// open connects, and calls findOrMake if the stream may be created.
func (s *stateStream) open(ctx context.Context, create bool, findOrMake func() error) (_ cluster.Store, err error) {
	s.conn, err = s.connection.dial(ctx, "", false)
	if err != nil {
		return nil, err
	}
	const headerRoom = 256
	s.conn.timeout, s.entryLimit = min(s.conn.timeout, stateTimeout), min(int(s.conn.nc.MaxPayload()), 1<<20)-headerRoom
	if create {
		err = findOrMake()
	} else {
		s.stream, err = s.conn.streamInfo(ctx, s.name)
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			return nil, s.conn.Close()
		}
	}
	if err == nil {
		err = s.check()
	}
	if err != nil {
		s.conn.Close()
		return nil, err
	}
	return s, nil
}

// create makes the stream unless it exists.
func (s *stateStream) create(ctx context.Context, replicas int, placement *jetstream.Placement) (err error) {
	s.stream, err = s.conn.streamInfo(ctx, s.name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		s.stream, err = s.conn.createStream(ctx, jetstream.StreamConfig{
			Name: s.name, Subjects: []string{s.prefix + ">"}, Description: "The state of a jobrun job",
			Replicas: replicas, Placement: placement,
		})
	}
	return s.explain(err)
}

// check refuses a stream made by hand that would drop state by itself, or answer from a replica that lags.
func (s *stateStream) check() error {
	c := s.stream.CachedInfo().Config
	drops := c.MaxAge > 0 || c.MaxMsgsPerSubject > 0 || (c.MaxMsgs > 0 || c.MaxBytes > 0) && c.Discard != jetstream.DiscardNew
	drops = drops || c.Retention != jetstream.LimitsPolicy
	if drops || c.AllowDirect || c.DenyPurge || !slices.Contains(c.Subjects, s.prefix+">") {
		return fmt.Errorf("stream %s cannot hold the job's state; "+
			"it must store %q, discard no old messages, allow purging, and not allow direct gets", s.name, s.prefix+">")
	}
	return nil
}

// explain adds the remedy to a refusal.
func (s *stateStream) explain(err error) error {
	if err == nil {
		return nil
	}
	if components.IsPassing(err) {
		return fmt.Errorf("%s: %w", s, err)
	}
	return fmt.Errorf("keeping the job's state in stream %s: %w; "+
		"let this user create and manage that stream and publish to %s>, "+
		"or keep it in the state folder with `single_copy: true` if only one copy ever runs", s.name, err, s.prefix)
}

// connected returns a connection that is thought to work.
func (s *stateStream) connected(ctx context.Context) (_ *conn, _ jetstream.Stream, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.conn.Alive() {
		c, err := s.connection.dial(ctx, "", false)
		if err != nil {
			return nil, nil, err
		}
		c.timeout, s.conn, s.stream = s.conn.timeout, c, nil
	}
	if s.stream == nil {
		s.stream, err = s.conn.streamInfo(ctx, s.name)
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			err = components.Passing(err) // it may be on its way back
		}
	}
	return s.conn, s.stream, err
}

func (s *stateStream) ask(ctx context.Context, request func(ctx context.Context, c *conn, stream jetstream.Stream) error) error {
	c, stream, err := s.connected(ctx)
	if err != nil {
		return err
	}
	_, err = ask(ctx, c, func(ctx context.Context) (any, error) { return nil, request(ctx, c, stream) })
	return s.explain(err)
}

func (s *stateStream) Append(ctx context.Context, log string, after uint64, entry []byte) (sequence uint64, err error) {
	err = s.ask(ctx, func(ctx context.Context, c *conn, _ jetstream.Stream) error {
		for attempts := 1; ; attempts++ {
			ack, err := c.js.PublishMsg(ctx, &nats.Msg{Subject: s.prefix + log, Data: entry},
				jetstream.WithExpectLastSequencePerSubject(after), jetstream.WithRetryAttempts(0))
			if err == nil {
				sequence = ack.Sequence
			}
			// A leader confirms an entry just before it frees the subject, so a quick writer can be in its own way.
			if !hasCode(err, codeSubjectBusy) || attempts == 5 {
				return err
			}
			time.Sleep(time.Millisecond << attempts)
		}
	})
	if hasCode(err, jetstream.JSErrCodeStreamWrongLastSequence, codeSubjectBusy) {
		return 0, cluster.ErrFenced
	}
	return sequence, err
}

func (s *stateStream) Last(ctx context.Context, log string) (sequence uint64, entry []byte, err error) {
	c, stream, err := s.connected(ctx)
	if err != nil {
		return 0, nil, err
	}
	last, err := c.lastMessage(ctx, stream, s.prefix+log)
	if err != nil {
		return 0, nil, s.explain(err)
	}
	return last.Sequence, last.Data, nil
}

func (s *stateStream) Read(ctx context.Context, log string, after, last uint64, visit func(uint64, []byte) error) error {
	c, stream, err := s.connected(ctx)
	if err != nil {
		return err
	}
	config := jetstream.ConsumerConfig{FilterSubject: s.prefix + log}
	err = c.scan(ctx, stream, config, after, last, func(sequence uint64, m jetstream.Msg) error {
		after = sequence
		return visit(sequence, m.Data())
	})
	if err == nil && after < last { // a replica may lag behind the leader that told of the last entry
		err = components.Passing(errors.New("an entry did not arrive"))
	}
	if err != nil {
		return fmt.Errorf("reading %s: %w", s, err)
	}
	return nil
}

func (s *stateStream) Trim(ctx context.Context, log string, before uint64) error {
	if before <= 1 { // to the server, this would mean all
		return nil
	}
	return s.ask(ctx, func(ctx context.Context, _ *conn, stream jetstream.Stream) error {
		return stream.Purge(ctx, jetstream.WithPurgeSubject(s.prefix+log), jetstream.WithPurgeSequence(before))
	})
}

func (s *stateStream) Erase(ctx context.Context) error {
	return s.ask(ctx, func(ctx context.Context, c *conn, _ jetstream.Stream) error { return c.js.DeleteStream(ctx, s.name) })
}

func (s *stateStream) EntryLimit() int { return s.entryLimit }

func (s *stateStream) String() string { return "stream " + s.name }

func (s *stateStream) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.conn.Close()
}
