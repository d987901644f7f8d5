package csv

import (
	"bytes"
	standardjson "encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/codec/json"
	"github.com/jobrun/jobrun/internal/codec/lex"
	"github.com/jobrun/jobrun/internal/must"
)

// wholeAndByByte returns readers that cut the text nowhere, and everywhere.
func wholeAndByByte(text string) []io.Reader {
	return []io.Reader{strings.NewReader(text), iotest.OneByteReader(strings.NewReader(text))}
}

func TestEachSettingGivesTheSameRowsInFilesAndMessages(t *testing.T) {
	target := targetOf("{id: long, note: string}")
	for name, c := range map[string]struct {
		options    Options
		text, want string
	}{
		"quote":            {Options{Quote: "'"}, "id,note\n1,'it''s,\n\"x\"'\n2,\"y\"\n3,''", `1 "it's,\n\"x\""|2 "\"y\""|3 ""`},
		"no quote":         {Options{Delimiter: "tab", Quote: "none"}, "id\tnote\n1\t\"a\n2\tb\"\n3\t\"\"\n", `1 "\"a"|2 "b\""|3 "\"\""`},
		"quote confirmed":  {Options{Delimiter: "tab", Quote: `"`}, "id\tnote\n1\t\"a\n2\tb\"\n", `1 "a\n2\tb"`},
		"escape":           {Options{Escape: `\`}, `id,note` + "\n" + `1,"a \"b\" \\"` + "\n" + `2,c\,d\` + "\ne\n" + `3,C:\temp\` + "\n", `1 "a \"b\" \\"|2 "c,d\ne"|3 "C:\\temp\\"`},
		"escape is quote":  {Options{Escape: `"`}, "id,note\n1,\"a\"\"\"\n", `1 "a\""`},
		"database dump":    {Options{Quote: "none", Escape: `\`, NullText: `\N`}, "id,note\n1,a\\tb\\n\n\\N,\\\\N\n", `1 "a\tb\n"|null "\\N"`},
		"long delimiter":   {Options{Delimiter: "||"}, "note||id\r\na|b||1\r\n\r\n\"c||\"||2\r\n|d||3\r\n", `1 "a|b"|2 "c||"|3 "|d"`},
		"word delimiter":   {Options{Delimiter: "<SEP>"}, "id<SEP>note\n1<SEP><SE\n", `1 "<SE"`},
		"wide delimiter":   {Options{Delimiter: "§"}, "id§note\n1§£5\n", `1 "£5"`},
		"skip_rows":        {Options{SkipRows: 3}, "7,\"open\n\nid,note\nnote,id\na,1\n", `1 "a"`},
		"skip_footer":      {Options{SkipFooter: 2}, "id,note\n1,a\n\n2,b\n\n9,\"total\n,\nend\n\n", `1 "a"|2 "b"`},
		"only a footer":    {Options{SkipFooter: 1}, "id,note\n0 rows", ``},
		"trim":             {Options{Trim: true}, "id , note\n 1 ,\t a b \n2,  \" c, \"  \n3,   \n", `1 "a b"|2 " c, "|3 null`},
		"header: skip":     {Options{Header: SkipHeader}, "note,note\n1,a\n", `1 "a"`},
		"short_rows":       {Options{ShortRows: Pad}, "id,note\n1\n2,b\n3\r\n", `1 null|2 "b"|3 null`},
		"long_rows":        {Options{LongRows: "cut"}, "id,note\n1,a,b,\"c\"\r\n2,d\n3,e,\n", `1 "a"|2 "d"|3 "e"`},
		"empty_cells":      {Options{EmptyCells: "text", NullText: "-"}, "id,note\n1,\n,b\r\n3,-\n4,\r\n", `1 ""|null "b"|3 null|4 ""`},
		"CR CR LF":         {Options{}, "id,note\r\r\n1,a\r\r\n2,\"b\"\r\r\n3,\r\r\n", `1 "a"|2 "b"|3 null`},
		"LF CR":            {Options{}, "note,id\n\ra,1\n\r\"b,\",2\n\r,3\n\r", `1 "a"|2 "b,"|3 null`},
		"CR CR LF, custom": {Options{Delimiter: "::"}, "id::note\r\r\n1::a\r\r\n2::\"b\"\r\r\n", `1 "a"|2 "b"`},
	} {
		for _, r := range wholeAndByByte(c.text) {
			if rows, faults := read(r, target, c.options); strings.Join(rows, "|") != c.want || faults != nil {
				t.Errorf("%s: %s, %q", name, strings.Join(rows, "|"), faults)
			}
		}
		if c.options.Header == "" {
			c.options.Header = NamedHeader
		}
		decoded := must.Get(NewDecoder(target, c.options)).Decode([][]byte{[]byte(c.text), []byte(c.text)})
		if got := strings.Join(show(decoded.Record), "|"); got != strings.Trim(c.want+"|"+c.want, "|") || decoded.Rejects != nil {
			t.Errorf("%s, as messages: %s, %v", name, got, decoded.Rejects)
		}
	}
}

func TestAResumedSplitterDropsOnlyTheFooter(t *testing.T) {
	const row = "7||'a\nb'\n"
	count := 3 * lex.BlockSize / len(row)
	text := "title\nid||note\n" + strings.Repeat(row, count) + "the end\n"
	files := must.Get(NewFiles(targetOf("{id: long}"), Options{Delimiter: "||", Quote: "'", SkipRows: 1, SkipFooter: 1}))
	source := strings.NewReader(text)
	first := files.Split(source)
	rows := must.Get(must.Get(first.Next()).Decode()).Record.NumRows()
	mark, ok := first.(codec.Resumer).Mark()
	if !ok {
		t.Fatal("there is no mark after the first block")
	}
	second := files.Split(strings.NewReader(text))
	must.Succeed(t, second.(codec.Resumer).Resume(mark, strings.NewReader(text[len(text)-source.Len()-mark.Ahead:])))
	for block, err := second.Next(); err == nil; block, err = second.Next() {
		decoded := must.Get(block.Decode())
		rows += decoded.Record.NumRows() + int64(len(decoded.Rejects))
	}
	if rows != int64(count) {
		t.Errorf("got %d rows and rejects, want %d", rows, count)
	}
}

func TestAccountingNumbersNeedTheirSetting(t *testing.T) {
	target := targetOf("{n: 'decimal(8,2)'}")
	for text, want := range map[string]string{
		"(3.10)": "-3.10", "3.10-": "-3.10", "$1,234.50": "1234.50", "-$5": "-5.00", "$ -5": "-5.00", "($1,234.50)": "-1234.50",
		"+ £0.50": "0.50", "1.234,50 €": "1234.50", "R$ 7,25": "7.25", "12,5+": "12.50",
		"(-3)": "", "-3-": "", "(3": "", "3)": "", "$5€": "", "5¢": "", "5 CR": "", "$": "", "1-2": "", "5%": "", "$1,23,4.0": "",
	} {
		file := "n\n\"" + text + "\"\n"
		rows, faults := read(strings.NewReader(file), target, Options{NumberFormat: Accounting})
		if strings.Join(rows, "") != want || len(rows)+len(faults) != 1 {
			t.Errorf("%s gave %q, %q", text, rows, faults)
		}
		_, faults = read(strings.NewReader(file), target, Options{})
		if len(faults) != 1 || want != "" && !strings.Contains(faults[0], "set number_format: accounting") {
			t.Errorf("%s without the setting gave %q", text, faults)
		}
	}
}

func TestRowsAboveALaterHeaderAreNoTitle(t *testing.T) {
	for _, c := range []struct {
		schema, file string
		isTitle      bool
	}{
		{"{id: long, name: string}", "1,a\n2,b\nid,name\n3,c\n", false},
		{"{id: long, name: string}", "Sales\n1,\nid,name\n3,c\n", false},
		{"{id: long, name: string}", "1,a\nid,extra,name\n3,x,c\n", false},
		{"{id: string, name: string}", "x,a\nid,name\ny,c\n", false},
		{"{name: string}", "ann\nname\nbob\n", false},
		{"{d: date, n: double, m: long}", "01/02/2024;1.234;x\nd;n;m\n2024-01-01;1;1\n", false},
		{"{id: string, name: string}", "Sales,\nid,name\ny,c\n", true},
		{"{id: long, name: string}", "Account,Main\nid,name\n3,c\n", true},
	} {
		rows, faults := read(strings.NewReader(c.file), targetOf(c.schema), Options{})
		if c.isTitle {
			if len(rows) != 1 || faults != nil {
				t.Errorf("%q gave %q, %q", c.file, rows, faults)
			}
			continue
		}
		above := strings.Count(c.file, "\n") - 2
		if rows != nil || len(faults) != 1 || !strings.Contains(faults[0], fmt.Sprintf("set skip_rows: %d", above)) {
			t.Errorf("%q gave %q, %q", c.file, rows, faults)
		}
		if rows, _ = read(strings.NewReader(c.file), targetOf(c.schema), Options{SkipRows: above}); len(rows) != 1 {
			t.Errorf("%q gave %q with skip_rows", c.file, rows)
		}
	}
}

func TestStrayQuotesDoNotMergeRows(t *testing.T) {
	target := targetOf("{id: long, title: string}")
	for _, delimiter := range []string{"\t", "|"} {
		file := strings.ReplaceAll("id~title\n1~\"Heroes\n2~plain\n3~single 7\"\n4~\"two\nlines\"", "~", delimiter)
		for _, r := range wholeAndByByte(file) {
			rows, faults := read(r, target, Options{})
			if !slices.Equal(rows, []string{`4 "two\nlines"`}) || len(faults) != 1 || !strings.Contains(faults[0], "set quote: none") {
				t.Errorf("got %q, %q", rows, faults)
			}
		}
	}
}

func TestAColumnHasOneDecimalMark(t *testing.T) {
	wholes := func(n int) string { return strings.Repeat("7,a\n", n) }
	for name, file := range map[string]string{
		"as many of each":   "1.50,a\n\"2,4\",a\n",
		"three decimals":    "1.125,a\n\"2,4\",a\n",
		"after whole ones":  wholes(300) + "1.5,a\n\"2,4\",a\n",
		"in a later block":  wholes(lex.BlockSize/3) + "1.5,a\n" + wholes(lex.BlockSize/3) + "\"2,4\",a\n",
		"in a sparse block": "1.5,a\n" + strings.Repeat(",a\n", lex.BlockSize/2) + "\"2,4\",a\n",
	} {
		for _, delimiter := range []string{",", "\t"} {
			if delimiter != "," && name == "three decimals" { // 1.125 may then be a thousand and more
				continue
			}
			text := "n" + delimiter + "s\n" + strings.ReplaceAll(file, ",a", delimiter+"a")
			_, faults := read(strings.NewReader(text), targetOf("{n: double}"), Options{})
			if len(faults) != 1 || !strings.Contains(faults[0], `"2,4" is not a number with the decimal mark "."`) {
				t.Errorf("%s, with %q: %q", name, delimiter, faults)
			}
		}
	}
}

func TestTimesKeepTheirNanosecondsAndTheirLackOfZone(t *testing.T) {
	target := targetOf("{local: timestamp_ntz, fine: timestamp(9)}")
	target.Zone = must.Get(time.LoadLocation("Europe/Berlin"))
	const file = "local,fine\n2024-03-31T02:30:00.000001,1969-12-31T23:59:59.123456789Z\n2024-01-01T00:00:00,2024-01-01T00:00:00Z\n"
	for _, zone := range []*time.Location{nil, target.Zone} {
		target.Zone = zone
		block := must.Get(must.Get(NewFiles(target, Options{})).Split(strings.NewReader(file + "2024-01-01T00:00:00Z,\n")).Next())
		decoded := must.Get(block.Decode())
		encoder := must.Get(NewFileEncoder(target.Schema, Options{zone: zone}))
		header, _, _ := encoder.Frame()
		if written, _ := encoder.AppendRows(header, decoded.Record); string(written) != file || len(decoded.Rejects) != 1 {
			t.Errorf("wrote %s, and rejected %v", written, decoded.Rejects)
		}
	}
}

func TestWritingFollowsQuoteAndEscape(t *testing.T) {
	target := targetOf("{n: long, s: string}")
	record := must.Get(json.NewDecoder(target, json.Options{})).Decode([][]byte{[]byte(`[{"n":1,"s":"a'\"|"},{"s":"b,\\\n"},{}]`)}).Record
	for _, c := range []struct {
		options Options
		want    string
		failed  int
	}{
		{Options{Quote: "all"}, `"n","s"~"1","a'""|"~,"b,\~"~"",~`, 0},
		{Options{Quote: "'"}, `n,s~1,'a''"|'~,'b,\~'~'',~`, 0},
		{Options{Escape: `\`}, `n,s~1,"a'\"|"~,"b,\\~"~"",~`, 0},
		{Options{Delimiter: "||"}, `n||s~1||"a'""|"~||"b,\~"~""||~`, 0},
		{Options{Quote: "none"}, `n,s~1,a'"|~`, 2},
		{Options{Quote: "none", Escape: `\`, NullText: `\N`}, `n,s~1,a'"|~\N,b\,\\\n~\N,\N~`, 0},
	} {
		encoder := must.Get(NewFileEncoder(target.Schema, c.options))
		header, _, _ := encoder.Frame()
		if file, failed := encoder.AppendRows(header, record); strings.ReplaceAll(string(file), "\n", "~") != c.want || len(failed) != c.failed {
			t.Errorf("%+v wrote %q, and refused %v", c.options, file, failed)
		}
	}
}

func TestSettingsThatContradictAreRefused(t *testing.T) {
	for _, bad := range []Options{
		{Quote: "all"}, {Quote: "''"}, {Quote: ","}, {Quote: "'", Delimiter: "','"}, {Escape: "ab"}, {Escape: "|", Delimiter: "||"},
		{Header: "maybe"}, {Escape: `\`, NullText: `x\`}, {Delimiter: "||", NullText: "|"},
	} {
		if _, err := NewDecoder(targetOf("a: int"), bad); err == nil {
			t.Errorf("%+v was accepted", bad)
		}
	}
	if _, err := NewEncoder(targetOf("a: int").Schema, Options{Header: SkipHeader}); err == nil {
		t.Error("header: skip was accepted for writing")
	}
}

// optionsOf picks a combination of settings by the digits of a number.
func optionsOf(n uint16) Options {
	pick := func(choices ...string) string {
		choice := choices[int(n)%len(choices)]
		n /= uint16(len(choices))
		return choice
	}
	return Options{
		Delimiter: pick(",", "tab", "||", "|~|", "§", ", "), Quote: pick(`"`, "'", "none"), Escape: pick("", `\`),
		NullText: pick("", `\N`), Header: Header(pick("true", "false", "skip")),
		SkipRows: len(pick("", "12")), SkipFooter: len(pick("", "1", "12")), Trim: pick("", "on") != "", ShortRows: pick("", Pad),
	}
}

// checkSettings reads any text whole and byte by byte. Then it writes the text's pieces as values, and reads them back.
func checkSettings(t *testing.T, choice uint16, text string) {
	target, options := targetOf("{a: string, b: string}"), optionsOf(choice)
	checked := must.Get(options.check(nil, true))
	file := strings.Repeat("title\n", options.SkipRows) + "a" + checked.dialect().separator() + "b\n" + text
	rows, faults := read(strings.NewReader(file), target, options)
	byteRows, byteFaults := read(iotest.OneByteReader(strings.NewReader(file)), target, options)
	if !slices.Equal(rows, byteRows) || !slices.Equal(faults, byteFaults) {
		t.Fatalf("%+v, %q:\n%q %q\n%q %q", options, file, rows, faults, byteRows, byteFaults)
	}

	// The two scanners must agree on RFC 4180.
	var plain, custom index
	plain.reset(dialect{delimiter: ',', syntax: rfc4180})
	custom.reset(dialect{delimiter: ',', syntax: &syntax{quote: '"'}})
	plain.scan([]byte(text), true)
	custom.scan([]byte(text), true)
	if !slices.Equal(plain.ends, custom.ends) || !slices.Equal(plain.broken, custom.broken) {
		t.Fatalf("%q:\n%v\n%v", text, plain, custom)
	}

	options.Header, options.SkipRows, options.SkipFooter, options.Trim = NoHeader, 0, 0, false
	runes := []rune(text)
	values := fmt.Sprintf(`{"a":%s,"b":%s}`, must.Get(standardjson.Marshal(string(runes[:len(runes)/2])+"x"[:is(len(runes) < 2)])),
		must.Get(standardjson.Marshal(string(runes[len(runes)/2:])+"x"[:is(len(runes) == 0)])))
	record := must.Get(json.NewDecoder(target, json.Options{})).Decode([][]byte{[]byte(values)}).Record
	encoder := must.Get(NewFileEncoder(target.Schema, options))
	written, failed := encoder.AppendRows(nil, record)
	if failed != nil && options.Quote == QuoteNone {
		return
	}
	var messages codec.Messages
	encoder.Encode(record, &messages)
	rows, faults = read(bytes.NewReader(written), target, options)
	fromMessage := show(must.Get(NewDecoder(target, options)).Decode([][]byte{messages.At(0)}).Record)
	if !slices.Equal(rows, show(record)) || !slices.Equal(fromMessage, rows) {
		t.Fatalf("%+v wrote %s as %q, and read %q, %q, %q", options, values, written, rows, fromMessage, faults)
	}
}

func TestSettingsHoldWhereverTheTextIsCut(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	pieces := []string{"a", "n", "N", ",", ", ", "\t", "|", "||", "|~|", "§", "£", `"`, `"`, "'", `\`, `\`, " ", "\n", "\n", "\r", "\r\n"}
	for range 4000 {
		var text string
		for range random.IntN(14) {
			text += pieces[random.IntN(len(pieces))]
		}
		checkSettings(t, uint16(random.Uint32()), text)
	}
}

func FuzzSettings(f *testing.F) {
	f.Add(uint16(20), "1||\"a\\\"\"\r\n 2 ||'b'\nend\n")
	f.Fuzz(checkSettings)
}
