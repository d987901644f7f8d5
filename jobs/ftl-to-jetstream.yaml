# Bridges FTL trades to a JetStream stream, through the FTL server's eFTL service.
# Each symbol's trades stay in order. A trade without a quantity is never confirmed,
# so it is stored as a reject before it is acknowledged.
name: ftl-to-jetstream
params:
  eftl_url: ws://localhost:8585/channel
  nats_url: nats://localhost:4222
connections:
  realm: {type: eftl, url: "${eftl_url}", password: "${env:FTL_PASSWORD:-}"}
  bus: {type: nats, url: "${nats_url}"}
schemas:
  trade: {id: long not null, symbol: string not null, qty: int, price: double, ts: timestamp}
components:
  trades:
    type: ftl_input
    connection: realm
    subscriber_name: trade-bridge
    matcher: {type: trade}
    message_format: predefined
    format_name: trade
    ack_mode: explicit
    sequence_key: symbol
    retry_duration: -1
  filled: {type: filter, from: trades, where: qty > 0}
  handled: {type: confirm, from: filled}
  to_nats: {type: nats_output, from: handled, connection: bus, subject: "trades.{{symbol}}", stream: TRADES, create_stream: true}
  bad: {type: file_output, from: trades.reject, path: out/trade-rejects.jsonl}
