package components

import (
	"context"
	"io"
	"time"

	"github.com/jobrun/jobrun/schema"
)

// Tuner is a transform, step or sink that needs other treatment than the default.
type Tuner interface {
	// Traits is called after Plan, and again after any CrossCheck.
	Traits() Traits
}

// Traits say how the executor treats a transform, step or sink. The zero value is always safe.
type Traits struct {
	// Replaces says that a sink destroys the output of earlier runs.
	Replaces bool
	// Writes says what a sink's rows do to those of earlier runs.
	Writes WriteMode
	// Prints says that a sink writes to standard output.
	Prints bool
	// HoldsConnection says that a sink takes its connection with [Run.Hold], so its deliveries get none, and no time limit.
	HoldsConnection bool
	// Concurrent says that a sink's commits may overlap where the job's `order` allows.
	Concurrent bool
	// Publishes says when a sink that is a [Publisher] does so.
	Publishes Phase
	// KeepsState says that a step is not flushed when the run ends, but goes on in the next.
	// That holds behind a durable stream, and behind inputs that end and consume their rows.
	KeepsState bool
	// Provisional says that a step is flushed, and yet the next run goes on with what it held before that.
	Provisional bool
	// EmitsAtEnd says that a step emits nothing before its input ends, so a pace behind it need not slow what feeds it.
	EmitsAtEnd bool
	// MaxBatchRows asks the sources upstream for chunks no larger than this.
	MaxBatchRows int
	// BatchWait asks the sources upstream to let a chunk fill for at least this long.
	BatchWait time.Duration
	// PacedRows is for a transform that holds rows back: they come in tasks no larger than this, also from files and sorts.
	PacedRows int
	// Coded says that the component takes [schema.Coded] columns as they are. For any other they are expanded.
	Coded bool
}

// WriteMode says what a sink's rows do to those of earlier runs.
type WriteMode int

// The modes of a sink.
const (
	WriteAppend  WriteMode = iota // they stand beside them
	WriteUpsert                   // they replace those with the same key
	WriteReplace                  // they replace them all
)

// Phase is a step of the two-phase commit that ends a run, after every [Publisher] has prepared.
type Phase int

// The phases, in their order. The run has succeeded once the checkpoint between the first two is written.
const (
	// BeforeCheckpoint is for a sink that cannot publish after a crash, such as one with an open transaction.
	BeforeCheckpoint Phase = iota
	// AfterCheckpoint is for a [Saver] whose next Open can finish publishing from what it saved after Prepare.
	AfterCheckpoint
	// AfterSinks is when sources publish, as by moving the files that they have read.
	AfterSinks
)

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
// is left, followed by io.EOF. Drain is called between two calls of Read, on an open source.
type Drainer interface {
	Drain(ctx context.Context) error
}

// Receiver takes the rows of a [Link] tagged `link:"table"` or `link:"control"`, in source order.
type Receiver interface {
	Receive(ctx context.Context, batch Batch) error
	// Received is called when the link has ended, and again after each reload.
	Received(ctx context.Context) error
}

// Publisher is a sink or source whose work takes effect only if the whole run succeeds.
// When the input has ended every Prepare is called, and then each Publish in its [Phase].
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

// Committer is a [Saver] and sink that is told when a value from Save is on disk. That may happen beside Commit.
// Behind a stream it comes before the acknowledgement, and is called again after a passing fault.
type Committer interface {
	Committed(saved []byte) error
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
	// Drained holds the streams that have stopped with nothing left for this run to wait for. A later run may get more.
	Drained map[string]bool
}
