package postgres

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/schema"
)

// query is one statement with its parameters as $1, $2 and so on.
type query struct {
	text   string
	params []string
}

// tokenPattern matches the next token that matters for finding parameters:
// https://www.postgresql.org/docs/current/sql-syntax-lexical.html.
const tokenPattern = `^(?s:[eE]'(?:[^'\\]|\\.|'')*'|'[^']*'|"[^"]*"|--[^\n]*|/\*|::|\$\d+|\$(?:[\pL_][\pL\d_]*)?\$|:?[\pL_][\pL\d_$]*|.)`

// bind replaces each :name, outside quotes and comments, with a placeholder.
func bind(text string, params map[string]components.Param) (query, error) {
	tokens := regexp.MustCompile(tokenPattern)
	var q query
	var out strings.Builder
	ended := false
	for text != "" {
		token := tokens.FindString(text)
		switch {
		case token == "/*":
			token = blockComment(text)
		case len(token) > 1 && token[0] == '$' && strings.HasSuffix(token, "$"):
			if end := strings.Index(text[len(token):], token); end >= 0 {
				token = text[:end+2*len(token)]
			}
		}
		text = text[len(token):]
		switch isBlank := strings.TrimSpace(token) == "" || strings.HasPrefix(token, "--") || strings.HasPrefix(token, "/*"); {
		case token == ";":
			ended = true
		case ended && !isBlank:
			return q, fmt.Errorf("query must be one statement, but %q follows a semicolon", token)
		case len(token) > 1 && token[0] == '$' && !strings.HasSuffix(token, "$"):
			return q, fmt.Errorf("write :name for a parameter, in place of %s", token)
		case len(token) > 1 && token[0] == ':' && token != "::":
			param, known := params[token[1:]]
			if !known {
				unknown := schema.Unknown("parameter", token[1:], slices.Sorted(maps.Keys(params)))
				return q, fmt.Errorf("%w (declare it under params; in an array slice, put a space after the colon)", unknown)
			}
			// Each use gets its own placeholder, so that the server infers its type from that place.
			q.params = append(q.params, param.Text)
			fmt.Fprintf(&out, "$%d", len(q.params))
		default:
			out.WriteString(token)
		}
	}
	q.text = strings.ReplaceAll(out.String(), "$${", "${")
	return q, nil
}

// blockComment returns the comment with which text starts. Comments nest.
func blockComment(text string) string {
	for i, depth := 0, 0; i+1 < len(text); i++ {
		switch text[i : i+2] {
		case "/*":
			i, depth = i+1, depth+1
		case "*/":
			if i, depth = i+1, depth-1; depth == 0 {
				return text[:i+1]
			}
		}
	}
	return text
}

// where returns the query with a clause that compares a column with a value.
func (q query) where(column, comparison, value string) query {
	params := append(slices.Clone(q.params), value)
	return query{fmt.Sprintf("%s WHERE %s %s $%d", q.text, column, comparison, len(params)), params}
}
