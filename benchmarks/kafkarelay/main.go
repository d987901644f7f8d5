// Command kafkarelay copies records from the topic orders to another, and does nothing else. It commits
// its offsets once the copies are confirmed, which is at-least-once delivery.
//
//	kafkarelay BROKER TOPIC COUNT
package main

import (
	"context"
	"log"
	"os"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: kafkarelay BROKER TOPIC COUNT")
	}
	ctx, topic := context.Background(), os.Args[2]
	left, err := strconv.Atoi(os.Args[3])
	check(err)
	client, err := kgo.NewClient(kgo.SeedBrokers(os.Args[1]), kgo.ConsumeTopics("orders"), kgo.ConsumerGroup(topic),
		kgo.DisableAutoCommit(), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	check(err)
	defer client.Close()
	confirmed := func(_ *kgo.Record, err error) { check(err) }
	for committed := time.Now(); left > 0; {
		fetches := client.PollFetches(ctx)
		check(fetches.Err())
		for r := range fetches.RecordsAll() {
			r.Topic = topic
			client.Produce(ctx, r, confirmed)
			left--
		}
		if left <= 0 || time.Since(committed) > 100*time.Millisecond {
			check(client.Flush(ctx))
			check(client.CommitUncommittedOffsets(ctx))
			committed = time.Now()
		}
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
