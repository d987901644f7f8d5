// Package loop helps a sink refuse a job that would read its own messages for ever.
package loop

import (
	"iter"
	"slices"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
)

// Sender is a sink whose messages an input may receive.
type Sender interface {
	// Reaches reports whether the source is sure to receive every message. Sink is the sender's own plan.
	Reaches(sink, source *components.Plan) bool
}

// All yields the components that have a type, with their plans.
func All[T any](all []*components.Plan) iter.Seq2[*components.Plan, T] {
	return func(yield func(*components.Plan, T) bool) {
		for _, p := range all {
			if found, ok := p.Component.(T); ok && !yield(p, found) {
				return
			}
		}
	}
}

// Entry returns the input that receives a sink's messages, if each of them must come back to the sink, and else nil.
// The way back may lead through further outputs and inputs, as in a bridge that runs both ways.
func Entry(sink *components.Plan, all []*components.Plan) *components.Plan {
	// feeding grows by the sources whose messages all end up at the sink.
	feeding := sources(sink, all)
	for i := 0; i < len(feeding); i++ {
		for other, sender := range All[Sender](all) {
			if other.Input == nil || !sender.Reaches(other, feeding[i]) {
				continue
			}
			if other == sink {
				return feeding[i]
			}
			for _, source := range sources(other, all) {
				if !slices.Contains(feeding, source) {
					feeding = append(feeding, source)
				}
			}
		}
	}
	return nil
}

// sources returns the sources whose every message gives the sink a row while they are still reading.
// A component on the way that picks among rows, as a filter does, can end a loop, and then there are none.
func sources(sink *components.Plan, all []*components.Plan) (found []*components.Plan) {
	if sink.Input == components.StatusSchema {
		return nil
	}
	before := sink.Ancestors()
	for _, other := range all {
		switch {
		case slices.Contains(sink.Sources, other.Name):
			found = append(found, other)
		case !before[other]:
		case other.Traits().EmitsAtEnd || other.Input == components.StatusSchema || picksRows(other):
			return nil
		}
	}
	return found
}

// picksRows goes by the columns. A component that changes none is there to choose rows, unless it paces them.
// One that has fewer lists than its input may give a row for each element, and so none for an empty list.
func picksRows(p *components.Plan) bool {
	return p.Traits().PacedRows == 0 && slices.ContainsFunc(p.Ports, func(port components.Port) bool {
		return port.Schema == p.Input || port.Name == components.MainPort && lists(port.Schema) < lists(p.Input)
	})
}

func lists(columns *arrow.Schema) (count int) {
	for _, field := range columns.Fields() {
		if field.Type.ID() == arrow.LIST {
			count++
		}
	}
	return count
}

// Unchanged reports whether the sink gets the source's rows as they were read.
func Unchanged(sink, source *components.Plan) bool {
	direct := slices.Contains(sink.Sources, source.Name) && len(sink.Ancestors()) == len(sink.Sources)
	return direct && slices.ContainsFunc(source.Ports, func(port components.Port) bool {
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
