# Bento's settings for the workload nats. Batching raises its throughput.
input:
  batched:
    policy: {count: 100, period: 5ms}
    child:
      nats:
        urls: ["${NATS_URL}"]
        subject: in
        prefetch_count: 32768
        send_ack: false
        auto_replay_nacks: false
pipeline:
  threads: 2
  processors:
    - mapping: |
        root = if this.qty < 100 || this.venue == "DARK" { deleted() } else {
          {
            "id": this.id,
            "ts": this.ts,
            "symbol": this.symbol,
            "side": this.side.lowercase(),
            "notional": this.qty * this.price,
            "desk": this.trader.desk,
          }
        }
output:
  nats:
    urls: ["${NATS_URL}"]
    subject: out
    max_in_flight: 64
http:
  enabled: false
metrics:
  none: {}
