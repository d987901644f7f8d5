package file

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/bmatcuk/doublestar/v4"
	"golang.org/x/text/encoding"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/remote"
	"github.com/jobrun/jobrun/internal/store"
	"github.com/jobrun/jobrun/internal/transcode"
	"github.com/jobrun/jobrun/schema"
)

// Input is the file_input component.
type Input struct {
	components.Input
	Path       []components.Path `yaml:"path" required:"true" doc:"A file, a folder, a glob such as in/**/*.csv, a list of these, or - for standard input."`
	Connection remote.Connection `yaml:"connection" doc:"An s3 or sftp connection, for paths that start with s3:// or sftp://."`
	Format     components.Format `yaml:"format" doc:"The format and its options. Unless it is given, each file's extension tells it."`
	AllowEmpty bool              `yaml:"allow_empty" doc:"Go on when the path matches no file or the files have no rows, even if that replaces an output with an empty one."`
	OnlyNew    bool              `yaml:"only_new" doc:"Skip each file that an earlier run has read under the same name with the same content."`
	MoveTo     components.Path   `yaml:"move_to" doc:"A folder to which each file is moved once its rows are safe. A name that is taken gets a number."`
	Settle     time.Duration     `yaml:"settle" min:"0s" doc:"Read a file only when it has not changed for this long. The default is 1s with only_new, move_to or watch, and otherwise 0s. On S3 it is always 0s, and with SFTP always 10s."`
	Watch      bool              `yaml:"watch" doc:"Keep running, and read each new file as it comes."`
	Poll       time.Duration     `yaml:"poll" default:"500ms" min:"1ms" doc:"How often watch looks for new files."`
	Stop       *components.Stop  `yaml:"stop" doc:"When watch ends: idle, to which the time for a file to be found and to settle is added, or after. Without it, it runs until signalled."`

	plan     *components.Plan
	job      []*components.Plan
	charset  encoding.Encoding
	target   components.Target
	metadata *components.Metadata[unit]
	store    store.Store
	server   *server // nil for local files
	// formats has a *fileFormat for each ending of a name met so far.
	formats sync.Map
	// schemas has those of files that leave some columns to their folders.
	schemas         sync.Map
	schemaFromFiles bool
	// mayBeMissing says that a path may match no file.
	mayBeMissing bool
	noRawData    bool

	inputRun
}

const defaultSettle = time.Second

func (in *Input) incremental() bool { return in.OnlyNew || in.Watch || in.MoveTo != "" }

// needsWholeFiles reports whether a file that grows is unfinished, and not a log whose new rows can be left out.
func (in *Input) needsWholeFiles() bool { return in.incremental() || in.server != nil && in.Settle > 0 }

// remembers reports whether the input needs a read list. A watch does, unless its files move away.
func (in *Input) remembers() bool { return in.OnlyNew || in.Watch && in.MoveTo == "" }

// Plan implements [components.Component].
func (in *Input) Plan(p *components.Plan) {
	in.plan, in.store = p, store.Local
	if in.Connection != nil {
		in.store, in.server = unasked{}, new(server)
	}
	in.planPaths(p)
	in.planIncremental(p)
	var err error
	in.charset, err = transcode.Charset(in.Format.Encoding)
	if err != nil {
		p.Fault("format.encoding", "%w", err)
	}
	for _, path := range in.Path {
		if isZip(string(path)) {
			in.planZip(p)
			continue
		}
		// What a glob such as in/* matches has a format only once it is found.
		if in.tellsNoFormat(string(path)) && path != standard && !in.parseGlob(string(path)).literal {
			in.noRawData = true
			continue
		}
		if format, err := in.formatOf(string(path)); err != nil {
			p.Fault("path", "%w", err)
		} else {
			in.noRawData = in.noRawData || format.hasSchema()
			in.planSplitter(p, format)
		}
	}
	if in.Schema == nil && !p.Failed() {
		in.planOwnSchema(p)
	}
	if in.Schema != nil {
		in.target = in.Target(p)
		in.metadata = components.PlanMetadata(p, &in.Input, metadataItem)
	}
}

func (in *Input) planOwnSchema(p *components.Plan) {
	if in.server != nil && p.Job.Offline {
		p.Faults = append(p.Faults, components.Fault{Err: errors.New("without a schema, the columns are those of the files on the server"), Unchecked: true})
		return
	}
	in.connect(nil)
	defer in.disconnect()
	var err error
	in.schemaFromFiles = true
	in.Schema, err = in.ownSchema()
	if err != nil {
		p.Faults = append(p.Faults, components.Fault{Err: err, InData: !errors.Is(err, errNoSchema)})
	}
}

func (in *Input) tellsNoFormat(path string) bool {
	extension, _ := extensions(path)
	return in.Format.Type == "" && (extension == "" || in.Format.ForFile(extension).Type == "")
}

func (in *Input) planPaths(p *components.Plan) {
	if len(in.Path) == 0 {
		p.Fault("path", "path needs at least one file")
	}
	if in.MoveTo != "" {
		in.MoveTo = components.Path(planAddress(p, in.Connection, "move_to", string(in.MoveTo)))
	}
	for i, path := range in.Path {
		path = components.Path(planAddress(p, in.Connection, "path", string(path)))
		in.Path[i] = path
		if path == standard {
			if in.incremental() {
				p.Fault("path", "only_new, move_to and watch are for files, not for standard input")
			}
		} else if g := in.parseGlob(string(path)); !g.literal && !doublestar.ValidatePattern(g.pattern) {
			p.Fault("path", "%q is not a valid glob; close its bracket, or write \\[ for a bracket in a name", g.pattern)
		}
	}
}

var (
	// urlScheme finds what is left of s3://bucket once it has been joined to a folder.
	urlScheme = regexp.MustCompile(`^(|.*?/)([A-Za-z][A-Za-z0-9+.-]+):(/|$)`)
	template  = regexp.MustCompile(`\{\{[^{}]*\}\}`)
)

// checkLocal refuses an absolute path that was not meant as the name of a local file.
func checkLocal(p *components.Plan, key, path string) {
	written := strings.TrimPrefix(path, p.Job.Dir+"/")
	match := urlScheme.FindStringSubmatch(written)
	if match != nil && (match[1] == "" || !store.Exists(strings.TrimSuffix(path, written)+match[0])) {
		p.Fault(key, "without a connection, %s takes local files, not %s:// addresses; "+
			"give one of type s3 or sftp, or read from the web with http_input", key, match[2])
	}
	if found := template.FindString(written); found != "" && !store.Exists(path) {
		p.Fault(key, "%s is filled in only in an output's path; here, use a wildcard or a parameter such as ${day}", found)
	}
}

func (in *Input) planIncremental(p *components.Plan) {
	in.mayBeMissing = in.AllowEmpty || in.incremental()
	switch {
	case p.Given("settle"):
	case in.Connection != nil:
		in.Settle = in.Connection.Settle()
	case in.incremental():
		in.Settle = defaultSettle
	}
	if in.OnlyNew || in.Watch {
		// The read list itself tells whether the path still leads to its files.
		p.Fingerprint, p.FormerFingerprint = "the files that were read", fmt.Sprintf("path %q", in.Path)
	}
	if in.MoveTo == standard {
		p.Fault("move_to", "move_to needs a folder")
	}
	if !in.Watch {
		for _, key := range []string{"poll", "stop"} {
			if p.Given(key) {
				p.Fault(key, "%s is for watch: true; without it the input ends after its last file", key)
			}
		}
		return
	}
	if in.Stop != nil && (in.Stop.Rows > 0 || in.Stop.Drained) {
		p.Fault("stop", "a watch stops by idle or after; to read the files that are there and end, use only_new or move_to without watch")
	}
	if in.Stop != nil && in.Stop.Idle > 0 {
		in.Stop.Idle += in.Settle + 2*in.Poll // a file that has come is first seen, then left to settle, and then seen again
	}
}

// planSplitter reports to p if the options or the schema do not suit the format.
func (in *Input) planSplitter(p *components.Plan, format *fileFormat) {
	if format.split != nil {
		return
	}
	faults := len(p.Faults)
	format.split = format.PlanSplitter(p, &in.Input)
	if len(p.Faults) > faults && in.Schema != nil { // a template or a message type need not have what the folders have
		content, retry := in.Input, in.blankPlan()
		content.Schema = in.withoutFolderColumns()
		without := format.PlanSplitter(retry, &content)
		if content.Schema.NumFields() < in.Schema.NumFields() && !retry.Failed() {
			format.split, p.Faults = without, p.Faults[:faults]
		}
	}
	if len(p.Faults) > faults {
		format.fault = p.Faults[faults].Err
	}
}

func (in *Input) blankPlan() *components.Plan {
	return &components.Plan{Name: in.plan.Name, Job: in.plan.Job, Given: in.plan.Given}
}

func (in *Input) globs() []glob {
	var globs []glob
	for _, path := range in.Path {
		if path != standard {
			globs = append(globs, in.parseGlob(string(path)))
		}
	}
	return globs
}

// Prune implements [components.Pruner].
func (in *Input) Prune(used func(port string) *schema.Used) *schema.Used {
	in.target.Used = used(components.MainPort)
	return nil
}

func metadataItem(name string) (components.Item[unit], error) {
	switch name {
	case "file":
		return components.Item[unit]{Type: schema.String, Append: func(column *schema.Builder, u unit) {
			column.AppendString(u.name())
		}}, nil
	case "file_name":
		return components.Item[unit]{Type: schema.String, Append: func(column *schema.Builder, u unit) {
			name := cmp.Or(u.member, u.file.name)
			column.AppendString(name[strings.LastIndexByte(name, filepath.Separator)+1:])
		}}, nil
	case "sheet":
		return components.Item[unit]{Type: schema.String, Append: func(column *schema.Builder, u unit) {
			if u.sheet == nil {
				column.AppendNull()
			} else {
				column.AppendString(u.sheet.Sheet())
			}
		}}, nil
	case "line":
		return components.Item[unit]{Type: schema.Long, Append: func(column *schema.Builder, u unit) {
			column.Int64s = append(column.Int64s, u.block.Line(u.index))
		}}, nil
	}
	return components.Item[unit]{}, schema.Unknown("metadata item", name, []string{"file", "file_name", "line", "sheet"})
}
