package rv

import (
	"slices"
	"strings"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/loop"
	wire "github.com/jobrun/jobrun/internal/wire/rv"
)

var _ loop.Sender = (*Output)(nil)

// CrossCheck refuses an output whose messages must come back to it through an input.
func (o *Output) CrossCheck(p *components.Plan, all []*components.Plan) {
	if in := loop.Entry(p, all); in != nil {
		p.Fault("subject", "%s listens to the subjects that this output publishes to, so each message would go round for ever; "+
			"give the output another subject, or narrow the input's subjects", in.Name)
	}
}

// Reaches implements [loop.Sender].
func (o *Output) Reaches(sink, source *components.Plan) bool {
	in, ok := source.Component.(*Input)
	if !ok || o.encoder == nil || !o.Connection.sameBus(in.Connection) {
		return false
	}
	if o.Subject != nil {
		return loop.Always(o.Subject, in.hears)
	}
	// Each message goes to the subject that it came with.
	return loop.Unchanged(sink, source) && in.special.Subject != "" && strings.EqualFold(o.SubjectField, in.special.Subject)
}

func (c *Connection) sameBus(other *Connection) bool {
	return other != nil && c.Service == other.Service && c.Network == other.Network &&
		slices.ContainsFunc(c.daemons, func(daemon string) bool { return slices.Contains(other.daemons, daemon) })
}

func (in *Input) hears(text string) bool {
	subject, err := in.naming.Charset.ListenSubject(text)
	return err == nil && slices.ContainsFunc(in.subjects, func(listened wire.Subject) bool { return listened.Matches(subject) })
}
