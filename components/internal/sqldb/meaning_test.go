package sqldb

import "testing"

func TestAPositionOutlastsEditsThatKeepItsMeaning(t *testing.T) {
	syntax := &Syntax{Quoted: `'[^']*'|"[^"]*"|--[^\n]*`, NameQuote: `"`, Folds: true}
	const query = `SELECT name, o.id, coalesce(a, b) AS c FROM orders o WHERE kind = 'A'`
	for edited, same := range map[string]bool{
		"select O.ID,\n  extract(year FROM ts) y -- new\nfrom orders o where kind='A'": true,
		`SELECT name, o.id + 1 AS id FROM orders o WHERE kind = 'A'`:                   false,
		`SELECT name, o.id FROM "Orders" o WHERE kind = 'A'`:                           false,
		`SELECT name, o.id FROM orders o WHERE kind = 'a'`:                             false,
	} {
		if got := syntax.positionMeaning(edited, "id") == syntax.positionMeaning(query, "id"); got != same {
			t.Errorf("%s: means the same is %t", edited, got)
		}
	}
}
