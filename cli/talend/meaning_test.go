package talend_test

import (
	"bytes"
	"testing"
)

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
