package postgres

import (
	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/dryrun"
)

var (
	_ components.Source       = (*Input)(nil)
	_ components.Saver        = (*Input)(nil)
	_ dryrun.Simulator        = (*Input)(nil)
	_ components.Sink         = (*Output)(nil)
	_ components.Tuner        = (*Output)(nil)
	_ components.Publisher    = (*Output)(nil)
	_ components.CrossChecker = (*Output)(nil)
	_ dryrun.Sink             = (*Output)(nil)
)

// Delivers implements [components.Source].
func (in *Input) Delivers() components.Delivers {
	return components.Delivers{Guarantee: components.Ends, Incremental: in.Incremental != "", AllowEmpty: in.AllowEmpty}
}

// LearnedSetting returns the schema as a job file spells it, if the server was asked for it.
func (in *Input) LearnedSetting() string { return in.learned }

// Traits implements [components.Tuner].
func (o *Output) Traits() components.Traits {
	return components.Traits{
		HoldsConnection: !o.stream,
		Replaces:        o.Mode == "replace" && !o.AllowEmpty,
		Writes:          map[string]components.WriteMode{"upsert": components.WriteUpsert, "replace": components.WriteReplace}[o.Mode],
	}
}
