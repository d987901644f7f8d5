# Bridges an eFTL channel to a JetStream stream. It needs no schema: each message
# goes across whole, as plain JSON. Connection events go to standard output.
name: eftl-to-jetstream
params:
  eftl_url: ws://localhost:8585/channel
  nats_url: nats://localhost:4222
connections:
  feed: {type: eftl, url: "${eftl_url}", client_id: jetstream-bridge, auth_key: "${env:EFTL_KEY:-}"}
  bus: {type: nats, url: "${nats_url}"}
components:
  messages: {type: eftl_input, connection: feed, durable: bridge}
  to_nats: {type: nats_output, from: messages, connection: bus, subject: eftl.messages, format: raw, stream: EFTL, create_stream: true}
  events: {type: file_output, from: messages.status, path: "-"}
