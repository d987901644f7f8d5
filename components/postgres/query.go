package postgres

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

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
const tokenPattern = `^(?s:[eE]'(?:[^'\\]|\\.|'')*'|'[^']*'|"(?:[^"]|"")*"|--[^\n]*|/\*|` +
	`::|\$\d+|\$(?:[\pL_][\pL\d_]*)?\$|:?[\pL_][\pL\d_$]*|.)`

// tokenize splits SQL into pieces that make up the whole text.
func tokenize(text string) (tokens []string) {
	pattern := regexp.MustCompile(tokenPattern)
	for text != "" {
		token := pattern.FindString(text)
		switch {
		case token == "/*":
			token = blockComment(text)
		case len(token) > 1 && token[0] == '$' && strings.HasSuffix(token, "$"):
			if end := strings.Index(text[len(token):], token); end >= 0 {
				token = text[:end+2*len(token)]
			}
		}
		tokens = append(tokens, token)
		text = text[len(token):]
	}
	return tokens
}

func isBlank(token string) bool {
	return strings.TrimSpace(token) == "" || strings.HasPrefix(token, "--") || strings.HasPrefix(token, "/*")
}

// identifier returns the name that a token gives the server, or nothing if it is no name.
func identifier(token string) string {
	first, _ := utf8.DecodeRuneInString(token)
	switch {
	case first == '"' && len(token) > 1:
		return unquoteName(token)
	case first == '_' || unicode.IsLetter(first) && !strings.HasSuffix(token, "'"):
		return foldName(token)
	}
	return ""
}

// bind replaces each :name, outside quotes and comments, with a placeholder.
func bind(text string, params map[string]components.Param) (query, error) {
	var q query
	var out strings.Builder
	ended := false
	var before [2]string // the last tokens that were not blank
	for _, token := range tokenize(text) {
		if err := checkName(identifier(token)); err != nil {
			return q, err
		}
		switch {
		case token == ";":
			ended = true
		case ended && !isBlank(token):
			return q, fmt.Errorf("query must be one statement, but %q follows a semicolon", token)
		case len(token) > 1 && token[0] == '$' && !strings.HasSuffix(token, "$"):
			return q, fmt.Errorf("write :name for a parameter, in place of %s", token)
		case len(token) > 1 && token[0] == ':' && token != "::":
			values, err := valuesOf(token[1:], params, before == [2]string{"in", "("})
			if err != nil {
				return q, err
			}
			// Each use gets its own placeholder, so that the server infers its type from that place.
			var placeholders []string
			for _, value := range values {
				q.params = append(q.params, value)
				placeholders = append(placeholders, fmt.Sprintf("$%d", len(q.params)))
			}
			out.WriteString(strings.Join(placeholders, ", "))
		default:
			out.WriteString(token)
		}
		if !isBlank(token) {
			before = [2]string{before[1], foldName(token)}
		}
	}
	q.text = strings.ReplaceAll(out.String(), "$${", "${")
	return q, nil
}

// valuesOf returns a parameter's value, or its items if it is a list.
func valuesOf(name string, params map[string]components.Param, afterIn bool) ([]string, error) {
	param, known := params[name]
	switch {
	case !known:
		unknown := schema.Unknown("parameter", name, slices.Sorted(maps.Keys(params)))
		return nil, fmt.Errorf("%w (declare it under params; in an array slice, put a space after the colon)", unknown)
	case afterIn && param.IsList && len(param.Items) == 0:
		return nil, fmt.Errorf("parameter %q is an empty list, which IN does not take; write = ANY (ARRAY[:%[1]s]::text[])", name)
	case afterIn && !param.IsList && strings.Contains(param.Text, ","):
		return nil, fmt.Errorf("parameter %q has a comma, but is one value and not a list; give it a list as its default, "+
			`as in %[1]s: [A, B], or %[1]s: ["A,B"] for one value with a comma`, name)
	case !param.IsList:
		return []string{param.Text}, nil
	}
	var values []string
	for _, item := range param.Items {
		values = append(values, item.Text)
	}
	return values, nil
}

// tables returns the names that stand where a query names a table, each as its one or two parts.
func (q query) tables() (names [][]string) {
	tokens := slices.DeleteFunc(tokenize(q.text), isBlank)
	inFrom := []bool{false} // for each open parenthesis
	expected := false
	for i, token := range tokens {
		if name := identifier(token); expected && name != "" {
			parts := []string{name}
			if i+2 < len(tokens) && tokens[i+1] == "." {
				parts = append(parts, identifier(tokens[i+2]))
			}
			names = append(names, parts)
		}
		top := len(inFrom) - 1
		wasExpected := expected
		expected = false
		switch foldName(token) {
		case "from", "join", "table":
			inFrom[top], expected = true, true
		case ",", "only":
			expected = inFrom[top]
		case "select", "where", "group", "order", "window":
			inFrom[top] = false
		case "(":
			inFrom, expected = append(inFrom, false), wasExpected
		case ")":
			inFrom = inFrom[:max(top, 1)]
		}
	}
	return names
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

// placeholder adds a parameter, and returns how to refer to it.
func (q *query) placeholder(value string) string {
	q.params = append(slices.Clip(q.params), value)
	return fmt.Sprintf("$%d", len(q.params))
}
