# Bridges Rendezvous subjects to a JetStream stream. It needs no schema: each message
# goes across whole, as JSON, under rv. and its own subject. Advisories go to standard output.
name: rv-to-jetstream
params:
  daemon: localhost:7500
  subjects: QUOTE.>
  nats_url: nats://localhost:4222
connections:
  feed: {type: rv, url: "${daemon}"}
  bus: {type: nats, url: "${nats_url}"}
components:
  messages: {type: rv_input, connection: feed, subjects: "${subjects}", subject_field: RV_subject}
  to_nats:
    type: nats_output
    from: messages
    connection: bus
    subject: "rv.{{tokens(RV_subject)}}"
    format: raw
    stream: RV
    create_stream: true
  events: {type: file_output, from: messages.status, path: "-"}
