-- Computes several columns, and filters by one of them.
SELECT auction, bidder, 0.908 * price AS price, ts,
  CASE WHEN hour(ts) BETWEEN 8 AND 18 THEN 'day' WHEN hour(ts) <= 6 OR hour(ts) >= 20 THEN 'night' ELSE 'other' END AS daytime,
  char_length(url) - char_length(replace(url, '1', '')) AS ones
FROM bid
WHERE 0.908 * price > 1000000 AND 0.908 * price < 50000000
