package csv

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/codec/json"
	"github.com/jobrun/jobrun/internal/codec/lex"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/schema"
)

func targetOf(text string) codec.Target { return codec.Target{Schema: must.Get(schema.Parse(text))} }

// show gives each row as its values in JSON.
func show(record arrow.Record) (rows []string) {
	for row := range int(record.NumRows()) {
		var values []string
		for _, column := range record.Columns() {
			values = append(values, string(schema.AppendJSON(nil, column, row)))
		}
		rows = append(rows, strings.Join(values, " "))
	}
	return rows
}

// read returns a file's rows, and its rejects or its error.
func read(r io.Reader, target codec.Target, options Options) (rows, faults []string) {
	splitter := must.Get(NewFiles(target, options)).Split(r)
	for {
		block, err := splitter.Next()
		if errors.Is(err, io.EOF) {
			return rows, faults
		} else if err != nil {
			return rows, append(faults, err.Error())
		}
		decoded := must.Get(block.Decode())
		rows = append(rows, show(decoded.Record)...)
		for _, reject := range decoded.Rejects {
			faults = append(faults, fmt.Sprintf("line %d (%s): %v", block.Line(reject.Row), block.Text(reject.Row), reject.Err))
		}
		block.Release()
	}
}

func TestFilesAsPeopleSaveThemGiveTheCleanRows(t *testing.T) {
	target := targetOf("{order_id: long, day: date, price: double, note: string}")
	want := []string{`1 "2024-02-01" 1234.0 "a,b"`, `2 "2024-01-31" 2.5 null`}
	for name, file := range map[string]string{
		"clean":           "order_id,day,price,note\n1,2024-02-01,1234,\"a,b\"\n2,2024-01-31,2.5,\n",
		"CRLF, no last":   "order_id,day,price,note\r\n1,2024-02-01,1234,\"a,b\"\r\n2,2024-01-31,2.5,",
		"CR":              "order_id,day,price,note\r1,2024-02-01,1234,\"a,b\"\r2,2024-01-31,2.5,\r",
		"German":          "order_id;day;price;note\n1;01.02.2024;1.234;a,b\n2;31.01.2024;2,5;\n",
		"French":          "order_id\tday\tprice\tnote\n1\t01/02/2024\t1\u202f234,00\ta,b\n2\t31/01/2024\t2,50\t\n",
		"American":        "order_id|day|price|note\n1|2/1/2024|1,234|a,b\n2|1/31/2024|2.5|\n",
		"hint":            "sep=~\norder_id~day~price~note\n1~1 Feb 2024~1234~a,b\n2~20240131~2.5~\n",
		"title and gaps":  "Orders; \"all\",,,\n\n,,,\norder_id,day,price,note\n\n1,2024-02-01,1234,\"a,b\"\n,,,\n \n2,2024-01-31,2.5,\n,,,\n",
		"header":          "\"NOTE\",extra, Order ID ,Price,day,\n\"a,b\",x,1,1234,2024-02-01,\n,y,2,2.5,2024-01-31\n",
		"spaces":          "order_id, day, price, note\n1, 2024-02-01, 1234, \"a,b\"\n2, 2024-01-31, 2.5, \n",
		"quoted":          "\"order_id\",\"day\",\"price\",\"note\"\n\"1\",\"2024-02-01\",\"1,234.00\",\"a,b\"\n\"2\",\"2024-01-31\",\"2.5\",\n",
		"extra delimiter": "order_id,day,price,note\n1,2024-02-01,1234,\"a,b\",\n2,2024-01-31,2.5,,\n",
	} {
		for _, r := range []io.Reader{strings.NewReader(file), iotest.OneByteReader(strings.NewReader(file))} {
			if rows, faults := read(r, target, Options{}); !slices.Equal(rows, want) || faults != nil {
				t.Errorf("%s: %q, %q", name, rows, faults)
			}
		}
	}
}

func TestFaultsNameThePlaceAndTheCause(t *testing.T) {
	for _, c := range []struct {
		schema, file string
		rows         int
		fault        string
	}{
		{"{a: int, b: int}", "a,b\n1,2\n\n3,x\n", 1, `line 4 (3,x): column b: "x" is not a whole number`},
		{"{a: int, b: int}", "a,b\n1,2\n3,1.900\n", 1, `"1.900" is not a whole number`},
		{"{a: int, b: int}", "title\na;c\n1;2\n", 0, `line 2: the header has no column "b"; it has "a", "c"`},
		{"{a: int, b: int}", "1,2\n", 0, `header: false`},
		{"{a: int, b: int}", "a\x00,\x00b\x00", 0, `set encoding`},
		{"{a: int, b: int}", "a,b,a\n", 0, `the column "a" twice`},
		{"{a: int, b: int}", "a,b\n1\n1,2\n", 1, `the header has 2 columns, but the row has 1`},
		{"{a: int, b: int}", "a,b\n1,2\n1,2,\n", 1, `needs quotes`},
		{"{a: int, b: int not null}", "a,b\n1,\n", 0, `column b: the value is missing`},
		{"{a: int, b: string}", "a,b\n1,\"x\n2,y\n3,\"z\"\n4,5\" disk\n", 3, `line 2 (1,"x): a cell opens with a quote`},
		{"{a: int, b: string}", "a,b\n1,\"x\n2,y\n", 1, `line 2 (1,"x): a cell opens with a quote`},
		{"{a: int, b: string}", "a,b\n1,\"x\ny\"\n2,caf\xe9\n", 1, `line 4 (2,caf` + "\xe9" + `): column b: "caf\xe9" is not valid UTF-8; set encoding`},
		{"a: date", "a\n01/02/2024\n", 0, `date_format`},
		{"a: date", "a\n31/01/2024\n01/31/2024\n01/02/2024\n", 2, `date_format`},
		{"{a: double, b: int}", "a;b\n1.234;1\n", 0, `with decimal: "." or ","`},
		{"a: double", "a\n1.5\n2.5\n\"1,5\"\n", 2, `"1,5" is not a number with the decimal mark "."`},
		{"a: int", "a\n1\nTotal\n", 1, `set skip_footer`},
		{"a: int", "a\nN/A\n", 0, `set null_text`},
		{"a: date", "a\n45322\n", 0, `is a number, not a date`},
		{"a: list<int>", "a\n\"[1,2]\"\n[x]\n", 1, `line 3 ([x]): column a: invalid JSON`},
	} {
		for _, used := range []*schema.Used{nil, new(schema.Used)} {
			target := targetOf(c.schema)
			target.Used = used
			if rows, faults := read(strings.NewReader(c.file), target, Options{}); len(rows) != c.rows || len(faults) != 1 || !strings.Contains(faults[0], c.fault) {
				t.Errorf("%q: %q, %q; want %s", c.file, rows, faults, c.fault)
			}
		}
	}
}

func TestSettingsLiftDoubts(t *testing.T) {
	options := Options{Header: NoHeader, Decimal: ",", dateFormat: "MM/dd/yy", NullText: "-1"}
	rows, faults := read(strings.NewReader("1.234;01/02/24;-1\n-1;-1;\"-1\"\n"), targetOf("{a: double, b: date, c: string}"), options)
	if want := []string{`1234.0 "2024-01-02" null`, `null null "-1"`}; !slices.Equal(rows, want) {
		t.Errorf("got %q, %q", rows, faults)
	}
	for _, bad := range []Options{{Delimiter: "ab"}, {Delimiter: `"`}, {Decimal: ";"}, {NullText: "a,b"}, {dateFormat: "YYYY"}} {
		if _, err := NewDecoder(targetOf("a: int"), bad); err == nil {
			t.Errorf("%+v was accepted", bad)
		}
	}
}

func TestAFileOfEmptyRowsHasNone(t *testing.T) {
	for _, file := range []string{"", "\n\n", "a", "a\n"} {
		if rows, faults := read(strings.NewReader(file), targetOf("a: int"), Options{}); rows != nil || faults != nil {
			t.Errorf("%q: %q, %q", file, rows, faults)
		}
	}
}

func TestLaterBlocksSettleEarlierDatesAndKeepQuotedLines(t *testing.T) {
	const row = "01/02/2024,\"one\n\"\"two\"\",\n\"\n"
	count := 3 * lex.BlockSize / len(row)
	rows, faults := read(strings.NewReader("d,s\n"+strings.Repeat(row, count)+"02/13/2024,\nx,\n"), targetOf("{d: date, s: string}"), Options{})
	if want := []string{`"2024-01-02" "one\n\"two\",\n"`, `"2024-02-13" null`}; len(rows) != count+1 || !slices.Equal(slices.Compact(rows), want) {
		t.Errorf("got %d rows, from %q", len(rows), rows[:min(1, len(rows))])
	}
	if len(faults) != 1 || !strings.HasPrefix(faults[0], fmt.Sprintf("line %d ", 3*count+3)) {
		t.Errorf("got %q", faults)
	}
}

func TestABadRecordRejectsItsWholeMessage(t *testing.T) {
	target := targetOf("{a: int not null, b: int}")
	target.SetNull = true
	decode := func(options Options, messages ...string) string {
		var raw [][]byte
		for _, message := range messages {
			raw = append(raw, []byte(message))
		}
		decoded := must.Get(NewDecoder(target, options)).Decode(raw)
		var rejected []int
		for _, reject := range decoded.Rejects {
			rejected = append(rejected, reject.Row)
		}
		return fmt.Sprintf("%q from %v, rejected %v, nulled %d", show(decoded.Record), decoded.Units, rejected, decoded.Nulled)
	}
	if got := decode(Options{}, "1,x\n2,3\r\n", "4,x\nx,5", "", `6,"`, `"7",`); got != `["1 null" "2 3" "7 null"] from [0 0 4], rejected [1 2 3], nulled 1` {
		t.Error(got)
	}
	if got := decode(Options{Header: NamedHeader}, "a,b\n1,2", "b,a\n3,4", "a\n5", "b,a\n6,7"); got != `["1 2" "4 3" "7 6"] from [0 1 3], rejected [2], nulled 0` {
		t.Error(got)
	}
}

func TestWhatIsWrittenReadsBackTheSame(t *testing.T) {
	target := targetOf("{s: string, n: long, f: double, g: float, m: 'decimal(38,3)', b: boolean, d: date, t: timestamp, y: bytes, l: list<string>, o: {k: int}}")
	record := must.Get(json.NewDecoder(target, json.Options{})).Decode([][]byte{[]byte(`[
		{"s":"","n":9007199254740993,"f":1.234,"g":0.1,"m":-1.234,"b":true,"d":"2024-02-01","t":"2024-02-01T01:02:03.004Z","y":"","l":["a,\"",null],"o":{"k":1}},
		{"s":" a;b,\"c\"\r\n","f":"NaN","y":"/w==","l":[]}, {"s":"NULL","n":0}, {"n":-1}, {"s":"=1\r"}]`)}).Record
	for _, options := range []Options{{}, {Delimiter: "tab", NullText: "NULL"}, {Delimiter: ";", Decimal: ","}, {Delimiter: ":", NullText: "0", dateFormat: "dd/MM/yyyy"}} {
		encoder := must.Get(NewFileEncoder(target.Schema, options))
		header, _, _ := encoder.Frame()
		file, _ := encoder.AppendRows(header, record)
		if rows, faults := read(strings.NewReader(string(file)), target, options); !slices.Equal(rows, show(record)) || len(rows) != 5 {
			t.Errorf("%+v wrote\n%s\nand read %q, %q", options, file, rows, faults)
		}
		var out codec.Messages
		must.Get(NewEncoder(target.Schema, options)).Encode(record, &out)
		if rows := show(must.Get(NewDecoder(target, options)).Decode([][]byte{out.At(0), out.At(1)}).Record); !slices.Equal(rows, show(record)[:2]) {
			t.Errorf("%+v wrote %s and read %q", options, out.Data, rows)
		}
	}
}

func TestARowOfNullsIsNoEmptyRow(t *testing.T) {
	for columns, want := range map[string]string{
		"{s: string, n: int, d: date}": `,"",`, "{l: list<int>}": `""`, "{s: string}": `""`, "{y: bytes, s: string}": `"",`,
	} {
		target := targetOf(columns)
		record := must.Get(json.NewDecoder(target, json.Options{})).Decode([][]byte{[]byte(`[{}, {"s":"","y":"","l":null}, {}]`)}).Record
		encoder := must.Get(NewFileEncoder(target.Schema, Options{}))
		header, _, _ := encoder.Frame()
		file, _ := encoder.AppendRows(header, record)
		if rows, _ := read(strings.NewReader(string(file)+",,\n"[3-len(record.Columns()):]), target, Options{}); len(rows) != 3 ||
			!isText(record.Column(strings.Index(want, `"`)).DataType()) && !slices.Equal(rows, show(record)) || !strings.HasSuffix(string(file), "\n"+want+"\n") {
			t.Errorf("%s wrote %q and read %q", columns, file, rows)
		}
	}
}

func TestGuardedTextIsNoFormula(t *testing.T) {
	target := targetOf(`{"@s": string, n: int}`)
	record := must.Get(NewDecoder(target, Options{})).Decode([][]byte{[]byte("=1+1,-1\n\"-a,b\",1")}).Record
	encoder := must.Get(NewFileEncoder(target.Schema, Options{GuardFormulas: true}))
	header, _, _ := encoder.Frame()
	if file, _ := encoder.AppendRows(header, record); string(file) != "'@s,n\n'=1+1,-1\n\"'-a,b\",1\n" {
		t.Errorf("wrote %s", file)
	}
}
