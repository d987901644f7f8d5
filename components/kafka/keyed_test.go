package kafka_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/cluster"
	"github.com/jobrun/jobrun/components/kafka"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/testserver"
)

// counted takes the topic, the input's further settings, and the topic for the number of rows of each key in each ten seconds.
const counted = `
	in: {type: kafka_input, connection: bus, schema: {k: int, s: long}, topic: %s, %s}
	counts: {type: aggregate, from: in, group_by: [k], window: {time: timestamp_millis(s * 1000), size: 10s},
	  columns: {n: count(*)}}
	out: {type: kafka_output, from: counts, connection: bus, topic: %s, columns: [k, window_start, n]}`

// sendSeconds gives a partition a row of its own key for each second.
func sendSeconds(t *testing.T, k *testserver.Kafka, topic string, partition int32, first, end int) {
	t.Helper()
	var rows []string
	for second := first; second < end; second++ {
		rows = append(rows, fmt.Sprintf(`{"k":%d,"s":%d}`, partition, second))
	}
	k.Send(t, topic, partition, rows)
}

func fullWindows(keys, end int) (rows []string) {
	for key := range keys {
		for second := 0; second < end; second += 10 {
			start := time.Unix(int64(second), 0).UTC().Format(time.RFC3339)
			rows = append(rows, fmt.Sprintf(`{"k":%d,"window_start":%q,"n":10}`, key, start))
		}
	}
	return rows
}

// aLaggingPartitionMakesNoRowLate also has the partitions' times come back from a journal, and from a snapshot.
func aLaggingPartitionMakesNoRowLate(t *testing.T, k *testserver.Kafka) {
	from, to, group := newTopic(t, k, 2), newTopic(t, k, 1), newName()
	j := newJob(t, k.Addr, counted, from, "group: "+group, to)
	j.text = "takeover_after: 10m\n" + j.text
	sendSeconds(t, k, from, 0, 0, 101)
	r := j.start()
	awaitCommitted(t, k, group, 101)
	sendSeconds(t, k, from, 1, 0, 25)
	awaitCommitted(t, k, group, 126)
	r.crash()

	j.text = strings.Replace(j.text, "group:", "stop: drained, group:", 1)
	for _, seconds := range [][2]int{{25, 55}, {55, 101}} {
		sendSeconds(t, k, from, 1, seconds[0], seconds[1])
		equal(t, "late rows", j.run().Components["counts"].Rejected, 0)
	}
	sameSet(t, k.Values(t, to), fullWindows(2, 100))
}

// Rows that the step rejects must not shift the later ones of their batch to another partition.
func TestRejectsDoNotMixPartitionsUp(t *testing.T) {
	t.Parallel()
	k := testserver.StartKafkaStandIn(t, nil)
	for slow := range int32(2) { // either may come first in the batch
		from, to := newTopic(t, k, 2), newTopic(t, k, 1)
		k.Send(t, from, slow, slices.Repeat([]string{`{"k":9,"s":null}`}, 20))
		sendSeconds(t, k, from, slow, 0, 5)
		sendSeconds(t, k, from, 1-slow, 0, 41)
		j := newJob(t, k.Addr, counted, from, drainedGroup(), to)
		plain := j.text
		j.text = "batch: {rows: 66, wait: 1m}\n" + plain
		equal(t, "rejects", j.run().Components["counts"].Rejected, 20)
		j.text = plain
		sendSeconds(t, k, from, slow, 5, 41)
		j.run()
		sameSet(t, k.Values(t, to), fullWindows(2, 40))
	}
}

func aKeyedJobPassesOn(t *testing.T, k *testserver.Kafka) {
	from, to, group := newTopic(t, k, 4), newTopic(t, k, 1), newName()
	first := newJob(t, k.Addr, counted, from, "partitions: 2, group: "+group, to)
	second := first.elsewhere()
	send := func(start, end int) {
		for partition := range int32(4) {
			sendSeconds(t, k, from, partition, start, end)
		}
	}
	a := first.start()
	send(0, 25)
	awaitCommitted(t, k, group, 4*25)
	b := second.start()
	must.Await(t, "the second copy's share", func() bool { return second.logged("msg=started") > 0 })
	send(25, 55)
	a.crash()
	send(55, 101)
	awaitCommitted(t, k, group, 4*101)
	b.stop()
	sameSet(t, k.Values(t, to), fullWindows(4, 100))
}

func theStateTopicFences(t *testing.T, k *testserver.Kafka) {
	ctx, job := t.Context(), "a.b "+newName()
	open := func() cluster.Store {
		c := &kafka.Connection{Endpoint: components.Endpoint{
			URLs: []components.URL{components.URL(k.Addr)}, ConnectTimeout: time.Minute, ResponseTimeout: time.Minute,
		}}
		c.Plan(&components.Plan{Job: &components.Job{Name: job}})
		store := patiently(t, func() (cluster.Store, error) { return c.OpenStore(ctx, true) })
		t.Cleanup(func() { _ = store.Close() })
		return store
	}
	last := func(store cluster.Store) uint64 {
		return patiently(t, func() (uint64, error) {
			sequence, _, err := store.Last(ctx, "0")
			return sequence, err
		})
	}
	add := func(store cluster.Store, after uint64, entry string) uint64 {
		return patiently(t, func() (uint64, error) {
			sequence, err := store.Append(ctx, "0", after, []byte(entry))
			if errors.Is(err, cluster.ErrFenced) {
				return 0, nil
			}
			return sequence, err
		})
	}
	read := func() string {
		store := open()
		end := last(store)
		return patiently(t, func() (entries string, err error) {
			err = store.Read(ctx, "0", 0, end, func(_ uint64, entry []byte) error {
				entries += string(entry)
				return nil
			})
			return entries, err
		})
	}

	former, next := open(), open()
	a := add(former, last(former), "a")
	b := add(next, last(next), "b")
	equal(t, "the former leader's entry", add(former, a, "x"), 0)
	topic := strings.TrimPrefix(next.String(), "topic ")
	k.Produce(t, &kgo.Record{Topic: topic, Partition: 1, Key: fmt.Append(nil, a), Value: []byte("y")})
	c := add(next, b, "c")
	equal(t, "entries", read(), "abc")

	add(next, c, "d")
	must.Succeed(t, next.Trim(ctx, "0", c))
	equal(t, "the former leader's entry after a trim", add(former, b, "z"), 0)
	equal(t, "entries after a trim", read(), "cd")
}

// patiently repeats a call after passing faults, as the executor would.
func patiently[T any](t *testing.T, call func() (T, error)) (result T) {
	t.Helper()
	var err error
	must.Await(t, "an answer", func() bool {
		result, err = call()
		return !components.IsPassing(err)
	})
	must.Succeed(t, err)
	return result
}
