package components

import (
	"context"
	"time"
)

// Connection is the settings of a server. It embeds [Endpoint]. A component names
// its connection with a field such as:
//
//	Connection *Connection `yaml:"connection" required:"true"`
//
// The executor dials the pooled connections of sinks. A subscription dials its own.
type Connection interface {
	Component
	Settings() *Endpoint
	// Open is called once, before any component opens. It loads keys or starts an embedded server.
	Open(ctx context.Context, run *Run) error
	// Dial opens a connection for a pool, and ctx bounds only that. The suffix is unique
	// to this connection, has only letters, digits and dashes, and goes after a client id.
	Dial(ctx context.Context, suffix string) (Conn, error)
}

// Conn is one pooled connection, used by one borrower at a time.
type Conn interface {
	// Alive reports, without waiting, whether the connection is still thought to work.
	Alive() bool
	// Close ends the connection promptly. It may be called twice, and while the connection is in use.
	Close() error
}

// Endpoint has the settings that every connection takes.
type Endpoint struct {
	URLs            []URL         `yaml:"url" doc:"The server, or a list of servers to try in turn. The word embedded starts one inside the process."`
	Username        string        `yaml:"username" doc:"The user to log in as."`
	Password        Secret        `yaml:"password" doc:"The user's password."`
	ConnectTimeout  time.Duration `yaml:"connect_timeout" default:"10s" min:"1ms" doc:"The limit on one attempt to connect and log in."`
	ResponseTimeout time.Duration `yaml:"response_timeout" default:"30s" min:"1ms" doc:"The limit on one attempt to have a batch or an acknowledgement confirmed."`
	Pool            Pool          `yaml:"pool" doc:"The pool of connections that each executor keeps."`
	TLS             *TLS          `yaml:"tls" doc:"Trust and key stores. Servers are always verified."`

	// Rereader is set by the job's loader; see [Endpoint.Reread].
	Rereader func(setting string) string `json:"-"`
}

// Reread returns the present text of one of the connection's [Secret] or [URL] settings, with each
// ${file:...} in it read again. Call it for each new connection, since a password may have been rotated.
func (e *Endpoint) Reread(setting string) string {
	if e.Rereader == nil {
		return setting
	}
	return e.Rereader(setting)
}

// Settings returns the endpoint itself, for the struct that embeds it.
func (e *Endpoint) Settings() *Endpoint { return e }

// Embedded reports whether the job asks for a server inside the process.
func (e *Endpoint) Embedded() bool { return len(e.URLs) == 1 && e.URLs[0] == "embedded" }

// Pool has the settings of one executor's pool.
type Pool struct {
	MaxTotal int           `yaml:"max_total" default:"8" min:"1" unlimited:"true" doc:"The most connections open at once, idle or in use."`
	MaxWait  time.Duration `yaml:"max_wait" default:"-1" min:"0s" unlimited:"true" doc:"How long to wait for a connection when all are in use."`
	MinIdle  int           `yaml:"min_idle" default:"0" min:"0" doc:"The idle connections that each eviction run keeps or opens."`
	MaxIdle  int           `yaml:"max_idle" default:"8" min:"0" unlimited:"true" doc:"A connection that is returned when this many are idle is closed."`
	Evict    *Evict        `yaml:"evict" doc:"Closes connections that stay idle. Off unless given."`
}

// Evict has the settings of a pool's evictor.
type Evict struct {
	Every           time.Duration `yaml:"every" required:"true" min:"1ms" doc:"The time between eviction runs."`
	MinIdleTime     time.Duration `yaml:"min_idle_time" default:"30m" min:"0s" unlimited:"true" doc:"A connection idle for longer is closed."`
	SoftMinIdleTime time.Duration `yaml:"soft_min_idle_time" default:"-1" min:"0s" unlimited:"true" doc:"The same, but only while more than min_idle are idle."`
}

// TLS has the settings for encrypted connections.
type TLS struct {
	Truststore         Path   `yaml:"truststore" doc:"The authorities to trust in place of the system's: PEM, JKS or PKCS12."`
	TruststorePassword Secret `yaml:"truststore_password" doc:"The password of a JKS or PKCS12 trust store."`
	Keystore           Path   `yaml:"keystore" doc:"The client's certificate and key: PEM, JKS or PKCS12."`
	KeystorePassword   Secret `yaml:"keystore_password" doc:"The password of a JKS or PKCS12 key store."`
	Key                Path   `yaml:"key" doc:"The PEM file with the private key, if it is not in keystore."`
	KeyPassword        Secret `yaml:"key_password" doc:"The password of the key in a JKS key store, if it is not the store's."`
}
