package pool_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/jobrun/jobrun/pool"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// rig is a pool of connections that are numbers, from 1 in the order of opening.
type rig struct {
	*pool.Pool[int]
	t *testing.T

	mu       sync.Mutex
	dialTime time.Duration
	dialErr  error
	opened   int
	closed   []int
	dead     map[int]bool
}

type lease = pool.Lease[int]

// scenario runs steps under a fake clock, on a pool with the default settings as changed by change.
func scenario(t *testing.T, name string, change func(*pool.Config), steps func(r *rig)) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			config := pool.Config{MaxTotal: 8, MaxIdle: 8, MaxWait: -1}
			if change != nil {
				change(&config)
			}
			r := &rig{t: t, dead: map[int]bool{}}
			var err error
			r.Pool, err = pool.New(config, pool.Hooks[int]{
				Dial:  r.dial,
				Alive: func(n int) (alive bool) { r.locked(func() { alive = !r.dead[n] }); return alive },
				Close: func(n int) { r.locked(func() { r.closed = append(r.closed, n) }) },
			})
			if err != nil {
				t.Fatal(err)
			}
			defer r.Close()
			steps(r)
		})
	})
}

func (r *rig) locked(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
}

func (r *rig) dial(context.Context) (n int, err error) {
	time.Sleep(r.dialTime)
	r.locked(func() {
		if err = r.dialErr; err == nil {
			r.opened++
			n = r.opened
		}
	})
	return n, err
}

// borrow takes one lease for each connection that it expects.
func (r *rig) borrow(want ...int) []*lease {
	r.t.Helper()
	var leases []*lease
	for _, n := range want {
		l, err := r.Borrow(r.t.Context())
		if err != nil || l.Value() != n {
			r.t.Fatalf("borrowed %v, %v; want connection %d", l, err, n)
		}
		leases = append(leases, l)
	}
	return leases
}

func upTo(n int) (numbers []int) {
	for i := range n {
		numbers = append(numbers, i+1)
	}
	return numbers
}

func giveBack(leases []*lease) {
	for _, l := range leases {
		l.Return()
	}
}

func (r *rig) fill(idle int) { r.t.Helper(); giveBack(r.borrow(upTo(idle)...)) }

func (r *rig) refuses(want error, after time.Duration) {
	r.t.Helper()
	start := time.Now()
	if _, err := r.Borrow(r.t.Context()); !errors.Is(err, want) || time.Since(start) != after {
		r.t.Fatalf("got %v after %v; want %v after %v", err, time.Since(start), want, after)
	}
}

// waiter starts a borrower that must block, and returns a check of what it gets in the end.
func (r *rig) waiter() (gets func(int, error)) {
	r.t.Helper()
	var (
		got  int
		err  error
		done = make(chan struct{})
	)
	go func() {
		defer close(done)
		var l *lease
		if l, err = r.Borrow(r.t.Context()); err == nil {
			got = l.Value()
			l.Destroy()
		}
	}()
	select {
	case <-done:
		r.t.Fatal("the borrower did not wait")
	case <-time.After(time.Hour):
	}
	return func(want int, wantErr error) {
		r.t.Helper()
		if <-done; got != want || !errors.Is(err, wantErr) {
			r.t.Fatalf("the waiter got %d, %v; want %d, %v", got, err, want, wantErr)
		}
	}
}

func (r *rig) after(d time.Duration, idle int, closed ...int) {
	r.t.Helper()
	time.Sleep(d)
	synctest.Wait()
	var got []int
	r.locked(func() { got = slices.Clone(r.closed) })
	if stats := r.Stats(); stats.Idle != idle || !slices.Equal(got, closed) {
		r.t.Fatalf("%d idle, closed %v; want %d idle, closed %v", stats.Idle, got, idle, closed)
	}
}

func single(c *pool.Config) { c.MaxTotal = 1 }

func TestBorrowing(t *testing.T) {
	scenario(t, "the last one returned is lent first", nil, func(r *rig) {
		r.fill(3)
		giveBack(r.borrow(3, 2, 1))
	})
	scenario(t, "without a limit all are lent and max idle stay", func(c *pool.Config) { c.MaxTotal = -1 }, func(r *rig) {
		r.fill(20)
		r.after(0, 8, upTo(20)[8:]...)
		if got, want := r.Stats(), (pool.Stats{Opened: 20, Open: 8, Idle: 8, MaxOpen: 20}); got != want {
			r.t.Fatalf("got %+v, want %+v", got, want)
		}
	})
	scenario(t, "max wait ends a wait", func(c *pool.Config) { c.MaxTotal, c.MaxWait = 1, 50*time.Millisecond }, func(r *rig) {
		defer giveBack(r.borrow(1))
		r.refuses(pool.ErrExhausted, 50*time.Millisecond)
		if waits := r.Stats().Waits; waits != 1 {
			r.t.Fatalf("%d waits", waits)
		}
	})
	scenario(t, "max wait 0 opens one and then fails at once", func(c *pool.Config) { c.MaxTotal, c.MaxWait = 1, 0 }, func(r *rig) {
		defer giveBack(r.borrow(1))
		r.refuses(pool.ErrExhausted, 0)
	})
	scenario(t, "one that is opening counts", func(c *pool.Config) { c.MaxTotal, c.MaxWait = 1, 0 }, func(r *rig) {
		r.dialTime = time.Second
		go r.fill(1)
		synctest.Wait()
		r.refuses(pool.ErrExhausted, 0)
		r.after(time.Second, 1)
	})
	scenario(t, "max wait does not limit the dial", func(c *pool.Config) { c.MaxWait = 50 * time.Millisecond }, func(r *rig) {
		r.dialTime = 300 * time.Millisecond
		r.fill(1)
	})
	scenario(t, "a failed dial is reported and frees its slot", single, func(r *rig) {
		r.dialErr = errors.New("refused")
		r.refuses(r.dialErr, 0)
		r.dialErr = nil
		r.fill(1)
	})
	scenario(t, "a waiter gets what is returned", single, func(r *rig) {
		held, gets := r.borrow(1), r.waiter()
		giveBack(held)
		gets(1, nil)
	})
	scenario(t, "a waiter gets a new one for one destroyed", single, func(r *rig) {
		held, gets := r.borrow(1), r.waiter()
		held[0].Destroy()
		gets(2, nil)
	})
	scenario(t, "with max idle 0 a waiter gets a new one", func(c *pool.Config) { c.MaxTotal, c.MaxIdle = 1, 0 }, func(r *rig) {
		held, gets := r.borrow(1), r.waiter()
		giveBack(held)
		gets(2, nil)
	})
	scenario(t, "waiters are served in order", single, func(r *rig) {
		held, first, second := r.borrow(1), r.waiter(), r.waiter()
		giveBack(held)
		first(1, nil)
		second(2, nil)
	})
	scenario(t, "a context ends a wait", single, func(r *rig) {
		defer giveBack(r.borrow(1))
		ctx, cancel := context.WithTimeout(r.t.Context(), time.Second)
		defer cancel()
		if _, err := r.Borrow(ctx); !errors.Is(err, context.DeadlineExceeded) {
			r.t.Fatal(err)
		}
	})
	scenario(t, "above max idle the one returned is closed", func(c *pool.Config) { c.MaxIdle = 2 }, func(r *rig) {
		r.fill(5)
		r.after(0, 2, 3, 4, 5)
	})
	scenario(t, "a lease ends once", single, func(r *rig) {
		first := r.borrow(1)[0]
		first.Return()
		second := r.borrow(1)
		first.Return()
		first.Destroy()
		r.after(0, 0)
		giveBack(second)
	})
	scenario(t, "a spare leaves one slot", func(c *pool.Config) { c.MaxTotal = 2 }, func(r *rig) {
		spare, err := r.BorrowSpare(r.t.Context())
		if err != nil {
			r.t.Fatal(err)
		}
		defer spare.Return()
		if _, err := r.BorrowSpare(r.t.Context()); !errors.Is(err, pool.ErrNoSpare) {
			r.t.Fatal(err)
		}
		giveBack(r.borrow(2))
	})
	scenario(t, "dead ones are never lent", nil, func(r *rig) {
		r.fill(3)
		r.dead[2], r.dead[3] = true, true
		giveBack(r.borrow(1))
		r.after(0, 1, 3, 2)
	})
	scenario(t, "one that dies as it opens is an error", nil, func(r *rig) {
		r.dead[1] = true
		r.refuses(pool.ErrDied, 0)
	})
	scenario(t, "reset closes idle ones now and borrowed ones on return", nil, func(r *rig) {
		held := r.borrow(1, 2)
		held[0].Return()
		r.Reset()
		r.after(0, 0, 1)
		giveBack(append(held, r.borrow(3)...))
		r.after(0, 1, 1, 2)
	})
	scenario(t, "close fails waiters and does not wait for ever", single, func(r *rig) {
		held, gets := r.borrow(1), r.waiter()
		r.Close()
		gets(0, pool.ErrClosed)
		r.refuses(pool.ErrClosed, 0)
		giveBack(held)
		r.after(0, 0, 1)
	})
}

func TestMaxTotalZeroIsRefused(t *testing.T) {
	if _, err := pool.New(pool.Config{}, pool.Hooks[int]{}); err == nil {
		t.Fatal("a pool that could never lend was made")
	}
}

func TestEviction(t *testing.T) {
	const period = time.Minute
	evictor := func(minIdle int, hard, soft time.Duration, more ...func(*pool.Config)) func(*pool.Config) {
		return func(c *pool.Config) {
			c.EvictEvery, c.MinIdle, c.MinIdleTime, c.SoftMinIdleTime = period, minIdle, hard, soft
			for _, change := range more {
				change(c)
			}
		}
	}
	maxIdle := func(n int) func(*pool.Config) { return func(c *pool.Config) { c.MaxIdle = n } }

	for _, off := range []time.Duration{0, -1} {
		scenario(t, "min idle needs an evictor", func(c *pool.Config) { c.MinIdle, c.EvictEvery = 3, off }, func(r *rig) { r.after(time.Hour, 0) })
		scenario(t, "a time that is not positive turns its rule off", evictor(0, off, off), func(r *rig) {
			r.fill(3)
			r.after(time.Hour, 3)
		})
	}
	scenario(t, "nothing opens before the first run", evictor(3, 0, 0), func(r *rig) {
		r.after(period-1, 0)
		r.after(1, 3)
	})
	scenario(t, "topping up respects max total", evictor(3, 0, 0, func(c *pool.Config) { c.MaxTotal = 4 }), func(r *rig) {
		defer giveBack(r.borrow(1, 2, 3))
		r.after(period, 1)
	})
	scenario(t, "max idle caps min idle", evictor(5, 0, 0, maxIdle(2)), func(r *rig) { r.after(period, 2) })
	scenario(t, "unlimited max idle leaves min idle in force", evictor(3, 0, 1, maxIdle(-1)), func(r *rig) { r.after(3*period, 3) })
	scenario(t, "one run closes all that are too old, longest idle first", evictor(0, 1, 0), func(r *rig) {
		r.fill(8)
		r.after(period, 0, upTo(8)...)
	})
	scenario(t, "exactly the limit is not too old, and a run keeps order and age", evictor(0, period, 0), func(r *rig) {
		r.fill(6)
		r.after(period, 6)
		r.after(period, 0, upTo(6)...)
	})
	scenario(t, "the soft rule leaves min idle", evictor(2, 0, 1), func(r *rig) {
		r.fill(5)
		r.after(period, 2, 1, 2, 3)
		giveBack(r.borrow(5, 4))
	})
	scenario(t, "the hard rule replaces min idle", evictor(2, 1, 0, func(c *pool.Config) { c.MaxTotal = 2 }), func(r *rig) {
		r.fill(2)
		r.after(period, 2, 1, 2)
		giveBack(r.borrow(4, 3))
	})
	scenario(t, "either rule is enough", evictor(1, 2*period-1, 1), func(r *rig) {
		r.fill(3)
		r.after(period, 1, 1, 2)
		r.after(period, 1, 1, 2, 3)
	})
	scenario(t, "idle time starts at the return", evictor(0, 2*period, 0), func(r *rig) {
		held := r.borrow(1)
		r.after(time.Hour, 0)
		giveBack(held)
		r.after(2*period, 1)
		r.after(period, 0, 1)
	})
	scenario(t, "it refills once a restarted server is back", evictor(2, 0, 0), func(r *rig) {
		r.after(period, 2)
		r.locked(func() { r.dead[1], r.dead[2], r.dialErr = true, true, errors.New("refused") })
		r.after(period, 0, 2, 1)
		r.locked(func() { r.dialErr = nil })
		r.after(period, 2, 2, 1)
		if stats := r.Stats(); stats.Opened != 4 || stats.Evicted != 2 {
			r.t.Fatalf("%+v", stats)
		}
	})
	scenario(t, "an abandoned dial does not stay above max idle", evictor(0, 0, 0, maxIdle(0)), func(r *rig) {
		r.dialTime = 2 * time.Second
		ctx, cancel := context.WithTimeout(r.t.Context(), time.Second)
		defer cancel()
		if _, err := r.Borrow(ctx); err == nil {
			r.t.Fatal("the borrower did not give up")
		}
		r.after(period, 0, 1)
	})
}

func TestStressKeepsTheLimitAndLendsToOneAtATime(t *testing.T) {
	type conn struct{ lent, closed atomic.Bool }
	const limit = 4
	var open atomic.Int32
	p, err := pool.New(pool.Config{MaxTotal: limit, MinIdle: 1, MaxIdle: 2, MaxWait: -1, EvictEvery: 50 * time.Microsecond, MinIdleTime: 1}, pool.Hooks[*conn]{
		Dial: func(context.Context) (*conn, error) {
			if n := open.Add(1); n > limit {
				t.Errorf("%d are open", n)
			}
			return new(conn), nil
		},
		Alive: func(*conn) bool { return true },
		Close: func(c *conn) {
			if open.Add(-1); c.closed.Swap(true) || c.lent.Load() {
				t.Error("closed twice, or while lent")
			}
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	var workers sync.WaitGroup
	for seed := range uint64(16) {
		workers.Go(func() {
			random := rand.New(rand.NewPCG(seed, 0))
			for range 1000 {
				ctx, cancel := context.WithTimeout(t.Context(), time.Duration(random.IntN(300))*time.Microsecond)
				l, err := []func(context.Context) (*pool.Lease[*conn], error){p.Borrow, p.BorrowSpare}[random.IntN(2)](ctx)
				if cancel(); err != nil {
					continue
				}
				if l.Value().lent.Swap(true) || l.Value().closed.Load() {
					t.Error("lent twice, or closed")
				}
				if random.IntN(50) == 0 {
					p.Reset()
				}
				l.Value().lent.Store(false)
				[]func(){l.Return, l.Return, l.Destroy}[random.IntN(3)]()
			}
		})
	}
	workers.Wait()
	p.Close()
	if stats := p.Stats(); open.Load() != 0 || stats.Open != 0 || stats.Opened == 0 {
		t.Fatalf("%d still open; %+v", open.Load(), stats)
	}
}
