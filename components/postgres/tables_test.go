package postgres

import (
	"fmt"
	"strings"
	"testing"

	rt "github.com/jobrun/jobrun/internal/codec/roundtrip"
)

func output(name, from, settings string) string {
	return fmt.Sprintf("%s: {type: postgres_output, from: %s, connection: db, %s}", name, from, settings)
}

func replaceAmongRelatedTables(b *bed) {
	b.sql(`CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE part PARTITION OF parted DEFAULT;
		CREATE TABLE of_part (id int REFERENCES part ON DELETE CASCADE);
		CREATE TABLE elder (id int); CREATE TABLE heir (PRIMARY KEY (id)) INHERITS (elder); CREATE VIEW seen AS TABLE elder;
		CREATE TABLE of_heir (id int REFERENCES heir ON DELETE SET NULL)`)
	b.give("id: int", `[{"id":1},{"id":2}]`)
	for table, referrer := range map[string]string{"parted": "of_part", "elder": "of_heir", "seen": "of_heir"} {
		b.fail(b.write("mode: replace, table: "+table), "would change those of "+referrer)
	}

	const counts = "SELECT (SELECT count(*) FROM a), (SELECT count(*) FROM b), (SELECT count(*) FROM c)"
	outputs := []string{output("a", "in", "table: a, mode: replace"), output("b", "in", "table: b, mode: replace")}
	for _, action := range []string{"NO ACTION", "RESTRICT", "CASCADE"} {
		b.sql(`DROP TABLE IF EXISTS a, b, c; CREATE TABLE a (id int PRIMARY KEY);
			CREATE TABLE b (id int PRIMARY KEY REFERENCES a ON DELETE ` + action + `); CREATE TABLE c (id int REFERENCES b ON DELETE ` + action + `)`)
		for range 2 {
			b.succeed(b.run(append(outputs, "in: {type: given}", output("c", "in", "table: c, mode: replace"))...))
			b.sql(counts, "2|2|2")
		}
	}
	// An incremental input that has nothing new replaces nothing, so its table must not be emptied for the others' sake.
	b.fail(b.run(append(outputs, "in: {type: given}", output("c", "none", "table: c, mode: replace"),
		"none: {type: postgres_input, connection: db, query: SELECT 1 AS id WHERE false, incremental: id}")...), "c got no new rows")
	b.sql(counts, "2|2|2")

	b.sql("CREATE TABLE twice (id int); INSERT INTO twice VALUES (7)")
	b.succeed(b.run("in: {type: given}", output("a", "in", "table: twice"), output("b", "in", "table: twice, mode: replace"),
		output("c", "in", "table: twice, mode: replace")))
	b.sql("SELECT count(*), max(id) FROM twice", "6|2")
}

func parentsBeforeChildren(b *bed) {
	b.sql("CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE child (id int REFERENCES parent)")
	b.give("id: int", `[{"id":1},{"id":2}]`)
	for range 10 {
		b.succeed(b.run("children: {type: given}", "parents: {type: given}", "sorted: {type: sort, from: parents, by: id}",
			output("first", "sorted", "table: parent"), output("second", "children", "table: child")))
		b.sql("WITH p AS (DELETE FROM parent), c AS (DELETE FROM child RETURNING id) SELECT count(*) FROM c", "2")
	}
	b.succeed(b.run("in: {type: given}", output("first", "in", "table: parent"),
		"second: {type: postgres_output, from: in, table: child, connection: {type: postgres, "+b.connection+"}}"))
	b.sql("SELECT count(*) FROM child", "2")
}

func TestAJobMayNotLookUpATableThatItAddsTo(t *testing.T) {
	b := &bed{T: t, dir: t.TempDir(), connection: "url: 'postgres://127.0.0.1:1'", settings: "retry_for: 0s"}
	b.give("id: int", "[]")
	for _, c := range []struct {
		query, from, settings string
		refused               bool
	}{
		{"SELECT * FROM dim", "in", "mode: upsert, keys: id", true},
		{`SELECT * FROM (TABLE other) o, public."dim"`, "in", "mode: insert", true},
		{"SELECT * FROM other JOIN Dim USING (id)", "in", "mode: insert", true},
		{"SELECT id, dim FROM other, staging.dim ORDER BY id, dim", "in", "mode: insert", false},
		{"SELECT * FROM dim", "found", "mode: upsert, keys: id", false},
		{"SELECT * FROM dim", "in", "mode: replace", false},
	} {
		err := b.run("in: {type: given}", output("members", c.from, "table: dim, "+c.settings),
			"dim: {type: postgres_input, connection: db, query: '"+c.query+"', schema: {id: int, sk: int}}",
			"found: {type: lookup, from: in, with: dim, keys: id}", "facts: {type: keep, from: found}")
		if c.refused {
			b.fail(err, "found looks rows up in this table through dim")
		} else {
			b.fail(err, "connection refused")
		}
	}
}

func whoseFaultARefusalIs(b *bed) {
	b.bothWays(func() {
		b.sql(`CREATE EXTENSION ltree; CREATE EXTENSION hstore; CREATE TABLE t (id int, path ltree, pairs hstore, rel regclass);
			CREATE FUNCTION guard() RETURNS trigger LANGUAGE plpgsql AS $$ DECLARE n int; BEGIN
				IF NEW.id = 5 THEN SELECT 1 INTO STRICT n WHERE false; END IF;
				IF NEW.id = 6 THEN RAISE 'not six' USING ERRCODE = 'U0006'; END IF;
				IF NEW.id = 7 THEN PERFORM FROM absent; END IF;
				RETURN NEW; END $$;
			CREATE TRIGGER guard BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION guard()`)
		b.give("id: int, path: string, pairs: string, rel: string",
			`[{"id":1,"path":"a.b"}, {"id":2,"path":"a..b"}, {"id":3,"pairs":"a=>"}, {"id":4,"rel":"none"}, {"id":5}, {"id":6}]`)
		b.succeed(b.write("table: t"))
		b.rejected("line 2", "line 3", "42P01", "P0002", "U0006")
		b.sql("SELECT id FROM t", "1")
		b.give("id: int", `[{"id":7}]`)
		b.fail(b.write("table: t"), `relation "absent" does not exist`)

		b.sql(`CREATE TABLE ended (n int GENERATED ALWAYS AS IDENTITY (MAXVALUE 2), id int);
			CREATE SEQUENCE wide START 32767; CREATE TABLE narrow (n smallint DEFAULT nextval('wide'), id int);
			CREATE TABLE behind (n serial PRIMARY KEY, id int); INSERT INTO behind SELECT generate_series(1, 100)`)
		b.give("id: int", `[{"id":1},{"id":2},{"id":3}]`)
		b.fail(b.write("table: ended"), "reached maximum value")
		b.fail(b.write("table: narrow"), "has outgrown its column")
		b.fail(b.write("table: behind"), "is behind the ids")
	})
}

func rowsThatReferToLaterOnes(b *bed) {
	const table = "DROP TABLE IF EXISTS t; CREATE TABLE t (id int PRIMARY KEY, boss int REFERENCES t, n int CHECK (n > 0))"
	const columns = "id: int, boss: int, n: int"
	b.bothWays(func() {
		for _, mode := range []string{"", ", mode: upsert, keys: id"} {
			b.sql(table)
			// A chain, a circle, a bad row with a chain that hangs on it, and one that refers to nothing.
			b.give(columns, `[{"id":1,"boss":2}, {"id":2,"boss":3}, {"id":4,"boss":5}, {"id":6,"boss":7}, {"id":7,"boss":8},
				{"id":8,"n":0}, {"id":9,"boss":99}, {"id":5,"boss":4}, {"id":3}]`)
			b.succeed(b.write("table: t" + mode))
			b.rejected("line 4", "line 5", "line 6", "line 7")
			b.sql("SELECT array_agg(id ORDER BY id) FROM t", "{1,2,3,4,5}")
		}
		b.sql(table)
		b.give(columns, `[{"id":1,"boss":2,"n":1}, {"id":3,"n":0}, {"id":1,"n":2}, {"id":2}]`)
		b.succeed(b.write("table: t, mode: upsert, keys: id"))
		b.sql("SELECT * FROM t ORDER BY id", "1|NULL|2", "2|NULL|NULL")
	})

	// In a run that ends, the row may be in a later batch, also where the rows are too many to hold.
	b.stream = false
	var rows []string
	for id := 1; id <= 4000; id++ {
		rows = append(rows, fmt.Sprintf(`{"id":%d,"boss":%d,"n":%d}`, id, map[bool]int{true: 4000, false: id}[id%1000 == 0], id-1))
	}
	b.give(columns, "["+strings.Join(rows, ",")+"]")
	for _, b.settings = range []string{"", "memory: 1MiB"} {
		for _, mode := range []string{"", ", mode: upsert, keys: id"} {
			b.sql(table)
			b.succeed(b.write("table: t" + mode))
			b.rejected(`"line 1"`)
			b.sql("SELECT count(*) FROM t", "3999")
		}
	}
}

func viewsAndRowSecurity(b *bed) {
	b.sql("CREATE ROLE tenant LOGIN PASSWORD 'tenant'")
	b.connection += ", username: tenant, password: tenant"
	b.bothWays(func() {
		b.sql(`CREATE TABLE t (id int PRIMARY KEY, n int); CREATE VIEW small AS SELECT * FROM t WHERE id < 3 WITH CHECK OPTION;
			CREATE TABLE own (LIKE t INCLUDING ALL); ALTER TABLE own ENABLE ROW LEVEL SECURITY; CREATE POLICY small ON own USING (id < 3);
			CREATE TABLE closed (LIKE t); GRANT USAGE ON SCHEMA public TO tenant; GRANT ALL ON small, own TO tenant`)
		b.give("id: int, n: int", `[{"id":2,"n":1},{"id":3,"n":1},{"id":1,"n":1}]`)
		for _, table := range []string{"small", "own"} {
			for _, mode := range []string{"insert", "replace", "upsert, keys: id"} {
				if b.stream && mode == "replace" {
					continue
				}
				b.succeed(b.write("table: " + table + ", mode: " + mode))
				b.rejected("line 2")
				b.sql("SELECT id FROM "+table+" ORDER BY id", "1", "2")
			}
		}
		b.fail(b.write("table: closed"), "permission denied")
	})
}

func upserts(b *bed) {
	b.bothWays(func() {
		b.sql("CREATE EXTENSION citext; CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level2', deterministic = false)")
		for _, table := range []string{
			"(email citext UNIQUE, n int %s)", "(email text COLLATE blind UNIQUE, n int %s)",
			"(email text, n int %s); CREATE UNIQUE INDEX ON t (lower(email)) INCLUDE (n)",
		} {
			b.give("email: string, n: int", `[{"email":"ANN","n":2},{"email":"Ann","n":3},{"email":"bob","n":4}]`)
			b.sql("DROP TABLE IF EXISTS t; CREATE TABLE t " + fmt.Sprintf(table, "") + "; INSERT INTO t VALUES ('ann', 1)")
			b.succeed(b.write("table: t, mode: upsert, keys: email"))
			b.sql("SELECT * FROM t ORDER BY n", "Ann|3", "bob|4")

			b.sql("DROP TABLE t; CREATE TABLE t " + fmt.Sprintf(table, ", name text NOT NULL") + "; INSERT INTO t VALUES ('ann', 1, 'Ann')")
			b.succeed(b.write("table: t, mode: upsert, keys: email"))
			b.rejected(`column "name"`)
			b.sql("TABLE t", "Ann|3|Ann")
		}

		b.sql("CREATE TABLE u (id int GENERATED ALWAYS AS IDENTITY, code int UNIQUE, n int); INSERT INTO u (code) VALUES (10)")
		b.give("id: int, code: int, n: int", `[{"id":1,"code":10,"n":1},{"id":5,"code":20,"n":2}]`)
		b.succeed(b.write("table: u, mode: upsert, keys: code"))
		b.sql("SELECT * FROM u ORDER BY id", "1|10|1", "5|20|2")
	})
}

func sequencesMoveOn(b *bed) {
	b.bothWays(func() {
		for column, next := range map[string]string{
			"serial": "8", "bigint GENERATED ALWAYS AS IDENTITY": "8", "int GENERATED BY DEFAULT AS IDENTITY (START 7)": "8",
			"int GENERATED BY DEFAULT AS IDENTITY (START 50)": "50", "int GENERATED BY DEFAULT AS IDENTITY (INCREMENT 5)": "11",
			"int GENERATED BY DEFAULT AS IDENTITY (INCREMENT -1)": "-4",
		} {
			b.sql("DROP TABLE IF EXISTS t; CREATE TABLE t (id " + column + " PRIMARY KEY CHECK (id < 99))")
			b.give("id: int", `[{"id":7},{"id":100},{"id":-3}]`)
			b.succeed(b.write("table: t"))
			b.sql("INSERT INTO t DEFAULT VALUES RETURNING id", next)
		}
	})
}

func behindPgBouncer(b *bed) {
	b.connection = fmt.Sprintf("url: %q", b.server.URLAt(b.server.StartPgBouncer(b)))
	b.bothWays(func() {
		b.sql("CREATE TABLE t (id int PRIMARY KEY, n int CHECK (n <> 5))")
		var rows []string
		for n := range 350 {
			rows = append(rows, fmt.Sprintf(`{"id":%d,"n":%d}`, n%200, n))
		}
		b.give("id: int, n: int", "["+strings.Join(rows, ",")+"]")
		b.succeed(b.write("table: t, mode: upsert, keys: id"))
		b.rejected("line 6")
		b.sql("SELECT count(*), min(n) FROM t", "200|150")
		b.sql("SELECT relname FROM pg_class WHERE relpersistence = 't'")
	})
	const input = "query: SELECT id FROM t WHERE id = 0, incremental: id"
	rt.Equal(b, b.read(input), []string{`{"id":0}`})
	rt.Equal(b, b.read(input), nil)
}
