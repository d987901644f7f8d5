package postgres

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/sqldb"
	"github.com/jobrun/jobrun/internal/tlsconf"
)

// conn is one session.
type conn struct {
	pg     *pgconn.PgConn
	socket net.Conn
	closed atomic.Bool
	// unreplicated says that the server gave up waiting for its synchronous standby during a commit.
	unreplicated bool
}

func (c *conn) Alive() bool { return !c.closed.Load() }

// Close shuts the socket, which is safe while the session is in use. The server rolls back what is open.
func (c *conn) Close() error {
	if c.closed.Swap(true) {
		return nil
	}
	return c.socket.Close()
}

// exec runs statements that take no parameters, and returns the first value of the last row that any gave.
func (c *conn) exec(ctx context.Context, statements string) (value string, _ error) {
	results, err := c.pg.Exec(ctx, statements).ReadAll()
	for _, result := range results {
		for _, row := range result.Rows {
			value = string(row[0])
		}
	}
	return value, classify(err)
}

// Each implements [sqldb.Session].
func (c *conn) Each(ctx context.Context, q sqldb.Query, visit func(values [][]byte) error) error {
	result := c.pg.ExecParams(ctx, q.Text, asBytes(q.Params), nil, nil, nil)
	for result.NextRow() {
		if err := visit(result.Values()); err != nil {
			_ = c.Close() // or closing the result would read the remaining rows
			_, _ = result.Close()
			return err
		}
	}
	_, err := result.Close()
	return classify(err)
}

// Exec implements [sqldb.Session].
func (c *conn) Exec(ctx context.Context, q sqldb.Query) (int64, error) {
	tag, err := c.pg.ExecParams(ctx, q.Text, asBytes(q.Params), nil, nil, nil).Close()
	return tag.RowsAffected(), classify(err)
}

// Commit implements [sqldb.Session].
func (c *conn) Commit(ctx context.Context) error { return c.commit(ctx, "") }

func (c *conn) query(ctx context.Context, statement string, params ...any) ([][]string, error) {
	return sqldb.Rows(ctx, c, sqldb.SQL(statement, params...))
}

func (c *conn) list(ctx context.Context, statement string, params ...any) ([]string, error) {
	return sqldb.List(ctx, c, sqldb.SQL(statement, params...))
}

// interrupt has the server cancel whatever the session runs until finished is closed, and then closes the session.
// Closing alone would leave a statement running until its next row. The request is repeated because the
// server ignores one that arrives between two messages.
func (c *conn) interrupt(finished <-chan struct{}) {
	defer c.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	for c.pg.CancelRequest(ctx) == nil {
		select {
		case <-finished:
			return
		case <-ctx.Done():
			return
		case <-time.After(pollInterval):
		}
	}
}

const pollInterval = sqldb.PollInterval

func asBytes(params []any) [][]byte {
	values := make([][]byte, len(params))
	for i, param := range params {
		values[i] = []byte(param.(string))
	}
	return values
}

// serverError words an error of the server with its detail and hint.
type serverError struct{ *pgconn.PgError }

func (e serverError) Error() string {
	parts := slices.DeleteFunc([]string{e.Message, e.Detail, e.Hint}, func(part string) bool { return part == "" })
	return fmt.Sprintf("%s (SQLSTATE %s)", strings.Join(parts, ": "), e.Code)
}

// is reports whether the code starts with any of these: https://www.postgresql.org/docs/current/errcodes-appendix.html.
func (e serverError) is(classes ...string) bool {
	return slices.ContainsFunc(classes, func(class string) bool { return strings.HasPrefix(e.Code, class) })
}

// classify marks the faults that a retry can mend.
func classify(err error) error {
	if err == nil {
		return nil
	}
	if cause, ok := errors.AsType[*pgconn.PgError](err); ok {
		// A lost connection, too many of them, a server going down or coming up, and a conflict with another session.
		refusal := serverError{cause}
		if refusal.is("08", "53300", "57P01", "57P02", "57P03", "57P05", "25P03", "40001", "40P01", "55P03") {
			return components.Passing(refusal)
		}
		return refusal
	}
	if refusal := tlsconf.Refusal(err); refusal != nil {
		return refusal
	}
	if lacksTLS(err) {
		return err
	}
	return components.Passing(err)
}

// lacksTLS goes by the text, since the library has no type for this error.
func lacksTLS(err error) bool { return strings.Contains(err.Error(), "server refused TLS") }
