SELECT auction, bidder, price, channel, url, ts FROM (
  SELECT *, row_number() OVER (PARTITION BY bidder, auction ORDER BY ts DESC, price DESC) AS place FROM bid
) WHERE place <= 1
