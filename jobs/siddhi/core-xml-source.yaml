# Prints XML events from a subject of core NATS, like Siddhi's second example of a nats source.
params:
  url: nats://localhost:4222
connections:
  bus: {type: nats, url: "${url}"}
components:
  inputStream1:
    type: nats_input
    connection: bus
    subject: nats-test
    format: xml
    schema: {name: string, age: int, country: string}
  print: {type: file_output, from: inputStream1, path: "-"}
