# Moves a NATS Streaming channel into a JetStream stream, byte for byte and in order, and ends once the
# channel has been quiet for a while. Run it again to move what has arrived since.
params:
  from_url: nats://localhost:4222
  to_url: nats://localhost:4222
  cluster_id: test-cluster
  channel: orders
  stream: ORDERS
  quiet: 5s
connections:
  old: {type: nats, url: "${from_url}", cluster_id: "${cluster_id}", client_id: stan-to-jetstream}
  new: {type: nats, url: "${to_url}"}
components:
  channel:
    type: nats_input
    connection: old
    subject: ${channel}
    durable: stan-to-jetstream
    format: raw
    metadata: {sequence: sequence, time: time}
    stop: {idle: "${quiet}"}
  stream:
    type: nats_output
    from: channel
    connection: new
    subject: ${channel}
    stream: ${stream}
    create_stream: true
    format: raw
    headers:
      Stan-Sequence: "{{sequence}}"
      Stan-Time: "{{time}}"
