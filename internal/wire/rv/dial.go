package rv

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/jobrun/jobrun/internal/wake"
)

// DefaultPort is the daemon's TCP port, and also the service's UDP port, where none is named.
const DefaultPort = "7500"

var hostName = regexp.MustCompile(`^[\w.:%-]+$`)

// IsPort reports whether text is a port number.
func IsPort(text string) bool {
	port, err := strconv.ParseUint(text, 10, 16)
	return err == nil && port > 0
}

// DaemonAddress returns host:port for any of the ways in which Rendezvous names a daemon.
func DaemonAddress(daemon string) (string, error) {
	if strings.HasPrefix(daemon, "ssl:") {
		return "", errors.New("secure daemons (ssl:) are not supported")
	}
	daemon = strings.TrimPrefix(strings.TrimPrefix(daemon, "tcp://"), "tcp:")
	host, port, err := net.SplitHostPort(daemon)
	switch {
	case strings.Trim(daemon, "0123456789") == "":
		host, port = "", daemon
	case err != nil && !strings.Contains(daemon, ":"):
		host, port = daemon, DefaultPort
	}
	host = cmp.Or(host, "localhost")
	if !IsPort(port) || !hostName.MatchString(host) {
		return "", errors.New("a daemon is named as host:7500, tcp:host:7500, or just 7500 on this host")
	}
	return net.JoinHostPort(host, port), nil
}

// Refusal is a daemon's reason for not taking a client.
type Refusal int64

const (
	refusedNetworkInUse Refusal = 5
	refusedService      Refusal = 18
)

func (r Refusal) Error() string {
	reason := "unknown reason"
	switch r {
	case 1, 2, 3, 17:
		reason = "it cannot find the host, interface or network; check the setting network"
	case refusedNetworkInUse:
		reason = "it has this service on another network; give the network that its other clients use"
	case refusedService:
		reason = "bad service"
	case 19:
		reason = "bad parameters"
	case 20:
		reason = "it could not start the service"
	}
	return fmt.Sprintf("the daemon refused the connection with code %d: %s", int64(r), reason)
}

// ErrNotDaemon says that whatever answered does not speak this protocol.
var ErrNotDaemon = errors.New("the server does not answer as a Rendezvous daemon does")

// Both sides open with this version, and then exchange options, whose first word tells how far they have come.
const (
	version                             = "\x00\x00\x00\x00\x00\x00\x00\x04\x00\x00\x00\x00"
	optionsSize                         = 64
	agreed, daemonOffers, clientAnswers = 1, 2, 3
)

func optionsRecord(stage uint32) []byte {
	record := make([]byte, optionsSize)
	for i, word := range []uint32{stage, 2, 0, 1, 0, 4 << 24, 4 << 24} {
		be.PutUint32(record[4*i:], word)
	}
	return record
}

const (
	initResponse = "RVD.INITRESP"
	initRefused  = "RVD.INITREFUSED"
	connected    = "_RV.INFO.SYSTEM.RVD.CONNECTED"
)

// libraryVersion is the release of Rendezvous whose protocol this is.
func libraryVersion() []Field { return []Field{Int("vmaj", 5), Int("vmin", 4), Int("vupd", 2)} }

// Dial connects to the daemon at host:port. The context bounds only that.
func Dial(ctx context.Context, address string, options Options) (*Conn, error) {
	token := make([]byte, 7)
	rand.Read(token)
	return dial(ctx, address, options, fmt.Sprintf("%X", token))
}

func dial(ctx context.Context, address string, options Options, token string) (*Conn, error) {
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	c := &Conn{socket: socket, options: options, frames: frames{from: socket}, echoed: wake.New(), done: make(chan struct{})}
	stop := context.AfterFunc(ctx, func() { socket.Close() })
	err = c.agree()
	if err == nil {
		err = c.logIn(token)
	}
	if !stop() {
		err = fmt.Errorf("the daemon did not answer: %w", context.Cause(ctx))
	}
	if err != nil {
		socket.Close()
		return nil, err
	}
	go c.receive()
	return c, nil
}

func (c *Conn) agree() error {
	if theirs, err := c.frames.take(len(version)); err != nil {
		return err
	} else if !bytes.HasPrefix(theirs, []byte(version[:7])) {
		return ErrNotDaemon
	}
	const rounds = 8
	for round, answer := 0, []byte(version); round < rounds; round, answer = round+1, optionsRecord(clientAnswers) {
		if err := c.write(answer); err != nil {
			return err
		}
		if theirs, err := c.frames.take(optionsSize); err != nil || be.Uint32(theirs) == agreed {
			return err
		}
	}
	return ErrNotDaemon
}

func (c *Conn) logIn(token string) error {
	user := []Field{Text("mtype", "I"), Text("userid", cmp.Or(c.options.User, "nobody"))}
	bus := []Field{Text("service", cmp.Or(c.options.Service, DefaultPort)), Text("network", c.options.Network)}
	response, err := c.ask(Message(slices.Concat(user, bus, libraryVersion())...), initResponse)
	if err != nil {
		return err
	}
	address := find(response, "ipaddr").Value
	if len(address) != 4 {
		return ErrNotDaemon
	}
	if cid := find(response, "cid").Value; len(cid) == 2 && be.Uint16(cid) != 0 {
		token = fmt.Sprintf("U%X.%s", cid, token)
	}
	session := fmt.Sprintf("%X.%s", address, token)
	inbox := "_INBOX." + session + "."
	init := slices.Concat(user, []Field{Text("session", session)}, bus, []Field{Text("control", inbox+"1")}, libraryVersion())
	if _, err := c.ask(Message(init...), connected); err != nil {
		return err
	}
	c.pulseInbox, c.echoInbox = subjectOf(inbox+"2"), subjectOf(inbox+"3")
	return c.write(requests("L", subjectOf(inbox+">"), subjectOf("_RV.ERROR.SYSTEM.>"), subjectOf("_RV.WARN.SYSTEM.>")))
}

// ask sends a frame, and returns the data of the answer that has the given subject.
func (c *Conn) ask(frame []byte, answer string) ([]byte, error) {
	err := c.write(frame)
	for err == nil {
		var e envelope
		frame, err = c.frames.next()
		if err == nil {
			err = e.scan(frame)
		}
		switch e.subject.String() {
		case answer:
			return e.message(), err
		case initRefused:
			code := find(e.message(), "error")
			number, _ := code.long()
			return nil, Refusal(number)
		}
	}
	return nil, err
}
