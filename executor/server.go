package executor

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/executor/jobfile"
	"github.com/jobrun/jobrun/pool"
)

type lease = pool.Lease[components.Conn]

// server is a connection of the job, with a pool for each executor.
type server struct {
	*jobfile.Connection
	settings *components.Endpoint
	// token keeps this process's client ids apart from those of other copies of the job.
	token        string
	dials, turns atomic.Int64

	mu            sync.Mutex
	pools         []*pool.Pool[components.Conn] // set once, before any borrowing
	open, maxOpen int64
}

func newServer(c *jobfile.Connection) *server {
	return &server{Connection: c, settings: c.Connection.Settings(), token: rand.Text()[:8]}
}

func (s *server) createPools(executors int) error {
	given := s.settings.Pool
	config := pool.Config{MaxTotal: given.MaxTotal, MinIdle: given.MinIdle, MaxIdle: given.MaxIdle, MaxWait: given.MaxWait}
	if evict := given.Evict; evict != nil {
		config.EvictEvery, config.MinIdleTime, config.SoftMinIdleTime = evict.Every, evict.MinIdleTime, evict.SoftMinIdleTime
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.pools) < executors {
		created, err := pool.New(config, pool.Hooks[components.Conn]{Dial: s.dial, Alive: components.Conn.Alive, Close: s.hangUp})
		if err != nil {
			return err
		}
		s.pools = append(s.pools, created)
	}
	return nil
}

func (s *server) closePools() {
	var closing sync.WaitGroup
	for _, p := range s.pools {
		closing.Go(func() { p.Close() })
	}
	closing.Wait()
}

func (s *server) dial(ctx context.Context) (components.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, s.settings.ConnectTimeout)
	defer cancel()
	conn, err := s.Connection.Connection.Dial(ctx, fmt.Sprintf("%s-%d", s.token, s.dials.Add(1)))
	switch {
	case err == nil:
		s.count(1)
	case ctx.Err() != nil:
		err = components.Passing(fmt.Errorf("not connected within %s (connect_timeout): %w", s.settings.ConnectTimeout, err))
	}
	return conn, err
}

func (s *server) hangUp(conn components.Conn) {
	_ = conn.Close() // all that it carried has been confirmed, or is sent again
	s.count(-1)
}

func (s *server) count(change int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open += change
	s.maxOpen = max(s.maxOpen, s.open)
}

func (s *server) borrow(ctx context.Context, executor int) (*lease, error) {
	borrowed, err := s.pools[executor].Borrow(ctx)
	return borrowed, poolFault(err)
}

func poolFault(err error) error {
	switch {
	case errors.Is(err, pool.ErrExhausted):
		return components.Passing(fmt.Errorf("%w; raise pool.max_total or pool.max_wait", err))
	case errors.Is(err, pool.ErrDied), errors.Is(err, pool.ErrNoSpare):
		return components.Passing(err)
	}
	return err
}

// hold serves Run.Hold.
func (s *server) hold(ctx context.Context, spare bool) (components.Conn, func(error), error) {
	borrow := s.pools[0].Borrow
	if spare {
		borrow = s.pools[0].BorrowSpare
	}
	borrowed, err := borrow(ctx)
	if err != nil {
		return nil, nil, poolFault(err)
	}
	return borrowed.Value(), func(err error) { giveBack(borrowed, err) }, nil
}

// lend serves Run.Borrow.
func (s *server) lend(ctx context.Context, use func(components.Conn) error) error {
	conn, release, err := s.hold(ctx, false)
	if err == nil {
		err = use(conn)
		release(err)
	}
	return err
}

// lendInTurn serves Run.Borrow for a transform, which runs on all executors and so draws on all their pools.
func (s *server) lendInTurn(ctx context.Context, use func(components.Conn) error) error {
	borrowed, err := s.borrow(ctx, int(s.turns.Add(1))%len(s.pools))
	if err != nil {
		return err
	}
	conn := borrowed.Value()
	err = s.exchange(ctx, conn, func(context.Context) error { return use(conn) })
	giveBack(borrowed, err)
	return err
}

func giveBack(borrowed *lease, err error) {
	if err == nil {
		borrowed.Return()
	} else {
		borrowed.Destroy()
	}
}

// exchange runs one attempt under the response time-out. Closing the connection ends whatever it waits for.
func (s *server) exchange(ctx context.Context, conn components.Conn, attempt func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, s.settings.ResponseTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	err := guard(func() error { return attempt(ctx) })
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		// Whatever swallowed this attempt, such as a firewall that forgot us, may have taken
		// the idle connections too. Finding that out one time-out at a time would outlast retry_for.
		for _, p := range s.pools {
			p.Reset()
		}
		return components.Passing(fmt.Errorf("not confirmed within %s (response_timeout): %w", s.settings.ResponseTimeout, err))
	}
	return err
}

func (s *server) report() ConnectionReport {
	s.mu.Lock()
	report, pools := ConnectionReport{MaxOpen: s.maxOpen}, s.pools
	s.mu.Unlock()
	for _, p := range pools {
		stats := p.Stats()
		report.Opened += stats.Opened
		report.Evicted += stats.Evicted
		report.Waits += stats.Waits
		report.Pools = append(report.Pools, PoolReport{Open: stats.Open, Idle: stats.Idle})
	}
	return report
}
