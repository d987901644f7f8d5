package testserver

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/jobrun/jobrun/internal/must"
)

// PostgresPassword is the password of the user postgres.
const PostgresPassword = "postgres-canary"

// Postgres is a server in a temporary folder, which keeps its port and data over a restart.
type Postgres struct {
	// Address is the host and port. URL has the user, the password and the database too.
	Address, URL string

	t        testing.TB
	bin, dir string
	owner    *syscall.Credential // nil unless the tests run as root, which the server refuses
	settings []string
	process  *exec.Cmd
}

// StartPostgres starts a server that ends with the test. With certs, it offers TLS.
func StartPostgres(t testing.TB, certs *Certs) *Postgres {
	t.Helper()
	p := newPostgres(t)
	if certs != nil {
		p.settings = append(p.settings, "--ssl=on",
			"--ssl_cert_file="+p.copyIn(certs.Server.PEM), "--ssl_key_file="+p.copyIn(certs.Server.Key))
	}
	p.tool("initdb", "-D", "data", "-U", "postgres", "-A", "md5", "--pwfile", p.write("password", []byte(PostgresPassword)),
		"-E", "UTF8", "--no-locale", "--no-sync")
	p.Start()
	return p
}

// StartStandby starts a physical standby of the server, whose application_name is standby.
func (p *Postgres) StartStandby(t testing.TB) *Postgres {
	t.Helper()
	standby := newPostgres(t)
	standby.tool("pg_basebackup", "-D", "data", "-d", p.URL+"?application_name=standby",
		"--write-recovery-conf", "--checkpoint=fast", "--no-sync")
	standby.Start()
	return standby
}

// StartPgBouncer returns the address of a pooler in transaction mode that leads to the server.
func (p *Postgres) StartPgBouncer(t testing.TB) string {
	t.Helper()
	program := Require(t, "/usr/sbin/pgbouncer", "pgbouncer")
	host, serverPort, _ := strings.Cut(p.Address, ":")
	port := FreePort(t)
	users := p.write("users.txt", fmt.Appendf(nil, "%q %q\n", "postgres", PostgresPassword))
	settings := p.write("pgbouncer.ini", fmt.Appendf(nil, `[databases]
postgres = host=%s port=%s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = md5
auth_file = %s
pool_mode = transaction
`, host, serverPort, port, users))
	command := []string{program, settings}
	if p.owner != nil {
		command = append(command, "--user=nobody")
	}
	t.Cleanup(startLeashed(t, p.dir, "process up", command...).kill)
	return fmt.Sprintf("127.0.0.1:%d", port)
}

// newPostgres returns a server that has no data yet.
func newPostgres(t testing.TB) *Postgres {
	t.Helper()
	initdb := "initdb"
	if debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(debian) > 0 {
		initdb = slices.Max(debian)
	}
	p := &Postgres{t: t, bin: filepath.Dir(Require(t, initdb, "postgresql"))}
	var err error
	p.dir, err = os.MkdirTemp("", "jobrun-postgres") // another user cannot reach t.TempDir
	must.Succeed(t, err)
	t.Cleanup(func() {
		p.Stop()
		must.Succeed(t, os.RemoveAll(p.dir))
	})
	if os.Geteuid() == 0 {
		nobody, err := user.Lookup("nobody")
		must.Succeed(t, err)
		uid, _ := strconv.Atoi(nobody.Uid)
		gid, _ := strconv.Atoi(nobody.Gid)
		p.owner = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	}
	p.own(p.dir)
	port := FreePort(t)
	p.Address = fmt.Sprintf("127.0.0.1:%d", port)
	p.URL = p.URLAt(p.Address)
	p.settings = []string{
		"-D", "data", "-h", "127.0.0.1", "-p", strconv.Itoa(port), "--unix_socket_directories=", "--fsync=off",
		// Defaults that differ from ours, on which nothing may depend.
		"--timezone=Asia/Kolkata", "--datestyle=German", "--extra_float_digits=0", "--intervalstyle=sql_standard",
		"--bytea_output=escape", "--max_prepared_transactions=2", "--wal_receiver_status_interval=1",
	}
	return p
}

func (p *Postgres) tool(program string, arguments ...string) {
	p.t.Helper()
	if output, err := p.command(program, arguments...).CombinedOutput(); err != nil {
		p.t.Fatalf("%s: %v\n%s", program, err, output)
	}
}

// URLAt returns the URL by way of another address, such as a proxy's.
func (*Postgres) URLAt(address string) string {
	return "postgres://postgres:" + PostgresPassword + "@" + address + "/postgres"
}

func (p *Postgres) own(path string) {
	if p.owner != nil {
		must.Succeed(p.t, os.Chown(path, int(p.owner.Uid), int(p.owner.Gid)))
	}
}

func (p *Postgres) write(name string, content []byte) string {
	path := filepath.Join(p.dir, name)
	must.Succeed(p.t, os.WriteFile(path, content, 0o600))
	p.own(path)
	return path
}

func (p *Postgres) copyIn(path string) string {
	content, err := os.ReadFile(path)
	must.Succeed(p.t, err)
	return p.write(filepath.Base(path), content)
}

func (p *Postgres) command(program string, arguments ...string) *exec.Cmd {
	command := exec.Command(filepath.Join(p.bin, program), arguments...)
	command.Dir, command.SysProcAttr = p.dir, &syscall.SysProcAttr{Credential: p.owner}
	return command
}

// Start starts the server again after Stop, and waits until it takes connections.
func (p *Postgres) Start() {
	p.t.Helper()
	log, err := os.Create(filepath.Join(p.dir, "log"))
	must.Succeed(p.t, err)
	defer log.Close()
	p.process = p.command("postgres", p.settings...)
	p.process.Stderr = log
	must.Succeed(p.t, p.process.Start())
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		if _, err := p.run("SELECT 1"); err == nil {
			return
		} else if time.Now().After(deadline) {
			said, _ := os.ReadFile(log.Name())
			p.t.Fatalf("PostgreSQL did not start: %v\n%s", err, said)
		}
	}
}

// Stop ends the server as a crash would, without a checkpoint.
func (p *Postgres) Stop() {
	if p.process != nil && p.process.Process != nil {
		_ = p.process.Process.Signal(syscall.SIGQUIT) // it may have ended by itself
		_ = p.process.Wait()
	}
	p.process = nil
}

func (p *Postgres) run(statements string) ([]*pgconn.Result, error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	session, err := pgconn.Connect(ctx, p.URL+"?sslmode=disable&timezone=UTC&datestyle=ISO&extra_float_digits=1&intervalstyle=postgres")
	if err != nil {
		return nil, err
	}
	defer session.Close(ctx)
	return session.Exec(ctx, statements).ReadAll()
}

// Query runs statements and returns the rows of the last, with | between the values and NULL for a null.
func (p *Postgres) Query(t testing.TB, statements string) (rows []string) {
	t.Helper()
	results, err := p.run(statements)
	must.Succeed(t, err)
	if len(results) == 0 {
		return nil
	}
	for _, row := range results[len(results)-1].Rows {
		values := make([]string, len(row))
		for i, value := range row {
			values[i] = string(value)
			if value == nil {
				values[i] = "NULL"
			}
		}
		rows = append(rows, strings.Join(values, "|"))
	}
	return rows
}
