package sqlite

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	engine "modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/sqldb"
)

// Connection is the settings of a database file.
type Connection struct {
	components.Endpoint

	// path is absolute. It is empty if Plan found a fault.
	path string
}

// Plan implements [components.Component].
func (c *Connection) Plan(p *components.Plan) {
	for _, key := range []string{"username", "password", "tls"} {
		if p.Given(key) {
			p.Fault(key, "%s has no effect on a database file", key)
		}
	}
	if len(c.URLs) != 1 || c.Embedded() {
		p.Fault("url", "url must name one file, as in url: warehouse.db")
		return
	}
	path := string(c.URLs[0])
	if scheme := regexp.MustCompile(`^(?:(?:jdbc:)?sqlite:(?:file:)?|file:)(?://)?`).FindString(path); scheme != "" {
		path, _, _ = strings.Cut(path[len(scheme):], "?") // what follows tunes another driver
	}
	if path == "" || path == ":memory:" || strings.Contains(path, "://") {
		p.Fault("url", "url must name a file, which every session opens, as in url: warehouse.db")
		return
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(p.Job.Dir, path)
	}
	absolute, err := filepath.Abs(path)
	if err != nil {
		p.Fault("url", "%w", err)
	}
	c.path = absolute
}

// PlanStatements checks the statements of a sql subjob, and returns the component that runs them.
func (c *Connection) PlanStatements(p *components.Plan, statements []components.Expr) components.Source {
	return sqldb.PlanStatements(p, database{c}, statements)
}

// Open implements [components.Connection].
func (*Connection) Open(context.Context, *components.Run) error { return nil }

// session is one connection to the file. It opens the file when it is first used, since only a writer may create it.
type session struct {
	connection *Connection

	mu     sync.Mutex
	open   *sqldb.DriverSession
	file   os.FileInfo
	closed bool
}

// Dial implements [components.Connection].
func (c *Connection) Dial(context.Context, string) (components.Conn, error) {
	return &session{connection: c}, nil
}

// driver opens the file, if that has not been done.
func (s *session) driver(ctx context.Context, create bool) (*sqldb.DriverSession, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, components.Passing(os.ErrClosed)
	}
	if s.open != nil {
		return s.open, nil
	}
	path := s.connection.path
	_, err := os.Stat(path)
	isNew := create && errors.Is(err, os.ErrNotExist)
	if isNew {
		err = os.MkdirAll(filepath.Dir(path), 0o777)
	}
	if err != nil {
		return nil, err
	}
	conn, err := new(engine.Driver).Open((&url.URL{Scheme: "file", Path: path}).String())
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, classify(err))
	}
	open := sqldb.NewDriverSession(conn, nil, syntax, classify)
	wait := min(s.connection.ResponseTimeout, 24*time.Hour).Milliseconds()
	settings := []string{fmt.Sprint("PRAGMA busy_timeout = ", wait), "PRAGMA foreign_keys = ON", "PRAGMA synchronous = EXTRA"}
	if isNew { // so that others can read during a load
		settings = append(settings, "PRAGMA journal_mode = WAL")
	}
	err = sqldb.ExecAll(ctx, open, settings...)
	if err == nil {
		s.file, err = os.Stat(path)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), open.Close())
	}
	s.open = open
	return open, nil
}

func (s *session) Alive() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.closed && (s.open == nil || s.open.Alive())
}

func (s *session) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	if s.open == nil {
		return nil
	}
	return s.open.Close()
}

func (s *session) Exec(ctx context.Context, q sqldb.Query) (int64, error) {
	open, err := s.driver(ctx, true)
	if err != nil {
		return 0, err
	}
	return open.Exec(ctx, q)
}

func (s *session) Each(ctx context.Context, q sqldb.Query, visit func(values [][]byte) error) error {
	open, err := s.driver(ctx, false)
	if err != nil {
		return err
	}
	return open.Each(ctx, q, visit)
}

// Commit is not cut short, which would leave its outcome open. It refuses a file that nobody can open any more.
func (s *session) Commit(ctx context.Context) error {
	if now, err := os.Stat(s.connection.path); err != nil || !os.SameFile(now, s.file) {
		return fmt.Errorf("%s was deleted or replaced while the job ran", s.connection.path)
	}
	return sqldb.ExecAll(context.WithoutCancel(ctx), s, "COMMIT")
}

// is reports whether an error has one of these codes, primary or extended: https://www.sqlite.org/rescode.html.
func is(err error, wanted ...int) bool {
	failure, ok := errors.AsType[*engine.Error](err)
	return ok && (slices.Contains(wanted, failure.Code()) || slices.Contains(wanted, failure.Code()&0xff))
}

// classify marks the faults that a retry can mend.
func classify(err error) error {
	if is(err, codes.SQLITE_BUSY, codes.SQLITE_PROTOCOL) {
		return components.Passing(err)
	}
	return err
}
