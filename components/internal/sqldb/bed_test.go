package sqldb_test

import (
	"cmp"
	"crypto/rand"
	"database/sql"
	"fmt"
	"log/slog"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/componenttest"
	"github.com/jobrun/jobrun/components/file"
	"github.com/jobrun/jobrun/components/internal/sqldb"
	"github.com/jobrun/jobrun/components/mysql"
	"github.com/jobrun/jobrun/components/postgres"
	"github.com/jobrun/jobrun/components/sqlite"
	"github.com/jobrun/jobrun/components/transform"
	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
)

func TestMain(m *testing.M) {
	sqldb.ShortWait = time.Millisecond
	goleak.VerifyTestMain(m)
}

// engine is a database that the cases run against.
type engine struct {
	// kind is the type of its connection.
	kind string
	// address is empty for SQLite. urlAt leads there by way of another.
	address string
	urlAt   func(address string) string
	query   func(t testing.TB, statements string) []string
	// empty removes all tables.
	empty   func(t testing.TB)
	restart func(*testing.T)
	// serial declares a primary key that numbers the rows.
	serial string
	mysql  *testserver.MySQL
	certs  *testserver.Certs
}

// shared has the cases that hold for every database.
var shared = map[string]func(*bed){
	"columns by position":                 columnsByPosition,
	"update":                              update,
	"delete":                              deleteRows,
	"upsert":                              upsert,
	"replace where":                       replaceWhere,
	"recreate":                            recreate,
	"before and after":                    beforeAndAfter,
	"scd2":                                scd2,
	"scd2 with a far end":                 scd2FarEnd,
	"keys that differ in spaces":          keysWithSpaces,
	"scd2 by day":                         scd2ByDay,
	"settings that make no sense":         senselessSettings,
	"statements":                          statements,
	"refused rows":                        refusedRows,
	"related tables":                      relatedTables,
	"a copy within the database":          copyWithin,
	"a run that ends at its commit":       endsAtCommit,
	"a stream that ends after a commit":   streamEndsAfterCommit,
	"a stream renamed after a commit":     streamIsRenamedAfterCommit,
	"a stream that ends at its commit":    streamEndsAtCommit,
	"statements that end at their commit": statementsEndAtCommit,
	"scd2 with rows rejected upstream":    scd2RejectedUpstream,
	"floats are not rounded":              floatsAreNotRounded,
	"a JDBC URL":                          jdbcURL,
	"incremental":                         incremental,
	"a commit whose answer was lost":      lostCommit,
}

// notPostgres has those of which the package postgres has its own.
var notPostgres = map[string]func(*bed){"every value comes back": everyValueComesBack, "contract": contract}

func (e *engine) test(t *testing.T, groups ...map[string]func(*bed)) {
	for _, cases := range groups {
		for _, name := range slices.Sorted(maps.Keys(cases)) {
			t.Run(name, func(t *testing.T) {
				e.empty(t)
				cases[name](&bed{T: t, engine: e, dir: t.TempDir(), connection: fmt.Sprintf("url: %q", e.urlAt(e.address))})
			})
		}
	}
}

func TestSQLite(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	path := filepath.Join(dir, "a b?#.db")
	e := &engine{kind: "sqlite", serial: "INTEGER PRIMARY KEY", urlAt: func(string) string { return path }}
	e.query = func(t testing.TB, statements string) []string {
		db := must.Get(sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: "_pragma=busy_timeout(30000)"}).String()))
		defer db.Close()
		return testserver.QueryDB(t, db, statements)
	}
	e.empty = func(testing.TB) { path = filepath.Join(dir, rand.Text()+" #.db") }
	e.test(t, shared, notPostgres, map[string]func(*bed){"nothing is coerced": sqliteCoercesNothing, "files": sqliteFiles})
}

func TestPostgreSQL(t *testing.T) {
	t.Parallel()
	server := testserver.StartPostgres(t, nil)
	e := &engine{kind: "postgres", serial: "serial PRIMARY KEY", address: server.Address, urlAt: server.URLAt, query: server.Query}
	e.empty = func(t testing.TB) { server.Query(t, "DROP SCHEMA public CASCADE; CREATE SCHEMA public") }
	e.test(t, shared, map[string]func(*bed){"scd2 keeps other writers out": scd2Locks})
}

// MariaDB allows LOAD DATA LOCAL by default, and MySQL does not.
func TestMariaDB(t *testing.T) { testMySQL(t, testserver.StartMariaDB) }
func TestMySQL(t *testing.T)   { testMySQL(t, testserver.StartMySQL) }

func testMySQL(t *testing.T, start func(testing.TB, *testserver.Certs) *testserver.MySQL) {
	t.Parallel()
	certs := testserver.NewCerts(t)
	server := start(t, certs)
	e := &engine{
		kind: "mysql", serial: "INT AUTO_INCREMENT PRIMARY KEY", address: server.Address, urlAt: server.URLAt, query: server.Query,
		mysql: server, certs: certs, restart: func(*testing.T) { server.Stop(); server.Start() },
	}
	e.empty = func(t testing.TB) { server.Query(t, "DROP DATABASE app; CREATE DATABASE app") }
	e.test(t, shared, notPostgres, map[string]func(*bed){
		"nothing is coerced": mysqlCoercesNothing, "the query's own types": mysqlTypes, "late commits": mysqlLateCommits,
		"login": mysqlLogin, "a query past its time is cancelled": mysqlQueryTimeout, "errors given as rows": mysqlReports,
		"a restart after the commit":        mysqlRestartsAfterCommit,
		"a transaction rolled back by hand": mysqlRolledBackByHand, "scd2 keeps other writers out": mysqlSCD2Locks,
	})
}

// bed runs jobs in a folder of their own. In them, DB stands for the engine's kind.
type bed struct {
	*testing.T
	*engine
	dir, connection string
	// settings are further lines at the top of the job.
	settings, retryFor string
	resumes            bool
	report             *executor.Report
	// extra are further types of components.
	extra []components.Type
}

func types() []components.Type {
	return slices.Concat(file.Types(), transform.Types(), mysql.Types(), postgres.Types(), sqlite.Types())
}

func (b *bed) run(parts ...string) error { return b.runSection("components", parts) }

func (b *bed) runSubjobs(parts ...string) error { return b.runSection("subjobs", parts) }

func (b *bed) runSection(section string, parts []string) error {
	b.Helper()
	text := fmt.Sprintf("name: test\ntimezone: Europe/Berlin\nretry_for: %s\nbatch: {rows: 3}\n%s\n"+
		"params: {day: 2024-03-02, name: \"it's\", table: t, least: 2, odd: odd; name}\nconnections: {db: {type: DB, %s}}\n%s:\n  %s\n",
		cmp.Or(b.retryFor, "2m"), b.settings, b.connection, section, strings.Join(parts, "\n  "))
	isReplaced := func(t components.Type) bool { return len(b.extra) > 0 && b.extra[0].Name == t.Name }
	path := filepath.Join(b.dir, "job.yaml")
	b.succeed(os.WriteFile(path, []byte(strings.ReplaceAll(text, "type: DB", "type: "+b.kind)), 0o600))
	job, err := executor.Load(path, executor.Options{
		StateDir:  filepath.Join(b.dir, "state"),
		Executors: 3, Log: slog.New(slog.DiscardHandler), Resume: b.resumes,
		Types: append(slices.DeleteFunc(types(), isReplaced), b.extra...),
	})
	if err == nil {
		b.report, err = job.Run(b.Context())
	}
	return err
}

// source returns a file input with these columns. Each row is the inside of a JSON object.
func (b *bed) source(name, columns string, rows ...string) string {
	var lines []byte
	for _, row := range rows {
		lines = append(lines, "{"+regexp.MustCompile(`(^|, )(\w+): `).ReplaceAllString(row, `$1"$2": `)+"}\n"...)
	}
	must.Succeed(b, os.WriteFile(filepath.Join(b.dir, name+".jsonl"), lines, 0o600))
	return fmt.Sprintf("%s: {type: file_input, path: %[1]s.jsonl, schema: {%s}}", name, columns)
}

// write sends rows to an output, and keeps its rejects.
func (b *bed) write(settings, columns string, rows ...string) error {
	b.Helper()
	return b.run(b.source("in", columns, rows...), "out: {type: DB_output, from: in, connection: db, "+settings+"}",
		"bad: {type: file_output, from: out.reject, path: bad.jsonl, allow_empty: true}")
}

// read returns the rows of an input as JSON, and keeps its rejects.
func (b *bed) read(settings string) []string {
	b.Helper()
	b.succeed(b.tryRead(settings))
	return b.lines("out.jsonl")
}

func (b *bed) tryRead(settings string) error {
	b.Helper()
	for _, name := range []string{"out.jsonl", "bad.jsonl"} {
		must.Succeed(b, os.RemoveAll(filepath.Join(b.dir, name)))
	}
	return b.run("in: {type: DB_input, connection: db, allow_empty: true, "+settings+"}", "out: {type: file_output, from: in, path: out.jsonl}",
		"bad: {type: file_output, from: in.reject, path: bad.jsonl, allow_empty: true}")
}

func (b *bed) lines(name string) []string {
	content, _ := os.ReadFile(filepath.Join(b.dir, name)) // an incremental run without rows writes none
	return strings.FieldsFunc(string(content), func(r rune) bool { return r == '\n' })
}

func (b *bed) succeed(err error) {
	b.Helper()
	must.Succeed(b, err)
}

func (b *bed) fail(err error, want string) {
	b.Helper()
	if got := fmt.Sprint(err); !strings.Contains(got, want) || strings.Contains(got, "canary") {
		b.Fatalf("got error %q, want %q", got, want)
	}
}

func (b *bed) equal(got []string, want ...string) {
	b.Helper()
	if !slices.Equal(got, want) {
		b.Fatalf("got\n%s\nwant\n%s\nrejects\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"), strings.Join(b.lines("bad.jsonl"), "\n"))
	}
}

func (b *bed) sql(statements string, want ...string) {
	b.Helper()
	b.equal(b.query(b, strings.ReplaceAll(statements, "SERIAL", b.serial)), want...)
}

func (b *bed) await(query string, want ...string) {
	b.Helper()
	must.Await(b, query, func() bool { return slices.Equal(b.query(b, query), want) })
}

// rejected checks the lines of the input that were rejected.
func (b *bed) rejected(want ...string) {
	b.Helper()
	var got []string
	for _, line := range b.lines("bad.jsonl") {
		got = append(got, regexp.MustCompile(`"origin":"[^"]*?(\d+)[^"\d]*"`).FindStringSubmatch(line)[1])
	}
	b.equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))...)
}

// logUpdates has the id of each row of t that is updated added to the table updated.
func (b *bed) logUpdates() {
	b.sql("CREATE TABLE updated (id int)")
	b.sql(map[string]string{
		"mysql":  "CREATE TRIGGER log AFTER UPDATE ON t FOR EACH ROW INSERT INTO updated VALUES (NEW.id)",
		"sqlite": "CREATE TRIGGER log AFTER UPDATE ON t BEGIN INSERT INTO updated VALUES (NEW.id); END",
		"postgres": `CREATE FUNCTION log() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO updated VALUES (NEW.id); RETURN NULL; END';
			CREATE TRIGGER log AFTER UPDATE ON t FOR EACH ROW EXECUTE FUNCTION log()`,
	}[b.kind])
}

func contract(b *bed) {
	var tables atomic.Int64
	setup := func(t *testing.T, addr string) (table, connection string) {
		table = fmt.Sprint("numbers", tables.Add(1))
		b.query(t, "CREATE TABLE "+table+" (arrival "+b.serial+", n BIGINT UNIQUE, pad LONGTEXT)")
		return table, fmt.Sprintf("connection: {type: %s, url: %q}", b.kind, b.urlAt(addr))
	}
	setPassword := func(t *testing.T, password string) string {
		b.query(t, "CREATE USER IF NOT EXISTS rotating@'127.0.0.1'; GRANT ALL ON app.* TO rotating@'127.0.0.1';"+
			"ALTER USER rotating@'127.0.0.1' IDENTIFIED BY '"+password+"'")
		return "rotating"
	}
	b.Run("sink", func(t *testing.T) {
		componenttest.TestSink(t, componenttest.Sink{
			Types: types(), Server: b.address, Restart: b.restart, SetPassword: setPassword,
			Remove: func(t *testing.T, output map[string]any) { b.query(t, fmt.Sprint("DROP TABLE ", output["table"])) },
			Setup: func(t *testing.T, addr string) (string, func() []int64) {
				table, connection := setup(t, addr)
				return fmt.Sprintf("{type: %s_output, table: %s, mode: upsert, keys: n, %s}", b.kind, table, connection), func() (rows []int64) {
					for _, row := range b.query(t, "SELECT n FROM "+table+" ORDER BY arrival") {
						rows = append(rows, must.Get(strconv.ParseInt(row, 10, 64)))
					}
					return rows
				}
			},
		})
	})
	for name, ending := range map[string]string{"source": " ORDER BY n", "incremental source": ", incremental: n"} {
		b.Run(name, func(t *testing.T) {
			componenttest.TestSource(t, componenttest.Source{
				Types: types(), Server: b.address, Ends: true, Incremental: name != "source",
				Recreate: func(t *testing.T, input map[string]any) {
					b.query(t, fmt.Sprintf("DROP TABLE %s; CREATE TABLE %[1]s (n BIGINT)", strings.Fields(input["query"].(string))[3]))
				},
				Setup: func(t *testing.T, addr string) (string, func([]int64)) {
					table, connection := setup(t, addr)
					return fmt.Sprintf("{type: %s_input, query: SELECT n FROM %s%s, %s}", b.kind, table, ending, connection), func(rows []int64) {
						b.query(t, "INSERT INTO "+table+" (n) VALUES "+strings.NewReplacer("[", "(", " ", "),(", "]", ")").Replace(fmt.Sprint(rows)))
					}
				},
			})
		})
	}
}
