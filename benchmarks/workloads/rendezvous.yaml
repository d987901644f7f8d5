# The workload rendezvous: filters and reshapes the orders on a subject.
params: {url: "localhost:7500", rows: 1000}
components:
  orders:
    type: rv_input
    connection: {type: rv, url: "${url}"}
    subjects: orders
    stop: {rows: "${rows}", idle: 30s}
    schema: {id: long, ts: timestamp, symbol: string, side: string, qty: int, price: double, venue: string, account: string, trader: {id: int, desk: string}, tags: list<string>, note: string}
  kept: {type: filter, from: orders, where: "qty >= 100 AND venue <> 'DARK'"}
  priced:
    type: map
    from: kept
    columns: {id: id, ts: ts, symbol: symbol, side: lower(side), notional: qty * price, desk: trader.desk}
  out: {type: discard, from: priced}
