  # The ten highest bids of each auction.
  # Rows replace earlier ones by: auction, place
  result:
    type: sql
    query: |
      SELECT * FROM (
        SELECT auction, bidder, price, channel, url, ts, row_number() OVER (PARTITION BY auction ORDER BY price DESC) AS place FROM bid
      ) WHERE place <= 10
