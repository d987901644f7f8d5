// Package sftp lets file_input and file_output use an SFTP server.
package sftp

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/remote"
)

// Types returns the connection.
func Types() []components.Type {
	return []components.Type{{
		Name: "sftp",
		Doc:  "A file server for file_input and file_output. The url is sftp://HOST or sftp://HOST:PORT.",
		New:  func() components.Component { return new(Connection) },
	}}
}

// Connection is an SFTP server.
type Connection struct {
	components.Endpoint
	remote.Retries
	Key         components.Path   `yaml:"key" doc:"The file with the user's private key, as ssh-keygen writes it."`
	KeyPassword components.Secret `yaml:"key_password" doc:"The passphrase of that key."`
	KnownHosts  components.Path   `yaml:"known_hosts" doc:"The file that has the server's key. The default is .ssh/known_hosts in the home folder."`

	host, port string
	shared     sharedSession
}

var _ remote.Connection = (*Connection)(nil)

// Plan implements [components.Component].
func (c *Connection) Plan(p *components.Plan) {
	var server *url.URL
	if len(c.URLs) == 1 {
		server, _ = url.Parse(strings.TrimSuffix(string(c.URLs[0]), "/")) // nil if it is none
	}
	if server == nil || server.Scheme != "sftp" || server.Hostname() == "" || server.Path != "" || server.User != nil {
		p.Fault("url", "url is one server without a login or folder, such as sftp://files.example:22")
		return
	}
	c.host, c.port = server.Hostname(), cmp.Or(server.Port(), "22")
	if c.Username == "" || c.Password == "" && c.Key == "" {
		p.Fault("", "give a username, and a password or a key")
	}
	if c.TLS != nil {
		p.Fault("tls", "SFTP runs over SSH, which has key and known_hosts in place of tls")
	}
}

// Open implements [components.Connection].
func (c *Connection) Open(context.Context, *components.Run) error {
	_, err := c.config()
	return err
}

// CheckAddress implements [remote.Connection].
func (c *Connection) CheckAddress(address string) error {
	host, _ := remote.Split(address)
	isOwn := c.host == "" || strings.EqualFold(host, c.host) || strings.EqualFold(host, c.address())
	if !strings.HasPrefix(address, "sftp://") || !isOwn {
		return fmt.Errorf("with this connection, a path has the form sftp://%s/srv/name.csv, or sftp://%[1]s/~/name.csv for the user's folder", c.host)
	}
	return nil
}

// Settle implements [remote.Connection]. The server does not tell whether a file is still open, and uploads pause.
func (*Connection) Settle() time.Duration { return 10 * time.Second }

// Store implements [remote.Connection].
func (c *Connection) Store(run *components.Run) remote.Store {
	s := &files{connection: c, run: run, shared: &c.shared}
	if run == nil {
		s.shared = new(sharedSession)
	}
	s.open, s.close = context.WithCancel(context.Background())
	return s
}

func (c *Connection) address() string { return net.JoinHostPort(c.host, c.port) }

func (c *Connection) config() (*ssh.ClientConfig, error) {
	config := &ssh.ClientConfig{User: c.Username}
	if c.Key != "" {
		signer, err := c.signer()
		if err != nil {
			return nil, fmt.Errorf("reading the key %s: %w", c.Key, err)
		}
		config.Auth = append(config.Auth, ssh.PublicKeys(signer))
	}
	if password := c.Reread(string(c.Password)); password != "" {
		answer := func(_, _ string, questions []string, _ []bool) ([]string, error) {
			return slices.Repeat([]string{password}, len(questions)), nil
		}
		config.Auth = append(config.Auth, ssh.Password(password), ssh.KeyboardInteractive(answer))
	}
	return config, c.trustKnownHosts(config)
}

func (c *Connection) signer() (ssh.Signer, error) {
	text, err := os.ReadFile(string(c.Key))
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	if c.KeyPassword != "" {
		return ssh.ParsePrivateKeyWithPassphrase(text, []byte(c.Reread(string(c.KeyPassword))))
	}
	return ssh.ParsePrivateKey(text)
}

// trustKnownHosts also asks for the types of key that the file has, since a server has several and would offer another.
func (c *Connection) trustKnownHosts(config *ssh.ClientConfig) error {
	home, _ := os.UserHomeDir() // without one, the file is not found
	path := cmp.Or(string(c.KnownHosts), filepath.Join(home, ".ssh", "known_hosts"))
	remedy := fmt.Sprintf("add the output of ssh-keyscan -p %s %s to it, once the server's owner has confirmed the fingerprint", c.port, c.host)
	verify, err := knownhosts.New(path)
	if err != nil {
		return fmt.Errorf("known_hosts: %w; %s", err, remedy)
	}
	stranger, err := ssh.NewPublicKey(make(ed25519.PublicKey, ed25519.PublicKeySize))
	if err != nil {
		return err
	}
	known, ok := errors.AsType[*knownhosts.KeyError](verify(c.address(), new(net.TCPAddr), stranger))
	if !ok || len(known.Want) == 0 {
		return fmt.Errorf("%s has no key for %s; %s", path, c.address(), remedy)
	}
	for _, wanted := range known.Want {
		if wanted.Key.Type() == ssh.KeyAlgoRSA {
			config.HostKeyAlgorithms = append(config.HostKeyAlgorithms, ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256)
		}
		config.HostKeyAlgorithms = append(config.HostKeyAlgorithms, wanted.Key.Type())
	}
	config.HostKeyCallback = func(host string, at net.Addr, key ssh.PublicKey) error {
		if err := verify(host, at, key); err != nil {
			return fmt.Errorf("the server's key %s is not the one in %s (%w); if its owner has replaced it, %s",
				ssh.FingerprintSHA256(key), path, err, remedy)
		}
		return nil
	}
	return nil
}
