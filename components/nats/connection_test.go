package nats_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nkeys"

	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
)

const publishOne = `
	rows: {type: generate, rows: 1, columns: {id: n}}
	out: {type: nats_output, from: rows, connection: bus, subject: ids}`

func secretFile(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "secret")
	must.Succeed(t, os.WriteFile(path, content, 0o600))
	return path
}

func newKey(t *testing.T, create func() (nkeys.KeyPair, error)) (pair nkeys.KeyPair, public string, seed []byte) {
	pair, err := create()
	must.Succeed(t, err)
	public, err = pair.PublicKey()
	must.Succeed(t, err)
	seed, err = pair.Seed()
	must.Succeed(t, err)
	return pair, public, seed
}

// newOperator returns the settings of a server that trusts a new operator, and the credentials of one of its users.
func newOperator(t *testing.T) (settings, credentials string) {
	operator, operatorID, _ := newKey(t, nkeys.CreateOperator)
	account, accountID, _ := newKey(t, nkeys.CreateAccount)
	_, systemID, _ := newKey(t, nkeys.CreateAccount)
	_, userID, seed := newKey(t, nkeys.CreateUser)
	sign := func(claims jwt.Claims, key nkeys.KeyPair) string {
		token, err := claims.Encode(key)
		must.Succeed(t, err)
		return token
	}
	file, err := jwt.FormatUserConfig(sign(jwt.NewUserClaims(userID), account), seed)
	must.Succeed(t, err)
	return fmt.Sprintf("operator: %q\nsystem_account: %s\nresolver: MEMORY\nresolver_preload: {%s: %q, %s: %q}",
		sign(jwt.NewOperatorClaims(operatorID), operator), systemID,
		accountID, sign(jwt.NewAccountClaims(accountID), operator), systemID, sign(jwt.NewAccountClaims(systemID), operator)), secretFile(t, file)
}

func TestLogins(t *testing.T) {
	t.Parallel()
	_, user, seed := newKey(t, nkeys.CreateUser)
	_, _, otherSeed := newKey(t, nkeys.CreateUser)
	operator, credentials := newOperator(t)
	_, otherCredentials := newOperator(t)
	certs := testserver.NewCerts(t)
	serverTLS := fmt.Sprintf("tls {cert_file: %q, key_file: %q, ca_file: %q, timeout: 60, verify: ", certs.Server.PEM, certs.Server.Key, certs.CA.PEM)
	trust := fmt.Sprintf("truststore: %s, truststore_password: %s", certs.CA.JKS, testserver.StorePassword)
	const password, refused = "authorization {user: u, password: right, timeout: 60}", "uthorization"
	for name, c := range map[string]struct{ server, right, wrong, want string }{
		"user":    {password, "username: u, password: right", "username: u, password: canary", refused},
		"options": {password, "options: {io.nats.client.username: u, io.nats.client.password: right, io.nats.client.timeout: 60000}", "options: {username: u, password: canary}", refused},
		"token":   {"authorization {token: right, timeout: 60}", "token: right", "token: canary", refused},
		"nkey": {fmt.Sprintf("authorization {users = [{nkey: %s}], timeout: 60}", user),
			"nkey: " + secretFile(t, seed), "nkey: " + secretFile(t, otherSeed), refused},
		"credentials": {operator, "credentials: " + credentials, "credentials: " + otherCredentials, refused},
		"tls":         {serverTLS + "false}", "tls: {" + trust + "}", "options: {secure: true}", "tls.truststore"},
		"mutual tls": {serverTLS + "true}", fmt.Sprintf("tls: {%s, keystore: %s, keystore_password: %s}", trust, certs.Client.PKCS12, testserver.StorePassword),
			"tls: {" + trust + "}", "tls.keystore"},
		"no tls": {"", "connect_timeout: 1m", "tls: {" + trust + "}", "does not offer"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testserver.StartNATS(t, c.server)
			if report := newJob(t, "url: "+server.URL+", "+c.right, publishOne).run(); report.Components["out"].RowsIn != 1 {
				t.Errorf("report: %+v", report)
			}
			j := newJob(t, "url: "+server.URL+", "+c.wrong, publishOne)
			said := j.fails(c.want) + j.logged()
			// A server that refuses a certificate may hang up before its reason can be read, which is worth a retry.
			if strings.Contains(said, "canary") || name != "mutual tls" && strings.Contains(j.logged(), "retry") {
				t.Errorf("a wrong login must be final, and print no secret: %s", said)
			}
		})
	}
}

func TestServerListsAndAServerThatIsDown(t *testing.T) {
	t.Parallel()
	server := testserver.StartNATS(t)
	down := testserver.StartNATS(t)
	down.Stop()
	received := listen(t, server.Connect(), "ids")
	newJob(t, fmt.Sprintf("url: [%s, %s]", down.URL, server.URL), publishOne).run()
	newJob(t, fmt.Sprintf("url: '%s, %s'", down.URL, server.Address), publishOne).run()
	same(t, lines(received()), []string{`ids {"id":0}`, `ids {"id":0}`})

	j := newJob(t, "url: nats://u:canary@"+down.Address+", options: {reconnect.max: 1, reconnect.wait: 1}", publishOne)
	if said := j.fails("connection refused"); strings.Contains(said+j.logged(), "canary") || !strings.Contains(said, down.Address) {
		t.Errorf("the error should name the server and hide the password: %s\n%s", said, j.logged())
	}
}

func TestASilentServerLeavesTheNextItsTurn(t *testing.T) {
	t.Parallel()
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	must.Succeed(t, err)
	defer silent.Close()
	newJob(t, fmt.Sprintf("url: [%s, %s], connect_timeout: 1s", silent.Addr(), testserver.StartNATS(t).URL), publishOne).run()
}

func TestEmbeddedServerKeepsItsStreamsBetweenRuns(t *testing.T) {
	t.Parallel()
	j := newJob(t, "url: embedded", `
	rows: {type: generate, rows: 5, columns: {id: n}}
	out: {type: nats_output, from: rows, connection: bus, subject: ids, stream: S}`)
	j.run()
	j.run()
	j.write("url: embedded", `
	in: {type: nats_input, connection: bus, stream: S, schema: {id: long}, stop: drained}
	out: {type: collect, from: in}`)
	j.run()
	same(t, j.got("out"), append(numbered("%d", 0, 4), numbered("%d", 0, 4)...))
}

func TestFaultsInSettings(t *testing.T) {
	t.Parallel()
	input := func(settings string) string {
		return "\n\tin: {type: nats_input, connection: bus, schema: {id: long}, " + settings + "}\n\tout: {type: collect, from: in}"
	}
	output := func(settings string) string {
		return "\n\trows: {type: generate, rows: 1, columns: {id: n}}\n\tout: {type: nats_output, from: rows, connection: bus, " + settings + "}"
	}
	const plain, streaming = "url: embedded", "cluster_id: c"
	for _, c := range []struct{ connection, body, want string }{
		{"url: 'http://u:canary@h'", publishOne, "a url looks like"},
		{"url: 'nats://u:can,ary@h:1'", publishOne, "a url looks like"},
		{"username: u, token: canary", publishOne, "only one of"},
		{"password: canary", publishOne, "needs username"},
		{"client_id: a", publishOne, "add cluster_id"},
		{"cluster_id: c, client_id: a.b", publishOne, "only letters"},
		{"url: embedded, cluster_id: c", publishOne, "not NATS Streaming"},
		{"options: {io.nats.client.opentls: true}", publishOne, "always verified"},
		{"options: {timeot: 1}", publishOne, "timeout"},
		{"options: {pinginterval: soon}", publishOne, "milliseconds"},
		{plain, input("queue_group: q"), "subject is required"},
		{plain, input("subject: a..b"), "empty token"},
		{plain, input("subject: a, durable: d"), "add stream"},
		{plain, input("subject: a, stop: drained"), "only JetStream"},
		{plain, input("subject: a, metadata: {n: sequence}"), "have no sequence"},
		{plain, input("stream: S, durable: a.b"), "no dot"},
		{plain, input("stream: S, queue_group: q"), "same durable"},
		{plain, input("stream: S, start_at: yesterday"), "start_at is first"},
		{streaming, input("subject: 'a.*'"), "wildcard"},
		{streaming, input("subject: a, durable: d"), "add client_id"},
		{plain, output("subject: 'a.*'"), "wildcard"},
		{plain, output("subject: a, create_stream: true"), "add stream"},
		{plain, output("subject: '{{id}}.a', stream: S, create_stream: true"), "fixed token"},
		{plain, output("subject: a, stream: S, message_id: \"'x'\""), "reads no column"},
		{plain, output("subject: a, headers: {'a b': c}"), "name of a header"},
		{streaming, output("subject: a, headers: {a: b}"), "not for NATS Streaming"},
	} {
		_, err := newJob(t, c.connection, c.body).load()
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "canary") {
			t.Errorf("%s%s\ngave %v, want %q", c.connection, c.body, err, c.want)
		}
	}
}
