package rv

import (
	"slices"
	"strings"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/replay"
	wire "github.com/jobrun/jobrun/internal/wire/rv"
)

var (
	_ replay.Source = (*Input)(nil)
	_ replay.Origin = (*origin)(nil)
)

// Envelope implements [replay.Origin].
func (o *origin) Envelope(unit int) replay.Envelope {
	d := &o.deliveries[unit]
	if d.Subject == nil {
		return replay.Envelope{}
	}
	metadata := map[string]string{"subject": string(o.charset.Decode(d.Subject.AppendText(nil)))}
	if d.Reply != nil {
		metadata["reply"] = string(o.charset.Decode(d.Reply))
	}
	return replay.Envelope{Metadata: metadata, Wire: d.Reply}
}

// subjectAt returns nil for a message whose envelope was malformed.
func (in *Input) subjectAt(place string) wire.Subject {
	end := strings.LastIndex(place, ", message ")
	subject, _ := in.naming.Charset.ListenSubject(place[:max(end, 0)])
	return subject
}

// Gave implements [replay.Source].
func (in *Input) Gave(place string) bool {
	subject := in.subjectAt(place)
	return subject != nil && slices.ContainsFunc(in.subjects, func(listened wire.Subject) bool { return listened.Matches(subject) })
}

// Decode implements [replay.Source].
func (in *Input) Decode(stored []replay.Message, out *components.Output) error {
	deliveries := make([]wire.Delivery, len(stored))
	for i, s := range stored {
		deliveries[i] = wire.Delivery{Subject: in.subjectAt(s.Place), Reply: s.Wire, Message: s.Data}
	}
	return in.chunk(deliveries).Decode(out)
}
