package nats

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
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
	Token       components.Secret      `yaml:"token" doc:"The token to log in with."`
	Credentials components.Path        `yaml:"credentials" doc:"A .creds file with the user's JWT and key."`
	NKey        components.Path        `yaml:"nkey" doc:"A file with the seed of the user's NKey."`
	Options     components.Map[string] `yaml:"options" doc:"Further client settings, with or without the prefix io.nats.client."`
	ClusterID   string                 `yaml:"cluster_id" doc:"The id of a NATS Streaming cluster. It selects NATS Streaming."`
	ClientID    string                 `yaml:"client_id" doc:"NATS Streaming: the client id of an input. Pooled connections add a suffix to it."`

	client  nats.Options
	job     string
	runID   string
	reached atomic.Bool // the NATS Streaming cluster has answered once

	mu         sync.Mutex
	discovered []string // the other servers of the cluster, as last announced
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
	if c.job = p.Job.Name; !c.Embedded() && !c.streaming() {
		p.Partitions = 1
	}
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
		p.Fault("client_id", "client_id is for NATS Streaming; add cluster_id, or name a plain connection with options: {name: ...}")
	case !streamingID.MatchString(c.ClientID):
		p.Fault("client_id", "client_id may hold only letters, digits, - and _")
	case !streamingID.MatchString(c.ClusterID):
		p.Fault("cluster_id", "cluster_id may hold only letters, digits, - and _")
	}
}

// planServers quotes no address in its faults, since a malformed one cannot be masked reliably.
func (c *Connection) planServers(p *components.Plan) {
	if c.Embedded() {
		return
	}
	if len(c.URLs) == 0 {
		c.URLs = []components.URL{nats.DefaultURL}
	}
	for _, list := range c.URLs {
		for address := range strings.SplitSeq(string(list), ",") {
			if address = strings.TrimSpace(address); !strings.Contains(address, "://") {
				address = "nats://" + address
			}
			parsed, err := url.Parse(address)
			if err != nil || parsed.Hostname() == "" || !slices.Contains([]string{"nats", "tls", "ws", "wss"}, parsed.Scheme) {
				p.Fault("url", "a url looks like nats://host:4222, or starts with tls://, ws:// or wss://; a password with special characters goes in password")
				return
			}
			c.client.Servers = append(c.client.Servers, address)
			c.client.Secure = c.client.Secure || parsed.Scheme == "tls" || parsed.Scheme == "wss"
		}
	}
}

// Open loads the keys, or starts the embedded server.
func (c *Connection) Open(_ context.Context, run *components.Run) error {
	c.runID = run.ID
	c.client.FlusherTimeout = c.ResponseTimeout
	if c.Embedded() {
		shared, err := run.Share("nats", startEmbedded)
		if err != nil {
			return fmt.Errorf("starting the embedded NATS server: %w", err)
		}
		server := shared.(*embedded)
		c.client.Servers, c.client.Token, c.client.Secure = []string{server.ClientURL()}, server.token, false
		return nil
	}
	c.client.User, c.client.Password, c.client.Token = c.Username, string(c.Password), string(c.Token)
	if c.client.Secure = c.client.Secure || c.TLS != nil; c.client.Secure {
		var err error
		if c.client.TLSConfig, err = c.TLS.Config(); err != nil {
			return err
		}
	}
	switch {
	case c.Credentials != "":
		if _, err := os.Stat(string(c.Credentials)); err != nil {
			return fmt.Errorf("credentials: %w", err)
		}
		return nats.UserCredentials(string(c.Credentials))(&c.client)
	case c.NKey != "":
		login, err := nats.NkeyOptionFromSeed(string(c.NKey))
		if err != nil {
			return fmt.Errorf("nkey: %w", err)
		}
		return login(&c.client)
	}
	return nil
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

// dial connects to the first server that answers. A deaf connection does not hear its own messages.
func (c *Connection) dial(ctx context.Context, clientID string, deaf bool) (*conn, error) {
	options := c.client
	options.NoEcho = options.NoEcho || deaf
	c.mu.Lock()
	options.Servers = slices.Concat(options.Servers, c.discovered)
	c.mu.Unlock()
	options.Timeout = c.Patience(ctx, len(options.Servers))

	dialed, err := connect(ctx, options, c.ResponseTimeout)
	if err != nil {
		return nil, fmt.Errorf("connecting to %s: %w", c.hosts(), err)
	}
	c.rememberCluster(dialed.nc)
	if c.streaming() {
		if err := c.joinStreaming(ctx, dialed, clientID); err != nil {
			dialed.Close()
			return nil, fmt.Errorf("connecting to NATS Streaming cluster %q at %s: %w", c.ClusterID, c.hosts(), err)
		}
	}
	return dialed, nil
}

// hosts names the servers without their credentials.
func (c *Connection) hosts() string {
	var hosts []string
	for _, address := range c.client.Servers {
		if parsed, err := url.Parse(address); err == nil {
			hosts = append(hosts, parsed.Host)
		}
	}
	return strings.Join(hosts, ", ")
}

// rememberCluster lets later connections reach the servers that the url does not list, with the same login.
func (c *Connection) rememberCluster(nc *nats.Conn) {
	current, err := url.Parse(nc.ConnectedUrl())
	others := nc.DiscoveredServers()
	if err != nil || current.Host == "" || len(others) == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, other := range others {
		_, current.Host, _ = strings.Cut(other, "://")
		if !slices.Contains(c.discovered, current.String()) {
			c.discovered = append(c.discovered, current.String())
		}
	}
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
