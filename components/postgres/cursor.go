package postgres

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"time"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/schema"
)

// beginReading fixes the snapshot, and how values are spelled whatever the server's defaults.
const beginReading = `BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
	SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO'; SET LOCAL extra_float_digits = 3`

// cursor runs a query on a borrowed connection, and reads rows only as they are asked for.
// The server waits meanwhile, since the socket is full.
type cursor struct {
	in  *Input
	log *slog.Logger
	// A nil answer says that the query is sound. Then each limit gets one answer.
	limits  chan components.Limit
	answers chan *rows
	cancel  context.CancelFunc
	done    chan struct{}
	end     error // set before done is closed
}

func startCursor(ctx context.Context, run *components.Run, in *Input) *cursor {
	c := &cursor{in: in, log: run.Log, limits: make(chan components.Limit, 1), answers: make(chan *rows), done: make(chan struct{})}
	ctx, c.cancel = context.WithCancel(context.WithoutCancel(ctx))
	from := in.position.clone()
	go func() {
		defer close(c.done)
		if c.end = run.Borrow(ctx, func(borrowed components.Conn) error { return c.run(ctx, borrowed.(*conn), from) }); c.end == nil {
			c.end = io.EOF
		}
	}()
	return c
}

// await returns tooLate after the timeout.
func (c *cursor) await(ctx context.Context, timeout time.Duration, tooLate error) (*rows, error) {
	select {
	case answer := <-c.answers:
		return answer, nil
	case <-c.done:
		return nil, c.end
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-time.After(timeout):
		return nil, tooLate
	}
}

func (c *cursor) close() {
	c.cancel()
	<-c.done
}

// hand passes rows on, and returns the limit for the next.
func (c *cursor) hand(ctx context.Context, full *rows) (limit components.Limit, _ error) {
	select {
	case c.answers <- full:
	case <-ctx.Done():
	}
	select {
	case limit = <-c.limits:
	case <-ctx.Done():
	}
	return limit, ctx.Err()
}

func (c *cursor) run(ctx context.Context, session *conn, from *position) error {
	if _, err := session.exec(ctx, beginReading); err != nil {
		return err
	}
	q, key, err := c.shape(ctx, session)
	if err != nil {
		return err
	}
	limit, err := c.hand(ctx, nil)
	if err != nil {
		return err
	}
	isKnown := func(*rows) bool { return false }
	if from != nil {
		if q, isKnown, err = c.resume(ctx, session, q, key, from); err != nil {
			return err
		}
	}
	batch := c.newRows(nil)
	err = c.each(ctx, session, q, func(values [][]byte) (err error) {
		if err := batch.add(values); err != nil {
			return err
		}
		if isKnown(batch) {
			batch.dropLast()
		} else if batch.count() >= limit.Rows || len(batch.data) >= limit.Bytes {
			next := c.newRows(batch)
			limit, err = c.hand(ctx, batch)
			batch = next
		}
		return err
	})
	if err != nil {
		return err
	}
	if _, err := session.exec(ctx, "COMMIT"); err != nil || batch.count() == 0 {
		return err
	}
	_, err = c.hand(ctx, batch)
	return err
}

// newRows expects as much as the last batch held.
func (c *cursor) newRows(last *rows) *rows {
	r := &rows{decoder: c.in.decoder, width: c.in.decoder.width(), keyed: c.in.Incremental != ""}
	if r.keyed {
		r.width++
	}
	if last != nil {
		r.data, r.ends = make([]byte, 0, len(last.data)+len(last.data)/8), make([]uint32, 0, len(last.ends))
	}
	return r
}

func (*cursor) each(ctx context.Context, session *conn, q query, visit func(values [][]byte) error) error {
	result := session.pg.ExecParams(ctx, q.text, asBytes(q.params), nil, nil, nil)
	for result.NextRow() {
		if err := visit(result.Values()); err != nil {
			_ = session.Close() // or closing the result would read the remaining rows
			_, _ = result.Close()
			return err
		}
	}
	_, err := result.Close()
	return classify(err)
}

// shape wraps the user's query so that it gives the declared columns, as rowDecoder
// expects them, followed by the incremental one. It returns that column's name in SQL.
func (c *cursor) shape(ctx context.Context, session *conn) (q query, key string, err error) {
	in := c.in
	described, err := session.pg.Prepare(ctx, "", in.query.text, nil)
	if err != nil {
		return q, "", classify(err)
	}
	offered := make([]arrow.Field, len(described.Fields))
	for i, field := range described.Fields {
		offered[i].Name = field.Name
	}
	var columns []string
	for _, declared := range in.decoder.fields {
		i, err := schema.Find(offered, declared.Name)
		if err != nil {
			return q, "", fmt.Errorf("the schema has a column that the query lacks: %w", err)
		}
		columns = append(columns, in.decoder.selection(declared, described.Fields[i])+" AS "+quoteName(declared.Name))
	}
	list := strings.Join(columns, ", ")
	if in.decoder.json != nil {
		list = "(SELECT row_to_json(r.*) FROM (SELECT " + list + ") r)"
	}
	if in.Incremental != "" {
		i, err := schema.Find(offered, in.Incremental)
		if err != nil {
			return q, "", fmt.Errorf("incremental must be a column of the query: %w", err)
		}
		key = "q." + quoteName(offered[i].Name)
		list += ", " + key
	}
	return query{"SELECT " + list + " FROM (" + in.query.text + "\n) q", in.query.params}, key, nil
}

func (d *rowDecoder) selection(declared arrow.Field, offered pgconn.FieldDescription) string {
	column := "q." + quoteName(offered.Name)
	switch isBytes := offered.DataTypeOID == pgtype.ByteaOID; {
	case declared.Type.ID() == arrow.BINARY && isBytes:
		return "encode(" + column + ", 'base64')"
	case declared.Type.ID() == arrow.BINARY:
		return "encode(convert_to(" + column + "::text, 'UTF8'), 'base64')"
	case declared.Type.ID() == arrow.STRING:
		return column + "::text"
	case offered.DataTypeOID == pgtype.Float4OID && declared.Type.ID() == arrow.FLOAT64:
		return column + "::float8"
	}
	return column
}
