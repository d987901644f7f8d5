// Package orders generates the seeded order events on which speed is measured.
package orders

import (
	"fmt"
	"io"
	"math/rand/v2"
	"slices"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/codec/csv"
	"github.com/jobrun/jobrun/internal/codec/json"
	"github.com/jobrun/jobrun/internal/wire/eftl"
	"github.com/jobrun/jobrun/schema"
)

// The columns of an order, as a job file writes them. CSV has only the flat ones.
const (
	Schema = "{id: long, ts: timestamp, symbol: string, side: string, qty: int, price: double, venue: string, " +
		"account: string, trader: {id: int, desk: string}, tags: list<string>, note: string}"
	FlatSchema = "{id: long, ts: timestamp, symbol: string, side: string, qty: int, price: double, venue: string, " +
		"account: string, note: string}"
)

const (
	symbolCount  = 500
	accountCount = 50_000
	traderCount  = 200
	startMillis  = 1_767_603_600_000 // 2026-01-05T09:00:00Z
	batchRows    = 4096
)

var (
	sides    = []string{"BUY", "SELL"}
	venues   = []string{"XNYS", "XNAS", "XLON", "XETR", "XPAR", "XTKS", "BATS", "DARK"}
	desks    = []string{"equities", "rates", "credit", "fx", "commodities"}
	tags     = []string{"algo", "manual", "hedge", "block", "retail", "urgent"}
	notes    = []string{"ok", "good till cancel", "fill or kill", "client order", "rebalance"}
	oddNotes = []string{`said "hold", then sold`, "first line\nsecond line", `C:\orders\in`, "Zürich café, 5 €", "東京の注文 🚀"}
)

// Generator gives orders with ascending ids and times. The same seed gives the
// same orders, in every format and however many are asked for at a time.
type Generator struct {
	random  *rand.Rand
	schema  *arrow.Schema
	symbols []string
	id      int64
	millis  int64
}

// New returns a generator whose first order has the id 1.
func New(seed uint64) *Generator {
	g := &Generator{random: rand.New(rand.NewPCG(seed, 0)), schema: must(schema.Parse(Schema)), millis: startMillis}
	for i := range symbolCount {
		n := i * 7919 // a prime, so that the codes are distinct and spread out
		code := []byte{byte('A' + n%26), byte('A' + n/26%26), byte('A' + n/676%26), byte('A' + i%26)}
		g.symbols = append(g.symbols, string(code[:3+i%2]))
	}
	return g
}

// must is for calls that depend only on this package's constants.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (g *Generator) pick(choices []string) string { return choices[g.random.IntN(len(choices))] }

// Record returns the next orders.
func (g *Generator) Record(rows int) arrow.Record {
	b := schema.NewRecordBuilder(g.schema, rows)
	c := b.Columns
	id, ts, symbol, side, qty, price, venue, account, trader, tagList, note := c[0], c[1], c[2], c[3], c[4], c[5], c[6], c[7], c[8], c[9], c[10]
	for range rows {
		g.id++
		g.millis += g.random.Int64N(20)
		id.Int64s = append(id.Int64s, g.id)
		ts.Int64s = append(ts.Int64s, g.millis*1000)
		symbol.AppendString(g.pick(g.symbols))
		side.AppendString(g.pick(sides))
		qty.Int32s = append(qty.Int32s, 1+g.random.Int32N(1000))
		price.Float64s = append(price.Float64s, float64(100+g.random.IntN(99_900))/100)
		venue.AppendString(g.pick(venues))
		account.Data = schema.AppendLong(append(account.Data, "ACC-"...), 100_000+g.random.Int64N(accountCount))
		account.EndText()

		who := g.random.IntN(traderCount)
		trader.Children[0].Int32s = append(trader.Children[0].Int32s, int32(who+1))
		trader.Children[1].AppendString(desks[who%len(desks)])
		trader.EndStruct()

		for range g.random.IntN(4) {
			tagList.Children[0].AppendString(g.pick(tags))
		}
		tagList.EndList()

		if g.random.IntN(20) == 0 {
			note.AppendString(g.pick(oddNotes))
		} else {
			note.AppendString(g.pick(notes))
		}
	}
	return b.Finish()
}

// JSON returns the next orders as messages.
func (g *Generator) JSON(rows int) [][]byte { return g.messages(rows, json.Options{}) }

// EFTL returns the next orders as the bodies of eFTL messages.
func (g *Generator) EFTL(rows int) [][]byte { return g.messages(rows, eftl.Body) }

func (g *Generator) messages(rows int, options json.Options) [][]byte {
	var out codec.Messages
	must(json.NewEncoder(g.schema, options)).Encode(g.Record(rows), &out)
	messages := make([][]byte, rows)
	for i := range messages {
		messages[i] = slices.Clip(out.At(i))
	}
	return messages
}

// WriteJSONLines writes the next orders as a file.
func (g *Generator) WriteJSONLines(w io.Writer, rows int) error {
	return g.write(w, rows, g.schema, must(json.NewFileEncoder(g.schema, json.Options{}, false)))
}

// WriteCSV writes the flat columns of the next orders as a file with a header.
func (g *Generator) WriteCSV(w io.Writer, rows int) error {
	flat := must(schema.Parse(FlatSchema))
	return g.write(w, rows, flat, must(csv.NewFileEncoder(flat, csv.Options{})))
}

func (g *Generator) write(w io.Writer, rows int, wanted *arrow.Schema, encoder codec.TextEncoder) error {
	text, _, _ := encoder.Frame()
	for first := true; first || rows > 0; first, rows = false, rows-batchRows {
		record := g.Record(min(rows, batchRows))
		columns := make([]arrow.Array, wanted.NumFields())
		for i := range columns {
			columns[i] = record.Column(g.schema.FieldIndices(wanted.Field(i).Name)[0])
		}
		text, _ = encoder.AppendRows(text, array.NewRecord(wanted, columns, record.NumRows()))
		if _, err := w.Write(text); err != nil {
			return fmt.Errorf("writing orders: %w", err)
		}
		text = text[:0]
	}
	return nil
}
