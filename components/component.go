// Package components is the contract between the executor and the things a job is made of.
//
// A component is a struct of settings with a Plan method and the methods of one
// role: [Source], [Transform], [Step] or [Sink]. A [Connection] is declared the
// same way. The executor owns order, retries, acknowledgements, counting and
// shutdown; a component speaks its protocol and says what kind of fault it met:
//
//   - A bad row goes to [Output.Reject].
//   - A fault that may pass is wrapped with [Passing], and is retried.
//   - Any other error fails the run.
//
// # Settings
//
// Exported fields with a yaml tag are read from the job file, and embedded
// structs add theirs. Checks, help and the reference derive from these tags:
//
//	yaml:"key"        the name in the job file
//	doc:"..."         one or two sentences for the reference
//	default:"30s"     the value, as YAML, when the key is left out
//	required:"true"   the key must be given
//	enum:"a,b"        the allowed words
//	min:"1" max:"9"   bounds of a number or duration
//	unlimited:"true"  -1 is allowed as well, and means no limit
//	list:"true"       a [Map] may be written as a list, where [a, b] means {a: a, b: b}
//	path:"true"       a [Template] is the name of a file
//	short:"true"      a single word in place of the enclosing mapping sets this field; among several, its unit chooses
//	beside:"true"     the key may also stand next to the enclosing mapping
//
// A field may be a string, bool, int, int64, float64, time.Duration, struct,
// pointer (nil when left out), slice (one value counts as a list of one),
// [Map], *arrow.Schema, a pointer to a [Connection], or one of this package's
// setting types: [Expr], [Template], [Format], [Secret], [URL], [Path], [Size],
// [JSON] and [Link].
//
// # Batches
//
// Batches are read-only. A method borrows the batch it is given, retains the
// record if it keeps it, and hands over the records it emits, which the executor
// releases.
package components

import (
	"context"
	"io"
	"time"

	"github.com/jobrun/jobrun/schema"
)

// Type is a kind of component or connection that a job file can name.
type Type struct {
	Name    string
	Aliases []string
	Doc     string
	// New returns a pointer to an empty settings struct.
	New func() Component
}

// Component is a settings struct. One value serves one run.
type Component interface {
	// Plan checks the settings against p.Input and declares the output ports.
	// It reports faults to p, and contacts no server but as [Job.Offline] allows.
	Plan(p *Plan)
}

// Source reads input. After a passing fault the executor calls Close and then
// Open again, while earlier chunks may still be on their way.
type Source interface {
	Component
	Open(ctx context.Context, run *Run) error
	// Read waits for input and returns what has arrived, up to the limit, or
	// io.EOF at the end. When ctx ends it returns an error and consumes nothing.
	Read(ctx context.Context, limit Limit) (Chunk, error)
	// Close comes after the last Ack. It must be harmless after a failed Open.
	Close(ctx context.Context) error
}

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

// Transform changes each batch on its own. Apply runs on all executors at once.
type Transform interface {
	Component
	Apply(ctx context.Context, batch Batch, out *Output) error
}

// Step is a transform that remembers earlier rows. Stage runs on all executors
// at once and does what needs no state; its result runs in source order, one at a time.
// It gets all rows of one chunk before any row of the next.
type Step interface {
	Component
	Open(ctx context.Context, run *Run) error
	Stage(batch Batch, out *Output) (Merge, error)
	// Flush emits one batch of what is held when the input has ended, and is
	// called until it returns false. The step is then as new.
	Flush(out *Output) (more bool, err error)
	Close(ctx context.Context) error
}

// Merge adds one staged batch to a step's state. It may emit and reject.
type Merge func(out *Output) error

// Sink writes output in two steps, so that order costs no parallelism.
type Sink interface {
	Component
	// Open is called again after a passing fault.
	Open(ctx context.Context, run *Run) error
	// Stage encodes a batch. It runs on all executors at once, and waits for nothing.
	Stage(batch Batch, out *Output) (Delivery, error)
	// Close discards whatever was not published. It must be harmless after a failed Open.
	Close(ctx context.Context) error
}

// Delivery is a staged batch. The batch stays valid until Commit succeeds.
type Delivery struct {
	// Send, if set, does what is invisible until Commit, such as filling an open
	// transaction. It may run ahead of its turn, beside other deliveries.
	Send func(ctx context.Context, conn Conn) error
	// Commit, if set, runs in source order on the same connection, and returns
	// once the rows are confirmed. The connection is nil for a sink that has none.
	//
	// After a passing fault both are called again on a new connection, and should
	// go on from the first unconfirmed row. When ctx ends the connection is closed.
	Commit func(ctx context.Context, conn Conn, out *Output) error
}

// The interfaces below are optional abilities.

// Pruner says which input columns a component reads, given those that are read
// from its ports. Without it, all are built. Prune is called once, after Plan.
type Pruner interface {
	Prune(used func(port string) *schema.Used) *schema.Used
}

// CrossChecker checks a component against the others, once all are planned.
type CrossChecker interface {
	CrossCheck(p *Plan, all []*Plan)
}

// Drainer is a source whose broker will not deliver again what it has sent.
// When the job stops, Drain ends the subscription, and Read then returns what
// is left, followed by io.EOF.
type Drainer interface {
	Drain(ctx context.Context) error
}

// Previewer is a source that would disturb others by reading, even with nothing acknowledged.
// For a preview, Preview is called before Plan to give up any durable, group or client id.
// It returns the keys that then count as not given.
type Previewer interface {
	Preview() (dropped []string)
}

// Suspender is a source that an operator can pause. Both methods may be called at any time.
type Suspender interface {
	Suspend()
	Resume()
}

// Receiver takes the rows of a [Link] tagged `link:"table"` or `link:"control"`, in source order.
type Receiver interface {
	Receive(ctx context.Context, batch Batch) error
	// Received is called when the link has ended, and again after each reload.
	Received(ctx context.Context) error
}

// Publisher is a sink or source whose work takes effect only if the whole run succeeds.
//
// When the input has ended, every Prepare is called. Then sinks that are not a
// [Saver] publish, a checkpoint is written, the other sinks publish, and then the
// sources. So what a Saver saves after Prepare must let its next Open finish the job.
type Publisher interface {
	// Prepare does all that can fail, and shows nothing yet. A sink may reject rows here.
	// It is called again after a passing fault.
	Prepare(ctx context.Context, out *Output) error
	// Publish is called again after a passing fault, too.
	Publish(ctx context.Context) error
}

// Saver is a source or sink that keeps a small value in the job's checkpoint,
// which [Run.Saved] returns to the next run.
//
// Save is called after Prepare and after Publish, and after an Open that follows a crash. If [Run.Checkpoints] is set, it
// is also called after Open, after each Commit or Tick of a sink and after each run of Done
// calls of a source, on the same goroutine. The values of all components are
// stored together, as of the same chunk. Nil stores nothing.
type Saver interface {
	Save() ([]byte, error)
}

// Settler is a sink that is told when a value from Save is on disk. It may be called beside Commit.
type Settler interface {
	Settled(saved []byte) error
}

// Snapshotter is a step whose state can outlast the process, as it must behind a durable stream.
//
// After a crash the executor calls Restore, then repeats the batches and ticks
// that came after the snapshot and discards their output. So the state must
// depend on nothing else, least of all the clock.
type Snapshotter interface {
	Snapshot(w io.Writer) error
	Restore(r io.Reader) error
}

// Ticker is a step or sink that acts without input. Behind a stream, Tick is called a few
// times a second, and anywhere when one of the sources ends; always in turn with Merge or Commit.
type Ticker interface {
	Tick(tick Tick, out *Output) error
}

// Tick tells the time and the state of the sources.
type Tick struct {
	Now time.Time
	// Idle is how long each source has been connected and waiting in vain.
	Idle map[string]time.Duration
	// Ended holds the sources that have no more rows. A stream that is only being stopped has not ended.
	Ended map[string]bool
}
