// Package mq is what the JMS protocols, STOMP and OpenWire, have in common: messages, typed
// values, the brokers' refusals, and the [Session] that both implement.
//
// Any fault ends a session, and so does a context that ends during a call:
// a late reply would be taken for the answer to the next request.
package mq

import (
	"context"
	"iter"
	"strings"
)

// Session is a connection to a broker. Alive, Err, Done, Close and the methods of its one
// subscription may be called at any time; the others by one goroutine at a time.
type Session interface {
	Broker() Broker
	// Alive reports whether the session has met no fault so far.
	Alive() bool
	// Done is closed when the session has ended, and Err then says why.
	Done() <-chan struct{}
	Err() error
	// Close ends the session at once. The broker discards an open transaction.
	Close() error
	// Disconnect ends the session once the broker has acted on all acknowledgements.
	Disconnect(ctx context.Context) error

	// Check returns an error for a message that is over a limit which the broker has announced.
	Check(m Outgoing) error
	// Probe returns the error that the broker would give for a message, if it can tell, and delivers nothing.
	Probe(ctx context.Context, m Outgoing) error
	// Fill sends messages into a transaction, and returns once the broker has read
	// them. Nobody sees them before Commit, which must be the next call.
	Fill(ctx context.Context, messages iter.Seq[Outgoing]) error
	// Commit returns once the broker has stored what Fill sent. After an error it may have stored any part.
	Commit(ctx context.Context) error

	// Subscribe calls deliver for each message, on the goroutine that reads the connection: while
	// it blocks, nothing else is read, and Close waits. Messages come again unless acknowledged.
	// A refusal may also come later, as the end of the session.
	Subscribe(ctx context.Context, source Source, deliver func(Incoming)) (Subscription, error)
	// SubscribeToReplies is Subscribe for a temporary destination, which ends with the session.
	// Requests that this session sends name it as their ReplyTo.
	SubscribeToReplies(ctx context.Context, deliver func(Incoming)) (s Subscription, replyTo string, err error)
}

// Subscription is a session's stream of messages.
type Subscription interface {
	// Ack acknowledges messages, which must be the oldest that are not yet acknowledged, and does not wait for the broker.
	Ack(ctx context.Context, messages []Incoming) error
	// Cancel returns once the last message has been delivered. None may be acknowledged afterwards.
	Cancel(ctx context.Context) error
	// Abandon is Cancel for a durable subscription whose name is to be used with another topic or selector.
	// Any messages in it are lost, now or then.
	Abandon(ctx context.Context) error
}

// Source says what to subscribe to.
type Source struct {
	Destinations []string
	Selector     string
	// Durable names a subscription to one topic that outlasts the connection.
	Durable string
	// Prefetch is how many messages of each destination the broker may send ahead of their acknowledgements.
	Prefetch int
	// Exclusive asks ActiveMQ Classic to give all of a queue's messages to this subscription.
	Exclusive bool
}

// String lists the destinations.
func (s Source) String() string { return strings.Join(s.Destinations, ",") }

// HasWildcard reports whether a destination stands for several.
func HasWildcard(destination string) bool { return strings.ContainsAny(destination, "*>#") }

// AckStride is the most messages that one acknowledgement should cover. ActiveMQ Classic fetches one page
// of 200 from a backlog for each, so a single one for a batch would hold the flow to 200 at a time.
const AckStride = 128

// ReplyPrefetch is the prefetch of [Session.SubscribeToReplies]. It is low enough that each reply is read at once.
const ReplyPrefetch = deepPrefetch - 1

// Run is some messages that one destination gave in a row.
type Run struct {
	First, Last *Incoming
	Count       int
}

// Runs divides the messages that came from one destination into runs of at most stride. A partial one is a run by itself.
func Runs(messages []Incoming, from, stride int) iter.Seq[Run] {
	return func(yield func(Run) bool) {
		var run Run
		for i := range messages {
			m := &messages[i]
			if int(m.From) != from {
				continue
			}
			if run.Count == stride || run.Count > 0 && (m.Kind.Partial() || run.Last.Kind.Partial()) {
				if !yield(run) {
					return
				}
				run.Count = 0
			}
			if run.Count == 0 {
				run.First = m
			}
			run.Last = m
			run.Count++
		}
		if run.Count > 0 {
			yield(run)
		}
	}
}

// Broker is the product at the other end.
type Broker uint8

// The brokers that need treatment of their own.
const (
	UnknownBroker Broker = iota
	Classic
	Artemis
	RabbitMQ
)

// Selects reports whether the broker applies selectors. RabbitMQ ignores them without a word.
func (b Broker) Selects() bool { return b != RabbitMQ }

// Excludes reports whether the broker lets in only one connection with a client id, and has exclusive subscriptions.
func (b Broker) Excludes() bool { return b == Classic }

// OrdersByCommit reports whether transactions that are filled side by side reach a queue in the order of their
// commits. Once a queue has outgrown its memory, Artemis writes each message to a page file as it arrives.
func (b Broker) OrdersByCommit() bool { return b != Artemis }

// DiscardsUnrouted reports whether the broker confirms messages for a missing queue.
func (b Broker) DiscardsUnrouted() bool { return b == RabbitMQ }
