package tests

import (
	"fmt"
	"strings"
	"testing"
)

type inferCase struct{ name, content, rows, inJob string }

// checkInferred runs the job that infer gives for each file. Spaces part the rows that it must print.
func checkInferred(t *testing.T, extension string, cases []inferCase) {
	t.Helper()
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			w := newWorkspace(t)
			job := w.run("infer", w.write("in."+extension, c.content)).expect(0).stdout
			expectText(t, job, c.inJob)
			w.run(w.write("job.yaml", job)).prints(strings.ReplaceAll(c.rows, "} {", "}\n{") + "\n")
		})
	}
}

func TestInferLosesNothingOfJSON(t *testing.T) {
	checkInferred(t, "json", []inferCase{
		{"one date shows the order of all", `{"d":"03/04/2021"} {"d":"12/25/2021","t":"1/2/2021 10:00"} {"t":"1/13/2021 10:00"}`,
			`{"d":"2021-03-04","t":null} {"d":"2021-12-25","t":"2021-01-02T10:00:00"} {"d":null,"t":"2021-01-13T10:00:00"}`, "MM/dd/yyyy"},
		{"no date shows it", `{"d":"03/04/2021"}`, `{"d":"03/04/2021"}`, "set date_format"},
		{"a pattern would misread another column", `{"d":"03/04/2021","e":"03.04.2021"} {"d":"12/25/2021"}`,
			`{"d":"03/04/2021","e":"2021-04-03"} {"d":"12/25/2021","e":null}`, "set date_format"},
		{"lists of differing depth", `[{"at":[1.5,2]},{"at":[[3,4]]}]`, `{"at":"[1.5,2]"} {"at":"[[3,4]]"}`, "as JSON text"},
		{"digits, signs and zeros", `{"a":0.12345678901234567891,"b":-0,"c":"007","d":18446744073709551616}`,
			`{"a":0.12345678901234567891,"b":-0.0,"c":"007","d":18446744073709551616}`, "decimal(38,20)"},
		{"times", `{"n":"2021-03-04T05:06:07.123456789Z","z":"2021-03-04 05:06:07"}`,
			`{"n":"2021-03-04T05:06:07.123456789Z","z":"2021-03-04T05:06:07"}`, "z: timestamp_ntz"},
		{"a record over lines after one on a line", "{\"a\":1}\n{\n\"b\":\n2}", `{"a":1,"b":null} {"a":null,"b":2}`, "b: long"},
		{"an envelope", "{\"hits\":[\n{\"a\":1},\n{\"a\":2}]}", `{"a":1} {"a":2}`, "envelope: hits"},
		{"an envelope with more", `{"page":1,"hits":[{"a":1}]}`, `{"page":1,"hits":[{"a":1}]}`, "make it the envelope"},
		{"a late column", strings.Repeat("{}\n", 10_001) + `{"late":1}`,
			strings.Repeat(`{"late":null} `, 10_001) + `{"late":1}`, "late"},
	})
}

func TestInferLosesNothingOfXML(t *testing.T) {
	checkInferred(t, "xml", []inferCase{
		{"text beside an attribute", `<all><box><mass unit="kg">2</mass></box><box><mass>3</mass></box></all>`,
			`{"mass":{"unit":"kg","#text":2}} {"mass":{"unit":null,"#text":3}}`, "record: box"},
		{"names that clash", `<all><o id="1"><id>02</id><url>a</url><x:url to="b"/><x:by>c</x:by></o></all>`,
			`{"@id":1,"id":"02","url":"a","x:url":{"to":"b"},"by":"c"}`, "record: o"},
		{"a feed of one item", `<rss><channel><title>News</title><item><title>A</title></item></channel></rss>`,
			`{"title":"A"}`, "record: item # this passes over title"},
		{"a header", `<dump by="me"><day>Mon</day><sale n="1"/><sale n="2"/></dump>`,
			`{"by":"me","day":"Mon","sale":{"n":1}} {"by":"me","day":"Mon","sale":{"n":2}}`, "type: explode"},
		{"a header and many rows", "<dump><day>Mon</day>" + strings.Repeat(`<sale n="1"/>`, 1000) + "</dump>",
			strings.TrimSpace(strings.Repeat(`{"n":1} `, 1000)), "this passes over day"},
		{"two kinds of rows", `<doc><all><a n="1"/><a n="2"/><b n="3"/><b n="4"/></all></doc>`,
			`{"a":[{"n":1},{"n":2}],"b":[{"n":3},{"n":4}]}`, "one row with everything"},
		{"a root with the records' name", `<row><row><n>1</n></row><row><n>2</n></row></row>`, `{"n":1} {"n":2}`, "record: /row/row"},
		{"markup in text", `<all><o><p>a <b>bold</b> word</p></o></all>`, `{"p":{"#xml":"a <b>bold</b> word"}}`, "#xml"},
		{"a declared encoding", " <?xml version='1.0' encoding='ISO-8859-1'?><o><name>Zo\xeb</name></o>",
			`{"name":"Zoë"}`, "record: o"},
	})
}

func TestInferSaysWhyItCannotReadJSONOrXML(t *testing.T) {
	w := newWorkspace(t)
	var keys strings.Builder
	for i := range 5001 {
		fmt.Fprintf(&keys, "{\"k%d\":1}\n", i)
	}
	for _, c := range []struct{ name, content, cause string }{
		{"a.xml", "<all>\n<o>Zo\xeb</o></all>", "line 2: the text is not UTF-8; name its character set, as in --encoding"},
		{"a.xml", "<all><o><n>1</n></o><o>", "cut short"},
		{"a.json", "{\"a\":\"Zo\xeb\"}", "--encoding"},
		{"a.json", "[[1,2],[3,4]]", "a row must be a JSON object"},
		{"a.json", `[{"a":1},{"a":`, "cut short"},
		{"a.json", keys.String(), "different keys"},
	} {
		w.run("infer", w.write(c.name, c.content)).expect(1, c.cause)
	}
	job := w.run("infer", w.write("b.json", "{\"a\":1}\n{\"a\":NaN}\n")).expect(0).stdout
	expectText(t, job, "# The job will reject 1 of the records. The first is on line 2: invalid JSON: it has no bare NaN")
}
