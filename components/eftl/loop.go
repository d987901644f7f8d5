package eftl

import (
	"slices"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/loop"
	wire "github.com/jobrun/jobrun/internal/wire/eftl"
)

var _ loop.Sender = (*Output)(nil)

// CrossCheck refuses an output whose messages must come back to it through an input.
func (o *Output) CrossCheck(p *components.Plan, all []*components.Plan) {
	if in := loop.Entry(p, all); in != nil {
		p.Fault("connection", "%s subscribes to the messages that this output publishes, so each would go round for ever; "+
			"publish to another channel, or give the input a matcher that these messages do not meet", in.Name)
	}
}

// Reaches implements [loop.Sender].
func (o *Output) Reaches(sink, source *components.Plan) bool {
	found, ok := source.Component.(subscriber)
	if !ok || o.InReplyTo != nil || o.Connection == nil || found.input().Connection == nil {
		return false
	}
	in := found.input()
	return in.Control == nil && o.Connection.sameChannel(in.Connection) && o.alwaysMeets(in, sink, loop.Unchanged(sink, source))
}

func (c *Connection) sameChannel(other *Connection) bool {
	// A bad URL has been reported, and gives no logins.
	mine, _ := c.logins(overrides{})
	theirs, _ := other.logins(overrides{})
	return slices.ContainsFunc(mine, func(a wire.Login) bool {
		return slices.ContainsFunc(theirs, func(b wire.Login) bool { return a.URL == b.URL })
	})
}

// alwaysMeets reports whether the input's matcher is sure to take each message of the output.
// Unchanged says that the sink's columns have the values that met the matcher before.
func (o *Output) alwaysMeets(in *Input, sink *components.Plan, unchanged bool) bool {
	for field, present := range wire.MatcherFields(string(in.Matcher)) {
		if sent := o.InBody(sink, field); sent && !unchanged || !sent && present {
			return false
		}
	}
	return true
}
