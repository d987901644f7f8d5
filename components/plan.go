package components

import (
	"fmt"
	"slices"
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/spill"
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
	// Input has the columns of `from`. A source or a connection has none.
	Input *arrow.Schema
	// Inputs has the plans of the components whose rows come straight to this one, tables and control links aside.
	Inputs []*Plan
	// Sources names the sources whose rows can reach this component, tables and control links aside.
	Sources []string
	// FromSources names those of them that lie behind `from`, and not behind a [Link].
	FromSources []string
	Upstream    Upstream
	// Given reports whether the job file has the key, such as "pool.max_idle".
	Given func(key string) bool

	// Declared by the component.

	Ports  []Port
	Faults []Fault
	// Fingerprint holds the settings that give stored state its meaning. State that was stored
	// under another is refused. Setting it makes the job's `name` required.
	Fingerprint string
	// FormerFingerprint is what an earlier release gave as Fingerprint. State that was stored under it is accepted too.
	FormerFingerprint string
	// Retry replaces the job's retry policy, for a component or for all users of a connection.
	Retry *Retry
}

// Upstream says which of the methods of [Delivers] hold for any of a component's sources.
type Upstream struct{ Stream, Endless, Consumes, Durable bool }

// Traits returns those of the planned component.
func (p *Plan) Traits() Traits {
	if tuner, ok := p.Component.(Tuner); ok {
		return tuner.Traits()
	}
	return Traits{}
}

// Ancestors returns the plans of all the components whose rows can reach this one, tables and control links aside.
func (p *Plan) Ancestors() map[*Plan]bool {
	found := map[*Plan]bool{}
	for next := slices.Clone(p.Inputs); len(next) > 0; next = next[1:] {
		if !found[next[0]] {
			found[next[0]] = true
			next = append(next, next[0].Inputs...)
		}
	}
	return found
}

// Job holds the settings that all components of a job share.
type Job struct {
	Name string
	// Dir is the job file's folder.
	Dir    string
	Zone   *time.Location
	Start  time.Time // the value of run_time()
	Memory int64     // the setting `memory`, in bytes
	// Budget divides the memory among the steps that hold rows.
	Budget *spill.Budget
	Params map[string]Param
	// UnboundedState allows steps whose state an endless input could grow for ever.
	UnboundedState bool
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
