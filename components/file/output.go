package file

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/remote"
	"github.com/jobrun/jobrun/internal/store"
	"github.com/jobrun/jobrun/schema"
)

// Output is the file_output component.
type Output struct {
	Path       components.Template `yaml:"path" path:"true" required:"true" doc:"The file, or - for standard output. Each {{EXPR}} is filled per row, {{run_id}} names the run, and {{part}} never repeats."`
	Connection remote.Connection   `yaml:"connection" doc:"An s3 or sftp connection, for a path that starts with s3:// or sftp://."`
	Format     components.Format   `yaml:"format" doc:"The format and its options. Unless it is given, the extension tells it."`
	IfExists   string              `yaml:"if_exists" enum:"replace,append,fail" doc:"What to do with a file that is there. The default is replace, but append if an input consumes or remembers what it reads."`
	Roll       *Roll               `yaml:"roll" doc:"When to finish a file and start the next: a duration, a size, or a mapping with both. The path needs {{part}}."`
	AllowEmpty bool                `yaml:"allow_empty" doc:"Replace the file even if the input has no rows or no files."`

	name   string
	layout *layout
	// targets is shared by the outputs of a job.
	targets *targets
	// workbook is set if other outputs write sheets of the same file.
	workbook *workbook
	// fixed says that all rows of a run go to the same path.
	fixed bool
	// pattern is the absolute path, with a hole for each value and variable.
	pattern string
	// root is the folder that holds all files of the output.
	root string
	mode writeMode
	// fresh says that no earlier run has used the names.
	fresh bool
	// always says that the file is written even if the run has no rows.
	always bool
	// consumes says that no later run gets the same rows.
	consumes bool

	variables map[string]string
	// fixedName is the filled path, if that is the same for all rows.
	fixedName string
	uploader  *uploader    // nil for local files
	share     *uploadShare // nil unless another process publishes the files
	destination
}

// writeMode says which destination an output has.
type writeMode int

const (
	staged   writeMode = iota // a run that ends publishes all its files together
	rolling                   // a stream publishes each file when it is full
	inPlace                   // a stream appends straight to its files
	toDevice                  // standard output, a pipe or the like gets rows as they come
)

// Roll says when a file is finished. The first limit that is reached counts.
type Roll struct {
	Every time.Duration   `yaml:"every" min:"1ms" short:"true" doc:"How long a file takes rows after its first. Behind a stream the default is 1h."`
	Size  components.Size `yaml:"size" short:"true" doc:"The largest size of a file. For Parquet and Arrow files, that of the rows before compression."`
}

// destination is where the pieces of an output go: a device, or the staged, rolling or in-place writer.
// It makes the output a Publisher, Saver, Committer and Ticker.
type destination interface {
	components.Publisher
	components.Saver
	components.Committer
	components.Ticker
	open(ctx context.Context) error
	write(ctx context.Context, pieces []piece) error
	close() error
}

// untimed is for a destination that waits neither for checkpoints nor for the clock.
type untimed struct{}

func (untimed) Committed([]byte) error                         { return nil }
func (untimed) Tick(components.Tick, *components.Output) error { return nil }

const (
	defaultRollEvery = time.Hour
	// hole stands for a part of a path that is not known yet. No path can hold it.
	hole = "\x00"
)

// Plan implements [components.Component].
func (o *Output) Plan(p *components.Plan) {
	if !o.Path.Compile(p, "run_id", "part") {
		return
	}
	o.name, o.targets = p.Name, newTargets()
	o.Path.SpellPartitions(appendFolderValue)
	if o.Path.Constant() {
		_, failed := o.fill(nil)
		o.fixed = len(failed) == 0
	}
	o.pattern = o.Path.Pattern(func(bool) string { return hole })
	if o.Connection == nil {
		o.pattern = o.absolute(o.pattern)
	}
	o.pattern = planAddress(p, o.Connection, "path", o.pattern)
	before, _, open := strings.Cut(o.pattern, hole)
	if !open {
		before = store.FollowLinks(before)
	}
	o.root = filepath.Dir(before)
	if o.Path.Text == standard || isDevice(o.pattern) {
		o.mode = toDevice
	}
	if text := o.Path.Text; text == "" || strings.HasSuffix(text, "/") {
		p.Fault("path", "path needs the name of a file, as in out/orders.jsonl")
		return
	}
	o.layout = planLayout(p, o.Format, o.pattern, o.mode == toDevice)
	if o.layout == nil {
		return
	}
	if o.mode == toDevice {
		o.planDevice(p)
	} else {
		o.planFiles(p)
	}
}

func (o *Output) absolute(name string) string {
	if o.uploader != nil {
		return filepath.Join(o.uploader.mirror, name)
	}
	if filepath.IsAbs(name) {
		return filepath.Clean(name)
	}
	return filepath.Join(o.Path.Dir, name)
}

func (o *Output) planDevice(p *components.Plan) {
	if o.Roll != nil {
		p.Fault("roll", "roll is for files, not for standard output or a device")
	}
	if p.Upstream.Stream && o.layout.newWriter != nil {
		p.Fault("format", "%s is complete only at its end, so a stream must write it to files with {{part}} in their path",
			o.layout.format)
	}
}

func (o *Output) planFiles(p *components.Plan) {
	parts := o.Path.Has("part")
	fresh := parts || o.Path.Has("run_id")
	appendable := o.layout.appendable() && o.Connection == nil
	switch {
	case o.IfExists != "":
	case !p.Upstream.Consumes:
		o.IfExists = "replace"
	case fresh && !appendable:
		o.IfExists = "fail"
	default:
		o.IfExists = "append"
	}
	if o.IfExists == "append" && !appendable && !fresh {
		why := ""
		if !p.Given("if_exists") {
			why = ", and replacing it would lose the rows of earlier runs"
		}
		what := "this " + o.layout.format + " file"
		if o.Connection != nil {
			what = "a file on a server"
		}
		p.Fault("path", "%s cannot be appended to%s; put {{part}} in its name, as in orders-{{part}}%s",
			what, why, filepath.Ext(o.pattern))
	}
	switch {
	case o.Roll == nil:
	case !parts:
		p.Fault("roll", "roll needs {{part}} in the path, to give each file its own name")
	case o.Roll.Size <= 0 && o.Roll.Every == 0:
		p.Fault("roll", "roll needs size or every, as in roll: {size: 100MB, every: 1h}")
	}
	o.fresh, o.consumes = fresh, p.Upstream.Consumes
	o.always = o.fixed && !parts && (!fresh || !p.Upstream.Consumes)
	switch {
	case !p.Upstream.Stream:
		o.mode = staged
	case o.Roll == nil && appendable:
		o.mode = inPlace
	default:
		o.mode = rolling
	}
	if o.mode == rolling && parts {
		o.Roll = cmp.Or(o.Roll, new(Roll))
		o.Roll.Every = cmp.Or(o.Roll.Every, defaultRollEvery)
	}
}

// direct reports whether records go straight into one Parquet or Arrow file.
// Otherwise they are spooled, and each file is written when it is finished.
func (o *Output) direct() bool {
	rolls := o.Roll != nil || o.layout.traits.MostRows > 0 && o.Path.Has("part")
	return o.layout.newWriter != nil && (o.mode == toDevice || o.mode == staged && !rolls && o.fixed)
}

// Open implements [components.Sink].
func (o *Output) Open(ctx context.Context, run *components.Run) error {
	if o.destination != nil {
		return nil
	}
	described := shown(strings.ReplaceAll(o.pattern, hole, "*"))
	if o.Connection != nil {
		dir, err := run.Dir()
		if err != nil {
			return err
		}
		o.openMirror(dir, run)
	}
	o.nameRun(run.ID)
	if o.share != nil {
		o.nameRun(o.share.runID)
	}
	files := &fileSet{Output: o, run: run, files: map[string]*outFile{}, begun: map[string]bool{}}
	switch o.mode {
	case staged:
		o.destination = &stagedWriter{fileSet: files}
	case rolling:
		o.destination = &rollingWriter{streamFiles: streamFiles{fileSet: files}}
	case inPlace:
		o.destination = &inPlaceWriter{streamFiles: streamFiles{fileSet: files}}
	case toDevice:
		o.destination = newDevice(o, run)
	}
	if err := o.open(ctx); err != nil {
		return fmt.Errorf("opening %s: %w", described, err)
	}
	return nil
}

// nameRun fills in what the path takes from the run.
func (o *Output) nameRun(runID string) {
	o.variables = map[string]string{"run_id": runID, "part": hole}
	if o.fixed {
		names, _ := o.fill(o.variables)
		o.fixedName = string(names.At(0))
	}
}

// fill is for a path that takes nothing from the rows.
func (o *Output) fill(variables map[string]string) (schema.Texts, []schema.RowError) {
	return o.Path.Fill(array.NewRecord(schema.Of(), nil, 1), variables, checkPathValue)
}

// Close implements [components.Sink].
func (o *Output) Close(ctx context.Context) error {
	if o.destination == nil {
		return nil
	}
	if o.uploader != nil { // what a silent server holds up waits for the next run
		defer context.AfterFunc(ctx, func() { o.uploader.server.Close() })()
	}
	return errors.Join(o.close(), o.uploader.close(o.root))
}
