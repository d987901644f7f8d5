package parquet_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	library "github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/metadata"
	pqschema "github.com/apache/arrow-go/v18/parquet/schema"
	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/transform"
	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/codec/parquet"
	rt "github.com/jobrun/jobrun/internal/codec/roundtrip"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/schema"
)

const groupOfEvents = 17_000 // which makes two blocks

// events is two row groups that the library writes, in a layout that the seed chooses. The columns id, at and key rise.
func events(t testing.TB, seed uint64, options ...library.WriterProperty) []byte {
	r := rand.New(rand.NewPCG(seed, 0))
	optional, types, text := library.Repetitions.Optional, library.Types, pqschema.StringLogicalType{}
	typed := func(name string, logical pqschema.LogicalType, physical library.Type) pqschema.Node {
		return must.Get(pqschema.NewPrimitiveNodeLogical(name, optional, logical, physical, -1, -1))
	}
	root := must.Get(pqschema.NewGroupNode("row", library.Repetitions.Required, pqschema.FieldList{
		pqschema.NewInt64Node("id", library.Repetitions.Required, -1),
		typed("at", pqschema.NewTimestampLogicalType(true, pqschema.TimeUnitMillis), types.Int64),
		typed("key", text, types.ByteArray), typed("word", text, types.ByteArray),
		typed("price", pqschema.NewDecimalLogicalType(9, 2), types.Int32),
		pqschema.NewFloat64Node("ratio", optional, -1), pqschema.NewBooleanNode("flag", optional, -1),
	}, -1))
	codecs := []compress.Compression{compress.Codecs.Uncompressed, compress.Codecs.Snappy, compress.Codecs.Zstd}
	options = append([]library.WriterProperty{
		library.WithCompression(codecs[seed%3]), library.WithDataPageSize(int64(1) << (8 + r.IntN(10))),
		library.WithBatchSize(int64(50 + r.IntN(999))), library.WithDictionaryPageSizeLimit(int64(1) << (12 + 4*(seed%3))),
		library.WithDictionaryDefault(seed%4 != 3), library.WithPageIndexEnabled(seed%2 == 0),
		library.WithDataPageVersion([]library.DataPageVersion{library.DataPageV1, library.DataPageV2}[seed/2%2]),
	}, options...)
	var buffer bytes.Buffer
	w := file.NewParquetWriter(&buffer, root, file.WithWriterProps(library.NewWriterProperties(options...)))
	for first := 0; first < 2*groupOfEvents; first += groupOfEvents {
		group := must.Get(w.AppendRowGroupChecked())
		nulls := func() float64 { return []float64{0, 0.001, 0.5, 0.99}[r.IntN(4)] }
		fill(group, r, first, 0, func(id int) int64 { return int64(id) })
		fill(group, r, first, nulls(), func(id int) int64 { return int64(id) * 1000 })
		fill(group, r, first, nulls(), func(id int) library.ByteArray { return fmt.Appendf(nil, "é%05d", id/7) })
		fill(group, r, first, nulls(), func(id int) library.ByteArray {
			if id%9001 == 9000 {
				return []byte("\xff")
			}
			return []byte(strings.Repeat("w", r.IntN(50)))
		})
		fill(group, r, first, nulls(), func(id int) int32 { return int32(id - 20_000 + r.IntN(100)) })
		fill(group, r, first, nulls(), func(int) float64 {
			if r.IntN(500) == 0 {
				return math.NaN()
			}
			return float64(r.IntN(300))
		})
		fill(group, r, first, nulls(), func(int) bool { return r.IntN(2) == 0 })
		must.Succeed(t, group.Close())
	}
	must.Succeed(t, w.Close())
	return buffer.Bytes()
}

func fill[T any](group file.SerialRowGroupWriter, r *rand.Rand, first int, nulls float64, value func(id int) T) {
	var values []T
	def := make([]int16, groupOfEvents)
	for row := range def {
		if r.Float64() >= nulls {
			def[row], values = 1, append(values, value(first+row))
		}
	}
	column := must.Get(group.NextColumn()).(interface {
		WriteBatch(values []T, def, rep []int16) (int64, error)
	})
	must.Get(column.WriteBatch(values, def, nil))
}

func TestFlatChunksAndStreamsAgreeWithTheLibrary(t *testing.T) {
	for seed := range uint64(5) {
		data := events(t, seed)
		undo := parquet.LeaveToLibrary()
		want := must.Get(read(data, codec.Target{}))
		undo()
		rt.Equal(t, must.Get(read(data, codec.Target{})), want)
		undo = parquet.StreamAllPages()
		streamed, err := read(data, codec.Target{})
		undo()
		rt.Equal(t, must.Get(streamed, err), want)
	}
}

func TestAPageThatIsShorterThanItSaysIsRefused(t *testing.T) {
	const size = len("PAR1") + 3 // where the first header has the page's size before compression
	data := withoutChecksums(t, compress.Codecs.Uncompressed)
	data[size] += 2
	if rows, err := read(data, codec.Target{}); err == nil {
		t.Errorf("got %q", rows)
	}
}

func condition(t testing.TB, columns *arrow.Schema, where string) codec.Filter {
	filter, p := &transform.Filter{Where: components.Expr{Text: where}}, &components.Plan{Job: &components.Job{}, Input: columns}
	filter.Plan(p)
	if p.Failed() {
		t.Fatal(p.Faults[0].Err)
	}
	return filter.Condition()
}

// filtered returns the rows that get past a filter or fail in it, the rejects, and how many rows the reader left out.
func filtered(t testing.TB, data []byte, target codec.Target, filter codec.Filter) (rows, rejects []string, leftOut int) {
	total := 0
	for _, block := range must.Get(split(bytes.NewReader(data), len(data), target)) {
		decoded := must.Get(block.Decode())
		batch := components.Batch{Record: decoded.Record, Units: decoded.Units}
		kept := batch.Take(filter.Keep(batch.Record), nil)
		for row, text := range rt.Rows(kept.Record) {
			rows = append(rows, fmt.Sprint(block.Line(kept.Unit(row)), text))
		}
		for _, reject := range decoded.Rejects {
			rejects = append(rejects, fmt.Sprint(block.Line(reject.Row), reject.Err))
		}
		leftOut, total = leftOut+decoded.Filtered, total+decoded.Filtered+batch.Len()+len(decoded.Rejects)
	}
	if total != 2*groupOfEvents {
		t.Errorf("%d rows are accounted for", total)
	}
	return rows, rejects, leftOut
}

func sameWithPushDown(t *testing.T, data []byte, where string) (leftOut int) {
	t.Helper()
	target := codec.Target{Schema: must.Get(parquet.ReadSchema(bytes.NewReader(data), int64(len(data))))}
	filter := condition(t, target.Schema, where)
	want, _, _ := filtered(t, data, target, filter)
	target.Filter = filter
	got, _, leftOut := filtered(t, data, target, filter)
	if !slices.Equal(got, want) {
		t.Errorf("%s kept %d rows, not %d, or others", where, len(got), len(want))
	}
	return leftOut
}

var conditions = []string{
	"id >= 16999 AND id <= 17000", "id = 33999", "16384 > id AND id > 16000", "id IN (5, 16384, 20000.0)", "id < 0", "id % 97 = 0",
	"id < 2.5 OR id > 3.39e4", "NOT id > 10", "id BETWEEN 100 AND 400 AND flag", "at < '1970-01-01 00:10:00'", "key = 'é02500'",
	"key > 'é048' AND key <> 'é04801'", "key IS NULL AND id < 500", "key <=> NULL AND id > 33000", "price BETWEEN -0.5 AND 0.5",
	"ratio > 1e9", "ratio = double('NaN')", "ratio < 1", "word = 'ww'", "word LIKE 'w_' AND id > 30000", "id % 8 = 0 AND id < 3000",
	"1 / (id % 5000) > 0 AND id < 0", "key < 'a' AND 1 / (id % 100) > 0",
}

func TestAPushedDownFilterKeepsTheSameRows(t *testing.T) {
	for seed := range uint64(4) {
		data := events(t, seed)
		for i, where := range conditions {
			if i%2 != int(seed/2) {
				continue
			}
			if leftOut := sameWithPushDown(t, data, where); leftOut == 0 {
				t.Errorf("%s left out no row", where)
			}
		}
	}
	sameWithPushDown(t, events(t, 0), "int(word) = 1 AND id < 0")
	sameWithPushDown(t, events(t, 1), "id > 10")
}

func TestMissingAndImpossibleStatisticsAreIgnored(t *testing.T) {
	nan := binary.LittleEndian.AppendUint64(nil, math.Float64bits(math.NaN()))
	files := [][]byte{events(t, 1, library.WithStats(false))}
	for _, spoil := range []func(column int, least, most []byte) ([]byte, []byte){
		func(_ int, least, most []byte) ([]byte, []byte) { return most, least },
		func(_ int, least, _ []byte) ([]byte, []byte) { return least, nil },
		func(_ int, least, _ []byte) ([]byte, []byte) { return least[:min(1, len(least))], []byte("\xc4") },
		func(column int, least, most []byte) ([]byte, []byte) {
			if column == 5 {
				return nan, nan
			}
			return least, most
		},
	} {
		data := events(t, 1)
		start := len(data) - 8 - int(binary.LittleEndian.Uint32(data[len(data)-8:]))
		footer := must.Get(metadata.NewFileMetaData(data[start:len(data)-8], nil))
		for _, group := range footer.RowGroups {
			for i, column := range group.Columns {
				s := column.MetaData.Statistics
				s.MinValue, s.MaxValue = spoil(i, s.MinValue, s.MaxValue)
			}
		}
		spoiled := bytes.NewBuffer(slices.Clone(data[:start]))
		must.Get(footer.WriteTo(spoiled, nil))
		files = append(files, append(binary.LittleEndian.AppendUint32(spoiled.Bytes(), uint32(spoiled.Len()-start)), "PAR1"...))
	}
	for _, data := range files {
		for _, where := range []string{"id = 20000", "key = 'é02500'", "price BETWEEN -0.5 AND 0.5", "ratio < 1"} {
			sameWithPushDown(t, data, where)
		}
	}
}

// keepCounter counts the rows that are decoded for a filter.
type keepCounter struct {
	codec.Filter
	rows *int64
}

func (k keepCounter) Keep(record arrow.Record) []int32 {
	*k.rows += record.NumRows()
	return k.Filter.Keep(record)
}

func TestStatisticsRuleOutRowGroupsAndPages(t *testing.T) {
	for seed := range uint64(2) { // with and without a page index
		data := events(t, seed, library.WithDataPageSize(100), library.WithDictionaryDefault(false))
		target := codec.Target{Schema: rt.Schema(t, "id: long")}
		filter := condition(t, target.Schema, "id = 5")
		var decoded int64
		target.Filter = keepCounter{filter, &decoded}
		if rows, _, _ := filtered(t, data, target, filter); len(rows) != 1 || decoded >= groupOfEvents {
			t.Errorf("%d rows were decoded to find %q", decoded, rows)
		}
	}
}

func TestADeclaredSchemaIsCheckedInRowsThatAFilterDrops(t *testing.T) {
	data := events(t, 2)
	for _, columns := range []string{"id: long, flag: boolean not null", `id: long, price: "decimal(3,2)"`, "id: long, key: int"} {
		target := codec.Target{Schema: rt.Schema(t, columns)}
		filter := condition(t, target.Schema, "id = 5")
		_, want, _ := filtered(t, data, target, filter)
		target.Filter = filter
		if _, got, _ := filtered(t, data, target, filter); len(want) == 0 || !slices.Equal(got, want) {
			t.Errorf("{%s} gave %d rejects, not %d", columns, len(got), len(want))
		}
	}
}

func TestCodedColumnsAreWrittenLikePlainOnes(t *testing.T) {
	r, columns := rand.New(rand.NewPCG(1, 0)), rt.Schema(t, "a: string")
	for _, entries := range []int{1, 300, 40_000} {
		var coded, plain bytes.Buffer
		writers := []*parquet.Writer{must.Get(parquet.NewWriter(&coded, columns, "", 1)), must.Get(parquet.NewWriter(&plain, columns, "", 1))}
		var d *schema.Dictionary
		var want []string
		for batch := range 9 {
			if batch%4 == 0 {
				texts := schema.NewBuilder(schema.String, entries)
				for range entries {
					texts.AppendString(fmt.Sprint("entry ", r.IntN(entries)))
				}
				texts.AppendNull()
				d = &schema.Dictionary{Values: texts.Finish()}
			}
			codes := make([]int32, 1+r.IntN(3000))
			for i := range codes {
				codes[i] = r.Int32N(int32(entries) + 1)
			}
			var record arrow.Record = array.NewRecord(columns, []arrow.Array{schema.NewCoded(d, codes)}, int64(len(codes)))
			if batch == 5 {
				record = schema.PlainRecord(record)
			}
			must.Succeed(t, writers[0].Write(record))
			must.Succeed(t, writers[1].Write(schema.PlainRecord(record)))
			want = append(want, rt.Rows(record)...)
		}
		must.Succeed(t, writers[0].Close())
		must.Succeed(t, writers[1].Close())
		rt.Equal(t, must.Get(read(coded.Bytes(), codec.Target{})), want)
		if !bytes.Equal(coded.Bytes(), plain.Bytes()) {
			t.Errorf("with %d entries the files differ", entries)
		}
	}
}
