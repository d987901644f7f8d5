package executor

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/jobrun/jobrun/components"
)

// open readies connections, transforms, sinks and then sources, so that nothing is read that cannot be written.
func (r *run) open() error {
	if err := r.findState(); err != nil {
		return err
	}
	r.closeLater("state", r.checkpoints.close)
	if err := r.checkpoints.load(); err != nil {
		return err
	}
	for _, s := range r.servers {
		name := "connection " + s.Name
		if err := r.openServer(r.reading, s); err != nil {
			return named(name, err)
		}
		r.closeLater(name, func(context.Context) error { s.closePools(); return nil })
		if err := s.createPools(r.graph.Executors); err != nil {
			return named(name, err)
		}
	}
	if err := r.checkpoints.resolvePending(); err != nil {
		return err
	}
	if err := r.openEach(func(n *node) bool { return n.transform != nil || n.step != nil }); err != nil {
		return err
	}
	if err := r.checkpoints.restore(); err != nil {
		return err
	}
	r.checkpoints.announceResets()
	if err := r.checkpoints.announceFirstNames(); err != nil {
		return err
	}
	if err := r.openEach(func(n *node) bool { return n.sink != nil }); err != nil {
		return err
	}
	if err := r.openEach(func(n *node) bool { return n.source != nil }); err != nil {
		return err
	}
	return r.checkpoints.begin()
}

func (r *run) openServer(ctx context.Context, s *server) error {
	return s.Connection.Connection.Open(ctx, r.newEnv("connection."+s.Name, r.log.With("connection", s.Name)))
}

func (r *run) openEach(chosen func(*node) bool) error {
	for _, n := range r.nodes {
		opener, ok := n.Component.(components.Opener)
		if !ok || !chosen(n) {
			continue
		}
		open, closer := func() error { return n.open(opener) }, opener.Close
		if n.source != nil {
			open, closer = n.source.reopen, n.source.close
		}
		r.closeLater(n.Name, closer)
		if err := (&backoff{node: n, starting: true}).retry(r.reading, open); err != nil {
			return named(n.Name, err)
		}
	}
	return nil
}

func (n *node) open(opener components.Opener) error {
	if n.server != nil {
		// A wrong address or password shows before anything is read.
		if err := n.env.Borrow(n.run.reading, func(components.Conn) error { return nil }); err != nil {
			return err
		}
	}
	return opener.Open(n.run.reading, n.env)
}

func (r *run) share(key string, start func(dir string) (io.Closer, error)) (io.Closer, error) {
	if r.partition != nil {
		return r.partition.run.share(key, start)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if value, ok := r.shared[key]; ok {
		return value, nil
	}
	dir, err := r.folder.SharedDir(key)
	if err != nil {
		return nil, err
	}
	value, err := start(dir)
	if err != nil {
		return nil, err
	}
	r.shared[key] = value
	r.closers = append(r.closers, func() error { return named(key, value.Close()) })
	return value, nil
}

func (r *run) closeLater(name string, closer func(context.Context) error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closers = append(r.closers, func() error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(r.ctx), closeTimeout)
		defer cancel()
		return named(name, guard(func() error { return closer(ctx) }))
	})
}

// closeAll closes in the reverse order of opening, and goes on after a failure.
// A server that is already gone is no failure: what it had not confirmed is sent again.
func (r *run) closeAll() error {
	r.mu.Lock()
	closers := r.closers
	r.mu.Unlock()
	var failures []error
	for _, closer := range slices.Backward(closers) {
		if err := closer(); components.IsPassing(err) {
			r.log.Warn("closed without a goodbye", "error", err)
		} else {
			failures = append(failures, err)
		}
	}
	return errors.Join(failures...)
}
