# Makes one-minute bars from a stream of trades, on as many machines as run this file. The copies share out the
# partitions, and one takes over exactly where another stopped or died. docs/cluster.md shows how to make the streams.
#
#   jobrun jobs/partitioned-bars.yaml --set nats_url=nats://localhost:4222
name: partitioned-bars
params:
  nats_url: nats://localhost:4222
  takeover_after: 10s
  idle: 30s
takeover_after: ${takeover_after}
connections:
  bus: {type: nats, url: "${nats_url}", response_timeout: 5s}
components:
  trades:
    type: nats_input
    connection: bus
    stream: TRADES
    subject: trades.*   # stored as 0.trades.ACME, by a hash of the symbol
    partitions: 6
    durable: bars
    schema: {ts: timestamp, symbol: string, qty: int, price: double}
  bars:
    type: aggregate
    from: trades
    group_by: [symbol]
    window: {time: ts, size: 1m, lateness: 5s, idle: "${idle}"}
    columns:
      open: min_by(price, ts)
      close: max_by(price, ts)
      volume: sum(qty)
      trades: count(*)
  out:
    type: nats_output
    from: bars
    connection: bus
    subject: "bars.{{symbol}}"
    stream: BARS
