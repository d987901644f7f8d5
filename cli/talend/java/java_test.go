package java_test

import (
	"strings"
	"testing"

	"github.com/jobrun/jobrun/cli/talend/java"
)

// These need no JVM, and cover the routines that the JVM test has only with Talend's sources.
func TestConstantsHaveJavasValue(t *testing.T) {
	const day, later = `TalendDate.parseDate("yyyy-MM-dd HH", "2024-01-31 15")`, `TalendDate.parseDate("yyyyMMdd", "20250230")`
	for source, want := range map[string]string{
		`-7 / 2 + "," + -7 % 2`:                                                      "-3,-1",
		`1 + 2 + "a" + 1 + null + 'b'`:                                               "3a1nullb",
		`Math.round(-2.5)`:                                                           "-2",
		`"\u0001 a\n".trim() + "${x}\\"`:                                             `a${x}\`,
		`"a,b,,".split(",").length`:                                                  "2",
		`StringHandling.LEN(null)`:                                                   "-1",
		`StringHandling.INDEX("abc", "c")`:                                           "2",
		`StringHandling.LPAD("abc", 2)`:                                              "abc",
		`TalendString.removeAccents("Æßé")`:                                          "AEBe",
		`TalendDate.formatDate("d.M.yy", ` + later + `)`:                             "2.3.25",
		`TalendDate.formatDate("MM-dd", TalendDate.addDate(` + day + `, 1, "MM"))`:   "02-29",
		`TalendDate.getPartOfDate("MONTH", ` + day + `)`:                             "0",
		`TalendDate.getPartOfDate("HOUR", ` + day + `)`:                              "3",
		`TalendDate.diffDate(` + later + `, ` + day + `, "MM")`:                      "14",
		`TalendDate.diffDateFloor(` + later + `, ` + day + `, "MM")`:                 "13",
		`TalendDate.compareDate(null, ` + day + `)`:                                  "-1",
		`TalendDate.isDate("2024-02-30", "yyyy-MM-dd")`:                              "false",
		`new BigDecimal("2.5").setScale(2, java.math.RoundingMode.FLOOR).toString()`: "2.50",
	} {
		v, err := java.Scope{}.Translate(source)
		if got, _ := v.Constant(); err != nil || got != want {
			t.Errorf("%s became %s, which gives %q and not %q: %v", source, v.SQL, got, want, err)
		}
	}
}

func TestWhatCannotBeSaidExactlyIsRefused(t *testing.T) {
	endless := func(string) string { return `class Own { static int f(int n) { return f(n) + 1; } }` }
	for source, reason := range map[string]string{
		`s == "a"`:                           "one object",
		`s.replaceAll("(?<=a)b", "")`:        "look-around",
		`s.replaceAll("b*", "-")`:            "empty string",
		`s.compareTo(t)`:                     "comparison with 0",
		`"at " + v`:                          "zone and language",
		`TalendDate.formatDate("YYYY", v)`:   "country",
		`d / Math.random()`:                  "twice",
		`context.n = 1`:                      "assigns",
		`Numeric.sequence("s1", 1, 1)`:       "row_number",
		`Other.clean(s)`:                     "Other.clean(String)",
		`Own.f(i)`:                           "calls itself",
		`s.trim(`:                            "ends too early",
		strings.Repeat("(", 100_000) + "1":   "nests",
		strings.Repeat("i + ", 50_000) + "1": "chains",
	} {
		_, err := java.Scope{Name: columnNamed, Routine: endless}.Translate(source)
		if err == nil || !strings.Contains(err.Error(), reason) {
			t.Errorf("%.40s: %v lacks %q", source, err, reason)
		}
	}
}

// Any text is refused, or becomes an expression.
func FuzzTranslate(f *testing.F) {
	f.Add(`s == null || s.trim().isEmpty() ? "none" : s.substring(0, 2).toUpperCase() + (int) d / 2 + 'c'`)
	f.Add(`TalendDate.formatDate("dd.MM.yyyy", TalendDate.addDate(v, -i, "dd")) + Integer.parseInt(t) % 0x10 + 1.5e3f`)
	f.Fuzz(func(t *testing.T, source string) {
		if v, err := (java.Scope{Name: columnNamed}).Translate(source); err == nil && v.SQL == "" {
			t.Errorf("%q became nothing", source)
		}
	})
}
