package postgres

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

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

func quoteName(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

func quoteText(text string) string {
	return `E'` + strings.NewReplacer(`\`, `\\`, `'`, `''`).Replace(text) + `'`
}

func unquoteName(quoted string) string { return strings.ReplaceAll(quoted[1:len(quoted)-1], `""`, `"`) }

// foldName returns what SQL makes of a name without quotes. The server folds only the letters of ASCII.
func foldName(name string) string {
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r - 'A' + 'a'
		}
		return r
	}, name)
}

// tableName has each name that a table setting can mean, as one or two parts. The first is the name as it was written.
type tableName [][]string

// parseTableName reads a name such as sales.Orders or "a.b". A part without quotes may also mean its folded form.
func parseTableName(text string) (tableName, error) {
	const part = `("(?:[^"\x00]|"")+"|[^".\x00]+)`
	match := regexp.MustCompile(`^(?:` + part + `\.)?` + part + `$`).FindStringSubmatch(text)
	if match == nil {
		return nil, fmt.Errorf("%q is not a table or schema.table; put a name that holds a dot in double quotes", text)
	}
	names := tableName{nil}
	for _, part := range slices.DeleteFunc(match[1:], func(part string) bool { return part == "" }) {
		forms := slices.Compact([]string{part, foldName(part)})
		if strings.HasPrefix(part, `"`) {
			forms = []string{unquoteName(part)}
		}
		if err := checkName(forms[0]); err != nil {
			return nil, err
		}
		var longer tableName
		for _, name := range names {
			for _, form := range forms {
				longer = append(longer, append(slices.Clip(name), form))
			}
		}
		names = longer
	}
	return names, nil
}

// mayMean reports whether a name in a query is this table. One without a schema is taken to be in public.
func (t tableName) mayMean(parts []string) bool {
	inFull := func(parts []string) []string { return append([]string{"public"}, parts...)[len(parts)-1:] }
	return slices.ContainsFunc(t, func(name []string) bool { return slices.Equal(inFull(name), inFull(parts)) })
}

func quoteParts(parts []string) string {
	quoted := make([]string, len(parts))
	for i, part := range parts {
		quoted[i] = quoteName(part)
	}
	return strings.Join(quoted, ".")
}
