package jms

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/wire/stomp"
	"github.com/jobrun/jobrun/schema"
)

// What may wait between the socket and Read.
const (
	inboxMessages = 8192
	inboxBytes    = 8 << 20
)

// Input reads a queue or topic.
type Input struct {
	components.Input
	Connection *Connection       `yaml:"connection" required:"true" doc:"The jms connection."`
	Queue      string            `yaml:"queue" doc:"The queue to read."`
	Topic      string            `yaml:"topic" doc:"The topic to read, in place of a queue. Unless durable is given, what is sent while the job is not connected is missed."`
	Durable    string            `yaml:"durable" doc:"The name of a subscription to the topic, for which the broker keeps messages between runs. It needs the connection's client_id."`
	Selector   string            `yaml:"selector" doc:"A JMS selector, such as region = 'EU'. Only the messages whose headers match are delivered."`
	Prefetch   int               `yaml:"prefetch" default:"8192" min:"1" max:"32766" doc:"How many messages the broker may send ahead of their acknowledgements. Lower it to share a short queue evenly with other consumers."`
	Mode       string            `yaml:"mode" enum:"content,raw" doc:"content gives the body as the column messageContent, and raw gives body and headers as the struct column message. Without a mode the body is read in format."`
	Format     components.Format `yaml:"format" doc:"How a body becomes a row."`
	Stop       *components.Stop  `yaml:"stop" doc:"When to stop reading. Without it the job runs until signalled."`

	reader components.Reader[received]
	name   string
	source stomp.Source
	// keeps says that the broker delivers again what is not acknowledged.
	keeps bool
	// yieldsID says that another input has the connection's exact client id.
	yieldsID bool
	// owned says that one copy of the job reads at a time, and excluding that only the broker sees to it.
	owned, excluding bool

	run     *components.Run
	session *session // the last one that opened
}

// Plan checks the subscription and declares the columns.
func (in *Input) Plan(p *components.Plan) {
	in.name = p.Name
	in.keeps = in.Queue != "" || in.Durable != ""
	in.planSource(p)
	if in.Mode == "" {
		in.reader.PlanReader(p, &in.Input, in.Format.PlanDecoder(p, &in.Input), metadataItem)
		return
	}
	for _, key := range []string{"schema", "format", "on_mismatch"} {
		if p.Given(key) {
			p.Fault(key, "%s has no effect with mode: %s, whose column is fixed; remove one of them", key, in.Mode)
		}
	}
	// A mode's column is made like metadata, from the whole message.
	column, whole := contentColumn, contentItem()
	if in.Mode == rawMode {
		column, whole = rawColumn, rawItem()
	}
	for _, entry := range in.Metadata {
		if entry.Key == column || entry.Value == "" {
			p.Fault("metadata."+entry.Key, "metadata needs an item such as message_id, and a column other than %s", column)
		}
	}
	columns := components.Input{Schema: schema.Of(), Metadata: slices.Insert(in.Metadata, 0, components.Entry[string]{Key: column})}
	in.reader.PlanReader(p, &columns, func(components.Target) (components.Decoder, error) { return noColumns{}, nil }, func(name string) (item, error) {
		if name == "" {
			return whole, nil
		}
		return metadataItem(name)
	})
}

// noColumns decodes each message to a row with nothing in it.
type noColumns struct{}

func (noColumns) Decode(bodies [][]byte) components.Decoded {
	return components.Decoded{Record: array.NewRecord(schema.Of(), nil, int64(len(bodies)))}
}

func (in *Input) planSource(p *components.Plan) {
	if kind := chooseKind(p, in.Queue != "", in.Topic != ""); kind != "" {
		path := in.Connection.directory.path(kind, in.Queue+in.Topic)
		in.source = stomp.Source{Destination: path, Selector: in.Selector, Durable: in.Durable, Prefetch: in.Prefetch}
		if strings.Contains(path, ",") {
			p.Fault(kind, "an input reads one %s or wildcard, not a list; add an input for each", kind)
		}
		if isQueue := strings.Contains(path[:max(0, strings.LastIndexByte(path, '/'))], queueKind); isQueue != (kind == queueKind) {
			p.Fault(kind, "%q is not a %s", path, kind)
		}
	}
	switch {
	case in.Durable != "" && in.Queue != "":
		p.Fault("durable", "durable is for a topic; a queue keeps its messages without it")
	case in.Durable != "" && in.Connection.ClientID == "":
		p.Fault("durable", "a durable subscription belongs to a client id; give the connection a client_id that stays the same from run to run")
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
			p.Fault("durable", "%s has a durable subscription under the same client id; give each its own connection and client_id", plan.Name)
		}
	}
}

// Prune makes the decoder build only the columns that are read.
func (in *Input) Prune(used func(port string) *schema.Used) *schema.Used {
	return in.reader.Prune(used)
}

// clientID is the same after a reconnect. So the broker refuses the new connection until it has
// given up the old, and taken back the messages sent there; otherwise later ones would overtake them.
func (in *Input) clientID() string {
	if in.Connection.ClientID != "" && !in.yieldsID {
		return in.Connection.ClientID
	}
	if in.owned {
		return cmp.Or(in.Connection.ClientID, "jobrun") + "-" + in.source.Destination + "-" + in.Selector
	}
	return cmp.Or(in.Connection.ClientID, "jobrun") + "-" + in.name + "-" + in.run.ID
}

// session is one connection with its subscription.
type session struct {
	conn         *stomp.Conn
	subscription *stomp.Subscription
	inbox        *components.Inbox[stomp.Incoming]
	// abandon makes the connection drop what still arrives, so that it gets to the receipt behind.
	abandon context.CancelFunc
	wanted  context.Context // ends with abandon
	watcher sync.WaitGroup

	mu        sync.Mutex // orders acknowledgements before the end of the subscription
	cancelled bool
}

// Open connects and subscribes.
func (in *Input) Open(ctx context.Context, run *components.Run) error {
	in.run = run
	conn, err := in.connect(ctx)
	if err != nil {
		return err
	}
	if in.Selector != "" && !conn.Selects() {
		return errors.Join(errors.New("RabbitMQ ignores selectors, and would deliver every message; use a filter on header metadata"), conn.Close())
	}
	s := &session{conn: conn, inbox: components.NewInbox[stomp.Incoming](inboxMessages, inboxBytes)}
	wanted, abandon := context.WithCancel(context.Background())
	s.wanted, s.abandon = wanted, abandon
	if in.Durable == "" {
		err = in.subscribe(ctx, s)
	} else {
		err = in.subscribeDurably(ctx, s)
	}
	if err != nil {
		abandon()
		return errors.Join(err, conn.Close())
	}
	s.watcher.Go(func() {
		<-conn.Done()
		s.inbox.End(in.readFault(conn.Err()))
	})
	in.session = s
	return nil
}

func (in *Input) subscribe(ctx context.Context, s *session) (err error) {
	ctx, cancel := context.WithTimeout(ctx, in.Connection.ResponseTimeout)
	defer cancel()
	s.subscription, err = s.conn.Subscribe(ctx, in.source, func(m stomp.Incoming) {
		if s.wanted.Err() == nil {
			_ = s.inbox.Put(s.wanted, m, len(m.Head)+len(m.Body)) // fails only once abandoned
		}
	})
	if err != nil {
		return classify(fmt.Errorf("subscribing to %s: %w", in.source.Destination, err))
	}
	return nil
}

func (in *Input) readFault(err error) error {
	return classify(fmt.Errorf("reading %s: %w", in.source.Destination, err))
}

// Read returns the messages that have arrived.
func (in *Input) Read(ctx context.Context, limit components.Limit) (components.Chunk, error) {
	s := in.session
	if s.wanted.Err() != nil {
		return components.Chunk{}, io.EOF
	}
	if err := s.conn.Err(); err != nil && in.keeps {
		// What is left in the inbox can no longer be acknowledged, and will come again.
		return components.Chunk{}, in.readFault(err)
	}
	messages, err := s.inbox.Take(ctx, limit)
	if err != nil {
		if !in.keeps && components.IsPassing(err) {
			in.run.Dropped(1, "the connection was lost, and a topic keeps nothing for a subscription that is not durable")
		}
		return components.Chunk{}, err
	}
	chunk := in.chunk(messages)
	chunk.Ack = func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, in.Connection.ResponseTimeout)
		defer cancel()
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.cancelled {
			return nil
		}
		return classify(s.subscription.Ack(ctx, messages))
	}
	return chunk, nil
}

func (in *Input) chunk(messages []stomp.Incoming) components.Chunk {
	readsHeaders := in.Mode == rawMode || len(in.Metadata) > 0
	fit := make([]received, 0, len(messages))
	var (
		others  = unfitMessages{readsHeaders: readsHeaders}
		reasons []schema.RowError
	)
	for i := range messages {
		if err := unfit(&messages[i], in.Mode, readsHeaders); err != nil {
			reasons = append(reasons, schema.RowError{Row: len(reasons), Err: err})
			others.messages = append(others.messages, received{&messages[i]})
		} else {
			fit = append(fit, received{&messages[i]})
		}
	}
	chunk := in.reader.Chunk(fit)
	chunk.Messages = len(messages)
	if decode := chunk.Decode; len(reasons) > 0 {
		chunk.Decode = func(out *components.Output) error {
			out.Reject(components.Batch{Origin: &others}, reasons...)
			return decode(out)
		}
	}
	return chunk
}

// unfitMessages is the origin of the messages that never reach the decoder.
type unfitMessages struct {
	messages     []received
	readsHeaders bool
}

func (u *unfitMessages) Place(unit int) string { return u.messages[unit].Place() }

// Data is the body if that is all that the job reads. Otherwise, or if no body
// came, it is the header lines, an empty line and the body, as in the frame.
func (u *unfitMessages) Data(unit int) []byte {
	m := u.messages[unit]
	if m.Kind != stomp.Hollow && !u.readsHeaders {
		return m.Body()
	}
	return slices.Concat(m.Head, []byte{'\n'}, m.Body())
}

func (u *unfitMessages) AppendID(dst []byte, unit int) []byte { return u.messages[unit].AppendID(dst) }

// Drain lets Read return what a topic has already delivered. Elsewhere the broker takes that back.
func (in *Input) Drain(ctx context.Context) error {
	s := in.session
	if in.keeps {
		s.abandon()
		s.inbox.End(io.EOF)
		return nil
	}
	s.mu.Lock()
	s.cancelled = true
	s.mu.Unlock()
	// The receipt lies behind the last message, so it comes only while Read makes room.
	s.watcher.Go(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), in.Connection.ResponseTimeout)
		defer cancel()
		if s.subscription.Cancel(ctx) == nil {
			s.inbox.End(io.EOF)
		}
	})
	return nil
}

// Close waits until the broker has taken the acknowledgements.
func (in *Input) Close(ctx context.Context) error {
	s := in.session
	if s == nil {
		return nil
	}
	in.session = nil
	s.abandon()
	if s.conn.Alive() && in.keeps {
		ctx, cancel := context.WithTimeout(ctx, in.Connection.ResponseTimeout)
		defer cancel()
		if err := s.conn.Disconnect(ctx); err != nil {
			in.run.Log.Warn("the broker did not confirm the last acknowledgements, so some messages may come again", "error", err)
		}
	}
	err := s.conn.Close()
	s.watcher.Wait()
	return err
}
