package trial

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/jobrun/jobrun/cli/substitute"
	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/dryrun"
	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/executor/jobfile"
	"github.com/jobrun/jobrun/schema"
)

const (
	testMark    = ".test"
	caseTimeout = time.Minute
)

// Case gives rows to a job's inputs and says what must come out.
type Case struct {
	Name   string                            `yaml:"name" required:"true" doc:"What the case shows."`
	Subjob string                            `yaml:"subjob" doc:"The subjob that the case is about, if several have components."`
	Params components.Map[string]            `yaml:"params" doc:"Parameters, as with --set."`
	At     string                            `yaml:"at" doc:"The value of run_time()."`
	Given  components.Map[[]components.JSON] `yaml:"given" doc:"The rows of each input, and the replies to each request component."`
	Expect components.Map[[]components.JSON] `yaml:"expect" required:"true" doc:"The rows at each output or port."`
}

// IsTestFile reports whether a file holds cases, as orders.test.yaml does for orders.yaml.
func IsTestFile(path string) bool {
	extension := filepath.Ext(path)
	return (extension == ".yaml" || extension == ".yml") && strings.HasSuffix(path, testMark+extension)
}

// Find returns the test files for a job, a test file or a folder.
func Find(path string) ([]string, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, err
	case IsTestFile(path):
		return []string{path}, nil
	case !info.IsDir():
		extension := filepath.Ext(path)
		return Find(strings.TrimSuffix(path, extension) + testMark + extension)
	}
	var files []string
	err = filepath.WalkDir(path, func(found string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && IsTestFile(found) {
			files = append(files, found)
		}
		return err
	})
	return files, err
}

// ReadCases returns the cases in a test file, and the path of their job.
func ReadCases(testFile string) (job string, cases []Case, err error) {
	var file struct {
		Cases []Case `yaml:"cases" required:"true" doc:"A test file holds a list of cases."`
	}
	extension := filepath.Ext(testFile)
	err = jobfile.Decode(testFile, &file)
	return strings.TrimSuffix(testFile, testMark+extension) + extension, file.Cases, err
}

// Run returns nil if the job gives the expected rows, and else an error that shows the difference.
// It contacts no server and writes nothing.
func (c Case) Run(ctx context.Context, path string, options executor.Options) error {
	options.Offline, options.Params = true, maps.Clone(options.Params)
	for _, param := range c.Params {
		options.Params[param.Key] = param.Value
	}
	if c.At != "" {
		micros, err := schema.ParseTimestamp([]byte(c.At), time.UTC)
		if err != nil {
			return fmt.Errorf("at: %w", err)
		}
		options.At = time.UnixMicro(micros)
	}
	whole, err := executor.Load(path, options)
	if err != nil {
		return err
	}
	if whole.HasSubjobs() {
		return c.runPart(ctx, whole.Parts())
	}
	return c.runJob(ctx, whole, path, options)
}

func (c Case) runPart(ctx context.Context, parts []executor.Part) error {
	var names []string
	for _, part := range parts {
		names = append(names, part.Name)
		if part.Name != c.Subjob && (c.Subjob != "" || len(parts) > 1) {
			continue
		}
		// What a query or a loop would give must be declared under params, and given by the case.
		if part.Job == nil {
			return part.Faults
		}
		return c.runJob(ctx, part.Job, part.Path, part.Options)
	}
	return fmt.Errorf("give the case the key subjob, with one of %s", strings.Join(names, ", "))
}

func (c Case) runJob(ctx context.Context, whole *executor.Job, path string, options executor.Options) error {
	options.Timeout = caseTimeout
	inputs, err := c.inputs(whole.Graph())
	if err != nil {
		return err
	}
	captures := map[string]*substitute.Capture{}
	for _, expected := range c.Expect {
		captures[expected.Key] = &substitute.Capture{Limit: math.MaxInt}
	}
	options.Changes, err = watchAt(whole.Graph(), captures, func(node *jobfile.Node, p *components.Plan) components.Component {
		// A plain file, such as a lookup table beside the job, is read unless the case has rows for it.
		rows, isGiven := inputs[node.Name]
		if isGiven || node.Connection != nil || node.Delivers.Stream() || node.Delivers.Incremental {
			return &given{planned: p, rows: rows}
		}
		for _, other := range whole.Graph().Nodes {
			for _, edge := range other.Inputs {
				isTable := edge.Kind == jobfile.Table || other.StepOf != "" && other.Type == "join"
				if isTable && slices.Contains(edge.From.Sources, node) || len(inputs) == 0 {
					return nil
				}
			}
		}
		return &given{planned: p}
	})
	if err != nil {
		return fmt.Errorf("expect: %w", err)
	}
	others := options.Substitute
	options.Substitute = func(p *components.Plan) components.Component {
		if asker, ok := p.Component.(dryrun.Asker); ok {
			return asker.Answered(inputs[p.Name])
		}
		return others(p)
	}
	options.Offline, options.Executors = true, 1 // so that requests take their replies in order
	job, cleanUp, err := loadOnScratch(path, options)
	if err != nil {
		return err
	}
	defer cleanUp()
	if _, err := job.Run(ctx); err != nil {
		return err
	}
	var differences []error
	for _, expected := range c.Expect {
		if err := compare(expected.Value, captures[expected.Key].Record(), whole.Graph().Nodes[0].Plan.Job.Zone); err != nil {
			differences = append(differences, fmt.Errorf("%s: %w", expected.Key, err))
		}
	}
	return errors.Join(differences...)
}

func (c Case) inputs(graph *executor.Graph) (map[string][][]byte, error) {
	var names []string
	for _, source := range graph.Sources {
		names = append(names, source.Name)
	}
	for _, node := range graph.Nodes {
		if _, asks := node.Component.(dryrun.Asker); asks {
			names = append(names, node.Name)
		}
	}
	inputs := map[string][][]byte{}
	for _, input := range c.Given {
		if !slices.Contains(names, input.Key) {
			return nil, fmt.Errorf("given: %w", schema.Unknown("input", input.Key, names))
		}
		inputs[input.Key] = nil
		for _, row := range input.Value {
			inputs[input.Key] = append(inputs[input.Key], []byte(row))
		}
	}
	return inputs, nil
}
