package json

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/schema"
)

func targetOf(text string) codec.Target { return codec.Target{Schema: must.Get(schema.Parse(text))} }

func encode(record arrow.Record, options Options) string {
	text, rejects := must.Get(NewFileEncoder(record.Schema(), options, false)).AppendRows(nil, record)
	for _, reject := range rejects {
		text = fmt.Appendf(text, "reject %d: %v\n", reject.Row, reject.Err)
	}
	return strings.TrimSpace(string(text))
}

// outcome shows rows as JSON, and then the rejects.
func outcome(decoded codec.Decoded) string {
	text := encode(decoded.Record, Options{})
	for _, reject := range decoded.Rejects {
		text += fmt.Sprintf("\nreject %d: %v", reject.Row, reject.Err)
	}
	if decoded.Nulled > 0 {
		text += fmt.Sprintf(" nulled %d", decoded.Nulled)
	}
	return strings.TrimSpace(text)
}

func decode(target codec.Target, options Options, messages ...string) codec.Decoded {
	var raw [][]byte
	for _, message := range messages {
		raw = append(raw, []byte(message))
	}
	return must.Get(NewDecoder(target, options)).Decode(raw)
}

type decodeCase struct{ schema, message, want string }

// checkCases wants the exact rows, or the start of a reject. It also checks that an unused column gives the same verdict.
func checkCases(t *testing.T, options Options, setNull bool, cases []decodeCase) {
	t.Helper()
	for _, c := range cases {
		target := targetOf(c.schema)
		target.SetNull = setNull
		all := decode(target, options, c.message)
		if got := outcome(all); got != c.want && (!strings.HasPrefix(c.want, "reject") || !strings.HasPrefix(got, c.want)) {
			t.Errorf("%s as %s\n got %s\nwant %s", c.message, c.schema, got, c.want)
		}
		target.Used = new(schema.Used)
		if none := decode(target, options, c.message); fmt.Sprint(none.Rejects, none.Nulled) != fmt.Sprint(all.Rejects, all.Nulled) {
			t.Errorf("%s as %s, unused: %s", c.message, c.schema, outcome(none))
		}
	}
}

func TestValuesConvertOnlyWithOneMeaning(t *testing.T) {
	checkCases(t, Options{}, false, []decodeCase{
		{"a: long", `{"a":9007199254740993}`, `{"a":9007199254740993}`},
		{"a: long", ` { "x" : [ {} , null ] , "a" : -2.0e1 } `, `{"a":-20}`},
		{"a: long", `{"a":"12"}`, `{"a":12}`},
		{"a: long", `{"a":1.9}`, `reject 0: column a: "1.9" is not a whole number`},
		{"a: long", `{"a":true}`, `reject 0: column a:`},
		{"a: long", `{"a":012}`, `reject 0: invalid JSON`},
		{"a: long", `{"a":1,}`, `reject 0: invalid JSON`},
		{"a: long", `{"a":1}x`, `reject 0: invalid JSON`},
		{"a: long", "{\"a\":1}\x00", `reject 0: invalid JSON`},
		{"a: long", ``, `reject 0: invalid JSON: expected an object, found the end`},
		{"a: long", "{\"x\":\"\xff\"}", `reject 0: invalid JSON: a string is not valid UTF-8`},
		{"a: long", `{"x":` + strings.Repeat("[", 100) + strings.Repeat("]", 100) + `}`, `reject 0: nested deeper`},
		{"a: long", `{"a":null,"x":` + strings.Repeat("[", 99) + strings.Repeat("]", 99) + `}`, `{"a":null}`},
		{"a: long", `[{"a":1},{"a":2}]`, "{\"a\":1}\n{\"a\":2}"},
		{"a: long", `[{"a":1},{"a":"x"}]`, "reject 0: column a"},
		{"a: long", `{"a":1,"a":2}`, `{"a":2}`},
		{"a: long", `{"\u0061":1}`, `{"a":1}`},
		{"a: long", `{"A":1}`, `{"a":1}`},
		{"a: long", `{"A":"x","a":1,"A":3}`, `{"a":1}`},
		{"a: int", `{"a":2147483648}`, `reject 0: column a: "2147483648" is out of range`},
		{"a: long not null", `{}`, `reject 0: column a: the value is missing`},
		{"a: double", `{"a":1}`, `{"a":1.0}`},
		{"a: double", `{"a":-0.0}`, `{"a":-0.0}`},
		{"a: double", `{"a":-Infinity}`, `reject 0: invalid JSON: it has no bare NaN or Infinity`},
		{"a: double", `{"a":"NaN"}`, `{"a":"NaN"}`},
		{"a: float", `{"a":0.1}`, `{"a":0.1}`},
		{"a: decimal(5,2)", `{"a":-1.5}`, `{"a":-1.50}`},
		{"a: decimal(5,2)", `{"a":1000}`, `reject 0: column a`},
		{"a: boolean", `[{"a":true},{"a":false},{"a":1}]`, "{\"a\":true}\n{\"a\":false}\n{\"a\":true}"},
		{"a: string", `{"a":"\ud83d\ude00\né\u0001"}`, `{"a":"😀\né\u0001"}`},
		{"a: string", `{"a":"\ud83d"}`, `reject 0: column a`},
		{"a: string", `{"a":1.50}`, `{"a":"1.50"}`},
		{"a: string", `{"a":{"b": 1}}`, `{"a":"{\"b\": 1}"}`},
		{"a: bytes", `{"a":"AAH+/w=="}`, `{"a":"AAH+/w=="}`},
		{"a: date", `{"a":"2024-02-29"}`, `{"a":"2024-02-29"}`},
		{"a: date", `{"a":"01/02/2024"}`, `reject 0: column a: "01/02/2024" can be read as more than one date`},
		{"a: timestamp", `{"a":"2024-01-31T10:15:00.120Z"}`, `{"a":"2024-01-31T10:15:00.12Z"}`},
		{"a: timestamp", `{"a":"2024-01-31T10:15:00+01:00"}`, `{"a":"2024-01-31T09:15:00Z"}`},
		{"a: timestamp", `{"a":1700000000}`, `reject 0: column a`},
		{"a: {b: int not null, c: list<int>}", `[{"a":{"c":[1,null],"b":2}},{}]`, "{\"a\":{\"b\":2,\"c\":[1,null]}}\n{\"a\":null}"},
		{"a: {b: int}", `{"a":{"b":[]}}`, `reject 0: column a.b`},
		{"a: [{b: list<list<string>>}]", `{"a":[{"b":[["x"],[]]},{}]}`, `{"a":[{"b":[["x"],[]]},{"b":null}]}`},
	})
}

func TestSetNullKeepsTheRow(t *testing.T) {
	checkCases(t, Options{}, true, []decodeCase{
		{"{a: int, b: {c: int, d: int}}", `{"a":"x","b":{"c":[1],"d":2}}`, `{"a":null,"b":{"c":null,"d":2}} nulled 2`},
		{"a: list<list<int>>", `[{"a":[[1],[2,"x"]]},{"a":[[3]]}]`, "{\"a\":null}\n{\"a\":[[3]]} nulled 1"},
		{"a: int not null", `{"a":"x"}`, `reject 0: column a: "x"`},
		{"a: int", `{"a":"x",}`, `reject 0: invalid JSON`},
	})
}

func TestEnvelopeIsOptional(t *testing.T) {
	options := Options{Envelope: "event"}
	checkCases(t, options, false, []decodeCase{
		{"a: int", `[{"event":{"a":1}},{"a":2},{"a":9,"event":[{"a":3}]}]`, "{\"a\":1}\n{\"a\":2}\n{\"a\":3}"},
		{"a: int", `{"event":{"a":"undefined"}}`, `{"a":null}`},
		{"a: int", `{"Event":[{"a":1}]}`, `reject 0: the object has none of the columns, but its member "Event" has`},
	})
	checkCases(t, Options{}, false, []decodeCase{
		{"a: int", `[{"event":{"a":1}},{"event":{"a":2}}]`, `reject 0: the object has none of the columns, but its member "event" has`},
	})
	if got := encode(decode(targetOf("a: int"), options, `{"a":1}`).Record, options); got != `{"event":{"a":1}}` {
		t.Errorf("wrote %s", got)
	}
}

func TestPathsReachIntoObjectsAndArrays(t *testing.T) {
	const columns = "{x: int, y: int, z: string, a: {b: int}, all: string}"
	options := Options{Paths: map[string]string{"x": "$.a.b", "y": "$.l[1].v", "z": "$['k.k']", "all": "$"}}
	checkCases(t, options, false, []decodeCase{
		{columns, `{"l":[0,{"v":2}],"a":{"b":1}}`, `{"x":1,"y":2,"z":null,"a":{"b":1},"all":"{\"l\":[0,{\"v\":2}],\"a\":{\"b\":1}}"}`},
		{columns, `{"l":[],"k.k":3}`, `{"x":null,"y":null,"z":"3","a":null,"all":"{\"l\":[],\"k.k\":3}"}`},
		{columns, `{"l":1}`, `reject 0: column y: the value "1" is not an array`},
	})
	for column, path := range map[string]string{"x": "$..a", "y": "$.a[*]", "nope": "$.a"} {
		if _, err := NewDecoder(targetOf(columns), Options{Paths: map[string]string{column: path}}); err == nil {
			t.Errorf("%s: %s was accepted", column, path)
		}
	}
}

func TestDateFormatAppliesBothWays(t *testing.T) {
	options := Options{DateFormat: `dd/MM/yyyy`}
	const message = `{"d":"01/02/2024","t":"2024-02-01T10:00:00Z"}`
	record := decode(targetOf("{d: date, t: timestamp}"), options, message).Record
	if plain, back := encode(record, Options{}), encode(record, options); !strings.Contains(plain, `"2024-02-01"`) || back != message {
		t.Errorf("read %s and wrote %s", plain, back)
	}
}

func TestRowsKnowTheirMessagesAndUnusedFieldsAreNull(t *testing.T) {
	target := targetOf("{a: int, s: {b: string, c: string}}")
	target.Used = schema.UsePath("s", "c")
	decoded := decode(target, Options{}, `{"a":1,"s":{"b":"b","c":"c"}}`, `{"s":{"c":"lost"},"a":"x"}`, `[]`, `[{},{"s":{}}]`)
	const want = `{"a":null,"s":{"b":null,"c":"c"}}
{"a":null,"s":null}
{"a":null,"s":{"b":null,"c":null}}
reject 1: column a: "x" is not a whole number`
	if got := outcome(decoded); got != want || fmt.Sprint(decoded.Units) != "[0 3 3]" {
		t.Errorf("got %s from %v", got, decoded.Units)
	}
}

func TestALaterBatchLeavesAnEarlierOneAlone(t *testing.T) {
	decoder := must.Get(NewDecoder(targetOf("{a: list<string>, b: {c: int}}"), Options{}))
	messages := []string{`{"a":["x",null],"b":null}`, `{"a":["yy"],"b":{"c":1}}`, `{"a":null,"b":{"c":2}}`}
	var batches []codec.Decoded
	for _, message := range messages {
		batches = append(batches, decoder.Decode([][]byte{[]byte(message)}))
	}
	for i, batch := range batches {
		if got := outcome(batch); got != messages[i] {
			t.Errorf("got %s, want %s", got, messages[i])
		}
	}
}

func TestARowCostsNoAllocation(t *testing.T) {
	target := targetOf(fuzzSchema)
	decoder, encoder := must.Get(NewDecoder(target, Options{})), must.Get(NewEncoder(target.Schema, Options{}))
	messages := slices.Repeat([][]byte{[]byte(seeds[0]), []byte(seeds[1])}, 5000)
	if n := testing.AllocsPerRun(3, func() { encoder.Encode(decoder.Decode(messages).Record, new(codec.Messages)) }); n > 1000 {
		t.Errorf("%d rows took %v allocations", len(messages), n)
	}
}

func TestEFTLTypesFitOnlyTheirOwnColumns(t *testing.T) {
	checkCases(t, EFTL, true, []decodeCase{
		{"a: long", `{"a":1e+15}`, `{"a":1000000000000000}`},
		{"a: long", `{"a":"1"}`, `{"a":null} nulled 1`},
		{"a: long", `{"a":{"_d_":1.5}}`, `{"a":null} nulled 1`},
		{"a: list<boolean>", `{"a":[1,0,2]}`, `{"a":[true,false,false]}`},
		{"a: list<double>", `{"a":[{"_d_":2},{ "_d_" : 1.5E300 },{"_d_":"+Inf"},1.5]}`, `{"a":[2.0,1.5e+300,"Infinity",1.5]}`},
		{"a: double", `{"a":9007199254740993}`, `{"a":null} nulled 1`},
		{"a: double", `{"a":{"_m_":1}}`, `{"a":null} nulled 1`},
		{"a: string", `{"a":1}`, `{"a":null} nulled 1`},
		{"a: timestamp", `{"a":{"_m_":-1}}`, `{"a":"1969-12-31T23:59:59.999Z"}`},
		{"a: timestamp", `{"a":"2024-01-31T10:15:00Z"}`, `{"a":null} nulled 1`},
		{"a: date", `{"a":{"_m_":1}}`, `{"a":null} nulled 1`},
		{"a: list<decimal(5,2)>", `{"a":["1.5",2,{"_d_":2.25}]}`, `{"a":[1.50,2.00,2.25]}`},
		{"a: {b: int}", `{"a":{"_o_":"AA=="}}`, `{"a":null} nulled 1`},
	})
}

func TestEFTLWritesWhatItReads(t *testing.T) {
	options := EFTL
	target := targetOf("{b: boolean, f: list<double>, t: timestamp, d: date, o: bytes, n: 'decimal(5,2)', m: [{k: int}], none: int}")
	const message = `{"b":1,"f":[{"_d_":1.0},{"_d_":"NaN"}],"t":{"_m_":1700000000123},"d":{"_m_":-86400000},"o":{"_o_":"AAE="},"n":"1.50","m":[{"k":1},{}]}`
	if got := encode(decode(target, options, message).Record, options); got != message {
		t.Errorf("wrote %s", got)
	}
	got := encode(decode(target, Options{}, `{"f":[null]}`, `{}`, `{"t":"2024-01-31T10:15:00.0001Z"}`).Record, options)
	if !strings.HasPrefix(got, "{}\nreject 0: column f: an eFTL array") || !strings.Contains(got, "reject 2: column t:") {
		t.Errorf("wrote %s", got)
	}
	for _, columns := range []string{"a: list<list<int>>", "a: [{b: list<bytes>}]", "_d_: int"} {
		if _, err := NewEncoder(targetOf(columns).Schema, options); err == nil {
			t.Errorf("%s was accepted", columns)
		}
	}
}

func TestMembersGivesRawValues(t *testing.T) {
	var got []string
	visit := func(key, value []byte) error {
		got = append(got, string(key), string(value))
		return nil
	}
	if err := Members([]byte(` {"op":7, "body" : {"s":"}\"","l":[{}]},"t":"x"}`+"\n"), visit); err != nil ||
		strings.Join(got, " ") != `op 7 body {"s":"}\"","l":[{}]} t "x"` {
		t.Errorf("got %q, %v", got, err)
	}
	for _, bad := range []string{``, `[]`, `{`, `{"`, "{\"\n:1}", `{"a"}`, `{"a":}`, `{"a":1,}`, `{"a":{}`, `{"a":"x}`, `{}x`} {
		if Members([]byte(bad), visit) == nil {
			t.Errorf("%s was accepted", bad)
		}
	}
}
