package kafka

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

const maxTopicName = 249

func notInTopic(r rune) bool {
	return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '.' && r != '_' && r != '-'
}

func checkTopic(name string) error {
	if name == "" || name == "." || name == ".." || len(name) > maxTopicName || strings.ContainsFunc(name, notInTopic) {
		return fmt.Errorf("%.100q is not a topic's name, which has up to %d letters, digits, dots, dashes and underscores",
			name, maxTopicName)
	}
	return nil
}

// subscription is the topics that an input reads.
type subscription struct {
	names    []string
	patterns []*regexp.Regexp
}

func subscribe(topics []string) (subscription, error) {
	var s subscription
	for _, topic := range topics {
		if !strings.HasPrefix(topic, "^") {
			if err := checkTopic(strings.ReplaceAll(topic, "*", "x")); err != nil {
				return s, fmt.Errorf("%w; a regular expression starts with ^", err)
			}
			if !strings.Contains(topic, "*") {
				s.names = append(s.names, topic)
				continue
			}
			topic = strings.ReplaceAll(regexp.QuoteMeta(topic), `\*`, ".*")
		}
		pattern, err := regexp.Compile("^(?:" + topic + ")$")
		if err != nil {
			return s, err
		}
		s.patterns = append(s.patterns, pattern)
	}
	if len(topics) == 0 {
		return s, errors.New("the list of topics is empty")
	}
	return s, nil
}

// reserved starts the topics of the brokers, and those with the state of jobs. No pattern matches them,
// nor can a row choose one.
var reserved = []string{"__", statePrefix}

func isReserved(topic string) bool {
	return slices.ContainsFunc(reserved, func(prefix string) bool { return strings.HasPrefix(topic, prefix) })
}

func (s subscription) has(topic string) bool {
	matches := slices.ContainsFunc(s.patterns, func(p *regexp.Regexp) bool { return p.MatchString(topic) })
	return slices.Contains(s.names, topic) || matches && !isReserved(topic)
}

// options subscribe a member of a group.
func (s subscription) options() []kgo.Opt {
	if len(s.patterns) == 0 {
		return []kgo.Opt{kgo.ConsumeTopics(s.names...)}
	}
	var expressions []string
	for _, name := range s.names {
		expressions = append(expressions, "^"+regexp.QuoteMeta(name)+"$")
	}
	for _, pattern := range s.patterns {
		expressions = append(expressions, pattern.String())
	}
	excluded := "^(" + strings.Join(reserved, "|") + ")"
	return []kgo.Opt{kgo.ConsumeRegex(), kgo.ConsumeTopics(expressions...), kgo.ConsumeExcludeTopics(excluded)}
}

// missingTopic is the fault of a named topic that does not exist.
type missingTopic string

func (m missingTopic) Error() string {
	return fmt.Sprintf("topic %s does not exist; create it first, as an output does with create_topic", string(m))
}

// find returns the topics that exist now.
func (s subscription) find(ctx context.Context, admin *kadm.Client) (kadm.TopicDetails, error) {
	asked := s.names
	if len(s.patterns) > 0 {
		asked = nil
	}
	metadata, err := admin.Metadata(ctx, asked...)
	if err != nil {
		return nil, err
	}
	for _, name := range s.names {
		if topic, found := metadata.Topics[name]; !found || errors.Is(topic.Err, kerr.UnknownTopicOrPartition) {
			return nil, missingTopic(name)
		}
	}
	for name, topic := range metadata.Topics {
		switch {
		case !s.has(name):
			delete(metadata.Topics, name)
		case topic.Err != nil:
			return nil, fmt.Errorf("topic %s: %w", name, topic.Err)
		}
	}
	return metadata.Topics, nil
}
