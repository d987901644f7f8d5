package transform

import (
	"context"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/cluster"
	"github.com/jobrun/jobrun/components/distribute"
	"github.com/jobrun/jobrun/components/dryrun"
)

var (
	_ components.Step        = (*Aggregate)(nil)
	_ components.Tuner       = (*Aggregate)(nil)
	_ components.Snapshotter = (*Aggregate)(nil)
	_ components.Ticker      = (*Aggregate)(nil)
	_ cluster.Singleton      = (*Aggregate)(nil)
	_ distribute.Partitioner = (*Aggregate)(nil)
	_ distribute.Combiner    = (*Aggregate)(nil)
	_ components.Step        = (*Latest)(nil)
	_ components.Step        = (*Dedupe)(nil)
	_ components.Tuner       = (*Dedupe)(nil)
	_ components.Snapshotter = (*Dedupe)(nil)
	_ components.Ticker      = (*Dedupe)(nil)
	_ distribute.Partitioner = (*Dedupe)(nil)
	_ components.Step        = (*Join)(nil)
	_ components.Tuner       = (*Join)(nil)
	_ components.Snapshotter = (*Join)(nil)
	_ components.Ticker      = (*Join)(nil)
	_ components.Step        = (*Sort)(nil)
	_ components.Tuner       = (*Sort)(nil)
	_ components.Snapshotter = (*Sort)(nil)
	_ cluster.Singleton      = (*Sort)(nil)
	_ distribute.Partitioner = (*Sort)(nil)
	_ components.Tuner       = (*Lookup)(nil)
	_ components.Receiver    = (*Lookup)(nil)
	_ components.Opener      = (*Lookup)(nil)
	_ distribute.Joiner      = (*Lookup)(nil)
	_ components.Source      = (*Generate)(nil)
	_ distribute.Divider     = (*Generate)(nil)
	_ dryrun.Rereader        = (*Generate)(nil)
	_ components.Tuner       = (*Throttle)(nil)
	_ components.Tuner       = (*Filter)(nil)
	_ components.Tuner       = (*Map)(nil)
	_ components.Tuner       = (*Discard)(nil)
	_ dryrun.Sink            = (*Discard)(nil)
)

// Delivers implements [components.Source]. If there are no rows, that can only be what was asked for.
func (g *Generate) Delivers() components.Delivers {
	delivers := components.Delivers{Guarantee: components.Ends, AllowEmpty: true, NoRawData: true}
	if g.Rows == nil {
		delivers.Guarantee, delivers.StartsOver = components.AtMostOnce, true
	}
	return delivers
}

// Traits implements [components.Tuner].
func (t *Throttle) Traits() components.Traits {
	return components.Traits{PacedRows: t.pace.rowsIn(10 * time.Millisecond)}
}

// Traits implements [components.Tuner].
func (a *Aggregate) Traits() components.Traits {
	return components.Traits{KeepsState: a.kept, Provisional: a.provisional, EmitsAtEnd: a.Window == nil && a.updating == nil, Coded: a.coded}
}

// Traits implements [components.Tuner].
func (s *Sort) Traits() components.Traits { return components.Traits{EmitsAtEnd: true, Coded: s.coded} }

// Traits implements [components.Tuner].
func (*Lookup) Traits() components.Traits { return components.Traits{Coded: true} }

// Traits implements [components.Tuner].
func (*Filter) Traits() components.Traits { return components.Traits{Coded: true} }

// Traits implements [components.Tuner].
func (*Map) Traits() components.Traits { return components.Traits{Coded: true} }

// Traits implements [components.Tuner].
func (*Discard) Traits() components.Traits { return components.Traits{Coded: true} }

// NeedsAllPartitions implements [cluster.Singleton].
func (a *Aggregate) NeedsAllPartitions() string {
	if len(a.GroupBy) > 0 {
		return ""
	}
	return "each would give its own part of the totals; add group_by with the key that decides the partition"
}

// NeedsAllPartitions implements [cluster.Singleton].
func (*Sort) NeedsAllPartitions() string {
	return "each would sort only its own rows; remove partitions, or the sort"
}

// Reread implements [dryrun.Rereader]. It drops the rate, which would be all that is measured.
func (g *Generate) Reread(rows int64) bool {
	g.Rate = nil
	if g.Rows == nil {
		g.Rows = &rows
	}
	return true
}

// OpenDry implements [dryrun.Sink].
func (*Discard) OpenDry(context.Context, *components.Run) (dryrun.Mode, error) {
	return dryrun.Mode{}, nil
}
