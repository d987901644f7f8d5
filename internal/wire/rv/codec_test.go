package rv

import (
	stdjson "encoding/json"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"go.uber.org/goleak"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/codec/json"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/orders"
	"github.com/jobrun/jobrun/schema"
)

const patience = time.Minute

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("os/signal.loop")) }

func deliveriesOf(messages ...[]byte) (deliveries []Delivery) {
	for _, message := range messages {
		deliveries = append(deliveries, Delivery{Subject: subjectOf("A.B"), Message: message})
	}
	return deliveries
}

func rowsOf(record arrow.Record) (rows []string) {
	all := array.RecordToStructArray(record)
	for row := range all.Len() {
		rows = append(rows, string(schema.AppendJSON(nil, all, row)))
	}
	return rows
}

// show decodes messages, and returns the rows as JSON with what went wrong. No columns means the payload.
func show(columns string, naming Naming, setNull bool, messages ...[]byte) string {
	special := Special{Subject: "subject"}
	if columns == "" {
		columns, special.Payload = "{payload: string}", "payload"
	}
	decoded := must.Get(NewDecoder(codec.Target{Schema: must.Get(schema.Parse(columns)), SetNull: setNull}, naming, special)).Decode(deliveriesOf(messages...))
	parts := rowsOf(decoded.Record)
	for i := 0; special.Payload != "" && i < len(parts); i++ {
		parts[i] = string(schema.AppendText(nil, decoded.Record.Column(0), i))
	}
	for _, reject := range decoded.Rejects {
		parts = append(parts, fmt.Sprintf("reject %d: %v", reject.Row, reject.Err))
	}
	if decoded.Nulled > 0 {
		parts = append(parts, fmt.Sprint("nulled ", decoded.Nulled))
	}
	return strings.Join(parts, " ")
}

func encodeRecord(record arrow.Record, options EncoderOptions, subject string) (frames codec.Messages, failed []schema.RowError) {
	text := []byte(subject)
	failed = must.Get(NewEncoder(record.Schema(), options)).Encode(record, func(int) ([]byte, error) { return text, nil }, nil, &frames)
	return frames, failed
}

func encode(t testing.TB, columns string, options EncoderOptions, subject, row string) (codec.Messages, []schema.RowError) {
	t.Helper()
	decoded := must.Get(json.NewDecoder(codec.Target{Schema: must.Get(schema.Parse(columns))}, json.Options{})).Decode([][]byte{[]byte(row)})
	if len(decoded.Rejects) > 0 {
		t.Fatal(decoded.Rejects[0].Err)
	}
	return encodeRecord(decoded.Record, options, subject)
}

func messagesOf(frames codec.Messages) (messages [][]byte) {
	for i := range frames.Ends {
		messages = append(messages, find(frames.At(i), "data").Value)
	}
	return messages
}

const everyType = `{b: boolean, i: int, l: long, f: float, d: double, m: "decimal(12,2)", s: string, o: bytes, day: date, at: timestamp,
	in: {x: int, in: {y: string}}, is: list<int>, ls: list<long>, fs: list<float>, ds: list<double>, ss: list<string>, ms: [{k: long, s: string}]}`

func everyValue(text string) string {
	return `{"b":true,"i":-2147483648,"l":9007199254740993,"f":0.1,"d":-1.5,"m":12.30,"s":"` + text + `","o":"AP8=","day":"2024-02-29","at":"2106-02-07T06:28:15.999999Z",` +
		`"in":{"x":null,"in":{"y":"` + text + `"}},"is":[1,-2],"ls":[],"fs":[1.5],"ds":[2.5,3.5],"ss":["","` + text + `"],"ms":[{"k":1,"s":null},{"k":null,"s":"z"}]}`
}

func TestEveryColumnTypeComesBackAsItWasSent(t *testing.T) {
	for _, name := range []string{"utf-8", "iso-8859-1"} {
		charset := must.Get(CharsetOf(name))
		for _, size := range []int{0, 116, 117, 118, 119, 120, 29996, 29997, 29998, 29999, 70000} {
			row := everyValue(strings.Repeat("x", size) + "é")
			frames, failed := encode(t, everyType, EncoderOptions{Charset: charset}, "A", row)
			if got := show(everyType, Naming{Charset: charset}, false, messagesOf(frames)...); got != row || failed != nil {
				t.Errorf("%s, %d bytes: got %.700s; %v", name, size, got, failed)
			}
		}
	}
}

func TestFieldTypesAndRowsThatCannotBeSent(t *testing.T) {
	for _, c := range []struct{ column, as, value, want string }{
		{"long", "u8", "255", "u8 255"},
		{"int", "i16", "-32768", "i16 -32768"},
		{"long", "u64", "9223372036854775807", "u64 9223372036854775807"},
		{"int", "ipport", "7500", "ipport 7500"},
		{"list<int>", "u16", "[1,65535]", "u16 array [1,65535]"},
		{"string", "ipaddr", `"192.0.2.1"`, `ipaddr "192.0.2.1"`},
		{"string", "xml", `"<a>é</a>"`, `xml "<a>é</a>"`},
		{"long", "u8", "256", `column "v": 256 does not fit into u8`},
		{"long", "u64", "-1", `column "v": -1 does not fit into u64`},
		{"string", "ipaddr", `"::1"`, `column "v": "::1" is not an IPv4 address`},
		{"{s: string}", "message", `{"s":"a\u0000b"}`, `column "v.s": a Rendezvous string cannot hold a zero byte`},
		{"string", "string", `"€"`, `column "v": it has a character that the connection's encoding lacks`},
		{"list<int>", "i32", "[1,null]", `column "v": a Rendezvous array cannot hold a null`},
		{"timestamp", "datetime", `"1969-12-31T23:59:59.5Z"`, `column "v": only times from 1970 to 2106 can be sent`},
	} {
		options := EncoderOptions{Charset: must.Get(CharsetOf("latin1")), Types: map[string]string{"v": c.as}}
		frames, failed := encode(t, "{absent: int, v: "+c.column+"}", options, "A", `{"v":`+c.value+"}")
		var got string
		for _, bad := range failed {
			got = bad.Err.Error()
		}
		for _, message := range messagesOf(frames) {
			f, payload := find(message, "v"), show("", Naming{Charset: options.Charset}, false, message)
			got = fmt.Sprint(scalar{f.Type, len(f.Value)}, " ", strings.TrimSuffix(strings.TrimPrefix(payload, `{"v":`), "}"))
		}
		if got != c.want {
			t.Errorf("%s as %s: got %s, want %s", c.value, c.as, got, c.want)
		}
	}
}

func TestFieldsFindTheirColumns(t *testing.T) {
	deep := Int("x", 1)
	for range 100 {
		deep = Nested("m", deep)
	}
	good, falseLength := Message(Int("a", 7)), Message(Text("a", "hello"))
	falseLength[headerSize+4] = 100
	raw := func(t Type, value string) []byte {
		return Message(Field{Name: []byte("a"), Type: t, Value: []byte(value)})
	}
	for _, c := range []struct {
		columns  string
		setNull  bool
		messages [][]byte
		want     string
	}{
		{`{price: int, Qty: int}`, true, [][]byte{Message(Int("PRICE", 1), Int("price", 2), Int("price", 3), Int("qty", 4))}, `{"price":2,"Qty":4}`},
		{`{m_a: int, n_a: int}`, true, [][]byte{Message(Nested("m", Int("a", 1)), Int("m_a", 2), Int("n_a", 3), Nested("n", Int("a", 4)))}, `{"m_a":1,"n_a":3}`},
		{`{subject: string}`, true, [][]byte{Message(Text("subject", "forged"))}, `{"subject":"A.B"}`},
		{`{a: string}`, true, [][]byte{raw(255, "\xff"), raw(32, "secret")}, `{"a":null} {"a":null} nulled 2`},
		{`{b: int}`, false, [][]byte{Message(Field{Name: []byte("a"), Type: 200}, Int("b", 1))}, `{"b":1}`},
		{`{a: boolean}`, false, [][]byte{raw(TypeBool, "\x00\x00\x00\x01")}, `{"a":true}`},
		{`{a: timestamp}`, true, [][]byte{raw(TypeDateTime, "\x00\x00\x00\x00\x01\x00\x00\x00")}, `{"a":null} nulled 1`},
		{`{a: int}`, false, [][]byte{Message(Text("a", "7")), good}, `{"a":7} reject 0: column "a": the field is of type string, and the value does not fit into int`},
		{`{b: int, a: int not null}`, true, [][]byte{Message(Text("b", "")), good}, `{"b":null,"a":7} reject 0: column "a" is missing, but is declared not null`},
		{`{a: int}`, true, [][]byte{good, falseLength, good}, `{"a":7} {"a":7} reject 1: ` + errLength.Error()},
		{`{a: list<string>}`, true, [][]byte{raw(TypeStringArray, "\xff\xff\xff\xffa\x00")}, `reject 0: ` + errLength.Error()},
		{`{a: string}`, true, [][]byte{raw(TypeXML, "\x7a\xff\xff\xff\xffx")}, `reject 0: ` + errTooBig.Error()},
		{`{a: string}`, true, [][]byte{raw(TypeXML, "\x7a\x03\xff\xff\xffx")}, `reject 0: ` + errBadXML.Error()},
		{"", true, [][]byte{raw(TypeReal, "7 bytes")}, `reject 0: field "a": ` + errBadValue.Error()},
		{"", true, [][]byte{Message(deep)}, `reject 0: field "m": ` + errTooDeep.Error()},
		{"", true, [][]byte{Message(Text("a", "\xe9"))}, `reject 0: field "a": ` + errUndecodable.Error()},
	} {
		if got := show(c.columns, Naming{}, c.setNull, c.messages...); got != c.want {
			t.Errorf("%s:\n got %s\nwant %s", c.columns, got, c.want)
		}
	}
}

func TestUnusedColumnsAreCheckedAndNotBuilt(t *testing.T) {
	for used, want := range map[*schema.Used]string{schema.UsePath("b"): `{"a":null,"b":2}`, new(schema.Used): `{"a":null,"b":null}`} {
		decoder := must.Get(NewDecoder(codec.Target{Schema: must.Get(schema.Parse(`{a: {x: int}, b: int}`)), Used: used}, Naming{}, Special{}))
		decoded := decoder.Decode(deliveriesOf(Message(Nested("a", Text("x", "")), Int("b", 1)), Message(Nested("a", Int("x", 1)), Int("b", 2))))
		if got := rowsOf(decoded.Record); !slices.Equal(got, []string{want}) || len(decoded.Rejects) != 1 {
			t.Errorf("got %v with rejects %v, want %s", got, decoded.Rejects, want)
		}
	}
}

func TestInflatedXMLCountsTowardsTheWeightOfADelivery(t *testing.T) {
	frames, _ := encode(t, "{m: {x: string}}", EncoderOptions{Types: map[string]string{"m.x": "xml"}}, "A", `{"m":{"x":"`+strings.Repeat("a", 1<<20)+`"}}`)
	if d := deliveriesOf(messagesOf(frames)...)[0]; len(d.Message) > 1<<12 || d.Weight() < 1<<20 {
		t.Errorf("a message of %d bytes weighs %d", len(d.Message), d.Weight())
	}
}

func TestAFalseFrameLengthTakesNoMemory(t *testing.T) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := (&frames{from: strings.NewReader("\x03\xff\xff\xff\x99\x55\xee\xaa and no more")}).next()
	if runtime.ReadMemStats(&after); err == nil || after.TotalAlloc-before.TotalAlloc > 4<<20 {
		t.Errorf("allocated %d bytes; error %v", after.TotalAlloc-before.TotalAlloc, err)
	}
}

func FuzzDecode(f *testing.F) {
	frames, _ := encode(f, everyType, EncoderOptions{Types: map[string]string{"s": "xml"}}, "A.B", everyValue("é"))
	f.Add(frames.Data[headerSize:])
	f.Add(messagesOf(frames)[0][headerSize:])
	columns := schema.Of(append(must.Get(schema.Parse(everyType)).Fields(), schema.Column("in_in_y", schema.String))...)
	decoders := []*Decoder{
		must.Get(NewDecoder(codec.Target{Schema: columns, SetNull: true}, Naming{IDAsName: true}, Special{})),
		must.Get(NewDecoder(codec.Target{Schema: columns, SetNull: true, Used: schema.UsePath("ms")}, Naming{IDAsName: true}, Special{})),
	}
	f.Fuzz(func(t *testing.T, fields []byte) {
		message := endMessage(append([]byte(emptyMessage), fields...), 0)
		var e envelope
		if e.scan(message) == nil && e.subject != nil {
			conn := &Conn{options: Options{OnAdvisory: func(a Advisory) { a.Subject() }}}
			conn.dispatch(message)
			subjectOf("*.>").Matches(e.subject)
		}
		deliveries := deliveriesOf(message, messagesOf(frames)[0])
		deliveries[0].Weight()
		all, pruned := decoders[0].Decode(deliveries), decoders[1].Decode(deliveries)
		rows := rowsOf(all.Record)
		if len(rows)+len(all.Rejects) != 2 || !strings.HasPrefix(rows[len(rows)-1], strings.TrimSuffix(everyValue("é"), "}")) || !utf8.ValidString(rows[0]) {
			t.Errorf("the rows are %q", rows)
		}
		if len(pruned.Rejects) != len(all.Rejects) || pruned.Nulled != all.Nulled {
			t.Errorf("pruning changed the outcome from %+v to %+v", all, pruned)
		}
		if payload, err := newReading(Naming{}).appendObject(nil, message, 1); err == nil && (!stdjson.Valid(payload) || !utf8.Valid(payload)) {
			t.Errorf("the payload is not JSON: %q", payload)
		}
	})
}

func BenchmarkOrders(b *testing.B) {
	const rows = 4096
	record := orders.New(1).Record(rows)
	frames, _ := encodeRecord(record, EncoderOptions{}, "ORDER.NEW")
	deliveries := deliveriesOf(messagesOf(frames)...)
	decoder := must.Get(NewDecoder(codec.Target{Schema: record.Schema()}, Naming{}, Special{}))
	if !slices.Equal(rowsOf(decoder.Decode(deliveries).Record), rowsOf(record)) {
		b.Fatal("the orders did not come back as they were sent")
	}
	for name, work := range map[string]func(){
		"encode": func() { encodeRecord(record, EncoderOptions{}, "ORDER.NEW") },
		"decode": func() { decoder.Decode(deliveries) },
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			b.SetBytes(int64(len(frames.Data)))
			for b.Loop() {
				work()
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*rows), "ns/row")
		})
	}
}
