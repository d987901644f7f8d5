# Bridges an eFTL channel to a Kafka topic. It needs no schema: each message goes across whole,
# as plain JSON, and is acknowledged once Kafka has it. Connection events go to standard output.
#
#   jobrun jobs/eftl-to-kafka.yaml --set eftl_url=ws://localhost:8585/channel --set kafka_url=localhost:9092
name: eftl-to-kafka
params:
  eftl_url: ws://localhost:8585/channel
  kafka_url: localhost:9092
connections:
  feed: {type: eftl, url: "${eftl_url}", client_id: kafka-bridge, auth_key: "${env:EFTL_KEY:-}"}
  bus: {type: kafka, url: "${kafka_url}"}
components:
  messages: {type: eftl_input, connection: feed, durable: bridge}
  # One partition keeps the channel's order. For more, read the messages with a schema and set a key.
  to_kafka: {type: kafka_output, from: messages, connection: bus, topic: eftl.messages, format: raw, create_topic: true, partitions: 1}
  events: {type: file_output, from: messages.status, path: "-"}
