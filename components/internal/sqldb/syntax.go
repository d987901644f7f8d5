// Package sqldb is what the SQL databases have in common: parameters, incremental positions, the spool, rejects,
// write modes and commits whose answer was lost. The package of each database embeds [Input] and [Output], and gives
// them its dialect: a [Syntax], a [Database] with its sessions, a [Reader] for queries and a [Target] for tables.
package sqldb

import (
	"regexp"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"github.com/jobrun/jobrun/components"
)

// Syntax is how one database's SQL differs from the others'.
type Syntax struct {
	// Quoted is a pattern for the strings, quoted names and comments, in which a :name is no parameter.
	// If it takes only the /* of a comment, comments nest. If it takes a $tag$, that opens a string.
	Quoted string
	// NameQuote is what jobrun puts around names.
	NameQuote string
	// Folds says that a name without quotes means its form in lower case.
	Folds bool
	// CheckName, if set, refuses a name that the server would take for another.
	CheckName func(name string) error
	// Value, if set, returns what to bind for a parameter that follows a word. Otherwise its text is bound.
	Value func(param components.Param, after string) any
	// Begin opens a transaction that writes.
	Begin string
	// Commits lists the first words of the statements that cannot be part of a transaction.
	Commits []string
	// Joins lists the first words of the statements, besides those that change rows, that get a transaction even when alone.
	Joins []string
	// RefusesTransaction, if set, recognizes the error of one of those that cannot be part of a transaction after all.
	RefusesTransaction func(error) bool
	// Reports has the first words of the statements that do not fail, but give rows of a table, an operation, a level and a text.
	Reports []string
	// RowsAsJSON says that a [Reader] sends each row as one JSON object if any of its columns is nested.
	RowsAsJSON bool
	// JoinsToUpdate says that UPDATE and DELETE take a JOIN, in place of a FROM or a subquery.
	JoinsToUpdate bool
	// Differs returns the condition that two values of a column are not the very same, whatever its collation.
	Differs func(c Column, a, b string) string
	// AtOnce, if set, makes one statement of several deletions, so that foreign keys are checked only when all are done.
	AtOnce func(deletions []string) string
	// Insert, if set, stands in place of the word INSERT.
	Insert string
	// OneWriter says that a transaction which writes can block those that read.
	OneWriter bool
}

// QuoteName returns a name as SQL spells it.
func (s *Syntax) QuoteName(name string) string {
	return s.NameQuote + strings.ReplaceAll(name, s.NameQuote, s.NameQuote+s.NameQuote) + s.NameQuote
}

// QuoteParts returns a name such as schema.table as SQL spells it.
func (s *Syntax) QuoteParts(parts []string) string {
	quoted := make([]string, len(parts))
	for i, part := range parts {
		quoted[i] = s.QuoteName(part)
	}
	return strings.Join(quoted, ".")
}

func (s *Syntax) checkName(name string) error {
	if s.CheckName == nil {
		return nil
	}
	return s.CheckName(name)
}

func unquoteName(quoted string) string {
	quote := quoted[:1]
	return strings.ReplaceAll(quoted[1:len(quoted)-1], quote+quote, quote)
}

// lower folds only the letters of ASCII, as servers do.
func lower(name string) string {
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r - 'A' + 'a'
		}
		return r
	}, name)
}

func (s *Syntax) fold(name string) string {
	if s.Folds {
		return lower(name)
	}
	return name
}

// tokenPatterns has one for each dialect that has been used. Compiling it takes longer than most queries do.
var tokenPatterns sync.Map

// tokenize splits SQL into pieces that make up the whole text.
func (s *Syntax) tokenize(text string) (tokens []string) {
	known, ok := tokenPatterns.Load(s.Quoted)
	if !ok {
		known = regexp.MustCompile(`^(?s:` + s.Quoted + `|::|\$\d+|:?[\pL_][\pL\d_$]*|.)`)
		tokenPatterns.Store(s.Quoted, known)
	}
	pattern := known.(*regexp.Regexp)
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

// blockComment returns the comment with which text starts. Comments nest.
func blockComment(text string) string {
	for i, depth := 0, 0; i+1 < len(text); i++ {
		switch text[i : i+2] {
		case "/*":
			i, depth = i+1, depth+1
		case "*/":
			i, depth = i+1, depth-1
			if depth == 0 {
				return text[:i+1]
			}
		}
	}
	return text
}

func isBlank(token string) bool {
	isComment := strings.HasPrefix(token, "--") || strings.HasPrefix(token, "/*") || len(token) > 1 && token[0] == '#'
	return isComment || strings.TrimSpace(token) == ""
}

func isPlaceholder(token string) bool {
	return len(token) > 1 && token[0] == '$' && !strings.HasSuffix(token, "$")
}

// identifier returns the name that a token gives the server, or nothing if it is no name.
func (s *Syntax) identifier(token string) string {
	first, _ := utf8.DecodeRuneInString(token)
	switch {
	case len(token) > 1 && strings.HasPrefix(token, s.NameQuote):
		return unquoteName(token)
	case first == '_' || unicode.IsLetter(first) && !strings.HasSuffix(token, "'"):
		return s.fold(token)
	}
	return ""
}
