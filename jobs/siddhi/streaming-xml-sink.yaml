# Publishes rows as XML to a NATS Streaming channel, like Siddhi's first example of a nats sink.
params:
  url: nats://localhost:4222
connections:
  bus: {type: nats, url: "${url}", cluster_id: test-cluster, client_id: nats_client}
components:
  people:
    type: generate
    rows: 3
    columns:
      name: concat('person ', n)
      age: CAST(30 + n AS int)
      country: "'Sri Lanka'"
  outputStream: {type: nats_output, from: people, connection: bus, subject: SP_NATS_OUTPUT_TEST, format: xml}
