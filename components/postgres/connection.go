package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/tlsconf"
)

// Connection is the settings of a database.
type Connection struct {
	components.Endpoint

	routes []route
	load   sharedLoad
}

// route is one way to reach the database.
type route struct {
	config *pgconn.Config
	// ownTLS says that TLS follows the job's settings, since the URL has no sslmode or they override it.
	ownTLS bool
}

// Plan implements [components.Component].
func (c *Connection) Plan(p *components.Plan) {
	if len(c.URLs) == 0 || c.Embedded() {
		p.Fault("url", "url must name a server, as in postgres://user@localhost:5432/database")
		return
	}
	for _, url := range c.URLs {
		config, err := pgconn.ParseConfig(string(url))
		if missing := new(fs.PathError); errors.As(err, &missing) {
			p.Fault("url", "%w", missing)
			continue
		} else if err != nil { // its text may quote the password
			p.Fault("url", "url must be a libpq URL with valid parameters, as in postgres://user@localhost:5432/database?sslmode=verify-full")
			continue
		}
		config.User, config.Password = cmp.Or(c.Username, config.User), cmp.Or(string(c.Password), config.Password)
		config.RuntimeParams["client_encoding"] = "UTF8"
		config.RuntimeParams["application_name"] = cmp.Or(config.RuntimeParams["application_name"], "jobrun")
		if c.TLS == nil && (strings.Contains(string(url), "sslmode") || os.Getenv("PGSSLMODE") != "") {
			c.routes = append(c.routes, route{config: config})
		} else {
			c.addHosts(config)
		}
	}
}

// addHosts drops libpq's default of trying each host with unverified TLS and then without any.
func (c *Connection) addHosts(config *pgconn.Config) {
	hosts := append([]*pgconn.FallbackConfig{{Host: config.Host, Port: config.Port}}, config.Fallbacks...)
	for _, host := range slices.CompactFunc(hosts, func(a, b *pgconn.FallbackConfig) bool { return a.Host == b.Host && a.Port == b.Port }) {
		single := config.Copy()
		single.Host, single.Port, single.Fallbacks = host.Host, host.Port, nil
		c.routes = append(c.routes, route{config: single, ownTLS: true})
	}
}

// Open reads the key stores.
func (c *Connection) Open(context.Context, *components.Run) error {
	verified, err := c.TLS.Config()
	if err != nil {
		return err
	}
	for _, r := range c.routes {
		if !r.ownTLS {
			continue
		}
		host, fromURL := r.config.Host, r.config.TLSConfig
		r.config.TLSConfig = nil
		if isLocal := host == "localhost" || net.ParseIP(host).IsLoopback(); strings.HasPrefix(host, "/") || isLocal && c.TLS == nil {
			continue
		}
		r.config.TLSConfig = verified.Clone()
		r.config.TLSConfig.ServerName = host
		if c.TLS == nil && fromURL != nil {
			r.config.TLSConfig.RootCAs, r.config.TLSConfig.Certificates = fromURL.RootCAs, fromURL.Certificates
		}
	}
	return nil
}

// Dial implements [components.Connection].
func (c *Connection) Dial(ctx context.Context, _ string) (_ components.Conn, err error) {
	for _, r := range c.routes {
		// Each route gets a share of the time, so that a silent host does not hide the next.
		attempt, cancel := context.WithTimeout(ctx, c.ConnectTimeout/time.Duration(len(c.routes)))
		var pg *pgconn.PgConn
		pg, err = pgconn.ConnectConfig(attempt, r.config)
		// The library has no type for this error.
		if err != nil && r.ownTLS && c.TLS == nil && strings.Contains(err.Error(), "server refused TLS") {
			plain := r.config.Copy()
			plain.TLSConfig = nil
			pg, err = pgconn.ConnectConfig(attempt, plain)
		}
		cancel()
		if err == nil {
			return &conn{pg: pg, socket: pg.Conn()}, nil
		}
		if err = classify(err); !components.IsPassing(err) {
			break
		}
	}
	return nil, err
}

// conn is one session.
type conn struct {
	pg     *pgconn.PgConn
	socket net.Conn
	closed atomic.Bool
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

func (c *conn) query(ctx context.Context, statement string, params ...string) ([][][]byte, error) {
	result := c.pg.ExecParams(ctx, statement, asBytes(params), nil, nil, nil).Read()
	return result.Rows, classify(result.Err)
}

func asBytes(params []string) [][]byte {
	values := make([][]byte, len(params))
	for i, param := range params {
		values[i] = []byte(param)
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
		if refusal := (serverError{cause}); !refusal.is("08", "53300", "57P01", "57P02", "57P03", "57P05", "25P03", "40001", "40P01", "55P03") {
			return refusal
		}
		return components.Passing(serverError{cause})
	}
	if refusal := tlsconf.Refusal(err); refusal != nil {
		return refusal
	}
	if strings.Contains(err.Error(), "server refused TLS") {
		return err
	}
	return components.Passing(err)
}

func quoteName(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }
