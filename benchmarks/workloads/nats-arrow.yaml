# The workload nats-arrow: filters and reshapes batches of orders that travel as Arrow IPC.
connections:
  bus: {type: nats, url: "${env:NATS_URL:-nats://localhost:4222}"}
components:
  orders:
    type: nats_input
    connection: bus
    subject: in
    format: arrow
    schema:
      id: long
      ts: timestamp
      symbol: string
      side: string
      qty: int
      price: double
      venue: string
      account: string
      trader: {id: int, desk: string}
      tags: list<string>
      note: string
  kept: {type: filter, from: orders, where: "qty >= 100 AND venue <> 'DARK'"}
  priced:
    type: map
    from: kept
    columns: {id: id, ts: ts, symbol: symbol, side: lower(side), notional: qty * price, desk: trader.desk}
  out: {type: nats_output, from: priced, connection: bus, subject: out, format: arrow}
