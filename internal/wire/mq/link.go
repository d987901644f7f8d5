package mq

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// MissedBeats is how many heart-beats may be missed, in either direction.
	// ActiveMQ's own come up to two intervals apart, and it allows a client no delay at all.
	MissedBeats = 3
	// WriteBytes is how much to gather for one write, so that the broker starts early and the buffer stays small.
	WriteBytes = 32 << 10

	// lastWords is how long a link that is ending waits to write or read its last frame.
	lastWords = 100 * time.Millisecond
	// readPause lets messages gather while they come faster than this. Brokers write each by itself,
	// and a reader that wakes for each costs both sides more than the message does.
	readPause = time.Millisecond
	// deepPrefetch is the least with which the broker goes on sending through a readPause.
	deepPrefetch = 1000
	slabBytes    = 64 << 10
)

// Link is the socket under a session, and its life. One goroutine reads, and any may write.
type Link struct {
	// Patience is how long the broker may be silent, or zero for ever. Only the reading goroutine uses it.
	Patience time.Duration

	socket net.Conn
	// trickling says that the last read emptied the socket, and had hardly waited.
	trickling bool
	deep      atomic.Bool

	life    context.Context // its cause is why the link ended
	end     context.CancelCauseFunc
	running sync.WaitGroup
	writing sync.Mutex // held for whole frames
}

// NewLink owns the socket from then on.
func NewLink(socket net.Conn) *Link {
	l := &Link{socket: socket}
	l.life, l.end = context.WithCancelCause(context.Background())
	return l
}

// Alive implements [Session].
func (l *Link) Alive() bool { return l.life.Err() == nil }

// Err implements [Session].
func (l *Link) Err() error { return context.Cause(l.life) }

// Done implements [Session].
func (l *Link) Done() <-chan struct{} { return l.life.Done() }

// Go runs a loop, whose end ends the link.
func (l *Link) Go(loop func() error) { l.running.Go(func() { l.Fail(loop()) }) }

// Shut ends the link and waits for its loops. The farewell keeps a warning out of the broker's log; nothing depends on it.
func (l *Link) Shut(farewell []byte) {
	if l.Alive() && l.writing.TryLock() {
		l.end(net.ErrClosed)
		_ = l.socket.SetWriteDeadline(time.Now().Add(lastWords))
		_, _ = l.socket.Write(farewell)
		l.writing.Unlock()
	}
	l.Fail(net.ErrClosed)
	l.running.Wait()
}

// Fail ends the link. The first cause counts.
func (l *Link) Fail(cause error) {
	l.end(cause)
	socket := l.socket
	if secure, ok := socket.(*tls.Conn); ok {
		socket = secure.NetConn() // closing the TLS layer would wait to write an alert
	}
	_ = socket.Close()
}

// Watch ends the link if ctx ends before stop is called.
func (l *Link) Watch(ctx context.Context) (stop func() bool) {
	return context.AfterFunc(ctx, func() { l.Fail(fmt.Errorf("no answer from the broker: %w", ctx.Err())) })
}

// Expect says how many messages the broker may send ahead.
func (l *Link) Expect(prefetch int) { l.deep.Store(prefetch >= deepPrefetch) }

// Read implements [io.Reader], and never returns io.EOF, which from a source would mean that all is read.
func (l *Link) Read(p []byte) (int, error) {
	if l.Patience > 0 {
		_ = l.socket.SetReadDeadline(time.Now().Add(l.Patience)) // fails only on a closed socket, as Read then does
	}
	if l.trickling {
		time.Sleep(readPause)
	}
	began := time.Now()
	n, err := l.socket.Read(p)
	l.trickling = l.deep.Load() && n < len(p) && time.Since(began) < readPause
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = fmt.Errorf("the broker sent no heart-beat for %v", l.Patience)
	case errors.Is(err, io.EOF):
		err = errors.New("the broker closed the connection")
	}
	return n, err
}

// Greet writes the first frame. If that fails, so does the first read, which explains it better, as by a TLS alert.
func (l *Link) Greet(frame []byte) { _, _ = l.socket.Write(frame) }

// Send writes whole frames.
func (l *Link) Send(frames []byte) error {
	l.writing.Lock()
	_, err := l.socket.Write(frames)
	l.writing.Unlock()
	if err == nil {
		return nil
	}
	// A broker that hangs up has usually said why, and that is the better cause.
	select {
	case <-l.life.Done():
	case <-time.After(lastWords):
		l.Fail(err)
	}
	return l.Err()
}

// Beat sends a frame at each interval, until the link ends.
func (l *Link) Beat(interval time.Duration, frame []byte) error {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-l.life.Done():
			return l.Err()
		case <-ticker.C:
			if err := l.Send(frame); err != nil {
				return err
			}
		}
	}
}

// Await waits for a [Signal], or for the end of the link.
func (l *Link) Await(event chan struct{}) error {
	select {
	case <-event:
		return nil
	case <-l.life.Done():
	}
	select {
	case <-event: // it came just before the end
		return nil
	default:
		return l.Err()
	}
}

// Signal notes an event in a channel with room for one.
func Signal(event chan struct{}) {
	select {
	case event <- struct{}{}:
	default:
	}
}

// Slab reads a stream into memory that is never reused, so that frames can be handed out as slices.
// It believes no length, and grows only as bytes arrive.
type Slab struct {
	From io.Reader
	// Rest has the bytes after the last frame. Its spare capacity is the slab's free space.
	Rest []byte
}

// Fill adds at least one byte to Rest, or fails.
func (s *Slab) Fill() error {
	if len(s.Rest) == cap(s.Rest) {
		s.Rest = append(make([]byte, 0, max(slabBytes, 2*len(s.Rest))), s.Rest...)
	}
	n, err := s.From.Read(s.Rest[len(s.Rest):cap(s.Rest)])
	s.Rest = s.Rest[:len(s.Rest)+n]
	if n > 0 {
		return nil
	}
	return err
}

// Reserve returns the free space behind used, or a new block if that has less than size bytes.
// Many small results are thus appended without an allocation or a copy for each.
func Reserve(used []byte, size int) []byte {
	if used == nil {
		return make([]byte, 0, size) // there may be only this one
	}
	if cap(used)-len(used) < size {
		return make([]byte, 0, max(slabBytes/2, size))
	}
	return used[len(used):]
}
