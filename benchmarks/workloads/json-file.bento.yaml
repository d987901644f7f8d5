# Bento's settings for the workloads json-file and cold-start. Joining a batch's lines makes it one write.
input:
  batched:
    policy: {count: 100, period: 20ms}
    child:
      file:
        paths: ["${IN}"]
        scanner:
          lines: {}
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
    - archive:
        format: lines
output:
  file:
    path: ${OUT}
    codec: lines
http:
  enabled: false
metrics:
  none: {}
