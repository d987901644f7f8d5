package jobfile_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/jobrun/jobrun/executor/jobfile"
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

func TestVariablesFillTypes(t *testing.T) {
	got := mustLoad(t, `params: {scale: 2}
components:
  in: {type: probe, schema: {a: [{b: "decimal(9,${scale})"}]}}
  out: {type: discard, from: in}`, map[string]string{"scale": "4"})
	if !strings.Contains(got.Schema.String(), "decimal(9, 4)") {
		t.Errorf("got %v", got.Schema)
	}
}

func TestAnEscapedVariableIsTextInAnExpression(t *testing.T) {
	mustLoad(t, withProbe()+`  f: {type: filter, from: in, where: "name = '$${x}'"}
  rest: {type: discard, from: f}`, nil)
}

func TestAMissingParameterIsReportedOnce(t *testing.T) {
	faults := faultsOf(t, "params: {least: null}\n"+withProbe()+`  f: {type: filter, from: in, where: "id > :least"}
  rest: {type: discard, from: f}`)
	if len(faults) != 1 {
		t.Errorf("got %v", faults)
	}
}

func TestAFaultInAConnectionHidesNoOther(t *testing.T) {
	faults := faultsOf(t, withProbe(`connection: {type: server, password: "${env:UNSET}"}`, "text: bad"))
	if len(faults) != 2 || !strings.Contains(faults[1].Message, `cannot use "bad"`) {
		t.Errorf("got %v", faults)
	}
}

func TestALoneDashIsShownInQuotes(t *testing.T) {
	if faults := faultsOf(t, withProbe("path: -")); !strings.HasSuffix(faults[0].Message, `quote it: "-"`) {
		t.Errorf("got %v", faults)
	}
}

func TestATabInTheIndentIsNamed(t *testing.T) {
	if faults := faultsOf(t, "components:\n\tin: {type: probe}\n"); !strings.Contains(faults[0].Message, "with a tab") {
		t.Errorf("got %v", faults)
	}
}

func TestAnEmptyBlockIsOneFault(t *testing.T) {
	if faults := faultsOf(t, withProbe("mode: >")); len(faults) != 1 {
		t.Errorf("got %v", faults)
	}
}
