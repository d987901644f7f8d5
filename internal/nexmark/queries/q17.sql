-- Each auction's bids and prices for each day.
SELECT auction, date_format(ts, 'yyyy-MM-dd') AS dt, count(*) AS bids,
  count(*) FILTER (WHERE price < 10000000) AS low_bids,
  count(*) FILTER (WHERE price >= 10000000 AND price < 50000000) AS middle_bids,
  count(*) FILTER (WHERE price >= 50000000) AS high_bids,
  min(price) AS lowest, max(price) AS highest, avg(CAST(price AS double)) AS mean, sum(price) AS total
FROM bid
GROUP BY auction, date_format(ts, 'yyyy-MM-dd')
