# The workloads json-file and cold-start: filters and reshapes a file of orders.
params: {in: orders.jsonl, out: out.jsonl}
components:
  orders:
    type: file_input
    path: ${in}
    schema: {id: long, ts: timestamp, symbol: string, side: string, qty: int, price: double, venue: string, account: string, trader: {id: int, desk: string}, tags: list<string>, note: string}
  kept: {type: filter, from: orders, where: "qty >= 100 AND venue <> 'DARK'"}
  priced:
    type: map
    from: kept
    columns: {id: id, ts: ts, symbol: symbol, side: lower(side), notional: qty * price, desk: trader.desk}
  out: {type: file_output, from: priced, path: "${out}"}
