# Moves orders from a JMS queue to a Kafka topic, with the symbol as the key. A message is
# acknowledged once Kafka has it, or once it is saved as a reject. It runs until signalled:
#
#   jobrun jobs/jms-to-kafka.yaml --set jms_url=tcp://localhost:61616 --set kafka_url=localhost:9092
name: jms-to-kafka
params:
  jms_url: tcp://localhost:61616
  kafka_url: localhost:9092
connections:
  mq: {type: jms, url: "${jms_url}", username: "${env:JMS_USER:-}", password: "${env:JMS_PASSWORD:-}"}
  bus: {type: kafka, url: "${kafka_url}"}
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
  publish:
    type: kafka_output
    from: orders
    connection: bus
    topic: orders
    create_topic: true
    key: symbol
    headers: {correlation_id: "{{correlation_id}}", desk: "{{desk}}"}
    drop: [correlation_id, desk]
  bad: {type: file_output, from: [orders.reject, publish.reject], path: out/jms-to-kafka-rejects.jsonl}
