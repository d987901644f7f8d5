package testserver

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/jobrun/jobrun/internal/must"
)

// StorePassword opens every JKS and PKCS12 file of [Certs].
const StorePassword = "store-canary"

// Certs is a fresh authority, with certificates for a server on loopback and for a client.
type Certs struct {
	// CA has the trust stores. It has no Key.
	CA     CertFiles
	Server CertFiles
	// NamedServer is valid for the name localhost, and for no IP address.
	NamedServer CertFiles
	// Client has the common name "client".
	Client CertFiles

	pool   *x509.CertPool
	server tls.Certificate
}

// CertFiles holds the paths of one certificate in each form. PEM has the certificate alone.
type CertFiles struct{ PEM, Key, JKS, PKCS12 string }

// NewCerts writes the files into a temporary folder.
func NewCerts(t testing.TB) *Certs {
	t.Helper()
	dir, loopback := t.TempDir(), net.IPv4(127, 0, 0, 1)
	ca := issue(t, "authority "+rand.Text(), nil)
	certs := &Certs{pool: x509.NewCertPool(), server: issue(t, "localhost", &ca, loopback)}
	certs.pool.AddCert(ca.Leaf)
	certs.CA = writeTrustStores(t, filepath.Join(dir, "ca"), ca.Leaf)
	certs.Server = writeKeyStores(t, filepath.Join(dir, "server"), certs.server, ca.Leaf)
	certs.Client = writeKeyStores(t, filepath.Join(dir, "client"), issue(t, "client", &ca, loopback), ca.Leaf)
	certs.NamedServer = writeKeyStores(t, filepath.Join(dir, "named"), issue(t, "localhost", &ca), ca.Leaf)
	return certs
}

// ServerConfig returns the configuration of a Go server. If mutual, it requires a client certificate.
func (c *Certs) ServerConfig(mutual bool) *tls.Config {
	config := &tls.Config{Certificates: []tls.Certificate{c.server}, MinVersion: tls.VersionTLS12}
	if mutual {
		config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, c.pool
	}
	return config
}

// issue makes a certificate signed by ca, or an authority if that is nil.
func issue(t testing.TB, name string, ca *tls.Certificate, addresses ...net.IP) tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must.Succeed(t, err)
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		NotBefore:             time.Now().Add(-time.Hour),
		NotAfter:              time.Now().Add(24 * time.Hour),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		BasicConstraintsValid: true,
	}
	if ca == nil {
		template.IsCA, template.KeyUsage = true, x509.KeyUsageCertSign
		ca = &tls.Certificate{Leaf: template, PrivateKey: key}
	} else {
		template.DNSNames, template.IPAddresses = []string{name}, addresses
		template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, ca.Leaf, key.Public(), ca.PrivateKey)
	must.Succeed(t, err)
	leaf, err := x509.ParseCertificate(der)
	must.Succeed(t, err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
}

func writeTrustStores(t testing.TB, stem string, ca *x509.Certificate) CertFiles {
	jks := keystore.New()
	must.Succeed(t, jks.SetTrustedCertificateEntry("ca", keystore.TrustedCertificateEntry{CreationTime: time.Now(), Certificate: inJKS(ca)}))
	p12, err := pkcs12.Modern2023.EncodeTrustStore([]*x509.Certificate{ca}, StorePassword)
	must.Succeed(t, err)
	return writeStores(t, stem, ca, jks, p12)
}

func writeKeyStores(t testing.TB, stem string, identity tls.Certificate, ca *x509.Certificate) CertFiles {
	key, err := x509.MarshalPKCS8PrivateKey(identity.PrivateKey)
	must.Succeed(t, err)
	jks := keystore.New()
	entry := keystore.PrivateKeyEntry{CreationTime: time.Now(), PrivateKey: key, CertificateChain: []keystore.Certificate{inJKS(identity.Leaf), inJKS(ca)}}
	must.Succeed(t, jks.SetPrivateKeyEntry(filepath.Base(stem), entry, []byte(StorePassword)))
	p12, err := pkcs12.Modern2023.Encode(identity.PrivateKey, identity.Leaf, []*x509.Certificate{ca}, StorePassword)
	must.Succeed(t, err)
	files := writeStores(t, stem, identity.Leaf, jks, p12)
	files.Key = stem + ".key"
	must.Succeed(t, os.WriteFile(files.Key, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
	return files
}

func inJKS(c *x509.Certificate) keystore.Certificate {
	return keystore.Certificate{Type: "X.509", Content: c.Raw}
}

func writeStores(t testing.TB, stem string, leaf *x509.Certificate, jks keystore.KeyStore, p12 []byte) CertFiles {
	files := CertFiles{PEM: stem + ".pem", JKS: stem + ".jks", PKCS12: stem + ".p12"}
	var encoded bytes.Buffer
	must.Succeed(t, jks.Store(&encoded, []byte(StorePassword)))
	must.Succeed(t, os.WriteFile(files.JKS, encoded.Bytes(), 0o600))
	must.Succeed(t, os.WriteFile(files.PKCS12, p12, 0o600))
	must.Succeed(t, os.WriteFile(files.PEM, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: leaf.Raw}), 0o600))
	return files
}
