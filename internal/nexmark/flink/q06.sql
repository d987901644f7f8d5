CREATE TEMPORARY VIEW offers AS
SELECT a.id, a.item, a.seller, a.category, a.ts, b.bidder, b.price
FROM auction a JOIN bid b ON b.auction = a.id AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '10' SECOND AND b.ts <= a.expires;

WITH sold AS (
  SELECT window_time, id, seller, max(price) AS price
  FROM TABLE(TUMBLE(TABLE offers, DESCRIPTOR(ts), INTERVAL '0.001' SECOND))
  GROUP BY window_start, window_end, window_time, id, seller
)
SELECT seller, id, avg(CAST(price AS double)) OVER (PARTITION BY seller ORDER BY window_time ROWS 9 PRECEDING) AS mean FROM sold
