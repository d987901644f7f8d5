package watch

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/jobrun/jobrun/executor"
)

const writeMetricsEvery = 15 * time.Second

// Metrics turns a run's report into Prometheus metrics whenever they are asked for, so they cost nothing in between.
type Metrics struct {
	latency *prometheus.HistogramVec
	job     atomic.Pointer[executor.Job]
	final   atomic.Pointer[executor.Report]
}

// NewMetrics returns metrics with no run behind them yet.
func NewMetrics() *Metrics {
	return &Metrics{latency: prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name:    "jobrun_batch_latency_seconds",
		Help:    "Time from reading a batch until all its rows were confirmed.",
		Buckets: prometheus.ExponentialBuckets(0.0001, 4, 11),
	}, []string{"component"})}
}

// Confirmed serves executor.Options.OnConfirmed.
func (m *Metrics) Confirmed(source string, _ int, latency time.Duration) {
	m.latency.WithLabelValues(source).Observe(latency.Seconds())
}

// Follow takes the figures from a job as it runs.
func (m *Metrics) Follow(job *executor.Job) { m.job.Store(job) }

// End takes the figures from the final report, which adds the outcome.
func (m *Metrics) End(report *executor.Report) { m.final.Store(report) }

// report returns nil before the run has begun.
func (m *Metrics) report() *executor.Report {
	if final, job := m.final.Load(), m.job.Load(); final != nil || job == nil {
		return final
	}
	return m.job.Load().Progress()
}

func (m *Metrics) gatherer() prometheus.Gatherer {
	registry := prometheus.NewRegistry()
	if report := m.report(); report != nil {
		// Prometheus keeps the label job for itself.
		prometheus.WrapRegistererWith(prometheus.Labels{"job_name": report.Job}, registry).
			MustRegister(m.latency, reportCollector{report, m.final.Load() != nil})
	}
	return registry
}

// WriteFile replaces a file for the node exporter's textfile collector.
func (m *Metrics) WriteFile(path string) error {
	err := os.MkdirAll(filepath.Dir(path), 0o777)
	if err == nil {
		err = prometheus.WriteToTextfile(path, m.gatherer())
	}
	if err != nil {
		return fmt.Errorf("cannot write the metrics: %w", err)
	}
	return nil
}

// KeepWriting rewrites the file during a long run, until the result is called.
func (m *Metrics) KeepWriting(path string, onError func(error)) (stop func()) {
	return every(writeMetricsEvery, func() {
		if err := m.WriteFile(path); err != nil {
			onError(err)
		}
	})
}

type reportCollector struct {
	report *executor.Report
	ended  bool
}

// Describe names nothing, since the components are not known in advance.
func (reportCollector) Describe(chan<- *prometheus.Desc) {}

func (c reportCollector) Collect(metrics chan<- prometheus.Metric) {
	add := func(kind prometheus.ValueType, labels prometheus.Labels) func(name, help string, value float64) {
		return func(name, help string, value float64) {
			metrics <- prometheus.MustNewConstMetric(prometheus.NewDesc("jobrun_"+name, help, nil, labels), kind, value)
		}
	}
	report, gauge := c.report, add(prometheus.GaugeValue, nil)
	gauge("start_time_seconds", "When the run started, in Unix time.", float64(report.Started.UnixMilli())/1000)
	gauge("run_seconds", "How long the run has taken.", report.Seconds)
	if c.ended {
		gauge("exit_code", "The exit code of the run, once it has ended.", float64(report.ExitCode))
	}
	add(prometheus.CounterValue, nil)("checkpoints_total", "Checkpoints written.", float64(report.Checkpoints))
	for name, component := range report.Components {
		labels := prometheus.Labels{"component": name}
		count, gauge := add(prometheus.CounterValue, labels), add(prometheus.GaugeValue, labels)
		count("rows_in_total", "Rows that a component read or was given.", float64(component.RowsIn))
		count("rows_out_total", "Rows that a component passed on or had confirmed.", float64(component.RowsOut))
		count("rejected_total", "Rows rejected.", float64(component.Rejected))
		count("dropped_total", "Messages that the transport lost.", float64(component.Dropped))
		count("duplicates_total", "Rows that the server had already, and did not store again.", float64(component.Duplicates))
		count("nulled_total", "Values of the wrong type that were set to null.", float64(component.Nulled))
		count("retries_total", "Attempts repeated after a passing fault.", float64(component.Retries))
		count("busy_seconds_total", "Time that a component worked or waited for its server.", component.BusySeconds+component.SerialSeconds)
		if component.Role == "source" {
			count("read_bytes_total", "Bytes that an input read.", float64(component.Bytes))
			count("blocked_seconds_total", "Time that an input was held back by the rest of the job.", component.BlockedSeconds)
			gauge("lag_messages", "Messages waiting at the broker, where it tells.", float64(component.Lag))
		}
	}
	for name, connection := range report.Connections {
		count := add(prometheus.CounterValue, prometheus.Labels{"connection": name})
		count("pool_opened_total", "Connections opened.", float64(connection.Opened))
		count("pool_evicted_total", "Connections that the evictor closed.", float64(connection.Evicted))
		count("pool_waits_total", "Times that a batch waited for a connection.", float64(connection.Waits))
		for executor, pool := range connection.Pools {
			gauge := add(prometheus.GaugeValue, prometheus.Labels{"connection": name, "executor": strconv.Itoa(executor)})
			gauge("pool_open", "Connections open, idle or in use.", float64(pool.Open))
			gauge("pool_idle", "Connections idle.", float64(pool.Idle))
		}
	}
}
