package pool

import (
	"slices"
	"time"

	"github.com/jackc/puddle/v2"
)

func (p *Pool[T]) evictPeriodically() {
	ticker := time.NewTicker(p.config.EvictEvery)
	defer ticker.Stop()
	for {
		select {
		case <-p.life.Done():
			return
		case <-ticker.C:
			for _, held := range p.sweep() {
				p.evict(held)
			}
			p.topUp()
		}
	}
}

// sweep takes out the idle connections that should close. The pool looks
// empty meanwhile, so closing them is left to the caller.
func (p *Pool[T]) sweep() (doomed []*puddle.Resource[numbered[T]]) {
	p.mu.Lock()
	defer p.mu.Unlock()
	idle := p.store.AcquireAllIdle()
	left := len(idle)
	idle = slices.DeleteFunc(idle, func(held *puddle.Resource[numbered[T]]) bool {
		dead := !p.hooks.Alive(held.Value().conn)
		if dead {
			doomed = append(doomed, held)
			left--
		}
		return dead
	})
	// The newest comes first, so going backwards examines the longest idle
	// first and puts the survivors back in their order.
	for _, held := range slices.Backward(idle) {
		if p.expired(held.IdleDuration(), left) {
			doomed = append(doomed, held)
			left--
		} else {
			held.ReleaseUnused()
		}
	}
	return doomed
}

// expired reports whether to evict a connection that has been idle for age,
// when it is one of idle such connections.
func (p *Pool[T]) expired(age time.Duration, idle int) bool {
	c := &p.config
	return c.MinIdleTime > 0 && age > c.MinIdleTime ||
		c.SoftMinIdleTime > 0 && age > c.SoftMinIdleTime && idle > c.MinIdle ||
		idle > c.MaxIdle // a dial whose borrower gave up ends idle, unchecked
}

func (p *Pool[T]) evict(held *puddle.Resource[numbered[T]]) {
	p.mu.Lock()
	p.stats.Evicted++
	p.mu.Unlock()
	p.destroy(held)
}

// topUp opens connections up to MinIdle. A full pool or a failed dial ends it
// until the next run; a borrower who meets the same fault reports it.
func (p *Pool[T]) topUp() {
	for missing := p.config.MinIdle - p.idle(); missing > 0; missing-- {
		if p.store.CreateResource(p.life) != nil {
			return
		}
	}
}
