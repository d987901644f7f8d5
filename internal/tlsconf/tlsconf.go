// Package tlsconf makes a TLS client configuration from PEM, JKS and PKCS12 stores.
package tlsconf

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"software.sslmate.com/src/go-pkcs12"
)

// Stores names the files to read, as the tls settings of a connection do. All are optional.
type Stores struct {
	Truststore, TruststorePassword string
	Keystore, KeystorePassword     string
	Key, KeyPassword               string
}

// Client returns a configuration that verifies the server.
func Client(stores Stores) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if stores.Truststore != "" {
		found, err := readStore(stores.Truststore, "truststore", stores.TruststorePassword, nil)
		if err != nil {
			return nil, err
		}
		if len(found.certificates) == 0 {
			return nil, fmt.Errorf("truststore %s holds no certificate", stores.Truststore)
		}
		config.RootCAs = x509.NewCertPool()
		for _, certificate := range found.certificates {
			config.RootCAs.AddCert(certificate)
		}
	}
	if stores.Keystore == "" {
		if stores.Key != "" {
			return nil, errors.New("key needs keystore, the file with its certificate")
		}
		return config, nil
	}
	keyPassword := cmp.Or(stores.KeyPassword, stores.KeystorePassword)
	found, err := readStore(stores.Keystore, "keystore", stores.KeystorePassword, &keyPassword)
	if err != nil {
		return nil, err
	}
	if stores.Key != "" {
		keyFile, err := readStore(stores.Key, "key", keyPassword, &keyPassword)
		if err != nil {
			return nil, err
		}
		found.keys = keyFile.keys
	}
	config.Certificates, err = found.identities()
	if err != nil {
		return nil, fmt.Errorf("keystore %s: %w", stores.Keystore, err)
	}
	return config, nil
}

// store is what a file of any kind holds.
type store struct {
	certificates []*x509.Certificate
	keys         []crypto.Signer
}

// fileName matches a path with an extension, which no key, seed or token has.
var fileName = regexp.MustCompile(`^[^\n]*\.\w{1,10}$`)

// ReadFile reads the file of secrets that a setting names. A user may have given the secret in place
// of the file's name, so an error shows the setting's value only if it is plainly a name.
func ReadFile(setting, path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	switch {
	case err == nil:
		return data, nil
	case fileName.MatchString(path):
		return nil, fmt.Errorf("%s: %w", setting, err)
	}
	return nil, fmt.Errorf("%s: %w; this setting takes the name of a file, not its content", setting, errors.Unwrap(err))
}

// readStore chooses by the first bytes, because keytool writes PKCS12 even into a file
// named .jks. With a nil keyPassword, keys are passed over.
func readStore(path, setting, password string, keyPassword *string) (*store, error) {
	data, err := ReadFile(setting, path)
	if err != nil {
		return nil, err
	}
	found := new(store)
	switch {
	case bytes.HasPrefix(data, []byte{0xFE, 0xED, 0xFE, 0xED}):
		err = found.addJKS(data, password, keyPassword)
	case bytes.HasPrefix(data, []byte{0xCE, 0xCE, 0xCE, 0xCE}):
		err = errors.New("JCEKS is not supported; convert it with keytool -importkeystore -deststoretype PKCS12")
	case bytes.Contains(data, []byte("-----BEGIN ")):
		err = found.addPEM(data, keyPassword != nil)
	case bytes.HasPrefix(data, []byte{0x30}):
		err = found.addPKCS12(data, password)
	default:
		err = errors.New("the file is not PEM, JKS or PKCS12")
	}
	if errors.Is(err, pkcs12.ErrIncorrectPassword) {
		return nil, fmt.Errorf("%s %s: %s_password is wrong or missing", setting, path, setting)
	} else if err != nil {
		return nil, fmt.Errorf("%s %s: %w", setting, path, err)
	}
	return found, nil
}

func (s *store) addPEM(data []byte, withKeys bool) error {
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if err := s.addBlock(block, withKeys); err != nil {
			return err
		}
	}
	return nil
}

func (s *store) addBlock(block *pem.Block, withKeys bool) error {
	switch {
	case block.Type == "CERTIFICATE":
		return s.addCertificate(block.Bytes)
	case !withKeys || !strings.HasSuffix(block.Type, "PRIVATE KEY"):
		return nil
	case block.Type == "ENCRYPTED PRIVATE KEY" || block.Headers["DEK-Info"] != "":
		return errors.New("an encrypted PEM key is not supported; make a PKCS12 store of it with openssl pkcs12 -export")
	}
	return s.addKey(block.Bytes)
}

func (s *store) addCertificate(der []byte) error {
	certificate, err := x509.ParseCertificate(der)
	if err == nil {
		s.certificates = append(s.certificates, certificate)
	}
	return err
}

func (s *store) addKey(der []byte) error {
	var key any
	key, err := x509.ParsePKCS8PrivateKey(der)
	if err != nil {
		key, err = x509.ParsePKCS1PrivateKey(der)
	}
	if err != nil {
		key, err = x509.ParseECPrivateKey(der)
	}
	signer, ok := key.(crypto.Signer)
	if err != nil || !ok {
		return errors.New("the private key is not an RSA, ECDSA or Ed25519 key")
	}
	s.keys = append(s.keys, signer)
	return nil
}

func (s *store) addJKS(data []byte, password string, keyPassword *string) error {
	entries := keystore.New(keystore.WithOrderedAliases())
	if err := entries.Load(bytes.NewReader(data), []byte(password)); err != nil {
		// The library has no type for this error.
		if strings.Contains(err.Error(), "invalid digest") {
			return pkcs12.ErrIncorrectPassword
		}
		return fmt.Errorf("the JKS store is damaged: %w", err)
	}
	for _, alias := range entries.Aliases() {
		chain, err := entries.GetPrivateKeyEntryCertificateChain(alias)
		if trusted, notTrusted := entries.GetTrustedCertificateEntry(alias); notTrusted == nil {
			chain = []keystore.Certificate{trusted.Certificate}
		} else if err == nil && keyPassword != nil {
			entry, err := entries.GetPrivateKeyEntry(alias, []byte(*keyPassword))
			if err != nil {
				return fmt.Errorf("key %q has another password; give it as key_password", alias)
			}
			if err := s.addKey(entry.PrivateKey); err != nil {
				return err
			}
		}
		for _, certificate := range chain {
			if err := s.addCertificate(certificate.Content); err != nil {
				return err
			}
		}
	}
	return nil
}

// addPKCS12 tries the library's three readers, each of which takes only some layouts:
// one key with certificates, certificates alone, and several keys.
func (s *store) addPKCS12(data []byte, password string) error {
	key, leaf, others, err := pkcs12.DecodeChain(data, password)
	if signer, ok := key.(crypto.Signer); err == nil && ok {
		s.keys, s.certificates = []crypto.Signer{signer}, append([]*x509.Certificate{leaf}, others...)
		return nil
	}
	if errors.Is(err, pkcs12.ErrIncorrectPassword) {
		return err
	}
	if trusted, err := pkcs12.DecodeTrustStore(data, password); err == nil {
		s.certificates = trusted
		return nil
	}
	//nolint:staticcheck // It is deprecated for mislabelling keys, and addKey goes by content.
	if blocks, err := pkcs12.ToPEM(data, password); err == nil {
		for _, block := range blocks {
			if err := s.addBlock(block, true); err != nil {
				return err
			}
		}
		return nil
	}
	if s.addCertificate(data) == nil { // a lone DER certificate starts with the same byte
		return nil
	}
	return fmt.Errorf("the PKCS12 store cannot be read (%w); turn it into PEM with openssl pkcs12 -nodes", err)
}

// identities pairs each key with its chain. The handshake picks one that the server accepts.
func (s *store) identities() ([]tls.Certificate, error) {
	if len(s.keys) == 0 {
		return nil, errors.New("it holds no private key; if that is in a file of its own, name it as key")
	}
	var identities []tls.Certificate
	for _, key := range s.keys {
		public, _ := key.Public().(interface{ Equal(crypto.PublicKey) bool })
		i := slices.IndexFunc(s.certificates, func(c *x509.Certificate) bool { return public.Equal(c.PublicKey) })
		if i < 0 {
			return nil, errors.New("the private key belongs to none of its certificates")
		}
		identity := tls.Certificate{PrivateKey: key, Leaf: s.certificates[i]}
		for link := identity.Leaf; link != nil && len(identity.Certificate) < len(s.certificates); link = s.issuer(link) {
			identity.Certificate = append(identity.Certificate, link.Raw)
		}
		identities = append(identities, identity)
	}
	return identities, nil
}

func (s *store) issuer(of *x509.Certificate) *x509.Certificate {
	for _, candidate := range s.certificates {
		if !candidate.Equal(of) && of.CheckSignatureFrom(candidate) == nil {
			return candidate
		}
	}
	return nil
}
