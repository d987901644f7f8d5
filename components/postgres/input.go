package postgres

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/sqldb"
	"github.com/jobrun/jobrun/schema"
)

// Input reads the rows of a query.
type Input struct {
	components.Input
	Connection   *Connection     `yaml:"connection" required:"true" doc:"The postgres connection."`
	Query        components.Expr `yaml:"query" required:"true" doc:"One SELECT. A :name in it is a job parameter, bound as a value."`
	Incremental  string          `yaml:"incremental" doc:"A column of the query that only grows, such as an id or a time of change. Each run reads on from the highest value so far."`
	OnNewSource  string          `yaml:"on_new_source" enum:"fail,continue" default:"fail" doc:"What an incremental input does when the database or table is not the one that its position came from. continue keeps the position, which is right if the new one holds the same rows."`
	AllowEmpty   bool            `yaml:"allow_empty" doc:"Go on when the query has no rows, even if that replaces an output with an empty one."`
	QueryTimeout time.Duration   `yaml:"query_timeout" default:"1h" min:"1ms" doc:"The longest wait for the query's first or next rows."`

	name, learned string
	query         sqldb.Query
	decoder       *rowDecoder
	metadata      *components.Metadata[int64]
	zone          *time.Location
	memory        int64

	run *components.Run
	// selected lists the declared columns, as the decoder expects them, and then the incremental one, which is key.
	selected string
	key      keyColumn

	position *position // nil unless incremental
	cursor   *cursor
	copies   copyCounter
	read     int64 // rows of this pass over the query
}

var errQueryTimeout = errors.New("the query gave no rows within query_timeout")

// Plan implements [components.Component].
func (in *Input) Plan(p *components.Plan) {
	var err error
	if in.query, err = syntax.Bind(in.Query.Text, p.Job.Params); err != nil {
		p.Fault("query", "%w", err)
	}
	if in.Schema == nil {
		in.learnSchema(p)
	}
	if in.Schema == nil {
		p.Output(nil)
		return
	}
	if in.decoder, err = newRowDecoder(in.Target(p)); err != nil {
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
		if err := checkName(name); err != nil {
			p.Fault("schema", "%w", err)
		}
	}
	if in.Incremental == "" && p.Given("on_new_source") {
		p.Fault("on_new_source", "on_new_source has no effect without incremental")
	}
	in.name, in.zone, in.memory = p.Name, p.Job.Zone, p.Job.Memory
	if in.Incremental != "" {
		p.Fingerprint = fmt.Sprintf("%q %q %q", in.query.Text, in.query.Params, in.Incremental)
	}
}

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
	if in.selected != "" { // Read waits for a session, which here could be in use by another input
		return nil
	}
	return run.Borrow(ctx, func(borrowed components.Conn) error {
		ctx, cancel := context.WithTimeout(ctx, in.Connection.ResponseTimeout)
		defer cancel()
		offered, err := borrowed.(*conn).describe(ctx, in.query)
		if err == nil {
			err = in.shape(offered)
		}
		if err != nil {
			return err
		}
		_, err = borrowed.(*conn).describe(ctx, in.selecting(in.selected))
		if refusal, ok := errors.AsType[serverError](err); ok && refusal.is("42601") {
			return errors.New("query must be a SELECT, which changes nothing")
		}
		return err
	})
}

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
