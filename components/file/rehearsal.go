package file

import (
	"context"
	"os"
	"slices"

	"github.com/jobrun/jobrun/components"
)

// Reread implements [components.Rereader]. The input reads the files that are there now, whether or not they are new.
func (in *Input) Reread(int64) bool {
	in.OnlyNew, in.Watch, in.MoveTo, in.Settle = false, false, "", 0
	return !slices.ContainsFunc(in.Path, func(path components.Path) bool { return path == standard || isDevice(string(path)) })
}

// Rehearse implements [components.Rehearser]. It writes to the null device, since Parquet and
// Arrow files are encoded only as they are written.
func (o *Output) Rehearse(ctx context.Context, run *components.Run) (components.Rehearsal, error) {
	null := &device{path: os.DevNull, layout: o.layout, workers: run.Executors}
	o.device, o.destination, o.variables = true, null, map[string]string{"run_id": run.ID, "part": hole}
	return components.Rehearsal{Commits: true, Finish: null.Publish}, null.open(ctx)
}
