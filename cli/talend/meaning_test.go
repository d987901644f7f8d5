package talend_test

import (
	"bytes"
	"strings"
	"testing"
)

func TestAUniteTakesColumnsByTheirPlace(t *testing.T) {
	w := newWorkspace(t)
	const specs = "first String, last String, age Integer"
	w.write("jobs/a.csv", "Ann;Lee;30\n")
	w.write("jobs/b.csv", "Bo;Kim\n")
	w.item("job",
		reader("tFileInputDelimited_1", `"a.csv"`, specs), reader("tFileInputDelimited_2", `"b.csv"`, "last String, nom String"),
		component("tUnite_1", columns(specs)),
		component("tSortRow_1", table("CRITERIA", "COLNAME=first", "SORT=alpha", "ORDER=asc")),
		writer("tFileOutputDelimited_1", `"out.csv"`, specs),
		links("tFileInputDelimited_1 FLOW a tUnite_1", "tFileInputDelimited_2 FLOW b tUnite_1", "tUnite_1 FLOW c tSortRow_1",
			"tSortRow_1 FLOW d tFileOutputDelimited_1"))
	w.run("job")
	w.expect("out.csv", "Ann;Lee;30|Bo;Kim;")
}

func TestAUniteGathersAllTurnsOfALoop(t *testing.T) {
	const file = `(String)globalMap.get("tFileList_1_CURRENT_FILEPATH")`
	gather := func(name, path string, w *workspace) {
		w.item(name,
			component("tFileList_1", `DIRECTORY="in"`, "CASE_SENSITIVE=NO", table("FILES", `FILEMASK="*.csv"`)),
			reader("tFileInputDelimited_1", path, "n int", "HEADER=1"), component("tUnite_1", columns("n int")),
			writer("tFileOutputDelimited_1", `"out.csv"`, "n int"),
			component("tFileCopy_1", `FILENAME="out.csv"`, `DESTINATION="done"`),
			links("tFileList_1 ITERATE each tFileInputDelimited_1", "tFileInputDelimited_1 FLOW a tUnite_1",
				"tUnite_1 FLOW b tFileOutputDelimited_1", "tFileList_1 SUBJOB_OK ok tFileCopy_1"))
	}
	w := newWorkspace(t)
	w.write("jobs/in/a.csv", "n\n1\n2\n")
	w.write("jobs/in/b.CSV", "n\n3\n")
	gather("all", file, w)
	gather("other", file+` + ".bak"`, w)
	w.run("all")
	w.expect("done/out.csv", "1|2|3")
	w.contains("other.yaml", "todo: a tUnite gathers")
}

func TestTotalsAreTalends(t *testing.T) {
	for _, c := range []struct{ function, input, ignoresNulls, result, want string }{
		{"std_dev", "n", "true", "Double", "a;2.0|b;NaN"},
		{"sum", "n", "false", "Integer", "a;9|b;0"},
		{"sum", "n", "true", "Integer", "a;9|b;"},
		{"sum", "n", "true", "int", "a;9|b;0"},
		{"max", "n", "true", "int", "a;5|b;0"},
		{"avg", "n", "false", "Double", "a;2.25|b;0.0"},
		{"avg", "n", "true", "Double", "a;3.0|b;0.0"},
		{"avg", "x", "true", "Double precision=2", "a;1.33|b;0.0"},
		{"avg", "x", "true", "BigDecimal precision=0", "a;1.3333333333|b;0"},
	} {
		t.Run(c.function+" "+c.result, func(t *testing.T) {
			w := newWorkspace(t)
			w.write("jobs/in.csv", "a;1;1\na;3;1\na;5;2\na;;\nb;;\n")
			w.item("job", reader("tFileInputDelimited_1", `"in.csv"`, "k String, n Integer, x Double"),
				component("tAggregateRow_1", "USE_FINANCIAL_PRECISION=true", columns("k String, total "+c.result),
					table("GROUPBYS", "OUTPUT_COLUMN=k", "INPUT_COLUMN=k"),
					table("OPERATIONS", "OUTPUT_COLUMN=total", "FUNCTION="+c.function, "INPUT_COLUMN="+c.input,
						"IGNORE_NULL="+c.ignoresNulls)),
				component("tSortRow_1", table("CRITERIA", "COLNAME=k", "SORT=alpha", "ORDER=asc")),
				writer("tFileOutputDelimited_1", `"out.csv"`, "k String, total "+strings.Fields(c.result)[0]),
				links("tFileInputDelimited_1 FLOW a tAggregateRow_1", "tAggregateRow_1 FLOW b tSortRow_1",
					"tSortRow_1 FLOW c tFileOutputDelimited_1"))
			w.run("job")
			w.expect("out.csv", c.want)
		})
	}
}

func TestAnInputThatChecksItsRowsRejectsImpossibleDates(t *testing.T) {
	for _, option := range []string{"CHECK_DATE", "CHECK_FIELDS_NUM"} {
		w := newWorkspace(t)
		const specs = `day Date pattern="dd/MM/yyyy", born Date pattern=`
		w.write("jobs/in.csv", "30/02/2024;\n5/1/2024;31.12.99\n29/02/2024;\n1/1/2024;32.12.99\n")
		w.item("job", reader("tFileInputDelimited_1", `"in.csv"`, specs+`"dd.MM.yy"`, option+"=true"),
			writer("tFileOutputDelimited_1", `"out.csv"`, specs+`"yyyy"`),
			links("tFileInputDelimited_1 FLOW a tFileOutputDelimited_1"))
		w.run("job")
		w.expect("out.csv", "05/01/2024;1999|29/02/2024;")
		w.contains("rejects/job.out.jsonl", "30/02/2024")
	}
}

func TestAMapReadsTheRowByTheNameOfAnEarlierLink(t *testing.T) {
	w := newWorkspace(t)
	w.write("jobs/in.csv", "1\n2\n")
	w.item("job", reader("tFileInputDelimited_1", `"in.csv"`, "n int"),
		component("tFilterRow_1", "USE_ADVANCED=true", "ADVANCED_COND=input_row.n > 1"),
		component("tMap_1", mapping(input("row2", nil), output("out", nil, "n int := row1.n * 10 + row2.n"))),
		writer("tFileOutputDelimited_1", `"out.csv"`, "n int"),
		links("tFileInputDelimited_1 FLOW row1 tFilterRow_1", "tFilterRow_1 FILTER row2 tMap_1",
			"tMap_1 FLOW out tFileOutputDelimited_1"))
	w.run("job")
	w.expect("out.csv", "22")
}

func TestAnUnknownActionOnDataIsNotGuessed(t *testing.T) {
	w := newWorkspace(t)
	const specs = "id int key=true"
	w.item("job", reader("tFileInputDelimited_1", `"in.csv"`, specs),
		component("tSQLiteOutput_1", `DBNAME="shop.db"`, `TABLE="t"`, "DATA_ACTION=INSERT_IF_NOT_EXIST", columns(specs)),
		links("tFileInputDelimited_1 FLOW a tSQLiteOutput_1"))
	w.importFrom("project")
	w.contains("job.yaml", "todo: its action INSERT_IF_NOT_EXIST")
}

func TestNoPasswordIsCopiedFromNotesOrCode(t *testing.T) {
	w := newWorkspace(t)
	w.item("code", contexts("Default", "login String := ", "pin Password := "),
		component("tJava_1", `CODE=context.login = "hunter6"; context.pin = "hunter7";`),
		component("tJava_3", `CODE=context.pin = "hunter9"; System.out.println(context.pin);`),
		component("tJava_2", `CODE=context.login = "hunter8"; for (;;) {}`),
		component("tMysqlRow_1", `HOST="h"`, `DBNAME="shop"`, "PASS=context.login", `QUERY="SELECT 1"`),
		links("tJava_1 SUBJOB_OK ok tMysqlRow_1", "tMysqlRow_1 SUBJOB_OK ok tJava_2"))
	w.item("job", contexts("Default", "url String := jdbc:oracle:thin:scott/hunter1@db:1521:orcl"),
		`<note text="Login: etl&#10;Password: hunter2&#10;mot de passe : hunter3"/>`,
		reader("tFileInputDelimited_1", `"in.csv"`, "n int comment=pwd:hunter4", "COMMENT=the password is hunter5"),
		component("tLogRow_1"), links("tFileInputDelimited_1 FLOW a tLogRow_1"))
	w.importFrom("project")
	for name, text := range w.result.Files {
		if bytes.Contains(text, []byte("hunter")) {
			t.Errorf("%s has a password:\n%s", name, text)
		}
	}
	w.contains("job.yaml", "# Login: etl")
}

func TestAUniteReadsItsInputsInMergeOrder(t *testing.T) {
	w := newWorkspace(t)
	w.write("jobs/a.csv", "1\n")
	w.write("jobs/b.csv", "2\n")
	merged := func(source, order string) string {
		return strings.Replace(links(source+" FLOW row"+order+" tUnite_1"), " ", attributes("mergeOrder", order)+" ", 1)
	}
	w.item("job",
		reader("tFileInputDelimited_1", `"b.csv"`, "n int"), reader("tFileInputDelimited_2", `"a.csv"`, "n int"),
		component("tUnite_1", columns("n int")), writer("tFileOutputDelimited_1", `"out.csv"`, "n int"),
		merged("tFileInputDelimited_1", "2"), merged("tFileInputDelimited_2", "1"), links("tUnite_1 FLOW c tFileOutputDelimited_1"))
	w.run("job")
	w.expect("out.csv", "1|2")
}

func TestColumnsBeyondAQuerysAreEmpty(t *testing.T) {
	for query, want := range map[string]string{
		`"SELECT 7 AS x"`:                       "7;;0",
		`"SELECT 7 IS DISTINCT FROM 8, 'b', 9"`: "1;b;9",
	} {
		w := newWorkspace(t)
		const specs = "a Integer, b String, c int"
		w.write("jobs/shop.db", "")
		w.item("job", component("tSQLiteInput_1", `DBNAME="shop.db"`, "QUERY="+query, columns(specs)),
			writer("tFileOutputDelimited_1", `"out.csv"`, specs), links("tSQLiteInput_1 FLOW a tFileOutputDelimited_1"))
		w.run("job")
		w.expect("out.csv", want)
	}
}

func TestFieldsAreExtracted(t *testing.T) {
	const specs = "text String, name String, n Integer"
	for name, c := range map[string]struct{ id, setting, want string }{
		"each match is a row":      {"tExtractRegexFields_1", `REGEX="([a-z]+)=(\\d*)"`, "a/1|bc/22|d/null"},
		"a missing group is empty": {"tExtractRegexFields_1", `REGEX="^n"`, "/null"},
		"a missing field is empty": {"tExtractDelimitedFields_1", `FIELDSEPARATOR="!"`, "a=1 bc=22/null|none/null|d=/null"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorkspace(t)
			w.write("jobs/in.csv", "a=1 bc=22\nnone\nd=\n")
			w.item("job", reader("tFileInputDelimited_1", `"in.csv"`, "text String"),
				component(c.id, "FIELD=text", c.setting, columns(specs+", rest String")),
				component("tMap_1", mapping(input("b", nil), output("c", nil, `text String := b.name + "/" + b.n + b.rest`))),
				writer("tFileOutputDelimited_1", `"out.csv"`, "text String"),
				links("tFileInputDelimited_1 FLOW a "+c.id, c.id+" FLOW b tMap_1", "tMap_1 FLOW c tFileOutputDelimited_1"))
			w.run("job")
			w.expect("out.csv", c.want)
		})
	}
}

func TestMadeUpDataIsDrawnForEachRow(t *testing.T) {
	w := newWorkspace(t)
	w.item("job",
		component("tRowGenerator_1", "NB_ROWS=1000", columns("state String"),
			table("VALUES", "SCHEMA_COLUMN=state", "ARRAY=TalendDataGenerator.getUsStateId()")),
		component("tUniqRow_1", table("UNIQUE_KEY", "SCHEMA_COLUMN=state", "KEY_ATTRIBUTE=true"), columns("state String")),
		component("tSortRow_1", table("CRITERIA", "COLNAME=state", "SORT=alpha", "ORDER=asc")),
		writer("tFileOutputDelimited_1", `"out.csv"`, "state String"),
		links("tRowGenerator_1 FLOW a tUniqRow_1", "tUniqRow_1 UNIQUE b tSortRow_1", "tSortRow_1 FLOW c tFileOutputDelimited_1"))
	w.run("job")
	w.expect("out.csv", "AK|FL|IA|ID|ME|OH|TX|UT")
}

func TestAStrayWordAmongAConnectionsPropertiesIsLeftOut(t *testing.T) {
	w := newWorkspace(t)
	w.item("job",
		component("tPostgresqlRow_1", `HOST="h"`, `DBNAME="shop"`, `PROPERTIES="admin&sslmode=require"`, `QUERY="ANALYZE"`))
	w.importFrom("project")
	w.contains("shared/connections/shop.yaml", "/shop?sslmode=require")
}
