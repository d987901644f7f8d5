package transform

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/expr"
	"github.com/jobrun/jobrun/internal/keyed"
	"github.com/jobrun/jobrun/schema"
)

// Clock holds the settings of every step that follows event time.
type Clock struct {
	Idle     time.Duration `yaml:"idle" min:"1ms" unlimited:"true" doc:"A stream that is silent for this long is no longer waited for, and when all are, event time goes on by the clock. Rows that are held up for longer can then be late. Without it, or with -1, silence changes nothing."`
	MaxAhead time.Duration `yaml:"max_ahead" default:"24h" min:"1ms" unlimited:"true" doc:"On a stream, a row is a reject if its time is more than this ahead of both its arrival and the rows before it. -1 accepts any time."`
}

// eventTime is an expression that must give each row a time.
type eventTime struct {
	*components.Expr
	// typ is the plain timestamp if the expression has a fault.
	typ arrow.DataType
}

// compileTime also checks that the step's durations can be counted in the unit of the time.
func compileTime(p *components.Plan, e *components.Expr, columns *arrow.Schema, spans ...time.Duration) eventTime {
	quoteColumn(e, columns)
	switch {
	case !e.Compile(p, columns):
	case e.Type().ID() != arrow.TIMESTAMP:
		e.Fault(p, fmt.Errorf("the time must be a timestamp, but this gives %s; convert it with cast or timestamp_millis",
			schema.TypeName(e.Type())))
	case schema.IsNano(e.Type()) && slices.Max(spans) > keyed.MaxSpan:
		e.Fault(p, errors.New("with a timestamp(9), no duration of the step may be above nine years; shorten it, or use a timestamp"))
	default:
		return eventTime{e, e.Type()}
	}
	return eventTime{e, schema.Timestamp}
}

// term describes the time for stored state.
func (e eventTime) term(setting string) keyed.Term { return keyed.Typed(setting, e.Text, e.typ) }

var (
	errNoTime  = errors.New("the row's time is null")
	errFarTime = errors.New("the row's time is out of range")
)

// Eval takes the time of arrival for now(). Batches are staged side by side, so the present would make some of them late.
func (e eventTime) Eval(record arrow.Record) (arrow.Array, []schema.RowError) {
	column, failed := expr.Pin(record).OnArrival(e.Expr.Eval)
	hasNulls, limit := column.NullN() > 0, int64(keyed.MaxMicros)
	if schema.IsNano(e.typ) {
		limit = keyed.MaxNanos
	}
	for row, t := range schema.Values[int64](column) {
		if hasNulls && column.IsNull(row) {
			failed = append(failed, schema.RowError{Row: row, Err: errNoTime})
		} else if t > limit || t < -limit {
			failed = append(failed, schema.RowError{Row: row, Err: errFarTime})
		}
	}
	return column, failed
}

// timing returns how event time moves for rows from these sources.
func (h *held[S]) timing(
	p *components.Plan, at eventTime, sources []string, span, lateness time.Duration, clock Clock,
) keyed.Timing {
	if h.behind == nil {
		h.behind = map[string][]string{}
	}
	rules := keyed.Rules{Lateness: lateness, Idle: clock.Idle}
	if p.Upstream.Stream { // the rows of a file or table have no time of arrival
		rules.MaxAhead = clock.MaxAhead
	}
	return keyed.Timing{
		Type: at.typ, Local: p.Job.Zone, Sources: sources, Behind: h.behind, Span: span, Rules: rules, Journaled: p.Upstream.Durable,
	}
}

// arrivalOf describes the rows that a step has kept of a batch.
func arrivalOf(whole, kept components.Batch) keyed.Arrival {
	partitions := keyed.PartitionsOf(kept.Origin, kept.Units)
	return keyed.Arrival{Source: whole.Source, At: expr.Pin(whole.Record).Arrived, Partitions: partitions}
}

// logAwaited says once, for each silence, which input the step's results wait for.
func (h *held[S]) logAwaited(tick components.Tick, sources []string) {
	if tick.Now.Before(h.opened) { // it comes from the journal
		return
	}
	for _, source := range sources {
		if !slices.Contains(h.awaited, source) {
			h.log.Warn("results wait for a silent input; to go on without it after a time, set `idle`", "input", source)
		}
	}
	h.awaited = sources
}

const latePort = "late"

func declareLate(p *components.Plan, port string, columns *arrow.Schema) {
	reason := fmt.Sprintf("late: the row lags too far behind those before it; "+
		"raise `lateness`, sort the input by time, or read %s.%s", p.Name, port)
	p.Ports = append(p.Ports, components.Port{Name: port, Schema: columns, Unread: components.UnreadIsReject, Reason: reason})
}

var errAhead = errors.New("the row's time is too far in the future; if such times are right, raise `max_ahead`")

// emitUntimely sends late rows to their port, and rejects those that are too far ahead.
func emitUntimely(out *components.Output, port string, batch components.Batch, rows keyed.Untimely) {
	emitRows(out, port, batch, rows.Late, nil)
	var ahead []schema.RowError
	for _, row := range rows.Ahead {
		ahead = append(ahead, schema.RowError{Row: int(row), Err: errAhead})
	}
	out.Reject(batch, ahead...)
}
