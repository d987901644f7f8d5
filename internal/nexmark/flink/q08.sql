WITH joined AS (SELECT window_start, window_end, id, name FROM TABLE(TUMBLE(TABLE person, DESCRIPTOR(ts), INTERVAL '10' SECOND)) GROUP BY window_start, window_end, id, name),
  selling AS (SELECT window_start, window_end, seller FROM TABLE(TUMBLE(TABLE auction, DESCRIPTOR(ts), INTERVAL '10' SECOND)) GROUP BY window_start, window_end, seller)
SELECT p.id, p.name, p.window_start
FROM joined p JOIN selling a ON p.id = a.seller AND p.window_start = a.window_start AND p.window_end = a.window_end
