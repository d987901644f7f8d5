package text

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/internal/codec"
	rt "github.com/jobrun/jobrun/internal/codec/roundtrip"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/schema"
)

func TestEveryValueComesBack(t *testing.T) {
	target := codec.Target{Schema: rt.Schema(t, rt.Scalars)}
	record := rt.Random(target.Schema, 5000, 1)
	rt.Messages(t, must.Get(NewEncoder(target.Schema)), must.Get(NewDecoder(target, Options{})), record)
	rows, rejects, err := rt.ReadFile(NewSplitter(bytes.NewReader(rt.File(t, must.Get(NewFileEncoder(target.Schema)), record)), target, Options{}))
	if err != nil || rejects != nil {
		t.Fatal(err, rejects)
	}
	rt.Equal(t, rows, rt.Rows(record))
}

func TestTheDefaultShapeIsSiddhis(t *testing.T) {
	const message = "name:\"A \"B\"\",\nage:1,\ncountry:null"
	columns := rt.Schema(t, "name: string, age: int, country: string")
	record := must.Get(NewDecoder(codec.Target{Schema: columns}, Options{})).Decode([][]byte{[]byte(message)}).Record
	rt.Equal(t, rt.Rows(record), []string{`{"name":"A \"B\"","age":1,"country":null}`})
	rt.Equal(t, []string{string(rt.Encode(t, must.Get(NewEncoder(columns)), record, 0)[0])}, []string{message})
}

func TestReading(t *testing.T) {
	for _, c := range []struct{ template, message, want string }{
		{"", "a:1\n~~~~~~~~~~\nB: \"x:y\",\r\nother:2,\r\na:2\r\n", `{"a":1,"b":null} {"a":2,"b":"x:y"}`},
		{"", "a:x", `error: column "a": "x"`},
		{"", "a:1\nb:\"x\"", `error: column "a": "1\nb:\"x\"" does not end with a comma`},
		{"", "a:1,\na:2", `error: column "a" occurs twice`},
		{"", `{"a":1}`, `error: "{\"a\":1}" holds none`},
		{"", "hello", `error: "hello" is not name:value`},
		{"", "", `error: the message is empty`},
		{"[{{a}}] {{ b }}!", "[12] so] it is!!\n", `{"a":12,"b":"so] it is!"}`},
		{"{{b}};{{a}}", ";", `{"a":null,"b":""}`},
		{"[{{a}}] {{b}}", "12] x", `error: the text does not start`},
		{"[{{a}}] {{b}}", "[12 x", `error: the text lacks the template's "] "`},
	} {
		decoder := must.Get(NewDecoder(codec.Target{Schema: rt.Schema(t, "a: int, b: string")}, Options{Template: c.template}))
		if got := strings.Join(rt.Outcome(decoder, c.message), " "); !strings.HasPrefix(got, c.want) {
			t.Errorf("%q\n gave %s\n want %s", c.message, got, c.want)
		}
	}
}

func TestATemplateReadsLinesOfAFile(t *testing.T) {
	target := codec.Target{Schema: rt.Schema(t, "a: int, b: string")}
	rows, rejects, err := rt.ReadFile(NewSplitter(strings.NewReader("1 x\r\n\r\nbad\n2 y"), target, Options{Template: "{{a}} {{b}}\n"}))
	rt.Equal(t, []string{fmt.Sprint(rows, rejects, err)}, []string{`[{"a":1,"b":"x"} {"a":2,"b":"y"}] [3: the text lacks the template's " " after column "a"] <nil>`})
}

func TestTemplatesThatCannotBeReadAreRefused(t *testing.T) {
	for _, template := range []string{"{{a}}{{b}}", "{{a}}", "{{a}} {{a}} {{b}}", "{{a + 1}} {{b}}", "{{a}} {{b"} {
		if _, err := NewDecoder(codec.Target{Schema: rt.Schema(t, "a: int, b: string")}, Options{Template: template}); err == nil {
			t.Errorf("%s was accepted", template)
		}
	}
}

// FuzzAStringComesBackOrIsRefused also feeds the decoder whatever it makes up.
func FuzzAStringComesBackOrIsRefused(f *testing.F) {
	for _, seed := range []string{"x\",\nb:\"y", "x\n~~~~~~~~~~\na:1", "x,\r\n", ",", "\n"} {
		f.Add(seed)
	}
	columns := rt.Schema(f, "a: string, b: string")
	encoder, decoder := must.Get(NewEncoder(columns)), must.Get(NewDecoder(codec.Target{Schema: columns}, Options{}))
	f.Fuzz(func(t *testing.T, value string) {
		rt.Outcome(decoder, value)
		rows := schema.NewRecordBuilder(columns, 1)
		for _, column := range rows.Columns {
			column.AppendString(strings.ToValidUTF8(value, "?"))
		}
		if record := rows.Finish(); encoder.Encode(record, new(codec.Messages)) == nil {
			rt.Messages(t, encoder, decoder, record)
		}
	})
}

func BenchmarkOrders(b *testing.B) {
	orders := rt.Orders(b, 4096)
	fields, columns := orders.Schema().Fields(), orders.Columns()
	flat := array.NewRecord(schema.Of(append(fields[:6], fields[8])...), append(columns[:6:6], columns[8]), -1)
	rt.Benchmark(b, must.Get(NewEncoder(flat.Schema())), must.Get(NewDecoder(codec.Target{Schema: flat.Schema()}, Options{})), flat)
}
