package talend_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestAMapWithLookupsFiltersAndBothRejects(t *testing.T) {
	w := newWorkspace(t)
	w.write("jobs/orders.csv", "1;10;7;a\n2;20;50;b\n3;99;1;\n4;;9;zz;surplus\n5;30;2;a\nsix;10;1;a\n")
	w.write("jobs/customers.csv", "10;Old;true\n10;Ann;1\n20;Bo;true\n;Nobody;true\n30;Gone;no\n")
	w.write("jobs/rates.csv", "a;2\na;3\n;5\n")
	w.item("sales",
		reader("tFileInputDelimited_1", `"orders.csv"`, "id int, customer Integer, qty int, name String"),
		reader("tFileInputDelimited_2", `"customers.csv"`, "id Integer, name String, active Boolean"),
		reader("tFileInputDelimited_3", `"rates.csv"`, "code String, rate int"),
		component("tMap_1", mapping(
			input("o", nil),
			input("c", where("c.active", "innerJoin", "true", "matchingMode", "UNIQUE_MATCH"), "id Integer := o.customer"),
			input("r", []string{"matchingMode", "ALL_MATCHES"}, "code String := o.name"),
			variables("qty int := o.qty / 2", "label String := c.name + '/' + Var.qty"),
			output("small", where("o.qty < 10"), `n int := Numeric.sequence("s1", 100, 10)`, "label String := Var.label",
				"rate int := r.rate"),
			output("rest", []string{"reject", "true"}, "id int := o.id"),
			output("strangers", []string{"rejectInnerJoin", "true"}, "id int := o.id", "label String := Var.label",
				"rate int := r.rate"))),
		writer("tFileOutputDelimited_1", `"small.csv"`, "n int, label String, rate int"),
		writer("tFileOutputDelimited_2", `"rest.csv"`, "id int"),
		component("tSortRow_1", table("CRITERIA", "COLNAME=id", "SORT=num", "ORDER=asc")),
		writer("tFileOutputDelimited_3", `"strangers.csv"`, "id int, label String, rate int"),
		links("tFileInputDelimited_1 FLOW o tMap_1", "tFileInputDelimited_2 LOOKUP c tMap_1",
			"tFileInputDelimited_3 LOOKUP r tMap_1",
			"tMap_1 FLOW small tFileOutputDelimited_1", "tMap_1 FLOW rest tFileOutputDelimited_2",
			"tMap_1 FLOW strangers tSortRow_1",
			"tSortRow_1 FLOW sorted tFileOutputDelimited_3"))
	w.run("sales")
	w.expect("small.csv", "100;Ann/3;2|110;Ann/3;3|120;Nobody/4;0")
	w.expect("rest.csv", "2")
	w.expect("strangers.csv", "3;null/0;0|5;null/1;0")
	w.contains("rejects/sales.small.jsonl", "six;10;1;a")
}

func TestAMapThatGoesOnRejectsWhereJavaThrows(t *testing.T) {
	w := newWorkspace(t)
	w.write("jobs/in.csv", "abc;1\na;2\nabc;\n")
	w.item("errors",
		reader("tFileInputDelimited_1", `"in.csv"`, "text String, n Integer"),
		component("tMap_1", "DIE_ON_ERROR=false", mapping(input("row1", nil),
			output("good", nil, "text String := row1.text.substring(0, 2) + (row1.n + 1)"),
			output("ErrorReject", []string{"isErrorRejectTable", "true"}, "errorMessage String"))),
		writer("tFileOutputDelimited_1", `"good.csv"`, "text String"),
		writer("tFileOutputDelimited_2", `"bad.csv"`, "errorMessage String"),
		links("tFileInputDelimited_1 FLOW row1 tMap_1", "tMap_1 FLOW good tFileOutputDelimited_1",
			"tMap_1 FLOW ErrorReject tFileOutputDelimited_2"))
	w.run("errors")
	w.expect("good.csv", "ab2")
	w.contains("bad.csv", "would throw", "is null")
}

func TestEachTransformGivesTalendsRows(t *testing.T) {
	const in = `k String, n Integer, day Date pattern="dd/MM/yy"`
	for name, c := range map[string]struct{ component, port, columns, want string }{
		"dates are lenient": {component("tReplicate_1"), "FLOW", `day Date pattern="yyyy-MM-dd", k String`,
			"2024-03-01;a|2024-01-05;A|;b,c|1999-12-31;"},
		"unique ignores case": {component("tUniqRow_1", table("UNIQUE_KEY", "SCHEMA_COLUMN=k", "KEY_ATTRIBUTE=true",
			"CASE_SENSITIVE=false"),
			columnsOf("DUPLICATE", "out", "k String")), "DUPLICATE", "k String", "A"},
		"a filter rejects nulls": {component("tFilterRow_1", table("CONDITIONS", "INPUT_COLUMN=n", "FUNCTION=", "OPERATOR=!=",
			"RVALUE=2"),
			columnsOf("REJECT", "out", "k String, errorMessage String")), "REJECT", "k String", "A|b,c"},
		"an average of whole numbers is cut": {component("tAggregateRow_1",
			columns("mean Integer, rows Integer, known Long, all String"),
			table("OPERATIONS", "OUTPUT_COLUMN=mean", "FUNCTION=avg", "INPUT_COLUMN=n", "IGNORE_NULL=true",
				"OUTPUT_COLUMN=rows", "FUNCTION=count", "INPUT_COLUMN=n", "IGNORE_NULL=false",
				"OUTPUT_COLUMN=known", "FUNCTION=count", "INPUT_COLUMN=n", "IGNORE_NULL=true",
				"OUTPUT_COLUMN=all", "FUNCTION=list", "INPUT_COLUMN=n", "IGNORE_NULL=false")),
			"FLOW", "mean Integer, rows Integer, known Long, all String", "4;4;3;1,2,null,11"},
		"numbers sort as text": {component("tSortRow_1", table("CRITERIA", "COLNAME=n", "SORT=alpha", "ORDER=desc")), "FLOW",
			"k String, n Integer",
			"b,c;|A;2|;11|a;1"},
		"normalize": {component("tNormalize_1", "NORMALIZE_COLUMN=k", `ITEMSEPARATOR=","`, columns("k String, n Integer")),
			"FLOW",
			"k String, n Integer", "a;1|A;2|b;|c;|;11"},
		"split row": {component("tSplitRow_1", columns("v String"), table("COL_MAPPING", `v="k" + in.k`, `v="n" + in.n`)),
			"FLOW", "v String",
			"ka|n1|kA|n2|kb,c|nnull|k|n11"},
		"sample": {component("tSampleRow_1", `RANGE="1, 3..4"`), "FLOW", "k String, n Integer", "a;1|b,c;|;11"},
		"replace": {component("tReplace_1", columns("k String, n Integer"),
			table("SUBSTITUTIONS", "INPUT_COLUMN=k", `SEARCH_PATTERN="a"`,
				`REPLACE_STRING="$"`, "WHOLE_WORD=false", "CASE_SENSITIVE=false")), "FLOW", "k String, n Integer",
			"$;1|$;2|b,c;|;11"},
		"extract": {component("tExtractDelimitedFields_1", "FIELD=k", `FIELDSEPARATOR=","`,
			columns("n Integer, x String, y String")), "FLOW",
			"n Integer, x String, y String", "1;a;|2;A;|;b;c|11;;"},
		"java row": {component("tJavaRow_1", columns("size String, unset int"), `CODE=// sizes
			int n = input_row.n == null ? 0 : input_row.n;
			if (n > 10) { output_row.size = "large"; } else output_row.size = "small " + n;`), "FLOW", "size String, unset int",
			"small 1;0|small 2;0|small 0;0|large;0"},
		"convert": {component("tConvertType_1", "AUTOCAST=true", "EMPTYTONULL=true",
			"DIEONERROR=false", columns("k Integer, day String"),
			columnsOf("REJECT", "out", "day String, errorMessage String")), "REJECT", "day String, errorMessage String",
			"01/03/24;k: cannot be converted|05/01/24;k: cannot be converted|;k: cannot be converted"},
		"compliance": {component("tSchemaComplianceCheck_1", "CHECK_ALL=true", columns("k String length=2, n int"),
			columnsOf("REJECT", "out", "k String, errorCode String")), "REJECT", "k String, errorCode String", "b,c;16"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorkspace(t)
			id, _, _ := strings.Cut(c.component[strings.LastIndex(c.component, `value="`)+len(`value="`):], `"`)
			w.write("jobs/in.csv", "a;1;30/2/24\nA;2;5/1/2024\nb,c;;\n;11;31/12/99\n")
			w.item("job", reader("tFileInputDelimited_1", `"in.csv"`, in), c.component,
				writer("tFileOutputDelimited_1", `"out.csv"`, c.columns),
				links("tFileInputDelimited_1 FLOW in "+id, id+" "+c.port+" out tFileOutputDelimited_1"))
			w.run("job")
			w.expect("out.csv", c.want)
		})
	}
}

func TestRowsGoThroughEachKindOfFile(t *testing.T) {
	const specs = `id Integer, name String, day Date pattern="dd.MM.yyyy", price BigDecimal precision=2`
	paths := func(table string) []string {
		return []string{table, "QUERY=\"id\"", "QUERY=\"name\"", "QUERY=\"day\"", "QUERY=\"price\""}
	}
	formats := []string{"SIZE=3", "PADDING_CHAR=' '", "ALIGN='R'", "SIZE=5", "PADDING_CHAR=' '", "ALIGN='L'",
		"SIZE=10", "PADDING_CHAR=' '", "ALIGN='L'", "SIZE=6", "PADDING_CHAR=' '", "ALIGN='R'"}
	for kind, c := range map[string]struct{ writing, reading []string }{
		"Delimited": {[]string{"CSV_OPTION=true", `TEXT_ENCLOSURE="""`, `FIELDSEPARATOR=","`, "INCLUDEHEADER=true"},
			[]string{"CSV_OPTION=true", `TEXT_ENCLOSURE="""`, `FIELDSEPARATOR=","`, "HEADER=1"}},
		"Excel": {[]string{`SHEETNAME="Rows"`, "INCLUDEHEADER=true"},
			[]string{"VERSION_2007=true", "HEADER=1", table("SHEETLIST", "SHEETNAME=0")}},
		"Positional": {[]string{table("FORMATS", formats...)}, []string{`PATTERN="3,5,10,6"`, "TRIMALL=true"}},
		"XML":        {[]string{`ROW_TAG="row"`}, []string{`LOOP_QUERY="/root/row"`, table("MAPPING", paths("")[1:]...)}},
		"JSON": {[]string{"GENERATE_JSON_ARRAY=true"},
			[]string{"READ_BY=JSONPATH", `JSON_LOOP_QUERY="$[*]"`, table("MAPPING_JSONPATH", paths("")[1:]...)}},
	} {
		t.Run(kind, func(t *testing.T) {
			w := newWorkspace(t)
			write, read := "tFileOutput"+kind+"_8", "tFileInput"+kind+"_8"
			w.item("job",
				component("tFixedFlowInput_1", "USE_INLINECONTENT=true", `ROWSEPARATOR="\n"`, `FIELDSEPARATOR=";"`,
					"NB_ROWS=1", columns(specs),
					"INLINECONTENT=1;a, b;31.01.2024;1.255\n22;é;1.2.2024;7"),
				component(write, append(c.writing, `FILENAME="between"`, `ENCODING="UTF-8"`, columns(specs))...),
				component(read, append(c.reading, `FILENAME="between"`, columns(specs))...),
				writer("tFileOutputDelimited_1", `"out.csv"`, specs),
				links("tFixedFlowInput_1 FLOW a "+write, "tFixedFlowInput_1 SUBJOB_OK ok "+read,
					read+" FLOW b tFileOutputDelimited_1"))
			w.run("job")
			w.expect("out.csv", "1;a, b;31.01.2024;1.26|22;é;01.02.2024;7.00")
		})
	}
}

func TestTablesAreWrittenAndReadByPosition(t *testing.T) {
	w := newWorkspace(t)
	const specs = "id int key=true, name String originalDbColumnName=full_name"
	existing := []string{"USE_EXISTING_CONNECTION=true", "CONNECTION=tSQLiteConnection_1"}
	w.write("jobs/in.csv", "1;first\n2;it's\n1;last\n3;third\n")
	w.item("load", contexts("Default", "skip String := third", "table String := people", "least Integer := 1"),
		component("tSQLiteConnection_1", `DBNAME="shop.db"`),
		reader("tFileInputDelimited_1", `"in.csv"`, specs),
		component("tSQLiteOutput_1", append(existing, `TABLE=context.table`, "TABLE_ACTION=DROP_IF_EXISTS_AND_CREATE",
			"DATA_ACTION=INSERT_OR_UPDATE", columns(specs))...),
		reader("tFileInputDelimited_2", `"in.csv"`, specs, "LIMIT=2"),
		component("tSQLiteRow_1", append(existing,
			`QUERY="UPDATE people SET full_name = full_name || '+" + row2.name + "' WHERE id = " + row2.id`)...),
		component("tSQLiteInput_1", append(existing, columns("a Integer, b Integer, c String"),
			`QUERY="SELECT id, id + 10 AS id, full_name FROM " + context.table
			+ " WHERE full_name <> '" + context.skip + "' AND id >= " + context.least`)...),
		writer("tFileOutputDelimited_1", `"out.csv"`, "a Integer, b Integer, c String"),
		links("tSQLiteConnection_1 SUBJOB_OK ok tFileInputDelimited_1", "tFileInputDelimited_1 FLOW row1 tSQLiteOutput_1",
			"tFileInputDelimited_1 SUBJOB_OK ok tFileInputDelimited_2", "tFileInputDelimited_2 FLOW row2 tSQLiteRow_1",
			"tFileInputDelimited_2 SUBJOB_OK ok tSQLiteInput_1", "tSQLiteInput_1 FLOW row3 tFileOutputDelimited_1"))
	w.run("load")
	w.expect("out.csv", "1;11;last+first|2;12;it's+it's")
	w.run("load", "skip", "x' OR 'a", "least", "3")
	w.expect("out.csv", "3;13;third")
}

func TestAJobSaysWhatTheDatabaseRounded(t *testing.T) {
	w := newWorkspace(t)
	const specs = "price BigDecimal length=8 precision=2 sourceType=DECIMAL, day Date sourceType=DATE, at Date " +
		"sourceType=DATETIME"
	w.item("load", reader("tFileInputDelimited_1", `"in.csv"`, specs),
		component("tMysqlOutput_1", `HOST="localhost"`, `PORT="3306"`, `DBNAME="shop"`, `TABLE="prices"`, columns(specs)),
		links("tFileInputDelimited_1 FLOW row1 tMysqlOutput_1"))
	if _, err := w.load("load"); err != nil {
		t.Fatal(err)
	}
	w.contains("load.yaml", "# The database rounded this", "price: CAST(price AS decimal(8,2))", "day: date(day)",
		"date_trunc('second'")
}

func TestJSONIsPostedAndItsAnswerTakenApart(t *testing.T) {
	t.Setenv("API_PASSWORD", "sesame")
	server := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, password, _ := r.BasicAuth()
		fmt.Fprint(out, `{"found":[{"echo":`+string(body)+`},`+"\n"+`{"echo":{"id":"`+r.URL.RequestURI()+" "+password+" "+
			""+r.Header.Get("Content-Type")+`"}}]}`)
	}))
	defer server.Close()
	w := newWorkspace(t)
	w.write("jobs/in.csv", "7;x\n")
	w.item("post", contexts("Default", "api String := "),
		reader("tFileInputDelimited_1", `"in.csv"`, "id Integer, tag String"),
		component("tWriteJSONField_1", "JSONFIELD=string", "REMOVE_ROOT=true", columns("string String"), table("ROOT",
			"PATH=/root/id", "COLUMN=id", "ATTRIBUTE=branch", "PATH=/root/tags", "COLUMN=", "ATTRIBUTE=branch",
			"PATH=class", "COLUMN=", "ATTRIBUTE=attri", "VALUE=array", "PATH=/root/tags/a", "COLUMN=tag", "ATTRIBUTE=branch",
			"PATH=/root/tags/b/n", "COLUMN=id", "ATTRIBUTE=branch")),
		component("tRESTClient_1", "URL=context.api", `PATH="/items"`, "METHOD=POST", "CONTENT_TYPE=application/json",
			"NEED_AUTH=true",
			"AUTH_TYPE=BASIC", `AUTH_USERNAME="me"`, "AUTH_PASSWORD=c2VjcmV0", table("QUERY", `NAME="q"`, `VALUE="a b"`),
			columnsOf("RESPONSE", "answer", "statusCode Integer, string String")),
		component("tExtractJSONFields_1", "READ_BY=XPATH", "JSONFIELD=string", `LOOP_QUERY="/found"`,
			columns("id String, tags String"),
			table("MAPPING", `QUERY="echo/id"`, `QUERY="echo/tags"`)),
		writer("tFileOutputDelimited_1", `"out.csv"`, "id String, tags String"),
		links("tFileInputDelimited_1 FLOW a tWriteJSONField_1", "tWriteJSONField_1 FLOW b tRESTClient_1",
			"tRESTClient_1 RESPONSE answer tExtractJSONFields_1", "tExtractJSONFields_1 FLOW c tFileOutputDelimited_1"))
	w.run("post", "api", server.URL)
	w.expect("out.csv", `7;["x",{"n":7}]|/items?q=a+b sesame application/json;`)
}

func TestBrokersKeepTheirSettings(t *testing.T) {
	w := newWorkspace(t)
	jms := []string{`SERVER_URL="tcp://localhost:61616"`, "PROCESSING_MODE=CONTENT", columns("messageContent String")}
	w.item("relay",
		component("tJMSInput_1", append(jms, "MSGTYPE=Queue", `FROM="dynamicQueues/in"`, "TIMEOUT=5", "MAX_MSG=-1")...),
		component("tJMSOutput_1", append(jms, "MSGTYPE=Topic", `TO="out"`, "DELIVERY_MODE=NON_PERSISTENT", "POOL_MAX_TOTAL=4",
			"POOL_MAX_WAIT=2000",
			"POOL_MIN_IDLE=0", "POOL_MAX_IDLE=2", "POOL_USE_EVICTION=true", "POOL_TIME_BETWEEN_EVICTION=30000",
			"POOL_EVICTION_MIN_IDLE_TIME=1800000", "POOL_EVICTION_SOFT_MIN_IDLE_TIME=60000")...),
		links("tJMSInput_1 FLOW row1 tJMSOutput_1"))
	if _, err := w.load("relay"); err != nil {
		t.Fatal(err)
	}
	w.contains("relay.yaml", "queue: in,", "stop: {idle: 5s}", "topic: out", "delivery: non_persistent")
	w.contains("shared/connections/jms_2.yaml",
		"{max_total: 4, max_wait: 2000ms, max_idle: 2, evict: {every: 30000ms, soft_min_idle_time: 60000ms}}")
}

func TestKafkaIsReadAndWritten(t *testing.T) {
	w := newWorkspace(t)
	w.item("relay",
		component("tKafkaInput_1", `BROKER_LIST="a:9092, b:9092"`, `KAFKA_TOPIC="in"`, `GROUP_ID="g"`,
			"AUTO_OFFSET_RESET_NEW=LATEST",
			"USE_BATCH_MAX_SIZE=true", "BATCH_MAX_SIZE=10", columns("payload String")),
		component("tMap_1", mapping(input("row1", nil),
			output("out", nil, "serializedValue byte[] := row1.payload.getBytes()"))),
		component("tKafkaOutput_1", `BROKER_LIST="a:9092,b:9092"`, `KAFKA_TOPIC="out"`, "COMPRESS=true", "COMPRESSION=GZIP"),
		links("tKafkaInput_1 FLOW row1 tMap_1", "tMap_1 FLOW out tKafkaOutput_1"))
	if _, err := w.load("relay"); err != nil {
		t.Fatal(err)
	}
	w.contains("relay.yaml", "group: g", "start_at: new", "stop: {rows: 10}", "compression: gzip")
	w.contains("shared/connections/kafka.yaml", "a:9092", "b:9092")
}

func TestJoinsUnitesAndKeptRows(t *testing.T) {
	w := newWorkspace(t)
	const specs = "id Integer, name String"
	w.write("jobs/a.csv", "1;a\n2;b\n")
	w.write("jobs/b.csv", "1;c\n")
	w.item("job",
		component("tCreateTable_1", "DBTYPE=SQLITE", `DBNAME="shop.db"`, `TABLE="t"`,
			"TABLEACTION=DROP_IF_EXIST_CREATE", columns(specs)),
		reader("tFileInputDelimited_1", `"a.csv"`, specs), reader("tFileInputDelimited_2", `"b.csv"`, specs),
		component("tUnite_1", columns(specs)),
		component("tDenormalize_1", columns(specs),
			table("DENORMALIZE_COLUMNS", "INPUT_COLUMN=name", `DELIMITER="+"`, "MERGE=false")),
		component("tHashOutput_1", columns(specs)),
		component("tHashInput_1", "LINK_WITH=true", "LIST=tHashOutput_1", columns(specs)),
		reader("tFileInputDelimited_3", `"b.csv"`, specs),
		component("tJoin_1", "USE_INNER_JOIN=true", "USE_LOOKUP_COLS=true", columns(specs+", other String"),
			columnsOf("REJECT", "lost", specs),
			table("JOIN_KEY", "INPUT_COLUMN=id", "LOOKUP_COLUMN=row5.id"),
			table("LOOKUP_COLS", "OUTPUT_COLUMN=other", "LOOKUP_COLUMN=row5.name")),
		writer("tFileOutputDelimited_1", `"out.csv"`, specs+", other String"),
		component("tSQLiteOutput_1", `DBNAME="shop.db"`, `TABLE="t"`, columns(specs)),
		component("tSQLiteInput_1", `DBNAME="shop.db"`, `QUERY="SELECT * FROM t"`, columns(specs)),
		component("tDie_1", `MESSAGE="lost " + row8.name`),
		links("tFileInputDelimited_1 FLOW row1 tUnite_1", "tFileInputDelimited_2 FLOW row2 tUnite_1",
			"tUnite_1 FLOW row3 tDenormalize_1",
			"tDenormalize_1 FLOW row4 tHashOutput_1", "tHashInput_1 FLOW row6 tJoin_1",
			"tFileInputDelimited_3 LOOKUP row5 tJoin_1",
			"tJoin_1 FLOW row7 tFileOutputDelimited_1", "tJoin_1 REJECT lost tSQLiteOutput_1",
			"tSQLiteInput_1 FLOW row8 tDie_1"))
	if err := w.try("job"); err == nil || !strings.Contains(err.Error(), "lost b") {
		t.Errorf("tDie gave %v", err)
	}
	w.expect("out.csv", "1;a+c;c")
}
