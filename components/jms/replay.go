package jms

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/replay"
	"github.com/jobrun/jobrun/internal/wire/mq"
	"github.com/jobrun/jobrun/internal/wire/stomp"
	"github.com/jobrun/jobrun/schema"
)

var (
	_ replay.Source = (*Input)(nil)
	_ replay.Origin = (*chunk)(nil)
)

// storedMessage is what a reject keeps for its message to be made again. Body is left out where the reject's data is just that.
type storedMessage struct {
	Protocol protocol `json:"protocol"`
	Kind     mq.Kind  `json:"kind"`
	Head     []byte   `json:"head"`
	Body     *[]byte  `json:"body,omitempty"`
}

// Envelope implements [replay.Origin].
func (c *chunk) Envelope(unit int) replay.Envelope {
	m := &c.messages[unit]
	var h mq.Header
	_, _ = c.reader.protocol.readHeader(m.Head, &h, nil) // it gives what it can
	e := replay.Envelope{Metadata: map[string]string{}, Properties: map[string]string{}}
	for _, item := range headerItems {
		column := schema.NewBuilder(item.kind, 1)
		item.append(column, &h)
		if value := column.Finish(); value.IsValid(0) {
			e.Metadata[item.name] = replay.Text(schema.AppendText(nil, value, 0))
		}
	}
	if int(m.Kind) < len(mq.KindNames) {
		e.Metadata[kindPart] = mq.KindNames[m.Kind]
	}
	for name, value := range mq.Entries(h.Properties) {
		e.Properties[replay.Text(name)] = replay.Text(value.AppendText(nil))
	}
	stored := storedMessage{Protocol: c.reader.protocol, Kind: m.Kind, Head: m.Head}
	if !bytes.Equal(c.Data(unit), m.Body) {
		stored.Body = new(append([]byte{}, m.Body...))
	}
	e.Wire, _ = json.Marshal(stored) // plain values always marshal
	return e
}

// Gave implements [replay.Source].
func (in *Input) Gave(place string) bool {
	return slices.ContainsFunc(in.source.Destinations, func(destination string) bool {
		if wildcard := strings.IndexAny(destination, "*>#"); wildcard >= 0 {
			return strings.HasPrefix(place, destination[:wildcard])
		}
		return strings.HasPrefix(place, destination+" ")
	})
}

// Decode implements [replay.Source]. Each message is read by the protocol that it came over.
func (in *Input) Decode(stored []replay.Message, out *components.Output) error {
	messages, protocols := make([]mq.Incoming, len(stored)), make([]protocol, len(stored))
	for i, s := range stored {
		messages[i], protocols[i] = restore(s)
	}
	for first, end := 0, 0; first < len(stored); first = end {
		for end < len(stored) && protocols[end] == protocols[first] {
			end++
		}
		reader := in.reader
		reader.protocol = protocols[first]
		var part components.Output
		if err := (&chunk{reader: &reader, messages: messages[first:end]}).decode(&part); err != nil {
			return err
		}
		units := make([]int32, end-first)
		for i := range units {
			units[i] = int32(first + i)
		}
		for _, emitted := range part.Batches {
			out.Emit(components.Batch{Units: units}.Derive(emitted.Batch.Record, emitted.Batch.Units))
		}
		for _, rejects := range part.Rejects {
			out.Reject(components.Batch{Units: units}, rejects.Rows...)
		}
		out.Nulled += part.Nulled
	}
	return nil
}

// restore makes do with the place and the data if the reject has kept no more.
func restore(s replay.Message) (mq.Incoming, protocol) {
	var stored storedMessage
	if json.Unmarshal(s.Wire, &stored) == nil {
		if stored.Body == nil {
			stored.Body = &s.Data
		}
		return mq.Incoming{Head: stored.Head, Body: *stored.Body, Kind: stored.Kind}, stored.Protocol
	}
	m := mq.Incoming{Body: s.Data, Kind: mq.Text}
	head, body, _ := bytes.Cut(s.Data, []byte("\n\n"))
	split := strings.LastIndexByte(s.Place, ' ')
	lines := "\n" + string(head)
	if strings.Contains(lines, "\n"+frame.MessageId+":") && strings.Contains(lines, "\n"+frame.Destination+":") {
		m.Head, m.Body = slices.Concat(head, []byte{'\n'}), body
	} else if split >= 0 {
		m.Head = stomp.AppendHeader(nil, frame.Destination, []byte(s.Place[:split]))
		m.Head = stomp.AppendHeader(m.Head, frame.MessageId, []byte(s.Place[split+1:]))
	}
	if len(m.Body) == 0 {
		m.Kind = mq.Hollow
	} else if schema.CheckUTF8(m.Body) != nil {
		m.Kind = mq.Bytes
	}
	return m, overSTOMP
}
