# Prints text events from a NATS Streaming channel, from the 100th on, through a durable
# queue group, like Siddhi's first example of a nats source.
params:
  url: nats://localhost:4222
connections:
  bus: {type: nats, url: "${url}", cluster_id: test-cluster, client_id: nats_client}
components:
  inputStream:
    type: nats_input
    connection: bus
    subject: SP_NATS_INPUT_TEST
    queue_group: group_nats
    durable: nats-durable
    start_at: 100
    format: text
    schema: {name: string, age: int, country: string}
  print: {type: file_output, from: inputStream, path: "-"}
