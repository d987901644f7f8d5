# Sends each order in a file to a JMS queue as a persistent TextMessage of JSON, in the
# file's order. Consumers can select on the property desk.
#
#   jobrun jobs/file-to-jms.yaml --set jms_url=tcp://localhost:61616
#   jobrun jobs/file-to-jms.yaml --set jms_url=embedded     # to try it without a broker
name: file-to-jms
params:
  jms_url: tcp://localhost:61616
  input: data/orders.jsonl
connections:
  mq: {type: jms, url: "${jms_url}", username: "${env:JMS_USER:-}", password: "${env:JMS_PASSWORD:-}"}
components:
  orders:
    type: file_input
    path: ${input}
    schema:
      id: long not null
      ts: timestamp
      symbol: string
      qty: int
      price: double
      trader: {id: int, desk: string}
  send:
    type: jms_output
    from: orders
    connection: mq
    queue: orders
    correlation_id: "order-{{id}}"
    headers: {desk: "{{trader.desk}}"}
