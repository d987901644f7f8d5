// Package remote is what file_input and file_output need of a server that keeps files.
//
// A path is an address as path.Clean leaves it, such as s3:/bucket/key, so that it can be joined and split like any other.
package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/store"
)

// Connection is a connection to a file server or an object store.
type Connection interface {
	components.Connection
	// CheckAddress returns an error that shows the right form, unless an address such as s3://bucket/key lies on this server.
	CheckAddress(address string) error
	// Settle is how long a file must stay unchanged, by default, to count as complete.
	Settle() time.Duration
	// Store draws on the run's pool. Without a run, as when a job is planned, it connects by itself.
	Store(run *components.Run) Store
}

// Store is where a connection keeps its files.
type Store = store.Server

// ProbeName is that of a file which is written or removed only to find out whether that is allowed.
const ProbeName = ".jobrun-probe"

// Split returns the bucket or host of a path, and what follows it.
func Split(path string) (root, rest string) {
	_, path, _ = strings.Cut(path, ":/")
	root, rest, _ = strings.Cut(strings.TrimPrefix(path, "/"), "/")
	return root, rest
}

// Address returns a path as users write it.
func Address(path string) string { return strings.Replace(path, ":/", "://", 1) }

// Matches reports whether [store.Store.List] gives a name for a pattern.
func Matches(pattern, name string) bool {
	return doublestar.MatchUnvalidated(pattern, name) && !IsHidden(pattern, name)
}

// IsHidden reports whether a part of the name starts with a dot that the pattern does not spell out.
func IsHidden(pattern, name string) bool {
	return slices.ContainsFunc(strings.Split(name, "/"), func(part string) bool {
		return strings.HasPrefix(part, ".") && !slices.ContainsFunc(strings.Split(pattern, "/"), func(wanted string) bool {
			return strings.HasPrefix(wanted, ".") && doublestar.MatchUnvalidated(wanted, part)
		})
	})
}

// Retries has the setting that a connection to a store adds to those of all connections.
type Retries struct {
	RetryFor time.Duration `yaml:"retry_for" default:"30s" min:"0s" doc:"How long a request is repeated after a passing fault."`
}

// ErrUnanswered is wrapped by the error for a request whose outcome is unknown.
var ErrUnanswered = errors.New("gave up")

// Retry repeats an attempt whose fault is passing, until ctx ends.
func (r Retries) Retry(ctx context.Context, attempt func() error) error {
	const firstPause, longestPause = 20 * time.Millisecond, 2 * time.Second
	var deadline time.Time
	for pause := firstPause; ctx.Err() == nil; pause = min(2*pause, longestPause) {
		err := attempt()
		if err == nil || !components.IsPassing(err) && ctx.Err() == nil {
			return err
		}
		deadline = cmp.Or(deadline, time.Now().Add(r.RetryFor))
		if time.Now().After(deadline) {
			return fmt.Errorf("%s; %w after %s (the connection's retry_for)", err.Error(), ErrUnanswered, r.RetryFor)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
	return fmt.Errorf("%w waiting for the server, since the run has ended", ErrUnanswered)
}

// Dial returns a connection that fails once nothing has passed either way for response_timeout.
func Dial(ctx context.Context, server *components.Endpoint, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: server.ConnectTimeout}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	return &impatientConn{conn, server.ResponseTimeout}, nil
}

type impatientConn struct {
	net.Conn
	timeout time.Duration
}

func (c *impatientConn) Read(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(c.timeout)) // it fails only on a closed connection
	return c.Conn.Read(p)
}

func (c *impatientConn) Write(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(c.timeout))
	return c.Conn.Write(p)
}
