package sqldb

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// TableName has each name that a table setting can mean, as one or two parts. The first is the name as it was written.
type TableName [][]string

// ParseTableName reads a name such as sales.Orders or "a.b". A part without quotes may also mean its folded form.
func (s *Syntax) ParseTableName(text string) (TableName, error) {
	part := `("(?:[^"\x00]|"")+"|[^".\x00]+)`
	if s.NameQuote != `"` {
		part = "(" + strings.ReplaceAll(`"(?:[^"\x00]|"")+"|`, `"`, s.NameQuote) + part[1:]
	}
	match := regexp.MustCompile(`^(?:` + part + `\.)?` + part + `$`).FindStringSubmatch(text)
	if match == nil {
		return nil, fmt.Errorf("%q is not a table or schema.table; put a name that holds a dot in double quotes", text)
	}
	names := TableName{nil}
	for _, part := range slices.DeleteFunc(match[1:], func(part string) bool { return part == "" }) {
		forms := slices.Compact([]string{part, s.fold(part)})
		if quote := part[:1]; len(part) > 2 && (quote == `"` || quote == s.NameQuote) && strings.HasSuffix(part, quote) {
			forms = []string{unquoteName(part)}
		}
		if err := s.checkName(forms[0]); err != nil {
			return nil, err
		}
		var longer TableName
		for _, name := range names {
			for _, form := range forms {
				longer = append(longer, append(slices.Clip(name), form))
			}
		}
		names = longer
	}
	return names, nil
}

// MayMean reports whether a name in a query is this table. One without a schema is taken to be in public.
func (t TableName) MayMean(parts []string) bool {
	inFull := func(parts []string) []string { return append([]string{"public"}, parts...)[len(parts)-1:] }
	return slices.ContainsFunc(t, func(name []string) bool { return slices.Equal(inFull(name), inFull(parts)) })
}
