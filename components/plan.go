package components

import (
	"fmt"
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// Port names that have a fixed meaning.
const (
	MainPort   = ""
	RejectPort = "reject"
)

// RejectSchema has the columns of every reject port.
var RejectSchema = schema.Of(
	schema.Column("component", schema.String),
	schema.Column("reason", schema.String),
	schema.Column("origin", schema.String),
	schema.Column("data", schema.String),
)

// Plan is what a component is told, and what it declares, before anything runs.
type Plan struct {
	// Set before Plan is called.

	Name      string
	Component Component
	Job       *Job
	// Input has the columns of `from`. It is nil for a source or a connection.
	Input *arrow.Schema
	// Sources names the sources whose rows can reach this component, tables and control links aside.
	Sources []string
	// FromSources names those of them that lie behind `from`, and not behind a [Link].
	FromSources []string
	// Before names all the components whose rows can reach this one, tables and control links aside.
	Before []string
	// Upstream has each trait that any of those sources has.
	Upstream Traits
	// Given reports whether the job file has the key, such as "pool.max_idle".
	Given func(key string) bool

	// Declared by the component.

	Ports  []Port
	Faults []Fault
	// Traits describe a source.
	Traits Traits
	// Stop ends a source that would run until signalled.
	Stop *Stop
	// Textless says that a source's [Origin.Data] is nil, so a reject can show only the columns that were built.
	Textless bool
	// Learned is the setting that a source got from its server, spelled for a job file.
	Learned string
	// Overflows says that a source discards what its queue has no room for, so it is read ahead even in a trickle.
	Overflows bool
	// AllowEmpty lets a source have no rows although a sink Replaces.
	AllowEmpty bool
	// Replaces says that a sink destroys the output of earlier runs.
	Replaces bool
	// Writes says what a sink's rows do to those of earlier runs.
	Writes WriteMode
	// Prints says that a sink writes to standard output.
	Prints bool
	// Holds says that a sink takes its connection with [Run.Hold], so its deliveries get none, and no time limit.
	Holds bool
	// Concurrent says that a sink's commits may overlap where the job's `order` allows.
	Concurrent bool
	// OrderKey makes a source's rows keep their order only where this is equal, like `order: {key: ...}`.
	OrderKey *Expr
	// KeepsState says that a step is not flushed when the run ends, but goes on in the next.
	// That holds behind a durable stream, and behind inputs that end and consume their rows.
	KeepsState bool
	// Provisional says that a step is flushed, and yet the next run goes on with what it held before that.
	Provisional bool
	// Fingerprint holds the settings that give stored state its meaning. State that was stored
	// under another is refused. Setting it makes the job's `name` required.
	Fingerprint string
	// FormerFingerprint is what an earlier release gave as Fingerprint. State that was stored under it is accepted too.
	FormerFingerprint string
	// MaxBatchRows asks the sources upstream for chunks no larger than this.
	MaxBatchRows int
	// BatchWait asks the sources upstream to let a chunk fill for at least this long.
	BatchWait time.Duration
	// PacedRows is for a transform that holds rows back: they come in tasks no larger than this, also from files and sorts.
	PacedRows int
	// GivesAtEnd says that a step emits nothing before its input ends, so a pace behind it need not slow what feeds it.
	GivesAtEnd bool
	// Partitions is the number that a [Coordinator] has, or 0 if with these settings it is none.
	Partitions int
	// Indivisible says why a step or sink cannot run once for each partition, and what to do.
	Indivisible string
	// Retry replaces the job's retry policy, for a component or for all users of a connection.
	Retry *Retry
}

// Job holds the settings that all components of a job share.
type Job struct {
	Name string
	// Dir is the job file's folder.
	Dir    string
	Zone   *time.Location
	Start  time.Time // the value of run_time()
	Memory int64     // what one step may hold, in bytes
	Params map[string]Param
	// Offline forbids a source that has no schema to ask its server for the columns.
	Offline bool
	// Schemas has the entries under `schemas`. One with a fault is nil.
	Schemas map[string]*arrow.Schema
}

// Param is the value of a job parameter.
type Param struct {
	Text   string
	Quoted bool // it is text even if it reads as a number
	// IsList says that the value is Items, of which there may be none. Text then has them with commas between.
	IsList bool
	Items  []Param
}

// Traits say how a source behaves, which decides how the rest of the job must.
type Traits struct {
	// Stream: messages are acknowledged as they go, so sinks must make each commit last.
	Stream bool
	// Endless: it runs until signalled.
	Endless bool
	// Consumes: a later run does not see these rows again.
	Consumes bool
	// Durable: a stream that keeps what is not acknowledged for the next run.
	Durable bool
	// Replayable: a durable stream that resumes from the position it saved, which makes results exact.
	Replayable bool
	// Shared: a second copy of the job would get some of its messages, in place of this one.
	Shared bool
}

// WriteMode says what a sink's rows do to those of earlier runs.
type WriteMode int

// The modes of a sink.
const (
	WriteAppend  WriteMode = iota // they stand beside them
	WriteUpsert                   // they replace those with the same key
	WriteReplace                  // they replace them all
)

// Port is a named output.
type Port struct {
	Name   string
	Schema *arrow.Schema
	Unread Unread
	// Reason, if set, replaces the name as the reason under UnreadIsReject.
	Reason string
}

// Unread says what happens when no component reads a port.
type Unread int

// The choices for an unread port.
const (
	UnreadIsFine   Unread = iota // its rows are dropped
	UnreadIsFault                // the job is refused
	UnreadIsReject               // its rows are rejects, with the port's name as the reason
)

// Fault is a mistake in a job file.
type Fault struct {
	// Key is the path to the setting, such as "columns.total", or empty for the whole component.
	Key string
	// At, if set, is more exact than Key.
	At  Position
	Err error
	// InData says that the job file is sound, but not a file that it takes columns from. A run then fails, as on any bad input.
	InData bool
	// Unchecked says that nothing is known to be wrong, but that a server would have to be asked; see [Job.Offline].
	Unchecked bool
}

// Position is a place in a job file, counted from 1.
type Position struct{ Line, Column int }

// Retry says how long and how often a passing fault is retried. Zero fields keep the job's policy.
type Retry struct {
	For        time.Duration // negative: no limit
	Attempts   int           // in all, with the first
	FirstDelay time.Duration
	MaxDelay   time.Duration
}

// Output declares the main port, which some component must read.
func (p *Plan) Output(columns *arrow.Schema) { p.Port(MainPort, columns, UnreadIsFault) }

// Port declares a port. The reject port needs no declaring.
func (p *Plan) Port(name string, columns *arrow.Schema, unread Unread) {
	p.Ports = append(p.Ports, Port{Name: name, Schema: columns, Unread: unread})
}

// Fault reports a mistake in the setting with the given key.
func (p *Plan) Fault(key, format string, args ...any) {
	p.Faults = append(p.Faults, Fault{Key: key, Err: fmt.Errorf(format, args...)})
}

// Failed reports whether any fault has been found.
func (p *Plan) Failed() bool { return len(p.Faults) > 0 }

// Broker declares a source that reads from a broker until stop, which may be nil.
func (p *Plan) Broker(stop *Stop) {
	p.Stop = stop
	p.Traits.Stream, p.Traits.Consumes, p.Traits.Endless = true, true, stop == nil
	if stop != nil && *stop == (Stop{}) {
		p.Fault("stop", "stop needs rows, idle, after or drained")
	}
}
