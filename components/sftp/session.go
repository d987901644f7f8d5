package sftp

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"

	"github.com/pkg/sftp"
	"golang.org/x/crypto/ssh"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/remote"
)

// session is one login. It carries any number of requests at once.
type session struct {
	client *sftp.Client
	wire   net.Conn
	ended  atomic.Bool
}

// Dial implements [components.Connection].
func (c *Connection) Dial(ctx context.Context, _ string) (components.Conn, error) {
	config, err := c.config()
	if err != nil {
		return nil, err
	}
	s := new(session)
	s.wire, err = remote.Dial(ctx, &c.Endpoint, c.address())
	if err != nil {
		return nil, classify(err)
	}
	defer context.AfterFunc(ctx, func() { s.Close() })()
	login, channels, requests, err := ssh.NewClientConn(s.wire, c.address(), config)
	if err == nil {
		s.client, err = sftp.NewClient(ssh.NewClient(login, channels, requests))
	}
	if err != nil {
		s.Close()
		return nil, classify(fmt.Errorf("logging in to %s as %s: %w", c.address(), c.Username, err))
	}
	go func() {
		_ = s.client.Wait() // the next request learns the cause, if it lasts
		s.Close()
	}()
	return s, nil
}

func (s *session) Alive() bool { return !s.ended.Load() }

func (s *session) Close() error {
	s.ended.Store(true)
	return s.wire.Close()
}

// classify marks a lost connection as a passing fault.
func classify(err error) error {
	_, lost := errors.AsType[*net.OpError](err)
	if lost || errors.Is(err, sftp.ErrSSHFxConnectionLost) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return components.Passing(err)
	}
	return err
}

// sharedSession lends one session to all who use a connection at the same time, since servers allow a user only a few.
// It goes back to the pool when no request is under way and no file is open.
type sharedSession struct {
	mu      sync.Mutex // is held while logging in
	users   int
	current *session
	release func(error)
}

func (s *sharedSession) join() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.users++
}

func (s *sharedSession) leave() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.users--
	if s.users == 0 {
		s.giveBack()
	}
}

func (s *sharedSession) giveBack() {
	switch {
	case s.current == nil:
	case s.current.Alive():
		s.release(nil)
	default:
		s.release(net.ErrClosed)
	}
	s.current = nil
}

// get is for those who have joined. It replaces a session that has ended.
func (s *sharedSession) get(hold func() (components.Conn, func(error), error)) (*session, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current != nil && s.current.Alive() {
		return s.current, nil
	}
	s.giveBack()
	conn, release, err := hold()
	if err != nil {
		return nil, err
	}
	s.current, s.release = conn.(*session), release
	return s.current, nil
}
