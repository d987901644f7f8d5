package nats

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobrun/jobrun/components"
)

// A request that meets a change of leader is never answered, so the ledger soon asks again.
const ledgerTimeout = 5 * time.Second

// A cluster answers with this in place of "wrong last sequence" while another message is on its way to the same subject.
const codeSubjectBusy jetstream.ErrorCode = 10164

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

// Ledger implements [components.Coordinator].
func (in *Input) Ledger(ctx context.Context, create bool) (components.Ledger, error) {
	c, err := in.Connection.dial(ctx, "", false)
	if err != nil {
		return nil, err
	}
	c.timeout = min(c.timeout, ledgerTimeout)
	const headerRoom = 256
	l := &ledger{
		connection: in.Connection, conn: c, entryLimit: min(int(c.nc.MaxPayload()), 1<<20) - headerRoom,
		name: "JOBRUN_" + in.Stream + "_" + in.Durable, prefix: "$JOBRUN.state." + in.Stream + "." + in.Durable + ".",
	}
	if create {
		err = l.create(ctx, in)
	} else if l.stream, err = c.streamInfo(ctx, l.name); errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, c.Close()
	}
	if err == nil {
		err = l.check()
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return l, nil
}

// create finds the ledger, or makes it as safe as the stream that the job reads.
func (l *ledger) create(ctx context.Context, in *Input) error {
	config := jetstream.StreamConfig{Name: l.name, Subjects: []string{l.prefix + ">"}, Description: "The state of the jobrun job that reads " + in.Stream}
	switch source, err := l.conn.streamInfo(ctx, in.Stream); {
	case errors.Is(err, jetstream.ErrStreamNotFound) && !in.createdByJob:
		return errNoStream(in.Stream)
	case errors.Is(err, jetstream.ErrStreamNotFound):
	case err != nil:
		return err
	default:
		config.Replicas, config.Placement = source.CachedInfo().Config.Replicas, source.CachedInfo().Config.Placement
		if in.partitioned != "" {
			if err := in.checkPartitions(ctx, l.conn, source); err != nil {
				return err
			}
		}
	}
	var err error
	if l.stream, err = l.conn.streamInfo(ctx, l.name); errors.Is(err, jetstream.ErrStreamNotFound) {
		err = l.conn.ask(ctx, func(ctx context.Context) (err error) {
			l.stream, err = l.conn.js.CreateStream(ctx, config)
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
		"or add `single_copy: true` at the top of the job if only one copy ever runs", l.name, err, l.prefix)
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
		ack, err := c.js.PublishMsg(ctx, &nats.Msg{Subject: l.prefix + log, Data: entry},
			jetstream.WithExpectLastSequencePerSubject(after), jetstream.WithRetryAttempts(0))
		if err == nil {
			sequence = ack.Sequence
		}
		return err
	})
	if api := new(jetstream.APIError); errors.As(err, &api) && (api.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence || api.ErrorCode == codeSubjectBusy) {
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
	var consumer jetstream.Consumer
	err := l.ask(ctx, func(ctx context.Context, _ *conn, stream jetstream.Stream) (err error) {
		consumer, err = stream.CreateConsumer(ctx, jetstream.ConsumerConfig{
			FilterSubject: l.prefix + log, DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: after + 1,
			AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, InactiveThreshold: 2 * ledgerTimeout,
		})
		return err
	})
	if err != nil {
		return err
	}
	fault := func(err error) error { return components.Passing(fmt.Errorf("reading %s: %w", l, err)) }
	messages, err := consumer.Messages(jetstream.PullMaxBytes(pullBytes))
	if err != nil {
		return fault(err)
	}
	defer messages.Stop()
	for delivery := uint64(1); after < last && ctx.Err() == nil; delivery++ {
		message, err := messages.Next(jetstream.NextMaxWait(ledgerTimeout))
		if err != nil {
			return fault(err)
		}
		about, err := message.Metadata()
		if err != nil || about.Sequence.Consumer != delivery {
			return fault(errors.New("an entry did not arrive"))
		}
		if after = about.Sequence.Stream; after <= last {
			if err := visit(after, message.Data()); err != nil {
				return err
			}
		}
	}
	return context.Cause(ctx)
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
