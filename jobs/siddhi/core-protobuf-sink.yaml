# Publishes rows as protobuf to a subject of core NATS, like Siddhi's third example of a nats sink.
# The .proto file takes the place of the generated Java class.
params:
  url: nats://localhost:4222
connections:
  bus: {type: nats, url: "${url}"}
components:
  people:
    type: generate
    rows: 3
    columns:
      nic: 1000 + n
      name: concat('person ', n)
  inputStream:
    type: nats_output
    from: people
    connection: bus
    subject: nats-test1
    format: {type: protobuf, proto: ../data/person.proto, message: Person}
