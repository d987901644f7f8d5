# Reads a partner's folder of gzipped CSV files, checks and converts the rows, looks up each
# customer and totals the sales by day. The totals go to Parquet files, one folder for each
# country, and to a PostgreSQL table. Bad rows go to a file, with their line numbers.
#
#   jobrun jobs/nightly.yaml --set database=postgres://me@localhost/sales
name: nightly
params:
  database: postgres://localhost/postgres
connections:
  warehouse: {type: postgres, url: "${database}"}
components:
  sales:
    type: file_input
    path: data/partner/sales-*.csv.gz
    schema:
      id: long not null
      day: date not null
      customer_id: int not null
      qty: int not null
      price: decimal(10,2) not null
  checked:
    type: validate
    from: sales
    rules:
      qty must be positive: qty > 0
      price must not be negative: price >= 0
  priced:
    type: map
    from: checked
    add: {amount: qty * price}

  customers:
    type: file_input
    path: data/partner/customers.csv
    schema: {customer_id: int not null, customer: string, country: string not null}
  matched: {type: lookup, from: priced, with: customers, keys: [customer_id]}
  known:
    type: validate
    from: matched
    rules:
      unknown customer: country is not null

  totals:
    type: aggregate
    from: known
    group_by: [country, customer_id, customer, day]
    columns:
      sales: count(*)
      amount: sum(amount)
  to_parquet: {type: file_output, from: totals, path: "out/nightly/country={{country}}/totals.parquet"}
  to_table:
    type: postgres_output
    from: totals
    connection: warehouse
    table: daily_totals
    mode: upsert
    keys: [customer_id, day]
    create_table: true

  bad_rows:
    type: file_output
    from: [sales.reject, checked.reject, known.reject, to_table.reject]
    path: out/nightly/rejects.csv
