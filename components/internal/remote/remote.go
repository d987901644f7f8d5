// Package remote is what file_input and file_output need of a server that keeps files.
//
// A path is an address as path.Clean leaves it, such as s3:/bucket/key, so that it can be joined and split like any other.
package remote

import (
	"context"
	"errors"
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
	Store() Store
}

// Store is where a connection keeps its files.
type Store = store.Server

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

// Retry repeats an attempt whose fault is passing, until response_timeout after the first one.
func Retry(server *components.Endpoint, attempt func() error) error {
	const firstPause, longestPause = 20 * time.Millisecond, 2 * time.Second
	err := attempt()
	deadline := time.Now().Add(server.ResponseTimeout)
	for pause := firstPause; components.IsPassing(err); pause = min(2*pause, longestPause) {
		if time.Now().After(deadline) {
			return errors.New(err.Error() + "; this went on for " + server.ResponseTimeout.String() + " (response_timeout)")
		}
		time.Sleep(pause)
		err = attempt()
	}
	return err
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

// Unpooled is embedded by a connection whose store carries all transfers itself.
type Unpooled struct{}

// Dial implements [components.Connection].
func (Unpooled) Dial(context.Context, string) (components.Conn, error) { return noConn{}, nil }

type noConn struct{}

func (noConn) Alive() bool  { return true }
func (noConn) Close() error { return nil }
