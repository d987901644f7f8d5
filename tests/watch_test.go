package tests

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
)

const hostileJob = `name: <i>watched</i>
components:
  <img src=x onerror=alert(1)>: {type: generate, rate: 2000, columns: {id: n}}
  checked:
    type: validate
    from: <img src=x onerror=alert(1)>
    rules: {"<script>document.title='owned'</script>": id %% 100 > 0}
  out: {type: nats_output, from: checked, connection: {type: nats, url: "%s"}, subject: ids}
`

func get(t *testing.T, url, host string) (int, string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	if err != nil {
		t.Fatal(err)
	}
	request.Host, request.Close = host, true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(body)
}

func startWatched(t *testing.T, w *workspace, natsURL string) (run *process, url string) {
	t.Helper()
	w.write("job.yaml", fmt.Sprintf(hostileJob, natsURL))
	run = w.start("job.yaml", "--verbose", "--listen", "0", "--metrics-file", "job.prom")
	run.waitForLog("rejects were stored")
	return run, regexp.MustCompile(`http://127\.0\.0\.1:\d+`).FindString(run.stderr.String())
}

func TestMetricsAndReadinessFollowTheRun(t *testing.T) {
	w, server := newWorkspace(t), testserver.StartNATS(t)
	run, url := startWatched(t, w, server.URL)
	must.Await(t, "a confirmed batch", func() bool {
		_, metrics := get(t, url+"/metrics", "")
		return strings.Contains(metrics, "jobrun_batch_latency_seconds_count")
	})
	_, metrics := get(t, url+"/metrics", "")
	expectText(t, metrics, `jobrun_rejected_total{component="checked"`, "jobrun_dropped_total", "jobrun_lag_messages",
		"jobrun_checkpoints_total", `jobrun_pool_open{connection="out",executor="0"`)
	answers := func(path, host string, want int) func() bool {
		return func() bool {
			status, _ := get(t, url+path, host)
			return status == want
		}
	}
	must.Await(t, "readiness", answers("/readyz", "", http.StatusOK))
	must.Await(t, "a refusal of another site's name", answers("/status.json", "elsewhere.example", http.StatusForbidden))
	server.Stop()
	must.Await(t, "the end of readiness", answers("/readyz", "", http.StatusServiceUnavailable))
	must.Await(t, "health", answers("/healthz", "", http.StatusOK))
	server.Start()
	must.Await(t, "readiness again", answers("/readyz", "", http.StatusOK))

	_, port, _ := net.SplitHostPort(strings.TrimPrefix(url, "http://"))
	w.run("job.yaml", "--listen", port).expect(75)
	run.signal(syscall.SIGTERM).expect(3, "rejects stored in")
	expectText(t, w.read("job.prom"), `jobrun_exit_code{job_name="<i>watched</i>"} 3`)
}

func TestThePageDrawsTheJobAndShowsHTMLAsText(t *testing.T) {
	chromium := testserver.Require(t, "chromium", "Debian's chromium")
	w := newWorkspace(t)
	_, url := startWatched(t, w, testserver.StartNATS(t).URL)
	args := []string{"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--user-data-dir=" + w.path("browser"), "--virtual-time-budget=3000", "--dump-dom", url}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // it refuses to start as root otherwise
	}
	ctx, cancel := context.WithTimeout(t.Context(), must.Patience)
	defer cancel()
	page, err := exec.CommandContext(ctx, chromium, args...).Output()
	if err != nil {
		t.Fatal(err)
	}
	expectText(t, string(page), "&lt;img src=x onerror=alert(1)&gt;", "&lt;script&gt;document.title='owned'", "rows/s", "held back", "Executor 0", `class="link`)
	if strings.Contains(string(page), "<img") || strings.Contains(string(page), "<i>") {
		t.Errorf("a name became markup:\n%s", page)
	}
}

func TestTheStatusShowsAHangADrainAndTheOutcome(t *testing.T) {
	w := newWorkspace(t)
	if err := syscall.Mkfifo(w.path("pipe"), 0o600); err != nil {
		t.Fatal(err)
	}
	pipe, err := os.OpenFile(w.path("pipe"), os.O_RDWR, 0) // it is open, and never read
	if err != nil {
		t.Fatal(err)
	}
	defer pipe.Close()
	w.write("in.csv", "a,b\n"+numbered("x%d,1", 2)+numbered("1,y%d", 3)+numbered("%d,1", 2_000_000))
	run := w.start(w.write("job.yaml", `
drain_timeout: 2s
components:
  in: {type: file_input, path: in.csv, schema: {a: long, b: long}}
  out: {type: file_output, from: in, path: pipe, format: json}
  bad: {type: discard, from: in.reject}`), "--verbose", "--listen", "0")
	run.waitForLog("msg=started")
	url := regexp.MustCompile(`http://127\.0\.0\.1:\d+`).FindString(run.stderr.String())
	report := func(path string) (report executor.Report) {
		_, body := get(t, url+path, "")
		_ = json.Unmarshal([]byte(body), &report) // the checks below fail without it
		return report
	}
	must.Await(t, "the hang", func() bool {
		now := report("/status.json").Components
		return now["out"].WaitingSeconds > 0.3 && now["in"].BlockedSeconds > 0.2
	})
	if reasons := report("/status.json").Components["in"].RejectReasons; len(reasons) != 2 || reasons[0].Count != 2 || reasons[1].Count != 3 {
		t.Errorf("the reasons are %v", reasons)
	}
	_ = run.cmd.Process.Signal(syscall.SIGTERM) // if it has failed, the result shows that
	must.Await(t, "the drain", func() bool { return report("/status.json").Status == executor.StatusDraining })
	var outcome executor.Report
	must.Await(t, "the outcome", func() bool {
		outcome = report("/status.json")
		return outcome.Status != executor.StatusDraining
	})
	if outcome.Status != "failed" || !strings.Contains(*outcome.Error, "drain_timeout") {
		t.Errorf("the outcome is %+v", outcome)
	}
}
