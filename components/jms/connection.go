package jms

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/wire/mq"
	"github.com/jobrun/jobrun/internal/wire/openwire"
	"github.com/jobrun/jobrun/internal/wire/stomp"
)

// Connection is the settings of a JMS broker.
type Connection struct {
	components.Endpoint
	ClientID          string                            `yaml:"client_id" doc:"The JMS client id, which a durable subscription needs. Pooled connections add a suffix to it."`
	Properties        components.Map[components.Secret] `yaml:"properties" doc:"The keys username and password, and JNDI's names for them, give the login. Over STOMP, any others are headers of the CONNECT frame, such as host for a virtual host."`
	JNDI              components.Path                   `yaml:"jndi" doc:"A jndi.properties file, read for the URL, the login and the names of queues and topics. Settings given here take precedence."`
	ConnectionFactory string                            `yaml:"connection_factory" doc:"The connection factory to take from the jndi file, if not the first."`
	HeartBeat         time.Duration                     `yaml:"heart_beat" default:"10s" min:"0s" doc:"The time between signs of life. A connection that misses three is dead. 0s turns them off."`

	servers   []server
	protocol  protocol
	current   atomic.Int32 // the server to try first
	literal   atomic.Bool  // the broker has accepted a login with [stomp.Login.Literal]
	directory directory
	// directoryPassword is the one that the jndi file had at the start.
	directoryPassword string
	headers           []string // of CONNECT, without the login
	tls               *tls.Config
	embedded          *embedded
	replyQueues       replyQueues
}

// Plan works out the brokers and the login.
func (c *Connection) Plan(p *components.Plan) {
	c.planProperties(p)
	urlKey := "url"
	switch {
	case c.JNDI != "":
		if len(c.URLs) == 0 {
			urlKey = "jndi"
		}
		if !c.planDirectory(p) {
			return
		}
	case c.ConnectionFactory != "":
		p.Fault("connection_factory", "connection_factory is a name in a jndi file; give jndi, or leave it out, as url needs none")
	}
	if len(c.URLs) == 0 {
		p.Fault("", "url is required, as in tcp://localhost:61616, unless a jndi file has java.naming.provider.url")
	}
	if c.HeartBeat > 0 && c.HeartBeat < time.Millisecond {
		p.Fault("heart_beat", "heart_beat is counted in milliseconds; give 1ms or more, or 0s for none")
	}
	if c.Embedded() {
		c.protocol = overOpenWire // which can carry all that STOMP can
		return
	}
	for _, text := range c.URLs {
		servers, err := parseServers(text)
		if err != nil {
			p.Fault(urlKey, "%w", err)
		}
		c.servers = append(c.servers, servers...)
	}
	if len(c.servers) > 0 {
		c.planServers(p, urlKey)
	}
}

// planServers takes the protocol, and the options that the job's own settings leave open, from the URLs.
func (c *Connection) planServers(p *components.Plan, urlKey string) {
	c.protocol = c.servers[0].protocol
	for _, s := range slices.Backward(c.servers) {
		if s.protocol != c.protocol {
			p.Fault(urlKey, "the brokers of one connection need one protocol, but these have %v and %v", c.protocol, s.protocol)
			return
		}
		if s.silence != 0 && !p.Given("heart_beat") {
			c.HeartBeat = (max(0, s.silence) / mq.MissedBeats).Round(time.Millisecond)
		}
		if s.connectTimeout != 0 && !p.Given("connect_timeout") {
			c.ConnectTimeout = s.connectTimeout
		}
		c.ClientID = cmp.Or(c.ClientID, s.clientID)
	}
	if c.protocol == overSTOMP {
		return
	}
	for _, property := range c.Properties {
		if slices.Contains(c.headers, property.Key) && !strings.HasPrefix(property.Key, "java.naming.") {
			p.Fault("properties."+property.Key, "over OpenWire, properties gives only the login; the client's options belong in the URL")
		}
	}
}

func (c *Connection) planProperties(p *components.Plan) {
	for _, property := range c.Properties {
		switch name := property.Key; {
		case name == frame.Login || slices.Contains(userKeys, name):
			c.Username = cmp.Or(c.Username, string(property.Value))
		case name == frame.Passcode || slices.Contains(passwordKeys, name):
			c.Password = cmp.Or(c.Password, property.Value)
		case slices.Contains([]string{"", frame.AcceptVersion, frame.HeartBeat, frame.Receipt, "client-id"}, name):
			p.Fault("properties."+name, "jobrun sets %q itself; see client_id and heart_beat", name)
		default:
			c.headers = append(c.headers, name, string(property.Value))
		}
	}
	if c.virtualHost() == "" {
		c.headers = append(c.headers, frame.Host, "/")
	}
}

func (c *Connection) planDirectory(p *components.Plan) bool {
	var err error
	c.directory, err = readDirectory(c.JNDI)
	if err != nil {
		p.Fault("jndi", "%w", err)
		return false
	}
	found, err := c.directory.factory(c.ConnectionFactory)
	if err != nil {
		p.Fault("connection_factory", "%w", err)
		return false
	}
	if len(c.URLs) == 0 && found.url != "" {
		c.URLs = []components.URL{components.URL(found.url)}
	}
	c.Username = cmp.Or(c.Username, found.username)
	c.directoryPassword = found.password
	c.ClientID = cmp.Or(c.ClientID, found.clientID)
	return true
}

// Open loads the key stores, or starts the embedded endpoint.
func (c *Connection) Open(_ context.Context, run *components.Run) (err error) {
	if c.Embedded() {
		shared, err := run.Share("jms", func(string) (io.Closer, error) {
			run.Log.Warn("JMS is embedded: an in-memory endpoint for trying a job, which confirms messages and keeps none")
			return &embedded{log: run.Log}, nil
		})
		c.embedded, _ = shared.(*embedded)
		return err
	}
	if slices.ContainsFunc(c.servers, c.secure) {
		c.tls, err = c.TLS.Config()
	}
	return err
}

// secure makes the tls setting count even with tcp:// or stomp://, so that it never leaves a password in the clear.
func (c *Connection) secure(s server) bool { return s.secure || c.TLS != nil }

// Dial opens a connection for a pool.
func (c *Connection) Dial(ctx context.Context, suffix string) (components.Conn, error) {
	clientID := ""
	if c.ClientID != "" {
		clientID = c.ClientID + "-" + suffix
	}
	return c.connect(ctx, clientID)
}

// connect tries each broker once. It stays with the one that answers, so that messages keep their order.
func (c *Connection) connect(ctx context.Context, clientID string) (conn mq.Session, err error) {
	if c.embedded != nil {
		return &embeddedSession{endpoint: c.embedded}, nil
	}
	first, servers := int(c.current.Load()), c.presentServers()
	servers = slices.Concat(servers[first:], servers[:first])
	addresses := make([]string, len(servers))
	for i, s := range servers {
		addresses[i] = s.address
	}
	err = c.TryEach(ctx, addresses, func(ctx context.Context, i int) (err error) {
		conn, err = c.connectTo(ctx, servers[i], clientID)
		if err == nil {
			c.current.Store(int32((first + i) % len(servers)))
		}
		return classify(err)
	})
	return conn, err
}

// presentServers has any password in the URLs read again.
func (c *Connection) presentServers() []server {
	var servers []server
	for _, text := range c.URLs {
		more, _ := parseServers(components.URL(c.Reread(string(text))))
		servers = append(servers, more...)
	}
	if len(servers) != len(c.servers) {
		return c.servers
	}
	return servers
}

// presentPassword reads the password again from wherever it came, since it may have been rotated.
func (c *Connection) presentPassword(s server) string {
	if c.Password != "" {
		return c.Reread(string(c.Password))
	}
	if c.directoryPassword != "" {
		// A file that is just being replaced gives no password, and the first one is tried.
		present, _ := readDirectory(c.JNDI)
		found, _ := present.factory(c.ConnectionFactory)
		return cmp.Or(found.password, c.directoryPassword)
	}
	return s.password
}

func (c *Connection) connectTo(ctx context.Context, s server, clientID string) (mq.Session, error) {
	if s.protocol == overSTOMP {
		return c.connectSTOMP(ctx, s, clientID)
	}
	socket, err := c.dial(ctx, s)
	if err != nil {
		return nil, err
	}
	login := openwire.Login{User: cmp.Or(c.Username, s.user), ClientID: clientID, HeartBeat: c.HeartBeat, Compress: s.compress}
	if login.User != "" {
		login.Password = c.presentPassword(s)
	}
	conn, err := openwire.Connect(ctx, socket, login)
	switch {
	case errors.Is(err, openwire.ErrNotOpenWire):
		return nil, fmt.Errorf("%w; check that this is the broker's OpenWire port, and whether it needs ssl://; %s", err, emsAdvice)
	case err != nil:
		return nil, err
	}
	return conn, nil
}

func (c *Connection) connectSTOMP(ctx context.Context, s server, clientID string) (mq.Session, error) {
	login := stomp.Login{Headers: slices.Clone(c.headers), HeartBeat: c.HeartBeat, Literal: c.literal.Load()}
	for i := 1; i < len(login.Headers); i += 2 {
		login.Headers[i] = c.Reread(login.Headers[i])
	}
	if user := cmp.Or(c.Username, s.user); user != "" {
		login.Headers = append(login.Headers, frame.Login, user, frame.Passcode, c.presentPassword(s))
	}
	if clientID != "" {
		login.Headers = append(login.Headers, "client-id", clientID)
	}
	conn, err := c.logIn(ctx, s, login)
	// A broker names itself only after the login, and they differ in how they read a backslash.
	if stomp.WantsLiteral(err) && !login.Literal && strings.Contains(strings.Join(login.Headers, ""), `\`) {
		login.Literal = true
		conn, err = c.logIn(ctx, s, login)
		c.literal.Store(err == nil)
	}
	return conn, err
}

func (c *Connection) logIn(ctx context.Context, s server, login stomp.Login) (mq.Session, error) {
	socket, err := c.dial(ctx, s)
	if err != nil {
		return nil, err
	}
	conn, err := stomp.Connect(ctx, socket, login)
	switch {
	case errors.Is(err, stomp.ErrNotSTOMP):
		return nil, fmt.Errorf("%w; check that this is the broker's STOMP port, and whether it needs stomp+ssl://", err)
	case err != nil:
		return nil, err
	}
	return conn, nil
}

func (c *Connection) dial(ctx context.Context, s server) (net.Conn, error) {
	if c.secure(s) {
		return (&tls.Dialer{Config: c.tls}).DialContext(ctx, "tcp", s.address)
	}
	return new(net.Dialer).DialContext(ctx, "tcp", s.address)
}

// classify marks a fault as passing unless a retry would meet it again.
func classify(err error) error {
	refusal, refused := errors.AsType[*mq.Refusal](err)
	if refused && refusal.Final() || errors.Is(err, mq.ErrProtocol) || errors.Is(err, mq.ErrOversize) {
		return err
	}
	return components.Passing(err)
}
