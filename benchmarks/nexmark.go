package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/internal/nexmark"
)

// checkedEvents cover more than one window of ten seconds.
const checkedEvents = 120_000

func nexmarkWorkloads() (all []workload) {
	flink := new(flinkPeer)
	for query := range nexmark.Queries {
		all = append(all, workload{
			name: "nexmark-" + query.String(), set: "nexmark", rows: 2_000_000, comparisons: []comparison{beside("flink", cpu)},
			prepare: func(r *rig, rows int) []contender {
				q := nexmarkQuery{rig: r, Query: query, rows: rows}
				return []contender{q.jobrun(), q.flink(flink)}
			},
		})
	}
	return all
}

type nexmarkQuery struct {
	*rig
	nexmark.Query
	rows int
}

func (q nexmarkQuery) write(dir, name, text string) string {
	path := filepath.Join(dir, name)
	q.must(os.WriteFile(path, []byte(text), 0o600))
	return path
}

// comparable returns nil if the results depend on the clock, or if there may be too few events to give any.
func (q nexmarkQuery) comparable(run func(dir string)) func(dir string) string {
	if q.ByClock() || q.rows < checkedEvents {
		return nil
	}
	return func(string) string {
		dir := q.TempDir()
		run(dir)
		return q.digestOf(filepath.Join(dir, "out.jsonl"))
	}
}

// jobrun is timed on an endless input, since one that ends would get another plan. The tests compare the results of the two.
func (q nexmarkQuery) jobrun() contender {
	output := q.comparable(func(dir string) {
		job := q.Job(fmt.Sprint("rows: ", checkedEvents)) + "  out: {type: file_output, from: result, path: out.jsonl}\n"
		path := q.write(dir, "job.yaml", job)
		q.time(dir, nil, q.program("./cmd/jobrun"), path, "--state", "state")
	})
	return contender{name: ours, output: output, run: func(dir string) sample {
		return q.runUntilMark(dir, q.write(dir, "job.yaml", q.Job("")+fmt.Sprintf(`  out: {type: discard, from: result}
  enough: {type: filter, from: events, where: number = %d}
  mark: {type: file_output, from: enough, path: "-"}
`, q.rows)))
	}}
}

// runUntilMark stops a job when it prints a line, and counts the events that it has taken by then.
func (q nexmarkQuery) runUntilMark(dir, job string) sample {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(q.ctx, q.program("./cmd/jobrun"), job, "--state", "state", "--report", "report.json")
	cmd.Dir, cmd.Stderr = dir, &stderr
	printed, err := cmd.StdoutPipe()
	q.must(err)
	began := time.Now()
	q.must(cmd.Start())
	ended, peak := make(chan struct{}), make(chan int64, 1)
	go func() { peak <- watchPeak(cmd.Process.Pid, ended) }()
	// If the job has failed, Wait says so.
	_, _ = bufio.NewReader(printed).ReadString('\n')
	_ = cmd.Process.Signal(syscall.SIGTERM)
	err = cmd.Wait()
	close(ended)
	if err != nil {
		q.Fatalf("%s: %w\n%s", job, err, &stderr)
	}
	var report executor.Report
	q.must(json.Unmarshal(q.read(filepath.Join(dir, "report.json")), &report))
	return sample{
		Rows: int(report.Components["events"].RowsIn), Seconds: time.Since(began).Seconds(), PeakBytes: <-peak,
		CPUSeconds: (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds(),
	}
}

// flink's time is that of a warm run, less that of a run with hardly any events.
func (q nexmarkQuery) flink(peer *flinkPeer) contender {
	ask := func(what string, events int, dir string) sample {
		return peer.ask(q.rig, what, fmt.Sprint(events), dir, q.write(dir, "query.sql", q.FlinkScript()))
	}
	output := q.comparable(func(dir string) { ask("check", checkedEvents, dir) })
	return contender{name: "flink", needs: "flink", output: output, run: func(dir string) sample {
		ask("time", q.rows/2, dir)
		whole, empty := ask("time", q.rows, dir), ask("time", 1, dir)
		if again := ask("time", 1, dir); again.CPUSeconds < empty.CPUSeconds { // the compiler may still have been at work
			empty = again
		}
		whole.Rows = q.rows
		return sample{
			Rows: q.rows, Seconds: whole.Seconds - empty.Seconds, CPUSeconds: whole.CPUSeconds - empty.CPUSeconds, WithStartUp: &whole,
		}
	}}
}

// flinkPeer is one JVM for all queries. It ends with its standard input, and so with this program.
type flinkPeer struct {
	requests io.Writer
	answers  *bufio.Reader
}

func (p *flinkPeer) start(r *rig) {
	program, err := exec.LookPath("flink")
	if err == nil {
		program, err = filepath.EvalSymlinks(program)
	}
	r.must(err)
	libraries, classes := filepath.Join(filepath.Dir(program), "..", "lib", "*"), filepath.Join(r.work, "flink")
	r.time(r.work, nil, "javac", "-proc:none", "-cp", libraries, "-d", classes, r.peerFile("FlinkPeer.java"))
	classPath := classes + string(os.PathListSeparator) + libraries
	cmd := exec.CommandContext(r.ctx, "java", "-Xmx3g", "-XX:+UseParallelGC", "-cp", classPath, "FlinkPeer")
	cmd.Stderr = os.Stderr
	p.requests, err = cmd.StdinPipe()
	r.must(err)
	answers, err := cmd.StdoutPipe()
	r.must(err)
	r.must(cmd.Start())
	p.answers = bufio.NewReader(answers)
}

func (p *flinkPeer) ask(r *rig, request ...string) (s sample) {
	if p.answers == nil {
		p.start(r)
	}
	_, _ = fmt.Fprintln(p.requests, strings.Join(request, "\t")) // if Flink is gone, there is no answer either
	answer, err := p.answers.ReadBytes('\n')
	if err == nil {
		err = json.Unmarshal(answer, &s)
	}
	if err != nil {
		p.answers = nil
		r.Fatalf("Flink gave no answer: %w\n%s", err, answer)
	}
	return s
}
