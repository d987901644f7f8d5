package main

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jobrun/jobrun/internal/orders"
)

const widthRows = 1_000_000

// widthCase is a job over a file. Its components are orders, the steps, and out.
type widthCase struct {
	name string
	// base is the case with which this one is compared.
	base        string
	comparisons []comparison
	// rows, if set, scales the number of rows.
	rows    func(usual int) int
	input   func(r *rig, rows int) string
	columns string
	// reads and writes are formats, if not those of the extensions. The folder workloads is ${here}.
	reads, writes string
	// steps are further components, of which out reads the one named last.
	steps     string
	out       string
	executors int
	// Cases of one group must write the same bytes.
	group string
	// rejects is the share of rows that must be rejected, in percent.
	rejects int
}

const keep = `kept: {type: filter, from: orders, where: "qty >= 100 AND venue <> 'DARK'"}` + "\n"

// shapeCases do the work of json-file on other data. They pass on every column, so that none is merely skipped.
func shapeCases(format, extension, columns string, plain func(*rig, int) string) []widthCase {
	derived := func(name, add string) func(*rig, int) string {
		return func(r *rig, rows int) string {
			return r.cached(name+extension, rows, func(path string) { r.convert(plain(r, rows), columns, "add: {"+add+"}", path, format) })
		}
	}
	var more, moreColumns, halfNull []string
	for i := strings.Count(strings.ReplaceAll(columns, ", desk", ""), ",") + 1; i < 100; i++ {
		more = append(more, fmt.Sprintf("c%d: %s", i, []string{"qty", "price", "symbol"}[i%3]))
		moreColumns = append(moreColumns, fmt.Sprintf("c%d: %s", i, []string{"int", "double", "string"}[i%3]))
	}
	for i, column := range []string{"ts", "symbol", "side", "qty", "price", "venue", "account", "note"} {
		halfNull = append(halfNull, fmt.Sprintf(`%s: "CASE WHEN id * id %% 1000003 %% %d < %d THEN %[1]s END"`, column, 2*i+10, i+5))
	}
	cases := []widthCase{
		{name: "plain", input: plain, group: format},
		{
			name: "100-columns", input: derived("wide", strings.Join(more, ", ")), rows: func(n int) int { return n / 5 },
			columns: strings.TrimSuffix(columns, "}") + ", " + strings.Join(moreColumns, ", ") + "}",
		},
		{name: "5KB-rows", input: derived("long", `note: "repeat(concat(note, ' ', account, ' '), 210)"`), rows: func(n int) int { return n / 20 }},
		{name: "non-ascii", input: derived("foreign", `note: "concat(repeat('東京の注文 Ζυρίχη заказ ', 6), account)"`), rows: func(n int) int { return n / 2 }},
		{name: "escapes", input: derived("escaped", `note: "repeat(concat('\"', symbol, '\",', chr(10)), 20)"`), rows: func(n int) int { return n / 2 }},
		{name: "half-null", input: derived("sparse", strings.Join(halfNull, ", "))},
	}
	if format == "csv" {
		cases = append(cases, widthCase{name: "rejects", rejects: 10, input: derived("spoiled", `qty: "CASE WHEN id % 10 = 0 THEN 'many' ELSE CAST(qty AS STRING) END"`)})
	} else {
		cases = append(cases,
			widthCase{name: "rejects", rejects: 10, input: (*rig).spoiledOrders},
			widthCase{name: "shuffled-keys", input: (*rig).shuffledOrders, group: format},
			widthCase{name: "small-files", input: (*rig).scatteredOrders, group: format},
			widthCase{name: "1-executor", input: plain, executors: 1, group: format, comparisons: []comparison{{cost: wall}, {cost: cpu}}},
			widthCase{name: "2-executors", input: plain, executors: 2, group: format, comparisons: []comparison{{cost: wall}, {cost: cpu}}},
			widthCase{name: "ten-times", input: plain, rows: func(n int) int { return n * 10 }, comparisons: []comparison{{cost: wall}, {cost: memory}}},
		)
	}
	for i := range cases {
		c := &cases[i]
		c.name, c.base, c.columns, c.out = format+"-"+c.name, format+"-plain", cmp.Or(c.columns, columns), "out"+extension
		c.steps = keep + "last: {type: map, from: kept, add: {side: lower(side), notional: qty * price}}"
		if c.rejects > 0 {
			c.steps += "\nbad: {type: file_output, from: orders.reject, path: rejects.jsonl}"
		}
		if c.comparisons == nil {
			c.comparisons = []comparison{{cost: cpuPerByte}}
		}
	}
	return cases
}

// formatCases read each format into an Arrow file, and write each from one, since that costs least.
func formatCases() (cases []widthCase) {
	for _, f := range []struct{ name, file, format string }{
		{"json", "flat.jsonl", "json"}, {"csv", "flat.csv", "csv"}, {"xml", "flat.xml", "xml"}, {"text", "flat.txt", "text"},
		{"protobuf", "flat.bin", `{type: protobuf, proto: "${here}/order.proto"}`}, {"arrow", "flat.arrow", "arrow"},
		{"parquet", "flat.parquet", "parquet"}, {"gzip", "flat.jsonl.gz", "json"}, {"zstd", "flat.jsonl.zst", "json"},
	} {
		perRow := []comparison{{cost: cpu}}
		cases = append(cases,
			widthCase{name: "read-" + f.name, base: "read-json", comparisons: perRow, input: flatOrders(f.file, f.format), columns: orders.FlatSchema, reads: f.format, out: "out.arrow", group: "flat"},
			widthCase{name: "write-" + f.name, base: "write-json", comparisons: perRow, input: flatOrders("flat.arrow", "arrow"), columns: orders.FlatSchema, writes: f.format, out: f.file},
		)
	}
	return append(cases, widthCase{
		name: "read-write-raw", base: "json-plain", comparisons: []comparison{{cost: cpu}},
		input: (*rig).ordersJSON, columns: "{payload: bytes}", reads: "raw", writes: "raw", out: "out.txt",
	})
}

func flatOrders(file, format string) func(*rig, int) string {
	return func(r *rig, rows int) string {
		return r.cached(file, rows, func(path string) { r.convert(r.ordersCSV(rows), orders.FlatSchema, "", path, r.anchored(format)) })
	}
}

func (r *rig) anchored(text string) string {
	return strings.ReplaceAll(text, "${here}", r.workloadFile(""))
}

// transformCases put one transform between the JSON orders and a JSON file.
func transformCases() (cases []widthCase) {
	const totals = "columns: {n: count(*), qty: sum(qty), price: avg(price)}}"
	const second = `other: {type: file_input, path: "${in}", schema: {id: long, ts: timestamp, account: string, price: double}}` + "\n"
	for _, t := range [][2]string{
		{"none", ""},
		{"filter", `last: {type: filter, from: orders, where: "qty >= 100 AND note NOT LIKE '%kill%'"}`},
		{"validate", `last: {type: validate, from: orders, rules: {no quantity: qty > 0, odd account: "account RLIKE '^ACC-[0-9]+$'"}}`},
		{"map", `last: {type: map, from: orders, add: {notional: "round(qty * price, 2)", day: "date_format(ts, 'yyyy-MM-dd')", key: "concat(symbol, '.', lower(venue))"}}`},
		{"route", "ways: {type: route, from: orders, routes: {large: qty > 500}}\nlast: {type: filter, from: [ways.large, ways.else], where: qty > 0}"},
		{"explode", "last: {type: explode, from: orders, column: tags}"},
		{"flatten", "last: {type: flatten, from: orders}"},
		{"throttle", "last: {type: throttle, from: orders, rate: 1000000000}"},
		{"serialize", "last: {type: serialize, from: orders, column: body}"},
		{"parse", "texts: {type: serialize, from: orders, column: body}\nlast: {type: parse, from: texts, column: body, schema: " + orders.Schema + "}"},
		{"aggregate", "last: {type: aggregate, from: orders, group_by: [symbol, side], " + totals},
		{"group-per-row", "last: {type: aggregate, from: orders, group_by: [id], " + totals},
		{"tumbling", "last: {type: aggregate, from: orders, group_by: [symbol], window: {time: ts, size: 1m}, " + totals},
		{"sliding", "last: {type: aggregate, from: orders, group_by: [symbol], window: {time: ts, size: 5m, slide: 1m}, " + totals},
		{"session", "last: {type: aggregate, from: orders, group_by: [symbol], window: {time: ts, gap: 10s}, " + totals},
		{"dedupe", "last: {type: dedupe, from: orders, keys: [id]}"},
		{"sort", "last: {type: sort, from: orders, by: [symbol, price desc]}"},
		{"top", "last: {type: sort, from: orders, by: [price desc], limit: 100}"},
		{"lookup", second + "last: {type: lookup, from: orders, with: other, keys: [account], match: first, columns: {first_price: price}}"},
		{"join", second + "last: {type: join, from: orders, with: other, keys: [id], time: ts, within: 1s, columns: {other_price: price}}"},
	} {
		cases = append(cases, widthCase{
			name: "step-" + t[0], base: "step-none", comparisons: []comparison{{cost: cpu}},
			input: (*rig).ordersJSON, columns: orders.Schema, steps: t[1], out: "out.jsonl",
		})
	}
	return cases
}

// widthWorkload has the cases whose names begin with one of the prefixes, or all, and those that they are compared with.
func widthWorkload(prefixes []string) (workload, error) {
	cases := slices.Concat(
		shapeCases("json", ".jsonl", orders.Schema, (*rig).ordersJSON), shapeCases("csv", ".csv", orders.FlatSchema, (*rig).ordersCSV),
		formatCases(), transformCases())
	var names []string
	wanted := map[string]bool{}
	for _, c := range cases {
		names = append(names, c.name)
		if prefixes == nil || slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(c.name, prefix) }) {
			wanted[c.name], wanted[c.base] = true, true
		}
	}
	if len(wanted) == 0 {
		return workload{}, fmt.Errorf("no case begins so; there are %s", strings.Join(names, ", "))
	}
	cases = slices.DeleteFunc(cases, func(c widthCase) bool { return !wanted[c.name] })
	w := workload{name: "width", rows: widthRows, prepare: func(r *rig, rows int) (contenders []contender) {
		for _, c := range cases {
			contenders = append(contenders, c.contender(r, rows))
		}
		return contenders
	}}
	for _, c := range cases {
		for _, t := range c.comparisons {
			t.of, t.to = c.name, c.base
			if t.of != t.to {
				w.comparisons = append(w.comparisons, t)
			}
		}
	}
	return w, nil
}

func (c widthCase) job(in string) string {
	setting := func(key, value string) string {
		if value == "" {
			return ""
		}
		return ", " + key + ": " + value
	}
	text, last := fmt.Sprintf("params: {in: %q}\n", in), "orders"
	if c.executors > 0 {
		text += fmt.Sprintf("executors: %d\n", c.executors)
	}
	text += `components:` + "\n" + `  orders: {type: file_input, path: "${in}", schema: ` + c.columns + setting("format", c.reads) + "}\n"
	if c.steps != "" {
		text, last = text+"  "+strings.ReplaceAll(c.steps, "\n", "\n  ")+"\n", "last"
	}
	return text + "  out: {type: file_output, from: " + last + ", path: " + c.out + setting("format", c.writes) + "}\n"
}

func (c widthCase) contender(r *rig, rows int) contender {
	if c.rows != nil {
		rows = c.rows(rows)
	}
	in := c.input(r, rows)
	size := r.sizeOf(in)
	result := contender{name: c.name, group: c.group, run: func(dir string) sample {
		s, report := r.job(dir, r.writeJob(dir, r.anchored(c.job(in))), rows)
		rejected, written := report.Components["orders"].Rejected, report.Components["out"].RowsOut
		if rejected != int64(rows*c.rejects/100) || written == 0 {
			r.Fatalf("%s rejected %d of %d rows, and wrote %d", c.name, rejected, rows, written)
		}
		s.Bytes = size
		return s
	}}
	if c.group != "" {
		result.output = func(dir string) string {
			out := filepath.Join(dir, c.out)
			if filepath.Ext(out) == ".arrow" { // whose bytes depend on the sizes of its batches
				r.convert(out, "", "", filepath.Join(dir, "rows.csv"), "csv")
				out = filepath.Join(dir, "rows.csv")
			}
			return fmt.Sprintf("the SHA-256 %x", sha256.Sum256(r.read(out)))
		}
	}
	return result
}
