package kafka_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
)

// fromFile takes the output's settings.
const fromFile = `
	in: {type: file_input, path: in.jsonl, schema: {id: long}}
	out: {type: kafka_output, from: in, connection: bus, %s}`

func (j *job) withRows(rows []string) *job {
	j.write("in.jsonl", strings.Join(rows, "\n")+"\n")
	return j
}

func (j *job) spools() []string {
	return must.Get(filepath.Glob(filepath.Join(j.dir, "state", "*.components", "out", "spool-*")))
}

func TestAUserWhoMayOnlyWriteIsToldWhatToDo(t *testing.T) {
	t.Parallel()
	write := kfake.ACL{
		Resource: kmsg.ACLResourceTypeTopic, Name: "t", Pattern: kmsg.ACLResourcePatternTypeLiteral,
		Operation: kmsg.ACLOperationWrite, Allow: true,
	}
	k := testserver.StartKafkaStandIn(t, kgo.SASL(plain.Auth{User: "test", Pass: "test"}.AsMechanism()), kfake.EnableSASL(),
		kfake.EnableACLs(), kfake.Superuser("PLAIN", "test", "test"), kfake.User("PLAIN", "app", "secret", write))
	k.CreateTopic(t, "t", 1)
	login := fmt.Sprintf("url: %q, username: app, password: secret", k.Addr)
	newJobWith(t, login, fromFile, "topic: t").withRows(ids(0, 3)).fails("transactions: false")
	newJobWith(t, login, toFile, "t", drainedGroup()).fails("let this user")
	newJobWith(t, login, fromFile, "topic: t, transactions: false").withRows(ids(0, 3)).run()
	same(t, k.Values(t, "t"), ids(0, 3))
}

// TestARelayMarksTheRowsOfOneRecord has records of several rows on both sides, and a crash after they were committed.
func TestARelayMarksTheRowsOfOneRecord(t *testing.T) {
	t.Parallel()
	k := testserver.StartKafkaStandIn(t, nil)
	from, to := newTopic(t, k, 1), newTopic(t, k, 1)
	k.Send(t, from, 0, []string{`{"id":[0,1,2]}`, `{"id":[3]}`})
	j := newJob(t, k.Addr, `
	in: {type: kafka_input, connection: bus, schema: {id: list<long>}, topic: %s, %s}
	each: {type: explode, from: in, column: id}
	out: {type: kafka_output, from: each, connection: bus, topic: %s, format: arrow}
	slow: {type: gate, from: each}
	other: {type: discard, from: slow}`, from, drainedGroup(), to)
	j.hold()
	r := j.start()
	r.awaitRows("out", 4)
	r.crash()
	j.gate.Store(nil)
	k.Send(t, from, 0, []string{`{"id":[4,5]}`})
	equal(t, "rows left out", j.run().Components["out"].Duplicates, 4)
	reader := newJob(t, k.Addr, toFile, to, "stop: drained, format: arrow")
	reader.run()
	same(t, reader.lines("out.jsonl"), ids(0, 6))
}

func whatATopicWouldRefuseIsRejected(t *testing.T, k *testserver.Kafka) {
	topic := newTopic(t, k, 1, "max.message.bytes", "2000", "cleanup.policy", "compact")
	at := time.Now().Truncate(time.Second).UTC()
	row := func(topic, key, payload, at string) string {
		return strings.Join([]string{topic, key, payload, at}, ",")
	}
	j := newJob(t, k.Addr, `
	in: {type: file_input, path: in.csv, schema: {topic: string, key: string, payload: string, at: timestamp}}
	out:
	  {type: kafka_output, from: in, connection: bus, topic: "{{topic}}", key: key, time: at, format: raw, compression: zstd,
	   tombstone: payload IS NULL, headers: {size: "{{length(payload)}}", from: test}}
	bad: {type: file_output, from: out.reject, path: bad.jsonl}`)
	j.write("in.csv", strings.Join([]string{
		"topic,key,payload,at",
		row(topic, "a", "one", at.Format(time.RFC3339)),
		row(topic, "b", strings.Repeat("x", 2000), ""),
		row(topic, "", "keyless", ""),
		row(topic, "a", "", ""),
		row("absent", "c", "x", ""),
		row("a/b", "c", "x", ""),
		row("__consumer_offsets", "c", "x", ""),
		row(topic, "c", "x", "1969-12-31T00:00:00Z"),
		row(topic, "d", strings.Repeat("y", 1800), ""),
	}, "\n"))
	j.run()

	records := k.Records(t, topic)
	var got []string
	for _, r := range records {
		got = append(got, fmt.Sprintf("%s %.3s %t %s", r.Key, r.Value, r.Value == nil, r.Headers))
	}
	same(t, got, []string{"a one false [{size 3} {from test}]", "a  true [{from test}]", "d yyy false [{size 1800} {from test}]"})
	equal(t, "time", records[0].Timestamp.UTC(), at)
	bad := j.lines("bad.jsonl")
	reasons := []string{"max.message.bytes", "has no key", "does not exist", "not a topic's name", "is kept for", "before 1970"}
	equal(t, "rejects", len(bad), len(reasons))
	for i, reason := range reasons {
		equal(t, reason, strings.Contains(bad[i], reason), true)
	}
}

func aFailedRunPublishesNothing(t *testing.T, k *testserver.Kafka) {
	topic := newName()
	j := newJob(t, k.Addr, fromFile, "create_topic: true, partitions: 1, topic: "+topic)
	j.withRows(append(ids(0, 9000), `{"id":"bad"}`)).fails("bad")
	equal(t, "spools", len(j.spools()), 0)
	j.withRows(ids(0, 9000)).run()
	j.withRows(ids(9000, 9001)).run()
	same(t, k.Values(t, topic), ids(0, 9001))
}

// relayed takes the topic to read, the input's further settings, and the topic to write.
const relayed = `
	in: {type: kafka_input, connection: bus, schema: {id: long}, topic: %s, %s}
	out: {type: kafka_output, from: in, connection: bus, topic: %s, key: id %% 4}`

// aRelayLeavesOutWhatItHadCommitted crashes with rows in the topic that the file beside it has not got.
func aRelayLeavesOutWhatItHadCommitted(t *testing.T, k *testserver.Kafka) {
	from, to := newTopic(t, k, 2), newTopic(t, k, 1)
	spread(t, k, from, 2, 0, 100)
	j := newJob(t, k.Addr, relayed+`
	slow: {type: gate, from: in}
	file: {type: file_output, from: slow, path: out.jsonl, if_exists: append}`, from, drainedGroup(), to)
	j.hold()
	r := j.start()
	r.awaitRows("out", 1)
	r.crash()
	committed := int64(len(k.Values(t, to)))

	j.gate.Store(nil)
	spread(t, k, from, 2, 100, 200)
	equal(t, "rows left out", j.run().Components["out"].Duplicates, committed)
	sameSet(t, k.Values(t, to), ids(0, 200))
	sameSet(t, j.lines("out.jsonl"), ids(0, 200))
}

// inOrder checks that a topic has each row once, and those of a key in their order.
func inOrder(t *testing.T, k *testserver.Kafka, topic string, rows int) {
	t.Helper()
	var got, want [4][]string
	for _, r := range k.Records(t, topic) {
		got[r.Key[0]-'0'] = append(got[r.Key[0]-'0'], string(r.Value))
	}
	for id, row := range ids(0, rows) {
		want[id%4] = append(want[id%4], row)
	}
	same(t, slices.Concat(got[:]...), slices.Concat(want[:]...))
}

// copiesSharePartitions has a copy join while the first holds a batch, and later has the first crash.
func copiesSharePartitions(t *testing.T, k *testserver.Kafka) {
	from, to, group := newTopic(t, k, 4), newTopic(t, k, 2), newName()
	first := newJob(t, k.Addr, `
	in: {type: kafka_input, connection: bus, schema: {id: long}, topic: %s, group: %s}
	gate: {type: gate, from: in}
	out: {type: kafka_output, from: gate, connection: bus, topic: %s, key: id %% 4}`, from, group, to)
	second := first.elsewhere()
	release := first.hold()
	a := first.start()
	spread(t, k, from, 4, 0, 400)
	must.Await(t, "a batch at the gate", first.held.Load)
	b := second.start()
	must.Await(t, "a rebalance", func() bool {
		groups, _ := k.Admin.DescribeGroups(t.Context(), group) // without an answer, it is asked again
		return len(groups[group].Members) == 2 || second.logged("joined") > 0
	})
	release()
	must.Await(t, "the second copy's share", func() bool { return second.logged("partitions=\"["+from) > 0 })
	rows := 400
	for ; b.counts("out").RowsOut == 0; rows += 400 {
		spread(t, k, from, 4, rows, rows+400)
		awaitCommitted(t, k, group, int64(rows+400))
	}
	spread(t, k, from, 4, rows, rows+400)
	a.crash()
	awaitCommitted(t, k, group, int64(rows+400))
	b.stop()
	inOrder(t, k, to, rows+400)
}

func awaitCommitted(t *testing.T, k *testserver.Kafka, group string, records int64) {
	t.Helper()
	must.Await(t, "the group's offsets", func() bool {
		time.Sleep(20 * time.Millisecond)
		return k.Committed(t, group) == records
	})
}

const spoiledCommits = 4

// spoilCommits makes every third EndTxn of the stand-in fail, a few times.
// In turn it is refused, or is committed without an answer.
func spoilCommits(t *testing.T, k *testserver.Kafka) (spoiled *atomic.Int64) {
	spoiled = new(atomic.Int64)
	var requests int
	var passing atomic.Bool
	own := k.Client(t)
	k.StandIn.ControlKey(int16(kmsg.EndTxn), func(request kmsg.Request) (kmsg.Response, error, bool) {
		k.StandIn.KeepControl()
		if passing.Load() {
			return nil, nil, false
		}
		requests++
		if requests%3 != 2 || spoiled.Load() == spoiledCommits {
			return nil, nil, false
		}
		if spoiled.Add(1)%2 == 0 {
			passing.Store(true)
			again := *request.(*kmsg.EndTxnRequest)
			k.StandIn.SleepControl(func() { _, _ = again.RequestWith(background, own) })
			passing.Store(false)
		}
		response := request.ResponseKind().(*kmsg.EndTxnResponse)
		response.ErrorCode = kerr.UnknownServerError.Code
		return response, nil, true
	})
	return spoiled
}

func TestACommitInDoubtRepeatsNoRow(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ top, more string }{
		"in transactions that span batches": {},
		"beside a file":                     {more: "\n\tfile: {type: file_output, from: in, path: out.jsonl, if_exists: append}"},
		"written ahead":                     {top: "single_copy: true\n"},
		"written ahead in the state topic":  {top: "state_in: bus\ntakeover_after: 10m\n"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			k := testserver.StartKafkaStandIn(t, nil)
			from, to, group := newTopic(t, k, 4), newTopic(t, k, 2), newName()
			spoiled := spoilCommits(t, k)
			j := newJob(t, k.Addr, relayed+"%s", from, "group: "+group, to, c.more)
			j.text = c.top + j.text
			r, rows := j.start(), 0
			for last := false; !last; rows += 40 {
				last = spoiled.Load() == spoiledCommits
				spread(t, k, from, 4, rows, rows+40)
				awaitCommitted(t, k, group, int64(rows+40))
			}
			r.stop()
			inOrder(t, k, to, rows)
			if c.more != "" {
				sameSet(t, j.lines("out.jsonl"), ids(0, rows))
			}
		})
	}
}

// TestTheNextRunPublishesWhatWasWrittenAhead has the broker refuse the transactions of a run that has consumed its file.
func TestTheNextRunPublishesWhatWasWrittenAhead(t *testing.T) {
	t.Parallel()
	k := testserver.StartKafkaStandIn(t, nil)
	topic := newTopic(t, k, 1)
	var refusing atomic.Bool
	k.StandIn.ControlKey(int16(kmsg.EndTxn), func(request kmsg.Request) (kmsg.Response, error, bool) {
		k.StandIn.KeepControl()
		response := request.ResponseKind().(*kmsg.EndTxnResponse)
		response.ErrorCode = kerr.TransactionalIDAuthorizationFailed.Code
		return response, nil, refusing.Load()
	})
	j := newJob(t, k.Addr, fromFile, "topic: "+topic).withRows(ids(0, 50))
	j.text = strings.Replace(j.text, "path: in.jsonl", "path: in.jsonl, only_new: true", 1)
	refusing.Store(true)
	j.fails("transactions: false")
	refusing.Store(false)

	spools := j.spools()
	whole := must.Get(os.ReadFile(spools[0]))
	must.Succeed(t, os.WriteFile(spools[0], whole[:len(whole)-1], 0o600))
	j.fails("--reset out")
	must.Succeed(t, os.WriteFile(spools[0], whole, 0o600))
	j.run()
	j.run()
	same(t, k.Values(t, topic), ids(0, 50))
}
