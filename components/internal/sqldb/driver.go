package sqldb

import (
	"cmp"
	"context"
	"database/sql/driver"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/schema"
)

// DriverSession is a [Session] on a connection of a database/sql driver. The pools are jobrun's own, so there is no sql.DB.
type DriverSession struct {
	conn     driver.Conn
	syntax   *Syntax
	classify func(error) error
	// socket, unless nil, is closed to end whatever the driver waits for.
	socket io.Closer
	// life ends with Close.
	life context.Context
	end  context.CancelFunc
	// busy is held while the driver is in use, since its Close may not be called then.
	busy sync.Mutex
}

// NewDriverSession takes a connection over. classify marks the driver's passing faults.
func NewDriverSession(conn driver.Conn, socket io.Closer, syntax *Syntax, classify func(error) error) *DriverSession {
	s := &DriverSession{conn: conn, socket: socket, syntax: syntax, classify: classify}
	s.life, s.end = context.WithCancel(context.Background())
	return s
}

// Alive implements [components.Conn].
func (s *DriverSession) Alive() bool { return s.life.Err() == nil }

// Close implements [components.Conn]. What is open is rolled back.
func (s *DriverSession) Close() error {
	s.end()
	if s.busy.TryLock() {
		defer s.busy.Unlock()
		return s.conn.Close()
	}
	s.sever()
	s.busy.Lock()
	defer s.busy.Unlock()
	return s.conn.Close()
}

func (s *DriverSession) sever() {
	s.end()
	if s.socket != nil {
		_ = s.socket.Close() // it may be closed already
	}
}

// Use lends the driver's connection, with a context that also ends when the session is closed. It classifies the error.
func (s *DriverSession) Use(ctx context.Context, use func(ctx context.Context, conn driver.Conn) error) error {
	s.busy.Lock()
	defer s.busy.Unlock()
	if !s.Alive() {
		return components.Passing(net.ErrClosed)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.life, cancel)()
	err := use(ctx, s.conn)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return components.Passing(err)
	}
	return s.classify(err)
}

func (s *DriverSession) prepare(ctx context.Context, q Query) (driver.Stmt, []driver.NamedValue, error) {
	q = s.syntax.Positional(q)
	args := make([]driver.NamedValue, len(q.Params))
	for i, value := range q.Params {
		args[i] = driver.NamedValue{Ordinal: i + 1, Value: value}
	}
	prepared, err := s.conn.(driver.ConnPrepareContext).PrepareContext(ctx, q.Text)
	return prepared, args, err
}

// Exec implements [Session].
func (s *DriverSession) Exec(ctx context.Context, q Query) (changed int64, err error) {
	err = s.Use(ctx, func(ctx context.Context, _ driver.Conn) error {
		result, err := s.exec(ctx, q)
		if err == nil {
			changed, err = result.RowsAffected()
		}
		return err
	})
	return changed, err
}

func (s *DriverSession) exec(ctx context.Context, q Query) (driver.Result, error) {
	if len(q.Params) == 0 {
		return s.conn.(driver.ExecerContext).ExecContext(ctx, q.Text, nil)
	}
	prepared, args, err := s.prepare(ctx, q)
	if err != nil {
		return nil, err
	}
	defer prepared.Close()
	return prepared.(driver.StmtExecContext).ExecContext(ctx, args)
}

// Commit implements [Session].
func (s *DriverSession) Commit(ctx context.Context) error { return ExecAll(ctx, s, "COMMIT") }

// Each implements [Session].
func (s *DriverSession) Each(ctx context.Context, q Query, visit func(values [][]byte) error) error {
	var visitErr error
	err := s.Query(ctx, q, func(rows driver.Rows) error {
		row := make([]driver.Value, len(rows.Columns()))
		values, buffers := make([][]byte, len(row)), make([][]byte, len(row))
		for i := range buffers {
			buffers[i] = []byte{} // since nil is null
		}
		for {
			if err := rows.Next(row); err == io.EOF { //nolint:errorlint // A lost connection may wrap it.
				return nil
			} else if err != nil {
				return err
			}
			for i, value := range row {
				values[i] = nil
				if value != nil {
					buffers[i] = appendValue(buffers[i][:0], value)
					values[i] = buffers[i]
				}
			}
			visitErr = visit(values)
			if visitErr != nil {
				s.sever() // or closing the result would read the remaining rows
				return visitErr
			}
		}
	})
	return cmp.Or(visitErr, err)
}

// Query lends the result of a statement. A SELECT is prepared, since MySQL otherwise rounds a FLOAT to six digits.
func (s *DriverSession) Query(ctx context.Context, q Query, use func(rows driver.Rows) error) error {
	return s.Use(ctx, func(ctx context.Context, conn driver.Conn) error {
		run := func() (driver.Rows, error) { return conn.(driver.QueryerContext).QueryContext(ctx, q.Text, nil) }
		if !strings.HasPrefix(q.Text, "SHOW ") {
			prepared, args, err := s.prepare(ctx, q)
			if err != nil {
				return err
			}
			defer prepared.Close()
			run = func() (driver.Rows, error) { return prepared.(driver.StmtQueryContext).QueryContext(ctx, args) }
		}
		rows, err := run()
		if err != nil {
			return err
		}
		err = use(rows)
		return cmp.Or(err, rows.Close())
	})
}

func appendValue(dst []byte, value driver.Value) []byte {
	switch value := value.(type) {
	case []byte:
		return append(dst, value...)
	case string:
		return append(dst, value...)
	case int64:
		return schema.AppendLong(dst, value)
	case float32:
		return schema.AppendDouble(dst, float64(value), 32)
	case float64:
		return schema.AppendDouble(dst, value, 64)
	}
	return fmt.Append(dst, value)
}

// Speller appends a value in the spelling that jobrun parses.
type Speller func(dst, value []byte) []byte

// Respell returns a visitor that changes each row on its way to visit. It takes the values at the given places, or else
// all, and passes the first of those through the spellers that are not nil.
func Respell(places []int, spellers []Speller, visit func(values [][]byte) error) func(values [][]byte) error {
	picked, buffers := make([][]byte, len(places)), make([][]byte, len(spellers))
	return func(values [][]byte) error {
		if places != nil {
			for i, place := range places {
				picked[i] = values[place]
			}
			values = picked
		}
		for i, spell := range spellers {
			if spell != nil && len(values[i]) > 0 {
				buffers[i] = spell(buffers[i][:0], values[i])
				values[i] = buffers[i]
			}
		}
		return visit(values)
	}
}

// Atomically undoes what some work has done in the open transaction if it fails.
func Atomically(ctx context.Context, session Session, work func() error) error {
	if err := ExecAll(ctx, session, "SAVEPOINT jobrun"); err != nil {
		return err
	}
	failure := work()
	switch {
	case failure == nil:
		return ExecAll(ctx, session, "RELEASE SAVEPOINT jobrun")
	case components.IsPassing(failure):
		return failure
	}
	err := ExecAll(ctx, session, "ROLLBACK TO SAVEPOINT jobrun", "RELEASE SAVEPOINT jobrun")
	switch {
	case err == nil:
		return failure
	case components.IsPassing(err):
		return err
	}
	return fmt.Errorf("the transaction has ended: %s", failure.Error()) // no longer the fault of one row
}

// ExecAtomically is [Transaction.Exec] for a database that goes on after a failed statement.
func ExecAtomically(ctx context.Context, session Session, statements []Query) error {
	if len(statements) == 0 {
		return nil
	}
	return Atomically(ctx, session, func() error {
		for _, statement := range statements {
			if _, err := session.Exec(ctx, statement); err != nil {
				return err
			}
		}
		return nil
	})
}
