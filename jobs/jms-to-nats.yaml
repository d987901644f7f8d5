# Moves orders from a JMS queue to a JetStream stream, under a subject for each symbol. A message
# is acknowledged once the stream has it, or once it is saved as a reject. It runs until signalled:
#
#   jobrun jobs/jms-to-nats.yaml --set jms_url=tcp://localhost:61616 --set nats_url=nats://localhost:4222
name: jms-to-nats
params:
  jms_url: tcp://localhost:61616
  nats_url: nats://localhost:4222
connections:
  mq: {type: jms, url: "${jms_url}", username: "${env:JMS_USER:-}", password: "${env:JMS_PASSWORD:-}"}
  bus: {type: nats, url: "${nats_url}"}
components:
  orders:
    type: jms_input
    connection: mq
    queue: orders
    schema:
      id: long not null
      ts: timestamp
      symbol: string not null
      qty: int
      price: double
    metadata: {correlation_id: correlation_id, desk: header.desk}
  publish: {type: nats_output, from: orders, connection: bus, subject: "orders.{{symbol}}", stream: ORDERS, create_stream: true}
  bad: {type: file_output, from: [orders.reject, publish.reject], path: out/jms-to-nats-rejects.jsonl}
