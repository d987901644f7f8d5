package kafka_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
)

// toFile takes the topic and the input's further settings.
const toFile = `
	in: {type: kafka_input, connection: bus, schema: {id: long}, topic: %s, %s}
	out: {type: file_output, from: in, path: out.jsonl, if_exists: append}`

func drainedGroup() string { return "stop: drained, group: " + newName() }

func recordsKeepTheirMetadata(t *testing.T, k *testserver.Kafka) {
	topic, at := newTopic(t, k, 2), time.Now().Truncate(time.Second).Add(123*time.Millisecond).UTC()
	headers := []kgo.RecordHeader{{Key: "h", Value: []byte("first")}, {Key: "h", Value: []byte("last")}}
	records := []*kgo.Record{
		{Key: []byte("a"), Value: []byte(`{"id":1}`), Headers: headers},
		{Key: []byte("gone")},
		{Key: []byte{0xff}, Value: []byte(`{"id":3}`)},
		{Value: []byte(`no`)},
		{Key: []byte{}, Value: []byte(`{"id":5}`)},
	}
	for _, r := range records {
		r.Topic, r.Partition, r.Timestamp = topic, 1, at
	}
	k.Produce(t, records...)

	j := newJob(t, k.Addr, toFile+`
	bad: {type: file_output, from: in.reject, path: bad.csv}`, topic,
		"stop: drained, metadata: {p: partition, o: offset, t: time, k: key, h: header.h, gone: tombstone}")
	j.run()
	row := `{"id":%s,"p":1,"o":%d,"t":"` + at.Format(time.RFC3339Nano) + `","k":%q,"h":%s,"gone":%t}`
	same(t, j.lines("out.jsonl"), []string{
		fmt.Sprintf(row, "1", 0, "a", `"last"`, false), fmt.Sprintf(row, "null", 1, "gone", "null", true),
		fmt.Sprintf(row, "5", 4, "", "null", false),
	})
	bad := j.lines("bad.csv")
	equal(t, "rejects", len(bad)-1, 2)
	equal(t, bad[1], strings.Contains(bad[1], "key_bytes") && strings.Contains(bad[1], "partition 1, offset 2"), true)

	j = newJob(t, k.Addr, toFile, topic, "stop: drained, metadata: {k: key_bytes}")
	counts := j.run().Components["in"]
	same(t, j.lines("out.jsonl"), []string{`{"id":1,"k":"YQ=="}`, `{"id":3,"k":"/w=="}`, `{"id":5,"k":""}`})
	equal(t, "the tombstone and the bad value are rejects", counts.Rejected, 2)
}

func onlyCommittedRecordsAreRead(t *testing.T, k *testserver.Kafka) {
	topic := newTopic(t, k, 1)
	producer := k.Client(t, kgo.TransactionalID(newName()), kgo.DefaultProduceTopic(topic), kgo.TransactionTimeout(10*time.Minute))
	begin := func(id int) {
		must.Succeed(t, producer.BeginTransaction())
		must.Succeed(t, producer.ProduceSync(t.Context(), kgo.StringRecord(ids(id, id+1)[0])).FirstErr())
	}
	begin(0)
	must.Succeed(t, producer.EndTransaction(t.Context(), kgo.TryCommit))
	begin(99)
	must.Succeed(t, producer.EndTransaction(t.Context(), kgo.TryAbort))
	begin(1)

	j := newJob(t, k.Addr, toFile, topic, drainedGroup())
	j.run()
	same(t, j.lines("out.jsonl"), ids(0, 1))
	must.Succeed(t, producer.EndTransaction(t.Context(), kgo.TryCommit))
	same(t, k.Values(t, topic), ids(0, 2))
	equal(t, "lag", j.run().Components["in"].Lag, 0)
	same(t, j.lines("out.jsonl"), ids(0, 2))
}

func startAtAppliesToANewGroupOnly(t *testing.T, k *testserver.Kafka) {
	topic, now := newTopic(t, k, 1), time.Now().Truncate(time.Second)
	for i, row := range ids(0, 3) {
		k.Produce(t, &kgo.Record{Topic: topic, Value: []byte(row), Timestamp: now.Add(time.Duration(i-3) * time.Minute)})
	}
	byTime := newJob(t, k.Addr, toFile, topic, "stop: drained, start_at: "+now.Add(-2*time.Minute).Format(time.RFC3339))
	byTime.run()
	same(t, byTime.lines("out.jsonl"), ids(1, 3))

	j := newJob(t, k.Addr, toFile, topic, "start_at: new, "+drainedGroup())
	j.run()
	k.Send(t, topic, 0, ids(3, 4))
	addPartitions(t, k, topic, 2)
	k.Send(t, topic, 1, ids(4, 5))
	j = j.elsewhere()
	j.run()
	sameSet(t, j.lines("out.jsonl"), ids(3, 5))
}

func addPartitions(t *testing.T, k *testserver.Kafka, topic string, total int) {
	t.Helper()
	updated, err := k.Admin.UpdatePartitions(t.Context(), total, topic)
	must.Succeed(t, err)
	must.Succeed(t, updated.Error())
	k.AwaitPartitions(t, topic, total)
}

func topicsAndPartitionsAreFound(t *testing.T, k *testserver.Kafka) {
	prefix := newName()
	jobs := []*job{
		newJob(t, k.Addr, toFile, `"`+prefix+`.*"`, "start_at: new, group: "+newName()),
		newJob(t, k.Addr, toFile, `"^`+prefix+`[.][ab]"`, "start_at: new"),
	}
	var runs []*running
	for _, j := range jobs {
		runs = append(runs, j.start())
		must.Await(t, "the start", func() bool { return j.logged("started") > 0 })
	}
	k.CreateTopic(t, prefix+"-other", 1)
	k.Send(t, prefix+"-other", 0, ids(90, 91))
	k.CreateTopic(t, prefix+".a", 1)
	k.Send(t, prefix+".a", 0, ids(0, 2))
	for _, j := range jobs {
		j.await(2)
	}
	addPartitions(t, k, prefix+".a", 2)
	k.Send(t, prefix+".a", 1, ids(2, 4))
	for i, j := range jobs {
		j.await(4)
		runs[i].stop()
		same(t, j.lines("out.jsonl"), ids(0, 4))
	}
}

// aMemberThatRestartsGetsNewPartitions leaves a member in the group as a kill does, with a session that outlasts the test.
func aMemberThatRestartsGetsNewPartitions(t *testing.T, k *testserver.Kafka) {
	topic, group := newTopic(t, k, 1), newName()
	k.Send(t, topic, 0, ids(0, 2))
	j := newJob(t, k.Addr, toFile, topic, "session_timeout: 5m, stop: drained, group: "+group)
	j.run()
	token := must.Get(os.ReadFile(must.Get(filepath.Glob(filepath.Join(j.dir, "state", "*.components", "in", "token")))[0]))
	name := strings.Fields(j.text)[1]
	dead := k.Client(t, kgo.ConsumerGroup(group), kgo.InstanceID(fmt.Sprintf("jobrun-%s-in-%s", name, token)),
		kgo.ConsumeTopics(topic), kgo.Balancers(kgo.StickyBalancer()), kgo.SessionTimeout(5*time.Minute), kgo.DisableAutoCommit())
	must.Await(t, "the member", func() bool {
		groups, err := k.Admin.DescribeGroups(t.Context(), group)
		return err == nil && groups[group].State == "Stable"
	})
	dead.Close()

	addPartitions(t, k, topic, 2)
	k.Send(t, topic, 1, ids(2, 4))
	j.run()
	same(t, j.lines("out.jsonl"), ids(0, 4))
}

func lostRecordsAreCounted(t *testing.T, k *testserver.Kafka) {
	topic := newTopic(t, k, 1)
	k.Send(t, topic, 0, ids(0, 5))
	j := newJob(t, k.Addr, toFile, topic, drainedGroup())
	j.run()
	k.Send(t, topic, 0, ids(90, 97))
	k.Purge(t, topic)
	k.Send(t, topic, 0, ids(5, 8))
	report := j.run()
	equal(t, "dropped", report.Components["in"].Dropped, 7)
	equal(t, "a loss changes the exit code", report.ExitCode != executor.ExitOK, true)
	equal(t, "dropped by the next run", j.run().Components["in"].Dropped, 0)

	// The new topic gets more records than the old one had, so that the position would fit it.
	j.text = strings.Replace(j.text, "stop: drained,", "", 1)
	r := j.start()
	k.Send(t, topic, 0, ids(8, 9))
	j.await(9)
	k.DeleteTopic(t, topic)
	k.CreateTopic(t, topic, 1)
	k.Send(t, topic, 0, ids(9, 40))
	j.await(40)
	equal(t, "dropped with the old topic", r.stop().Components["in"].Dropped, 1)
	same(t, j.lines("out.jsonl"), ids(0, 40))
}

func moveGroup(t *testing.T, k *testserver.Kafka, group, topic string, at int64) {
	t.Helper()
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, at, -1)
	must.Await(t, "an empty group", func() bool { return k.Admin.CommitAllOffsets(t.Context(), group, offsets) == nil })
}

func anAdministratorCanMoveTheGroup(t *testing.T, k *testserver.Kafka) {
	from, to, group := newTopic(t, k, 1), newTopic(t, k, 1), newName()
	k.Send(t, from, 0, ids(0, 6))
	j := newJob(t, k.Addr, toFile+`
	copy: {type: kafka_output, from: in, connection: bus, topic: %s}`, from, "stop: drained, group: "+group, to)
	j.run()
	moveGroup(t, k, group, from, 4)
	j.run()
	j.run()
	want := slices.Concat(ids(0, 6), ids(4, 6))
	same(t, j.lines("out.jsonl"), want)
	same(t, k.Values(t, to), want)

	// To the job, this is a log that has lost its last records.
	moveGroup(t, k, group, from, 9)
	equal(t, "dropped", j.run().Components["in"].Dropped, 3)
	k.Send(t, from, 0, ids(6, 7))
	j.run()
	same(t, k.Values(t, to), append(want, ids(6, 7)...))
}

func TestLagIsReportedAndAPreviewJoinsNoGroup(t *testing.T) {
	t.Parallel()
	k := testserver.StartKafkaStandIn(t, nil)
	topic := newTopic(t, k, 2)
	spread(t, k, topic, 2, 0, 10)
	j := newJob(t, k.Addr, `
	in: {type: kafka_input, connection: bus, schema: {id: long}, topic: %s, group: g, stop: drained}
	gate: {type: gate, from: in}
	out: {type: discard, from: gate}`, topic)

	report, err := must.Get(j.load(true)).Run(t.Context())
	must.Succeed(t, err)
	equal(t, "rows of the preview", report.Components["in"].RowsOut, 10)
	equal(t, "groups", len(must.Get(k.Admin.ListGroups(t.Context()))), 0)

	release := j.hold()
	r := j.start()
	must.Await(t, "the lag", func() bool { return r.counts("in").Lag == 10 })
	release()
	equal(t, "lag at the end", r.wait().Components["in"].Lag, 0)
}

func TestTheEmbeddedBrokerKeepsItsTopics(t *testing.T) {
	t.Parallel()
	writer := newJob(t, "embedded", `
	in: {type: file_input, path: in.jsonl, schema: {id: long}}
	out: {type: kafka_output, from: in, connection: bus, topic: orders}`)
	writer.write("in.jsonl", strings.Join(ids(0, 3), "\n"))
	reader := newJob(t, "embedded", toFile, "orders", drainedGroup())
	reader.dir = writer.dir
	for range 2 {
		writer.run()
		reader.run()
	}
	same(t, reader.lines("out.jsonl"), slices.Concat(ids(0, 3), ids(0, 3)))
	equal(t, "warnings", reader.logged("not Apache Kafka"), 2)
}

func TestMistakesAreRefused(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ connection, input, output, want string }{
		{"", "topic: a", "topic: b", "url is required"},
		{"url: 'http://h:1'", "topic: a", "topic: b", "not for Kafka"},
		{"url: 'u:p@h:1'", "topic: a", "topic: b", "the login goes in username"},
		{"url: h, sasl: plain", "topic: a", "topic: b", "needs username and password"},
		{"url: h, token: t, username: u", "topic: a", "topic: b", "give only one"},
		{"url: embedded, token: t", "topic: a", "topic: b", "takes no login"},
		{"url: h", "topic: 'a b'", "topic: b", "not a topic's name"},
		{"url: h", "topic: a, start_at: earliest", "topic: b", "start_at is first"},
		{"url: h", "topic: a, partitions: 2", "topic: b", "partitions needs group"},
		{"url: h", "topic: a, metadata: {k: kye}", "topic: b", `"key"`},
		{"url: h", "topic: 'a*'", "topic: ab", "go round for ever"},
		{"url: h", "topic: '*'", "topic: 'copy.{{id}}'", "go round for ever"},
		{"url: h", "topic: a", "topic: 'b/{{id}}'", "not a topic's name"},
		{"url: h", "topic: a", "topic: b, key: '{{id}}'", "without braces"},
		{"url: h", "topic: a", "topic: b, time: id", "must be a timestamp"},
		{"url: h", "topic: a", "topic: b, tombstone: id > 1", "add key"},
		{"url: h", "topic: a", "topic: b, partitions: 3", "add create_topic"},
	} {
		_, err := newJobWith(t, c.connection, `
	in: {type: kafka_input, connection: bus, schema: {id: long}, %s}
	out: {type: kafka_output, from: in, connection: bus, %s}`, c.input, c.output).load(false)
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestAMissingTopicFailsTheRun(t *testing.T) {
	t.Parallel()
	k := testserver.StartKafkaStandIn(t, nil)
	newJob(t, k.Addr, toFile, "absent", "group: g").fails("topic absent does not exist")
	newJob(t, k.Addr, fromFile, "topic: absent").withRows(ids(0, 1)).fails("add create_topic: true")
}
