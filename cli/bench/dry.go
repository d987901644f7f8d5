package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/jobrun/jobrun/cli/substitute"
	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/dryrun"
	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/executor/jobfile"
	"github.com/jobrun/jobrun/internal/codec/json"
	"github.com/jobrun/jobrun/schema"
)

// dryRun loads a job so that it touches nothing outside its state folder.
type dryRun struct {
	rows int64
	// tapes has the messages for each input that is not really read.
	tapes map[string]*tape
	// notes say what goes unmeasured.
	notes []string
}

func newDryRun(ctx context.Context, graph *executor.Graph, options Options, scratch string) (*dryRun, error) {
	d := &dryRun{rows: options.Rows, tapes: map[string]*tape{}}
	var fed []*jobfile.Node
	var names []string
	for _, node := range graph.Nodes {
		_, runsDry := node.Component.(dryrun.Sink)
		_, asks := node.Component.(dryrun.Asker)
		switch {
		case asks:
			d.notes = append(d.notes, node.Name+" encodes its requests but sends none, so the columns of its replies are null")
		case node.Role == jobfile.Source && !d.reread(node.Plan):
			fed, names = append(fed, node), append(names, node.Name)
		case node.Role == jobfile.Sink && !runsDry:
			d.notes = append(d.notes, fmt.Sprintf("%s only counts its rows, since a %s cannot encode them without its destination", node.Name, node.Type))
		case node.Role != jobfile.Source && node.Role != jobfile.Sink && node.Connection != nil:
			return nil, fmt.Errorf("%s needs its connection, so this job can be measured only with --live", node.Name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(options.Samples)) {
		if !slices.Contains(names, name) {
			return nil, fmt.Errorf("--sample: %w", schema.Unknown("broker or table input", name, names))
		}
	}
	hints := findHints(graph)
	for i, node := range fed {
		f, err := newFeed(node.Plan)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", node.Name, err)
		}
		if f.generic {
			d.notes = append(d.notes, fmt.Sprintf("%s is fed JSON, since its own messages cannot be generated; its share is that of reading JSON", node.Name))
		}
		table := slices.ContainsFunc(graph.Sources, func(source *jobfile.Node) bool {
			return slices.ContainsFunc(source.Tables, func(e *jobfile.Edge) bool { return slices.Contains(e.From.Sources, node) })
		})
		next, rows := newGenerator(f.Columns, uint64(i), node.Plan.Job.Start, hints, table).record, options.Rows
		if table {
			rows = distinctValues
		}
		if path, given := options.Samples[node.Name]; given {
			sample, err := readSample(ctx, path, f.Columns, options, scratch)
			if err != nil {
				return nil, fmt.Errorf("--sample for %s: %w", node.Name, err)
			}
			next = repeat(sample)
			if table {
				rows = sample.NumRows()
			}
		}
		d.tapes[node.Name], err = recordTape(ctx, filepath.Join(scratch, "tape"+strconv.Itoa(i)), f.Encoder, next, rows)
		if err != nil {
			return nil, fmt.Errorf("generating messages for %s: %w; give rows that suit it with --sample %[1]s=FILE", node.Name, err)
		}
	}
	return d, nil
}

// reread reports whether a source can really be read, and if so makes it end and forget.
func (d *dryRun) reread(p *components.Plan) bool {
	source, ok := p.Component.(dryrun.Rereader)
	return ok && source.Reread(d.rows)
}

func (d *dryRun) load(path string, options executor.Options) (*executor.Job, error) {
	// Unfinished is for the control links of inputs, which nothing reads now.
	options.Offline, options.Preview, options.Unfinished = true, true, true
	options.Substitute = func(p *components.Plan) components.Component {
		if asker, ok := p.Component.(dryrun.Asker); ok {
			return asker.Unanswered()
		}
		switch jobfile.RoleOf(p.Component) {
		case jobfile.Sink:
			return &discarder{planned: p, sink: p.Component.(components.Sink)}
		case jobfile.Source:
			if d.tapes[p.Name] == nil && d.reread(p) {
				return nil
			}
			f, err := newFeed(p)
			f.tape = d.tapes[p.Name]
			if err != nil || f.tape == nil {
				p.Fault("", "the job has changed since its rows were generated")
				return nil
			}
			return f
		}
		return nil
	}
	return executor.Load(path, options)
}

// discarder stands in for a sink. It has that encode each batch, if it can do so harmlessly.
type discarder struct {
	planned *components.Plan
	sink    components.Sink
	mode    *dryrun.Mode // nil if it cannot
}

// Plan keeps the sink's own, also as what other components check themselves against.
func (d *discarder) Plan(p *components.Plan) { *p = *d.planned }

func (d *discarder) Traits() components.Traits {
	traits := d.planned.Traits()
	traits.Replaces = false
	return traits
}

func (d *discarder) Prune(used func(string) *schema.Used) *schema.Used { return prune(d.sink, used) }

// prune has a component leave out the columns that nothing reads, if it can.
func prune(component any, used func(string) *schema.Used) *schema.Used {
	if pruner, ok := component.(components.Pruner); ok {
		return pruner.Prune(used)
	}
	return nil
}

func (d *discarder) Open(ctx context.Context, run *components.Run) error {
	dry, ok := d.sink.(dryrun.Sink)
	if !ok {
		return nil
	}
	mode, err := dry.OpenDry(ctx, run)
	d.mode = &mode
	return err
}

func (d *discarder) Stage(batch components.Batch, out *components.Output) (components.Delivery, error) {
	if d.mode == nil {
		return components.Delivery{}, nil
	}
	delivery, err := d.sink.Stage(batch, out)
	if !d.mode.Commits {
		return components.Delivery{}, err
	}
	return components.Delivery{Commit: delivery.Commit}, err
}

func (d *discarder) Prepare(ctx context.Context, _ *components.Output) error {
	if d.mode == nil || d.mode.Finish == nil {
		return nil
	}
	return d.mode.Finish(ctx)
}

func (*discarder) Publish(context.Context) error { return nil }

func (d *discarder) Close(ctx context.Context) error {
	if d.mode == nil {
		return nil
	}
	return d.sink.Close(ctx)
}

// feed stands in for a source. It plays a tape, which the source decodes if it can.
type feed struct {
	dryrun.Simulation
	planned *components.Plan
	// generic says that it cannot, so the tape has the rows as JSON.
	generic bool
	reader  substitute.JSONReader

	tape   *tape
	player *player
}

func newFeed(planned *components.Plan) (*feed, error) {
	f, spare := &feed{planned: planned}, *planned
	if simulator, ok := planned.Component.(dryrun.Simulator); ok {
		f.Simulation, ok = simulator.Simulate(&spare)
		if ok {
			return f, nil
		}
	}
	main := slices.IndexFunc(planned.Ports, func(port components.Port) bool { return port.Name == components.MainPort })
	if main < 0 {
		return f, errors.New("an input without a main port can be measured only with --live")
	}
	f.generic, f.Columns, spare.Ports = true, planned.Ports[main].Schema, nil
	f.reader.PlanRows(&spare, f.Columns)
	f.Chunk = func(first int64, bodies [][]byte) components.Chunk { return f.reader.Rows("message", first, bodies) }
	var err error
	f.Encoder, err = json.NewEncoder(f.Columns, json.Options{})
	return f, err
}

func (f *feed) Plan(p *components.Plan) { *p = *f.planned }

// Delivers keeps the source's guarantee, so that a step behind a durable stream still pays for its journal.
func (f *feed) Delivers() components.Delivers {
	delivers := f.planned.Component.(components.Source).Delivers()
	if delivers.Stop != nil {
		delivers.Stop = &components.Stop{Drained: true}
	}
	return delivers
}

// Save has no position to give, since a tape is played from its start.
func (*feed) Save() ([]byte, error) { return nil, nil }

func (f *feed) Prune(used func(string) *schema.Used) *schema.Used {
	if f.generic {
		return f.reader.Prune(used)
	}
	return prune(f.planned.Component, used)
}

func (f *feed) Open(context.Context, *components.Run) (err error) {
	f.player, err = f.tape.play()
	return err
}

func (f *feed) Read(ctx context.Context, limit components.Limit) (components.Chunk, error) {
	if err := ctx.Err(); err != nil {
		return components.Chunk{}, err
	}
	first := f.player.played + 1
	bodies, size, err := f.player.next(limit)
	if err != nil {
		return components.Chunk{}, err
	} else if len(bodies) == 0 {
		return components.Chunk{}, io.EOF
	}
	return components.Chunk{Messages: len(bodies), Bytes: size, Decode: f.Chunk(first, bodies).Decode}, nil
}

func (f *feed) Close(context.Context) error {
	if f.player == nil {
		return nil
	}
	return f.player.file.Close()
}
