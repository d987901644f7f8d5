package postgres

import (
	"fmt"
	"strings"

	rt "github.com/jobrun/jobrun/internal/codec/roundtrip"
)

// copyTable copies a query's rows to a table, and keeps the rejects of both as "bad".
func (b *bed) copyTable(input, output string) {
	b.Helper()
	b.succeed(b.run("in: {type: postgres_input, connection: db, "+input+"}",
		"out: {type: postgres_output, from: in, connection: db, "+output+"}", "bad: {type: keep, from: [in.reject, out.reject]}"))
}

// timesWithoutAZone uses a time that the job's clocks skip, and one that they show twice.
func timesWithoutAZone(b *bed) {
	const skipped, twice = "2024-03-31 02:30:00", "2024-10-27 02:30:00"
	b.sql("CREATE TABLE t AS SELECT at, ARRAY[at] AS list FROM unnest('{" + skipped + "," + twice + "}'::timestamp[]) at")
	for i, columns := range []string{"at", "at, list"} {
		b.copyTable(fmt.Sprintf("query: 'SELECT %s FROM t', incremental: at", columns), fmt.Sprintf("table: u%d, create_table: true", i))
		b.sql(fmt.Sprintf("SELECT at, pg_typeof(at) FROM u%d", i), skipped+"|timestamp without time zone", twice+"|timestamp without time zone")
		b.dir = b.TempDir()
	}
	b.sql("SELECT list[1], pg_typeof(list) FROM u1 LIMIT 1", skipped+"|timestamp without time zone[]")

	b.sql("CREATE TABLE v (text timestamp, zoned timestamptz)")
	b.give("text: string, zoned: timestamp_ntz", `[{"text":"`+skipped+`","zoned":"2024-07-01T12:00:00"}, {"text":"2024-07-01T10:00:00Z"}]`)
	b.succeed(b.write("table: v"))
	b.sql("TABLE v", skipped+"|2024-07-01 10:00:00+00", "2024-07-01 12:00:00|NULL")
}

func nanoseconds(b *bed) {
	b.give(`at: "timestamp(9)"`, `[{"at":"2024-07-01T10:00:00.000001Z"}, {"at":"2024-07-01T10:00:00.000000001Z"}]`)
	b.succeed(b.write("table: t, create_table: true"))
	b.rejected("microseconds that PostgreSQL holds")
	b.sql("SELECT at, pg_typeof(at) FROM t", "2024-07-01 10:00:00.000001+00|timestamp with time zone")
	const input = `query: TABLE t, incremental: at, schema: {at: "timestamp(9)"}`
	rt.Equal(b, b.read(input), []string{`{"at":"2024-07-01T10:00:00.000001Z"}`})
	rt.Equal(b, b.read(input), nil)
}

// outputStyles relies on the test server's unusual defaults.
func outputStyles(b *bed) {
	b.sql(`CREATE TABLE t AS SELECT interval '-1 days -02:00' AS span, 1234.5::money AS price, ARRAY['a'::bytea] AS raw;
		CREATE TABLE u (LIKE t)`)
	rt.Equal(b, b.read("query: TABLE t"), []string{`{"span":"-1 days -02:00:00","price":1234.50,"raw":"{\"\\\\x61\"}"}`})
	b.copyTable("query: TABLE t", "table: u")
	b.give("span: string", `[{"span":"-1 days 02:00"}]`)
	b.succeed(b.write("table: u"))
	b.sql("SELECT span, price FROM u", "-1 days -02:00:00|$1,234.50", "-1 days +02:00:00|NULL")
}

func nothingIsRounded(b *bed) {
	for _, c := range []struct{ column, input, good, stored, bad string }{
		{"numeric(5,-2)", "long", "1234500", "1234500", "1234550"},
		{"numeric(5,-2)[]", "list<long>", "[100]", "{100}", "[100, 150]"},
		{"numeric(3,5)", "double", "0.00123", "0.00123", "0.001234"},
		{"numeric(41,40)", "string", `"1e-40"`, "0." + strings.Repeat("0", 39) + "1", `"1e-41"`},
		{"numeric(4,2)[]", "string", `"{1.25}"`, "{1.25}", `"{1.255}"`},
		{"money", `"decimal(9,3)"`, "-1.250", "-$1.25", "1.255"},
		{"money", "string", `"$1,200.5"`, "$1,200.50", `"$1.255"`},
		{"time(0)", "string", `"10:00:01"`, "10:00:01", `"10:00:01.5"`},
		{"time", "string", `"10:00:01.000001000"`, "10:00:01.000001", `"10:00:01.0000015"`},
		{"interval day", "string", `"2 days"`, "2 days", `"2 days 3 hours"`},
		{"timestamp(0)[]", "string", `"{2024-01-01 10:00:01}"`, `{"2024-01-01 10:00:01"}`, `"{2024-01-01 10:00:01.5}"`},
		{"varchar(2)", "string", `"é "`, "é ", `"ab "`},
		{"name", "string", `"a"`, "a", `"` + strings.Repeat("a", 64) + `"`},
	} {
		b.Log(c.column)
		b.sql("DROP TABLE IF EXISTS t; CREATE TABLE t (id serial PRIMARY KEY, v " + c.column + ")")
		b.give("id: int, v: "+c.input, `[{"id":1,"v":`+c.good+`}, {"id":2,"v":`+c.bad+`}]`)
		for _, mode := range []string{"", ", mode: upsert, keys: id"} {
			b.succeed(b.write("table: t" + mode))
			b.rejected(`column "v"`)
			b.sql("SELECT v FROM t", c.stored)
		}
	}
}

func aTypeChangedUnderARun(b *bed) {
	b.give("n: long, text: string", `[{"n":1,"text":"a"}]`)
	b.bothWays(func() {
		alter := b.session()
		b.sql("CREATE TABLE t (n bigint, text varchar(5))")
		b.beforeReading = func() { alter("ALTER TABLE t ALTER text TYPE text") }
		b.succeed(b.write("table: t"))
		b.beforeReading = func() { alter("ALTER TABLE t ALTER n TYPE float8") }
		b.fail(b.write("table: t"), "was changed while the job ran")
		b.sql("TABLE t", "1|a")
	})
}

func arraysOfTwoDimensions(b *bed) {
	const query = `query: "SELECT '{{1,2},{3,4}}'::float8[] AS m"`
	b.read(query)
	b.rejected("the array has 2 dimensions")
	rt.Equal(b, b.read(query+", schema: {m: list<list<double>>}"), []string{`{"m":[[1.0,2.0],[3.0,4.0]]}`})
	rt.Equal(b, b.read(`query: "SELECT '{{a,b}}'::text[] AS m"`), nil)
	b.rejected("the array has 2 dimensions")
}

func names(b *bed) {
	long := strings.Repeat("x", 63)
	b.sql(`CREATE TABLE ` + long + ` (id int); CREATE TABLE "éa" (id int); CREATE TABLE t (id int); CREATE TABLE "Mixed" (id int);
		CREATE TABLE sums (id int, twice int GENERATED ALWAYS AS (2 * id) STORED)`)
	b.give("id: int", `[{"id":1}]`)
	b.succeed(b.write("table: " + long))
	b.succeed(b.write("table: PUBLIC.Mixed"))
	b.succeed(b.write("table: éA"))
	for table, want := range map[string]string{
		long + "y": "63 bytes", long + "y.t": "63 bytes", `'"T"'`: "does not exist", "ÉA": "does not exist",
	} {
		b.fail(b.write("mode: replace, table: "+table), want)
	}
	b.give("id: int, twice: int", "[]")
	b.fail(b.write("table: sums"), `column "twice" is generated`)
	b.give("id: int, ID: int", "[]")
	b.fail(b.write("table: t"), "differ only in case")
	for _, input := range []string{"query: SELECT 1 AS " + long + "y", "query: SELECT 1, schema: {" + long + "y: int}"} {
		b.fail(b.run("in: {type: postgres_input, connection: db, "+input+"}", "out: {type: keep, from: in}"), "63 bytes")
	}
	b.connection += ", username: " + long + "y"
	b.fail(b.write("table: t"), "63 bytes")
}
