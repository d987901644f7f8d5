package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/wake"
)

// One pull asks for this much, and is sent once less than this waits for the job.
const (
	pullMessages = 4096
	pullBytes    = 8 << 20
)

// puller is a JetStream input's life on one connection. It sends its own pull requests because
// the client's consumers hide what they have fetched ahead, and those messages too need more time.
type puller struct {
	source   *streamInput
	progress *progress
	conn     *conn
	stream   jetstream.Stream
	consumer jetstream.Consumer
	config   jetstream.ConsumerConfig
	durable  bool
	filtered bool // not every message of the stream is for this consumer

	sub      *nats.Subscription
	arrivals chan *nats.Msg
	inbox    *components.Inbox[message]
	// unread and unreadBytes measure the inbox, and room says that they fell.
	unread, unreadBytes atomic.Int64
	room                wake.Signal
	lastAck             atomic.Pointer[string]
	stop                context.CancelFunc
	running             sync.WaitGroup

	// The fields below belong to the goroutine that pulls.

	delivered uint64 // the consumer's own number for the last delivery
	// next is the from of the next first delivery, unless discontinuous says that one went elsewhere.
	next          uint64
	discontinuous bool
	offset        offset    // of what has been put into the inbox
	surplus       []message // arrived, and not for this run
}

func newPuller(s *streamInput, conn *conn, stream jetstream.Stream, consumer jetstream.Consumer) *puller {
	info := consumer.CachedInfo()
	p := &puller{
		source: s, progress: s.progress, conn: conn, stream: stream, consumer: consumer,
		config: info.Config, durable: s.in.Durable != "",
		arrivals: make(chan *nats.Msg, 2*pullMessages), room: wake.New(),
		inbox:     components.NewInbox[message](math.MaxInt, math.MaxInt),
		delivered: info.Delivered.Consumer,
		filtered:  filtered(stream.CachedInfo().Config, info.Config),
	}
	if info.NumAckPending > 0 {
		p.next = info.Delivered.Stream + 1
	}
	return p
}

func (p *puller) start(ctx context.Context) (err error) {
	p.sub, err = p.conn.nc.ChanSubscribe(p.conn.nc.NewInbox(), p.arrivals)
	if err != nil {
		return components.Passing(err)
	}
	info := p.consumer.CachedInfo()
	var unfinished []message
	if p.durable {
		unfinished, err = p.join(ctx, info)
		if err != nil {
			return err
		}
	}
	p.source.run.Lag(int64(info.NumPending))
	p.offer(unfinished)
	ctx, p.stop = context.WithCancel(p.conn.life)
	if p.durable {
		p.running.Go(func() { p.keepHeld(ctx) })
	}
	if p.drained(info) && (p.countsAll() || info.Delivered.Stream >= p.progress.end) {
		p.noteCaughtUp(p.stream.CachedInfo(), info)
		p.inbox.End(io.EOF)
	} else {
		p.running.Go(func() { p.inbox.End(p.run(ctx)) })
	}
	return nil
}

func (p *puller) untilDrained() bool { return p.source.in.Stop != nil && p.source.in.Stop.Drained }

// drained reports whether the job is to stop because all that was waiting has been delivered.
func (p *puller) drained(info *jetstream.ConsumerInfo) bool {
	return p.untilDrained() && (info.NumPending == 0 || info.Delivered.Stream >= p.progress.end)
}

// countsAll reports whether the consumer's count of waiting messages has all that the stream held at the start.
// The server adds a message to it a moment after storing it.
func (p *puller) countsAll() bool {
	stream := p.stream.CachedInfo()
	return cmp.Or(stream.TimeStamp, time.Now()).Sub(stream.State.LastTime) > time.Second
}

// run pulls until a fault, or until the input is drained.
func (p *puller) run(ctx context.Context) error {
	expiry := 2 * time.Second
	if p.untilDrained() {
		expiry = 250 * time.Millisecond
	}
	var burst []message
	receive := func(deliveries []delivery) (err error) {
		burst = burst[:0]
		for i, d := range deliveries {
			if err == nil && d.number != p.delivered+1 {
				p.discontinuous = true
				err = p.gap(ctx)
			}
			if err == nil && p.untilDrained() && d.sequence > p.progress.end {
				err = io.EOF
			}
			if err != nil {
				p.surplus = append(p.surplus, d.message)
				continue
			}
			burst = append(burst, p.chain(d))
			if p.untilDrained() && d.count == 1 && (d.waiting == 0 && p.countsAll() || d.sequence == p.progress.end) {
				err = io.EOF
			}
			if i == len(deliveries)-1 {
				p.source.run.Lag(int64(d.waiting))
			}
		}
		p.offer(burst)
		return err
	}
	for {
		waited, err := p.awaitRoom(ctx)
		if err != nil {
			return err
		}
		behind := waited || p.offset.Waiting > 0
		if behind && p.offset.Sequence < p.sparseUntil() { // where the next delivery would hide a loss
			if err := p.auditBacklog(ctx); err != nil {
				return err
			}
		}
		count, err := p.pull(ctx, pullMessages, expiry, receive)
		if err == nil && count == 0 {
			err = p.checkIdle(ctx)
		}
		if errors.Is(err, io.EOF) {
			return cmp.Or(p.auditDrained(ctx), err)
		}
		if err != nil {
			return err
		}
	}
}

// awaitRoom waits until the job has taken enough from the inbox for another pull.
func (p *puller) awaitRoom(ctx context.Context) (waited bool, err error) {
	for p.unread.Load() >= pullMessages || p.unreadBytes.Load() >= pullBytes {
		waited = true
		select {
		case <-p.room:
		case <-ctx.Done():
			return true, context.Cause(ctx)
		}
	}
	return waited, nil
}

// chain tells a message how far back nothing can be missing. First deliveries
// come in stream order, so that is known while none has gone elsewhere.
func (p *puller) chain(d delivery) message {
	p.delivered = d.number
	if d.count == 1 {
		if !p.discontinuous {
			d.from = min(p.next, d.sequence)
		}
		p.next, p.discontinuous = d.sequence+1, false
	}
	return d.message
}

// info asks for the consumer's state. Any fault is passing, since opening again makes a consumer that is gone.
func (p *puller) info(ctx context.Context) (*jetstream.ConsumerInfo, error) {
	info, err := ask(ctx, p.conn, p.consumer.Info)
	if err != nil {
		return nil, components.Passing(fmt.Errorf("consumer on stream %s: %w", p.source.in.Stream, err))
	}
	return info, nil
}

// checkIdle asks why nothing came.
func (p *puller) checkIdle(ctx context.Context) error {
	info, err := p.audit(ctx, false)
	if err != nil {
		return err
	}
	p.source.run.Lag(int64(info.NumPending))
	if info.Delivered.Consumer != p.delivered {
		if err := p.gap(ctx); err != nil {
			return err
		}
	}
	if p.drained(info) {
		return io.EOF
	}
	return nil
}

// gap handles deliveries that did not come here. Unless another reader has them they were lost on
// the way, as when a cluster changes its leader, and opening again gets them back in order.
func (p *puller) gap(ctx context.Context) error {
	if p.progress.shared.Load() {
		return nil
	}
	if p.durable && !p.source.in.owned && (p.hasPeers(ctx) || p.source.recurringGap()) {
		p.progress.shared.Store(true)
		return nil
	}
	return components.Passing(fmt.Errorf("some deliveries from stream %s did not arrive", p.source.in.Stream))
}

func (p *puller) offer(messages []message) {
	if p.durable {
		p.progress.held.add(messages)
	}
	bytes := 0
	for _, m := range messages {
		bytes += len(m.Data)
		p.noteGap(m)
		p.inbox.Offer(m, len(m.Data))
	}
	p.unread.Add(int64(len(messages)))
	p.unreadBytes.Add(int64(bytes))
}

func (p *puller) take(ctx context.Context, limit components.Limit) ([]message, error) {
	messages, err := p.inbox.Take(ctx, limit)
	bytes := 0
	for _, m := range messages {
		bytes += len(m.Data)
	}
	p.unread.Add(-int64(len(messages)))
	p.unreadBytes.Add(-int64(bytes))
	p.room.Send()
	return messages, err
}

func (p *puller) consumerAPI(verb string) string {
	return p.conn.api + "CONSUMER." + verb + "." + p.source.in.Stream + "." + p.consumer.CachedInfo().Name
}

// pull sends one request and passes on what it brings, as it arrives. It returns how many came.
func (p *puller) pull(ctx context.Context, want int, expiry time.Duration, receive func([]delivery) error) (int, error) {
	want = min(want, pullMessages, cmp.Or(p.config.MaxRequestBatch, want))
	expiry = min(expiry, cmp.Or(p.config.MaxRequestExpires, expiry))
	bytes := cmp.Or(p.config.MaxRequestMaxBytes, pullBytes+int(p.conn.nc.MaxPayload()))
	request := fmt.Appendf(nil, `{"batch":%d,"max_bytes":%d,"expires":%d}`, want, bytes, int64(expiry))
	if err := p.conn.nc.PublishRequest(p.consumerAPI("MSG.NEXT"), p.sub.Subject, request); err != nil {
		return 0, components.Passing(err)
	}
	// A request can end without a word: in nats-server 2.9 if it expires amid deliveries, and whenever its server dies.
	silence := time.NewTimer(expiry + time.Second)
	defer silence.Stop()
	var burst []delivery
	count := 0
	for ended := false; !ended; {
		var msg *nats.Msg
		var fault error
		select {
		case msg = <-p.arrivals:
			silence.Reset(expiry + time.Second)
		case <-p.conn.refused:
			fault = p.conn.refusal()
		case <-silence.C:
			ended = len(p.arrivals) == 0
			if !ended {
				silence.Reset(time.Second)
			}
		case <-ctx.Done():
			fault = context.Cause(ctx)
		}
		burst = burst[:0]
		for msg != nil {
			if d, ok := parseDelivery(msg); ok {
				burst = append(burst, d)
				count, bytes = count+1, bytes-msg.Size()
				ended = count == want || bytes <= 0
			} else {
				ended, fault = pullStatus(msg, count)
			}
			msg = nil
			if !ended && len(p.arrivals) > 0 {
				msg = <-p.arrivals
			}
		}
		p.progress.deliveries.Add(uint64(len(burst)))
		if err := cmp.Or(receive(burst), fault); err != nil {
			return count, err
		}
	}
	return count, nil
}

// pullStatus reads the server's word on a pull request that has brought count messages.
func pullStatus(msg *nats.Msg, count int) (ended bool, err error) {
	status, description := msg.Header.Get("Status"), msg.Header.Get("Description")
	tooLarge := strings.Contains(description, "Exceeds MaxBytes")
	switch {
	case description == "Batch Completed": // about the request before
		return false, nil
	case status == "404", status == "408", tooLarge && count > 0:
		return true, nil
	case tooLarge:
		return true, errors.New("the next message is larger than the durable lets a request be; raise its max_bytes")
	case status == "503":
		description = "the consumer is gone"
	}
	return true, components.Passing(fmt.Errorf("JetStream ended a request for messages: %s %s", status, description))
}

// close gives back what the job never took, and has the server confirm the acknowledgements.
func (p *puller) close(ctx context.Context) error {
	p.stop()
	p.running.Wait()
	defer p.conn.Close()
	defer context.AfterFunc(ctx, p.conn.cut)()
	unread := p.inbox.Poll(components.Limit{Rows: math.MaxInt, Bytes: math.MaxInt})
	unread = slices.DeleteFunc(unread, message.isSkip)
	if p.durable {
		p.progress.held.dropNewest(len(unread))
	}
	if !p.conn.Alive() {
		return nil
	}
	if !p.durable {
		// The server removes it anyway once it is idle.
		_ = p.conn.request(ctx, p.consumerAPI("DELETE"), nil)
		return nil
	}
	return p.leave(ctx, append(unread, p.surplus...))
}

// delivery is a message with what its reply subject says about this attempt to deliver it.
type delivery struct {
	message
	count  uint64 // how often the message has been delivered
	number uint64 // among all deliveries of the consumer
}

// parseDelivery reads $JS.ACK.[domain.account.]stream.consumer.count.sequence.number.time.pending[.more].
// The client's Metadata does the same with several allocations.
func parseDelivery(msg *nats.Msg) (d delivery, ok bool) {
	rest, isAck := strings.CutPrefix(msg.Reply, "$JS.ACK.")
	names, dots := 2, strings.Count(rest, ".")
	if dots >= 8 {
		names = 4
	} else if dots != 6 {
		return d, false
	}
	for range names {
		rest = rest[strings.IndexByte(rest, '.')+1:]
	}
	var numbers [5]uint64
	for i, n := 0, 0; i < len(rest) && n < len(numbers); i++ {
		switch digit := rest[i] - '0'; {
		case digit <= 9:
			numbers[n] = numbers[n]*10 + uint64(digit)
		case rest[i] == '.':
			n++
		default:
			return d, false
		}
	}
	m := message{Msg: msg, sequence: numbers[1], from: numbers[1], time: int64(numbers[3]), waiting: numbers[4]}
	return delivery{m, numbers[0], numbers[2]}, isAck && m.sequence > 0
}
