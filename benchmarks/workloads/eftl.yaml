# The workload eftl: filters and reshapes the orders of a durable subscription.
params: {url: "ws://localhost:8585/orders", rows: 1000}
components:
  orders:
    type: eftl_input
    connection: {type: eftl, url: "${url}", client_id: bench}
    durable: bench
    stop: {rows: "${rows}"}
    schema: {id: long, ts: timestamp, symbol: string, side: string, qty: int, price: double, venue: string, account: string, trader: {id: int, desk: string}, tags: list<string>, note: string}
  kept: {type: filter, from: orders, where: "qty >= 100 AND venue <> 'DARK'"}
  priced:
    type: map
    from: kept
    columns: {id: id, ts: ts, symbol: symbol, side: lower(side), notional: qty * price, desk: trader.desk}
  out: {type: discard, from: priced}
