package nats

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/url"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/tlsconf"
)

// member is one server to connect to.
type member struct {
	// address is an index into Connection.addresses, which gives the scheme and any login.
	address int
	// host replaces the host and port of that address, for a server that its cluster has announced.
	host string
	// tlsName is the name to expect in the certificate, if host is an IP address.
	tlsName string
}

// addresses returns the servers that the job names, with their present passwords.
// Its error quotes no address, since a malformed one cannot be masked reliably.
func (c *Connection) addresses() (addresses []*url.URL, err error) {
	for _, list := range c.URLs {
		text := c.Reread(string(list))
		if c.embedded != nil {
			text = c.embedded.ClientURL()
		}
		for address := range strings.SplitSeq(text, ",") {
			address = strings.TrimSpace(address)
			if !strings.Contains(address, "://") {
				address = "nats://" + address
			}
			parsed, err := url.Parse(address)
			if err != nil || parsed.Hostname() == "" || !slices.Contains([]string{"nats", "tls", "ws", "wss"}, parsed.Scheme) {
				return nil, errors.New("a url looks like nats://host:4222, or starts with tls://, ws:// or wss://; " +
					"a password with special characters goes in password")
			}
			addresses = append(addresses, parsed)
		}
	}
	return addresses, nil
}

// login returns the client's options with the present secrets, any of which may have been rotated.
func (c *Connection) login() (options nats.Options, err error) {
	options = c.client
	if c.embedded != nil {
		options.Token, options.Secure = c.embedded.token, false
		return options, nil
	}
	options.User, options.Password, options.Token = c.Username, c.Reread(string(c.Password)), c.Reread(string(c.Token))
	if options.Secure {
		options.TLSConfig, err = c.TLS.Config()
		if err != nil {
			return options, err
		}
	}
	// The client would put the setting in its errors, and that may be the secret itself.
	switch {
	case c.Credentials != "":
		if _, err := tlsconf.ReadFile("credentials", string(c.Credentials)); err != nil {
			return options, err
		}
		err = nats.UserCredentials(string(c.Credentials))(&options)
	case c.NKey != "":
		if _, err := tlsconf.ReadFile("nkey", string(c.NKey)); err != nil {
			return options, err
		}
		var withKey nats.Option
		withKey, err = nats.NkeyOptionFromSeed(string(c.NKey))
		if err != nil {
			return options, fmt.Errorf("nkey: %w", err)
		}
		err = withKey(&options)
	}
	return options, err
}

// dial connects to the first server that answers. With noEcho the connection does not receive its own messages.
func (c *Connection) dial(ctx context.Context, clientID string, noEcho bool) (*conn, error) {
	addresses, err := c.addresses()
	if err != nil {
		return nil, err
	}
	options, err := c.login()
	if err != nil {
		return nil, components.Passing(err) // the files could be read at the start, so they are being replaced
	}
	options.NoEcho = options.NoEcho || noEcho
	dialed, err := c.dialAny(ctx, options, addresses)
	if err != nil {
		return nil, fmt.Errorf("connecting to %s: %w", hosts(addresses), err)
	}
	if c.streaming() {
		if err := c.joinStreaming(ctx, dialed, clientID); err != nil {
			dialed.Close()
			return nil, fmt.Errorf("connecting to NATS Streaming cluster %q at %s: %w", c.ClusterID, hosts(addresses), err)
		}
	}
	return dialed, nil
}

// dialAny gives the client one server at a time, because each may need its own name for TLS.
// A refusal by a server that the job names is final unless another lets us in. An announced one may just be out of reach.
func (c *Connection) dialAny(ctx context.Context, options nats.Options, addresses []*url.URL) (*conn, error) {
	members := c.members(len(addresses))
	var fault error
	for i, m := range members {
		options.Timeout = c.AttemptTimeout(ctx, len(members)-i)
		dialed, err := c.dialMember(ctx, options, m, *addresses[m.address])
		if m.tlsName != "" && errors.As(err, new(x509.HostnameError)) { // the certificate may have the IP address instead
			m.tlsName = ""
			dialed, err = c.dialMember(ctx, options, m, *addresses[m.address])
		}
		if err == nil {
			return dialed, nil
		}
		if m.host != "" {
			err = components.Passing(err)
		}
		if fault == nil || !components.IsPassing(err) {
			fault = err
		}
	}
	return nil, fault
}

// members lists the servers in the order in which to try them.
func (c *Connection) members(addresses int) (members []member) {
	for i := range addresses {
		members = append(members, member{address: i})
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, m := range c.announced {
		if m.address < addresses {
			members = append(members, m)
		}
	}
	if !c.client.NoRandomize {
		rand.Shuffle(len(members), func(i, j int) { members[i], members[j] = members[j], members[i] })
	}
	return members
}

func (c *Connection) dialMember(ctx context.Context, options nats.Options, m member, address url.URL) (*conn, error) {
	if m.host != "" {
		address.Host = m.host
	}
	name := address.Hostname()
	if m.tlsName != "" {
		name = m.tlsName
		if options.TLSConfig == nil { // it is the server that asks for TLS
			options.TLSConfig = new(tls.Config)
		}
		options.TLSConfig = options.TLSConfig.Clone()
		options.TLSConfig.ServerName = name
	}
	options.Servers = []string{address.String()}
	options.DiscoveredServersCB = func(nc *nats.Conn) { c.rememberCluster(nc, m.address, name) }
	dialed, err := connect(ctx, options, c.Domain, c.ResponseTimeout)
	if err == nil {
		c.rememberCluster(dialed.nc, m.address, name)
	}
	return dialed, err
}

// rememberCluster lets later connections reach the servers that the url does not list, with the same login.
// Servers announce each other by IP address, so these inherit the name of the one that told of them, as in nats.go.
func (c *Connection) rememberCluster(nc *nats.Conn, address int, name string) {
	_, notTLS := nc.TLSConnectionState()
	others := nc.DiscoveredServers()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, other := range others {
		parsed, err := url.Parse(other)
		if err != nil || slices.ContainsFunc(c.announced, func(m member) bool { return m.host == parsed.Host }) {
			continue
		}
		m := member{address: address, host: parsed.Host}
		if notTLS == nil && net.ParseIP(parsed.Hostname()) != nil {
			m.tlsName = name
		}
		c.announced = append(c.announced, m)
	}
}

// hosts names the servers without their credentials.
func hosts(addresses []*url.URL) string {
	var hosts []string
	for _, address := range addresses {
		hosts = append(hosts, address.Host)
	}
	return strings.Join(hosts, ", ")
}
