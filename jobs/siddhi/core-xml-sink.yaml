# Publishes rows as XML to a subject of core NATS, like Siddhi's second example of a nats sink.
params:
  url: nats://localhost:4222
connections:
  bus: {type: nats, url: "${url}"}
components:
  people:
    type: generate
    rows: 3
    columns:
      name: concat('person ', n)
      age: CAST(30 + n AS int)
      country: "'Sri Lanka'"
  inputStream: {type: nats_output, from: people, connection: bus, subject: nats-test1, format: xml}
