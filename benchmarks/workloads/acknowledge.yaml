# What the workload checkpoint is held against: reads and acknowledges the same durable, and keeps no rows.
name: acknowledge
params: {url: "nats://localhost:4222", durable: bars}
components:
  orders:
    type: nats_input
    connection: {type: nats, url: "${url}"}
    stream: ORDERS
    durable: ${durable}
    stop: drained
    schema: {id: long, ts: timestamp, symbol: string, side: string, qty: int, price: double, venue: string, account: string, trader: {id: int, desk: string}, tags: list<string>, note: string}
  out: {type: discard, from: orders}
