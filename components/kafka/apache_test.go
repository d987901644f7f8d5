package kafka_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
)

func TestOnApacheKafka(t *testing.T) {
	t.Parallel()
	k := testserver.StartApacheKafka(t, 3, true)
	t.Run("with all brokers", func(t *testing.T) {
		testBehaviours(t, k.Kafka)
		t.Run("logins", func(t *testing.T) { logins(t, k) })
		t.Run("other clients agree", func(t *testing.T) { otherClientsAgree(t, k) })
	})
	t.Run("a leader is lost", func(t *testing.T) { aLeaderIsLost(t, k) })
}

func logins(t *testing.T, k *testserver.ApacheKafka) {
	t.Parallel()
	topic := newTopic(t, k.Kafka, 1)
	k.Send(t, topic, 0, ids(0, 1))
	part := func(text string) string { return base64.RawURLEncoding.EncodeToString([]byte(text)) }
	token := part(`{"alg":"none"}`) + "." + part(fmt.Sprintf(`{"sub":"app","exp":%d}`, time.Now().Add(time.Hour).Unix())) + "."
	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, secret, _ := r.BasicAuth(); secret != "right" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"access_token":%q,"token_type":"bearer","expires_in":3600}`, token)
	}))
	defer issuer.Close()

	secure := fmt.Sprintf("url: %q, tls: {truststore: %q}, ", k.SecureAddr, k.Certs.CA.PEM)
	password := "username: app, password: " + testserver.KafkaPassword
	properties := fmt.Sprintf("bootstrap.servers=%s\nsecurity.protocol=SASL_SSL\n"+
		"ssl.truststore.location=%s\nssl.truststore.password=%s\nacks=1\n",
		k.SecureAddr, k.Certs.CA.JKS, testserver.StorePassword)
	for _, c := range []struct{ connection, properties, fault string }{
		{connection: secure + password},
		{connection: secure + password + ", sasl: scram-sha-512"},
		{connection: secure + "token: " + token},
		{properties: "sasl.mechanism=SCRAM-SHA-512\nsasl.jaas.config=a.ScramLoginModule required \\\n" +
			"  username=\"app\" \\\n  password='" + testserver.KafkaPassword + "';"},
		{properties: "sasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.token.endpoint.url=" + issuer.URL +
			"\nsasl.jaas.config=a.OAuthBearerLoginModule required clientId=\"app\" clientSecret=\"right\";"},
		{connection: secure + "username: app, password: wrong", fault: "check username, password and sasl"},
		{connection: secure + password + ", sasl: scram-sha-256", fault: "a mechanism that the broker offers"},
		{connection: secure + "oauth2: {client_id: app, client_secret: wrong, token_url: '" + issuer.URL + "'}",
			fault: "no token was issued"},
		{connection: fmt.Sprintf("url: 'ssl://%s', %s", k.SecureAddr, password), fault: "tls.truststore"},
		{connection: fmt.Sprintf("url: %q, %s", k.Addr, password), fault: "this port takes no login"},
	} {
		if c.properties != "" {
			c.connection = "properties: client.properties"
		}
		j := newJobWith(t, c.connection, toFile, topic, "stop: drained")
		j.write("client.properties", properties+c.properties)
		if c.fault != "" {
			j.fails(c.fault)
			continue
		}
		j.run()
		same(t, j.lines("out.jsonl"), ids(0, 1))
	}
}

// otherClientsAgree has Java's client and kcat read what jobrun wrote, and jobrun what they wrote.
func otherClientsAgree(t *testing.T, k *testserver.ApacheKafka) {
	t.Parallel()
	kcat := testserver.Require(t, "kcat", "Debian's kcat package")
	ours, javas, kcats := newTopic(t, k.Kafka, 7), newTopic(t, k.Kafka, 7), newTopic(t, k.Kafka, 1)
	printed := func(input string, command ...string) []string {
		program := exec.CommandContext(t.Context(), command[0], command[1:]...)
		program.Stdin = strings.NewReader(input)
		text, err := program.Output()
		must.Succeed(t, err)
		return strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
	}
	codecs := []string{"none", "gzip", "snappy", "lz4", "zstd"}
	for i, codec := range codecs {
		settings := fmt.Sprintf(`topic: %s, key: "concat('k', cast(id * id AS string))", headers: {h: "{{id}}"}, compression: %s`,
			ours, codec)
		newJob(t, k.Addr, fromFile, settings).withRows(ids(40*i, 40*i+40)).run()
		printed(strings.Join(ids(40*i, 40*i+40), "\n"), kcat, "-P", "-b", k.Addr, "-t", kcats, "-z", codec)
	}
	byJava := printed("", "java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", k.ClassPath,
		"testdata/Peer.java", k.Addr, ours, javas, "200")
	byKcat := printed("", kcat, "-C", "-e", "-b", k.Addr, "-t", ours, "-f", `%p %k %h %s\n`)
	sameSet(t, strings.Split(strings.ReplaceAll(strings.Join(byKcat, "\n"), " h=", " "), "\n"), byJava)

	// Each key is in the partition in which Java has put it.
	j := newJob(t, k.Addr, `
	in: {type: kafka_input, connection: bus, topic: %s, stop: drained, format: raw, schema: {v: string},
	  metadata: {p: partition, k: key, h: header.h}}
	out: {type: file_output, from: in, path: out.txt, format: {type: text, template: "{{p}} {{k}} {{h}} {{v}}"}}`, javas)
	j.run()
	sameSet(t, j.lines("out.txt"), byJava)

	j = newJob(t, k.Addr, toFile, kcats, "stop: drained")
	j.run()
	same(t, j.lines("out.jsonl"), ids(0, 200))
}

// ledByThird makes a topic with three replicas, all of whose partitions the third broker leads.
func ledByThird(t *testing.T, k *testserver.ApacheKafka, topic string, partitions int, config ...string) string {
	entry := kmsg.CreateTopicsRequestTopic{Topic: topic, NumPartitions: -1, ReplicationFactor: -1}
	for pair := range slices.Chunk(config, 2) {
		entry.Configs = append(entry.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: pair[0], Value: &pair[1]})
	}
	for partition := range int32(partitions) {
		entry.ReplicaAssignment = append(entry.ReplicaAssignment,
			kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: partition, Replicas: []int32{3, 1, 2}})
	}
	request := &kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{entry}, TimeoutMillis: 60_000}
	response, err := request.RequestWith(t.Context(), k.Client(t))
	must.Succeed(t, err)
	must.Succeed(t, kerr.ErrorForCode(response.Topics[0].ErrorCode))
	k.AwaitPartitions(t, topic, partitions)
	return topic
}

// aLeaderIsLost kills the broker that leads the input, the outputs and the state, while rows are on their way.
func aLeaderIsLost(t *testing.T, k *testserver.ApacheKafka) {
	from := ledByThird(t, k, newName(), 4)
	type copying struct {
		*running
		group, to string
	}
	var runs []copying
	var releases []func()
	var jobs []*job
	for _, top := range []string{"", "state_in: bus\n"} {
		group, to := newName(), ledByThird(t, k, newName(), 2)
		j := newJob(t, k.Addr, `
	in: {type: kafka_input, connection: bus, schema: {id: long}, topic: %s, group: %s}
	gate: {type: gate, from: in}
	out: {type: kafka_output, from: gate, connection: bus, topic: %s, key: id %% 4}`, from, group, to)
		if top != "" {
			ledByThird(t, k, "jobrun-state-job-"+strings.Fields(j.text)[1], 2, "retention.ms", "-1")
		}
		j.text = top + j.text
		jobs, runs = append(jobs, j), append(runs, copying{j.start(), group, to})
	}
	spread(t, k.Kafka, from, 4, 0, 400)
	for i, j := range jobs {
		awaitCommitted(t, k.Kafka, runs[i].group, 400)
		releases = append(releases, j.hold())
	}
	spread(t, k.Kafka, from, 4, 400, 800)
	for i, j := range jobs {
		must.Await(t, "a batch at the gate", j.held.Load)
		releases[i]()
	}
	k.KillThird()
	spread(t, k.Kafka, from, 4, 800, 1200)
	for _, r := range runs {
		awaitCommitted(t, k.Kafka, r.group, 1200)
		equal(t, "dropped", r.stop().Components["in"].Dropped, 0)
		inOrder(t, k.Kafka, r.to, 1200)
	}
}
