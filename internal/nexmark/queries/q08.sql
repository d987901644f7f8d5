-- The people who joined and opened an auction within the same ten seconds.
WITH joined AS (SELECT window_start, id, name FROM person GROUP BY window(ts, '10 seconds'), id, name),
  selling AS (SELECT window_start, seller FROM auction GROUP BY window(ts, '10 seconds'), seller)
SELECT p.id, p.name, p.window_start
FROM joined p JOIN selling a ON p.id = a.seller AND p.window_start = a.window_start
