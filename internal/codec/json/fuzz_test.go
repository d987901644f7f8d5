package json

import (
	"bytes"
	standard "encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/schema"
)

const fuzzSchema = "{s: string, n: long, i: int, f: double, g: float, m: 'decimal(6,2)', b: boolean, d: date, t: timestamp, " +
	"y: bytes, a_name_longer_than_two_words: long, l: list<long>, o: {s: string, l: [{f: double}]}}"

var seeds = []string{
	`{"s":"a\"é\ud83d\ude00","n":-9007199254740993,"i":7,"f":12.25,"g":0.1,"m":1.5,"b":true,"d":"2024-01-31",` +
		`"t":"2024-01-31T10:15:00.12Z","y":"AAE=","a_name_longer_than_two_words":1,"l":[1,null],"o":{"s":"x","l":[{"f":1e3}]},"x":[{},false]}`,
	`{"N" : 1, "n" : "2", "n": 30, "s": "plain", "f": 0.5, "i": 10}`,
	`{"f":{"_d_":1.5},"t":{"_m_":1},"y":{"_o_":"AA=="},"o":{"l":[{"f":{"_d_":"NaN"}}]},"b":1}`,
	`{"rows":[{"n":1}],"x":[]}`,
	`[ {"a":1},` + "\n" + `{"a":[2]} ]`,
	"{\n  \"a\": 1\n}\n{\"a\":2}\n",
	"{\"a\":1}\r\n\n{\"a\":2}\n{\"a\":3}",
}

func fuzz(f *testing.F, check func(*testing.T, []byte)) {
	for _, seed := range seeds {
		f.Add([]byte(seed))
	}
	f.Fuzz(check)
}

func FuzzDecoder(f *testing.F)  { fuzz(f, decoderCheck()) }
func FuzzEFTL(f *testing.F)     { fuzz(f, eftlCheck()) }
func FuzzSplitter(f *testing.F) { fuzz(f, checkSplitter) }

func TestChangedSeedsAgreeWithTheStandardLibrary(t *testing.T) {
	const alphabet = "0123456789..,,::-+eTZ \"\"\\{}[]\r\n\x00\xb0\xffnu"
	random := rand.New(rand.NewPCG(1, 2))
	checks := []func(*testing.T, []byte){decoderCheck(), eftlCheck(), checkSplitter}
	for range 2000 {
		text := seeds[random.IntN(len(seeds))]
		for range random.IntN(4) {
			at, c := random.IntN(len(text)+1), random.IntN(len(alphabet))
			text = text[:at] + alphabet[c:c+random.IntN(2)] + text[min(at+random.IntN(2)*random.IntN(4), len(text)):]
		}
		for _, check := range checks {
			check(t, []byte(text))
		}
	}
}

// expect builds a value the slow way, from what encoding/json sees.
func expect(b *schema.Builder, raw standard.RawMessage) error {
	switch t := b.Type.(type) {
	case *arrow.StructType:
		var members map[string]standard.RawMessage
		if err := standard.Unmarshal(raw, &members); err != nil || members == nil {
			b.AppendNull()
			return err
		}
		for i, field := range t.Fields() {
			value, found := members[field.Name]
			if !found {
				if slices.ContainsFunc(slices.Collect(maps.Keys(members)), func(k string) bool { return strings.EqualFold(k, field.Name) }) {
					return io.EOF // a map cannot tell which of them came last
				}
				value = []byte("null")
			}
			if err := expect(b.Children[i], value); err != nil {
				return err
			}
		}
		b.EndStruct()
		return nil
	case *arrow.ListType:
		var elements []standard.RawMessage
		if err := standard.Unmarshal(raw, &elements); err != nil || elements == nil {
			b.AppendNull()
			return err
		}
		for _, element := range elements {
			if err := expect(b.Children[0], element); err != nil {
				return err
			}
		}
		b.EndList()
		return nil
	}
	text := string(raw)
	if text == "null" {
		b.AppendNull()
		return nil
	}
	if raw[0] == '"' {
		_ = standard.Unmarshal(raw, &text)
	}
	return b.AppendParsed([]byte(text), nil)
}

func decoderCheck() func(*testing.T, []byte) {
	target := targetOf(fuzzSchema)
	lenient, unused := target, target
	lenient.SetNull, unused.Used = true, schema.UsePath("o", "s")
	strictly, leniently, partly := must.Get(NewDecoder(target, Options{})), must.Get(NewDecoder(lenient, Options{})), must.Get(NewDecoder(unused, Options{}))
	return func(t *testing.T, message []byte) {
		messages := [][]byte{message}
		got := strictly.Decode(messages)
		if part := partly.Decode(messages); fmt.Sprint(part.Rejects) != fmt.Sprint(got.Rejects) {
			t.Fatalf("%q: %v with unused columns, else %v", message, part.Rejects, got.Rejects)
		}
		valid := standard.Valid(message) && utf8.Valid(message)
		object := bytes.HasPrefix(bytes.TrimSpace(message), []byte("{"))
		rejects := leniently.Decode(messages).Rejects
		refused := rejects != nil && !errors.Is(rejects[0].Err, schema.ErrTooDeep) && !errors.Is(rejects[0].Err, errNoColumns)
		if !valid && (rejects == nil || got.Rejects == nil) || valid && object && refused {
			t.Fatalf("%q: valid is %v, but rejects are %v", message, valid, rejects)
		}
		members := map[string]standard.RawMessage{}
		err := Members(message, func(key, value []byte) error {
			var name string
			_ = standard.Unmarshal([]byte(`"`+string(key)+`"`), &name)
			members[name] = value
			return nil
		})
		if !valid || !object {
			return
		}
		var want map[string]standard.RawMessage
		if standard.Unmarshal(message, &want) != nil || err != nil || !reflect.DeepEqual(members, want) {
			t.Fatalf("%q has the members %q, %v", message, members, err)
		}
		if got.Rejects != nil {
			return
		}
		b := schema.NewBuilder(arrow.StructOf(target.Schema.Fields()...), 1)
		if err := expect(b, message); err == io.EOF { //nolint:errorlint // it is never wrapped
			return
		} else if err != nil || string(schema.AppendJSON(nil, b.Finish(), 0)) != outcome(got) {
			t.Fatalf("%q gave %s, %v", message, outcome(got), err)
		}
		if text := outcome(got); !standard.Valid([]byte(text)) {
			t.Fatalf("wrote %s", text)
		}
	}
}

func eftlCheck() func(*testing.T, []byte) {
	target, options := targetOf(fuzzSchema), EFTL
	target.SetNull = true
	decoder := must.Get(NewDecoder(target, options))
	return func(t *testing.T, message []byte) {
		got := decoder.Decode([][]byte{message})
		if got.Rejects == nil && !standard.Valid(message) {
			t.Fatalf("%q was accepted", message)
		}
		if text := encode(got.Record, options); got.Record.NumRows() == 1 && text[0] == '{' {
			if again := encode(decode(target, options, text).Record, options); again != text {
				t.Fatalf("%s came back as %s", text, again)
			}
		}
	}
}

// checkSplitter checks that a file gives the same units however it is cut, and that valid JSON is never damaged.
func checkSplitter(t *testing.T, file []byte) {
	whole, err := split(bytes.NewReader(file))
	if trickled, trickleErr := split(iotest.OneByteReader(bytes.NewReader(file))); whole != trickled || (err == nil) != (trickleErr == nil) {
		t.Fatalf("%q gave %q, %v, and byte by byte %q, %v", file, whole, err, trickled, trickleErr)
	}
	var objects []map[string]any
	if standard.Unmarshal(file, &objects) != nil || len(objects) == 0 || objects[0] == nil {
		return
	}
	if err != nil || strings.Count(whole, ":")+strings.Count(whole, "!") < len(objects) {
		t.Fatalf("%q gave %q, %v", file, whole, err)
	}
}
