package file

import (
	"context"
	"os"
	"slices"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/dryrun"
)

// Reread implements [dryrun.Rereader]. The input reads the files that are there now, whether or not they are new.
func (in *Input) Reread(int64) bool {
	in.OnlyNew, in.Watch, in.MoveTo, in.Settle = false, false, "", 0
	return !slices.ContainsFunc(in.Path, func(path components.Path) bool { return path == standard || isDevice(string(path)) })
}

// OpenDry implements [dryrun.Sink]. It writes to the null device, since Parquet and
// Arrow files are encoded only as they are written.
func (o *Output) OpenDry(ctx context.Context, run *components.Run) (dryrun.Mode, error) {
	null := &device{path: os.DevNull, layout: o.layout, workers: run.Executors}
	o.mode, o.destination, o.variables = toDevice, null, map[string]string{"run_id": run.ID, "part": hole}
	return dryrun.Mode{Commits: true, Finish: null.Publish}, null.open(ctx)
}
