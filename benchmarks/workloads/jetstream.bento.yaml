# Bento's settings for the workloads jetstream and jetstream-fast.
input:
  nats_jetstream:
    urls: ["${NATS_URL}"]
    subject: js.in
    durable: peer
    ack_wait: 2m
    max_ack_pending: 8192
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
  nats_jetstream:
    urls: ["${NATS_URL}"]
    subject: js.out
    max_in_flight: 1024
http:
  enabled: false
metrics:
  none: {}
