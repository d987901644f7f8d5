package nats

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobrun/jobrun/components"
)

const partitionToken = "{{partition}}"

// planPartitions says how copies of the job share the input. It leaves a subject that matches all partitions.
func (in *Input) planPartitions(p *components.Plan) {
	marked := slices.Contains(strings.Split(in.subject(), "."), partitionToken)
	switch {
	case in.Partitions == 0 && strings.Contains(in.subject(), partitionToken):
		p.Fault("subject", "%s needs partitions, which says how many there are", partitionToken)
	case in.Partitions == 0:
	case p.Given("partitions") && (in.Stream == "" || in.Durable == ""):
		p.Fault("partitions", "partitions needs stream and durable, since the state of each is kept in JetStream")
	case marked && strings.Count(in.subject(), partitionToken) == 1:
		in.partitioned = in.subject()
	case strings.Contains(in.subject(), partitionToken):
		p.Fault("subject", "%s must be one whole token of the subject", partitionToken)
	default: // as in the partitioned consumer groups of orbit.go
		in.partitioned = partitionToken + "." + cmp.Or(in.subject(), ">")
	}
	if in.partitioned != "" {
		in.Subjects = []string{in.subjectOf("*")}
	}
}

func (in *Input) subjectOf(partition string) string {
	return strings.Replace(in.partitioned, partitionToken, partition, 1)
}

// Own implements [cluster.Owner].
func (in *Input) Own(partition int) {
	in.owned = true
	if in.partitioned != "" {
		number := strconv.Itoa(partition)
		in.Subjects, in.Durable = []string{in.subjectOf(number)}, in.Durable+"-"+number
	}
}

var partitionFunction = regexp.MustCompile(`^\{\{\s*[pP]artition\s*\(\s*(\d+)`)

// checkPartitions looks for signs that the stream has messages in partitions that no run would read.
func (in *Input) checkPartitions(ctx context.Context, c *conn, stream jetstream.Stream) error {
	if in.partitioned == "" {
		return nil
	}
	if transform := stream.CachedInfo().Config.SubjectTransform; transform != nil {
		tokens := strings.Split(transform.Destination, ".")
		given := slices.Index(strings.Split(in.partitioned, "."), partitionToken)
		switch at := slices.IndexFunc(tokens, partitionFunction.MatchString); {
		case at < 0:
		case at != given:
			return fmt.Errorf("stream %s stores its messages as %q; put %s at that place in subject",
				in.Stream, transform.Destination, partitionToken)
		case partitionFunction.FindStringSubmatch(tokens[at])[1] != strconv.Itoa(in.Partitions):
			return fmt.Errorf("stream %s stores its messages as %q, but partitions is %d; make the numbers equal",
				in.Stream, transform.Destination, in.Partitions)
		}
	}
	beyond := in.subjectOf(strconv.Itoa(in.Partitions))
	last, err := c.lastMessage(ctx, stream, beyond)
	if err == nil && last.Sequence > 0 {
		return fmt.Errorf("stream %s has messages on %q, but partitions are numbered from 0 to %d; raise partitions",
			in.Stream, beyond, in.Partitions-1)
	}
	return err
}
