package bench

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"syscall"
	"time"

	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/executor/jobfile"
)

// run is what one run of a job took.
type run struct {
	graph  *executor.Graph
	report *executor.Report
	// seconds is the time by which rates are reckoned, and cores the CPU time for each second of the whole run.
	seconds, cpuSeconds, cores float64
	// queuedCores is the time that threads were ready and had no core, reckoned like cores.
	queuedCores float64
	peakBytes   uint64
	rows, bytes int64

	mu                       sync.Mutex // guards the rest while the job runs
	latencies                histogram
	firstRead, lastConfirmed time.Time
}

func (r *run) confirmed(_ string, rows int, latency time.Duration) {
	if rows == 0 {
		return
	}
	now := time.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.latencies.add(latency, int64(rows))
	r.lastConfirmed = now
	if r.firstRead.IsZero() {
		r.firstRead = now.Add(-latency)
	}
}

// measure runs the job, and stops it after the limit unless that is zero.
func (r *run) measure(ctx context.Context, job *executor.Job, limit time.Duration) (err error) {
	debug.FreeOSMemory() // what earlier runs left is not this one's
	ended := make(chan struct{})
	var watcher sync.WaitGroup
	watcher.Go(func() { r.peakBytes = watchMemory(ended) })
	if limit > 0 {
		defer time.AfterFunc(limit, job.Stop).Stop()
	}
	queuedBefore, cpuBefore, began := queuedTime(), cpuTime(), time.Now()
	r.report, err = job.Run(ctx)
	r.seconds, r.cpuSeconds = time.Since(began).Seconds(), (cpuTime() - cpuBefore).Seconds()
	r.cores, r.queuedCores = r.cpuSeconds/r.seconds, (queuedTime()-queuedBefore).Seconds()/r.seconds
	close(ended)
	watcher.Wait()
	return err
}

// count takes the totals from the report.
func (r *run) count(s *subject) {
	for _, source := range r.graph.Sources {
		if c := r.report.Components[source.Name]; s.counted == "" || s.counted == source.Name {
			r.rows, r.bytes = r.rows+c.RowsIn, r.bytes+c.Bytes
		}
	}
	// Waiting for a stream to begin, or to fall silent, says nothing about the job.
	if s.dry == nil && !r.firstRead.IsZero() && hasNode(r.graph, func(n *jobfile.Node) bool { return n.Delivers.Stream() }) {
		r.seconds = r.lastConfirmed.Sub(r.firstRead).Seconds()
	}
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only on a wrong argument
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// queuedTime returns how long the process's threads have waited for a core. Only Linux tells.
func queuedTime() (total time.Duration) {
	threads, _ := filepath.Glob("/proc/self/task/*/schedstat")
	for _, path := range threads {
		var running, queued time.Duration
		if text, err := os.ReadFile(path); err == nil {
			_, _ = fmt.Sscan(string(text), &running, &queued)
		}
		total += queued
	}
	return total
}

// watchMemory returns the most that the process held for data. The runtime gives memory back slowly, so few looks are enough.
func watchMemory(ended <-chan struct{}) (peak uint64) {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	for over := false; !over; {
		select {
		case <-ended:
			over = true
		case <-time.After(50 * time.Millisecond):
		}
		metrics.Read(samples)
		peak = max(peak, samples[0].Value.Uint64()-samples[1].Value.Uint64())
	}
	return peak
}

// histogram counts rows by their latency, in buckets that are each 2% wider than the last.
type histogram [1536]int64

const bucketsPerLog = 50

func (h *histogram) add(latency time.Duration, rows int64) {
	h[min(int(math.Log(float64(max(latency, 1)))*bucketsPerLog), len(h)-1)] += rows
}

func (h *histogram) merge(other *histogram) {
	for i, rows := range other {
		h[i] += rows
	}
}

// seconds returns the latency that this share of the rows did not exceed.
func (h *histogram) seconds(share float64) float64 {
	var total, sofar int64
	for _, rows := range h {
		total += rows
	}
	for i, rows := range h {
		sofar += rows
		if sofar > 0 && float64(sofar) >= share*float64(total) {
			return math.Exp((float64(i)+0.5)/bucketsPerLog) / 1e9
		}
	}
	return 0
}
