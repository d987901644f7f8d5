package nats_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobrun/jobrun/internal/testserver"
)

const loops = "go round for ever"

// relay is an input and an output that gets its rows.
func relay(name, in, out string) string {
	return fmt.Sprintf(`
	%[1]s: {type: nats_input, connection: bus, schema: {id: long}, %[2]s}
	%[1]s_out: {type: nats_output, from: %[1]s, %[3]s}`, name, in, out)
}

func TestCheckRefusesAJobThatReadsWhatItWrites(t *testing.T) {
	t.Parallel()
	const bus = "connection: bus, "
	for body, refused := range map[string]bool{
		relay("a", "subject: x", bus+"subject: x"):                                                                                                 true,
		relay("a", "subject: 'x.>'", bus+"subject: x.y.z, stream: S"):                                                                              true,
		relay("a", "stream: S, durable: d", bus+"subject: x, stream: S"):                                                                           true,
		relay("a", "stream: S, subject: 'x.*'", bus+"subject: x.y"):                                                                                true,
		relay("a", "stream: S, subject: x.1", bus+"subject: 'x.{{id}}', stream: S"):                                                                false,
		relay("a", "subject: x.n1.y", bus+"subject: 'x.n{{tokens(id)}}'"):                                                                          false,
		relay("a", "subject: [w, 'x.*']", bus+"subject: 'x.{{id}}'"):                                                                               true,
		relay("a", "subject: ask, metadata: {to: reply}", bus+"subject: '{{to}}'"):                                                                 false,
		strings.Replace(relay("a", "subject: x", bus+"subject: x"), "from: a", "from: few", 1) + "\n\tfew: {type: filter, from: a, where: id < 3}": false,
		relay("a", "subject: x", "connection: {type: nats, url: 127.0.0.1}, subject: x"):                                                           true,
		relay("a", "subject: x", bus+"subject: y") + relay("b", "subject: y", bus+"subject: x"):                                                    true,

		relay("a", "subject: x", bus+"subject: y") + relay("b", "subject: y", bus+"subject: z"): false,
		relay("a", "subject: 'x.*'", bus+"subject: 'x.{{id}}.done'"):                            false,
		relay("a", "stream: S, subject: x.new", bus+"subject: 'x.done-{{id}}', stream: S"):      false,
		relay("a", "subject: x.new.y", bus+"subject: 'x.done-{{tokens(id)}}'"):                  false,
		relay("a", "stream: S, subject: '>'", bus+"subject: x"):                                 false,
		relay("a", "stream: S", bus+"subject: x, stream: T"):                                    false,
		relay("a", "subject: x", "connection: {type: nats, url: 'localhost:4223'}, subject: x"): false,
		relay("a", "subject: x", "connection: {type: nats, username: other}, subject: x"):       false,
		relay("a", "subject: x", "connection: {type: nats, cluster_id: c}, subject: x"):         false,
		relay("a", "stream: S", "connection: {type: nats, domain: hub}, subject: x, stream: S"): false,
		publishOne + relay("a", "subject: ids", bus+"subject: x"):                               false,
	} {
		_, err := newJob(t, "url: localhost", body).load()
		if refused != (err != nil) || refused && !strings.Contains(err.Error(), loops) {
			t.Errorf("%s\ngave %v", body, err)
		}
	}
	if _, err := newJob(t, "cluster_id: c", relay("a", "subject: x", bus+"subject: x")).load(); err == nil {
		t.Error("a loop in NATS Streaming passed")
	}
}

func TestAJobThatSendsEachElementOfAListBackIsAccepted(t *testing.T) {
	t.Parallel()
	_, err := newJob(t, "url: localhost", `
	in: {type: nats_input, connection: bus, subject: tree, schema: {children: list<string>}}
	each: {type: explode, from: in, column: children}
	out: {type: nats_output, from: each, connection: bus, subject: tree, format: raw}`).load()
	if err != nil {
		t.Error(err)
	}
}

func TestALoopThatOnlyTheServerKnowsOfIsRefusedAtTheStart(t *testing.T) {
	t.Parallel()
	server := testserver.StartNATS(t, users("secret"))
	js := server.JetStream()
	createStream(t, js, idStream)
	createStream(t, js, jetstream.StreamConfig{Name: "COPY", Mirror: &jetstream.StreamSource{Name: "S"}})
	createStream(t, js, jetstream.StreamConfig{
		Name: "T", Subjects: []string{"in.*"},
		SubjectTransform: &jetstream.SubjectTransformConfig{Source: "in.*", Destination: "{{partition(1,1)}}.t.{{wildcard(1)}}"},
	})
	store(t, js, "ids", numbered(idRow, 1, 1))
	url, bus := "url: "+server.URL, "connection: bus, "
	otherUser := fmt.Sprintf("connection: {type: nats, %s, username: job, password: secret}, ", url)
	for _, body := range []string{
		relay("a", "stream: S", bus+"subject: other"),
		relay("a", "stream: S", otherUser+"subject: other, stream: S"),
		relay("a", "stream: COPY", bus+"subject: ids, stream: S"),
		relay("a", "stream: T, subject: 0.t.x", bus+"subject: in.x, stream: T"),
		relay("a", "stream: S", bus+"subject: in.x") + relay("b", "stream: T", bus+"subject: ids"),
	} {
		newJob(t, url, body).fails(loops)
	}
	for _, body := range []string{
		relay("a", "stream: S, stop: drained", bus+"subject: elsewhere"),
		relay("a", "stream: T, subject: 0.t.x, stop: drained", bus+"subject: in.y, stream: T"),
		relay("a", "stream: S, subject: ids, stop: drained", bus+"subject: other, stream: S"),
	} {
		newJob(t, url, body).run()
	}
}
