// Package spark runs a job on Apache Spark.
//
// Every process loads the same job (bundle.go) and cuts its graph in the same way (plan.go): into
// stages, whose tasks run on Spark's workers (task.go), and a rest that stays with the command, which
// is called the driver here (driver.go). Each process runs its part with the ordinary executor, as a
// graph that has a writer (writer.go) or a feed (feed.go) wherever a link was cut (part.go).
//
// Rows cross as pieces (piece.go), through Spark's shuffle or a staging folder (staging.go). Each row
// carries its position in the order of a local run (position.go), and a feed merges by it.
// Rows for an aggregate are summed up before they cross (combine.go).
//
// A DataFrame step or streaming sink in a user's program is served by dataframe.go and exchange.go.
package spark

import (
	"errors"
	"fmt"
	"slices"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/distribute"
	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/executor/jobfile"
	"github.com/jobrun/jobrun/schema"
)

// plan says where each component of a job runs.
type plan struct {
	graph *executor.Graph
	// stages are in order of round.
	stages   []*stage
	channels []*channel
	// onDriver has the outputs, the components that must see all rows, and whatever follows either.
	onDriver   map[*jobfile.Node]bool
	showsInput map[*jobfile.Node]bool
	wrapped    map[*jobfile.Node]components.Component
}

// stage is a source, a keyed step or a join, with the transforms that its rows reach. A transform that
// takes rows from several stages runs in each of them.
type stage struct {
	root *jobfile.Node
	runs map[*jobfile.Node]bool
	// byKey divides the rows of a root that is no source, and tableByKey the table of one that is a join.
	byKey, tableByKey *distribute.Partitioning
	// round is above that of every stage whose rows this one needs.
	round int
	// The stage's tasks have the numbers from first on.
	first, tasks int
}

// channel is a link that is cut.
type channel struct {
	number int
	edge   *jobfile.Edge
	// used has the columns that are read, and keepsData says that a later reject must show its input.
	used      *schema.Used
	keepsData bool
	// writers are the stages whose rows enter it. If shuffleTo is nil, they leave them in the staging folder.
	writers   []*stage
	shuffleTo *stage
	shuffleBy *distribute.Partitioning
	// combiner is the step that it leads to, if the writers sum up rows for that.
	combiner distribute.Combiner
}

// newPlan refuses a job that cannot run on Spark. It prunes the job's columns.
func newPlan(job *executor.Job) (*plan, error) {
	p := &plan{graph: job.Graph(), onDriver: map[*jobfile.Node]bool{}, showsInput: map[*jobfile.Node]bool{}}
	p.wrapped = map[*jobfile.Node]components.Component{}
	if err := refusals(p.graph); err != nil {
		return nil, err
	}
	combiners := map[*jobfile.Node]distribute.Combiner{}
	for _, n := range p.graph.Nodes {
		combiners[n] = combinerOf(n)
		p.place(n)
	}
	p.findShowsInput()
	reads := p.graph.Prune(p.wrapped)
	for _, n := range p.graph.Nodes {
		for _, edge := range n.Inputs {
			p.cut(edge, reads[n], combiners[n])
		}
		if combiners[n] != nil {
			p.wrapped[n] = &absorbingStep{p.component(n).(components.Step), combiners[n]}
		}
	}
	// Tables cannot depend on each other in a circle, so the rounds come to rest.
	for moved := true; moved; {
		moved = false
		for _, s := range p.stages {
			for _, c := range p.into(s) {
				for _, writer := range c.writers {
					if s.round <= writer.round {
						s.round, moved = writer.round+1, true
					}
				}
			}
		}
	}
	slices.SortStableFunc(p.stages, func(a, b *stage) int { return a.round - b.round })
	return p, nil
}

func refusals(graph *executor.Graph) error {
	var all []error
	for _, n := range graph.Nodes {
		if reason := refusal(n); reason != nil {
			all = append(all, fmt.Errorf("%s cannot run on Spark: %w", n.Name, reason))
		}
	}
	return errors.Join(all...)
}

func refusal(n *jobfile.Node) error {
	divider, divides := n.Component.(distribute.Divider)
	switch delivers := n.Delivers; {
	case slices.ContainsFunc(n.Inputs, func(e *jobfile.Edge) bool { return e.Link.Reload > 0 }):
		return errors.New("all tasks get one version of a table; leave reload out")
	case n.Role != jobfile.Source:
		return nil
	case delivers.Endless():
		return errors.New("it does not end; to share a stream, start the job with `jobrun run` on several machines")
	case delivers.Stream():
		return errors.New("a retried task cannot read a stream again; to share one, start the job with `jobrun run` on several machines")
	case n.Connection != nil && n.Connection.Connection.Settings().Embedded():
		return errors.New("its server is embedded, so each task would start an empty one of its own")
	case divides:
		return divider.CanDivide()
	case delivers.Consumes():
		return errors.New("it remembers what it has read, which a task cannot do; read a fixed range, chosen by parameters")
	}
	return nil
}

// place decides where a node runs. Its inputs have been placed.
func (p *plan) place(n *jobfile.Node) {
	var partitioning *distribute.Partitioning
	if partitioner, ok := n.Component.(distribute.Partitioner); ok {
		partitioning = partitioner.Partitioning()
	}
	switch {
	case n.Role == jobfile.Sink, n.Role == jobfile.Step && partitioning == nil, n.Traits.PacedRows > 0,
		n.Role == jobfile.Transform && n.Connection != nil, // its limit on concurrent requests is for the whole job
		slices.ContainsFunc(n.Inputs, func(e *jobfile.Edge) bool { return p.onDriver[e.From] }):
		p.onDriver[n] = true
	case p.placeJoin(n):
	case n.Role == jobfile.Transform:
		for _, s := range p.stages {
			if slices.ContainsFunc(n.Inputs, func(e *jobfile.Edge) bool { return !e.Aside() && s.runs[e.From] }) {
				s.runs[n] = true
			}
		}
	default:
		s := &stage{root: n, runs: map[*jobfile.Node]bool{n: true}}
		if n.Role == jobfile.Step {
			s.byKey, p.wrapped[n] = partitioning, newKeyedStep(n, partitioning, p.epoch(n))
		}
		p.stages = append(p.stages, s)
	}
}

// cut makes a channel of an edge that leaves a process.
func (p *plan) cut(edge *jobfile.Edge, reads *schema.Used, combiner distribute.Combiner) {
	isRoot := slices.ContainsFunc(p.stages, func(s *stage) bool { return s.root == edge.To })
	if p.onDriver[edge.From] || !p.onDriver[edge.To] && !isRoot && !edge.Aside() {
		return
	}
	c := &channel{number: len(p.channels), edge: edge, used: reads, keepsData: !edge.Aside() && p.showsInput[edge.To], combiner: combiner}
	if edge.Kind != jobfile.Rows {
		c.used = edge.Link.Used
	}
	for _, s := range p.stages {
		if s.runs[edge.From] {
			c.writers = append(c.writers, s)
		}
		if s.root == edge.To && !edge.Aside() {
			c.shuffleTo, c.shuffleBy = s, s.byKey
		} else if s.root == edge.To && s.tableByKey != nil {
			c.shuffleTo, c.shuffleBy = s, s.tableByKey
		}
	}
	p.channels = append(p.channels, c)
}

// findShowsInput notes the nodes in which an entering row may become a reject that is kept.
func (p *plan) findShowsInput() {
	for _, n := range slices.Backward(p.graph.Nodes) {
		p.showsInput[n] = n.Reads(components.RejectPort) ||
			!n.Traits.EmitsAtEnd && slices.ContainsFunc(n.Outputs, func(e *jobfile.Edge) bool { return !e.Aside() && p.showsInput[e.To] })
	}
}

// into returns the channels that a stage reads.
func (p *plan) into(s *stage) []*channel { return p.channelsTo(s.runs) }

func (p *plan) channelsTo(nodes map[*jobfile.Node]bool) []*channel {
	return slices.DeleteFunc(slices.Clone(p.channels), func(c *channel) bool { return !nodes[c.edge.To] })
}

// senders counts the tasks that shuffle rows to a stage.
func (p *plan) senders(to *stage) (tasks int) {
	for _, s := range p.stages {
		if slices.ContainsFunc(p.channels, func(c *channel) bool { return c.shuffleTo == to && slices.Contains(c.writers, s) }) {
			tasks += s.tasks
		}
	}
	return tasks
}

// packs reports whether the channel's rows can be encoded for their output where they are made. Encoded
// rows cannot be merged, so they must be the output's only ones, and each task's must follow the last's.
func (c *channel) packs() bool {
	sink := c.edge.To
	return sink.Role == jobfile.Sink && len(sink.Inputs) == 1 && !sink.Reads(components.RejectPort) &&
		!slices.ContainsFunc(c.writers, func(s *stage) bool { return s.byKey != nil })
}

// number gives each stage its tasks, by the name of its root, and returns how many each round has.
func (p *plan) number(tasks map[string]int) (rounds []int) {
	next, round := 0, -1
	for _, s := range p.stages {
		s.first, s.tasks = next, tasks[s.root.Name]
		next += s.tasks
		if s.tasks == 0 {
			continue
		}
		if s.round != round {
			rounds, round = append(rounds, 0), s.round
		}
		rounds[len(rounds)-1] += s.tasks
	}
	return rounds
}

func (p *plan) stageOf(task int) *stage {
	for _, s := range p.stages {
		if s.first <= task && task < s.first+s.tasks {
			return s
		}
	}
	return nil
}
