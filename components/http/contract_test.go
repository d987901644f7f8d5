package http_test

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/jobrun/jobrun/components/componenttest"
	jobhttp "github.com/jobrun/jobrun/components/http"
)

// api keeps lists of rows by their path. It gives them out in pages, and adds those that are posted.
type api struct {
	mu       sync.Mutex
	lists    map[string][]string
	password string
}

func startAPI(t *testing.T) (a *api, address string) {
	a = &api{lists: map[string][]string{}}
	server := httptest.NewServer(a)
	t.Cleanup(server.Close)
	return a, server.Listener.Addr().String()
}

func (a *api) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	a.mu.Lock()
	defer a.mu.Unlock()
	list, exists := a.lists[r.URL.Path]
	switch _, password, _ := r.BasicAuth(); {
	case password != a.password:
		w.WriteHeader(http.StatusUnauthorized)
	case !exists || err != nil:
		w.WriteHeader(http.StatusNotFound)
	case r.Method == http.MethodPost:
		a.lists[r.URL.Path] = append(list, string(body))
	default:
		offset, _ := strconv.Atoi(r.FormValue("skip"))
		fmt.Fprintf(w, "[%s]", strings.Join(list[offset:min(offset+150, len(list))], ","))
	}
}

// change calls edit under the lock, and returns the list.
func (a *api) change(path string, edit func()) []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	edit()
	return slices.Clone(a.lists[path])
}

func (a *api) newList() string {
	path := "/" + rand.Text()
	a.change(path, func() { a.lists[path] = nil })
	return path
}

func TestInputKeepsTheContract(t *testing.T) {
	a, address := startAPI(t)
	componenttest.TestSource(t, componenttest.Source{
		Types: jobhttp.Types(), Server: address, Ends: true, Incremental: true,
		Setup: func(_ *testing.T, addr string) (string, func([]int64)) {
			path := a.newList()
			component := fmt.Sprintf(`{type: http_input, connection: {type: http, url: "http://%s"}, path: %s, pages: {offset: skip}, incremental: n}`, addr, path)
			return component, func(rows []int64) {
				a.change(path, func() { a.lists[path] = append(a.lists[path], componenttest.Bodies(rows)...) })
			}
		},
		Recreate: func(_ *testing.T, component map[string]any) {
			a.change("", func() { a.lists[component["path"].(string)] = nil })
		},
		Exempt: map[componenttest.Question]string{componenttest.OtherColumns: "incremental names a column that this schema lacks"},
	})
}

func TestOutputKeepsTheContract(t *testing.T) {
	a, address := startAPI(t)
	componenttest.TestSink(t, componenttest.Sink{
		Types: jobhttp.Types(), Server: address,
		Setup: func(t *testing.T, addr string) (string, func() []int64) {
			path := a.newList()
			return fmt.Sprintf(`{type: http_output, connection: {type: http, url: "http://%s"}, path: %s}`, addr, path),
				func() []int64 { return componenttest.Numbers(t, a.change(path, func() {})) }
		},
		Remove: func(_ *testing.T, component map[string]any) {
			a.change("", func() { delete(a.lists, component["path"].(string)) })
		},
		SetPassword: func(_ *testing.T, password string) string {
			a.change("", func() { a.password = password })
			return "ann"
		},
	})
}
