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
