package bench

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/jobrun/jobrun/internal/orders"
)

// The parts of the suite's jobs. The input whose rows count is named orders.
const (
	suiteHead = "name: suite\nparams: {messages: null}\nschemas: {order: " + orders.Schema + ", flat: " + orders.FlatSchema + "}\n"
	fromJSON  = "  orders: {type: file_input, path: orders.jsonl, schema: order}\n"
	fromCSV   = "  orders: {type: file_input, path: orders.csv, schema: flat}\n"
	publisher = "  samples: {type: file_input, path: messages.jsonl, schema: order}\n"
	// The idle time ends a run in which the transport has dropped messages.
	subscriber = `connection: server, schema: order, stop: {rows: "${messages}", idle: 5s}}` + "\n"
	reshape    = `  kept: {type: filter, from: orders, where: "qty >= 100 AND venue <> 'DARK'"}
  priced: {type: map, from: kept, columns: {id: id, ts: ts, symbol: symbol, side: lower(side), notional: qty * price, desk: trader.desk}}
`
	discard = "  out: {type: discard, from: priced}\n"
)

var suite = []struct{ name, server, components string }{
	{"JSON file: filter and map", "", fromJSON + reshape + "  out: {type: file_output, from: priced, path: out.jsonl}"},
	{"JSON file: 1-minute windows", "", fromJSON + `  bars: {type: aggregate, from: orders, group_by: [symbol], window: {time: ts, size: 1m}, columns: {high: max(price), low: min(price), volume: sum(qty)}}
  out: {type: file_output, from: bars, path: out.jsonl}`},
	{"CSV file: group", "", fromCSV + `  totals: {type: aggregate, from: orders, group_by: [symbol, side], columns: {n: count(*), qty: sum(qty), price: avg(price)}}
  out: {type: file_output, from: totals, path: out.csv}`},
	{"CSV file: to Parquet", "", fromCSV + "  out: {type: file_output, from: orders, path: out.parquet}"},
	{"NATS: send and receive", "nats", publisher + "  send: {type: nats_output, from: samples, connection: server, subject: orders}\n" +
		"  orders: {type: nats_input, subject: orders, " + subscriber + reshape + discard},
	{"JetStream: send and receive", "nats", publisher + "  send: {type: nats_output, from: samples, connection: server, subject: orders, stream: ORDERS, create_stream: true}\n" +
		"  orders: {type: nats_input, stream: ORDERS, durable: bench, " + subscriber + reshape + discard},
	{"eFTL: send and receive", "eftl", publisher + "  send: {type: eftl_output, from: samples, connection: server}\n" +
		"  orders: {type: eftl_input, " + subscriber + reshape + discard},
	{"Rendezvous: send and receive", "rv", publisher + "  send: {type: rv_output, from: samples, connection: server, subject: orders}\n" +
		"  orders: {type: rv_input, subjects: orders, " + subscriber + reshape + discard},
	{"JMS: send", "jms", "  orders: {type: file_input, path: messages.jsonl, schema: order}\n" +
		"  send: {type: jms_output, from: orders, connection: server, queue: orders}"},
}

// Suite generates the input of the built-in jobs, which use files and embedded servers. The caller closes the result.
func Suite(options Options) (*Bench, error) {
	b, err := newBench(options)
	if err != nil {
		return nil, err
	}
	rows := int(options.Rows)
	messages := max(rows/20, 1)
	if err := errors.Join(
		b.writeOrders("orders.jsonl", (*orders.Generator).WriteJSONLines, rows),
		b.writeOrders("orders.csv", (*orders.Generator).WriteCSV, rows),
		b.writeOrders("messages.jsonl", (*orders.Generator).WriteJSONLines, messages),
	); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	for _, job := range suite {
		s := &subject{name: job.name, path: filepath.Join(b.scratch, "suite.yaml"), options: options.Job, counted: "orders"}
		text := suiteHead
		if job.server != "" {
			text += "connections: {server: {type: " + job.server + ", url: embedded}}\n"
		}
		s.options.Text, s.options.Params = []byte(text+"components:\n"+job.components), map[string]string{"messages": fmt.Sprint(messages)}
		b.subjects = append(b.subjects, s)
	}
	return b, nil
}

func (b *Bench) writeOrders(name string, write func(*orders.Generator, io.Writer, int) error, rows int) error {
	file, err := os.Create(filepath.Join(b.scratch, name))
	if err != nil {
		return err
	}
	return errors.Join(write(orders.New(1), file, rows), file.Sync(), file.Close())
}
