// Package sqlite reads queries from SQLite files and writes their tables.
package sqlite

import (
	"fmt"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/dryrun"
	"github.com/jobrun/jobrun/components/internal/sqldb"
)

// Types returns the sqlite connection and its components.
func Types() []components.Type {
	return []components.Type{
		{
			Name: "sqlite",
			Doc:  "A SQLite database, whose url is the path of its file. It needs no server.",
			New:  func() components.Component { return new(Connection) },
		},
		{
			Name: "sqlite_input",
			Doc:  "Reads the rows of a query, or with incremental only those that earlier runs have not read.",
			New:  func() components.Component { return new(Input) },
		},
		{
			Name: "sqlite_output",
			Doc:  "Writes rows to a table. A run that ends commits all its rows or none, and a row that the table refuses or would change is a reject.",
			New:  func() components.Component { return new(Output) },
		},
	}
}

var (
	_ components.Connection   = (*Connection)(nil)
	_ components.Source       = (*Input)(nil)
	_ components.Saver        = (*Input)(nil)
	_ dryrun.Simulator        = (*Input)(nil)
	_ components.Sink         = (*Output)(nil)
	_ components.Tuner        = (*Output)(nil)
	_ components.Publisher    = (*Output)(nil)
	_ components.CrossChecker = (*Output)(nil)
	_ dryrun.Sink             = (*Output)(nil)
)

// database is the [sqldb.Database] of a connection.
type database struct{ connection *Connection }

func (d database) Connection() components.Connection { return d.connection }
func (d database) Sound() bool                       { return d.connection.path != "" }
func (d database) Identity() string                  { return d.connection.path }
func (database) Syntax() *sqldb.Syntax               { return syntax }

// syntax follows https://www.sqlite.org/lang_expr.html. Names get backticks, since SQLite takes an unknown one in double
// quotes for a string.
var syntax = &sqldb.Syntax{
	Quoted:    `'[^']*'|"(?:[^"]|"")*"|` + "`(?:[^`]|``)*`" + `|\[[^\]]*\]|--[^\n]*|/\*.*?\*/`,
	NameQuote: "`",
	// Any text is greater than any number, unless it is compared with a plain column. That converts either.
	Value: func(param components.Param, _ string) any {
		if number, ok := asNumber(param.Text); ok && !param.Quoted && fmt.Sprint(number) == param.Text {
			return number
		}
		return param.Text
	},
	Begin:     "BEGIN IMMEDIATE",
	Commits:   []string{"vacuum"},
	Joins:     []string{"create", "alter", "drop"},
	Differs:   func(_ sqldb.Column, a, b string) string { return a + " IS NOT " + b + " COLLATE BINARY" },
	Insert:    "INSERT OR ABORT", // whatever ON CONFLICT the table has
	OneWriter: true,
}
