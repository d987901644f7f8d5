package components

import (
	"context"
	"time"
)

// Source reads input. After a passing fault the executor calls Close and then
// Open again, while earlier chunks may still be on their way.
type Source interface {
	Component
	// Delivers is called after Plan. The executor derives from it how the rest of the job must behave.
	Delivers() Delivers
	Open(ctx context.Context, run *Run) error
	// Read waits for input and returns what has arrived, up to the limit, or
	// io.EOF at the end. When ctx ends it returns an error and consumes nothing.
	Read(ctx context.Context, limit Limit) (Chunk, error)
	// Close comes after the last Ack. It must be harmless after a failed Open.
	Close(ctx context.Context) error
}

// Guarantee says what becomes of a source's rows if the job dies before its sinks have confirmed them.
type Guarantee int

// The guarantees. All but Ends are those of streams, behind which sinks make each commit last.
const (
	_ Guarantee = iota
	// Ends is for a file or a query. The sinks publish when the input has ended, and after a crash
	// it is read again. Its chunks have no Ack; a [Publisher] can do such work at the end.
	Ends
	// AtMostOnce is for a stream that keeps nothing for an absent reader.
	AtMostOnce
	// Acknowledged is for a stream that delivers a message again until it is acknowledged, which gives at-least-once delivery.
	Acknowledged
	// Replayable is for a stream that resumes from the position which it saves as a [Saver], which gives exactly-once results.
	Replayable
)

// Delivers is how a source delivers its rows. Only Guarantee is required.
type Delivers struct {
	Guarantee Guarantee
	// Stop ends a stream, which otherwise runs until it is signalled.
	Stop *Stop
	// Incremental says that a source which Ends gives each row to one run only.
	Incremental bool
	// StartsOver says that a stream gives the same rows in every run, as a generator does.
	StartsOver bool
	// Shared says that a second copy of the job would get some of the messages, in place of this one.
	Shared bool
	// AllowEmpty lets the source have no rows, although it feeds a lookup's table or a sink that replaces its output.
	AllowEmpty bool
	// Overflows says that the source discards what its queue has no room for, so it is read ahead even in a trickle.
	Overflows bool
	// NoRawData says that [Origin.Data] is nil, so a reject can show only the columns that were built.
	NoRawData bool
	// OrderKey makes the rows keep their order only where this is equal, like `order: {key: ...}`.
	OrderKey *Expr
}

// Stream reports whether messages are acknowledged as they go.
func (d Delivers) Stream() bool { return d.Guarantee > Ends }

// Endless reports whether the source runs until it is signalled.
func (d Delivers) Endless() bool { return d.Stream() && d.Stop == nil }

// Durable reports whether a stream keeps what is not acknowledged for the next run.
func (d Delivers) Durable() bool { return d.Guarantee >= Acknowledged }

// Consumes reports whether a later run does not see these rows again.
func (d Delivers) Consumes() bool { return d.Incremental || d.Stream() && !d.StartsOver }

// Limit bounds a chunk. A chunk always has room for one message, however large.
type Limit struct {
	Rows  int
	Bytes int
	// Wait is how long to let a chunk fill once it has its first message.
	Wait time.Duration
}

// Chunk is input that has been read and not yet decoded.
type Chunk struct {
	// Messages counts towards `stop`. It is zero for a chunk of status rows.
	Messages int
	// Bytes counts towards progress and throughput.
	Bytes int64
	// Decode emits the rows and rejects. It runs on any executor, beside other chunks.
	Decode func(out *Output) error
	// Done, if set, is called in reading order once every row is confirmed,
	// filtered or stored as a reject. A [Saver] moves its position here.
	Done func() error
	// Ack, if set, is called in reading order after Done, once that position is on disk.
	// A passing fault is not retried, since the broker will deliver the messages again.
	Ack func(ctx context.Context) error
}
