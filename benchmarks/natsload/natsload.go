// Package natsload measures a command that moves orders through a NATS server.
//
// It starts a server on loopback, gives the command its address as NATS_URL, drives the load,
// and checks every message that comes out. The folder workloads has jobrun's job and Bento's
// settings for each workload, and the program in relay is the practical limit.
package natsload

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

// Workload is a kind of load. A command keeps the orders with qty >= 100 that are not from
// the venue DARK, and gives id, ts, symbol, side in lower case, notional and desk.
type Workload string

// The workloads.
const (
	// Core goes from subject in to subject out, with 8,192 messages under way.
	Core Workload = "nats"
	// Latency is Core at 20,000 messages a second.
	Latency Workload = "nats-latency"
	// Arrow is Core with thousands of rows in each message, as Arrow IPC.
	Arrow Workload = "nats-arrow"
	// JetStream goes from the full stream IN (subject js.in), through the durable peer, to the stream OUT (js.out).
	JetStream Workload = "jetstream"
	// FastIngest is JetStream with a stream OUT that allows fast ingest.
	FastIngest Workload = "jetstream-fast"
)

// Options say what to measure.
type Options struct {
	Workload Workload
	// Rows is how many orders go in.
	Rows int
	// Command is the program and its arguments. It must end on SIGINT.
	Command []string
	// Verbatim says that the command passes every message on unchanged, as the relay does.
	Verbatim bool
}

// Result is what was measured.
type Result struct {
	Rows int
	// Elapsed runs from the first message in to the last one out and acknowledged. It leaves out start-up.
	Elapsed time.Duration
	// P50 and P99 are the times from publishing to receiving. Only Latency sets them.
	P50, P99 time.Duration
	// CPU and PeakBytes are the command's, over its whole life. PeakBytes is zero except on Linux.
	CPU       time.Duration
	PeakBytes int64
	// Ordered says that the rows came out in the order in which they went in.
	Ordered bool
}

// Rate returns the rows that went in per second.
func (r Result) Rate() float64 { return float64(r.Rows) / r.Elapsed.Seconds() }

// patience is how long a command may take to start, to stop, or to show any progress.
const patience = time.Minute

// rig is one measurement.
type rig struct {
	Options
	server *server.Server
	child  *child
	result Result
}

// Run measures a command once. It fails if any row is missing, repeated or wrong.
func Run(ctx context.Context, options Options) (Result, error) {
	r := &rig{Options: options, result: Result{Rows: options.Rows}}
	drive := map[Workload]func(context.Context, *nats.Conn) error{
		Core: r.driveCore, Latency: r.driveCore, Arrow: r.driveArrow, JetStream: r.driveJetStream, FastIngest: r.driveJetStream,
	}[options.Workload]
	if drive == nil || options.Rows < 1 || len(options.Command) == 0 {
		return Result{}, fmt.Errorf("cannot measure workload %q with %d rows and the command %q", options.Workload, options.Rows, options.Command)
	}
	dir, err := os.MkdirTemp("", "natsload")
	if err != nil {
		return Result{}, err
	}
	defer os.RemoveAll(dir)
	r.server, err = server.NewServer(&server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, JetStream: true, StoreDir: dir, NoSigs: true, NoLog: true})
	if err != nil {
		return Result{}, err
	}
	defer r.server.WaitForShutdown()
	defer r.server.Shutdown()
	r.server.Start()
	if !r.server.ReadyForConnections(patience) {
		return Result{}, errors.New("the NATS server did not start")
	}
	nc, err := nats.Connect(r.server.ClientURL(), nats.NoReconnect(), nats.Timeout(patience))
	if err != nil {
		return Result{}, err
	}
	defer nc.Close()

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	// The command's state goes in the same folder, so that no run inherits another's.
	r.child = newChild(options.Command, cancel, "NATS_URL="+r.server.ClientURL(), "XDG_STATE_HOME="+dir)
	if err := errors.Join(drive(ctx, nc), r.child.stop(&r.result)); err != nil {
		return Result{}, fmt.Errorf("%s under %s: %w\n%s", options.Command[0], options.Workload, err, r.child.output.String())
	}
	return r.result, nil
}

// await polls until progress reports that it is done. Its number must change from time to time.
func await(ctx context.Context, what string, progress func() (sofar int, done bool)) error {
	last, changed := 0, time.Now()
	for {
		switch sofar, done := progress(); {
		case done:
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case sofar != last:
			last, changed = sofar, time.Now()
		case time.Since(changed) > patience:
			return fmt.Errorf("gave up waiting for %s, at %d", what, sofar)
		}
		time.Sleep(2 * time.Millisecond)
	}
}
