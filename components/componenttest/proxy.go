package componenttest

import (
	"context"
	"net"
	"sync"
	"testing"
)

// Direction is one way through a [Proxy].
type Direction int

// The two directions.
const (
	ToServer Direction = iota
	ToClient
)

// Proxy passes TCP connections on loopback to a server, and breaks them on request.
// Its methods are safe for concurrent use.
type Proxy struct {
	listener net.Listener
	target   string
	running  sync.WaitGroup

	mu       sync.Mutex
	changed  *sync.Cond // a link was cut
	links    map[*link]bool
	refusing bool
	accepted int
	traps    [2]*trap
}

// link is one client's connection and its twin to the server. The proxy's lock guards the flags.
type link struct {
	client, server net.Conn
	stalled, cut   bool
}

// trap is a fault that waits for some more bytes to pass.
type trap struct {
	left   int
	spring func() // called under the lock
	sprung chan struct{}
}

// NewProxy starts a proxy to a server at host:port. It ends with the test.
func NewProxy(t testing.TB, target string) *Proxy {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	p := &Proxy{listener: listener, target: target, links: map[*link]bool{}}
	p.changed = sync.NewCond(&p.mu)
	p.running.Go(p.accept)
	t.Cleanup(func() {
		_ = listener.Close()
		p.Refuse()
		p.running.Wait()
	})
	return p
}

// Addr returns the host:port for clients to dial.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Cut closes every connection. New ones work.
func (p *Proxy) Cut() { p.locked(p.cutAll) }

// Stall makes every open connection silent in both directions, as when a firewall forgets
// it. The server is not told even if the client hangs up, until Cut. New connections work.
func (p *Proxy) Stall() { p.locked(p.stallAll) }

// Refuse cuts every connection and hangs up on new ones, as a server that is down, until Accept.
func (p *Proxy) Refuse() {
	p.locked(func() {
		p.refusing = true
		p.cutAll()
	})
}

// Accept ends Refuse.
func (p *Proxy) Accept() { p.locked(func() { p.refusing = false }) }

// CutAfter calls Cut once exactly this many more bytes have passed one way, which is usually in the
// middle of a frame, and then closes the channel. It replaces any fault that is waiting for that direction.
func (p *Proxy) CutAfter(way Direction, bytes int) <-chan struct{} {
	return p.setTrap(way, bytes, p.cutAll)
}

// StallAfter is CutAfter for Stall.
func (p *Proxy) StallAfter(way Direction, bytes int) <-chan struct{} {
	return p.setTrap(way, bytes, p.stallAll)
}

// Accepted returns how many connections clients have made, refused ones included.
func (p *Proxy) Accepted() (count int) {
	p.locked(func() { count = p.accepted })
	return count
}

func (p *Proxy) locked(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
}

func (p *Proxy) setTrap(way Direction, bytes int, spring func()) <-chan struct{} {
	t := &trap{left: bytes, spring: spring, sprung: make(chan struct{})}
	p.locked(func() { p.traps[way] = t })
	return t.sprung
}

func (p *Proxy) cutAll() {
	for l := range p.links {
		p.cut(l)
	}
}

func (p *Proxy) cut(l *link) {
	l.cut = true
	_ = l.client.Close()
	_ = l.server.Close()
	delete(p.links, l)
	p.changed.Broadcast()
}

func (p *Proxy) stallAll() {
	for l := range p.links {
		l.stalled = true
	}
}

func (p *Proxy) accept() {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		p.locked(func() {
			p.accepted++
			if p.refusing || !p.join(client) {
				_ = client.Close()
			}
		})
	}
}

func (p *Proxy) join(client net.Conn) bool {
	server, err := new(net.Dialer).DialContext(context.Background(), "tcp", p.target)
	if err != nil {
		return false
	}
	l := &link{client: client, server: server}
	p.links[l] = true
	p.running.Go(func() {
		var both sync.WaitGroup
		both.Go(func() { p.pump(l, ToServer, client, server) })
		p.pump(l, ToClient, server, client)
		both.Wait()
		p.locked(func() { p.cut(l) })
	})
	return true
}

// pump copies one way, and passes the end of the stream on behind the last byte.
func (p *Proxy) pump(l *link, way Direction, from, to net.Conn) {
	defer to.(*net.TCPConn).CloseWrite() //nolint:errcheck // it may have been cut
	buffer := make([]byte, 32<<10)
	for {
		n, readErr := from.Read(buffer)
		allowed, reached := p.admit(l, way, n)
		_, writeErr := to.Write(buffer[:allowed])
		if reached != nil {
			p.locked(reached.spring)
			close(reached.sprung)
		} else if readErr != nil || writeErr != nil {
			return
		}
	}
}

// admit waits out a stall. It returns how many of n bytes may pass, and the trap that they reach.
func (p *Proxy) admit(l *link, way Direction, n int) (allowed int, reached *trap) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l.stalled && !l.cut {
		p.changed.Wait()
	}
	if l.cut {
		return 0, nil
	}
	if t := p.traps[way]; t != nil && n > t.left {
		n, reached, p.traps[way] = t.left, t, nil
	} else if t != nil {
		t.left -= n
	}
	return n, reached
}
