package parquet_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"go.uber.org/goleak"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/codec/parquet"
	rt "github.com/jobrun/jobrun/internal/codec/roundtrip"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/orders"
	"github.com/jobrun/jobrun/schema"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const everyType = `{b: boolean, i: int, l: long, f: float, d: double, s: string, y: bytes, day: date, ts: timestamp,
	local: timestamp_ntz, small: "decimal(7,2)", medium: "decimal(18,6)", large: "decimal(38,10)",
	tags: list<string>, grid: list<list<int>>, who: {id: long, at: {x: double, names: list<string>}}, legs: [{qty: int, fills: list<long>}]}`

func randomRecord(columns string, rows int) arrow.Record {
	return rt.Random(must.Get(schema.Parse(columns)), rows, uint64(rows))
}

// write passes the record in slices of uneven size.
func write(t testing.TB, record arrow.Record, compression string, workers int) []byte {
	t.Helper()
	var file bytes.Buffer
	w := must.Get(parquet.NewWriter(&file, record.Schema(), compression, workers))
	for from, step := int64(0), int64(1); from < record.NumRows(); from, step = from+step, min(3*step, 9000) {
		if err := w.Write(record.NewSlice(from, min(from+step, record.NumRows()))); err != nil {
			t.Fatal(err)
		}
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

func split(r io.ReaderAt, size int, target codec.Target) (blocks []codec.Block, err error) {
	if target.Schema == nil {
		if target.Schema, err = parquet.ReadSchema(r, int64(size)); err != nil {
			return nil, err
		}
	}
	splitter, err := parquet.NewSplitter(r, int64(size), target)
	const mostBlocks = 1000 // a damaged footer can claim any number of rows
	for err == nil && len(blocks) < mostBlocks {
		var block codec.Block
		if block, err = splitter.Next(); errors.Is(err, io.EOF) {
			return blocks, nil
		} else if err == nil {
			blocks = append(blocks, block)
		}
	}
	return blocks, err
}

// decode decodes all blocks at once, the last first, and returns their rows and rejects.
func decode(blocks []codec.Block) ([]string, error) {
	rows, failures := make([][]string, len(blocks)), make([]error, len(blocks))
	var executors sync.WaitGroup
	for i, block := range slices.Backward(blocks) {
		executors.Go(func() {
			decoded, err := block.Decode()
			if failures[i] = err; err == nil {
				rows[i] = rt.Rows(decoded.Record)
				for _, reject := range decoded.Rejects {
					rows[i] = append(rows[i], fmt.Sprintf("row %d: %v", block.Line(reject.Row), reject.Err))
				}
			}
			block.Release()
		})
	}
	executors.Wait()
	return slices.Concat(rows...), errors.Join(failures...)
}

func read(file []byte, target codec.Target) ([]string, error) {
	blocks, err := split(bytes.NewReader(file), len(file), target)
	if err != nil {
		return nil, err
	}
	return decode(blocks)
}

func TestEveryTypeComesBack(t *testing.T) {
	for compression, rows := range map[string]int{"": 20_000, "none": 0, "gzip": 1, "zstd": 300} {
		record := randomRecord("{fine: timestamp(9), "+everyType[1:], rows) // which DuckDB would round
		file := write(t, record, compression, 2)
		if own := must.Get(parquet.ReadSchema(bytes.NewReader(file), int64(len(file)))); !own.Equal(record.Schema()) {
			t.Fatalf("the schema is %s", own)
		}
		rt.Equal(t, must.Get(read(file, codec.Target{})), rt.Rows(record))
	}
}

func TestRowGroupsKeepTheirOrderOnAnyNumberOfWorkers(t *testing.T) {
	record := randomRecord("{i: int, s: string}", 300_000)
	rt.Equal(t, must.Get(read(write(t, record, "", 8), codec.Target{})), rt.Rows(record))
	if one, eight := write(t, record, "", 1), write(t, record, "", 8); !bytes.Equal(one, eight) {
		t.Error("the file depends on the number of workers")
	}
}

func TestSingleRowsAreJoinedInOrder(t *testing.T) {
	record := randomRecord(everyType, 500)
	var file bytes.Buffer
	w := must.Get(parquet.NewWriter(&file, record.Schema(), "", 1))
	var err error
	for row := range record.NumRows() {
		err = errors.Join(err, w.Write(record.NewSlice(row, row+1)))
	}
	if err := errors.Join(err, w.Close()); err != nil {
		t.Fatal(err)
	}
	rt.Equal(t, must.Get(read(file.Bytes(), codec.Target{})), rt.Rows(record))
}

func TestSkippedBlocksAreLeftOut(t *testing.T) {
	record := randomRecord("{tags: list<int>}", 40_000)
	file := write(t, record, "", 1)
	blocks := must.Get(split(bytes.NewReader(file), len(file), codec.Target{}))
	blocks[0].Release()
	rt.Equal(t, must.Get(decode(blocks[1:])), rt.Rows(record)[blocks[1].Line(0)-1:])
}

func TestDeclaredSchemaConvertsAndChecks(t *testing.T) {
	b := schema.NewRecordBuilder(must.Get(schema.Parse("{ID: long, name: string, extra: int}")), 3)
	b.Columns[0].Int64s, b.Columns[2].Int32s = []int64{1, 1 << 40, 3}, []int32{0, 0, 0}
	b.Columns[1].AppendString("a")
	b.Columns[1].AppendString("b")
	b.Columns[1].AppendNull()
	file := write(t, b.Finish(), "", 1)
	// Columns that could refuse a row are checked although nothing uses them.
	got := must.Get(read(file, codec.Target{Schema: must.Get(schema.Parse("{id: int, name: string not null, absent: double}")), Used: new(schema.Used)}))
	if len(got) != 3 || got[0] != `{"id":1,"name":"a","absent":null}` || !strings.HasPrefix(got[1], `row 2: column "id"`) || !strings.HasPrefix(got[2], `row 3: column "name"`) {
		t.Errorf("got %q", got)
	}
	for declared, want := range map[string]string{"{other: int}": "none of the schema's columns", "{ID: list<int>}": "declared list<int>", "{ID: long, x: int not null}": "lacks it"} {
		if _, err := read(file, codec.Target{Schema: must.Get(schema.Parse(declared))}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", declared, err)
		}
	}
}

type countingReader struct {
	io.ReaderAt
	bytes atomic.Int64
}

func (c *countingReader) ReadAt(p []byte, at int64) (int, error) {
	c.bytes.Add(int64(len(p)))
	return c.ReaderAt.ReadAt(p, at)
}

func TestOnlyUsedColumnsAreRead(t *testing.T) {
	record := orders.New(1).Record(30_000)
	file := write(t, record, "", 1)
	r := &countingReader{ReaderAt: bytes.NewReader(file)}
	rows := must.Get(decode(must.Get(split(r, len(file), codec.Target{Schema: record.Schema(), Used: schema.UsePath("trader", "desk")}))))
	desk := record.Column(8).(*array.Struct).Field(1).ValueStr(0)
	if len(rows) != 30_000 || !strings.Contains(rows[0], `"trader":{"id":null,"desk":"`+desk+`"}`) {
		t.Errorf("%d rows, the first %s", len(rows), rows[0])
	}
	if read := r.bytes.Load(); read > int64(len(file))/5 {
		t.Errorf("read %d of %d bytes", read, len(file))
	}
}

// Pages have checksums and the footer has none, so damage there may rename a column, but must not shorten the file.
func TestDamageIsNeverReadAsOtherRows(t *testing.T) {
	record := randomRecord("{l: long, s: string, tags: list<int>}", 40)
	file, want := write(t, record, "", 1), rt.Rows(record)
	footer := bytes.Index(file, []byte("schema")) - 8
	for at := range file {
		if _, err := read(file[:at], codec.Target{}); err == nil {
			t.Fatalf("a file cut to %d bytes was read", at)
		}
		damaged := bytes.Clone(file)
		damaged[at] ^= 1 << (at % 8)
		got, err := read(damaged, codec.Target{})
		if err == nil && (len(got) != len(want) || at < footer && !slices.Equal(got, want)) {
			t.Fatalf("a flipped bit in byte %d of %d gave other rows", at, len(file))
		}
	}
}

type fullDisk struct{ room int }

func (d *fullDisk) Write(p []byte) (int, error) {
	if d.room -= len(p); d.room < 0 {
		return 0, io.ErrShortWrite
	}
	return len(p), nil
}

func TestAFailedWriteIsReported(t *testing.T) {
	record := randomRecord("{l: long}", 1000)
	w := must.Get(parquet.NewWriter(&fullDisk{100}, record.Schema(), "", 2))
	if err := errors.Join(w.Write(record), w.Close()); !errors.Is(err, io.ErrShortWrite) {
		t.Errorf("got %v", err)
	}
}

func BenchmarkWrite(b *testing.B) {
	record := orders.New(1).Record(256 << 10)
	for b.Loop() {
		write(b, record, "", 1)
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N)/float64(record.NumRows()), "ns/row")
}

func BenchmarkRead(b *testing.B) {
	record := orders.New(1).Record(256 << 10)
	file := write(b, record, "", 1)
	for b.Loop() {
		for _, block := range must.Get(split(bytes.NewReader(file), len(file), codec.Target{})) {
			must.Get(block.Decode())
		}
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N)/float64(record.NumRows()), "ns/row")
}
