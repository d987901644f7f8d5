// Package pool lends connections to the batches of one executor. Its settings
// are those of Apache Commons Pool; github.com/jackc/puddle holds the
// connections.
package pool

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/jackc/puddle/v2"
	"golang.org/x/sync/semaphore"
)

// closeWait is how long Close waits for connections that are still borrowed.
const closeWait = 5 * time.Second

var (
	// ErrExhausted means that no slot came free within Config.MaxWait.
	ErrExhausted = errors.New("every connection of the pool is in use")
	// ErrNoSpare means that BorrowSpare would have taken the last slot.
	ErrNoSpare = errors.New("the pool has no connection to spare")
	// ErrClosed means that the pool was closed.
	ErrClosed = errors.New("the pool is closed")
	// ErrDied means that a new connection was dead before it could be lent.
	ErrDied = errors.New("the connection was lost as soon as it had opened")
)

// Config sizes a pool and says when it closes idle connections.
type Config struct {
	// MaxTotal limits the connections that are idle, borrowed or opening.
	// Negative is no limit; 0 is refused.
	MaxTotal int
	// MinIdle is the number of idle connections that each evictor run restores.
	MinIdle int
	// MaxIdle is the number of idle connections above which a returned one is
	// closed. Negative is no limit.
	MaxIdle int
	// MaxWait limits the wait for a slot, but not the dial. Negative is for ever.
	MaxWait time.Duration
	// EvictEvery is the evictor's period. There is no evictor unless it is positive.
	EvictEvery time.Duration
	// MinIdleTime, if positive, evicts connections idle for longer than this.
	MinIdleTime time.Duration
	// SoftMinIdleTime is like MinIdleTime, but leaves MinIdle connections.
	SoftMinIdleTime time.Duration
}

// Hooks tell a pool how to handle its kind of connection.
type Hooks[T any] struct {
	// Dial opens a connection. It needs a time-out of its own: its context
	// ends with the pool, not with the borrower.
	Dial func(context.Context) (T, error)
	// Alive reports whether a connection is fit to lend. It must not block.
	Alive func(T) bool
	// Close closes a connection, in bounded time.
	Close func(T)
}

// Stats is a snapshot of a pool's counters.
type Stats struct {
	Opened  int64 // connections dialled
	Evicted int64 // idle connections closed for being old or dead
	Waits   int64 // borrows that found every slot taken
	Open    int   // connections open now
	Idle    int   // those of them that are not borrowed
	MaxOpen int   // the peak of Open
}

// Pool is a set of reusable connections. It is safe for concurrent use.
type Pool[T any] struct {
	config Config
	hooks  Hooks[T]
	store  *puddle.Pool[numbered[T]]
	// slots stands in front of the store, whose own deadline would also cover the dial.
	slots *semaphore.Weighted

	life    context.Context // ends at Close
	end     context.CancelFunc
	evictor sync.WaitGroup

	// mu guards the fields below, and makes one step of counting slots or
	// idle connections and acting on the count. No Dial or Close runs under it.
	mu    sync.Mutex
	stats Stats
	stale int64 // connections numbered up to this were opened before the last Reset
}

// numbered is a connection and its place in the order of opening, from 1.
type numbered[T any] struct {
	conn   T
	number int64
}

// New makes a pool. It opens nothing until the first borrow or evictor run.
func New[T any](config Config, hooks Hooks[T]) (*Pool[T], error) {
	if config.MaxTotal == 0 {
		return nil, errors.New("max_total is 0, so no connection could ever open; give a positive number, or -1 for no limit")
	}
	if config.MaxTotal < 0 || config.MaxTotal > math.MaxInt32 {
		config.MaxTotal = math.MaxInt32
	}
	if config.MaxIdle < 0 {
		config.MaxIdle = math.MaxInt32
	}
	config.MinIdle = max(0, min(config.MinIdle, config.MaxIdle))

	p := &Pool[T]{config: config, hooks: hooks, slots: semaphore.NewWeighted(int64(config.MaxTotal))}
	store, err := puddle.NewPool(&puddle.Config[numbered[T]]{
		Constructor: p.dial,
		Destructor:  p.hangUp,
		MaxSize:     int32(config.MaxTotal),
	})
	if err != nil {
		return nil, err
	}
	p.store = store
	p.life, p.end = context.WithCancel(context.Background())
	if config.EvictEvery > 0 {
		p.evictor.Go(p.evictPeriodically)
	}
	return p, nil
}

// Borrow lends the live connection that was returned last, or opens one. When
// every slot is taken it waits its turn, and gives ErrExhausted after MaxWait.
func (p *Pool[T]) Borrow(ctx context.Context) (*Lease[T], error) {
	if !p.takeSlot(0) {
		if err := p.awaitSlot(ctx); err != nil {
			return nil, err
		}
	}
	return p.lend(ctx)
}

// BorrowSpare is Borrow for work that can be put off. It never waits for a
// slot, and gives ErrNoSpare unless another stays free, so that work begun
// ahead of its turn cannot starve the work it has to wait for.
func (p *Pool[T]) BorrowSpare(ctx context.Context) (*Lease[T], error) {
	if !p.takeSlot(1) {
		return nil, ErrNoSpare
	}
	return p.lend(ctx)
}

// takeSlot takes a slot if that leaves at least spare others free.
func (p *Pool[T]) takeSlot(spare int64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.slots.TryAcquire(1 + spare) {
		return false
	}
	p.slots.Release(spare)
	return true
}

func (p *Pool[T]) awaitSlot(ctx context.Context) error {
	p.mu.Lock()
	p.stats.Waits++
	p.mu.Unlock()

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(p.life, func() { cancel(ErrClosed) })()
	if wait := p.config.MaxWait; wait >= 0 {
		defer time.AfterFunc(wait, func() { cancel(fmt.Errorf("waited %v: %w", wait, ErrExhausted)) }).Stop()
	}
	if p.slots.Acquire(ctx, 1) != nil {
		return context.Cause(ctx)
	}
	return nil
}

// lend fills the caller's slot with a live connection, or frees it.
func (p *Pool[T]) lend(ctx context.Context) (*Lease[T], error) {
	held, err := p.acquireLive(ctx)
	if err != nil {
		p.slots.Release(1)
		return nil, err
	}
	return &Lease[T]{pool: p, held: held, conn: held.Value().conn}, nil
}

func (p *Pool[T]) acquireLive(ctx context.Context) (*puddle.Resource[numbered[T]], error) {
	p.mu.Lock()
	openedBefore := p.stats.Opened
	p.mu.Unlock()
	for p.life.Err() == nil {
		held, err := p.store.Acquire(ctx)
		if errors.Is(err, puddle.ErrClosedPool) {
			break
		}
		if err != nil {
			return nil, err
		}
		if p.hooks.Alive(held.Value().conn) {
			return held, nil
		}
		// A server that drops every new connection must not make this loop spin.
		if held.Value().number > openedBefore {
			p.destroy(held)
			return nil, ErrDied
		}
		p.evict(held)
	}
	return nil, ErrClosed
}

// Reset closes the idle connections now and the borrowed ones on their return.
// Call it when one connection has shown that the server restarted.
func (p *Pool[T]) Reset() {
	p.mu.Lock()
	p.stale = p.stats.Opened
	idle := p.store.AcquireAllIdle()
	p.mu.Unlock()
	for _, held := range idle {
		p.destroy(held)
	}
}

// Stats returns the pool's counters, also after Close. An idle connection that has died is not counted as open.
func (p *Pool[T]) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	stats := p.stats
	// The newest comes first, so going backwards puts them back in their order.
	for _, held := range slices.Backward(p.store.AcquireAllIdle()) {
		if p.hooks.Alive(held.Value().conn) {
			stats.Idle++
		} else {
			stats.Open--
		}
		held.ReleaseUnused()
	}
	return stats
}

// Close fails waiting and later borrows, and closes the connections. It waits
// five seconds at most for borrowed ones, which are closed on their return.
func (p *Pool[T]) Close() {
	p.end()
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		p.store.Close()
		p.evictor.Wait()
	}()
	select {
	case <-closed:
	case <-time.After(closeWait):
	}
}

func (p *Pool[T]) idle() int { return int(p.store.Stat().IdleResources()) }

func (p *Pool[T]) dial(ctx context.Context) (numbered[T], error) {
	conn, err := p.hooks.Dial(ctx)
	if err != nil {
		return numbered[T]{}, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stats.Opened++
	p.stats.Open++
	p.stats.MaxOpen = max(p.stats.MaxOpen, p.stats.Open)
	return numbered[T]{conn, p.stats.Opened}, nil
}

func (p *Pool[T]) hangUp(n numbered[T]) {
	p.hooks.Close(n.conn)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stats.Open--
}

// destroy closes a connection and then frees its place. Unlike puddle's
// Destroy, it has finished when it returns, so the place can be used at once.
func (p *Pool[T]) destroy(held *puddle.Resource[numbered[T]]) {
	p.hangUp(held.Value())
	held.Hijack()
}
