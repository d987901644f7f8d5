package rv

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"
)

// maxQueue is how many bytes may wait for one client.
const maxQueue = 1 << 20

// session is the stand-in's side of one connection.
type session struct {
	daemon *StandIn
	socket net.Conn
	frames frames

	service, network string
	listens          listens
	queue            []byte
	waiting          int // the messages in queue
	dropped          int // those that the client has yet to be told of
	queued           *sync.Cond
	ended            bool
}

func (s *session) serve() {
	d := s.daemon
	err := s.greet()
	if err == nil {
		d.running.Go(s.send)
	}
	for err == nil {
		var frame []byte
		frame, err = s.frames.next()
		if err == nil && len(frame) > headerSize {
			err = s.handle(frame)
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if !errors.Is(err, io.EOF) && !errors.As(err, new(net.Error)) && !errors.As(err, new(Refusal)) {
		d.violations = append(d.violations, err)
	}
	s.end()
}

// end needs the lock.
func (s *session) end() {
	d := s.daemon
	s.ended = true
	s.socket.Close()
	d.sessions = slices.DeleteFunc(slices.Clone(d.sessions), func(other *session) bool { return other == s })
	s.queued.Signal()
	d.changed.Broadcast()
}

func (s *session) write(data []byte) error {
	for piece := range slices.Chunk(data, cmp.Or(s.daemon.options.WriteSize, len(data))) {
		if _, err := s.socket.Write(piece); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) greet() error {
	for _, step := range [][2][]byte{
		{[]byte(version), []byte(version)},
		{optionsRecord(daemonOffers), optionsRecord(clientAnswers)},
		{optionsRecord(agreed), nil},
	} {
		if err := s.write(step[0]); err != nil {
			return err
		}
		if got, err := s.frames.take(len(step[1])); err != nil {
			return err
		} else if !bytes.Equal(got, step[1]) {
			return fmt.Errorf("the handshake has %x in place of %x", got, step[1])
		}
	}
	init, err := s.readInit()
	if err != nil {
		return err
	}
	if refusal := s.join(init("service"), init("network")); refusal != 0 {
		return errors.Join(refusal, s.respond(initRefused, "R", Int("error", int32(refusal))))
	}
	port, _ := strconv.Atoi(init("service"))
	response := append([]Field{
		{Name: []byte("ipaddr"), Type: TypeIPData, Value: []byte{127, 0, 0, 1}},
		{Name: []byte("ipport"), Type: TypeIPData, Value: be.AppendUint16(nil, uint16(port))},
	}, append(libraryVersion(), Text("gob", fmt.Sprintf("%X", time.Now().UnixMicro())))...)
	form := `^7F000001\.`
	if cid := s.daemon.options.CID; cid != 0 {
		response = append(response, Field{Name: []byte("cid"), Type: TypeIPData, Value: be.AppendUint16(nil, cid)})
		form += fmt.Sprintf(`U%04X\.`, cid)
	}
	err = s.respond(initResponse, "R", response...)
	if err != nil {
		return err
	}
	init, err = s.readInit()
	if err != nil {
		return err
	}
	const longest = 59
	name, control := init("session"), init("control")
	if !regexp.MustCompile(form+`\w+$`).MatchString(name) || control != "_INBOX."+name+".1" || max(len(control), len(init("userid"))) > longest {
		return fmt.Errorf("session %q, its control inbox %q or its user is not well formed", name, control)
	}
	return s.respond(connected, "D", Text("ADV_CLASS", "INFO"), Text("ADV_SOURCE", "SYSTEM"), Text("ADV_NAME", "RVD.CONNECTED"))
}

// readInit returns a way to look up the string fields of an init message.
func (s *session) readInit() (field func(name string) string, err error) {
	frame, err := s.frames.next()
	if err == nil {
		_, err = measure(frame, 1)
	}
	field = func(name string) string {
		f := find(frame, name)
		return string(f.text())
	}
	if err == nil && field("mtype") != "I" {
		err = fmt.Errorf("a message of type %q came before the session had started", field("mtype"))
	}
	return field, err
}

func (s *session) respond(subject, kind string, data ...Field) error {
	return s.write(Message(subjectField(subjectOf(subject)), Text("mtype", kind), Nested("data", data...)))
}

// join returns zero unless the client is refused.
func (s *session) join(service, network string) Refusal {
	s.daemon.mu.Lock()
	defer s.daemon.mu.Unlock()
	switch {
	case !IsPort(service):
		return refusedService
	case slices.ContainsFunc(s.daemon.sessions, func(other *session) bool { return other.service == service && other.network != network }):
		return refusedNetworkInUse
	}
	s.service, s.network = service, network
	return 0
}

func (s *session) handle(frame []byte) error {
	var e envelope
	if err := e.scan(frame); err != nil {
		return err
	}
	var buffer [maxSubject]byte
	text := e.subject.AppendText(buffer[:0])
	if _, err := checkSubject(text); err != nil {
		return fmt.Errorf("subject %q: %w", e.subject, err)
	}
	d := s.daemon
	d.mu.Lock()
	defer d.mu.Unlock()
	switch e.kind {
	case 'L':
		s.listens.add(e.subject)
	case 'C':
		s.listens.remove(e.subject)
	case 'D':
		if err := checkDestination(text); err != nil {
			return fmt.Errorf("subject %q: %w", e.subject, err)
		}
		if see := d.options.OnPublish; see == nil || e.subject.startsWith("_INBOX") || see(string(text), e.message()) {
			d.route(s.service, e.subject, frame)
		} else {
			_, refusal := advisory(IllegalPublish, Text("sub", string(text)))
			s.enqueue(refusal)
		}
	default:
		return fmt.Errorf("a message to %q has no type that a client may send", e.subject)
	}
	return nil
}

// enqueue needs the lock, and lets go of it while the queue is full.
func (s *session) enqueue(frame []byte) {
	if len(s.queue) >= maxQueue {
		s.makeRoom()
	}
	if !s.ended {
		s.queue, s.waiting = append(s.queue, frame...), s.waiting+1
		s.queued.Signal()
	}
}

// makeRoom waits for the client, unless it is already known to be slow, and then drops its oldest messages.
func (s *session) makeRoom() {
	d, late := s.daemon, false
	defer time.AfterFunc(d.options.SlowAfter, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		late = true
		d.changed.Broadcast()
	}).Stop()
	for len(s.queue) >= maxQueue && !s.ended {
		if late || s.dropped > 0 {
			s.queue, s.waiting, s.dropped = s.queue[:0], 0, s.dropped+s.waiting
			return
		}
		d.changed.Wait()
	}
}

func (s *session) send() {
	d := s.daemon
	var sending []byte
	for {
		d.mu.Lock()
		for len(s.queue) == 0 && !s.ended {
			s.queued.Wait()
		}
		ended, dropped := s.ended, s.dropped
		sending, s.queue, s.waiting, s.dropped = s.queue, sending[:0], 0, 0
		d.changed.Broadcast()
		d.mu.Unlock()
		if dropped > 0 {
			_, notice := advisory(SlowConsumer, Long("dropped", int64(dropped)), Text("reason", "size limit"))
			sending = slices.Insert(sending, 0, notice...)
		}
		if d.options.KeepAlives {
			sending = slices.Insert(sending, 0, Message()...)
		}
		if ended || s.write(sending) != nil {
			s.socket.Close() // which ends serve
			return
		}
	}
}
