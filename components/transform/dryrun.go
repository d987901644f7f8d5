package transform

import (
	"context"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/dryrun"
)

// Reread implements [dryrun.Rereader]. It drops the rate, which would be all that is measured.
func (g *Generate) Reread(rows int64) bool {
	if g.Rate = nil; g.Rows == nil {
		g.Rows = &rows
	}
	return true
}

// OpenDry implements [dryrun.Sink].
func (*Discard) OpenDry(context.Context, *components.Run) (dryrun.Mode, error) {
	return dryrun.Mode{}, nil
}
