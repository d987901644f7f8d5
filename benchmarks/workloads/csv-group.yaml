# The workload csv-group: totals a file of orders by symbol and side.
params: {in: orders.csv, out: out.csv}
components:
  orders:
    type: file_input
    path: ${in}
    schema: {id: long, ts: timestamp, symbol: string, side: string, qty: int, price: double, venue: string, account: string, note: string}
  totals: {type: aggregate, from: orders, group_by: [symbol, side], columns: {n: count(*), qty: sum(qty), price: avg(price)}}
  out: {type: file_output, from: totals, path: "${out}"}
