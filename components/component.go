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
// A component may have further abilities, such as [Pruner] or [Saver]. They are found by
// their methods, so assert each one, as in var _ components.Saver = (*Input)(nil). Those that serve
// only Spark, benchmarks or clusters are in the packages distribute, dryrun and cluster.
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

// Opener is a component that needs the run: its log, its folder or a pooled connection.
type Opener interface {
	// Open is called again after a passing fault.
	Open(ctx context.Context, run *Run) error
	// Close discards whatever was not published. It must be harmless after a failed Open.
	Close(ctx context.Context) error
}

// Transform changes each batch on its own. Apply runs on all executors at once. After a
// passing fault its output is discarded, and it is called again. It may also be an [Opener].
type Transform interface {
	Component
	Apply(ctx context.Context, batch Batch, out *Output) error
}

// Step is a transform that remembers earlier rows. Stage runs on all executors
// at once and does what needs no state; its result runs in source order, one at a time.
// It gets all rows of one chunk before any row of the next.
type Step interface {
	Component
	Opener
	Stage(batch Batch, out *Output) (Merge, error)
	// Flush emits one batch of what is held when the input has ended, and is
	// called until it returns false. The step is then as new.
	Flush(out *Output) (more bool, err error)
}

// Merge adds one staged batch to a step's state. It may emit and reject.
type Merge func(out *Output) error

// Sink writes output in two steps, so that order costs no parallelism.
type Sink interface {
	Component
	Opener
	// Stage encodes a batch. It runs on all executors at once, and waits for nothing.
	Stage(batch Batch, out *Output) (Delivery, error)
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
