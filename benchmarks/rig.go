package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobrun/jobrun/executor"
)

// rig runs programs for the workloads. It has as much of testing.TB as the test servers
// need, and as in a test, a fatal fault ends the present workload at once.
type rig struct {
	testing.TB
	options
	ctx context.Context
	out io.Writer
	// root is the repository, and work a folder that lasts as long as this program.
	root, work string
	built      map[string]string
	cleanUps   []func()
}

type (
	failure struct{ error }
	absence string
)

func (*rig) Helper()                           {}
func (r *rig) Context() context.Context        { return r.ctx }
func (r *rig) Cleanup(f func())                { r.cleanUps = append(r.cleanUps, f) }
func (*rig) Fatal(args ...any)                 { panic(failure{errors.New(fmt.Sprint(args...))}) }
func (*rig) Fatalf(format string, args ...any) { panic(failure{fmt.Errorf(format, args...)}) }
func (*rig) Skipf(format string, args ...any)  { panic(absence(fmt.Sprintf(format, args...))) }

func (r *rig) TempDir() string {
	dir, err := os.MkdirTemp(r.work, "")
	r.must(err)
	r.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func (*rig) must(err error) {
	if err != nil {
		panic(failure{err})
	}
}

// scope calls f, and then the clean-ups that f has asked for.
func (r *rig) scope(f func()) {
	outer := r.cleanUps
	r.cleanUps = nil
	defer func() {
		inner := r.cleanUps
		r.cleanUps = outer
		for _, cleanUp := range slices.Backward(inner) {
			cleanUp()
		}
	}()
	f()
}

// attempt returns the fatal fault of f, if it has one.
func (r *rig) attempt(name string, f func()) (err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case failure:
			err = fmt.Errorf("%s: %w", name, cause.error)
		case absence:
			fmt.Fprintf(r.out, "%s is skipped: %s\n\n", name, cause)
		default:
			panic(cause)
		}
	}()
	r.scope(f)
	return nil
}

// locate finds the repository and makes every path absolute, since programs run in folders of their own.
func (r *rig) locate() error {
	module, err := exec.CommandContext(r.ctx, "go", "env", "GOMOD").Output()
	if err != nil {
		return fmt.Errorf("finding the repository: %w", err)
	}
	r.root = filepath.Dir(strings.TrimSpace(string(module)))
	for _, path := range []*string{&r.scratch, &r.jobrun, &r.eftl} {
		if *path != "" {
			*path, err = filepath.Abs(*path)
			if err != nil {
				return err
			}
		}
	}
	r.built["./cmd/jobrun"] = r.jobrun
	if err := os.MkdirAll(r.scratch, 0o700); err != nil {
		return err
	}
	r.work, err = os.MkdirTemp(r.scratch, "work")
	return err
}

// program builds a command of this repository once, as a release does.
func (r *rig) program(folder string) string {
	if r.built[folder] == "" {
		path := filepath.Join(r.work, filepath.Base(folder))
		r.time(r.root, []string{"CGO_ENABLED=0"}, "go", "build", "-trimpath", "-ldflags=-s -w", "-o", path, folder)
		r.built[folder] = path
	}
	return r.built[folder]
}

func (r *rig) workloadFile(name string) string {
	return filepath.Join(r.root, "benchmarks", "workloads", name)
}

func (r *rig) peerFile(name string) string {
	return filepath.Join(r.root, "benchmarks", "peers", name)
}

// time runs a command to its end, and returns what it took and printed.
func (r *rig) time(dir string, env []string, command ...string) (s sample, printed []byte) {
	ctx, cancel := context.WithTimeout(r.ctx, 15*time.Minute)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = dir, append(os.Environ(), env...), &stdout, &stderr, 10*time.Second
	began := time.Now()
	r.must(cmd.Start())
	ended, peak := make(chan struct{}), make(chan int64)
	go func() { peak <- watchPeak(cmd.Process.Pid, ended) }()
	err := cmd.Wait()
	s.Seconds = time.Since(began).Seconds()
	close(ended)
	s.PeakBytes, s.CPUSeconds = <-peak, (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds()
	if err != nil {
		r.Fatalf("%s: %w\n%s%s", strings.Join(command, " "), err, &stdout, &stderr)
	}
	return s, stdout.Bytes()
}

// watchPeak follows a process's highest resident memory, on Linux. The figure in
// the exit status will not do: it starts from the memory of the parent.
func watchPeak(pid int, ended <-chan struct{}) (peak int64) {
	for pause := time.Millisecond; ; pause = min(pause*9/8, 20*time.Millisecond) {
		select {
		case <-ended:
			return peak << 10
		case <-time.After(pause):
		}
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		if _, rest, found := strings.Cut(string(status), "VmHWM:"); found {
			_, _ = fmt.Sscan(rest, &peak)
		}
	}
}

// job runs a job in dir with fresh state. Its input, orders or visits, must read the given number of rows.
func (r *rig) job(dir, path string, rows int, params ...string) (sample, executor.Report) {
	state := r.TempDir()
	reportPath := filepath.Join(state, "report.json")
	command := []string{r.program("./cmd/jobrun"), path, "--state", filepath.Join(state, "state"), "--report", reportPath}
	for _, param := range params {
		command = append(command, "--set", param)
	}
	s, _ := r.time(dir, nil, command...)
	var report executor.Report
	r.must(json.Unmarshal(r.read(reportPath), &report))
	s.Rows = rows
	if read := report.Components["orders"].RowsIn + report.Components["visits"].RowsIn; read != int64(rows) {
		r.Fatalf("%s read %d rows, not %d", path, read, rows)
	}
	return s, report
}

func (r *rig) read(path string) []byte {
	content, err := os.ReadFile(path)
	r.must(err)
	return content
}
