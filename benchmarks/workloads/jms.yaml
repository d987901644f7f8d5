# The workload jms: sends a file of orders to a persistent queue.
params: {in: orders.jsonl, url: "tcp://localhost:61616", order: preserve}
order: ${order}
components:
  orders:
    type: file_input
    path: ${in}
    schema: {id: long, ts: timestamp, symbol: string, side: string, qty: int, price: double, venue: string, account: string, trader: {id: int, desk: string}, tags: list<string>, note: string}
  out: {type: jms_output, from: orders, connection: {type: jms, url: "${url}"}, queue: orders}
