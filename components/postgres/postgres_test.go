package postgres

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/jackc/pgx/v5/pgconn"
	"go.uber.org/goleak"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/componenttest"
	"github.com/jobrun/jobrun/components/transform"
	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/internal/codec/json"
	rt "github.com/jobrun/jobrun/internal/codec/roundtrip"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// TestWithAServer shares one server among the cases, each of which has an empty schema.
func TestWithAServer(t *testing.T) {
	certs := testserver.NewCerts(t)
	server := testserver.StartPostgres(t, certs)
	for name, test := range map[string]func(*bed){
		"every value comes back":             everyValueComesBack,
		"the table's types":                  theTablesTypes,
		"refused rows are rejects":           refusedRowsAreRejects,
		"the last row of a key wins":         theLastRowOfAKeyWins,
		"all tables or none":                 allTablesOrNone,
		"replace":                            replace,
		"faults show before reading":         faultsShowBeforeReading,
		"a lost connection while loading":    aLostConnectionWhileLoading,
		"a lost commit":                      aLostCommit,
		"sessions come from the pool":        sessionsComeFromThePool,
		"the query's own types":              theQuerysOwnTypes,
		"reading":                            reading,
		"incremental":                        incremental,
		"incremental after a cut":            incrementalAfterACut,
		"late commits":                       lateCommits,
		"values beyond the clock":            valuesBeyondTheClock,
		"another source":                     anotherSource,
		"positions of the first release":     positionsOfTheFirstRelease,
		"a query past its time is cancelled": aQueryPastItsTimeIsCancelled,
		"times without a zone":               timesWithoutAZone,
		"nanoseconds":                        nanoseconds,
		"output styles":                      outputStyles,
		"nothing is rounded":                 nothingIsRounded,
		"arrays of two dimensions":           arraysOfTwoDimensions,
		"names":                              names,
		"replace among related tables":       replaceAmongRelatedTables,
		"parents before children":            parentsBeforeChildren,
		"whose fault a refusal is":           whoseFaultARefusalIs,
		"rows that refer to later ones":      rowsThatReferToLaterOnes,
		"views and row security":             viewsAndRowSecurity,
		"upserts":                            upserts,
		"sequences move on":                  sequencesMoveOn,
		"behind PgBouncer":                   behindPgBouncer,
		"settings as in libpq":               settingsAsInLibpq,
		"a type changed under a run":         aTypeChangedUnderARun,
		"a further column repeats no row":    aFurtherColumnRepeatsNoRow,
		"every row is read once":             everyRowIsReadOnce,
		"contract":                           contract,
		"login":                              func(b *bed) { login(b, certs) },
	} {
		t.Run(name, func(t *testing.T) {
			server.Query(t, "DROP SCHEMA public CASCADE; CREATE SCHEMA public")
			test(&bed{T: t, server: server, dir: t.TempDir(), connection: fmt.Sprintf("url: %q", server.URL)})
		})
	}
}

// bed runs jobs in which the type given emits record, and the type keep collects rows.
type bed struct {
	*testing.T
	server     *testserver.Postgres
	dir        string
	connection string
	record     arrow.Record
	stream     bool
	offline    bool
	report     *executor.Report
	// settings are further lines at the top of the job.
	settings string
	// beforeReading, if set, is called once the outputs are open.
	beforeReading func()

	mu   sync.Mutex
	kept map[string][]string
}

func (b *bed) give(columns, rows string) {
	b.Helper()
	decoded := must.Get(json.NewDecoder(components.Target{Schema: rt.Schema(b, columns)}, json.Options{})).Decode([][]byte{[]byte(rows)})
	if decoded.Rejects != nil {
		b.Fatal(decoded.Rejects)
	}
	b.record = decoded.Record
}

func (b *bed) run(parts ...string) error {
	b.Helper()
	b.kept = map[string][]string{}
	text := cmp.Or(b.settings, "retry_for: 2m") + fmt.Sprintf("\nname: test\ntimezone: Europe/Berlin\n"+
		"params: {least: 2, name: \"it's\", some: [1, 3]}\n"+
		"connections: {db: {type: postgres, %s}}\ncomponents:\n  %s\n", b.connection, strings.Join(parts, "\n  "))
	job, err := executor.Load(filepath.Join(b.dir, "job.yaml"), executor.Options{
		Text: []byte(text), StateDir: filepath.Join(b.dir, "state"), Executors: 3, Log: slog.New(slog.DiscardHandler),
		Changes: executor.Changes{NoServers: b.offline},
		Types: append(slices.Concat(Types(), transform.Types()),
			components.Type{Name: "given", New: func() components.Component { return &given{bed: b} }},
			components.Type{Name: "keep", New: func() components.Component { return &keep{bed: b} }}),
	})
	if err == nil {
		b.report, err = job.Run(b.Context())
	}
	return err
}

// write sends the record to an output, and keeps its rejects as "bad".
func (b *bed) write(settings string) error {
	b.Helper()
	return b.run("in: {type: given}", "out: {type: postgres_output, from: in, connection: db, "+settings+"}", "bad: {type: keep, from: out.reject}")
}

// read returns the rows of an input, and keeps its rejects as "bad".
func (b *bed) read(settings string) []string {
	b.Helper()
	b.succeed(b.run("in: {type: postgres_input, connection: db, "+settings+"}", "out: {type: keep, from: in}", "bad: {type: keep, from: in.reject}"))
	return b.kept["out"]
}

func (b *bed) succeed(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func (b *bed) fail(err error, want string) {
	b.Helper()
	if got := fmt.Sprint(err); !strings.Contains(got, want) || strings.Contains(got, "canary") {
		b.Fatalf("got error %q, want %q", got, want)
	}
}

func (b *bed) sql(statements string, want ...string) {
	b.Helper()
	rt.Equal(b, b.server.Query(b, statements), want)
}

// rejected checks that there is a reject for each text, and that it holds it.
func (b *bed) rejected(want ...string) {
	b.Helper()
	got := slices.Clone(b.kept["bad"])
	for _, text := range want {
		i := slices.IndexFunc(got, func(reject string) bool { return strings.Contains(strings.ReplaceAll(reject, `\"`, `"`), text) })
		if i < 0 {
			b.Fatalf("no reject has %s: %q", text, got)
		}
		got = slices.Delete(got, i, i+1)
	}
	rt.Equal(b, got, nil)
}

// await waits until a query gives the row.
func (b *bed) await(query, want string) {
	b.Helper()
	for deadline := time.Now().Add(must.Patience); !slices.Contains(b.server.Query(b, query), want); time.Sleep(pollInterval) {
		if time.Now().After(deadline) {
			b.sql(query, want)
		}
	}
}

// session returns a function that runs statements on one session, which lasts until the test ends.
func (b *bed) session() func(statements string) {
	pg := must.Get(pgconn.Connect(b.Context(), b.server.URL+"?sslmode=disable"))
	b.Cleanup(func() { _ = pg.Close(context.Background()) })
	return func(statements string) {
		b.Helper()
		_, err := pg.Exec(b.Context(), statements).ReadAll()
		b.succeed(err)
	}
}

// bothWays runs a test for a run that ends and for a stream.
func (b *bed) bothWays(test func()) {
	for _, b.stream = range []bool{false, true} {
		b.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
		test()
	}
}

type given struct {
	bed  *bed
	next int64
}

func (g *given) Plan(p *components.Plan) {
	p.Output(g.bed.record.Schema())
}

func (g *given) Delivers() components.Delivers {
	if g.bed.stream {
		return components.Delivers{Guarantee: components.AtMostOnce, Stop: &components.Stop{Drained: true}}
	}
	return components.Delivers{Guarantee: components.Ends}
}

func (g *given) Open(context.Context, *components.Run) error {
	if g.bed.beforeReading != nil {
		g.bed.beforeReading()
	}
	return nil
}

func (*given) Close(context.Context) error { return nil }

func (g *given) Read(context.Context, components.Limit) (components.Chunk, error) {
	from := g.next
	if g.next = min(from+100, g.bed.record.NumRows()); g.next == from {
		return components.Chunk{}, io.EOF
	}
	part := g.bed.record.NewSlice(from, g.next)
	return components.Chunk{Messages: int(part.NumRows()), Decode: func(out *components.Output) error {
		out.Emit(components.Batch{Record: part, Origin: &lines{int(from)}})
		return nil
	}}, nil
}

type lines struct{ before int }

func (l *lines) Place(unit int) string           { return fmt.Sprintf("line %d", l.before+unit+1) }
func (*lines) Data(int) []byte                   { return nil }
func (*lines) AppendID(dst []byte, _ int) []byte { return dst }

type keep struct {
	bed  *bed
	name string
}

func (k *keep) Plan(p *components.Plan)                   { k.name = p.Name }
func (*keep) Open(context.Context, *components.Run) error { return nil }
func (*keep) Close(context.Context) error                 { return nil }

func (k *keep) Stage(batch components.Batch, _ *components.Output) (components.Delivery, error) {
	return components.Delivery{Commit: func(context.Context, components.Conn, *components.Output) error {
		k.bed.mu.Lock()
		defer k.bed.mu.Unlock()
		k.bed.kept[k.name] = append(k.bed.kept[k.name], rt.Rows(batch.Record)...)
		return nil
	}}, nil
}

func contract(b *bed) {
	var tables atomic.Int64
	setup := func(t *testing.T, addr string) (table, connection string) {
		table = fmt.Sprint("numbers", tables.Add(1))
		b.server.Query(t, "CREATE TABLE "+table+" (arrival serial, n bigint UNIQUE, pad text)")
		return table, fmt.Sprintf("connection: {type: postgres, url: %q}", b.server.URLAt(addr))
	}
	b.sql("CREATE ROLE rotating SUPERUSER LOGIN")
	setPassword := func(t *testing.T, password string) string {
		b.server.Query(t, "ALTER ROLE rotating PASSWORD '"+password+"'")
		return "rotating"
	}
	b.Run("sink", func(t *testing.T) {
		componenttest.TestSink(t, componenttest.Sink{
			Types: Types(), Server: b.server.Address,
			Restart:     func(*testing.T) { b.server.Stop(); b.server.Start() },
			SetPassword: setPassword,
			Remove: func(t *testing.T, output map[string]any) {
				b.server.Query(t, fmt.Sprint("DROP TABLE ", output["table"]))
			},
			Setup: func(t *testing.T, addr string) (string, func() []int64) {
				table, connection := setup(t, addr)
				return fmt.Sprintf("{type: postgres_output, table: %s, mode: upsert, keys: n, %s}", table, connection), func() (rows []int64) {
					for _, row := range b.server.Query(t, "SELECT n FROM "+table+" ORDER BY arrival") {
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
				Types: Types(), Server: b.server.Address, Ends: true, Incremental: name != "source",
				Recreate: func(t *testing.T, input map[string]any) {
					table := strings.Fields(input["query"].(string))[3]
					b.server.Query(t, fmt.Sprintf("DROP TABLE %s; CREATE TABLE %[1]s (n bigint)", table))
				},
				Setup: func(t *testing.T, addr string) (string, func([]int64)) {
					table, connection := setup(t, addr)
					return fmt.Sprintf("{type: postgres_input, query: SELECT n FROM %s%s, %s}", table, ending, connection), func(rows []int64) {
						list := strings.ReplaceAll(strings.Trim(fmt.Sprint(rows), "[]"), " ", ",")
						b.server.Query(t, fmt.Sprintf("INSERT INTO %s (n) SELECT unnest('{%s}'::bigint[])", table, list))
					}
				},
			})
		})
	}
}

func login(b *bed, certs *testserver.Certs) {
	const input = "in: {type: postgres_input, connection: db, query: SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid(), schema: {ssl: boolean}}"
	try := func(connection string) error {
		b.connection = connection
		return b.run(input, "out: {type: keep, from: in}")
	}
	bare := "postgres://" + b.server.Address + "/postgres"
	b.succeed(try(fmt.Sprintf("url: ['postgres://127.0.0.1:%d', %q], username: postgres, password: %s, tls: {truststore: %q}",
		testserver.FreePort(b), bare, testserver.PostgresPassword, certs.CA.PEM)))
	rt.Equal(b, b.kept["out"], []string{`{"ssl":true}`})
	b.fail(try(fmt.Sprintf("url: %q, tls: {truststore: %q}", b.server.URL, testserver.NewCerts(b).CA.PEM)), "in tls.truststore")
	b.fail(try("url: postgres://postgres:canary@"+b.server.Address), "password authentication failed")
	b.fail(try("url: 'postgres://postgres:canary@localhost:port'"), "must be a libpq URL")
	b.fail(dialAsIfRemote(b, b.server, ""), "not db.invalid")
	b.succeed(dialAsIfRemote(b, b.server, "?sslmode=require"))
}

func TestAServerWithoutTLSIsRefusedOnlyIfTLSIsAskedFor(t *testing.T) {
	b := &bed{T: t, server: testserver.StartPostgres(t, nil), dir: t.TempDir()}
	b.succeed(dialAsIfRemote(t, b.server, ""))
	b.connection = fmt.Sprintf("url: %q, tls: {truststore: %q}", b.server.URL, testserver.NewCerts(t).CA.PEM)
	b.give("id: int", "[]")
	b.fail(b.write("table: t"), "server refused TLS")
}

// dialAsIfRemote reaches the server on loopback by a name that is not this machine's.
func dialAsIfRemote(t testing.TB, server *testserver.Postgres, parameters string) error {
	c := new(Connection)
	c.URLs, c.ConnectTimeout = []components.URL{components.URL(strings.Replace(server.URL, "127.0.0.1", "db.invalid", 1) + parameters)}, time.Minute
	c.Plan(new(components.Plan))
	c.lookup = func(context.Context, string) ([]string, error) { return []string{"127.0.0.1"}, nil }
	if err := c.Open(t.Context(), nil); err != nil {
		return err
	}
	session, err := c.Dial(t.Context(), "")
	if err != nil {
		return err
	}
	return session.Close()
}
