# The workload postgres: loads a file of orders into a table.
params: {in: orders.csv, url: "postgres://localhost/postgres"}
components:
  orders:
    type: file_input
    path: ${in}
    schema: {id: long, ts: timestamp, symbol: string, side: string, qty: int, price: double, venue: string, account: string, note: string}
  out: {type: postgres_output, from: orders, connection: {type: postgres, url: "${url}"}, table: orders}
