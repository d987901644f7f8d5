# The workload checkpoint: makes one-minute bars from a stream. With a durable, its windows outlast a crash:
# on the server, or with single_copy in the state folder.
name: checkpoint
params: {url: "nats://localhost:4222", durable: bars, single_copy: false, out: out.jsonl}
single_copy: ${single_copy}
components:
  orders:
    type: nats_input
    connection: {type: nats, url: "${url}"}
    stream: ORDERS
    durable: ${durable}
    stop: drained
    schema: {id: long, ts: timestamp, symbol: string, side: string, qty: int, price: double, venue: string, account: string, trader: {id: int, desk: string}, tags: list<string>, note: string}
  bars:
    type: aggregate
    from: orders
    group_by: [symbol]
    window: {time: ts, size: 1m}
    columns: {open: "min_by(price, id)", high: max(price), low: min(price), close: "max_by(price, id)", volume: sum(qty)}
  out: {type: file_output, from: bars, path: "${out}"}
