package pool

import "github.com/jackc/puddle/v2"

// Lease is one borrower's hold on a connection. The first call of Return or
// Destroy ends it and later calls do nothing, so Destroy can be deferred.
// One goroutine uses a lease at a time.
type Lease[T any] struct {
	pool *Pool[T]
	held *puddle.Resource[numbered[T]] // nil once the lease has ended
	conn T
}

// Value returns the connection, which is the borrower's until the lease ends.
func (l *Lease[T]) Value() T { return l.conn }

// Return gives back a connection that is in good order.
func (l *Lease[T]) Return() {
	if l.held != nil && l.pool.keep(l.held) {
		l.end()
	}
	l.Destroy()
}

// Destroy closes the connection. Use it after any error, since a late reply
// would be taken for the answer to the next borrower's request.
func (l *Lease[T]) Destroy() {
	if l.held != nil {
		l.pool.destroy(l.held)
		l.end()
	}
}

func (l *Lease[T]) end() {
	l.held = nil
	l.pool.slots.Release(1)
}

// keep makes a connection idle, unless it is stale or one too many.
func (p *Pool[T]) keep(held *puddle.Resource[numbered[T]]) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.life.Err() != nil || held.Value().number <= p.stale || p.idle() >= p.config.MaxIdle {
		return false
	}
	held.Release()
	return true
}
