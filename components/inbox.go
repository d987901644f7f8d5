package components

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/jobrun/jobrun/internal/wake"
)

// Inbox is a bounded queue between the goroutine that receives messages and a
// source's Read. Taking whatever has arrived is what makes batches small when a
// job is idle and large when it is busy.
type Inbox[T any] struct {
	maxItems, maxBytes int
	arrived, freed     wake.Signal

	mu    sync.Mutex
	items []T
	sizes []int
	bytes int
	err   error
}

// NewInbox returns an inbox that is full once it reaches either limit.
func NewInbox[T any](maxItems, maxBytes int) *Inbox[T] {
	return &Inbox[T]{maxItems: maxItems, maxBytes: maxBytes, arrived: wake.New(), freed: wake.New()}
}

// Offer adds an item of the given size unless the inbox is full.
func (in *Inbox[T]) Offer(item T, size int) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	if len(in.items) >= in.maxItems || in.bytes >= in.maxBytes {
		return false
	}
	in.items, in.sizes, in.bytes = append(in.items, item), append(in.sizes, size), in.bytes+size
	if len(in.items) == 1 {
		in.arrived.Send()
	}
	return true
}

// Put adds an item, and waits while the inbox is full. One goroutine may wait at a time.
func (in *Inbox[T]) Put(ctx context.Context, item T, size int) error {
	for !in.Offer(item, size) {
		select {
		case <-in.freed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// End makes Take return err once the inbox is empty. The first error counts.
func (in *Inbox[T]) End(err error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.err == nil {
		in.err = err
	}
	in.arrived.Send()
}

// Take waits for an item, and returns the oldest ones up to the limit.
func (in *Inbox[T]) Take(ctx context.Context, limit Limit) ([]T, error) {
	for ctx.Err() == nil {
		waiting, err := in.state()
		switch {
		case waiting > 0:
			if limit.Wait > 0 {
				in.linger(ctx, limit)
			}
			return in.Poll(limit), nil
		case err != nil:
			return nil, err
		}
		select {
		case <-in.arrived:
		case <-ctx.Done():
		}
	}
	return nil, context.Cause(ctx)
}

func (in *Inbox[T]) state() (waiting int, err error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	return len(in.items), in.err
}

// linger polls, so that adding to an inbox that is not empty need wake nobody.
func (in *Inbox[T]) linger(ctx context.Context, limit Limit) {
	for end := time.Now().Add(limit.Wait); ctx.Err() == nil && time.Now().Before(end); time.Sleep(time.Millisecond) {
		if waiting, err := in.state(); err != nil || waiting >= min(limit.Rows, in.maxItems) {
			return
		}
	}
}

// Poll returns the oldest items up to the limit, without waiting.
func (in *Inbox[T]) Poll(limit Limit) []T {
	in.mu.Lock()
	defer in.mu.Unlock()
	count, bytes := 0, 0
	for count < min(len(in.items), limit.Rows) && (count == 0 || bytes+in.sizes[count] <= limit.Bytes) {
		bytes += in.sizes[count]
		count++
	}
	taken := slices.Clone(in.items[:count])
	clear(in.items[:count])
	if count == len(in.items) {
		in.items, in.sizes = in.items[:0], in.sizes[:0]
	} else {
		in.items, in.sizes = in.items[count:], in.sizes[count:]
	}
	in.bytes -= bytes
	in.freed.Send()
	return taken
}
