# Bento's settings for the workload kafka. It ends once it has been idle for a time, which is not counted.
input:
  read_until:
    idle_timeout: ${IDLE}
    input:
      kafka_franz:
        seed_brokers: ["${KAFKA_URL}"]
        topics: [orders]
        consumer_group: ${OUT}
        checkpoint_limit: 16384
        batching: {count: 2048, period: 10ms}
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
  kafka_franz:
    seed_brokers: ["${KAFKA_URL}"]
    topic: ${OUT}
    compression: snappy
    max_in_flight: 64
http:
  enabled: false
metrics:
  none: {}
