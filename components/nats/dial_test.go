package nats_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nkeys"

	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
)

func TestASecretGivenInPlaceOfItsFileIsNotPrinted(t *testing.T) {
	t.Parallel()
	_, _, seed := newKey(t, nkeys.CreateUser)
	_, credentials := newOperator(t)
	certs, server := testserver.NewCerts(t), testserver.StartNATS(t)
	content := func(path string) string {
		data, err := os.ReadFile(path)
		must.Succeed(t, err)
		return string(data)
	}
	for setting, secret := range map[string]string{
		"nkey: '${secret}'":                                           string(seed),
		"credentials: '${secret}'":                                    content(credentials),
		"tls: {keystore: '${secret}'}":                                content(certs.Client.PEM) + content(certs.Client.Key),
		"tls: {keystore: " + certs.Client.PEM + ", key: '${secret}'}": content(certs.Client.Key),
	} {
		j := newJob(t, "url: "+server.URL+", "+setting, publishOne+"\nparams: {secret: x}")
		j.params = map[string]string{"secret": secret}
		said := j.fails("takes the name of a file") + j.logged()
		for line := range strings.FieldsSeq(secret) {
			if len(line) > 20 && strings.Contains(said, line[:20]) {
				t.Errorf("%s printed its secret: %s", setting, said)
			}
		}
	}
	newJob(t, "url: "+server.URL+", nkey: absent.nk", publishOne).fails("absent.nk")
}

func TestRotatedSecretsAreReadAgainOnReconnecting(t *testing.T) {
	t.Parallel()
	word := func(server string) func(*testing.T, string) (string, []byte) {
		return func(_ *testing.T, secret string) (string, []byte) { return fmt.Sprintf(server, secret), []byte(secret) }
	}
	for name, c := range map[string]struct {
		connection string
		secret     func(t *testing.T, name string) (server string, file []byte)
	}{
		"token": {"url: %s, token: '${file:%s}'", word("token: %s")},
		"url":   {"url: 'nats://u:${file:%[2]s}@%[1]s'", word("user: u, password: %s")},
		"nkey": {"url: %s, nkey: %s", func(t *testing.T, _ string) (string, []byte) {
			_, public, seed := newKey(t, nkeys.CreateUser)
			return "users = [{nkey: " + public + "}]", seed
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			login, secret := c.secret(t, "first")
			server, path := testserver.StartNATS(t, "authorization {timeout: 60, "+login+"}"), secretFile(t, secret)
			j := newJob(t, fmt.Sprintf(c.connection, server.Address, path), `
	rows: {type: generate, rows: 1000000, rate: 100, columns: {id: n}}
	out: {type: nats_output, from: rows, connection: bus, subject: ids}`)
			r := j.start()
			written := func() int64 {
				if report := r.job.Progress(); report != nil {
					return report.Components["out"].RowsOut
				}
				return 0
			}
			must.Await(t, "a row", func() bool { return written() > 0 })
			login, secret = c.secret(t, "second")
			must.Succeed(t, os.WriteFile(path, secret, 0o600))
			server.Reload("authorization {timeout: 60, " + login + "}")
			server.Restart()
			before := written()
			must.Await(t, "rows under the new secret", func() bool { return written() > before+10 })
		})
	}
}

func TestFailoverInAClusterWhoseCertificatesHaveOnlyNames(t *testing.T) {
	t.Parallel()
	certs := testserver.NewCerts(t)
	ports := []any{testserver.FreePort(t), testserver.FreePort(t)}
	routes := fmt.Sprintf(`["nats://127.0.0.1:%d", "nats://127.0.0.1:%d"]`, ports...)
	var nodes []*testserver.NATS
	for i, port := range ports {
		nodes = append(nodes, testserver.StartNATS(t,
			fmt.Sprintf("server_name: n%d\ncluster {name: c, listen: \"127.0.0.1:%d\", routes: %s}", i, port, routes),
			fmt.Sprintf("tls {cert_file: %q, key_file: %q, timeout: 60}", certs.NamedServer.PEM, certs.NamedServer.Key)))
		_, port, _ := net.SplitHostPort(nodes[i].Address)
		nodes[i].URL = "tls://localhost:" + port
	}
	nc := nodes[1].Connect(natsgo.RootCAs(certs.CA.PEM))
	received := listen(t, nc, "ids")
	r := newJob(t, "url: "+nodes[0].URL+", tls: {truststore: "+certs.CA.PEM+"}", `
	rows: {type: generate, rows: 1000000, rate: 100, columns: {id: n}}
	out: {type: nats_output, from: rows, connection: bus, subject: ids}`).start()
	count := 0
	awaitRows := func() {
		must.Await(t, "ten rows", func() bool {
			count += len(received())
			return count > 10
		})
		count = 0
	}
	awaitRows()
	nodes[0].Stop()
	received()
	awaitRows()
	r.abort()
}

func TestJetStreamInTheDomainBeyondALeafNode(t *testing.T) {
	t.Parallel()
	port := testserver.FreePort(t)
	hub := testserver.StartNATS(t, "domain: hub", fmt.Sprintf(`leafnodes {listen: "127.0.0.1:%d"}`, port))
	leaf := testserver.StartNATS(t, "domain: edge", fmt.Sprintf(`leafnodes {remotes: [{url: "nats://127.0.0.1:%d"}]}`, port))
	beyond, err := jetstream.NewWithDomain(leaf.Connect(), "hub")
	must.Succeed(t, err)
	must.Await(t, "the leaf node to connect", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := beyond.AccountInfo(ctx)
		return err == nil
	})
	connection := "url: " + leaf.URL + ", domain: hub"
	newJob(t, connection, writeStream(100, "subject: ids, create_stream: true")).run()
	same(t, bodies(hub.Stored("S")), numbered(idRow, 0, 99))

	// Each run has a new state folder, so the second finds the step's state only in JetStream.
	keyed := strings.Replace(readStream("durable: d, ack_wait: 1h, stop: {rows: 60}"), "from: in}", "from: once}\n\tonce: {type: dedupe, from: in}", 1)
	newJob(t, connection, keyed+"\nname: keyed").gives(0, ids(0, 59))
	store(t, hub.JetStream(), "ids", numbered(idRow, 0, 19))
	newJob(t, connection, keyed+"\nname: keyed").gives(0, ids(60, 99))
	if len(hub.Stored("JOBRUN_S_d")) == 0 {
		t.Error("the hub has no state")
	}
	newJob(t, connection, readStream("durable: e, stop: {rows: 1}")+"\nname: standby\nstate_in: bus").gives(0, ids(0, 0))
	if len(hub.Stored("JOBRUN_standby")) == 0 {
		t.Error("the hub has no state for state_in")
	}
	newJob(t, "url: "+leaf.URL, readStream(drainAll)).fails("stream S does not exist")
	newJob(t, "url: "+leaf.URL+", domain: hob, options: {reconnect.max: 0}", readStream(drainAll)).fails("right domain")
}
