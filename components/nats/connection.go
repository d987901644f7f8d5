package nats

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/stan.go"

	"github.com/jobrun/jobrun/components"
)

// Connection is the settings of a NATS server or cluster.
type Connection struct {
	components.Endpoint
	Token                 components.Secret      `yaml:"token" doc:"The token to log in with."`
	Credentials           components.Path        `yaml:"credentials" doc:"A .creds file with the user's JWT and key."`
	NKey                  components.Path        `yaml:"nkey" doc:"A file with the seed of the user's NKey."`
	Options               components.Map[string] `yaml:"options" doc:"Further client settings, with or without the prefix io.nats.client."`
	OptionalConfiguration components.Secret      `yaml:"optional_configuration" doc:"Further options in one text, as Siddhi takes them: io.nats.client.reconnect.max:8, io.nats.client.timeout:5000."`
	Domain                string                 `yaml:"domain" doc:"The JetStream domain that has the streams, if it is not that of the server, as behind a leaf node."`
	ClusterID             string                 `yaml:"cluster_id" doc:"The id of a NATS Streaming cluster. It selects NATS Streaming."`
	ClientID              string                 `yaml:"client_id" doc:"NATS Streaming: the client id of an input. Pooled connections add a suffix to it."`

	client   nats.Options
	embedded *embedded // nil unless the server is inside the process
	job      string
	runID    string
	reached  atomic.Bool // the NATS Streaming cluster has answered once

	mu        sync.Mutex
	announced []member // the other servers of the cluster
}

// Two unanswered pings end a connection. The client's default would take minutes to notice a dead server.
const pingInterval = 15 * time.Second

var streamingID = regexp.MustCompile(`^[A-Za-z0-9_-]*$`)

func (c *Connection) streaming() bool { return c.ClusterID != "" }

// Plan checks the settings.
func (c *Connection) Plan(p *components.Plan) {
	c.client = nats.GetDefaultOptions()
	c.client.Name = "jobrun " + p.Job.Name
	c.client.AllowReconnect, c.client.NoRandomize, c.client.PingInterval = false, true, pingInterval
	c.client.SkipSubjectValidation = true // Stage has checked them, and more strictly
	c.job = p.Job.Name
	c.planOptions(p)
	c.planServers(p)

	logins := 0
	for _, given := range []bool{c.Username != "", c.Token != "", c.Credentials != "", c.NKey != ""} {
		if given {
			logins++
		}
	}
	switch {
	case logins > 1:
		p.Fault("", "give only one of username, token, credentials and nkey")
	case c.Password != "" && c.Username == "":
		p.Fault("password", "password needs username; a secret without a user goes in token")
	}
	switch {
	case c.streaming() && c.Embedded():
		p.Fault("cluster_id", "the embedded server has JetStream but not NATS Streaming; remove cluster_id, or give a url")
	case c.ClientID != "" && !c.streaming():
		p.Fault("client_id", "client_id is for NATS Streaming; "+
			"add cluster_id, or name a plain connection with options: {name: ...}")
	case !streamingID.MatchString(c.ClientID):
		p.Fault("client_id", "client_id may hold only letters, digits, - and _")
	case !streamingID.MatchString(c.ClusterID):
		p.Fault("cluster_id", "cluster_id may hold only letters, digits, - and _")
	}
}

func (c *Connection) planServers(p *components.Plan) {
	if len(c.URLs) == 0 {
		c.URLs = []components.URL{nats.DefaultURL}
	}
	addresses, err := c.addresses()
	if err != nil {
		p.Fault("url", "%w", err)
	}
	c.client.Secure = c.client.Secure || c.TLS != nil ||
		slices.ContainsFunc(addresses, func(address *url.URL) bool { return address.Scheme == "tls" || address.Scheme == "wss" })
	switch {
	case c.Domain == "":
	case c.Embedded():
		p.Fault("domain", "the embedded server has no JetStream domain; remove domain, or give a url")
	case c.streaming():
		p.Fault("domain", "domain is for JetStream, and cluster_id selects NATS Streaming")
	case checkName(c.Domain) != nil:
		p.Fault("domain", "%w", checkName(c.Domain))
	}
}

// Open checks that the keys can be read, or starts the embedded server.
func (c *Connection) Open(_ context.Context, run *components.Run) error {
	c.runID = run.ID
	c.client.FlusherTimeout = c.ResponseTimeout
	if c.Embedded() {
		shared, err := run.Share("nats", startEmbedded)
		if err != nil {
			return fmt.Errorf("starting the embedded NATS server: %w", err)
		}
		c.embedded = shared.(*embedded)
	}
	_, err := c.login()
	return err
}

// Dial opens a connection for a pool.
func (c *Connection) Dial(ctx context.Context, suffix string) (components.Conn, error) {
	dialed, err := c.dial(ctx, c.clientID(suffix), false)
	if err != nil {
		return nil, err
	}
	return dialed, nil
}

var notInStreamingID = regexp.MustCompile(`[^A-Za-z0-9_-]`)

// clientID returns a NATS Streaming client id that no other connection has.
func (c *Connection) clientID(suffix string) string {
	id := c.ClientID
	if id == "" {
		id = "jobrun"
	}
	return notInStreamingID.ReplaceAllString(id+"-"+c.runID+"-"+suffix, "_")
}

func (c *Connection) joinStreaming(ctx context.Context, dialed *conn, clientID string) error {
	defer context.AfterFunc(ctx, dialed.cut)()
	var err error
	dialed.streaming, err = stan.Connect(c.ClusterID, clientID,
		stan.NatsConn(dialed.nc), stan.ConnectWait(c.ConnectTimeout), stan.PubAckWait(c.ResponseTimeout), stan.Pings(5, 3),
		stan.SetConnectionLostHandler(func(_ stan.Conn, err error) { dialed.lose(err) }))
	switch {
	case err == nil:
		c.reached.Store(true)
		return nil
	case errors.Is(dialed.nc.LastError(), nats.ErrPermissionViolation):
		return dialed.nc.LastError()
	case errors.Is(err, stan.ErrConnectReqTimeout) && !c.reached.Load():
		return errors.New("no such cluster answers; check cluster_id")
	}
	return components.Passing(err)
}
