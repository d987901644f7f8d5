package jms

import (
	"slices"
	"strings"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/loop"
	"github.com/jobrun/jobrun/internal/wire/stomp"
)

var _ loop.Sender = (*Output)(nil)

// CrossCheck refuses an output whose messages must come back to it through an input.
func (o *Output) CrossCheck(p *components.Plan, all []*components.Plan) {
	if in := loop.Entry(p, all); in != nil {
		kind, _ := o.target()
		p.Fault(kind, "%s reads the %s to which this output sends, so each message would go round for ever; "+
			"send to another, or give the input a selector that these messages do not meet", in.Name, kind)
	}
}

// Reaches implements [loop.Sender].
func (o *Output) Reaches(sink, source *components.Plan) bool {
	in, ok := source.Component.(*Input)
	kind, template := o.target()
	if !ok || template == nil || o.Connection == nil || in.Connection == nil || !o.Connection.sameBroker(in.Connection) {
		return false
	}
	// A selector takes a message again if the copy has the same properties.
	copied := o.Mode == rawMode && len(o.Headers)+len(o.Properties) == 0 && loop.Unchanged(sink, source) &&
		!strings.Contains(in.Selector, "JMS")
	return (in.Selector == "" || copied) && loop.Always(template, func(name string) bool {
		sent := o.Connection.directory.path(kind, name)
		return slices.ContainsFunc(in.source.Destinations, func(subscribed string) bool { return receives(subscribed, sent) })
	})
}

func (c *Connection) sameBroker(other *Connection) bool {
	return c.virtualHost() == other.virtualHost() && slices.ContainsFunc(c.servers, func(mine server) bool {
		return slices.ContainsFunc(other.servers, func(theirs server) bool { return mine.address == theirs.address })
	})
}

func (c *Connection) virtualHost() string {
	for i := 0; i < len(c.headers); i += 2 {
		if c.headers[i] == frame.Host {
			return c.headers[i+1]
		}
	}
	return ""
}

// receives reports whether a subscription, which may have wildcards, gets what is sent to a destination.
func receives(subscribed, sent string) bool {
	parts := func(destination string) []string {
		if name, outside := strings.CutPrefix(destination, stomp.OutsideQueue); outside {
			destination = "/queue/" + name
		}
		kind, name, _ := strings.Cut(strings.TrimPrefix(destination, "/"), "/")
		return append([]string{kind}, strings.Split(name, ".")...)
	}
	wanted, given := parts(subscribed), parts(sent)
	for i, part := range wanted {
		switch {
		case (part == ">" || part == "#") && i == len(wanted)-1:
			return true // brokers let it stand for no part, too
		case i == len(given) || part != "*" && part != given[i]:
			return false
		}
	}
	return len(wanted) == len(given)
}
