package main

import (
	"bytes"
	"fmt"
	"path/filepath"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobrun/jobrun/benchmarks/natsload"
	"github.com/jobrun/jobrun/internal/orders"
	"github.com/jobrun/jobrun/internal/testserver"
)

func natsWorkloads() []workload {
	relay := comparison{of: ours, to: "relay", cost: wall}
	return []workload{
		natsWorkload(natsload.Core, 1_000_000, "nats", "nats", beside("bento", wall), beside("bento", cpu), relay),
		natsWorkload(natsload.Latency, 100_000, "nats", "nats-latency", beside("bento", p99), comparison{of: ours, to: "relay", cost: p99}),
		natsWorkload(natsload.JetStream, 300_000, "jetstream", "jetstream", beside("bento", wall), beside("bento", cpu), relay),
		natsWorkload(natsload.FastIngest, 300_000, "jetstream", "jetstream", beside("bento", wall), beside("bento", cpu), relay),
		{
			name: string(natsload.Arrow), rows: 10_000_000,
			prepare: func(r *rig, rows int) []contender {
				return []contender{
					r.underLoad(ours, natsload.Arrow, rows, r.program("./cmd/jobrun"), r.workloadFile("nats-arrow.yaml")),
					r.underLoad("jobrun with JSON", natsload.Core, rows/10, r.program("./cmd/jobrun"), r.workloadFile("nats.yaml")),
				}
			},
			comparisons: []comparison{beside("jobrun with JSON", wall), beside("jobrun with JSON", cpu)},
		},
		{
			name: "checkpoint", rows: 500_000, prepare: checkpointContenders,
			comparisons: []comparison{
				{of: "durable", to: "durable, no windows", cost: wall},
				{of: "durable, single copy", to: "durable, no windows", cost: wall},
				{of: "durable", to: "no durable", cost: wall}, {of: "durable", to: "no durable", cost: cpu},
			},
		},
	}
}

func natsWorkload(load natsload.Workload, rows int, job, bentoSettings string, comparisons ...comparison) workload {
	return workload{name: string(load), rows: rows, comparisons: comparisons, prepare: func(r *rig, rows int) []contender {
		bento := r.underLoad("bento", load, rows, r.bentoCommand(bentoSettings)...)
		bento.needs = "bento"
		return []contender{
			r.underLoad(ours, load, rows, r.program("./cmd/jobrun"), r.workloadFile(job+".yaml")),
			bento,
			r.underLoad("relay", load, rows, r.program("./benchmarks/natsload/relay"), string(load)),
		}
	}}
}

// underLoad needs no output to compare, since natsload checks every message.
func (r *rig) underLoad(name string, load natsload.Workload, rows int, command ...string) contender {
	return contender{name: name, run: func(string) sample {
		got, err := natsload.Run(r.ctx, natsload.Options{Workload: load, Rows: rows, Command: command, Verbatim: name == "relay"})
		r.must(err)
		if name == ours && !got.Ordered {
			r.Fatal("jobrun changed the order of the rows")
		}
		return sample{Rows: got.Rows, Seconds: got.Elapsed.Seconds(), CPUSeconds: got.CPU.Seconds(), PeakBytes: got.PeakBytes, P99Seconds: got.P99.Seconds()}
	}}
}

func checkpointContenders(r *rig, rows int) []contender {
	rows = max(rows, 10_000) // enough to close a window
	server := testserver.StartNATS(r)
	js := server.JetStream()
	_, err := js.CreateStream(r.ctx, jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders"}})
	r.must(err)
	for i, order := range orders.New(1).JSON(rows) {
		if i%4096 == 0 || i == rows-1 {
			_, err = js.Publish(r.ctx, "orders", order)
		} else {
			err = js.Conn().Publish("orders", order)
		}
		r.must(err)
	}
	// A durable job keeps its last window open for the next run, so only those before it can be compared.
	var closed []byte
	closedWindows := func(dir string) string {
		written := r.read(filepath.Join(dir, "out.jsonl"))
		if closed == nil {
			closed = written
		}
		if len(closed) == 0 || !bytes.HasPrefix(written, closed) {
			r.Fatal("the bars differ with and without a durable")
		}
		return "the same bars"
	}
	runs := 0
	bars := func(name string, durable, singleCopy bool) contender {
		return contender{name: name, output: closedWindows, run: func(dir string) sample {
			consumer := ""
			runs++
			if durable {
				consumer = fmt.Sprint("bars", runs)
			}
			s, _ := r.job(dir, r.workloadFile("checkpoint.yaml"), rows,
				"url="+js.Conn().ConnectedUrl(), "durable="+consumer, fmt.Sprint("single_copy=", singleCopy), "out=out.jsonl")
			return s
		}}
	}
	acksOnly := contender{name: "durable, no windows", run: func(dir string) sample {
		runs++
		s, _ := r.job(dir, r.workloadFile("acknowledge.yaml"), rows, "url="+js.Conn().ConnectedUrl(), fmt.Sprint("durable=bars", runs))
		return s
	}}
	return []contender{bars("durable", true, false), bars("durable, single copy", true, true), bars("no durable", false, false), acksOnly}
}
