package components

import (
	"crypto/tls"

	"github.com/jobrun/jobrun/internal/tlsconf"
)

// Config reads the stores and returns a client configuration that verifies the server.
// A nil TLS trusts the system's authorities. The caller sets ServerName, if its library does not.
func (t *TLS) Config() (*tls.Config, error) {
	if t == nil {
		return tlsconf.Client(tlsconf.Stores{})
	}
	return tlsconf.Client(tlsconf.Stores{
		Truststore:         string(t.Truststore),
		TruststorePassword: string(t.TruststorePassword),
		Keystore:           string(t.Keystore),
		KeystorePassword:   string(t.KeystorePassword),
		Key:                string(t.Key),
		KeyPassword:        string(t.KeyPassword),
	})
}
