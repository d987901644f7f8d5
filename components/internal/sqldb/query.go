package sqldb

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/schema"
)

// Query is one statement with its parameters as $1, $2 and so on.
type Query struct {
	Text   string
	Params []any
}

// SQL returns a statement with its parameters.
func SQL(text string, params ...any) Query { return Query{text, params} }

// Placeholder adds a parameter, and returns how to refer to it.
func (q *Query) Placeholder(value any) string {
	q.Params = append(slices.Clip(q.Params), value)
	return "$" + strconv.Itoa(len(q.Params))
}

// Positional returns a query with ? for each placeholder, and the parameters in the order of those.
func (s *Syntax) Positional(q Query) (positional Query) {
	if len(q.Params) == 0 {
		return q
	}
	tokens := s.tokenize(q.Text)
	for i, token := range tokens {
		if number, err := strconv.Atoi(token[1:]); err == nil && token[0] == '$' {
			tokens[i], positional.Params = "?", append(positional.Params, q.Params[number-1])
		}
	}
	positional.Text = strings.Join(tokens, "")
	return positional
}

// Bind replaces each :name, outside quotes and comments, with a placeholder, and each IDENTIFIER(:name) with a quoted name.
func (s *Syntax) Bind(text string, params map[string]components.Param) (Query, error) {
	statements := s.split(text)
	if len(statements) > 1 {
		next := slices.DeleteFunc(statements[1], isBlank)[0]
		return Query{}, fmt.Errorf("query must be one statement, but %q follows a semicolon", next)
	}
	return s.bind(slices.DeleteFunc(s.tokenize(text), func(token string) bool { return token == ";" }), params)
}

// split returns the tokens of each statement. The body of a trigger or procedure has semicolons, so it takes the rest.
func (s *Syntax) split(text string) (statements [][]string) {
	var tokens []string
	first, hasBody := "", false
	for _, token := range s.tokenize(text) {
		if token == ";" && !hasBody {
			if first != "" {
				statements = append(statements, tokens)
			}
			tokens, first = nil, ""
			continue
		}
		if first == "" && !isBlank(token) {
			first = lower(token)
		}
		tokens, hasBody = append(tokens, token), hasBody || first == "create" && lower(token) == "begin"
	}
	if first != "" {
		statements = append(statements, tokens)
	}
	return statements
}

func (s *Syntax) bind(tokens []string, params map[string]components.Param) (q Query, err error) {
	var words []int // the tokens that are not blank
	for i, token := range tokens {
		if !isBlank(token) {
			words = append(words, i)
		}
	}
	word := func(n int) string {
		if n < 0 || n >= len(words) {
			return ""
		}
		return lower(tokens[words[n]])
	}
	out := slices.Clone(tokens)
	for n, i := range words {
		token := tokens[i]
		isParam := len(token) > 1 && token[0] == ':' && token != "::"
		switch {
		case isPlaceholder(token):
			err = fmt.Errorf("write :name for a parameter, in place of %s", token)
		case isParam && word(n-2) == "identifier" && word(n-1) == "(" && word(n+1) == ")":
			clear(out[words[n-2] : words[n+1]+1])
			out[i], err = s.nameFrom(token[1:], params)
		case isParam:
			var values []components.Param
			values, err = valuesOf(token[1:], params, word(n-2) == "in" && word(n-1) == "(")
			out[i] = s.placeholders(&q, values, word(n-1))
		default:
			err = s.checkName(s.identifier(token))
		}
		if err != nil {
			return q, err
		}
	}
	q.Text = strings.ReplaceAll(strings.Join(out, ""), "$${", "${")
	return q, nil
}

// placeholders gives each use of a parameter its own, so that the server infers its type from that place.
func (s *Syntax) placeholders(q *Query, values []components.Param, after string) string {
	list := make([]string, len(values))
	for i, param := range values {
		var value any = param.Text
		if s.Value != nil {
			value = s.Value(param, after)
		}
		list[i] = q.Placeholder(value)
	}
	return strings.Join(list, ", ")
}

// nameFrom quotes a parameter as the name of a table, schema or column, and a list as a list of such names.
func (s *Syntax) nameFrom(param string, params map[string]components.Param) (string, error) {
	values, err := valuesOf(param, params, false)
	var names []string
	for _, value := range values {
		name, err := s.ParseTableName(value.Text)
		if err != nil {
			return "", fmt.Errorf("parameter %q: %w", param, err)
		}
		names = append(names, s.QuoteParts(name[0]))
	}
	return strings.Join(names, ", "), err
}

// valuesOf returns a parameter's value, or its items if it is a list.
func valuesOf(name string, params map[string]components.Param, afterIn bool) ([]components.Param, error) {
	param, known := params[name]
	switch {
	case !known:
		unknown := schema.Unknown("parameter", name, slices.Sorted(maps.Keys(params)))
		return nil, fmt.Errorf("%w (declare it under params; in an array slice, put a space after the colon)", unknown)
	case afterIn && param.IsList && len(param.Items) == 0:
		return nil, fmt.Errorf("parameter %q is an empty list, which IN does not take; "+
			"on PostgreSQL, write = ANY (ARRAY[:%[1]s]::text[])", name)
	case afterIn && !param.IsList && strings.Contains(param.Text, ","):
		return nil, fmt.Errorf("parameter %q has a comma, but is one value and not a list; give it a list as its default, "+
			`as in %[1]s: [A, B], or %[1]s: ["A,B"] for one value with a comma`, name)
	case !param.IsList:
		return []components.Param{param}, nil
	}
	return param.Items, nil
}

// Tables returns the names that stand where a query names a table, each as its one or two parts.
func (s *Syntax) Tables(q Query) (names [][]string) {
	tokens := slices.DeleteFunc(s.tokenize(q.Text), isBlank)
	inFrom := []bool{false} // for each open parenthesis
	expected := false
	for i, token := range tokens {
		if name := s.identifier(token); expected && name != "" {
			parts := []string{name}
			if i+2 < len(tokens) && tokens[i+1] == "." {
				parts = append(parts, s.identifier(tokens[i+2]))
			}
			names = append(names, parts)
		}
		top := len(inFrom) - 1
		wasExpected := expected
		expected = false
		switch lower(token) {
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

// Selecting returns a query for the given list, in which this one is the table q.
func (q Query) Selecting(list string) Query {
	return SQL("SELECT "+list+" FROM ("+q.Text+"\n) q", q.Params...)
}
