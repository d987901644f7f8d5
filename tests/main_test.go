// Package tests runs the built command as a user would, against real servers.
package tests

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/internal/must"
)

// binary is the path of the built command.
var binary string

// staticBuild builds as a release does, so that all builds in these tests share their compiled packages.
var staticBuild = []string{"CGO_ENABLED=0"}

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "jobrun-tests")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer os.RemoveAll(dir)
	binary = filepath.Join(dir, "jobrun")
	build := exec.Command("go", "build", "-trimpath", "-ldflags=-s -w", "-o", binary, "../cmd/jobrun")
	build.Env = append(os.Environ(), staticBuild...)
	if output, err := build.CombinedOutput(); err != nil {
		fmt.Fprintf(os.Stderr, "building the command: %v\n%s", err, output)
		os.Exit(1)
	}
	m.Run()
}

// workspace is a temporary working folder with its own default state folder.
type workspace struct {
	t   testing.TB
	dir string
	// env is added to a bare environment, like cron's.
	env []string
}

func newWorkspace(t testing.TB) *workspace { return &workspace{t: t, dir: t.TempDir()} }

func (w *workspace) path(name string) string { return filepath.Join(w.dir, name) }

// write creates a file and its folders, and returns its path.
func (w *workspace) write(name, content string) string {
	w.t.Helper()
	if err := os.MkdirAll(filepath.Dir(w.path(name)), 0o755); err != nil {
		w.t.Fatal(err)
	}
	if err := os.WriteFile(w.path(name), []byte(content), 0o644); err != nil {
		w.t.Fatal(err)
	}
	return w.path(name)
}

// read returns a file's content, or nothing if there is no such file.
func (w *workspace) read(name string) string {
	w.t.Helper()
	content, err := os.ReadFile(w.path(name))
	if err != nil && !os.IsNotExist(err) {
		w.t.Fatal(err)
	}
	return string(content)
}

func (w *workspace) lines(name string) []string {
	w.t.Helper()
	return strings.FieldsFunc(w.read(name), func(r rune) bool { return r == '\n' })
}

// report reads a file that --report wrote.
func (w *workspace) report(name string) executor.Report {
	w.t.Helper()
	var report executor.Report
	if err := json.Unmarshal([]byte(w.read(name)), &report); err != nil {
		w.t.Fatalf("reading %s: %v", name, err)
	}
	return report
}

// copyJobs copies the example jobs and their data to the folder jobs.
func (w *workspace) copyJobs() {
	w.t.Helper()
	if err := os.CopyFS(w.path("jobs"), os.DirFS("../jobs")); err != nil {
		w.t.Fatal(err)
	}
	if err := os.RemoveAll(w.path("jobs/out")); err != nil {
		w.t.Fatal(err)
	}
}

// process is a run of the command. It is killed when the test ends.
type process struct {
	t              testing.TB
	cmd            *exec.Cmd
	stdout, stderr lockedBuffer
	done           chan struct{}
}

// result is how a process ended. A process that a signal killed has the code -1.
type result struct {
	t              testing.TB
	code           int
	stdout, stderr string
}

func (w *workspace) start(args ...string) *process {
	w.t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	p := &process{t: w.t, cmd: exec.CommandContext(ctx, binary, args...), done: make(chan struct{})}
	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr = w.dir, &p.stdout, &p.stderr
	p.cmd.Env = append([]string{"XDG_STATE_HOME=" + w.path(".state")}, w.env...)
	if err := p.cmd.Start(); err != nil {
		w.t.Fatal(err)
	}
	go func() {
		defer close(p.done)
		_ = p.cmd.Wait() // the exit code says it all
	}()
	w.t.Cleanup(func() {
		cancel()
		<-p.done
	})
	return p
}

// run runs the command to its end.
func (w *workspace) run(args ...string) result {
	w.t.Helper()
	return w.start(args...).wait()
}

func (p *process) wait() result {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(must.Patience):
		p.t.Fatalf("%v did not end; it printed:\n%s", p.cmd.Args[1:], p.stderr.String())
	}
	return result{p.t, p.cmd.ProcessState.ExitCode(), p.stdout.String(), p.stderr.String()}
}

// signal sends a signal and waits for the end.
func (p *process) signal(signal syscall.Signal) result {
	p.t.Helper()
	_ = p.cmd.Process.Signal(signal) // it may have ended by itself, which the result shows
	return p.wait()
}

// waitForLog waits until standard error holds the text. With --verbose, "msg=started" says that all is open.
func (p *process) waitForLog(text string) {
	p.t.Helper()
	must.Await(p.t, "the log line "+text, func() bool {
		select {
		case <-p.done:
			if !strings.Contains(p.stderr.String(), text) {
				p.t.Fatalf("the run ended without logging %q:\n%s", text, p.stderr.String())
			}
		default:
		}
		return strings.Contains(p.stderr.String(), text)
	})
}

// expect checks the exit code, and that standard error holds each text.
func (r result) expect(code int, stderr ...string) result {
	r.t.Helper()
	if r.code != code {
		r.t.Fatalf("exit code %d, want %d; standard error:\n%s", r.code, code, r.stderr)
	}
	for _, text := range stderr {
		if !strings.Contains(r.stderr, text) {
			r.t.Fatalf("standard error lacks %q:\n%s", text, r.stderr)
		}
	}
	return r
}

type lockedBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}
