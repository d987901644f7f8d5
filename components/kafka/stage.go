package kafka

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/outbox"
	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/schema"
)

// A record takes at most this much beside its key, value and headers, in a batch of its own.
const recordOverhead, headerOverhead = 100, 10

type outgoing = outbox.Message[*topicRules]

// staged is a batch on its way out. Its records share no memory with the batch, and may outlive it.
type staged struct {
	outbox.Outbox[*topicRules]
	output  *Output
	topics  texts
	keys    texts
	headers []texts
	times   []time.Time // nil, or zero for a row that has none
	// hasTombstones says that a nil body is one. Otherwise it is an empty value.
	hasTombstones bool
}

// texts has a value for each row, which may be null. In the zero value all are.
type texts struct {
	schema.Texts
	null []bool
}

func (t *texts) at(row int32) []byte {
	if t.Offsets == nil || t.null != nil && t.null[row] {
		return nil
	}
	if value := t.At(int(row)); value != nil {
		return value
	}
	return []byte{}
}

func (t *texts) setNull(row int) {
	if t.null == nil {
		t.null = make([]bool, len(t.Offsets))
	}
	t.null[row] = true
}

func (t *texts) differ(a, b int32) bool {
	return !bytes.Equal(t.at(a), t.at(b)) || (t.at(a) == nil) != (t.at(b) == nil)
}

// Stage encodes a batch.
func (o *Output) Stage(batch components.Batch, _ *components.Output) (components.Delivery, error) {
	s := o.stage(batch)
	for _, reject := range s.Rejects() {
		if codec.IsFatal(reject.Err) { // a commit would mark these rows as done
			return components.Delivery{}, reject.Err
		}
	}
	return components.Delivery{Commit: func(ctx context.Context, _ components.Conn, out *components.Output) error {
		return o.commit(ctx, s, out)
	}}, nil
}

func (o *Output) stage(batch components.Batch) *staged {
	s := &staged{output: o}
	s.Reset(batch)
	if !o.Topic.Fixed() {
		s.topics = s.fill(&o.Topic, false)
	}
	for i := range o.Headers {
		s.headers = append(s.headers, s.fill(&o.Headers[i].Value, true))
	}
	if o.Key != nil {
		s.fillKeys(s.eval(o.Key))
	}
	if o.Time != nil {
		s.fillTimes(s.eval(o.Time))
	}
	var dead []int32
	if o.Tombstone != nil {
		var failed []schema.RowError
		dead, failed = o.Tombstone.Select(batch.Record)
		s.rejectRows(failed)
	}
	if len(dead) > 0 {
		s.encodeAround(dead)
	} else {
		s.Encode(o.encoder, func(int32) int { return o.bodyLimit }, s.sameAddress)
	}
	return s
}

func (s *staged) rejectRows(failed []schema.RowError) {
	for _, failure := range failed {
		s.RejectRow(failure.Row, failure.Err)
	}
}

func (s *staged) eval(e *components.Expr) arrow.Array {
	column, failed := e.Eval(s.Batch.Record)
	s.rejectRows(failed)
	return column
}

func (s *staged) fill(template *components.Template, optional bool) texts {
	values, failed := template.Fill(s.Batch.Record, nil, nil)
	filled := texts{Texts: values}
	for _, failure := range failed {
		filled.setNull(failure.Row)
		if !optional || !errors.As(failure.Err, new(components.NullValueError)) {
			s.RejectRow(failure.Row, failure.Err)
		}
	}
	return filled
}

func (s *staged) fillKeys(column arrow.Array) {
	keys := &s.keys
	keys.Offsets = make([]int32, column.Len()+1)
	var verbatim schema.Texts
	if id := column.DataType().ID(); id == arrow.STRING || id == arrow.BINARY {
		verbatim = schema.TextsOf(column)
	}
	for row := range column.Len() {
		switch {
		case column.IsNull(row):
			keys.setNull(row)
		case verbatim.Offsets != nil:
			keys.Data = append(keys.Data, verbatim.At(row)...)
		default:
			keys.Data = schema.AppendText(keys.Data, column, row)
		}
		keys.Offsets[row+1] = int32(len(keys.Data))
	}
}

var errBefore1970 = errors.New("the row's time is before 1970, which Kafka cannot hold")

func (s *staged) fillTimes(column arrow.Array) {
	s.times = make([]time.Time, column.Len())
	for row, value := range schema.Values[int64](column) {
		switch {
		case column.IsNull(row):
		case value < 0:
			s.RejectRow(row, errBefore1970)
		default:
			s.times[row] = schema.ToTime(column.DataType(), value)
		}
	}
}

func (s *staged) sameAddress(a, b int32) bool {
	return !s.topics.differ(a, b) && !s.keys.differ(a, b) && (s.times == nil || s.times[a].Equal(s.times[b])) &&
		!slices.ContainsFunc(s.headers, func(header texts) bool { return header.differ(a, b) })
}

// encodeAround makes tombstones of the given rows. The format does not see them, since their columns may be null.
func (s *staged) encodeAround(dead []int32) {
	live := make([]int32, 0, s.Batch.Len())
	for row := range int32(s.Batch.Len()) {
		if _, isDead := slices.BinarySearch(dead, row); !isDead {
			live = append(live, row)
		} else {
			s.Add(int(row), int(row)+1, nil, nil)
		}
	}
	var values outbox.Outbox[*topicRules]
	values.Reset(s.Batch.Take(live, nil))
	defer values.Batch.Record.Release()
	values.Encode(s.output.encoder, nil, outbox.Apart)
	for _, failure := range values.Rejects() {
		s.RejectRow(int(live[failure.Row]), failure.Err)
	}
	for _, m := range values.Messages {
		s.Add(int(live[m.Row]), int(live[m.Row])+1, notNil(m.Body), nil)
	}
	slices.SortFunc(s.Messages, func(a, b outgoing) int { return int(a.Row - b.Row) })
	s.hasTombstones = true
}

// notNil keeps an empty value from being taken for a tombstone.
func notNil(value []byte) []byte {
	if value == nil {
		return []byte{}
	}
	return value
}

// screen finds each message's topic, and rejects the messages that it would refuse.
func (s *staged) screen(ctx context.Context) error {
	o, now := s.output, time.Now().UnixMilli()
	var rules *topicRules
	if o.Topic.Fixed() {
		var err error
		rules, err = o.rulesOf(ctx, o.Topic.Text)
		if err != nil {
			return err
		}
	}
	found, refused := map[string]*topicRules{}, map[string]error{}
	for i := range s.Messages {
		m := &s.Messages[i]
		if !m.Pending() {
			continue
		}
		if topic := s.topics.at(m.Row); topic != nil {
			if found[string(topic)] == nil && refused[string(topic)] == nil {
				if err := o.lookUp(ctx, string(topic), found, refused); err != nil {
					return err
				}
			}
			rules = found[string(topic)]
			if rules == nil {
				s.Reject(m, refused[string(topic)])
				continue
			}
		}
		m.Meta = rules
		if err := s.breach(m, now); err != nil {
			s.Reject(m, err)
		} else if s.times != nil {
			o.warnIfExpired(rules, s.times[m.Row], now)
		}
	}
	return nil
}

// warnIfExpired tells once of a record that the broker accepts, and may delete before anyone has read it.
func (o *Output) warnIfExpired(rules *topicRules, at time.Time, now int64) {
	if at.IsZero() || now-at.UnixMilli() <= rules.retention {
		return
	}
	o.expiredWarning.Do(func() {
		o.log.Warn("a row's time is further back than the topic's retention.ms, so the broker may delete it within minutes; "+
			"raise that, or leave `time` out", "topic", rules.name, "time_of_row", at)
	})
}

// lookUp adds a topic that a row has chosen to one of the maps.
func (o *Output) lookUp(ctx context.Context, topic string, found map[string]*topicRules, refused map[string]error) error {
	err := checkTopic(topic)
	if err == nil && isReserved(topic) {
		err = fmt.Errorf("topic %s is kept for the brokers, or for the state of jobs", topic)
	}
	if err != nil {
		refused[topic] = err
		return nil
	}
	found[topic], err = o.rulesOf(ctx, topic)
	if errors.As(err, new(absentTopic)) {
		refused[topic] = err
		return nil
	}
	return err
}

// breach returns the rule of its topic that a message breaks, if any.
func (s *staged) breach(m *outgoing, now int64) error {
	rules, key := m.Meta, s.keys.at(m.Row)
	size := recordOverhead + len(key) + len(m.Body)
	for i := range s.headers {
		size += headerOverhead + len(s.output.Headers[i].Key) + len(s.headers[i].at(m.Row))
	}
	switch {
	case size > rules.maxBytes:
		return fmt.Errorf("the record has %d bytes, over the limit of %d for topic %s (max.message.bytes)",
			size, rules.maxBytes, rules.name)
	case key == nil && rules.compacted:
		return fmt.Errorf("the record has no key, which the compacted topic %s requires", rules.name)
	case s.times == nil || s.times[m.Row].IsZero():
	case s.times[m.Row].UnixMilli()-now > rules.after:
		return fmt.Errorf("the row's time is further ahead than topic %s allows (message.timestamp.after.max.ms)", rules.name)
	case now-s.times[m.Row].UnixMilli() > rules.before:
		return fmt.Errorf("the row's time is further back than topic %s allows (message.timestamp.before.max.ms)", rules.name)
	}
	return nil
}

// records returns the messages that are not rejected. Each attempt needs new ones, since a client keeps and changes them.
func (s *staged) records() []kgo.Record {
	records := make([]kgo.Record, 0, len(s.Messages))
	headers := make([]kgo.RecordHeader, 0, len(s.Messages)*len(s.headers))
	for i := range s.Messages {
		m := &s.Messages[i]
		if !m.Pending() {
			continue
		}
		records = records[:len(records)+1]
		r := &records[len(records)-1]
		r.Topic, r.Key, r.Value = m.Meta.name, s.keys.at(m.Row), m.Body
		if !s.hasTombstones {
			r.Value = notNil(r.Value)
		}
		if s.times != nil {
			r.Timestamp = s.times[m.Row]
		}
		for i := range s.headers {
			if value := s.headers[i].at(m.Row); value != nil {
				headers = append(headers, kgo.RecordHeader{Key: s.output.Headers[i].Key, Value: value})
			}
		}
		r.Headers, headers = headers[:len(headers):len(headers)], headers[len(headers):]
	}
	return records
}

// recordsOf is records for some of the rows, and counts the good rows among the others.
// It encodes them again, since a record may hold several.
func (s *staged) recordsOf(rows []int32) (records []kgo.Record, others int) {
	rows = slices.DeleteFunc(rows, func(row int32) bool { return s.RowRejected(int(row)) })
	others = s.Batch.Len() - len(s.Rejects()) - len(rows)
	if len(rows) == 0 {
		return nil, others
	}
	part := s.output.stage(s.Batch.Take(rows, nil))
	defer part.Batch.Record.Release()
	whole := s.Messages
	for i := range part.Messages {
		m := &part.Messages[i]
		for whole[0].End <= rows[m.Row] {
			whole = whole[1:]
		}
		m.Meta = whole[0].Meta
	}
	return part.records(), others
}
