package jobfile_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/jobrun/jobrun/internal/jobfile"
)

// faultsOf returns the faults of a job that must have some.
func faultsOf(t *testing.T, text string) (faults jobfile.Faults) {
	t.Helper()
	if _, err := load(text, nil); !errors.As(err, &faults) {
		t.Fatalf("got %v, want faults", err)
	}
	return faults
}

func TestCredentialsInURLsAreMaskedAndNothingElse(t *testing.T) {
	for url, want := range map[string]string{
		"ann:canary@host:1":          "ann *** a/b",
		"nats://canary@host:1":       "ann *** a/b",
		"postgres://ann@host/canary": "ann canary a/b",
		"nats://ann:/@host:1":        "ann canary a/b",
	} {
		graph, err := load(withProbe(`connection: {type: server, url: "`+url+`"}`), nil)
		if err != nil {
			t.Fatal(err)
		}
		if got := graph.Secrets.Mask("ann canary a/b"); got != want {
			t.Errorf("%s: got %q, want %q", url, got, want)
		}
	}
	if line := faultsOf(t, withProbe(`connection: {type: server, url: "ann:canary@host", usr: x}`))[0].Text; strings.Contains(line, "canary") {
		t.Errorf("the quoted line shows the password: %s", line)
	}
}
