package tlsconf

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jobrun/jobrun/internal/testserver"
)

const password = testserver.StorePassword

// handshake returns the name by which the server knows the client.
func handshake(t *testing.T, server *tls.Config, stores Stores, host string) (string, error) {
	client, err := Client(stores)
	if err != nil {
		return "", err
	}
	client.ServerName = host
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	name := make(chan string, 1)
	go func() {
		defer close(name)
		if accepted, err := listener.Accept(); err == nil {
			conn := tls.Server(accepted, server)
			defer conn.Close()
			if conn.Handshake() == nil {
				name <- conn.ConnectionState().PeerCertificates[0].Subject.CommonName
			}
		}
	}()
	conn, err := tls.Dial("tcp", listener.Addr().String(), client)
	if err == nil {
		defer conn.Close()
	}
	return <-name, err
}

func TestEveryKindOfStoreGivesMutualTLS(t *testing.T) {
	certs := testserver.NewCerts(t)
	ca, client := certs.CA, certs.Client
	for _, stores := range []Stores{
		{Truststore: ca.PEM, Keystore: client.PEM, Key: client.Key},
		{Truststore: ca.JKS, TruststorePassword: password, Keystore: client.JKS, KeystorePassword: password},
		{Truststore: ca.PKCS12, TruststorePassword: password, Keystore: client.PKCS12, KeystorePassword: password},
		{Truststore: client.PKCS12, TruststorePassword: password, Keystore: client.PKCS12, KeystorePassword: password},
	} {
		if name, err := handshake(t, certs.ServerConfig(true), stores, "localhost"); name != "client" || err != nil {
			t.Errorf("%+v gave %q, %v", stores, name, err)
		}
	}
}

func TestFaultsNameTheirCauseAndNoPassword(t *testing.T) {
	certs := testserver.NewCerts(t)
	ca, client := certs.CA, certs.Client
	jceks := filepath.Join(t.TempDir(), "store")
	if err := os.WriteFile(jceks, []byte{0xCE, 0xCE, 0xCE, 0xCE}, 0o600); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		stores Stores
		want   string
	}{
		{Stores{}, "unknown authority"},
		{Stores{Truststore: testserver.NewCerts(t).CA.PEM}, "unknown authority"},
		{Stores{Truststore: ca.JKS, TruststorePassword: "canary"}, "truststore_password is wrong"},
		{Stores{Keystore: client.PKCS12, KeystorePassword: "canary"}, "keystore_password is wrong"},
		{Stores{Keystore: client.JKS, KeystorePassword: password, KeyPassword: "canary"}, "give it as key_password"},
		{Stores{Keystore: client.PEM}, "holds no private key"},
		{Stores{Keystore: client.PEM, Key: certs.Server.Key}, "belongs to none"},
		{Stores{Key: client.Key}, "key needs keystore"},
		{Stores{Truststore: client.Key}, "holds no certificate"},
		{Stores{Truststore: jceks}, "JCEKS"},
		{Stores{Truststore: jceks + ".absent"}, "no such file"},
	} {
		_, err := handshake(t, certs.ServerConfig(true), c.stores, "localhost")
		if got := fmt.Sprint(err); !strings.Contains(got, c.want) || strings.Contains(got, "canary") {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
	if _, err := handshake(t, certs.ServerConfig(true), Stores{Truststore: ca.PEM}, "other.test"); !strings.Contains(fmt.Sprint(Refusal(err)), "not other.test; the url must") {
		t.Errorf("a certificate for another host gave %v", err)
	}
	expired := &tls.CertificateVerificationError{Err: x509.CertificateInvalidError{Reason: x509.Expired}}
	if !strings.Contains(fmt.Sprint(Refusal(expired)), "renew") || Refusal(os.ErrDeadlineExceeded) != nil {
		t.Errorf("an expired certificate gave %v, and a time-out %v", Refusal(expired), Refusal(os.ErrDeadlineExceeded))
	}
}

func TestStoresWrittenByKeytool(t *testing.T) {
	program := testserver.Require(t, "keytool", "default-jre-headless")
	certs, dir := testserver.NewCerts(t), t.TempDir()
	keytool := func(arguments ...string) {
		command := exec.Command(program, append(arguments, "-noprompt", "-J-XX:TieredStopAtLevel=1")...)
		if output, err := command.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
	}
	importKey := func(from, alias, to string, more ...string) {
		keytool(append([]string{"-importkeystore", "-srckeystore", from, "-srcstorepass", password, "-srcalias", alias, "-destkeystore", to, "-deststorepass", password}, more...)...)
	}
	// Without a type, keytool writes PKCS12 whatever the file's name.
	trust, twoKeys, jks := filepath.Join(dir, "trust.jks"), filepath.Join(dir, "two.jks"), filepath.Join(dir, "key.jks")
	keytool("-importcert", "-file", certs.CA.PEM, "-keystore", trust, "-storepass", password)
	importKey(certs.Client.JKS, "client", jks, "-deststoretype", "JKS", "-destkeypass", "key-password")
	importKey(testserver.NewCerts(t).Server.JKS, "server", twoKeys)
	importKey(certs.Client.JKS, "client", twoKeys)
	for _, stores := range []Stores{
		{Truststore: trust, TruststorePassword: password, Keystore: jks, KeystorePassword: password, KeyPassword: "key-password"},
		{Truststore: jks, TruststorePassword: password, Keystore: twoKeys, KeystorePassword: password},
	} {
		if name, err := handshake(t, certs.ServerConfig(true), stores, "localhost"); name != "client" || err != nil {
			t.Errorf("%+v gave %q, %v", stores, name, err)
		}
	}
}
