// Package postgres reads queries from PostgreSQL and writes its tables.
package postgres

import "github.com/jobrun/jobrun/components"

// Types returns the postgres connection and its components.
func Types() []components.Type {
	return []components.Type{
		{
			Name: "postgres",
			Doc:  "A PostgreSQL database, named by a libpq URL such as postgres://user@host:5432/database.",
			New:  func() components.Component { return new(Connection) },
		},
		{
			Name: "postgres_input",
			Doc:  "Reads the rows of a query, or with incremental only those that earlier runs have not read.",
			New:  func() components.Component { return new(Input) },
		},
		{
			Name: "postgres_output",
			Doc:  "Writes rows to a table with COPY. A run that ends commits all its rows or none, and a row that the table refuses is a reject.",
			New:  func() components.Component { return new(Output) },
		},
	}
}
