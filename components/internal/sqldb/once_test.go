package sqldb_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/mysql"
	"github.com/jobrun/jobrun/components/postgres"
	"github.com/jobrun/jobrun/components/sqlite"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/schema"
)

// counter is a stream of the numbers below Until. It fails once the number DiesAt is confirmed, before its position is stored.
type counter struct {
	Until  int `yaml:"until"`
	Chunk  int `yaml:"chunk" default:"3"`
	DiesAt int `yaml:"dies_at" default:"-1"`

	next, done int
}

func (*counter) Plan(p *components.Plan) { p.Output(schema.Of(schema.Column("id", schema.Long))) }

func (*counter) Delivers() components.Delivers {
	return components.Delivers{Guarantee: components.Replayable, Stop: &components.Stop{Rows: 1000}}
}

func (c *counter) Open(_ context.Context, run *components.Run) error {
	c.next, _ = strconv.Atoi(string(run.Saved)) // 0 at first
	c.done = c.next
	return nil
}

func (*counter) Close(context.Context) error { return nil }
func (c *counter) Save() ([]byte, error)     { return []byte(strconv.Itoa(c.done)), nil }

func (c *counter) Read(context.Context, components.Limit) (components.Chunk, error) {
	first, end := firstNumber(c.next), min(c.next+c.Chunk, c.Until)
	if c.next >= end {
		return components.Chunk{}, io.EOF
	}
	c.next = end
	decode := func(out *components.Output) error {
		built := schema.NewRecordBuilder(schema.Of(schema.Column("id", schema.Long)), c.Chunk)
		for id := int(first); id < end; id++ {
			built.Columns[0].Int64s = append(built.Columns[0].Int64s, int64(id))
		}
		out.Emit(components.Batch{Record: built.Finish(), Origin: &first})
		return nil
	}
	done := func() error {
		if int(first) <= c.DiesAt && c.DiesAt < end {
			return errors.New("died")
		}
		c.done = end
		return nil
	}
	return components.Chunk{Messages: end - int(first), Decode: decode, Done: done}, nil
}

type firstNumber int

func (n *firstNumber) Place(unit int) string { return fmt.Sprint("number ", int(*n)+unit) }
func (*firstNumber) Data(int) []byte         { return nil }
func (n *firstNumber) AppendID(dst []byte, unit int) []byte {
	return strconv.AppendInt(dst, int64(int(*n)+unit), 10)
}

func (b *bed) count(settings string, rest ...string) error {
	b.Helper()
	b.extra = []components.Type{{Name: "counter", New: func() components.Component { return new(counter) }}}
	return b.run(append(rest, "in: {type: counter, "+settings+"}")...)
}

func streamEndsAfterCommit(b *bed) {
	b.sql("CREATE TABLE t (id int, mark varchar(40)); CREATE TABLE twice (id int);" +
		"CREATE TABLE keyed (id int PRIMARY KEY); INSERT INTO keyed VALUES (4)")
	job := []string{
		"marked: {type: map, from: in, add: {mark: uuid()}}",
		"a: {type: DB_output, from: marked, connection: db, table: t}",
		"b: {type: DB_output, from: in, connection: db, table: keyed}",
		"again: {type: map, from: in, columns: {id: id + 100}}",
		"c: {type: DB_output, from: [in, again], connection: db, table: twice}",
		"bad: {type: file_output, from: b.reject, path: bad.jsonl}",
	}
	for _, settings := range []string{"until: 9, dies_at: 4", "until: 9, dies_at: 3, chunk: 2", "until: 12, dies_at: 11, chunk: 5"} {
		b.fail(b.count(settings, job...), "died")
	}
	b.succeed(b.count("until: 14", job...))
	b.sql("SELECT count(*), count(DISTINCT id) FROM t UNION ALL SELECT count(*), count(DISTINCT id) FROM keyed "+
		"UNION ALL SELECT count(*), count(DISTINCT id) FROM twice", "14|14", "14|14", "28|28")
	b.rejected("4")
}

func streamIsRenamedAfterCommit(b *bed) {
	b.sql("CREATE TABLE t (id int)")
	const output = "{type: DB_output, connection: db, table: t, "
	b.fail(b.count("until: 9, dies_at: 4", "out: "+output+"from: in}"), "died")
	b.fail(b.run("numbers: {type: counter, was: in, until: 9, dies_at: 7}", "table: "+output+"was: out, from: numbers}"), "died")
	// The first name is free again, and its rows are others.
	b.succeed(b.count("until: 8", "numbers: {type: counter, until: 9}", "more: {type: map, from: in, columns: {id: id + 100}}",
		"table: "+output+"from: [more, numbers]}"))
	b.sql("SELECT count(*), count(DISTINCT id) FROM t", "17|17")
}

// streamEndsAtCommit has the connection cut for good at each step of a commit.
func streamEndsAtCommit(b *bed) {
	words := map[string][]string{"mysql": {"XA PREPARE", "XA COMMIT", "\x03COMMIT"}, "postgres": {"; COMMIT"}}[b.kind]
	for _, word := range words {
		for _, reaches := range []bool{false, true} {
			for _, retries := range []bool{false, true} {
				b.dir = b.TempDir()
				b.sql("DROP TABLE IF EXISTS t; CREATE TABLE t (id int" + map[bool]string{true: " PRIMARY KEY)", false: ")"}[word == "\x03COMMIT"])
				address, cuts := cutAt(b.T, b.address, word, reaches)
				b.connection, b.retryFor = fmt.Sprintf("url: %q", b.urlAt(address)), map[bool]string{false: "0s"}[retries]
				const output = "out: {type: DB_output, from: in, connection: db, table: t}"
				if err := b.count("until: 5", output); (err == nil) != retries || cuts.Load() == 0 {
					b.Fatalf("%d cuts at %q gave %v", cuts.Load(), word, err)
				}
				b.retryFor = ""
				b.succeed(b.count("until: 5", output))
				b.sql("SELECT id FROM t ORDER BY id", "0", "1", "2", "3", "4")
				b.equal([]string{fmt.Sprint(b.report.Components["out"].Rejected)}, "0")
			}
		}
	}
}

// The statements of these connections stop the run just before or just after their commit, as a kill would.
type (
	dyingMySQLConnection struct {
		mysql.Connection
		when string
	}
	dyingPostgresConnection struct {
		postgres.Connection
		when string
	}
	dyingSQLiteConnection struct {
		sqlite.Connection
		when string
	}
	dyingScript struct {
		script
		death
	}
	script interface {
		components.Source
		components.Publisher
		Transaction() any
		Ticket(context.Context) ([]byte, error)
		Resolve(context.Context, *components.Run, []byte) (bool, error)
		Changed() int64
	}
)

func (c *dyingMySQLConnection) PlanStatements(p *components.Plan, sql []components.Expr) components.Source {
	return dyingScript{c.Connection.PlanStatements(p, sql).(script), death{c.when}}
}

func (c *dyingPostgresConnection) PlanStatements(p *components.Plan, sql []components.Expr) components.Source {
	return dyingScript{c.Connection.PlanStatements(p, sql).(script), death{c.when}}
}

func (c *dyingSQLiteConnection) PlanStatements(p *components.Plan, sql []components.Expr) components.Source {
	return dyingScript{c.Connection.PlanStatements(p, sql).(script), death{c.when}}
}

func (s dyingScript) Publish(ctx context.Context) error { return s.around(ctx, s.script) }

func statementsEndAtCommit(b *bed) {
	b.sql("CREATE TABLE t (n int); INSERT INTO t VALUES (0)")
	run := func(when string) error {
		b.extra = []components.Type{{Name: b.kind, New: func() components.Component {
			return map[string]components.Component{
				"mysql": &dyingMySQLConnection{when: when}, "postgres": &dyingPostgresConnection{when: when},
				"sqlite": &dyingSQLiteConnection{when: when},
			}[b.kind]
		}}}
		return b.runSubjobs("add: {connection: db, sql: UPDATE t SET n = n + 1}")
	}
	for i, when := range []string{"after", "before", "after"} {
		b.resumes = false
		b.fail(run(when), "died")
		b.resumes = true
		b.succeed(run("never"))
		b.sql("SELECT n FROM t", strconv.Itoa(i+1))
		b.equal([]string{fmt.Sprint(b.report.Subjobs[0].RowsWritten)}, "1")
	}
}

func mysqlRolledBackByHand(b *bed) {
	b.sql("CREATE TABLE source (id int); INSERT INTO source VALUES (1), (2)")
	for _, table := range []string{"(id int)", "(id int PRIMARY KEY)", "AS SELECT 2 AS id", "recreate"} {
		b.dir = b.TempDir()
		b.sql("DROP TABLE IF EXISTS t")
		job := []string{"in: {type: DB_input, connection: db, query: SELECT id FROM source, incremental: id}"}
		if table == "recreate" {
			b.sql("CREATE TABLE t (id int)")
			job = append(job, "new: {type: DB_output, from: in, connection: db, table: u, mode: recreate}")
		} else {
			b.sql("CREATE TABLE t " + table)
		}
		run := func(when string) error {
			b.extra = []components.Type{{Name: "dying", New: func() components.Component { return &dyingMySQL{death: death{when}} }}}
			return b.run(append(job, "out: {type: dying, from: in, connection: db, table: t}")...)
		}
		before := len(b.query(b, "SELECT id FROM t"))
		b.fail(run("before"), "died")
		b.await("SELECT count(*) FROM information_schema.processlist WHERE user = 'app'", "0")
		prepared := strings.Split(b.query(b, "XA RECOVER")[0], "|")
		b.sql("XA ROLLBACK '" + prepared[3] + "'")
		b.succeed(run("never"))
		b.sql("SELECT count(*) FROM t", strconv.Itoa(before+2))
	}
	b.sql("SELECT count(*) FROM u", "2")
}

// mysqlRestartsAfterCommit leaves the server without its count of rollbacks.
func mysqlRestartsAfterCommit(b *bed) {
	b.sql("CREATE TABLE source (id int, name text); CREATE TABLE t LIKE source; INSERT INTO source VALUES (1, 'it''s $1 ?')")
	run := func(when string) error {
		b.extra = []components.Type{{Name: "dying", New: func() components.Component { return &dyingMySQL{death: death{when}} }}}
		return b.run("in: {type: DB_input, connection: db, query: SELECT * FROM source, incremental: id}",
			"out: {type: dying, from: in, connection: db, table: t}")
	}
	b.fail(run("after"), "died")
	b.restart(b.T)
	b.succeed(run("never"))
	b.sql("SELECT count(*) FROM t", "1")
}

func scd2RejectedUpstream(b *bed) {
	const output = "table: t, mode: scd2, keys: id, create_table: true, scd2: {deletions: close}"
	b.succeed(b.write(output, "id: int, n: int", "id: 1, n: 1", "id: 2, n: 2"))
	run := func(parts ...string) error {
		return b.run(append(parts, b.source("in", "id: int, n: int", "id: 1, n: 1", `id: 2, n: "x"`))...)
	}
	b.fail(run("bad: {type: discard, from: in.reject}", "out: {type: DB_output, from: in, connection: db, "+output+"}"), "in.jsonl:2")
	b.succeed(run(`mended: {type: map, from: in.reject, columns: {id: "2", n: "2"}}`,
		"out: {type: DB_output, from: [in, mended], connection: db, "+output+"}"))
	b.sql("SELECT count(*) FROM t WHERE valid_to IS NULL", "2")
}

// mysqlSCD2Locks has another session add a key's first version while the load begins.
func mysqlSCD2Locks(b *bed) {
	b.sql("CREATE TABLE t (id int, name varchar(9), valid_from datetime(6), valid_to datetime(6))")
	db := b.mysql.Open()
	defer db.Close()
	other := must.Get(db.BeginTx(b.Context(), nil))
	must.Get(other.ExecContext(b.Context(), "INSERT INTO t VALUES (1, 'a', '2020-01-01', NULL)"))
	ended := make(chan error, 1)
	go func() { ended <- b.write("table: t, mode: scd2, keys: id", idAndName, `id: 1, name: "a"`) }()
	must.Await(b, "the load to wait or end", func() bool {
		return len(ended) > 0 || strings.HasSuffix(b.query(b, "SHOW GLOBAL STATUS LIKE 'Innodb_row_lock_current_waits'")[0], "|1")
	})
	b.succeed(other.Commit())
	b.succeed(<-ended)
	b.sql("SELECT count(*) FROM t", "1")
}
