// Package rv reads and writes TIBCO Rendezvous subjects through a daemon.
package rv

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/jobrun/jobrun/components"
	wire "github.com/jobrun/jobrun/internal/wire/rv"
)

// Types returns the connection and the components of this family.
func Types() []components.Type {
	return []components.Type{
		{Name: "rv", Doc: "A TIBCO Rendezvous daemon, whose url is host:7500.", New: func() components.Component { return new(Connection) }},
		{Name: "rv_input", Doc: "Listens to Rendezvous subjects. The port status reports on the connection and the daemon's advisories.", New: func() components.Component { return new(Input) }},
		{Name: "rv_output", Doc: "Publishes each row as a Rendezvous message, with a field for each column.", New: func() components.Component { return new(Output) }},
	}
}

// Connection is a Rendezvous daemon, and a service on it.
type Connection struct {
	components.Endpoint
	Service  string `yaml:"service" default:"rendezvous" doc:"The UDP port of the bus, or its name among this host's services. Only clients of one service hear each other. The name rendezvous means 7500 unless the host says otherwise."`
	Network  string `yaml:"network" doc:"The daemon's interface and multicast groups, as in eth0;239.1.1.1. Left out, its primary interface."`
	Batch    bool   `yaml:"batch" doc:"Timer batch mode: messages on their way from a broker to an output wait up to 25ms for others, to be sent together."`
	Encoding string `yaml:"encoding" default:"utf-8" doc:"The character set that the other programs use for strings, names and subjects, such as iso-8859-1."`

	charset wire.Charset
	daemons []string
	port    string // of the service
	// publisher is the run of an output, which counts what the daemon loses after it has taken it.
	publisher atomic.Pointer[components.Run]
}

const maxUser = 59

// Plan implements components.Component.
func (c *Connection) Plan(p *components.Plan) {
	if len(c.URLs) == 0 {
		p.Fault("", "url is required: the daemon, such as localhost:7500")
	}
	for _, url := range c.URLs {
		address, err := wire.DaemonAddress(string(url))
		c.daemons = append(c.daemons, address)
		if err != nil {
			p.Fault("url", "%w", err)
		}
	}
	if strings.Trim(c.Service, "-0123456789") == "" && !wire.IsPort(c.Service) {
		p.Fault("service", "a service is a port from 1 to 65535, or its name")
	}
	if len(c.Username) > maxUser {
		p.Fault("username", "a daemon takes at most %d bytes", maxUser)
	}
	for _, key := range []string{"password", "tls"} {
		if p.Given(key) {
			p.Fault(key, "%s is for secure daemons, which are not supported", key)
		}
	}
	var err error
	c.charset, err = wire.CharsetOf(c.Encoding)
	if err != nil {
		p.Fault("encoding", "%w", err)
	}
}

// Open implements components.Connection.
func (c *Connection) Open(ctx context.Context, run *components.Run) error {
	switch port, err := net.DefaultResolver.LookupPort(ctx, "udp", c.Service); {
	case err == nil:
		c.port = strconv.Itoa(port)
	case c.Service == "rendezvous":
		c.port = wire.DefaultPort
	default:
		return fmt.Errorf("this host knows no UDP service %q; give its port number", c.Service)
	}
	if !c.Embedded() {
		return nil
	}
	daemon, err := run.Share("rv", func(string) (io.Closer, error) {
		run.Log.Warn("the embedded Rendezvous daemon is an in-memory stand-in for trying jobs; no other program hears it")
		return wire.StartStandIn(wire.StandInOptions{})
	})
	if err == nil {
		c.daemons = []string{daemon.(*wire.StandIn).Addr()}
	}
	return err
}

// Dial implements components.Connection.
func (c *Connection) Dial(ctx context.Context, _ string) (components.Conn, error) {
	p := &publisher{connection: c}
	var err error
	p.Conn, _, err = c.connect(ctx, wire.Options{OnAdvisory: p.hear})
	if err != nil {
		return nil, err
	}
	return p, nil
}

// connect tries each daemon in turn, and returns the address of the one that accepts.
func (c *Connection) connect(ctx context.Context, options wire.Options) (conn *wire.Conn, address string, err error) {
	options.Service, options.Network, options.User, options.Silence = c.port, c.Network, c.Username, c.ResponseTimeout
	err = c.TryEach(ctx, c.daemons, func(ctx context.Context, i int) (err error) {
		address = c.daemons[i]
		conn, err = wire.Dial(ctx, address, options)
		if errors.Is(err, wire.ErrNotDaemon) || errors.As(err, new(wire.Refusal)) {
			return err
		}
		return components.Passing(err)
	})
	return conn, address, err
}
