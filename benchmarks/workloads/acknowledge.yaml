# What the workload checkpoint is held against: reads and acknowledges the same durable, and keeps no rows.
# With state_in it is the only reader too, and so acknowledges a batch at a time as that job does.
name: acknowledge-${durable}
state_in: bus
params: {url: "nats://localhost:4222", durable: bars}
connections:
  bus: {type: nats, url: "${url}"}
components:
  orders:
    type: nats_input
    connection: bus
    stream: ORDERS
    durable: ${durable}
    stop: drained
    schema: {id: long, ts: timestamp, symbol: string, side: string, qty: int, price: double, venue: string, account: string, trader: {id: int, desk: string}, tags: list<string>, note: string}
  out: {type: discard, from: orders}
