package file

import (
	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/cluster"
	"github.com/jobrun/jobrun/components/distribute"
	"github.com/jobrun/jobrun/components/dryrun"
)

var (
	_ components.Source       = (*Input)(nil)
	_ components.Pruner       = (*Input)(nil)
	_ components.CrossChecker = (*Input)(nil)
	_ components.Publisher    = (*Input)(nil)
	_ components.Saver        = (*Input)(nil)
	_ distribute.Divider      = (*Input)(nil)
	_ dryrun.Rereader         = (*Input)(nil)
	_ components.Sink         = (*Output)(nil)
	_ components.Tuner        = (*Output)(nil)
	_ components.CrossChecker = (*Output)(nil)
	_ components.Publisher    = (*Output)(nil)
	_ components.Saver        = (*Output)(nil)
	_ components.Committer    = (*Output)(nil)
	_ components.Ticker       = (*Output)(nil)
	_ cluster.Singleton       = (*Output)(nil)
	_ distribute.Packer       = (*Output)(nil)
	_ distribute.Uploader     = (*Output)(nil)
	_ dryrun.Sink             = (*Output)(nil)
)

// Delivers implements [components.Source].
func (in *Input) Delivers() components.Delivers {
	delivers := components.Delivers{Guarantee: components.Ends, AllowEmpty: in.AllowEmpty, NoRawData: in.noRawData}
	if in.Watch {
		delivers.Guarantee, delivers.Stop = components.Replayable, in.Stop
	} else {
		delivers.Incremental = in.incremental()
	}
	return delivers
}

// Traits implements [components.Tuner].
func (o *Output) Traits() components.Traits {
	traits := components.Traits{Publishes: components.AfterCheckpoint, Prints: o.Path.Text == standard || o.pattern == "/dev/stdout"}
	traits.HoldsConnection = o.Connection != nil // so that a commit, which only writes to the mirror, has no time limit
	traits.Coded = o.layout != nil && o.layout.traits.Coded && (o.direct() || o.fixed && o.layout.newWriter == nil)
	if o.IfExists == "replace" && !o.fresh && o.mode != toDevice {
		traits.Writes, traits.Replaces = components.WriteReplace, !o.AllowEmpty
	}
	return traits
}

// NeedsAllPartitions implements [cluster.Singleton].
func (o *Output) NeedsAllPartitions() string {
	if o.mode == toDevice || o.mode == inPlace && o.fresh {
		return ""
	}
	return "each needs a file of its own that is complete whenever it dies; use a format that can be appended to, " +
		"no roll, and {{run_id}} in the path, or write to a stream and have a second job make the files"
}
