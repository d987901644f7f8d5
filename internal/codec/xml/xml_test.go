package xml

import (
	"bytes"
	stdxml "encoding/xml"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/codec"
	rt "github.com/jobrun/jobrun/internal/codec/roundtrip"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/schema"
)

const everyType = rt.Scalars + ", tags: list<string>, grid: list<list<int>>, trader: {id: int, desk: string}, legs: [{item: int, on: list<date>}]"

func target(t testing.TB, columns string) codec.Target {
	return codec.Target{Schema: rt.Schema(t, columns)}
}

func rowsOf(t *testing.T, columns, message string) arrow.Record {
	return must.Get(NewDecoder(target(t, columns), Options{})).Decode([][]byte{[]byte(message)}).Record
}

func TestEveryValueComesBack(t *testing.T) {
	to := target(t, everyType)
	record := rt.Random(to.Schema, 3000, 1)
	for _, options := range []Options{{}, {Root: "orders", Record: "order", Attributes: []string{"id", "name"}}} {
		rt.Messages(t, must.Get(NewEncoder(to.Schema, options)), must.Get(NewDecoder(to, options)), record)

		file := rt.File(t, must.Get(NewFileEncoder(to.Schema, options)), record.NewSlice(0, 7), record.NewSlice(7, 3000))
		rows, rejects, err := rt.ReadFile(NewSplitter(iotest.HalfReader(bytes.NewReader(file)), to, Options{}))
		if err != nil || rejects != nil {
			t.Fatal(err, rejects)
		}
		rt.Equal(t, rows, rt.Rows(record))
		if err := stdxml.Unmarshal(file, new(struct{})); err != nil {
			t.Errorf("the standard library refuses the file: %v", err)
		}
	}
}

func TestTheDefaultShapeIsSiddhis(t *testing.T) {
	const message = `<events><event><name>A &amp; &lt;B&gt;</name><age>1</age></event></events>`
	record := rowsOf(t, "name: string, age: int", message)
	rt.Equal(t, []string{string(rt.Encode(t, must.Get(NewEncoder(record.Schema(), Options{})), record, 0)[0])}, []string{message})
}

func TestReading(t *testing.T) {
	const ab = "a: int, b: string"
	for _, c := range []struct {
		columns, message, want string
		options                Options
	}{
		{ab, `<events><event><a>1</a></event><event><b xsi:nil="true"/><A> 2 </A></event></events>`, `{"a":1,"b":null} {"a":2,"b":null}`, Options{}},
		{ab, "\uFEFF<?xml version='1.0'?><!DOCTYPE o SYSTEM 'o.dtd'><!-- c --><o:order><o:a>1</o:a><x><y/></x></o:order> <!-- c -->", `{"a":1,"b":null}`, Options{}},
		{ab, `<order a='1' b="x &quot;>&#x1F600;"/>`, `{"a":1,"b":"x \">😀"}`, Options{}},
		{ab, "<e><a/><b>x<![CDATA[<&>]]><!-- c -->\r\ny</b></e>", `{"a":null,"b":"x<&>\ny"}`, Options{}},
		{ab, `<events/>`, ``, Options{}},
		{ab, `<r><head><a>9</a></head><all><o><a>1</a></o><o a="2"/></all></r>`, `{"a":1,"b":null} {"a":2,"b":null}`, Options{Record: "o"}},
		{ab, `<o><p><q c="EUR">5</q></p></o>`, `{"a":5,"b":"EUR"}`, Options{Paths: map[string]string{"a": "p/q", "b": "p/q/@c"}}},
		{"t: list<int>, a: int", `<o><t>1</t><a>0</a><t>2</t></o>`, `{"t":[1,2],"a":0}`, Options{}},
		{"t: list<int>", `<o><t> <n>1</n> <n>2</n> </t></o>`, `{"t":[1,2]}`, Options{}},
		{"l: [{q: int}]", `<o><l><x/><q>1</q></l><l q="2"/></o>`, `{"l":[{"q":1},{"q":2}]}`, Options{}},

		{ab, `{"a": 1}`, `is not XML`, Options{}},
		{ab, `<e><a>x</a></e>`, `error: column "a": "x"`, Options{}},
		{ab, `<events><event><a>1</a></event><event><a>x</a></event></events>`, `error: column "a": "x"`, Options{}},
		{ab, `<e><a>1</a><a>2</a></e>`, `"a" occurs twice`, Options{}},
		{ab, `<e><b>x<i>y</i></b></e>`, `where text is expected`, Options{}},
		{ab, `<e><a>1</b></e>`, `ends with the tag of`, Options{}},
		{ab, `<e><a>1</a>`, `cut short`, Options{}},
		{ab, `<e><a>1</a></e><e/>`, `follows the end`, Options{}},
		{ab, `<e><b>a & b</b></e>`, `write & as &amp;`, Options{}},
		{ab, `<e><b>&#0;</b></e>`, `not a predefined entity`, Options{}},
		{ab, `<e><b>&big;</b></e>`, `not a predefined entity`, Options{}},
		{ab, `<!DOCTYPE e [<!ENTITY big "text">]><e><b>&big;</b></e>`, `entities are never expanded`, Options{}},
		{ab, "<e><b>\xff</b></e>", `not valid UTF-8`, Options{}},
		{ab, `<r><o><x>1</x></o></r>`, `none of the schema's columns`, Options{}},
		{ab, `<r><o><a>1</a></o></r>`, `no record element "order"`, Options{Record: "order"}},
		{ab, `<r/>`, `not "orders"`, Options{Root: "orders"}},
		{ab, `<e><a/>` + strings.Repeat("<x>", 200), `limit of 100 levels`, Options{}},
		{"a: int not null, b: string", `<e><b/></e>`, `declared not null`, Options{}},
		{"s: {a: int}", `<e><s>text</s></e>`, `where elements are expected`, Options{}},
	} {
		got := strings.Join(rt.Outcome(must.Get(NewDecoder(target(t, c.columns), c.options)), c.message), " ")
		if isRow := c.want == "" || c.want[0] == '{'; isRow && got != c.want || !isRow && (!strings.HasPrefix(got, "error") || !strings.Contains(got, c.want)) {
			t.Errorf("%s\n gave %s\n want %s", c.message, got, c.want)
		}
	}
}

func TestSetNullKeepsTheRow(t *testing.T) {
	to := target(t, "a: int, b: string, c: int")
	to.SetNull = true
	decoded := must.Get(NewDecoder(to, Options{})).Decode([][]byte{[]byte(`<e><a>x</a><b><i/><j/></b><c>3</c></e>`)})
	rt.Equal(t, append(rt.Rows(decoded.Record), fmt.Sprint(decoded.Nulled)), []string{`{"a":null,"b":null,"c":3}`, "2"})
}

func TestWhatXMLCannotHoldIsRefused(t *testing.T) {
	columns := rt.Schema(t, "a: string")
	rows := schema.NewRecordBuilder(columns, 3)
	for _, text := range []string{"bell\a", "fine", "\uFFFF"} {
		rows.Columns[0].AppendString(text)
	}
	var out codec.Messages
	failed := must.Get(NewEncoder(columns, Options{Root: "event"})).Encode(rows.Finish(), &out)
	if len(failed) != 2 || string(out.Data) != "<event><a>fine</a></event>" {
		t.Errorf("wrote %q and refused %v", out.Data, failed)
	}
	if _, err := NewEncoder(rt.Schema(t, "unit price: int"), Options{}); err == nil {
		t.Error("a name with a space was accepted")
	}
}

func TestFiles(t *testing.T) {
	read := func(file string) string {
		rows, rejects, err := rt.ReadFile(NewSplitter(strings.NewReader(file), target(t, "a: string"), Options{Record: "o"}))
		return fmt.Sprint(rows, rejects, err)
	}
	for file, want := range map[string]string{
		"<r>\n<o><a>1</a></o>\n<o>\n<a>2</b></o>\n<o><o/><!-- </o> --><a>3</a></o></r>": `[{"a":"1"} {"a":"3"}] [3: element "a" ends with the tag of "b"] <nil>`,
		"<?xml version='1.0' encoding='ISO-8859-1'?><r><o a='\xe9'/></r>":               `[{"a":"é"}] [] <nil>`,
		"<r>\n<o><a>1</a></o>\n": `[] [] line 2: the XML is cut short`,
		"<r><o a='1'/></r>\n<r>": `[] [] line 1: "<r>" follows the end of the root element`,
		"<r><p a='1'/></r>":      `[] [] line 1: the XML has content but no record element "o"; name the right one as record`,
		"":                       `[] [] <nil>`,
	} {
		if got := read(file); got != want {
			t.Errorf("%q\n gave %s\n want %s", file, got, want)
		}
	}
	broken := io.MultiReader(strings.NewReader("<r>"+strings.Repeat(" ", 200)), iotest.ErrReader(io.ErrUnexpectedEOF))
	if _, _, err := rt.ReadFile(NewSplitter(broken, target(t, "a: string"), Options{})); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a failed read gave %v", err)
	}
}

func FuzzAgainstTheStandardLibrary(f *testing.F) {
	for _, seed := range []string{"<a>x &lt;<![CDATA[y]]>\r\n</a>", `<s b="&#65;"><l><i>1</i></l></s><!-- c --><?p?>`, "<l><b/></l><l b='1'/>"} {
		f.Add(seed)
	}
	to := target(f, "a: string, s: {b: string, l: list<int>}, l: [{b: bytes}]")
	options := Options{Record: "e"}
	decoder := must.Get(NewDecoder(to, options))
	f.Fuzz(func(t *testing.T, content string) {
		message := "<e>" + content + "</e>"
		decoded := decoder.Decode([][]byte{[]byte(message), []byte(content)})
		inFile, _, _ := rt.ReadFile(NewSplitter(strings.NewReader(message), to, options))
		if len(decoded.Units) == 0 || decoded.Units[0] != 0 {
			return
		}
		if strings.Contains(content, "</") { // a root without elements may be a file without records
			rt.Equal(t, inFile, rt.Rows(decoded.Record)[:1])
		}
		var theirs struct {
			A *string `xml:"a"`
		}
		if a := decoded.Record.Column(0); stdxml.Unmarshal([]byte(message), &theirs) == nil && theirs.A != nil && a.IsValid(0) {
			rt.Equal(t, []string{a.ValueStr(0)}, []string{*theirs.A})
		}
	})
}

func BenchmarkOrders(b *testing.B) {
	record := rt.Orders(b, 4096)
	rt.Benchmark(b, must.Get(NewEncoder(record.Schema(), Options{})), must.Get(NewDecoder(codec.Target{Schema: record.Schema()}, Options{})), record)
}
