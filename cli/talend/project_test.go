package talend_test

import (
	"archive/zip"
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jobrun/jobrun/cli/talend"
	"github.com/jobrun/jobrun/internal/must"
)

// says is a subjob that adds a line to log.txt.
func says(number, java string) string {
	return component("tFixedFlowInput_"+number, columns("text String"), table("VALUES", "VALUE="+java)) +
		writer("tFileOutputDelimited_"+number, `"log.txt"`, "text String", "APPEND=true") +
		links("tFixedFlowInput_"+number+" FLOW row"+number+" tFileOutputDelimited_"+number)
}

func TestTriggersRunInTalendsOrder(t *testing.T) {
	w := newWorkspace(t)
	w.write("jobs/in.csv", "1\n2\n")
	w.item("night", contexts("Default", "file String := in.csv", "who String := parent"),
		component("tPostjob_1"), says("1", `"post"`), says("2", `"subjob ok"`), says("3", `"component ok"`), says("4", `"many"`),
		says("5", `"few"`), says("6", `"after few"`), says("7", `"error"`), says("8", `"pre"`), component("tPrejob_1"),
		reader("tFileInputDelimited_1", "context.file", "n int"), writer("tFileOutputDelimited_9", `"copy.csv"`, "n int"),
		component("tJava_1", `CODE=context.who = context.who + "!"; // shout`),
		component("tRunJob_1", "PROCESS=child",
			"TRANSMIT_WHOLE_CONTEXT=true", table("CONTEXTPARAMS", "PARAM_NAME_COLUMN=n", "PARAM_VALUE_COLUMN=7 / 2")),
		links("tPostjob_1 COMPONENT_OK ok tFixedFlowInput_1", "tPrejob_1 COMPONENT_OK ok tFixedFlowInput_8",
			"tFileInputDelimited_1 FLOW rows tFileOutputDelimited_9", "tFileInputDelimited_1 SUBJOB_OK ok tFixedFlowInput_2",
			"tFileOutputDelimited_9 COMPONENT_OK ok tFixedFlowInput_3",
			"tFileInputDelimited_1 SUBJOB_ERROR error tFixedFlowInput_7",
			`tFileInputDelimited_1 RUN_IF if tFixedFlowInput_4 ((Integer)globalMap.get("tFileInputDelimited_1_NB_LINE")) > 1`,
			`tFileInputDelimited_1 RUN_IF if tFixedFlowInput_5 ((Integer)globalMap.get("tFileOutputDelimited_9_NB_LINE")) <= 1`,
			"tFixedFlowInput_5 SUBJOB_OK ok tFixedFlowInput_6", "tFixedFlowInput_2 SUBJOB_OK ok tJava_1",
			"tJava_1 SUBJOB_OK ok tRunJob_1"))
	w.item("child", contexts("Default", "who String := child", "n Integer := "), says("1", `context.who + context.n`))
	w.run("night")
	w.expect("log.txt", "pre|many|component ok|subjob ok|parent!3|post")
	w.write("jobs/log.txt", "")
	w.run("child")
	if w.try("night", "file", filepath.Join(w.dir, "no/such.csv")) == nil {
		t.Error("a missing file did not fail the job")
	}
	w.expect("log.txt", "childnull|pre|error|post")
}

func TestLoopsAndWholeFiles(t *testing.T) {
	w := newWorkspace(t)
	w.write("data/a.csv", "1\n")
	w.write("data/b.CSV", "2\n3\n")
	w.write("data/c.txt", "4\n")
	const file = `(String)globalMap.get("tFileList_1_CURRENT_FILE`
	w.item("loops",
		component("tFileList_1", `DIRECTORY="C:\\Users\\me\\data"`, "CASE_SENSITIVE=NO", table("FILES", `FILEMASK="*.csv"`)),
		reader("tFileInputDelimited_1", file+`PATH")`, "n int"),
		writer("tFileOutputDelimited_9", `"all.csv"`, "n int", "APPEND=true"),
		component("tFileCopy_1", "FILENAME="+file+`PATH")`, `DESTINATION="done"`, "REMOVE_FILE=true",
			"RENAME=true", `DESTINATION_RENAME="old_" + `+file+`")`),
		component("tLoop_1", "FORLOOP=true", "FROM=5", "TO=1", "STEP=-2", "INCREASE=false"),
		says("1", `"" + globalMap.get("tLoop_1_CURRENT_VALUE")`),
		component("tForeach_1", table("VALUES", `VALUE="x"`, `VALUE="007"`)),
		says("2", `(String)globalMap.get("tForeach_1_CURRENT_VALUE")`),
		component("tFileExist_1", `FILE_NAME="done/old_a.csv"`), component("tFileDelete_1", `FILENAME="done/old_a.csv"`),
		links("tFileList_1 ITERATE each tFileInputDelimited_1", "tFileInputDelimited_1 FLOW rows tFileOutputDelimited_9",
			"tFileOutputDelimited_9 COMPONENT_OK ok tFileCopy_1", "tLoop_1 ITERATE each tFixedFlowInput_1",
			"tForeach_1 ITERATE each tFixedFlowInput_2",
			`tFileExist_1 RUN_IF if tFileDelete_1 (Boolean)globalMap.get("tFileExist_1_EXISTS")`))
	w.run("loops", "data_dir", filepath.Join(w.dir, "data"))
	w.contains("shared/paths.yaml", "data_dir: C:/Users/me/data")
	w.expect("all.csv", "1|2|3")
	w.expect("log.txt", "5|3|1|x|007")
	w.expect("done/old_b.CSV", "2|3")
	w.expect("done/old_a.csv", "(missing)")
	w.expect("../data/b.CSV", "(missing)")
}

func TestASequenceGoesOnInLaterSubjobs(t *testing.T) {
	w := newWorkspace(t)
	counts := func(number, rows, start string) string {
		return component("tRowGenerator_"+number, "NB_ROWS="+rows, columns("id int"),
			table("VALUES", `ARRAY=Numeric.sequence("s1", `+start+`, 1)`)) +
			writer("tFileOutputDelimited_"+number, `"ids.csv"`, "id int", "APPEND=true") +
			links("tRowGenerator_"+number+" FLOW row"+number+" tFileOutputDelimited_"+number)
	}
	w.item("ids", counts("1", "0", "1"), counts("2", "2", "10"), counts("3", "2", "100"))
	w.run("ids")
	w.expect("ids.csv", "10|11|12|13")
}

func TestEachEnvironmentHasItsValues(t *testing.T) {
	w := newWorkspace(t)
	w.write("project/context/Places_0.1.item", `<talendfile:ContextType xmlns:talendfile="t" name="Default"/>`)
	w.write("project/context/Places_0.1.properties", `<XMI><Property id="_p" label="Places"/></XMI>`)
	sets := func(own string) string {
		return contexts("Default", `city String repositoryContextId=_p := "Bern"`, "code String := 007") +
			contexts("Prod", "city String repositoryContextId=_p := "+own, "code String := ${x}")
	}
	w.item("a", sets("Oslo"), says("1", "context.city + context.code"))
	w.item("stale", sets("Rome"), says("1", "context.city"))
	w.run("a")
	w.run("a", "context", "Prod")
	w.run("stale", "context", "Prod")
	w.expect("log.txt", "Bern007|Oslo${x}|Rome")
	w.contains("shared/contexts/Prod/Places.yaml", "Oslo")
}

func TestWhatIsNotTranslatedFailsTheCheckWithAdvice(t *testing.T) {
	w := newWorkspace(t)
	w.write("project/code/routines/Own_0.1.item", `public class Own {
		public static int twice(int n) { return n * 2; }
		public static int sum(int n) { int s = 0; for (int i = 0; i < n; i++) s += i; return s; } }`)
	w.item("hard",
		component("tJava_1", "CODE=new Thread(task).start();"),
		component("tMSSqlInput_1", `QUERY="SELECT TOP 1 n FROM t"`, columns("n int")), component("tLogRow_1"),
		reader("tFileInputDelimited_1", `"in.csv"`, "n int"),
		component("tMap_1", mapping(input("row1", nil),
			output("out", nil, "a int := Own.twice(row1.n)", "b int := Own.sum(row1.n)"))),
		links("tMSSqlInput_1 FLOW row2 tLogRow_1", "tFileInputDelimited_1 FLOW row1 tMap_1", "tMap_1 FLOW out tLogRow_2"),
		component("tLogRow_2"))
	w.item("caller", component("tRunJob_1", "PROCESS=hard"))
	w.write("project/process/broken_0.1.item", "<talendfile:ProcessType><node")
	_, err := w.load("hard")
	for _, advice := range []string{"runs no Java", "SQL Server", "Own.sum cannot be translated"} {
		if err == nil || !strings.Contains(err.Error(), advice) {
			t.Errorf("check says %v, without %q", err, advice)
		}
	}
	w.contains("hard.yaml", "new Thread(task).start();", "SELECT TOP 1 n FROM t", "# Talend: Own.sum(row1.n)", "a: n * 2")
	for _, job := range w.result.Jobs {
		if _, err := w.load(job.Name); len(job.Todo) == 0 || err == nil {
			t.Errorf("%s passes as ready", job.Name)
		}
	}
}

func TestNoPasswordIsCopied(t *testing.T) {
	w := newWorkspace(t)
	w.item("secrets", contexts("Default", "db Password := hunter01", "apiToken String := hunter02", "login String := hunter03",
		"url String := https://me:hunter04@example.com/?api_key=hunter05"),
		component("tPostgresqlRow_1", `HOST="h"`, `PORT="5432"`, `DBNAME="shop"`, `PASS="hunter06"`,
			`PROPERTIES="sslpassword=hunter07"`, `QUERY="ANALYZE"`),
		component("tMysqlRow_1", `HOST="h"`, `DBNAME="old"`,
			"PASS=context.login", `QUERY="CREATE USER a IDENTIFIED BY 'hunter08'"`),
		component("tOracleInput_1", "PASS=enc:system.encryption.key.v1:hunter09", `RAC_URL="jdbc://u:hunter10@h"`),
		component("tJava_1", `CODE=String password = "hunter11";
			DriverManager.getConnection(url, "me", "hunter12"); login("hunter06");`),
		component("tHttpRequest_1", `URI="https://example.com/a?token=hunter13"`,
			table("HEADERS", `HEADER_NAME="Authorization"`, `HEADER_VALUE="hunter14"`)),
		component("tSystem_1", `COMMAND="mysqldump -phunter15 shop"`),
		component("tFTPGet_1", "SFTP=true", `HOST="h"`, `PASSWORD="hunter16"`, `LOCALDIR="in"`, `REMOTEDIR="."`),
		component("tJIRAInput_1", `PROPERTIES={"@type":"Jira","login":{"storedValue":"hunter18"}}`, "KEY=x enc:system.key.v1:hunter19"),
		`<note text="password=hunter17"/>`)
	w.importFrom("project")
	for name, text := range w.result.Files {
		if bytes.Contains(text, []byte("hunter")) {
			t.Errorf("%s has a password:\n%s", name, text)
		}
	}
	w.contains("shared/connections/shop.yaml", "password: ${env:SHOP_PASSWORD:-}")
	if !slices.Contains(w.result.Secrets, "SHOP_PASSWORD") {
		t.Errorf("the variables to set are %v", w.result.Secrets)
	}
}

func TestAnExportGivesTheLatestVersionsWithinTheFolder(t *testing.T) {
	w := newWorkspace(t)
	var export bytes.Buffer
	archive := zip.NewWriter(&export)
	for name, content := range map[string]string{
		"P/process/load_0.9.item":       process(says("1", `"old"`)),
		"P/process/load_0.10.item":      process(says("1", `"new"`), `<note text="Runs at night&#10;since 2019"/>`),
		"P/process/more/load_0.1.item":  process(says("1", `"other"`)),
		"P/process/gone_0.1.item":       process(),
		"P/process/gone_0.1.properties": `<XMI><ItemState deleted="true"/></XMI>`,
		"P/process/odd_0.1.item":        process(contexts("Default", "a String := 1"), contexts("../../up", "a String := 2")),
		"P/process/odd_0.1.properties":  `<XMI><Property label="../../escape"/></XMI>`,
	} {
		must.Get(must.Get(archive.Create(name)).Write([]byte(content)))
	}
	archive.Close()
	w.write("export.zip", export.String())
	w.importFrom("export.zip")
	w.run("load")
	w.run("more_load")
	w.expect("log.txt", "new|other")
	w.contains("load.yaml", "# Runs at night\n# since 2019\n")
	for name := range w.result.Files {
		if !fs.ValidPath(name) || strings.Contains(name, "gone") {
			t.Errorf("wrote %s", name)
		}
	}

	w.write("second/load.yaml", "mine")
	if err := w.result.Write(filepath.Join(w.dir, "second")); err == nil ||
		!strings.Contains(err.Error(), "nothing is overwritten") {
		t.Errorf("a file that exists: %v", err)
	}
	if left, _ := os.ReadDir(filepath.Join(w.dir, "second")); len(left) != 1 {
		t.Errorf("a refused import left %v", left)
	}
	if _, err := talend.Import(filepath.Join(w.dir, "second")); err == nil || !strings.Contains(err.Error(), "no Talend job") {
		t.Errorf("a folder without jobs: %v", err)
	}
}

func TestSeveralTriggersStartOneSubjobButNoneItself(t *testing.T) {
	w := newWorkspace(t)
	w.item("twice", says("1", `"a"`), says("2", `"b"`), says("3", `"after"`),
		links("tFixedFlowInput_1 COMPONENT_OK ok tFixedFlowInput_3", "tFixedFlowInput_2 COMPONENT_OK ok tFixedFlowInput_3"))
	w.item("circle", says("1", `"a"`), says("2", `"b"`),
		links("tFixedFlowInput_1 COMPONENT_OK ok tFixedFlowInput_2", "tFixedFlowInput_2 COMPONENT_OK ok tFixedFlowInput_2"))
	w.item("undone", component("tSQLiteConnection_1", `DBNAME="a.db"`),
		component("tSQLiteRollback_1", "CONNECTION=tSQLiteConnection_1"),
		component("tSQLiteRow_1", "USE_EXISTING_CONNECTION=true", "CONNECTION=tSQLiteConnection_1", `QUERY="DELETE FROM t"`),
		links("tSQLiteRow_1 SUBJOB_OK ok tSQLiteRollback_1"))
	w.run("twice")
	w.expect("log.txt", "a|after|b|after")
	w.contains("circle.yaml", "todo: its triggers lead back to it")
	w.contains("undone.yaml", "todo: it takes back rows")
}
