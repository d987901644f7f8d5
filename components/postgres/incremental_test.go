package postgres

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jobrun/jobrun/components/internal/sqldb"
	rt "github.com/jobrun/jobrun/internal/codec/roundtrip"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/state"
)

const byChange = "query: SELECT * FROM t, incremental: changed, schema: {name: string}"

// next runs an incremental input over table t, and checks the names that it gives, run together.
func (b *bed) next(want string, settings ...string) {
	b.Helper()
	rows := b.read(strings.Join(append(settings, byChange), ", "))
	rt.Equal(b, []string{strings.NewReplacer(`{"name":"`, "", `"}`, "").Replace(strings.Join(rows, ""))}, []string{want})
}

func (b *bed) nextFails(want string) {
	b.Helper()
	b.fail(b.run("in: {type: postgres_input, connection: db, "+byChange+"}", "out: {type: keep, from: in}"), want)
}

// startOver makes table t with that type of incremental column, and forgets the position.
func (b *bed) startOver(changed string) {
	b.dir = b.TempDir()
	b.sql("DROP TABLE IF EXISTS t CASCADE; CREATE TABLE t (name text, changed " + changed + ")")
}

func lateCommits(b *bed) {
	defer func(wait time.Duration, ties int) { sqldb.ShortWait, sqldb.MaxTies = wait, ties }(sqldb.ShortWait, sqldb.MaxTies)
	sqldb.ShortWait, sqldb.MaxTies = time.Millisecond, 3
	b.sql(`CREATE ROLE reader LOGIN PASSWORD 'reader'; GRANT USAGE ON SCHEMA public TO reader;
		ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT SELECT ON TABLES TO reader`)
	b.connection += ", username: reader, password: reader"
	first, second := b.session(), b.session()
	for _, changed := range []string{"serial", "timestamptz DEFAULT now()"} {
		b.startOver(changed)
		first("BEGIN; INSERT INTO t VALUES ('a')")
		b.sql("INSERT INTO t VALUES ('b')")
		b.next("b")
		b.next("")
		first("PREPARE TRANSACTION 'late'")
		b.next("")
		first("COMMIT PREPARED 'late'")
		b.next("a")
		b.next("")

		// Some transaction is open at every run, and still the rows that are remembered stay under their limit.
		for _, name := range strings.Fields("c d e f g h") {
			second("BEGIN; SELECT nextval(oid) FROM pg_class WHERE relkind = 'S'")
			first("ROLLBACK")
			first, second = second, first
			b.sql("INSERT INTO t VALUES ('" + name + "')")
			b.next(name, "query_timeout: 2m")
		}
		first("ROLLBACK")
	}

	// This transaction has written nothing yet, but now() will give the time at which it began.
	first("BEGIN")
	b.sql("INSERT INTO t VALUES ('j')")
	b.next("j")
	first("INSERT INTO t VALUES ('i'); COMMIT")
	b.next("i")

	// More rows than can be remembered must wait.
	first("BEGIN; INSERT INTO t VALUES ('k')")
	b.sql("INSERT INTO t SELECT 'l' FROM generate_series(1, 4)")
	must.Await(b, "a run that reaches the wait within its time", func() bool {
		err := b.run("in: {type: postgres_input, connection: db, query_timeout: 1s, "+byChange+"}", "out: {type: keep, from: in}")
		b.fail(err, "query_timeout")
		return strings.Contains(err.Error(), "stayed open for all of query_timeout")
	})
	b.await("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'jobrun'", "0")
	done := make(chan struct{})
	go func() {
		defer close(done)
		b.await("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'jobrun' AND query LIKE 'WITH locks%'", "1")
		first("COMMIT")
	}()
	b.next("kllll")
	<-done
	b.next("")

	// A transaction that has nothing to do with a sequence does not hold it up.
	b.startOver("serial")
	first("BEGIN; SELECT txid_current()")
	b.sql("INSERT INTO t SELECT 'm' FROM generate_series(1, 4)")
	b.next("mmmm", "query_timeout: 2m")
}

// everyRowIsReadOnce mixes runs with transactions that commit in any order, ties, and values in the future.
func everyRowIsReadOnce(b *bed) {
	defer func(usual time.Duration) { sqldb.ShortWait = usual }(sqldb.ShortWait)
	sqldb.ShortWait, b.settings = 0, "batch: {rows: 2}"
	random := rand.New(rand.NewPCG(1, 2))
	b.startOver("timestamptz")
	sessions := []func(string){b.session(), b.session(), b.session()}
	var got []string
	for i := range 300 {
		session := sessions[random.IntN(len(sessions))]
		switch random.IntN(6) {
		case 0:
			got = append(got, b.read(byChange)...)
		case 1, 2:
			session("COMMIT")
		default:
			values := []string{"now()", "now()", "clock_timestamp()", "now() + interval '50 ms'", "'2207-01-01'", "'infinity'"}
			session(fmt.Sprintf("BEGIN; INSERT INTO t VALUES ('%d', %s)", i/2, values[random.IntN(len(values))]))
		}
	}
	for _, session := range sessions {
		session("COMMIT")
	}
	b.await("SELECT count(*) FROM t WHERE changed BETWEEN now() AND '2200-01-01'", "0")
	got = append(got, b.read(byChange)...)
	slices.Sort(got)
	b.sql(`SELECT format('{"name":"%s"}', name) COLLATE "C" FROM t ORDER BY 1`, got...)
}

func valuesBeyondTheClock(b *bed) {
	times := []string{"2024-01-01", "2024-01-02", "2024-01-03", "2207-01-01", "infinity"}
	numbers := []string{"1", "2", "3", "Infinity", "NaN"}
	for changed, values := range map[string][]string{
		"timestamptz": times, "timestamp": times, "date": times, "float8": numbers, "numeric": numbers,
	} {
		insert := func(name string, value int) {
			b.sql(fmt.Sprintf("INSERT INTO t VALUES ('%s', '%s')", name, values[value]))
		}
		b.startOver(changed)
		insert("y", 4)
		b.next("y")
		insert("a", 0)
		insert("x", 3)
		b.next("ax")
		insert("b", 1)
		b.next("b")
		insert("c", 2)
		insert("z", 4)
		b.next("cz")
		b.next("")
	}

	// The clock overtakes a row that was read early.
	b.startOver("timestamptz DEFAULT now()")
	b.sql("INSERT INTO t VALUES ('a', now() + interval '0.3 s')")
	b.next("a")
	b.await("SELECT max(changed) < now() FROM t", "t")
	b.next("")
	b.sql("INSERT INTO t VALUES ('b')")
	b.next("b")
	b.next("")

	b.startOver("numeric")
	b.sql("INSERT INTO t VALUES ('a', 1.0), ('a', 1.00)")
	b.next("aa")
	b.next("")

	defer func(usual int) { sqldb.MaxTies = usual }(sqldb.MaxTies)
	sqldb.MaxTies = 3
	b.sql("INSERT INTO t SELECT 'n', 'NaN' FROM generate_series(1, 9000)")
	b.settings = "memory: 1MiB"
	b.nextFails("raise memory")
	b.settings = ""
	b.next(strings.Repeat("n", 9000))
	b.next("")
}

func anotherSource(b *bed) {
	b.startOver("serial")
	b.sql("INSERT INTO t VALUES ('a'), ('b'), ('c')")
	b.next("abc")
	for _, harmless := range []string{"VACUUM FULL t", "DELETE FROM t WHERE name = 'c'", "ALTER TABLE t ADD other int", "TRUNCATE t"} {
		b.sql(harmless)
		b.next("")
	}
	b.sql("INSERT INTO t VALUES ('d')")
	b.next("d")

	b.sql("CREATE TABLE copy AS TABLE t; DROP TABLE t; ALTER TABLE copy RENAME TO t; INSERT INTO t VALUES ('e', 5)")
	b.nextFails("table t has been recreated")
	b.next("e", "on_new_source: continue")
	b.next("")

	b.sql("TRUNCATE t; INSERT INTO t SELECT 'f', generate_series(1, 9)")
	b.nextFails("emptied and filled again")

	b.sql("CREATE DATABASE other")
	b.connection = fmt.Sprintf("url: %q", b.server.URL+"?dbname=other")
	b.give("name: string, changed: int", `[{"name":"g","changed":1}]`)
	here := b.dir
	b.dir = b.TempDir()
	b.succeed(b.write("table: t, create_table: true"))
	b.dir = here
	b.nextFails("the database other is another than the last run's postgres")

	// A view may be defined again, but not the table behind it.
	b.connection, b.dir = fmt.Sprintf("url: %q", b.server.URL), b.TempDir()
	b.sql("ALTER TABLE t RENAME TO behind; CREATE VIEW t AS TABLE behind")
	b.next("fffffffff")
	b.sql("DROP VIEW t; CREATE VIEW t AS TABLE behind")
	b.next("")
	b.sql("DROP TABLE behind CASCADE; CREATE TABLE behind (name text, changed int); CREATE VIEW t AS TABLE behind")
	b.nextFails("`jobrun state JOB --reset in`")
}

func aFurtherColumnRepeatsNoRow(b *bed) {
	const input = "query: TABLE t, incremental: id"
	b.sql("CREATE TABLE t (id int); INSERT INTO t VALUES (1)")
	rt.Equal(b, b.read(input), []string{`{"id":1}`})
	b.sql("ALTER TABLE t ADD n int")
	rt.Equal(b, b.read(input), nil)
	b.sql("INSERT INTO t VALUES (1, 1)")
	rt.Equal(b, b.read(input), []string{`{"id":1,"n":1}`})
}

func positionsOfTheFirstRelease(b *bed) {
	// The first release stored only the watermark, wherever the highest value lay.
	downgrade := func(value string) {
		b.startOver("timestamptz")
		b.sql("INSERT INTO t VALUES ('a', '2024-01-01')")
		b.next("a")
		b.editPosition(func(stored string) string {
			stored = regexp.MustCompile(`,"source":.*`).ReplaceAllString(stored, "}")
			return strings.Replace(stored, "2024-01-01", value, 1)
		})
		b.sql("INSERT INTO t VALUES ('b', '2024-01-02')")
	}
	downgrade("2024-01-01")
	b.next("b")
	downgrade("2207-01-01")
	b.nextFails("were never read")
}

func (b *bed) editPosition(edit func(stored string) string) {
	folder := must.Get(state.Locate(filepath.Join(b.dir, "state"), "test"))
	checkpoint := must.Get(folder.ReadCheckpoint())
	input := checkpoint.Components["in"]
	input.Saved = []byte(edit(string(input.Saved)))
	checkpoint.Components["in"] = input
	b.succeed(folder.WriteCheckpoint(checkpoint))
}
