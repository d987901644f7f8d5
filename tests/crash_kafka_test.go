//go:build linux

package tests

import (
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/jobrun/jobrun/internal/testserver"
)

const kafkaSettings = `type: kafka_input, connection: kafka, topic: SIDE, group: SIDE`

// topicBranches returns the branches that also go to a topic. The sources that are left out differ little from these.
func (r *rig) topicBranches() (names []string) {
	for _, branch := range r.branches {
		if slices.Contains([]string{"kafka", "jetstream", "move_to", "watch", "eftl"}, r.source.name) &&
			slices.Contains([]string{"plain", "bars", "pairs"}, branch.name) {
			names = append(names, branch.name)
		}
	}
	return names
}

// useKafka gives the job its topics, on a stand-in behind a proxy.
func (r *rig) useKafka(job string) string {
	if r.topicBranches() == nil {
		return job
	}
	r.kafka = testserver.StartKafkaStandIn(r.t, nil)
	addr := r.proxy(r.kafka.Addr)
	r.kafka.Advertise(addr)
	for _, side := range r.sides {
		r.kafka.CreateTopic(r.t, side, 1)
	}
	for _, name := range r.topicBranches() {
		job += fmt.Sprintf("  %[1]s_topic: {type: kafka_output, from: %[1]s, connection: kafka, topic: %[1]s, "+
			"create_topic: true, partitions: 1}\n", name)
	}
	connection := fmt.Sprintf("  kafka: {type: kafka, url: %q, response_timeout: %s}\n", addr, 3*responseTimeout)
	return strings.Replace(job, "components:\n", connection+"components:\n", 1)
}

func (r *rig) feedTopic(side string, rows []string) { r.kafka.Send(r.t, side, 0, rows) }

func (r *rig) topicsAreRead() bool {
	return !slices.ContainsFunc(r.sides, func(side string) bool { return r.kafka.Committed(r.t, side) < int64(r.fed) })
}

func (r *rig) readTopics(all map[string][]string) {
	for _, name := range r.topicBranches() {
		all[name+" topic"] = r.kafka.Values(r.t, name)
	}
}

func (c *trial) truncateTopic() bool {
	if c.source.name != "kafka" {
		return false
	}
	var read kadm.Offsets
	read.AddOffset("a", 0, c.kafka.Committed(c.t, "a"), -1)
	_, err := c.kafka.Admin.DeleteRecords(c.t.Context(), read)
	c.must(err)
	return true
}

// addPartition spares a keyed job, whose windows would wait for the empty one.
func (c *trial) addPartition() bool {
	if c.source.name != "kafka" || len(c.sides) > 1 {
		return false
	}
	_, err := c.kafka.Admin.CreatePartitions(c.t.Context(), 1, "a")
	c.must(err)
	return true
}
