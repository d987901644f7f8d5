# The workload kafka: filters and reshapes orders between two topics.
params: {url: "localhost:9092", out: out}
connections:
  bus: {type: kafka, url: "${url}"}
components:
  orders:
    type: kafka_input
    connection: bus
    topic: orders
    group: ${out}
    stop: drained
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
  out: {type: kafka_output, from: priced, connection: bus, topic: "${out}"}
