package nats

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobrun/jobrun/components"
)

// A server does not tell a consumer of the messages that limits or a purge remove before it has read them,
// so this file works them out.
//
// Where every sequence is for the input, each that is skipped is a lost message. Behind a filter, skipped
// sequences are normal, and a loss shows only in that the stream now begins after the input's offset.

const removedReason = "the stream's limits or a purge removed messages that the input had not reached"

// offset is how far a reader has come. Each message up to Sequence was read, was counted as dropped, or is not for it.
type offset struct {
	Sequence uint64 `json:"sequence"`
	// Time is that of the last message up to Sequence, in nanoseconds.
	Time int64 `json:"time"`
	// Waiting is how many messages for the input are known to come after Sequence.
	Waiting uint64 `json:"waiting,omitempty"`
}

// advance moves the offset to a message, unless that is a repeat.
// A server that has lost its last writes uses their sequences again.
func (o *offset) advance(m message) {
	if m.sequence > o.Sequence || m.time > o.Time || m.isSkip() {
		*o = offset{m.sequence, m.time, m.waiting}
	}
}

// noMessage marks the stand-ins of skipTo.
var noMessage = new(nats.Msg)

func (m message) isSkip() bool { return m.Msg == noMessage }

// filtered reports whether the stream can have sequences that the consumer is not meant to get.
func filtered(stream jetstream.StreamConfig, consumer jetstream.ConsumerConfig) bool {
	if stream.Mirror != nil || consumer.DeliverPolicy == jetstream.DeliverLastPerSubjectPolicy {
		return true
	}
	filters := filtersOf(consumer)
	if len(filters) == 0 || covered(">", filters) {
		return false
	}
	for _, subject := range stream.Subjects {
		if !covered(subject, filters) {
			return true
		}
	}
	return !listsAllSubjects(stream)
}

// sparseUntil returns the sequence up to which one that is skipped need not be a loss.
func (p *puller) sparseUntil() uint64 {
	if p.filtered {
		return math.MaxUint64
	}
	return p.progress.holesUntil
}

// noteGap counts the sequences that the server passed over on its way to a message.
func (p *puller) noteGap(m message) {
	after := max(p.offset.Sequence, p.sparseUntil(), minus(m.from, 1))
	if m.sequence-1 > after {
		p.skipTo(offset{m.sequence - 1, p.offset.Time, m.waiting + 1}, m.sequence-1-after)
	}
	p.offset.advance(m)
}

// skipTo queues a stand-in that moves the job's offset in its turn among the messages, and counts those that were lost.
func (p *puller) skipTo(to offset, lost uint64) {
	if lost > 0 || to.Sequence > p.offset.Sequence {
		p.offset = to
		p.unread.Add(1)
		p.inbox.Offer(message{Msg: noMessage, sequence: to.Sequence, time: to.Time, waiting: to.Waiting, lost: lost}, 0)
	}
}

// removed returns the offset just before the stream's first message, and how many messages were lost on the way there.
// Waiting is how many the consumer has after the offset now, and elsewhere how many may have gone to other readers.
func (p *puller) removed(stream *jetstream.StreamInfo, waiting, elsewhere uint64) (to offset, lost uint64) {
	at, gone := p.offset, minus(stream.State.FirstSeq, 1)
	lost = minus(gone, max(at.Sequence, p.sparseUntil()))
	if at.Sequence < p.sparseUntil() {
		// Fewer may be waiting than before, which also shows a purge of one subject from the middle of the stream.
		missing := minus(gone, at.Sequence) + uint64(stream.State.NumDeleted)
		lost = max(lost, min(minus(at.Waiting, waiting), missing))
		if lost == 0 && gone > at.Sequence && mayHaveLost(stream, at) {
			lost = 1 // the stream no longer knows their subjects
		}
	}
	return offset{max(at.Sequence, gone), at.Time, min(at.Waiting, waiting)}, minus(lost, elsewhere)
}

// mayHaveLost reports whether the messages that a stream has removed after an offset may have been unread. A work queue
// or an interest stream removes those of other subjects all the time, so there it takes a limit that has been reached.
func mayHaveLost(stream *jetstream.StreamInfo, at offset) bool {
	config, state := stream.Config, stream.State
	full := config.MaxMsgs > 0 && state.Msgs >= uint64(config.MaxMsgs) ||
		config.MaxBytes > 0 && state.Msgs > 0 && state.Bytes+state.Bytes/state.Msgs > uint64(config.MaxBytes)
	aged := config.MaxAge > 0 && cmp.Or(stream.TimeStamp, time.Now()).Sub(time.Unix(0, at.Time)) > config.MaxAge
	return config.Retention == jetstream.LimitsPolicy || aged || full && config.Discard == jetstream.DiscardOld
}

// audit compares the offset with the stream, between two pulls. Behind says that messages may have had to wait for the job.
func (p *puller) audit(ctx context.Context, behind bool) (*jetstream.ConsumerInfo, error) {
	// The stream is asked first, so that the consumer knows of all that it holds.
	current, err := p.conn.streamInfo(ctx, p.source.in.Stream)
	if err != nil {
		return nil, components.Passing(err)
	}
	consumer, err := p.info(ctx)
	if err != nil {
		return nil, err
	}
	stream := current.CachedInfo()
	alone := !p.discontinuous && consumer.Delivered.Consumer == p.delivered
	if alone && (behind || p.offset.Sequence >= p.sparseUntil()) {
		p.skipTo(p.removed(stream, consumer.NumPending, 0))
	}
	if alone || p.progress.shared.Load() {
		p.noteCaughtUp(stream, consumer)
	}
	return consumer, nil
}

// auditBacklog is audit for a reader that is busy. It spares the server the second question while nothing has been removed.
func (p *puller) auditBacklog(ctx context.Context) error {
	current, err := p.conn.streamInfo(ctx, p.source.in.Stream)
	if err != nil {
		return components.Passing(err)
	}
	if state := current.CachedInfo().State; state.FirstSeq <= p.offset.Sequence+1 && state.NumDeleted == 0 {
		return nil
	}
	_, err = p.audit(ctx, true)
	return err
}

// noteCaughtUp moves the offset over the messages of other subjects, so that their removal is not taken for a loss.
func (p *puller) noteCaughtUp(stream *jetstream.StreamInfo, consumer *jetstream.ConsumerInfo) {
	if consumer.NumPending == 0 {
		p.skipTo(offset{Sequence: min(stream.State.LastSeq, p.sparseUntil()), Time: max(p.offset.Time, lastTime(stream))}, 0)
	}
}

// auditDrained counts what was lost at the end of the messages that the run was to read.
func (p *puller) auditDrained(ctx context.Context) error {
	if len(p.surplus) == 0 {
		_, err := p.audit(ctx, p.offset.Waiting > 0)
		return err
	}
	// A later message has come, so the server has passed all the others.
	if !p.discontinuous && !p.progress.shared.Load() {
		end := p.progress.end
		p.skipTo(offset{Sequence: end, Time: p.offset.Time}, minus(end, max(p.offset.Sequence, p.sparseUntil())))
	}
	return nil
}

// lastTime returns when the stream last stored a message, or else when it was created.
func lastTime(stream *jetstream.StreamInfo) int64 {
	if stream.State.LastTime.After(stream.Created) {
		return stream.State.LastTime.UnixNano()
	}
	return stream.Created.UnixNano()
}

func minus(a, b uint64) uint64 { return a - min(a, b) }
