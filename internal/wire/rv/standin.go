package rv

import (
	"cmp"
	"errors"
	"net"
	"slices"
	"sync"
	"time"
)

// StandInOptions make a stand-in behave as some daemons and networks do.
type StandInOptions struct {
	// CID, if not zero, is a connection id that sessions must name.
	CID uint16
	// WriteSize, if not zero, splits what is sent into pieces of this size.
	WriteSize int
	// KeepAlives puts the empty message before each write of deliveries.
	KeepAlives bool
	// SlowAfter is how long publishers wait for a client whose queue is full, before
	// the queue is dropped and the client told that it is slow. The default is 10s.
	SlowAfter time.Duration
	// OnPublish sees what clients publish, other than to inboxes, one call at a time.
	// If it returns false, the message is dropped as an illegal publish.
	OnPublish func(subject string, message []byte) bool
}

// StandIn is a daemon in memory, on loopback, for tests and for trying jobs.
// It hangs up on a client that breaks the protocol, and notes why.
type StandIn struct {
	options  StandInOptions
	listener net.Listener
	running  sync.WaitGroup

	mu         sync.Mutex // also guards the fields of sessions
	changed    *sync.Cond // a queue has been emptied, or a session has ended
	sessions   []*session // replaced, never changed, so that it can be walked across a wait
	violations []error
	closed     bool
}

// StartStandIn starts a daemon on a free port.
func StartStandIn(options StandInOptions) (*StandIn, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	options.SlowAfter = cmp.Or(options.SlowAfter, 10*time.Second)
	d := &StandIn{options: options, listener: listener}
	d.changed = sync.NewCond(&d.mu)
	d.running.Go(d.accept)
	return d, nil
}

func (d *StandIn) accept() {
	for {
		socket, err := d.listener.Accept()
		if err != nil {
			return
		}
		s := &session{daemon: d, socket: socket, frames: frames{from: socket}, queued: sync.NewCond(&d.mu)}
		d.mu.Lock()
		d.sessions = append(slices.Clip(d.sessions), s)
		if d.closed {
			s.end()
		}
		d.mu.Unlock()
		d.running.Go(s.serve)
	}
}

// Addr returns the host:port to dial.
func (d *StandIn) Addr() string { return d.listener.Addr().String() }

// Publish sends messages, such as [Message] makes, to the default service. It waits for slow clients.
func (d *StandIn) Publish(subject string, messages ...[]byte) {
	to := subjectOf(subject)
	var frame []byte
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, message := range messages {
		frame = appendData(frame[:0], to, message)
		d.route(DefaultPort, to, frame)
	}
}

// Advise sends an error advisory, such as DATALOSS.INBOUND.BCAST, to the clients of the default service.
func (d *StandIn) Advise(name string, fields ...Field) {
	d.mu.Lock()
	defer d.mu.Unlock()
	subject, frame := advisory(name, fields...)
	d.route(DefaultPort, subject, frame)
}

func advisory(name string, fields ...Field) (subject Subject, frame []byte) {
	subject = subjectOf("_RV.ERROR.SYSTEM." + name)
	fields = append([]Field{Text("ADV_CLASS", "ERROR"), Text("ADV_SOURCE", "SYSTEM"), Text("ADV_NAME", name)}, fields...)
	return subject, Message(subjectField(subject), Text("mtype", "A"), Nested("data", fields...))
}

// route gives one copy to each client of the service that listens. It may let go of the lock to wait.
func (d *StandIn) route(service string, subject Subject, frame []byte) {
	for _, s := range d.sessions {
		if s.service == service && s.listens.take(subject) {
			s.enqueue(frame)
		}
	}
}

// Listeners counts the clients, of any service, that would get a message with this subject.
func (d *StandIn) Listeners(subject string) (count int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, s := range d.sessions {
		if s.listens.take(subjectOf(subject)) {
			count++
		}
	}
	return count
}

// Disconnect hangs up on every client.
func (d *StandIn) Disconnect() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, s := range d.sessions {
		s.end()
	}
}

// Close stops the daemon, and returns the ways in which its clients broke the protocol.
func (d *StandIn) Close() error {
	d.listener.Close()
	d.mu.Lock()
	d.closed = true
	d.mu.Unlock()
	d.Disconnect()
	d.running.Wait()
	return errors.Join(d.violations...)
}
