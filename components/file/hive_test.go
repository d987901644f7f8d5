package file_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jobrun/jobrun/executor"
)

func TestAColumnThatIsOnlyInAFolderIsFilledFromIt(t *testing.T) {
	for _, c := range []struct{ name, format string }{
		{"a.csv", ""}, {"a.csv.gz", "header: false"}, {"a.jsonl", ""}, {"a.xml", ""}, {"a.parquet", ""}, {"a.arrow", ""},
		{"a.log", "type: text, template: 'n is {{n}}'"},
	} {
		b := newBed(t)
		format := "format: {" + c.format + "}"
		for _, folder := range []string{"Region=a%2Fb 5%25/day=2024-02-29", "Region=__HIVE_DEFAULT_PARTITION__/day=2024-03-01"} {
			b.run(generate(2, "n: n"), output("data/"+folder+"/"+c.name, format))
		}
		read := func(columns string) string {
			return fmt.Sprintf("in: {type: file_input, path: 'data/**/a.*', schema: {%s}, %s}", columns, format)
		}
		b.run(read("day: date not null, n: long, region: string"), output("out.csv"))
		b.expect("out.csv", "day,n,region\n2024-03-01,0,\n2024-03-01,1,\n2024-02-29,0,a/b 5%\n2024-02-29,1,a/b 5%\n")
		b.fails("the folder day=2024-03-01", read("n: long, day: long"), output("out.csv"))
		b.fails("declared not null", read("n: long, region: string not null"), output("out.csv"))
	}
}

func TestPartitionsComeBackAsTheyWereWritten(t *testing.T) {
	const rows = `{"n":0,"s":null}
{"n":1,"s":"a/b=c"}
{"n":2,"s":"5%2F\n"}
{"n":3,"s":".."}
{"n":4,"s":"__HIVE_DEFAULT_PARTITION__"}
`
	for _, name := range []string{"a.csv", "a.jsonl", "a.parquet"} {
		b := newBed(t)
		b.write("in.jsonl", rows)
		const in = "in: {type: file_input, path: %q, schema: {n: long, %s: string}}"
		b.run(fmt.Sprintf(in, "in.jsonl", "s"), output("out/copy={{s}}/s={{coalesce(s, 'none')}}/"+name))
		if !slices.Contains(b.list("out"), "copy=a%2Fb%3Dc/s=a%2Fb%3Dc/"+name) {
			t.Errorf("the files are %q", b.list("out"))
		}
		for _, column := range []string{"s", "copy"} { // the file's own value, even a null, comes before its folder's
			b.run(fmt.Sprintf(in, "out/**/*", column), "sorted: {type: sort, from: in, by: n}",
				"out: {type: file_output, from: sorted, path: back.jsonl}")
			b.expect("back.jsonl", strings.ReplaceAll(rows, `"s"`, `"`+column+`"`))
		}
	}
}

func TestWithoutASchemaTheColumnsAreThoseOfAllFilesAndFolders(t *testing.T) {
	for _, extension := range []string{".parquet", ".arrow"} {
		b := newBed(t)
		b.run(generate(1, "id: cast(1 as int), old: 7, at: \"named_struct('x', 1)\""), output("x=0/data/k=01/a"+extension))
		b.run(generate(1, "extra: \"'e'\", ID: 5000000000, at: \"named_struct('y', 2)\""), output("x=0/data/k=02/a"+extension))
		b.run("in: {type: file_input, path: 'x=0/data/**/*'}", output("out.jsonl"))
		b.expect("out.jsonl", `{"id":1,"old":7,"at":{"x":1,"y":null},"extra":null,"k":"01"}
{"id":5000000000,"old":null,"at":{"x":null,"y":2},"extra":"e","k":"02"}
`)
	}
}

func TestAWatchDoesNotDropAColumnThatComesLater(t *testing.T) {
	b := newBed(t)
	b.run(generate(1, "n: n"), output("in/a.parquet"))
	b.run(generate(1, "n: n + 1, more: n"), output("b.parquet"))
	job := []string{"in: {type: file_input, path: in, " + watching + "}", output("out.jsonl")}
	loaded, err := b.load(job...)
	b.must(err)
	b.arrive("in/b.parquet", b.read("b.parquet"))
	report, err := runUntil(loaded, 2)
	b.must(err)
	if report.ExitCode != executor.ExitIncomplete || !strings.Contains(report.Components["in"].LastReject, `the column "more"`) {
		t.Errorf("got %+v", report.Components["in"])
	}
	b.runUntil(1, job...)
	b.expect("out.jsonl", numbers(0, 1)+`{"n":1,"more":0}`+"\n")
}

func TestAFileWhoseNameLooksLikeATemplateIsRead(t *testing.T) {
	b := newBed(t)
	b.write("in/{{day}}.jsonl", numbers(0, 2))
	b.run(input("in/{{day}}.jsonl"), output("out.jsonl"))
	b.expect("out.jsonl", numbers(0, 2))
}

func TestAnAddressOrATemplateIsNeverALocalName(t *testing.T) {
	b := newBed(t)
	for _, c := range []struct{ in, out, want string }{
		{input("s3://bucket/a.csv", "allow_empty: true"), output("o.csv"), "not s3:// addresses"},
		{input("https://example.com/a.csv?x=1"), output("o.csv"), "not https:// addresses"},
		{input("a.csv", "move_to: 'sftp://host/done'"), output("o.csv"), "not sftp:// addresses"},
		{input("a.csv"), output("gs://bucket/{{n}}.csv"), "not gs:// addresses"},
		{input("in/{{day}}.csv", "allow_empty: true"), output("o.csv"), "only in an output's path"},
		{input("a.csv", "move_to: 'done/{{run_id}}'"), output("o.csv"), "only in an output's path"},
	} {
		b.fails(c.want, c.in, c.out)
	}
	b.expectFiles(".")
	b.write("at 10:30/a.csv", "n\n1\n")
	b.run(input("at 10:30/{{a,b},c}.csv"), output("o.csv"))
}
