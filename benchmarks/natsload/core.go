package natsload

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	underWay     = 8192
	latencyPause = time.Second / 20_000
)

// receiver keeps what comes out, and counts its rows.
type receiver struct {
	rowsIn func(body []byte) int
	moved  chan struct{}

	mu     sync.Mutex
	rows   int
	bodies [][]byte
	times  []time.Time
}

func (r *receiver) receive(m *nats.Msg) {
	now, rows := time.Now(), r.rowsIn(m.Data)
	r.mu.Lock()
	r.rows, r.bodies, r.times = r.rows+rows, append(r.bodies, m.Data), append(r.times, now)
	r.mu.Unlock()
	select {
	case r.moved <- struct{}{}:
	default:
	}
}

// awaitRows returns how many rows have come out, once those are enough.
func (r *receiver) awaitRows(ctx context.Context, enough int) (int, error) {
	for {
		r.mu.Lock()
		rows := r.rows
		r.mu.Unlock()
		if rows >= enough {
			return rows, nil
		}
		select {
		case <-r.moved:
		case <-time.After(patience):
			return 0, fmt.Errorf("the output stalled at %d rows", rows)
		case <-ctx.Done():
			return 0, context.Cause(ctx)
		}
	}
}

// exchange starts the command and has send publish to it. It returns once the rows have come out and the command has ended.
func (r *rig) exchange(ctx context.Context, out *receiver, rows int, send func() error) error {
	listener, err := nats.Connect(r.server.ClientURL(), nats.NoReconnect(), nats.Timeout(patience))
	if err != nil {
		return err
	}
	defer listener.Close()
	out.moved = make(chan struct{}, 1)
	sub, err := listener.Subscribe("out", out.receive)
	if err != nil {
		return err
	}
	ended := sub.StatusChanged(nats.SubscriptionClosed)
	if err := listener.FlushTimeout(patience); err != nil {
		return err
	}
	if err := r.child.start(); err != nil {
		return err
	}
	err = await(ctx, "a subscriber", func() (int, bool) { return 0, r.server.GlobalAccount().SubscriptionInterest("in") })
	if err != nil {
		return err
	}
	runtime.GC()
	began := time.Now()
	if err := send(); err != nil {
		return err
	}
	if _, err := out.awaitRows(ctx, rows); err != nil {
		return err
	}
	r.result.Elapsed = time.Since(began)
	if err := r.child.stop(&r.result); err != nil {
		return err
	}
	if err := sub.Drain(); err != nil { // so that surplus messages show
		return err
	}
	<-ended
	return nil
}

func (r *rig) driveCore(ctx context.Context, nc *nats.Conn) error {
	l, err := newLoad(r.Rows, r.Verbatim)
	if err != nil {
		return err
	}
	out := &receiver{rowsIn: func([]byte) int { return 1 }, bodies: make([][]byte, 0, r.Rows), times: make([]time.Time, 0, r.Rows)}
	sent := make([]time.Time, r.Rows)
	err = r.exchange(ctx, out, len(l.kept), func() (err error) {
		began, received := time.Now(), 0
		for i, message := range l.messages {
			if received < len(l.kept) && i-l.kept[received] >= underWay {
				// Waiting for an eighth of them keeps this loop from waking for each message.
				enough, _ := slices.BinarySearch(l.kept, i-underWay*7/8)
				received, err = out.awaitRows(ctx, enough)
				if err != nil {
					return err
				}
			}
			if r.Workload == Latency {
				time.Sleep(time.Until(began.Add(time.Duration(i) * latencyPause)))
				sent[i] = time.Now()
			}
			if err := nc.Publish("in", message); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	from, err := l.check(out.bodies)
	r.result.Ordered = slices.IsSorted(from)
	if err != nil || r.Workload != Latency {
		return err
	}
	delays := make([]time.Duration, len(from))
	for i, order := range from {
		delays[i] = out.times[i].Sub(sent[order])
	}
	slices.Sort(delays)
	r.result.P50, r.result.P99 = delays[len(delays)/2], delays[len(delays)*99/100]
	return nil
}
