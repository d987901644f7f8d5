// Package openwire is a client for batches that speaks version 12 of OpenWire, the protocol of ActiveMQ's
// Java client, to ActiveMQ Classic and Artemis. It implements [mq.Session].
//
// OpenWire has no specification. The layouts are those of the marshallers in apache/activemq, under openwire/v12.
package openwire

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jobrun/jobrun/internal/wire/mq"
)

const (
	version = 12
	magic   = "ActiveMQ"
	// maxHandshakeBytes makes any other protocol's greeting, read as a length, too large.
	maxHandshakeBytes = 64 << 10
	// artemisBeatDelay allows for Artemis, which sends its heart-beats from a timer that runs every two seconds.
	artemisBeatDelay = 4 * time.Second
	// artemisSilence is how long Artemis keeps a silent client that has turned heart-beats off.
	artemisSilence = time.Minute

	// A connection has one session, with one producer.
	sessionNumber, producerNumber = 1, 1
	// requestID marks the one command at a time that waits for an answer.
	requestID = 1
	// unawaitedID asks for an answer only so that a refusal is told, which Artemis otherwise keeps to itself.
	unawaitedID = 2
)

// Login says how to open a session.
type Login struct {
	User, Password, ClientID string
	// HeartBeat is the time between signs of life. Zero turns them off.
	HeartBeat time.Duration
	// Compress deflates the bodies that are sent.
	Compress bool
}

// Conn is a session.
type Conn struct {
	*mq.Link
	frames   mq.Slab
	broker   mq.Broker
	id       []byte
	clientID string

	answered     chan struct{}
	subscription atomic.Pointer[Subscription]
	sender
}

var _ mq.Session = (*Conn)(nil)

// Connect logs in over socket, which it owns from then on. The context bounds only this call.
func Connect(ctx context.Context, socket net.Conn, login Login) (*Conn, error) {
	c := newConn(socket)
	c.clientID = cmp.Or(login.ClientID, string(c.id))
	c.compress = login.Compress
	stop := c.Watch(ctx)
	silence, err := c.negotiate(login.HeartBeat)
	if err == nil {
		err = c.logIn(login)
	}
	stop()
	if err != nil || !c.Alive() {
		c.Fail(err)
		return nil, c.Err()
	}
	switch {
	case silence > 0 && c.broker == mq.Artemis:
		c.Patience = mq.MissedBeats*login.HeartBeat + artemisBeatDelay
	case silence > 0:
		c.Patience = mq.MissedBeats * login.HeartBeat
	case c.broker == mq.Artemis:
		silence = artemisSilence
	}
	if silence > 0 {
		c.Go(func() error { return c.Beat(silence/mq.MissedBeats, bareCommand(keepAliveInfo)) })
	}
	c.Go(c.receive)
	return c, nil
}

func newConn(socket net.Conn) *Conn {
	// The broker reads the id three times for each message, and indexes it, so it is no longer than uniqueness takes.
	const idLetters = 18
	c := &Conn{Link: mq.NewLink(socket), id: []byte("ID:" + rand.Text()[:idLetters]), answered: make(chan struct{}, 1)}
	c.frames.From = c.Link
	return c
}

func bareCommand(structure byte) []byte {
	var e encoder
	e.begin(structure, 0)
	e.end()
	return e.out
}

// negotiate exchanges WireFormatInfo, and returns how long either side may be silent, or zero for ever.
// Options that are left out are off: the tight encoding, the cache of structures and stack traces.
func (c *Conn) negotiate(heartBeat time.Duration) (silence time.Duration, err error) {
	room := make([]byte, 8)
	options := mq.AppendEntry(nil, "TcpNoDelayEnabled", mq.Truth(true, room))
	options = mq.AppendEntry(options, "ProviderName", mq.Value{Type: mq.String, Data: []byte("jobrun")})
	addLong := func(name string, n int64) {
		options = mq.AppendEntry(options, name, mq.Number(mq.Long, uint64(n), room))
	}
	silence = mq.MissedBeats * heartBeat
	addLong("MaxFrameSize", math.MaxInt64)
	addLong("MaxInactivityDuration", silence.Milliseconds())
	addLong("MaxInactivityDurationInitalDelay", heartBeat.Milliseconds()) // spelled as ActiveMQ does
	e := encoder{out: append([]byte{0, 0, 0, 0, wireFormatInfo}, magic...)}
	e.int(version)
	e.entries(options)
	e.end()
	c.Greet(e.out)

	structure, d, err := nextFrame(&c.frames, maxHandshakeBytes)
	if errors.Is(err, mq.ErrOversize) || err == nil && (structure != wireFormatInfo || string(d.take(len(magic))) != magic) {
		return 0, ErrNotOpenWire
	}
	if err != nil {
		return 0, err
	}
	if theirs := d.int(); theirs < version {
		return 0, fmt.Errorf("%w %d, but version %d; upgrade the broker, or use its STOMP port", ErrNotOpenWire, version, theirs)
	}
	options, err = readEntries(d.bytes())
	if err != nil {
		return 0, fmt.Errorf("%w: %w", ErrNotOpenWire, err)
	}
	if limit := mq.Lookup(options, "MaxFrameSize"); limit.Type == mq.Long && limit.Integer() > 0 {
		c.maxFrame = limit.Integer()
	}
	if millis := mq.Lookup(options, "MaxInactivityDuration"); millis.Type == mq.Long {
		silence = time.Duration(min(silence.Milliseconds(), max(0, millis.Integer()))) * time.Millisecond
	}
	return silence, d.err()
}

// logIn opens the connection, its session and its producer, which has no destination of its own.
func (c *Conn) logIn(login Login) error {
	if max(len(login.User), len(login.Password), len(login.ClientID)) > MaxTextBytes {
		return &mq.Refusal{Text: fmt.Sprintf("a user, password or client id has at most %d bytes", MaxTextBytes), Login: true}
	}
	var e encoder
	e.begin(connectionInfo, requestID)
	e.id(connectionIDType, c.id)
	e.setting(c.clientID)
	e.setting(login.Password)
	e.setting(login.User)
	e.absent(2)  // brokerPath, brokerMasterConnector
	e.bool(true) // manageable, so that the broker says when it ends a consumer
	e.absent(4)  // clientMaster, faultTolerant, failoverReconnect, clientIp
	e.end()
	if err := c.Send(e.out); err != nil {
		return err
	}
	for len(c.answered) == 0 || c.broker == mq.UnknownBroker {
		if err := c.receiveOne(); err != nil {
			if refusal, refused := errors.AsType[*mq.Refusal](err); refused {
				refusal.Login = true
			}
			return err
		}
	}
	<-c.answered

	e.out = e.out[:0]
	c.appendSession(&e, 0)
	e.begin(producerInfo, 0)
	e.id(producerIDType, c.id, producerNumber, sessionNumber)
	e.absent(3) // destination, brokerPath, dispatchAsync
	e.int(0)    // windowSize: a full destination holds the socket up instead
	e.end()
	return c.Send(e.out)
}

func (c *Conn) appendSession(e *encoder, id int32) {
	e.begin(sessionInfo, id)
	e.id(sessionIDType, c.id, sessionNumber)
	e.end()
}

// Broker implements [mq.Session].
func (c *Conn) Broker() mq.Broker { return c.broker }

// Close implements [mq.Session].
func (c *Conn) Close() error {
	c.Shut(bareCommand(shutdownInfo))
	return nil
}

// Disconnect implements [mq.Session]. The client id is free when it returns.
func (c *Conn) Disconnect(ctx context.Context) error {
	defer c.Watch(ctx)()
	var e encoder
	e.begin(removeInfo, requestID)
	e.id(connectionIDType, c.id)
	e.long(deliveredUnknown)
	e.end()
	err := c.request(&e)
	_ = c.Close() // it cannot fail
	return err
}

// request sends frames of which one has the requestID, and waits for the answer.
func (c *Conn) request(e *encoder) error {
	err := c.Send(e.out)
	e.out = e.out[:0]
	if err != nil {
		return err
	}
	return c.Await(c.answered)
}

func (c *Conn) receive() (err error) {
	for err == nil {
		err = c.receiveOne()
	}
	// ActiveMQ Classic tells why it refused a message from another thread, which the refusal of the commit can overtake.
	if refusal, refused := errors.AsType[*mq.Refusal](err); refused && refusal.Says("marked rollback only") {
		c.Patience = time.Second
		if cause, told := errors.AsType[*mq.Refusal](c.receive()); told {
			return cause
		}
	}
	return err
}

// receiveOne handles a frame. Those that it does not know, such as a cluster's news of its members, are of no use here.
func (c *Conn) receiveOne() error {
	structure, d, err := nextFrame(&c.frames, MaxFrameBytes)
	oversize := errors.Is(err, mq.ErrOversize)
	if oversize {
		structure = messageDispatch
		d.rest, err = skipFrame(&c.frames)
		d.take(5) // the length and the type
	}
	if err != nil {
		return err
	}
	d.take(5) // commandId, responseRequired
	switch structure {
	case messageDispatch:
		if s := c.subscription.Load(); s != nil {
			s.dispatch(&d, oversize)
		}
	case response:
		if d.int() == requestID {
			mq.Signal(c.answered)
		}
	case exceptionResponse:
		d.int() // correlationId
		return readRefusal(&d)
	case connectionError:
		return readRefusal(&d)
	case consumerControl:
		return c.readConsumerControl(&d)
	case brokerInfo:
		if c.broker == mq.UnknownBroker {
			c.broker = readBroker(&d)
		}
	case shutdownInfo:
		return errors.New("the broker is shutting down")
	}
	return d.err()
}

// readBroker tells the brokers apart, though both call themselves ActiveMQ. Artemis's id is
// always a UUID, and its URL has a Java socket address, as in tcp:///127.0.0.1:61616.
func readBroker(d *decoder) mq.Broker {
	var id []byte
	if d.nested(brokerIDType) {
		id = d.text()
	}
	if len(id) == 36 && bytes.Count(id, []byte("-")) == 4 && id[8] == '-' || bytes.Contains(d.text(), []byte(":///")) {
		return mq.Artemis
	}
	return mq.Classic
}

func readRefusal(d *decoder) *mq.Refusal {
	const maxDetail = 500
	d.bool()
	class, message := d.text(), mq.FromJavaText(d.text())
	text := fmt.Sprintf("%s: %s", class, message[:min(len(message), maxDetail)])
	return &mq.Refusal{Text: strings.ToValidUTF8(strings.Trim(text, ": \r\n"), "?")}
}

func (c *Conn) readConsumerControl(d *decoder) error {
	d.destination()
	closed := d.bool()
	d.id(consumerIDType)
	prefetch := d.int()
	switch {
	case closed:
		return errors.New("the broker ended the subscription, as it may do to a slow consumer")
	case prefetch == 0 && c.broker == mq.Classic && !d.broken:
		return &mq.Refusal{Text: "invalid subscription: a policy turns this prefetch into 0; give prefetch another value"}
	}
	return d.err()
}
