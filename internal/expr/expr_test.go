package expr

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"golang.org/x/text/cases"
	"golang.org/x/text/language"

	"github.com/jobrun/jobrun/schema"
)

// readCases returns the two sides of each line in a file under testdata.
func readCases(t testing.TB, name string) (cases [][2]string) {
	text, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.SplitSeq(string(text), "\n") {
		if line != "" && line[0] != '#' {
			expression, want, _ := strings.Cut(line, " => ")
			cases = append(cases, [2]string{expression, want})
		}
	}
	return cases
}

func expectValue(t *testing.T, text string, scope Scope, want string) {
	t.Helper()
	got := valueOf(text, scope)
	kind, part, _ := strings.Cut(want, ": ")
	if isFault := kind == "failed" || kind == "refused"; got != want && (!isFault || !strings.HasPrefix(got, kind) || !strings.Contains(got, part)) {
		t.Errorf("%s\n got %s\nwant %s", text, got, want)
	}
}

func TestValues(t *testing.T) {
	for _, c := range readCases(t, "values.txt") {
		expectValue(t, c[0], Scope{}, c[1])
	}
}

func TestParametersAreValuesThatAdaptToTheirContext(t *testing.T) {
	scope := Scope{Params: map[string]Param{
		"qty": {Text: "100"}, "price": {Text: "1.50"}, "zip": {Text: "00123"}, "quoted": {Text: "7", Quoted: true},
		"flag": {Text: "True"}, "day": {Text: "2024-01-31"}, "compact": {Text: "20240131"}, "none": {Null: true},
		"sly": {Text: "' OR 1 = 1 --"}, "zero": {Text: "0"},
	}}
	for text, want := range map[string]string{
		":qty + 1": "101", ":price * 2": "3.00", ":zip": `"00123"`, ":quoted": `"7"`, ":quoted + 1": "8",
		"NOT :flag": "false", "'True' = :flag": "true", "'1.5' = :price": "false", "'x' || :price": `"x1.50"`,
		"'abc' IN (:qty, :price)": "false", "DATE '2024-02-01' > :day": "true", "year(:compact)": "2024",
		"DATE '2024-01-31' = :compact": "true", "DATE '2024-01-31' + INTERVAL :qty DAYS": `"2024-05-10"`,
		"coalesce(:none, 5)": "5", "'x' = :sly": "false", "if(:zero = 0, 0, 1 div :zero)": "0",
		":qyt": `refused: did you mean "qty"?`,
	} {
		expectValue(t, text, scope, want)
	}
}

func TestCalendarFunctionsUseTheJobsZone(t *testing.T) {
	zone, err := time.LoadLocation("Europe/Paris")
	if err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]string{
		"TIMESTAMP '2024-07-01 00:30:00'":                                        `"2024-06-30T22:30:00Z"`,
		"to_date(TIMESTAMP '2024-06-30T22:30:00Z')":                              `"2024-07-01"`,
		"string(TIMESTAMP '2024-06-30T22:30:00Z')":                               `"2024-07-01 00:30:00"`,
		"timestamp(TIMESTAMP_NTZ '2024-07-01 00:30:00')":                         `"2024-06-30T22:30:00Z"`,
		"to_timestamp_ntz(TIMESTAMP '2024-06-30T22:30:00Z')":                     `"2024-07-01T00:30:00"`,
		"TIMESTAMP_NTZ '2024-07-01 00:30:00' = TIMESTAMP '2024-06-30T22:30:00Z'": "true",
		"date_trunc('day', TIMESTAMP '2024-06-30T22:30:00.000000001Z')":          `"2024-06-30T22:00:00Z"`,
		"hour(run_time())": "1",
		"TIMESTAMP '2024-03-30 12:00:00' + INTERVAL 1 DAY":                                  `"2024-03-31T10:00:00Z"`,
		"TIMESTAMP '2024-03-31 01:00:00' + INTERVAL 2 HOURS":                                `"2024-03-31T02:00:00Z"`,
		"TIMESTAMP '2024-10-27T01:30:00Z' + INTERVAL 1 MINUTE":                              `"2024-10-27T01:31:00Z"`,
		"date_trunc('hour', TIMESTAMP '2024-10-27T01:30:00Z')":                              `"2024-10-27T01:00:00Z"`,
		"date_trunc('day', TIMESTAMP '2024-10-27T12:00:00Z')":                               `"2024-10-26T22:00:00Z"`,
		"date_format(to_timestamp('27.10.2024 04:00', 'dd.MM.yyyy HH:mm'), 'HH:mmXXX')":     `"04:00+01:00"`,
		"timestampadd(HOUR, 24, TIMESTAMP '2024-03-30 12:00:00')":                           `"2024-03-31T11:00:00Z"`,
		"timestampdiff(DAY, TIMESTAMP '2024-03-30 12:00:00', TIMESTAMP '2024-03-31 12:00')": "1",
	} {
		expectValue(t, text, Scope{Zone: zone, RunTime: time.Unix(0, 0)}, want)
	}
}

func TestLocalAndNanosecondTimesAreExactInEveryZone(t *testing.T) {
	names := strings.NewReplacer("LOCAL", "TIMESTAMP_NTZ '2024-03-31 02:30:00.5'", "FINE",
		"TIMESTAMP '1969-12-31T23:59:58.123456789Z'")
	for _, name := range []string{"UTC", "Europe/Paris", "America/St_Johns"} {
		zone, err := time.LoadLocation(name)
		if err != nil {
			t.Fatal(err)
		}
		for _, c := range readCases(t, "timestamps.txt") {
			expectValue(t, names.Replace(c[0]), Scope{Zone: zone}, c[1])
		}
	}
}

// table builds a record from pairs of a column's name and an expression over n, the row number.
func table(t testing.TB, rows int, columns ...string) arrow.Record {
	t.Helper()
	numbers := array.NewRecord(schema.Of(schema.Column("n", schema.Int)), []arrow.Array{schema.WrapValues(schema.Int, sequence(rows), nil)}, -1)
	var fields []arrow.Field
	var arrays []arrow.Array
	for pair := range slices.Chunk(columns, 2) {
		column, failed := compile(t, pair[1], numbers).EvalSeeded(numbers, uint64(len(fields)), 0)
		if failed != nil {
			t.Fatalf("%s: %v", pair[1], failed[0].Err)
		}
		fields, arrays = append(fields, schema.Column(pair[0], column.DataType())), append(arrays, column)
	}
	return array.NewRecord(schema.Of(fields...), arrays, int64(rows))
}

func compile(t testing.TB, text string, over arrow.Record) *Expr {
	t.Helper()
	e, err := Compile(text, Scope{Schema: over.Schema()})
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return e
}

// outcomes gives each row's value as JSON, or ! if it failed.
func outcomes(t testing.TB, e *Expr, record arrow.Record) []string {
	t.Helper()
	column, failed := e.Eval(record)
	if column.Len() != int(record.NumRows()) || !arrow.TypeEqual(column.DataType(), e.Type()) {
		t.Fatalf("got %d rows of %s, want %d of %s", column.Len(), column.DataType(), record.NumRows(), e.Type())
	}
	values := make([]string, column.Len())
	for row := range values {
		values[row] = string(schema.AppendJSON(nil, column, row))
	}
	for i, failure := range failed {
		if values[failure.Row] != "null" || i > 0 && failed[i-1].Row >= failure.Row {
			t.Fatalf("failed rows must be null, ascending and distinct: %v in %v", failed, values)
		}
		values[failure.Row] = "!"
	}
	return values
}

func TestARowFailsOnlyThroughABranchThatItTakes(t *testing.T) {
	record := table(t, 4, "a", "array(2, 0, NULL, 1)[n]", "s", "array('1', 'x', '3', 'y')[n]")
	for text, want := range map[string]string{
		"4 div a":                          "2 ! null 4",
		"4 div a + int(s)":                 "3 ! null !",
		"coalesce(4 div a, 9)":             "2 ! 9 4",
		"coalesce(a, int(s))":              "2 0 3 1",
		"if(a = 0, -1, 4 div a)":           "2 -1 null 4",
		"a <> 0 AND 4 div a > 2":           "false false null true",
		"a = 0 OR 4 div a > 2":             "false true null true",
		"4 div a > 2 OR true":              "true ! true true",
		"if(a > 1, 1 div 0, 0)":            "! 0 0 0",
		"struct(int(s) AS v, a).a":         "2 ! null !",
		"struct(int(s) AS v)":              `{"v":1} ! {"v":3} !`,
		"try_cast(s AS int) IS NULL":       "false true false true",
		"a <> 0 AND (a = 1 OR int(s) > 0)": "true false null true",
		"CASE WHEN a = 0 THEN 0 WHEN 4 div a = 4 THEN 1 ELSE int(s) END":      "1 0 3 1",
		"if(a = 0, NULL, transform(array(2, 4), x -> x div a))":               "[1,2] null [null,null] [2,4]",
		"aggregate(sequence(0, a), 0L, (total, x) -> total + 2 div (a - 1) )": "6 -2 null !",
	} {
		if got := strings.Join(outcomes(t, compile(t, text, record), record), " "); got != want {
			t.Errorf("%s\n got %s\nwant %s", text, got, want)
		}
	}
}

func TestSelectLeavesOutNullAndFailedRows(t *testing.T) {
	record := table(t, 5, "a", "array(1, 0, NULL, 9, 2)[n]")
	rows, failed := compile(t, "coalesce(4 div a, 4 * a + 2) > 1", record).Select(record)
	if !slices.Equal(rows, []int32{0, 4}) || len(failed) != 1 || failed[0].Row != 1 {
		t.Errorf("got %v and %v", rows, failed)
	}
}

func TestUsesNamesOnlyTheFieldsThatAreRead(t *testing.T) {
	columns, _ := schema.Parse("{id: long, note: string, Trader: {id: int, desk: {name: string, floor: int}}, legs: [{qty: int}]}")
	e, err := Compile("trader.DESK.name || `id` || legs.qty[0]", Scope{Schema: columns})
	if err != nil {
		t.Fatal(err)
	}
	used := e.Uses()
	trader := used.Field("Trader")
	if !used.Has("id") || used.Has("note") || trader.Has("id") || !trader.Field("desk").Has("name") || trader.Field("desk").Has("floor") || used.Field("legs") != nil {
		t.Errorf("got %+v", used)
	}
}

func TestFaultsGiveTheirOffset(t *testing.T) {
	columns, _ := schema.Parse("{price: double, date: date, end: int, interval: int}")
	for text, want := range map[string]int{
		"1 + prise": 4, "'é' || lowr(1)": 8, "price > (1": 10, "date.x": 5, "round(price, date)": 13, "end + interval - 1 + ?": 21,
		`"cost" || "price"`: 10,
	} {
		var fault *Error
		if _, err := Compile(text, Scope{Schema: columns}); !errors.As(err, &fault) || fault.Offset != want {
			t.Errorf("%s: got %+v, want offset %d", text, fault, want)
		}
	}
}

func TestDepthIsLimitedAndLengthIsCheap(t *testing.T) {
	nest := func(open string, levels int, closing string) string {
		return strings.Repeat(open, levels) + "1" + strings.Repeat(closing, levels)
	}
	expectValue(t, nest("(", 100, ")"), Scope{}, "1")
	for _, text := range []string{nest("(", 101, ")"), nest("- ", 1e5, ""), nest("NOT ", 1e5, ""), nest("abs(", 1e5, ")"), "1::" + nest("array<", 1e5, ">")} {
		expectValue(t, text, Scope{}, "refused: limit of 100 levels")
	}
	expectValue(t, nest("1 + ", 5000, ""), Scope{}, "5001")
	expectValue(t, nest("1 + ", 50000, ""), Scope{}, "refused: limit of 10000 operators")
	// Each level reads the one inside it twice, which must not double the work.
	expectValue(t, nest("nullif(", 90, " + int(rand()), 0)"), Scope{}, "1")
	expectValue(t, nest("(", 90, " LIKE ANY ('1', 't%'))"), Scope{}, "true")
}

func TestSeededValuesDoNotDependOnBatching(t *testing.T) {
	record := table(t, 50, "k", "n % 4")
	e := compile(t, "struct(rand() AS a, rand() AS b, uuid(), randstr(k), uniform(0, 9), transform(sequence(0, k), i -> randn()))", record)
	render := func(seed uint64, size int64) (text string) {
		for first := int64(0); first < record.NumRows(); first += size {
			column, _ := e.EvalSeeded(record.NewSlice(first, min(first+size, record.NumRows())), seed, first)
			for row := range column.Len() {
				text += string(schema.AppendJSON(nil, column, row))
			}
		}
		return text
	}
	if whole := render(1, 50); whole != render(1, 7) || whole != render(1, 1) || whole == render(2, 50) {
		t.Error("rows must depend on the seed, and on nothing else")
	}
	draws := table(t, 2000, "same", "rand() = rand()", "low", "rand() < 0.25", "id", "uuid()")
	count := func(text string) int { rows, _ := compile(t, text, draws).Select(draws); return len(rows) }
	if same, low, valid := count("same"), count("low"), count("id RLIKE '^.{8}-.{4}-4...-[89ab]...-.{12}$'"); same != 0 || low < 430 || low > 570 || valid != 2000 {
		t.Errorf("of 2000 draws, %d equal, %d in the first quarter and %d valid UUIDs", same, low, valid)
	}
}

func TestAggregatesArePulledOutAndShared(t *testing.T) {
	rows := table(t, 0, "side", "'B'", "a", "1", "b", "2e0")
	groups := table(t, 1, "side", "'B'", "products", "10e0", "weights", "3e0", "count", "4e0", "large", "1e0", "first", "7e0")
	doubles := func(Call) (arrow.DataType, error) { return schema.Double, nil }
	texts := []string{"round(sum(a*b) / SUM( b ), 2)", "side || count(*) || count_if(a > 1)", "sum(b) + count(*) - count(1)", "first(a, true)"}
	calls, outputs, _, err := CompileAggregates(texts, Scope{Schema: rows.Schema()}, groups.Schema().Fields()[:1], doubles)
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, call := range calls {
		got = append(got, fmt.Sprint(call.Name, len(call.Args), call.Filter != nil))
	}
	for _, output := range outputs {
		got = append(got, outcomes(t, output, groups)...)
	}
	if want := `sum1 false,sum1 false,count0 false,count0 true,first1 true,3.33,"B4.01.0",3.0,7.0`; strings.Join(got, ",") != want {
		t.Errorf("got %v, want %s", got, want)
	}
	for text, want := range map[string]string{
		"a + 1": "must be in group_by", "sum(max(a))": "not inside another", "min_by(a)": "takes 2", "sum(*)": "only in count(*)",
		"sum(a) FILTER (WHERE b)": "must be true or false", "sum(c)": "unknown column", "bool_or(a)": "must be true or false",
	} {
		_, _, failedText, err := CompileAggregates([]string{"side", text}, Scope{Schema: rows.Schema()}, groups.Schema().Fields()[:1], doubles)
		if err == nil || failedText != 1 || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v in text %d, want %s", text, err, failedText, want)
		}
	}
}

func TestTemplates(t *testing.T) {
	record := table(t, 1, "symbol", "'A.B'", "part", "7")
	for text, want := range map[string]string{
		"plain }} 'text":                          "plain }} 'text",
		"o.{{ lower(symbol) }}'s-{{'}}'}}":        `o.<"a.b">'s-<"}}">`,
		"{{tokens(symbol)}}{{part}}/{{`part`}}.x": `*<"A.B">$part/<7>.x`,
		"ab{{symbl}}":                             `4: unknown column "symbl"; did you mean "symbol"?`,
		"ab{{symbol":                              "2: this {{ has no closing }}",
		"{{symbol x}}":                            "9: expected }}, found x",
	} {
		parts, err := CompileTemplate(text, Scope{Schema: record.Schema()}, "run_id", "part")
		got := ""
		if fault := new(Error); errors.As(err, &fault) {
			got, parts = fmt.Sprintf("%d: %v", fault.Offset, err), nil
		}
		for _, part := range parts {
			switch got += part.Literal; {
			case part.Variable != "":
				got += "$" + part.Variable
			case part.Expr != nil:
				got += strings.Repeat("*", int(bit(part.Tokens))) + "<" + outcomes(t, part.Expr, record)[0] + ">"
			}
		}
		if got != want {
			t.Errorf("%s\n got %s\nwant %s", text, got, want)
		}
	}
}

func TestCaseChangesAsInUnicodesFullTables(t *testing.T) {
	letters := schema.NewBuilder(schema.String, 0)
	for r := range rune(0x1f000) {
		if unicode.IsLetter(r) && !unicode.Is(unicode.Lo, r) {
			letters.AppendString("a" + string(r))
		}
	}
	column := letters.Finish()
	record := array.NewRecord(schema.Of(schema.Column("s", schema.String)), []arrow.Array{column}, -1)
	for text, mapping := range map[string]cases.Caser{"lower(s)": cases.Lower(language.Und), "upper(s)": cases.Upper(language.Und)} {
		changed, _ := compile(t, text, record).Eval(record)
		for row := range column.Len() {
			if got, want := changed.ValueStr(row), mapping.String(column.ValueStr(row)); got != want {
				t.Errorf("%s of %+q is %+q, want %+q", text, column.ValueStr(row), got, want)
			}
		}
	}
}

func TestATextColumnLosesNanosecondsOnlyWhenAskedTo(t *testing.T) {
	record := table(t, 2, "s", "if(n = 0, '2024-01-31 10:15:30.000001', '2024-01-31 10:15:30.000001001')")
	names := strings.NewReplacer("LOCAL", "TIMESTAMP_NTZ '2024-01-31 10:15:30.000001'", "INSTANT", "TIMESTAMP '2024-01-31 10:15:30.000001'")
	for text, want := range map[string]string{
		"s = INSTANT": "true false", "s > LOCAL": "false true", "s IN (INSTANT, DATE '2024-01-01')": "true false",
		"s BETWEEN DATE '2024-01-01' and INSTANT": "true false",
		"hour(s) + second(s)":                     "40 40", "unix_micros(s) % 10": "1 1", "unix_nanos(s) % 10000": "1000 1001",
		"date_format(s, 'ss.SSS')": `"30.000" "30.000"`, "date_format(s, 'SSSSSSSSS')": `"000001000" !`,
		"date_trunc('day', s) < INSTANT": "true true", "extract(SECOND FROM s)": "30.000001 !",
		"coalesce(s, INSTANT) = INSTANT": "true !", "coalesce(s, LOCAL) = LOCAL": "true !", "s + INTERVAL 1 HOUR > INSTANT": "true !",
		"coalesce(array(s), array(INSTANT))[0] = INSTANT": "true !",
		"cast(s AS timestamp) = INSTANT":                  "true true", "to_timestamp(s) = INSTANT": "true true",
	} {
		if got := strings.Join(outcomes(t, compile(t, names.Replace(text), record), record), " "); got != want {
			t.Errorf("%s gives %s, want %s", text, got, want)
		}
	}
}
