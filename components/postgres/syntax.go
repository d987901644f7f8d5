package postgres

import (
	"fmt"
	"strings"

	"github.com/jobrun/jobrun/components/internal/sqldb"
)

// syntax follows https://www.postgresql.org/docs/current/sql-syntax-lexical.html.
var syntax = &sqldb.Syntax{
	Quoted:    `[eE]'(?:[^'\\]|\\.|'')*'|'[^']*'|"(?:[^"]|"")*"|--[^\n]*|/\*|\$(?:[\pL_][\pL\d_]*)?\$`,
	NameQuote: `"`,
	Folds:     true,
	CheckName: checkName,
	Begin:     "BEGIN",
	Commits:   []string{"vacuum"},
}

// longestName is the number of bytes after which the server cuts a name short.
const longestName = 63

// checkName refuses a name that the server would shorten, and so could take for another.
func checkName(name string) error {
	if len(name) > longestName {
		return fmt.Errorf("the name %q is over PostgreSQL's limit of %d bytes, and the server would cut it short; use a shorter one",
			name, longestName)
	}
	return nil
}

func quoteName(name string) string { return syntax.QuoteName(name) }

func quoteText(text string) string {
	return `E'` + strings.NewReplacer(`\`, `\\`, `'`, `''`).Replace(text) + `'`
}
