-- Every two seconds, the auctions with the most bids in the last ten.
SELECT window_end, auction, count(*) AS bids
FROM bid
GROUP BY window(ts, '10 seconds', '2 seconds'), auction
QUALIFY rank() OVER (PARTITION BY window_end ORDER BY count(*) DESC) = 1
