package kafka

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/jobrun/jobrun/components"
)

// Connection is the settings of a Kafka cluster.
type Connection struct {
	components.Endpoint
	SASL       string            `yaml:"sasl" enum:"plain,scram-sha-256,scram-sha-512,oauthbearer" doc:"How to log in. The default is plain with username, and oauthbearer with token or oauth2."`
	Token      components.Secret `yaml:"token" doc:"The bearer token to log in with."`
	OAuth2     *OAuth2           `yaml:"oauth2" doc:"Gets bearer tokens with client credentials, and renews them."`
	Properties components.Path   `yaml:"properties" doc:"A Java client.properties file with the brokers, the login and the key stores. Settings in the job take precedence."`
	ClientID   string            `yaml:"client_id" doc:"The name by which the brokers' logs and quotas know the job. The default is jobrun."`

	job      string
	secure   bool
	embedded *embedded // nil unless the broker is inside the process
	// loginInFile says that the login is that of the properties file.
	loginInFile bool
	tokens      tokenCache
}

// Plan checks the settings.
func (c *Connection) Plan(p *components.Plan) {
	c.job, c.secure = p.Job.Name, c.TLS != nil
	if c.Embedded() {
		if c.Properties != "" || c.TLS != nil || c.SASL != "" || c.hasLogin() {
			p.Fault("url", "the embedded broker takes no login, tls or properties; remove them, or give a broker's address")
		}
		return
	}
	if c.Properties != "" {
		if err := c.takeProperties(); err != nil {
			p.Fault("properties", "%w", err)
			return
		}
	}
	if len(c.URLs) == 0 {
		p.Fault("", "url is required, as in url: \"localhost:9092\", or properties with bootstrap.servers")
	}
	_, secure, err := c.seeds()
	if err != nil {
		p.Fault("url", "%w", err)
	}
	c.secure = c.secure || secure
	c.planLogin(p)
}

// seeds returns the brokers as host:port, and whether their scheme asks for TLS.
func (c *Connection) seeds() (addresses []string, secure bool, err error) {
	if c.embedded != nil {
		return c.embedded.ListenAddrs(), false, nil
	}
	for _, url := range c.URLs {
		for address := range strings.SplitSeq(c.Reread(string(url)), ",") {
			address = strings.TrimSpace(address)
			if scheme, rest, found := strings.Cut(address, "://"); found {
				scheme, address = strings.ToLower(scheme), rest
				if !slices.Contains([]string{"kafka", "plaintext", "sasl_plaintext", "ssl", "sasl_ssl", "tls"}, scheme) {
					return nil, false, fmt.Errorf("%s:// is not for Kafka; write host:port, or ssl://host:port for TLS", scheme)
				}
				secure = secure || strings.HasSuffix(scheme, "ssl") || scheme == "tls"
			}
			if !strings.Contains(address, ":") {
				address += ":9092"
			}
			host, port, notAddress := net.SplitHostPort(address)
			_, notPort := strconv.ParseUint(port, 10, 16)
			if notAddress != nil || notPort != nil || host == "" || strings.ContainsAny(host, "@/ ") {
				return nil, false, errors.New("a broker's address is host:port; the login goes in username and password")
			}
			addresses = append(addresses, address)
		}
	}
	return addresses, secure, nil
}

// sameAs reports whether two connections lead to one cluster as one user.
func (c *Connection) sameAs(other *Connection) bool {
	return other != nil && slices.Equal(c.URLs, other.URLs) && c.Username == other.Username && c.Token == other.Token &&
		c.Properties == other.Properties && equalAt(c.TLS, other.TLS) && c.OAuth2.client() == other.OAuth2.client()
}

func equalAt[T comparable](a, b *T) bool { return a == b || a != nil && b != nil && *a == *b }

// Open checks that the keys can be read, or starts the embedded broker.
func (c *Connection) Open(_ context.Context, run *components.Run) error {
	if !c.Embedded() {
		_, err := c.tlsConfig()
		return err
	}
	shared, err := run.Share("kafka", startEmbedded(run.Log))
	if err != nil {
		return fmt.Errorf("starting the embedded Kafka stand-in: %w", err)
	}
	c.embedded = shared.(*embedded)
	return nil
}

func (c *Connection) tlsConfig() (*tls.Config, error) {
	if !c.secure {
		return nil, nil
	}
	return c.TLS.Config()
}

// dial reads the key stores each time, since they may have been renewed.
func (c *Connection) dial(ctx context.Context, network, address string) (net.Conn, error) {
	dialer := &net.Dialer{Timeout: c.ConnectTimeout}
	config, err := c.tlsConfig()
	switch {
	case err != nil:
		return nil, err
	case config == nil:
		return dialer.DialContext(ctx, network, address)
	}
	return (&tls.Dialer{NetDialer: dialer, Config: config}).DialContext(ctx, network, address)
}

// newClient returns a client that has not yet connected.
func (c *Connection) newClient(options ...kgo.Opt) (*kgo.Client, error) {
	seeds, _, err := c.seeds()
	if err != nil {
		return nil, err
	}
	// This package commits offsets itself, in the way that all brokers know: by topic names, and after AddOffsetsToTxn.
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(int16(kmsg.OffsetCommit), 9)
	versions.SetMaxKeyVersion(int16(kmsg.TxnOffsetCommit), 4)
	common := []kgo.Opt{
		kgo.MaxVersions(versions),
		kgo.SeedBrokers(seeds...),
		kgo.Dialer(c.dial),
		kgo.ClientID(cmp.Or(c.ClientID, "jobrun")),
		kgo.DisableClientMetrics(),
		kgo.RequestTimeoutOverhead(min(max(c.ConnectTimeout, time.Second), 15*time.Minute)),
		// The executor does the long retries, so that they are logged and obey retry_for.
		kgo.RequestRetries(4),
		kgo.RetryBackoffFn(func(failures int) time.Duration { return 20 * time.Millisecond << min(failures, 6) }),
		kgo.MetadataMinAge(100 * time.Millisecond),
	}
	if mechanism := c.mechanism(); mechanism != nil {
		common = append(common, kgo.SASL(mechanism))
	}
	return kgo.NewClient(append(common, options...)...)
}

// conn is a pooled connection. It only proves the address and the login, since a producer's order needs a client of its own.
type conn struct{ client *kgo.Client }

func (conn) Alive() bool { return true }

func (c conn) Close() error {
	c.client.Close()
	return nil
}

// Dial opens a connection for a pool.
func (c *Connection) Dial(ctx context.Context, _ string) (components.Conn, error) {
	client, err := c.newClient()
	if err != nil {
		return nil, err
	}
	if err := client.Ping(ctx); err != nil {
		client.Close()
		return nil, classify(err)
	}
	return conn{client}, nil
}

// ask makes one attempt at something, within the response timeout, and classifies its fault.
func (c *Connection) ask(ctx context.Context, attempt func(ctx context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, c.ResponseTimeout)
	defer cancel()
	err := attempt(ctx)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return components.Passing(fmt.Errorf("no answer within %s (response_timeout): %w", c.ResponseTimeout, err))
	}
	return classify(err)
}
