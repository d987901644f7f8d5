package nats

import (
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/replay"
)

var _ replay.Source = (*Input)(nil)

// Envelope serves [replay.EnvelopeOf].
func (m message) Envelope() replay.Envelope {
	metadata := map[string]string{"subject": m.Subject}
	if m.sequence > 0 {
		metadata["sequence"], metadata["time"] = strconv.FormatUint(m.sequence, 10), time.Unix(0, m.time).UTC().Format(time.RFC3339Nano)
	} else if m.Reply != "" {
		metadata["reply"] = m.Reply
	}
	return replay.Envelope{Metadata: metadata, Headers: m.Header}
}

// Gave implements [replay.Source].
func (in *Input) Gave(place string) bool {
	subject, _, stored := strings.Cut(place, ", sequence ")
	if stored != (in.Stream != "" || in.Connection.streaming()) || checkSubject(subject, false) != nil {
		return false
	}
	return len(in.Subjects) == 0 || overlaps(subject, in.Subjects)
}

// Decode implements [replay.Source].
func (in *Input) Decode(stored []replay.Message, out *components.Output) error {
	messages := make([]message, len(stored))
	for i, s := range stored {
		subject, sequence, _ := strings.Cut(s.Place, ", sequence ")
		messages[i].Msg = &nats.Msg{Subject: subject, Reply: s.Metadata["reply"], Header: s.Headers, Data: s.Data}
		messages[i].sequence, _ = strconv.ParseUint(sequence, 10, 64) // core NATS has none
		if at, err := time.Parse(time.RFC3339Nano, s.Metadata["time"]); err == nil {
			messages[i].time = at.UnixNano()
		}
	}
	return in.Chunk(messages).Decode(out)
}
