  # Each bidder's last bid for each auction. Of those in one millisecond, the highest counts.
  # Rows replace earlier ones by: bidder, auction
  result:
    type: sql
    query: |
      SELECT auction, bidder, price, channel, url, ts FROM bid
      QUALIFY row_number() OVER (PARTITION BY bidder, auction ORDER BY ts DESC, price DESC) = 1
