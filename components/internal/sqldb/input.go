package sqldb

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/apache/arrow/go/v15/arrow"
	"gopkg.in/yaml.v3"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/schema"
)

// Input reads the rows of a query. The input of each database embeds it, and adds its connection.
type Input struct {
	components.Input
	Query        components.Expr `yaml:"query" required:"true" doc:"One SELECT. A :name in it is a job parameter, bound as a value."`
	ByPosition   bool            `yaml:"by_position" doc:"Gives the query's columns to those of the schema in their order, whatever their names."`
	Incremental  string          `yaml:"incremental" doc:"A column of the query that only grows, such as an id or a time of change. Each run reads on from the highest value so far."`
	OnNewSource  string          `yaml:"on_new_source" enum:"fail,continue" default:"fail" doc:"What an incremental input does when the database or table is not the one that its position came from. continue keeps the position, which is right if the new one holds the same rows."`
	AllowEmpty   bool            `yaml:"allow_empty" doc:"Go on when the query has no rows, even if that replaces an output with an empty one."`
	QueryTimeout time.Duration   `yaml:"query_timeout" default:"1h" min:"1ms" doc:"The longest wait for the query's first or next rows."`

	db            Database
	name, learned string
	query         Query
	decoder       *rowDecoder
	metadata      *components.Metadata[int64]
	zone          *time.Location
	memory        int64

	run    *components.Run
	reader Reader
	shape  Shape

	position *position // nil unless incremental
	cursor   *cursor
	copies   copyCounter
	read     int64 // rows of this pass over the query
}

var errQueryTimeout = errors.New("the query gave no rows within query_timeout")

var errOffline = errors.New("without a schema its columns come from the server, so nothing that reads it was checked; " +
	"`jobrun check --connect` does that, and prints the schema to copy into the job")

func (in *Input) asInput() *Input { return in }

// PlanInput is the Plan method of a database's input.
func PlanInput(p *components.Plan, in *Input, db Database) {
	in.db = db
	syntax := db.Syntax()
	var err error
	in.query, err = syntax.Bind(in.Query.Text, p.Job.Params)
	if err != nil {
		p.Fault("query", "%w", err)
	}
	if in.Schema == nil {
		in.learnSchema(p)
	}
	if in.Schema == nil {
		p.Output(nil)
		return
	}
	in.decoder, err = newRowDecoder(in.Target(p), syntax)
	if err != nil {
		p.Fault("schema", "%w", err)
	}
	in.metadata = components.PlanMetadata(p, &in.Input, func(name string) (components.Item[int64], error) {
		if name != "row" {
			return components.Item[int64]{}, schema.Unknown("metadata item", name, []string{"row"})
		}
		add := func(b *schema.Builder, row int64) { b.Int64s = append(b.Int64s, row) }
		return components.Item[int64]{Type: schema.Long, Append: add}, nil
	})
	for _, name := range schema.Names(in.Schema.Fields()) {
		if err := syntax.checkName(name); err != nil {
			p.Fault("schema", "%w", err)
		}
	}
	if in.ByPosition && in.Incremental != "" {
		p.Fault("by_position", "incremental finds its column by name, so name the columns in the query, and leave out by_position")
	}
	if in.Incremental == "" && p.Given("on_new_source") {
		p.Fault("on_new_source", "on_new_source has no effect without incremental")
	}
	in.name, in.zone, in.memory = p.Name, p.Job.Zone, p.Job.Memory
	if in.Incremental != "" {
		p.Fingerprint = fmt.Sprintf("%q %q %q", syntax.positionMeaning(in.query.Text, in.Incremental), in.query.Params, in.Incremental)
		p.FormerFingerprint = fmt.Sprintf("%q %q %q", in.query.Text, in.query.Params, in.Incremental)
	}
}

// learnSchema asks the server for the query's columns. It leaves Schema nil if it cannot.
func (in *Input) learnSchema(p *components.Plan) {
	if p.Failed() || !in.db.Sound() {
		return
	}
	if p.Job.Offline {
		p.Faults = append(p.Faults, components.Fault{Err: errOffline, Unchecked: true})
		return
	}
	fields, err := in.askForColumns()
	if err != nil {
		err = fmt.Errorf("asking the server for the columns: %w", err)
		p.Faults = append(p.Faults, components.Fault{Key: "query", Err: err, InData: true})
		return
	}
	spelled := yaml.Node{Kind: yaml.MappingNode, Style: yaml.FlowStyle}
	for i, field := range fields {
		if slices.Contains(schema.Names(fields[:i]), field.Name) {
			p.Fault("query", "the query has two columns named %q; name them with AS", field.Name)
			return
		}
		spelled.Content = append(spelled.Content,
			&yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: field.Name},
			&yaml.Node{Kind: yaml.ScalarNode, Value: schema.TypeName(field.Type)})
	}
	text, err := yaml.Marshal(&spelled)
	if err != nil || fields == nil {
		p.Fault("query", "query must be a SELECT with at least one column")
		return
	}
	in.Schema, in.learned = schema.Of(fields...), "schema: "+strings.TrimSpace(string(text))
}

// askForColumns needs a session of its own, since there are no pools before the job is planned.
func (in *Input) askForColumns() ([]arrow.Field, error) {
	c := in.db.Connection()
	ctx, cancel := context.WithTimeout(context.Background(), c.Settings().ConnectTimeout+c.Settings().ResponseTimeout)
	defer cancel()
	if err := c.Open(ctx, nil); err != nil {
		return nil, err
	}
	session, err := c.Dial(ctx, "")
	if err != nil {
		return nil, err
	}
	defer session.Close()
	return in.db.Columns(ctx, session.(Session), in.query)
}

// Delivers implements [components.Source].
func (in *Input) Delivers() components.Delivers {
	return components.Delivers{Guarantee: components.Ends, Incremental: in.Incremental != "", AllowEmpty: in.AllowEmpty}
}

// LearnedSetting returns the schema as a job file spells it, if the server was asked for it.
func (in *Input) LearnedSetting() string { return in.learned }

// Open has the server check the query. After a fault it goes on from the last row that was confirmed.
func (in *Input) Open(ctx context.Context, run *components.Run) error {
	if in.Incremental != "" && in.position == nil {
		in.position = new(position)
		if run.Saved != nil {
			if err := json.Unmarshal(run.Saved, in.position); err != nil {
				return fmt.Errorf("the stored position is damaged: %w", err)
			}
		}
	}
	in.run = run
	if in.reader != nil { // Read waits for a session, which here could be in use by another input
		return nil
	}
	return run.Borrow(ctx, func(borrowed components.Conn) error {
		ctx, cancel := context.WithTimeout(ctx, in.db.Connection().Settings().ResponseTimeout)
		defer cancel()
		request := Request{Query: in.query, Fields: in.decoder.fields, Incremental: in.Incremental, Zone: in.zone, RunID: run.ID}
		request.ByPosition = in.ByPosition
		reader, shape, err := in.db.Reader(ctx, borrowed.(Session), request)
		if err == nil {
			in.reader, in.shape, in.decoder.arrays = reader, shape, shape.Arrays
		}
		return err
	})
}

func (in *Input) selecting(list string) Query { return in.query.Selecting(list) }

// Read implements [components.Source].
func (in *Input) Read(ctx context.Context, limit components.Limit) (components.Chunk, error) {
	if in.cursor == nil {
		in.cursor = startCursor(ctx, in, limit)
	}
	rows, err := in.cursor.next(ctx)
	switch {
	case err == io.EOF: //nolint:errorlint // A lost connection wraps it.
		in.read = 0
		return components.Chunk{}, err
	case components.IsPassing(err) && in.read > 0 && in.position == nil:
		// Rows have no fixed order, so the query cannot be taken up where it broke off.
		return components.Chunk{}, fmt.Errorf("the query broke off after %d rows: %s", in.read, err.Error())
	case err != nil:
		return components.Chunk{}, err
	}
	rows.source, rows.before = in.name, in.read
	in.read += int64(rows.count())
	in.copies.count(rows)
	chunk := components.Chunk{Messages: rows.count(), Bytes: int64(len(rows.data))}
	chunk.Decode = func(out *components.Output) error {
		if rows.count() > 0 { // the last chunk may only move the position
			in.metadata.Emit(out, in.decoder.decode(rows), rows, rows.number)
		}
		return nil
	}
	if in.position != nil {
		chunk.Done = func() error {
			in.position.advance(&rows.step)
			return nil
		}
	}
	return chunk, nil
}

// Save implements [components.Saver].
func (in *Input) Save() ([]byte, error) {
	if in.position == nil || in.position.isEmpty() {
		return nil, nil
	}
	return json.Marshal(in.position)
}

// Close implements [components.Source].
func (in *Input) Close(context.Context) error {
	if in.cursor != nil {
		in.cursor.close()
		in.cursor = nil
	}
	return nil
}
