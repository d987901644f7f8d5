package eftl

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/coder/websocket"
)

const bufferSize = 256 << 10

// socket lies under the WebSocket library, which would otherwise make a system
// call for each frame it writes and for each 4 KiB it reads.
type socket struct {
	net.Conn

	// These belong to the goroutine that reads.
	buffer, unread []byte
	silence        time.Duration // the limit on one wait for input, if not zero
	beforeWait     func()        // called when all that has arrived is used up

	mu      sync.Mutex
	holding bool
	held    []byte
}

func (s *socket) Read(p []byte) (int, error) {
	if len(s.unread) == 0 {
		if s.beforeWait != nil {
			s.beforeWait()
		}
		if s.silence > 0 {
			if err := s.SetReadDeadline(time.Now().Add(s.silence)); err != nil {
				return 0, err
			}
		}
		if s.buffer == nil {
			s.buffer = make([]byte, bufferSize)
		}
		n, err := s.Conn.Read(s.buffer)
		if n == 0 {
			return 0, err
		}
		s.unread = s.buffer[:n]
	}
	n := copy(p, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}

func (s *socket) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.holding {
		s.held = append(s.held, p...)
		return len(p), nil
	}
	return s.Conn.Write(p)
}

// hold keeps what is written until release.
func (s *socket) hold() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.holding = true
}

func (s *socket) release() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, err := s.Conn.Write(s.held)
	s.holding, s.held = false, s.held[:0]
	return err
}

// link reads and writes the frames of one connection, for client and stand-in alike.
// Its calls take no context, for which the library would pay on every frame: closing the socket ends them.
type link struct {
	ws     *websocket.Conn
	socket *socket
	block  []byte // holds the frames that were read; its spare capacity takes the next

	sending sync.Mutex
	scratch []byte
}

var errBinaryFrame = errors.New("eFTL has only text frames")

// read returns the next frame, whose memory is never used again.
func (l *link) read() ([]byte, error) {
	kind, reader, err := l.ws.Reader(context.Background())
	if err != nil {
		return nil, err
	}
	start := len(l.block)
	for err == nil {
		if len(l.block) == cap(l.block) {
			begun := l.block[start:]
			l.block, start = append(make([]byte, 0, max(bufferSize, 2*len(begun))), begun...), 0
		}
		var n int
		n, err = reader.Read(l.block[len(l.block):cap(l.block)])
		l.block = l.block[:len(l.block)+n]
	}
	switch {
	case err != io.EOF: //nolint:errorlint // A wrapped EOF is a connection that was cut inside a frame.
		return nil, err
	case kind != websocket.MessageText:
		return nil, errBinaryFrame
	}
	return l.block[start:len(l.block):len(l.block)], nil
}

// send writes count frames with one system call.
func (l *link) send(count int, appendFrame func(dst []byte, i int) []byte) error {
	l.sending.Lock()
	defer l.sending.Unlock()
	l.socket.hold()
	var err error
	for i := 0; i < count && err == nil; i++ {
		l.scratch = appendFrame(l.scratch[:0], i)
		err = l.ws.Write(context.Background(), websocket.MessageText, l.scratch)
	}
	return errors.Join(err, l.socket.release())
}

func (l *link) sendText(text []byte) error {
	return l.send(1, func(dst []byte, _ int) []byte { return append(dst, text...) })
}

// closeLimit bounds a closing handshake.
const closeLimit = 2 * time.Second

// close sends any last frame and waits for the peer to close too, which shows that it has read everything.
func (l *link) close(last []byte, code int) {
	defer time.AfterFunc(closeLimit, l.cut).Stop()
	if last == nil || l.sendText(last) == nil {
		_ = l.ws.Close(websocket.StatusCode(code), "")
	}
	l.cut()
}

func (l *link) cut() { _ = l.socket.Close() }
