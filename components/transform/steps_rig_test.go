package transform

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/distribute"
	"github.com/jobrun/jobrun/executor/jobfile"
	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/codec/json"
	"github.com/jobrun/jobrun/schema"
)

// stepInput declares columns and traits. The test hands its rows to the step.
type stepInput struct {
	Schema  *arrow.Schema `yaml:"schema"`
	Stream  bool          `yaml:"stream"`
	Endless bool          `yaml:"endless"`
}

func (s *stepInput) Plan(p *components.Plan) {
	p.Output(s.Schema)
}

func (*stepInput) Open(context.Context, *components.Run) error { return nil }

func (*stepInput) Close(context.Context) error { return nil }

func (*stepInput) Read(context.Context, components.Limit) (components.Chunk, error) {
	return components.Chunk{}, io.EOF
}

// stepJob is one keyed component behind the inputs a and b.
type stepJob struct {
	step    string // its settings, without braces
	a, b    string // their columns; b has a's unless given
	traits  string // further settings of both inputs
	memory  string
	zone    string
	next    string // the settings of a component that follows it
	port    string // one of its ports that is read too
	maxRows int    // in a batch
	// restarts moves the state to a new step through a snapshot, before about one batch in so many.
	restarts int
	seed     uint64
	// coded gives the step its text columns with dictionaries.
	coded bool
	// executors lets an aggregate or dedupe divide its keys. Without it they stay in one table, as they must for a snapshot.
	executors int
}

// happening is a row as JSON from a source, or a tick.
type happening struct {
	source, row string
	tick        *components.Tick
}

func rowsFrom(source string, rows ...string) []happening {
	all := make([]happening, len(rows))
	for i, row := range rows {
		all[i] = happening{source: source, row: row}
	}
	return all
}

func (j stepJob) load() (*jobfile.Node, error) {
	text := fmt.Sprintf("name: test\nmemory: %s\ncomponents:\n  a: {type: input, schema: {%s}, %[4]s}\n  b: {type: input, schema: {%[3]s}, %s}\n  step: {%s}\n",
		cmp.Or(j.memory, "1GiB"), j.a, cmp.Or(j.b, j.a), j.traits, j.step)
	text = "timezone: " + cmp.Or(j.zone, "UTC") + "\n" + text
	if j.port != "" {
		text += "  aside: {type: discard, from: step." + j.port + "}\n"
	}
	if j.next != "" {
		text += "  next: {from: step, " + j.next + "}\n"
	}
	types := append(Types(), components.Type{Name: "input", New: func() components.Component { return new(stepInput) }})
	graph, err := jobfile.Load("job.yaml", jobfile.Options{Types: types, Text: []byte(text), Unfinished: true})
	if err != nil {
		return nil, err
	}
	return graph.Nodes[slices.IndexFunc(graph.Nodes, func(n *jobfile.Node) bool { return n.Name == "step" })], nil
}

// stepRun plays the executor's part for one component.
type stepRun struct {
	stepJob
	t      testing.TB
	node   *jobfile.Node
	random *rand.Rand
	dir    string
	// dirCalls counts how often the step has asked for its folder, as it does to spill.
	dirCalls int
	// ports has each port's rows as JSON. A reject is its reason.
	ports map[string][]string
	// ids has those of the rows that the step named itself.
	ids []string
	log bytes.Buffer
}

func (j stepJob) start(t testing.TB) *stepRun {
	t.Helper()
	r := &stepRun{stepJob: j, t: t, random: rand.New(rand.NewPCG(j.seed, 7)), dir: t.TempDir(), ports: map[string][]string{}}
	r.open()
	return r
}

func (r *stepRun) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatalf("%s: %v", r.step, err)
	}
}

func (r *stepRun) open() {
	r.t.Helper()
	var err error
	r.node, err = r.load()
	r.must(err)
	if partitioner, ok := r.node.Component.(distribute.Partitioner); ok && r.executors == 0 {
		partitioner.Partitioning()
	}
	if step, ok := r.node.Component.(components.Step); ok {
		r.must(step.Open(r.t.Context(), &components.Run{Executors: r.executors, Log: slog.New(slog.NewTextHandler(&r.log, nil)), Dir: r.folder}))
		r.t.Cleanup(func() { r.must(step.Close(context.Background())) })
	}
}

func (r *stepRun) folder() (string, error) {
	r.dirCalls++
	return r.dir, nil
}

func (r *stepRun) snapshot() []byte {
	var stored bytes.Buffer
	r.must(r.node.Component.(components.Snapshotter).Snapshot(&stored))
	return stored.Bytes()
}

func (r *stepRun) restore(stored []byte) error {
	r.open()
	return r.node.Component.(components.Snapshotter).Restore(bytes.NewReader(stored))
}

func recordOfJSON(t testing.TB, columns *arrow.Schema, rows []string) arrow.Record {
	t.Helper()
	decoder, err := json.NewDecoder(codec.Target{Schema: columns, Zone: time.UTC}, json.Options{})
	if err != nil {
		t.Fatal(err)
	}
	messages := make([][]byte, len(rows))
	for i, row := range rows {
		messages[i] = []byte(row)
	}
	decoded := decoder.Decode(messages)
	if len(decoded.Rejects) > 0 {
		t.Fatalf("%s: %v", rows[decoded.Rejects[0].Row], decoded.Rejects[0].Err)
	}
	return decoded.Record
}

// valuesOf writes each row as its values in JSON, with spaces between them.
func valuesOf(record arrow.Record) []string {
	rows := make([]string, record.NumRows())
	for row := range rows {
		var text []byte
		for _, column := range record.Columns() {
			text = append(schema.AppendJSON(text, schema.Plain(column), row), ' ')
		}
		rows[row] = strings.TrimSpace(string(text))
	}
	return rows
}

func (r *stepRun) collect(out *components.Output) {
	for _, emitted := range out.Batches {
		r.ports[emitted.Port] = append(r.ports[emitted.Port], valuesOf(emitted.Batch.Record)...)
		if origin, ok := emitted.Batch.Origin.(*joinOrigin); ok {
			for row := range emitted.Batch.Len() {
				r.ids = append(r.ids, string(origin.AppendID(nil, row)))
			}
		}
	}
	for _, rejects := range out.Rejects {
		for i, reject := range rejects.Rows {
			if i == 0 || reject.Row != rejects.Rows[i-1].Row {
				r.ports[components.RejectPort] = append(r.ports[components.RejectPort], reject.Err.Error())
			}
		}
	}
}

// feed hands over the happenings in batches of random sizes.
func (r *stepRun) feed(happenings ...happening) error {
	for len(happenings) > 0 {
		if r.restarts > 0 && r.random.IntN(r.restarts) == 0 {
			r.must(r.restore(r.snapshot()))
		}
		first, out := happenings[0], new(components.Output)
		var err error
		if first.tick != nil {
			err, happenings = r.node.Component.(components.Ticker).Tick(*first.tick, out), happenings[1:]
		} else {
			var rows []string
			for most := 1 + r.random.IntN(cmp.Or(r.maxRows, 1<<30)); len(rows) < most && len(happenings) > 0 && happenings[0].source == first.source; {
				rows, happenings = append(rows, happenings[0].row), happenings[1:]
			}
			err = r.hand(first.source, rows, out)
		}
		if r.collect(out); err != nil {
			return err
		}
	}
	return nil
}

func (r *stepRun) hand(source string, rows []string, out *components.Output) error {
	if edge := r.edge(source); edge != nil {
		return r.handRecord(source, recordOfJSON(r.t, edge.Link.Schema, rows), out)
	}
	return nil
}

// edge returns the link by which the step reads a source, or nil.
func (r *stepRun) edge(source string) *jobfile.Edge {
	for _, edge := range r.node.Inputs {
		if edge.From.Name == source {
			return edge
		}
	}
	return nil
}

func (r *stepRun) handRecord(source string, record arrow.Record, out *components.Output) error {
	if r.coded {
		record = withDictionaries(record)
	}
	batch := components.Batch{Record: record, Source: source}
	switch edge := r.edge(source); edge.Kind {
	case jobfile.Table:
		return r.node.Component.(components.Receiver).Receive(r.t.Context(), batch)
	case jobfile.Peer:
		batch.Link = edge.Key
	}
	if transform, ok := r.node.Component.(components.Transform); ok {
		return whole(out, func(out *components.Output) error { return transform.Apply(r.t.Context(), batch, out) })
	}
	merge, err := r.node.Component.(components.Step).Stage(batch, out)
	r.must(err)
	return whole(out, merge)
}

// whole makes a call, and those that it puts off.
func whole(out *components.Output, call func(*components.Output) error) error {
	err := call(out)
	for rest := out.Rest; err == nil && rest != nil; rest = out.Rest {
		out.Rest = nil
		err = rest.Emit(out)
	}
	return err
}

func withDictionaries(record arrow.Record) arrow.Record {
	columns := slices.Clone(record.Columns())
	for i, column := range columns {
		if column.DataType().ID() != arrow.STRING {
			continue
		}
		texts, codes := valuesOf(array.NewRecord(schema.Of(record.Schema().Field(i)), columns[i:i+1], -1)), []int32{}
		var firsts []int32
		for row, text := range texts {
			first := int32(slices.Index(texts, text))
			if first == int32(row) {
				firsts = append(firsts, first)
			}
			codes = append(codes, int32(slices.Index(firsts, first)))
		}
		columns[i] = schema.NewCoded(&schema.Dictionary{Values: schema.Take(column, firsts)}, codes)
	}
	return array.NewRecord(record.Schema(), columns, record.NumRows())
}

// loadTable gives a lookup the rows of b.
func (r *stepRun) loadTable(rows ...string) error {
	if err := r.feed(rowsFrom("b", rows...)...); err != nil {
		return err
	}
	return r.node.Component.(components.Receiver).Received(r.t.Context())
}

func (r *stepRun) finish() *stepRun {
	r.flush(r.collect)
	return r
}

func (r *stepRun) flush(use func(*components.Output)) {
	step, more := r.node.Component.(components.Step)
	for more {
		var out components.Output
		var err error
		more, err = step.Flush(&out)
		r.must(err)
		use(&out)
	}
}

func (j stepJob) run(t testing.TB, happenings ...happening) *stepRun {
	t.Helper()
	r := j.start(t)
	r.must(r.feed(happenings...))
	return r.finish()
}

// expect checks the rows that a port has given since it was last asked.
func (r *stepRun) expect(port string, want ...string) {
	r.t.Helper()
	sameRows(r.t, r.step+": port "+port, r.ports[port], want)
	delete(r.ports, port)
}

func sameRows(t testing.TB, what string, got, want []string) {
	t.Helper()
	for i := range max(len(got), len(want)) {
		if i >= len(got) || i >= len(want) || got[i] != want[i] {
			t.Fatalf("%s has %d rows, want %d; from row %d:\n got %q\nwant %q", what, len(got), len(want), i,
				got[i:min(i+3, len(got))], want[i:min(i+3, len(want))])
		}
	}
}

func failsWith(t testing.TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got the error %v, want one with %q", err, part)
		}
	}
}

func (s *stepInput) Delivers() components.Delivers {
	switch {
	case s.Endless && s.Stream:
		return components.Delivers{Guarantee: components.Acknowledged}
	case s.Endless:
		return components.Delivers{Guarantee: components.AtMostOnce}
	case s.Stream:
		return components.Delivers{Guarantee: components.Acknowledged, Stop: &components.Stop{Drained: true}}
	}
	return components.Delivers{Guarantee: components.Ends}
}
