package postgres

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jobrun/jobrun/components/componenttest"
	rt "github.com/jobrun/jobrun/internal/codec/roundtrip"
	"github.com/jobrun/jobrun/internal/must"
)

func everyValueComesBack(b *bed) {
	const decimals = `, d1: "decimal(38,0)", d2: "decimal(38,37)", d3: "decimal(9,2)", d4: "decimal(5,3)"`
	// The first goes in COPY's binary format, and the second in its text format.
	for i, columns := range []string{rt.Scalars + decimals, rt.Scalars + decimals + ", tags: list<string>, times: list<timestamp>, trader: {id: long, desk: string}, grid: list<list<int>>"} {
		b.record = rt.Random(rt.Schema(b, columns), 450, 1)
		table := fmt.Sprintf(`public.odd "name%d`, i)
		b.succeed(b.write(fmt.Sprintf("create_table: true, table: 'public.\"odd \"\"name%d\"'", i)))
		b.rejected()
		got := b.read(fmt.Sprintf("query: 'SELECT * FROM %s ORDER BY xmin::text::bigint, ctid', schema: {%s}", quoteName(strings.TrimPrefix(table, "public.")), columns))
		b.rejected()
		rt.Equal(b, got, rt.Rows(b.record))
	}
}

func theTablesTypes(b *bed) {
	const columns = "small: long, price: double, local: timestamp, mood: string, doc: string, code: long"
	const good = `{"small":-32768,"price":1.25,"local":"2024-07-01T10:00:00Z","mood":"ok","doc":"{\"a\": 1}","code":9007199254740993}`
	for _, c := range []struct{ column, field string }{{}, {"extra uuid,", ", extra: string"}} {
		b.sql(`DROP SCHEMA public CASCADE; CREATE SCHEMA public; CREATE TYPE mood AS ENUM ('ok'); CREATE DOMAIN cents AS numeric(6,2) CHECK (VALUE > 0);
			CREATE TABLE t (` + c.column + ` "Small" smallint, price cents, local timestamp(0), mood mood, doc jsonb, code varchar(16), added int DEFAULT 7)`)
		b.give(columns+c.field, `[`+good+`, {"small":32768}, {"price":1.255}, {"price":-1}, {"local":"2024-07-01T10:00:00.5Z"},
			{"mood":"sad"}, {"doc":"{"}, {"code":12345678901234567}, {"mood":"\u0000"}]`)
		b.succeed(b.write("table: T"))
		b.sql(`SELECT "Small", price, local, mood, doc, code, added FROM t`, `-32768|1.25|2024-07-01 12:00:00|ok|{"a": 1}|9007199254740993|7`)
		b.rejected("smallint", `"1.255"`, "cents_check", "finer than timestamp(0)", `"sad"`, "type json", "too long", "0x00")
	}
}

func refusedRowsAreRejects(b *bed) {
	b.bothWays(func() {
		b.sql(`CREATE TABLE parent (id int PRIMARY KEY); INSERT INTO parent VALUES (1);
			CREATE TABLE t (arrival serial, id int PRIMARY KEY, parent int NOT NULL REFERENCES parent DEFERRABLE INITIALLY DEFERRED, CHECK (id <> 150))`)
		var rows []string
		for id := 1; id <= 250; id++ {
			rows = append(rows, fmt.Sprintf(`{"id":%d,"parent":1}`, id))
		}
		rows[9], rows[19], rows[249] = `{"id":10}`, `{"id":20,"parent":2}`, `{"id":3,"parent":1}`
		b.give("id: int, parent: int", "["+strings.Join(rows, ",")+"]")
		b.succeed(b.write("table: t"))
		b.rejected("not-null", "foreign key", `"origin":"line 150","data":"{"id":150,"parent":1}"`, `(id)=(3) already exists. (SQLSTATE 23505)","origin":"line 250"`)
		b.sql("SELECT count(*), array_agg(id ORDER BY arrival) = array_agg(id ORDER BY id) FROM t", "246|t")

		b.succeed(b.write("table: t"))
		if len(b.kept["bad"]) != len(rows) {
			b.Errorf("a second run rejected %d rows, want all", len(b.kept["bad"]))
		}
	})
}

func theLastRowOfAKeyWins(b *bed) {
	b.bothWays(func() {
		b.sql("CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY UNIQUE, n int CHECK (n <> 349), note text); INSERT INTO t (n, note) VALUES (-1, 'stays')")
		var rows []string
		for n := range 350 {
			rows = append(rows, fmt.Sprintf(`{"id":%d,"n":%d}`, n%3, n))
		}
		b.give("id: int, n: int", "["+strings.Join(rows, ",")+`,{"n":0}]`)
		b.succeed(b.write("table: t, mode: upsert, keys: id"))
		b.rejected("line 350", "is one of the keys")
		b.sql("SELECT * FROM t ORDER BY id", "0|348|NULL", "1|346|stays", "2|347|NULL")
	})
}

func allTablesOrNone(b *bed) {
	b.sql("CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE child (id int REFERENCES parent CHECK (id < 3))")
	outputs := []string{
		"in: {type: given}",
		"first: {type: postgres_output, from: in, connection: db, table: parent}",
		"second: {type: postgres_output, from: in, connection: db, table: child}",
		"third: {type: postgres_output, from: in, connection: db, table: fresh, create_table: true}",
	}
	const state = "SELECT (SELECT count(*) FROM parent), (SELECT count(*) FROM child), to_regclass('fresh')"
	b.connection += ", pool: {max_total: 1}"
	b.give("id: int", `[{"id":1},{"id":3}]`)
	b.fail(b.run(outputs...), "line 2")
	b.sql(state, "0|0|NULL")
	b.give("id: int", `[{"id":1},{"id":2}]`)
	b.succeed(b.run(outputs...))
	b.sql(state, "2|2|fresh")
}

func replace(b *bed) {
	b.sql("CREATE TABLE t (id int PRIMARY KEY CHECK (id > 0)); INSERT INTO t VALUES (1), (2)")
	b.give("id: int", `[{"id":2},{"id":3}]`)
	b.succeed(b.write("table: t, mode: replace"))
	b.give("id: int", `[{"id":-1}]`)
	b.fail(b.write("table: t, mode: replace"), "every row was rejected")
	b.give("id: int", `[]`)
	b.fail(b.write("table: t, mode: replace"), "allow_empty")
	b.sql("SELECT * FROM t", "2", "3")
	b.succeed(b.write("table: t, mode: replace, allow_empty: true"))
	b.sql("SELECT * FROM t")
}

func faultsShowBeforeReading(b *bed) {
	b.sql(`CREATE TABLE t (id int PRIMARY KEY, day date); CREATE TABLE child (id int REFERENCES t ON DELETE CASCADE, ident int); CREATE TABLE other (ids int)`)
	b.give("id: int", `[{"id":1}]`)
	for settings, want := range map[string]string{
		"table: absent":                        "set create_table: true",
		"table: a.b.c":                         "not a table or schema.table",
		"table: other":                         `did you mean "ids"`,
		"table: t, mode: upsert":               "upsert needs keys",
		"table: child, mode: upsert, keys: id": "needs a primary key or unique constraint",
		"table: t, mode: replace":              "would change those of child",
	} {
		b.fail(b.write(settings), want)
	}
	b.give("day: int", `[{"day":1}]`)
	b.fail(b.write("table: t"), "cast it in a map")
	b.stream = true
	b.fail(b.write("table: t, mode: replace"), "which a broker never gives")
}

// aLostConnectionWhileLoading cuts the server's answers at point after point, up to that of the commit.
func aLostConnectionWhileLoading(b *bed) {
	proxy := componenttest.NewProxy(b, b.server.Address)
	b.connection = fmt.Sprintf("url: %q", b.server.URLAt(proxy.Addr()))
	b.give("id: int", `[{"id":1},{"id":2}]`)
	b.bothWays(func() {
		b.sql("CREATE TABLE t (id int)")
		for after, wasCut := 900, true; wasCut; after += 131 {
			cut := proxy.CutAfter(componenttest.ToClient, after)
			err := b.write("table: t")
			select {
			case <-cut:
			default:
				wasCut = false
			}
			b.succeed(err)
			b.sql("WITH gone AS (DELETE FROM t RETURNING id) SELECT * FROM gone", "1", "2")
		}
	})
}

// aLostCommit loses the COMMIT or its answer, with and without a crash of the server.
func aLostCommit(b *bed) {
	b.give("id: int", `[{"id":1},{"id":-1},{"id":2}]`)
	b.sql("CREATE TABLE t (id int CHECK (id > 0)); CREATE TABLE u (id int)")
	crash := func() { b.server.Stop(); b.server.Start() }
	run := func(arrives bool, meanwhile func()) error {
		b.connection = fmt.Sprintf("url: %q", b.server.URLAt(cutAtCommit(b, arrives, meanwhile)))
		return b.run("in: {type: given}", "t: {type: postgres_output, from: in, connection: db, table: t}",
			"u: {type: postgres_output, from: in, connection: db, table: u}", "bad: {type: keep, from: t.reject}")
	}
	wasLoadedOnce := func(err error) {
		b.Helper()
		b.succeed(err)
		b.rejected("line 2")
		if b.report.Components["t"].Retries == 0 {
			b.Fatal("the commit was not cut")
		}
		b.sql("WITH t AS (DELETE FROM t RETURNING id), u AS (DELETE FROM u RETURNING id) TABLE t UNION ALL TABLE u", "1", "2", "1", "-1", "2")
	}
	wasLoadedOnce(run(false, func() {}))
	wasLoadedOnce(run(true, func() {}))
	wasLoadedOnce(run(true, crash))
	// Unless the lost transaction had reached the disk, one of these gets its id, and must not pass for it.
	err := run(false, func() {
		crash()
		for range 10 {
			b.sql("CREATE TEMPORARY TABLE other ()")
		}
	})
	if err != nil {
		b.fail(err, "either all the rows or none")
	} else {
		wasLoadedOnce(err)
	}
}

// cutAtCommit returns the address of a proxy that ends the first connection to send COMMIT.
func cutAtCommit(b *bed, arrives bool, meanwhile func()) string {
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	b.Cleanup(func() { _ = listener.Close() })
	var wasCut atomic.Bool
	serve := func(client, server net.Conn) {
		defer client.Close()
		defer server.Close()
		answers := make(chan struct{})
		go func() {
			defer close(answers)
			if _, err := io.Copy(client, server); !errors.Is(err, os.ErrDeadlineExceeded) {
				_ = client.Close()
			}
		}()
		buffer := make([]byte, 1<<16)
		for n, err := client.Read(buffer); err == nil; n, err = client.Read(buffer) {
			if !bytes.HasSuffix(buffer[:n], []byte("COMMIT\x00")) || wasCut.Swap(true) {
				_, _ = server.Write(buffer[:n])
				continue
			}
			_ = server.SetReadDeadline(time.Now())
			<-answers
			if _ = server.SetReadDeadline(time.Time{}); arrives {
				_, _ = server.Write(buffer[:n])
				_, _ = server.Read(buffer)
			}
			meanwhile()
			return
		}
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go serve(client, must.Get(net.Dial("tcp", b.server.Address)))
		}
	}()
	return listener.Addr().String()
}

func sessionsComeFromThePool(b *bed) {
	const input = "in: {type: postgres_input, connection: db, query: 'SELECT generate_series(1, 20000) AS id'}"
	const output = "out: {type: postgres_output, from: in, connection: db, table: t, create_table: true}"
	direct := b.connection
	for _, c := range []struct {
		pool            string
		opened, maxOpen int64
	}{{"{max_total: 1}", 1, 1}, {"{max_total: 1, max_idle: 0}", 5, 1}} {
		b.connection = direct + ", pool: " + c.pool
		b.succeed(b.run(input, output))
		if got := b.report.Connections["db"]; got.Opened != c.opened || got.MaxOpen != c.maxOpen {
			b.Errorf("pool %s: the report has %+v", c.pool, got)
		}
	}
	b.sql("SELECT count(*) FROM t", "40000")
	b.fail(b.run(input, output, "other"+input, "rest: {type: keep, from: otherin}"), "need 2 sessions at once")
}
