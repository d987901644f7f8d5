package sqldb_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/mysql"
	"github.com/jobrun/jobrun/components/postgres"
	"github.com/jobrun/jobrun/components/sqlite"
	"github.com/jobrun/jobrun/internal/must"
)

const idAndName = "id: int, name: string"

func (b *bed) people() {
	b.sql("CREATE TABLE t (id int PRIMARY KEY, name varchar(9) CHECK (name <> 'bad'), age int NOT NULL);" +
		"INSERT INTO t VALUES (1, 'ann', 10), (2, 'bob', 20), (3, NULL, 30)")
}

func update(b *bed) {
	b.people()
	b.logUpdates()
	b.succeed(b.write("table: t, mode: update, keys: id", idAndName,
		`id: 1, name: "x"`, `id: 1, name: "Ann"`, `id: 3`, `id: 9, name: "new"`, `id: 2, name: "bad"`, `name: "none"`))
	b.sql("SELECT * FROM t ORDER BY id", "1|Ann|10", "2|bob|20", "3|NULL|30")
	b.sql("SELECT DISTINCT id FROM updated", "1")
	b.rejected("4", "5", "6")
}

func deleteRows(b *bed) {
	b.people()
	b.sql("CREATE TABLE child (id int, FOREIGN KEY (id) REFERENCES t (id)); INSERT INTO child VALUES (2)")
	b.succeed(b.write("table: t, mode: delete, keys: [id, age]", "other: string, age: int, id: int",
		"id: 1, age: 10", "id: 2, age: 20", "id: 3, age: 31", "id: 1, age: 10"))
	b.sql("SELECT id FROM t ORDER BY id", "2", "3")
	b.rejected("2")
}

func upsert(b *bed) {
	b.people()
	b.logUpdates()
	b.succeed(b.write("table: t, mode: upsert, keys: id", idAndName, `id: 1, name: "ann "`, `id: 2, name: "bob"`, `id: 3`, `id: 4`))
	b.rejected("4") // it needs an age
	b.succeed(b.write("table: t, mode: upsert, keys: id", idAndName+", age: int",
		`id: 5, age: 1`, `id: 2, name: "bob", age: 20`, `id: 5, age: 50`, `id: 3, age: 31`))
	b.sql("SELECT * FROM t ORDER BY id", "1|ann |10", "2|bob|20", "3|NULL|31", "5|NULL|50")
	b.sql("SELECT id FROM updated WHERE id < 5 ORDER BY id", "1", "3")
	b.fail(b.write("table: t, mode: upsert, keys: name", idAndName, "id: 1"), "needs a primary key or unique constraint")

	// A row that collides in another unique column does not take that row's place.
	b.sql("CREATE TABLE u (id int PRIMARY KEY, name varchar(9) UNIQUE); INSERT INTO u VALUES (1, 'ann')")
	b.succeed(b.write("table: u, mode: upsert, keys: id", idAndName, `id: 2, name: "ann"`, `id: 3, name: "cy"`))
	b.sql("SELECT * FROM u ORDER BY id", "1|ann", "3|cy")
	b.rejected("1")
}

func replaceWhere(b *bed) {
	b.sql("CREATE TABLE t (day date, name varchar(9), n int CHECK (n > 0));" +
		"INSERT INTO t VALUES ('2024-03-01', 'it''s', 1), ('2024-03-02', 'it''s', 2), ('2024-03-02', 'x', 3)")
	const settings, columns = `table: t, mode: replace, where: "day = :day AND name = :name -- one day"`, "day: date, name: string, n: int"
	for range 2 {
		b.succeed(b.write(settings, columns, `day: "2024-03-02", name: "it's", n: 4`))
	}
	b.succeed(b.write(settings, columns, `day: "2024-03-02", name: "it's", n: 4`, "n: 0"))
	b.fail(b.write(settings, columns), "allow_empty")
	b.fail(b.write(settings, columns, "n: 0"), "allow_empty")
	b.fail(b.write(settings, columns, `day: "2024-03-02", name: "it's", n: 5`, `day: "2024-03-01", name: "it's", n: 6`, "n: 7"),
		"where does not hold for 2 of the 3 rows")
	b.fail(b.write(`table: t, mode: replace, where: "dya = :day"`, columns, "n: 1"), "dya")
	b.sql("SELECT n FROM t ORDER BY n", "1", "3", "4")
}

func recreate(b *bed) {
	b.succeed(b.write("table: t, mode: recreate", "old: int", "old: 1"))
	const settings = "table: t, mode: recreate, keys: id"
	b.fail(b.run(b.source("in", idAndName, "id: 1", "id: 1"), "out: {type: DB_output, from: in, connection: db, "+settings+"}"), "in.jsonl:2")
	b.fail(b.write(settings, idAndName), "allow_empty")
	b.sql("SELECT old FROM t", "1")
	b.succeed(b.write(settings, idAndName, `id: 1, name: "a"`, "id: 1", "id: 2"))
	b.sql("SELECT * FROM t ORDER BY id", "1|a", "2|NULL")
	if b.mysql != nil {
		b.sql("SHOW TABLES", "t")
	}
	b.sql("CREATE TABLE child (id int, FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE); INSERT INTO child VALUES (1)")
	b.fail(b.write(settings, idAndName, "id: 1"), "child")
	b.sql("SELECT * FROM child", "1")
}

func beforeAndAfter(b *bed) {
	b.sql("CREATE TABLE t (id int); CREATE TABLE log (n int CHECK (n < 4), name varchar(9))")
	const settings = `table: t, before: "INSERT INTO log SELECT count(*), :name FROM t", ` +
		`after: ["INSERT INTO log SELECT count(*), ':name' FROM IDENTIFIER(:table)"]`
	b.succeed(b.write(settings, "id: int", "id: 1", "id: 2"))
	b.fail(b.write(settings, "id: int", "id: 3", "id: 4"), "after: ")
	b.sql("SELECT * FROM log ORDER BY n", "0|it's", "2|:name")
	b.sql("SELECT count(*) FROM t", "2")
}

func keysWithSpaces(b *bed) {
	b.succeed(b.write("table: t, mode: upsert, keys: name, create_table: true", idAndName,
		`id: 1, name: "a"`, `id: 2, name: "a "`, `id: 3, name: "A"`))
	b.sql("SELECT id FROM t ORDER BY id", "1", "2", "3")
}

func scd2Locks(b *bed) {
	b.sql("CREATE TABLE t (id int, name text, valid_from date, valid_to date); CREATE TABLE held (mode text)")
	b.succeed(b.write(`table: t, mode: scd2, keys: id, `+
		`after: "INSERT INTO held SELECT mode FROM pg_locks WHERE relation = to_regclass('t')"`, idAndName, "id: 1"))
	b.sql("SELECT count(*) FROM held WHERE mode = 'ExclusiveLock'", "1")
}

func scd2FarEnd(b *bed) {
	b.sql("CREATE TABLE t (id int, name varchar(9), valid_from date, valid_to date NOT NULL DEFAULT '9999-12-31');" +
		"INSERT INTO t VALUES (1, 'a', '2020-01-01', '2999-12-31'), (2, 'b', '2020-01-01', '9999-12-31')")
	for range 2 {
		b.succeed(b.write("table: t, mode: scd2, keys: id", idAndName, `id: 1, name: "a"`, `id: 2, name: "c"`))
	}
	b.sql("SELECT name FROM t ORDER BY name", "a", "b", "c")
	b.sql("SELECT name FROM t WHERE valid_to > '2900-01-01' ORDER BY name", "a", "c")
}

func mysqlReports(b *bed) {
	b.fail(b.runSubjobs("a: {connection: db, sql: ANALYZE TABLE t}"), "doesn't exist")
	b.sql("CREATE TABLE t (id int)")
	b.succeed(b.runSubjobs("a: {connection: db, sql: ANALYZE TABLE t}"))
}

func scd2(b *bed) {
	const settings = "table: t, mode: scd2, keys: id, create_table: true, scd2: {track: city, current: is_current, deletions: close}"
	const columns = "id: int, city: string, phone: string"
	b.succeed(b.write(settings, columns, `id: 1, city: "Rome"`, `id: 2, city: "Oslo"`, `id: 3`, `id: 4, city: "x"`, `id: 4, city: "Bern"`))
	for range 2 {
		b.succeed(b.write(settings, columns, `id: 1, city: "ROME"`, `id: 2, city: "Oslo", phone: "5"`, `id: 3`, `id: 5`))
	}
	const versions = `SELECT id, city, phone, CASE WHEN is_current AND valid_to IS NULL THEN 'now'
		WHEN NOT is_current AND valid_to = (SELECT max(valid_from) FROM t) THEN 'ended' END FROM t ORDER BY id, valid_from`
	want := []string{"1|Rome|NULL|ended", "1|ROME|NULL|now", "2|Oslo|5|now", "3|NULL|NULL|now", "4|Bern|NULL|ended", "5|NULL|NULL|now"}
	b.sql(versions, want...)
	b.fail(b.write(settings, columns, "id: 1", `city: "no key"`), "would then count as deleted")
	b.fail(b.write(settings, columns), "allow_empty")
	b.sql(versions, want...)
	b.succeed(b.write("table: t, mode: scd2, keys: id, scd2: {current: is_current}", columns, `id: 4, city: "Bern"`))
	b.sql("SELECT id FROM t WHERE is_current ORDER BY id", "1", "2", "3", "4", "5")
}

func scd2ByDay(b *bed) {
	b.sql("CREATE TABLE t (version SERIAL, id int, name varchar(9), since date, until date);" +
		"INSERT INTO t (id, name, since) VALUES (1, 'a', '2020-01-01')")
	for _, name := range []string{"b", "c"} {
		b.succeed(b.write("table: t, mode: scd2, keys: id, scd2: {valid_from: since, valid_to: until}", idAndName, `id: 1, name: "`+name+`"`))
	}
	b.sql("SELECT name FROM t WHERE until IS NULL", "c")
	b.sql("SELECT count(*) FROM t WHERE since = until OR until < since", "0")
	b.sql("SELECT name FROM t WHERE version = 1 AND until = (SELECT min(since) FROM t WHERE version > 1)", "a")
	b.fail(b.write("table: t, mode: scd2, keys: id", idAndName, "id: 1"), "valid_from")
}

func senselessSettings(b *bed) {
	for settings, want := range map[string]string{
		"mode: update":                                "update needs keys",
		"mode: update, keys: [id, name]":              "nothing to set",
		"where: id = 1":                               "no effect without mode: replace",
		"mode: replace, where: id = :dya":             `did you mean "day"`,
		"mode: replace, where: true; DROP TABLE t":    "one statement",
		"scd2: {track: name}":                         "no effect without mode: scd2",
		"mode: scd2, keys: id, scd2: {current: name}": "the input must not have it",
		"before: COMMIT":                              "leave out COMMIT",
	} {
		b.fail(b.write("table: t, "+settings, idAndName), want)
	}
}

func statements(b *bed) {
	b.sql("CREATE TABLE other (id int)")
	run := func(texts ...string) (int64, error) {
		if err := b.runSubjobs("a: {connection: db, sql: " + string(must.Get(json.Marshal(texts))) + "}"); err != nil {
			return 0, err
		}
		return b.report.Subjobs[0].RowsWritten, nil
	}
	must.Get(run("CREATE TABLE IDENTIFIER(:odd) (name varchar(9) NOT NULL)"))
	changed := must.Get(run("INSERT INTO IDENTIFIER(:odd) VALUES (:name), (';'); SELECT 1", "UPDATE IDENTIFIER(:odd) SET name = 'x' WHERE name = ';'"))
	_, err := run("DELETE FROM IDENTIFIER(:odd)", "INSERT INTO IDENTIFIER(:odd) VALUES (NULL)")
	b.fail(err, "statement 2")
	left := must.Get(run("DELETE FROM IDENTIFIER(:odd) WHERE name IN (:name, 'x')"))
	b.equal([]string{fmt.Sprint(changed, left)}, "3 2")
	alone := map[string]string{"mysql": "TRUNCATE other", "postgres": "VACUUM", "sqlite": "VACUUM"}[b.kind]
	must.Get(run(alone))
	if b.kind == "postgres" {
		must.Get(run("CREATE INDEX CONCURRENTLY ON other (id)"))
	}
	_, err = run(alone, "DELETE FROM other")
	b.fail(err, "cannot be part of a transaction")
}

func refusedRows(b *bed) {
	b.people()
	rows := []string{"id: 4, age: 1", "id: 1, age: 1", "id: 5", `id: 6, name: "bad", age: 1`, "id: 4, age: 2", "id: 7, age: 1"}
	b.fail(b.run(b.source("in", idAndName+", age: int", rows...), "out: {type: DB_output, from: in, connection: db, table: t}"), "in.jsonl:")
	b.sql("SELECT count(*) FROM t", "3")
	b.succeed(b.write("table: t", idAndName+", age: int", rows...))
	b.sql("SELECT id, age FROM t WHERE id > 3 ORDER BY id", "4|1", "7|1")
	b.rejected("2", "3", "4", "5")
	b.fail(b.write("table: none", idAndName), "create_table")
	b.fail(b.write("table: t", "namex: string"), `did you mean "name"`)
}

func relatedTables(b *bed) {
	b.sql("CREATE TABLE t (id int PRIMARY KEY, boss int, FOREIGN KEY (boss) REFERENCES t (id))")
	b.succeed(b.write("table: t", "id: int, boss: int", "id: 1, boss: 2", "id: 2, boss: 5", "id: 3, boss: 9", "id: 4, boss: 3", "id: 5"))
	b.sql("SELECT id FROM t ORDER BY id", "1", "2", "5")
	b.rejected("3", "4")

	b.sql("CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE child (id int, FOREIGN KEY (id) REFERENCES parent (id) ON DELETE CASCADE)")
	both := func(parent, child string) error {
		return b.run(b.source("a", "id: int", parent), "parents: {type: DB_output, from: a, connection: db, table: parent, mode: replace}",
			b.source("b", "id: int", child), "children: {type: DB_output, from: b, connection: db, table: child, mode: replace}")
	}
	b.succeed(both("id: 1", "id: 1"))
	b.succeed(both("id: 2", "id: 2"))
	b.fail(both("id: 3", "id: 4"), "b.jsonl:1")
	b.fail(b.write("table: parent, mode: replace", "id: int", "id: 5"), "ON DELETE")
	b.sql("SELECT * FROM parent, child", "2|2")
}

func copyWithin(b *bed) {
	b.people()
	b.connection += ", pool: {max_total: 1}"
	b.succeed(b.run(`in: {type: DB_input, connection: db, query: "SELECT id, name FROM IDENTIFIER(:table) WHERE id + 0 >= :least"}`,
		"out: {type: DB_output, from: in, connection: db, table: t, mode: recreate}"))
	b.equal(b.read("query: SELECT * FROM t ORDER BY id DESC"), `{"id":3,"name":null}`, `{"id":2,"name":"bob"}`)
	b.equal(b.read(`query: "SELECT count(*) AS n, max(name) AS last FROM t LIMIT :least"`), `{"n":2,"last":"bob"}`)
	b.equal(b.read(`query: "WITH w AS (SELECT id FROM t) SELECT id FROM w UNION ALL SELECT 9 ORDER BY 1 DESC LIMIT 2;"`), `{"id":9}`, `{"id":3}`)
	b.fail(b.tryRead("query: DELETE FROM t RETURNING id, schema: {id: int}"), "must be a SELECT")
	b.sql("SELECT count(*) FROM t", "2")
}

func jdbcURL(b *bed) {
	b.people()
	b.connection = "url: " + map[string]string{
		"sqlite":   strconv.Quote("jdbc:sqlite:" + b.urlAt("") + "?journal_mode=WAL"),
		"mysql":    `"jdbc:mysql://` + b.address + `/app?useSSL=false&rewriteBatchedStatements=true&user=app&password=mysql-canary"`,
		"postgres": `"jdbc:postgresql://` + b.address + `/postgres?currentSchema=public&tcpKeepAlive=true&user=postgres&password=postgres-canary"`,
	}[b.kind]
	b.equal(b.read("query: SELECT max(id) AS id FROM t"), `{"id":3}`)
}

func incremental(b *bed) {
	stamp := map[string]string{"mysql": "datetime(6)", "postgres": "timestamp", "sqlite": "datetime"}[b.kind]
	b.sql("CREATE TABLE t (id int, at " + stamp + "); INSERT INTO t VALUES (1, '2024-01-01 10:00:00'), (2, NULL), (3, '2999-01-01 00:00:00')")
	const settings = "query: SELECT * FROM t, incremental: at, schema: {id: int}"
	b.equal(b.read(settings), `{"id":1}`, `{"id":3}`)
	b.rejected("3")
	b.sql("DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (5, '2024-01-01 10:00:00.5'), (4, '2024-01-01 10:00:00')")
	b.equal(b.read(settings), `{"id":4}`, `{"id":5}`)
	b.equal(b.read(settings))
}

// lostCommit cuts the connection at each step of the commit.
func lostCommit(b *bed) {
	if b.address == "" {
		b.Skip("there is no connection to lose")
	}
	b.sql("CREATE TABLE t (id int)")
	for _, word := range map[string][]string{"mysql": {"XA END", "XA PREPARE", "XA COMMIT", "RENAME"}, "postgres": {"; COMMIT"}}[b.kind] {
		for _, reaches := range []bool{false, true} {
			address, cuts := cutAt(b.T, b.address, word, reaches)
			b.connection = fmt.Sprintf("url: %q", b.urlAt(address))
			b.sql("DELETE FROM t")
			mode := map[bool]string{false: "insert", true: "recreate"}[word == "RENAME"]
			b.succeed(b.write("table: t, mode: "+mode, "id: int", "id: 1", "id: 2"))
			b.sql("SELECT count(*) FROM t", "2")
			b.equal([]string{fmt.Sprint(cuts.Load() > 0)}, "true")
			if word == "RENAME" {
				continue
			}
			address, _ = cutAt(b.T, b.address, word, reaches)
			b.connection = fmt.Sprintf("url: %q", b.urlAt(address))
			b.succeed(b.runSubjobs("a: {connection: db, sql: INSERT INTO t VALUES (3)}"))
			b.sql("SELECT count(*) FROM t", "3")
		}
	}
}

// cutAt returns a proxy that cuts the first connection whose client says a word, before that reaches the server or
// once the server has answered. It counts how often the word came.
func cutAt(t *testing.T, server, word string, reaches bool) (address string, count *atomic.Int64) {
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = listener.Close() })
	count = new(atomic.Int64)
	says := func(data []byte) bool { // looking for a leftover transaction takes a commit too
		return bytes.Contains(data, []byte(word)) && !bytes.HasSuffix(data, []byte("ONE PHASE"))
	}
	relay := func(client net.Conn) {
		defer client.Close()
		upstream, err := net.Dial("tcp", server)
		if err != nil {
			return
		}
		defer upstream.Close()
		var doomed atomic.Bool
		pump := func(from, to net.Conn, passes func(data []byte) bool) {
			for buffer := make([]byte, 1<<16); ; {
				n, err := from.Read(buffer)
				if err != nil || !passes(buffer[:n]) {
					_ = client.Close()
					return
				}
				_, _ = to.Write(buffer[:n]) // the other pump notices
			}
		}
		go pump(upstream, client, func([]byte) bool { return !doomed.Load() })
		pump(client, upstream, func(data []byte) bool {
			doomed.Store(says(data) && count.Add(1) == 1)
			return reaches || !doomed.Load()
		})
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go relay(client)
		}
	}()
	return listener.Addr().String(), count
}

// The outputs of this test end the run just before or just after their commit, as a kill would.
type (
	dyingMySQL struct {
		mysql.Output
		death
	}
	dyingPostgres struct {
		postgres.Output
		death
	}
	dyingSQLite struct {
		sqlite.Output
		death
	}
	death struct{ when string }
)

func (d *dyingMySQL) Publish(ctx context.Context) error    { return d.around(ctx, &d.Output) }
func (d *dyingPostgres) Publish(ctx context.Context) error { return d.around(ctx, &d.Output) }
func (d *dyingSQLite) Publish(ctx context.Context) error   { return d.around(ctx, &d.Output) }

func (d death) around(ctx context.Context, output components.Publisher) error {
	if d.when != "before" {
		if err := output.Publish(ctx); err != nil || d.when == "never" {
			return err
		}
	}
	return errors.New("died")
}

func endsAtCommit(b *bed) {
	b.sql("CREATE TABLE source (id int); CREATE TABLE t (id int)")
	run := func(output, when string) error {
		b.extra = []components.Type{{Name: "dying", New: func() components.Component {
			return map[string]components.Component{
				"mysql": &dyingMySQL{death: death{when}}, "postgres": &dyingPostgres{death: death{when}}, "sqlite": &dyingSQLite{death: death{when}},
			}[b.kind]
		}}}
		return b.run("in: {type: DB_input, connection: db, query: SELECT id FROM source, incremental: id}",
			output+": {type: dying, from: in, connection: db, table: t}", "copy: {type: file_output, from: in, path: copy.csv}")
	}
	for id, when := range []string{"after", "before", "after", "after", "before", "before"} {
		b.sql(fmt.Sprintf("INSERT INTO source VALUES (%d)", id))
		b.fail(run("out", when), "died")
	}
	b.fail(run("renamed", "never"), "--reset out")
	b.succeed(run("out", "never"))
	b.sql("SELECT id FROM t ORDER BY id", "0", "1", "2", "3", "4", "5")
	b.equal(b.lines("copy.csv"), "id", "0", "1", "2", "3", "4", "5")
}
