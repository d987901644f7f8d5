package java_test

import (
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/cli/talend/java"
	"github.com/jobrun/jobrun/internal/expr"
	"github.com/jobrun/jobrun/schema"
)

const zoneName = "Europe/Paris"

// variable is a column, with the values that rows draw from, as Java and as SQL.
type variable struct {
	name, javaType string
	values         [][2]string
}

func same(values ...string) (pairs [][2]string) {
	for _, value := range values {
		pairs = append(pairs, [2]string{value, value})
	}
	return pairs
}

func spelled(inJava, inSQL string, values ...string) [][2]string {
	pairs := [][2]string{{"null", "NULL"}}
	for _, value := range values {
		pairs = append(pairs, [2]string{fmt.Sprintf(inJava, value), fmt.Sprintf(inSQL, value)})
	}
	return pairs
}

func variables() []variable {
	texts := spelled(`"%s"`, `'%s'`, "", "a", "abc", ` Ab\tc \t`, "a,b,,c,,", "12", "-7", "3.25", "Éa ß", "banana", ",", "true",
		"2024-02-29", "31/04/69")
	dates := spelled(`at("%s")`, `'%s'`, "2024-01-31 00:00:00", "2024-02-29 13:05:09.25", "2023-12-31 23:59:59",
		"2024-03-31 12:00:00", "1999-10-30 07:08:00")
	decimals := spelled(`new BigDecimal("%s")`, "%s", "0", "1.255", "-2.5", "100", "0.125")
	return []variable{
		{"s", "String", texts}, {"t", "String", texts}, {"v", "Date", dates}, {"w", "Date", dates},
		{"b", "BigDecimal", decimals}, {"c", "BigDecimal", decimals},
		{"i", "int", same("0", "1", "2", "-1", "7", "-9")},
		{"j", "Integer", spelled("%s", "%s", "0", "3", "-4", "200")},
		{"l", "long", spelled("%sL", "%s", "5", "-3", "3000000")[1:]},
		{"d", "double", same("0.0", "2.5", "-2.5", "0.1", "1234.567")},
		{"f", "Float", spelled("%sf", "%s", "0.1", "-1.5", "3")},
		{"z", "Boolean", spelled("%s", "%s", "true", "false")},
	}
}

// forms has the expressions of each type. A letter in angle brackets stands for another expression, and those before the bar
// are leaves.
var forms = map[string]string{
	"S": `s; t; s; "a"; ","; "it's \\ ${x}"; "" | <S> + <S>; <S> + <I>; <I> + <I> + <S>; <S> + 'c' + z + j; <S>.trim();
		<S>.toUpperCase(); <S>.toLowerCase(); <S>.substring(<I>); <S>.substring(i, <I>); <S>.substring(1, 2);
		<S>.replace("a", <S>); <S>.replaceAll("[a-c]+", "<$0>"); <S>.replaceFirst("a.", "_"); <S>.replaceAll("\\s*", "");
		<S>.split(",")[i]; String.valueOf(<I>); <B> ? <S> : <S>; <B> ? null : <S>; s == null ? "none" : s;
		t != null ? t + "!" : null; <S>.concat(<S>); "" + <S>.charAt(<I>); String.format("%05d", <I>);
		<M>.setScale(2, RoundingMode.HALF_UP).toString(); new SimpleDateFormat("d/M/yy h:mm a EEE MMMM S D k u Z").format(<T>);
		new SimpleDateFormat("yyyy-MM-dd'T'HH:mm:ss.SSSXXX").format(<T>); own.Pad.code(<S>, <I>); own.Pad.size(<I>);
		StringHandling.LEFT(<S>, <I>); StringHandling.RIGHT(<S>, <I>); StringHandling.TRIM(<S>); StringHandling.BTRIM(<S>);
		StringHandling.FTRIM(<S>); StringHandling.UPCASE(<S>); StringHandling.CHANGE(<S>, "a+", "-");
		StringHandling.SUBSTR(<S>, i, <I>); StringHandling.LPAD(<S>, i, "xy"); StringHandling.RPAD(<S>, i);
		StringHandling.LTRIM(<S>); StringHandling.SQUOTE(<S>); TalendString.removeAccents(<S>);
		TalendString.talendTrim(<S>, 'a', i); TalendDate.formatDate("dd MMM yyyy HH:mm", <T>);
		TalendDate.addDate(<S>, "yyyy-MM-dd", i, "MM"); TalendDate.formatDateLocale("EEEE d MMMM", <T>, "fr");
		DataOperation.DTX(<I>)`,
	"I": `i; j; 2; -3; 0 | <I> + <I>; <I> - <I>; <I> * i; <I> / <I>; <I> % <I>; -(<I>); <I> - 1 + 1; (int) <F>; (int) l;
		(byte) (<I> * 50); <S>.length(); <S>.indexOf(<S>); <S>.indexOf('a', <I>); <S>.lastIndexOf("a"); <S>.split(",").length;
		Math.abs(<I>); Math.max(<I>, <I>); Math.round(f); <B> ? <I> : <I>; j == null ? -1 : j; Integer.parseInt(<S>);
		<M>.compareTo(<M>); <M>.intValue(); <T>.compareTo(<T>); <T>.getMonth(); <I> & 6; 'a' + <I>; StringHandling.LEN(<S>);
		StringHandling.INDEX(<S>, <S>); StringHandling.COUNT(<S>, "an"); TalendDate.compareDate(<T>, <T>);
		TalendDate.compareDate(<T>, <T>, "MM-dd"); TalendDate.getPartOfDate("MONTH", <T>);
		TalendDate.getPartOfDate("HOUR", <T>); TalendDate.getPartOfDate("DAY_OF_WEEK", <T>);
		TalendDate.diffDateFloor(<T>, <T>, "MM"); TalendDate.diffDateFloor(<T>, <T>, "yyyy")`,
	"L": `l; 10L | <L> + <I>; <L> / <I>; <L> % 7; Math.round(<F>); <T>.getTime(); (long) <F>; <B> ? <L> : <I>;
		TalendDate.diffDate(<T>, <T>); TalendDate.diffDate(<T>, <T>, "MM"); TalendDate.diffDate(<T>, <T>, "HH");
		TalendDate.diffDate(<T>, <T>, "yyyy")`,
	"F": `d; 1.5; 2e1 | <F> + <I>; <F> * <F>; <F> - f; (double) (f * <I>); (double) (f / 3); <I> / 2.0; <I> / <I> * 1.0;
		<F> % 2; Math.floor(<F>); Math.ceil(<F>); Math.abs(<F>); Math.round(<F> * 100) / 100.0; <M>.doubleValue();
		<B> ? <F> : <I>; Double.parseDouble(<S>)`,
	"R": `d / <I>; <F> % <F>; Math.log(<F>); Math.sqrt(<F>); <B> ? null : <I>; <B> ? j : null; f / <I>; f + <L> |`,
	"B": `z; l > 0 | <B> && <B>; <B> || <B>; !(<B>); <I> < <I>; <I> == i; <I> != 3; <F> >= <I>; f == 0.1; f <= 0.1f;
		<S> == null; null != <T>; <S>.equals(<S>); !"abc".equals(<S>); <S>.equalsIgnoreCase(<S>); <S>.isEmpty();
		<S>.contains(<S>); <S>.startsWith("a"); <S>.matches("\\d+|a.*"); <S>.compareTo(<S>) < 0; 0 <= <M>.compareTo(<M>);
		<T>.before(<T>); <T>.equals(<T>); s != null && s.length() > 2; j == null || j > 0; Boolean.parseBoolean(<S>); <B> ^ <B>;
		<B> == true; Objects.equals(j, <I>); Relational.ISNULL(<S>); TalendDate.isDate(<S>, "yyyy-MM-dd");
		TalendDate.compareDate(<T>, <T>, "yyyy-MM-dd") == -1; TalendDate.compareDate(<T>, <T>) >= 0;
		TalendDate.compareDate(<T>, <T>) != 1; TalendDate.compareDate(<T>, <T>) < 0; StringHandling.IS_ALPHA(<S>)`,
	"M": `b; c; BigDecimal.TEN; new BigDecimal("0.05") | <M>.add(<M>); <M>.subtract(<M>); b.multiply(<M>); <M>.negate();
		BigDecimal.valueOf(<I>); <M>.divide(<M>, 3, RoundingMode.HALF_UP); <M>.setScale(2, RoundingMode.HALF_EVEN);
		<M>.setScale(0, BigDecimal.ROUND_DOWN); <M>.setScale(1, RoundingMode.UP); <B> ? <M> : <M>`,
	"T": `v; w | new SimpleDateFormat("yyyy-MM-dd").parse(s); new SimpleDateFormat("dd/MM/yy").parse(t); <B> ? <T> : null;
		new SimpleDateFormat("yyyyMMdd HH:mm").parse("20241" + Math.abs(i) + "45 " + <I> + ":75 and more");
		new SimpleDateFormat("EEE MMM d hh:mm:ss.SSS a Z yyyy").parse("Sun march " + i + " 12:00:01.5 am -0330 2021");
		TalendDate.addDate(<T>, i, "dd"); TalendDate.addDate(<T>, i, "MM"); TalendDate.addDate(<T>, i, "HH");
		TalendDate.getFirstDayOfMonth(<T>); TalendDate.getLastDayOfMonth(<T>); TalendDate.parseDate("dd/MM/yy", t)`,
}

const ownRoutines = `class Pad {
	static final int UNUSED = 1;
	public static String code(String text, int width) {
		if (text == null) return "?";
		String result = text.trim();
		if (result.length() < width) { result += "_"; } else if (width < 0) { return size(width); }
		return result;
	}
	public static String size(int n) {
		switch (n) { case 0: case 1: return "small"; case 2: n = 9; break; default: n = -n; }
		return "size " + n;
	}
}`

var hole = regexp.MustCompile(`<[A-Z]>`)

// draw makes an expression. Talend's routines occur only if their sources are at hand.
func draw(random *rand.Rand, kind string, depth int, withRoutines bool) string {
	leaves, branches, _ := strings.Cut(forms[kind], " |")
	choices := strings.Split(leaves, ";")
	if depth > 0 && branches != "" {
		choices = strings.Split(branches, ";")
	}
	form := strings.TrimSpace(choices[random.IntN(len(choices))])
	if !withRoutines && regexp.MustCompile(`^(Talend|StringHandling|Relational|DataOperation)`).MatchString(form) {
		return draw(random, kind, depth, false)
	}
	return hole.ReplaceAllStringFunc(form, func(inner string) string {
		return "(" + draw(random, inner[1:2], random.IntN(max(depth, 1)), withRoutines) + ")"
	})
}

// inJVM returns the result of each expression for each row.
func inJVM(t *testing.T, expressions []string, rows [][][2]string, routines string) []string {
	var source strings.Builder
	source.WriteString("import java.math.*; import java.text.*; import java.util.*;\n")
	if routines != "" {
		source.WriteString("import routines.*;\n")
	}
	source.WriteString(ownRoutines + `
		public class Main {
		static Date at(String text) { return new Date(java.sql.Timestamp.valueOf(text).getTime()); }
		static PrintStream out = new PrintStream(new java.io.BufferedOutputStream(System.out), false,
			java.nio.charset.StandardCharsets.UTF_8);
		static void show(int number) {
			try {
				Object value = compute(number);
				if (value instanceof Date) value = ((Date) value).getTime();
				if (value instanceof Float) value = ((Float) value).doubleValue();
				out.println(value == null ? "null" : "=" + value);
			} catch (Exception e) { out.println("fails"); }
		}
		static Object compute(int number) throws Exception { return Main.class.getDeclaredMethod("e" + number).invoke(null); }
	`)
	for _, v := range variables() {
		fmt.Fprintf(&source, "static %s %s;\n", v.javaType, v.name)
	}
	for i, expression := range expressions {
		fmt.Fprintf(&source, "static Object e%d() throws Exception { return %s; }\n", i,
			strings.ReplaceAll(expression, "own.", ""))
	}
	source.WriteString("public static void main(String[] args) {\n")
	for _, row := range rows {
		for i, v := range variables() {
			fmt.Fprintf(&source, "%s = %s; ", v.name, row[i][0])
		}
		fmt.Fprintf(&source, "for (int n = 0; n < %d; n++) show(n);\n", len(expressions))
	}
	source.WriteString("out.flush(); }}")
	dir := t.TempDir()
	text := strings.ReplaceAll(source.String(), "PrintStream", "java.io.PrintStream")
	if err := os.WriteFile(filepath.Join(dir, "Main.java"), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	compile := exec.CommandContext(t.Context(), "javac", "-J-XX:TieredStopAtLevel=1", "-nowarn", "-encoding", "UTF-8",
		"-cp", routines, "Main.java")
	run := exec.CommandContext(t.Context(), "java", "-XX:TieredStopAtLevel=1", "-Xmx128m", "-Duser.timezone="+zoneName,
		"-Duser.language=en",
		"-Duser.country=US", "-cp", ".:"+routines, "Main")
	var output []byte
	for _, command := range []*exec.Cmd{compile, run} {
		var err error
		command.Dir = dir
		output, err = command.CombinedOutput()
		if err != nil {
			t.Fatalf("%v\n%.3000s", err, output)
		}
	}
	return strings.Split(string(output), "\n")
}

func columnsOf(t *testing.T, rows [][][2]string, scope expr.Scope) arrow.Record {
	var fields []arrow.Field
	var columns []arrow.Array
	for i, v := range variables() {
		var items []string
		for _, row := range rows {
			items = append(items, "CAST("+row[i][1]+" AS "+java.TypeNamed(v.javaType).SQL()+")")
		}
		compiled, err := expr.Compile("array("+strings.Join(items, ", ")+")", scope)
		if err != nil {
			t.Fatal(err)
		}
		list, _ := compiled.Eval(array.NewRecord(schema.Of(), nil, 1))
		values := list.(*array.List).ListValues()
		fields, columns = append(fields, schema.Column(v.name, values.DataType())), append(columns, values)
	}
	return array.NewRecord(schema.Of(fields...), columns, int64(len(rows)))
}

func agrees(inJava string, column arrow.Array, row int) bool {
	want, isValue := strings.CutPrefix(inJava, "=")
	if column.IsNull(row) || !isValue {
		return column.IsNull(row) && !isValue
	}
	got := string(schema.AppendText(nil, column, row))
	switch column := column.(type) {
	case *array.Timestamp:
		return want == strconv.FormatInt(int64(column.Value(row))/1000, 10)
	case *array.Float32:
		got = strconv.FormatFloat(float64(column.Value(row)), 'g', -1, 64)
	case *array.Float64:
	case *array.Decimal128:
		a, _ := new(big.Rat).SetString(want)
		b, _ := new(big.Rat).SetString(got)
		return a.FloatString(9) == b.FloatString(9)
	default:
		return got == want
	}
	a, _ := strconv.ParseFloat(want, 64)
	b, _ := strconv.ParseFloat(got, 64)
	return a == b || math.IsNaN(a) && math.IsNaN(b) || math.Abs(a-b) <= math.Abs(a)*1e-15
}

// TestSQLGivesWhatJavaGives needs a JDK. TALEND_ROUTINES may name a folder with the compiled routines of a Talend project,
// and JAVA_EXPRESSIONS how many expressions to draw.
func TestSQLGivesWhatJavaGives(t *testing.T) {
	if _, err := exec.LookPath("javac"); err != nil {
		t.Skip("there is no javac")
	}
	count, err := strconv.Atoi(os.Getenv("JAVA_EXPRESSIONS"))
	if err != nil {
		count = 600
	}
	random, routines := rand.New(rand.NewPCG(22, uint64(count))), os.Getenv("TALEND_ROUTINES")
	rows := make([][][2]string, 40)
	for i := range rows {
		for _, v := range variables() {
			rows[i] = append(rows[i], v.values[random.IntN(len(v.values))])
		}
	}
	expressions := make([]string, count)
	for i := range expressions {
		expressions[i] = draw(random, string("SSSIIBBLFRMT"[i%12]), 1+i/12%3, routines != "")
	}
	results := inJVM(t, expressions, rows, routines)
	zone, _ := time.LoadLocation(zoneName)
	scope := expr.Scope{Schema: schema.Of(), Zone: zone, RunTime: time.Now()}
	record := columnsOf(t, rows, scope)
	scope.Schema = record.Schema()
	compared, passedOver := 0, 0
	for i, source := range expressions {
		for _, strict := range []bool{false, true} {
			differs := false
			names := java.Scope{Strict: strict, Name: columnNamed, Routine: func(string) string { return ownRoutines }}
			names.Note = func(note string) { differs = differs || strings.HasPrefix(note, "Java") }
			translated, err := names.Translate(source)
			if err != nil || differs {
				passedOver++
				continue
			}
			compiled, err := expr.Compile(translated.SQL, scope)
			if err != nil {
				t.Errorf("%s\n  became %s\n  %v", source, translated.SQL, err)
				continue
			}
			column, failed := compiled.Eval(record)
			failures := map[int]error{}
			for _, failure := range failed {
				failures[failure.Row] = failure.Err
			}
			for row, want := range everyRow(results, i, count, len(rows)) {
				compared++
				if want == "fails" && (!strict || failures[row] != nil) || want != "fails" && failures[row] == nil &&
					agrees(want, column, row) {
					continue
				}
				t.Errorf("%s\n  became %s\n  with %v\n  Java: %q, SQL: %q %v", source, translated.SQL, rows[row], want,
					column.ValueStr(row), failures[row])
				break
			}
		}
	}
	t.Logf("compared %d values, and passed over %d of %d translations", compared, passedOver, 2*count)
	if passedOver > count/10 {
		t.Errorf("%d translations were refused or have a note", passedOver)
	}
}

func everyRow(results []string, expression, expressions, rows int) (all []string) {
	for row := range rows {
		all = append(all, results[row*expressions+expression])
	}
	return all
}

func columnNamed(name string) (java.Value, error) {
	for _, v := range variables() {
		if isObject := v.javaType[0] <= 'Z'; v.name == name {
			return java.Value{SQL: name, Type: java.TypeNamed(v.javaType), Nullable: isObject, Boxed: isObject,
				Changes: java.EachRow}, nil
		}
	}
	return java.Value{}, nil
}
