package mq

// Kind is the class of a JMS message.
type Kind uint8

// The kinds of message, and what their bodies hold.
const (
	Bytes  Kind = iota
	Text        // UTF-8, unless its sender's was not
	Map         // see [Entries]
	Stream      // see [Values]
	Object      // a serialized Java object, which is never read
	Empty       // nothing: a plain Message, or a TextMessage whose text is null
	// Hollow is what ActiveMQ makes of a Map, Object or Stream message over STOMP, and of empty text: a frame without a body.
	Hollow
	// Blob is ActiveMQ's BlobMessage, which holds only the address of its contents.
	Blob
	// Damaged is a message whose body breaks the rules of its kind, or inflates past the limit. The body is as it arrived.
	Damaged
	// Oversize is the start of a message whose frame is past the limit. It is never acknowledged, so the broker keeps it.
	Oversize
)

// Partial reports whether the broker has more of the message than has arrived.
func (k Kind) Partial() bool { return k == Hollow || k == Oversize }

// KindNames has the name of each [Kind] that can be sent.
var KindNames = []string{"bytes", "text", "map", "stream", "object", "empty"}

// A destination is written as ActiveMQ Classic spells it over STOMP: one of these, and then its name.
const (
	QueuePath     = "/queue/"
	TopicPath     = "/topic/"
	TempQueuePath = "/remote-temp-queue/"
	TempTopicPath = "/remote-temp-topic/"
)

// NoPriority leaves the priority to the broker.
const NoPriority = -1

// The properties that JMS defines, and that OpenWire carries as fields.
const (
	GroupIDProperty       = "JMSXGroupID"
	GroupSeqProperty      = "JMSXGroupSeq"
	DeliveryCountProperty = "JMSXDeliveryCount"
	UserIDProperty        = "JMSXUserID"
)

// Header is all of a message but its body. Its texts are UTF-8, or nil if they are absent.
type Header struct {
	Destination, ReplyTo         []byte
	CorrelationID, GroupID, Type []byte
	// Properties are written by [AppendEntry] and read by [Entries].
	Properties []byte
	// Expires is in milliseconds since 1970, or zero for never.
	Expires    int64
	Priority   int16
	Persistent bool

	// The rest is ignored in sending.

	Redelivered bool
	Timestamp   int64
	ID          []byte
}

// Outgoing is a message to send. Messages that share one Header are encoded faster.
type Outgoing struct {
	*Header
	Body []byte
	Kind Kind
}

// Size returns about how many bytes the message holds.
func (m Outgoing) Size() int {
	return len(m.Body) + len(m.Properties) + len(m.Destination) + len(m.ReplyTo) +
		len(m.CorrelationID) + len(m.GroupID) + len(m.Type)
}

// Incoming is a received message. Its bytes are never reused.
type Incoming struct {
	// Head is in the protocol's own form, since most jobs never look at it. The protocol's ReadHeader decodes it.
	Head []byte
	Body []byte
	Kind Kind
	// From is the place in [Source.Destinations] of the one that gave it.
	From int32
}
