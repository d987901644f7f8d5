package expr

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/internal/testserver"
	"github.com/jobrun/jobrun/schema"
)

// sample returns seeded random rows of every type, with nulls and with values at the edges of their range.
func sample(t testing.TB, rows int) arrow.Record {
	oneOf := func(values ...string) string {
		return fmt.Sprintf("array(%s)[uniform(0, %d)]", strings.Join(values, ", "), len(values))
	}
	listOf := func(element string) string {
		return "slice(transform(sequence(0, 4), e -> " + element + "), 1, uniform(0, 6))"
	}
	orNull := func(value string) string { return "if(rand() < 0.1, NULL, " + value + ")" }
	number := oneOf("uniform(-3, 4)", "uniform(-50000, 50000)", "uniform(-2147483648, 2147483647)", oneOf("2147483647", "-2147483647", "0"))
	long := oneOf("uniform(-3, 4)", "uniform(-4000000000, 4000000000)", "uniform(-9223372036854775807, 9223372036854775807)", "9223372036854775807")
	double := oneOf("uniform(-200000, 200000) / 1000", "uniform(-3, 4)", "uniform(-999, 999) / 8")
	text := "array_join(" + listOf(oneOf("'a'", "'a'", "'b'", "'B'", "' '", "','", "'é'", "'%'", "'_'", "'7'", "'😀'")) + ", '')"
	date, instant := "DATE '1950-01-01' + uniform(0, 30000)", "timestamp_micros(uniform(-600000000000000, 2000000000000000))"
	numbers := listOf(orNull("uniform(-3, 4)"))
	columns := []string{
		"i", number, "j", number, "k", "uniform(-4, 9)", "l", long, "m", long, "x", double, "y", double, "f", "float(" + double + ")",
		"p", "CAST(" + oneOf("uniform(-300, 300)", "uniform(-999999999, 999999999)") + " * 0.01 AS decimal(12,2))",
		"q", "CAST(" + oneOf("uniform(-2, 3) * 5000", "uniform(-99999999, 99999999)") + " * 0.0001 AS decimal(9,4))",
		"w", "CAST(uniform(-1000000000000, 1000000000000) * " + oneOf("0", "1", "1000000") + " || '.' || uniform(0, 999999999999999999) AS decimal(38,18))",
		"s", text, "t", "left(" + text + ", 2)", "b", "rand() < 0.5", "c", "rand() < 0.5", "d", date, "e", date, "ts", instant, "u", instant,
		"nums", numbers, "nums2", numbers, "tags", listOf(orNull("left(" + text + ", 2)")),
		"who", "struct(" + orNull("uniform(0, 9)") + " AS id, " + orNull(text) + " AS name)",
	}
	for i := 1; i < len(columns); i += 2 {
		columns[i] = orNull(columns[i])
	}
	return table(t, rows, columns...)
}

func duckDBType(t arrow.DataType) string {
	switch t.ID() {
	case arrow.LIST:
		return duckDBType(elementType(t)) + "[]"
	case arrow.STRUCT:
		var fields []string
		for _, field := range fieldsOf(t) {
			fields = append(fields, field.Name+" "+duckDBType(field.Type))
		}
		return "struct(" + strings.Join(fields, ", ") + ")"
	}
	return schema.TypeName(t)
}

// jsonLines writes rows with their decimals in quotes, since DuckDB reads a JSON number as a double.
func jsonLines(t testing.TB, fields []arrow.Field, columns []arrow.Array) string {
	var lines []byte
	for row := range columns[0].Len() {
		separator := "{"
		for i, column := range columns {
			lines, separator = fmt.Appendf(lines, "%s%q:", separator, fields[i].Name), ","
			if column.DataType().ID() == arrow.DECIMAL128 && column.IsValid(row) {
				lines = schema.AppendJSONString(lines, schema.AppendText(nil, column, row))
			} else {
				lines = schema.AppendJSON(lines, column, row)
			}
		}
		lines = append(lines, "}\n"...)
	}
	path := filepath.Join(t.TempDir(), "rows.jsonl")
	if err := os.WriteFile(path, lines, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// DuckDB is given the rows with our results, and prints those that differ from
// its own. A row that fails, on either side, counts as null.
func TestResultsAgreeWithDuckDB(t *testing.T) {
	duckdb := testserver.Require(t, "duckdb", "duckdb-cli from conda-forge")
	record := sample(t, 400)
	fields, columns := record.Schema().Fields(), slices.Clone(record.Columns())
	var queries []string
	for _, c := range readCases(t, "columns.txt") {
		if c[1] == "-" {
			continue
		}
		e, name := compile(t, c[0], record), fmt.Sprint("ours", len(queries))
		column, _ := e.Eval(record)
		if column.NullN() == column.Len() {
			t.Errorf("%s is null in every row", c[0])
		}
		fields, columns = append(fields, schema.Column(name, e.Type())), append(columns, column)
		differs := "ours IS DISTINCT FROM theirs"
		if isFloating(e.Type()) {
			differs += " AND (abs(ours - theirs) <= 1e-13 * abs(theirs)) IS NOT TRUE"
		}
		inputs := slices.DeleteFunc(schema.Names(record.Schema().Fields()), func(name string) bool { return !e.Uses().Has(name) })
		queries = append(queries, fmt.Sprintf("FROM (SELECT $q$%s$q$ AS expression, %s, %s AS ours, try(%s) AS theirs FROM rows) WHERE %s LIMIT 1;",
			c[0], strings.Join(inputs, ", "), name, cmp.Or(c[1], c[0]), differs))
	}
	var types []string
	for _, field := range fields {
		types = append(types, fmt.Sprintf("%s: '%s'", field.Name, duckDBType(field.Type)))
	}
	command := exec.CommandContext(t.Context(), duckdb, "-init", os.DevNull, "-batch", "-line")
	command.Stdin = strings.NewReader(fmt.Sprintf(
		"SET threads = 1; SET autoinstall_known_extensions = false; CREATE TABLE rows AS FROM read_json('%s', columns = {%s});\n%s\nSELECT count(*) AS compared FROM rows;",
		jsonLines(t, fields, columns), strings.Join(types, ", "), strings.Join(queries, "\n")))
	if output, err := command.CombinedOutput(); err != nil || strings.TrimSpace(string(output)) != "compared = 400" {
		t.Errorf("%v\n%s", err, output)
	}
}

// expectRowsToStandAlone checks that a row's outcome does not depend on its
// neighbours, on its offset in Arrow's buffers, or on the branch it lies in.
func expectRowsToStandAlone(t *testing.T, text string, record arrow.Record) {
	t.Helper()
	e := compile(t, text, record)
	whole := outcomes(t, e, record)
	outcomes(t, e, record.NewSlice(0, 0))
	outcomes(t, e, array.NewRecord(record.Schema(), schema.TakeRecord(record, sequence(3), new(schema.Used)).Columns(), 3))
	var pieces []string
	for from, size := int64(0), int64(1); from < record.NumRows(); from, size = from+size, size%9+1 {
		pieces = append(pieces, outcomes(t, e, record.NewSlice(from, min(from+size, record.NumRows())))...)
	}
	if !slices.Equal(pieces, whole) {
		t.Errorf("%s differs in small batches:\n%v\n%v", text, pieces, whole)
	}
	pruned := outcomes(t, e, schema.TakeRecord(record, sequence(len(whole)), e.Uses()))
	if !slices.Equal(pruned, whole) {
		t.Errorf("%s reads more than it says:\n%v\n%v", text, pruned, whole)
	}
	branch, err := Compile("if(c, "+text+"\n, NULL)", Scope{Schema: record.Schema()})
	if err != nil {
		return // one level too deep
	}
	taken := outcomes(t, compile(t, "c", record), record)
	for row, got := range outcomes(t, branch, record) {
		if taken[row] == "true" && got != whole[row] || taken[row] != "true" && got != "null" {
			t.Fatalf("%s gives %s in a branch (taken: %s) and %s outside", text, got, taken[row], whole[row])
		}
	}
}

func TestRowsStandAlone(t *testing.T) {
	record := sample(t, 120)
	for _, c := range readCases(t, "columns.txt") {
		expectRowsToStandAlone(t, c[0], record)
	}
}

// A function may refuse its arguments, but may not panic.
func TestFunctionsTakeOrRefuseAnyArguments(t *testing.T) {
	record := sample(t, 12)
	values := strings.Split("k;bigint(k);x;w % 9;s;b;d;ts;ts::timestamp_ntz;ts::timestamp(9);nums;tags;who;NULL;2;"+
		"'day';array(1, NULL);array();struct(1 AS a);"+
		"INTERVAL 1 DAY;binary(s);int(NULL);v -> v;array(nums)", ";")
	var text string
	defer func() {
		if fault := recover(); fault != nil {
			t.Fatalf("%s: %v", text, fault)
		}
	}()
	for name, fn := range functionsByName() {
		if name != fn.names()[0] {
			continue
		}
		for i, first := range values {
			for j, second := range values {
				args := []string{first, second, values[(i*7+j*3)%len(values)]}
				count := min(len(fn.parameters())+strings.Count(fn.signature, "..."), 2+(i+j)%2)
				if j > 0 && count < 2 {
					break
				}
				text = name + "(" + strings.Join(args[:count], ", ") + ")"
				if e, err := Compile(text, Scope{Schema: record.Schema()}); err == nil {
					outcomes(t, e, record)
				}
			}
		}
	}
}

func FuzzCompile(f *testing.F) {
	for _, c := range slices.Concat(readCases(f, "values.txt"), readCases(f, "columns.txt")) {
		f.Add(c[0])
	}
	record := sample(f, 12)
	f.Fuzz(func(t *testing.T, text string) {
		for _, unsuited := range []string{"rand", "uuid", "uniform", "now", "cur", "unix_timestamp", "sequence", "repeat", "space", "pad"} {
			if strings.Contains(strings.ToLower(text), unsuited) {
				return // it differs from call to call, or may rightly take long
			}
		}
		scope := Scope{Schema: record.Schema()}
		_, inTemplate := CompileTemplate(text, scope)
		_, _, _, inAggregate := CompileAggregates([]string{text}, scope, nil, func(Call) (arrow.DataType, error) { return schema.Long, nil })
		_, alone := Compile(text, scope)
		for _, err := range []error{inTemplate, inAggregate, alone} {
			if fault := new(Error); err != nil && (!errors.As(err, &fault) || fault.Offset < 0 || fault.Offset > len(text)) {
				t.Fatalf("%#v has no place in the text", err)
			}
		}
		if alone == nil {
			expectRowsToStandAlone(t, text, record)
		}
	})
}
