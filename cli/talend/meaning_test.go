package talend_test

import (
	"bytes"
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

func TestNoPasswordIsCopiedFromANote(t *testing.T) {
	w := newWorkspace(t)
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
