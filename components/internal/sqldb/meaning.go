package sqldb

import (
	"slices"
	"strings"
)

// positionMeaning returns what gives a position in a column its meaning: the query without its layout, its
// letter case and the other columns that it selects. So those can be edited without reading all rows again.
func (s *Syntax) positionMeaning(query, column string) string {
	var kept, item []string
	depth, inList := 0, false
	for _, token := range slices.DeleteFunc(s.tokenize(query), isBlank) {
		if s.identifier(token) != "" && !strings.HasPrefix(token, s.NameQuote) {
			token = lower(token)
		}
		switch token {
		case "(", "[":
			depth++
		case ")", "]":
			depth--
		}
		if inList && depth == 0 && (token == "," || token == "from") {
			if len(item) > 0 && strings.EqualFold(s.identifier(item[len(item)-1]), column) {
				kept = append(kept, item...)
			}
			item, inList = nil, token == ","
			if inList {
				continue
			}
		}
		if inList {
			item = append(item, token)
			continue
		}
		kept, inList = append(kept, token), depth == 0 && token == "select"
	}
	return strings.Join(append(kept, item...), " ")
}
