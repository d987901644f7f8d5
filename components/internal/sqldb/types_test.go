package sqldb_test

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
)

func everyValueComesBack(b *bed) {
	columns := `b: boolean, i: int, l: long, f: float, d: double, m: "decimal(6,2)", w: "decimal(38,10)", s: string, y: bytes, ` +
		`day: date, at: timestamp, local: timestamp_ntz, list: list<long>, nano: "timestamp(9)"`
	nano := map[string]string{"mysql": "2024-01-01T00:00:00.000001Z", "sqlite": "2024-01-01T00:00:00.000000001Z"}[b.kind]
	rows := []string{
		`"b":true,"i":-2147483648,"l":9223372036854775807,"f":1.2345678,"d":0.30000000000000004,"m":-1234.50,` +
			`"w":1234567890123456789012345678.0123456789,"s":"\\N\t'\"\n\r\u0000😀 ","y":"AP9cCg==","day":"1000-01-01",` +
			`"at":"2044-07-01T10:00:00.000001Z","local":"2024-03-31T02:30:00","list":[9007199254740993,null],"nano":"` + nano + `"`,
		`"b":false,"i":0,"l":0,"f":0.1,"d":5.0E-324,"m":0.00,"w":0.0000000000,"s":"","y":"","day":"9999-12-31",` +
			`"at":"1969-12-31T23:59:59.500Z","local":"9999-12-31T23:59:59.999999","list":[],"nano":null`,
		`"s":"\\N"`,
	}
	b.succeed(b.run(b.source("in", columns, rows...), "out: {type: file_output, from: in, path: want.jsonl}"))
	for _, mode := range []string{"recreate", "upsert, keys: s"} {
		b.succeed(b.write("table: "+mode[:6]+"d, create_table: true, mode: "+mode, columns, rows...))
		got := b.read("query: SELECT * FROM " + mode[:6] + "d, schema: {" + columns + "}")
		b.equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(b.lines("want.jsonl")))...)
	}
}

// coercion is a column, a value that it takes, and values that it must not.
type coercion struct {
	declaration, input, good, stored string
	bad                              []string
}

func (b *bed) checkCoercions(stored string, cases []coercion) {
	b.Helper()
	for i, c := range cases {
		table := fmt.Sprint("t", i)
		b.sql("CREATE TABLE " + table + " (v " + c.declaration + ")")
		rows, lines := []string{"v: " + c.good}, []string{}
		for n, value := range c.bad {
			rows, lines = append(rows, "v: "+value), append(lines, fmt.Sprint(n+2))
		}
		b.succeed(b.write("table: "+table, "v: "+c.input, rows...))
		b.sql("SELECT "+stored+" FROM "+table, c.stored)
		b.rejected(lines...)
	}
}

func mysqlCoercesNothing(b *bed) {
	usual := b.query(b, "SELECT @@local_infile")[0]
	defer b.sql("SET GLOBAL local_infile = " + usual)
	for _, allowed := range []string{"0", "1"} {
		b.empty(b)
		b.sql("SET GLOBAL local_infile = " + allowed)
		b.checkCoercions("v", []coercion{
			{"int", "string", `"12"`, "12", []string{`"abc"`, `"1.5"`, `"12x"`, `"3000000000"`}},
			{"tinyint unsigned", "double", "255", "255", []string{"256", "-1", "0.5"}},
			{"bigint unsigned", "string", `"18446744073709551615"`, "18446744073709551615", []string{`"18446744073709551616"`}},
			{"int AUTO_INCREMENT PRIMARY KEY", "int", "0", "0", []string{"0"}},
			{"bit(7)", "int", "65", "A", []string{"128", "-1"}},
			{"decimal(4,2)", "string", `"1.25"`, "1.25", []string{`"1.255"`, `"100"`}},
			{"decimal(50,1)", "string", `"1.5"`, "1.5", []string{`"1.55"`, `"x"`}},
			{"double(5,2)", "double", "1.25", "1.25", []string{"1.255", `"NaN"`}},
			{"float", "double", "0.1", "0.1", []string{"0.123456789", "16777217", "1e39", "1e-50"}},
			{"float", "string", `"0.5"`, "0.5", []string{`"3.14159265358"`}},
			{"char(3)", "string", `" a"`, " a", []string{`"a "`, `" "`}},
			{"varchar(3) CHARACTER SET latin1", "string", `"äöü"`, "äöü", []string{`"abcd"`, `"abc "`, `"😀"`}},
			{"binary(2)", "bytes", `"YWI="`, "ab", []string{`"YQ=="`, `"YWJj"`}},
			{"enum('a','it''s')", "string", `"it's"`, "it's", []string{`"1"`, `"A"`, `""`}},
			{"set('a','b')", "string", `"a,b"`, "a,b", []string{`"3"`, `"a,c"`}},
			{"year", "int", "1970", "1970", []string{"70", "1800"}},
			{"time", "string", `"12:30:00"`, "12:30:00", []string{`"1230"`, `"12:30:00.5"`, `"900:00:00"`}},
			{"date", "string", `"2024-02-29"`, "2024-02-29", []string{`"2023-02-29"`, `"0000-00-00"`}},
			{"datetime", "timestamp", `"2024-07-01T10:00:00Z"`, "2024-07-01 12:00:00", []string{`"2024-07-01T10:00:00.5Z"`}},
			{"datetime(6)", `"timestamp(9)"`, `"2024-01-01T10:00:00.5Z"`, "2024-01-01 11:00:00.500000", []string{`"2024-01-01T10:00:00.0000001Z"`}},
			{"timestamp NOT NULL", "timestamp_ntz", `"2024-07-01T10:00:00"`, "2024-07-01 08:00:00", []string{"null", `"1960-01-01T00:00:00"`}},
			{"json", "string", `"[1]"`, "[1]", []string{`"[1"`}},
		})
	}
	b.sql("CREATE TABLE guarded (v int); CREATE TRIGGER guard BEFORE INSERT ON guarded FOR EACH ROW IF NEW.v = 2 THEN SIGNAL SQLSTATE '45000'; END IF")
	b.succeed(b.write("table: guarded", "v: int", "v: 1", "v: 2", "v: 3", "v: 4"))
	b.sql("SELECT v FROM guarded", "1", "3", "4")
	b.sql("CREATE TABLE heap (v int) ENGINE = MyISAM")
	b.fail(b.write("table: heap", "v: int"), "InnoDB")
	if !strings.Contains(b.query(b, "SELECT version()")[0], "MariaDB") { // whose JSON is text
		b.empty(b)
		b.checkCoercions("v", []coercion{{"json", "string", `"0.30000000000000004"`, "0.30000000000000004", []string{`"[0.12345678901234567891]"`}}})
	}
}

func sqliteCoercesNothing(b *bed) {
	b.checkCoercions("quote(v)", []coercion{
		{"INTEGER", "string", `"12"`, "12", []string{`"abc"`, `"1.5"`, `"9223372036854775808"`}},
		{"INT UNIQUE ON CONFLICT IGNORE", "int", "1", "1", []string{"1"}},
		{"REAL", "double", "1.5", "1.5", []string{`"NaN"`}},
		{"REAL", "long", "3", "3.0", []string{"9007199254740993"}},
		{"DECIMAL(20,2)", "string", `"9007199254740993.00"`, "9007199254740993", []string{`"1.255"`, `"12345678901234567.89"`}},
		{"NUMERIC", "string", `"0.25"`, "0.25", []string{`"abc"`, `"0.12345678901234567"`}},
		{"UUID", "string", `"a7"`, "'a7'", []string{`"007"`, `"1e3"`}},
		{"BOOLEAN", "string", `"true"`, "1", []string{`"maybe"`}},
		{"DATE", "string", `"2024-02-29"`, "'2024-02-29'", []string{`"2023-02-29"`}},
		{"DATETIME", "timestamp", `"2024-07-01T10:00:00Z"`, "'2024-07-01 12:00:00'", nil},
		{"TIMESTAMPTZ", `"timestamp(9)"`, `"2024-07-01T10:00:00Z"`, "'2024-07-01 10:00:00.000000Z'", []string{`"2024-07-01T10:00:00.0000001Z"`}},
		{"", "long", "7", "7", nil},
		{"TEXT", "int", "7", "'7'", nil},
	})
	b.sql("CREATE TABLE loose (n INTEGER, at DATETIME); INSERT INTO loose VALUES (1, '2024-03-31 02:30:00'), ('abc', NULL), (2.5, NULL)")
	b.equal(b.read("query: SELECT * FROM loose"), `{"n":1,"at":"2024-03-31T02:30:00"}`)
	b.rejected("2", "3")
	// The text sorts above every number, and must not become the watermark.
	const settings = "query: SELECT n FROM loose, incremental: n, schema: {n: string}"
	b.equal(b.read(settings), `{"n":"1"}`, `{"n":"2.5"}`, `{"n":"abc"}`)
	b.sql("INSERT INTO loose VALUES (3, NULL)")
	b.equal(b.read(settings), `{"n":"3"}`)
}

func sqliteFiles(b *bed) {
	b.connection = "url: new/data.db"
	b.fail(b.tryRead("query: SELECT 1 AS n"), "no such file")
	b.fail(b.write("table: t", "id: int", "id: 1"), "no such file")
	b.succeed(b.write("table: t, create_table: true", "id: int", "id: 1"))
	b.equal(b.read("query: SELECT * FROM t"), `{"id":1}`)
	b.connection = "url: in.jsonl"
	b.fail(b.write("table: t, create_table: true", "id: int, name: string", `name: "`+strings.Repeat("x", 200)+`"`), "not a database")
}

func mysqlTypes(b *bed) {
	b.sql(`CREATE TABLE t (u bigint unsigned, f float, m decimal(5,2), flags bit(9), y varbinary(3), at timestamp(3) NULL, local datetime,
		t time, e enum('a'), day date);
		INSERT INTO t VALUES (18446744073709551615, 1.2345678, 1.5, 257, x'00ff', '2024-07-01 10:00:00.5', '2024-07-01 10:00:00', '-100:00', 'a', NULL);
		SET sql_mode = ''; INSERT INTO t (day) VALUES ('0000-00-00')`)
	b.equal(b.read("query: SELECT * FROM t"), `{"u":18446744073709551615,"f":1.2345678,"m":1.50,"flags":257,"y":"AP8=",`+
		`"at":"2024-07-01T10:00:00.5Z","local":"2024-07-01T10:00:00","t":"-100:00:00","e":"a","day":null}`)
	b.rejected("2")
}

func mysqlLateCommits(b *bed) {
	b.sql("CREATE TABLE t (id SERIAL)")
	db := b.mysql.Open()
	defer db.Close()
	slow := must.Get(db.BeginTx(b.Context(), nil))
	must.Get(slow.ExecContext(b.Context(), "INSERT INTO t VALUES ()"))
	b.sql("INSERT INTO t VALUES ()")
	const settings = "query: SELECT id FROM t, incremental: id"
	b.equal(b.read(settings), `{"id":2}`)
	b.succeed(slow.Commit())
	b.equal(b.read(settings), `{"id":1}`)
	b.sql("DELETE FROM t WHERE id = 2") // the counter does not go back
	b.equal(b.read(settings))
	b.sql("TRUNCATE t; INSERT INTO t VALUES ()")
	b.fail(b.tryRead(settings), "on_new_source")
}

func mysqlQueryTimeout(b *bed) {
	b.fail(b.tryRead("query: SELECT SLEEP(600) AS n, query_timeout: 300ms"), "query_timeout")
	b.await("SELECT count(*) FROM information_schema.processlist WHERE info LIKE 'SELECT SLEEP%'", "0")
}

func mysqlLogin(b *bed) {
	try := func(connection string, args ...any) error {
		b.connection = fmt.Sprintf(connection, args...)
		return b.tryRead("query: SELECT 1 AS n")
	}
	b.sql("CREATE USER secure@'127.0.0.1' IDENTIFIED BY 'p@ss/canary' REQUIRE SSL")
	const login = `username: secure, password: p@ss/canary`
	b.succeed(try("url: 'mysql://127.0.0.1:%d,%s', %s, tls: {truststore: %q}", testserver.FreePort(b), b.address, login, b.certs.CA.PEM))
	b.succeed(try("url: 'mysql://secure:p%%40ss%%2Fcanary@%s?ssl-mode=REQUIRED'", b.address))
	b.fail(try("url: 'mysql://%s', %s", b.address, login), "Access denied")
	b.fail(try("url: 'mysql://%s?ssl-mode=VERIFY_CA', %s", b.address, login), "tls.truststore")
	b.fail(try("url: 'mysql://u:canary@%s?ssl_mode=x'", b.address), `did you mean "ssl-mode"`)
	b.fail(try("url: 'postgres://u:canary@%s'", b.address), "url must name a server")
}

func floatsAreNotRounded(b *bed) {
	if b.kind == "sqlite" {
		b.Skip("it has only doubles")
	}
	b.sql("CREATE TABLE t (v float4)")
	b.succeed(b.write("table: t", "v: double", "v: 0.1", "v: 0.123456789", "v: 0.10000000149011612"))
	b.rejected("2")
}

func columnsByPosition(b *bed) {
	b.sql("CREATE TABLE t (n INT)") // SQLite needs its file
	const query = `by_position: true, query: "SELECT 1 AS b, 2 AS b, 3 + 4, 5 AS a -- more than is declared", `
	b.equal(b.read(query+"schema: {a: int, b: int, c: int}"), `{"a":1,"b":2,"c":7}`)
	b.fail(b.tryRead(query+"schema: {a: int, b: int, c: int, d: int, e: int}"), "e is number 5, and the query has 4")
}
