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
	handler := guarded(routes(job, metrics), s.Address.(*net.TCPAddr).IP.IsLoopback())
	s.http = &http.Server{Handler: handler, ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second}
	go func() {
		defer close(s.done)
		_ = s.http.Serve(listener) // it ends by Close
	}()
	return s, nil
}

// Close stops the server, once it has told the open pages of the outcome that [Metrics.End] has given.
func (s *Server) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), 200*time.Millisecond)
	defer cancel()
	_ = s.http.Shutdown(ctx) // a client that does not read holds nothing up
	_ = s.http.Close()
	<-s.done
}

func routes(job *executor.Job, metrics *Metrics) http.Handler {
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
	sendStatus := func(w http.ResponseWriter, _ *http.Request) {
		report := metrics.report()
		if report == nil {
			http.Error(w, executor.StatusStarting, http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(newStatus(job.Graph(), report)) // fails only if the client has left
	}
	mux.HandleFunc("GET /status.json", sendStatus)
	mux.HandleFunc("GET /outcome.json", func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-metrics.ended.Done():
			sendStatus(w, r)
		case <-time.After(20 * time.Second): // within the limit on writing; the page asks again
			w.WriteHeader(http.StatusNoContent)
		case <-r.Context().Done():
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
