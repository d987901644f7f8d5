# Reads orders from eFTL, keeps the big ones, and sends them to a JMS queue, a JetStream
# stream and standard output. All three servers run inside the process, so nothing needs
# installing. Try: jobrun jobs/quickstart.yaml --set min_qty=500
#
# eftl-to-jms-and-nats.yaml is the same job for real servers.
name: quickstart
params:
  min_qty: 100
connections:
  feed: {type: eftl, url: embedded}
  mq: {type: jms, url: embedded}
  bus: {type: nats, url: embedded}
schemas:
  message:
    type: string
    id: long not null
    ts: timestamp
    symbol: string
    qty: int
    price: double
    trader: {id: int, desk: string}
    tags: list<string>
components:
  # These two play the trading system, which publishes eight orders and two quotes.
  samples: {type: file_input, path: data/orders.jsonl, schema: message}
  publish: {type: eftl_output, from: samples, connection: feed}

  orders:
    type: eftl_input
    connection: feed
    matcher: {type: order}
    schema: message
    stop: {rows: 8, idle: 10s}      # without this it would run until Ctrl-C
  big: {type: filter, from: orders, where: "qty >= :min_qty"}
  priced:
    type: map
    from: big
    columns:
      id: id
      symbol: symbol
      notional: round(qty * price, 2)
      desk: trader.desk
  to_jms: {type: jms_output, from: priced, connection: mq, queue: orders.big}
  to_nats: {type: nats_output, from: priced, connection: bus, subject: "orders.{{symbol}}", stream: ORDERS, create_stream: true}
  show: {type: file_output, from: priced, path: "-"}
