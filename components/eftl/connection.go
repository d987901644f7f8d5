// Package eftl reads and writes TIBCO eFTL channels, and reads FTL through them.
package eftl

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/jobrun/jobrun/components"
	wire "github.com/jobrun/jobrun/internal/wire/eftl"
)

// Types returns the connection and the components of this family.
func Types() []components.Type {
	return []components.Type{
		{Name: "eftl", Doc: "A channel of a TIBCO eFTL server.", New: func() components.Component { return new(Connection) }},
		{Name: "eftl_input", Doc: "Subscribes to an eFTL channel. The port status reports on the connection and its subscriptions.", New: func() components.Component { return new(Input) }},
		{Name: "eftl_output", Doc: "Publishes each row as an eFTL message, with a field for each column.", New: func() components.Component { return new(Output) }},
		{Name: "ftl_input", Doc: "Subscribes to TIBCO FTL messages through the FTL server's eFTL service.", New: func() components.Component { return new(FTLInput) }},
		{Name: "confirm", Doc: "Marks rows as handled, for an ftl_input with ack_mode: explicit, and passes them on.", New: func() components.Component { return new(Confirm) }},
	}
}

// Connection is an eFTL channel.
type Connection struct {
	components.Endpoint
	ClientID          string            `yaml:"client_id" doc:"Names this client to the server, which allows one connection for each id. A standard durable belongs to it."`
	UniqueID          bool              `yaml:"unique_id" doc:"Appends a random UUID to the client id."`
	AuthKey           components.Secret `yaml:"auth_key" doc:"The authentication key, which takes the place of a password."`
	ReconnectAttempts *int              `yaml:"reconnect_attempts" min:"0" doc:"How often to try again after a connection fails. Left out, the job's retry_for applies."`
	ReconnectMaxDelay time.Duration     `yaml:"reconnect_max_delay" min:"1ms" doc:"The longest wait between attempts. With this or reconnect_attempts, the wait starts at a second and doubles, up to 30s by default."`
	NotificationToken components.Secret `yaml:"notification_token" doc:"A push token, with which the server announces messages that wait for a disconnected client."`
	Port              int               `yaml:"port" min:"1" max:"65535" doc:"With url: embedded, the port on 127.0.0.1 at which other programs can reach the channel /channel. Left out, a free one is taken."`

	tls      *tls.Config
	embedded string // the URL of the stand-in
}

// embeddedMaxSize lets a trial send rows as large as a generously configured channel would take.
const embeddedMaxSize = 1 << 20

// Plan implements components.Component.
func (c *Connection) Plan(p *components.Plan) {
	if len(c.URLs) == 0 {
		p.Fault("", "url is required, such as ws://localhost:8585/channel")
	} else if _, err := c.logins(overrides{}); err != nil {
		p.Fault("url", "%w", err)
	}
	if c.AuthKey != "" && c.Password != "" {
		p.Fault("auth_key", "the authentication key is sent as the password, so give only one of auth_key and password")
	}
	if c.Port != 0 && !c.Embedded() {
		p.Fault("port", "port is for url: embedded; the port of a server goes in its url")
	}
	p.Retry = c.retry()
}

// retry returns the policy of TIBCO's clients, or nil if the job's applies.
func (c *Connection) retry() *components.Retry {
	if c.ReconnectAttempts == nil && c.ReconnectMaxDelay == 0 {
		return nil
	}
	maxDelay := cmp.Or(c.ReconnectMaxDelay, 30*time.Second)
	retry := &components.Retry{FirstDelay: min(time.Second, maxDelay), MaxDelay: maxDelay}
	if c.ReconnectAttempts != nil {
		retry.Attempts, retry.For = *c.ReconnectAttempts+1, -1
	}
	return retry
}

// Open implements components.Connection.
func (c *Connection) Open(_ context.Context, run *components.Run) (err error) {
	if !c.Embedded() {
		c.tls, err = c.TLS.Config()
		return err
	}
	options := wire.StandInOptions{MaxSize: embeddedMaxSize, Port: c.Port}
	if c.Port != 0 {
		options.Username, options.Password = c.Username, string(cmp.Or(c.Password, c.AuthKey))
	}
	server, err := run.Share(c.embeddedName(), func(string) (io.Closer, error) {
		run.Log.Warn("the embedded eFTL endpoint is an in-memory stand-in for trying jobs; it keeps nothing after the run")
		return wire.StartStandIn(options)
	})
	if err == nil {
		c.embedded = server.(*wire.StandIn).URL()
	}
	return err
}

// embeddedName is the same for the connections that share a stand-in.
func (c *Connection) embeddedName() string {
	if c.Port == 0 {
		return "eftl"
	}
	return "eftl-" + strconv.Itoa(c.Port)
}

// Dial implements components.Connection.
func (c *Connection) Dial(ctx context.Context, suffix string) (components.Conn, error) {
	logins, err := c.logins(overrides{idSuffix: c.uniqueSuffix() + "-" + suffix})
	if err != nil {
		return nil, err
	}
	conn, _, err := c.connect(ctx, logins, wire.Options{})
	if err != nil {
		return nil, err
	}
	return conn, nil
}

func (c *Connection) uniqueSuffix() string {
	if c.UniqueID {
		return uuid.NewString()
	}
	return ""
}

// overrides change the connection's settings for one client. Nil keeps a setting.
type overrides struct {
	url, clientID, username, password *string
	// defaultID stands in for a missing client id, and idSuffix goes after any.
	defaultID, idSuffix string
}

func valueOr(override *string, setting string) string {
	if override != nil {
		return *override
	}
	return setting
}

// logins returns the servers to try, in order.
func (c *Connection) logins(o overrides) ([]wire.Login, error) {
	base := wire.Login{
		ClientID: valueOr(o.clientID, c.ClientID),
		Username: valueOr(o.username, c.Username),
		Password: valueOr(o.password, c.Reread(string(cmp.Or(c.Password, c.AuthKey)))),
	}
	urls := c.URLs
	if o.url != nil {
		urls = []components.URL{components.URL(*o.url)}
	} else if c.Embedded() {
		// Before Open there is no address, and only the client id is asked for.
		urls = []components.URL{components.URL(cmp.Or(c.embedded, "ws://"+c.embeddedName()))}
	}
	var logins []wire.Login
	for _, list := range urls {
		more, err := base.At(c.Reread(string(list)))
		if err != nil {
			return nil, err
		}
		logins = append(logins, more...)
	}
	for i := range logins {
		// The tls setting counts even with ws://, so that it never leaves a password in the clear.
		if rest, plain := strings.CutPrefix(logins[i].URL, "ws://"); plain && c.TLS != nil && !c.Embedded() {
			logins[i].URL = "wss://" + rest
		}
		if id := cmp.Or(logins[i].ClientID, o.defaultID); id != "" {
			logins[i].ClientID = id + o.idSuffix
		}
	}
	return logins, nil
}

// connect tries each server in turn, until one accepts or gives a final refusal. It returns that one's URL.
func (c *Connection) connect(ctx context.Context, logins []wire.Login, options wire.Options) (conn *wire.Conn, url string, err error) {
	options.TLS, options.NotificationToken = c.tls, c.Reread(string(c.NotificationToken))
	urls := make([]string, len(logins))
	for i, login := range logins {
		urls[i] = login.URL
	}
	err = c.TryEach(ctx, urls, func(ctx context.Context, i int) (err error) {
		url = urls[i]
		conn, err = wire.Dial(ctx, logins[i], options)
		return classify(err)
	})
	return conn, url, err
}

// classify tells the executor whether the client's error may pass.
func classify(err error) error {
	if fault := new(wire.Error); errors.As(err, &fault) && fault.Passing {
		return components.Passing(err)
	}
	return err
}
