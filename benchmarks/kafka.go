package main

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/jobrun/jobrun/internal/orders"
	"github.com/jobrun/jobrun/internal/testserver"
)

var kafkaWorkload = workload{
	name: "kafka", rows: 1_000_000, warmUp: true, prepare: kafkaContenders,
	comparisons: []comparison{
		beside("bento", wall), beside("bento", cpu), {of: ours, to: "relay", cost: wall}, {of: ours, to: "relay", cost: cpu},
	},
}

const (
	kafkaPartitions = 4
	bentoIdle       = 5 * time.Second
)

// kafkaContenders each read the same topic in a new group, and write a new topic. Only jobrun does so exactly once.
func kafkaContenders(r *rig, rows int) []contender {
	k := testserver.StartApacheKafka(r, 1, rows < distinctOrders)
	k.CreateTopic(r, "orders", kafkaPartitions)
	bodies := orders.New(1).JSON(min(rows, distinctOrders))
	for sent := 0; sent < rows; sent += len(bodies) {
		var records []*kgo.Record
		for i, body := range bodies[:min(len(bodies), rows-sent)] {
			records = append(records, &kgo.Record{Topic: "orders", Partition: int32(i % kafkaPartitions), Value: body})
		}
		k.Produce(r, records...)
	}
	var topic string
	runs := 0
	timed := func(copyTopic func(dir string) sample) func(string) sample {
		return func(dir string) sample {
			if topic != "" {
				k.DeleteTopic(r, topic)
			}
			runs++
			topic = fmt.Sprint("out", runs)
			k.CreateTopic(r, topic, kafkaPartitions)
			s := copyTopic(dir)
			s.Rows = rows
			return s
		}
	}
	written := func(string) string {
		var got digest
		for part := range slices.Chunk(k.Records(r, topic), 10_000) {
			var lines bytes.Buffer
			for _, record := range part {
				lines.Write(record.Value)
			}
			r.must(got.addJSON(&lines))
		}
		return got.String()
	}
	return []contender{
		{name: ours, output: written, run: timed(func(dir string) sample {
			s, _ := r.job(dir, r.workloadFile("kafka.yaml"), rows, "url="+k.Addr, "out="+topic)
			return s
		})},
		{name: "bento", needs: "bento", output: written, run: timed(func(dir string) sample {
			s, _ := r.time(dir, []string{"KAFKA_URL=" + k.Addr, "OUT=" + topic, "IDLE=" + bentoIdle.String()}, r.bentoCommand("kafka")...)
			s.Seconds -= bentoIdle.Seconds()
			return s
		})},
		{name: "relay", run: timed(func(dir string) sample {
			s, _ := r.time(dir, nil, r.program("./benchmarks/kafkarelay"), k.Addr, topic, strconv.Itoa(rows))
			if copied := len(k.Records(r, topic)); copied != rows {
				r.Fatalf("the relay copied %d records, not %d", copied, rows)
			}
			return s
		})},
	}
}
