package rv

import (
	"slices"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/loop"
	wire "github.com/jobrun/jobrun/internal/wire/rv"
)

// CrossCheck refuses an output whose messages must come back to it through an input.
func (o *Output) CrossCheck(p *components.Plan, all []*components.Plan) {
	for _, source := range loop.Sources(p, all) {
		in, ok := source.Component.(*Input)
		if !ok || !o.Connection.sameBus(in.Connection) {
			continue
		}
		const cause = "%s listens to the subjects that this output publishes to, so each message would go round for ever; "
		switch {
		case o.Subject != nil && loop.Always(o.Subject, in.hears):
			p.Fault("subject", cause+"publish to another subject, or narrow the input's subjects", source.Name)
		case o.Subject == nil && loop.Unchanged(p, source) && p.Input.Field(o.subjectColumn).Name == in.special.Subject:
			p.Fault("", cause+"give the output a subject, since it now takes the one that each message came with", source.Name)
		}
	}
}

func (c *Connection) sameBus(other *Connection) bool {
	return c.Service == other.Service && c.Network == other.Network &&
		slices.ContainsFunc(c.daemons, func(daemon string) bool { return slices.Contains(other.daemons, daemon) })
}

func (in *Input) hears(text string) bool {
	subject, err := in.naming.Charset.ListenSubject(text)
	return err == nil && slices.ContainsFunc(in.subjects, func(listened wire.Subject) bool { return listened.Matches(subject) })
}
