-- The average winning price of each category. No auction lasts longer than ten seconds.
WITH sold AS (
  SELECT a.category, max(b.price) AS price
  FROM auction a JOIN bid b ON b.auction = a.id AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '10' SECOND AND b.ts <= a.expires
  GROUP BY window(a.ts, '1 second'), a.id, a.category
)
SELECT category, avg(CAST(price AS double)) AS mean FROM sold GROUP BY category
