-- Each bidder's last bid for each auction. Of those in one millisecond, the highest counts.
SELECT auction, bidder, price, channel, url, ts FROM bid
QUALIFY row_number() OVER (PARTITION BY bidder, auction ORDER BY ts DESC, price DESC) = 1
