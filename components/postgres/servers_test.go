package postgres

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jobrun/jobrun/components/internal/sqldb"
	rt "github.com/jobrun/jobrun/internal/codec/roundtrip"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
)

func settingsAsInLibpq(b *bed) {
	write := func(name, content string) string {
		path := filepath.Join(b.dir, name)
		must.Succeed(b, os.WriteFile(path, []byte(content), 0o600))
		return path
	}
	host, port, _ := strings.Cut(b.server.Address, ":")
	address := fmt.Sprintf("host=%s\nport=%s\n", host, port)
	b.Setenv("PGSERVICEFILE", write("services",
		"[shop]\n"+address+"sslmode=require\n[prefers]\n"+address+"sslmode=prefer\n[silent]\n"+address))
	b.Setenv("PGPASSFILE", write("passwords", fmt.Sprintf("%s:*:postgres:%s\n", b.server.Address, testserver.PostgresPassword)))
	for url, encrypted := range map[string]bool{
		b.server.URL + "?ssl=true":             true,
		"postgres:///postgres?service=shop":    true,
		"postgres:///postgres?service=prefers": true,
		"service='prefers' dbname=postgres":    true,
		"service=silent dbname=postgres":       false,
		"service=shop dbname=postgres":         true,
		b.server.URL + "?sslmode=prefer":       true,
		fmt.Sprintf("postgres://127.0.0.1:%d,%s/postgres", testserver.FreePort(b), b.server.Address): false,
	} {
		b.connection = fmt.Sprintf("url: %q, username: postgres", url)
		rt.Equal(b, b.read("query: SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"), []string{fmt.Sprintf(`{"ssl":%t}`, encrypted)})
	}
}

func TestWithAStandby(t *testing.T) {
	defer func(usual time.Duration) { sqldb.ShortWait = usual }(sqldb.ShortWait)
	sqldb.ShortWait = time.Millisecond
	primary := testserver.StartPostgres(t, nil)
	b := &bed{T: t, server: primary, dir: t.TempDir()}
	b.sql("CREATE TABLE t (name text, changed serial); CREATE TABLE u (id int)")
	standby := &bed{T: t, server: primary.StartStandby(t)}
	use := func(urls ...string) { b.connection = "url: ['" + strings.Join(urls, "', '") + "']" }

	const preference = "?target_session_attrs=prefer-standby"
	nobody := primary.URLAt(fmt.Sprintf("127.0.0.1:%d", testserver.FreePort(t)))
	for want, urls := range map[string][][]string{
		"true": {
			{primary.URLAt(primary.Address+","+standby.server.Address) + preference},
			{primary.URL + preference, standby.server.URL + preference},
		},
		"false": {{primary.URL + preference, nobody + preference}},
	} {
		for _, urls := range urls {
			use(urls...)
			rt.Equal(b, b.read("query: SELECT pg_is_in_recovery() AS standby"), []string{`{"standby":` + want + `}`})
		}
	}

	// A position goes from the primary to the standby, where a late commit is found too.
	use(primary.URL)
	b.sql("INSERT INTO t VALUES ('a')")
	b.next("a")
	use(standby.server.URL)
	late := b.session()
	late("BEGIN; INSERT INTO t VALUES ('b')")
	b.sql("INSERT INTO t VALUES ('c')")
	standby.await("SELECT count(*) FROM t", "2")
	b.next("c")
	late("COMMIT")
	standby.await("SELECT count(*) FROM t", "3")
	b.next("b")

	// This one has a higher transaction id than any that has ended.
	early := b.session()
	early("BEGIN; SELECT txid_current()")
	late("BEGIN; INSERT INTO t VALUES ('e')")
	early("INSERT INTO t VALUES ('f'); COMMIT")
	standby.await("SELECT count(*) FROM t", "4")
	b.next("f")
	late("COMMIT")
	standby.await("SELECT count(*) FROM t", "5")
	b.next("e")

	aStandbyFindsATransactionThatHadNotWritten(&bed{T: t, server: primary, dir: t.TempDir(), connection: b.connection}, standby)

	aCommitNeedsItsStandby(&bed{T: t, server: primary, dir: t.TempDir()})

	primary.Stop()
	standby.sql("SELECT pg_promote()", "t")
	standby.sql("INSERT INTO t VALUES ('d')")
	use(primary.URL, standby.server.URL)
	b.next("d")

	other := testserver.StartPostgres(t, nil)
	other.Query(t, "CREATE TABLE t (name text, changed serial)")
	use(other.URL)
	b.nextFails("another database system")
}

func aStandbyFindsATransactionThatHadNotWritten(b, standby *bed) {
	defer func(ties int) { sqldb.MaxTies = ties }(sqldb.MaxTies)
	sqldb.MaxTies = 3
	next := func(rows string, want ...string) {
		standby.await("SELECT count(*) FROM stamped", rows)
		rt.Equal(b, b.read("query: SELECT * FROM stamped, incremental: at, schema: {id: int}"), want)
	}
	b.sql("CREATE TABLE stamped (id int, at timestamptz DEFAULT now()); INSERT INTO stamped VALUES (1, '2020-01-01')")
	standby.await("SELECT count(*) FROM pg_tables WHERE tablename = 'stamped'", "1")
	late := b.session()
	late("BEGIN")
	b.sql("INSERT INTO stamped VALUES (3)")
	next("2", `{"id":1}`, `{"id":3}`)
	late("INSERT INTO stamped VALUES (2); COMMIT")
	next("3", `{"id":2}`)
	b.sql("INSERT INTO stamped SELECT n, clock_timestamp() + n * interval '1 us' FROM generate_series(4, 7) n")
	next("7", `{"id":4}`, `{"id":5}`, `{"id":6}`, `{"id":7}`)
	next("7")
}

func aCommitNeedsItsStandby(b *bed) {
	require := func(name string) {
		b.sql("ALTER SYSTEM SET synchronous_standby_names = '" + name + "'")
		b.sql("SELECT pg_reload_conf()", "t")
		b.await("SHOW synchronous_standby_names", name)
	}
	const waiting = "SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
	require("absent")
	b.give("id: int", `[{"id":1}]`)
	// Each wait for the standby is cancelled. A slow machine would reach a time limit at some earlier step.
	for _, b.stream = range []bool{false, true} {
		b.connection = fmt.Sprintf("url: %q, response_timeout: 5m", b.server.URL)
		b.settings = "retry_for: 1ms"
		ended := make(chan error)
		go func() { ended <- b.write("table: u") }()
		b.fail(cancelWaitsUntil(b, ended), "its synchronous standby has not confirmed")
	}
	b.sql("SELECT count(*) FROM u", "2")

	// Someone cancels the wait, and the run succeeds only when a standby has the rows.
	b.await(waiting, "f")
	b.connection, b.settings, b.stream = fmt.Sprintf("url: %q", b.server.URL), "", false
	ended := make(chan error)
	go func() { ended <- b.write("table: u") }()
	b.await("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'", "t")
	b.await(waiting+" AND query LIKE '%emit_message%'", "t")
	require("standby")
	b.succeed(<-ended)
	b.sql("SELECT count(*) FROM u", "3")
}

func cancelWaitsUntil(b *bed, ended <-chan error) error {
	for {
		select {
		case err := <-ended:
			return err
		case <-time.After(pollInterval):
			b.server.Query(b, "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
		}
	}
}
