package protobuf

import (
	"bufio"
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/apache/arrow/go/v15/arrow"
	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	pr "google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/codec/json"
	rt "github.com/jobrun/jobrun/internal/codec/roundtrip"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/schema"
)

const full = `ok: true i32: -1 s32: -2147483648 sf32: -3 u32: 4294967295 f32: 4294967294 i64: 9007199254740993 s64: -9223372036854775808
	sf64: -5 u64: 18446744073709551615 f64: 18446744073709551614 ratio: 0.1 price: -0 first_name: "größe" blob: "\000\377" side: SELL
	maybe: 0 packed: [-1, 0, 300] loose: [0, 1.5] leg: {} legs: [{qty: 1 notes: ["", "a"]}, {}] counts: {key: "" value: 0}
	at: {seconds: -1 nanos: 999999000} boxed: {} cash: 0`

func load(name string) pr.MessageDescriptor {
	return must.Get(Load("testdata/sample.proto", name, nil))
}

// official returns the bytes that Google's library makes of a message in text form.
func official(t testing.TB, descriptor pr.MessageDescriptor, text string) []byte {
	message := dynamicpb.NewMessage(descriptor)
	if err := prototext.Unmarshal([]byte(text), message); err != nil {
		t.Fatal(err)
	}
	return must.Get(proto.MarshalOptions{Deterministic: true}.Marshal(message))
}

func fromJSON(t *testing.T, columns, rows string) arrow.Record {
	decoded := must.Get(json.NewDecoder(codec.Target{Schema: rt.Schema(t, columns)}, json.Options{})).Decode([][]byte{[]byte(rows)})
	if decoded.Rejects != nil {
		t.Fatal(decoded.Rejects)
	}
	return decoded.Record
}

func TestBytesMatchTheOfficialLibrary(t *testing.T) {
	sample := load("Sample")
	columns := must.Get(Schema(sample))
	messages := [][]byte{official(t, sample, full), nil, official(t, sample, `side: 7 leg: {notes: "`+strings.Repeat("x", 20000)+`"}`)}
	record := must.Get(NewDecoder(sample, codec.Target{Schema: columns})).Decode(messages).Record
	rt.Equal(t, rt.Rows(record)[:2], []string{
		`{"ok":true,"i32":-1,"s32":-2147483648,"sf32":-3,"u32":4294967295,"f32":4294967294,"i64":9007199254740993,"s64":-9223372036854775808,` +
			`"sf64":-5,"u64":18446744073709551615,"f64":18446744073709551614,"ratio":0.1,"price":-0.0,"first_name":"größe","blob":"AP8=","side":"SELL",` +
			`"maybe":0,"packed":[-1,0,300],"loose":[0.0,1.5],"leg":{"qty":0,"notes":[]},"legs":[{"qty":1,"notes":["","a"]},{"qty":0,"notes":[]}],` +
			`"counts":[{"key":"","value":0}],"at":"1969-12-31T23:59:59.999999Z","boxed":0,"card":null,"cash":0}`,
		`{"ok":false,"i32":0,"s32":0,"sf32":0,"u32":0,"f32":0,"i64":0,"s64":0,"sf64":0,"u64":0,"f64":0,"ratio":0.0,"price":0.0,"first_name":"",` +
			`"blob":"","side":"NONE","maybe":null,"packed":[],"loose":[],"leg":null,"legs":[],"counts":[],"at":null,"boxed":null,"card":null,"cash":null}`,
	})
	for i, got := range rt.Encode(t, must.Get(NewEncoder(sample, columns, nil)), record, 0) {
		if !bytes.Equal(got, messages[i]) {
			t.Errorf("message %d is\n%x, want\n%x", i, got, messages[i])
		}
	}
}

func TestReadingIntoDeclaredColumns(t *testing.T) {
	sample := load("Sample")
	for _, c := range []struct{ columns, texts, want string }{
		{"firstName: date, side: int, u64: long", `first_name: "2024-01-31" side: BUY u64: 7`, `{"firstName":"2024-01-31","side":1,"u64":7}`},
		{"i32: int, leg: {qty: int, notes: list<string>}", `i32: 1 leg: {qty: 1 notes: "a"} + i32: 2 leg: {notes: "b"}`, `{"i32":2,"leg":{"qty":1,"notes":["a","b"]}}`},
		{"card: string", `card: "x" + cash: 1`, `{"card":null}`},
		{"at: string", `at: {nanos: 1}`, `{"at":"1970-01-01T00:00:00.000000001Z"}`},
		{"at: {nanos: int}", `at: {nanos: 1}`, `{"at":{"nanos":1}}`},
		{"at: timestamp(9)", `at: {seconds: -1 nanos: 1}`, `{"at":"1969-12-31T23:59:59.000000001Z"}`},
		{"at: timestamp(9)", `at: {seconds: 99999999999}`, `error: field "at" is outside the range`},
		{"first_name: timestamp_ntz", `first_name: "2024-03-31T02:30:00"`, `{"first_name":"2024-03-31T02:30:00"}`},
		{"at: timestamp", `at: {nanos: 1}`, `error: field "at" is finer than the microseconds`},
		{"at: timestamp", `at: {seconds: 9223372036854775807}`, `error: field "at": 9223372036854775807 seconds`},
		{"u64: long", `u64: 18446744073709551615`, `error: column "u64"`},
		{"maybe: int not null", ``, `error: column "maybe" is null`},
	} {
		var message []byte
		for text := range strings.SplitSeq(c.texts, "+") {
			message = append(message, official(t, sample, text)...)
		}
		got := rt.Outcome(must.Get(NewDecoder(sample, codec.Target{Schema: rt.Schema(t, c.columns)})), string(message))
		if len(got) != 1 || !strings.HasPrefix(got[0], c.want) {
			t.Errorf("%s as %s gave %q, want %s", c.texts, c.columns, got, c.want)
		}
	}
}

func TestRejectsNameTheirMessages(t *testing.T) {
	tree := load("Tree")
	decoded := must.Get(NewDecoder(tree, codec.Target{Schema: rt.Schema(t, "name: string")})).
		Decode([][]byte{[]byte("\x0a\x05cut"), []byte("\x0a\x01\xff"), official(t, tree, `name: "oak"`), []byte("\x08\x01")})
	var rejected []int
	for _, reject := range decoded.Rejects {
		rejected = append(rejected, reject.Row)
	}
	rt.Equal(t, []string{fmt.Sprint(rt.Rows(decoded.Record), decoded.Units, rejected)}, []string{`[{"name":"oak"}] [2] [0 1 3]`})
}

func TestWhatAFieldCannotHoldIsRefused(t *testing.T) {
	sample := load("Sample")
	for _, c := range []struct{ columns, good, bad, want string }{
		{"i32: long", `1`, `2147483648`, `column "i32"`},
		{"i32: int", `0`, `null`, "make the field optional"},
		{"u32: int", `1`, `-1`, "-1 is not a value of uint32"},
		{"u64: long", `1`, `-1`, "-1 is not a value of uint64"},
		{"side: string", `"BUY"`, `"HOLD"`, `"HOLD" is not a value of shop.Sample.Side`},
		{"packed: list<long>", `null`, `[null]`, "null element"},
		{"counts: [{key: string, value: int}]", `[]`, `[{"key":"a","value":1},{"key":"a","value":2}]`, `the key "a" twice`},
		{"card: string, cash: long", `"x"`, `"x", "cash": 1`, "one oneof"},
	} {
		name, _, _ := strings.Cut(c.columns, ":")
		record := fromJSON(t, c.columns, fmt.Sprintf(`[{%[1]q: %[2]s}, {%[1]q: %[3]s}]`, name, c.bad, c.good))
		var out codec.Messages
		failed := must.Get(NewEncoder(sample, record.Schema(), nil)).Encode(record, &out)
		if len(failed) != 1 || failed[0].Row != 0 || !strings.Contains(failed[0].Err.Error(), c.want) || fmt.Sprint(out.Rows) != "[1]" {
			t.Errorf("%s: wrote rows %v and refused %v", c.columns, out.Rows, failed)
		}
	}
}

func TestFaultsArePlainBeforeTheRun(t *testing.T) {
	second := func(_ any, err error) string { return fmt.Sprint(err) }
	for want, got := range map[string]string{
		"set message to one of shop.Sample, shop.Tree": second(Load("testdata/sample.proto", "", nil)),
		`did you mean "shop.Tree"`:                     second(Load("testdata/sample.proto", "shop.Trea", nil)),
		"shop.Tree holds itself":                       second(Schema(load("Tree"))),
		`did you mean "name"`:                          second(NewEncoder(load("Tree"), rt.Schema(t, "nam: string"), nil)),
		"is declared":                                  second(NewDecoder(load("Tree"), codec.Target{Schema: rt.Schema(t, "name: list<int>")})),
	} {
		if !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestADescriptorSetNeedsNoStandardImports(t *testing.T) {
	path := filepath.Join(t.TempDir(), "sample.desc")
	set := &descriptorpb.FileDescriptorSet{File: []*descriptorpb.FileDescriptorProto{protodesc.ToFileDescriptorProto(load("Order").ParentFile())}}
	if err := os.WriteFile(path, must.Get(proto.Marshal(set)), 0o600); err != nil {
		t.Fatal(err)
	}
	got := must.Get(Schema(must.Get(Load(path, "shop.Order", nil))))
	rt.Equal(t, []string{schema.Describe(got.Fields())}, []string{schema.Describe(rt.Orders(t, 0).Schema().Fields())})
}

func TestFilesAreLengthDelimited(t *testing.T) {
	order, record := load("Order"), rt.Orders(t, 7000)
	target := codec.Target{Schema: record.Schema()}
	file := rt.File(t, must.Get(NewFileEncoder(order, record.Schema(), nil)), record)
	first := dynamicpb.NewMessage(order)
	if err := protodelim.UnmarshalFrom(bufio.NewReader(bytes.NewReader(file)), first); err != nil || first.Get(order.Fields().ByName("id")).Int() != 1e6 {
		t.Errorf("the official library read %v, %v", first, err)
	}
	rows, _, _ := rt.ReadFile(NewSplitter(bytes.NewReader(file), order, target))
	rt.Equal(t, rows, rt.Rows(record))
	if _, _, err := rt.ReadFile(NewSplitter(bytes.NewReader(file[:len(file)-1]), order, target)); !strings.HasPrefix(fmt.Sprint(err), "record 7000: the file is cut short") {
		t.Errorf("a cut file gave %v", err)
	}
}

// FuzzAgainstTheOfficialLibrary checks that any bytes mean to us what their canonical form does.
func FuzzAgainstTheOfficialLibrary(f *testing.F) {
	sample := load("Sample")
	f.Add(official(f, sample, full))
	// The library orders a map and keeps the last of equal keys, where we list the entries as they come.
	all := must.Get(Schema(sample))
	fields, counts := all.Fields(), all.FieldIndices("counts")[0]
	decoder := must.Get(NewDecoder(sample, codec.Target{Schema: schema.Of(append(fields[:counts], fields[counts+1:]...)...)}))
	f.Fuzz(func(t *testing.T, data []byte) {
		ours, message := rt.Outcome(decoder, string(data)), dynamicpb.NewMessage(sample)
		if strings.HasPrefix(ours[0], "{") && (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(data, message) == nil {
			rt.Equal(t, ours, rt.Outcome(decoder, string(must.Get(proto.Marshal(message)))))
		}
	})
}

func BenchmarkOrders(b *testing.B) {
	order, record := load("Order"), rt.Orders(b, 4096)
	rt.Benchmark(b, must.Get(NewEncoder(order, record.Schema(), nil)), must.Get(NewDecoder(order, codec.Target{Schema: record.Schema()})), record)
}
