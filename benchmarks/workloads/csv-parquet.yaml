# The workload csv-parquet: converts a file of orders.
params: {in: orders.csv, out: out.parquet}
components:
  orders:
    type: file_input
    path: ${in}
    schema: {id: long, ts: timestamp, symbol: string, side: string, qty: int, price: double, venue: string, account: string, note: string}
  out: {type: file_output, from: orders, path: "${out}"}
