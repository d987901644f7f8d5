-- The average winning price of each seller's last ten auctions.
WITH sold AS (
  SELECT window_end, a.id, a.seller, max(b.price) AS price
  FROM auction a JOIN bid b ON b.auction = a.id AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '10' SECOND AND b.ts <= a.expires
  GROUP BY window(a.ts, '1 millisecond'), a.id, a.seller
)
SELECT seller, id, avg(CAST(price AS double)) OVER (PARTITION BY seller ORDER BY window_end ROWS 9 PRECEDING) AS mean FROM sold
