package transform

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"testing"
)

func TestFunctionsOfFewValues(t *testing.T) {
	const step = `type: aggregate, from: a, group_by: k, columns: {list: array_agg(x), set: collect_set(x), text: listagg(x), middle: median(x),
    ends: "percentile(x, array(0, 1))", sample: var_samp(x), all: var_pop(x), co: "covar_samp(x, x)", rho: "corr(x, k)", n: approx_count_distinct(x)}`
	r := stepJob{step: step, a: "k: int, x: double"}.run(t, rowsFrom("a",
		`{"k":1}`, `{"k":2,"x":3}`, `{"k":3,"x":4}`, `{"k":3,"x":-0.0}`, `{"k":3}`, `{"k":3,"x":0}`, `{"k":3,"x":4}`)...)
	r.expect("",
		`1 [] [] null null null null null null null 0`,
		`2 [3.0] [3.0] "3.0" 3.0 [3.0,3.0] null 0.0 null null 1`,
		`3 [4.0,-0.0,0.0,4.0] [0.0,4.0] "4.0-0.00.04.0" 2.0 [-0.0,4.0] 5.333333333333333 4.0 5.333333333333333 null 2`)
}

func TestMistakesInFunctionsAreRefused(t *testing.T) {
	for call, want := range map[string]string{
		"percentile(x, 95)":               "from 0 to 1",
		"percentile(x, array(0.5, null))": "from 0 to 1",
		"percentile(x, array(x))":         "from 0 to 1",
		"percentile(x, x)":                "needs a constant",
		"percentile(x)":                   "takes 2",
		"median(x, 0.1)":                  "takes 1",
		"median(s)":                       "needs a number",
		"corr(x, s)":                      "needs a number",
		"string_agg(s, s)":                "needs a constant",
		"approx_count_distinct(s, 0)":     "count(DISTINCT",
		"first(distinct s)":               "DISTINCT does not go",
	} {
		_, err := stepJob{step: fmt.Sprintf("type: aggregate, from: a, columns: {c: %q}", call), a: "x: double, s: string"}.load()
		failsWith(t, err, want)
	}
}

func TestApproximateCountsAreWithinTheirError(t *testing.T) {
	const values = 30_000
	rows := make([]string, values+5000)
	for i := range rows {
		rows[i] = fmt.Sprintf(`{"n":%d}`, i%values)
	}
	const step = `type: aggregate, from: a, columns: {a: approx_count_distinct(n), b: "approx_count_distinct('u' || n, 0.01)"}`
	r := stepJob{step: step, a: "n: long", maxRows: 9000, restarts: 2}.run(t, rowsFrom("a", rows...)...)
	for i, text := range strings.Fields(r.ports[""][0]) {
		count, _ := strconv.ParseFloat(text, 64)
		if standard := []float64{0.032, 0.01}[i]; math.Abs(count/values-1) > 3*standard {
			t.Errorf("the estimate of %d values is %s", values, text)
		}
	}
}

func TestMinAndMaxOfTheOutermostValues(t *testing.T) {
	for column, values := range map[string][]string{
		"int":    {"-2147483648", "2147483647", "0"},
		"long":   {"-9223372036854775808", "9223372036854775807", "0"},
		"double": {`"-Infinity"`, `"NaN"`, "-0.0"},
		"float":  {`"-Infinity"`, `"NaN"`, "-0.0"},
	} {
		var rows, want []string
		for k, value := range append(values, "null") {
			rows, want = append(rows, fmt.Sprintf(`{"k":%d,"x":%s}`, k, value)), append(want, fmt.Sprint(k, " ", value, " ", value))
		}
		job := stepJob{step: "type: aggregate, from: a, group_by: k, columns: {low: min(x), high: max(x)}", a: "k: int, x: " + column}
		job.maxRows, job.restarts = 1, 1
		job.run(t, rowsFrom("a", rows...)...).expect("", want...)
	}
}
