# Steers an eFTL input with commands, and prints its status rows. The messages of all its
# subscriptions go to one file. With --set commands=- the commands come from standard input.
name: eftl-control
params:
  eftl_url: ws://localhost:8585/channel
  commands: data/eftl-commands.jsonl
components:
  commands:
    type: file_input
    path: ${commands}
    format: json
    schema: {command: string, matcher: string, subscriptionId: string}
  messages:
    type: eftl_input
    connection: {type: eftl, url: "${eftl_url}"}
    connect_on_startup: false
    control: commands
    metadata: {subscription: subscription}
  keep: {type: file_output, from: messages, path: out/eftl-messages.jsonl}
  events: {type: file_output, from: messages.status, path: "-"}
