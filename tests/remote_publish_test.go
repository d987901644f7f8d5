package tests

import (
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"sync"
	"syscall"
	"testing"

	"github.com/jobrun/jobrun/internal/must"
)

// intercept has a job's requests to an S3 server go through a function, which may pass them on.
func (s *fileServer) intercept(t *testing.T, handle func(w http.ResponseWriter, r *http.Request, server http.Handler)) {
	server := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: s.address})
	front := serve(t, func(w http.ResponseWriter, r *http.Request) { handle(w, r, server) })
	s.connection = s.connectionAt(t, must.Get(url.Parse(front)).Host)
}

func TestAKillAroundPublishingWritesAFileOnce(t *testing.T) {
	t.Parallel()
	s := startS3(t)
	for _, moment := range []string{"before", "after"} {
		w, reached, killed := newWorkspace(t), make(chan struct{}), make(chan struct{})
		var once sync.Once
		s.intercept(t, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
			first := false
			if r.Method == http.MethodPost && r.URL.Query().Has("uploadId") {
				once.Do(func() { first = true })
			}
			if !first {
				server.ServeHTTP(w, r)
				return
			}
			if moment == "after" {
				server.ServeHTTP(unsent{}, r)
			}
			close(reached)
			<-killed
		})
		s.put(moment+"/in/a.csv", "id\n1\n")
		job := s.job(w, fmt.Sprintf(`path: "@/%s/in", only_new: true, schema: {id: long}`, moment), `path: "@/`+moment+`/out/{{part}}.csv"`)
		run := w.start(job)
		select {
		case <-reached:
		case <-run.done:
		}
		run.signal(syscall.SIGKILL).expect(-1)
		close(killed)
		taken := s.rows(moment + "/out")
		if moment == "after" {
			s.remove("after/out")
		}
		w.run(job).expect(0)
		if got := taken + s.rows(moment+"/out"); got != "1\n" || len(s.names(moment+"/out")) > 1 {
			t.Errorf("after a kill %s publishing, a reader got %q of %q", moment, got, s.names(moment+"/out"))
		}
	}
}

// unsent swallows an answer.
type unsent struct{}

func (unsent) Header() http.Header         { return http.Header{} }
func (unsent) Write(p []byte) (int, error) { return len(p), nil }
func (unsent) WriteHeader(int)             {}

func TestALargeFileIsUploadedWhileItIsWritten(t *testing.T) {
	t.Parallel()
	s, w, sending := startS3(t), newWorkspace(t), make(chan struct{})
	var once sync.Once
	s.intercept(t, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Method == http.MethodPut && r.ContentLength > 1<<20 {
			once.Do(func() { close(sending) })
		}
		server.ServeHTTP(w, r)
	})
	must.Succeed(t, syscall.Mkfifo(w.path("in.csv"), 0o600))
	pipe := must.Get(os.OpenFile(w.path("in.csv"), os.O_RDWR, 0))
	defer pipe.Close()
	run := w.start(w.write("job.yaml", fmt.Sprintf(`
components:
  in: {type: file_input, path: in.csv, schema: {id: string}}
  out: {type: file_output, from: in, connection: {%s}, path: "s3://lake/large/a.csv"}`, s.connection)))
	rows := numbered("%099d", 120_000)
	must.Get(pipe.WriteString("id\n" + rows))
	must.Await(t, "a part before the input's end", func() bool {
		select {
		case <-sending:
			return true
		default:
			return false
		}
	})
	pipe.Close()
	run.wait().expect(0)
	if got := s.rows("large"); got != rows {
		t.Errorf("got %d bytes of %d", len(got), len(rows))
	}
}
