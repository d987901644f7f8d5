package arrow

import (
	"bytes"
	"io"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"github.com/apache/arrow/go/v15/arrow/ipc"
	"github.com/apache/arrow/go/v15/arrow/memory"

	"github.com/jobrun/jobrun/internal/codec"
	rt "github.com/jobrun/jobrun/internal/codec/roundtrip"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/schema"
)

const everyType = rt.Scalars + ", tags: list<string>, blobs: list<bytes>, grid: list<list<int>>, trader: {id: int not null, desk: string}, legs: [{qty: int, on: boolean}]"

func checkAllocations(t *testing.T) {
	checked, usual := memory.NewCheckedAllocator(allocator), allocator
	allocator = checked
	t.Cleanup(func() {
		allocator = usual
		checked.AssertSize(t, 0)
	})
}

func TestMessagesAreSplitToTheLimitAndKeepEveryValue(t *testing.T) {
	checkAllocations(t)
	columns := rt.Schema(t, everyType)
	encoder, decoder := must.Get(NewEncoder(columns)), must.Get(NewDecoder(codec.Target{Schema: columns}))
	record := rt.Random(columns, 500, 1)
	for _, limit := range []int{0, 20000, 5000, 10} {
		out := codec.Messages{Limit: limit}
		if failed := encoder.Encode(record, &out); failed != nil {
			t.Fatal(failed)
		}
		var messages [][]byte
		for i := range out.Ends {
			messages = append(messages, out.At(i))
			if limit > 10 && len(out.At(i)) > limit {
				t.Errorf("a message has %d bytes, over the limit of %d", len(out.At(i)), limit)
			}
		}
		decoded := decoder.Decode(messages)
		rt.Equal(t, rt.Rows(decoded.Record), rt.Rows(record))
		for unit, first := range out.Rows {
			if got := slices.Index(decoded.Units, int32(unit)); got != int(first) {
				t.Fatalf("message %d starts at row %d, but says %d", unit, got, first)
			}
		}
	}
}

func TestAMessageWithABadRowIsRejectedWhole(t *testing.T) {
	checkAllocations(t)
	written := rt.Schema(t, "id: long")
	message := func(rows string) []byte {
		return rt.Encode(t, must.Get(NewEncoder(written)), fromJSON(t, written, rows), 0)[0]
	}
	decoded := must.Get(NewDecoder(codec.Target{Schema: rt.Schema(t, "id: long not null")})).
		Decode([][]byte{message(`[{"id":1}]`), message(`[{"id":2},{"id":null}]`), message(`[{"id":3}]`)})
	rt.Equal(t, rt.Rows(decoded.Record), []string{`{"id":1}`, `{"id":3}`})
	if len(decoded.Rejects) != 1 || decoded.Rejects[0].Row != 1 || !strings.HasPrefix(decoded.Rejects[0].Err.Error(), `row 2 of the message: column "id" is null`) {
		t.Errorf("rejects: %v", decoded.Rejects)
	}
}

func write(t testing.TB, w interface {
	Write(arrow.Record) error
	Close() error
}, records ...arrow.Record) {
	for _, record := range records {
		if err := w.Write(record); err != nil {
			t.Fatal(err)
		}
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
}

// everyFraming returns the records as we write them, and as the library does.
func everyFraming(t testing.TB, records ...arrow.Record) map[string][]byte {
	columns := records[0].Schema()
	var stream, file, bare, zstd, lz4 bytes.Buffer
	var copies []arrow.Record
	for _, record := range records {
		copies = append(copies, schema.Concat([]arrow.Record{record}))
	}
	write(t, NewWriter(&stream, columns), records...)
	write(t, must.Get(NewFileWriter(&file, columns)), records...)
	write(t, must.Get(ipc.NewFileWriter(&positionWriter{w: &bare}, ipc.WithSchema(columns))), copies...)
	write(t, ipc.NewWriter(&zstd, ipc.WithSchema(columns), ipc.WithZstd()), copies...)
	write(t, ipc.NewWriter(&lz4, ipc.WithSchema(columns), ipc.WithLZ4()), copies...)
	return map[string][]byte{
		"stream": stream.Bytes(), "file": file.Bytes(), "file without end marker": bare.Bytes(), "zstd": zstd.Bytes(), "lz4": lz4.Bytes(),
		"batches": rt.File(t, must.Get(NewEncoder(columns)), records...),
	}
}

func TestStreamsAndFilesKeepEveryValue(t *testing.T) {
	checkAllocations(t)
	columns := rt.Schema(t, everyType)
	large, small := rt.Random(columns, blockRows+11, 2), rt.Random(columns, 30, 3).NewSlice(3, 21)
	want := append(rt.Rows(large), rt.Rows(small)...)
	for name, data := range everyFraming(t, large, small.NewSlice(0, 0), small) {
		rows, rejects, err := rt.ReadFile(NewSplitter(bytes.NewReader(data), codec.Target{Schema: must.Get(ReadSchema(bytes.NewReader(data)))}))
		if err != nil || rejects != nil {
			t.Fatalf("%s: %v %v", name, err, rejects)
		}
		rt.Equal(t, rows, want)
	}
}

func TestTheLibrarySeeksInOurFiles(t *testing.T) {
	columns := rt.Schema(t, everyType)
	record := rt.Random(columns, 20, 4)
	file := must.Get(ipc.NewFileReader(bytes.NewReader(everyFraming(t, record.NewSlice(0, 1), record)["file"])))
	rt.Equal(t, rt.Rows(must.Get(file.Record(1))), rt.Rows(record))

	var empty bytes.Buffer
	write(t, must.Get(NewFileWriter(&empty, columns)))
	if rows, _, err := rt.ReadFile(NewSplitter(&empty, codec.Target{Schema: columns})); err != nil || len(rows) > 0 {
		t.Errorf("an empty file gave %v, %v", rows, err)
	}
}

func TestAReaderStopsAtTheEndMarker(t *testing.T) {
	columns := rt.Schema(t, "id: long")
	var data bytes.Buffer
	write(t, NewWriter(&data, columns), rt.Random(rt.Schema(t, "id: long not null"), 3, 5))
	data.WriteString("rest")
	if _, _, err := rt.ReadFile(NewSplitter(bytes.NewReader(data.Bytes()), codec.Target{Schema: columns})); err == nil {
		t.Error("a file with more after its end was accepted")
	}
	reader := must.Get(NewReader(&data))
	must.Get(reader.Read())
	if _, err := reader.Read(); err != io.EOF || data.String() != "rest" { //nolint:errorlint // It must be io.EOF itself.
		t.Errorf("got %v, and %q is left", err, data.String())
	}
}

func TestCutDataNeverReadsAsShorter(t *testing.T) {
	columns := rt.Schema(t, "id: long, name: string")
	for name, data := range everyFraming(t, rt.Random(columns, 3, 6), rt.Random(columns, 2, 7)) {
		for end := 0; end < len(data); end += 1 + 3*min(1, len(data)/(end+200)) {
			if _, _, err := rt.ReadFile(NewSplitter(bytes.NewReader(data[:end]), codec.Target{Schema: columns})); err == nil {
				t.Fatalf("%s cut at %d of %d was accepted", name, end, len(data))
			}
		}
	}
}

// readAnything goes through every value of whatever the data holds.
func readAnything(data []byte) {
	if columns, err := ReadSchema(bytes.NewReader(data)); err == nil {
		decoded := must.Get(NewDecoder(codec.Target{Schema: columns})).Decode([][]byte{data, data})
		if decoded.Record.NumRows() < 1000 {
			rt.Rows(decoded.Record)
		}
	}
}

func TestDamageNeverPanicsOrAllocatesMuch(t *testing.T) {
	data := foreignStream(t, foreignRecord(t))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for at := 3; at < len(data); at += 4 { // the high byte of every length and offset
		damaged := slices.Clone(data)
		damaged[at] ^= 0x7f
		readAnything(damaged)
	}
	runtime.ReadMemStats(&after)
	if total := after.TotalAlloc - before.TotalAlloc; total > 1<<30 {
		t.Errorf("allocated %d MiB", total>>20)
	}
}

func TestAFalseSizeBehindAShortenedListIsRefused(t *testing.T) {
	columns := rt.Schema(t, "n: long")
	data := everyFraming(t, rt.Random(columns, 3, 8))["zstd"]
	const zstdMagic = "\x28\xb5\x2f\xfd"
	data[bytes.LastIndex(data, []byte(zstdMagic))-3] = 0x7f // the size before it now counts terabytes
	for at := range data {
		damaged := slices.Clone(data)
		damaged[at] = 0
		readAnything(damaged)
	}
	if decoded := must.Get(NewDecoder(codec.Target{Schema: columns})).Decode([][]byte{data}); len(decoded.Rejects) != 1 {
		t.Errorf("got %d rejects, want one", len(decoded.Rejects))
	}
}

func FuzzRead(f *testing.F) {
	f.Add(foreignStream(f, foreignRecord(f)))
	for _, data := range everyFraming(f, rt.Random(rt.Schema(f, everyType), 3, 8)) {
		f.Add(data)
	}
	f.Fuzz(func(_ *testing.T, data []byte) { readAnything(data) })
}

func fromJSON(t testing.TB, columns *arrow.Schema, rows string) arrow.Record {
	record, _, err := array.RecordFromJSON(memory.DefaultAllocator, columns, strings.NewReader(rows), array.WithUseNumber())
	if err != nil {
		t.Fatal(err)
	}
	return record
}

func foreignStream(t testing.TB, record arrow.Record) []byte {
	var stream bytes.Buffer
	write(t, ipc.NewWriter(&stream, ipc.WithSchema(record.Schema())), record)
	return stream.Bytes()
}

func foreignRecord(t testing.TB) arrow.Record {
	types := arrow.PrimitiveTypes
	return fromJSON(t, schema.Of(
		schema.Column("small", types.Int8),
		schema.Column("huge", types.Uint64),
		schema.Column("word", &arrow.DictionaryType{IndexType: types.Int16, ValueType: schema.String}),
		schema.Column("large", arrow.BinaryTypes.LargeString),
		schema.Column("view", arrow.BinaryTypes.StringView),
		schema.Column("nanos", arrow.FixedWidthTypes.Timestamp_ns),
		schema.Column("day", types.Date64),
		schema.Column("clock", arrow.FixedWidthTypes.Time32s),
		schema.Column("pair", arrow.FixedSizeListOf(2, types.Int16)),
		schema.Column("map", arrow.MapOf(schema.String, types.Uint32)),
		schema.Column("nothing", arrow.Null),
	), `[{"small": -128, "huge": "18446744073709551615", "word": "a", "large": "b", "view": "longer than twelve bytes",
	      "nanos": "2024-01-31 10:00:00.000001", "day": "2024-01-31", "clock": "10:11:12", "pair": [1, null], "map": [{"key": "k", "value": 7}]}, {}]`)
}

func TestForeignTypesBecomeOurs(t *testing.T) {
	data := foreignStream(t, foreignRecord(t))
	columns := must.Get(ReadSchema(bytes.NewReader(data)))
	rt.Equal(t, []string{schema.Describe(columns.Fields())}, []string{"{small: int, huge: decimal(20,0), word: string, large: string, view: string, " +
		"nanos: timestamp(9), day: date, clock: string, pair: list<int>, " +
		"map: list<{key: string, value: long}>, nothing: string}"})
	rt.Equal(t, rt.Outcome(must.Get(NewDecoder(codec.Target{Schema: columns})), string(data)), []string{
		`{"small":-128,"huge":18446744073709551615,"word":"a","large":"b","view":"longer than twelve bytes","nanos":"2024-01-31T10:00:00.000001Z",` +
			`"day":"2024-01-31","clock":"10:11:12","pair":[1,null],"map":[{"key":"k","value":7}],"nothing":null}`,
		`{"small":null,"huge":null,"word":null,"large":null,"view":null,"nanos":null,"day":null,"clock":null,"pair":null,"map":null,"nothing":null}`,
	})
}

func TestValuesAreConvertedExactlyOrRefused(t *testing.T) {
	for _, c := range []struct {
		from                  arrow.DataType
		value, declared, want string
	}{
		{schema.Long, `"9007199254740993"`, "V: long", `{"V":9007199254740993}`},
		{schema.Long, `"9007199254740993"`, "v: double", "does not fit a double exactly"},
		{schema.Long, `2147483648`, "v: int", `column "v": "2147483648"`},
		{schema.Int, `7`, `v: "decimal(5,2)"`, `{"v":7.00}`},
		{schema.Double, `1.5`, "v: long", `column "v": "1.5"`},
		{schema.Decimal(9, 3), `"1.25"`, `v: "decimal(4,2)"`, `{"v":1.25}`},
		{schema.Decimal(9, 3), `"1.125"`, `v: "decimal(4,2)"`, `column "v": "1.125"`},
		{schema.Decimal(9, 2), `"100"`, `v: "decimal(4,2)"`, `column "v": "100.00"`},
		{arrow.FixedWidthTypes.Timestamp_ns, `"2024-01-31 10:00:00.000000001"`, "v: timestamp", "on_nanoseconds: truncate"},
		{arrow.FixedWidthTypes.Timestamp_ns, `"1969-01-31 10:00:00.000000001"`, "v: string", `"1969-01-31T10:00:00.000000001Z"`},
		{&arrow.TimestampType{Unit: arrow.Millisecond}, `"2024-01-31 10:00:00"`, "v: timestamp", `{"v":"2024-01-31T09:00:00Z"}`},
		{&arrow.TimestampType{Unit: arrow.Millisecond}, `"2024-01-31 10:00:00"`, "v: timestamp_ntz",
			`{"v":"2024-01-31T10:00:00"}`},
		{schema.TimestampNTZ, `"2024-01-31 10:00:00"`, "v: timestamp", `{"v":"2024-01-31T09:00:00Z"}`},
		{schema.TimestampNTZ, `"2024-01-31 00:00:00"`, "v: date", `{"v":"2024-01-31"}`},
		{schema.Timestamp, `"2024-01-31 10:00:00"`, "v: timestamp_ntz", "has a time zone"},
		{schema.Timestamp, `"9999-01-31 10:00:00"`, "v: timestamp(9)", "outside the range"},
		{schema.TimestampNano, `"1969-01-31 10:00:00.000000001"`, "v: timestamp(9)", `"1969-01-31T10:00:00.000000001Z"`},
		{&arrow.TimestampType{Unit: arrow.Nanosecond}, `"1969-01-31 10:00:00.000000001"`, "v: timestamp(9)",
			`"1969-01-31T09:00:00.000000001Z"`},
		{&arrow.TimestampType{Unit: arrow.Nanosecond}, `"1969-01-31 10:00:00.000000001"`, "v: timestamp_ntz",
			"declare timestamp(9)"},
		{schema.Bytes, `"/w=="`, "v: string", "not valid UTF-8"},
		{schema.String, `"12"`, "v: int", `{"v":12}`},
		{schema.Long, `null`, "v: long not null", "is declared not null"},
		{schema.Long, `1`, "w: long", `{"w":null}`},
		{schema.Long, `1`, "w: long not null", "the data lacks it"},
		{schema.Long, `1`, "v: timestamp", "is declared timestamp, but the data has long"},
		{arrow.FixedWidthTypes.Duration_s, `"1s"`, "v: long", "is declared long, but the data has duration"},
		{arrow.StructOf(schema.Column("a", schema.Int)), `{}`, "v: {a: int not null}", `column "v.a" is null`},
		{arrow.StructOf(schema.Column("a", schema.Int)), `null`, "v: {a: int not null}", `{"v":null}`},
	} {
		foreign := schema.Of(schema.Column("v", c.from))
		message := foreignStream(t, fromJSON(t, foreign, `[{"v":`+c.value+`}]`))
		decoder := must.Get(NewDecoder(codec.Target{Schema: rt.Schema(t, c.declared), Zone: time.FixedZone("", 3600)}))
		if got := rt.Outcome(decoder, string(message)); len(got) != 1 || !strings.Contains(got[0], c.want) {
			t.Errorf("%s %s as %s gave %q, want %q", c.from, c.value, c.declared, got, c.want)
		}
	}
}

func TestAFileRejectsOnlyItsBadRows(t *testing.T) {
	record := fromJSON(t, rt.Schema(t, "a: long, b: string"), `[{"a":1,"b":"1"},{"a":2,"b":"x"},{"a":3000000000,"b":"y"},{"a":4}]`)
	data := everyFraming(t, record.NewSlice(0, 1), record.NewSlice(1, 4))["file"]
	target := codec.Target{Schema: rt.Schema(t, "b: int, a: int")}
	rows, rejects, err := rt.ReadFile(NewSplitter(bytes.NewReader(data), target))
	rt.Equal(t, rows, []string{`{"b":1,"a":1}`, `{"b":null,"a":4}`})
	if err != nil || len(rejects) != 2 || !strings.HasPrefix(rejects[0], `2: column "b"`) || !strings.HasPrefix(rejects[1], `3: column "b"`) {
		t.Errorf("got %q, %v", rejects, err)
	}
	target.SetNull = true
	if decoded := must.Get(NewConverter(record.Schema(), target)).Convert(record); decoded.Nulled != 3 || decoded.Rejects != nil {
		t.Errorf("set_null nulled %d and rejected %v", decoded.Nulled, decoded.Rejects)
	}
}

func BenchmarkOrders(b *testing.B) {
	record := rt.Orders(b, 4096)
	rt.Benchmark(b, must.Get(NewEncoder(record.Schema())), must.Get(NewDecoder(codec.Target{Schema: record.Schema()})), record)
}
