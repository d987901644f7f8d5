// Package s3 lets file_input and file_output use Amazon S3, and the stores that speak its protocol.
package s3

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/remote"
)

// Types returns the connection.
func Types() []components.Type {
	return []components.Type{{
		Name: "s3",
		Doc:  "An object store for file_input and file_output. The url is its endpoint, and username and password are the access key and its secret.",
		New:  func() components.Component { return new(Connection) },
	}}
}

// Connection is an object store.
type Connection struct {
	components.Endpoint
	remote.Retries
	Region       string            `yaml:"region" doc:"The region. The default is AWS_REGION, or else what the store says of the bucket."`
	SessionToken components.Secret `yaml:"session_token" doc:"The token that goes with a temporary access key."`
	Profile      string            `yaml:"profile" doc:"The profile in the AWS credentials file that has the access key."`
	InstanceRole bool              `yaml:"instance_role" doc:"Take the credentials of the machine's or container's role."`

	endpoint url.URL
}

var _ remote.Connection = (*Connection)(nil)

// usualPool is larger than for other servers, since only many requests at once hide the time that each takes.
const usualPool = 32

// Plan implements [components.Component].
func (c *Connection) Plan(p *components.Plan) {
	address := cmp.Or(os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"), "https://s3.amazonaws.com")
	if len(c.URLs) > 0 {
		address = string(c.URLs[0])
	}
	endpoint, err := url.Parse(strings.TrimSuffix(address, "/"))
	if err != nil || len(c.URLs) > 1 || endpoint.Scheme != "http" && endpoint.Scheme != "https" || endpoint.Path != "" || endpoint.User != nil {
		p.Fault("url", "url is one endpoint without a bucket or login, such as https://s3.eu-west-1.amazonaws.com")
		return
	}
	c.endpoint = *endpoint
	if !p.Given("pool.max_total") {
		c.Pool.MaxTotal = usualPool
	}
	if !p.Given("pool.max_idle") {
		c.Pool.MaxIdle = usualPool
	}
	switch hasKey := c.Username != ""; {
	case c.TLS != nil && endpoint.Scheme == "http":
		p.Fault("tls", "tls needs a url with https://")
	case hasKey != (c.Password != ""), c.SessionToken != "" && !hasKey:
		p.Fault("", "give the access key as username, and its secret as password")
	case hasKey && c.Profile != "", (hasKey || c.Profile != "") && c.InstanceRole:
		p.Fault("", "give only one of username and password, profile, and instance_role")
	}
}

// Open implements [components.Connection].
func (c *Connection) Open(context.Context, *components.Run) error {
	_, err := c.TLS.Config()
	return err
}

// CheckAddress implements [remote.Connection].
func (c *Connection) CheckAddress(address string) error {
	if bucket, _ := remote.Split(address); !strings.HasPrefix(address, "s3://") || s3utils.CheckValidBucketName(bucket) != nil {
		return errors.New("with an s3 connection, a path has the form s3://bucket/folder/name.csv")
	}
	return nil
}

// Settle implements [remote.Connection]. An object appears whole.
func (*Connection) Settle() time.Duration { return 0 }

// Dial implements [components.Connection].
func (c *Connection) Dial(context.Context, string) (components.Conn, error) { return c.newConn() }

// conn carries one request at a time. It connects with the first, which names the host.
type conn struct{ *http.Transport }

func (c *Connection) newConn() (_ conn, err error) {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.DisableCompression = true // an object's bytes are wanted as they are stored
	transport.ForceAttemptHTTP2 = false // on one connection, a stalled answer would hide among the others
	transport.DialContext = func(ctx context.Context, _, address string) (net.Conn, error) {
		return remote.Dial(ctx, &c.Endpoint, address)
	}
	transport.TLSClientConfig, err = c.TLS.Config()
	return conn{transport}, err
}

func (conn) Alive() bool { return true }

func (c conn) Close() error {
	c.CloseIdleConnections()
	return nil
}

// borrowed is the key under which a request's context has its pooled connection.
type borrowed struct{}

// RoundTrip sends a request over the connection that was borrowed for it, or else over this one.
func (c conn) RoundTrip(request *http.Request) (*http.Response, error) {
	if pooled, ok := request.Context().Value(borrowed{}).(conn); ok {
		c = pooled
	}
	return c.Transport.RoundTrip(request)
}

// Store implements [remote.Connection].
func (c *Connection) Store(run *components.Run) remote.Store { return c.objects(run) }

func (c *Connection) objects(run *components.Run) *objects {
	s := &objects{Retries: c.Retries, run: run}
	s.open, s.close = context.WithCancel(context.Background())
	s.own, s.fault = c.newConn()
	if s.fault != nil {
		return s
	}
	s.own.MaxIdleConnsPerHost = usualPool
	s.client, s.fault = minio.NewCore(c.endpoint.Host, &minio.Options{
		Creds:      c.credentials(),
		Secure:     c.endpoint.Scheme == "https",
		Region:     cmp.Or(c.Region, os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION")),
		Transport:  s.own,
		MaxRetries: 1, // which counts the first attempt
	})
	return s
}

func (c *Connection) credentials() *credentials.Credentials {
	switch {
	case c.Username != "":
		return credentials.New(givenKey{c})
	case c.Profile != "":
		return credentials.NewFileAWSCredentials("", c.Profile)
	case c.InstanceRole:
		return credentials.NewIAM(os.Getenv("AWS_EC2_METADATA_SERVICE_ENDPOINT"))
	}
	// Without either, requests are anonymous, as a public bucket allows.
	return credentials.NewChainCredentials([]credentials.Provider{new(credentials.EnvAWS), new(credentials.FileAWSCredentials)})
}

// givenKey has always expired, so that a secret in a file is read again after it has been rotated.
type givenKey struct{ *Connection }

func (givenKey) IsExpired() bool { return true }

func (k givenKey) Retrieve() (credentials.Value, error) {
	return credentials.Value{
		AccessKeyID:     k.Username,
		SecretAccessKey: k.Reread(string(k.Password)),
		SessionToken:    k.Reread(string(k.SessionToken)),
		SignerType:      credentials.SignatureV4,
	}, nil
}

func (k givenKey) RetrieveWithCredContext(*credentials.CredContext) (credentials.Value, error) {
	return k.Retrieve()
}
