# Turns trades into one-minute bars for each symbol. Trades may be up to five seconds out of
# order; any that come later than that are written to a file of their own.
# With a broker input in place of the file, each bar comes out when its minute is over.
name: trade-bars
components:
  trades:
    type: file_input
    path: data/trades.csv
    schema:
      ts: timestamp not null
      symbol: string not null
      qty: int not null
      price: decimal(10,2) not null
  bars:
    type: aggregate
    from: trades
    group_by: [symbol]
    window: {time: ts, size: 1m, lateness: 5s}
    columns:
      open: min_by(price, ts)
      high: max(price)
      low: min(price)
      close: max_by(price, ts)
      volume: sum(qty)
      vwap: round(sum(qty * price) / sum(qty), 4)
      trades: count(*)
  out: {type: file_output, from: bars, path: out/trade-bars.csv}
  late: {type: file_output, from: bars.late, path: out/late-trades.csv}
