package codec_test

import (
	"bytes"
	standard "encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/codec/csv"
	"github.com/jobrun/jobrun/internal/codec/json"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/internal/orders"
	"github.com/jobrun/jobrun/internal/wire/eftl"
	"github.com/jobrun/jobrun/schema"
)

// These benchmarks run the JSON and CSV codecs on inputs of many shapes. None should cost much more per byte than the orders.

func uses(paths ...string) *schema.Used {
	used := new(schema.Used)
	for _, path := range paths {
		used = used.Union(schema.UsePath(strings.Split(path, ".")...))
	}
	return used
}

// shape is rows as JSON Lines.
type shape struct {
	name   string
	schema *arrow.Schema
	lines  []byte
}

// rewrite changes the members of each order.
func rewrite(change func(random *rand.Rand, members [][2]string)) (lines []byte) {
	random := rand.New(rand.NewPCG(1, 1))
	for _, message := range orders.New(1).JSON(20_000) {
		var members [][2]string
		_ = json.Members(message, func(key, value []byte) error {
			members = append(members, [2]string{string(key), string(value)})
			return nil
		})
		change(random, members)
		for i, member := range members {
			lines = fmt.Appendf(lines, `%c"%s":%s`, "{,"[min(i, 1)], member[0], member[1])
		}
		lines = append(lines, "}\n"...)
	}
	return lines
}

func withNote(words int, choices ...string) []byte {
	return rewrite(func(random *rand.Rand, members [][2]string) {
		note := `"`
		for range words {
			note += choices[random.IntN(len(choices))]
		}
		members[len(members)-1][1] = note + `"`
	})
}

func wideShape() shape {
	random := rand.New(rand.NewPCG(1, 1))
	var fields []arrow.Field
	for i := range 100 {
		fields = append(fields, schema.Column(fmt.Sprint("column_", i), []arrow.DataType{schema.Long, schema.String, schema.Double, schema.Boolean, schema.Date}[i%5]))
	}
	var lines []byte
	for range 2000 {
		for i, field := range fields {
			n := random.IntN(100_000)
			value := []any{n, fmt.Sprintf(`"v%d"`, n), float64(n) / 100, n%2 == 0, fmt.Sprintf(`"2024-%02d-%02d"`, n%12+1, n%28+1)}[i%5]
			lines = fmt.Appendf(lines, `%c"%s":%v`, "{,"[min(i, 1)], field.Name, value)
		}
		lines = append(lines, "}\n"...)
	}
	return shape{"100-columns", schema.Of(fields...), lines}
}

func shapes() []shape {
	s := must.Get(schema.Parse(orders.FlatSchema))
	return []shape{
		{"orders", s, rewrite(func(*rand.Rand, [][2]string) {})},
		wideShape(),
		{"5KB-rows", s, bytes.Join(bytes.SplitAfter(rewrite(func(_ *rand.Rand, m [][2]string) {
			m[len(m)-1][1] = `"` + strings.Repeat("some long text ", 330) + `"`
		}), []byte{'\n'})[:1000], nil)},
		{"non-ASCII", s, withNote(20, "Zürich ", "東京の注文", "привет ", "🚀")},
		{"escapes", s, withNote(20, `said \"hold\", `, `\n`, `C:\\in `, `\u00e9t\u00e9 `)},
		{"half-null", s, rewrite(func(random *rand.Rand, members [][2]string) {
			for i := range members {
				if random.IntN(2) == 0 {
					members[i][1] = "null"
				}
			}
		})},
		{"long-doubles", s, rewrite(func(random *rand.Rand, m [][2]string) { m[5][1] = fmt.Sprint(random.Float64() * 1000) })},
	}
}

func benchmarkRead(b *testing.B, name string, file []byte, open func(io.Reader) codec.Splitter) {
	b.Run(name, func(b *testing.B) {
		b.SetBytes(int64(len(file)))
		b.ReportAllocs()
		units := 0
		for b.Loop() {
			for splitter := open(bytes.NewReader(file)); ; {
				block, err := splitter.Next()
				if errors.Is(err, io.EOF) {
					break
				}
				decoded := must.Get(must.Get(block, err).Decode())
				if rejects := len(decoded.Rejects); rejects > 0 != (name == "rejects") {
					b.Fatalf("%d rejects: %v", rejects, decoded.Rejects[:min(rejects, 1)])
				}
				units += int(decoded.Record.NumRows()) + len(decoded.Rejects)
				block.Release()
			}
		}
		b.ReportMetric(float64(b.Elapsed())/float64(units), "ns/row")
	})
}

func BenchmarkReadJSON(b *testing.B) {
	run := func(name string, file []byte, target codec.Target, options json.Options) {
		decoder := must.Get(json.NewDecoder(target, options))
		benchmarkRead(b, name, file, func(r io.Reader) codec.Splitter { return json.NewSplitter(r, decoder) })
	}
	all := shapes()
	for _, s := range all {
		run(s.name, s.lines, codec.Target{Schema: s.schema}, json.Options{})
	}
	whole, lines := codec.Target{Schema: must.Get(schema.Parse(orders.Schema))}, all[0].lines
	array := []byte("[" + strings.ReplaceAll(strings.TrimSpace(string(lines)), "\n", ",") + "]")
	var pretty bytes.Buffer
	if err := standard.Indent(&pretty, array, "", "  "); err != nil {
		b.Fatal(err)
	}
	run("all-columns", lines, whole, json.Options{})
	run("eftl", bytes.Join(orders.New(1).EFTL(20_000), []byte{'\n'}), whole, eftl.Body)
	for name, file := range map[string][]byte{
		"array":  array,
		"pretty": pretty.Bytes(),
		"shuffled": rewrite(func(random *rand.Rand, m [][2]string) {
			random.Shuffle(len(m), func(i, j int) { m[i], m[j] = m[j], m[i] })
		}),
		"upper-case": rewrite(func(_ *rand.Rand, members [][2]string) {
			for i := range members {
				members[i][0] = strings.ToUpper(members[i][0])
			}
		}),
		"new-keys": rewrite(func(random *rand.Rand, m [][2]string) { m[7][0] = fmt.Sprint("k", random.Uint32()) }),
		"rejects": rewrite(func(random *rand.Rand, m [][2]string) {
			if random.IntN(10) == 0 {
				m[4][1] = `"many"`
			}
		}),
	} {
		run(name, file, whole, json.Options{})
	}
	whole.Used = uses("id", "ts", "symbol", "side", "qty", "price", "venue", "trader.desk")
	run("used-columns", lines, whole, json.Options{})
}

func (s shape) record() arrow.Record {
	return must.Get(json.NewDecoder(codec.Target{Schema: s.schema}, json.Options{})).Decode(bytes.Split(bytes.TrimSpace(s.lines), []byte{'\n'})).Record
}

func (s shape) csv(options csv.Options) []byte {
	encoder := must.Get(csv.NewFileEncoder(s.schema, options))
	header, _, _ := encoder.Frame()
	file, _ := encoder.AppendRows(header, s.record())
	return file
}

func BenchmarkReadCSV(b *testing.B) {
	run := func(name string, file []byte, target codec.Target) {
		benchmarkRead(b, name, file, func(r io.Reader) codec.Splitter { return must.Get(csv.NewFiles(target, csv.Options{})).Split(r) })
	}
	all := shapes()
	for _, s := range all {
		run(s.name, s.csv(csv.Options{}), codec.Target{Schema: s.schema})
	}
	target, file := codec.Target{Schema: all[0].schema}, all[0].csv(csv.Options{})
	run("european", all[0].csv(csv.Options{Delimiter: ";", Decimal: ","}.Dated("dd.MM.yyyy HH:mm:ss", nil)), target)
	run("rejects", bytes.ReplaceAll(file, []byte("7,X"), []byte("x,X")), target)
	plain := shape{schema: target.Schema, lines: withNote(1, "ok", "rebalance")}.csv(csv.Options{})
	quoted := `"` + strings.NewReplacer(",", `","`, "\n", "\"\r\n\"").Replace(strings.TrimSpace(string(plain))) + `"`
	run("all-quoted", []byte(quoted), target)
	run("stray-quotes", bytes.ReplaceAll(plain, []byte(",ok"), []byte(`,5" disk`)), target)
	target.Used = uses("symbol", "side", "qty", "price")
	run("used-columns", file, target)
}

func benchmarkWrite(b *testing.B, encoderFor func(*arrow.Schema) codec.TextEncoder) {
	for _, s := range shapes() {
		b.Run(s.name, func(b *testing.B) {
			record, encoder := s.record(), encoderFor(s.schema)
			var text []byte
			b.ReportAllocs()
			for b.Loop() {
				text, _ = encoder.AppendRows(text[:0], record)
			}
			b.SetBytes(int64(len(text)))
			b.ReportMetric(float64(b.Elapsed())/float64(int64(b.N)*record.NumRows()), "ns/row")
		})
	}
}

func BenchmarkWriteJSON(b *testing.B) {
	benchmarkWrite(b, func(s *arrow.Schema) codec.TextEncoder {
		return must.Get(json.NewFileEncoder(s, json.Options{}, false))
	})
}

func BenchmarkWriteCSV(b *testing.B) {
	benchmarkWrite(b, func(s *arrow.Schema) codec.TextEncoder { return must.Get(csv.NewFileEncoder(s, csv.Options{})) })
}

// BenchmarkOneMessage shows the fixed cost of a batch.
func BenchmarkOneMessage(b *testing.B) {
	s, message := must.Get(schema.Parse(orders.Schema)), orders.New(1).JSON(1)
	decoder, encoder := must.Get(json.NewDecoder(codec.Target{Schema: s}, json.Options{})), must.Get(json.NewEncoder(s, json.Options{}))
	b.ReportAllocs()
	for b.Loop() {
		encoder.Encode(decoder.Decode(message).Record, new(codec.Messages))
	}
}

func BenchmarkWriteEFTL(b *testing.B) {
	benchmarkWrite(b, func(s *arrow.Schema) codec.TextEncoder { return must.Get(json.NewFileEncoder(s, eftl.Body, false)) })
}
