// Package transform has the components that make, change and discard rows without any server or file.
package transform

import "github.com/jobrun/jobrun/components"

// Types returns the components of this package.
func Types() []components.Type {
	return []components.Type{
		{Name: "generate", Doc: "Makes rows from expressions, for trying and measuring a job.", New: func() components.Component { return new(Generate) }},
		{Name: "filter", Doc: "Keeps the rows for which a condition is true.", New: func() components.Component { return new(Filter) }},
		{Name: "validate", Doc: "Rejects the rows that break a rule, with the rule's name as the reason.", New: func() components.Component { return new(Validate) }},
		{Name: "map", Doc: "Computes, renames and drops columns.", New: func() components.Component { return new(Map) }},
		{Name: "route", Doc: "Sends each row to the port of the first condition that is true for it, or to the port else.", New: func() components.Component { return new(Route) }},
		{Name: "explode", Doc: "Makes a row for each element of a list.", New: func() components.Component { return new(Explode) }},
		{Name: "flatten", Doc: "Turns the fields of structs into columns named outer_inner.", New: func() components.Component { return new(Flatten) }},
		{Name: "throttle", Doc: "Lets rows pass no faster than a given rate.", New: func() components.Component { return new(Throttle) }},
		{Name: "discard", Doc: "Counts rows and keeps nothing.", New: func() components.Component { return new(Discard) }},
	}
}
