package nats

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// progress is what has been read under one numbering of the messages.
type progress struct {
	identity
	seen, done     position // given to the job, and finished by it
	seenTo, doneTo offset
	// end is the stream's last sequence when reading began.
	end uint64
	// holesUntil is the stream's last sequence when its first run began, if messages were missing from it already.
	holesUntil uint64
	// expiring has the durable's settings, if the server removes it once it is idle.
	expiring *jetstream.ConsumerConfig
	// deliveries is what the consumer's count of them would be if no other reader had got any since this one connected.
	deliveries atomic.Uint64
	shared     atomic.Bool // other readers use the durable
	held       held
}

// identity tells a stream and its durable from others of the same names.
type identity struct {
	StreamCreated  time.Time `json:"stream_created"`
	Durable        string    `json:"durable"`
	DurableCreated time.Time `json:"durable_created"`
}

// sameDurable allows for nats-server 2.9, which tells a slightly later time for a durable once it has restarted.
func (a identity) sameDurable(b identity) bool {
	return a.DurableCreated.Sub(b.DurableCreated).Abs() < 5*time.Second
}

// savedPosition is the input's value in a checkpoint. The fields from Offset on may be missing.
type savedPosition struct {
	Stream  string `json:"stream"`
	Subject string `json:"subject"`
	identity
	position
	Offset     *offset                   `json:"offset,omitempty"`
	HolesUntil uint64                    `json:"holes_until,omitempty"`
	Expiring   *jetstream.ConsumerConfig `json:"expiring,omitempty"`
	Deliveries uint64                    `json:"deliveries,omitempty"`
	Shared     bool                      `json:"shared,omitempty"`
	// Stopped says that the run ended cleanly, so any later delivery went to another reader.
	Stopped bool `json:"stopped,omitempty"`
}

func (s *streamInput) positionAt(messages position, reached offset) *savedPosition {
	p := s.progress
	return &savedPosition{
		Stream: s.in.Stream, Subject: s.in.subject(), identity: p.identity, position: messages,
		Offset: &reached, HolesUntil: p.holesUntil, Expiring: p.expiring, Deliveries: p.deliveries.Load(),
		Shared: p.shared.Load(), Stopped: s.draining.Load(),
	}
}

func (s *streamInput) save() ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.progress != nil:
		return json.Marshal(s.positionAt(s.progress.done, s.progress.doneTo))
	case s.run != nil:
		return s.run.Saved, nil
	}
	return nil, nil
}

// lastPosition returns where the last connection or the last run left off, or nil if none did.
func (s *streamInput) lastPosition() (*savedPosition, error) {
	if s.progress != nil {
		return s.positionAt(s.progress.seen, s.progress.seenTo), nil
	}
	if len(s.run.Saved) == 0 || s.in.Durable == "" {
		return nil, nil
	}
	remedy := fmt.Sprintf("forget it with `jobrun state JOB --reset %s`, after which the durable goes on where the server has it",
		s.in.name)
	saved := new(savedPosition)
	if err := json.Unmarshal(s.run.Saved, saved); err != nil {
		return nil, fmt.Errorf("the stored position is damaged (%w); %s", err, remedy)
	}
	switch {
	case saved.Stream != s.in.Stream || saved.Subject != s.in.subject():
		return nil, fmt.Errorf("the stored position is for stream %s and subject %q, which have changed; change them back, or %s",
			saved.Stream, saved.Subject, remedy)
	case saved.Durable != s.in.Durable:
		s.run.Log.Warn("the position is that of another durable, so it does not apply", "durable", saved.Durable)
		return nil, nil
	}
	return saved, nil
}

// resume takes over the position if it applies to this stream and consumer, and counts what has been lost since.
func (p *puller) resume(ctx context.Context, before *savedPosition, made bool) {
	s, stream, consumer := p.source, p.stream.CachedInfo(), p.consumer.CachedInfo()
	id := identity{StreamCreated: stream.Created, Durable: s.in.Durable, DurableCreated: consumer.Created}
	remade := before != nil && (made || !before.sameDurable(id))
	switch {
	case before == nil:
	case !before.StreamCreated.Equal(stream.Created):
		lost := uint64(1)
		if before.Offset != nil {
			lost = max(lost, before.Offset.Waiting)
		}
		s.run.Dropped(int64(lost), "stream "+s.in.Stream+" is not the one that was read before, which may have had more messages")
		before = nil
	case remade && !s.outlivesConsumer(stream, before):
		s.run.Log.Warn("the durable was deleted after the last run, so the position does not apply", "durable", s.in.Durable)
		before = nil
	case remade && before.Shared:
		before.Offset = nil // how far the others had come went with the durable
	case remade:
		before.Deliveries = 0
	}
	if before == nil || s.progress == nil {
		p.progress = &progress{end: stream.State.LastSeq}
	}
	shared := p.durable && !s.in.owned && consumer.NumAckPending > 0 && p.hasPeers(ctx)

	s.mu.Lock()
	defer s.mu.Unlock()
	progress := p.progress
	if before != nil && s.progress == nil {
		progress.done, progress.seen = before.position, position{slices.Clone(before.Spans), before.Newest}
	}
	progress.identity, progress.expiring = id, nil
	if p.durable && consumer.Config.InactiveThreshold > 0 {
		progress.expiring = &p.config
	}
	progress.shared.Store(shared)
	progress.deliveries.Store(consumer.Delivered.Consumer)
	if lost := p.findOffset(before); lost > 0 {
		s.run.Dropped(int64(lost), removedReason)
	}
	s.progress, progress.seenTo, progress.doneTo = progress, p.offset, p.offset
}

// findOffset sets the offset at which reading begins, and returns how many messages were lost before it.
func (p *puller) findOffset(before *savedPosition) (lost uint64) {
	stream, consumer := p.stream.CachedInfo(), p.consumer.CachedInfo()
	delivered := consumer.Delivered.Stream
	if before != nil && before.Offset != nil {
		p.offset, p.progress.holesUntil = *before.Offset, before.HolesUntil
		elsewhere := p.readElsewhere(before)
		p.offset, lost = p.removed(stream, consumer.NumPending+uint64(consumer.NumAckPending), elsewhere)
		if elsewhere == 0 {
			return lost
		}
		delivered = max(delivered, before.Offset.Sequence)
	} else if stream.State.NumDeleted > 0 {
		p.progress.holesUntil = stream.State.LastSeq
	}
	// That leaves the server's word. It shows what limits have removed, but a purge moves it on.
	gone := minus(stream.State.FirstSeq, 1)
	p.offset = offset{Sequence: max(delivered, gone), Time: lastTime(stream), Waiting: consumer.NumPending}
	if consumer.Delivered.Consumer > 0 {
		lost = max(lost, minus(gone, max(delivered, p.sparseUntil())))
	}
	return lost
}

// readElsewhere returns how many messages other readers of the durable may have had since the position.
func (p *puller) readElsewhere(before *savedPosition) uint64 {
	stream, consumer := p.stream.CachedInfo(), p.consumer.CachedInfo()
	// Removing a message moves the floor too, but only an acknowledgement moves it over one that is still there.
	acknowledged := consumer.AckFloor.Stream > before.Offset.Sequence && consumer.AckFloor.Stream >= stream.State.FirstSeq
	// What a lone reader had got when it crashed was not read. Where acknowledging removes messages, that cannot be told.
	alone := !before.Shared && !p.progress.shared.Load()
	crashed := alone && !before.Stopped && stream.Config.Retention == jetstream.LimitsPolicy
	if !acknowledged && (crashed || p.source.in.owned) {
		return 0
	}
	return minus(consumer.Delivered.Consumer, before.Deliveries)
}
