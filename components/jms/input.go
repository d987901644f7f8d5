package jms

import (
	"cmp"
	"slices"
	"strings"
	"sync"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/wire/mq"
)

// maxPrefetch is below the default of ActiveMQ's own client for a topic, which the broker's policies replace.
const maxPrefetch = 32766

// Input reads a queue or topic.
type Input struct {
	components.Input
	Connection *Connection       `yaml:"connection" required:"true" doc:"The jms connection."`
	Queue      []string          `yaml:"queue" doc:"The queue to read, or a list of queues."`
	Topic      string            `yaml:"topic" doc:"The topic to read, in place of a queue. Unless durable is given, what is sent while the job is not connected is missed."`
	Durable    string            `yaml:"durable" doc:"The name of a subscription to the topic, for which the broker keeps messages between runs. It needs the connection's client_id."`
	Selector   string            `yaml:"selector" doc:"A JMS selector, such as region = 'EU'. Only the messages whose headers match are delivered."`
	Exclusive  bool              `yaml:"exclusive" doc:"Makes this an exclusive consumer, to which ActiveMQ Classic gives all of a queue's messages while any others stand by."`
	Prefetch   int               `yaml:"prefetch" default:"8192" min:"1" max:"32766" doc:"How many messages the broker may send ahead of their acknowledgements. Lower it to share a short queue evenly with other consumers."`
	Mode       string            `yaml:"mode" enum:"content,raw" doc:"content gives the body as the column messageContent, and raw gives body and headers as the struct column message. Without a mode the body is read in format."`
	Format     components.Format `yaml:"format" doc:"How a body becomes a row."`
	Stop       *components.Stop  `yaml:"stop" doc:"When to stop reading. Without it the job runs until signalled."`

	reader reader
	name   string
	source mq.Source
	// keeps says that the broker delivers again what is not acknowledged.
	keeps bool
	// yieldsID says that another input has the connection's exact client id.
	yieldsID bool
	// owned says that one copy of the job reads at a time, and excluding that only the broker sees to it.
	owned, excluding bool
	// transfers says that outputs send in this input's transactions, and stalls how many of those have timed out in a row.
	transfers bool
	stalls    int
	warnEarly sync.Once

	run     *components.Run
	session *session // the last one that opened
}

// Plan checks the subscription and declares the columns.
func (in *Input) Plan(p *components.Plan) {
	in.name = p.Name
	in.keeps = len(in.Queue) > 0 || in.Durable != ""
	in.planSource(p)
	in.planReader(p)
}

func (in *Input) planDestinations(p *components.Plan) {
	kind, names := chooseKind(p, len(in.Queue) > 0, in.Topic != ""), in.Queue
	if kind == topicKind {
		names = []string{in.Topic}
	}
	for _, name := range names {
		path := in.Connection.directory.path(kind, name)
		isQueue := strings.Contains(path[:max(0, strings.LastIndexByte(path, '/'))], queueKind)
		overlaps := func(other string) bool { return receives(other, path) || receives(path, other) }
		switch err := in.Connection.protocol.checkPath([]byte(path)); {
		case kind == "":
		case name == "":
			p.Fault(kind, "the name of a queue is empty")
		case strings.Contains(path, ","):
			p.Fault(kind, "a name has no comma; write several queues as a list, as in [a, b], and add an input for each topic")
		case strings.Contains(path, "?") && in.Connection.protocol == overOpenWire:
			p.Fault(kind, "a name takes no options; see exclusive and prefetch")
		case isQueue != (kind == queueKind):
			p.Fault(kind, "%q is not a %s", path, kind)
		case err != nil:
			p.Fault(kind, "%w", err)
		case slices.ContainsFunc(in.source.Destinations, overlaps):
			p.Fault(kind, "%s is in the list twice, also counting wildcards, which would mix up the order of its messages", name)
		}
		in.source.Destinations = append(in.source.Destinations, path)
	}
}

func (in *Input) planSource(p *components.Plan) {
	for _, s := range in.Connection.servers {
		if s.prefetch > 0 && !p.Given("prefetch") {
			in.Prefetch = s.prefetch
		}
	}
	in.source = mq.Source{Selector: in.Selector, Durable: in.Durable, Prefetch: in.Prefetch, Exclusive: in.Exclusive}
	in.planDestinations(p)
	if in.Exclusive && in.Topic != "" {
		p.Fault("exclusive", "exclusive is for a queue; each subscriber to a topic gets all of its messages")
	}
	switch {
	case in.Durable != "" && len(in.Queue) > 0:
		p.Fault("durable", "durable is for a topic; a queue keeps its messages without it")
	case in.Durable != "" && in.Connection.ClientID == "":
		p.Fault("durable", "a durable subscription belongs to a client id; "+
			"give the connection a client_id that stays the same from run to run")
	}
	if in.keeps && in.Stop != nil && in.Stop.Rows > 0 {
		// Each message that is sent and left counts as redelivered, and Java clients give up on one after six times.
		in.source.Prefetch = int(min(int64(in.Prefetch), in.Stop.Rows))
	}
	if in.Stop != nil && in.Stop.Drained {
		p.Fault("stop", "a JMS broker does not tell how many messages are waiting; use stop: {idle: 5s}")
	}
	if in.Connection.Embedded() {
		p.Fault("connection", "the embedded JMS endpoint only takes messages; jms_input needs the url of a broker")
	}
}

// CrossCheck settles which input gets the connection's client id, since a broker lets in only one
// connection with it: the durable subscription, or else the first.
func (in *Input) CrossCheck(p *components.Plan, all []*components.Plan) {
	in.transfers = in.planTransfer(all)
	earlier := true
	for _, plan := range all {
		other, ok := plan.Component.(*Input)
		switch {
		case other == in:
			earlier = false
		case !ok || other.Connection != in.Connection:
		case in.Durable == "":
			in.yieldsID = in.yieldsID || earlier || other.Durable != ""
		case other.Durable != "" && earlier:
			p.Fault("durable", "%s has a durable subscription under the same client id; "+
				"give each its own connection and client_id", plan.Name)
		}
	}
}

// clientID is the same after a reconnect. So the broker refuses the new connection until it has
// given up the old, and taken back the messages sent there; otherwise later ones would overtake them.
func (in *Input) clientID() string {
	if in.Connection.ClientID != "" && !in.yieldsID {
		return in.Connection.ClientID
	}
	if in.owned {
		return cmp.Or(in.Connection.ClientID, "jobrun") + "-" + in.source.String() + "-" + in.Selector
	}
	return cmp.Or(in.Connection.ClientID, "jobrun") + "-" + in.name + "-" + in.run.ID
}
