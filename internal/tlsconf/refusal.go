package tlsconf

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
)

// Refusal returns the cause of a failed handshake with its remedy, or nil if err is about something that a retry may mend.
func Refusal(err error) error {
	if host, ok := errors.AsType[x509.HostnameError](err); ok {
		return fmt.Errorf("%w; the url must name the server as its certificate's alternative names (SANs) do", host)
	}
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		return fmt.Errorf("%w; renew the server's certificate, or set this machine's clock", invalid)
	}
	if unverified, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Errorf("%w; put the authority that signed the server's certificate in tls.truststore", unverified)
	}
	if alert, ok := errors.AsType[*net.OpError](err); ok && alert.Op == "remote error" {
		return fmt.Errorf("%w; the server may want a client certificate in tls.keystore that has not expired, with the chain to an authority that it trusts", alert)
	}
	if errors.As(err, new(tls.RecordHeaderError)) || errors.Is(err, http.ErrSchemeMismatch) {
		return errors.New("the connection asks for TLS, but the server does not offer it on this port")
	}
	return nil
}
