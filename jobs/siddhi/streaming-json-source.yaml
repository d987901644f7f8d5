# Prints JSON events from a NATS Streaming channel with their sequence numbers,
# like Siddhi's third example of a nats source.
params:
  url: nats://localhost:4222
connections:
  bus: {type: nats, url: "${url}", cluster_id: test-cluster, client_id: nats_client}
components:
  inputStream:
    type: nats_input
    connection: bus
    subject: SIDDHI_NATS_SOURCE_TEST_DEST
    format:
      type: json
      paths: {name: $.name, age: $.age, country: $.country}
    schema: {name: string, age: int, country: string}
    metadata: {sequenceNum: sequence}
  as_text:
    type: map
    from: inputStream
    columns: {name: name, age: age, country: country, sequenceNum: CAST(sequenceNum AS string)}
  print: {type: file_output, from: as_text, path: "-"}
