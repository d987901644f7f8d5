// Package transform has the components that make, change and discard rows without any server or file.
package transform

import "github.com/jobrun/jobrun/components"

// Types returns the components of this package.
func Types() []components.Type {
	return []components.Type{
		{Name: "generate", Doc: "Makes rows from expressions, for trying and measuring a job.", New: func() components.Component { return new(Generate) }},
		{Name: "sql", Doc: "Runs a SELECT over other components, which it names as its tables in place of from.", New: func() components.Component { return new(SQL) }},
		{Name: "filter", Doc: "Keeps the rows for which a condition is true.", New: func() components.Component { return new(Filter) }},
		{Name: "validate", Doc: "Rejects the rows that break a rule, with the rule's name as the reason.", New: func() components.Component { return new(Validate) }},
		{Name: "map", Doc: "Computes, renames and drops columns.", New: func() components.Component { return new(Map) }},
		{Name: "route", Doc: "Sends each row to the port of the first condition that is true for it, or to the port else.", New: func() components.Component { return new(Route) }},
		{Name: "explode", Doc: "Makes a row for each element of a list.", New: func() components.Component { return new(Explode) }},
		{Name: "flatten", Doc: "Turns the fields of structs into columns named outer_inner.", New: func() components.Component { return new(Flatten) }},
		{Name: "lookup", Doc: "Adds the columns of a table's matching rows.", New: func() components.Component { return new(Lookup) }},
		{Name: "join", Doc: "Pairs the rows of two inputs by keys or a condition, and those of two streams also by nearness in time.", New: func() components.Component { return new(Join) }},
		{Name: "aggregate", Doc: "Gives one row for each group, or for each group and window of time.", New: func() components.Component { return new(Aggregate) }},
		{Name: "latest", Doc: "Gives the latest row of each key, and on a stream again whenever that changes.", New: func() components.Component { return new(Latest) }},
		{Name: "dedupe", Doc: "Passes the first row of each key, and sends the others to the port duplicate.", New: func() components.Component { return new(Dedupe) }},
		{Name: "sort", Doc: "Gives the rows in order once the input has ended, using the disk if they exceed memory.", New: func() components.Component { return new(Sort) }},
		{Name: "analytic", Doc: "Adds window functions: ranks, running and moving totals, and the values of earlier and later rows.", New: func() components.Component { return new(Analytic) }},
		{Name: "parse", Doc: "Turns text or bytes in one column into columns, in any format.", New: func() components.Component { return new(Parse) }},
		{Name: "serialize", Doc: "Turns columns into text or bytes in one column, in any format.", New: func() components.Component { return new(Serialize) }},
		{Name: "throttle", Doc: "Lets rows pass no faster than a given rate.", New: func() components.Component { return new(Throttle) }},
		{Name: "discard", Doc: "Counts rows and keeps nothing.", New: func() components.Component { return new(Discard) }},
	}
}
