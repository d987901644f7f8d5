package watch

import (
	"context"
	"embed"
	"encoding/json"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/jobrun/jobrun/executor"
)

//go:embed page
var page embed.FS

// Server serves a run's metrics, health and status page. It changes nothing.
type Server struct {
	// Address is where it listens.
	Address net.Addr
	http    *http.Server
	done    chan struct{}
	// asked is when a page last asked for the status, and outcomeSent ends once that was the final one.
	asked       atomic.Pointer[time.Time]
	outcomeSent context.Context
	sentOutcome context.CancelFunc
}

// Address checks the value of --listen. One without a host, such as "9090" or ":9090", means loopback.
func Address(given string) (string, error) {
	address := given
	if strings.LastIndex(given, ":") <= 0 {
		address = "127.0.0.1:" + strings.TrimPrefix(given, ":")
	}
	_, port, _ := net.SplitHostPort(address)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return "", fmt.Errorf("--listen takes a port, or a host and a port, such as 9090 or 0.0.0.0:9090, not %q", given)
	}
	return address, nil
}

// Listen starts a server.
func Listen(address string, job *executor.Job, metrics *Metrics) (*Server, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--listen: %w; name a free port of this machine", err)
	}
	s := &Server{Address: listener.Addr(), done: make(chan struct{})}
	s.outcomeSent, s.sentOutcome = context.WithCancel(context.Background())
	handler := guarded(s.routes(job, metrics), s.Address.(*net.TCPAddr).IP.IsLoopback())
	s.http = &http.Server{Handler: handler, ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second}
	go func() {
		defer close(s.done)
		_ = s.http.Serve(listener) // it ends by Close
	}()
	return s, nil
}

// pageWait is a little longer than a page takes to ask again.
const pageWait = 1500 * time.Millisecond

// Close stops the server. If a page is open, it first lets that fetch the outcome which [Metrics.End] has given.
func (s *Server) Close() {
	if asked := s.asked.Load(); asked != nil {
		select {
		case <-s.outcomeSent.Done():
		case <-time.After(pageWait - time.Since(*asked)):
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), 200*time.Millisecond)
	defer cancel()
	_ = s.http.Shutdown(ctx) // a client that does not read holds nothing up
	_ = s.http.Close()
	<-s.done
}

func (s *Server) routes(job *executor.Job, metrics *Metrics) http.Handler {
	process := prometheus.NewRegistry()
	process.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	files, _ := fs.Sub(page, "page") // the name is valid
	mux := http.NewServeMux()
	mux.Handle("GET /", http.FileServerFS(files))
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) {
		promhttp.HandlerFor(prometheus.Gatherers{metrics.gatherer(), process}, promhttp.HandlerOpts{}).ServeHTTP(w, r)
	})
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if reason := notReady(metrics.report()); reason != "" {
			http.Error(w, reason, http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ready")
	})
	mux.HandleFunc("GET /status.json", func(w http.ResponseWriter, _ *http.Request) {
		ended := metrics.final.Load() != nil
		report := metrics.report()
		if report == nil {
			http.Error(w, executor.StatusStarting, http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(newStatus(job.Graph(), report)) // fails only if the client has left
		s.asked.Store(new(time.Now()))
		if ended {
			s.sentOutcome()
		}
	})
	return mux
}

func notReady(report *executor.Report) string {
	if report == nil {
		return executor.StatusStarting
	}
	for _, name := range report.Order {
		if fault := report.Components[name].Retrying; fault != "" {
			return name + " is retrying: " + fault
		}
	}
	if report.Status != executor.StatusRunning {
		return report.Status
	}
	return ""
}

// guarded keeps data from running as script. On loopback it also refuses other sites' names,
// which a page elsewhere could point at this machine in order to read the status.
func guarded(next http.Handler, loopback bool) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host, _, err := net.SplitHostPort(r.Host)
		if err != nil {
			host = strings.Trim(r.Host, "[]")
		}
		if loopback && host != "localhost" && net.ParseIP(host) == nil {
			http.Error(w, "this server listens on loopback; ask for it as localhost", http.StatusForbidden)
			return
		}
		w.Header().Set("Content-Security-Policy", "default-src 'self'; frame-ancestors 'none'")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		next.ServeHTTP(w, r)
	})
}

// status is what the page draws.
type status struct {
	*executor.Report
	Order []string                         `json:"order"`
	Links []link                           `json:"links"`
	Pools map[string][]executor.PoolReport `json:"pools"`
}

type link struct {
	From string `json:"from"`
	Port string `json:"port"`
	To   string `json:"to"`
}

func newStatus(graph *executor.Graph, report *executor.Report) status {
	s := status{Report: report, Order: report.Order, Pools: map[string][]executor.PoolReport{}}
	for _, node := range graph.Nodes {
		for _, edge := range node.Inputs {
			s.Links = append(s.Links, link{edge.From.Name, edge.Port, node.Name})
		}
	}
	for name, connection := range report.Connections {
		s.Pools[name] = connection.Pools
	}
	return s
}
