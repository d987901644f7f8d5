# The workload jms-read: filters and reshapes the orders in a queue.
params: {url: "tcp://localhost:61616", rows: 1000}
components:
  orders:
    type: jms_input
    connection: {type: jms, url: "${url}"}
    queue: orders
    stop: {rows: "${rows}"}
    schema: {id: long, ts: timestamp, symbol: string, side: string, qty: int, price: double, venue: string, account: string, trader: {id: int, desk: string}, tags: list<string>, note: string}
  kept: {type: filter, from: orders, where: "qty >= 100 AND venue <> 'DARK'"}
  priced:
    type: map
    from: kept
    columns: {id: id, ts: ts, symbol: symbol, side: lower(side), notional: qty * price, desk: trader.desk}
  out: {type: discard, from: priced}
