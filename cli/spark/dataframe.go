package spark

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/cli/substitute"
	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/distribute"
	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/executor/jobfile"
	ipc "github.com/jobrun/jobrun/internal/codec/arrow"
	"github.com/jobrun/jobrun/schema"
)

// A served job answers each batch, an Arrow IPC stream, with any number of rows and then one of the other tags.
const (
	tagRows = iota
	tagConfirmed
	tagFailed
)

// servedRetry replaces the unlimited retries of an endless job: Spark should hear of a broker that stays away.
const servedRetry = time.Minute

// service is a job whose input is a DataFrame.
type service struct {
	// Input names the component that the DataFrame replaces. Output names the port whose
	// rows go back to Spark; without it, the job's own outputs are written.
	Input       string `json:"-"`
	Output      string `json:"output"`
	SkipRejects bool   `json:"skip_rejects"`

	Bundle *bundle `json:"-"`
}

// Describe reads as JSON what a PySpark program wants of a job, and checks that it can be done. It writes
// what [Serve] needs, and the columns that will come back as an Arrow IPC stream.
func Describe(options executor.Options, in io.Reader, out io.Writer) error {
	var request struct {
		service
		Job    string            `json:"job"`
		Params map[string]string `json:"params"`
	}
	if err := json.NewDecoder(in).Decode(&request); err != nil {
		return err
	}
	options.Params = request.Params
	request.Bundle = newBundle(request.Job, options)
	_, columns, err := request.load(options, nil, io.Discard)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(columns.Fields(), hasNanos); i >= 0 {
		return fmt.Errorf("column %q holds a timestamp(9), which a DataFrame cannot; "+
			"CAST it to string or timestamp, or use unix_nanos", columns.Field(i).Name)
	}
	var stream bytes.Buffer
	described, err := encode(request.service)
	if err := errors.Join(err, ipc.NewWriter(&stream, columns).Close()); err != nil {
		return err
	}
	return json.NewEncoder(out).Encode(map[string][]byte{"service": described, "columns": stream.Bytes()})
}

func hasNanos(field arrow.Field) bool {
	nested, ok := field.Type.(arrow.NestedType)
	return schema.IsNano(field.Type) || ok && slices.ContainsFunc(nested.Fields(), hasNanos)
}

// Serve reads what [Describe] gave as the first frame, and then runs the job on the batches that follow,
// until in ends. Its pools last as long. A batch is confirmed when every output has confirmed its rows.
func Serve(ctx context.Context, options executor.Options, in io.Reader, out io.Writer) error {
	err := serve(ctx, options, in, out)
	if err != nil {
		return errors.Join(err, writeFrame(out, tagFailed, []byte(err.Error())))
	}
	return nil
}

func serve(ctx context.Context, options executor.Options, in io.Reader, out io.Writer) error {
	var s service
	_, described, err := readFrame(in, nil)
	if err != nil {
		return err
	}
	if err := decode(described, &s); err != nil {
		return err
	}
	options.StateDir, err = os.MkdirTemp("", "jobrun-served")
	if err != nil {
		return err
	}
	defer os.RemoveAll(options.StateDir)
	job, _, err := s.load(options, in, out)
	if err != nil {
		return err
	}
	_, err = job.Run(ctx)
	return err
}

// load returns the job with the DataFrame in it, and the columns that it gives back.
func (s *service) load(options executor.Options, in io.Reader, out io.Writer) (*executor.Job, *arrow.Schema, error) {
	options.Unfinished = s.Output != ""
	written, err := s.Bundle.load(options)
	if err != nil {
		return nil, nil, err
	}
	runs, link, err := s.choose(written.Graph())
	if err != nil {
		return nil, nil, err
	}
	options.Substitute = func(p *components.Plan) components.Component {
		if joiner, ok := p.Component.(distribute.Joiner); ok && runs[p.Name] && slices.Contains(p.Sources, s.Input) {
			joiner.HoldNothing() // the input outlasts the partition that a row has to go back to
		}
		base := substitute.Base{Ports: p.Ports}
		switch {
		case p.Name == s.Input:
			return &frameSource{Base: base, stream: s.Output == "", in: in, out: out}
		case runs[p.Name] || slices.ContainsFunc(options.Attach, func(a executor.Attached) bool { return a.Name == p.Name }):
			return nil
		case jobfile.RoleOf(p.Component) == jobfile.Source:
			return substitute.Empty{Base: base}
		}
		return unneeded{base}
	}
	columns := schema.Of()
	if link != nil {
		port, _ := link.From.Port(link.Port)
		columns = port.Schema
		options.Attach = []executor.Attached{{Name: "the DataFrame", From: jobfile.PortName(link.From.Name, link.Port), Sink: &frameSink{columns: columns, out: out}}}
	}
	for _, n := range written.Graph().Nodes {
		taken := link != nil && link.From == n && link.Port == components.RejectPort ||
			slices.ContainsFunc(n.Outputs, func(e *jobfile.Edge) bool { return e.Port == components.RejectPort && runs[e.To.Name] })
		if runs[n.Name] && !taken {
			sink := executor.Attached{Name: "a reject of " + n.Name, From: jobfile.PortName(n.Name, components.RejectPort), Sink: rejectSink{skip: s.SkipRejects}}
			options.Attach = append(options.Attach, sink)
		}
	}
	job, err := s.Bundle.load(options)
	if err != nil {
		return nil, nil, err
	}
	graph := job.Graph()
	graph.Timeout, graph.MaxRejects = 0, nil
	if graph.RetryFor == nil { // the first two are about a whole run
		graph.RetryFor = new(servedRetry)
	}
	return job, columns, nil
}

// unneeded stands for a component that the DataFrame does not pass. It drops its rows, and waits for no table.
type unneeded struct{ substitute.Base }

func (unneeded) Apply(context.Context, components.Batch, *components.Output) error { return nil }

// choose picks the input, and returns the components that run and the port that is given back, if any.
func (s *service) choose(graph *executor.Graph) (runs map[string]bool, link *jobfile.Edge, err error) {
	ends := graph.Nodes
	if s.Output != "" {
		link, err = findPort(graph, s.Output)
		if err != nil {
			return nil, nil, err
		}
		ends = []*jobfile.Node{link.From}
	}
	runs = map[string]bool{}
	var inputs []string
	var need func(n *jobfile.Node)
	need = func(n *jobfile.Node) {
		if !runs[n.Name] {
			runs[n.Name] = true
			for _, e := range n.Inputs {
				need(e.From)
			}
		}
	}
	for _, n := range ends {
		need(n)
		for _, source := range n.Sources {
			if (link != nil || n.Role == jobfile.Sink && !readsOnlyRejects(n)) && !slices.Contains(inputs, source.Name) {
				inputs = append(inputs, source.Name)
			}
		}
	}
	if len(inputs) != 1 {
		return nil, nil, fmt.Errorf("the DataFrame takes the place of one input, and any other must be a lookup's table; but the rows come from [%s]", strings.Join(inputs, ", "))
	}
	s.Input = inputs[0]
	var all []error
	for _, n := range graph.Nodes {
		if reason := s.refusal(n); runs[n.Name] && reason != "" {
			all = append(all, fmt.Errorf("%s cannot work on a DataFrame: %s", n.Name, reason))
		}
	}
	return runs, link, errors.Join(all...)
}

func readsOnlyRejects(n *jobfile.Node) bool {
	return !slices.ContainsFunc(n.Inputs, func(e *jobfile.Edge) bool { return e.Port != components.RejectPort })
}

func (s *service) refusal(n *jobfile.Node) string {
	_, publishes := n.Component.(components.Publisher)
	_, packs := n.Component.(distribute.Packer)
	writesFiles := packs || publishes && n.Connection == nil
	switch {
	case n.Name == s.Input:
	case needsAllRows(n) && slices.ContainsFunc(n.Sources, func(source *jobfile.Node) bool { return source.Name == s.Input }):
		return "each worker would see only some of the rows; do this step in Spark, or run the whole job with `jobrun spark`"
	case n.Role == jobfile.Sink && s.Output != "":
		return "Spark may compute a DataFrame several times, so a step writes nothing"
	case n.Role == jobfile.Sink && writesFiles:
		return "the workers would all write the same files; take the rows with transform, and let Spark write them"
	case n.Connection != nil && n.Connection.Connection.Settings().Embedded():
		return "its server is embedded, so each worker would start one of its own"
	case n.Delivers.Consumes():
		return "every worker needs the whole table, but this gives each row only once"
	}
	return ""
}

func needsAllRows(n *jobfile.Node) bool {
	joiner, joins := n.Component.(distribute.Joiner)
	return n.Role == jobfile.Step || joins && (n.Early || joiner.Joining().GivesTableRows)
}

// findPort also takes the name of an output, for the rows that it would be given.
func findPort(graph *executor.Graph, name string) (*jobfile.Edge, error) {
	var valid []string
	for _, n := range graph.Nodes {
		if n.Role == jobfile.Sink && n.Name == name && len(n.Inputs) == 1 {
			return n.Inputs[0], nil
		}
		for _, port := range append(slices.Clone(n.Plan.Ports), components.Port{Name: components.RejectPort}) {
			valid = append(valid, jobfile.PortName(n.Name, port.Name))
			if valid[len(valid)-1] == name {
				return &jobfile.Edge{From: n, Port: port.Name}, nil
			}
		}
	}
	return nil, schema.Unknown("component or port", name, valid)
}
