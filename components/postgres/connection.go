package postgres

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgservicefile"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/sqldb"
)

// Connection is the settings of a database.
type Connection struct {
	components.Endpoint

	// sound says that Plan found no fault.
	sound    bool
	verified *tls.Config
	lookup   pgconn.LookupFunc // tests replace the resolver
}

// route is one host at which to reach the database.
type route struct {
	config *pgconn.Config
	// ownTLS says that TLS follows the job's settings, since nothing gives an sslmode or they override it.
	ownTLS bool
}

// Plan implements [components.Component].
func (c *Connection) Plan(p *components.Plan) {
	if len(c.URLs) == 0 || c.Embedded() {
		p.Fault("url", "url must name a server, as in postgres://user@localhost:5432/database")
		return
	}
	if _, err := c.routes(); err != nil {
		p.Fault("url", "%w", err)
		return
	}
	c.sound = true
}

// Open reads the key stores.
func (c *Connection) Open(context.Context, *components.Run) (err error) {
	c.verified, err = c.TLS.Config()
	return err
}

// PlanStatements checks the statements of a sql subjob, and returns the component that runs them.
func (c *Connection) PlanStatements(p *components.Plan, statements []components.Expr) components.Source {
	return sqldb.PlanStatements(p, database{c}, statements)
}

// database is the [sqldb.Database] of a connection.
type database struct{ connection *Connection }

func (d database) Connection() components.Connection { return d.connection }
func (d database) Sound() bool                       { return d.connection.sound }
func (d database) Identity() string                  { return sqldb.Identity(&d.connection.Endpoint) }
func (database) Syntax() *sqldb.Syntax               { return syntax }

// routes reads the settings anew, with the files that they name, since a password may have been rotated.
func (c *Connection) routes() (routes []route, _ error) {
	for _, setting := range c.URLs {
		text := c.Reread(string(setting))
		if rest, isJDBC := strings.CutPrefix(text, "jdbc:"); isJDBC {
			text = fromJDBC(rest)
		}
		if c.Username != "" {
			text = withSetting(text, "user", c.Username)
		}
		all, err := parseConfig(text)
		if err != nil {
			return nil, err
		}
		hosts := append([]*pgconn.FallbackConfig{{Host: all.Host, Port: all.Port}}, all.Fallbacks...)
		hosts = slices.CompactFunc(hosts, func(a, b *pgconn.FallbackConfig) bool { return a.Host == b.Host && a.Port == b.Port })
		for _, host := range hosts {
			// The library would look up only the first host in the password file.
			config, err := parseConfig(withSetting(withSetting(text, "host", host.Host), "port", strconv.Itoa(int(host.Port))))
			if err != nil {
				return nil, err
			}
			config.Password = cmp.Or(c.Reread(string(c.Password)), config.Password)
			config.RuntimeParams["client_encoding"] = "UTF8"
			config.RuntimeParams["application_name"] = cmp.Or(config.RuntimeParams["application_name"], "jobrun")
			routes = append(routes, route{config: config, ownTLS: c.TLS != nil || !hasSSLMode(config, text)})
		}
	}
	return routes, nil
}

func parseConfig(text string) (*pgconn.Config, error) {
	config, err := pgconn.ParseConfig(text)
	if missing, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, missing
	}
	if err != nil { // its text may quote the password
		return nil, errors.New("url must be a libpq URL with valid parameters, " +
			"as in postgres://user@localhost:5432/database?sslmode=verify-full")
	}
	return config, cmp.Or(checkName(config.User), checkName(config.Database))
}

// fromJDBC rewrites the parameters that only the JDBC driver has. It drops those that tune that driver,
// which unlike libpq's have a capital letter.
func fromJDBC(text string) string {
	address, list, _ := strings.Cut(text, "?")
	if name := strings.TrimPrefix(address, "postgresql:"); !strings.HasPrefix(name, "//") {
		address = "postgresql://localhost/" + name
	}
	for parameter := range strings.SplitSeq(list, "&") {
		key, escaped, _ := strings.Cut(parameter, "=")
		value, err := url.QueryUnescape(escaped)
		if err != nil {
			value = escaped
		}
		switch {
		case key == "currentSchema":
			address = withSetting(address, "search_path", value)
		case key == "ApplicationName":
			address = withSetting(address, "application_name", value)
		case key == "targetServerType":
			kinds := strings.NewReplacer("master", "primary", "slave", "standby", "secondary", "standby",
				"preferSlave", "prefer-standby", "preferSecondary", "prefer-standby", "preferPrimary", "any")
			address = withSetting(address, "target_session_attrs", kinds.Replace(value))
		case key == "ssl" && value != "false" && !strings.Contains(list, "sslmode="):
			address = withSetting(address, "sslmode", "verify-full")
		case key == strings.ToLower(key) && !slices.Contains([]string{"", "ssl", "sslfactory", "stringtype"}, key):
			address = withSetting(address, key, value)
		}
	}
	return address
}

// withSetting overrides one setting of a URL, or of libpq's other form, which is a list of key=value.
func withSetting(text, key, value string) string {
	if !strings.HasPrefix(text, "postgres://") && !strings.HasPrefix(text, "postgresql://") {
		return fmt.Sprintf("%s %s='%s'", text, key, strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(value))
	}
	// A password may hold a question mark.
	rest := regexp.MustCompile(`^\w+://([^@/]*@)?`).ReplaceAllString(text, "")
	switch {
	case !strings.Contains(rest, "?"):
		text += "?"
	case !strings.HasSuffix(rest, "?") && !strings.HasSuffix(rest, "&"):
		text += "&"
	}
	return text + key + "=" + strings.ReplaceAll(url.QueryEscape(value), "+", "%20")
}

// hasSSLMode reports whether an sslmode was given, wherever that was. Without one the library plans
// to try TLS and then plain text, as it does for prefer, which only the settings themselves can tell from that.
func hasSSLMode(config *pgconn.Config, text string) bool {
	prefers := config.TLSConfig != nil && len(config.Fallbacks) > 0
	if !prefers || settingOf(text, "sslmode", "PGSSLMODE") != "" {
		return true
	}
	home, _ := os.UserHomeDir()
	path := cmp.Or(settingOf(text, "servicefile", "PGSERVICEFILE"), filepath.Join(home, ".pg_service.conf"))
	services, err := pgservicefile.ReadServicefile(path)
	if err != nil {
		return false
	}
	service, err := services.GetService(settingOf(text, "service", "PGSERVICE"))
	return err == nil && service.Settings["sslmode"] != ""
}

// settingOf returns a setting of a connection string, or else the environment variable that stands for it.
func settingOf(text, key, variable string) string {
	found := regexp.MustCompile(`(?:^|[?&\s])` + key + `\s*=\s*(?:'([^']*)'|([^&\s]*))`).FindStringSubmatch(text)
	if found == nil {
		return os.Getenv(variable)
	}
	unescaped, _ := url.PathUnescape(found[2])
	return cmp.Or(found[1], unescaped)
}

// Dial implements [components.Connection].
func (c *Connection) Dial(ctx context.Context, _ string) (components.Conn, error) {
	session, err := c.dial(ctx)
	if err != nil {
		return nil, err
	}
	return session, nil
}

func (c *Connection) dial(ctx context.Context) (session *conn, err error) {
	routes, err := c.routes()
	if err != nil {
		return nil, err
	}
	// Each route gets a share of the time, so that a silent host does not hide the next.
	share := c.ConnectTimeout / time.Duration(len(routes))
	var primary *conn // the last resort under prefer-standby
	for _, r := range routes {
		var preferred bool
		session, preferred, err = c.connect(ctx, r, share)
		switch {
		case err != nil && (components.IsPassing(err) || primary != nil):
		case err != nil:
			return nil, err
		case !preferred && primary == nil:
			primary = session
		case !preferred:
			_ = session.Close()
		default:
			if primary != nil {
				_ = primary.Close()
			}
			return session, nil
		}
	}
	if primary != nil {
		return primary, nil
	}
	return nil, err
}

// connect logs in at one host, which is preferred unless target_session_attrs would rather have another.
func (c *Connection) connect(ctx context.Context, r route, limit time.Duration) (_ *conn, preferred bool, _ error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	config, session := r.config, new(conn)
	if r.ownTLS {
		config.TLSConfig, config.Fallbacks = c.tlsFor(config), nil
	}
	if c.lookup != nil {
		config.LookupFunc = c.lookup
	}
	config.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) {
		session.unreplicated = session.unreplicated || notice.Routine == "SyncRepWaitForLSN"
	}
	preferred = true
	if validate := config.ValidateConnect; validate != nil {
		config.ValidateConnect = func(ctx context.Context, pg *pgconn.PgConn) error {
			err := validate(ctx, pg)
			if _, second := errors.AsType[*pgconn.NotPreferredError](err); second {
				preferred = false
				return nil
			}
			return err
		}
	}
	pg, err := pgconn.ConnectConfig(ctx, config)
	if err != nil && r.ownTLS && c.TLS == nil && lacksTLS(err) {
		config.TLSConfig = nil
		pg, err = pgconn.ConnectConfig(ctx, config)
	}
	if err != nil {
		return nil, false, classify(err)
	}
	session.pg, session.socket = pg, pg.Conn()
	return session, preferred, nil
}

// tlsFor replaces libpq's default, which is to try TLS without verifying the server.
func (c *Connection) tlsFor(config *pgconn.Config) *tls.Config {
	isLocal := config.Host == "localhost" || net.ParseIP(config.Host).IsLoopback()
	if strings.HasPrefix(config.Host, "/") || isLocal && c.TLS == nil {
		return nil
	}
	own := c.verified.Clone()
	own.ServerName = config.Host
	if fromURL := config.TLSConfig; c.TLS == nil && fromURL != nil {
		own.RootCAs, own.Certificates, own.GetClientCertificate = fromURL.RootCAs, fromURL.Certificates, fromURL.GetClientCertificate
	}
	return own
}
