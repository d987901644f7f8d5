package json

import (
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/codec/lex"
	rt "github.com/jobrun/jobrun/internal/codec/roundtrip"
	"github.com/jobrun/jobrun/internal/must"
)

func readFile(columns string, options Options, r io.Reader) string {
	return fmt.Sprint(rt.ReadFile(NewSplitter(r, must.Get(NewDecoder(targetOf(columns), options))), nil))
}

// layOut puts white space between the tokens of text, which spaces part. The first ones get none.
func layOut(random *rand.Rand, text string, tight int) string {
	gaps := [][]string{{"", "\n"}, {"\n"}, {"", "", "", "\n", " ", "\r\n", "\n\n\t", "\r"}}[random.IntN(3)]
	var out strings.Builder
	for i, token := range strings.Fields(text) {
		out.WriteString(token)
		if i == tight-1 {
			out.WriteString("\n")
		} else if i >= tight {
			out.WriteString(gaps[random.IntN(len(gaps))])
		}
	}
	return out.String()
}

func TestTheLayoutNeverMatters(t *testing.T) {
	const row = `{ "x" : [ 1 , { "a" : 0 } , [ ] , { } ] , "rows" : { "a" : "}" } , "a" : %d }`
	random := rand.New(rand.NewPCG(3, 4))
	for trial := range 600 {
		count := random.IntN(4)
		if trial < 5 {
			count = lex.BlockSize / 40
		}
		var rows, want []string
		for i := range count {
			rows, want = append(rows, fmt.Sprintf(row, i)), append(want, fmt.Sprintf(`{"a":%d}`, i))
		}
		text, tight, options := strings.Join(rows, " "), 0, Options{}
		switch array := "[ " + strings.Join(rows, " , ") + " ]"; trial % 5 {
		case 1:
			tight = len(strings.Fields(row))
		case 2:
			text = array
		case 3:
			text, options.Envelope = `{ "n" : [ 1 ] , "rows" : `+array+` , "next" : { } }`, "rows"
		case 4:
			text, options.Envelope = strings.Repeat(`{ "rows" : `+array+` } `, 2), "rows"
			want = append(want, want...)
		}
		file := layOut(random, text, tight)
		readers := []io.Reader{strings.NewReader(file), iotest.DataErrReader(strings.NewReader(file))}
		if count < 4 {
			readers = append(readers, iotest.OneByteReader(strings.NewReader(file)))
		}
		for _, r := range readers {
			if got := readFile("a: int", options, r); got != fmt.Sprint(want, []string(nil), nil) {
				t.Fatalf("%.400q gave %.400s", file, got)
			}
		}
	}
}

func TestReadingCanResumeInsideAnEnvelope(t *testing.T) {
	const rows = lex.BlockSize / 10
	file := `{"rows":[` + strings.Repeat(`{"rows":{"a":0},"a":1},`, rows-1) + `{"a":1}],"more":false}`
	decoder := must.Get(NewDecoder(targetOf("a: int"), Options{Envelope: "rows"}))
	source := strings.NewReader(file)
	first, second := NewSplitter(source, decoder), NewSplitter(nil, decoder)
	done := must.Get(must.Get(first.Next()).Decode()).Record.NumRows()
	mark, _ := first.(codec.Resumer).Mark()
	if err := second.(codec.Resumer).Resume(mark, strings.NewReader(file[len(file)-source.Len()-mark.Ahead:])); err != nil {
		t.Fatal(err)
	}
	rest, rejects, err := rt.ReadFile(second, nil)
	if err != nil || rejects != nil || int(done)+strings.Count(fmt.Sprint(rest), `{"a":1}`) != rows {
		t.Errorf("read %d and then %d rows, with %v, %v", done, len(rest), rejects, err)
	}
}

func TestALongLineOfRecordsMayFollowAShortOne(t *testing.T) {
	const rows = lex.BlockSize / 3
	got := readFile("a: int", Options{}, strings.NewReader("{\"a\":1}\n"+strings.Repeat(`{"a":1}`, rows)))
	if strings.Count(got, `{"a":1}`) != rows+1 || !strings.HasSuffix(got, "[] <nil>") {
		t.Errorf("got %s", got[max(0, len(got)-200):])
	}
}

func TestTheRowsOfAnEnvelopeAreRecordsOfTheirOwn(t *testing.T) {
	for file, want := range map[string]string{
		"{\"rows\":[\n{\"a\":1},\n{\"a\":\"x\"}\n],\"n\":2}": `[{"a":1}] [3: column a: "x" is not a whole number] <nil>`,
		`{"rows":[{"a":1},{"a":"x"}]}`:                       `[{"a":1}] [1: column a: "x" is not a whole number] <nil>`,
		"{\"rows\":[{\"a\":1}]}\n{\"rows\":[{\"a\":2}\n":     `[{"a":1}] [2: invalid JSON`,
		"{\"rows\":[\n{\"a\":1}],\n\"n\":":                   `[] [] line 3: the JSON envelope has no closing bracket`,
		"{\"rows\":[\n{\"a\":1}]\n\"n\":2}":                  `[] [] line 3: the JSON envelope is damaged`,
	} {
		got := readFile("a: int", Options{Envelope: "rows"}, iotest.DataErrReader(strings.NewReader(file)))
		if !strings.HasPrefix(got, want) {
			t.Errorf("%q\n gave %s\n want %s", file, got, want)
		}
	}
}

func TestAnObjectOfAnotherShapeIsAReject(t *testing.T) {
	const columns, none = "{id: long, sum: double}", `reject 0: the object has none of the columns: it has "error"`
	checkCases(t, Options{}, false, []decodeCase{
		{columns, `{"error":"rate limit","retry":30}`, none},
		{columns, `[{"id":1},{"error":{}}]`, none},
		{columns, `{ }`, `{"id":null,"sum":null}`},
		{columns, `{"id":null,"error":1}`, `{"id":null,"sum":null}`},
		{columns, `{"\u0049D":1}`, `{"id":1,"sum":null}`},
	})
	checkCases(t, Options{Envelope: "data"}, false, []decodeCase{{columns, `{"error":"denied","data":null}`, none}})
	checkCases(t, Options{Paths: map[string]string{"id": "$.a.b", "sum": "$.l[0]"}}, false, []decodeCase{
		{columns, `{"error":1,"id":2}`, none},
		{columns, `[{"a":{"b":1}},{"error":1,"a":null,"l":[]}]`, none},
		{columns, `{"error":1,"a":{"c":1}}`, none},
		{columns, `{"a":{"B":null}}`, `{"id":null,"sum":null}`},
		{columns, `{"a":null,"l":[2]}`, `{"id":null,"sum":2.0}`},
	})
	checkCases(t, EFTL, false, []decodeCase{{columns, `{"error":1}`, none}})
	checkCases(t, Options{}, true, []decodeCase{{columns, `{"error":1}`, `{"id":null,"sum":null} nulled 1`}})
}

func TestAFileIsNotTakenForOneRowBecauseItsWrapperHasAColumn(t *testing.T) {
	const page = `{"id":77,"orders":[{"id":1,"sum":2.5},{"id":2,"sum":1}]}`
	for file, want := range map[string]string{
		page:                                   `set format: {envelope: "orders"}`,
		strings.ReplaceAll(page, ":[", ":[\n"): `set format: {envelope: "orders"}`,
		`{"id":77,"lines":[{"id":1}]}`:         `[{"id":77,"sum":null}] [] <nil>`,
		page + "\n" + `{"id":78}`:              `[{"id":77,"sum":null} {"id":78,"sum":null}] [] <nil>`,
	} {
		got := readFile("{id: long, sum: double}", Options{}, iotest.DataErrReader(strings.NewReader(file)))
		if !strings.Contains(got, want) {
			t.Errorf("%q gave %s", file, got)
		}
	}
}

func TestAllTimestampTypesComeBackExactly(t *testing.T) {
	const columns = "{n: timestamp(9), z: timestamp_ntz}"
	const row = `{"n":"2024-03-31T00:30:00.000000001Z","z":"2024-03-31T02:30:00.5"}`
	checkCases(t, Options{}, false, []decodeCase{
		{columns, row, row},
		{columns, `{"n":"2024-03-31T01:30:00+01:00"}`, `{"n":"2024-03-31T00:30:00Z","z":null}`},
		{columns, `{"z":"2024-03-31T02:30:00Z"}`, `reject 0: column z: "2024-03-31T02:30:00Z" has a time zone`},
		{columns, `{"n":20240331}`, `reject 0: column n: the value "20240331" is not of type timestamp(9)`},
	})
}

func TestBlocksAreCutByTheBytesThatTheyWillHold(t *testing.T) {
	const rows = 3000
	wide := rt.WideColumns(1000)
	for name, c := range map[string]struct{ columns, file string }{
		"lines":  {wide, strings.Repeat("{}\n", rows-1) + "{\"c0\":\n"},
		"array":  {wide, "[" + strings.Repeat("{\"c0\":1},\n", rows-1) + "1]"},
		"a list": {"l: [{" + wide + "}]", strings.Repeat("{\"l\":[null,{}]}\n", rows-1) + "{\"l\":1}"},
	} {
		splitter := NewSplitter(strings.NewReader(c.file), must.Get(NewDecoder(targetOf("{"+c.columns+"}"), Options{})))
		good, rejected, largest := rt.Weigh(t, splitter)
		if good != rows-1 || fmt.Sprint(rejected) != "[3000]" || largest > 2*codec.BatchBytes {
			t.Errorf("%s: %d rows, rejects on lines %v, and a batch of %d bytes", name, good, rejected, largest)
		}
	}
	swollen := "[" + strings.Repeat("{},", 6000) + "{}]"
	checkCases(t, Options{}, false, []decodeCase{
		{"{" + wide + "}", swollen, "reject 0: with its nulls"},
		{"l: [{" + wide + "}]", `{"l":` + swollen + "}", "reject 0: with its nulls"},
	})
}
