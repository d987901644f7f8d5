# Publishes the orders in a file to Rendezvous, each under the subject of its symbol.
# Try it without a daemon: --set daemon=embedded
params:
  daemon: localhost:7500
connections:
  bus: {type: rv, url: "${daemon}"}
components:
  orders:
    type: file_input
    path: data/orders.jsonl
    schema: {id: long, ts: timestamp, symbol: string, qty: int, price: double}
  publish: {type: rv_output, from: orders, connection: bus, subject: "ORDER.{{symbol}}", field_types: {qty: u32}}
