package tests

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/jobrun/jobrun/internal/testserver"
)

func TestAvroFilesAreAppendedToAndInferred(t *testing.T) {
	w := newWorkspace(t)
	const job = `components:
  rows: {type: generate, rows: 2, columns: {id: n, price: "cast(n / 4 AS decimal(6,2))"}}
  out: {type: file_output, from: rows, path: out.avro, if_exists: append, compression: %s}`
	w.write("job.yaml", fmt.Sprintf(job, "zstd"))
	w.run("job.yaml").expect(0)
	w.run("job.yaml").expect(0)
	w.write("show.yaml", w.run("infer", "out.avro").expect(0).stdout)
	expectText(t, w.read("show.yaml"), "decimal(6,2)")
	if got := w.run("show.yaml").expect(0).stdout; got != strings.Repeat(`{"id":0,"price":0.00}`+"\n"+`{"id":1,"price":0.25}`+"\n", 2) {
		t.Errorf("got %s", got)
	}
	w.run(w.write("other.yaml", fmt.Sprintf(job, "none"))).expect(1, "another schema or compression")
	whole := w.read("out.avro")
	w.write("out.avro", whole[:len(whole)-3])
	w.run("job.yaml").expect(1, "cut short")
	w.run("show.yaml").expect(1, "cut short after row 2")
}

// registryBed has a stand-in for Kafka, and one for the registry.
type registryBed struct {
	*workspace
	kafka    *testserver.Kafka
	registry *srfake.Registry
	down     atomic.Bool
}

func newRegistryBed(t *testing.T, topics ...string) *registryBed {
	b := &registryBed{workspace: newWorkspace(t), kafka: testserver.StartKafkaStandIn(t, nil)}
	b.registry = srfake.New(srfake.WithAuth("Bearer canary"))
	t.Cleanup(b.registry.Close)
	b.registry.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
		down := b.down.Load()
		if down {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		return down
	})
	for _, topic := range topics {
		b.kafka.CreateTopic(t, topic, 1)
	}
	return b
}

// job has REGISTRY for the settings that reach it.
func (b *registryBed) job(components string) string {
	return b.write("job.yaml", fmt.Sprintf("name: job\nconnections: {k: {type: kafka, url: %q}}\ncomponents:\n  %s", b.kafka.Addr,
		strings.ReplaceAll(components, "REGISTRY", fmt.Sprintf("url: %q, token: canary, retry_for: 0s", b.registry.URL()))))
}

func (b *registryBed) seed(subject string, version, id int, language sr.SchemaType, text string, references ...sr.SchemaReference) {
	text = strings.ReplaceAll(text, "'", `"`)
	b.registry.SeedSchema(subject, version, id, sr.Schema{Type: language, Schema: text, References: references})
}

func (b *registryBed) expectOutput(want ...string) {
	b.t.Helper()
	if got := b.lines("out.jsonl"); !slices.Equal(got, want) {
		b.t.Errorf("the output has %q, want %q", got, want)
	}
}

const readsTopic = `in: {type: kafka_input, connection: k, topic: orders, group: g, stop: drained, format: {type: %s, registry: {REGISTRY}}}
  out: {type: file_output, from: in, path: out.jsonl}
  why: {type: map, from: in.reject, columns: {reason: reason}}
  bad: {type: file_output, from: why, path: bad.jsonl}`

func TestAvroMessagesOfSeveralVersionsKeepTheirOrder(t *testing.T) {
	b := newRegistryBed(t, "orders")
	b.seed("side", 1, 6, sr.TypeAvro, `{'type':'enum','name':'x.Side','symbols':['BUY','SELL']}`)
	b.seed("orders-value", 1, 7, sr.TypeAvro, `{'type':'record','name':'Order','fields':[{'name':'n','type':'int'}]}`)
	b.seed("orders-value", 2, 8, sr.TypeAvro,
		`{'type':'record','name':'Order','fields':[{'name':'id','aliases':['n'],'type':'long'},
			{'name':'side','type':'x.Side','default':'BUY'}]}`,
		sr.SchemaReference{Name: "x.Side", Subject: "side", Version: 1})
	b.kafka.Send(t, "orders", 0, []string{
		"\x00\x00\x00\x00\x08\x02\x02", "\x00\x00\x00\x00\x07\x04", "{}", "\x00\x00\x00\x00\x63\x02", "\x00\x00\x00\x00\x08\x06",
		"\x00\x00\x00\x00\x08\x08\x02",
	})
	b.job(fmt.Sprintf(readsTopic, "avro"))
	b.run("check", "job.yaml").expect(0, "--connect")
	b.run("job.yaml").expect(0)
	b.expectOutput(`{"id":1,"side":"SELL"}`, `{"id":2,"side":"BUY"}`, `{"id":4,"side":"SELL"}`)
	expectText(t, b.read("bad.jsonl"), "does not start with a zero", "does not have the schema with the id 99", "ends within a value")
}

func TestARegistryThatIsDownFailsTheRunAndRejectsNothing(t *testing.T) {
	b := newRegistryBed(t, "plain", "orders")
	b.kafka.Send(t, "plain", 0, []string{`{"id":1}`, `{"id":2}`})
	const relay = `in: {type: kafka_input, connection: k, topic: plain, group: relay, stop: drained, schema: {id: long}}
  out: {type: kafka_output, from: in, connection: k, topic: orders, format: {type: avro, registry: {REGISTRY, register: %t}}}`
	b.run(b.job(fmt.Sprintf(relay, false))).expect(1, `does not have the subject "orders-value"`, "register: true")
	b.job(fmt.Sprintf(relay, true))
	b.run("check", "job.yaml", "--connect").expect(0)
	b.down.Store(true)
	b.run("job.yaml").expect(1, "registry.retry_for")
	if b.registry.SubjectExists("orders-value") {
		t.Fatal("the schema was registered too early")
	}
	b.down.Store(false)
	b.run("job.yaml").expect(0)

	b.job(strings.Replace(fmt.Sprintf(readsTopic, "avro"), "stop:", "schema: {id: long}, stop:", 1))
	b.down.Store(true)
	b.run("job.yaml", "--state", "reader").expect(1, "registry.retry_for")
	b.down.Store(false)
	b.run("job.yaml", "--state", "reader").expect(0)
	b.expectOutput(`{"id":1}`, `{"id":2}`)
	if rejects := b.read("bad.jsonl") + b.read(".state/jobrun/job/rejects.jsonl"); rejects != "" {
		t.Errorf("got the rejects %s", rejects)
	}
}

func TestProtobufAndJSONHaveTheRegistrysFraming(t *testing.T) {
	const write = `rows: {type: generate, rows: 1, columns: {id: n + 5, at: "struct(1.5d AS x)"}}
  out: {type: kafka_output, from: rows, connection: k, topic: orders, format: {type: %s, registry: {REGISTRY, register: %t}}}`
	b := newRegistryBed(t, "orders")
	b.seed("point", 1, 2, sr.TypeProtobuf, `syntax = 'proto3'; message Point { double x = 1; }`)
	b.seed("orders-value", 1, 3, sr.TypeProtobuf,
		`syntax = 'proto3'; import 'point.proto'; message Ping { int64 n = 1; } message Order { int64 id = 1; Point at = 2; }`,
		sr.SchemaReference{Name: "point.proto", Subject: "point", Version: 1})
	b.run(b.job(fmt.Sprintf(write, "protobuf, message: Order", false))).expect(0)
	if got := b.kafka.Values(t, "orders"); !strings.HasPrefix(got[0], "\x00\x00\x00\x00\x03\x02\x02\x08\x05") {
		t.Errorf("got %q", got)
	}
	b.kafka.Send(t, "orders", 0, []string{"\x00\x00\x00\x00\x03\x00\x08\x01"})
	b.run(b.job(fmt.Sprintf(readsTopic, "protobuf, message: Order")), "--state", "reader").expect(0)
	b.expectOutput(`{"id":5,"at":{"x":1.5}}`)
	expectText(t, b.read("bad.jsonl"), "is a Ping, and the job reads Order")

	b = newRegistryBed(t, "orders")
	b.run(b.job(fmt.Sprintf(write, "json", true))).expect(0)
	if got := b.kafka.Values(t, "orders"); !slices.Equal(got, []string{"\x00\x00\x00\x00\x01" + `{"id":5,"at":{"x":1.5}}`}) {
		t.Errorf("got %q", got)
	}
	b.seed("orders-value", 2, 9, sr.TypeJSON, `{'type':'object','definitions':{'P':{'properties':{'x':{'type':'number'}}}},'properties':{
		'at':{'oneOf':[{'type':'null'},{'$ref':'#/definitions/P'}]},'id':{'type':'integer'},
		'tags':{'type':'array','items':{'type':'string'}}}}`)
	b.run(b.job(fmt.Sprintf(readsTopic, "json")), "--state", "reader").expect(0)
	b.expectOutput(`{"at":{"x":1.5},"id":5,"tags":null}`)
}
