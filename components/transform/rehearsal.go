package transform

import (
	"context"

	"github.com/jobrun/jobrun/components"
)

// Reread implements [components.Rereader]. It drops the rate, which would be all that is measured.
func (g *Generate) Reread(rows int64) bool {
	if g.Rate = nil; g.Rows == nil {
		g.Rows = &rows
	}
	return true
}

// Rehearse implements [components.Rehearser].
func (*Discard) Rehearse(context.Context, *components.Run) (components.Rehearsal, error) {
	return components.Rehearsal{}, nil
}
