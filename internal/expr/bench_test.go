package expr

import (
	"fmt"
	"testing"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

func orders(b *testing.B, rows int) arrow.Record {
	return table(b, rows,
		"id", "bigint(n)", "ts", "timestamp_millis(1700000000000 + n * 777)", "symbol", "'SYM' || uniform(0, 500)",
		"side", "if(rand() < 0.5, 'BUY', 'SELL')", "qty", "uniform(1, 1001)", "price", "uniform(100, 99999) / 100",
		"amount", "CAST(uniform(100, 99999) * 0.01 AS decimal(12,2))", "limit", "if(rand() < 0.5, uniform(1, 1001), NULL)",
		"venue", "array('DARK', 'XNYS', 'XNAS', 'XLON', 'XPAR', 'XETR', 'BATS', 'ARCX')[uniform(0, 8)]",
		"trader", "struct(uniform(0, 99) AS id, 'desk-' || uniform(0, 9) AS desk)", "tags", "slice(array('a', 'bb', 'ccc'), 1, uniform(0, 4))",
		"note", "'Ordre passé à ' || randstr(12)")
}

func reportPerRow(b *testing.B, rows int) {
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*rows), "ns/row")
}

func BenchmarkFilter(b *testing.B) {
	for _, rows := range []int{1, 4096} {
		b.Run(fmt.Sprint(rows), func(b *testing.B) {
			record := orders(b, rows)
			predicate := compile(b, "qty >= 100 AND venue <> 'DARK'", record)
			used := compile(b, "struct(id, ts, symbol, side, qty, price, trader.desk)", record).Uses()
			b.ReportAllocs()
			for b.Loop() {
				kept, _ := predicate.Select(record)
				schema.TakeRecord(record, kept, used)
			}
			reportPerRow(b, rows)
		})
	}
}

func BenchmarkEval(b *testing.B) {
	const rows = 4096
	record := orders(b, rows)
	for _, text := range []string{
		"qty >= 100 AND venue <> 'DARK'", "qty * price", "round(qty * price, 2)", "trader.desk", "'ORDER'", "limit + 1", "coalesce(limit, qty)",
		"round(amount * qty, 1)", "amount + 1.5", "amount / 3", "amount > 100", "CAST(price AS decimal(12,2))",
		"CASE WHEN qty > 900 THEN 'large' WHEN qty > 100 THEN 'medium' ELSE 'small' END", "if(side = 'BUY', qty, -qty)", "venue IN ('XNYS', 'XNAS', 'BATS')",
		"lower(side)", "upper(note)", "trim(symbol)", "substring(symbol, 2, 3)", "symbol || '-' || qty", "int(substring(symbol, 4))", "try_cast(symbol AS int)",
		"symbol LIKE 'SYM1%'", "symbol LIKE 'S_M1%'", `symbol RLIKE '\d\d$'`, `regexp_replace(symbol, '\d', 'x')`, "split(note, ' ')",
		"year(ts)", "date_trunc('hour', ts)", "date_format(ts, 'yyyy-MM-dd')", "hour(from_utc_timestamp(ts, 'Europe/Paris'))", "ts + INTERVAL 1 DAY",
		"md5(symbol)", "hash(id, symbol)", "array_contains(tags, 'bb')", "transform(tags, t -> upper(t))", "array('a', 'b', 'c')[qty % 3]", "uuid()",
	} {
		b.Run(text, func(b *testing.B) {
			e := compile(b, text, record)
			b.ReportAllocs()
			for b.Loop() {
				e.Eval(record)
			}
			reportPerRow(b, rows)
		})
	}
}
