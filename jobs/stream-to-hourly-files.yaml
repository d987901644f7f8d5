# Drains a JetStream stream of orders into Parquet files, in a folder for each hour of the orders' own time.
# It can be stopped or killed at any moment: the next run goes on without losing or repeating a row.
#
#   jobrun jobs/stream-to-hourly-files.yaml --set nats_url=nats://localhost:4222
name: stream-to-hourly-files
params:
  nats_url: nats://localhost:4222
  folder: out/hourly
  roll_every: 1h
connections:
  bus: {type: nats, url: "${nats_url}"}
components:
  orders:
    type: nats_input
    connection: bus
    stream: ORDERS
    durable: hourly-files
    schema:
      id: long not null
      ts: timestamp not null
      symbol: string
      qty: int
      price: double
  archive:
    type: file_output
    from: orders
    path: "${folder}/day={{date_format(ts, 'yyyy-MM-dd')}}/hour={{date_format(ts, 'HH')}}/orders-{{part}}.parquet"
    roll: {size: 256MB, every: "${roll_every}"}
