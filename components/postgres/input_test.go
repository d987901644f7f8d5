package postgres

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/componenttest"
	"github.com/jobrun/jobrun/components/internal/sqldb"
	"github.com/jobrun/jobrun/executor"
	rt "github.com/jobrun/jobrun/internal/codec/roundtrip"
)

func reading(b *bed) {
	rt.Equal(b, b.read(`query: "SELECT n AS \"N\", :name AS name, timestamp '2024-07-01 12:00' AS at, 'x' AS other FROM generate_series(1, 3) n WHERE n >= :least; -- done",
    schema: {n: int, name: string, at: timestamp}, metadata: {number: row}`), []string{
		`{"n":2,"name":"it's","at":"2024-07-01T10:00:00Z","number":1}`, `{"n":3,"name":"it's","at":"2024-07-01T10:00:00Z","number":2}`,
	})
	rt.Equal(b, b.read(`query: "VALUES (1.50), (1.555), (NULL)", schema: {column1: "decimal(4,2) not null"}`), []string{`{"column1":1.50}`})
	b.rejected(`"origin":"row 2 of in","data":"{"column1":"1.555"}"`, "declared not null")

	rt.Equal(b, b.read(`query: "SELECT n FROM generate_series(1, 4) n WHERE n IN (:some)"`), []string{`{"n":1}`, `{"n":3}`})

	try := func(settings string) error {
		return b.run("in: {type: postgres_input, connection: db, "+settings+"}", "out: {type: keep, from: in}")
	}
	b.fail(try("query: SELECT 1 AS id, schema: {ident: int}"), "the query lacks")
	b.read(`query: "SELECT date 'infinity' AS until"`)
	b.rejected(`column "until": "infinity" is not a date of the years 1 to 9999; replace it in the query`)
	b.fail(try("query: SHOW port"), "must be a SELECT")
	b.fail(try("query: SELECT * FROM absent, schema: {id: int}"), `relation "absent" does not exist`)
	b.fail(try(`query: "SELECT 1 / (9000 - n) AS id FROM generate_series(1, 9000) n", schema: {id: int}`), "division by zero")
	b.fail(try("query: SELECT 1 AS id FROM pg_sleep(600), schema: {id: int}, query_timeout: 1ms"), "query_timeout")
}

func theQuerysOwnTypes(b *bed) {
	b.sql(`CREATE DOMAIN cents AS numeric(6,2); CREATE TABLE t (a smallint, "B c" bigint, d cents, e real, f date, g timestamptz, h bytea, i jsonb, j interval,
		k numeric(3,1)[], l text[], m bytea[]); INSERT INTO t VALUES (1, 9007199254740993, 1.5, 0.1, '2024-02-29', '2024-01-01 00:00Z', 'a', '{"x":1}', '1 day',
		'{1.5,NULL}', '{a}', '{a}')`)
	rt.Equal(b, b.read("query: 'SELECT *, d * 2 AS n FROM t WHERE a < :least'"), []string{`{"a":1,"B c":9007199254740993,"d":1.50,"e":0.1,"f":"2024-02-29",` +
		`"g":"2024-01-01T00:00:00Z","h":"YQ==","i":"{\"x\": 1}","j":"1 day","k":[1.5,null],"l":["a"],"m":"{\"\\\\x61\"}","n":3.00000000000000000000}`})
	try := func(query string) error {
		return b.run("in: {type: postgres_input, connection: db, query: '"+query+"'}", "out: {type: keep, from: in}")
	}
	b.fail(try("SELECT 1, 2"), "name them with AS")
	b.fail(try("SELECT z FROM t"), `column "z" does not exist`)
	b.offline = true
	if faults, _ := errors.AsType[executor.Faults](try("SELECT 1")); len(faults) != 1 || !faults[0].Unchecked {
		b.Errorf("without a server, got %v", faults)
	}
}

func incremental(b *bed) {
	defer func(usual int) { sqldb.MaxTies = usual }(sqldb.MaxTies)
	sqldb.MaxTies = 3
	b.sql("CREATE TABLE t (name text, changed int)")
	next := func(insert, want string) {
		b.Helper()
		if insert != "" {
			b.sql("INSERT INTO t VALUES " + insert)
		}
		got := strings.NewReplacer(`{"name":"`, "", `"}`, "").Replace(strings.Join(b.read("query: SELECT * FROM t, incremental: changed, schema: {name: string}"), ""))
		rt.Equal(b, []string{got}, []string{want})
	}
	next("", "")
	next("('b', 10), ('a', 9)", "ab")
	next("", "")
	next("('c', 10)", "c")
	next("('c', 10)", "c") // an equal row is another row
	next("('d', 11), ('d', 11), ('d', 11), ('d', 11)", "dddd")
	next("", "")
	next("('d', 11)", "ddddd") // too many ties to tell which is new
	next("('e', 12)", "e")
	next("('f', NULL), ('g', 13)", "g")
	b.rejected("the incremental column is null")

	b.sql("DELETE FROM t WHERE changed IS NULL; INSERT INTO t VALUES ('h', 14); CREATE TABLE strict (name text CHECK (false))")
	const input = "in: {type: postgres_input, connection: db, query: SELECT * FROM t, incremental: changed, schema: {name: string}}"
	b.fail(b.run(input, "out: {type: postgres_output, from: in, connection: db, table: strict}"), "check constraint")
	next("", "h")
	b.fail(b.run(strings.Replace(input, "FROM t", "FROM t WHERE true", 1), "out: {type: keep, from: in}"), "its settings have changed")
}

func incrementalAfterACut(b *bed) {
	proxy := componenttest.NewProxy(b, b.server.Address)
	b.connection = fmt.Sprintf("url: %q", b.server.URLAt(proxy.Addr()))
	const input = `query: "SELECT n, n / 1000 AS step FROM generate_series(1, 12000) n", schema: {n: int}`
	cut := proxy.CutAfter(componenttest.ToClient, 150_000)
	rows := b.read(input + ", incremental: step")
	<-cut
	distinct := map[string]bool{}
	for _, row := range rows {
		distinct[row] = true
	}
	if len(rows) != 12000 || len(distinct) != 12000 {
		b.Errorf("read %d rows, %d of them distinct", len(rows), len(distinct))
	}

	b.dir = b.TempDir()
	proxy.CutAfter(componenttest.ToClient, 150_000)
	b.fail(b.run("in: {type: postgres_input, connection: db, "+input+"}", "out: {type: keep, from: in}"), "the query broke off after")
}

func aQueryPastItsTimeIsCancelled(b *bed) {
	for _, limit := range []string{"1ms", "2ms", "4ms", "100ms"} {
		b.fail(b.run("in: {type: postgres_input, connection: db, query: SELECT 1 AS id FROM pg_sleep(600), schema: {id: int}, "+
			"query_timeout: "+limit+"}", "out: {type: keep, from: in}"), "query_timeout")
		b.await("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'jobrun'", "0")
	}
}

func TestParametersAreFoundOutsideQuotesAndComments(t *testing.T) {
	params := map[string]components.Param{
		"a": {Text: "1"}, "two": {Text: "A,B"}, "none": {IsList: true}, "table": {Text: `sales."a;b""c"`},
		"list": {Text: "A,B", IsList: true, Items: []components.Param{{Text: "A"}, {Text: "B"}}},
	}
	const untouched = `':b' ":b" E'\':b' $$:b$$ $x$ $$ :b $x$ /* /* */ :b */ x$1 y::b z[1:2] date'\' -- :b` + "\n"
	for text, want := range map[string]string{
		":a " + untouched + ":a; ": "$1 " + untouched + "$2 [1 1] <nil>",
		"select :aa":               `did you mean "a"`,
		"x IN (:list) or y = :two": "x IN ($1, $2) or y = $3[A B A,B]",
		"x IN ( :two)":             "is one value and not a list",
		"x not in (:none)":         "is an empty list",
		"from identifier( :list )": `from "A", "B"[]`,
		"from IDENTIFIER(:table)":  `from "sales"."a;b""c"[]`,
		"select $1":                "write :name",
		"select 1; drop table t":   "one statement",
	} {
		q, err := syntax.Bind(text, params)
		if got := fmt.Sprintf("%s%v %v", q.Text, q.Params, err); !strings.Contains(got, want) {
			t.Errorf("%s\n gave %s\n want %s", text, got, want)
		}
	}
}
