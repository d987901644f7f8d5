package postgres

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/sqldb"
)

// Input reads the rows of a query.
type Input struct {
	Connection *Connection `yaml:"connection" required:"true" doc:"The postgres connection."`
	sqldb.Input
}

// Plan implements [components.Component].
func (in *Input) Plan(p *components.Plan) { sqldb.PlanInput(p, &in.Input, database{in.Connection}) }

// beginReading fixes the snapshot, and how values are spelled whatever the server's defaults.
var beginReading = `BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO';
	SET LOCAL IntervalStyle = 'postgres'; SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = 'hex';` + markTransaction("")

// reader is the [sqldb.Reader] of one query.
type reader struct {
	sqldb.Request
	key pgconn.FieldDescription // the incremental column
}

// Reader implements [sqldb.Database].
func (database) Reader(ctx context.Context, session sqldb.Session, request sqldb.Request) (sqldb.Reader, sqldb.Shape, error) {
	described, err := session.(*conn).describe(ctx, request.Query)
	if err != nil {
		return nil, sqldb.Shape{}, err
	}
	r := &reader{Request: request}
	shape, err := r.shape(described)
	if err != nil {
		return nil, shape, err
	}
	_, err = session.(*conn).describe(ctx, shape.Whole)
	if refusal, ok := errors.AsType[serverError](err); ok && refusal.is("42601") {
		err = sqldb.ErrNoSelect
	}
	return r, shape, err
}

func (*reader) Begin(ctx context.Context, session sqldb.Session) error {
	_, err := session.(*conn).exec(ctx, beginReading)
	return err
}

func (*reader) Each(ctx context.Context, session sqldb.Session, q sqldb.Query, visit func([][]byte) error) error {
	return session.Each(ctx, q, visit)
}

func (*reader) Interrupt(session sqldb.Session, finished <-chan struct{}) {
	session.(*conn).interrupt(finished)
}
