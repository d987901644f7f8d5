package kafka

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/replay"
)

var (
	_ replay.Source = (*Input)(nil)
	_ replay.Origin = (*chunk)(nil)
)

// Envelope implements [replay.Origin].
func (c *chunk) Envelope(unit int) replay.Envelope { return c.records[unit].Envelope() }

// Envelope serves [replay.EnvelopeOf]. Wire has the headers once more, since their order counts and a value may be null.
func (r record) Envelope() replay.Envelope {
	e := replay.Envelope{Headers: map[string][]string{}, Metadata: map[string]string{
		"topic": r.Topic, "partition": fmt.Sprint(r.Partition), "offset": fmt.Sprint(r.Offset),
		"time": r.Timestamp.UTC().Format(time.RFC3339Nano), tombstoneItem: strconv.FormatBool(r.Value == nil),
	}}
	if r.Key != nil {
		e.Metadata["key"] = replay.Text(r.Key)
	}
	for _, header := range r.Headers {
		e.Headers[header.Key] = append(e.Headers[header.Key], replay.Text(header.Value))
	}
	if len(r.Headers) > 0 {
		e.Wire, _ = json.Marshal(r.Headers) // plain values always marshal
	}
	return e
}

// recordAt undoes [record.Place].
func recordAt(place string) (r *kgo.Record, ok bool) {
	topic, numbers, _ := strings.Cut(place, ", ")
	r = &kgo.Record{Topic: topic}
	_, err := fmt.Sscanf(numbers, "partition %d, offset %d", &r.Partition, &r.Offset)
	return r, err == nil
}

// Gave implements [replay.Source].
func (in *Input) Gave(place string) bool {
	r, ok := recordAt(place)
	return ok && in.subscription.has(r.Topic) && (in.share < 0 || int(r.Partition)%max(in.Partitions, 1) == in.share)
}

// Decode implements [replay.Source].
func (in *Input) Decode(stored []replay.Message, out *components.Output) error {
	records := make([]record, len(stored))
	for i, s := range stored {
		r, _ := recordAt(s.Place)
		r.Timestamp, _ = time.Parse(time.RFC3339Nano, s.Metadata["time"]) // the zero time gives null
		_ = json.Unmarshal(s.Wire, &r.Headers)                            // there may be none
		if key, ok := s.Metadata["key"]; ok {
			r.Key = replay.Bytes(key)
		}
		if len(s.Data) > 0 || s.Metadata[tombstoneItem] == "false" {
			r.Value = s.Data
		}
		records[i] = record{r}
	}
	err := in.Chunk(records).Decode(out)
	in.rejectNonText(&out.Batches[0].Batch, records, out)
	return err
}
