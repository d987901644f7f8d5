package watch

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"
)

// A fault that goes on is summed up after this long, and then ever less often.
const (
	firstSummary   = 10 * time.Second
	slowestSummary = 10 * time.Minute
)

// Summarise wraps a handler so that a warning which one component keeps giving is logged once, and
// then now and again with the number of repeats. Call flush at the end, for the repeats not yet told.
func Summarise(next slog.Handler) (handler slog.Handler, flush func()) {
	shared := &repeats{faults: map[string]*repeated{}}
	return summarising{next: next, repeats: shared}, shared.flush
}

type summarising struct {
	next    slog.Handler
	scope   string // the attributes so far, which name the component
	repeats *repeats
}

type repeats struct {
	mu     sync.Mutex
	faults map[string]*repeated
}

type repeated struct {
	handler slog.Handler
	last    slog.Record
	count   int
	quiet   time.Duration
	timer   *time.Timer
}

func (h summarising) Enabled(ctx context.Context, level slog.Level) bool {
	return h.next.Enabled(ctx, level)
}

func (h summarising) WithAttrs(attrs []slog.Attr) slog.Handler {
	return summarising{h.next.WithAttrs(attrs), h.scope + fmt.Sprint(attrs), h.repeats}
}

func (h summarising) WithGroup(name string) slog.Handler {
	return summarising{h.next.WithGroup(name), h.scope + name, h.repeats}
}

func (h summarising) Handle(ctx context.Context, record slog.Record) error {
	if record.Level < slog.LevelWarn {
		return h.next.Handle(ctx, record)
	}
	r, key := h.repeats, h.scope+record.Message
	r.mu.Lock()
	defer r.mu.Unlock()
	if fault := r.faults[key]; fault != nil {
		fault.last = record.Clone()
		fault.count++
		return nil
	}
	r.faults[key] = &repeated{handler: h.next, quiet: firstSummary, timer: time.AfterFunc(firstSummary, func() { r.sumUp(key) })}
	return h.next.Handle(ctx, record)
}

func (r *repeats) sumUp(key string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if fault := r.faults[key]; fault == nil || fault.count == 0 {
		delete(r.faults, key)
	} else {
		fault.tell()
		fault.quiet = min(2*fault.quiet, slowestSummary)
		fault.timer.Reset(fault.quiet)
	}
}

func (r *repeats) flush() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, fault := range r.faults {
		fault.timer.Stop()
		if fault.count > 0 {
			fault.tell()
		}
	}
	clear(r.faults)
}

func (f *repeated) tell() {
	f.last.AddAttrs(slog.Int("repeats", f.count))
	_ = f.handler.Handle(context.Background(), f.last) // as in slog itself, a log that fails has nobody to tell
	f.count = 0
}
