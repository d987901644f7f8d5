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
)

// A request that meets a change of leader is never answered, so the ledger soon asks again.
const ledgerTimeout = 5 * time.Second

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

// ledger is the stream in which the copies of a job keep their state, with a subject for each log.
// The server's check of a subject's last sequence is what shuts a former owner out.
type ledger struct {
	connection   *Connection
	name, prefix string
	entryLimit   int

	mu     sync.Mutex
	conn   *conn
	stream jetstream.Stream // nil until it has been looked up on conn
}

// Ledger implements [components.Coordinator]. A new one is as safe as the stream that the job reads.
func (in *Input) Ledger(ctx context.Context, create bool) (components.Ledger, error) {
	l := &ledger{connection: in.Connection, name: "JOBRUN_" + in.Stream + "_" + in.Durable, prefix: "$JOBRUN.state." + in.Stream + "." + in.Durable + "."}
	return l.open(ctx, create, func() error {
		switch source, err := l.conn.streamInfo(ctx, in.Stream); {
		case errors.Is(err, jetstream.ErrStreamNotFound) && in.createdByJob:
			return l.create(ctx, 1, nil)
		case errors.Is(err, jetstream.ErrStreamNotFound):
			return errNoStream(in.Stream)
		case err != nil:
			return err
		default:
			if err := in.checkPartitions(ctx, l.conn, source); err != nil {
				return err
			}
			return l.create(ctx, source.CachedInfo().Config.Replicas, source.CachedInfo().Config.Placement)
		}
	})
}

// Ledger implements [components.Coordinator]. On a cluster, a new one has three replicas.
func (c *Connection) Ledger(ctx context.Context, create bool) (components.Ledger, error) {
	// nats-server 2.9 garbles the deliveries from a stream that has % in its name.
	job := strings.NewReplacer("%", "=", ".", "=2E").Replace(url.QueryEscape(c.job))
	l := &ledger{connection: c, name: "JOBRUN_" + job, prefix: "$JOBRUN.job." + job + "."}
	return l.open(ctx, create, func() error {
		err := l.create(ctx, 3, nil)
		if hasCode(err, codeNotClustered) {
			return l.create(ctx, 1, nil)
		}
		return err
	})
}

// open connects, and calls findOrMake if the ledger may be created.
func (l *ledger) open(ctx context.Context, create bool, findOrMake func() error) (_ components.Ledger, err error) {
	if l.conn, err = l.connection.dial(ctx, "", false); err != nil {
		return nil, err
	}
	const headerRoom = 256
	l.conn.timeout, l.entryLimit = min(l.conn.timeout, ledgerTimeout), min(int(l.conn.nc.MaxPayload()), 1<<20)-headerRoom
	if create {
		err = findOrMake()
	} else if l.stream, err = l.conn.streamInfo(ctx, l.name); errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, l.conn.Close()
	}
	if err == nil {
		err = l.check()
	}
	if err != nil {
		l.conn.Close()
		return nil, err
	}
	return l, nil
}

// create makes the ledger unless it exists.
func (l *ledger) create(ctx context.Context, replicas int, placement *jetstream.Placement) (err error) {
	if l.stream, err = l.conn.streamInfo(ctx, l.name); errors.Is(err, jetstream.ErrStreamNotFound) {
		err = l.conn.ask(ctx, func(ctx context.Context) (err error) {
			l.stream, err = l.conn.js.CreateStream(ctx, jetstream.StreamConfig{
				Name: l.name, Subjects: []string{l.prefix + ">"}, Description: "The state of a jobrun job", Replicas: replicas, Placement: placement,
			})
			return err
		})
	}
	if errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) { // another copy was quicker
		return components.Passing(err)
	}
	return l.explain(err)
}

// check refuses a stream made by hand that would drop state by itself, or answer from a replica that lags.
func (l *ledger) check() error {
	c := l.stream.CachedInfo().Config
	drops := c.MaxAge > 0 || c.MaxMsgsPerSubject > 0 || (c.MaxMsgs > 0 || c.MaxBytes > 0) && c.Discard != jetstream.DiscardNew
	if drops || c.AllowDirect || c.DenyPurge || c.Retention != jetstream.LimitsPolicy || !slices.Contains(c.Subjects, l.prefix+">") {
		return fmt.Errorf("stream %s cannot hold the job's state; it must store %q, discard no old messages, allow purging, and not allow direct gets", l.name, l.prefix+">")
	}
	return nil
}

// explain adds the remedy to a refusal.
func (l *ledger) explain(err error) error {
	if err == nil || components.IsPassing(err) {
		return err
	}
	return fmt.Errorf("keeping the job's state in stream %s: %w; let this user create and manage that stream and publish to %s>, "+
		"or keep it in the state folder with `single_copy: true` if only one copy ever runs", l.name, err, l.prefix)
}

// connected returns a connection that is thought to work.
func (l *ledger) connected(ctx context.Context) (_ *conn, _ jetstream.Stream, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.conn.Alive() {
		c, err := l.connection.dial(ctx, "", false)
		if err != nil {
			return nil, nil, err
		}
		c.timeout, l.conn, l.stream = l.conn.timeout, c, nil
	}
	if l.stream == nil {
		if l.stream, err = l.conn.streamInfo(ctx, l.name); errors.Is(err, jetstream.ErrStreamNotFound) {
			err = components.Passing(err) // it may be on its way back
		}
	}
	return l.conn, l.stream, err
}

func (l *ledger) ask(ctx context.Context, request func(ctx context.Context, c *conn, stream jetstream.Stream) error) error {
	c, stream, err := l.connected(ctx)
	if err != nil {
		return err
	}
	if err = c.ask(ctx, func(ctx context.Context) error { return request(ctx, c, stream) }); components.IsPassing(err) {
		return fmt.Errorf("%s: %w", l, err)
	}
	return l.explain(err)
}

func (l *ledger) Append(ctx context.Context, log string, after uint64, entry []byte) (sequence uint64, err error) {
	err = l.ask(ctx, func(ctx context.Context, c *conn, _ jetstream.Stream) error {
		for attempts := 1; ; attempts++ {
			ack, err := c.js.PublishMsg(ctx, &nats.Msg{Subject: l.prefix + log, Data: entry},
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
		return 0, components.ErrOvertaken
	}
	return sequence, err
}

func (l *ledger) Last(ctx context.Context, log string) (sequence uint64, entry []byte, err error) {
	err = l.ask(ctx, func(ctx context.Context, _ *conn, stream jetstream.Stream) error {
		last, err := stream.GetLastMsgForSubject(ctx, l.prefix+log)
		if err == nil {
			sequence, entry = last.Sequence, last.Data
		} else if errors.Is(err, jetstream.ErrMsgNotFound) {
			return nil
		}
		return err
	})
	return sequence, entry, err
}

func (l *ledger) Read(ctx context.Context, log string, after, last uint64, visit func(uint64, []byte) error) error {
	c, stream, err := l.connected(ctx)
	if err != nil {
		return err
	}
	config := jetstream.ConsumerConfig{FilterSubject: l.prefix + log}
	err = c.scan(ctx, stream, config, after, last, func(sequence uint64, m jetstream.Msg) error {
		after = sequence
		return visit(sequence, m.Data())
	})
	if err == nil && after < last { // a replica may lag behind the leader that told of the last entry
		err = components.Passing(errors.New("an entry did not arrive"))
	}
	if err != nil {
		return fmt.Errorf("reading %s: %w", l, err)
	}
	return nil
}

func (l *ledger) Trim(ctx context.Context, log string, before uint64) error {
	if before <= 1 { // to the server, this would mean all
		return nil
	}
	return l.ask(ctx, func(ctx context.Context, _ *conn, stream jetstream.Stream) error {
		return stream.Purge(ctx, jetstream.WithPurgeSubject(l.prefix+log), jetstream.WithPurgeSequence(before))
	})
}

func (l *ledger) Erase(ctx context.Context) error {
	return l.ask(ctx, func(ctx context.Context, c *conn, _ jetstream.Stream) error { return c.js.DeleteStream(ctx, l.name) })
}

func (l *ledger) EntryLimit() int { return l.entryLimit }

func (l *ledger) String() string { return "stream " + l.name }

func (l *ledger) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.conn.Close()
}
