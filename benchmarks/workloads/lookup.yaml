# The workload lookup: adds the name and country of its customer, one of 50,000, to each order.
params: {in: data, out: out.csv}
components:
  orders:
    type: file_input
    path: ${in}/orders.csv
    schema: {id: long, ts: timestamp, symbol: string, side: string, qty: int, price: double, venue: string, account: string, note: string}
  customers:
    type: file_input
    path: ${in}/customers.csv
    schema: {account: string, name: string, country: string}
  named: {type: lookup, from: orders, with: customers, keys: [account]}
  out: {type: file_output, from: named, path: "${out}"}
