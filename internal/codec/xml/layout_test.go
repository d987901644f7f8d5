package xml

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jobrun/jobrun/internal/codec"
	rt "github.com/jobrun/jobrun/internal/codec/roundtrip"
	"github.com/jobrun/jobrun/internal/must"
)

type documentCase struct{ columns, record, document, want string }

// checkDocuments reads each as a message and as a file. It wants the exact rows, or a part of the error.
func checkDocuments(t *testing.T, cases []documentCase) {
	t.Helper()
	for _, c := range cases {
		to, options := target(t, c.columns), Options{Record: c.record}
		rows, rejects, err := rt.ReadFile(NewSplitter(strings.NewReader(c.document), to, options))
		if err != nil || rejects != nil {
			rows = []string{fmt.Sprint("error: ", rejects, err)}
		}
		for _, outcome := range [][]string{rows, rt.Outcome(must.Get(NewDecoder(to, options)), c.document)} {
			got, isRow := strings.Join(outcome, " "), c.want[0] == '{'
			if isRow && got != c.want || !isRow && (!strings.HasPrefix(got, "error") || !strings.Contains(got, c.want)) {
				t.Errorf("%s\n gave %s\n want %s", c.document, got, c.want)
			}
		}
	}
}

func TestAHeaderNeverHidesTheRecords(t *testing.T) {
	const columns, sale = "id: int, day: string", "<sale><id>1</id><day>Mon</day></sale>"
	const which = "record: sale or record: dump"
	checkDocuments(t, []documentCase{
		{columns, "", "<dump><day>Tue</day>" + sale + sale + "</dump>", which},
		{columns, "", "<dump><day>Tue</day>" + sale + "</dump>", which},
		{columns, "", "<dump><day>Tue</day><id>9</id><all>" + sale + "</all></dump>", which},
		{columns, "", `<dump><day>Tue</day><sale id="1"/></dump>`, which},
		{"day: string", "", "<dump><day>Tue</day>" + sale + sale + "</dump>", which},
		{columns, "", "<r><dump><day>Tue</day>" + sale + "</dump></r>", which},
		{columns, "sale", "<dump><day>Tue</day>" + sale + "</dump>", `{"id":1,"day":"Mon"}`},
		{columns, "dump", "<dump><day>Tue</day>" + sale + "</dump>", `{"id":null,"day":"Tue"}`},

		{columns, "", "<sale><id>1</id><day>Mon</day><line><id>2</id></line><line><id>3</id></line></sale>", `{"id":1,"day":"Mon"}`},
		{"id: int", "", "<sale><id>1</id><buyer><id>2</id></buyer></sale>", `{"id":1}`},
		{"id: int", "", `<sale id="1"><note/></sale>`, `{"id":1}`},
		{"id: int", "", `<all id="9"><sale id="1"/></all>`, `{"id":1}`},
	})
}

func TestAHeaderOrFooterIsNotTakenForARow(t *testing.T) {
	const columns, sale, row = "id: int, sum: int", "<sale><id>1</id><sum>5</sum></sale>", `{"id":1,"sum":5}`
	checkDocuments(t, []documentCase{
		{columns, "", "<all><head><id>9</id></head>" + sale + "</all>", "with record: sale"},
		{columns, "", "<all><errors/>" + sale + sale + "</all>", "with record: sale"},
		{columns, "", "<all>" + sale + sale + `<total sum="10"/></all>`, "with record: sale"},
		{columns, "/*/*", "<all>" + sale + `<total sum="5"/></all>`, row + ` {"id":null,"sum":5}`},
		{columns, "", "<all>" + sale + `<refund id="1" sum="5"/></all>`, row + " " + row},
	})
}

func TestTheRootAndItsRecordsMayShareAName(t *testing.T) {
	const two, rows = "<row><n>1</n></row><row><n>2</n></row>", `{"n":1} {"n":2}`
	checkDocuments(t, []documentCase{
		{"n: int", "row", "<row>" + two + "</row>", rows},
		{"n: int", "", "<row>" + two + "</row>", rows},
		{"n: int", "row", "<row><count>2</count>" + two + "</row>", rows},
		{"n: int", "row", "<row><n>1</n></row>", `{"n":1}`},
		{"n: int", "n", "<n><n>1</n></n>", `{"n":1}`},
		{"n: int", "n", "<n><n><n>1</n></n><n><n>2</n></n></n>", rows},
		{"n: int", "row", "<row><n>0</n>" + two + "</row>", "record: row/row or record: /row"},
		{"n: int", "row/row", "<row><n>0</n>" + two + "</row>", rows},
		{"n: int", "/row", "<row><n>0</n>" + two + "</row>", `{"n":0}`},
		{"n: int", "b/row", "<r><a><row><n>0</n></row></a><b>" + two + "</b></r>", rows},
		{"n: int", "/r/row", "<r>" + two + "<r><row><n>0</n></row></r></r>", rows},
	})
}

func TestEveryPartOfAnElementCanBeAColumn(t *testing.T) {
	checkDocuments(t, []documentCase{
		{`p: [{"#text": int, unit: string}]`, "o", `<o><p unit="kg">2</p><p>3</p><p unit="g"/></o>`,
			`{"p":[{"#text":2,"unit":"kg"},{"#text":3,"unit":null},{"#text":null,"unit":"g"}]}`},
		{`"#text": string, b: string`, "o", "<r><o>x</o><o> <b>y</b> </o></r>", `{"#text":"x","b":null} {"#text":null,"b":"y"}`},
		{`p: [{"#xml": string}]`, "o", `<o><p>a <b>&amp;</b> c</p></o>`, `{"p":[{"#xml":"a <b>&amp;</b> c"}]}`},
		{`id: int, "@id": int`, "o", `<o id="1"><id>2</id></o>`, `{"id":2,"@id":1}`},
		{`link: string, "a:link": {to: string}`, "o", `<o><a:link to="x"/><link>y</link></o>`, `{"link":"y","a:link":{"to":"x"}}`},
		{`type: string, "xsi:type": string`, "o", `<o xsi:type="T" type="t"/>`, `{"type":"t","xsi:type":"T"}`},
		{"v: list<int>", "o", `<o><v/><v>1</v><v xsi:nil="true"/><v>2</v><v> </v></o>`, `{"v":[null,1,null,2,null]}`},
		{"v: list<string>", "o", `<r><o><v/></o><o><v/><v/></o><o><v xsi:nil="true"/></o></r>`, `{"v":[]} {"v":["",""]} {"v":null}`},
		{"v: {why: string}", "o", `<o><v xsi:nil="true" why="unknown"/></o>`, `{"v":{"why":"unknown"}}`},
		{"l: list<string>", "o", `<o><l>lost<i>x</i></l></o>`, `the text "lost" between the items`},
		{"n: int", "", `<!DOCTYPE o [<!ELEMENT o (n)> <!ELEMENT n (#PCDATA)>]><o><n>1</n></o>`, `{"n":1}`},
		{"n: int", "", `<!DOCTYPE o [<!ATTLIST o n CDATA "1">]><o/>`, `default values`},
	})
}

func TestAllTimestampTypesComeBackExactly(t *testing.T) {
	const columns = "n: timestamp(9), z: timestamp_ntz"
	const message = "<events><event><n>2024-03-31T00:30:00.000000001Z</n><z>2024-03-31T02:30:00.5</z></event></events>"
	record := rowsOf(t, columns, message)
	written := rt.Encode(t, must.Get(NewEncoder(record.Schema(), Options{})), record, 0)
	rt.Equal(t, []string{string(written[0])}, []string{message})
}

func TestBlocksAreCutByTheBytesThatTheyWillHold(t *testing.T) {
	const rows = 3000
	wide := rt.WideColumns(1000)
	for columns, record := range map[string]string{wide: "<o/>\n", "l: [{" + wide + "}]": "<o><l><i/><i/></l></o>\n"} {
		file := "<r>" + strings.Repeat(record, rows-1) + "<o>?</o></r>"
		good, rejected, largest := rt.Weigh(t, must.Get(NewSplitter(strings.NewReader(file), target(t, columns), Options{})))
		if good != rows-1 || fmt.Sprint(rejected) != "[3000]" || largest > 2*codec.BatchBytes {
			t.Errorf("%q: %d rows, rejects on lines %v, and a batch of %d bytes", record, good, rejected, largest)
		}
	}
	swollen := "<o><l>" + strings.Repeat("<i/>", 6000) + "</l></o>"
	checkDocuments(t, []documentCase{{"l: [{" + wide + "}]", "", swollen, "with its nulls"}})
}
