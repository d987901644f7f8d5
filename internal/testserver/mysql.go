package testserver

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/go-sql-driver/mysql"

	"github.com/jobrun/jobrun/internal/must"
)

// MySQLPassword is the password of the user app, who has all rights on the database app and no others.
const MySQLPassword = "mysql-canary"

// MySQL is a MySQL or MariaDB server in a temporary folder, which keeps its port and data over a restart.
type MySQL struct {
	// Address is the host and port. URL has the user, the password and the database too.
	Address, URL string

	t       testing.TB
	dir     string
	command []string
	process *leashed
}

// StartMariaDB starts a server that ends with the test. With certs, it offers TLS.
func StartMariaDB(t testing.TB, certs *Certs) *MySQL {
	t.Helper()
	server := Require(t, "/usr/sbin/mariadbd", "mariadb-server-core")
	install := Require(t, "mariadb-install-db", "mariadb-client-core")
	return startMySQL(t, certs, server, []string{"--innodb-log-file-size=16M"}, install, "--skip-test-db")
}

// StartMySQL is StartMariaDB for the MySQL that is installed in the folder which JOBRUN_TEST_MYSQL names.
func StartMySQL(t testing.TB, certs *Certs) *MySQL {
	t.Helper()
	server := Require(t, filepath.Join(cmp.Or(os.Getenv("JOBRUN_TEST_MYSQL"), "$JOBRUN_TEST_MYSQL"), "bin", "mysqld"),
		"conda-forge's mysql-server, and name its folder in JOBRUN_TEST_MYSQL")
	settings := []string{"--innodb-redo-log-capacity=16M", "--loose-mysqlx=off", "--performance-schema=off"}
	return startMySQL(t, certs, server, settings, server, "--initialize-insecure")
}

func startMySQL(t testing.TB, certs *Certs, server string, settings []string, install, installFlag string) *MySQL {
	t.Helper()
	dir, err := os.MkdirTemp("", "jobrun-mysql") // the path of a socket must be short
	must.Succeed(t, err)
	port := FreePort(t)
	m := &MySQL{t: t, dir: dir, Address: fmt.Sprintf("127.0.0.1:%d", port)}
	m.URL = m.URLAt(m.Address)
	t.Cleanup(func() {
		m.Stop()
		must.Succeed(t, os.RemoveAll(dir))
	})
	common := append([]string{
		"--no-defaults", "--user=" + must.Get(user.Current()).Username, "--datadir=" + filepath.Join(dir, "data"),
		"--skip-name-resolve", "--innodb-flush-method=nosync",
		"--tmpdir=" + dir, // a server that starts deletes the temporary tables of any other in that folder
	}, settings...)
	if output, err := exec.CommandContext(t.Context(), install, append(common, installFlag)...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", install, err, output)
	}
	const users = `CREATE DATABASE IF NOT EXISTS app;
CREATE USER IF NOT EXISTS app@'127.0.0.1' IDENTIFIED BY '%s';
GRANT ALL ON app.* TO app@'127.0.0.1';
CREATE USER IF NOT EXISTS admin@'127.0.0.1' IDENTIFIED BY '%[1]s';
GRANT ALL ON *.* TO admin@'127.0.0.1' WITH GRANT OPTION;
`
	must.Succeed(t, os.WriteFile(filepath.Join(dir, "init.sql"), fmt.Appendf(nil, users, MySQLPassword), 0o600))
	m.command = slices.Concat([]string{server}, common, []string{
		"--bind-address=127.0.0.1", fmt.Sprint("--port=", port), "--socket=" + filepath.Join(dir, "socket"),
		"--init-file=" + filepath.Join(dir, "init.sql"),
		// Defaults that differ from ours, on which nothing may depend.
		"--default-time-zone=+05:30", "--sql-mode=ANSI_QUOTES,NO_BACKSLASH_ESCAPES", "--character-set-server=latin1",
	})
	if certs != nil {
		m.command = append(m.command, "--ssl-cert="+certs.Server.PEM, "--ssl-key="+certs.Server.Key)
	}
	m.Start()
	return m
}

// URLAt returns the URL by way of another address, such as a proxy's.
func (*MySQL) URLAt(address string) string {
	return "mysql://app:" + MySQLPassword + "@" + address + "/app"
}

// Start starts the server again after Stop, and waits until it takes connections.
func (m *MySQL) Start() {
	m.t.Helper()
	m.process = startLeashed(m.t, m.dir, "ready for connections", m.command...)
}

// Stop ends the server as a crash would.
func (m *MySQL) Stop() {
	if m.process != nil {
		m.process.kill()
	}
	m.process = nil
}

// Open returns the database app as an administrator sees it, in UTC. The caller closes it.
func (m *MySQL) Open() *sql.DB {
	config := mysql.NewConfig()
	config.Net, config.Addr, config.User, config.Passwd, config.DBName = "tcp", m.Address, "admin", MySQLPassword, "app"
	config.MultiStatements, config.Logger = true, new(mysql.NopLogger)
	config.Params = map[string]string{"time_zone": "'+00:00'", "sql_mode": "'STRICT_ALL_TABLES'", "lock_wait_timeout": "30"}
	return sql.OpenDB(must.Get(mysql.NewConnector(config)))
}

// Query runs statements and returns the rows of the last, with | between the values and NULL for a null.
func (m *MySQL) Query(t testing.TB, statements string) []string {
	t.Helper()
	db := m.Open()
	defer db.Close()
	return QueryDB(t, db, statements)
}

// QueryDB is Query for any database.
func QueryDB(t testing.TB, db *sql.DB, statements string) (lines []string) {
	t.Helper()
	rows, err := db.QueryContext(context.Background(), statements) // it may run after the test's context has ended
	must.Succeed(t, err)
	defer rows.Close()
	for more := true; more; more = rows.NextResultSet() {
		lines = nil
		for rows.Next() {
			values := make([]any, len(must.Get(rows.Columns())))
			for i := range values {
				values[i] = new(sql.NullString)
			}
			must.Succeed(t, rows.Scan(values...))
			texts := make([]string, len(values))
			for i, value := range values {
				texts[i] = "NULL"
				if text := value.(*sql.NullString); text.Valid {
					texts[i] = text.String
				}
			}
			lines = append(lines, strings.Join(texts, "|"))
		}
	}
	must.Succeed(t, rows.Err())
	return lines
}
