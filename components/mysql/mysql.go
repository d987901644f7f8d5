// Package mysql reads queries from MySQL and MariaDB, and writes their tables.
package mysql

import (
	"strconv"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/dryrun"
	"github.com/jobrun/jobrun/components/internal/sqldb"
)

// Types returns the mysql connection and its components.
func Types() []components.Type {
	return []components.Type{
		{
			Name: "mysql",
			Doc:  "A MySQL or MariaDB database, named by a URL such as mysql://user@host:3306/database.",
			New:  func() components.Component { return new(Connection) },
		},
		{
			Name: "mysql_input",
			Doc:  "Reads the rows of a query, or with incremental only those that earlier runs have not read.",
			New:  func() components.Component { return new(Input) },
		},
		{
			Name: "mysql_output",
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

// syntax follows https://dev.mysql.com/doc/refman/8.4/en/language-structure.html, under the sql_mode that jobrun sets.
var syntax = &sqldb.Syntax{
	Quoted:    `'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|` + "`(?:[^`]|``)*`" + `|--[ \t][^\n]*|#[^\n]*|/\*.*?\*/`,
	NameQuote: "`",
	// The server would compare a column of text with a number as numbers, so that 0 would match 'abc'.
	Value: func(param components.Param, after string) any {
		if n, err := strconv.ParseInt(param.Text, 10, 64); err == nil && (after == "limit" || after == "offset") {
			return n
		}
		return param.Text
	},
	Begin: "START TRANSACTION",
	Commits: []string{
		"alter", "analyze", "cache", "check", "create", "drop", "flush", "grant", "install", "lock", "optimize",
		"rename", "repair", "reset", "revoke", "truncate", "uninstall", "unlock",
	},
	Reports:       []string{"analyze", "check", "optimize", "repair"},
	JoinsToUpdate: true,
	Differs: func(c sqldb.Column, a, b string) string {
		if c.Type == nil { // text, in which case and trailing spaces count
			a, b = "CAST("+a+" AS BINARY)", "CAST("+b+" AS BINARY)"
		}
		return "NOT (" + a + " <=> " + b + ")"
	},
}

// database is the [sqldb.Database] of a connection.
type database struct{ connection *Connection }

func (d database) Connection() components.Connection { return d.connection }
func (d database) Sound() bool                       { return d.connection.sound }
func (d database) Identity() string                  { return sqldb.Identity(&d.connection.Endpoint) }
func (database) Syntax() *sqldb.Syntax               { return syntax }
