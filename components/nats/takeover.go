package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobrun/jobrun/components"
)

// presence is the subject on which the readers of one durable answer each other. It lies
// under the inbox prefix, since every JetStream user may subscribe there.
func (p *puller) presence() string {
	// The domain is left out, since a reader inside it need not name it.
	return cmp.Or(p.conn.nc.Opts.InboxPrefix, "_INBOX") + ".jobrun." + p.source.in.Stream + "." + p.config.Durable
}

// hasPeers reports whether another live process reads the durable. A wrong no can repeat its messages, but not lose them.
func (p *puller) hasPeers(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	return p.conn.request(ctx, p.presence(), nil) == nil
}

// join makes this reader known. If it is the only one, it returns in stream order the messages that
// earlier readers left unacknowledged, which the server would deliver late and behind newer ones.
func (p *puller) join(ctx context.Context, info *jetstream.ConsumerInfo) ([]message, error) {
	if _, err := p.conn.nc.Subscribe(p.presence(), func(m *nats.Msg) { _ = m.Respond(nil) }); err != nil {
		return nil, components.Passing(err)
	}
	// A user who may not subscribe there reads all the same, so refusals are put aside.
	if _, err := p.conn.flush(); err != nil || info.NumAckPending == 0 || p.progress.shared.Load() {
		return nil, err
	}
	if err := p.recall(ctx, info); err != nil {
		return nil, fmt.Errorf("taking over the unacknowledged messages of durable %s: %w", p.config.Durable, err)
	}
	return p.collect(ctx, info)
}

// recall has the server put every unacknowledged message ahead of the new ones. It is not told
// which they are, so it gives back each that might be; the server ignores the rest.
func (p *puller) recall(ctx context.Context, info *jetstream.ConsumerInfo) error {
	reply := func(sequence uint64) string {
		return fmt.Sprintf("$JS.ACK.%s.%s.1.%d.%d.0.0", info.Stream, info.Name, sequence, info.Delivered.Consumer)
	}
	first, last := max(info.AckFloor.Stream+1, p.stream.CachedInfo().State.FirstSeq), info.Delivered.Stream
	// Where the filter passes few of a stream's messages, it is quicker to look each one up.
	sparse := p.config.FilterSubject != "" && last > first+1000*(info.Delivered.Consumer-info.AckFloor.Consumer+100)
	for sequence := first; sequence < last; sequence++ {
		if sparse {
			next, err := ask(ctx, p.conn, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
				return p.stream.GetMsg(ctx, sequence, jetstream.WithGetMsgSubject(p.config.FilterSubject))
			})
			if errors.Is(err, jetstream.ErrMsgNotFound) {
				break
			}
			sparse = err == nil
			if sparse {
				sequence = min(next.Sequence, last)
			}
		}
		if sequence%(1<<14) == 0 { // so that the server's queue stays short
			if err := p.conn.request(ctx, reply(sequence), nak); err != nil {
				return err
			}
		} else if err := p.conn.nc.Publish(reply(sequence), nak); err != nil {
			return components.Passing(err)
		}
	}
	return p.conn.request(ctx, reply(last), nak)
}

// collect pulls the recalled messages and sorts them, since those that had timed out already come first.
func (p *puller) collect(ctx context.Context, info *jetstream.ConsumerInfo) ([]message, error) {
	var messages []message
	recalled := map[uint64]bool{}
	for more := true; more && len(recalled) < info.NumAckPending; {
		before := len(recalled)
		_, err := p.pull(ctx, info.NumAckPending-before, time.Second, func(deliveries []delivery) error {
			for _, d := range deliveries {
				p.discontinuous = p.discontinuous || d.number != p.delivered+1
				// nats-server 2.9 can count back its last delivery when it is given a message back, so a repeat is recalled too.
				messages = append(messages, p.chain(d))
				if d.sequence <= info.Delivered.Stream || d.count > 1 {
					recalled[d.sequence] = true
				} else {
					more = false
				}
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		more = more && len(recalled) > before
	}
	slices.SortStableFunc(messages, bySequence)
	messages = slices.CompactFunc(messages, func(a, b message) bool { return a.sequence == b.sequence })
	// A cluster's figures lag while it replicates, and a new leader forgets a recall, so ask again.
	now, err := p.info(ctx)
	if err != nil {
		return nil, err
	}
	if len(recalled) < info.NumAckPending || len(messages) != now.NumAckPending {
		return messages, p.gap(ctx)
	}
	// These are all there are, so whatever lies between them has been acknowledged.
	p.next, p.discontinuous = 0, false
	for i, m := range messages {
		messages[i].from, p.next = p.next, m.sequence+1
		messages[i].waiting = info.NumPending + minus(uint64(len(recalled)), uint64(i+1))
	}
	return messages, nil
}
