package avro

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobrun/jobrun/internal/codec"
	rt "github.com/jobrun/jobrun/internal/codec/roundtrip"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/schema"
)

const everyColumn = rt.Scalars + `, local: timestamp_ntz, fine: "timestamp(9)", tags: list<string>, legs: [{n: int, at: {x: double}}]`

// record takes the fields of a record, with single quotes.
func record(fields string) *Schema {
	return must.Get(Parse(strings.ReplaceAll(`{'type':'record','name':'a.R','fields':[`+fields+`]}`, "'", `"`)))
}

func single(typ string) *Schema { return record(`{'name':'v','type':` + typ + `}`) }

func read(t *testing.T, writer, reader *Schema, columns, message string) string {
	t.Helper()
	var target codec.Target
	if columns == "" {
		target.Schema = must.Get(writer.Columns())
	} else {
		target.Schema = rt.Schema(t, columns)
	}
	decoder, err := NewDecoder(writer, reader, target)
	if err != nil {
		return "refused: " + err.Error()
	}
	return strings.Join(rt.Outcome(decoder, message), "\n")
}

func TestEveryValueComesBack(t *testing.T) {
	columns := rt.Schema(t, everyColumn)
	own, rows, target := must.Get(SchemaOf(columns)), rt.Random(columns, 500, 1), codec.Target{Schema: columns}
	rt.Messages(t, must.Get(NewEncoder(own, columns, time.UTC)), must.Get(NewDecoder(own, nil, target)), rows)
	for _, compression := range []string{"", "none", "gzip", "zstd"} {
		file := rt.File(t, must.Get(NewFileEncoder(own, columns, time.UTC, compression)), rows, rows.NewSlice(0, 0), rows)
		got, rejects, err := rt.ReadFile(new(Files).Split(bytes.NewReader(file), target))
		must.Succeed(t, err)
		rt.Equal(t, append(got, rejects...), slices.Repeat(rt.Rows(rows), 2))
	}
}

// The bytes are spelled out from the specification.
func TestTypesAreReadAndWrittenAsSpecified(t *testing.T) {
	const decimal = `'logicalType':'decimal','scale':2,'precision'`
	for _, c := range [][3]string{
		{`'long'`, "\x81\x01", `-65`},
		{`'string'`, "\x06foo", `"foo"`},
		{`'float'`, "\x00\x00\xc0\x3f", `1.5`},
		{`['string','null']`, "\x02", `null`},
		{`['null','int','long']`, "\x04\x0e", `7`},
		{`['int','string']`, "\x02\x02a", `{"int":null,"string":"a"}`},
		{`{'type':'array','items':'long'}`, "\x04\x06\x36\x00", `[3,27]`},
		{`{'type':'map','values':'boolean'}`, "\x02\x02k\x01\x00", `[{"key":"k","value":true}]`},
		{`{'type':'enum','name':'E','symbols':['A','B']}`, "\x02", `"B"`},
		{`{'type':'fixed','name':'F','size':2}`, "ab", `"YWI="`},
		{`{'type':'bytes',` + decimal + `:4}`, "\x04\x00\x80", `1.28`},
		{`{'type':'bytes',` + decimal + `:50}`, "\x02\x80", `"-1.28"`},
		{`{'type':'fixed','name':'F','size':17,` + decimal + `:38}`, strings.Repeat("\xff", 17), `-0.01`},
		{`{'type':'bytes',` + decimal + `:1}`, "\x02a", `"YQ=="`},
		{`{'type':'bytes','logicalType':'big-decimal'}`, "\x06\x02\x7b\x02", `"12.3"`},
		{`{'type':'fixed','name':'U','size':16,'logicalType':'uuid'}`, "0123456789abcdef", `"30313233-3435-3637-3839-616263646566"`},
		{`{'type':'int','logicalType':'date'}`, "\x01", `"1969-12-31"`},
		{`{'type':'int','logicalType':'time-millis'}`, "\xd2\x0f", `"00:00:01.001"`},
		{`{'type':'long','logicalType':'time-micros'}`, "\x02", `"00:00:00.000001"`},
		{`{'type':'long','logicalType':'timestamp-millis'}`, "\x01", `"1969-12-31T23:59:59.999Z"`},
		{`{'type':'long','logicalType':'timestamp-nanos'}`, "\x02", `"1970-01-01T00:00:00.000000001Z"`},
		{`{'type':'long','logicalType':'local-timestamp-nanos'}`, "\xd0\x0f", `"1970-01-01T00:00:00.000001"`},
		{`{'type':'string','logicalType':'date'}`, "\x02x", `"x"`},
	} {
		own := single(c[0])
		rt.Equal(t, []string{read(t, own, nil, "", c[1])}, []string{`{"v":` + c[2] + `}`})
		columns := must.Get(own.Columns())
		rows := must.Get(NewDecoder(own, nil, codec.Target{Schema: columns})).Decode([][]byte{[]byte(c[1])}).Record
		rt.Equal(t, []string{string(rt.Encode(t, must.Get(NewEncoder(own, columns, time.UTC)), rows, 0)[0])}, c[1:2])
	}
}

func expect(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestWritersSchemasEvolve(t *testing.T) {
	old := record(`{'name':'gone','type':{'type':'array','items':'string'}},{'name':'n','type':'int'},{'name':'was','type':'string'}`)
	latest := record(`{'name':'now','aliases':['was'],'type':['int','string']},{'name':'n','type':'double'},
		{'name':'added','type':['null','int'],'default':null},{'name':'m','type':{'type':'map','values':'long'},'default':{'k':1}},
		{'name':'day','type':{'type':'int','logicalType':'date'},'default':1}`)
	const message = "\x01\x04\x02x\x00" + "\x06" + "\x02y" // the array's block gives its size
	decoder := must.Get(NewDecoder(old, latest, codec.Target{Schema: must.Get(latest.Columns())}))
	rt.Equal(t, rt.Outcome(decoder, message),
		[]string{`{"now":{"int":null,"string":"y"},"n":3.0,"added":null,"m":[{"key":"k","value":1}],"day":"1970-01-02"}`})
	expect(t, read(t, old, nil, "N: string, day: date", message), `{"N":"3","day":null}`)
	expect(t, read(t, old, nil, "n: int, day: date not null", message), "declared not null")
	expect(t, read(t, old, latest, "day: date", message), "none of the columns")
	expect(t, read(t, single(`['null','int','string']`), nil, "v: long", "\x04\x0412"), `{"v":12}`)
	expect(t, read(t, single(`['float','double']`), nil, "", "\x00\x00\x00\xc0\x3f"), `{"v":1.5}`)

	list := record(`{'name':'n','type':'int'},{'name':'next','type':['null','R']}`)
	_, err := list.Columns()
	expect(t, fmt.Sprint(err), "holds itself")
	expect(t, read(t, list, nil, "next: {n: int}", "\x02\x02\x04\x02\x06\x00"), `{"next":{"n":2}}`)
}

func TestALogicalTypeThatWasAddedAppliesToOlderData(t *testing.T) {
	const millis, cents = `{'type':'long','logicalType':'timestamp-millis'}`, `'logicalType':'decimal','precision':4,'scale':2}`
	for _, c := range [][5]string{
		{`'long'`, millis, "timestamp", "\x02", `"1970-01-01T00:00:00.001Z"`},
		{`['null','int','long']`, `['null',` + millis + `]`, "timestamp", "\x02\x02", `"1970-01-01T00:00:00.001Z"`},
		{`'long'`, millis, "long", "\x02", `{"v":1}`},
		{`'int'`, millis, "timestamp", "\x02", "refused"},
		{`'bytes'`, `{'type':'bytes',` + cents, `"decimal(4,2)"`, "\x02\x7b", `1.23`},
		{`{'type':'long','logicalType':'timestamp-micros'}`, millis, "timestamp", "\x02", `"1970-01-01T00:00:00.000001Z"`},
	} {
		expect(t, read(t, single(c[0]), single(c[1]), "v: "+c[2], c[3]), c[4])
	}
}

func TestBadMessagesAreRejected(t *testing.T) {
	huge := string(binary.AppendVarint(nil, 1<<60))
	for _, c := range [][3]string{
		{`'int'`, "\x02\x02", "left over"},
		{`'int'`, "\x00\x00\x00\x00\x01\x02", "set format.registry"},
		{`'int'`, huge, "too long"},
		{`'string'`, huge, "ends within"},
		{`'string'`, "\x01", "negative"},
		{`'string'`, "\x02\xff", "UTF-8"},
		{`'boolean'`, "\x02", "neither"},
		{`['null','int']`, "\x04", "branch"},
		{`{'type':'enum','name':'E','symbols':['A']}`, "\x02", "symbol"},
		{`{'type':'array','items':'null'}`, huge + "\x00", "far more room"},
		{`{'type':'long','logicalType':'timestamp-millis'}`, huge, "out of range"},
		{`{'type':'long','logicalType':'local-timestamp-nanos'}`, "\x02", "microsecond"},
		{`{'type':'int','logicalType':'time-millis'}`, "\x01", "no time of day"},
		{`{'type':'bytes','logicalType':'decimal','precision':2}`, "\x02\x64", `column "v"`},
		{`{'type':'bytes','logicalType':'decimal','precision':38}`, "\x22\x01" + strings.Repeat("\x00", 16), "more digits"},
	} {
		expect(t, read(t, single(c[0]), nil, "", c[1]), c[2])
	}
}

func TestWhatAFieldCannotHoldIsRefused(t *testing.T) {
	for _, c := range [][4]string{
		{`{'name':'v','type':'int'}`, "long", "3000000000", "3000000000"},
		{`{'name':'v','type':'float'}`, "double", "0.123456789", "would round"},
		{`{'name':'v','type':'int'}`, "int", "", "it is null"},
		{`{'name':'v','type':{'type':'enum','name':'E','symbols':['BUY']}}`, "string", "buy", "BUY"},
		{`{'name':'v','type':{'type':'fixed','name':'F','size':2}}`, "string", "abc", "just 2"},
		{`{'name':'v','type':{'type':'long','logicalType':'timestamp-millis'}}`, "timestamp", "2024-01-01T00:00:00.0001Z", "finer"},
		{`{'name':'v','type':{'type':'bytes','logicalType':'decimal','precision':50,'scale':1}}`, "string", "1.25", "no decimal"},
		{`{'name':'w','type':'int'}`, "int", "1", `no field for column "v"`},
		{`{'name':'v','type':'int'},{'name':'w','type':'int'}`, "int", "1", "no column and no default"},
		{`{'name':'v','type':'int'},{'name':'w','type':'string','default':'d'},{'name':'x','type':['int','null']}`, "int", "1", `"\x02\x02d\x02" []`},
	} {
		columns := rt.Schema(t, "v: "+c[1])
		rows := schema.NewRecordBuilder(columns, 1)
		if c[2] == "" {
			rows.Columns[0].AppendNull()
		} else {
			must.Succeed(t, rows.Columns[0].AppendParsed([]byte(c[2]), time.UTC))
		}
		encoder, err := NewEncoder(record(c[0]), columns, time.UTC)
		if err == nil {
			var out codec.Messages
			failed := encoder.Encode(rows.Finish(), &out)
			err = fmt.Errorf("%q %v", out.Data, failed)
		}
		expect(t, err.Error(), c[3])
	}
	_, err := SchemaOf(rt.Schema(t, "order id: int"))
	expect(t, fmt.Sprint(err), "rename it")
}

// container returns a file with one block.
func container(own *Schema, codec string, count int64, content []byte) []byte {
	start, _, _ := (&FileEncoder{header: header{schema: own.Text, codec: codec}}).Frame()
	return append(appendBytes(binary.AppendVarint(start, count), compress(codec, nil, content)), make([]byte, MarkerBytes)...)
}

func TestALargeBlockIsReadInPieces(t *testing.T) {
	const rows = 3 * batchRows
	own, content := single(`'string'`), appendBytes(nil, bytes.Repeat([]byte("x"), 3*batchBytes))
	for n := range rows - 1 {
		content = appendBytes(content, fmt.Append(nil, n))
	}
	target := codec.Target{Schema: must.Get(own.Columns())}
	for _, name := range []string{plain, deflate, snappy, zstandard} {
		file := container(own, name, rows, content)
		got, _, err := rt.ReadFile(new(Files).Split(bytes.NewReader(file), target))
		if err != nil || len(got) != rows || got[rows-1] != fmt.Sprintf(`{"v":"%d"}`, rows-2) {
			t.Fatalf("%s gave %d rows and %v", name, len(got), err)
		}
		for _, bad := range [][]byte{file[:len(file)/2], file[:len(file)-1], container(own, name, rows-1, content), container(own, name, rows+1, content)} {
			if _, _, err := rt.ReadFile(new(Files).Split(bytes.NewReader(bad), target)); err == nil {
				t.Errorf("a damaged file in %s was read", name)
			}
		}
	}
}

func TestDamagedAndInflatedFilesAreRefused(t *testing.T) {
	own := single(`'int'`)
	try := func(file []byte) string {
		_, _, err := rt.ReadFile(new(Files).Split(bytes.NewReader(file), codec.Target{Schema: rt.Schema(t, "v: int")}))
		return fmt.Sprint(err)
	}
	file := container(own, snappy, 2, []byte{2, 4})
	headerEnd := bytes.Index(file, make([]byte, 1+MarkerBytes)) + 1 + MarkerBytes
	for end := len(magic); end < len(file); end++ {
		if end != headerEnd {
			expect(t, try(file[:end]), "cut short")
		}
	}
	for at, want := range map[int]string{0: "not an Avro", len(file) - 1: "marker", len(file) - MarkerBytes - 1: "checksum"} {
		changed := slices.Clone(file)
		changed[at]++
		expect(t, try(changed), want)
	}
	expect(t, try(container(own, "xz", 1, []byte{2})), `"xz" is not supported`)
	expect(t, try(container(single(`'null'`), plain, 1<<60, nil)), "far more room")
	expect(t, try(container(single(`'null'`), plain, 1<<60, make([]byte, 100))), "far more room")
	_, err := new(inflater).inflate(zstandard, compress(zstandard, nil, make([]byte, 1<<20)), 1<<16)
	expect(t, fmt.Sprint(err), "inflate past")

	doubling := `{'type':'record','name':'T0','fields':[]}`
	for level := range 60 {
		doubling = fmt.Sprintf(`{'type':'record','name':'T%d','fields':[{'name':'a','type':%s},{'name':'b','type':'T%d'}]}`, level+1, doubling, level)
	}
	_, err = single(doubling).Columns()
	expect(t, fmt.Sprint(err), "more than the limit")
}

// FuzzFile has the schema mutated along with the rows. Whatever is read must come back from a file of our own.
func FuzzFile(f *testing.F) {
	columns := rt.Schema(f, everyColumn)
	for _, compression := range []string{"none", "snappy", "gzip"} {
		f.Add(rt.File(f, must.Get(NewFileEncoder(must.Get(SchemaOf(columns)), columns, time.UTC, compression)), rt.Random(columns, 3, 1)))
	}
	f.Add(container(single(`['null','int',{'type':'map','values':['string',{'type':'enum','name':'E','symbols':['A']}]}]`), plain, 1,
		[]byte("\x04\x02\x02k\x02\x00\x00")))
	f.Fuzz(func(t *testing.T, file []byte) {
		columns, err := ReadSchema(bytes.NewReader(file))
		if err != nil {
			return
		}
		splitter, err := new(Files).Split(bytes.NewReader(file), codec.Target{Schema: columns})
		if err != nil {
			return
		}
		if block, err := splitter.Next(); err == nil {
			decoded, damage := block.Decode()
			own, err := SchemaOf(columns)
			if damage == nil && err == nil && columns.NumFields() > 0 {
				encoder, decoder := must.Get(NewEncoder(own, columns, time.UTC)), must.Get(NewDecoder(own, nil, codec.Target{Schema: columns}))
				rt.Messages(t, encoder, decoder, decoded.Record)
			}
		}
	})
}

// FuzzEvolution reads a message of one schema with the columns, aliases and defaults of another.
func FuzzEvolution(f *testing.F) {
	types := []string{
		`'int'`, `['null','long','int']`, `['null','int','string']`, `['null']`, `{'type':'bytes','logicalType':'big-decimal'}`,
		`{'type':'map','values':['null',{'type':'record','name':'S','fields':[{'name':'x','type':'int','default':1}]}]}`,
		`['null','int',{'type':'record','name':'S','fields':[{'name':'y','type':['int','null']}]}]`, `{'type':'array','items':'null'}`,
	}
	for _, written := range types {
		for _, wanted := range types {
			reader := record(`{'name':'v','type':` + wanted + `},{'name':'w','type':{'type':'array','items':'int'},'default':[1]}`)
			f.Add(single(written).Text, reader.Text, []byte("\x02\x02"))
		}
	}
	f.Fuzz(func(_ *testing.T, written, wanted string, message []byte) {
		writer, writerErr := Parse(written)
		reader, readerErr := Parse(wanted)
		if writerErr != nil || readerErr != nil {
			return
		}
		if columns, err := reader.Columns(); err == nil {
			if decoder, err := NewDecoder(writer, reader, codec.Target{Schema: columns}); err == nil {
				rt.Rows(decoder.Decode([][]byte{message, nil, message}).Record)
			}
		}
	})
}

func BenchmarkOrders(b *testing.B) {
	rows := rt.Orders(b, 8192)
	own := must.Get(SchemaOf(rows.Schema()))
	rt.Benchmark(b, must.Get(NewEncoder(own, rows.Schema(), time.UTC)), must.Get(NewDecoder(own, nil, codec.Target{Schema: rows.Schema()})), rows)
}
