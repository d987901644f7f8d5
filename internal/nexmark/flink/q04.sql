CREATE TEMPORARY VIEW offers AS
SELECT a.id, a.item, a.seller, a.category, a.ts, b.bidder, b.price
FROM auction a JOIN bid b ON b.auction = a.id AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '10' SECOND AND b.ts <= a.expires;

WITH sold AS (
  SELECT category, max(price) AS price FROM TABLE(TUMBLE(TABLE offers, DESCRIPTOR(ts), INTERVAL '1' SECOND))
  GROUP BY window_start, window_end, id, category
)
SELECT category, avg(CAST(price AS double)) AS mean FROM sold GROUP BY category
