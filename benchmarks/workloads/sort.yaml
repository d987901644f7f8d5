# The workload sort: sorts a file of orders by a text and two numbers.
params: {in: orders.csv, out: out.csv}
components:
  orders:
    type: file_input
    path: ${in}
    schema: {id: long, ts: timestamp, symbol: string, side: string, qty: int, price: double, venue: string, account: string, note: string}
  sorted: {type: sort, from: orders, by: [symbol, price desc, id]}
  out: {type: file_output, from: sorted, path: "${out}"}
