# The workload window: makes one-minute bars for each symbol from a file of orders.
params: {in: orders.jsonl, out: out.jsonl}
components:
  orders:
    type: file_input
    path: ${in}
    schema: {id: long, ts: timestamp, symbol: string, side: string, qty: int, price: double, venue: string, account: string, trader: {id: int, desk: string}, tags: list<string>, note: string}
  bars:
    type: aggregate
    from: orders
    group_by: [symbol]
    window: {time: ts, size: 1m}
    columns: {open: "min_by(price, id)", high: max(price), low: min(price), close: "max_by(price, id)", volume: sum(qty)}
  out: {type: file_output, from: bars, path: "${out}"}
