// Package tpch has tables and 22 queries after the model of TPC-H, for tests and benchmarks.
//
// The tables have that benchmark's columns, keys and proportions, and the queries ask its questions. The values
// come from a job of this project and not from dbgen, so no result or time here is a TPC-H result.
package tpch

import (
	_ "embed"
	"fmt"
	"regexp"
	"strings"
)

// Queries is the number of queries, which count from 1.
const Queries = 22

// OrdersAtScale1 is the number of orders at scale factor 1. Each has four lines on average.
const OrdersAtScale1 = 1_500_000

var (
	// DataJob writes each table as a Parquet file into the folder of the parameter dir. See [Sizes] for its other parameters.
	//
	//go:embed data.yaml
	DataJob string
	//go:embed queries.sql
	queries string
)

// Sizes returns the parameters of DataJob for a number of orders.
func Sizes(orders int) map[string]string {
	size := func(atScale1, least int) string { return fmt.Sprint(max(atScale1*orders/OrdersAtScale1, least)) }
	return map[string]string{
		"orders": size(OrdersAtScale1, 1), "customers": size(150_000, 30), "parts": size(200_000, 40), "suppliers": size(10_000, 100),
	}
}

// Query returns a text that both jobrun and DuckDB take.
func Query(number int) string { return strings.TrimSpace(strings.Split(queries, ";\n")[number-1]) }

var tableName = regexp.MustCompile(`(?:FROM|JOIN) (lineitem|orders|customer|partsupp|part|supplier|nation|region)\b`)

// eachTable formats a line for each table of a query, with the table's name.
func eachTable(number int, format string) (lines string) {
	for _, match := range tableName.FindAllStringSubmatch(Query(number), -1) {
		if line := fmt.Sprintf(format, match[1]); !strings.Contains(lines, line) {
			lines += line
		}
	}
	return lines
}

// Job returns a job that answers a query from the tables in the parameter dir, and writes to the parameter out.
func Job(number int) string {
	return "params: {dir: null, out: null}\ncomponents:\n" +
		eachTable(number, "  %s: {type: file_input, path: \"${dir}/%[1]s.parquet\"}\n") +
		"  out: {type: file_output, from: answer, path: \"${out}\"}\n" +
		"  answer:\n    type: sql\n    query: |\n      " + strings.ReplaceAll(Query(number), "\n", "\n      ") + "\n"
}

// Script returns the same for DuckDB, with the CSV file in place of out.
func Script(number int, dir, out string) string {
	quoted := func(text string) string { return strings.ReplaceAll(text, "'", "''") }
	views := eachTable(number, "CREATE OR REPLACE VIEW %s AS FROM '"+strings.ReplaceAll(quoted(dir), "%",
		"%%")+"/%[1]s.parquet';\n")
	return views + "COPY (\n" + Query(number) + "\n) TO '" + quoted(out) + "';\n"
}
