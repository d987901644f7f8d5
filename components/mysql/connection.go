package mysql

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	client "github.com/go-sql-driver/mysql"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/sqldb"
	"github.com/jobrun/jobrun/schema"
)

// Connection is the settings of a database.
type Connection struct {
	components.Endpoint

	// sound says that Plan found no fault.
	sound    bool
	verified *tls.Config
}

// Plan implements [components.Component].
func (c *Connection) Plan(p *components.Plan) {
	if len(c.URLs) == 0 {
		p.Fault("url", "%w", errURL)
		return
	}
	if _, err := c.routes(); err != nil {
		p.Fault("url", "%w", err)
		return
	}
	c.sound = true
}

// PlanStatements checks the statements of a sql subjob, and returns the component that runs them.
func (c *Connection) PlanStatements(p *components.Plan, statements []components.Expr) components.Source {
	return sqldb.PlanStatements(p, database{c}, statements)
}

// Open reads the key stores.
func (c *Connection) Open(context.Context, *components.Run) (err error) {
	c.verified, err = c.TLS.Config()
	return err
}

// route is one host at which to reach the database.
type route struct {
	config *client.Config
	// sslMode is one of sslModes, or empty if the URL gives none.
	sslMode string
}

var errURL = errors.New("url must name a server, as in mysql://user@localhost:3306/database or jdbc:mysql://localhost/database; " +
	"write a password with special characters under password")

// urlForm is strict about hosts and the database, since errors quote those, and a misplaced password could end up in them.
var urlForm = regexp.MustCompile(`^(jdbc:)?(?:mysql|mariadb)://(?:([^:@/?]*)(?::([^/?]*))?@)?` +
	`(` + hostForm + `(?:,` + hostForm + `)*)(?:/([^?@;&=]*))?(?:\?(.*))?$`)

const hostForm = `(?:[\w.-]*|\[[\w:.%]+\])(?::\d+)?`

// sslModes has the words of MySQL's clients and of MariaDB's, in lower case. A check of the authority includes the name.
var sslModes = map[string]string{
	"disabled": "disabled", "disable": "disabled", "false": "disabled", "preferred": "preferred",
	"required": "required", "trust": "required", "true": "verified",
	"verify_ca": "verified", "verify-ca": "verified", "verify_identity": "verified", "verify-full": "verified",
}

// routes reads the settings anew, with the files that they name, since a password may have been rotated.
func (c *Connection) routes() (routes []route, _ error) {
	for _, setting := range c.URLs {
		parts := urlForm.FindStringSubmatch(c.Reread(string(setting)))
		if parts == nil {
			return nil, errURL
		}
		r := route{config: client.NewConfig()}
		var errs [4]error
		r.config.User, errs[0] = url.PathUnescape(parts[2])
		r.config.Passwd, errs[1] = url.PathUnescape(parts[3])
		r.config.DBName, errs[2] = url.PathUnescape(parts[5])
		var parameters url.Values
		parameters, errs[3] = url.ParseQuery(parts[6])
		if errors.Join(errs[:]...) != nil { // their text may quote the password
			return nil, errURL
		}
		if err := r.apply(parameters, parts[1] != ""); err != nil {
			return nil, err
		}
		r.config.User = cmp.Or(c.Username, r.config.User)
		r.config.Passwd = cmp.Or(c.Reread(string(c.Password)), r.config.Passwd)
		for host := range strings.SplitSeq(parts[4], ",") {
			config := r.config.Clone()
			if config.Net == "" {
				address := url.URL{Host: host}
				config.Net, config.Addr = "tcp", net.JoinHostPort(cmp.Or(address.Hostname(), "localhost"), cmp.Or(address.Port(), "3306"))
			}
			routes = append(routes, route{config, r.sslMode})
		}
	}
	return routes, nil
}

// apply takes a URL's parameters. The others of a JDBC URL tune that driver, and are passed over.
func (r *route) apply(parameters url.Values, isJDBC bool) error {
	for _, key := range slices.Sorted(maps.Keys(parameters)) {
		value := parameters.Get(key)
		switch strings.ToLower(key) {
		case "user":
			r.config.User = value
		case "password":
			r.config.Passwd = value
		case "socket":
			r.config.Net, r.config.Addr = "unix", value
		case "ssl-mode", "sslmode", "usessl", "requiressl":
			mode, known := sslModes[strings.ToLower(value)]
			if !known {
				return fmt.Errorf("%s must be DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY", key)
			}
			if mode == "verified" && parameters.Get("verifyServerCertificate") == "false" {
				mode = "required"
			}
			if key != "requireSSL" || mode != "disabled" {
				r.sslMode = cmp.Or(r.sslMode, mode)
			}
		default:
			if strings.Contains(key, "@") || !isJDBC && parameters.Has("password") { // the key may be the rest of a password
				return errors.New("the URL takes only the parameters user, password, socket and ssl-mode; " +
					"write a password with special characters under password")
			}
			if !isJDBC {
				return schema.Unknown("parameter of the URL", key, []string{"user", "password", "socket", "ssl-mode"})
			}
		}
	}
	return nil
}

// Dial implements [components.Connection].
func (c *Connection) Dial(ctx context.Context, _ string) (components.Conn, error) {
	routes, err := c.routes()
	for _, r := range routes {
		// Each route gets a share of the time, so that a silent host does not hide the next.
		var s *session
		s, err = c.connect(ctx, r, c.ConnectTimeout/time.Duration(len(routes)))
		if err == nil {
			return s, nil
		}
		if !components.IsPassing(err) {
			break
		}
	}
	return nil, err
}

// session is one connection to the server.
type session struct {
	*sqldb.DriverSession
	// lock names a lock that it holds for life. Unlike its id, that never stands for another session after a restart.
	lock string
	// server tells the server from its replicas.
	server string
	// loadsData says that the server allows LOAD DATA LOCAL, and maxPacket is the size of the largest statement that it takes.
	loadsData bool
	maxPacket int
	// stagesInXA says that an XA transaction may use temporary tables.
	stagesInXA bool
}

// pinSession fixes how values are read and spelled whatever the server's defaults, and lets a slow output hold a query up.
// MariaDB passes over the comment.
const pinSession = `SET NAMES utf8mb4, autocommit = 1, time_zone = '+00:00', sql_notes = 1, sql_select_limit = 18446744073709551615,
	sql_mode = 'STRICT_ALL_TABLES,NO_ZERO_DATE,NO_ZERO_IN_DATE,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION,ERROR_FOR_DIVISION_BY_ZERO',
	net_write_timeout = 2000000, wait_timeout = 2000000, innodb_lock_wait_timeout = %d, lock_wait_timeout = %[1]d
	/*!80003 , information_schema_stats_expiry = 0 */`

func (c *Connection) connect(ctx context.Context, r route, limit time.Duration) (*session, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var socket net.Conn
	config := r.config
	config.Logger, config.MaxAllowedPacket = new(client.NopLogger), 1<<30
	config.TLS, config.AllowFallbackToPlaintext = c.tlsFor(r)
	config.DialFunc = func(ctx context.Context, network, address string) (_ net.Conn, err error) {
		socket, err = new(net.Dialer).DialContext(ctx, network, address)
		return socket, err
	}
	connector, err := client.NewConnector(config)
	if err != nil {
		return nil, err
	}
	conn, err := connector.Connect(ctx)
	if err != nil {
		return nil, classify(err)
	}
	s := &session{DriverSession: sqldb.NewDriverSession(conn, socket, syntax, classify), lock: "jobrun-" + rand.Text()}
	if err := s.setUp(ctx, c.ResponseTimeout); err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

func (s *session) setUp(ctx context.Context, timeout time.Duration) error {
	if err := sqldb.ExecAll(ctx, s, fmt.Sprintf(pinSession, max(1, int(min(timeout, 24*time.Hour).Seconds())))); err != nil {
		return err
	}
	// MySQL allows this only to a user with the right SESSION_VARIABLES_ADMIN.
	err := sqldb.ExecAll(ctx, s, "SET sql_notes = 1 /*!80029 , xa_detach_on_prepare = OFF */")
	if err != nil && !is(err, lacksRight) {
		return err
	}
	s.stagesInXA = err == nil
	found, err := sqldb.Rows(ctx, s, sqldb.SQL(
		"SELECT @@local_infile, @@max_allowed_packet, CONCAT_WS(' ', @@hostname, @@port, @@server_id), GET_LOCK($1, 0)", s.lock))
	if err != nil {
		return err
	}
	s.loadsData, s.server = found[0][0] == "1", found[0][2]
	s.maxPacket, err = strconv.Atoi(found[0][1])
	return err
}

// tlsFor returns nil for no encryption, and whether a server that offers none will do.
func (c *Connection) tlsFor(r route) (_ *tls.Config, optional bool) {
	host, _, _ := net.SplitHostPort(r.config.Addr) // a socket has none
	isLocal := r.config.Net == "unix" || host == "localhost" || net.ParseIP(host).IsLoopback()
	config := c.verified.Clone()
	config.ServerName = host
	switch {
	case c.TLS != nil || r.sslMode == "verified":
		return config, false
	case r.sslMode == "disabled" || r.sslMode == "" && isLocal:
		return nil, false
	}
	config.InsecureSkipVerify = r.sslMode != "" //nolint:gosec // The URL asks for that, in the words of MySQL's clients.
	return config, r.sslMode != "required"
}

// end has the server close another session, and waits until that has given up its locks.
func (s *session) end(ctx context.Context, other *session) error {
	for {
		holder, err := sqldb.List(ctx, s, sqldb.SQL("SELECT COALESCE(IS_USED_LOCK($1), 0)", other.lock))
		if err != nil || holder[0] == "0" {
			return err
		}
		if err := sqldb.ExecAll(ctx, s, "KILL "+holder[0]); err != nil && !is(err, noSuchThread) {
			return err
		}
		select {
		case <-time.After(sqldb.PollInterval):
		case <-ctx.Done():
			return components.Passing(errStillOpen)
		}
	}
}
