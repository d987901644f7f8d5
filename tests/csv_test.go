package tests

import (
	"fmt"
	"strings"
	"testing"
)

func TestCSVSettingsHoldAcrossBlocksOnAnyNumberOfExecutors(t *testing.T) {
	w := newWorkspace(t)
	var file, want strings.Builder
	file.WriteString("0||'a title\nx||x||x\n")
	for i := range 50_000 {
		fmt.Fprintf(&file, "%d || 'it\\'s||\n%d' || ($1,%03d.50)\r\n", i, i, i%1000)
		fmt.Fprintf(&want, "%d,\"it's||\n%d\",-1%03d.5\n", i, i, i%1000)
	}
	w.write("in.csv", file.String()+"\n50000||rows||0\nend")
	const input = `path: in.csv, schema: {id: long, note: string, n: double}, delimiter: "||", quote: "'", escape: '\', ` +
		"trim: true, skip_rows: 1, header: skip, skip_footer: 2, number_format: accounting"
	for _, executors := range []int{1, 4} {
		ran := w.through(input, fmt.Sprintf("  last: {type: filter, from: in, where: true}\nexecutors: %d", executors)).expect(0)
		if ran.stdout != want.String() {
			t.Errorf("%d executors gave %d bytes, want %d", executors, len(ran.stdout), want.Len())
		}
	}
}

func TestParseTakesTheCSVSettings(t *testing.T) {
	w := newWorkspace(t)
	w.write("in.jsonl", `{"body": "title\na::b\n 1 :: x\\::y\nend"}`)
	w.through("path: in.jsonl, schema: {body: string}", `  last: {type: parse, from: in, column: body, schema: {n: long, s: string},
    format: {type: csv, delimiter: "::", escape: '\', trim: true, skip_rows: 1, header: skip, skip_footer: 1}}`).prints("1,x::y\n")
}

func TestRowsWithOtherQuotesGoToTheirOwnFiles(t *testing.T) {
	w := newWorkspace(t)
	w.write("in.jsonl", `{"k":"a","s":"1\n2"} {"k":"b","s":"3\""} {"k":"c","s":"4"}`)
	w.run(w.write("job.yaml", `components:
  in: {type: file_input, path: in.jsonl, schema: {k: string, s: string}}
  out: {type: file_output, from: in, path: "{{k}}.csv", quote: "'", header: false}`)).expect(0)
	if got := w.read("a.csv") + "|" + w.read("b.csv") + "|" + w.read("c.csv"); got != "a,'1\n2'\n|b,3\"\n|c,4\n" {
		t.Errorf("wrote %q", got)
	}
}

func TestAnInferredCSVJobLosesNothing(t *testing.T) {
	w := newWorkspace(t)
	for name, c := range map[string]struct{ file, rows string }{
		"no header":         {"2025-03-01,Tea,-1.25\n2025-03-02,Pay,80\n", `{"column_1":"2025-03-01","column_2":"Tea","column_3":-1.25} {"column_1":"2025-03-02","column_2":"Pay","column_3":80.0}`},
		"empty middle":      {"1||a\n", `{"column_1":1,"column_2":null,"column_3":"a"}`},
		"only short rows":   {"id,s,age\n1,a\n2,b\n", `{"id":1,"s":"a","age":null} {"id":2,"s":"b","age":null}`},
		"odd names":         {"${x},<<,null\n1,2,3\n", `{"${x}":1,"<<":2,"null":3}`},
		"one row":           {"7;7;a\n", `{"column_1":7,"column_2":7,"column_3":"a"}`},
		"text, no header":   {"ann@a.org,UK\nbob@b.org,FR\n", `{"column_1":"ann@a.org","column_2":"UK"} {"column_1":"bob@b.org","column_2":"FR"}`},
		"text":              {"fruit,colour\nApple,Red\n", `{"fruit":"Apple","colour":"Red"}`},
		"unnamed index":     {",size\nS,1.5\nM,2\n", `{"column_1":"S","size":1.5} {"column_1":"M","size":2.0}`},
		"unnamed and last":  {"a,b,\n1,2\n3,4,CR\n", `{"a":1,"b":2,"column_3":null} {"a":3,"b":4,"column_3":"CR"}`},
		"a name twice":      {"n,n,n_2\n1,2,3\n", `{"n":1,"n_3":2,"n_2":3}`},
		"years as names":    {"land,2023,2024\nPeru,7,8\n", `{"land":"Peru","2023":7,"2024":8}`},
		"title":             {"Owner,Ann\nBranch,Leeds\nFrom,May\nday,what,sum\n2025-03-01,Tea,2\n", `{"day":"2025-03-01","what":"Tea","sum":2}`},
		"padded title":      {"Stock,,\n,,\nsku,n,ok\nA1,2,true\n", `{"sku":"A1","n":2,"ok":true}`},
		"wide title":        {"Owner,Ann\nNumber,12\n\nday,sum\n2025-03-01,2\n", `{"day":"2025-03-01","sum":2}`},
		"footer":            {"id|n|m\n1|2|3\n4|5|6\nTotal|7|9\n\n(2 rows)\n", `{"id":1,"n":2,"m":3} {"id":4,"n":5,"m":6}`},
		"odd last row":      {"day,n\n2025-03-01,2\npending,3\n", `{"day":"2025-03-01","n":2} {"day":"pending","n":3}`},
		"short rows":        {"id,a,b\n1,x,y\n2,x\n3,z\n4,x,y\n", `{"id":1,"a":"x","b":"y"} {"id":2,"a":"x","b":null} {"id":3,"a":"z","b":null} {"id":4,"a":"x","b":"y"}`},
		"escapes":           {"id,t\n1,\"a \\\"b\\\", c\"\n", `{"id":1,"t":"a \"b\", c"}`},
		"no quoting":        {"id\tt\n1\t\"Go\n2\t7\"\n", `{"id":1,"t":"\"Go"} {"id":2,"t":"7\""}`},
		"apostrophes":       {"'id','t'\n1,'a,b'\n", `{"id":1,"t":"a,b"}`},
		"long delimiter":    {"id~|~t\n1~|~a|b\n", `{"id":1,"t":"a|b"}`},
		"padded cells":      {"id | t   | n\n1  | Tea | 2\n", `{"id":1,"t":"Tea","n":2}`},
		"one column":        {"name\nAnn\nLee, Bob\nCy\n", `{"name":"Ann"} {"name":"Lee, Bob"} {"name":"Cy"}`},
		"amounts":           {"a,b,c\n(3.10),\"$1,234.50\",$1\n2.00-,-$2,€1\n", `{"a":-3.1,"b":1234.5,"c":"$1"} {"a":-2.0,"b":-2.0,"c":"€1"}`},
		"long decimals":     {"n\n98765432109876543.21\n0.000000000000000001\n", `{"n":98765432109876543.210000000000000000} {"n":0.000000000000000001}`},
		"two marks":         {"p,q\n1.5,\"2,4\"\n", `{"p":1.5,"q":"2,4"}`},
		"unsure mark":       {"p;q\n1.250;1\n", `{"p":"1.250","q":1}`},
		"counted names":     {"team,0,1,2,3,4,5,6,7\nA,1,1,1,1,1,1,1,9\n", `{"team":"A","0":1,"1":1,"2":1,"3":1,"4":1,"5":1,"6":1,"7":9}`},
		"or more":           {"pay,n\n\"$9,000+\",1.5+\n$5,2.5-\n", `{"pay":"$9,000+","n":1.5} {"pay":"$5","n":-2.5}`},
		"first row twice":   {"Yes,No\nYes,No\nno,no\n", `{"column_1":"Yes","column_2":"No"} {"column_1":"Yes","column_2":"No"} {"column_1":"no","column_2":"no"}`},
		"ragged, no header": {"1,a,x\n2,b,y\n3,c\n4,d\n", `{"column_1":1,"column_2":"a","column_3":"x"} {"column_1":2,"column_2":"b","column_3":"y"} {"column_1":3,"column_2":"c","column_3":null} {"column_1":4,"column_2":"d","column_3":null}`},
		"wider total":       {"id,n,s,\n1,2,a\n3,4,b\nTotal,6,-,\n", `{"id":1,"n":2,"s":"a"} {"id":3,"n":4,"s":"b"}`},
		"codes":             {"zip,tel,lot,n\n01234,+4930123,12E3,1\n", `{"zip":"01234","tel":"+4930123","lot":"12E3","n":1}`},
		"unsure dates":      {"a,b\n03/04/2025,31/01/25\n", `{"a":"03/04/2025","b":"31/01/25"}`},
		"null text":         {"n,s\nNA,x\n2,y\n", `{"n":null,"s":"x"} {"n":2,"s":"y"}`},
		"Namibia":           {"n,land\nNA,NA\n2,PE\n", `{"n":"NA","land":"NA"} {"n":"2","land":"PE"}`},
		"times":             {"a,b\n2025-03-01 02:30:00,2025-03-01T00:00:00.000000001Z\n", `{"a":"2025-03-01T02:30:00","b":"2025-03-01T00:00:00.000000001Z"}`},
	} {
		w.write("in.csv", c.file)
		inferred := w.run("infer", "in.csv")
		ran := w.run(w.write("job.yaml", inferred.stdout))
		if got := strings.ReplaceAll(strings.TrimSpace(ran.stdout), "\n", " "); got != c.rows {
			t.Errorf("%s gave %s\n%s%s%s", name, got, inferred.stdout, inferred.stderr, ran.stderr)
		}
	}
}

func TestInferReadsACSVFileToItsEnd(t *testing.T) {
	w := newWorkspace(t)
	w.write("in.csv", "code,n\n"+strings.Repeat("12,1\n", 20_000)+"007,1.5\nEnd of file\n")
	expectText(t, w.run("infer", "in.csv").expect(0).stdout, "code: string", "n: double", `skip_footer: 1 # "End of file"`)
}

func TestInferNamesTheSettingThatLiftsADoubt(t *testing.T) {
	w := newWorkspace(t)
	for file, flag := range map[string]string{
		"Ann,Paris\nBob,Rome\n":                   "--header=false",
		"pending,4\n2025-03-01,5\n2025-03-02,6\n": "--header=false",
		"size,1,2,3\nS,7,9,4\nM,5,5,8\n":          "--header=true",
		"UK\nPeru\nChad\n":                        "--header=false",
		"id,n\n1,2\nid,n\n3,4\n":                  "--header=false",
		"1,a,x,y\n2,b\n3,c\n4,d\n5,e\n":           "--short-rows=pad",
		"Ann,Leeds\n":                             "--header=false",
		"id,n\n1,a\n2,b\nA7\n":                    "--short-rows=pad",
		"id,t\n1,a\n2,\"cut":                      "",
		"sum\n1,5\n2,25\n":                        "--delimiter=;",
		"name,n\nAnn,1\nBob,2\nCy\n":              "--skip-footer=1",
		"id,a,b\n1,x,y\n2,x\n3,x,y\n":             "--short-rows=pad",
		"1,a\n2,b\n3,c\nid,x,y,z\n1,2,3,4\n":      "--skip-rows=3",
		"id,name\n1,Ann\n2,Caf\xe9\n":             "--encoding=windows-1252",
		"id,name\n1,Ann\n2,Lee\\, Bob,\n3,\"Cy\n": "",
	} {
		w.write("in.csv", file)
		name, _, _ := strings.Cut(flag, "=")
		w.run("infer", "in.csv").expect(1, "line ", name)
		if flag != "" {
			w.run(w.write("job.yaml", w.run("infer", "in.csv", flag).expect(0).stdout)).expect(0)
		}
	}
}
