// Package loop helps a sink refuse a job that would read its own messages for ever.
package loop

import (
	"slices"

	"github.com/jobrun/jobrun/components"
)

// Sources returns the sources whose every message gives the sink a row while they are still reading.
// If one of them is sure to receive what the sink sends, the job must loop.
//
// A component on the way that picks among rows, as a filter does, can end a loop, and then there are none.
func Sources(sink *components.Plan, all []*components.Plan) (sources []*components.Plan) {
	if sink.Input == components.StatusSchema {
		return nil
	}
	for _, other := range all {
		switch {
		case slices.Contains(sink.Sources, other.Name):
			sources = append(sources, other)
		case !slices.Contains(sink.Before, other.Name):
		case other.GivesAtEnd || other.Input == components.StatusSchema || picksRows(other):
			return nil
		}
	}
	return sources
}

// picksRows goes by the columns: a component that changes none is there to choose rows, unless it paces them.
func picksRows(p *components.Plan) bool {
	return p.PacedRows == 0 && slices.ContainsFunc(p.Ports, func(port components.Port) bool { return port.Schema == p.Input })
}

// Unchanged reports whether the sink gets the source's rows as they were read.
func Unchanged(sink, source *components.Plan) bool {
	return len(sink.Before) == len(sink.Sources) && slices.ContainsFunc(source.Ports, func(port components.Port) bool {
		return port.Name == components.MainPort && port.Schema == sink.Input
	})
}

// Always reports whether received holds for a template's text whatever the rows fill in. It is asked about
// texts with a part that only a wildcard matches in each hole, and with two where a hole may span several.
func Always(template *components.Template, received func(text string) bool) bool {
	const unknown = "\x01"
	one := template.Pattern(func(bool) string { return unknown })
	several := template.Pattern(func(tokens bool) string {
		if tokens {
			return unknown + "." + unknown
		}
		return unknown
	})
	return received(one) && received(several)
}
