package expr

import (
	"strings"
	"testing"

	"github.com/jobrun/jobrun/schema"
)

func TestJavaIsAnsweredWithItsSpellingHere(t *testing.T) {
	scope := Scope{Schema: schema.Of(schema.Column("name", schema.String))}
	for java, advice := range map[string]string{
		`name IS NULL ? 'a' : 'b'`:    "if(a, b, c)",
		`name.equals("x")`:            "a = b",
		`context.region`:              ":name",
		`TalendDate.getCurrentDate()`: "now()",
		`todo('port My.routine')`:     "this needs work: port My.routine",
	} {
		if _, err := Compile(java, scope); err == nil || !strings.Contains(err.Error(), advice) {
			t.Errorf("%s: %v lacks %q", java, err, advice)
		}
	}
	if _, err := Compile(`nosuch('why? because: so')`, scope); strings.Contains(err.Error(), "Java") {
		t.Errorf("text in quotes was taken for Java: %v", err)
	}
}
