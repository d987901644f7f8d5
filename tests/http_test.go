package tests

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func serve(t *testing.T, handle http.HandlerFunc) string {
	server := httptest.NewServer(handle)
	t.Cleanup(server.Close)
	return server.URL
}

func (w *workspace) readHTTP(connection, settings string) result {
	w.t.Helper()
	return w.run(w.write("job.yaml", fmt.Sprintf(`
name: api
retry_for: 5s
components:
  in: {type: http_input, connection: {type: http, %s}, %s}
  out: {type: file_output, from: in, path: out.csv}`, connection, settings)))
}

func TestEveryWayOfPagingReadsAllRowsThroughPassingFaults(t *testing.T) {
	var requests atomic.Int64
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		page, _ := strconv.Atoi(r.FormValue("p"))
		if skip, err := strconv.Atoi(r.FormValue("skip")); err == nil {
			page = skip / 2
		}
		rows, next, cursor := "", "null", "null"
		if page < 3 {
			rows = fmt.Sprintf(`{"id":%d},{"id":%d}`, 2*page, 2*page+1)
		}
		if page < 2 {
			next, cursor = fmt.Sprintf(`"?q=a%%26b&p=%d"`, page+1), fmt.Sprint(page+1)
			w.Header().Set("Link", fmt.Sprintf(`</x?a=1,2>; rel="last", </items?q=a%%26b&p=%d>; title="a, b"; rel="next"`, page+1))
		}
		body := fmt.Sprintf(`{"data":[%s],"meta":{"next":%s,"cursor":%s}}`, rows, next, cursor)
		switch {
		case r.FormValue("q") != "a&b":
			w.WriteHeader(http.StatusBadRequest)
		case requests.Add(1)%3 == 2:
			w.Header().Set("Content-Length", strconv.Itoa(len(body)))
			fmt.Fprint(w, body[:20])
		default:
			fmt.Fprint(w, body)
		}
	})
	settings := `path: items, query: {q: "a&b"}, schema: {id: long}, format: {type: json, envelope: data}`
	for _, pages := range []string{"link", "{next: meta.next}", "{cursor: meta.cursor, param: p}", "{page: p, start: 0}", "{offset: skip}"} {
		w := newWorkspace(t)
		w.readHTTP("url: "+url, settings+", pages: "+pages).expect(0)
		if got := w.read("out.csv"); got != "id\n"+numbered("%d", 6) {
			t.Errorf("%s gave %q", pages, got)
		}
	}
	for pages, want := range map[string]string{
		"": "set `pages: link`", ", pages: {page: ignored}": "seems to ignore", ", pages: {next: meta.nxet}": `did you mean "next"`,
		", pages: {cursor: meta.cursor, param: ignored}": "would never end",
	} {
		w := newWorkspace(t)
		w.readHTTP("url: "+url, settings+pages).expect(1, want)
		if w.read("out.csv") != "" {
			t.Errorf("%s published a part", pages)
		}
	}
}

func TestCredentialsAreRenewedOnceAndStayWithTheirServer(t *testing.T) {
	other := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization")+r.Header.Get("X-Key")+r.URL.RawQuery != "" {
			t.Errorf("another server got %v at %v", r.Header, r.URL)
		}
		w.Header().Set("Content-Type", "text/csv; charset=windows-1252")
		fmt.Fprint(w, "name\nZo\xeb\n")
	})
	var issued atomic.Int64
	var paused atomic.Pointer[time.Time]
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/token":
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprintf(w, `{"access_token":"t%d","token_type":"bearer"}`, issued.Add(1))
		case r.Header.Get("Authorization") != "Bearer t2" || r.Header.Get("X-Key")+r.FormValue("k") != "canarycanary":
			http.Error(w, "no entry with canary", http.StatusUnauthorized)
		case paused.CompareAndSwap(nil, new(time.Now())):
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusTooManyRequests)
		case time.Since(*paused.Load()) < time.Second:
			w.WriteHeader(http.StatusForbidden)
		default:
			http.Redirect(w, r, other+"/people.csv", http.StatusFound)
		}
	})
	w := newWorkspace(t)
	connection := fmt.Sprintf("url: %s, headers: {X-Key: canary}, query: {k: canary}, oauth2: {token_url: %[1]s/token, client_id: a, client_secret: bb}", url)
	w.readHTTP(connection, "path: people.csv, schema: {name: string}").expect(0)
	if got := w.read("out.csv"); got != "name\nZoë\n" {
		t.Errorf("got %q", got)
	}
	if got := w.readHTTP(connection, "schema: {name: string}").expect(1, "401"); issued.Load() != 4 || strings.Contains(got.stderr, "canary") {
		t.Errorf("%d tokens were issued, and the run printed %s", issued.Load(), got.stderr)
	}
}

func TestAnIncrementalAPIGivesEachRowOnce(t *testing.T) {
	var rows atomic.Pointer[[]string]
	var since atomic.Value
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		since.Store(r.FormValue("since"))
		fmt.Fprint(w, strings.Join(*rows.Load(), "\n"))
	})
	row := func(id, year int) string { return fmt.Sprintf(`{"id":%d,"at":"%d-01-01T00:00:00Z"}`, id, year) }
	w, all := newWorkspace(t), []string{}
	for _, added := range [][]string{{row(1, 2021), row(0, 2020), row(2, 2207)}, {row(3, 2021)}, {row(4, 2022)}, nil} {
		all = slices.Concat(all, added)
		rows.Store(new(all))
		w.readHTTP("url: "+url, "schema: {id: long, at: timestamp}, incremental: {column: at, param: since}").expect(0)
	}
	if got := w.idsIn("out.csv"); !slices.Equal(got, idsUpTo(5)) || since.Load() != "2022-01-01T00:00:00Z" {
		t.Errorf("got the ids %v, and last asked for those since %v", got, since.Load())
	}
}

func TestAnOutputRejectsOnlyTheRowsThatTheServerRefuses(t *testing.T) {
	var mu sync.Mutex
	var stored []string
	keys := map[string]bool{}
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		var rows []json.RawMessage
		mu.Lock()
		defer mu.Unlock()
		switch key := r.Header.Get("Idempotency-Key"); {
		case json.Unmarshal(body, &rows) != nil || strings.Contains(string(body), "3"):
			http.Error(w, "three is unlucky", http.StatusUnprocessableEntity)
		case !keys[key]: // the rows are taken, but the answer says otherwise
			keys[key] = true
			stored = append(stored, r.URL.RequestURI()+" "+string(body))
			w.WriteHeader(http.StatusBadGateway)
		}
	})
	w := newWorkspace(t)
	w.write("in.csv", "id,shop\n1,a/b?c\n2,a/b?c\n3,a/b?c\n4,a/b?c\n5,..\n6,z\n")
	w.run(w.write("job.yaml", fmt.Sprintf(`
components:
  in: {type: file_input, path: in.csv, schema: {id: long, shop: string}}
  out: {type: http_output, from: in, connection: {type: http, url: %s/v1/}, path: "shops/{{shop}}", drop: shop, batch_rows: 10}
  bad: {type: file_output, from: out.reject, path: bad.csv}`, url))).expect(0)
	want := []string{`/v1/shops/a%2Fb%3Fc [{"id":1},{"id":2}]`, `/v1/shops/a%2Fb%3Fc [{"id":4}]`, `/v1/shops/z [{"id":6}]`}
	if !slices.Equal(stored, want) {
		t.Errorf("the server has %q", stored)
	}
	expectText(t, w.read("bad.csv"), "422 Unprocessable Entity: three is unlucky", "would change the path")
}

func TestRequestsOverHTTPKeepOrderAndRejectOnlyWhatIsRefusedOrLate(t *testing.T) {
	var asked sync.Map
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		id, _ := strconv.Atoi(strings.TrimPrefix(r.URL.Path, "/rates/"))
		_, again := asked.LoadOrStore(id, true)
		switch {
		case id == 7:
			http.Error(w, "no such currency", http.StatusNotFound)
		case id == 8:
			<-r.Context().Done()
		case id%10 == 0 && !again:
			w.WriteHeader(http.StatusServiceUnavailable)
		default:
			fmt.Fprintf(w, `{"twice":%d}`, 2*id)
		}
	})
	w := newWorkspace(t)
	w.run(w.write("job.yaml", fmt.Sprintf(`
components:
  in: {type: generate, rows: 200, columns: {id: n}}
  ask: {type: request, from: in, connection: {type: http, url: %q}, method: GET, path: "rates/{{id}}", timeout: 3s, schema: {twice: long}}
  out: {type: file_output, from: ask, path: out.csv}
  bad: {type: file_output, from: ask.reject, path: bad.jsonl}`, url))).expect(0)
	want := "id,twice\n"
	for id := range 200 {
		if id != 7 && id != 8 {
			want += fmt.Sprintf("%d,%d\n", id, 2*id)
		}
	}
	if got := w.read("out.csv"); got != want {
		t.Errorf("got %s", got)
	}
	if bad := w.read("bad.jsonl"); !strings.Contains(bad, "no such currency") || !strings.Contains(bad, "no reply came within 3s") {
		t.Errorf("the rejects are %s", bad)
	}
}
