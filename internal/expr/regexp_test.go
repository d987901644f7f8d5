package expr

import (
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
)

func TestLiteralShortcutsAgreeWithRegexp(t *testing.T) {
	r := rand.New(rand.NewPCG(8, 8))
	join := func(most int, pieces ...string) string {
		var text strings.Builder
		for range r.IntN(most + 1) {
			text.WriteString(pieces[r.IntN(len(pieces))])
		}
		return text.String()
	}
	decided := 0
	for range 3000 {
		pattern := join(4, "^", "$", "a", "ab", "é", "(b)", "(a|b)", "b*", "a?", "(?i)", "(?m)", ".", `\b`, "|", "(^a)", "(b$)", "[aA]", "()")
		re, err := compileRegexp(pattern)
		if err != nil {
			t.Fatal(err)
		}
		decided += int(bit(re.decides))
		for range 20 {
			text := join(4, "a", "b", "ab", "A", "é", "\n", " ")
			if re.matches(text) != re.MatchString(text) || !reflect.DeepEqual(re.findAll(text), re.FindAllStringSubmatchIndex(text, -1)) {
				t.Fatalf("the shortcut for %q is wrong about %q", pattern, text)
			}
		}
	}
	if decided < 100 {
		t.Errorf("only %d patterns were plain literals", decided)
	}
}
