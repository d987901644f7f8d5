package kafka

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/tlsconf"
)

// final marks a fault that no retry mends.
type final struct{ error }

func (f final) Unwrap() error { return f.error }

func finalf(format string, args ...any) error { return final{fmt.Errorf(format, args...)} }

const (
	checkLogin     = "check username, password and sasl"
	noTransactions = "or give kafka_output `transactions: false`, which may repeat rows after a crash"
)

// remedies has the refusals that a user must act on. Any other is mended by a retry, a new producer or joining the group again.
var remedies = map[*kerr.Error]string{
	kerr.SaslAuthenticationFailed:           checkLogin,
	kerr.UnsupportedSaslMechanism:           "set sasl to a mechanism that the broker offers",
	kerr.IllegalSaslState:                   "this port takes no login; remove it, or use the broker's SASL port",
	kerr.TopicAuthorizationFailed:           "let this user use the topic; for an output that includes Read, " + noTransactions,
	kerr.GroupAuthorizationFailed:           "let this user read the job's group and those that start with jobrun-, " + noTransactions,
	kerr.TransactionalIDAuthorizationFailed: "let this user write the transactional ids that start with jobrun-, " + noTransactions,
	kerr.ClusterAuthorizationFailed:         "give this user the permission",
	kerr.InvalidTransactionTimeout:          "lower response_timeout to the broker's transaction.max.timeout.ms",
	kerr.InvalidSessionTimeout:              "set session_timeout within the broker's group.min.session.timeout.ms and its maximum",
	kerr.InconsistentGroupProtocol:          "another kind of program uses this group; choose another",
	kerr.FencedInstanceID:                   "another process runs with a copy of this state folder; give each its own",
	kerr.GroupMaxSizeReached:                "run fewer copies",
	kerr.InvalidGroupID:                     "choose another group",
	kerr.InvalidTopicException:              "choose another topic",
	kerr.MessageTooLarge:                    "raise the topic's max.message.bytes, or let this user describe its configuration",
	kerr.RecordListTooLarge:                 "raise the topic's segment.bytes",
	kerr.InvalidRecord:                      "a compacted topic needs a key",
	kerr.InvalidTimestamp:                   "widen the topic's message.timestamp.before.max.ms or message.timestamp.after.max.ms",
	kerr.OffsetMetadataTooLarge:             "raise the broker's offset.metadata.max.bytes",
	kerr.PolicyViolation:                    "have an administrator create the topic",
	kerr.InvalidReplicationFactor:           "have an administrator create the topic",
	kerr.InvalidConfig:                      "have an administrator create the topic",
	kerr.UnsupportedCompressionType:         "choose another compression",
	kerr.UnsupportedVersion:                 "the broker is too old",
}

// classify marks a fault as passing, unless it is known to last.
func classify(err error) error {
	if err == nil || components.IsPassing(err) || errors.As(err, new(final)) {
		return err
	}
	if refusal := tlsconf.Refusal(err); refusal != nil {
		return final{refusal}
	}
	if refusal, ok := errors.AsType[*kerr.Error](err); ok && remedies[refusal] != "" {
		return finalf("%w; %s", err, remedies[refusal])
	}
	if large, ok := errors.AsType[*kgo.ErrDecompressTooLarge](err); ok {
		return finalf("the batch at offset %d of %s inflates past the limit of %d MiB; to go on without it, set the group's offset to %d",
			large.Offset, partitionID{large.Topic, large.Partition}, maxBatchBytes>>20, large.NextOffset)
	}
	if errors.As(err, new(*fs.PathError)) {
		return final{err}
	}
	return components.Passing(err)
}

// isRebalance reports whether a group refused a member because it is forming anew.
func isRebalance(err error) bool {
	return slices.ContainsFunc([]error{kerr.RebalanceInProgress, kerr.IllegalGeneration, kerr.UnknownMemberID},
		func(target error) bool { return errors.Is(err, target) })
}
