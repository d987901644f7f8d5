# Reads orders from an eFTL durable, keeps the big ones, and sends them to a JMS queue and a
# JetStream stream. An order is acknowledged once both have it. It runs until signalled:
#
#   EFTL_KEY=... jobrun jobs/eftl-to-jms-and-nats.yaml --set eftl_url=wss://tibco.example:8585/orders
name: big-orders
params:
  eftl_url: ws://localhost:8585/channel
  jms_url: tcp://localhost:61616
  nats_url: nats://localhost:4222
  min_qty: 100
connections:
  feed: {type: eftl, url: "${eftl_url}", client_id: big-orders, password: "${env:EFTL_KEY:-}"}
  bus: {type: nats, url: "${nats_url}"}
  mq:
    type: jms
    url: ${jms_url}
    pool:
      max_total: 8
      evict: {every: 30s, min_idle_time: 10m, soft_min_idle_time: 1m}
components:
  orders:
    type: eftl_input
    connection: feed
    matcher: {type: order}
    durable: big-orders
    schema:
      id: long not null
      ts: timestamp
      symbol: string
      qty: int
      price: double
      trader: {id: int, desk: string}
      tags: list<string>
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
  bad: {type: file_output, from: orders.reject, path: out/big-orders-rejects.jsonl}
