package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

const (
	// defaultMaxBytes is Kafka's default for max.message.bytes, and maxRecordBytes the most that jobrun writes whatever that is.
	defaultMaxBytes = 1048588
	maxRecordBytes  = 64 << 20
)

// topicRules is what a topic demands of a record. One that broke them would take its whole transaction with it.
type topicRules struct {
	name      string
	maxBytes  int
	compacted bool
	// A record's time may lie this many milliseconds before or after the broker's clock.
	before, after int64
	// retention is how many milliseconds after its time the broker may delete a record.
	retention int64
}

// topicBook has the rules of the topics that an output has written to. It is safe for concurrent use.
type topicBook struct {
	mu    sync.Mutex
	rules map[string]*topicRules
	// limits outlasts forget, since a client asks for them when it likes.
	limits map[string]int
}

func (b *topicBook) known(topic string) *topicRules {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.rules[topic]
}

func (b *topicBook) add(rules *topicRules) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.rules == nil {
		b.rules, b.limits = map[string]*topicRules{}, map[string]int{}
	}
	b.rules[rules.name], b.limits[rules.name] = rules, rules.maxBytes
}

// limit returns the last known maxBytes of a topic, or zero.
func (b *topicBook) limit(topic string) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.limits[topic]
}

func (b *topicBook) forget() {
	b.mu.Lock()
	defer b.mu.Unlock()
	clear(b.rules)
}

// absentTopic is the fault of an output's topic that does not exist.
type absentTopic string

func (a absentTopic) Error() string {
	return fmt.Sprintf("topic %s does not exist; create it, or add create_topic: true", string(a))
}

// rulesOf asks about a topic unless it is known, and creates it if the job says so.
func (o *Output) rulesOf(ctx context.Context, topic string) (*topicRules, error) {
	if rules := o.topics.known(topic); rules != nil {
		return rules, nil
	}
	var rules *topicRules
	err := o.Connection.ask(ctx, func(ctx context.Context) (err error) {
		rules, err = describeTopic(ctx, o.admin, topic)
		if errors.As(err, new(absentTopic)) && o.CreateTopic {
			if err := createTopic(ctx, o.admin, topic, o.newPartitions()); err != nil {
				return err
			}
			rules, err = describeTopic(ctx, o.admin, topic)
		} else if errors.As(err, new(absentTopic)) {
			return final{err}
		}
		return err
	})
	if err == nil {
		o.topics.add(rules)
	}
	return rules, err
}

// describeTopic assumes Kafka's defaults for a user who may not see a topic's configuration.
func describeTopic(ctx context.Context, admin *kadm.Client, topic string) (*topicRules, error) {
	metadata, err := admin.Metadata(ctx, topic)
	if err == nil {
		err = metadata.Topics[topic].Err
	}
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		return nil, absentTopic(topic)
	}
	if err != nil {
		return nil, fmt.Errorf("topic %s: %w", topic, err)
	}
	config, err := topicConfig(ctx, admin, topic)
	number := func(key string, otherwise int64) int64 {
		if n, err := strconv.ParseInt(config[key], 10, 64); err == nil {
			return n
		}
		return otherwise
	}
	rules := &topicRules{
		name:      topic,
		maxBytes:  int(min(number("max.message.bytes", defaultMaxBytes), maxRecordBytes)),
		compacted: strings.Contains(config["cleanup.policy"], "compact"),
		before:    math.MaxInt64,
		after:     math.MaxInt64,
		retention: math.MaxInt64,
	}
	if config["message.timestamp.type"] != "LogAppendTime" {
		either := number("message.timestamp.difference.max.ms", math.MaxInt64) // before Kafka 4
		rules.before = min(either, number("message.timestamp.before.max.ms", either))
		rules.after = min(either, number("message.timestamp.after.max.ms", either))
		if kept := number("retention.ms", -1); kept >= 0 && strings.Contains(config["cleanup.policy"], "delete") {
			rules.retention = kept
		}
	}
	return rules, err
}

// topicConfig returns nothing if the user may not see it.
func topicConfig(ctx context.Context, admin *kadm.Client, topic string) (map[string]string, error) {
	described, err := admin.DescribeTopicConfigs(ctx, topic)
	if errors.Is(err, kerr.TopicAuthorizationFailed) {
		return nil, nil
	}
	config := map[string]string{}
	for _, resource := range described {
		err = errors.Join(err, resource.Err)
		for _, entry := range resource.Configs {
			config[entry.Key] = entry.MaybeValue()
		}
	}
	return config, err
}

// createTopic makes a topic with the broker's defaults, also for the partitions unless there are some.
func createTopic(ctx context.Context, admin *kadm.Client, topic string, partitions int32) error {
	return createTopicWith(ctx, admin, topic, cmp.Or(partitions, -1), -1, nil)
}

// createTopicWith returns once the topic can be seen. Another job may have made it first.
func createTopicWith(
	ctx context.Context, admin *kadm.Client, topic string, partitions int32, replicas int16, config map[string]*string,
) error {
	_, err := admin.CreateTopic(ctx, partitions, replicas, config, topic)
	if err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
		return fmt.Errorf("creating topic %s: %w", topic, err)
	}
	for {
		metadata, err := admin.Metadata(ctx, topic)
		if err != nil || metadata.Topics[topic].Err == nil {
			return err
		}
		time.Sleep(20 * time.Millisecond)
	}
}
