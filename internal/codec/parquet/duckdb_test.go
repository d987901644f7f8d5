package parquet_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/codec/parquet"
	rt "github.com/jobrun/jobrun/internal/codec/roundtrip"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
	"github.com/jobrun/jobrun/schema"
)

func duckdb(t *testing.T, dir, sql string) string {
	t.Helper()
	command := exec.Command(testserver.Require(t, "duckdb", "duckdb-cli from conda-forge"), "-noheader", "-list", "-c", sql)
	command.Dir = dir
	output, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return strings.TrimSpace(string(output))
}

func TestDuckDBCopiesOurFilesExactly(t *testing.T) {
	// The library refuses the 32-bit deltas that DuckDB writes between extreme ints. Dates have 32 bits too.
	dir, record := t.TempDir(), randomRecord(strings.ReplaceAll(everyType, "int", "date"), 5000)
	want := rt.Rows(record)
	for ours, theirs := range map[string]string{
		"snappy": "compression snappy, row_group_size 2048",
		"zstd":   "compression zstd, parquet_version v2",
		"gzip":   "compression lz4_raw, parquet_version v2, dictionary_size_limit 1",
		"none":   "compression gzip",
	} {
		if err := os.WriteFile(filepath.Join(dir, "ours.parquet"), write(t, record, ours, 2), 0o600); err != nil {
			t.Fatal(err)
		}
		duckdb(t, dir, "copy (from 'ours.parquet') to 'theirs.parquet' ("+theirs+")")
		rt.Equal(t, must.Get(read(must.Get(os.ReadFile(filepath.Join(dir, "theirs.parquet"))), codec.Target{})), want)
	}
}

// DuckDB skips row groups by their statistics, so wrong ones would lose rows.
func TestDuckDBFiltersOurRowGroups(t *testing.T) {
	dir, b := t.TempDir(), schema.NewRecordBuilder(must.Get(schema.Parse("{id: long, name: string}")), 0)
	for id := range int64(300_000) {
		b.Columns[0].Int64s = append(b.Columns[0].Int64s, id)
		b.Columns[1].AppendString(fmt.Sprintf("n%07d", id))
	}
	if err := os.WriteFile(filepath.Join(dir, "ours.parquet"), write(t, b.Finish(), "", 2), 0o600); err != nil {
		t.Fatal(err)
	}
	got := duckdb(t, dir, `select name from 'ours.parquet' where id = 200000; select id from 'ours.parquet' where name = 'n0299999';
		select count(distinct row_group_id), min(compression) from parquet_metadata('ours.parquet')`)
	if got != "n0200000\n299999\n3|SNAPPY" {
		t.Errorf("got %q", got)
	}
}

func TestDuckDBsOwnTypes(t *testing.T) {
	dir := t.TempDir()
	duckdb(t, dir, `copy (select 200::utinyint a, 4000000000::uinteger b, 18446744073709551615::ubigint c, -3::smallint d,
		'0193c5d2-1f00-7abc-8def-0123456789ab'::uuid e, time '01:02:03.5' f, timestamp '2024-07-01 12:00:00' g,
		timestamp_ms '2024-01-01 12:00:00.25' h, timestamptz '2024-07-01 12:00:00+00' i, map {'k': [1, 2]} j,
		'x'::enum('x', 'y') k, -1234567890123456789012.345::decimal(25,3) l) to 'types.parquet';
		copy (select 1 id, interval 1 day span) to 'interval.parquet'`)
	berlin := must.Get(time.LoadLocation("Europe/Berlin"))
	rt.Equal(t, must.Get(read(must.Get(os.ReadFile(filepath.Join(dir, "types.parquet"))), codec.Target{Zone: berlin})), []string{
		`{"a":200,"b":4000000000,"c":18446744073709551615,"d":-3,"e":"0193c5d2-1f00-7abc-8def-0123456789ab","f":"01:02:03.500000",` +
			`"g":"2024-07-01T12:00:00","h":"2024-01-01T12:00:00.25","i":"2024-07-01T12:00:00Z","j":[{"key":"k","value":[1,2]}],` +
			`"k":"x","l":-1234567890123456789012.345}`,
	})
	instants := codec.Target{Schema: rt.Schema(t, "g: timestamp, h: timestamp(9)"), Zone: berlin}
	rt.Equal(t, must.Get(read(must.Get(os.ReadFile(filepath.Join(dir, "types.parquet"))), instants)),
		[]string{`{"g":"2024-07-01T10:00:00Z","h":"2024-01-01T11:00:00.25Z"}`})
	interval := must.Get(os.ReadFile(filepath.Join(dir, "interval.parquet")))
	if _, err := read(interval, codec.Target{}); err == nil || !strings.Contains(err.Error(), "declare a schema that leaves it out") {
		t.Errorf("got %v", err)
	}
	rt.Equal(t, must.Get(read(interval, codec.Target{Schema: must.Get(schema.Parse("{id: long}"))})), []string{`{"id":1}`})
}

func TestLargePagesAreStreamed(t *testing.T) {
	defer parquet.StreamAllPages()()
	dir, record := t.TempDir(), randomRecord(everyType, 1000)
	many := randomRecord("{d: double}", 30_000) // over several pieces of snappy
	for _, record := range []arrow.Record{record, many} {
		ours, want := write(t, record, "", 1), rt.Rows(record)
		rt.Equal(t, must.Get(read(ours, codec.Target{})), want)
		if err := os.WriteFile(filepath.Join(dir, "ours.parquet"), ours, 0o600); err != nil {
			t.Fatal(err)
		}
		compressions, sql := []string{"snappy", "zstd", "gzip", "uncompressed"}, ""
		for _, name := range compressions {
			sql += fmt.Sprintf("copy (from 'ours.parquet') to '%s.parquet' (compression %[1]s);", name)
		}
		duckdb(t, dir, sql)
		for _, name := range compressions {
			rt.Equal(t, must.Get(read(must.Get(os.ReadFile(filepath.Join(dir, name+".parquet"))), codec.Target{})), want)
		}
	}
}

func TestLongTextInADictionaryMakesSmallBlocks(t *testing.T) {
	dir := t.TempDir()
	duckdb(t, dir, `copy (select repeat('x', 10000) || (range % 3) s from range(5000)) to 'wide.parquet'`)
	file := must.Get(os.Open(filepath.Join(dir, "wide.parquet")))
	defer file.Close()
	blocks := must.Get(split(file, int(must.Get(file.Stat()).Size()), codec.Target{}))
	if rows := must.Get(blocks[0].Decode()).Record.NumRows(); rows > 400 {
		t.Errorf("a block has %d rows of 10 KB", rows)
	}
}
