package tests

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
)

func TestAPartOfAnAPIIsNotTakenForTheWhole(t *testing.T) {
	const cursor, numbered = ", pages: {cursor: meta.next, param: p}", ", pages: {page: p}"
	for _, c := range []struct{ pages, second, fault string }{
		{"", "", "further pages in meta.next"},
		{", pages: {cursor: next, param: p}", "", "further pages in meta.next"},
		{cursor, `{"ok":false,"error":"busy"}`, "busy"},
		{numbered, `{"code":500,"data":null}`, "500"},
		{numbered, "<html>down</html>", "down"},
		{numbered, `{"total":1}`, ""},
		{cursor, `{"data":null,"meta":{}}`, ""},
		{cursor, `{"data":[],"meta":{"next":2}}`, ""},
	} {
		url := serve(t, func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, map[string]string{"": `{"data":[{"id":1}],"meta":{"next":2}}`, "1": `{"data":[{"id":1}]}`, "2": c.second}[r.FormValue("p")])
		})
		w := newWorkspace(t)
		got := w.run(w.write("job.yaml", fmt.Sprintf(`
components:
  in: {type: http_input, connection: {type: http, url: %q}, schema: {id: long}, format: {type: json, envelope: data}%s}
  out: {type: file_output, from: in, path: out.csv}
  bad: {type: file_output, from: in.reject, path: bad.csv}`, url, c.pages)))
		if c.fault != "" {
			got.expect(1, c.fault)
			continue
		}
		got.expect(0)
		if w.read("out.csv") != "id\n1\n" {
			t.Errorf("%s gave %q", c.second, w.read("out.csv"))
		}
	}
}

func TestNotEverySuccessIsAWholeAnswer(t *testing.T) {
	var asked atomic.Int64
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Method == http.MethodPost:
			w.WriteHeader(http.StatusMultiStatus)
		case r.URL.Path == "/part":
			w.WriteHeader(http.StatusPartialContent)
		case asked.Add(1) == 1:
			w.WriteHeader(http.StatusAccepted)
		default:
			fmt.Fprint(w, `[{"id":1}]`)
		}
	})
	w := newWorkspace(t)
	w.readHTTP("url: "+url, "path: part, schema: {id: long}").expect(1, "206")
	w.readHTTP("url: "+url, "schema: {id: long}").expect(0)
	expectText(t, w.read("out.csv"), "id\n1\n")
	w.run(w.write("send.yaml", fmt.Sprintf(`
components:
  in: {type: generate, rows: 2, columns: {id: n}}
  out: {type: http_output, from: in, connection: {type: http, url: %q}, batch_rows: 2}`, url))).expect(1, "207")
}

func TestAnIssuedTokenIsMaskedInAnAnswer(t *testing.T) {
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/token" {
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprint(w, `{"access_token":"canary","token_type":"bearer"}`)
			return
		}
		http.Error(w, "no scope in "+r.Header.Get("Authorization"), http.StatusForbidden)
	})
	connection := fmt.Sprintf("url: %s, oauth2: {token_url: %[1]s/token, client_id: a, client_secret: bb}", url)
	if got := newWorkspace(t).readHTTP(connection, "schema: {id: long}").expect(1, "no scope"); strings.Contains(got.stderr, "canary") {
		t.Errorf("the run printed %s", got.stderr)
	}
}

func TestRowsWithTheSameCRCAreToldApart(t *testing.T) {
	var asked atomic.Int64
	names := []string{"ff81d0f447", "69d19deb1c"}
	url := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		for _, name := range names[:asked.Add(1)] {
			fmt.Fprintf(w, "{\"version\":7,\"name\":%q}\n", name)
		}
	})
	w := newWorkspace(t)
	for range names {
		w.readHTTP("url: "+url, "schema: {version: long, name: string}, incremental: version").expect(0)
	}
	expectText(t, w.read("out.csv"), names...)
}

func TestAListThatChangesBetweenCountedPagesFailsTheRun(t *testing.T) {
	for _, c := range []struct{ first, second, settings, fault string }{
		{`[{"id":1},{"id":2}]`, `[{"id":2},{"id":3}]`, "", "repeats a record"},
		{`[{"id":1},{"id":2}],"meta":{"total":5}`, `[{"id":4},{"id":5}],"meta":{"total":4}`, "", "shrunk from 5 to 4"},
		{`[{"id":1},{"id":2}],"total":3`, `[],"total":2`, "", "shrunk from 3 to 2"},
		{`[{"id":1},{"id":2}]`, `[{"id":2},{"id":3}]`, ", on_change: ignore", ""},
		{`[{"id":1},{"id":1}]`, `[{"id":1}]`, "", ""},
		{`[{"id":1},{"id":2}],"total":3`, `[{"id":3},{"id":4}],"total":4`, "", ""},
		{`[{"id":1},{"id":2}],"total":2`, `[{"id":3}],"total":1`, "", ""},
	} {
		url := serve(t, func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintf(w, `{"data":%s}`, cmp.Or(map[string]string{"0": c.first, "2": c.second}[r.FormValue("skip")], `[],"total":0`))
		})
		got := newWorkspace(t).readHTTP("url: "+url, "schema: {id: long}, format: {type: json, envelope: data}, pages: {offset: skip"+c.settings+"}")
		if c.fault == "" {
			got.expect(0)
		} else {
			got.expect(1, c.fault)
		}
	}
}
