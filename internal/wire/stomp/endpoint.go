package stomp

import (
	"net"
	"sync"
	"sync/atomic"

	"github.com/go-stomp/stomp/v3/frame"
)

// Endpoint stands in for a broker when a job is tried out. It takes
// transactions, counts the messages that are committed, and keeps none.
type Endpoint struct {
	committed atomic.Int64
	sessions  sync.WaitGroup
}

// Dial returns the client's end of a connection inside the process.
func (e *Endpoint) Dial() net.Conn {
	client, server := net.Pipe()
	e.sessions.Go(func() { e.serve(server) })
	return client
}

// Wait returns the number of committed messages, once every client has hung up.
func (e *Endpoint) Wait() int64 {
	e.sessions.Wait()
	return e.committed.Load()
}

func (e *Endpoint) serve(socket net.Conn) {
	defer socket.Close()
	frames := reader{from: socket}
	var (
		pending int64
		replies []byte
	)
	for {
		f, err := frames.next()
		if err != nil {
			return
		}
		if id, asked := f.Header(frame.Receipt); asked {
			replies = append(AppendHeader(append(replies, frame.RECEIPT+"\n"...), frame.ReceiptId, id), '\n', 0)
		}
		switch f.Command {
		case frame.SEND:
			pending++
			continue
		case frame.CONNECT:
			replies = appendFrame(replies, frame.CONNECTED, frame.Version, "1.2")
		case frame.COMMIT:
			e.committed.Add(pending)
			pending = 0
		}
		if _, err := socket.Write(replies); err != nil {
			return
		}
		replies = replies[:0]
	}
}
