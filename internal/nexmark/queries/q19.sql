-- The ten highest bids of each auction.
SELECT * FROM (
  SELECT auction, bidder, price, channel, url, ts, row_number() OVER (PARTITION BY auction ORDER BY price DESC) AS place FROM bid
) WHERE place <= 10
