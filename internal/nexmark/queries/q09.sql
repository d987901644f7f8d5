-- The leading bid of each auction, which wins when that closes.
SELECT a.id, a.item, b.bidder, b.price
FROM auction a JOIN bid b ON b.auction = a.id AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '10' SECOND AND b.ts <= a.expires
QUALIFY row_number() OVER (PARTITION BY a.id ORDER BY b.price DESC) = 1
