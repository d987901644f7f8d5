package talend

import (
	"strings"

	"github.com/jobrun/jobrun/cli/talend/java"
)

// Within a query, the value with some index stands as the character that lies so far behind firstMark.
const (
	firstMark = '\U000F0000'
	marks     = `\x{F0000}-\x{FFFFD}`
)

// sqlTokens finds comments, texts, quoted names, words with their dots, and single characters.
const sqlTokens = `(?s)--[^\n]*|/\*.*?\*/|'(?:''|[^'])*'|"(?:""|[^"])*"|` + "`[^`]*`" + `|[\pL\d_$.` + marks + `]+|\s+|.`

// query returns the SQL of a component. Talend pasted values into its text; here each is bound as a value or a name.
func (j *job) query(n *node) string {
	var values []java.Value
	var text strings.Builder
	for _, piece := range j.pieces(j.evaluate(n.get("QUERY"))) {
		if constant, ok := piece.Constant(); ok {
			text.WriteString(literal(constant))
		} else {
			text.WriteRune(firstMark + rune(len(values)))
			values = append(values, piece)
		}
	}
	if j.scrub(text.String()) != text.String() {
		refuse("its SQL seems to have a password in it; write it anew, with a parameter whose default is ${env:NAME}")
	}
	previous := ""
	query := pattern(sqlTokens).ReplaceAllStringFunc(text.String(), func(token string) string {
		before := previous
		if strings.TrimSpace(token) != "" {
			previous = strings.ToLower(token)
		}
		if !pattern(`[`+marks+`]`).MatchString(token) || strings.HasPrefix(token, "--") || strings.HasPrefix(token, "/*") {
			return token
		}
		return j.bind(token, before, values, databaseOf(n))
	})
	query = pattern(`(?i)\b(date|timestamp|time)\s*(:\w+)`).ReplaceAllString(query, "CAST($2 AS $1)")
	if strings.TrimSpace(query) == "" {
		refuse("it has no query")
	}
	return tidy(strings.TrimRight(query, "; \t\r\n"))
}

// bind returns what stands for a token in which Java has put values.
func (j *job) bind(token, before string, values []java.Value, database string) string {
	quote := token[:1]
	if strings.Contains("'\"`", quote) && len(token) > 2 {
		token = strings.ReplaceAll(token[1:len(token)-1], quote+quote, quote)
	} else {
		quote = ""
	}
	var parts []string
	var only java.Value
	for _, part := range pattern(`[`+marks+`]|[^`+marks+`]+`).FindAllString(token, -1) {
		only = java.Text(part)
		if index := int([]rune(part)[0] - firstMark); index >= 0 && index < len(values) {
			only = values[index]
		}
		parts = append(parts, only.SQL)
	}
	whole := java.Value{SQL: strings.Join(parts, " || "), Type: java.String, Changes: java.EachRun}
	isName := pattern(`^(from|join|into|update|table|exists|truncate|\.)$`).MatchString(before) || strings.Contains(token, ".")
	isValue := pattern(`^([=<>+*/-]|limit|offset|between)$`).MatchString(before) || only.Type.IsNumber() ||
		strings.HasPrefix(only.SQL, "string(") ||
		strings.HasPrefix(only.SQL, "coalesce(string(") || j.isNumber(only.SQL)
	switch {
	case quote == "'" && before == "interval":
	case quote == "'" || quote == `"` && database == "mysql":
		return ":" + j.param("value", whole)
	case quote == "" && isName && database == "postgres" && j.mayHaveCapitals(token, values):
		whole.SQL = "lower(" + whole.SQL + ")" // as the server reads a name without quotes
		fallthrough
	case quote != "" || isName:
		return "IDENTIFIER(:" + j.param("name", whole) + ")"
	case isValue && len(parts) == 1:
		return ":" + j.param("value", whole)
	}
	refuse("Talend pasted %s into the SQL, where it is neither a value nor a name; write that part out, or bind values as "+
		":name", whole.SQL)
	return ""
}

func (j *job) isNumber(sql string) bool {
	v, declared := j.process.variable(strings.TrimPrefix(sql, ":"))
	return declared && isNumeric(javaType(v.Type))
}

// mayHaveCapitals is false for a name that is one variable with only small letters in every environment.
func (j *job) mayHaveCapitals(token string, values []java.Value) bool {
	marked := []rune(token)
	if len(marked) != 1 {
		return true
	}
	name := strings.TrimPrefix(values[marked[0]-firstMark].SQL, ":")
	for _, set := range j.process.Contexts {
		for _, v := range set.Variables {
			if v.Name == name && v.text() != strings.ToLower(v.text()) {
				return true
			}
		}
	}
	return !j.declares(name)
}

// selectedNames returns the names of a query's columns, as far as its text tells them.
func selectedNames(query string) (names []string) {
	var item []string
	depth, listing := 0, false
	for _, token := range append(pattern(sqlTokens).FindAllString(query, -1), "from") {
		switch word := strings.ToLower(token); {
		case strings.TrimSpace(token) == "" || strings.HasPrefix(token, "--") || strings.HasPrefix(token, "/*"):
		case token == "(" || token == ")":
			depth += map[string]int{"(": 1, ")": -1}[token]
			item = append(item, token)
		case depth > 0 || word == "distinct" && listing:
		case !listing:
			listing, item = word == "select", nil
		case token == "," || word == "from":
			name := nameOfItem(item)
			if name == "*" {
				return nil
			}
			names, item = append(names, name), nil
			if word == "from" {
				return names
			}
		default:
			item = append(item, token)
		}
	}
	return nil
}

// nameOfItem knows the name of a column, and one that follows AS.
func nameOfItem(tokens []string) string {
	if len(tokens) == 0 {
		return ""
	}
	last := tokens[len(tokens)-1]
	isColumn := pattern("^((\\w+|\"[^\"]*\"|`[^`]*`)\\.)*([A-Za-z_]\\w*|\"[^\"]*\"|`[^`]*`)$").MatchString(strings.Join(tokens,
		"")) &&
		(len(tokens) == 1 || strings.HasSuffix(tokens[len(tokens)-2], "."))
	switch {
	case last == "*":
		return last
	case !isColumn && (len(tokens) < 3 || !strings.EqualFold(tokens[len(tokens)-2], "as")):
		return ""
	case last[0] == '"' || last[0] == '`':
		return last[1 : len(last)-1]
	}
	return last[strings.LastIndexByte(last, '.')+1:]
}
