package expr

import "testing"

func TestAPrintedTreeParsesToTheSameTree(t *testing.T) {
	texts := []string{
		"a - (b - c) - -1 * (d + e) || 'it''s \\\\ $${x}\n'", "NOT (a OR b) AND (c AND d) OR NOT NOT e", "- (-a) + -(1) + ~b",
		"(a = b) = (c || d) IS NOT NULL", "(a IS NULL) IS NULL", "a BETWEEN (b AND c) AND d + 1", "(a IN (1, :p)) IN (b OR c)",
		"a NOT LIKE ALL ('x', b) OR a ILIKE ANY ('y') OR a LIKE b ESCAPE '!'", "CASE a WHEN 1 THEN b END + CASE WHEN a THEN " +
			"1 ELSE 2 END",
		"`case`.`a b`[1].c + `x``y` + (-1)::int", "try_cast(a AS struct<id:int, `a b`: array<decimal(9,2)>, t timestamp(9)>)",
		"DATE '2024-01-31' + INTERVAL -1 DAY :n HOURS - INTERVAL '1.5 seconds'", "TIMESTAMP_NTZ '2024-01-31 10:00:00' IS " +
			"DISTINCT FROM NULL",
		"extract(YEAR FROM a) + position((a IN (1)) IN b) + dateadd(DAY, 1, a)", "trim(LEADING '0' FROM a) || X'0A'",
		"transform(a, (x, i) -> struct(x AS `end`, i))", "first(DISTINCT a) IGNORE NULLS FILTER (WHERE b) + count(*)", "a " +
			"div 2 % 3 & 1 | 2",
	}
	for _, family := range families() {
		for _, fn := range family.functions {
			if parse(fn.example).Find((*Tree).IsRandom) == nil { // such a call equals only itself
				texts = append(texts, fn.example)
			}
		}
	}
	for _, text := range texts {
		tree := parse(text)
		if printed := tree.Print(nil); !parse(printed).Equal(tree) {
			t.Errorf("%s was printed as %s", text, printed)
		}
	}
}
