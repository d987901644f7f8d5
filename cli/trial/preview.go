package trial

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/cli/substitute"
	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/dryrun"
	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/executor/jobfile"
)

// Sample is the first rows at one point of a job.
type Sample struct {
	Point string
	Rows  arrow.Record
}

// Previewed is what a preview saw.
type Previewed struct {
	Samples []Sample
	// Rejects has the first reject of each component that had any.
	Rejects []Sample
	// Unanswered names the components whose requests were not sent.
	Unanswered []string
}

var errEnough = errors.New("the preview has its rows")

// Preview reads a job's inputs until each point has the given number of rows, or until streams
// have run for wait. Without points it shows what each output would be given.
func Preview(ctx context.Context, path string, options executor.Options, at []string, rows int, wait time.Duration) (Previewed, error) {
	var previewed Previewed
	options.Unfinished = true
	whole, err := executor.Load(path, options)
	if err != nil {
		return previewed, err
	}
	graph := whole.Graph()
	if len(at) == 0 {
		at = ends(graph)
	}
	at = slices.Compact(at)
	ctx, enough := context.WithCancelCause(ctx)
	defer enough(nil)
	var waiting atomic.Int32
	captures := map[string]*substitute.Capture{}
	for _, node := range graph.Nodes {
		captures[jobfile.PortName(node.Declared(), components.RejectPort)] = &substitute.Capture{Limit: 1}
	}
	for _, point := range at {
		waiting.Add(1)
		captures[point] = &substitute.Capture{Limit: rows, Full: func() {
			if waiting.Add(-1) == 0 {
				enough(errEnough)
			}
		}}
	}
	needed := feeding(graph, at)
	changes, err := watchAt(graph, captures, func(node *jobfile.Node, p *components.Plan) components.Component {
		if needed[node] {
			return nil
		}
		return &given{planned: p}
	})
	if err != nil {
		return previewed, err
	}
	options.Changes = changes
	options.Substitute = func(p *components.Plan) components.Component {
		if asker, ok := p.Component.(dryrun.Asker); ok {
			return asker.Unanswered()
		}
		// What a job sends to an embedded server stays in the process, and may be what it reads back.
		i := slices.IndexFunc(graph.Nodes, func(n *jobfile.Node) bool { return n.Name == p.Name })
		if i >= 0 && needed[graph.Nodes[i]] && feedsEmbedded(graph, graph.Nodes[i]) && captures[p.Name] == nil {
			return nil
		}
		return changes.Substitute(p)
	}
	job, cleanUp, err := loadOnScratch(path, options)
	if err != nil {
		return previewed, err
	}
	defer cleanUp()
	job.Graph().MaxRejects, job.Graph().RetryFor = nil, new(time.Duration)
	if slices.ContainsFunc(job.Graph().Sources, func(n *jobfile.Node) bool { return n.Delivers.Stream() }) {
		defer time.AfterFunc(wait, job.Stop).Stop()
	}
	report, err := job.Run(ctx)
	if stopped := errors.Is(err, executor.ErrInterrupted) && report.Began; err != nil && !stopped && !errors.Is(err, errEnough) {
		return previewed, RunError{err}
	}
	for _, point := range at {
		previewed.Samples = append(previewed.Samples, Sample{point, captures[point].Record()})
	}
	for _, node := range graph.Nodes {
		if _, asks := node.Component.(dryrun.Asker); asks && needed[node] {
			previewed.Unanswered = append(previewed.Unanswered, node.Name)
		}
		if point := jobfile.PortName(node.Name, components.RejectPort); node.StepOf == "" && !slices.Contains(at, point) {
			if first := captures[point].Record(); first.NumRows() > 0 {
				previewed.Rejects = append(previewed.Rejects, Sample{point, first})
			}
		}
	}
	return previewed, nil
}

// RunError is a failure of the run, as opposed to a mistake in the job.
type RunError struct{ error }

// ends returns the outputs that take more than rejects, and the ports that nothing reads yet.
func ends(graph *executor.Graph) []string {
	var points []string
	for _, node := range graph.Nodes {
		takesRows := slices.ContainsFunc(node.Inputs, func(e *jobfile.Edge) bool { return e.Port != components.RejectPort })
		if node.Role == jobfile.Sink && takesRows && !feedsEmbedded(graph, node) {
			points = append(points, node.Name)
		}
		for _, port := range node.Plan.Ports {
			if port.Unread == components.UnreadIsFault && !node.Reads(port.Name) {
				points = append(points, jobfile.PortName(node.Name, port.Name))
			}
		}
	}
	return points
}

// feedsEmbedded reports whether a node is a sink on an embedded server from which the job also reads.
func feedsEmbedded(graph *executor.Graph, node *jobfile.Node) bool {
	return node.Role == jobfile.Sink && node.Connection != nil && node.Connection.Connection.Settings().Embedded() &&
		slices.ContainsFunc(graph.Sources, func(source *jobfile.Node) bool { return source.Connection == node.Connection })
}

// feeding returns the components whose work the points depend on.
func feeding(graph *executor.Graph, at []string) map[*jobfile.Node]bool {
	_, nodes := points(graph)
	needed := map[*jobfile.Node]bool{}
	var need func(node *jobfile.Node)
	need = func(node *jobfile.Node) {
		if node == nil || needed[node] {
			return
		}
		needed[node] = true
		for _, input := range node.Inputs {
			need(input.From)
		}
		for _, other := range graph.Nodes {
			if node.Role == jobfile.Source && other.Connection == node.Connection && feedsEmbedded(graph, other) {
				need(other)
			}
		}
	}
	for _, point := range at {
		need(nodes[point])
	}
	return needed
}
