# The workload mysql: loads a file of orders into a table.
params: {in: orders.csv, url: "mysql://localhost/app"}
components:
  orders:
    type: file_input
    path: ${in}
    schema: {id: long, ts: string, symbol: string, side: string, qty: int, price: double, venue: string, account: string, note: string}
  out: {type: mysql_output, from: orders, connection: {type: mysql, url: "${url}"}, table: orders}
