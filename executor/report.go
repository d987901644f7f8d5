package executor

import (
	"encoding/json"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jobrun/jobrun/executor/subjob"
	"github.com/jobrun/jobrun/executor/supervisor"
	"github.com/jobrun/jobrun/internal/state"
)

// The exit codes of a run.
const (
	ExitOK          = 0
	ExitFailed      = 1
	ExitBadJob      = 2
	ExitIncomplete  = 3 // rows were set aside unread, dropped by the transport, or had fields nulled
	ExitLocked      = 75
	ExitInterrupted = 130
	ExitKilled      = 137 // only in the history
)

// The statuses of a run that has not ended.
const (
	StatusStarting = "starting"
	StatusRunning  = "running"
	StatusDraining = "draining" // it has been stopped, and finishes the rows on their way
	StatusStandby  = "standby"  // other copies of the job have all the work
)

var statuses = map[int]string{
	ExitOK: "ok", ExitFailed: "failed", ExitBadJob: "invalid", ExitIncomplete: "incomplete",
	ExitLocked: "locked", ExitInterrupted: "interrupted", ExitKilled: "killed",
}

var (
	// ErrLocked means that another run of the job holds its lock.
	ErrLocked = state.ErrLocked
	// ErrInterrupted means that a job that would have ended was stopped first.
	ErrInterrupted = supervisor.ErrInterrupted

	errKilled = errors.New("the process was killed, or the machine went down; how far the run got is not known")
)

// Report tells how a run went. It holds no secret.
type Report struct {
	Job      string    `json:"job"`
	RunID    string    `json:"run_id,omitempty"`
	Status   string    `json:"status"`
	ExitCode int       `json:"exit_code"`
	Started  time.Time `json:"started"`
	Seconds  float64   `json:"seconds"`
	Error    *string   `json:"error"`
	// Replay is set when a replay has come to its end.
	Replay *ReplayReport `json:"replay,omitempty"`
	// StoredRejects counts the rejects that no component read, and that went to RejectsFile.
	StoredRejects int64                       `json:"stored_rejects,omitempty"`
	RejectsFile   string                      `json:"rejects_file,omitempty"`
	Checkpoints   int64                       `json:"checkpoints,omitempty"`
	Components    map[string]ComponentReport  `json:"components"`
	Connections   map[string]ConnectionReport `json:"connections"`
	// Subjobs says how far each subjob is. Their components are named SUBJOB/COMPONENT.
	Subjobs []subjob.Result `json:"subjobs,omitempty"`
	// Partitions are those that this process is running.
	Partitions []int `json:"partitions,omitempty"`
	// Began says that every component had opened.
	Began bool `json:"-"`
	// Order names the components, each after those that it reads from.
	Order []string `json:"-"`
}

// ComponentReport has the counts of one component.
type ComponentReport struct {
	Type string `json:"type"`
	// Role is source, transform, step or sink.
	Role string `json:"role"`
	// RowsIn counts the rows that a source read, with its rejects, or that any other component was given.
	RowsIn int64 `json:"rows_in"`
	// RowsOut counts the rows that left by the main port, or by any if there is none, or that a sink had confirmed.
	RowsOut  int64 `json:"rows_out"`
	Rejected int64 `json:"rejected"`
	Dropped  int64 `json:"dropped"`
	Nulled   int64 `json:"nulled"`
	Retries  int64 `json:"retries"`
	// Duplicates counts the rows that a sink's server had already, and did not store again. They are not in RowsOut.
	Duplicates int64 `json:"duplicates,omitempty"`
	// Committed says whether all that a sink wrote is in place. It is nil for other components.
	Committed *bool `json:"committed,omitempty"`
	// Bytes is how much a source read, and Lag how many messages wait at its broker.
	Bytes int64 `json:"bytes,omitempty"`
	Lag   int64 `json:"lag,omitempty"`
	// BusySeconds is the time spent on executors. SerialSeconds is the time spent in
	// turn: merging, committing, or reading a source that is not a stream.
	BusySeconds   float64 `json:"busy_seconds"`
	SerialSeconds float64 `json:"serial_seconds"`
	// BlockedSeconds is how long a source was held back by the rest of the job.
	BlockedSeconds float64 `json:"blocked_seconds,omitempty"`
	LastReject     string  `json:"last_reject,omitempty"`
	// RejectReasons counts the rejects by the kind of their reason.
	RejectReasons []RejectReason `json:"reject_reasons,omitempty"`
	// WaitingSeconds is how long the present commit or merge has taken so far.
	WaitingSeconds float64 `json:"waiting_seconds,omitempty"`
	// Retrying is the fault that the component has not yet got past.
	Retrying string `json:"retrying,omitempty"`
	// ExpectedBytes and ExpectedRows are what a source will read in all, where it knows.
	ExpectedBytes int64 `json:"-"`
	ExpectedRows  int64 `json:"-"`

	writesRows bool
}

// ConnectionReport sums up the pools of one connection.
type ConnectionReport struct {
	Opened  int64 `json:"opened"`
	Evicted int64 `json:"evicted"`
	Waits   int64 `json:"waits"`
	MaxOpen int64 `json:"max_open"`
	// Pools has the present state of each executor's pool.
	Pools []PoolReport `json:"-"`
}

// PoolReport counts the connections of one pool.
type PoolReport struct {
	Open int `json:"open"`
	Idle int `json:"idle"`
}

// FailureReport is the report of a run that never began.
func FailureReport(job string, exitCode int, err error) *Report {
	report := &Report{Job: job, Started: time.Now().UTC(), Components: map[string]ComponentReport{}, Connections: map[string]ConnectionReport{}}
	report.end(exitCode, err)
	return report
}

func (r *Report) end(exitCode int, err error) {
	r.Status, r.ExitCode = statuses[exitCode], exitCode
	if err != nil {
		message := err.Error()
		r.Error = &message
	}
}

// Line returns the report as the history keeps it: one line of JSON, without its line break.
func (r *Report) Line() []byte {
	line, _ := json.Marshal(r) // it holds nothing that JSON cannot
	return line
}

func (r *Report) exitCode(err error) int {
	switch {
	case errors.Is(err, ErrLocked):
		return ExitLocked
	case errors.Is(err, ErrInterrupted):
		return ExitInterrupted
	case err != nil:
		return ExitFailed
	}
	lost := r.StoredRejects
	if r.Replay != nil {
		lost += r.Replay.Stayed
	}
	for _, component := range r.Components {
		lost += component.Dropped + component.Nulled
	}
	if lost > 0 || slices.ContainsFunc(r.Subjobs, func(s subjob.Result) bool { return s.Incomplete }) {
		return ExitIncomplete
	}
	return ExitOK
}

// counts are a component's part of the report while it runs.
type counts struct {
	rowsIn, rowsOut, rejected, dropped, nulled, retries atomic.Int64
	duplicates, bytes, lag, expectedBytes, expectedRows atomic.Int64
	busy, serial, blocked                               stopwatch
	committed                                           atomic.Bool
	reasons                                             reasons
	lastReject                                          atomic.Pointer[string]
}

func (r *run) report() *Report {
	report := &Report{
		Job: r.graph.Name, RunID: r.id, Status: StatusStarting, Started: r.started.UTC(), Seconds: time.Since(r.started).Seconds(),
		Checkpoints: r.checkpoints.written.Load(),
		Components:  map[string]ComponentReport{}, Connections: map[string]ConnectionReport{},
	}
	report.Began = r.opened.Load()
	if report.Began {
		report.Status = StatusRunning
	}
	report.Replay = r.job.options.Replay.outcome()
	report.StoredRejects = r.storedRejects.Load()
	if report.StoredRejects > 0 {
		report.RejectsFile = r.folder.RejectsPath()
	}
	for _, n := range r.nodes {
		report.Order = append(report.Order, n.Name)
		report.Components[n.Name] = n.report()
	}
	for _, s := range r.servers {
		report.Connections[s.Name] = s.report()
	}
	if r.sequence != nil {
		r.sequence.addTo(report)
	}
	if r.copies != nil {
		r.copies.addTo(report)
	}
	if report.Status == StatusRunning && r.job.stopped.Err() != nil {
		report.Status = StatusDraining
	}
	return report
}

func (n *node) report() ComponentReport {
	report := ComponentReport{
		Type: n.Type, Role: string(n.Role), RowsIn: n.rowsIn.Load(), RowsOut: n.rowsOut.Load(), Rejected: n.rejected.Load(),
		Dropped: n.dropped.Load(), Nulled: n.nulled.Load(), Retries: n.retries.Load(), Bytes: n.bytes.Load(), Lag: n.lag.Load(),
		ExpectedBytes: n.expectedBytes.Load(), ExpectedRows: n.expectedRows.Load(), Duplicates: n.duplicates.Load(),
		writesRows: n.writesRows(),
	}
	report.BusySeconds, _ = n.busy.seconds()
	report.SerialSeconds, report.WaitingSeconds = n.serial.seconds()
	report.BlockedSeconds, _ = n.blocked.seconds()
	report.RejectReasons = n.reasons.list()
	if n.sink != nil {
		report.Committed = new(n.committed.Load())
	}
	if fault := n.lastFault.Load(); fault != nil {
		report.Retrying = n.run.masked(*fault).Error()
	}
	if reason := n.lastReject.Load(); reason != nil {
		report.LastReject = n.run.graph.Secrets.Mask(*reason)
	}
	return report
}
